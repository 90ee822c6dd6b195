//! Which of a file's fields were read, and what was noticed in its rows, so that nothing is
//! dropped in silence.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::context::ReadSummary;
use crate::error::Error;

/// Beside texts that a model reads, leaving one of these out is likely to change a score.
const BEAR_ON_SCORES: &str = "chat_history checklist citations context contexts conversation \
    conversations criteria documents expected_output ground_truth history image images input \
    instruction instructions label messages multi_responses passage_ids passages reference \
    references retrieved_context retrieved_contexts rubric rubrics system_prompt tools \
    tools_called winner";

/// Shared by the rows of one file.
#[derive(Debug, Default)]
pub(super) struct FileUsage(Mutex<Usage>);

#[derive(Debug, Default)]
pub(super) struct Usage {
    /// The fields that had a value in some row.
    pub given: BTreeSet<String>,
    pub read: BTreeSet<String>,
    /// The file holds texts for a model, and not just verdicts or scores.
    pub holds_texts: bool,
    /// By whether it is a warning, and its words: the first line, and how often it came.
    pub remarks: BTreeMap<(bool, &'static str), (usize, usize)>,
}

impl FileUsage {
    pub fn lock(&self) -> MutexGuard<'_, Usage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Adds `name` without copying it, in the usual case that it is there.
pub(super) fn insert(names: &mut BTreeSet<String>, name: &str) {
    if !names.contains(name) {
        names.insert(name.to_owned());
    }
}

/// Gives each remark once, and names each field that nothing read and that `is_used` denies.
pub(super) fn summarise(
    files: &BTreeMap<Arc<Path>, Arc<FileUsage>>,
    is_used: impl Fn(&str) -> bool,
    summary: &mut ReadSummary,
) {
    let (mut remarks, mut unused) = (BTreeMap::new(), BTreeMap::<String, bool>::new());
    for (path, usage) in files {
        let usage = usage.lock();
        for (&remark, &(line, count)) in &usage.remarks {
            remarks.entry(remark).or_insert((path, line, 0)).2 += count;
        }
        // A file of which nothing was read has been named already.
        let unread = usage.given.difference(&usage.read).filter(|_| !usage.read.is_empty());
        for name in unread.filter(|name| !is_used(name)) {
            let bears = usage.holds_texts && BEAR_ON_SCORES.split(' ').any(|known| known == name);
            *unused.entry(name.clone()).or_default() |= bears;
        }
    }
    for ((is_warning, what), (path, line, count)) in remarks {
        let remark = Error::input(path, Some(line), format!("{what} (rows like this: {count})"));
        if is_warning { &mut summary.warnings } else { &mut summary.notes }
            .push(remark.to_string());
    }
    let named = |bearing: bool| {
        let names = unused.iter().filter(|&(_, &bears)| bears == bearing);
        let names = Vec::from_iter(names.map(|(name, _)| format!("`{name}`")));
        (!names.is_empty()).then(|| names.join(", "))
    };
    summary.notes.extend(named(false).map(|names| format!("Fields that no score uses: {names}.")));
    summary.warnings.extend(named(true).map(|names| {
        format!(
            "These fields could bear on a score, and are not used: {names}. If one stands for a \
             field of ours, name it with --map."
        )
    }));
}
