//! Users' files, turned into rows and then into checked records.
//!
//! Every file takes one path: `format` turns its bytes into rows, the [`ReadContext`] applies what
//! the user said about them, and `layouts` translates other tools' fields into ours.

mod answers;
mod articles;
mod citations;
mod columns;
mod context;
mod conversation;
mod draft;
mod exchange;
mod file_kind;
mod folder;
mod format;
mod index;
mod join;
mod keyed;
mod labels;
mod language;
mod layouts;
mod lenient;
mod literal;
mod mapping;
mod number;
mod passages;
mod predictions;
mod preferences;
mod row;
mod slices;
mod spelling;
#[cfg(test)]
mod tests;
mod usage;
mod verdicts;
mod vocabulary;
mod wide;

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::answers::{
    as_answers, as_queries, is_foreign_answer, read_answers, reread_answers, separate_answers,
};
pub(crate) use self::articles::{is_text_file, read_predictions, read_references, source_id};
pub(crate) use self::citations::{FirstNumber, citation_pattern};
pub(crate) use self::columns::column;
pub(crate) use self::context::{ReadContext, ReadOptions, ReadSummary};
pub(crate) use self::exchange::Shown;
pub(crate) use self::folder::{data_files, distinct_paths, files_below, stem};
pub(crate) use self::format::{TABLES, read_document, read_whole};
pub(crate) use self::labels::read_labels;
pub(crate) use self::language::{is_known_language, language_code, language_name};
pub(crate) use self::mapping::{Condition, Mapping, ValueMapping};
pub(crate) use self::preferences::ReadPreference;
pub(crate) use self::row::{Row, field_name};
pub(crate) use self::slices::{answer_slices, slice_field};
pub(crate) use self::spelling::lookalikes;
pub(crate) use self::verdicts::{MOST_JUDGES, read_verdicts, verdicts_of};
use crate::error::{Error, Result};

/// Every row of a file in any format, or of a folder's files. The path `-` is standard input.
pub(crate) fn read_rows(path: &Path, reading: &ReadContext) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for_each_row(path, reading, |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

/// Like [`read_rows`], for files too large to hold as rows.
pub(crate) fn for_each_row(
    path: &Path,
    reading: &ReadContext,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let mut is_empty = true;
    for (file, in_folder) in folder::expanded(&[path.to_owned()], reading)? {
        is_empty &= !rows_of_file(&file, in_folder, reading, &mut visit)?;
    }
    if is_empty { Err(reading.nothing_in(path, "the files have no rows")) } else { Ok(()) }
}

/// Like [`for_each_row`], for rows in memory. Messages call them the lines of `name`.
pub(crate) fn for_each_value(
    name: &str,
    values: Vec<Value>,
    reading: &ReadContext,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let path = Path::new(name).into();
    values.into_iter().zip(1..).try_for_each(|(value, line)| {
        let fields = format::json::Fields::deserialize(value);
        let fields = fields.map_err(|cause| Error::input(name.as_ref(), Some(line), cause))?;
        reading.admit(Row::new(&path, line, fields.0)).map_or(Ok(()), &mut visit)
    })
}

/// Visits one file's rows, and says whether it has any. Having none is an error, unless the file
/// was found `in_folder`.
pub(crate) fn rows_of_file(
    file: &Path,
    in_folder: bool,
    reading: &ReadContext,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<bool> {
    format::open(file)?.rows(in_folder, reading, &mut visit)
}
