//! Other tools' layouts, each known by the fields of a file's first row and translated into ours.

pub(super) mod answers;
pub(super) mod label_studio;
mod logs;
pub(super) mod queries;
pub(super) mod verdicts;

use std::path::Path;

use serde_json::Value;

use super::columns::is_kept;
use super::conversation::{Dialogue, Side, joined};
use super::literal::plain;
use super::mapping::is_within;
use super::row::{advised, field_name};
use super::spelling::canonical_name;
use super::vocabulary::OURS;
use super::{ReadContext, Row, is_known_language, language_code, stem};
use crate::error::{Error, Result};
use crate::record::{Conversation, Message, Meta, Passage};

pub(super) const NATIVE: &str = "dikast";
const MIRAGE: &str = "MIRAGE-Bench";
const TREC: &str = "TREC RAG";
/// The fields that tell one system's answers to a query apart.
pub(super) const SAMPLE_FIELDS: [&str; 8] =
    ["sample", "sample_id", "sample_index", "query_run", "epoch", "seed", "repeat", "trial"];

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
pub(super) fn id_of_text(text: &str) -> String {
    blake3::hash(canonical_name(text).as_bytes()).to_hex()[..16].to_owned()
}

/// The id of a conversation: that of all that the user said.
pub(super) fn id_of_turns(turns: &[Message]) -> String {
    let by_user = turns.iter().filter(|turn| turn.role == "user").map(|turn| turn.content.clone());
    id_of_text(&joined(by_user).unwrap_or_default())
}

/// Each sample in the first of `fields` that is there. A blank text is an answer. Null is none,
/// and neither is an empty cell, which is how a table writes null.
fn replies(row: &Row, fields: &[&str]) -> Result<Vec<Side>> {
    let Some(field) = fields.iter().find(|field| row.has(field)) else {
        return Err(row.missing(fields[0]));
    };
    if row.is_gap(field) {
        row.warn(
            "an answer is just `NA`, and is judged as that text; empty the cell if it is missing",
        );
    }
    match row.get(field) {
        Some(cell) if cell == "" && row.is_from_table() => Ok(Vec::new()),
        Some(Value::String(blank)) if blank.trim().is_empty() => {
            Ok(vec![Side::Text(String::new())])
        }
        Some(Value::Array(samples)) if samples.iter().all(Value::is_string) => {
            Ok(row.written::<Vec<String>>(field)?.into_iter().map(Side::Text).collect())
        }
        _ => Ok(Vec::from_iter(row.side(field)?)),
    }
}

/// As [`replies`], in a layout that has room for one.
fn reply(row: &Row, fields: &[&str]) -> Result<Option<String>> {
    let mut replies = replies(row, fields)?.into_iter();
    let first = replies.next().and_then(|side| Dialogue::of(side.turns("assistant")).answer);
    if replies.next().is_some() {
        row.warn("only the first of several answers is read");
    }
    Ok(first)
}

/// An instruction, and then any input that it applies to, as in Alpaca's rows.
pub(super) fn instruction(row: &Row) -> Result<Option<String>> {
    Ok(joined([row.field("instruction")?, row.field("input")?].into_iter().flatten()))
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
    pub conversation: Conversation,
    /// The query is a turn of a log, so it may hold what this system alone was given.
    pub is_logged: bool,
    /// The `query_id` is only that of the user's turns.
    pub has_id_of_turns: bool,
    /// The id of a log's row, which other systems' logs may or may not share.
    pub log_id: Option<String>,
    /// Tells it from the system's other answers to the query.
    pub sample: Vec<String>,
    /// Joins the system's name, if the system has several.
    pub variant: Option<String>,
    pub answerable: Option<bool>,
    pub meta: Meta,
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

    /// An entry for each of the [`replies`] to what was `asked`, with the row's conversation.
    fn answers(row: &Row, asked: Option<Side>, fields: &[&str]) -> Result<Vec<Self>> {
        let entry = |reply| -> Result<Self> {
            let Dialogue { conversation, question, answer } = row.dialogue(asked.clone(), reply)?;
            let is_logged = question.is_some() && !matches!(asked, Some(Side::Text(_)));
            Ok(Self { conversation, answer, is_logged, ..Self::query(None, question) })
        };
        let samples = replies(row, fields)?.into_iter().map(|reply| entry(Some(reply)));
        Ok(Self { answer: None, ..entry(None)? }.sampled(samples.collect::<Result<_>>()?))
    }

    /// The `samples` of one row, numbered. With none, `self` stands for the missing answer.
    fn sampled(&self, samples: Vec<Self>) -> Vec<Self> {
        let numbered = |(at, entry): (usize, Self)| Self { sample: vec![at.to_string()], ..entry };
        match samples.len() {
            0 => vec![self.clone()],
            1 => samples,
            _ => samples.into_iter().enumerate().map(numbered).collect(),
        }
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
        row.mark_as_texts();
        let samples = SAMPLE_FIELDS.iter().filter_map(|field| row.peek(field));
        let sample = Vec::from_iter(samples.map(plain));
        for entry in &mut entries {
            if let Some(id) = row.id(&["query_id"])? {
                (entry.query_id, entry.has_id_of_turns) = (Some(id), false);
            }
            if !row.system_is_prompt() {
                entry.system = row.text(&["system"])?.or(entry.system.take());
            }
            entry.language = row.language()?;
            entry.answerable = row.field("answerable")?;
            entry.sample.splice(..0, sample.iter().cloned());
            if mapped("query") && row.peek("query").is_none_or(|query| !query.is_array()) {
                let query = row.name("query")?;
                let logged = entry.query.replace(query.clone()).filter(|_| entry.is_logged);
                let logged = logged.filter(|turn| canonical_name(turn) != query);
                entry.conversation.earlier.extend(logged.map(|turn| Message::new("user", turn)));
            }
            // Those layouts have read the field already.
            if mapped("answer") && ![NATIVE, TREC].contains(&self.name) {
                entry.answer = reply(row, &["answer"])?;
            }
            let is_text = row.peek("reference").is_some_and(Value::is_string);
            if mapped("reference") || (entry.reference.is_none() && is_text) {
                entry.reference = row.reference(&["reference"])?;
            }
            if row.peek("passages").is_some_and(|listed| listed != "") && !row.is_gap("passages") {
                entry.passages = Passages::Given(row.passages()?);
            } else if let Passages::Given(given) = &mut entry.passages {
                let ids: Vec<String> = row.field("passage_ids")?.unwrap_or_default();
                row.check_ids(given.len(), ids.len())?;
                given.iter_mut().zip(ids).for_each(|(passage, id)| passage.id = id);
            } else if let Some(ids) = row.field::<Vec<String>>("passage_ids")? {
                entry.passages =
                    Passages::Named(ids.into_iter().map(|id| [id.clone(), id]).collect());
            }
        }
        let mut meta = row.meta();
        // A layout may have read a column by which the results are sliced.
        for field in reading.columns_to_slice().map(|field| field_name(field)) {
            let own = row.names().filter(|name| is_within(&field, name) && !is_kept(name));
            let own = own.filter(|name| !row.is_gap(name));
            meta.extend(own.filter_map(|name| Some((name.into(), row.peek(name)?.clone()))));
        }
        entries.iter_mut().for_each(|entry| entry.meta.clone_from(&meta));
        Ok(entries)
    }
}
