//! Training a judge or a small system: a reward head on a frozen model, or a low-rank adapter.

mod checkpoint;
pub(crate) mod comparisons;
pub(crate) mod dataset;
mod folder;
pub(crate) mod head;
pub(crate) mod lora;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use self::checkpoint::Validation;
use crate::error::listed;
use crate::error::{Error, Result};
use crate::input::Row;

/// The rows that cannot be learnt from, by reason, and those that were cut.
#[derive(Default)]
pub(crate) struct Rejects {
    places: BTreeMap<String, Vec<String>>,
    cut: usize,
}

/// Names a row in a message.
fn place_of(row: &Row) -> String {
    let (path, line) = row.place();
    format!("{}:{line}", path.display())
}

impl Rejects {
    fn add(&mut self, reason: &str, place: &str) {
        self.places.entry(reason.to_owned()).or_default().push(place.to_owned());
    }

    fn count(&self) -> usize {
        self.places.values().map(Vec::len).sum()
    }

    /// Warnings that name the rows, or an error that does if they are more than a share `allowed`.
    fn settle(&self, usable: usize, allowed: f64) -> Result<Vec<String>> {
        let total = usable + self.count();
        let named = self.places.iter().map(|(reason, places)| {
            let names = listed(places.iter().map(String::as_str));
            format!(
                "{} of {total} rows cannot be learnt from, because {reason}: {names}.",
                places.len()
            )
        });
        let mut lines: Vec<String> = named.collect();
        if usable == 0 || self.count() as f64 > allowed * total as f64 {
            lines.push(match usable {
                0 => "Nothing is left to learn from.".into(),
                _ => format!("That is more than --max-unscored {allowed} allows."),
            });
            return Err(Error::Usage(lines.join(" ")));
        }
        lines.extend(
            (self.cut > 0).then(|| format!("{} rows were cut to the limit on tokens.", self.cut)),
        );
        Ok(lines)
    }
}
