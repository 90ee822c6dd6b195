//! Telling when a cut has left a model the same tokens of two different answers. Their scores are
//! then equal, and must not count as a tie.

use super::model::{ItemResult, Job, Model};
use crate::cache::{Key, KeyBuilder};
use crate::engine::Reply;
use crate::error::Result;
use crate::outcome::Outcome;

/// `tokens` stand for what the model read of each answer, and `cut_tokens` were cut from the two.
pub(super) fn made_identical(
    cut_tokens: usize,
    answers: [&str; 2],
    tokens: [impl PartialEq; 2],
) -> bool {
    cut_tokens > 0 && answers[0] != answers[1] && tokens[0] == tokens[1]
}

/// What a model read of one answer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reading {
    tokens: Key,
    cut_tokens: usize,
}

pub(crate) type WithReadings<T> = Vec<Outcome<(T, Reading)>>;

impl Reading {
    /// Each comes with its answer.
    pub fn are_made_identical([(a, first), (b, second)]: [(Self, &str); 2]) -> bool {
        made_identical(a.cut_tokens + b.cut_tokens, [first, second], [a.tokens, b.tokens])
    }
}

impl Model {
    /// [`score`](Self::score) for one request an input, with what the model read of each.
    pub(super) fn score_with_readings<I: Sync, T>(
        &self,
        task: &str,
        inputs: &[I],
        prepare: impl Fn(&I) -> ItemResult<Job> + Sync,
        read: impl Fn(&Reply) -> T,
    ) -> Result<WithReadings<T>> {
        let prepare = |input: &I| {
            let Job { requests, cut_tokens, .. } = prepare(input)?;
            let tokens = KeyBuilder::default().words(requests[0].tokens.iter().copied()).finish();
            Ok(Job { requests, cut_tokens, context: Reading { tokens, cut_tokens } })
        };
        self.score(task, inputs, prepare, |reading, replies| Ok((read(&replies[0]), reading)))
    }
}

/// For callers that compare no two answers.
pub(super) fn without_readings<T>(outcomes: WithReadings<T>) -> Vec<Outcome<T>> {
    outcomes.into_iter().map(|outcome| outcome.map(|(value, _)| value)).collect()
}
