//! Keeping track of the line that a parser is in.

use std::io::{self, BufRead, Read};

use crate::limits::{BLANK_LINES, RECORD_BYTES, too_large};

pub(super) const NOT_UTF8: &str = "the text is not UTF-8; save the file as UTF-8";

pub fn line_ends(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte == b'\n').count()
}

/// What has been read since the last row. A small archive can hold blank lines without end.
#[derive(Clone, Copy, Default)]
pub(super) struct Spent {
    bytes: usize,
    blank_lines: usize,
}

impl Spent {
    /// Adds a line, or a piece of one.
    pub fn add(&mut self, piece: &[u8], starts_line: bool) -> io::Result<()> {
        let is_blank = |byte: &u8| byte.is_ascii_whitespace() || b",;".contains(byte);
        self.bytes += piece.len();
        self.blank_lines +=
            usize::from(starts_line && piece.ends_with(b"\n") && piece.iter().all(is_blank));
        if self.bytes > RECORD_BYTES {
            Err(io::Error::other(too_large("the row", RECORD_BYTES)))
        } else if self.blank_lines > BLANK_LINES {
            Err(io::Error::other(format!(
                "there are more than the limit of {BLANK_LINES} blank lines in a row"
            )))
        } else {
            Ok(())
        }
    }
}

/// Gives a parser at most a line at a time, so that it is known where the parser is, and stops it
/// in a record that is too large.
pub(super) struct Metered<R> {
    text: R,
    /// The line of the last byte given.
    pub line: usize,
    at_line_end: bool,
    pub spent: Spent,
}

impl<R: BufRead> Metered<R> {
    pub fn new(text: R) -> Self {
        Self { text, line: 0, at_line_end: true, spent: Spent::default() }
    }
}

impl<R: BufRead> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let waiting = self.text.fill_buf()?;
        let waiting = &waiting[..waiting.len().min(buffer.len())];
        let count =
            waiting.iter().position(|&byte| byte == b'\n').map_or(waiting.len(), |at| at + 1);
        buffer[..count].copy_from_slice(&waiting[..count]);
        self.text.consume(count);
        self.spent.add(&buffer[..count], self.at_line_end)?;
        if let Some(&last) = buffer[..count].last() {
            self.line += usize::from(self.at_line_end);
            self.at_line_end = last == b'\n';
        }
        Ok(count)
    }
}
