//! JSON Lines and JSON documents.

use std::fmt;
use std::io::{BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value};

use super::lines::{Metered, NOT_UTF8, Spent};
use crate::error::{Error, Result};
use crate::input::row::{Row, Visit, field_name};
use crate::limits::{NESTING, RECORD_BYTES};

pub(super) fn read_lines(path: &Arc<Path>, mut text: impl BufRead, visit: Visit<'_>) -> Result<()> {
    let (mut bytes, mut spent) = (Vec::new(), Spent::default());
    for line in 1.. {
        let fault = |cause: &dyn fmt::Display| Error::input(path, Some(line), cause);
        bytes.clear();
        let mut limited = text.by_ref().take(RECORD_BYTES as u64 + 1);
        match limited.read_until(b'\n', &mut bytes).map_err(|error| fault(&error))? {
            0 => break,
            _ => spent.add(&bytes, true).map_err(|error| fault(&error))?,
        }
        let text = str::from_utf8(&bytes).map_err(|_| fault(&NOT_UTF8))?;
        // Files joined with `cat` keep each part's byte-order mark.
        let text = text.trim_start_matches('\u{feff}').trim();
        if !text.is_empty() {
            let Fields(fields) = serde_json::from_str(text).map_err(|e| invalid(path, line, &e))?;
            visit(Row::new(path, line, fields))?;
            spent = Spent::default();
        }
    }
    Ok(())
}

/// An array of objects, or objects one after another. The elements are parsed one at a time, so
/// that each knows its line and the file need not fit in memory.
pub(super) fn read_document(path: &Arc<Path>, text: impl BufRead, visit: Visit<'_>) -> Result<()> {
    let mut text = Metered::new(text);
    let next_mark = |text: &mut Metered<_>| {
        let mut byte = [b' '];
        while byte[0].is_ascii_whitespace() {
            if text.read(&mut byte).map_err(|error| Error::file(path, error))? == 0 {
                return Ok(None);
            }
        }
        Ok::<_, Error>(Some(byte[0]))
    };
    let mut mark = next_mark(&mut text)?;
    let is_array = mark == Some(b'[');
    if is_array {
        mark = next_mark(&mut text)?;
    }
    while let Some(first) = mark.filter(|&mark| mark != b']') {
        let (line, first) = (text.line, [first]);
        let mut parser = serde_json::Deserializer::from_reader(first.as_slice().chain(&mut text));
        let Fields(fields) =
            Fields::deserialize(&mut parser).map_err(|error| invalid(path, line, &error))?;
        visit(Row::new(path, line, fields))?;
        text.spent = Spent::default();
        mark = next_mark(&mut text)?;
        if mark == Some(b',') {
            mark = next_mark(&mut text)?;
        }
    }
    match (is_array, mark.is_some(), next_mark(&mut text)?) {
        (true, true, None) | (false, false, _) => Ok(()),
        (true, false, _) => Err(Error::file(path, "the array never closes; is the file cut off?")),
        _ => Err(Error::input(path, Some(text.line), "there is more text after the last row")),
    }
}

pub fn invalid(path: &Path, first_line: usize, error: &serde_json::Error) -> Error {
    // serde_json counts lines from the start of the row, which would mislead.
    let message = error.to_string();
    let cause = match message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause) {
        cause if error.is_io() => cause.into(),
        "recursion limit exceeded" => {
            format!("lists and objects are nested deeper than the limit of {NESTING}")
        }
        "invalid unicode code point" => NOT_UTF8.into(),
        "unexpected end of hex escape" | "lone leading surrogate in hex escape" => format!(
            "at column {}, a lone surrogate such as \\ud83d is half of a character, usually of an \
             emoji that was cut; remove it",
            error.column()
        ),
        "expected value" => format!(
            "bad JSON at column {}: expected a value; JSON has no NaN, Infinity, comments or code fences",
            error.column()
        ),
        cause => format!("bad JSON at column {}: {cause}", error.column()),
    };
    Error::input(path, Some(first_line + error.line().saturating_sub(1)), cause)
}

/// An object whose keys are normalised, and refused when repeated.
pub struct Fields(pub Map<String, Value>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(Map::new()))
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object for each row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, Value>()? {
            if self.0.insert(field_name(&key), value).is_some() {
                return Err(serde::de::Error::custom(format!("the field `{key}` appears twice")));
            }
        }
        Ok(self)
    }
}
