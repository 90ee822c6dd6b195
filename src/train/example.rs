//! What is learnt from one row, and its loss.

use crate::engine::Request;
use crate::stats::summary::{sigmoid, softplus};

/// One row of training data, as tokens.
#[derive(Debug, Clone)]
pub(crate) struct TrainingExample {
    /// Two for a preference, else one. Their readouts suit the target.
    pub requests: Vec<Request>,
    pub target: Target,
}

#[derive(Debug, Clone)]
pub(crate) enum Target {
    /// Write the tokens whose log-probabilities are read.
    Write,
    /// Reward the first response over the second, which it beats with this probability.
    Prefer(f64),
    /// Give a right answer, where each of the tokens whose logits are read means yes or no.
    Answer { means_yes: Vec<bool>, yes_is_right: bool },
}

/// How the model did on an example.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ExampleLoss {
    /// Summed over the `terms`: an answer's tokens, or else 1.
    pub loss: f64,
    pub terms: usize,
    /// The log-odds that it gives the first response, or yes.
    pub log_odds: Option<f64>,
}

/// The loss of a batch, which is the mean over all its terms.
pub(crate) fn mean_loss(losses: &[ExampleLoss]) -> f64 {
    let terms: usize = losses.iter().map(|loss| loss.terms).sum();
    losses.iter().map(|loss| loss.loss).sum::<f64>() / terms as f64
}

fn log_sum_exp(logits: impl Iterator<Item = f64> + Clone) -> f64 {
    let most = logits.clone().fold(f64::NEG_INFINITY, f64::max);
    most + logits.map(|logit| (logit - most).exp()).sum::<f64>().ln()
}

impl Target {
    /// From the numbers that the example's requests read, one after another: its loss, and the
    /// loss's derivative by each number.
    pub(super) fn loss(&self, read: &[f64]) -> (ExampleLoss, Vec<f64>) {
        // Cross-entropy, and its derivative by the log-odds.
        let choice = |log_odds: f64, truth: f64| {
            let loss = softplus(log_odds) - truth * log_odds;
            (ExampleLoss { loss, terms: 1, log_odds: Some(log_odds) }, sigmoid(log_odds) - truth)
        };
        match self {
            Self::Write => {
                let loss = -read.iter().sum::<f64>();
                (ExampleLoss { loss, terms: read.len(), log_odds: None }, vec![-1.0; read.len()])
            }
            Self::Prefer(first_wins) => {
                let (loss, slope) = choice(read[0] - read[1], *first_wins);
                (loss, vec![slope, -slope])
            }
            Self::Answer { means_yes, yes_is_right } => {
                let logits = || read.iter().copied().zip(means_yes.iter().copied());
                let [no, yes] = [false, true].map(|side| {
                    log_sum_exp(logits().filter(move |pair| pair.1 == side).map(|(logit, _)| logit))
                });
                let (loss, slope) = choice(yes - no, f64::from(*yes_is_right));
                let share = |(logit, is_yes): (f64, bool)| match is_yes {
                    true => slope * (logit - yes).exp(),
                    false => -slope * (logit - no).exp(),
                };
                (loss, logits().map(share).collect())
            }
        }
    }
}
