//! What a claims run is asked to do.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{naming, usage};
use crate::error::Result;
use crate::input::ReadOptions;
use crate::media::Sampling;
use crate::record::article::Article;
use crate::score::Pooling;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Against {
    /// The reference article and its claims; no source is opened
    Reference,
    /// The sources themselves
    Collection,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Metric {
    #[value(alias = "infof1")]
    Info,
    #[value(alias = "citef1")]
    Cite,
    Rouge,
    Bertscore,
    Alce,
    Argue,
    Ragas,
}

/// How a verifier reads a text.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reading {
    /// Only the sentences closest to the claim
    Search,
    /// All of it, in overlapping windows if it is long
    Whole,
}

/// What a claim earns that the labels do not judge.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unlabelled {
    /// It goes unscored
    Skip,
    /// It counts against the system, as in the MiRAGE paper
    Unsupported,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RougeWords {
    /// Runs of a-z and 0-9, as in rouge-score
    Ascii,
    /// Words of any script
    Unicode,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Files {
    pub predictions: Vec<PathBuf>,
    pub references: Option<PathBuf>,
    pub media: Option<PathBuf>,
    pub weights: Option<PathBuf>,
    pub labels: Vec<PathBuf>,
    pub calibrate: Vec<PathBuf>,
    pub calibration: Option<PathBuf>,
    pub queries: Vec<PathBuf>,
    pub passages: Vec<PathBuf>,
}

/// Which scores are wanted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub metrics: BTreeSet<Metric>,
    pub against: Against,
    /// A claim that an article repeats counts once in InfoP too.
    pub distinct_claims: bool,
}

impl Scope {
    pub fn has(&self, metric: Metric) -> bool {
        self.metrics.contains(&metric)
    }

    pub fn verifies(&self) -> bool {
        self.metrics.iter().any(|metric| ![Metric::Rouge, Metric::Bertscore].contains(metric))
    }

    /// Whether the verifier has to find out which sources attest the reference's claims.
    pub fn must_attest(&self, article: &Article) -> bool {
        (self.has(Metric::Cite) || self.has(Metric::Argue))
            && article.reference.as_ref().is_some_and(|reference| !reference.attested)
    }
}

/// The models that the user named.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ModelNames {
    pub verifier: Option<String>,
    pub vision: Option<String>,
    pub speech: Option<String>,
    pub decomposer: Option<String>,
    pub writer: Option<String>,
    pub embedder: Option<String>,
    pub bertscore: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub files: Files,
    #[serde(flatten)]
    pub scope: Scope,
    /// Of articles that state none.
    pub language: String,
    #[serde(default, skip_serializing_if = "ReadOptions::is_empty")]
    pub hints: ReadOptions,
    pub models: ModelNames,
    /// The manifest has only its hash.
    pub template: Option<String>,
    pub reading: Option<Reading>,
    pub sampling: Sampling,
    /// Where no calibration gives one.
    pub threshold: f64,
    pub unlabelled: Unlabelled,
    pub rouge_words: RougeWords,
    pub bertscore_layer: Option<usize>,
    pub pooling: Option<Pooling>,
    pub bootstrap: usize,
    pub seed: u64,
    /// Keep the user's text out of the folder.
    #[serde(default)]
    pub no_text: bool,
    pub max_unscored: f64,
}

impl Settings {
    /// Refuses scores for which no article has the material.
    pub(super) fn check(&self, articles: &[Article], warnings: &mut Vec<String>) -> Result<()> {
        let scope = &self.scope;
        let central = scope.has(Metric::Info) || scope.has(Metric::Cite);
        let needs_reference = (central && scope.against == Against::Reference)
            || scope.has(Metric::Rouge)
            || scope.has(Metric::Bertscore);
        if needs_reference && articles.iter().all(|article| article.reference.is_none()) {
            return usage(
                "there is no reference; give --references or a `reference` field, or score precision alone with --against collection",
            );
        }
        let lacks_sources = |article: &&Article| article.relevant.is_empty();
        if central && scope.against == Against::Collection {
            if articles.iter().all(|article| lacks_sources(&article)) {
                return usage(
                    "--against collection needs sources: `videos` in the references, or `passages`",
                );
            }
            let topics = articles.iter().filter(lacks_sources).map(|article| &article.topic);
            warnings.extend(naming("Topics with no relevant source", topics));
        }
        let unreferenced = articles.iter().filter(|article| article.reference.is_none());
        warnings.extend(naming(
            "Topics with no reference, and so with no recall or F1",
            unreferenced.map(|article| &article.topic),
        ));
        Ok(())
    }
}
