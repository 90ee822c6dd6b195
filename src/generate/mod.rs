//! A local model answers queries from passages: as a system to rank, or as a teacher.

pub(crate) mod teacher;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::error::Result;
use crate::input::{Row, language_code, language_name};
use crate::outcome::Outcome;
use crate::record::{Passage, UNKNOWN_LANGUAGE};
use crate::score::{AnswerInput, AnswerOptions, Model, Runtime, Written};

/// Queries answered at a time, which bounds the memory that their tokens take.
const QUERIES_AT_A_TIME: usize = 8192;

/// A query, in the fields of an answer record.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Query {
    query_id: String,
    #[serde(skip_serializing_if = "is_unknown")]
    language: String,
    query: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    reference: Option<String>,
    passages: Vec<Passage>,
}

fn is_unknown(language: &str) -> bool {
    language == UNKNOWN_LANGUAGE
}

#[derive(Serialize)]
pub(crate) struct Record<'a> {
    system: &'a str,
    answer: String,
    /// The limit on new tokens ended the answer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unfinished: bool,
    #[serde(flatten)]
    query: &'a Query,
}

#[derive(Default, Serialize)]
pub(crate) struct Tally {
    pub queries: usize,
    pub written: usize,
    /// Queries that the model failed on.
    pub unscored: usize,
    /// Answers that are unfit to learn from, by reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped: BTreeMap<teacher::Flaw, usize>,
    pub warnings: Vec<String>,
}

/// Each query once. A file of answers will do, if its systems were given the same passages.
pub(crate) fn read_queries(rows: &[Row], language: Option<&str>) -> Result<Vec<Query>> {
    let (mut queries, mut places) = (Vec::<Query>::new(), HashMap::new());
    for row in rows {
        let stated: Option<String> = row.field("language")?;
        let query = Query {
            query_id: row.name("query_id")?,
            language: language_code(stated.as_deref().or(language).unwrap_or_default()),
            query: row.name("query")?,
            reference: row.field("reference")?,
            passages: row.passages()?,
        };
        let key = (query.query_id.clone(), query.language.clone());
        let &mut (place, line) = places.entry(key).or_insert((queries.len(), row.place().1));
        match queries.get(place) {
            None => queries.push(query),
            Some(first) if first.query == query.query && first.passages == query.passages => {}
            Some(_) => {
                return Err(row.error(format!(
                    "query `{}` has another text or other passages on line {line}; keep one row for each query",
                    query.query_id
                )));
            }
        }
    }
    Ok(queries)
}

/// The model's answer to each query from the passages beside it, or `None` where it failed.
fn answer(
    (runtime, model): (&Runtime, &Model),
    asked: &[(&Query, &[Passage])],
    options: &AnswerOptions,
    tally: &mut Tally,
) -> Result<Vec<Option<Written>>> {
    let mut outcomes = model.answer(&[], options)?;
    runtime.in_parts(asked.chunks(QUERIES_AT_A_TIME).collect(), |part| {
        let names: Vec<_> = part.iter().map(|(query, _)| language_name(&query.language)).collect();
        let inputs = part.iter().zip(&names).map(|((own, passages), name)| AnswerInput {
            query: &own.query,
            passages,
            language: name.as_deref(),
        });
        model.answer(&Vec::from_iter(inputs), options).map(|answers| outcomes.extend(answers))
    })?;

    let (mut failed, mut cut) = (BTreeMap::<&str, Vec<&str>>::new(), 0);
    for ((query, _), outcome) in asked.iter().zip(&outcomes) {
        match outcome {
            Outcome::Scored { cut_tokens, .. } => cut += usize::from(*cut_tokens > 0),
            Outcome::Unscored(reason) => failed.entry(reason).or_default().push(&query.query_id),
        }
    }
    tally.warnings.extend(runtime.warnings());
    tally
        .warnings
        .extend((cut > 0).then(|| format!("{cut} prompts were cut to the limit on tokens.")));
    for (reason, ids) in failed {
        tally.unscored += ids.len();
        tally.warnings.push(format!(
            "{} queries have no answer, because {reason}: {}.",
            ids.len(),
            crate::error::listed(ids)
        ));
    }
    Ok(outcomes.iter().map(|outcome| outcome.value().cloned()).collect())
}

/// An answer record for each query. An answer that never ended is kept, as the system's own fault.
pub(crate) fn answers<'a>(
    models: (&Runtime, &Model),
    queries: &'a [Query],
    system: &'a str,
    options: &AnswerOptions,
) -> Result<(Vec<Record<'a>>, Tally)> {
    let mut tally = Tally { queries: queries.len(), ..Tally::default() };
    let asked: Vec<_> = queries.iter().map(|query| (query, query.passages.as_slice())).collect();
    let written = answer(models, &asked, options, &mut tally)?.into_iter().zip(queries);
    let record = |(own, query): (Option<Written>, _)| {
        own.map(|own| Record { system, answer: own.text, unfinished: !own.finished, query })
    };
    let records: Vec<_> = written.filter_map(record).collect();
    let unfinished = records.iter().filter(|record| record.unfinished).count();
    tally.warnings.extend((unfinished > 0).then(|| {
        format!("{unfinished} answers were cut off by --max-new-tokens {}.", options.max_new_tokens)
    }));
    tally.written = records.len();
    Ok((records, tally))
}
