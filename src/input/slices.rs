//! `--by`: which slices a row is in.

use std::collections::BTreeSet;

use serde_json::Value;

use super::columns::{column, in_fields, within};
use super::row::field_name;
use super::spelling::canonical_name;
use super::{ReadContext, Row, lookalikes};
use crate::error::{Error, Result};
use crate::limits::SLICES;
use crate::record::{Answer, AnswerSet, LANGUAGE, SliceValues, Slices, UNKNOWN_LANGUAGE};

/// The name of a field, as results give it.
pub(crate) fn slice_field(written: &str) -> Result<String, &'static str> {
    match field_name(written).as_str() {
        "" => Err("expected the name of a column"),
        LANGUAGE => Ok(LANGUAGE.into()),
        _ => Ok(written.trim().into()),
    }
}

/// A list is in the slice of each item. An object is in none, and neither is a blank.
fn names(value: &Value) -> BTreeSet<String> {
    let name = match value {
        Value::Null | Value::Object(_) => String::new(),
        Value::Array(items) => return items.iter().flat_map(names).collect(),
        Value::String(text) => canonical_name(text),
        // pandas writes 7 as 7.0 once its column has had a gap.
        other => other.to_string().trim_end_matches(".0").into(),
    };
    Some(name).into_iter().filter(|name| !name.is_empty()).collect()
}

impl AnswerSet {
    /// The slices of each of `fields` that an answer is in.
    pub fn slice_values<'a>(
        &self,
        answer: &Answer,
        fields: impl IntoIterator<Item = &'a String>,
    ) -> SliceValues {
        let values = |field: &String| column(self, answer, field).iter().flat_map(names).collect();
        fields.into_iter().map(|field| (field.clone(), values(field))).collect()
    }
}

impl Row {
    /// For the [columns to slice](ReadContext::columns_to_slice).
    pub fn slice_values(&self, reading: &ReadContext) -> SliceValues {
        let values = |field: &String| {
            let in_meta = || within(self.peek("meta")?, field);
            let found = self.fields().and_then(|all| in_fields(all, field));
            let found = found.filter(|_| !self.is_gap(&field_name(field)));
            (field.clone(), found.or_else(in_meta).iter().flat_map(names).collect())
        };
        reading.columns_to_slice().map(values).collect()
    }
}

impl ReadContext {
    /// The fields of `--by` but the language, which a file's name or a flag may give.
    pub fn columns_to_slice(&self) -> impl Iterator<Item = &String> {
        self.by.iter().filter(|field| *field != LANGUAGE)
    }

    /// Refuses a field that gives no slice or too many, and warns of each `row` that is in none.
    /// Call it before [`finish`](Self::finish).
    pub fn check_slices<T>(&self, field: &str, slices: &Slices<T>, row: &str) -> Result<()> {
        let values = slices.members.get(field).into_iter().flat_map(|all| all.keys());
        let values = Vec::from_iter(values.map(String::as_str));
        let refuse = |cause: String| Err(Error::Usage(format!("--by {field}: {cause}")));
        if values.is_empty() || field == LANGUAGE && values == [UNKNOWN_LANGUAGE] {
            let columns = Vec::from_iter(self.columns());
            let advice = match columns.contains(&field_name(field)) {
                true => format!(
                    "with a text, number or list in it; {field}.KEY names a part of an object"
                ),
                false => format!("among these: {}", columns.join(", ")),
            };
            return refuse(format!("no {row} has that column {advice}"));
        } else if values.len() > SLICES {
            return refuse(format!(
                "it has {} values, more than the limit of {SLICES}; add a column that groups them",
                values.len()
            ));
        }
        if let Some(count) = slices.outside.get(field).filter(|&&count| count > 0) {
            self.warn(format!("{count} {row}s have no `{field}`, and are in none of its slices."));
        }
        lookalikes(&format!("values of `{field}`"), values)
            .into_iter()
            .for_each(|it| self.warn(it));
        Ok(())
    }
}

/// The answers' places, by the fields of `by`, and by language if any is known.
pub(crate) fn answer_slices(set: &AnswerSet, by: &[String]) -> Slices<usize> {
    let language = set.index.has_languages().then(|| LANGUAGE.to_owned());
    let mut slices = Slices::default();
    for (at, answer) in set.answers.iter().enumerate() {
        slices.add(at, &set.slice_values(answer, by.iter().chain(&language)));
    }
    slices
}
