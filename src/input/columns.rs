//! The columns of an answer's row, by the names that users give them.

use serde_json::{Value, json};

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
        other => match answer.meta.get(other) {
            Some(value) => value.as_str().and_then(nested_in).unwrap_or_else(|| value.clone()),
            None => {
                let (outer, inner) = name.rsplit_once('.')?;
                column(set, answer, outer)?.get(inner)?.clone()
            }
        },
    };
    let is_blank = value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty());
    (!is_blank).then_some(value)
}
