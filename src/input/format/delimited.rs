//! CSV and TSV, as programs and spreadsheets write them.

use std::io::{BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use super::lines::{Metered, NOT_UTF8, line_ends};
use super::table::{self, Line, OPENING_LINES, find_header, is_blank};
use crate::error::{Error, Result};
use crate::input::ReadContext;
use crate::input::row::Visit;

/// Appended as a last record. The csv crate lets an unclosed quote swallow the rest of a file in
/// silence; it would swallow this too, which gives it away.
const END: &str = "\n\u{3}end of table";

fn parser<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

/// `head` is the start of `text`.
pub(super) fn read(
    path: &Arc<Path>,
    head: &[u8],
    text: impl BufRead,
    reading: &ReadContext,
    visit: Visit<'_>,
) -> Result<()> {
    let delimiter = delimiter(head, reading);
    let mut parser = parser(Metered::new(text.chain(END.as_bytes())), delimiter);
    let (mut record, mut last_line) = (csv::ByteRecord::new(), 0);
    let mut next_line = || {
        parser.get_mut().spent = 0;
        let fault = |line, cause: &str| Error::input(path, Some(line), cause);
        let read = parser.read_byte_record(&mut record);
        if !read.map_err(|error| fault(last_line + 1, &error.to_string()))?
            || record[0] == END.as_bytes()[1..]
        {
            return Ok(None);
        }
        last_line = parser.get_ref().line;
        let number = last_line.saturating_sub(line_ends(record.as_slice()));
        if record.as_slice().ends_with(END.as_bytes()) {
            return Err(fault(number, "a quote opens in this row and never closes"));
        }
        let cell =
            |bytes: &[u8]| String::from_utf8(bytes.into()).map_err(|_| fault(number, NOT_UTF8));
        Ok(Some(Line { number, cells: record.iter().map(cell).collect::<Result<_>>()? }))
    };
    table::read(path, delimiter, std::iter::from_fn(|| next_line().transpose()), reading, visit)
}

/// The separator that gives the most convincing header.
fn delimiter(head: &[u8], reading: &ReadContext) -> u8 {
    let merit = |&delimiter: &u8| {
        let line = |record: csv::ByteRecord| Line {
            number: 0,
            cells: record.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect(),
        };
        let lines = parser(head, delimiter).into_byte_records().flatten().map(line);
        let lines: Vec<_> = lines.filter(|line| !is_blank(line)).take(OPENING_LINES).collect();
        find_header(&lines, reading).map(|(at, known)| (known, lines[at].cells.len()))
    };
    [b';', b'\t', b','].into_iter().max_by_key(merit).unwrap_or(b',')
}
