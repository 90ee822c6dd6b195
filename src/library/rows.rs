//! Rows in and rows out, as in `dikast score`, on a model that stays loaded.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock, PoisonError};

use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Model, unless_cancelled};
use crate::cli::{AnswerRowArgs, Call, Keywords, TaskArgs};
use crate::error::{Error, Result};
use crate::grade;
use crate::input::{ReadContext, ReadOptions, ReadSummary, for_each_value, separate_answers};
use crate::job::Failures;
use crate::outcome::Outcome;
use crate::progress::Progress;
use crate::score::{self, Task};
use crate::score_rows::{self, Carried, Input, Options, Parse, WithTask, row_out, with_task};

/// What messages call the rows.
const ROWS: &str = "rows";
const GRADE: &str = "grade";
const NO_ANSWER: &str = "the text holds no answer, or ends within its reasoning";

/// One call's part of a batch.
pub(super) struct Scored {
    outcomes: Vec<Outcome<Value>>,
    warnings: Vec<String>,
}

/// What a model remembers from one call to the next.
#[derive(Default)]
pub(super) struct Rows {
    /// The model with the adapter that it decides with, if it has one.
    decider: OnceLock<Option<score::Model>>,
    /// The tasks whose low label share has been told. Its figure would differ in every call.
    told_shares: Mutex<BTreeSet<String>>,
}

/// Every row has its outcome, so none can be left out.
fn check_hints(hints: &ReadOptions) -> Result<()> {
    match hints.conditions.is_empty() {
        true => Ok(()),
        false => Err(Error::Usage("--where applies to files; give only the rows to score".into())),
    }
}

fn tell(summary: &ReadSummary, call: &Call) {
    summary.notes.iter().for_each(|note| call.note(note));
    summary.warnings.iter().for_each(|warning| call.warn(warning));
}

impl Model {
    /// Gives each row the line that `dikast score` prints for it. `keywords` are that command's flags
    /// for reading rows and for prompting. Small calls that wait at the same time share a batch.
    ///
    /// The task `grade` gives each answer `grades`, as the job does, and takes `criteria`, `only` and
    /// `language`. The model `evidence` has that task and `reward`.
    pub fn score(
        &self,
        task: &str,
        rows: Vec<Value>,
        mut keywords: Keywords,
        call: &Call,
    ) -> Result<Vec<Value>> {
        let scored = match Task::from_str(task, false) {
            _ if task == GRADE => self.score_answers(true, rows, &mut keywords, call),
            Ok(Task::Reward) if self.single().is_err() => {
                self.score_answers(false, rows, &mut keywords, call)
            }
            Ok(task) => {
                let options =
                    keywords.parse::<TaskArgs>()?.options(task, self.has_reference_model)?;
                with_task(&options, Scoring { model: self, options: &options, rows, call })
            }
            Err(_) => {
                let known = Task::value_variants().iter().filter_map(Task::to_possible_value);
                let known = String::from_iter(known.map(|task| format!("{}, ", task.get_name())));
                Err(Error::Usage(format!("there is no task `{task}`; there are {known}{GRADE}")))
            }
        };
        let scored = unless_cancelled(scored, call);
        let (carried, outcomes) =
            scored.map_err(|error| keywords.reworded(error.in_table(ROWS)))?;
        let mut failures = Failures::default();
        outcomes.iter().for_each(|outcome| failures.record(outcome, ""));
        let limit = self.models.iter().map(|(_, model)| model.info().context).min();
        score_rows::losses(&failures, limit.unwrap_or(0)).iter().for_each(|loss| call.warn(loss));
        Ok(carried.into_iter().zip(outcomes).map(|(row, outcome)| row_out(row, outcome)).collect())
    }

    /// Grades, or else the rewards of `evidence`.
    fn score_answers(
        &self,
        are_graded: bool,
        values: Vec<Value>,
        keywords: &mut Keywords,
        call: &Call,
    ) -> Result<(Vec<Carried>, Vec<Outcome<Value>>)> {
        let args: AnswerRowArgs = keywords.parse()?;
        if !are_graded && (args.criteria.is_some() || !args.only.is_empty()) {
            return Err(Error::Usage(
                "--criteria and --only do not apply to the task reward".into(),
            ));
        }
        let reading = &ReadContext::new(args.hints(), Vec::new(), Vec::new());
        check_hints(&reading.hints)?;
        let (mut rows, mut carried) = (Vec::new(), Vec::new());
        for_each_value(ROWS, values, reading, |row| {
            carried.push(Carried::with_id(row.get("id").cloned()));
            rows.push(row);
            Ok(())
        })?;
        let mut outcomes = vec![Outcome::Unscored(NO_ANSWER.into()); rows.len()];
        let read = separate_answers(rows, args.language.as_deref(), reading)?.into_iter();
        let (lines, answers): (Vec<_>, Vec<_>) =
            read.map(|(line, query, answer)| (line, (query, answer))).unzip();
        let Self { models, runtime, .. } = self;
        let choose =
            || grade::rows::criteria(&answers, (args.criteria, args.only), models, reading);
        let criteria = are_graded.then(choose).transpose()?;
        tell(&reading.finish()?, call);
        let scored =
            self.in_turn(format!("{criteria:?}"), answers, call, |answers| match &criteria {
                Some(criteria) => {
                    self.unload_decider();
                    let grades =
                        grade::rows::grades(answers, criteria, models, runtime)?.into_iter();
                    Ok(grades.map(|outcome| outcome.map(|all| json!({"grades": all}))).collect())
                }
                None => grade::rows::evidence(answers, models, runtime).map(as_values),
            })?;
        lines.into_iter().zip(scored).for_each(|(line, outcome)| outcomes[line - 1] = outcome);
        Ok((carried, outcomes))
    }

    fn unload_decider(&self) {
        self.rows.decider.get().into_iter().flatten().for_each(score::Model::unload);
    }

    /// Call it within a turn. A model that decides with an adapter has one of its two forms loaded.
    fn model_for(&self, task: Task) -> Result<&score::Model> {
        let plain = self.single()?;
        if task != Task::Decide {
            self.unload_decider();
            return Ok(plain);
        } else if self.rows.decider.get().is_none() {
            drop(self.rows.decider.set(self.runtime.open_to_decide(&self.name, plain)?));
        }
        let adapted = self.rows.decider.get().and_then(Option::as_ref);
        Ok(adapted.inspect(|_| plain.unload()).unwrap_or(plain))
    }

    /// Waits for the model, and gives the call its own warnings.
    fn in_turn<R: Input>(
        &self,
        key: String,
        inputs: Vec<R>,
        call: &Call,
        score: impl Fn(&[R]) -> Result<Vec<Outcome<Value>>>,
    ) -> Result<Vec<Outcome<Value>>> {
        let Scored { outcomes, warnings } = self.queue.run(key, inputs, call, |parts| {
            let outcomes = if let [only] = parts { score(only) } else { score(&parts.concat()) };
            let (mut common, low_shares) = (self.runtime.take_warnings(), self.low_shares());
            let mut outcomes = outcomes?.into_iter();
            // Whose rows caused a warning shows in a rehearsal, which runs no model.
            let caused_by = |part: &&[R]| {
                if parts.len() > 1 && !common.is_empty() {
                    self.runtime.rehearse(|| score(part).map(drop));
                }
                self.runtime.take_warnings()
            };
            let own = Vec::from_iter(parts.iter().map(caused_by));
            common.retain(|warning| own.iter().all(|own| !own.contains(warning)));
            let scored = parts.iter().zip(own).map(|(part, own)| Scored {
                outcomes: outcomes.by_ref().take(part.len()).collect(),
                warnings: [&own[..], &common, &low_shares].concat(),
            });
            Ok(scored.collect())
        })?;
        warnings.iter().for_each(|warning| call.warn(warning));
        Ok(outcomes)
    }

    fn low_shares(&self) -> Vec<String> {
        let mut told = self.rows.told_shares.lock().unwrap_or_else(PoisonError::into_inner);
        let shares = self.runtime.label_shares().into_iter();
        shares.filter_map(|share| share.warning().filter(|_| told.insert(share.task))).collect()
    }
}

fn as_values<T: Serialize>(outcomes: Vec<Outcome<T>>) -> Vec<Outcome<Value>> {
    outcomes.into_iter().map(|outcome| outcome.map(|value| json!(value))).collect()
}

struct Scoring<'a> {
    model: &'a Model,
    options: &'a Options,
    rows: Vec<Value>,
    call: &'a Call,
}

impl WithTask for Scoring<'_> {
    type Output = (Vec<Carried>, Vec<Outcome<Value>>);

    fn run<R: Input, T: Serialize>(
        self,
        parse: impl Parse<R>,
        score: impl Fn(&score::Model, &[R]) -> Result<Vec<Outcome<T>>>,
    ) -> Result<Self::Output> {
        let Self { model, options, rows, call } = self;
        check_hints(&options.hints)?;
        let (mut inputs, mut carried) = (Vec::new(), Vec::new());
        let totals = score_rows::read(
            options,
            |reading, visit| for_each_value(ROWS, rows, reading, visit),
            parse,
            |input, row| {
                inputs.push(input);
                carried.push(row);
                Ok(())
            },
        )?;
        tell(&totals.summary, call);
        score_rows::implicit_note(model.single()?, options).inspect(|note| call.note(note));
        let outcomes = model.in_turn(format!("{options:?}"), inputs, call, |inputs| {
            score(model.model_for(options.task)?, inputs).map(as_values)
        })?;
        Ok((carried, outcomes))
    }
}
