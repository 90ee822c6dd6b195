//! Articles and references, as claim-level scores see them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::Passage;

/// Where a claim's wording came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Supplied,
    Model,
    /// A whole sentence stands as one claim.
    Sentence,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Claim {
    pub text: String,
    pub weight: f64,
    pub origin: Origin,
}

impl Claim {
    pub fn new(text: &str, origin: Origin) -> Self {
        Self { text: text.to_owned(), weight: 1.0, origin }
    }
}

/// A sentence of an article. Its claims inherit its citations.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Statement {
    pub text: String,
    /// The ids of distinct sources.
    pub cites: Vec<String>,
    /// Cited ids that match no source.
    pub dangling: Vec<String>,
    pub claims: Vec<Claim>,
}

impl Statement {
    /// A sentence that is its own claim.
    pub fn whole(text: String, cites: Vec<String>) -> Self {
        Self { claims: vec![Claim::new(&text, Origin::Sentence)], text, cites, dangling: vec![] }
    }
}

/// A claim of the reference.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Fact {
    pub claim: Claim,
    /// The ids of the sources that attest it.
    pub sources: Vec<String>,
    /// How they attest it, such as `audio`.
    pub modalities: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Reference {
    pub text: String,
    pub facts: Vec<Fact>,
    /// Whether it is known which sources attest each fact.
    pub attested: bool,
}

/// What one system wrote on one topic, and what that is checked against.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Article {
    pub system: String,
    pub topic: String,
    pub language: String,
    pub query: Option<String>,
    /// Without citation marks.
    pub text: String,
    /// With them, where that differs.
    pub written: Option<String>,
    pub statements: Vec<Statement>,
    pub reference: Option<Reference>,
    /// The ids of the topic's relevant sources.
    pub relevant: Vec<String>,
    /// The ids of the sources that the system was given, relevant or not.
    pub given: Vec<String>,
    /// The sources whose text came with the records.
    pub passages: Arc<[Passage]>,
}

impl Article {
    pub fn as_written(&self) -> &str {
        self.written.as_ref().unwrap_or(&self.text)
    }

    pub fn facts(&self) -> &[Fact] {
        self.reference.as_ref().map_or(&[], |reference| &reference.facts)
    }

    pub fn passage(&self, id: &str) -> Option<&str> {
        self.passages.iter().find(|passage| passage.id == id).map(|passage| &*passage.text)
    }

    pub fn cited(&self) -> BTreeSet<&String> {
        self.statements.iter().flat_map(|statement| &statement.cites).collect()
    }
}

/// What a claim is checked against.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum EvidenceRef {
    Reference,
    Prediction,
    /// These sources, taken together.
    Sources(Vec<String>),
    /// The reference's claims that this source attests.
    Proxy(String),
    /// The article's sentences that cite this source.
    Citing(String),
    /// A text that came with a label.
    Text(String),
}

impl EvidenceRef {
    pub fn source(id: &str) -> Self {
        Self::Sources(vec![id.to_owned()])
    }

    /// Its name in label files and in results.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Reference => "reference",
            Self::Prediction => "prediction",
            Self::Sources(_) => "source",
            Self::Proxy(_) => "proxy",
            Self::Citing(_) => "citing",
            Self::Text(_) => "text",
        }
    }

    pub fn source_ids(&self) -> &[String] {
        match self {
            Self::Sources(ids) => ids,
            Self::Proxy(id) | Self::Citing(id) => std::slice::from_ref(id),
            Self::Reference | Self::Prediction | Self::Text(_) => &[],
        }
    }
}

/// A recorded judgement of whether some evidence supports a claim.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Label {
    /// An index into the articles.
    pub article: usize,
    pub claim: String,
    /// Which mention of the claim was judged, where that is known.
    pub sentence: Option<usize>,
    pub basis: EvidenceRef,
    /// `None` where the judgement was left blank.
    pub supported: Option<bool>,
}
