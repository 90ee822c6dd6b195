//! The flags that say how to read a command's files.

use std::path::PathBuf;

use super::output;
use crate::error::Result;
use crate::input::{Condition, Mapping, ReadContext, ReadOptions};

pub(super) const HEADING: &str = "Reading files";

#[derive(clap::Args, Debug, Clone)]
pub(super) struct InputArgs {
    /// Where a file has one of our fields: a field, a path (meta.model) or a pattern ({kind}-{style}, {file}, {folder})
    #[arg(long, value_name = "OURS=THEIRS", value_delimiter = ',', help_heading = HEADING)]
    map: Vec<Mapping>,
    /// Leave out rows in which this field has another value; may be repeated
    #[arg(long = "where", id = "where", value_name = "FIELD=VALUE", help_heading = HEADING)]
    conditions: Vec<Condition>,
    /// The sheet to read, where a workbook has several
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    sheet: Option<String>,
}

/// For the commands that read answers.
#[derive(clap::Args, Debug, Clone)]
pub(super) struct AnswerArgs {
    #[command(flatten)]
    input: InputArgs,
    /// The system of files that name none: one name, or one for each such file [default: the file's name]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    system: Vec<String>,
    /// A file with each query's text, and perhaps its reference and passages; may be repeated
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    queries: Vec<PathBuf>,
    /// A file of passages, by query or by id; may be repeated
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    passages: Vec<PathBuf>,
}

impl InputArgs {
    pub fn reading(&self) -> ReadContext {
        self.intake_naming(&[])
    }

    /// `systems` are for the files that name none.
    pub fn intake_naming(&self, systems: &[String]) -> ReadContext {
        let Self { map, conditions, sheet } = self.clone();
        ReadContext::new(
            ReadOptions { map, conditions, sheet, systems: systems.into() },
            vec![],
            vec![],
        )
    }
}

impl AnswerArgs {
    pub fn reading(&self) -> ReadContext {
        let mut reading = self.input.intake_naming(&self.system);
        (reading.queries, reading.passages) = (self.queries.clone(), self.passages.clone());
        reading
    }
}

/// Call it once every file is read. It says which layouts were found, and returns the warnings.
pub(super) fn finish(reading: &ReadContext) -> Result<Vec<String>> {
    let summary = reading.finish()?;
    summary.notes.iter().for_each(|note| output::note(note));
    Ok(summary.warnings)
}
