//! A local model answers queries from passages: as a system to rank, or as a teacher.

pub(crate) mod teacher;

use std::collections::{BTreeMap, HashMap};

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, listed};
use crate::input::{
    ReadContext, ReadOptions, Row, as_queries, language_code, language_name, read_rows,
};
use crate::job::{Context, Failures, Finished, ModelUsage};
use crate::store::Output;
use crate::store::files::{json_lines, write_whole};

use crate::record::{Message, Meta, Passage, UNKNOWN_LANGUAGE, transcript};
use crate::score::{AnswerInput, AnswerOptions, Model, Runtime, Written};

/// Queries answered at a time, which bounds the memory that their tokens take.
const QUERIES_AT_A_TIME: usize = 8192;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Product {
    /// Answers from all of a query's passages, as records that `arena` reads
    Answers,
    /// A teacher's sound answers from the relevant passages, with distractors added, for `tune lora`
    TrainingData,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub product: Product,
    pub queries: PathBuf,
    pub passages: Vec<PathBuf>,
    pub hints: ReadOptions,
    /// Of queries that state none.
    pub language: Option<String>,
    pub model: String,
    /// The name in the records, if not the model's.
    pub system: Option<String>,
    pub distractors: Option<usize>,
    pub options: AnswerOptions,
    pub max_unscored: f64,
}

#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub counts: Counts,
    /// Absent where they went to a file.
    pub rows: Option<Vec<Record>>,
    #[serde(flatten)]
    usage: ModelUsage,
}

/// A query, in the fields of an answer record.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Query {
    query_id: String,
    #[serde(skip_serializing_if = "is_unknown")]
    language: String,
    query: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    reference: Option<String>,
    passages: Vec<Passage>,
    /// The turns up to the query, if there are any before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    messages: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    answerable: Option<bool>,
    #[serde(skip_serializing_if = "Meta::is_empty")]
    meta: Meta,
}

fn is_unknown(language: &str) -> bool {
    language == UNKNOWN_LANGUAGE
}

#[derive(Serialize)]
pub(crate) struct Record {
    system: String,
    answer: String,
    /// The limit on new tokens ended the answer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unfinished: bool,
    #[serde(flatten)]
    query: Query,
}

#[derive(Default, Serialize)]
pub(crate) struct Counts {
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
fn read_queries(rows: &[Row], language: Option<&str>) -> Result<Vec<Query>> {
    let (mut queries, mut places) = (Vec::<Query>::new(), HashMap::new());
    for row in rows {
        let stated: Option<String> = row.field("language")?;
        // A tool's steps, after the query, belong to the system that took them.
        let mut messages: Vec<Message> = row.field("messages")?.unwrap_or_default();
        while messages.pop_if(|turn| turn.role != "user").is_some() {}
        messages.truncate(if messages.len() > 1 { usize::MAX } else { 0 });
        let query = Query {
            query_id: row.name("query_id")?,
            language: language_code(stated.as_deref().or(language).unwrap_or_default()),
            query: row.name("query")?,
            reference: row.field("reference")?,
            passages: row.passages()?,
            messages,
            answerable: row.field("answerable")?,
            meta: row.meta(),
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
    counts: &mut Counts,
) -> Result<Vec<Option<Written>>> {
    let mut outcomes = model.answer(&[], options)?;
    runtime.in_parts(asked.chunks(QUERIES_AT_A_TIME).collect(), |part| {
        let names: Vec<_> = part.iter().map(|(query, _)| language_name(&query.language)).collect();
        let logs = Vec::from_iter(part.iter().map(|(query, _)| transcript(&query.messages)));
        let inputs = part.iter().zip(&names).zip(&logs).map(|(((query, passages), name), log)| {
            AnswerInput {
                query: if log.is_empty() { &query.query } else { log },
                passages,
                language: name.as_deref(),
            }
        });
        model.answer(&Vec::from_iter(inputs), options).map(|answers| outcomes.extend(answers))
    })?;

    let mut failures = Failures::default();
    asked
        .iter()
        .zip(&outcomes)
        .for_each(|((query, _), outcome)| failures.record(outcome, &query.query_id));
    let Failures { unscored, cut, reasons, .. } = failures;
    counts.unscored = unscored;
    counts.warnings.extend(runtime.warnings());
    counts
        .warnings
        .extend((cut > 0).then(|| format!("{cut} prompts were cut to the limit on tokens.")));
    counts.warnings.extend(reasons.iter().map(|(reason, ids)| {
        let (count, ids) = (ids.len(), listed(ids.iter()));
        format!("{count} queries have no answer, because {reason}: {ids}.")
    }));
    Ok(outcomes.iter().map(|outcome| outcome.value().cloned()).collect())
}

/// An answer record for each query. An answer that never ended is kept, as the system's own fault.
fn answers(
    models: (&Runtime, &Model),
    queries: &[Query],
    system: &str,
    options: &AnswerOptions,
) -> Result<(Vec<Record>, Counts)> {
    let mut counts = Counts { queries: queries.len(), ..Counts::default() };
    let asked: Vec<_> = queries.iter().map(|query| (query, query.passages.as_slice())).collect();
    let written = answer(models, &asked, options, &mut counts)?.into_iter().zip(queries);
    let record = |(written, query): (Option<Written>, &Query)| {
        let Written { text: answer, finished } = written?;
        Some(Record { system: system.into(), answer, unfinished: !finished, query: query.clone() })
    };
    let records: Vec<_> = written.filter_map(record).collect();
    let unfinished = records.iter().filter(|record| record.unfinished).count();
    counts.warnings.extend((unfinished > 0).then(|| {
        format!("{unfinished} answers were cut off by --max-new-tokens {}.", options.max_new_tokens)
    }));
    counts.written = records.len();
    Ok((records, counts))
}

/// Writes the records to `output`, or else returns them.
pub(crate) fn run(
    settings: Settings,
    output: Option<&Output>,
    context: &Context,
) -> Result<Finished<Report>> {
    let Settings { product, distractors, ref options, max_unscored, .. } = settings;
    if distractors.is_some() && product == Product::Answers {
        return Err(Error::Usage("--distractors applies only to training-data".into()));
    }
    let reading = ReadContext::new(settings.hints, Vec::new(), settings.passages);
    let rows = as_queries(read_rows(&settings.queries, &reading)?, &reading)?;
    let mut queries = read_queries(&rows, settings.language.as_deref())?;
    context.warn(&context.finish_reading(&reading)?);
    output.map(Output::check_as_file).transpose()?;

    let runtime = context.runtime()?;
    let model = runtime.open(&settings.model)?;
    let system = settings.system.as_ref().unwrap_or(&settings.model);
    let (records, counts) = match product {
        Product::Answers => answers((runtime, &model), &queries, system, options)?,
        Product::TrainingData => {
            teacher::add_distractors(&mut queries, distractors, options.seed);
            teacher::training_data((runtime, &model), &queries, system, options)?
        }
    };
    let is_empty = records.is_empty();
    if let Some(output) = output.filter(|_| !is_empty) {
        let _guard = context.options.cancellation.guard();
        write_whole(&output.path, json_lines(&records))?;
    }
    let failures = Failures::of(counts.unscored, counts.queries);
    let excess = Failures::excess([(failures, "queries have no answer".into())], max_unscored);
    let report =
        Report { counts, rows: output.is_none().then_some(records), usage: context.usage(&model)? };
    let mut finished = Finished::new(report, excess, max_unscored);
    if is_empty {
        finished.error = Some(Error::Run("no answer is left to write".into()));
    }
    Ok(finished)
}
