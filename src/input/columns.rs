//! The columns of an answer's row, by the names that users give them.

use serde_json::{Map, Value, json};

use super::literal::nested_in;
use super::row::field_name;
use crate::record::{Answer, AnswerSet};

/// A column, or what lies within one along a path such as `meta.topic`. A table's cell that spells
/// a list or an object gives that. `None` where it is missing, null or blank.
pub(crate) fn column(set: &AnswerSet, answer: &Answer, name: &str) -> Option<Value> {
    let value = match field_name(name).as_str() {
        "query_id" => json!(set.query_of(answer).id),
        "language" => json!(set.query_of(answer).language),
        "system" => json!(set.index.systems[answer.system]),
        "query" => json!(*answer.question),
        "answer" => return Some(json!(answer.text)),
        "reference" => json!(answer.reference.as_deref()),
        "passages" => json!(*answer.passages),
        "answerable" => json!(answer.answerable),
        _ => {
            // The fields of a `meta` object stand among the others.
            let in_meta = || in_fields(&answer.meta, name.strip_prefix("meta.")?);
            let in_ours = || {
                let (outer, inner) = name.split_once('.')?;
                within(&column(set, answer, outer)?, inner)
            };
            in_fields(&answer.meta, name).or_else(in_meta).or_else(in_ours)?
        }
    };
    let is_blank = value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty());
    (!is_blank).then_some(value)
}

/// Each way to read `path` as a key and a further path, the longest key first. A key may have dots.
fn steps(path: &str) -> impl Iterator<Item = (&str, &str)> {
    let splits = path.rmatch_indices('.').map(|(at, _)| (&path[..at], &path[at + 1..]));
    [(path, "")].into_iter().chain(splits)
}

pub(super) fn in_fields(fields: &Map<String, Value>, path: &str) -> Option<Value> {
    steps(path).find_map(|(key, rest)| {
        within(fields.get(key).or_else(|| fields.get(&field_name(key)))?, rest)
    })
}

/// What lies along `path` in a value, or in the list or object that a table's cell spells.
pub(super) fn within(value: &Value, path: &str) -> Option<Value> {
    let in_cell = value.as_str().and_then(nested_in);
    match in_cell.as_ref().unwrap_or(value) {
        whole if path.is_empty() => Some(whole.clone()),
        Value::Object(fields) => in_fields(fields, path),
        list => {
            steps(path).find_map(|(at, rest)| within(list.get(at.parse::<usize>().ok()?)?, rest))
        }
    }
}

/// Whether [`column`] finds a field of this name that is not among an answer's others.
pub(super) fn is_kept(name: &str) -> bool {
    const KEPT: &str = "query_id language system query answer reference passages answerable meta";
    KEPT.split(' ').any(|kept| kept == name)
}
