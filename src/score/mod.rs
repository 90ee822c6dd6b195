//! The scorers. Each turns an input into requests for the engine, and the replies into an
//! [`Outcome`](crate::Outcome).
//!
//! Every scorer checks the model and its options first, so calling one with no inputs refuses
//! whatever would be refused later, and costs nothing.

mod answer;
mod assess;
mod choice;
mod criteria;
mod decide;
mod fit;
mod fluency;
mod helper;
mod identical;
mod judge;
mod labels;
mod model;
mod nli;
mod prompt;
mod question;
mod rating;
mod rerank;
mod reward;
mod runtime;
mod share;
mod similarity;
mod speech;
mod training;
pub(crate) mod verdict;
mod verify;
mod vision;
mod windows;

#[cfg(test)]
mod media_tests;
#[cfg(test)]
mod tests;

pub(crate) use self::answer::{AnswerInput, AnswerOptions};
pub(crate) use self::assess::{Asked, AssessInput, assess_fingerprint};
pub(crate) use self::choice::ChoiceInput;
pub(crate) use self::criteria::Criterion;
pub(crate) use self::decide::DecideInput;
pub(crate) use self::helper::HelperPrompt;
pub(crate) use self::identical::Reading;
pub(crate) use self::judge::{BothOrders, JudgeOptions};
pub(crate) use self::model::{Model, ModelKind, Task, Written};
pub(crate) use self::nli::Nli;
pub(crate) use self::prompt::Prompt;
pub(crate) use self::question::Question;
pub(crate) use self::rating::RatingOptions;
pub(crate) use self::rerank::RerankOptions;
pub(crate) use self::reward::{Clip, Implicit, RewardOptions};
pub(crate) use self::runtime::{CacheLocation, Runtime, RuntimeInfo, RuntimeOptions};
pub(crate) use self::share::LabelShare;
pub(crate) use self::speech::Transcriber;
pub(crate) use self::verify::verifier_fingerprint;
pub(crate) use crate::engine::Work;
pub(crate) use crate::load::{
    FittedHead, ModelInfo, Pooling, Preset, canonical_name, peft, stacked,
};

/// Probabilities from logits, in f64.
fn softmax(logits: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let logits: Vec<f64> = logits.into_iter().collect();
    let most = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = logits.iter().map(|logit| (logit - most).exp()).sum();
    logits.iter().map(|logit| (logit - most).exp() / total).collect()
}

fn widened(numbers: &[f32]) -> impl Iterator<Item = f64> {
    numbers.iter().copied().map(f64::from)
}
