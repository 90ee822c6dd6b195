//! `dikast score`: one model, row by row.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::input::{self, InputArgs};
use super::judge_args::JudgeArgs;
use super::output;
use super::runtime::{ModelArgs, RuntimeArgs};
use crate::error::{Error, Result};
use crate::input::{Row, read_rows};
use crate::outcome::Outcome;
use crate::record::Passage;
use crate::score::{
    BothOrders, ChoiceInput, Implicit, JudgeInput, JudgeOptions, Model, RatingInput, RatingOptions,
    RerankOptions, RewardInput, RewardOptions, Task,
};
use crate::store::files::joined;

/// Rows scored at a time, which bounds the memory that their tokens take.
const ROWS_AT_A_TIME: usize = 16_384;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dikast score nli pairs.jsonl --model mdeberta-v3-base-xnli")]
pub(super) struct Args {
    /// What to score, and the fields of a row
    task: Task,
    /// A file or a folder of rows; - is standard input
    file: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
    /// The output to read, by name or index, where a classifier has several
    #[arg(long)]
    label: Option<String>,
    /// Measure a language model's implicit (DPO) reward against the model that it was tuned from
    #[arg(long, value_name = "M")]
    reference_model: Option<String>,
    /// How the response's log-probabilities make a reward, with no reference model [default: mean]
    #[arg(long)]
    implicit: Option<Implicit>,
    /// The seed for sampling
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Exit with 1 if more than this share of the rows goes unscored
    #[arg(long, value_name = "SHARE", default_value_t = 0.5)]
    max_unscored: f64,
    /// Print one JSON document with the rows, the model's hashes and the work done
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    prompt: JudgeArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

/// Scores a range of the rows that were read.
type Scorer = Box<dyn Fn(&Model, std::ops::Range<usize>) -> Result<Vec<Outcome<Value>>>>;

/// Parses every row now, so that bad input is found before any model loads.
fn scorer<R: DeserializeOwned + 'static, T: Serialize>(
    rows: &[Row],
    score: impl Fn(&Model, &[(R, Vec<Passage>)]) -> Result<Vec<Outcome<T>>> + 'static,
) -> Result<Scorer> {
    scorer_parsing(rows, Row::parse, score)
}

fn scorer_parsing<R: 'static, T: Serialize>(
    rows: &[Row],
    parse: impl Fn(&Row) -> Result<R>,
    score: impl Fn(&Model, &[(R, Vec<Passage>)]) -> Result<Vec<Outcome<T>>> + 'static,
) -> Result<Scorer> {
    let parsed: Vec<_> =
        rows.iter().map(|row| Ok((parse(row)?, row.passages()?))).collect::<Result<_>>()?;
    Ok(Box::new(move |model, range| {
        Ok(score(model, &parsed[range])?
            .into_iter()
            .map(|outcome| outcome.map(|value| json!(value)))
            .collect())
    }))
}

macro_rules! row_layouts {
    ($($name:ident { $($field:ident: $kind:ty),* })*) => { $(#[derive(Deserialize)] struct $name { $($field: $kind),* })* };
}

row_layouts! {
    JudgeRow { query: String, answer_a: String, answer_b: String }
    RewardRow { response: String }
    RerankRow { query: String, passage: String }
    NliRow { premise: String, hypothesis: String }
    FluencyRow { text: String }
    ChoiceRow { prompt: String, choices: Vec<String> }
    RateRow { query: String, answer: String, reference: Option<String> }
}

fn each<'a, R, I>(
    rows: &'a [(R, Vec<Passage>)],
    input: impl Fn(&'a R, &'a [Passage]) -> I,
) -> Vec<I> {
    rows.iter().map(|(row, passages)| input(row, passages)).collect()
}

impl Args {
    /// A flag that the task would ignore is an error.
    fn check_flags(&self, prompt: &JudgeOptions) -> Result<()> {
        use Task::{Judge, Rate, Rerank, Reward};
        let flags: [(&str, bool, &[Task]); 8] = [
            ("--label", self.label.is_some(), &[Reward, Rerank]),
            ("--reference-model", self.reference_model.is_some(), &[Reward]),
            ("--implicit", self.implicit.is_some(), &[Reward]),
            ("--rubric", prompt.rubric.is_some(), &[Judge, Rate]),
            ("--template", prompt.template.is_some(), &[Judge, Rate, Rerank]),
            ("--reasoning", prompt.reasoning.is_some(), &[Judge]),
            ("--max-new-tokens", prompt.max_new_tokens.is_some(), &[Judge]),
            ("--temperature", prompt.temperature.is_some(), &[Judge]),
        ];
        if let Some((flag, ..)) =
            flags.iter().find(|(_, given, tasks)| *given && !tasks.contains(&self.task))
        {
            return Err(Error::Usage(format!(
                "{flag} does not apply to the task {}",
                format!("{:?}", self.task).to_lowercase()
            )));
        }
        if !(0.0..=1.0).contains(&self.max_unscored) {
            return Err(Error::Usage("--max-unscored must be from 0 to 1".into()));
        }
        Ok(())
    }

    fn scorer(&self, rows: &[Row]) -> Result<Scorer> {
        let prompt = JudgeOptions { seed: self.seed, ..self.prompt.options()? };
        self.check_flags(&prompt)?;
        let label = self.label.clone();
        match self.task {
            Task::Judge => scorer(rows, move |model, rows| {
                let inputs = each(rows, |JudgeRow { query, answer_a, answer_b }, passages| {
                    JudgeInput { query, answer_a, answer_b, passages }
                });
                let row = |orders: BothOrders| {
                    joined([json!({"p_a": orders.p_a(), "winner": orders.winner()}), json!(orders)])
                };
                Ok(model
                    .judge(&inputs, &prompt)?
                    .into_iter()
                    .map(|outcome| outcome.map(row))
                    .collect())
            }),
            Task::Reward => {
                let options = RewardOptions { label, implicit: self.implicit, clip: None };
                let parse = |row: &Row| Ok((row.conversation()?, row.parse()?));
                scorer_parsing(rows, parse, move |model, rows| {
                    model.reward(
                        &each(rows, |((earlier, prompt), RewardRow { response }), passages| {
                            RewardInput { earlier, prompt, response, passages }
                        }),
                        &options,
                    )
                })
            }
            Task::Rerank => {
                let options = RerankOptions { label, template: prompt.template };
                scorer(rows, move |model, rows| {
                    model.rerank_with(
                        &each(rows, |row: &RerankRow, _| (&*row.query, &*row.passage)),
                        &options,
                    )
                })
            }
            Task::Nli => scorer(rows, |model, rows| {
                model.nli(&each(rows, |row: &NliRow, _| (&*row.premise, &*row.hypothesis)))
            }),
            Task::Fluency => scorer(rows, |model, rows| {
                model.fluency(&each(rows, |row: &FluencyRow, _| &*row.text))
            }),
            Task::Choice => {
                for row in rows {
                    let ChoiceRow { choices, .. } = row.parse()?;
                    if choices.is_empty() || choices.iter().any(String::is_empty) {
                        return Err(
                            row.error("`choices` must hold at least one choice, and no empty one")
                        );
                    }
                }
                scorer(rows, |model, rows| {
                    model.choice(&each(rows, |ChoiceRow { prompt, choices }, _| ChoiceInput {
                        prompt,
                        choices,
                    }))
                })
            }
            Task::Rate => {
                let options = RatingOptions { rubric: prompt.rubric, template: prompt.template };
                scorer(rows, move |model, rows| {
                    let inputs = each(rows, |RateRow { query, answer, reference }, passages| {
                        RatingInput { query, answer, reference: reference.as_deref(), passages }
                    });
                    model.rate(&inputs, &options)
                })
            }
        }
    }
}

fn row_out(row: &Row, outcome: Outcome<Value>) -> Value {
    let mut fields: Map<String, Value> =
        row.get("id").map(|id| ("id".to_owned(), id.clone())).into_iter().collect();
    match outcome {
        Outcome::Scored { value, cut_tokens } => {
            match value {
                Value::Object(own) => fields.extend(own),
                Value::Array(_) => fields.extend([("probabilities".to_owned(), value)]),
                _ => fields.extend([("score".to_owned(), value)]),
            }
            fields.extend((cut_tokens > 0).then(|| ("cut_tokens".to_owned(), cut_tokens.into())));
        }
        Outcome::Unscored(reason) => fields.extend([("unscored".to_owned(), reason.into())]),
    }
    fields.into()
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    args.runtime.set_threads()?;
    let reading = args.input.reading();
    let rows = read_rows(&args.file, &reading)?;
    let score = args.scorer(&rows)?;
    input::finish(&reading)?;
    let runtime = args.runtime.start()?;
    let model = runtime.open_against(&args.model.name(), args.reference_model.as_deref())?;
    score(&model, 0..0)?;
    if args.task == Task::Reward && model.is_language_model() {
        output::note(&format!(
            "{} has no reward head, so these are implicit rewards from its log-probabilities",
            args.model.name()
        ));
    }

    let (mut kept, mut cut, mut reasons) = (Vec::new(), 0, BTreeMap::<String, usize>::new());
    for first in (0..rows.len()).step_by(ROWS_AT_A_TIME) {
        let outcomes = score(&model, first..rows.len().min(first + ROWS_AT_A_TIME))?;
        for outcome in &outcomes {
            match outcome {
                Outcome::Scored { cut_tokens, .. } => cut += usize::from(*cut_tokens > 0),
                Outcome::Unscored(reason) => *reasons.entry(reason.clone()).or_default() += 1,
            }
        }
        let lines = rows[first..].iter().zip(outcomes).map(|(row, outcome)| row_out(row, outcome));
        if args.json {
            kept.extend(lines);
        } else {
            output::print(&lines.map(|line| line.to_string()).collect::<Vec<_>>().join("\n"))?;
        }
    }

    let (total, unscored) = (rows.len(), reasons.values().sum::<usize>());
    let mut warnings = runtime.warnings();
    warnings.extend(
        (cut > 0)
            .then(|| format!("{cut} of {total} rows were cut to {} tokens", model.info().context)),
    );
    warnings.extend(
        reasons
            .iter()
            .map(|(reason, count)| format!("{count} of {total} rows went unscored: {reason}")),
    );
    warnings.iter().for_each(|warning| output::warn(warning));
    if args.json {
        output::print_json(&json!({
            "rows": kept, "unscored": unscored, "cut": cut, "warnings": warnings,
            "model": model.info(), "runtime": runtime.info(), "work": runtime.work(),
            "model_seconds": runtime.model_time().as_secs_f64(),
        }))?;
    }
    if unscored as f64 > args.max_unscored * total as f64 {
        return Err(Error::Run(format!(
            "{unscored} of {total} rows went unscored, more than --max-unscored {} allows",
            args.max_unscored
        )));
    }
    Ok(ExitCode::SUCCESS)
}
