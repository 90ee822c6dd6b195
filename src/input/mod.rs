//! Users' files, turned into rows and then into checked records.

mod answers;
mod articles;
mod findings;
mod folder;
mod json;
mod keyed;
mod labels;
mod language;
mod lenient;
mod parquet;
mod preferences;
mod roster;
mod row;
mod spelling;
mod table;
#[cfg(test)]
mod tests;
mod verdicts;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Error, Result};
pub(crate) use answers::read_answers;
pub(crate) use articles::{is_text_file, read_predictions, read_references, source_id};
pub(crate) use folder::{data_files, files_below};
pub(crate) use keyed::read_whole;
pub(crate) use labels::read_labels;
pub(crate) use language::{is_known_language, language_code, language_name};
pub(crate) use preferences::ReadPreference;
pub(crate) use row::Row;
pub(crate) use spelling::keyword;
pub(crate) use verdicts::read_verdicts;

const NOT_UTF8: &str = "the text is not UTF-8; save the file as UTF-8";

/// Every row of a JSON Lines, JSON, CSV, TSV or Parquet file. The path `-` is standard input.
pub(crate) fn read_rows(path: &Path) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for_each_row(path, |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

/// Like [`read_rows`], for files too large to hold as rows.
pub(crate) fn for_each_row(path: &Path, mut visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
    if path == Path::new("-") {
        return read_from(Path::new("standard input"), std::io::stdin().lock(), visit);
    }
    let file = File::open(path).map_err(|error| Error::input(path, None, error))?;
    if folder::extension(path).is_some_and(|extension| extension == "parquet") {
        return parquet::read(&path.into(), file, &mut visit);
    }
    read_from(path, file, visit)
}

/// UTF-8 passes through untouched, so that a bad byte is reported instead of replaced.
fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

fn read_from(
    path: &Path,
    bytes: impl Read,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let mut reader = BufReader::with_capacity(1 << 16, decoded(bytes));
    let unreadable = |error| Error::input(path, None, error);

    let mut head = Vec::new();
    while head.trim_ascii().is_empty()
        && reader.read_until(b'\n', &mut head).map_err(unreadable)? > 0
    {}
    let format = Format::of(path, head.trim_ascii());
    let mut reader = head.as_slice().chain(reader);

    let source: Arc<Path> = path.into();
    let mut count = 0_usize;
    let mut counted = |row| {
        count += 1;
        visit(row)
    };
    match format {
        Format::JsonLines => json::read_lines(&source, reader, &mut counted)?,
        Format::Json => json::read_document(&source, &read_text(path, &mut reader)?, &mut counted)?,
        Format::Table => table::read(&source, &read_text(path, &mut reader)?, &mut counted)?,
    }
    if count == 0 {
        return Err(Error::input(path, None, "the file has no rows"));
    }
    Ok(())
}

enum Format {
    JsonLines,
    Json,
    Table,
}

impl Format {
    fn of(path: &Path, first_line: &[u8]) -> Self {
        match (folder::extension(path).as_deref(), first_line.first()) {
            (Some("csv" | "tsv"), _) => Self::Table,
            (_, Some(b'[')) | (Some("json"), _) => Self::Json,
            // An object printed over several lines.
            _ if first_line == b"{" => Self::Json,
            (_, Some(b'{')) | (Some("jsonl" | "ndjson"), _) => Self::JsonLines,
            _ => Self::Table,
        }
    }
}

fn read_text(path: &Path, reader: &mut impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map_err(|error| Error::input(path, None, error))?;
    String::from_utf8(bytes).map_err(|error| {
        let line = LineCounter::new(error.as_bytes()).line_at(error.utf8_error().valid_up_to());
        Error::input(path, Some(line), NOT_UTF8)
    })
}

/// Line numbers of rising offsets into a text, in linear time overall.
struct LineCounter<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl<'a> LineCounter<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    fn line_at(&mut self, offset: usize) -> usize {
        self.line += self.text[self.offset..offset].iter().filter(|&&b| b == b'\n').count();
        self.offset = offset;
        self.line
    }
}
