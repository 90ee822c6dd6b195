//! From a path to rows, whatever the file's format.

mod delimited;
pub(super) mod json;
pub(super) mod lines;
pub(super) mod nested;
mod parquet;
mod table;
mod workbook;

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
use crate::limits::{DOCUMENT_BYTES, too_large};

pub(super) const STANDARD_INPUT: &str = "standard input";

const GZIP: &[u8] = b"\x1f\x8b";
const PARQUET: &[u8] = b"PAR1\x15";
/// xlsx and ods, and the older xls.
const WORKBOOKS: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];
const LFS_POINTER: &[u8] = b"version https://git-lfs";
/// Enough of a text to hold any titles and the header.
const HEAD_BYTES: u64 = 1 << 16;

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

/// The first bytes, and a reader that still has them all.
fn peek(mut bytes: impl Read + 'static, count: u64) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    bytes.by_ref().take(count).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

/// The path `-` is standard input.
pub(super) fn open(path: &Path) -> Result<Source> {
    let piped = path == Path::new("-");
    let body = || {
        let (mut start, mut bytes) =
            if piped { peek(io::stdin().lock(), 32)? } else { peek(File::open(path)?, 32)? };
        if start.starts_with(LFS_POINTER) {
            return Err(io::Error::other(
                "this is a Git LFS pointer, not the data; run `git lfs pull`",
            ));
        } else if folder::extension(path).as_deref() == Some("eval") {
            return Err(io::Error::other("convert this log with `inspect log convert --to json`"));
        }
        let zipped = start.starts_with(GZIP);
        if zipped {
            (start, bytes) = peek(MultiGzDecoder::new(bytes), 8)?;
        }
        if start.starts_with(PARQUET) || folder::extension(path).as_deref() == Some("parquet") {
            if !piped && !zipped && path.is_file() {
                return File::open(path).map(Body::Parquet);
            }
            // Parquet is read from its end.
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut bytes, &mut copy).map(|_| Body::Parquet(copy))
        } else if WORKBOOKS.iter().any(|mark| start.starts_with(mark)) {
            whole(bytes).map(Body::Workbook)
        } else {
            // UTF-8 passes through untouched, so that a bad byte is reported instead of replaced.
            let text =
                DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
            Ok(Body::Text(Box::new(text)))
        }
    };
    let path = if piped { Path::new(STANDARD_INPUT) } else { path };
    let body = body().map_err(|error| Error::file(path, error))?;
    Ok(Source { body, path: path.into(), unnamed: None })
}

fn whole(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes)? > DOCUMENT_BYTES {
        return Err(io::Error::other(too_large("the file", DOCUMENT_BYTES)));
    }
    Ok(bytes)
}

/// The whole of a text file, in any encoding that rows may have.
pub(crate) fn read_whole(path: &Path) -> Result<String> {
    open(path)?.text()
}

impl Source {
    pub fn text(self) -> Result<String> {
        let Body::Text(reader) = self.body else {
            return Err(Error::file(&self.path, "this is not a text file"));
        };
        let bytes = whole(reader).map_err(|error| Error::file(&self.path, error))?;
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
                let (head, text) =
                    peek(text, HEAD_BYTES).map_err(|error| Error::file(path, error))?;
                let mut text = BufReader::with_capacity(1 << 16, text);
                let format = Format::of(path, &head);
                let is_by_line =
                    folder::extension(path).is_some_and(|end| end == "jsonl" || end == "ndjson");
                let may_nest = !matches!(format, Format::Table)
                    && head.trim_ascii_start().starts_with(b"{")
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
        text.set_limit(HEAD_BYTES);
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
