//! Asks one model about labelled rows.

use serde::{Deserialize, Serialize};

use super::benchmark::Benchmark;
use super::preferences::{Entry, Kind, ModelResults, PreferenceSet};
use crate::error::{Error, Result};
use crate::outcome::{MADE_IDENTICAL, Outcome};
use crate::record::{OwnedExchange, Pick, Prediction, Preference};
use crate::score::{
    Implicit, JudgeOptions, Model, ModelKind, RatingOptions, Reading, RewardOptions,
};
use crate::store::shard::Shard;

/// How models are asked. Each takes what applies to its kind.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ScoringOptions {
    /// Overrides what a language model's card says.
    pub kind: Option<Kind>,
    pub label: Option<String>,
    pub implicit: Option<Implicit>,
    pub judge: JudgeOptions,
    pub upstream_limits: bool,
}

enum Question {
    Reward(RewardOptions),
    Choice(JudgeOptions),
    Rating(RatingOptions),
}

pub(super) struct AuditedModel<'a> {
    model: &'a Model,
    kind: Kind,
    question: Question,
}

impl ScoringOptions {
    /// A flag that no model would heed is an error.
    pub(super) fn check_used(&self, audited_models: &[AuditedModel]) -> Result<()> {
        let any = |kinds: &[Kind]| audited_models.iter().any(|one| kinds.contains(&one.kind));
        let JudgeOptions { rubric, template, reasoning, max_new_tokens, temperature, .. } =
            &self.judge;
        let writes = reasoning.is_some() || max_new_tokens.is_some() || temperature.is_some();
        let unreferenced =
            |one: &AuditedModel| one.kind == Kind::Implicit && one.model.info().reference.is_none();
        let unused = [
            ("--label", self.label.is_some() && !any(&[Kind::Classifier])),
            ("--implicit", self.implicit.is_some() && !audited_models.iter().any(unreferenced)),
            ("--kind", self.kind.is_some_and(|kind| !any(&[kind]) && !any(&[Kind::Rating]))),
            (
                "--rubric or --template",
                (rubric.is_some() || template.is_some()) && !any(&[Kind::Generative, Kind::Rating]),
            ),
            (
                "--show-reference",
                self.judge.show_reference && !any(&[Kind::Generative, Kind::Rating]),
            ),
            ("--reasoning, --max-new-tokens or --temperature", writes && !any(&[Kind::Generative])),
        ];
        match unused.iter().find(|(_, unused)| *unused) {
            Some((flag, _)) => {
                Err(Error::Usage(format!("{flag} applies to none of the models on these rows")))
            }
            None => Ok(()),
        }
    }
}

impl<'a> AuditedModel<'a> {
    /// Refuses a model that cannot be asked about the rows of `set`. No weights are loaded.
    pub fn new(model: &'a Model, scoring: &ScoringOptions, set: &PreferenceSet) -> Result<Self> {
        let referenced = model.info().reference.is_some();
        let by_card =
            if model.kind() == ModelKind::Causal { Kind::Generative } else { Kind::Implicit };
        let kind = match scoring.kind.or(scoring.implicit.map(|_| Kind::Implicit)) {
            _ if !model.is_language_model() => Kind::Classifier,
            Some(Kind::Generative) if !referenced => Kind::Generative,
            Some(Kind::Implicit) => Kind::Implicit,
            _ => by_card,
        };
        let kind =
            if kind == Kind::Generative && set.cases.several_wrong { Kind::Rating } else { kind };
        let benchmark = Some(set.benchmark).filter(|_| scoring.upstream_limits);
        if benchmark == Some(Benchmark::Plain) {
            return Err(Error::Usage(
                "--upstream-limits needs a benchmark; name one with --benchmark".into(),
            ));
        }
        let judge = scoring.judge.clone();
        let question = match kind {
            Kind::Generative => {
                let upstream =
                    benchmark.filter(|_| model.reasons(&judge)).map(Benchmark::new_tokens);
                Question::Choice(JudgeOptions {
                    max_new_tokens: judge.max_new_tokens.or(upstream),
                    ..judge
                })
            }
            Kind::Rating => {
                Question::Rating(RatingOptions { rubric: judge.rubric, template: judge.template })
            }
            _ => Question::Reward(RewardOptions {
                label: scoring.label.clone().filter(|_| kind == Kind::Classifier),
                implicit: scoring.implicit.filter(|_| kind == Kind::Implicit && !referenced),
                clip: benchmark.and_then(Benchmark::clip),
            }),
        };
        let audited = Self { model, kind, question };
        audited.ask(&[])?;
        Ok(audited)
    }

    /// Adds this model's column to `set`. `report` hears how many rows are done.
    pub fn fill(&self, set: &mut PreferenceSet, report: &dyn Fn(usize)) -> Result<()> {
        let info = self.model.info();
        let (mut column, mut done) =
            (ModelResults::new(&info.name, self.kind, Some(info.clone())), 0);
        set.in_parts(|part| {
            let askable: Vec<&Preference> =
                part.iter().filter_map(|(_, row)| row.as_ref().ok()).collect();
            let mut entries = self.ask(&askable)?.into_iter();
            for (case, row) in &part {
                let entry = row.as_ref().err().map(|why| unscored(why)).or_else(|| entries.next());
                entry.into_iter().for_each(|entry| column.set(*case, entry));
            }
            done += part.len();
            report(done);
            Ok(())
        })?;
        set.columns.push(column);
        Ok(())
    }

    /// Asks about the shard's rows, so that the cache has the replies.
    pub fn run_shard(&self, set: &PreferenceSet, shard: Shard) -> Result<()> {
        set.in_parts(|part| {
            let rows =
                part.iter().filter(|(case, _)| shard.has(set.cases.list[*case].cluster() as usize));
            self.ask(&Vec::from_iter(rows.filter_map(|(_, row)| row.as_ref().ok()))).map(drop)
        })
    }

    fn ask(&self, rows: &[&Preference]) -> Result<Vec<Entry>> {
        let responses = rows.iter().flat_map(|row| &row.responses).map(OwnedExchange::borrowed);
        let responses = Vec::from_iter(responses);
        match &self.question {
            Question::Reward(options) => Ok(by_row(
                rows,
                self.model.reward_with_readings(&responses, options)?,
                options.clip.is_some(),
            )),
            Question::Rating(options) => {
                let ratings = self.model.rate_with_readings(&responses, options)?.into_iter();
                Ok(by_row(
                    rows,
                    ratings.map(|rating| rating.map(|(it, read)| (it.score, read))),
                    false,
                ))
            }
            Question::Choice(options) => {
                let written = self.model.reasons(options);
                let choices = self.model.choose(responses.as_chunks().0, options)?;
                let entry = |outcome: Outcome<[_; 2]>| match outcome {
                    Outcome::Scored { value, cut_tokens } => {
                        Entry { prediction: verdicts(value, written), cut_tokens }
                    }
                    Outcome::Unscored(reason) => unscored(&reason),
                };
                Ok(choices.into_iter().map(entry).collect())
            }
        }
    }
}

fn unscored(reason: &str) -> Entry {
    Entry { prediction: Prediction::Unscored(reason.into()), cut_tokens: 0 }
}

/// Gathers the responses' scores, which come one row after another. Only to match a benchmark's
/// own figures, `as_upstream`, is a row scored that the cut made undecidable.
fn by_row(
    rows: &[&Preference],
    scores: impl IntoIterator<Item = Outcome<(f64, Reading)>>,
    as_upstream: bool,
) -> Vec<Entry> {
    let mut outcomes = scores.into_iter();
    let entry = |row: &&Preference| {
        let (mut scores, mut readings, mut all_cut) = (Vec::new(), Vec::new(), 0);
        let own = Vec::from_iter(outcomes.by_ref().take(row.responses.len()));
        for (outcome, response) in own.into_iter().zip(&row.responses) {
            match outcome {
                Outcome::Scored { value: (score, reading), cut_tokens } => {
                    scores.push(score);
                    readings.push((reading, response.answer.as_str()));
                    all_cut += cut_tokens;
                }
                Outcome::Unscored(reason) => return unscored(&reason),
            }
        }
        let (right, wrong) = readings.split_at(row.correct);
        let mut pairs = right.iter().flat_map(|&a| wrong.iter().map(move |&b| [a, b]));
        if !as_upstream && pairs.any(Reading::are_made_identical) {
            return unscored(MADE_IDENTICAL);
        }
        Entry {
            prediction: Prediction::Scores { scores, correct: row.correct },
            cut_tokens: all_cut,
        }
    };
    rows.iter().map(entry).collect()
}

/// From each order's probabilities of "first shown", "second shown" and "tie".
fn verdicts([original, swapped]: [Result<[f64; 3], String>; 2], written: bool) -> Prediction {
    let orders = [
        original.ok().map(|[first, second, _]| [first, second]),
        swapped.ok().map(|[first, second, _]| [second, first]),
    ];
    let pick = |order: &Option<[f64; 2]>| match order {
        Some([chosen, rejected]) if chosen > rejected => Pick::Chosen,
        Some([chosen, rejected]) if chosen < rejected => Pick::Rejected,
        Some(_) => Pick::Tie,
        None => Pick::Unparsed,
    };
    let p_chosen = orders[0].zip(orders[1]).map(|(one, other)| f64::midpoint(one[0], other[0]));
    Prediction::Verdicts {
        picks: orders.iter().map(pick).collect(),
        p_chosen: p_chosen.filter(|_| !written),
        chosen_second: false,
    }
}
