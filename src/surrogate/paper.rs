//! MIRAGE-Bench's own test of its forest, for comparison with its published figures.
//!
//! For each language, every round resamples the judged queries, refits Bradley-Terry, trains on
//! the mean features of most systems, and takes R² on the rest.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::inputs::Inputs;
use super::table::Table;
use super::{HeldOut, MIN_SYSTEMS};
use crate::ranking::boards::in_language;
use crate::ranking::ratings::{FitOptions, Ratings};
use crate::record::Verdict;
use crate::stats::forest::Settings;
use crate::stats::random::Random;
use crate::stats::summary::{Interval, kendall_tau, mean, r_squared};

pub(crate) const ROUNDS: usize = 200;
pub(crate) const QUERIES: usize = 100;
/// R² needs two.
pub(crate) const FEWEST_HELD_OUT: usize = 2;
const USUAL_HELD_OUT: usize = 4;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PaperTest {
    pub rounds: usize,
    pub queries: usize,
    /// The systems that the final forest did not train on.
    pub held_out: Vec<String>,
    /// The mean over the rounds, and their central 95%.
    pub r2_held_out: Option<Interval>,
    /// The paper's headline: the final forest on all systems, most of which it trained on.
    pub tau_in_sample: Option<f64>,
    /// Each system by a forest that never saw it.
    pub tau_held_out: Option<f64>,
    /// The same without one family of features, and with only that family.
    pub ablation: BTreeMap<String, Ablation>,
    /// Mean strengths over the rounds, and the final forest's predictions.
    pub systems: Vec<HeldOut>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ablation {
    pub without: Option<f64>,
    pub only: Option<f64>,
}

/// A test for each language with enough judged systems. With `hold_out` empty, each round holds out
/// a fresh random set.
pub(crate) fn test_languages(
    inputs: &Inputs,
    verdicts: &[Verdict],
    hold_out: &[String],
    method: &FitOptions,
) -> BTreeMap<String, PaperTest> {
    let index = &inputs.set.index;
    let method = FitOptions { bootstrap: 0, ..method.always_finite() };
    let test = |code: &str| {
        let protocol =
            Protocol { inputs, verdicts: &in_language(index, verdicts, code), hold_out, method };
        Some((code.to_owned(), protocol.run(&inputs.scope(Some(code)))?))
    };
    index.languages().into_iter().filter_map(test).collect()
}

struct Protocol<'a> {
    inputs: &'a Inputs<'a>,
    verdicts: &'a [Verdict],
    hold_out: &'a [String],
    method: FitOptions,
}

impl Protocol<'_> {
    fn run(&self, scope: &[u16]) -> Option<PaperTest> {
        let by_query: Vec<_> = self.verdicts.chunk_by(|a, b| a.query == b.query).collect();
        let rounds: Vec<_> =
            (0..ROUNDS).into_par_iter().filter_map(|round| self.round(&by_query, round)).collect();
        let mut table = self.table(self.verdicts, scope)?;
        let mut targets = BTreeMap::<&str, Vec<f64>>::new();
        for row in rounds.iter().flat_map(|(table, _)| &table.rows) {
            targets.entry(&row.system).or_default().push(row.target);
        }
        for row in &mut table.rows {
            row.target = targets.remove(row.system.as_str()).and_then(mean).unwrap_or(row.target);
        }
        let held_out =
            self.choose_held_out(&table, &mut Random::new(self.method.seed, "paper", ROUNDS))?;
        let forest = table.fit(&self.settings(), |index| !held_out.contains(&index));
        let r2: Vec<_> = rounds.iter().filter_map(|(_, r2)| *r2).collect();
        let families: BTreeSet<_> =
            self.inputs.features.iter().map(|feature| feature.family()).collect();
        let ablate = |family: &str| {
            let tau = |only| {
                self.tau_with(&table, |index| {
                    (self.inputs.features[index].family() == family) == only
                })
            };
            (family.to_owned(), Ablation { without: tau(false), only: tau(true) })
        };
        Some(PaperTest {
            rounds: r2.len(),
            queries: by_query.len(),
            held_out: held_out.iter().map(|&index| table.rows[index].system.clone()).collect(),
            r2_held_out: mean(r2.iter().copied()).map(|value| Interval::from_draws(value, &r2)),
            tau_in_sample: table.tau_of(&forest),
            tau_held_out: self.tau_with(&table, |_| true),
            ablation: families.into_iter().map(ablate).collect(),
            systems: (table.rows.iter())
                .map(|row| HeldOut {
                    system: row.system.clone(),
                    judged: row.target,
                    predicted: forest.predict(&row.values),
                })
                .collect(),
        })
    }

    fn round(&self, by_query: &[&[Verdict]], round: usize) -> Option<(Table, Option<f64>)> {
        let mut random = Random::new(self.method.seed, "paper", round);
        let mut weights = vec![0; self.inputs.set.index.queries.len()];
        let mut drawn = Vec::new();
        for (verdicts, count) in
            by_query.iter().zip(random.resample(by_query.len(), by_query.len()))
        {
            weights[verdicts[0].query] = count;
            drawn.extend(verdicts.repeat(count.into()));
        }
        let table = self.table(&drawn, &weights)?;
        let held_out = self.choose_held_out(&table, &mut random)?;
        let forest = table.fit(&self.settings(), |index| !held_out.contains(&index));
        let rows = held_out.iter().map(|&index| &table.rows[index]);
        let (truth, predicted): (Vec<_>, Vec<_>) =
            rows.map(|row| (row.target, forest.predict(&row.values))).unzip();
        Some((table, r_squared(&truth, &predicted)))
    }

    fn settings(&self) -> Settings {
        Settings::unpruned(self.method.seed)
    }

    fn table(&self, verdicts: &[Verdict], weights: &[u16]) -> Option<Table> {
        let ratings = Ratings::fit(&self.inputs.set.index, verdicts, &[], &self.method).ok()?;
        Some(self.inputs.table(&self.inputs.system_means(weights), &ratings).1)
    }

    fn choose_held_out(&self, table: &Table, random: &mut Random) -> Option<Vec<usize>> {
        let mut rows: Vec<_> = (0..table.rows.len()).collect();
        if self.hold_out.is_empty() {
            random.shuffle(&mut rows);
            rows.truncate((table.rows.len() / 4).clamp(FEWEST_HELD_OUT, USUAL_HELD_OUT));
        } else {
            rows.retain(|&index| self.hold_out.contains(&table.rows[index].system));
        }
        (rows.len() >= FEWEST_HELD_OUT && table.rows.len() >= rows.len() + MIN_SYSTEMS)
            .then_some(rows)
    }

    /// The held-out tau with only the features whose index `keep` accepts.
    fn tau_with(&self, table: &Table, keep: impl Fn(usize) -> bool) -> Option<f64> {
        let kept: Vec<_> = (0..table.features.len()).filter(|&index| keep(index)).collect();
        let mut narrow = table.clone();
        narrow
            .rows
            .iter_mut()
            .for_each(|row| row.values = kept.iter().map(|&index| row.values[index]).collect());
        kept.first().and_then(|_| kendall_tau(&narrow.held_out(&self.settings()), &table.targets()))
    }
}
