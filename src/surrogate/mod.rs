//! Forests that predict a system's strength from cheap features, with no judge.

mod answers;
pub(crate) mod inputs;
pub(crate) mod paper;
pub(crate) mod predict;
pub(crate) mod saved;
pub(crate) mod table;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::stats::summary::kendall_tau;

/// Fewer judged systems than this cannot train a forest and test it too.
pub(crate) const MIN_SYSTEMS: usize = 3;
/// The systems are the sample, and below this many it is a small one.
const FEW_SYSTEMS: usize = 15;
/// Up to this many systems are held out one at a time. More share this many folds, so that the time
/// does not grow with their square.
const MOST_FOLDS: usize = 20;
/// A held-out tau below this is too weak to rank by.
const WEAK_TAU: f64 = 0.4;

/// How well a forest ranks. A tau is Kendall's tau-b against the judged strengths, and is `None`
/// where either side is constant.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Evaluation {
    pub rows: Rows,
    /// The number of judged systems that it was trained on.
    pub systems: usize,
    /// The headline: each system predicted by a forest that never saw it.
    pub tau_held_out: Option<f64>,
    pub r2_held_out: Option<f64>,
    /// On its own training systems, which flatters any forest.
    pub tau_in_sample: Option<f64>,
    /// In sample again, with random numbers for features.
    pub tau_noise: Option<f64>,
    /// The held-out tau of a forest on one row a system.
    pub tau_per_system: Option<f64>,
    /// Each feature's mean, taken alone as the ranking.
    pub tau_by_feature: BTreeMap<String, f64>,
    pub importance: BTreeMap<String, f64>,
    pub held_out: Vec<HeldOut>,
    pub warnings: Vec<String>,
}

/// What a forest's training rows are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rows {
    /// One row an answer, with its win rate as the target
    Answers,
    /// One row a system, as in MIRAGE-Bench
    Systems,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeldOut {
    pub system: String,
    pub judged: f64,
    pub predicted: f64,
}

impl Evaluation {
    /// The feature that ranks best alone, in either direction.
    pub fn best_feature(&self) -> Option<(&str, f64)> {
        let taus = self.tau_by_feature.iter().map(|(name, &tau)| (name.as_str(), tau));
        taus.max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))
    }

    /// The feature that measures length, under any of its usual names.
    pub fn length_tau(&self) -> Option<f64> {
        ["length", "log_length", "log_chars"]
            .iter()
            .find_map(|name| self.tau_by_feature.get(*name))
            .copied()
    }

    fn with_warnings(mut self) -> Self {
        self.warnings.clear();
        if self.systems < FEW_SYSTEMS {
            self.warnings.push(format!(
                "The forest learnt from only {} systems, so its predictions and its tau are rough.",
                self.systems
            ));
        }
        if self.tau_held_out.is_none_or(|tau| tau < WEAK_TAU) {
            self.warnings.push(
                "The forest ranks unseen systems poorly; do not rely on its predictions.".into(),
            );
        }
        self
    }
}

/// The fold of the system at this place among those that a forest learns from.
fn fold_of(place: usize) -> usize {
    place % MOST_FOLDS
}

/// Kendall's tau over the places where `scores` has a value.
fn tau_where_present(scores: impl Iterator<Item = Option<f64>>, truth: &[f64]) -> Option<f64> {
    let (x, y): (Vec<_>, Vec<_>) = scores.zip(truth).filter_map(|(x, &y)| Some((x?, y))).unzip();
    kendall_tau(&x, &y)
}

pub(crate) fn range_warning<'a>(systems: impl Iterator<Item = &'a str>) -> Option<String> {
    let names = crate::error::listed(systems);
    (!names.is_empty()).then(|| {
        format!("These systems lie outside the forest's training range, so their predictions may be far off: {names}.")
    })
}
