//! From a path to rows, whatever the file's format.

mod delimited;
pub(super) mod json;
pub(super) mod lines;
pub(super) mod nested;
mod parquet;
mod table;
mod workbook;
mod zipped;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use self::lines::{NOT_UTF8, line_ends};
use super::row::Visit;
use super::{ReadContext, folder};
use crate::error::{Error, Result};
use crate::limits::{DOCUMENT_BYTES, SETTINGS_BYTES, copy_within};

pub(super) const STANDARD_INPUT: &str = "standard input";

/// Starts the name of a temporary folder that holds rows which a program gave in memory.
pub(crate) const TABLES: &str = "dikast-tables-";

const GZIP: &[u8] = b"\x1f\x8b";
const PARQUET: &[u8] = b"PAR1\x15";
/// xlsx and ods, and the older xls.
const WORKBOOKS: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];
const LFS_POINTER: &[u8] = b"version https://git-lfs";
/// Enough of a text to hold any titles and the header.
const HEAD_BYTES: usize = 1 << 16;

pub(super) struct Source {
    /// As messages name it.
    pub path: Arc<Path>,
    pub body: Body,
    /// The names of two columns that have no header.
    pub unnamed: Option<[&'static str; 2]>,
}

pub(super) enum Body {
    /// As UTF-8.
    Text(Box<dyn Read>),
    Parquet(File),
    Workbook(Vec<u8>),
}

/// The first bytes, and a reader that still has them all. It stops short of `count` once they
/// `suffice`, since a pipe may give no more for now.
fn peek(
    mut bytes: impl Read + 'static,
    count: usize,
    suffice: impl Fn(&[u8]) -> bool,
) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let (mut start, mut length) = (vec![0; count], 0);
    while length < count && !suffice(&start[..length]) {
        match bytes.read(&mut start[length..]) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            more => length += more?,
        }
    }
    start.truncate(length);
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

/// Whether a text starts with a whole line that is a row of JSON, so that each line is one.
fn starts_with_row(text: &[u8], reading: &ReadContext) -> bool {
    let line = text.trim_ascii_start().split_inclusive(|&byte| byte == b'\n').next();
    let line = line.and_then(|line| str::from_utf8(line).ok()?.strip_suffix('\n'));
    line.is_some_and(|line| {
        serde_json::from_str::<json::Fields>(line).is_ok() && !nested::may_hold_rows(line, reading)
    })
}

/// The path `-` is standard input.
pub(super) fn open(path: &Path) -> Result<Source> {
    let piped = path == Path::new("-");
    let body = || {
        let bytes: Box<dyn Read> =
            if piped { Box::new(io::stdin().lock()) } else { Box::new(File::open(path)?) };
        let (mut start, mut bytes) = peek(bytes, 32, |start| start.ends_with(b"}\n"))?;
        if start.starts_with(LFS_POINTER) {
            return Err(io::Error::other(
                "this is a Git LFS pointer, not the data; run `git lfs pull`",
            ));
        } else if folder::extension(path).as_deref() == Some("eval") {
            return Err(io::Error::other("convert this log with `inspect log convert --to json`"));
        }
        let zipped = start.starts_with(GZIP);
        if zipped {
            (start, bytes) = peek(MultiGzDecoder::new(bytes), 8, |_| false)?;
        }
        if start.starts_with(PARQUET) || folder::extension(path).as_deref() == Some("parquet") {
            if !piped && !zipped && path.is_file() {
                return File::open(path).map(Body::Parquet);
            }
            // Parquet is read from its end.
            let mut copy = tempfile::tempfile()?;
            match zipped {
                true => copy_within(bytes, &mut copy, DOCUMENT_BYTES)?,
                false => drop(io::copy(&mut bytes, &mut copy)?),
            }
            Ok(Body::Parquet(copy))
        } else if WORKBOOKS.iter().any(|mark| start.starts_with(mark)) {
            whole(bytes, DOCUMENT_BYTES).map(Body::Workbook)
        } else {
            // UTF-8 passes through untouched, so that a bad byte is reported instead of replaced.
            let text =
                DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
            Ok(Body::Text(Box::new(text)))
        }
    };
    let is_of_tables = |folder: &&Path| folder::stem(folder).starts_with(TABLES);
    let path = match path.parent().filter(is_of_tables) {
        _ if piped => Path::new(STANDARD_INPUT),
        Some(folder) => path.strip_prefix(folder).unwrap_or(path),
        None => path,
    };
    let body = body().map_err(|error| Error::file(path, error))?;
    Ok(Source { body, path: path.into(), unnamed: None })
}

fn whole(reader: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    copy_within(reader, &mut bytes, limit).map(|()| bytes)
}

/// The whole of a template or a file of settings, in any encoding that rows may have.
pub(crate) fn read_whole(path: &Path) -> Result<String> {
    open(path)?.text_within(SETTINGS_BYTES)
}

/// Likewise, of a text that may be long.
pub(crate) fn read_document(path: &Path) -> Result<String> {
    open(path)?.text()
}

impl Source {
    pub fn text(self) -> Result<String> {
        self.text_within(DOCUMENT_BYTES)
    }

    fn text_within(self, limit: usize) -> Result<String> {
        let Body::Text(reader) = self.body else {
            return Err(Error::file(&self.path, "this is not a text file"));
        };
        let bytes = whole(reader, limit).map_err(|error| Error::file(&self.path, error))?;
        String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            Error::input(&self.path, Some(1 + line_ends(valid)), NOT_UTF8)
        })
    }

    /// Visits the rows that `reading` admits, and says whether the file has any. Having none is
    /// an error, unless the file was found `in_folder`.
    pub fn rows(self, in_folder: bool, reading: &ReadContext, visit: Visit<'_>) -> Result<bool> {
        let (path, mut is_empty) = (&self.path, true);
        let visit: Visit<'_> = &mut |row| {
            is_empty = false;
            reading.admit(row).map_or(Ok(()), &mut *visit)
        };
        match self.body {
            Body::Parquet(file) => parquet::read(path, file, visit)?,
            Body::Workbook(bytes) => workbook::read(path, &bytes, reading, visit)?,
            Body::Text(text) => {
                let is_by_row = |head: &[u8]| !path.is_file() && starts_with_row(head, reading);
                let (head, text) =
                    peek(text, HEAD_BYTES, is_by_row).map_err(|error| Error::file(path, error))?;
                let mut text = BufReader::with_capacity(1 << 16, text);
                let format = Format::of(path, &head);
                let is_by_line =
                    folder::extension(path).is_some_and(|end| end == "jsonl" || end == "ndjson");
                let may_nest = !matches!(format, Format::Table)
                    && head.trim_ascii_start().starts_with(b"{")
                    && !is_by_row(&head)
                    && (!is_by_line || reading.hints.rows.is_some());
                let (start, is_whole) = match may_nest {
                    true => first_object(&mut text).map_err(|error| Error::file(path, error))?,
                    false => (Vec::new(), false),
                };
                let whole = str::from_utf8(&start).ok().filter(|_| is_whole);
                let text = start.as_slice().chain(text);
                match format {
                    _ if whole
                        .map_or(Ok(false), |all| nested::read(path, all, reading, visit))? => {}
                    Format::JsonLines => json::read_lines(path, text, visit)?,
                    Format::Json => json::read_document(path, text, visit)?,
                    Format::Table => {
                        delimited::read(path, &head, text, self.unnamed, reading, visit)?
                    }
                }
            }
        }
        let empty = || Error::file(path, "the file has no rows");
        match (is_empty, in_folder) {
            (true, false) => return Err(empty()),
            (true, true) => reading.leave_out(path, "has no rows", empty()),
            _ => {}
        }
        Ok(!is_empty)
    }
}

/// The start of a text, with all of its first object, and whether that is the whole text. A file
/// with an object on each line is not held in memory.
fn first_object(text: &mut impl BufRead) -> io::Result<(Vec<u8>, bool)> {
    let (mut start, mut text) = (Vec::new(), text.take(DOCUMENT_BYTES as u64));
    text.read_until(b'\n', &mut start)?;
    if start.trim_ascii_end().ends_with(b"}") {
        text.set_limit(HEAD_BYTES as u64);
    }
    text.read_to_end(&mut start)?;
    Ok((start, text.into_inner().fill_buf()?.is_empty()))
}

enum Format {
    JsonLines,
    Json,
    Table,
}

impl Format {
    fn of(path: &Path, head: &[u8]) -> Self {
        let first_line = head.trim_ascii_start().split(|&byte| byte == b'\n').next();
        let first_line = first_line.unwrap_or_default().trim_ascii();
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
