//! Other tools' layouts, each known by the fields of a file's first row and translated into ours.

pub(super) mod answers;
mod chat;
pub(super) mod queries;
pub(super) mod verdicts;

use std::path::Path;

use super::row::{advised, field_name};
use super::spelling::canonical_name;
use super::vocabulary::OURS;
use super::{ReadContext, Row, is_known_language, language_code, stem};
use crate::error::{Error, Result};
use crate::record::Passage;

pub(super) const NATIVE: &str = "dikast";
const MIRAGE: &str = "MIRAGE-Bench";

pub(super) struct Layout<Read> {
    pub name: &'static str,
    /// A row has all of these, where `a|b` is either.
    fields: &'static str,
    pub read: Read,
}

const fn layout<Read>(name: &'static str, fields: &'static str, read: Read) -> Layout<Read> {
    Layout { name, fields, read }
}

impl<Read> Layout<Read> {
    pub fn fits(&self, row: &Row) -> bool {
        self.lacking(row).next().is_none()
    }

    fn lacking(&self, row: &Row) -> impl Iterator<Item = &'static str> {
        self.fields.split(' ').filter(|choice| !choice.split('|').any(|field| row.has(field)))
    }

    /// MIRAGE-Bench's rows state no language: each has a folder or a file of its own.
    pub fn language_in(&self, path: &Path) -> Option<String> {
        let folder = || Some(path.parent()?.file_name()?.to_string_lossy().into_owned());
        let mut names = [Some(stem(path)), folder()].into_iter().flatten();
        let name = names.find(|name| self.name == MIRAGE && is_known_language(name))?;
        Some(language_code(&name))
    }
}

/// The first of `layouts` that fits.
pub(super) fn recognise<Read>(
    layouts: &'static [Layout<Read>],
    row: &Row,
) -> Option<&'static Layout<Read>> {
    layouts.iter().find(|layout| layout.fits(row))
}

/// The error for a row that fits none of `layouts` and lacks our field `ours`.
pub(super) fn unrecognised<Read>(layouts: &[Layout<Read>], row: &Row, ours: &str) -> Error {
    let nearly = |layout: &Layout<Read>| match Vec::from_iter(layout.lacking(row))[..] {
        [field] if layout.name != NATIVE && layout.fields != field => {
            Some((layout.fields.split(' ').count(), layout.name, field.split('|').next()?))
        }
        _ => None,
    };
    match layouts.iter().rev().filter_map(nearly).max_by_key(|&(fields, ..)| fields) {
        Some((_, name, field)) => {
            advised(row.missing(ours), &format!("with `{field}`, the layout would be {name}"))
        }
        None => row.missing(ours),
    }
}

/// The warning for a file in a folder that holds no `records`.
pub(super) fn left_out(row: &Row, records: &str) -> String {
    format!("{} is in no known layout of {records}, and is left out.", row.place().0.display())
}

/// Whether a field means anything to some command: it is ours, `--map` reads it, or a layout is
/// known by it.
pub(super) fn is_known_field(written: &str, reading: &ReadContext) -> bool {
    let name = field_name(written);
    let entries = answers::LAYOUTS.iter().chain(queries::LAYOUTS).map(|layout| layout.fields);
    let all = entries.chain(verdicts::LAYOUTS.iter().map(|layout| layout.fields));
    let mut known = all.flat_map(|fields| fields.split([' ', '|'])).chain(OURS.iter().copied());
    !name.is_empty() && (known.any(|field| field == name) || reading.maps_from(&name))
}

/// The id of a query that has only its text. A hash, so that a run without text holds none.
fn id_of_text(text: &str) -> String {
    blake3::hash(canonical_name(text).as_bytes()).to_hex()[..16].to_owned()
}

/// The first of `fields` that is there. A blank text is an answer, and null is a failed call.
fn reply(row: &Row, fields: &[&str]) -> Result<Option<String>> {
    let Some(field) = fields.iter().find(|field| row.has(field)) else {
        return Err(row.missing(fields[0]));
    };
    row.get(field).map(|_| Ok(row.field(field)?.unwrap_or_default())).transpose()
}

#[derive(Debug, Clone, Default)]
pub(super) enum Passages {
    /// They are those of the query, if a joined file gives any.
    #[default]
    Unstated,
    Given(Vec<Passage>),
    /// For each, the id by which the answer cites it and the id under which a joined file has it.
    Named(Vec<[String; 2]>),
}

/// An answer or a query, as far as one row states it.
#[derive(Debug, Clone, Default)]
pub(super) struct Entry {
    pub query_id: Option<String>,
    pub query: Option<String>,
    pub language: Option<String>,
    pub reference: Option<String>,
    pub passages: Passages,
    pub system: Option<String>,
    /// Absent where the system's call failed.
    pub answer: Option<String>,
    pub answer_id: Option<String>,
    /// Part of a comparison, so the same answer may come again.
    pub recurs: bool,
    /// Only adds passages to the answer in the row before.
    pub continues: bool,
}

pub(super) type Entries = Layout<fn(&Row) -> Result<Vec<Entry>>>;

impl Entry {
    /// For layouts whose files are joined on the text of the query.
    fn asking(query: String) -> Self {
        Self::query(Some(id_of_text(&query)), Some(query))
    }

    fn query(query_id: Option<String>, query: Option<String>) -> Self {
        Self { query_id, query, ..Self::default() }
    }

    fn answer(query_id: Option<String>, system: Option<String>, answer: Option<String>) -> Self {
        Self { query_id, system, answer, ..Self::default() }
    }

    /// Remembers the system behind an answer's id, for verdicts that name only that.
    pub fn note_author(&self, row: &Row, reading: &ReadContext) -> Result<()> {
        let (Some(id), Some(system)) = (&self.answer_id, &self.system) else { return Ok(()) };
        if !reading.note_author(id.clone(), &canonical_name(system)) {
            return Err(row.error(format!("the answer's id `{id}` appears twice")));
        }
        Ok(())
    }
}

impl Entries {
    /// The row's entries. Any fields of ours that it has as well, or that `--map` gave it, count.
    pub fn entries(&self, row: &Row, reading: &ReadContext) -> Result<Vec<Entry>> {
        let mapped = |field| reading.fills(field) && row.has(field);
        let mut entries = (self.read)(row)?;
        for entry in &mut entries {
            entry.query_id = row.id(&["query_id"])?.or(entry.query_id.take());
            entry.system = row.field("system")?.or(entry.system.take());
            entry.language = row.language()?;
            if mapped("query") {
                entry.query = Some(row.name("query")?);
            }
            if mapped("answer") {
                entry.answer = reply(row, &["answer"])?;
            }
            let is_text = row.get("reference").is_some_and(serde_json::Value::is_string);
            if mapped("reference") || (entry.reference.is_none() && is_text) {
                entry.reference = row.field("reference")?;
            }
            if row.get("passages").is_some_and(|listed| listed != "") {
                entry.passages = Passages::Given(row.passages()?);
            } else if let Some(ids) = row.field::<Vec<String>>("passage_ids")? {
                entry.passages =
                    Passages::Named(ids.into_iter().map(|id| [id.clone(), id]).collect());
            }
        }
        Ok(entries)
    }
}
