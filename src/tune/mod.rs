//! Training a judge or a small system: a reward head on a frozen model, or a low-rank adapter.

mod checkpoint;
mod comparisons;
pub(crate) mod dataset;
mod folder;
pub(crate) mod head;
pub(crate) mod lora;
#[cfg(test)]
mod tests;
mod training;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, listed};
use crate::input::{ReadContext, ReadOptions, Row, read_rows};
use crate::job::Failures;

/// The files to learn from. A head takes only rows and verdicts.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Files {
    /// Answers, preferences or labelled claims.
    pub rows: Vec<PathBuf>,
    pub verdicts: Vec<PathBuf>,
    /// The articles that labelled claims are from.
    pub predictions: Vec<PathBuf>,
    pub references: Option<PathBuf>,
    pub media: Option<PathBuf>,
    pub queries: Vec<PathBuf>,
    pub passages: Vec<PathBuf>,
}

impl Files {
    fn read_context(&self, hints: &ReadOptions) -> ReadContext {
        ReadContext::new(hints.clone(), self.queries.clone(), self.passages.clone())
    }

    fn read_rows(&self, reading: &ReadContext) -> Result<Vec<Row>> {
        Ok(self
            .rows
            .iter()
            .map(|file| read_rows(file, reading))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }
}

/// Names a row in a message.
fn place_of(row: &Row) -> String {
    let (path, line) = row.place();
    format!("{}:{line}", path.display())
}

/// Warnings that name the rows that cannot be learnt from, or an error that does if they are more
/// than a share `allowed`.
fn check_rejects(rejects: &Failures, usable: usize, allowed: f64) -> Result<Vec<String>> {
    let total = usable + rejects.unscored;
    let named = rejects.reasons.iter().map(|(reason, places)| {
        let (count, names) = (places.len(), listed(places.iter()));
        format!("{count} of {total} rows cannot be learnt from, because {reason}: {names}.")
    });
    let mut lines: Vec<String> = named.collect();
    if usable == 0 || Failures::of(rejects.unscored, total).share() > allowed {
        lines.push(match usable {
            0 => "Nothing is left to learn from.".into(),
            _ => format!("That is more than --max-unscored {allowed} allows."),
        });
        return Err(Error::Usage(lines.join(" ")));
    }
    lines.extend(
        (rejects.cut > 0).then(|| format!("{} rows were cut to the limit on tokens.", rejects.cut)),
    );
    Ok(lines)
}
