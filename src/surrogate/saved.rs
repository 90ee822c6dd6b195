//! A forest kept in a file, and predictions from it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Evaluation;
use super::table::{Table, feature_values, rows_by_system};
use crate::error::{Error, Result, listed};
use crate::input::ReadContext;
use crate::stats::calibration::Forecast;
use crate::stats::forest::{Forest, Settings};
use crate::stats::summary::TAIL;
use crate::store::files::{json_lines, read_json, write_whole};
use crate::store::{Format, FormatTag};

const FORMAT: Format = Format { name: "dikast-forest", migrations: &[] };

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Surrogate {
    #[serde(flatten)]
    tag: FormatTag,
    seed: u64,
    pub evaluation: Evaluation,
    table: Table,
    forest: Forest,
}

#[derive(Debug, Serialize)]
pub(crate) struct Predictions {
    /// Best first.
    pub systems: Vec<Prediction>,
    pub tau_held_out: Option<f64>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Prediction {
    pub system: String,
    pub strength: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub outside_training_range: Vec<String>,
}

impl Surrogate {
    pub fn fit(table: Table, settings: &Settings) -> Self {
        let (forest, evaluation) = table.evaluate(settings);
        Self { tag: FORMAT.tag(), seed: settings.seed, evaluation, table, forest }
    }

    /// Refuses to replace anything but an empty file or another forest.
    pub fn check_destination(path: &Path) -> Result<()> {
        let occupied = path.metadata().is_ok_and(|file| file.len() > 0);
        if occupied
            && !read_json::<serde_json::Value>(path).is_ok_and(|file| file["format"] == FORMAT.name)
        {
            return Err(Error::file(
                path,
                "this exists and is not a saved forest; choose another name",
            ));
        }
        Ok(())
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        write_whole(path, json_lines([self]))
    }

    pub fn load(path: &Path) -> Result<Self> {
        let saved: Self = FORMAT.read(path)?;
        let width = saved.table.features.len();
        if saved.forest.is_sound(width)
            && saved.table.rows.iter().all(|row| row.values.len() == width)
        {
            return Ok(saved);
        }
        Err(Error::file(path, "the file is damaged: its trees do not fit its features"))
    }

    /// A strength for features in the order of the training table's.
    pub fn forecast(&self, values: &[Option<f64>]) -> Forecast {
        let (judged, held_out): (Vec<_>, Vec<_>) =
            self.evaluation.held_out.iter().map(|h| (h.judged, h.predicted)).unzip();
        Forecast::with_errors(self.forest.predict(values), &judged, &held_out)
    }

    /// Predicts every system of a table. Columns that the forest does not use are ignored.
    pub fn predict(&self, path: &Path, reading: &ReadContext) -> Result<Predictions> {
        let rows = rows_by_system(path, reading)?;
        let absent =
            self.table.features.iter().filter(|name| !rows.values().any(|row| row.has(name)));
        let absent = listed(absent);
        if !absent.is_empty() {
            return Err(Error::file(
                path,
                format!("the forest also needs these columns: {absent}"),
            ));
        }
        let mut systems = Vec::new();
        for (system, row) in rows {
            let values = feature_values(&row, &self.table.features)?;
            if values.iter().all(Option::is_none) {
                return Err(row.error(format!("`{system}` has no value for any feature")));
            }
            let forecast = self.forecast(&values);
            systems.push(Prediction {
                system,
                strength: forecast.value,
                low: forecast.quantile(TAIL),
                high: forecast.quantile(1.0 - TAIL),
                outside_training_range: self.table.outside_range(&values),
            });
        }
        systems.sort_by(|a, b| b.strength.total_cmp(&a.strength));
        let mut warnings = self.evaluation.warnings.clone();
        let outside =
            systems.iter().filter(|prediction| !prediction.outside_training_range.is_empty());
        warnings.extend(super::range_warning(outside.map(|prediction| prediction.system.as_str())));
        Ok(Predictions { systems, tau_held_out: self.evaluation.tau_held_out, warnings })
    }
}
