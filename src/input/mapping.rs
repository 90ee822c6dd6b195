//! `--map`, `--map-value` and `--where`: what a user says about the fields of a file.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::literal::{nested_in, plain};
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

/// One of a file's values in a field, and ours for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ValueMapping {
    #[serde(flatten)]
    theirs: Condition,
    ours: String,
}

/// Keeps the rows whose field has this value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub(super) field: String,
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

impl FromStr for ValueMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "FIELD:THEIRS=OURS, as in winner:0=tie";
        let (field, values) = text.split_once(':').ok_or(format!("expected {FORM}"))?;
        let (value, ours) = halves(values, FORM)?;
        Ok(Self {
            theirs: Condition { field: field_name(field), value: value.into() },
            ours: ours.into(),
        })
    }
}

impl fmt::Display for ValueMapping {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}={}", self.theirs.field, self.theirs.value, self.ours)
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
        return Some(row.peek(&whole).cloned().unwrap_or_default());
    }
    let (first, rest) = path.split_once('.')?;
    let outer = row.peek(&field_name(first))?;
    let in_cell = outer.as_str().and_then(nested_in);
    in_cell.as_ref().unwrap_or(outer).pointer(&format!("/{}", rest.replace('.', "/"))).cloned()
}

impl Mapping {
    /// `None` where the row lacks a field that this names.
    pub(super) fn value(&self, row: &Row) -> Option<Value> {
        if !self.theirs.contains('{') {
            // Its value lives on under our name, and need not be kept twice.
            let theirs = field_name(&self.theirs);
            if theirs != self.ours && row.has(&theirs) {
                row.mark_read(&theirs);
            }
            return find(row, &self.theirs);
        }
        let (path, line) = row.place();
        let mut parts = self.theirs.split('{');
        let mut text = parts.next()?.to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}')?;
            text += &match (find(row, name), name) {
                (Some(value), _) => plain(&value),
                (None, "file") => stem(&path),
                (None, "line") => line.to_string(),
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
        self.theirs.split(['{', '}']).any(|name| is_within(name, field))
    }
}

/// Whether `path` is the field, or leads into it.
pub(super) fn is_within(path: &str, field: &str) -> bool {
    field_name(path)
        .strip_prefix(field)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl ValueMapping {
    /// The field and its new value, if the row has the value. `None` where it lacks the field.
    pub(super) fn change(&self, row: &Row) -> Option<Option<(&str, Value)>> {
        let holds = self.theirs.holds(row)?;
        Some(holds.then(|| (self.theirs.field.as_str(), self.ours.as_str().into())))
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
