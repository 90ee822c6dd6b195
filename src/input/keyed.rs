//! Files that are one JSON object, with a record under each topic's id.

use std::collections::HashSet;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::format::json::{Fields, invalid};
use super::format::nested::{holds_rows, line_counter, members};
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
    let mut values = serde_json::Deserializer::from_str(&text).into_iter::<Map<String, Value>>();
    let is_row_field =
        |(key, value): (&String, &Value)| !value.is_object() && is_known_field(key, reading);
    let is_keyed = matches!(values.next(), Some(Ok(object)) if !object.iter().any(is_row_field));
    let (object, rest) = text.split_at(values.byte_offset());
    if is_keyed && !holds_rows(object.trim_start(), reading) {
        let admitted = |(topic, row)| Some((topic, reading.admit(row)?));
        let topics = topics(&path, &text, [object.trim_start(), rest.trim_start()])?;
        return Ok(Contents::Keyed(topics.into_iter().filter_map(admitted).collect()));
    }
    let body = Body::Text(Box::new(Cursor::new(text)));
    Ok(Contents::Rows(Source { path, body, unnamed: None }))
}

/// The entries of the `object` with which `text` starts. They are parsed one at a time, so that
/// each knows its line and a repeated id is noticed.
fn topics(path: &Arc<Path>, text: &str, [object, rest]: [&str; 2]) -> Result<Vec<(String, Row)>> {
    let (mut topics, mut seen, mut line_of) = (Vec::new(), HashSet::new(), line_counter(text));
    for (key, value) in members(object) {
        let (topic, line) = (canonical_name(&key), line_of(value));
        let fault = |cause: String| Err(Error::input(path, Some(line), cause));
        if !value.starts_with('{') {
            return fault(format!(
                "expected an object under each topic's id, or rows with `query_id` or `topic`; `{topic}` holds no object"
            ));
        } else if !seen.insert(topic.clone()) {
            return fault(format!("the topic `{topic}` appears twice"));
        }
        let Fields(fields) =
            serde_json::from_str(value).map_err(|error| invalid(path, line, &error))?;
        topics.push((topic, Row::new(path, line, fields)));
    }
    if !rest.is_empty() {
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
