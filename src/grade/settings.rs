//! What a grading run is asked to do.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::features::scorers::Role;
use crate::input::ReadOptions;

/// The files that a run reads.
#[derive(Debug, Clone, Default)]
pub(crate) struct Files {
    pub answers: Vec<PathBuf>,
    pub criteria: Option<PathBuf>,
    pub labels: Vec<PathBuf>,
    pub queries: Vec<PathBuf>,
    pub passages: Vec<PathBuf>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    #[serde(skip)]
    pub files: Files,
    pub preset: String,
    /// The caveats of the preset's reranker.
    #[serde(skip)]
    pub notes: Vec<String>,
    /// A language model as the judge, or else an NLI model and a reranker.
    pub models: BTreeMap<Role, String>,
    /// The criteria to grade. If there are none, all that the data allow.
    pub only: Vec<String>,
    /// The columns by whose values the means are also given.
    pub by: Vec<String>,
    /// Of answers that state none.
    pub language: Option<String>,
    #[serde(default, skip_serializing_if = "ReadOptions::is_empty")]
    pub hints: ReadOptions,
    pub probes: usize,
    pub seed: u64,
    /// Keep the user's text out of the folder.
    #[serde(default)]
    pub no_text: bool,
    #[serde(default)]
    pub max_unscored: f64,
}

impl Settings {
    pub(super) fn has_judge(&self) -> bool {
        self.models.contains_key(&Role::Judge)
    }
}
