//! The flags that say how to read a command's files.

use std::path::PathBuf;

use crate::input::{Condition, Mapping, ReadOptions};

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
    pub queries: Vec<PathBuf>,
    /// A file of passages, by query or by id; may be repeated
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub passages: Vec<PathBuf>,
}

impl InputArgs {
    pub fn options(&self) -> ReadOptions {
        let Self { map, conditions, sheet } = self.clone();
        ReadOptions { map, conditions, sheet, systems: Vec::new() }
    }
}

impl AnswerArgs {
    pub fn options(&self) -> ReadOptions {
        ReadOptions { systems: self.system.clone(), ..self.input.options() }
    }
}
