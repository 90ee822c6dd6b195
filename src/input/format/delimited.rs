//! CSV and TSV, as programs and spreadsheets write them.

use std::cmp::Reverse;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use super::lines::{Metered, NOT_UTF8, Spent, line_ends};
use super::table::{self, Line, OPENING_LINES, find_header, is_blank};
use crate::error::{Error, Result};
use crate::input::ReadContext;
use crate::input::row::Visit;

/// Appended as a last record. The csv crate lets an unclosed quote swallow the rest of a file in
/// silence; it would swallow this too, which gives it away.
const END: &str = "\n\u{3}end of table";

fn parser<R: Read>(text: R, delimiter: u8, quoting: bool) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .quoting(quoting)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

#[derive(Clone, Copy)]
enum InCell {
    Start,
    Bare,
    Quoted,
    AfterQuote,
}

/// Fails where text follows a closing quote. The csv crate would drop both quotes in silence, and
/// with them any rows between.
struct StrictQuotes<R> {
    text: R,
    /// Absent in a file whose quotes are text.
    delimiter: Option<u8>,
    state: InCell,
}

impl<R: Read> Read for StrictQuotes<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const CAUSE: &str = "text follows the quote that closes a cell; put the whole cell in \
                             quotes, and double those inside it";
        let count = self.text.read(buffer)?;
        let Some(delimiter) = self.delimiter else { return Ok(count) };
        for &byte in &buffer[..count] {
            self.state = match (self.state, byte) {
                (InCell::Quoted, b'"') | (InCell::AfterQuote, b' ') => InCell::AfterQuote,
                (InCell::Quoted, _) | (InCell::Start | InCell::AfterQuote, b'"') => InCell::Quoted,
                _ if [delimiter, b'\r', b'\n'].contains(&byte) => InCell::Start,
                (InCell::AfterQuote, _) => return Err(io::Error::other(CAUSE)),
                _ => InCell::Bare,
            };
        }
        Ok(count)
    }
}

/// `head` is the start of `text`.
pub(super) fn read(
    path: &Arc<Path>,
    head: &[u8],
    text: impl BufRead,
    unnamed: Option<[&str; 2]>,
    reading: &ReadContext,
    visit: Visit<'_>,
) -> Result<()> {
    let delimiter = delimiter(head, reading);
    // Many programs write TSV with no quoting at all.
    let mut start = StrictQuotes { text: head, delimiter: Some(delimiter), state: InCell::Start };
    let quoting = delimiter != b'\t' || io::copy(&mut start, &mut io::sink()).is_ok();
    let text = Metered::new(text.chain(END.as_bytes()));
    let text = StrictQuotes { text, delimiter: quoting.then_some(delimiter), state: InCell::Start };
    let mut parser = parser(text, delimiter, quoting);
    let (mut record, mut last_line) = (csv::ByteRecord::new(), 0);
    let mut next_line = || {
        let fault = |line, cause: &str| Error::input(path, Some(line), cause);
        let read = parser.read_byte_record(&mut record);
        if !read.map_err(|error| fault(last_line + 1, &error.to_string()))?
            || record[0] == END.as_bytes()[1..]
        {
            return Ok(None);
        }
        last_line = parser.get_ref().text.line;
        let number = last_line.saturating_sub(line_ends(record.as_slice()));
        if record.as_slice().ends_with(END.as_bytes()) {
            return Err(fault(number, "a quote opens in this row and never closes"));
        }
        let cell =
            |bytes: &[u8]| String::from_utf8(bytes.into()).map_err(|_| fault(number, NOT_UTF8));
        let line = Line { number, cells: record.iter().map(cell).collect::<Result<_>>()? };
        if !is_blank(&line) {
            parser.get_mut().text.spent = Spent::default();
        }
        Ok(Some(line))
    };
    let lines = std::iter::from_fn(|| next_line().transpose());
    table::read(path, delimiter, lines, unnamed, reading, visit)
}

/// The separator that gives the most convincing header.
fn delimiter(head: &[u8], reading: &ReadContext) -> u8 {
    let merit = |&delimiter: &u8| {
        let line = |record: csv::ByteRecord| Line {
            number: 0,
            cells: record.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect(),
        };
        let lines = parser(head, delimiter, true).into_byte_records().flatten().map(line);
        let lines: Vec<_> = lines.filter(|line| !is_blank(line)).take(OPENING_LINES).collect();
        let (at, known) = find_header(&lines, reading)?;
        let cells = lines[at].cells.len();
        // With no known name to go by, only the first line that it splits can be the header, and
        // a tab is seldom text.
        let guess = (known == 0 && cells > 1).then_some((Reverse(at), delimiter == b'\t'));
        Some((known, guess, cells))
    };
    [b';', b'\t', b','].into_iter().max_by_key(merit).unwrap_or(b',')
}
