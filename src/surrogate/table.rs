//! The forest on one row a system, as in MIRAGE-Bench.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Evaluation, HeldOut, MIN_SYSTEMS, MOST_FOLDS, Rows, fold_of, tau_where_present};
use crate::error::{Error, Result};
use crate::input::{ReadContext, Row, read_rows};
use crate::limits::SYSTEMS;
use crate::stats::forest::{Forest, Sample, Settings};
use crate::stats::random::Random;
use crate::stats::summary::{kendall_tau, mean, r_squared};

const NOISE_TRIALS: usize = 5;
/// A feature is out of range when it lies beyond the training systems' by this share of their span.
const RANGE_MARGIN: f64 = 0.1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SystemRow {
    pub system: String,
    /// In the order of the table's features.
    pub values: Vec<Option<f64>>,
    pub target: f64,
}

/// Training data, with features and systems sorted by name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub features: Vec<String>,
    pub rows: Vec<SystemRow>,
}

/// The rows of a file by their `system`, each of which may appear once.
pub(super) fn rows_by_system(path: &Path, reading: &ReadContext) -> Result<BTreeMap<String, Row>> {
    let mut rows = BTreeMap::new();
    for row in read_rows(path, reading)? {
        let system = row.name("system")?;
        if rows.contains_key(&system) {
            return Err(row.error(format!("the system `{system}` appears twice")));
        }
        if rows.len() == SYSTEMS {
            return Err(
                row.error(format!("the table has more than the limit of {SYSTEMS} systems"))
            );
        }
        rows.insert(system, row);
    }
    Ok(rows)
}

pub(super) fn feature_values(row: &Row, features: &[String]) -> Result<Vec<Option<f64>>> {
    let value = |name: &String| match row.get(name).and_then(|value| value.as_str()) {
        // How R and pandas write a gap.
        Some("NA" | "NaN" | "nan" | "null") => Ok(None),
        _ => row.field(name),
    };
    features.iter().map(value).collect()
}

impl Table {
    /// Reads `system`, `target`, and every other column as a feature. Columns of nothing but text
    /// are left out, with a warning.
    pub fn read(path: &Path, reading: &ReadContext) -> Result<Self> {
        let rows = rows_by_system(path, reading)?;
        // A column that is mapped to the target would otherwise predict it perfectly.
        let is_feature =
            |name: &&str| !["system", "target"].contains(name) && !reading.maps_from(name);
        let names = rows.values().flat_map(Row::names).filter(is_feature);
        let mut features: Vec<_> = names.map(str::to_owned).collect();
        features.sort();
        features.dedup();
        let is_text = |name: &mut String| {
            let cells = || rows.values().map(|row| feature_values(row, std::slice::from_ref(name)));
            cells().any(|cell| cell.is_err()) && cells().flatten().all(|cell| cell == [None])
        };
        let texts: Vec<_> = features.extract_if(.., is_text).collect();
        if !texts.is_empty() {
            reading.warn(format!(
                "These columns hold no numbers, and are left out: {}.",
                texts.join(", ")
            ));
        }
        let mut in_order = Vec::from_iter(rows.values());
        in_order.sort_by_key(|row| row.place());
        for name in &features {
            let values =
                Vec::from_iter(in_order.iter().filter_map(|row| row.field::<f64>(name).ok()?));
            let counts = values.array_windows().all(|[a, b]| b - a == 1.0);
            if counts
                && values.len() == rows.len()
                && values.first().is_some_and(|&first| first <= 1.0)
            {
                reading.warn(format!(
                    "The column `{name}` just counts the rows. If they are sorted, it gives the target away; remove it."
                ));
            }
        }
        if features.is_empty() || rows.len() < MIN_SYSTEMS {
            let cause = format!(
                "a forest needs at least {MIN_SYSTEMS} systems and a feature column besides `system` and `target`"
            );
            return Err(Error::file(path, cause));
        }
        let parse = |(system, row): (String, Row)| {
            let target = row.field("target")?.ok_or_else(|| row.missing("target"))?;
            Ok(SystemRow { system, values: feature_values(&row, &features)?, target })
        };
        let rows = rows.into_iter().map(parse).collect::<Result<_>>()?;
        Ok(Self { features, rows })
    }

    pub fn targets(&self) -> Vec<f64> {
        self.rows.iter().map(|row| row.target).collect()
    }

    /// A forest on the rows whose index `keep` accepts; there must be one.
    pub fn fit(&self, settings: &Settings, keep: impl Fn(usize) -> bool) -> Forest {
        let rows = self.rows.iter().enumerate().filter(|(index, _)| keep(*index));
        let samples: Vec<_> = rows
            .map(|(_, row)| Sample { features: &row.values, target: row.target, weight: 1.0 })
            .collect();
        Forest::fit(&samples, settings)
    }

    /// Each system's prediction by a forest trained on the other folds.
    pub fn held_out(&self, settings: &Settings) -> Vec<f64> {
        let mut predicted = vec![0.0; self.rows.len()];
        for fold in 0..self.rows.len().min(MOST_FOLDS) {
            let forest = self.fit(settings, |index| fold_of(index) != fold);
            for index in (0..self.rows.len()).filter(|&index| fold_of(index) == fold) {
                predicted[index] = forest.predict(&self.rows[index].values);
            }
        }
        predicted
    }

    pub fn evaluate(&self, settings: &Settings) -> (Forest, Evaluation) {
        let (forest, targets, held_out) =
            (self.fit(settings, |_| true), self.targets(), self.held_out(settings));
        let alone = |(index, name): (usize, &String)| {
            let values = self.rows.iter().map(|row| row.values[index]);
            Some((name.clone(), tau_where_present(values, &targets)?))
        };
        let line = |(row, &predicted): (&SystemRow, _)| HeldOut {
            system: row.system.clone(),
            judged: row.target,
            predicted,
        };
        let evaluation = Evaluation {
            rows: Rows::Systems,
            systems: self.rows.len(),
            tau_held_out: kendall_tau(&held_out, &targets),
            r2_held_out: r_squared(&targets, &held_out),
            tau_in_sample: self.tau_of(&forest),
            tau_noise: mean((0..NOISE_TRIALS).filter_map(|trial| self.noise_tau(settings, trial))),
            tau_per_system: kendall_tau(&held_out, &targets),
            tau_by_feature: self.features.iter().enumerate().filter_map(alone).collect(),
            importance: self.features.iter().cloned().zip(forest.importance.clone()).collect(),
            held_out: self.rows.iter().zip(&held_out).map(line).collect(),
            warnings: Vec::new(),
        };
        (forest, evaluation.with_warnings())
    }

    pub fn tau_of(&self, forest: &Forest) -> Option<f64> {
        let predicted: Vec<_> = self.rows.iter().map(|row| forest.predict(&row.values)).collect();
        kendall_tau(&predicted, &self.targets())
    }

    fn noise_tau(&self, settings: &Settings, trial: usize) -> Option<f64> {
        let mut random = Random::new(settings.seed, "noise", trial);
        let mut noise = self.clone();
        noise.rows.iter_mut().for_each(|row| row.values.fill_with(|| Some(random.uniform())));
        noise.tau_of(&noise.fit(settings, |_| true))
    }

    /// The features on which `values` lie beyond every training system. A forest cannot
    /// extrapolate, so it predicts such a system as if it were the nearest one that it knows.
    pub fn outside_range(&self, values: &[Option<f64>]) -> Vec<String> {
        let outside = |&index: &usize| {
            let seen = || self.rows.iter().filter_map(|row| row.values[index]);
            match (values[index], seen().reduce(f64::min).zip(seen().reduce(f64::max))) {
                (Some(value), Some((low, high))) => {
                    let margin = RANGE_MARGIN * (high - low) + 1e-9;
                    value < low - margin || value > high + margin
                }
                (Some(_), None) => true,
                (None, _) => seen().count() == self.rows.len(),
            }
        };
        (0..self.features.len()).filter(outside).map(|index| self.features[index].clone()).collect()
    }
}
