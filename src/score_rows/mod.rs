//! The `score` job: one model, row by row.

mod batches;
mod tasks;

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Value, json};

use self::batches::{Batches, Totals, read_file};
pub(crate) use self::batches::{Carried, read};
pub(crate) use self::tasks::{Input, Options, Parse, WithTask, with_task};
use crate::error::Result;
use crate::job::{Context, Failures, Finished, ModelUsage};
use crate::outcome::Outcome;
use crate::progress::Unit;
use crate::score::{Model, Task};

#[derive(Clone)]
pub(crate) struct Settings {
    pub file: PathBuf,
    pub model: String,
    pub reference_model: Option<String>,
    pub options: Options,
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

/// Gets each batch of scored rows, and says whether it wants more.
pub(crate) type Take<'a> = &'a mut dyn FnMut(Vec<Value>) -> Result<bool>;

pub(crate) fn run(
    settings: &Settings,
    context: &Context,
    take: Take<'_>,
) -> Result<Finished<Report>> {
    with_task(&settings.options, Scoring { settings, context, take })
}

/// Warnings of the rows that were cut to `limit` tokens, and of those that went unscored.
pub(crate) fn losses(failures: &Failures, limit: usize) -> Vec<String> {
    let &Failures { items, cut, ref reasons, .. } = failures;
    let cut = (cut > 0).then(|| format!("{cut} of {items} rows were cut to {limit} tokens"));
    let unscored = |(reason, rows): (_, &Vec<_>)| {
        format!("{} of {items} rows went unscored: {reason}", rows.len())
    };
    cut.into_iter().chain(reasons.iter().map(unscored)).collect()
}

/// What to say before a language model gives rewards.
pub(crate) fn implicit_note(model: &Model, options: &Options) -> Option<String> {
    let (name, Options { task, rendered, .. }) = (&model.info().name, options);
    (*task == Task::Reward && !rendered && model.is_language_model()).then(|| {
        format!(
            "{name} has no reward head, so these are implicit rewards from its log-probabilities"
        )
    })
}

pub(crate) fn row_out(row: Carried, outcome: Outcome<Value>) -> Value {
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
        let Settings { model: name, reference_model, options, .. } = self.settings;
        let runtime = self.context.runtime()?;
        let model = runtime.open_against(name, reference_model.as_deref())?;
        implicit_note(&model, options).inspect(|note| self.context.note(note));
        match options.task {
            Task::Decide => Ok(runtime.open_to_decide(name, &model)?.unwrap_or(model)),
            _ => Ok(model),
        }
    }
}

impl WithTask for Scoring<'_, '_> {
    type Output = Finished<Report>;

    /// A file is read twice, so that bad input is found before any model loads. A pipe cannot be.
    fn run<R: Input, T: Serialize>(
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
            read_file(settings, parse, |_, _| {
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
        let Failures { unscored, cut, .. } = failures;
        warnings.extend(context.warnings());
        warnings.extend(losses(&failures, model.info().context));
        let report = Report { unscored, cut, warnings, usage: context.usage(&model)? };
        let excess =
            Failures::excess([(failures, "rows went unscored".into())], settings.max_unscored);
        Ok(Finished::new(report, excess, settings.max_unscored))
    }
}
