//! Keeping track of the line that a parser is in.

use std::io::{self, BufRead, Read};

use crate::limits::{RECORD_BYTES, too_large};

pub(super) const NOT_UTF8: &str = "the text is not UTF-8; save the file as UTF-8";

pub fn line_ends(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte == b'\n').count()
}

/// Gives a parser at most a line at a time, so that it is known where the parser is, and stops it
/// in a record that is too large.
pub(super) struct Metered<R> {
    text: R,
    /// The line of the last byte given.
    pub line: usize,
    at_line_end: bool,
    /// The bytes given for the present record.
    pub spent: usize,
}

impl<R: BufRead> Metered<R> {
    pub fn new(text: R) -> Self {
        Self { text, line: 0, at_line_end: true, spent: 0 }
    }
}

impl<R: BufRead> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.spent > RECORD_BYTES {
            return Err(io::Error::other(too_large("the row", RECORD_BYTES)));
        }
        let waiting = self.text.fill_buf()?;
        let waiting = &waiting[..waiting.len().min(buffer.len())];
        let count =
            waiting.iter().position(|&byte| byte == b'\n').map_or(waiting.len(), |at| at + 1);
        buffer[..count].copy_from_slice(&waiting[..count]);
        self.text.consume(count);
        if let Some(&last) = buffer[..count].last() {
            self.line += usize::from(self.at_line_end);
            (self.at_line_end, self.spent) = (last == b'\n', self.spent + count);
        }
        Ok(count)
    }
}
