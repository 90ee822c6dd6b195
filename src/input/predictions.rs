//! Recorded scores and verdicts on labelled preferences.

use serde_json::{Map, Value};

use super::Row;
use super::preferences::which_of_two;
use crate::error::Result;
use crate::record::{Pick, Prediction};

/// The parallel arrays of RewardBench's score files, each with our name for one entry.
const ARRAYS: [(&str, &str); 7] = [
    ("id", "id"),
    ("subset", "subset"),
    ("scores_chosen", "chosen"),
    ("scores_rejected", "rejected"),
    ("scores", "scores"),
    ("num_correct", "num_correct"),
    ("results", "result"),
];

impl Row {
    /// The rows of one of RewardBench's score files, if this object is such a file.
    pub fn score_file_rows(&self) -> Result<Option<Vec<Self>>> {
        let Some(subsets) = self.get("subset").and_then(Value::as_array) else { return Ok(None) };
        let mut rows = vec![Map::new(); subsets.len()];
        for (array, field) in ARRAYS {
            let Some(entries) = self.get(array).and_then(Value::as_array) else { continue };
            if entries.len() != subsets.len() {
                let (found, expected) = (entries.len(), subsets.len());
                let cause = format!("`{array}` has {found} entries, `subset` {expected}");
                return Err(self.error(cause));
            }
            for (row, entry) in rows.iter_mut().zip(entries) {
                row.insert(field.into(), without_wrapping(entry));
            }
        }
        for row in &mut rows {
            row.extend(self.get("model").map(|model| ("model".into(), model.clone())));
        }
        Ok(Some(rows.into_iter().map(|fields| self.with_fields(fields)).collect()))
    }

    pub fn prediction(&self) -> Result<Prediction> {
        let given = |field| self.get(field).is_some_and(|value| value != "");
        if let Some(reason) = self.field("unscored")? {
            Ok(Prediction::Unscored(reason))
        } else if given("scores") {
            self.listed_scores()
        } else if given("chosen") || given("rejected") {
            let scores = vec![self.required(&["chosen"])?, self.required(&["rejected"])?];
            Ok(Prediction::Scores { scores, correct: 1 })
        } else if self.has("original") {
            self.verdicts(&["original", "swapped"])
        } else if self.has("winner") {
            self.verdicts(&["winner"])
        } else if let Some(credit) = self.share("result")? {
            Ok(Prediction::Credit(credit))
        } else if ["scores", "chosen", "result"].iter().any(|field| self.has(field)) {
            Ok(Prediction::Unscored("no score was recorded".into()))
        } else {
            Err(self.error(format!(
                "expected numbers `chosen` and `rejected`, `scores` with `num_correct`, verdicts \
                 `original` and `swapped`, or `winner`; {}",
                self.contents()
            )))
        }
    }

    fn share(&self, field: &str) -> Result<Option<f64>> {
        match self.field::<f64>(field)? {
            Some(share) if !(0.0..=1.0).contains(&share) => {
                Err(self.error(format!("field `{field}`: {share} is not between 0 and 1")))
            }
            share => Ok(share),
        }
    }

    fn listed_scores(&self) -> Result<Prediction> {
        let scores: Vec<f64> = self.field("scores")?.unwrap_or_default();
        let correct: f64 = self.required(&["num_correct"])?;
        if correct.fract() != 0.0 || correct < 1.0 || correct as usize >= scores.len() {
            return Err(self.error(format!(
                "`num_correct` is {correct} for {} scores; a row needs a right response and a wrong one",
                scores.len()
            )));
        }
        Ok(Prediction::Scores { scores, correct: correct as usize })
    }

    fn verdicts(&self, orders: &[&str]) -> Result<Prediction> {
        let label =
            self.field::<String>("label")?.map(|_| self.names_second("label")).transpose()?;
        let pick = |field: &&str| {
            let Some(written) = self.field::<String>(field)? else { return Ok(Pick::Unparsed) };
            match (written.trim().to_lowercase().as_str(), which_of_two(written.trim())) {
                ("chosen", _) => Ok(Pick::Chosen),
                ("rejected", _) => Ok(Pick::Rejected),
                ("tie", _) => Ok(Pick::Tie),
                ("unparsed", _) => Ok(Pick::Unparsed),
                (_, Some(second)) if Some(second) == label => Ok(Pick::Chosen),
                (_, Some(_)) if label.is_some() => Ok(Pick::Rejected),
                _ => Err(self.error(format!(
                    "field `{field}`: `{written}` is none of chosen, rejected, tie and unparsed; 1, 2, A \
                     and B need a `label` that names the right one"
                ))),
            }
        };
        let picks = orders.iter().filter(|field| self.has(field)).map(pick);
        Ok(Prediction::Verdicts {
            picks: picks.collect::<Result<_>>()?,
            p_chosen: self.share("p_chosen")?,
            chosen_second: label.or(self.field("chosen_second")?).unwrap_or(false),
        })
    }
}

/// Some tools write each score as a list of one.
fn without_wrapping(entry: &Value) -> Value {
    match entry.as_array().map(Vec::as_slice) {
        Some([only]) => without_wrapping(only),
        Some(several) => several.iter().map(without_wrapping).collect(),
        None => entry.clone(),
    }
}
