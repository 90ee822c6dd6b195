//! The records that users supply, after reading and checking.

pub(crate) mod article;
mod exchange;
mod preference;
mod slices;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::exchange::{Conversation, Exchange, Message, OwnedExchange, transcript};
pub(crate) use self::preference::{Pick, Prediction, Preference, RowKey};
pub(crate) use self::slices::{
    BySlice, LANGUAGE, SliceValues, Slices, each_slice, map_slices, shared_values, split_languages,
};
use crate::error::{Error, Result, listed};

/// A retrieved passage. An answer cites it as `[id]`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Passage {
    pub id: String,
    pub text: String,
    /// A relevance label, where the data has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relevant: Option<bool>,
}

/// Which of two answers is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Winner {
    ModelA,
    ModelB,
    Tie,
}

impl Winner {
    /// With A and B exchanged.
    pub fn swapped(self) -> Self {
        Self::favoured_by(1.0 - self.score())
    }

    /// The side that a probability for A favours.
    pub fn favoured_by(p_a: f64) -> Self {
        match p_a {
            p if p > 0.5 => Self::ModelA,
            p if p < 0.5 => Self::ModelB,
            _ => Self::Tie,
        }
    }

    /// A's share of the win.
    pub fn score(self) -> f64 {
        match self {
            Self::ModelA => 1.0,
            Self::ModelB => 0.0,
            Self::Tie => 0.5,
        }
    }
}

/// The code for a language that is not stated.
pub(crate) const UNKNOWN_LANGUAGE: &str = "und";

/// A query is known by its id and language together, since data sets often number each
/// language's queries from 1.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Query {
    /// Empty for verdicts that name no query.
    pub id: String,
    pub language: String,
}

impl Query {
    /// The language without its region or script.
    pub fn base_language(&self) -> &str {
        self.language.split('-').next().unwrap_or_default()
    }
}

/// The id of one of several parts of a query: `what` is `sample` or `pair`.
pub(crate) fn part_id(id: &str, what: &str, part: usize) -> String {
    format!("{id} ({what} {part})")
}

/// `id` without the ending of a [`part_id`]. The parts of a query are resampled together.
pub(crate) fn cluster_id(mut id: &str) -> &str {
    for ending in [" (pair ", " (sample "] {
        let parts = id.strip_suffix(')').and_then(|id| id.rsplit_once(ending));
        id = parts.filter(|(_, part)| part.parse::<usize>().is_ok()).map_or(id, |(id, _)| id);
    }
    id
}

/// The systems and queries that answers and verdicts refer to by index. Both lists are sorted, so
/// the order of a file's rows never matters.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Index {
    pub systems: Vec<String>,
    pub queries: Vec<Query>,
}

impl Index {
    pub fn system(&self, name: &str) -> Option<usize> {
        self.systems.binary_search_by(|system| system.as_str().cmp(name)).ok()
    }

    /// The system that `flag` names.
    pub fn named_system(&self, flag: &str, name: &str) -> Result<usize> {
        self.system(name.trim()).ok_or_else(|| {
            let known = listed(self.systems.iter());
            Error::Usage(format!("{flag}: there is no system `{name}`; the systems are {known}"))
        })
    }

    /// The languages of the queries, sorted.
    pub fn languages(&self) -> std::collections::BTreeSet<&str> {
        self.queries.iter().map(|query| query.language.as_str()).collect()
    }

    pub fn has_languages(&self) -> bool {
        self.queries.iter().any(|query| query.language != UNKNOWN_LANGUAGE)
    }
}

/// A row's other columns, under their canonical names.
pub(crate) type Meta = serde_json::Map<String, serde_json::Value>;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Answer {
    pub query: usize,
    pub system: usize,
    /// The text of the query. In a conversation, it is the user's last turn.
    pub question: Arc<str>,
    pub text: String,
    pub reference: Option<Arc<str>>,
    /// Shared between answers that retrieved the same.
    pub passages: Arc<[Passage]>,
    pub conversation: Arc<Conversation>,
    /// Whether the passages answer the query, where the data say.
    pub answerable: Option<bool>,
    pub meta: Meta,
}

impl Answer {
    /// In characters, without surrounding space.
    pub fn length(&self) -> usize {
        self.text.trim().chars().count()
    }

    /// The turns before the answer, if there are any besides the question. A log's last reply is
    /// read as the answer, so the answer follows any step that could be taken for it.
    pub fn messages(&self) -> Option<Vec<Message>> {
        let mut turns = self.conversation.around(&self.question);
        let ends_in_reply = turns.last().is_some_and(|turn| turn.role == "assistant");
        turns.extend(ends_in_reply.then(|| Message::new("assistant", &self.text)));
        (turns.len() > 1).then_some(turns)
    }

    pub fn exchange(&self) -> Exchange<'_> {
        Exchange {
            conversation: &self.conversation,
            passages: &self.passages,
            reference: self.reference.as_deref(),
            ..Exchange::new(&self.question, &self.text)
        }
    }

    pub fn to_exchange(&self) -> OwnedExchange {
        OwnedExchange {
            conversation: Conversation::clone(&self.conversation),
            question: self.question.to_string(),
            answer: self.text.clone(),
            passages: Arc::clone(&self.passages),
            reference: self.reference.as_deref().map(Into::into),
            rubric: None,
        }
    }
}

/// Answers sorted by query and then by system, at most one for each.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct AnswerSet {
    pub index: Index,
    pub answers: Vec<Answer>,
}

impl AnswerSet {
    /// The index of a system's answer to a query.
    pub fn find(&self, query: usize, system: usize) -> Option<usize> {
        self.answers.binary_search_by_key(&(query, system), |a| (a.query, a.system)).ok()
    }

    /// The same, by their names.
    pub fn find_named(&self, query: &Query, system: &str) -> Option<usize> {
        self.find(self.index.queries.binary_search(query).ok()?, self.index.system(system)?)
    }

    /// The indices of the answers to a query.
    pub fn answering(&self, query: usize) -> std::ops::Range<usize> {
        let first_of = |query| self.answers.partition_point(|answer| answer.query < query);
        first_of(query)..first_of(query + 1)
    }

    pub fn has_passages(&self) -> bool {
        self.answers.iter().any(|answer| !answer.passages.is_empty())
    }

    pub fn has_references(&self) -> bool {
        self.answers.iter().any(|answer| answer.reference.is_some())
    }

    /// A warning, for a `reader` that sees only each question and its answer.
    pub fn unseen_turns(&self, reader: &str) -> Option<String> {
        let count = self.answers.iter().filter(|answer| !answer.conversation.is_empty()).count();
        (count > 0).then(|| {
            format!(
                "{count} answers have a system prompt, earlier turns or tool calls, which {reader} \
                 does not read."
            )
        })
    }

    pub fn query_of(&self, answer: &Answer) -> &Query {
        &self.index.queries[answer.query]
    }
}

/// A comparison of two systems' answers to one query. Statistics need no `Detail`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Verdict<Detail = ()> {
    pub query: usize,
    pub a: usize,
    pub b: usize,
    pub winner: Winner,
    /// The probability that A is better, a tie counting half.
    pub p_a: Option<f64>,
    /// What the judge's decision rests on.
    pub detail: Detail,
}

impl<Detail> Verdict<Detail> {
    pub fn with_detail<Other>(&self, detail: Other) -> Verdict<Other> {
        let Self { query, a, b, winner, p_a, .. } = *self;
        Verdict { query, a, b, winner, p_a, detail }
    }

    /// A's share of the win.
    pub fn score(&self) -> f64 {
        self.p_a.unwrap_or(self.winner.score())
    }

    /// The one order in which verdicts are kept.
    pub fn order(&self, other: &Self) -> std::cmp::Ordering {
        let key = |v: &Self| (v.query, v.a, v.b, v.winner as u8);
        key(self).cmp(&key(other)).then(self.score().total_cmp(&other.score()))
    }
}

/// Verdicts in [`Verdict::order`].
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct VerdictSet {
    pub index: Index,
    pub verdicts: Vec<Verdict>,
    /// Rows that record a failure to judge.
    pub unscored: usize,
    pub judges: Judges,
    /// For the fields of `--by`, each in the same order.
    pub slices: Slices<Verdict>,
}

/// Each judge that rows name, as `field=name`, with the systems that it judged.
pub(crate) type Judges = BTreeMap<String, BTreeSet<String>>;
