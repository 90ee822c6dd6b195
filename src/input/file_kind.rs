//! What a file among the answers holds, going by its first row.

use super::layouts::{Entries, answers, queries, recognise, unrecognised, verdicts};
use super::row::advised;
use super::{ReadContext, Row};
use crate::error::{Error, Result};

/// FastChat keeps the reference answers in a folder of this name, in the layout of its systems'.
const REFERENCE_FOLDER: &str = "reference_answer";
const OF_A_QUERY: [&str; 7] =
    ["query_id", "query", "language", "reference", "passages", "passage_ids", "answerable"];

#[derive(Clone, Copy)]
pub(super) enum FileKind {
    Answers(&'static Entries),
    Queries(&'static Entries),
    References(&'static Entries),
    /// Something else, in a folder that was named.
    Other,
}

/// How the file came to be read.
#[derive(Clone, Copy)]
pub(super) struct Setting {
    pub in_folder: bool,
    pub several_files: bool,
    pub only_queries: bool,
}

impl FileKind {
    pub fn of(row: &Row, setting: Setting, reading: &ReadContext) -> Result<Self> {
        let (Setting { in_folder, several_files, only_queries }, (path, _)) =
            (setting, row.place());
        let answered = recognise(answers::LAYOUTS, row);
        // Answers may have a score beside them.
        let has_text = answered.is_some() || row.has("query") || row.has("answer");
        let votes = recognise(verdicts::LAYOUTS, row)
            .filter(|layout| layout.name != verdicts::GRADES.name || !has_text);
        if votes.is_some() {
            reading.note_verdicts(&path, false);
        }
        // Any other field could be the answer under another name.
        let only_asks =
            queries::PLAIN.fits(row) && row.names().all(|name| OF_A_QUERY.contains(&name));
        let asked = recognise(queries::LAYOUTS, row).filter(|_| !row.has("answer"));
        let are_references = path.parent().is_some_and(|folder| folder.ends_with(REFERENCE_FOLDER));
        match (answered, asked.or((only_asks && several_files).then_some(&queries::PLAIN))) {
            (Some(layout), _) if are_references && several_files => {
                return Ok(Self::References(layout));
            }
            (Some(layout), _) => return Ok(Self::Answers(layout)),
            _ if only_queries => return Ok(Self::Answers(asked.unwrap_or(&queries::PLAIN))),
            (None, Some(layout)) => return Ok(Self::Queries(layout)),
            (None, None) => {}
        }
        let ours =
            ["query_id", "query", "system", "answer"].iter().filter(|field| row.has(field)).count();
        match (votes, in_folder) {
            (Some(_), true) => Ok(Self::Other),
            (Some(layout), false) => Err(row.error(format!(
                "this file holds verdicts (layout: {}), and answers are needed here; `rank` reads \
                 it, and so does --verdicts, which may be repeated",
                layout.name
            ))),
            (None, true) if ours < 2 => {
                reading.leave_out(&path, "is in no known layout of answers", unknown(row));
                Ok(Self::Other)
            }
            (None, _) if !row.has("query_id") || is_wide(row) => Err(unknown(row)),
            (None, _) => Ok(Self::Answers(&answers::PLAIN)),
        }
    }
}

/// Whether it could have a column for each system.
fn is_wide(row: &Row) -> bool {
    !row.has("system") && !row.has("answer") && row.names().count() > 2
}

fn unknown(row: &Row) -> Error {
    let lacking = if row.has("query_id") { "answer" } else { "query_id" };
    let error = unrecognised(answers::LAYOUTS, row, lacking);
    match is_wide(row) {
        true => advised(error, "if each system has a column, list them in --answer-columns"),
        false => error,
    }
}
