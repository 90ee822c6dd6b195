//! Files of answers.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, json};

use super::draft::{Draft, assemble, choose_ids};
use super::file_kind::{FileKind, Setting};
use super::format::{self, STANDARD_INPUT, Source};
use super::join::JoinedFiles;
use super::layouts::{Entries, Entry, NATIVE, Passages, answers, recognise};
use super::row::{Place, Visit, advised};
use super::spelling::{canonical_name, canonical_text};
use super::wide::by_system;
use super::{ReadContext, Row, folder, language_code};
use crate::error::{Error, Result};
use crate::limits::{ANSWER_BYTES, PASSAGES, too_large};
use crate::record::{Answer, AnswerSet, Conversation, Message, Passage, Query, UNKNOWN_LANGUAGE};

/// Reads and checks answers in any layout. Rows that state no language are in `language`, if one
/// is given.
pub(crate) fn read_answers(
    paths: &[PathBuf],
    language: Option<&str>,
    reading: &ReadContext,
) -> Result<AnswerSet> {
    let set = read_files(&folder::expanded(paths, reading)?, language, reading)?;
    if let ([], Some(path)) = (set.answers.as_slice(), paths.first()) {
        let cause =
            "no row holds an answer; null, an empty cell and a log with no reply count as none";
        return Err(reading.nothing_in(path, cause));
    }
    Ok(set)
}

/// For the files that a run recorded. Any that came from a folder may hold something else.
pub(crate) fn reread_answers(
    files: &[PathBuf],
    language: Option<&str>,
    reading: &ReadContext,
) -> Result<AnswerSet> {
    read_files(&Vec::from_iter(files.iter().map(|file| (file.clone(), true))), language, reading)
}

fn read_files(
    files: &[(PathBuf, bool)],
    language: Option<&str>,
    reading: &ReadContext,
) -> Result<AnswerSet> {
    let mut reader = Reader::new(reading, language, files.len());
    for (path, in_folder) in files {
        reader.read(format::open(path)?, *in_folder)?;
    }
    reader.finish()
}

/// Rows of answers in any layout, as rows in ours and in their order. They need not make a run.
pub(crate) fn as_answers(rows: Vec<Row>, reading: &ReadContext) -> Result<Vec<Row>> {
    Reader::new(reading, None, rows.len()).translate(rows)
}

/// Likewise, a row for each query of a file of queries or answers.
pub(crate) fn as_queries(rows: Vec<Row>, reading: &ReadContext) -> Result<Vec<Row>> {
    Reader { only_queries: true, ..Reader::new(reading, None, 1) }.translate(rows)
}

/// Each row of one file as the answer to a query of its own, behind its line. It needs no id or
/// system, and may have the fields of a reward's row. A row whose text holds no answer is left out.
pub(crate) fn separate_answers(
    mut rows: Vec<Row>,
    language: Option<&str>,
    reading: &ReadContext,
) -> Result<Vec<(usize, Query, Answer)>> {
    let Some((path, _)) = rows.first().map(Row::place) else { return Ok(Vec::new()) };
    for row in &mut rows {
        row.set("query_id", row.place().1.into());
        if !row.has("system") {
            row.set("system", "model".into());
        }
        let fields = [
            ("query", &["query", "prompt"][..]),
            ("answer", &["answer", "response", "completion"]),
        ];
        for (ours, names) in fields {
            match names.iter().find_map(|name| row.get(name)).cloned() {
                Some(value) => row.set(ours, value),
                None if row.has("messages") => {}
                None => {
                    return Err(
                        row.missing(names.iter().find(|name| row.has(name)).unwrap_or(&ours))
                    );
                }
            }
        }
    }
    let mut reader = Reader::new(reading, language, 1);
    reader.read_file(&path, false, |visit| rows.into_iter().try_for_each(visit))?;
    let parts = |Draft { place, query, answer, .. }| (place.1, query, answer);
    Ok(reader.joined()?.into_iter().map(parts).collect())
}

/// Whether the row is an answer in a layout of another tool.
pub(crate) fn is_foreign_answer(row: &Row) -> bool {
    recognise(answers::LAYOUTS, row).is_some_and(|layout| layout.name != NATIVE)
}

pub(super) struct Reader<'a> {
    reading: &'a ReadContext,
    language: Option<String>,
    several_files: bool,
    /// Every query counts as answered, with nothing.
    only_queries: bool,
    drafts: Vec<Draft>,
    joined_files: JoinedFiles,
    texts: HashSet<Arc<str>>,
    passages: HashSet<Arc<[Passage]>>,
    conversations: HashSet<Arc<Conversation>>,
    /// The first row that has no answer, and how many have none.
    failed: Option<(Place, usize)>,
    /// What to say if the first row that lacks its query's text gets none.
    lacks_query: Option<Error>,
}

impl<'a> Reader<'a> {
    pub fn new(reading: &'a ReadContext, language: Option<&str>, files: usize) -> Self {
        Self {
            reading,
            language: language.map(language_code),
            several_files: files > 1,
            only_queries: false,
            drafts: Vec::new(),
            joined_files: JoinedFiles::default(),
            texts: HashSet::new(),
            passages: HashSet::new(),
            conversations: HashSet::new(),
            failed: None,
            lacks_query: None,
        }
    }

    pub fn read(&mut self, source: Source, in_folder: bool) -> Result<()> {
        let (path, reading) = (Arc::clone(&source.path), self.reading);
        self.read_file(&path, in_folder, |visit| source.rows(in_folder, reading, visit).map(drop))
    }

    fn translate(mut self, rows: Vec<Row>) -> Result<Vec<Row>> {
        let mut rows = rows.into_iter().peekable();
        while let Some((path, _)) = rows.peek().map(Row::place) {
            let mut of_file = std::iter::from_fn(|| rows.next_if(|row| row.place().0 == path));
            self.read_file(&path, false, |visit| of_file.try_for_each(visit))?;
        }
        let row = |Draft { query, answer, place: (path, line), .. }| {
            let language = Some(query.language).filter(|code| code != UNKNOWN_LANGUAGE);
            let fields = [
                ("query_id", json!(query.id)),
                ("language", json!(language)),
                ("query", json!(*answer.question)),
                ("answer", json!(answer.text)),
                ("reference", json!(answer.reference.as_deref())),
                ("passages", json!(*answer.passages)),
                ("messages", json!(answer.messages())),
                ("answerable", json!(answer.answerable)),
                ("meta", json!(answer.meta)),
            ];
            Row::new(&path, line, Map::from_iter(fields.map(|(name, value)| (name.into(), value))))
        };
        Ok(self.joined()?.into_iter().map(row).collect())
    }

    fn read_file(
        &mut self,
        path: &Path,
        in_folder: bool,
        each_row: impl FnOnce(Visit<'_>) -> Result<()>,
    ) -> Result<()> {
        let (reading, before) = (self.reading, self.drafts.len());
        let (mut known, mut rows, mut named_after_file) = (None, 0, false);
        let Self { several_files, only_queries, .. } = *self;
        let setting = Setting { in_folder, several_files, only_queries };
        let mut visit = |row: Row| {
            rows += 1;
            let file_kind = match known {
                Some(file_kind) => file_kind,
                None => *known.insert(FileKind::of(&row, setting, reading)?),
            };
            match file_kind {
                FileKind::Answers(layout) => {
                    for mut entry in layout.entries(&row, reading)? {
                        if self.only_queries {
                            entry.system.get_or_insert_default();
                            entry.answer = (!entry.continues).then(String::new);
                        } else if entry.system.is_none() && entry.answer.is_some() {
                            named_after_file = reading.hints.systems.is_empty();
                            entry.system = Some(self.system_of(&row, layout)?);
                        }
                        self.add(&row, entry)?;
                    }
                    Ok(())
                }
                FileKind::Queries(layout) => self.joined_files.add_query(layout, &row, reading),
                FileKind::References(layout) => {
                    self.joined_files.add_reference(layout, &row, reading)
                }
                FileKind::Other => Ok(()),
            }
        };
        each_row(&mut |row| by_system(row, reading).into_iter().try_for_each(&mut visit))?;
        match known {
            Some(FileKind::Answers(layout)) => {
                if let (None, Some(code)) = (&self.language, layout.language_in(path)) {
                    let queries = self.drafts[before..].iter_mut().map(|draft| &mut draft.query);
                    for query in queries.filter(|query| query.language.is_empty()) {
                        query.language.clone_from(&code);
                    }
                }
                let what = if self.only_queries { "rows of queries" } else { "answers" };
                reading.note_read(path, what, layout.name, self.drafts.len() - before);
            }
            Some(FileKind::Queries(layout)) => {
                reading.note_read(path, "queries", layout.name, rows)
            }
            Some(FileKind::References(layout)) => {
                reading.note_read(path, "reference answers", layout.name, rows)
            }
            _ => {}
        }
        if named_after_file {
            let (shown, name) = (path.display(), folder::stem(path));
            reading.note(format!("{shown} names no system, so it is called `{name}`."));
        }
        Ok(())
    }

    /// For a row that names no system: what `--system` says, or else the name of its file.
    fn system_of(&self, row: &Row, layout: &Entries) -> Result<String> {
        let path = row.place().0;
        let is_one_system = layout.name != NATIVE || self.several_files;
        let by_file = is_one_system
            && (!row.has("system") || row.system_is_prompt())
            && *path != *Path::new(STANDARD_INPUT);
        let name = self.reading.system_of(&path).or_else(|| by_file.then(|| folder::stem(&path)));
        name.ok_or_else(|| {
            advised(row.missing("system"), "--system names the system of a whole file")
        })
    }

    fn add(&mut self, row: &Row, entry: Entry) -> Result<()> {
        entry.note_author(row, self.reading)?;
        let id = canonical_name(&entry.query_id.ok_or_else(|| row.missing("query_id"))?);
        let place = row.place();
        let (answer, conversation) = match self.reading.is_stored {
            true => (entry.answer, entry.conversation),
            false => {
                (entry.answer.and_then(|text| row.said(&text)), row.spoken(&entry.conversation))
            }
        };
        let (Some(text), Some(system)) = (answer, entry.system) else {
            let same_answer = |last: &&mut Draft| last.query.id == id && last.place.0 == place.0;
            match (self.drafts.last_mut().filter(same_answer), entry.passages) {
                // They are checked once, when the answer is joined.
                (Some(last), Passages::Given(more)) if entry.continues => match &mut last.pending {
                    Some(Passages::Given(all)) => all.extend(more),
                    none => {
                        *none = Some(Passages::Given([&last.answer.passages[..], &more].concat()))
                    }
                },
                _ => self.failed.get_or_insert((place, 0)).1 += 1,
            }
            return Ok(());
        };
        for (what, text) in
            [("the answer", Some(&text)), ("the reference", entry.reference.as_ref())]
        {
            if text.is_some_and(|text| text.len() > ANSWER_BYTES) {
                return Err(row.error(too_large(what, ANSWER_BYTES)));
            }
        }
        let question = entry.query.as_deref().map(canonical_name).unwrap_or_default();
        if question.is_empty() && self.lacks_query.is_none() {
            self.lacks_query = Some(row.missing("query"));
        }
        let (passages, pending) = match entry.passages {
            Passages::Given(passages) => (passages, None),
            pending => (Vec::new(), Some(pending)),
        };
        let passages = checked(passages).map_err(|cause| row.error(cause))?;
        let reference = entry.reference.as_deref().map(canonical_text);
        let answer = Answer {
            query: 0,
            system: 0,
            question: share(&mut self.texts, question.into()),
            text: canonical_text(&text),
            reference: reference.map(|text| share(&mut self.texts, text.into())),
            passages: share(&mut self.passages, passages),
            conversation: share(&mut self.conversations, canonical(&conversation)),
            answerable: entry.answerable,
            meta: entry.meta,
        };
        let query = Query { id, language: entry.language.unwrap_or_default() };
        let system = canonical_name(&system);
        let Entry { recurs, has_id_of_turns, log_id, sample, variant, .. } = entry;
        let has_own_wording = entry.is_logged || self.reading.is_stored;
        self.drafts.push(Draft {
            query,
            system,
            answer,
            pending,
            recurs,
            has_own_wording,
            has_id_of_turns,
            log_id,
            sample,
            variant,
            place,
        });
        Ok(())
    }

    pub fn finish(self) -> Result<AnswerSet> {
        let reading = self.reading;
        assemble(self.joined()?, reading)
    }

    fn joined(mut self) -> Result<Vec<Draft>> {
        let mut drafts = std::mem::take(&mut self.drafts);
        choose_ids(&mut drafts);
        self.joined_files
            .read(self.reading, drafts.iter().filter_map(|draft| draft.pending.as_ref()))?;
        let names_some =
            |draft: &Draft| matches!(&draft.pending, Some(Passages::Named(ids)) if !ids.is_empty());
        if !self.joined_files.has_passages && drafts.iter().any(names_some) {
            self.reading.warn("The answers name their passages only by id, so they are read without any; --passages gives the texts.".into());
        }
        let had_passages = drafts.iter().filter(|one| !one.answer.passages.is_empty()).count();
        drafts.iter_mut().try_for_each(|draft| self.join(draft))?;
        let has_passages = drafts.iter().filter(|one| !one.answer.passages.is_empty()).count();
        let is_joined = |one: &Draft| self.joined_files.has_query(&one.query.id);
        let idle = if !self.reading.queries.is_empty() && !drafts.iter().any(is_joined) {
            Some("--queries changes nothing, since it has none of the answers' ids.")
        } else {
            let is_idle = !self.reading.passages.is_empty() && has_passages == had_passages;
            is_idle.then_some(
                "--passages changes nothing: the answers have their own, or name none of these.",
            )
        };
        idle.into_iter().for_each(|warning| self.reading.warn(warning.into()));
        if !self.reading.is_stored && !self.only_queries {
            self.reading.citations().restyle_all(&mut drafts);
        }
        if let Some(((path, line), count)) = &self.failed {
            self.reading.warn(format!(
                "Rows with no answer (null, an empty cell, a failed call, or a log or reasoning that ends before the reply) are left out: {count}, the first in {}, line {line}.",
                path.display()
            ));
        }
        Ok(drafts)
    }

    /// Gives an answer what it lacks, from the joined files.
    fn join(&mut self, draft: &mut Draft) -> Result<()> {
        let Draft { query: Query { id, language }, answer, place: (path, line), .. } = draft;
        let fault = |cause: String| Error::input(path, Some(*line), cause);
        let stated = Some(language.as_str()).filter(|code| !["", UNKNOWN_LANGUAGE].contains(code));
        let query = match self.joined_files.query(id, stated) {
            Err(_) if self.language.is_some() => {
                self.joined_files.query(id, self.language.as_deref())
            }
            found => found,
        };
        let query = query.map_err(fault)?;
        if language.is_empty() {
            let known = query.and_then(|query| query.language.as_ref()).or(self.language.as_ref());
            *language = known.map_or(UNKNOWN_LANGUAGE, String::as_str).into();
        }
        if answer.question.is_empty() {
            let Some(text) = query.and_then(|query| query.query.as_deref()) else {
                let cause =
                    format!("no other file gives the text of query `{id}`; --queries names one");
                let is_first = |error: &Error| matches!(error, Error::Input { line: at, path: file, .. } if *at == Some(*line) && **file == **path);
                return Err(match self.lacks_query.take().filter(is_first) {
                    Some(error) => advised(error, &cause),
                    None => fault(cause),
                });
            };
            answer.question = share(&mut self.texts, text.into());
        }
        if let Some(Entry { conversation: asked, answerable, meta, .. }) = query {
            answer.answerable = answer.answerable.or(*answerable);
            for (name, value) in meta {
                answer.meta.entry(name).or_insert_with(|| value.clone());
            }
            if !asked.is_empty() && answer.conversation.earlier.is_empty() {
                let steps = [&asked.steps[..], &answer.conversation.steps].concat();
                let whole = canonical(&Conversation { earlier: asked.earlier.clone(), steps });
                answer.conversation = share(&mut self.conversations, whole);
            }
        }
        let reference = query.and_then(|query| query.reference.as_ref());
        if let (None, Some(text)) = (&answer.reference, reference) {
            answer.reference = Some(share(&mut self.texts, canonical_text(text).into()));
        }
        let pending = match &draft.pending {
            Some(Passages::Unstated) => query.map(|query| &query.passages),
            stated => stated.as_ref(),
        };
        let find = |[cited_as, id]: &[String; 2]| match self.joined_files.passage(query, id) {
            Some(passage) => Ok(Passage { id: cited_as.clone(), ..passage.clone() }),
            None => Err(fault(format!("no other file has the passage `{id}`"))),
        };
        let passages = match pending {
            Some(Passages::Given(passages)) => passages.clone(),
            Some(Passages::Named(ids)) if self.joined_files.has_passages => {
                ids.iter().map(find).collect::<Result<_>>()?
            }
            _ => return Ok(()),
        };
        answer.passages = share(&mut self.passages, checked(passages).map_err(fault)?);
        Ok(())
    }
}

fn canonical(conversation: &Conversation) -> Arc<Conversation> {
    conversation.map(|turn| Message::new(&turn.role, canonical_text(&turn.content))).into()
}

/// One answer's passages, in their canonical spelling.
fn checked(passages: Vec<Passage>) -> Result<Arc<[Passage]>, String> {
    let mut ids = HashSet::new();
    if passages.len() > PASSAGES {
        return Err(format!("the answer has more than the limit of {PASSAGES} passages"));
    } else if let Some(twin) = passages.iter().find(|passage| !ids.insert(&passage.id)) {
        return Err(format!("the passage id `{}` appears twice", twin.id));
    }
    let canonical = |Passage { id, text, relevant }| Passage {
        id: canonical_text(&id),
        text: canonical_text(&text),
        relevant,
    };
    Ok(passages.into_iter().map(canonical).collect())
}

fn share<T: Eq + Hash + ?Sized>(known: &mut HashSet<Arc<T>>, item: Arc<T>) -> Arc<T> {
    known.get(&item).cloned().unwrap_or_else(|| {
        known.insert(Arc::clone(&item));
        item
    })
}
