//! What a user says about a command's files, and what reading them has shown.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Condition, Mapping, Row};
use crate::error::{Error, Result};

/// The flags that bear on how files are read. Results record them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReadOptions {
    pub map: Vec<Mapping>,
    pub conditions: Vec<Condition>,
    pub sheet: Option<String>,
    /// For the files that name no system: one name for all, or one for each.
    pub systems: Vec<String>,
}

impl ReadOptions {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Serves all the files of one command. The default reads them as they are.
#[derive(Debug, Default)]
pub(crate) struct ReadContext {
    pub hints: ReadOptions,
    /// Files that are joined to the answers, and supply what those lack.
    pub queries: Vec<PathBuf>,
    pub passages: Vec<PathBuf>,
    log: RefCell<Log>,
}

#[derive(Debug, Default)]
struct Log {
    used_mappings: HashSet<usize>,
    met_conditions: HashSet<usize>,
    met_workbook: bool,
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
        Self { hints, queries, passages, log: RefCell::default() }
    }

    pub fn has_joined_files(&self) -> bool {
        !self.queries.is_empty() || !self.passages.is_empty()
    }

    /// The row with its mapped fields, unless a condition leaves it out. Of several mappings for
    /// one field, the first that fits the row counts.
    pub(super) fn admit(&self, mut row: Row) -> Option<Row> {
        let mut log = self.log.borrow_mut();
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
        self.log.borrow_mut().met_workbook = true;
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

    pub(super) fn warn(&self, warning: String) {
        self.log.borrow_mut().warnings.push(warning);
    }

    /// Call it when every file is read. An option that matched nothing is an error.
    pub fn finish(&self) -> Result<ReadSummary> {
        let (hints, mut log) = (&self.hints, self.log.take());
        let (names, files) = (hints.systems.len(), log.nameless.len());
        if let Some(idle) = (0..hints.map.len()).find(|at| !log.used_mappings.contains(at)) {
            return Err(Error::Usage(format!("--map {}: no file has that field", hints.map[idle])));
        }
        self.check_conditions(&log)?;
        if hints.sheet.is_some() && !log.met_workbook {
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
        Ok(ReadSummary { notes: read.chain(log.notes).collect(), warnings: log.warnings })
    }

    /// For a reader that has found no record, since a condition may be the cause.
    pub(super) fn blame_conditions(&self) -> Result<()> {
        self.check_conditions(&self.log.borrow())
    }

    fn check_conditions(&self, log: &Log) -> Result<()> {
        let conditions = &self.hints.conditions;
        match (0..conditions.len()).find(|at| !log.met_conditions.contains(at)) {
            Some(at) => Err(Error::Usage(format!("--where {}: no row matches", conditions[at]))),
            None => Ok(()),
        }
    }
}
