//! How much of a model's probability its labels hold. Scores are normalised over the labels, and
//! so look just as sure when the model meant to write something else.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

/// Below this, the model would more often write something other than a label.
const LOW: f64 = 0.5;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LabelShare {
    pub model: String,
    pub task: String,
    /// The mean over its prompts, from 0 to 1.
    pub share: f64,
}

impl LabelShare {
    pub fn summary(&self) -> String {
        let Self { model, task, share } = self;
        format!("{task} with {model}, the labels hold {:.1}% of the probability", 100.0 * share)
    }

    pub fn warning(&self) -> Option<String> {
        (self.share < LOW).then(|| {
            format!(
                "In {}, so the scores may mislead. The model may need its makers' prompt, \
                 --reasoning, or an `answer_prefix` on a card.",
                self.summary()
            )
        })
    }
}

#[derive(Default)]
struct Total {
    sum: f64,
    count: f64,
}

/// The shares so far, by model and task.
#[derive(Default)]
pub(super) struct ShareTally(Mutex<BTreeMap<(String, &'static str), Total>>);

impl ShareTally {
    /// Shares have so few bits that their sum is exact, in whatever order they come.
    pub fn add(&self, model: &str, task: &'static str, share: f64) {
        let mut tally = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Total { sum, count } = tally.entry((model.into(), task)).or_default();
        (*sum, *count) = (*sum + share, *count + 1.0);
    }

    pub fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    pub fn means(&self) -> Vec<LabelShare> {
        let tally = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let means = tally.iter().map(|((model, task), Total { sum, count })| LabelShare {
            model: model.clone(),
            task: (*task).into(),
            share: (1e4 * sum / count).round() / 1e4,
        });
        means.collect()
    }
}
