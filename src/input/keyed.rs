//! Files that are one JSON object, with a record under each topic's id.

use std::collections::HashSet;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::format::json::{Fields, invalid};
use super::format::lines::line_ends;
use super::format::{self, Body, Source};
use super::layouts::is_known_field;
use super::row::reworded;
use super::spelling::canonical_name;
use super::{ReadContext, Row};
use crate::error::{Error, Result};

pub(super) enum Contents {
    Keyed(Vec<(String, Row)>),
    Rows(Source),
}

pub(super) fn read_contents(path: &Path, reading: &ReadContext) -> Result<Contents> {
    let source = format::open(path)?;
    if !matches!(source.body, Body::Text(_)) {
        return Ok(Contents::Rows(source));
    }
    let (path, text) = (Arc::clone(&source.path), source.text()?);
    let first = serde_json::Deserializer::from_str(&text).into_iter::<Map<String, Value>>().next();
    let is_row_field =
        |(key, value): (&String, &Value)| !value.is_object() && is_known_field(key, reading);
    if matches!(first, Some(Ok(object)) if !object.iter().any(is_row_field)) {
        let admitted = |(topic, row)| Some((topic, reading.admit(row)?));
        let topics = topics(&path, &text)?.into_iter().filter_map(admitted);
        return Ok(Contents::Keyed(topics.collect()));
    }
    Ok(Contents::Rows(Source { path, body: Body::Text(Box::new(Cursor::new(text))) }))
}

/// `text` starts with a well-formed object. Its entries are parsed one at a time, so that each
/// knows its line and a repeated id is noticed.
fn topics(path: &Arc<Path>, text: &str) -> Result<Vec<(String, Row)>> {
    let (mut counted, mut line) = (0, 1);
    let mut line_of = |rest: &str| {
        let offset = text.len() - rest.len();
        line += line_ends(&text.as_bytes()[std::mem::replace(&mut counted, offset)..offset]);
        line
    };
    let (mut topics, mut seen) = (Vec::new(), HashSet::new());
    let mut rest = text.trim_start()[1..].trim_start();
    while rest.starts_with('"') {
        let line = line_of(rest);
        let fault = |cause: String| Err(Error::input(path, Some(line), cause));
        let mut keys = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let Some(Ok(key)) = keys.next() else { break };
        let topic = canonical_name(&key);
        rest = rest[keys.byte_offset()..].trim_start()[1..].trim_start();
        if !rest.starts_with('{') {
            return fault(format!(
                "expected an object under each topic's id, or rows with `query_id` or `topic`; `{topic}` holds no object"
            ));
        } else if !seen.insert(topic.clone()) {
            return fault(format!("the topic `{topic}` appears twice"));
        }
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let Some(parsed) = values.next() else { break };
        let Fields(fields) = parsed.map_err(|error| invalid(path, line, &error))?;
        topics.push((topic, Row::new(path, line, fields)));
        rest = rest[values.byte_offset()..].trim_start().trim_start_matches(',').trim_start();
    }
    if rest.trim_end() != "}" {
        let line = line_of(rest);
        return Err(Error::input(path, Some(line), "there is more text after the last topic"));
    } else if topics.is_empty() {
        return Err(Error::file(path, "the file has no topics"));
    }
    Ok(topics)
}

/// Names the topic in an error, since such a file is often one long line.
pub(super) fn in_topic(topic: &str) -> impl FnOnce(Error) -> Error {
    move |error| reworded(error, |cause| format!("topic `{topic}`: {cause}"))
}
