//! What a user says about a command's files, and what reading them has shown.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::citations::Citations;
use super::layouts::label_studio;
use super::mapping::is_within;
use super::usage::{self, FileUsage};
use super::{Condition, FirstNumber, Mapping, Row, ValueMapping};
use crate::caveat::{Caveat, Kind};
use crate::error::{Error, Result, listed};
use crate::text::citation::CitationCounts;

/// The flags that bear on how files are read. Results record them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReadOptions {
    pub map: Vec<Mapping>,
    pub conditions: Vec<Condition>,
    pub sheet: Option<String>,
    /// For the files that name no system: one name for all, or one for each.
    pub systems: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<ValueMapping>,
    /// The path of the rows inside a JSON object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<String>,
    /// Each holds one system's answers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answer_columns: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub citation_patterns: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub citations_from: Vec<FirstNumber>,
}

impl ReadOptions {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Says which rows `--where` kept.
    pub fn filter(&self) -> Option<Caveat> {
        let conditions = Vec::from_iter(self.conditions.iter().map(ToString::to_string));
        let message = format!("Only rows with {} are counted.", conditions.join(" and "));
        (!conditions.is_empty()).then(|| Caveat::new(Kind::Filter, message))
    }
}

/// Serves all the files of one command. The default reads them as they are.
#[derive(Debug, Default)]
pub(crate) struct ReadContext {
    pub hints: ReadOptions,
    /// Files that are joined to the answers, and supply what those lack.
    pub queries: Vec<PathBuf>,
    pub passages: Vec<PathBuf>,
    /// The fields by which the results are sliced.
    pub(super) by: Vec<String>,
    /// The answers are those that a run kept, and no text of theirs may change again.
    pub(super) is_stored: bool,
    citations: RefCell<Citations>,
    log: RefCell<Log>,
}

#[derive(Debug, Default)]
struct Log {
    used_mappings: HashSet<usize>,
    met_conditions: HashSet<usize>,
    /// The other flags, as they are written, that applied to some file.
    met: HashSet<String>,
    usage: BTreeMap<Arc<Path>, Arc<FileUsage>>,
    /// The fields that the job takes from the answers' `meta`.
    used_fields: BTreeSet<String>,
    /// Of each file that holds verdicts, whether they were read.
    verdicts: BTreeMap<PathBuf, (Arc<Path>, bool)>,
    /// Why the first file that was left out of its folder could not be read.
    left_out: Option<Error>,
    read_joined_files: bool,
    /// Files that have asked for a system's name.
    nameless: Vec<PathBuf>,
    /// The system behind each answer's id.
    authors: HashMap<String, String>,
    /// By what the records are and their layout: how many, and from which files.
    read: BTreeMap<(&'static str, &'static str), (usize, Vec<PathBuf>)>,
    notes: Vec<String>,
    warnings: Vec<String>,
}

/// What the user should be told once all is read.
pub(crate) struct ReadSummary {
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl ReadContext {
    pub fn new(hints: ReadOptions, queries: Vec<PathBuf>, passages: Vec<PathBuf>) -> Self {
        let citations = Citations::new(&hints).into();
        Self { hints, queries, passages, citations, ..Self::default() }
    }

    pub fn sliced_by(self, fields: &[String]) -> Self {
        self.uses(fields);
        Self { by: fields.to_vec(), ..self }
    }

    /// The fields that had a value in some row of some file.
    pub(super) fn columns(&self) -> BTreeSet<String> {
        self.log.borrow().usage.values().flat_map(|file| file.lock().given.clone()).collect()
    }

    /// For the answers that a run kept.
    pub fn stored() -> Self {
        Self { is_stored: true, ..Self::default() }
    }

    pub(super) fn citations(&self) -> RefMut<'_, Citations> {
        self.citations.borrow_mut()
    }

    /// By system, of those that have passages.
    pub fn citation_counts(&self) -> BTreeMap<String, CitationCounts> {
        self.citations().counts.clone()
    }

    /// Says that the job uses these fields of the answers' `meta`.
    pub fn uses(&self, fields: impl IntoIterator<Item = impl AsRef<str>>) {
        let paths = fields.into_iter().map(|path| super::field_name(path.as_ref()));
        self.log.borrow_mut().used_fields.extend(paths);
    }

    pub(super) fn met(&self, flag: &str) {
        let met = &mut self.log.borrow_mut().met;
        if !met.contains(flag) {
            met.insert(flag.into());
        }
    }

    pub fn has_joined_files(&self) -> bool {
        !self.queries.is_empty() || !self.passages.is_empty()
    }

    /// The row with its mapped fields, unless a condition leaves it out. Of several mappings for
    /// one field, the first that fits the row counts.
    pub(super) fn admit(&self, mut row: Row) -> Option<Row> {
        let mut log = self.log.borrow_mut();
        row.report_to(Arc::clone(log.usage.entry(row.place().0).or_default()));
        label_studio::flatten(&mut row);
        let mut mapped = Vec::new();
        for (place, mapping) in self.hints.map.iter().enumerate() {
            if let Some(value) = mapping.value(&row) {
                log.used_mappings.insert(place);
                mapped.push((&mapping.ours, value));
            }
        }
        mapped.into_iter().rev().for_each(|(ours, value)| row.set(ours, value));
        let mut admitted = true;
        for (place, condition) in self.hints.conditions.iter().enumerate() {
            match condition.holds(&row) {
                Some(true) => drop(log.met_conditions.insert(place)),
                Some(false) => admitted = false,
                None => {}
            }
        }
        let mut changed = Vec::new();
        for mapping in &self.hints.values {
            if let Some(change) = mapping.change(&row) {
                log.met.insert(format!("--map-value {mapping}"));
                changed.extend(change);
            }
        }
        changed.into_iter().for_each(|(field, value)| row.set(field, value));
        row.retain(|name| !is_index(name));
        row.mark_given();
        admitted.then_some(row)
    }

    /// Whether `--map` fills our field of this name.
    pub(super) fn fills(&self, ours: &str) -> bool {
        self.hints.map.iter().any(|mapping| mapping.ours == ours)
    }

    /// Whether `--map` reads the file's field of this name.
    pub fn maps_from(&self, theirs: &str) -> bool {
        self.hints.map.iter().any(|mapping| mapping.reads(theirs))
    }

    pub(super) fn sheet(&self) -> Option<&str> {
        self.met("--sheet");
        self.hints.sheet.as_deref()
    }

    /// The files of queries, and those of passages.
    pub(super) fn joined_files(&self) -> [&[PathBuf]; 2] {
        self.log.borrow_mut().read_joined_files = true;
        [&self.queries, &self.passages]
    }

    /// What `--system` calls the system of a file that names none.
    pub(super) fn system_of(&self, path: &Path) -> Option<String> {
        let nameless = &mut self.log.borrow_mut().nameless;
        let place = nameless.iter().rposition(|known| known == path).unwrap_or_else(|| {
            nameless.push(path.to_owned());
            nameless.len() - 1
        });
        match self.hints.systems.as_slice() {
            [only] => Some(only.clone()),
            several => several.get(place).cloned(),
        }
    }

    /// False if the id is taken by another system.
    pub(super) fn note_author(&self, answer_id: String, system: &str) -> bool {
        *self.log.borrow_mut().authors.entry(answer_id).or_insert_with(|| system.into()) == system
    }

    pub(super) fn author(&self, answer_id: &str) -> Option<String> {
        self.log.borrow().authors.get(answer_id).cloned()
    }

    /// `what` is in the plural.
    pub(super) fn note_read(
        &self,
        path: &Path,
        what: &'static str,
        layout: &'static str,
        count: usize,
    ) {
        let mut log = self.log.borrow_mut();
        let (total, files) = log.read.entry((what, layout)).or_default();
        *total += count;
        files.push(path.to_owned());
    }

    pub(super) fn note(&self, note: String) {
        self.log.borrow_mut().notes.push(note);
    }

    pub fn warn(&self, warning: String) {
        let warnings = &mut self.log.borrow_mut().warnings;
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// For a file in a folder. `cause` is the error that it would give if it were named.
    pub(super) fn leave_out(&self, path: &Path, why: &str, cause: Error) {
        self.warn(format!("{} {why}, and is left out.", path.display()));
        self.log.borrow_mut().left_out.get_or_insert(cause);
    }

    /// The error for files that gave no record. A condition or a file that was left out may be
    /// the cause.
    pub fn nothing_in(&self, path: &Path, cause: &str) -> Error {
        let mut log = self.log.borrow_mut();
        let idle = self.check_conditions(&log).err();
        log.left_out.take().or(idle).unwrap_or_else(|| Error::file(path, cause))
    }

    /// Remembers that a file holds verdicts, and whether they count.
    pub(super) fn note_verdicts(&self, path: &Arc<Path>, are_read: bool) {
        let file = path.canonicalize().unwrap_or_else(|_| path.to_path_buf());
        self.log.borrow_mut().verdicts.entry(file).or_insert((Arc::clone(path), false)).1 |=
            are_read;
    }

    /// Call it when every file is read. An option that matched nothing is an error.
    pub fn finish(&self) -> Result<ReadSummary> {
        let (hints, mut log) = (&self.hints, self.log.take());
        let (names, files) = (hints.systems.len(), log.nameless.len());
        if let Some(idle) = (0..hints.map.len()).find(|at| !log.used_mappings.contains(at)) {
            return Err(Error::Usage(format!("--map {}: no file has that field", hints.map[idle])));
        }
        self.check_conditions(&log)?;
        let values = hints.values.iter().map(|mapping| format!("--map-value {mapping}"));
        let columns = hints.answer_columns.iter().map(|name| format!("--answer-columns {name}"));
        if let Some(idle) = values.chain(columns).find(|flag| !log.met.contains(flag)) {
            return Err(Error::Usage(format!("{idle}: no file has that field")));
        } else if let Some(path) = hints.rows.as_ref().filter(|_| !log.met.contains("--rows")) {
            return Err(Error::Usage(format!(
                "--rows {path}: no file is one JSON object with that path"
            )));
        } else if hints.sheet.is_some() && !log.met.contains("--sheet") {
            return Err(Error::Usage("--sheet applies to workbooks, and no file is one".into()));
        } else if self.has_joined_files() && !log.read_joined_files {
            return Err(Error::Usage("--queries and --passages apply only to answers".into()));
        } else if names > 1 && names != files {
            return Err(Error::Usage(format!(
                "--system is given {names} times, and {files} files name no system; give it once, or once for each"
            )));
        } else if names == 1 && files == 0 {
            log.warnings.push("--system changes nothing, since every row names its system.".into());
        }
        let read = log.read.iter().map(|((what, layout), (count, files))| {
            let files = match files.as_slice() {
                [only] => only.display().to_string(),
                several => format!("{} files", several.len()),
            };
            format!("Read {count} {what} from {files} (layout: {layout}).")
        });
        let notes = read.chain(log.notes.drain(..)).collect();
        let mut summary = ReadSummary { notes, warnings: std::mem::take(&mut log.warnings) };
        self.citations().summarise(&mut summary)?;
        self.name_unused(&log, &mut summary);
        Ok(summary)
    }

    fn name_unused(&self, log: &Log, summary: &mut ReadSummary) {
        let hints = &self.hints;
        let is_used = |name: &str| {
            log.used_fields.iter().any(|path| is_within(path, name))
                || self.maps_from(name)
                || hints.conditions.iter().any(|condition| is_within(&condition.field, name))
        };
        usage::summarise(&log.usage, |name| is_used(name) || self.fills(name), summary);
        let is_read = |name: &str| log.usage.values().any(|file| file.lock().read.contains(name));
        for Mapping { ours, .. } in &hints.map {
            let is_filter = hints.conditions.iter().any(|one| is_within(&one.field, ours));
            if !is_read(ours) && !log.used_fields.contains(ours) && !is_filter {
                let warning =
                    format!("--map {ours} changes nothing, since `{ours}` is not read here.");
                summary.warnings.push(warning);
            }
        }
        let unread = log.verdicts.values().filter(|(_, are_read)| !are_read);
        let unread = listed(unread.map(|(path, _)| path.display()));
        // Beside other verdicts, these were probably meant to count.
        let said = match log.verdicts.values().any(|(_, are_read)| *are_read) {
            true => &mut summary.warnings,
            false => &mut summary.notes,
        };
        said.extend((!unread.is_empty()).then(|| {
            format!(
                "These files hold verdicts that are not used: {unread}. --verdicts takes one file \
                 or folder, and may be repeated."
            )
        }));
    }

    fn check_conditions(&self, log: &Log) -> Result<()> {
        let conditions = &self.hints.conditions;
        match (0..conditions.len()).find(|at| !log.met_conditions.contains(at)) {
            Some(at) => Err(Error::Usage(format!("--where {}: no row matches", conditions[at]))),
            None => Ok(()),
        }
    }
}

/// What pandas and R call the column of row numbers, once a table has been saved and read again.
fn is_index(name: &str) -> bool {
    let number =
        ["unnamed:_", "__index_level_", "..."].iter().find_map(|start| name.strip_prefix(start));
    number.is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()))
}
