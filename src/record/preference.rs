//! Labelled preferences, and what a model made of them.

use serde::{Deserialize, Serialize};

use super::{OwnedExchange, SliceValues};

/// Where a row belongs, as the file has it.
#[derive(Debug, Clone, Default)]
pub(crate) struct RowKey {
    pub id: Option<String>,
    pub subset: Option<String>,
    pub language: Option<String>,
    pub slices: SliceValues,
}

/// The responses to a prompt, the right ones first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Preference {
    pub responses: Vec<OwnedExchange>,
    pub correct: usize,
}

impl Preference {
    /// Whether a right response is among the wrong ones too.
    pub fn has_twins(&self) -> bool {
        let (right, wrong) = self.responses.split_at(self.correct);
        right.iter().any(|response| wrong.contains(response))
    }
}

/// What a judge said in one order of presentation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pick {
    Chosen,
    Rejected,
    Tie,
    /// No verdict was found in its reply.
    Unparsed,
}

/// What one model made of one row.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Prediction {
    /// A score for each response; the first `correct` are the right ones.
    Scores {
        scores: Vec<f64>,
        correct: usize,
    },
    Verdicts {
        /// In the original order and then, if it was judged too, the swapped one.
        picks: Vec<Pick>,
        /// Averaged over the orders, where the judge gave probabilities.
        p_chosen: Option<f64>,
        /// Whether the original order shows the chosen response second.
        chosen_second: bool,
    },
    /// A grade from 0 to 1 that another tool gave.
    Credit(f64),
    Unscored(String),
}
