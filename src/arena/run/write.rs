//! Writes a run's data files.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::records::Records;
use super::{
    CRITERION_VERDICTS, EXAMPLES, FEATURES, LABEL_VERDICTS, LEADERBOARD, SECOND_VERDICTS, UNSCORED,
    VERDICTS, VerdictRow,
};
use crate::arena::Report;
use crate::arena::judge::VerdictDetail;
use crate::error::Result;
use crate::features::Features;
use crate::record::{Answer, AnswerSet, Message, Meta, Passage, Verdict};
use crate::store::Staging;
use crate::store::files::{json, json_lines};

pub(crate) fn data_files(report: &Report, files: &Staging) -> Result<()> {
    let Report { leaderboard, records, features, examples, .. } = report;
    let Records { details, judged, losses, labels } = records;
    let (set, keep_text) = (&details.set, details.has_text);
    let row = |verdict| verdict_row(set, verdict, &leaderboard.judge.name, keep_text);
    files.write(LEADERBOARD, json(leaderboard))?;
    let rows = judged.detailed.iter().zip(losses).map(|(it, &loss)| VerdictRow { loss, ..row(it) });
    files.write(VERDICTS, json_lines(rows))?;
    files.write(UNSCORED, json_lines(&judged.undecided))?;
    if !labels.is_empty() {
        let row = |label| verdict_row(set, label, "labels", keep_text);
        files.write(LABEL_VERDICTS, json_lines(labels.iter().map(row)))?;
    }
    if let Some(second) = &leaderboard.second_judge {
        let row = |verdict| verdict_row(set, verdict, &second.judge.name, keep_text);
        files.write(SECOND_VERDICTS, json_lines(judged.second.iter().map(row)))?;
    }
    if !judged.by_criterion.is_empty() {
        let rows = judged.by_criterion.iter().flat_map(|(name, verdicts)| {
            verdicts
                .iter()
                .map(move |verdict| VerdictRow { criterion: Some(name.clone()), ..row(verdict) })
        });
        files.write(CRITERION_VERDICTS, json_lines(rows))?;
    }
    files.write(FEATURES, json_lines(feature_rows(set, features)))?;
    details.write(|name| features.0.keys().any(|feature| feature.name() == name), files)?;
    if keep_text { files.write(EXAMPLES, json(examples)) } else { Ok(()) }
}

fn verdict_row(
    set: &AnswerSet,
    verdict: &Verdict<VerdictDetail>,
    judge: &str,
    keep_text: bool,
) -> VerdictRow {
    let (query, mut detail) = (&set.index.queries[verdict.query], verdict.detail.clone());
    if !keep_text {
        detail.drop_replies();
    }
    VerdictRow {
        query_id: query.id.clone(),
        language: query.language.clone(),
        model_a: set.index.systems[verdict.a].clone(),
        model_b: set.index.systems[verdict.b].clone(),
        winner: verdict.winner,
        p_a: verdict.p_a,
        judge: judge.to_owned(),
        criterion: None,
        loss: None,
        detail,
    }
}

fn feature_rows<'a>(
    set: &'a AnswerSet,
    features: &'a Features,
) -> impl Iterator<Item = Map<String, Value>> + 'a {
    let names: Vec<_> = features.0.keys().map(|feature| feature.name()).collect();
    set.answers.iter().enumerate().map(move |(index, answer)| {
        let query = set.query_of(answer);
        let keys = [
            ("query_id", &query.id),
            ("language", &query.language),
            ("system", &set.index.systems[answer.system]),
        ];
        let values = features.0.values().map(|column| json!(column[index]));
        let values = names.iter().cloned().zip(values);
        keys.into_iter().map(|(key, value)| (key.to_owned(), json!(value))).chain(values).collect()
    })
}

/// An answer in the layout that `arena` reads.
#[derive(Serialize)]
pub(super) struct TextRow<'a> {
    query_id: &'a str,
    language: &'a str,
    query: &'a str,
    system: &'a str,
    answer: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reference: Option<&'a str>,
    passages: &'a [Passage],
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<Vec<Message>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    answerable: Option<bool>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    meta: &'a Meta,
}

impl<'a> TextRow<'a> {
    pub fn new(set: &'a AnswerSet, answer: &'a Answer) -> Self {
        let query = set.query_of(answer);
        Self {
            query_id: &query.id,
            language: &query.language,
            query: &answer.question,
            system: &set.index.systems[answer.system],
            answer: &answer.text,
            reference: answer.reference.as_deref(),
            passages: &answer.passages,
            messages: answer.messages(),
            answerable: answer.answerable,
            meta: &answer.meta,
        }
    }
}
