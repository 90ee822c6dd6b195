//! Counts what was cut to fit a model and what could not be scored, by system and language.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::outcome::Outcome;
use crate::record::{Answer, Index};

/// The stage that gives verdicts; the others are named after their features.
pub(crate) const JUDGE_STAGE: &str = "judge";

/// Items of one stage, system and language that met the same fate. A pair counts for both systems.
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

#[derive(Default, Clone, Copy)]
struct Tally {
    items: usize,
    failed: usize,
}

/// Stage, system, language, and the reason for a failure.
type Key<'a> = (String, usize, &'a str, Option<String>);

pub(crate) struct Ledger<'a> {
    index: &'a Index,
    /// Items and tokens.
    incidents: BTreeMap<Key<'a>, (usize, usize)>,
    stages: BTreeMap<String, Tally>,
    judged: Vec<Tally>,
}

impl<'a> Ledger<'a> {
    pub fn new(index: &'a Index) -> Self {
        let judged = vec![Tally::default(); index.systems.len()];
        Self { index, incidents: BTreeMap::new(), stages: BTreeMap::new(), judged }
    }

    /// Notes the outcome of one item about `answers`, and passes on its value or its reason.
    pub fn record<T>(
        &mut self,
        stage: &str,
        answers: &[&Answer],
        outcome: Outcome<T>,
    ) -> Result<T, String> {
        let (result, tokens) = match outcome {
            Outcome::Scored { value, cut_tokens } => (Ok(value), cut_tokens),
            Outcome::Unscored(reason) => (Err(reason), 0),
        };
        let count = |tally: &mut Tally| {
            tally.items += 1;
            tally.failed += usize::from(result.is_err());
        };
        count(self.stages.entry(stage.to_owned()).or_default());
        for answer in answers {
            if stage == JUDGE_STAGE {
                count(&mut self.judged[answer.system]);
            }
            if result.is_err() || tokens > 0 {
                let language = self.index.queries[answer.query].language.as_str();
                let key =
                    (stage.to_owned(), answer.system, language, result.as_ref().err().cloned());
                let (items, all_tokens) = self.incidents.entry(key).or_default();
                *items += 1;
                *all_tokens += tokens;
            }
        }
        result
    }

    /// Notes recorded verdicts, some of whose rows had no winner.
    pub fn record_file(&mut self, verdicts: usize, failed: usize) {
        self.stages.insert(JUDGE_STAGE.into(), Tally { items: verdicts + failed, failed });
    }

    pub fn unscored(&self) -> usize {
        self.stages.values().map(|tally| tally.failed).sum()
    }

    /// The failures, and the cuts.
    pub fn incidents(&self) -> (Vec<FailureCount>, Vec<FailureCount>) {
        let incident =
            |((stage, system, language, reason), &(items, tokens)): (&Key, _)| FailureCount {
                stage: stage.clone(),
                system: self.index.systems[*system].clone(),
                language: (*language).to_owned(),
                items,
                reason: reason.clone(),
                tokens: reason.is_none().then_some(tokens),
            };
        self.incidents.iter().map(incident).partition(|incident| incident.reason.is_some())
    }

    /// What lost more than `share` of its items: a stage, or one system's verdicts. A judge that
    /// fails on one system alone biases the board even when few pairs fail overall.
    pub fn excess(&self, share: f64) -> Option<String> {
        let stages = self
            .stages
            .iter()
            .map(|(stage, tally)| (format!("items of the stage `{stage}`"), tally));
        let systems = self
            .index
            .systems
            .iter()
            .zip(&self.judged)
            .map(|(name, tally)| (format!("pairs with {name}"), tally));
        let rate = |tally: &Tally| tally.failed as f64 / tally.items.max(1) as f64;
        let (what, tally) = stages.chain(systems).max_by(|a, b| rate(a.1).total_cmp(&rate(b.1)))?;
        (rate(tally) > share)
            .then(|| format!("{} of {} {what} went unscored", tally.failed, tally.items))
    }
}
