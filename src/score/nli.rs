//! Natural-language inference: does a premise support a hypothesis?

use serde::Serialize;

use super::model::Model;
use super::{softmax, widened};
use crate::error::Result;
use crate::nn::HeadKind;
use crate::outcome::Outcome;

/// Probabilities that add up to 1.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Nli {
    pub entailment: f64,
    pub neutral: f64,
    pub contradiction: f64,
}

impl Model {
    /// Scores pairs of premise and hypothesis.
    pub fn nli(&self, pairs: &[(&str, &str)]) -> Result<Vec<Outcome<Nli>>> {
        let spec = self.engine.spec();
        if spec.head != HeadKind::Classifier {
            return Err(self.refuse("NLI needs a sequence classifier, and this is not one"));
        }
        // Models differ in the order of their labels, so it is read from the config.
        let labels = &spec.architecture.labels;
        let places = ["entail", "neutral", "contradict"]
            .map(|stem| labels.iter().position(|label| label.to_lowercase().starts_with(stem)));
        let ([Some(entailment), Some(neutral), Some(contradiction)], 3) = (places, labels.len())
        else {
            let found = labels.join(", ");
            return Err(self.refuse(format!("NLI needs the labels entailment, neutral and contradiction in `id2label`, but it has {found}")));
        };
        let prepare = |&(premise, hypothesis): &(&str, &str)| {
            self.pair_job(premise, hypothesis, self.info().context)
        };
        self.score("NLI", pairs, prepare, |(), replies| {
            let shares = softmax(widened(replies[0].numbers()));
            Ok(Nli {
                entailment: shares[entailment],
                neutral: shares[neutral],
                contradiction: shares[contradiction],
            })
        })
    }
}
