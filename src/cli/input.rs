//! The flags that say how to read a command's files.

use std::path::PathBuf;

use crate::input::{Condition, FirstNumber, Mapping, ReadOptions, ValueMapping, citation_pattern};

pub(super) const HEADING: &str = "Reading files";

#[derive(clap::Args, Debug, Clone)]
pub(super) struct InputArgs {
    /// Where a file has one of our fields: a field, a path (meta.model) or a pattern ({kind}-{style}, {file}, {folder}, {line})
    #[arg(long, value_name = "OURS=THEIRS", value_delimiter = ',', help_heading = HEADING)]
    map: Vec<Mapping>,
    /// What a value of a field stands for, as in winner:0=tie
    #[arg(long, value_name = "FIELD:THEIRS=OURS", value_delimiter = ',', help_heading = HEADING)]
    map_value: Vec<ValueMapping>,
    /// Leave out rows in which this field has another value; may be repeated
    #[arg(long = "where", id = "where", value_name = "FIELD=VALUE", help_heading = HEADING)]
    conditions: Vec<Condition>,
    /// The sheet to read, where a workbook has several
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    sheet: Option<String>,
    /// Where the rows lie inside a JSON object, as in results.rows; * is every key [default: found]
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    rows: Option<String>,
    /// A regular expression for a style of citation of your own, with a group around the ids; may be repeated
    #[arg(long, value_name = "REGEX", value_parser = citation_pattern, help_heading = HEADING)]
    citation_pattern: Vec<String>,
    /// A cited number is a position among the passages, counted from 0 or 1; may be repeated [default: found]
    #[arg(long, value_name = "[SYSTEM=]0|1", help_heading = HEADING)]
    citations_from: Vec<FirstNumber>,
}

/// For the commands that read answers.
#[derive(clap::Args, Debug, Clone)]
pub(super) struct AnswerArgs {
    #[command(flatten)]
    input: InputArgs,
    /// The system of files that name none: one name, or one for each such file [default: the file's name]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    system: Vec<String>,
    /// The columns of a table that has one for each system; in answer_*, the * is the system's name
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = HEADING)]
    answer_columns: Vec<String>,
    /// A file with each query's text, and perhaps its reference and passages; may be repeated
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub queries: Vec<PathBuf>,
    /// A file of passages, by query or by id; may be repeated
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub passages: Vec<PathBuf>,
}

impl InputArgs {
    pub fn options(&self) -> ReadOptions {
        let Self { map, map_value, conditions, sheet, rows, citation_pattern, citations_from } =
            self.clone();
        let (values, citation_patterns) = (map_value, citation_pattern);
        ReadOptions {
            map,
            values,
            conditions,
            sheet,
            rows,
            citation_patterns,
            citations_from,
            ..ReadOptions::default()
        }
    }
}

impl AnswerArgs {
    pub fn options(&self) -> ReadOptions {
        let (systems, answer_columns) = (self.system.clone(), self.answer_columns.clone());
        ReadOptions { systems, answer_columns, ..self.input.options() }
    }
}
