//! One row of any input file, which remembers where it came from.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::language::language_code;
use super::lenient::{GAPS, Lenient};
use super::number::Decimals;
use super::spelling::canonical_name;
use super::usage::{FileUsage, insert};
use super::vocabulary::OURS;
use crate::error::{Error, Result};
use crate::record::Meta;

/// A row's fields, under lower-case names. Every cell of a table is a string.
#[derive(Debug, Clone)]
pub(crate) struct Row {
    path: Arc<Path>,
    line: usize,
    fields: Value,
    /// Set if this is a row of a table.
    decimals: Option<Decimals>,
    usage: Option<Arc<FileUsage>>,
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
        let (path, fields) = (Arc::clone(path), Value::Object(fields));
        Self { path, line, fields, decimals: None, usage: None }
    }

    pub(super) fn in_table(self, decimals: Decimals) -> Self {
        Self { decimals: Some(decimals), ..self }
    }

    /// Other fields, from the same place.
    pub(super) fn with_fields(&self, fields: Map<String, Value>) -> Self {
        Self::new(&self.path, self.line, fields)
    }

    pub(super) fn set(&mut self, field: &str, value: Value) {
        self.fields[field] = value;
    }

    /// Keeps the fields whose names pass.
    pub(super) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.fields.as_object_mut().into_iter().for_each(|all| all.retain(|name, _| keep(name)));
    }

    /// From now on, `usage` hears which fields are read.
    pub(super) fn report_to(&mut self, usage: Arc<FileUsage>) {
        self.usage = Some(usage);
    }

    /// Tells the file's usage which fields have a value.
    pub(super) fn mark_given(&self) {
        let Some(mut usage) = self.usage.as_ref().map(|usage| usage.lock()) else { return };
        for (name, value) in self.fields.as_object().into_iter().flatten() {
            if !value.is_null() && value != "" && value.as_array().is_none_or(|all| !all.is_empty())
            {
                insert(&mut usage.given, name);
            }
        }
    }

    pub(super) fn mark_read(&self, field: &str) {
        self.usage.iter().for_each(|usage| insert(&mut usage.lock().read, field));
    }

    pub(super) fn mark_as_texts(&self) {
        self.usage.iter().for_each(|usage| usage.lock().holds_texts = true);
    }

    /// Said once for all rows, with their number.
    pub fn warn(&self, what: &'static str) {
        self.remark(true, what);
    }

    pub(super) fn note(&self, what: &'static str) {
        self.remark(false, what);
    }

    fn remark(&self, is_warning: bool, what: &'static str) {
        if let Some(usage) = &self.usage {
            usage.lock().remarks.entry((is_warning, what)).or_insert((self.line, 0)).1 += 1;
        }
    }

    /// The size of all the text in the row.
    pub fn text_bytes(&self) -> usize {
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
        self.decimals.is_some()
    }

    /// The row as a `T`. A number may stand for a string, and a table's cell for a number, a
    /// truth value or a JSON list. An empty cell is `None`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let mark = |fields: &[&str]| fields.iter().for_each(|field| self.mark_read(field));
        let row = Lenient { on_fields: Some(&mark), ..self.lenient(&self.fields) };
        serde_path_to_error::deserialize(row).map_err(|error| {
            if error.path().iter().next().is_some() {
                return self.error(format!("field `{}`: {}", error.path(), error.inner()));
            }
            self.error(format!("{}; {}", error.inner(), self.contents()))
        })
    }

    /// One field as a `T`, on the terms of [`Row::parse`]. `None` when missing, null, blank, or `NA`
    /// in a table.
    pub fn field<T: DeserializeOwned>(&self, field: &str) -> Result<Option<T>> {
        let Some(value) = self.get(field) else { return Ok(None) };
        self.parse_value(value).map_err(|e| self.error(format!("field `{field}`: {e}")))
    }

    /// A field that has a value, in which neither a blank nor `NA` is a gap.
    pub(super) fn written<T: DeserializeOwned>(&self, field: &str) -> Result<T> {
        let value = self.get(field).ok_or_else(|| self.missing(field))?;
        self.parse_value(value).map_err(|e| self.error(format!("field `{field}`: {e}")))
    }

    /// A part of a field, on the terms of [`Row::parse`].
    pub(super) fn parse_value<T: DeserializeOwned>(&self, value: &Value) -> serde_json::Result<T> {
        T::deserialize(self.lenient(value))
    }

    /// Whether the field is a table's `NA`.
    pub(super) fn is_gap(&self, field: &str) -> bool {
        let cell = self.peek(field).and_then(Value::as_str).filter(|_| self.is_from_table());
        cell.is_some_and(|cell| GAPS.contains(&cell.trim()))
    }

    /// The first of `fields` that has a value.
    pub fn first<T: DeserializeOwned>(&self, fields: &[&str]) -> Result<Option<T>> {
        fields.iter().find_map(|field| self.field(field).transpose()).transpose()
    }

    /// As [`Row::first`], for a value that the row cannot do without. `NA` may be a name.
    pub(super) fn required<T: DeserializeOwned>(&self, fields: &[&str]) -> Result<T> {
        let blamed = || fields.iter().find(|field| self.has(field)).unwrap_or(&fields[0]);
        self.first(fields)?.map(Ok).unwrap_or_else(|| match blamed() {
            field if self.is_gap(field) => self.written(field),
            field => Err(self.missing(field)),
        })
    }

    /// The code of the language that the row states.
    pub(super) fn language(&self) -> Result<Option<String>> {
        Ok(self.field::<String>("language")?.map(|name| language_code(&name)))
    }

    /// The first of `fields` that holds a name, even if that is `NA`.
    pub(super) fn text(&self, fields: &[&str]) -> Result<Option<String>> {
        let spelt_as_gap = || fields.iter().find(|field| self.is_gap(field));
        Ok(self.first(fields)?.or_else(|| self.written(spelt_as_gap()?).ok()))
    }

    /// The first of `fields` that holds an id, in its canonical spelling.
    pub fn id(&self, fields: &[&str]) -> Result<Option<String>> {
        Ok(self.text(fields)?.map(|written| {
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
        self.peek(field).inspect(|_| self.mark_read(field))
    }

    /// As [`Row::get`], but the field does not count as read.
    pub(super) fn peek(&self, field: &str) -> Option<&Value> {
        self.fields.get(field).filter(|value| !value.is_null())
    }

    pub(super) fn fields(&self) -> Option<&Map<String, Value>> {
        self.fields.as_object()
    }

    /// The names of the fields, in the file's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.as_object().into_iter().flat_map(Map::keys).map(String::as_str)
    }

    /// The fields that nothing has read. Those of a `meta` object stand among them.
    pub fn meta(&self) -> Meta {
        let usage = self.usage.as_ref().map(|usage| usage.lock());
        let is_read = |name: &str| usage.as_ref().is_some_and(|usage| usage.read.contains(name));
        let mut meta = Meta::new();
        for (name, value) in self.fields.as_object().into_iter().flatten() {
            match value {
                Value::Object(own) if name == "meta" => {
                    meta.extend(own.iter().map(|(name, value)| (field_name(name), value.clone())))
                }
                _ if value.is_null() || value == "" || self.is_gap(name) || is_read(name) => {}
                _ => drop(meta.insert(name.clone(), value.clone())),
            }
        }
        meta
    }

    /// An input error at this row's file and line.
    pub fn error(&self, cause: impl Display) -> Error {
        Error::input(&self.path, Some(self.line), cause)
    }

    fn lenient<'a>(&self, value: &'a Value) -> Lenient<'a> {
        let decimals = self.decimals.unwrap_or_default();
        Lenient { value, decimals, has_gaps: self.is_from_table(), on_fields: None }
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
