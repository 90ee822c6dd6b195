//! What a run knows of each answer. The explorer shows it, for the arena and for grades alike.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::write::TextRow;
use super::{DETAILS, TEXTS, texts};
use crate::error::Result;
use crate::features::sentences::SentenceSupport;
use crate::record::{Answer, AnswerSet, Index, Query, SliceValues};
use crate::store::files::{json_lines, read_json_lines};
use crate::store::{Staging, locate};

/// By name, a value for each answer.
pub(crate) type Measures = BTreeMap<String, Vec<Option<f64>>>;
/// An answer as a job's own file has it: its query, its system, its measures, and why any of
/// those went unscored.
pub(crate) type Listed = (Query, String, BTreeMap<String, Option<f64>>, BTreeMap<String, String>);

#[derive(Default)]
pub(crate) struct Details {
    /// Unless it `has_text`, only the answers' queries and systems count.
    pub set: AnswerSet,
    pub has_text: bool,
    pub measures: Measures,
    /// These have an entry for each answer.
    pub sentences: Vec<Vec<SentenceSupport>>,
    pub slices: Vec<SliceValues>,
    /// By the answer's place and then by the measure, the reason.
    pub unscored: BTreeMap<usize, BTreeMap<String, String>>,
}

/// A line of `details.jsonl`.
#[derive(Serialize, Deserialize)]
struct Row {
    query_id: String,
    language: String,
    system: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    measures: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    slices: SliceValues,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sentences: Vec<SentenceSupport>,
}

impl Details {
    /// Leaves out the measures that the job's own file has `listed`.
    pub fn write(&self, listed: impl Fn(&str) -> bool, files: &Staging) -> Result<()> {
        let set = &self.set;
        let own = Vec::from_iter(self.measures.iter().filter(|(name, _)| !listed(name)));
        let row = |(at, answer): (usize, &Answer)| Row {
            query_id: set.query_of(answer).id.clone(),
            language: set.query_of(answer).language.clone(),
            system: set.index.systems[answer.system].clone(),
            measures: own
                .iter()
                .filter_map(|&(name, all)| Some((name.clone(), all[at]?)))
                .collect(),
            slices: self.slices[at].clone(),
            sentences: self.sentences[at].clone(),
        };
        files.write(DETAILS, json_lines(set.answers.iter().enumerate().map(row)))?;
        let rows = set.answers.iter().map(|answer| TextRow::new(set, answer));
        if self.has_text { files.write(TEXTS, json_lines(rows)) } else { Ok(()) }
    }

    /// `listed` is in the order of the answers, as is `details.jsonl`. Earlier folders lack that.
    pub fn read(folder: &Path, listed: Vec<Listed>, with_text: bool) -> Result<Self> {
        let index = Index {
            systems: Vec::from_iter(BTreeSet::from_iter(listed.iter().map(|it| it.1.clone()))),
            queries: Vec::from_iter(BTreeSet::from_iter(listed.iter().map(|it| it.0.clone()))),
        };
        let answer = |(query, system, ..): &Listed| {
            let (query, system) = (index.queries.binary_search(query).ok()?, index.system(system)?);
            Some(Answer { query, system, ..Answer::default() })
        };
        let (answers, count) = (listed.iter().filter_map(answer).collect(), listed.len());
        let mut details = Self {
            set: AnswerSet { index, answers },
            sentences: vec![Vec::new(); count],
            slices: vec![SliceValues::new(); count],
            ..Self::default()
        };
        let mut enter = |at: usize, name: String, value| {
            details.measures.entry(name).or_insert_with(|| vec![None; count])[at] = value;
        };
        for (at, (_, _, measures, unscored)) in listed.into_iter().enumerate() {
            measures.into_iter().for_each(|(name, value)| enter(at, name, value));
            details.unscored.extend((!unscored.is_empty()).then_some((at, unscored)));
        }
        let rows = locate(folder, DETAILS).map(|path| read_json_lines::<Row>(&path)).transpose()?;
        for (at, row) in rows.into_iter().flatten().take(count).enumerate() {
            row.measures.into_iter().for_each(|(name, value)| enter(at, name, Some(value)));
            (details.slices[at], details.sentences[at]) = (row.slices, row.sentences);
        }
        if let Some(written) = with_text.then(|| texts(folder)).transpose()?.flatten() {
            details.has_text = true;
            let AnswerSet { index, answers } = written;
            for answer in answers {
                let (query, system) = (&index.queries[answer.query], &index.systems[answer.system]);
                if let Some(at) = details.set.find_named(query, system) {
                    let Answer { query, system, .. } = details.set.answers[at];
                    details.set.answers[at] = Answer { query, system, ..answer };
                }
            }
        }
        Ok(details)
    }

    pub fn value(&self, measure: &str, answer: usize) -> Option<f64> {
        self.measures.get(measure)?[answer]
    }
}
