//! One article's scores, and the checks behind them.

use std::collections::{BTreeMap, BTreeSet};

use super::measures::Measure;
use super::verifier::Check;
use crate::job::Failures;
use crate::record::article::{Claim, EvidenceRef};

/// A claim, and each piece of evidence that it was held against.
#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub claim: Claim,
    /// `None` for a claim of the reference, and for one whose mentions are merged.
    pub sentence: Option<usize>,
    pub modalities: BTreeSet<String>,
    pub checks: Vec<(EvidenceRef, Check)>,
}

impl Item {
    pub fn is_supported(&self) -> bool {
        self.checks.iter().any(|(_, check)| check.supported)
    }

    pub fn failure(&self) -> Option<&str> {
        self.checks.iter().find_map(|(_, check)| check.failure.as_deref())
    }

    /// `None` where evidence that went unread might have supported it.
    pub fn verdict(&self) -> Option<bool> {
        Some(self.is_supported()).filter(|&supported| supported || self.failure().is_none())
    }

    /// The evidence that supports it best; of equals, the first.
    pub fn winner(&self) -> Option<&(EvidenceRef, Check)> {
        let merit = |(_, check): &(EvidenceRef, Check)| (check.supported, check.probability());
        self.checks.iter().reduce(|best, next| if merit(next) > merit(best) { next } else { best })
    }

    pub(super) fn verdict_on(&self, basis: &EvidenceRef) -> Result<bool, String> {
        self.checks
            .iter()
            .find(|checked| checked.0 == *basis)
            .map_or(Ok(false), |checked| checked.1.verdict())
    }
}

/// A weight and a value, or why the item has no value.
pub(super) type Term = Result<(f64, f64), String>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Scorecard {
    pub scores: BTreeMap<String, Option<f64>>,
    pub items: BTreeMap<Measure, Vec<Item>>,
    /// By score.
    pub failures: BTreeMap<String, Failures>,
}

impl Scorecard {
    pub fn score(&self, name: &str) -> Option<f64> {
        self.scores.get(name).copied().flatten()
    }

    pub fn items_of(&self, measure: Measure) -> &[Item] {
        self.items.get(&measure).map_or(&[], Vec::as_slice)
    }

    pub(super) fn set(&mut self, name: &str, score: Option<f64>) {
        self.scores.insert(name.to_owned(), score);
    }

    /// Sets `name` to the weighted mean of the terms that have a value, and counts the others.
    pub(super) fn average(&mut self, name: &str, terms: Vec<Term>, if_none: Option<f64>) {
        let failures = self.failures.entry(name.to_owned()).or_default();
        let (mut sum, mut total, count) = (0.0, 0.0, terms.len());

        for term in terms {
            match term {
                Ok((weight, value)) => {
                    failures.items += 1;
                    (sum, total) = (sum + weight * value, total + weight);
                }
                Err(reason) => failures.fail(&reason, ""),
            }
        }
        self.set(name, if count == 0 { if_none } else { (total > 0.0).then(|| sum / total) });
    }

    /// Sets `name` to the harmonic mean of two scores.
    pub(super) fn harmonic(&mut self, name: &str, first: &str, second: &str) {
        let mean = |(p, r)| if p + r > 0.0 { 2.0 * p * r / (p + r) } else { 0.0 };
        self.set(name, self.score(first).zip(self.score(second)).map(mean));
    }

    /// Sets `PREFIX_f1` from `PREFIX_precision` and `PREFIX_recall`, which exist from then on.
    pub(super) fn f1(&mut self, prefix: &str) {
        let [precision, recall, f1] =
            ["precision", "recall", "f1"].map(|end| format!("{prefix}_{end}"));
        self.harmonic(&f1, &precision, &recall);
        for name in [precision, recall] {
            self.scores.entry(name).or_default();
        }
    }
}
