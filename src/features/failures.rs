//! What went unscored or was cut in an arena, by stage, system and language.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::job::Failures;
use crate::outcome::Outcome;
use crate::record::{Answer, Index};

/// The stage that gives verdicts; the others are named after their features.
pub(crate) const JUDGE_STAGE: &str = "judge";

/// Items of one stage, system and language that were cut, or went unscored for one reason. A pair
/// counts for both systems.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailureCount {
    pub stage: String,
    pub system: String,
    pub language: String,
    pub items: usize,
    /// Why they went unscored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How much was cut from them in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<usize>,
}

pub(crate) struct StageFailures<'a> {
    index: &'a Index,
    pub stages: BTreeMap<String, Failures>,
    /// By stage, and then by system and language.
    groups: BTreeMap<String, BTreeMap<(usize, &'a str), Failures>>,
}

impl<'a> StageFailures<'a> {
    pub fn new(index: &'a Index) -> Self {
        Self { index, stages: BTreeMap::new(), groups: BTreeMap::new() }
    }

    /// Counts one item about `answers`.
    pub fn record<T>(&mut self, stage: &str, answers: &[&Answer], outcome: &Outcome<T>) {
        self.stages.entry(stage.into()).or_default().record(outcome, "");
        let groups = self.groups.entry(stage.into()).or_default();
        for answer in answers {
            let language = &self.index.queries[answer.query].language;
            groups.entry((answer.system, language)).or_default().record(outcome, "");
        }
    }

    pub fn unscored(&self) -> usize {
        self.stages.values().map(|stage| stage.unscored).sum()
    }

    /// What went unscored, and what was cut.
    pub fn counts(&self) -> (Vec<FailureCount>, Vec<FailureCount>) {
        let (mut unscored, mut cut) = (Vec::new(), Vec::new());
        for (stage, groups) in &self.groups {
            for (&(system, language), group) in groups {
                let count = |items, reason, tokens| FailureCount {
                    stage: stage.clone(),
                    system: self.index.systems[system].clone(),
                    language: language.into(),
                    items,
                    reason,
                    tokens,
                };
                for (reason, items) in &group.reasons {
                    unscored.push(count(items.len(), Some(reason.clone()), None));
                }
                cut.extend((group.cut > 0).then(|| count(group.cut, None, Some(group.cut_tokens))));
            }
        }
        (unscored, cut)
    }

    /// Of a stage, or of one system's verdicts. A judge that fails on one system alone biases the
    /// board even when few pairs fail overall.
    pub fn excess(&self, allowed: f64) -> Option<String> {
        let mut by_system = vec![Failures::default(); self.index.systems.len()];
        for (&(system, _), group) in self.groups.get(JUDGE_STAGE).into_iter().flatten() {
            by_system[system].add(group);
        }
        let stages = self.stages.iter().map(|(stage, failures)| {
            (failures.clone(), format!("items of the stage `{stage}` went unscored"))
        });
        let names =
            self.index.systems.iter().map(|name| format!("pairs with {name} went unscored"));
        Failures::excess(stages.chain(by_system.into_iter().zip(names)), allowed)
    }
}
