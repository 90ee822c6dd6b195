//! What every verifier is asked, and what it answers.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::record::article::{Article, EvidenceRef};

/// Does `basis` support `claim`?
pub(crate) struct Question<'a> {
    /// An index into the articles.
    pub article: usize,
    pub claim: &'a str,
    /// The sentence that holds this mention of the claim; `None` stands for all its mentions.
    pub sentence: Option<usize>,
    pub basis: &'a EvidenceRef,
}

pub(crate) trait Verifier {
    /// Whether it can judge this [kind](EvidenceRef::kind) of evidence at all.
    fn covers(&self, _kind: &str) -> bool {
        true
    }

    /// A check for each question. All come at once, so that each source is read once.
    fn verify(&self, articles: &[Article], questions: &[Question<'_>]) -> Result<Vec<Check>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Channel {
    Text,
    Speech,
    Frames,
    Label,
}

/// Probabilities from text and from media are not on one scale, so each has its own threshold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Medium {
    Text,
    Media,
}

/// One claim against one piece of evidence.
#[derive(Debug, Clone, Default)]
pub(crate) struct Check {
    pub supported: bool,
    /// The best of the channels that could be read.
    pub best: Option<Finding>,
    /// Why some or all of the evidence went unread.
    pub failure: Option<String>,
    /// Set where a model gave the probability.
    pub medium: Option<Medium>,
    /// No label judges it, and it was taken to be unsupported.
    pub unlabelled: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Finding {
    pub probability: f64,
    pub channel: Channel,
    /// The words that were read, or those of them closest to the claim if they were many.
    pub passage: Option<String>,
}

impl Check {
    pub fn failed(reason: &str) -> Self {
        Self { failure: Some(reason.to_owned()), ..Self::default() }
    }

    pub fn probability(&self) -> Option<f64> {
        self.best.as_ref().map(|finding| finding.probability)
    }

    /// Support from one channel stands even if another failed.
    pub fn verdict(&self) -> Result<bool, String> {
        self.failure.clone().filter(|_| !self.supported).map_or(Ok(self.supported), Err)
    }
}

/// The text that `basis` stands for, unless that is sources.
pub(crate) fn text_of<'a>(article: &'a Article, basis: &'a EvidenceRef) -> Option<Cow<'a, str>> {
    // Claims seldom end in a stop, and would run into each other.
    let lines = |texts: Vec<&str>| {
        let stop = |text: &str| if text.ends_with(char::is_alphanumeric) { "." } else { "" };
        texts.into_iter().map(|text| format!("{text}{}", stop(text))).collect::<Vec<_>>().join("\n")
    };
    Some(match basis {
        EvidenceRef::Sources(_) => return None,
        EvidenceRef::Reference => {
            article.reference.as_ref().map_or("", |reference| &reference.text).into()
        }
        EvidenceRef::Prediction => article.text.as_str().into(),
        EvidenceRef::Text(text) => text.into(),
        EvidenceRef::Proxy(id) => {
            let attested = article.facts().iter().filter(|fact| fact.sources.contains(id));
            lines(attested.map(|fact| &*fact.claim.text).collect()).into()
        }
        EvidenceRef::Citing(id) => {
            let citing = article.statements.iter().filter(|statement| statement.cites.contains(id));
            lines(citing.map(|statement| &*statement.text).collect()).into()
        }
    })
}

/// Such evidence supports nothing, and no verifier is asked about it.
pub(super) fn is_blank(article: &Article, basis: &EvidenceRef) -> bool {
    text_of(article, basis).is_some_and(|text| text.trim().is_empty())
}
