//! `--map` and `--where`: what a user says about the fields of a file.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::literal::nested_in;
use super::row::{Row, field_name};
use super::spelling::keyword;
use super::vocabulary::OURS;
use super::{language_code, stem};

/// One of our fields, and where a file has it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mapping {
    pub(super) ours: String,
    /// A field, a path such as `meta.model`, or a pattern such as `{kind}-{style}`.
    theirs: String,
}

/// Keeps the rows whose field has this value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Condition {
    field: String,
    value: String,
}

fn halves<'a>(text: &'a str, form: &str) -> Result<(&'a str, &'a str), String> {
    let halves = text.split_once('=').map(|(left, right)| (left.trim(), right.trim()));
    halves
        .filter(|(left, right)| !left.is_empty() && !right.is_empty())
        .ok_or_else(|| format!("expected {form}"))
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ours, theirs) = halves(text, "OURS=THEIRS, as in answer=output")?;
        let ours = field_name(ours);
        if !OURS.contains(&ours.as_str()) {
            let known = OURS.join(", ");
            return Err(format!("our name comes first, and `{ours}` is none of: {known}"));
        }
        Ok(Self { ours, theirs: theirs.into() })
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (field, value) = halves(text, "FIELD=VALUE, as in turn=1")?;
        Ok(Self { field: field.into(), value: value.into() })
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.ours, self.theirs)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.field, self.value)
    }
}

/// A field, or what lies within one along a path such as `choices.0.text`.
fn find(row: &Row, path: &str) -> Option<Value> {
    let whole = field_name(path);
    if row.has(&whole) {
        return Some(row.get(&whole).cloned().unwrap_or_default());
    }
    let (first, rest) = path.split_once('.')?;
    let outer = row.get(&field_name(first))?;
    let in_cell = outer.as_str().and_then(nested_in);
    in_cell.as_ref().unwrap_or(outer).pointer(&format!("/{}", rest.replace('.', "/"))).cloned()
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

impl Mapping {
    /// `None` where the row lacks a field that this names.
    pub(super) fn value(&self, row: &Row) -> Option<Value> {
        if !self.theirs.contains('{') {
            return find(row, &self.theirs);
        }
        let (path, _) = row.place();
        let mut parts = self.theirs.split('{');
        let mut text = parts.next()?.to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}')?;
            text += &match (find(row, name), name) {
                (Some(value), _) => plain(&value),
                (None, "file") => stem(&path),
                (None, "folder") => {
                    let path = std::path::absolute(&path).ok()?;
                    path.parent()?.file_name()?.to_string_lossy().into()
                }
                _ => return None,
            };
            text += rest;
        }
        Some(text.into())
    }

    pub(super) fn reads(&self, field: &str) -> bool {
        self.theirs.split(['{', '}']).any(|name| field_name(name) == field)
    }
}

impl Condition {
    /// `None` where the row lacks the field.
    pub(super) fn holds(&self, row: &Row) -> Option<bool> {
        let found = plain(&find(row, &self.field)?);
        let spelling = if field_name(&self.field) == "language" { language_code } else { keyword };
        let [found, wanted] = [&found, &self.value].map(|text| spelling(text));
        Some(found == wanted || found.strip_suffix(".0") == Some(&wanted))
    }
}
