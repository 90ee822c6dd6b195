//! One row of any input file, which remembers where it came from.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::language::language_code;
use super::lenient::Lenient;
use super::spelling::canonical_name;
use super::vocabulary::OURS;
use crate::error::{Error, Result};
use crate::limits::PASSAGES;
use crate::record::Passage;

/// A row's fields, under lower-case names. Every cell of a table is a string.
#[derive(Debug, Clone)]
pub(crate) struct Row {
    path: Arc<Path>,
    line: usize,
    fields: Value,
    /// What separates the cells, if this is a row of a table.
    delimiter: Option<u8>,
}

/// The file and line of a row.
pub(super) type Place = (Arc<Path>, usize);
/// What a reader calls with each row.
pub(super) type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

/// `Query ID` and `query_id` name the same field.
pub(crate) fn field_name(written: &str) -> String {
    written.trim().to_lowercase().replace(' ', "_")
}

impl Row {
    pub(super) fn new(path: &Arc<Path>, line: usize, fields: Map<String, Value>) -> Self {
        Self { path: Arc::clone(path), line, fields: Value::Object(fields), delimiter: None }
    }

    pub(super) fn with_delimiter(self, delimiter: u8) -> Self {
        Self { delimiter: Some(delimiter), ..self }
    }

    /// Other fields, from the same place.
    pub(super) fn with_fields(&self, fields: Map<String, Value>) -> Self {
        Self::new(&self.path, self.line, fields)
    }

    pub(super) fn set(&mut self, field: &str, value: Value) {
        self.fields[field] = value;
    }

    /// The size of all the text in the row.
    pub(super) fn text_bytes(&self) -> usize {
        fn size(value: &Value) -> usize {
            match value {
                Value::Array(items) => items.iter().map(size).sum(),
                Value::Object(fields) => fields.values().map(size).sum(),
                other => other.as_str().map_or(1, str::len),
            }
        }
        size(&self.fields)
    }

    pub(super) fn is_from_table(&self) -> bool {
        self.delimiter.is_some()
    }

    /// The row as a `T`. A number may stand for a string, and a table's cell for a number, a
    /// truth value or a JSON list. An empty cell is `None`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(self.lenient(&self.fields)).map_err(|error| {
            if error.path().iter().next().is_some() {
                return self.error(format!("field `{}`: {}", error.path(), error.inner()));
            }
            self.error(format!("{}; {}", error.inner(), self.contents()))
        })
    }

    /// One field as a `T`, on the terms of [`Row::parse`]. `None` when missing, null or blank.
    pub fn field<T: DeserializeOwned>(&self, field: &str) -> Result<Option<T>> {
        let Some(value) = self.get(field) else { return Ok(None) };
        Option::deserialize(self.lenient(value))
            .map_err(|e| self.error(format!("field `{field}`: {e}")))
    }

    /// The first of `fields` that has a value.
    pub fn first<T: DeserializeOwned>(&self, fields: &[&str]) -> Result<Option<T>> {
        fields.iter().find_map(|field| self.field(field).transpose()).transpose()
    }

    /// As [`Row::first`], for a value that the row cannot do without.
    pub(super) fn required<T: DeserializeOwned>(&self, fields: &[&str]) -> Result<T> {
        let blamed = || fields.iter().find(|field| self.has(field)).unwrap_or(&fields[0]);
        self.first(fields)?.ok_or_else(|| self.missing(blamed()))
    }

    /// The code of the language that the row states.
    pub(super) fn language(&self) -> Result<Option<String>> {
        Ok(self.field::<String>("language")?.map(|name| language_code(&name)))
    }

    /// The first of `fields` that holds an id, in its canonical spelling.
    pub fn id(&self, fields: &[&str]) -> Result<Option<String>> {
        Ok(self.first::<String>(fields)?.map(|written| {
            let id = canonical_name(&written);
            // pandas writes the id 7 as 7.0 once its column has had a gap.
            match id.strip_suffix(".0") {
                Some(whole) if self.is_from_table() && whole.parse::<u64>().is_ok() => whole.into(),
                _ => id,
            }
        }))
    }

    /// A name or an id, which must not be blank, in its canonical spelling.
    pub fn name(&self, field: &str) -> Result<String> {
        Ok(canonical_name(&self.required::<String>(&[field])?))
    }

    /// The error for a field that the row should have.
    pub fn missing(&self, field: &str) -> Error {
        if self.has(field) {
            return self.error(format!("field `{field}` is empty"));
        }
        let advice = match OURS.contains(&field) {
            true => format!(". If one of those stands for it, pass --map {field}=NAME"),
            false => String::new(),
        };
        self.error(format!("missing field `{field}`; {}{advice}", self.contents()))
    }

    /// For a message about a field that is not there.
    pub(super) fn contents(&self) -> String {
        format!("the row has: {}", self.names().collect::<Vec<_>>().join(", "))
    }

    /// Whether the row has this field, even as null.
    pub fn has(&self, field: &str) -> bool {
        self.fields.get(field).is_some()
    }

    /// The file and line, for an error that concerns two rows.
    pub fn place(&self) -> Place {
        (Arc::clone(&self.path), self.line)
    }

    /// A field as it was written. Absent when missing or null.
    pub fn get(&self, field: &str) -> Option<&Value> {
        self.fields.get(field).filter(|value| !value.is_null())
    }

    /// The names of the fields, in the file's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.as_object().into_iter().flat_map(Map::keys).map(String::as_str)
    }

    /// The fields that `used` does not name.
    pub(super) fn others(&self, used: &[&str]) -> Map<String, Value> {
        let fields = self.fields.as_object().into_iter().flatten();
        fields
            .filter(|(name, _)| !used.contains(&name.as_str()))
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect()
    }

    /// An input error at this row's file and line.
    pub fn error(&self, cause: impl Display) -> Error {
        Error::input(&self.path, Some(self.line), cause)
    }

    /// The `passages` field: objects with `id` and `text`, or bare strings. A passage without an
    /// id is numbered by its place, from 1.
    pub fn passages(&self) -> Result<Vec<Passage>> {
        #[derive(Deserialize)]
        struct Written {
            #[serde(alias = "docid", alias = "doc_id")]
            id: Option<String>,
            text: String,
            relevant: Option<bool>,
        }

        let mut passages = Vec::new();
        let mut ids = HashSet::new();
        let listed: Vec<Value> = self.field("passages")?.unwrap_or_default();
        if listed.len() > PASSAGES {
            let cause = format!("the row has more than the limit of {PASSAGES} passages");
            return Err(self.error(cause));
        }
        for (place, value) in (1_usize..).zip(listed) {
            let written = match value {
                Value::String(text) => Written { id: None, text, relevant: None },
                other => Written::deserialize(self.lenient(&other))
                    .map_err(|error| self.error(format!("passage {place}: {error}")))?,
            };
            let id = written.id.map_or_else(|| place.to_string(), |id| id.trim().to_owned());
            if !ids.insert(id.clone()) {
                return Err(self.error(format!("the passage id `{id}` appears twice")));
            }
            passages.push(Passage { id, text: written.text, relevant: written.relevant });
        }
        Ok(passages)
    }

    fn lenient<'a>(&self, value: &'a Value) -> Lenient<'a> {
        // Spreadsheets that separate cells with `;` write one half as `0,5`.
        Lenient { value, decimal_comma: self.delimiter == Some(b';') }
    }
}

/// Changes the cause of an input error, and keeps its place.
pub(super) fn reworded(error: Error, change: impl FnOnce(String) -> String) -> Error {
    match error {
        Error::Input { path, line, cause } => Error::Input { path, line, cause: change(cause) },
        other => other,
    }
}

pub(super) fn advised(error: Error, advice: &str) -> Error {
    reworded(error, |cause| format!("{cause}; {advice}"))
}
