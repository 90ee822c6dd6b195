//! The probabilities of given continuations of a raw prompt.

use super::model::{ItemResult, Job, Model};
use super::{softmax, widened};
use crate::engine::{Readout, Reply, Request};
use crate::error::Result;
use crate::outcome::Outcome;

/// Special tokens in either part are honoured, and none is added.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ChoiceInput<'a> {
    pub prompt: &'a str,
    pub choices: &'a [String],
}

enum Reading {
    /// Every choice is one token, so their logits are enough.
    Logits,
    /// Each choice's tokens' log-probabilities are added up.
    Sequences,
}

impl Model {
    /// For each input, probabilities in the order of its choices that add up to 1.
    pub fn choice(&self, inputs: &[ChoiceInput<'_>]) -> Result<Vec<Outcome<Vec<f64>>>> {
        self.require_language_model("choice")?;
        let read = |reading, replies: &[Reply]| {
            Ok(match reading {
                Reading::Logits => softmax(widened(replies[0].numbers())),
                Reading::Sequences => {
                    softmax(replies.iter().map(|reply| widened(reply.numbers()).sum()))
                }
            })
        };
        self.score("choices", inputs, |input| self.choice_job(input), read)
    }

    fn choice_job(&self, input: &ChoiceInput<'_>) -> ItemResult<Job<Reading>> {
        let tokenizer = self.tokenizer();
        let prompt = tokenizer.encode(input.prompt)?;
        let tokens_of = |choice: &String| {
            tokenizer
                .continuation(input.prompt, &prompt, choice)?
                .map_or_else(|| tokenizer.encode(choice), Ok)
        };
        let choices: Vec<Vec<u32>> =
            input.choices.iter().map(tokens_of).collect::<ItemResult<_>>()?;
        if prompt.is_empty() || choices.is_empty() || choices.iter().any(Vec::is_empty) {
            return Err("the prompt or a choice has no tokens".into());
        }
        let single = choices.iter().all(|choice| choice.len() == 1);
        let (requests, context) = if single {
            (vec![Request::new(prompt, Readout::Logits(choices.concat()))], Reading::Logits)
        } else {
            let request = |choice: &Vec<u32>| {
                Request::new([prompt.as_slice(), choice].concat(), Readout::LogProbs(prompt.len()))
            };
            (choices.iter().map(request).collect(), Reading::Sequences)
        };
        if requests.iter().any(|request| request.tokens.len() > self.info().context) {
            return Err(
                "the prompt is over the limit on tokens, and a raw prompt is never cut".into()
            );
        }
        Ok(Job { requests, cut_tokens: 0, context })
    }
}
