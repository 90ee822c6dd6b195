//! The `score` job: one model, row by row.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::input::{ReadContext, ReadOptions, Row, Shown, read_rows};
use crate::job::{Context, Failures, Finished, ModelUsage};
use crate::outcome::Outcome;
use crate::record::OwnedExchange;
use crate::score::{
    BothOrders, ChoiceInput, DecideInput, Implicit, JudgeOptions, Model, Question, RatingOptions,
    RerankOptions, RewardOptions, Task,
};
use crate::store::files::joined;

/// Rows scored at a time, which bounds the memory that their tokens take.
const ROWS_AT_A_TIME: usize = 16_384;

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub task: Task,
    pub file: PathBuf,
    pub hints: ReadOptions,
    pub model: String,
    pub label: Option<String>,
    pub reference_model: Option<String>,
    pub implicit: Option<Implicit>,
    pub prompt: JudgeOptions,
    pub max_unscored: f64,
}

#[derive(Serialize)]
pub(crate) struct Report {
    /// Those that the caller did not take as they came.
    rows: Vec<Value>,
    unscored: usize,
    cut: usize,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    usage: ModelUsage,
}

/// Scores a range of the rows that were read.
type Scorer = Box<dyn Fn(&Model, std::ops::Range<usize>) -> Result<Vec<Outcome<Value>>>>;

/// Parses every row now, so that bad input is found before any model loads.
fn scorer<R: DeserializeOwned + 'static, T: Serialize>(
    rows: &[Row],
    score: impl Fn(&Model, &[R]) -> Result<Vec<Outcome<T>>> + 'static,
) -> Result<Scorer> {
    scorer_parsing(rows, Row::parse, score)
}

fn scorer_parsing<R: 'static, T: Serialize>(
    rows: &[Row],
    parse: impl Fn(&Row) -> Result<R>,
    score: impl Fn(&Model, &[R]) -> Result<Vec<Outcome<T>>> + 'static,
) -> Result<Scorer> {
    let parsed: Vec<_> = rows.iter().map(parse).collect::<Result<_>>()?;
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
    RerankRow { query: String, passage: String }
    NliRow { premise: String, hypothesis: String }
    FluencyRow { text: String }
    ChoiceRow { prompt: String, choices: Vec<String> }
    DecideRow { questions: Map<String, Value>, assets: Option<Map<String, Value>> }
}

fn state_and_questions(row: &Row) -> Result<(Value, Vec<Question>)> {
    let state = row.get("state").ok_or_else(|| row.missing("state"))?;
    let DecideRow { questions, assets } = row.parse()?;
    if questions.is_empty() {
        return Err(row.error("`questions` must hold at least one question"));
    } else if assets.is_some_and(|assets| !assets.is_empty()) {
        return Err(row.error("`assets` (images) are not supported"));
    }
    let parsed = questions.iter().map(|(name, question)| Question::parse(name, question));
    Ok((state.clone(), parsed.collect::<Result<_, _>>().map_err(|cause| row.error(cause))?))
}

fn each<'a, R, I>(rows: &'a [R], input: impl Fn(&'a R) -> I) -> Vec<I> {
    rows.iter().map(input).collect()
}

impl Settings {
    /// A flag that the task would ignore is an error.
    fn check_flags(&self, prompt: &JudgeOptions) -> Result<()> {
        use Task::{Decide, Judge, Rate, Rerank, Reward};
        let flags: [(&str, bool, &[Task]); 9] = [
            ("--label", self.label.is_some(), &[Reward, Rerank]),
            ("--reference-model", self.reference_model.is_some(), &[Reward]),
            ("--implicit", self.implicit.is_some(), &[Reward]),
            ("--rubric", prompt.rubric.is_some(), &[Judge, Rate]),
            ("--template", prompt.template.is_some(), &[Judge, Rate, Rerank, Decide]),
            ("--show-reference", prompt.show_reference, &[Judge]),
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

        Ok(())
    }

    fn scorer(&self, rows: &[Row], reading: &ReadContext) -> Result<Scorer> {
        let prompt = self.prompt.clone();
        self.check_flags(&prompt)?;
        let label = self.label.clone();
        match self.task {
            Task::Judge => {
                let shown = Shown { rubric: true, reference: prompt.shows_reference() };
                let side = |row: &Row, field| {
                    row.exchange([&["query", "prompt"], &[field]], shown, reading)
                };
                let parse = |row: &Row| Ok([side(row, "answer_a")?, side(row, "answer_b")?]);
                prompt.check_references(rows.iter().any(|row| row.has("reference")))?;
                scorer_parsing(rows, parse, move |model, rows| {
                    let pairs = each(rows, |pair| pair.each_ref().map(OwnedExchange::borrowed));
                    let row = |orders: BothOrders| {
                        joined([
                            json!({"p_a": orders.p_a(), "winner": orders.winner()}),
                            json!(orders),
                        ])
                    };
                    let outcomes = model.judge(&pairs, &prompt)?.into_iter();
                    Ok(outcomes.map(|outcome| outcome.map(row)).collect())
                })
            }
            Task::Reward => {
                let options = RewardOptions { label, implicit: self.implicit, clip: None };
                let fields = [&["prompt", "query"], &["response", "completion", "answer"][..]];
                let parse = |row: &Row| row.exchange(fields, Shown::default(), reading);
                scorer_parsing(rows, parse, move |model, rows| {
                    model.reward(&each(rows, OwnedExchange::borrowed), &options)
                })
            }
            Task::Rerank => {
                let options = RerankOptions { label, template: prompt.template };
                scorer(rows, move |model, rows| {
                    model.rerank_with(
                        &each(rows, |row: &RerankRow| (&*row.query, &*row.passage)),
                        &options,
                    )
                })
            }
            Task::Nli => scorer(rows, |model, rows| {
                model.nli(&each(rows, |row: &NliRow| (&*row.premise, &*row.hypothesis)))
            }),
            Task::Fluency => scorer(rows, |model, rows| {
                model.fluency(&each(rows, |row: &FluencyRow| &*row.text))
            }),
            Task::Choice => {
                for row in rows {
                    let ChoiceRow { choices, .. } = row.parse()?;
                    if choices.len() == 1
                        && row.get("choices").is_some_and(|one| *one == choices[0])
                    {
                        return Err(row.error("`choices` is one text; write it as a list"));
                    } else if choices.is_empty() || choices.iter().any(String::is_empty) {
                        return Err(
                            row.error("`choices` must hold at least one choice, and no empty one")
                        );
                    }
                }
                scorer(rows, |model, rows| {
                    model.choice(&each(rows, |ChoiceRow { prompt, choices }| ChoiceInput {
                        prompt,
                        choices,
                    }))
                })
            }
            Task::Rate => {
                let options = RatingOptions { rubric: prompt.rubric, template: prompt.template };
                let fields = [&["query", "prompt"], &["answer", "response", "completion"][..]];
                let shown = Shown { rubric: true, reference: true };
                scorer_parsing(
                    rows,
                    |row| row.exchange(fields, shown, reading),
                    move |model, rows| model.rate(&each(rows, OwnedExchange::borrowed), &options),
                )
            }
            Task::Decide => scorer_parsing(rows, state_and_questions, move |model, rows| {
                let inputs = each(rows, |(state, questions)| DecideInput { state, questions });
                model.decide(&inputs, prompt.template.as_deref())
            }),
        }
    }
}

fn row_out(row: &Row, outcome: Outcome<Value>) -> Value {
    let mut fields: Map<String, Value> =
        row.get("id").map(|id| ("id".to_owned(), id.clone())).into_iter().collect();
    match outcome {
        Outcome::Scored { value, cut_tokens } => {
            match value {
                Value::Object(scores) => fields.extend(scores),
                Value::Array(_) => fields.extend([("probabilities".to_owned(), value)]),
                _ => fields.extend([("score".to_owned(), value)]),
            }
            fields.extend((cut_tokens > 0).then(|| ("cut_tokens".to_owned(), cut_tokens.into())));
        }
        Outcome::Unscored(reason) => fields.extend([("unscored".to_owned(), reason.into())]),
    }
    let mut meta = row.meta();
    meta.shift_remove("id");
    fields.extend((!meta.is_empty()).then(|| ("meta".to_owned(), meta.into())));
    fields.into()
}

/// `take` sees the rows that are scored so far, and may remove them, so that they need not all be
/// held in memory.
pub(crate) fn run(
    settings: &Settings,
    context: &Context,
    mut take: impl FnMut(&mut Vec<Value>) -> Result<()>,
) -> Result<Finished<Report>> {
    let reading = ReadContext::new(settings.hints.clone(), Vec::new(), Vec::new());
    let rows = read_rows(&settings.file, &reading)?;
    let score = settings.scorer(&rows, &reading)?;
    // It is printed beside each score.
    reading.uses(["id"]);
    let mut warnings = context.finish_reading(&reading)?;
    context.warn(&warnings);
    let name = &settings.model;
    let model = match settings.task {
        Task::Decide => context.runtime()?.open_to_decide(name)?,
        _ => context.runtime()?.open_against(name, settings.reference_model.as_deref())?,
    };
    score(&model, 0..0)?;
    if settings.task == Task::Reward && model.is_language_model() {
        context.note(&format!(
            "{name} has no reward head, so these are implicit rewards from its log-probabilities"
        ));
    }

    let (mut scored, mut failures, total) = (Vec::new(), Failures::default(), rows.len());
    context.runtime()?.in_parts((0..total).step_by(ROWS_AT_A_TIME).collect(), |first| {
        let outcomes = score(&model, first..total.min(first + ROWS_AT_A_TIME))?;
        for (row, outcome) in rows[first..].iter().zip(outcomes) {
            failures.record(&outcome, "");
            scored.push(row_out(row, outcome));
        }
        take(&mut scored)
    })?;

    for share in context.label_shares().iter().filter(|share| share.warning().is_none()) {
        context.note(&format!("In {}", share.summary()));
    }
    let Failures { unscored, cut, .. } = &failures;
    warnings.extend(context.warnings());
    let limit = model.info().context;
    warnings
        .extend((*cut > 0).then(|| format!("{cut} of {total} rows were cut to {limit} tokens")));
    for (reason, rows) in &failures.reasons {
        warnings.push(format!("{} of {total} rows went unscored: {reason}", rows.len()));
    }
    let report = Report {
        rows: scored,
        unscored: *unscored,
        cut: *cut,
        warnings,
        usage: context.usage(&model)?,
    };
    let excess = Failures::excess([(failures, "rows went unscored".into())], settings.max_unscored);
    Ok(Finished::new(report, excess, settings.max_unscored))
}
