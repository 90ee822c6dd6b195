//! The `score` job: one model, row by row.

mod batches;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::batches::{Batches, Carried, Parse, Totals, read};
use crate::error::{Error, Result};
use crate::input::{ReadContext, ReadOptions, Row, Shown};
use crate::job::{Context, Failures, Finished, ModelUsage};
use crate::outcome::Outcome;
use crate::progress::Unit;
use crate::record::OwnedExchange;
use crate::score::{
    BothOrders, ChoiceInput, DecideInput, Implicit, JudgeOptions, Model, Question, RatingOptions,
    RerankOptions, RewardOptions, Task,
};
use crate::store::files::joined;

#[derive(Clone, Serialize, Deserialize)]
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
    /// Somebody waits for each batch, so small ones are worth their cost.
    pub is_watched: bool,
}

#[derive(Serialize)]
pub(crate) struct Report {
    unscored: usize,
    cut: usize,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    usage: ModelUsage,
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

fn prompt_and_choices(row: &Row, _: &ReadContext) -> Result<ChoiceRow> {
    let parsed: ChoiceRow = row.parse()?;
    let choices = &parsed.choices;
    if choices.len() == 1 && row.get("choices").is_some_and(|one| *one == choices[0]) {
        Err(row.error("`choices` is one text; write it as a list"))
    } else if choices.is_empty() || choices.iter().any(String::is_empty) {
        Err(row.error("`choices` must hold at least one choice, and no empty one"))
    } else {
        Ok(parsed)
    }
}

fn state_and_questions(row: &Row, _: &ReadContext) -> Result<(Value, Vec<Question>)> {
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
}

/// Gets each batch of scored rows, and says whether it wants more.
pub(crate) type Take<'a> = &'a mut dyn FnMut(Vec<Value>) -> Result<bool>;

pub(crate) fn run(
    settings: &Settings,
    context: &Context,
    take: Take<'_>,
) -> Result<Finished<Report>> {
    let (prompt, label) = (&settings.prompt, settings.label.clone());
    settings.check_flags(prompt)?;
    let (job, template) = (Scoring { settings, context, take }, prompt.template.clone());
    match settings.task {
        Task::Judge => {
            let shown = Shown { rubric: true, reference: prompt.shows_reference() };
            let parse = move |row: &Row, reading: &ReadContext| {
                let side = |field| row.exchange([&["query", "prompt"], &[field]], shown, reading);
                Ok([side("answer_a")?, side("answer_b")?])
            };
            job.run(parse, |model, rows| {
                let pairs = each(rows, |pair| pair.each_ref().map(OwnedExchange::borrowed));
                let row = |orders: BothOrders| {
                    joined([json!({"p_a": orders.p_a(), "winner": orders.winner()}), json!(orders)])
                };
                let outcomes = model.judge(&pairs, prompt)?.into_iter();
                Ok(outcomes.map(|outcome| outcome.map(row)).collect())
            })
        }
        Task::Reward => {
            let options = RewardOptions { label, implicit: settings.implicit, clip: None };
            let fields = [&["prompt", "query"], &["response", "completion", "answer"][..]];
            job.run(
                move |row, reading| row.exchange(fields, Shown::default(), reading),
                |model, rows| model.reward(&each(rows, OwnedExchange::borrowed), &options),
            )
        }
        Task::Rerank => {
            let options = RerankOptions { label, template };
            job.run(
                |row, _| row.parse(),
                |model, rows: &[RerankRow]| {
                    model.rerank_with(&each(rows, |row| (&*row.query, &*row.passage)), &options)
                },
            )
        }
        Task::Nli => job.run(
            |row, _| row.parse(),
            |model, rows: &[NliRow]| {
                model.nli(&each(rows, |row| (&*row.premise, &*row.hypothesis)))
            },
        ),
        Task::Fluency => job.run(
            |row, _| row.parse(),
            |model, rows: &[FluencyRow]| model.fluency(&each(rows, |row| &*row.text)),
        ),
        Task::Choice => job.run(prompt_and_choices, |model, rows| {
            model.choice(&each(rows, |ChoiceRow { prompt, choices }| ChoiceInput {
                prompt,
                choices,
            }))
        }),
        Task::Rate => {
            let options = RatingOptions { rubric: prompt.rubric.clone(), template };
            let fields = [&["query", "prompt"], &["answer", "response", "completion"][..]];
            let shown = Shown { rubric: true, reference: true };
            job.run(
                move |row, reading| row.exchange(fields, shown, reading),
                |model, rows| model.rate(&each(rows, OwnedExchange::borrowed), &options),
            )
        }
        Task::Decide => job.run(state_and_questions, |model, rows| {
            let inputs = each(rows, |(state, questions)| DecideInput { state, questions });
            model.decide(&inputs, template.as_deref())
        }),
    }
}

fn row_out(row: Carried, outcome: Outcome<Value>) -> Value {
    let mut fields = Map::from_iter(row.id.map(|id| ("id".to_owned(), id)));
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
    fields.extend((!row.meta.is_empty()).then(|| ("meta".to_owned(), row.meta.into())));
    fields.into()
}

struct Scoring<'a, 't> {
    settings: &'a Settings,
    context: &'a Context,
    take: Take<'t>,
}

impl Scoring<'_, '_> {
    fn open_model(&self) -> Result<Model> {
        let Settings { task, model: name, reference_model, .. } = self.settings;
        let model = match task {
            Task::Decide => self.context.runtime()?.open_to_decide(name)?,
            _ => self.context.runtime()?.open_against(name, reference_model.as_deref())?,
        };
        if *task == Task::Reward && model.is_language_model() {
            self.context.note(&format!(
                "{name} has no reward head, so these are implicit rewards from its log-probabilities"
            ));
        }
        Ok(model)
    }

    /// A file is read twice, so that bad input is found before any model loads. A pipe cannot be.
    fn run<R: Send + 'static, T: Serialize>(
        self,
        parse: impl Parse<R>,
        score: impl Fn(&Model, &[R]) -> Result<Vec<Outcome<T>>>,
    ) -> Result<Finished<Report>> {
        let Self { settings, context, .. } = self;
        let is_stored =
            settings.file.as_os_str() != "-" && (settings.file.is_file() || settings.file.is_dir());
        let mut warnings = Vec::new();
        let mut tell = |totals: &Totals| {
            totals.summary.notes.iter().for_each(|note| context.note(note));
            context.warn(&totals.summary.warnings);
            warnings.clone_from(&totals.summary.warnings);
        };
        let check = || {
            let step = context.step("checking the input", 0, Unit::Rows);
            read(settings, parse, |_, _| {
                step.advance(1);
                Ok(())
            })
        };
        let totals = is_stored.then(check).transpose()?.inspect(&mut tell);
        let mut batches = Batches::start(settings, parse, is_stored, context.on_gpu()?);
        let mut batch = batches.next()?;
        let (model, runtime) = (self.open_model()?, context.runtime()?);
        score(&model, &[])?;
        if let Some(totals) = &totals {
            let cost = runtime.rehearse(|| score(&model, &batch.inputs).map(drop));
            runtime.expect(cost.times(totals.bytes as f64 / batch.bytes.max(1) as f64), Vec::new());
        }

        let rows = totals.as_ref().map_or(0, |totals| totals.rows);
        let (step, mut failures) = (context.step("scoring", rows, Unit::Rows), Failures::default());
        while !batch.inputs.is_empty() {
            let outcomes = score(&model, &batch.inputs)?;
            outcomes.iter().for_each(|outcome| failures.record(outcome, ""));
            step.advance(outcomes.len());
            let values = outcomes.into_iter().map(|outcome| outcome.map(|value| json!(value)));
            let scored = batch.rows.into_iter().zip(values).map(|(row, value)| row_out(row, value));
            if !(self.take)(scored.collect())? {
                break;
            }
            batch = batches.next()?;
        }
        drop(step);
        batches.totals.filter(|_| !is_stored).inspect(tell);

        for share in context.label_shares().iter().filter(|share| share.warning().is_none()) {
            context.note(&format!("In {}", share.summary()));
        }
        let Failures { items: total, unscored, cut, .. } = failures;
        warnings.extend(context.warnings());
        let limit = model.info().context;
        warnings
            .extend((cut > 0).then(|| format!("{cut} of {total} rows were cut to {limit} tokens")));
        for (reason, rows) in &failures.reasons {
            warnings.push(format!("{} of {total} rows went unscored: {reason}", rows.len()));
        }
        let report = Report { unscored, cut, warnings, usage: context.usage(&model)? };
        let excess =
            Failures::excess([(failures, "rows went unscored".into())], settings.max_unscored);
        Ok(Finished::new(report, excess, settings.max_unscored))
    }
}
