//! What a run is asked to do.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::export::Export;
use super::schedule::Pairing;
use crate::error::{Error, Result};
use crate::features::scorers::Role;
use crate::features::{Feature, Selection};
use crate::input::{ReadContext, ReadOptions};
use crate::ranking::ratings::FitOptions;
use crate::score::JudgeOptions;
use crate::surrogate::Rows;

pub(crate) const EVIDENCE: &str = "evidence";
pub(crate) const GROUNDING: &str = "grounding";
pub(crate) const LONGEST: &str = "longest";
/// The judge's name when verdicts come from files.
pub(crate) const RECORDED: &str = "recorded";

/// The files that a run reads.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Files {
    pub answers: Vec<PathBuf>,
    pub verdicts: Vec<PathBuf>,
    pub labels: Vec<PathBuf>,
    pub queries: Vec<PathBuf>,
    pub passages: Vec<PathBuf>,
    pub criteria: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SecondJudging {
    pub name: String,
    /// Of the judged queries.
    pub share: f64,
}

/// The fields that have a default may be absent from a manifest's `settings`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    #[serde(default)]
    pub files: Files,
    pub preset: String,
    /// The preset's caveats.
    #[serde(default)]
    pub notes: Vec<String>,
    /// A model, [`EVIDENCE`], [`GROUNDING`], [`LONGEST`] or [`RECORDED`].
    pub judge: String,
    /// The other members, if the judge is the first of a jury.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jury: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_judge: Option<SecondJudging>,
    #[serde(default)]
    pub judge_options: JudgeOptions,
    /// A language model rates each answer alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pointwise: bool,
    /// The models behind the features.
    pub models: BTreeMap<Role, String>,
    pub features: Selection,
    /// Of answers that state none.
    pub language: Option<String>,
    #[serde(default, skip_serializing_if = "ReadOptions::is_empty")]
    pub hints: ReadOptions,
    /// The fields by whose values there are also boards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<String>,
    pub reference_system: Option<String>,
    /// Systems that are left to the forest.
    pub predict: Vec<String>,
    pub judge_queries: Option<usize>,
    pub pairs: Option<Pairing>,
    pub budget: Option<usize>,
    pub probes: usize,
    pub forest: Rows,
    /// Also run MIRAGE-Bench's test of the forest, holding out these systems or else random ones.
    pub paper: Option<Vec<String>>,
    pub method: FitOptions,
    /// An earlier run, whose pairs are kept and whose board is compared with this one's.
    #[serde(default)]
    pub since: Option<PathBuf>,
    /// Keep the user's text out of the folder.
    #[serde(default)]
    pub no_text: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub export: Vec<Export>,
    #[serde(default)]
    pub max_unscored: f64,
}

impl Settings {
    pub(super) fn read_context(&self) -> ReadContext {
        ReadContext::new(
            self.hints.clone(),
            self.files.queries.clone(),
            self.files.passages.clone(),
        )
        .sliced_by(&self.by)
    }

    pub(super) fn selected_features(&self) -> Result<BTreeSet<Feature>> {
        let has_model =
            |feature: &Feature| feature.role().is_none_or(|role| self.models.contains_key(&role));
        if let Some(feature) = self.features.named.iter().find(|feature| !has_model(feature)) {
            return Err(Error::Usage(format!(
                "the feature `{}` needs a model that the {} preset lacks; name one with --rater-model",
                feature.name(),
                self.preset
            )));
        }
        let Selection { all, text, named } = &self.features;
        // With another judge, `all` stays as it was, so that earlier runs keep their forests.
        let has_evidence = self.jury.iter().chain([&self.judge]).any(|name| name == EVIDENCE);
        let is_judges = |f: &Feature| *f == Feature::EvidenceSupport && has_evidence;
        let wanted = |f: &Feature| {
            (*all && has_model(f) && (!f.is_opt_in() || is_judges(f)))
                || (*text && f.role().is_none())
                || named.contains(f)
        };
        Ok(Feature::value_variants().iter().copied().filter(wanted).collect())
    }
}
