//! How likely a language model finds a text.

use serde::Serialize;

use super::model::{Job, Model};
use super::widened;
use crate::engine::{Readout, Request};
use crate::error::Result;
use crate::outcome::Outcome;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Fluency {
    /// The tokens that were predicted: all but the first, which is BOS if the tokenizer adds one.
    pub tokens: usize,
    pub mean_log_prob: f64,
    pub perplexity: f64,
}

impl Model {
    pub fn fluency(&self, texts: &[&str]) -> Result<Vec<Outcome<Fluency>>> {
        self.require_language_model("fluency")?;
        let prepare = |text: &&str| {
            let mut tokens = self.tokenizer().encode_text(text)?;
            let cut_tokens = tokens.len().saturating_sub(self.info().context);
            tokens.truncate(self.info().context);
            match (text.trim().is_empty(), tokens.len()) {
                (true, _) => Err("the text is empty".into()),
                (_, 0 | 1) => {
                    Err("the text is a single token, so there is nothing to predict".into())
                }
                _ => Ok(Job::single(Request::new(tokens, Readout::LogProbs(1)), cut_tokens)),
            }
        };
        self.score("fluency", texts, prepare, |(), replies| {
            let tokens = replies[0].numbers().len();
            let mean_log_prob = widened(replies[0].numbers()).sum::<f64>() / tokens as f64;
            let perplexity = (-mean_log_prob).exp();
            if !perplexity.is_finite() {
                return Err("the perplexity is too large for a number".into());
            }
            Ok(Fluency { tokens, mean_log_prob, perplexity })
        })
    }
}
