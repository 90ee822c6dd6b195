//! Run folders: writing them, reading them back, and the questions that they can answer.
//! `docs/run-folder.md` describes the files.

pub(crate) mod changes;
pub(crate) mod compare;
pub(crate) mod destination;
pub(crate) mod manifest;
pub(crate) mod show;
pub(crate) mod verify;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::manifest::{FORMAT, FORMAT_VERSION, Manifest};
use crate::arena::examples::Example;
use crate::arena::judge::Grounds;
use crate::arena::leaderboard::Leaderboard;
use crate::error::{Error, Result};
use crate::input::{ReadContext, read_answers, read_verdicts};
use crate::ranking::align::align;
use crate::record::{AnswerSet, Index, Verdict, VerdictSet, Winner};
use crate::store::files::{read_json, read_versioned};

const MANIFEST: &str = "manifest.json";
const LEADERBOARD: &str = "leaderboard.json";
const VERDICTS: &str = "verdicts.jsonl";
const UNSCORED: &str = "unscored.jsonl";
const FEATURES: &str = "features.jsonl";
/// These two hold the user's text, and are left out on request.
const TEXTS: &str = "texts.jsonl";
const EXAMPLES: &str = "examples.json";
pub(crate) const REPORT: &str = "report.html";
pub(crate) const MARKDOWN: &str = "leaderboard.md";
pub(crate) const CSV: &str = "leaderboard.csv";

const DATA_FILES: [&str; 7] =
    [MANIFEST, LEADERBOARD, VERDICTS, UNSCORED, FEATURES, TEXTS, EXAMPLES];

/// A line of `verdicts.jsonl`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct VerdictRow {
    pub query_id: String,
    pub language: String,
    pub model_a: String,
    pub model_b: String,
    pub winner: Winner,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p_a: Option<f64>,
    pub judge: String,
    #[serde(flatten)]
    pub grounds: Grounds,
}

/// A finished run, read from its folder.
pub(crate) struct Run {
    pub folder: PathBuf,
    pub manifest: Manifest,
    pub leaderboard: Leaderboard,
}

fn read_manifest(folder: &Path) -> Result<Manifest> {
    read_versioned(&folder.join(MANIFEST), FORMAT, FORMAT_VERSION)
}

impl Run {
    pub fn open(folder: &Path) -> Result<Self> {
        if !folder.join(MANIFEST).exists() {
            return Err(Error::input(
                folder,
                None,
                format!("this is not a run folder: it has no {MANIFEST}"),
            ));
        }
        let manifest = read_manifest(folder)?;
        if !manifest.complete {
            return Err(Error::input(
                folder,
                None,
                "the run was stopped while saving; run its arena command again",
            ));
        }
        Ok(Self {
            folder: folder.to_owned(),
            manifest,
            leaderboard: read_json(&folder.join(LEADERBOARD))?,
        })
    }

    fn verdict_set(&self) -> Result<VerdictSet> {
        read_verdicts(&[self.folder.join(VERDICTS)], None, &ReadContext::default())
    }

    /// Its verdicts on the systems and queries of `index`.
    pub fn verdicts(&self, index: &Index) -> Result<Vec<Verdict>> {
        Ok(align(&self.verdict_set()?, index, &self.folder.join(VERDICTS))?.0.verdicts)
    }

    /// `None` for a run that kept no text.
    pub fn answers(&self) -> Result<Option<AnswerSet>> {
        let path = self.folder.join(TEXTS);
        path.exists().then(|| read_answers(&[path], None, &ReadContext::default())).transpose()
    }

    pub fn examples(&self) -> Result<Vec<Example>> {
        let path = self.folder.join(EXAMPLES);
        if path.exists() { read_json(&path) } else { Ok(Vec::new()) }
    }

    /// Whether writing to `path` would destroy part of the run.
    pub fn owns(&self, path: &Path) -> bool {
        let target = path.canonicalize().ok();
        target.is_some()
            && DATA_FILES.iter().any(|name| self.folder.join(name).canonicalize().ok() == target)
    }
}
