//! Run folders: writing them, reading them back, and the questions that they can answer.
//! `docs/run-folder.md` describes the files.

pub(crate) mod changes;
pub(crate) mod compare;
pub(crate) mod details;
pub(crate) mod manifest;
pub(crate) mod records;
pub(crate) mod show;
pub(crate) mod verification;
pub(crate) mod verify;
pub(crate) mod write;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::manifest::{ArenaManifest, ArenaRun};
use crate::arena::judge::VerdictDetail;
use crate::arena::leaderboard::Leaderboard;
use crate::arena::settings::Settings;
use crate::arena::why::Loss;
use crate::error::{Error, Result};
use crate::input::{ReadContext, ReadOptions, read_answers, read_verdicts};
use crate::ranking::align::align;
use crate::record::{AnswerSet, Index, Verdict, VerdictSet, Winner};
use crate::store::files::read_json;
use crate::store::{RunKind, locate};

const LEADERBOARD: &str = "leaderboard.json";
pub(super) const VERDICTS: &str = "verdicts.jsonl";
/// These three exist only for human labels, for a second judge, and for criteria.
const LABEL_VERDICTS: &str = "label-verdicts.jsonl";
const SECOND_VERDICTS: &str = "second-verdicts.jsonl";
const CRITERION_VERDICTS: &str = "criterion-verdicts.jsonl";
const UNSCORED: &str = "unscored.jsonl";
const FEATURES: &str = "features.jsonl";
pub(crate) const DETAILS: &str = "details.jsonl";
/// These two hold the user's text, and are left out on request.
pub(crate) const TEXTS: &str = "texts.jsonl";
pub(crate) const EXAMPLES: &str = "examples.json";

pub(crate) const MARKDOWN: &str = "leaderboard.md";
pub(crate) const CSV: &str = "leaderboard.csv";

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub criterion: Option<String>,
    /// How the loser lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<Loss>,
    #[serde(flatten)]
    pub detail: VerdictDetail,
}

impl VerdictRow {
    /// The same verdict, told from the other system's side.
    fn swap_sides(&mut self) {
        std::mem::swap(&mut self.model_a, &mut self.model_b);
        (self.winner, self.p_a) = (self.winner.swapped(), self.p_a.map(|p_a| 1.0 - p_a));
        self.detail.swap_sides();
    }
}

/// A finished run, whose files are as they were saved.
pub(crate) struct Run {
    pub folder: PathBuf,
    pub manifest: ArenaManifest,
    pub leaderboard: Leaderboard,
}

/// Where to read a file that every run has.
pub(crate) fn required(folder: &Path, name: &str) -> Result<PathBuf> {
    locate(folder, name).ok_or_else(|| Error::file(folder, format!("{name} is missing")))
}

/// A run's answers, if it kept its text.
pub(crate) fn texts(folder: &Path) -> Result<Option<AnswerSet>> {
    let read = |path| read_answers(&[path], None, &ReadContext::stored());
    locate(folder, TEXTS).map(read).transpose()
}

pub(super) fn leaderboard(folder: &Path) -> Result<Leaderboard> {
    read_json(&required(folder, LEADERBOARD)?)
}

/// The verdicts in one of a folder's files, or only those on a `criterion`.
fn verdict_set(folder: &Path, file: &str, criterion: Option<&str>) -> Result<VerdictSet> {
    let conditions = criterion
        .map(|name| format!("criterion={name}").parse())
        .transpose()
        .map_err(Error::Usage)?;
    let hints = ReadOptions { conditions: Vec::from_iter(conditions), ..ReadOptions::default() };
    read_verdicts(
        &[required(folder, file)?],
        None,
        &ReadContext::new(hints, Vec::new(), Vec::new()),
    )
}

/// The main ones, on the systems and queries of `index`.
pub(super) fn verdicts(folder: &Path, index: &Index) -> Result<Vec<Verdict>> {
    Ok(align(&verdict_set(folder, VERDICTS, None)?, index, &folder.join(VERDICTS))?.0.verdicts)
}

impl Run {
    pub fn open(folder: &Path) -> Result<Self> {
        let manifest = ArenaManifest::open(folder)?;
        ArenaRun::DATA_FILES.iter().try_for_each(|name| manifest.check_file(folder, name))?;
        let (mut leaderboard, settings) = (leaderboard(folder)?, manifest.settings_as(folder)?);
        let Settings { hints, .. } = settings;
        leaderboard.restore_caveats(&hints);
        Ok(Self { folder: folder.to_owned(), manifest, leaderboard })
    }

    /// `None` for a run that kept no text.
    pub fn answers(&self) -> Result<Option<AnswerSet>> {
        texts(&self.folder)
    }
}
