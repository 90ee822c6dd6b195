//! One system's grades against an earlier run's, query by query.

use std::collections::HashMap;

use serde::Serialize;

use super::criteria::unknown;
use super::folder::{GradeRow, Run};
use crate::arena::run::texts;
use crate::error::{Error, Result, listed};
use crate::features::scorers::Role;
use crate::record::{AnswerSet, cluster_id};
use crate::stats::bounded::Mean;
use crate::stats::gate::{Finding, Gate, Requirement};
use crate::stats::summary::mean;
use crate::store::model_differences;

/// No gate passes on fewer pairs.
const FEWEST_PAIRS: usize = 5;

pub(crate) struct Question<'a> {
    pub criterion: &'a str,
    pub system: Option<&'a str>,
    pub language: Option<&'a str>,
    /// How many of the largest falls, and of the largest rises, to give.
    pub examples: usize,
    /// The requirement and its margin.
    pub gate: Option<(Requirement, f64)>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Comparison {
    pub criterion: String,
    pub system: String,
    pub old_system: String,
    pub language: Option<String>,
    /// Both means are over the queries that both runs graded, of which there are `count`.
    pub mean: f64,
    pub old_mean: f64,
    pub difference: f64,
    pub low: f64,
    pub high: f64,
    pub count: usize,
    pub finding: Finding,
    pub judge_near_chance: bool,
    /// If it is false, the first warnings say why.
    pub trusted: bool,
    pub gate: Option<Gate>,
    pub examples: Vec<Change>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Change {
    pub query_id: String,
    pub language: String,
    pub grade: f64,
    pub old_grade: f64,
    /// Absent where a run kept no text.
    pub query: Option<String>,
    pub answer: Option<String>,
    pub old_answer: Option<String>,
}

/// A query's row and grade in the new run, and in the old.
type Pair<'a> = [(&'a GradeRow, f64); 2];

fn rise([new, old]: &Pair) -> f64 {
    new.1 - old.1
}

impl Run {
    pub fn compare(&self, old: &Self, question: &Question) -> Result<Comparison> {
        let (runs, criterion) = ([self, old], question.criterion);
        if let Some(run) =
            runs.iter().find(|run| !run.manifest.job.criteria.contains_key(criterion))
        {
            return Err(Error::file(&run.folder, unknown(criterion, &run.manifest.job.criteria)));
        }
        let system = self.system(question.system)?;
        // Last week's system may have had another name.
        let old_system = old.system(Some(system).filter(|_| old.results.systems.len() > 1))?;
        let (rows, old_rows) = (self.rows()?, old.rows()?);
        let [ours, theirs] = [(&rows, system), (&old_rows, old_system)].map(|(rows, system)| {
            let in_scope = |row: &&GradeRow| {
                row.system == system && question.language.is_none_or(|it| row.query_language == it)
            };
            Vec::from_iter(
                rows.iter().filter(in_scope).filter_map(|row| Some((row, row.grade(criterion)?))),
            )
        });
        let by_query: HashMap<_, _> = theirs.iter().map(|&old| (old.0.query(), old)).collect();
        let pairs = ours.into_iter().filter_map(|new| {
            let old =
                by_query.get(&new.0.query()).filter(|old| old.0.query_hash == new.0.query_hash);
            Some([new, *old?])
        });
        let pairs: Vec<Pair> = pairs.collect();
        let rises =
            Vec::from_iter(pairs.iter().map(|pair| (cluster_id(&pair[0].0.query_id), rise(pair))));
        let side = |side: usize| mean(pairs.iter().map(|pair| pair[side].1));
        let (Some(Mean { mean: difference, low, high, count }), Some(mean), Some(old_mean)) =
            (Mean::between(-1.0, 1.0, &rises), side(0), side(1))
        else {
            let within = question.language.map_or(String::new(), |code| format!(" in `{code}`"));
            return Err(Error::Usage(format!(
                "no query{within} has a grade on `{criterion}` in both runs; a query must keep its id, language and text"
            )));
        };

        let record = &self.results.criteria[criterion];
        let in_language = question.language.and_then(|code| record.languages.get(code));
        // A poor system makes poor probes, so of the old run's tests only those with labels count.
        let by_old_labels = Some(&old.results.criteria[criterion])
            .filter(|it| it.overall.near_chance && it.overall.auc.is_some());
        let judge_near_chance = record.overall.near_chance
            || in_language.is_some_and(|it| it.near_chance)
            || by_old_labels.is_some();
        let corrected = |run: &Self, system| {
            run.results.corrected.as_ref()?.systems.get(system)?.get(criterion).copied()
        };
        let overruled = corrected(self, system)
            .zip(corrected(old, old_system))
            .is_some_and(|(new, old)| new.high < old.low);
        let lacking = theirs.len() - count;
        let lacks = format!(
            "{lacking} of the old run's {} graded queries have no grade in the new run, or another text.",
            theirs.len()
        );
        let lacks_too_many = lacking as f64 > self.manifest.max_unscored() * theirs.len() as f64;
        let failed = |run: &Self| {
            Some(format!(
                "The run {} failed: {}.",
                run.folder.display(),
                run.results.too_many_unscored.as_ref()?
            ))
        };
        let objections = [
            self.other_method(old, criterion),
            failed(self),
            failed(old),
            lacks_too_many.then(|| lacks.clone()),
            (count < FEWEST_PAIRS)
                .then(|| format!("Too little data: {count} pairs, under {FEWEST_PAIRS}.")),
            (overruled && difference >= 0.0)
                .then(|| "The human labels put the old run clearly ahead.".into()),
        ];
        let trusted = !judge_near_chance && objections.iter().all(Option::is_none);
        let [dtype, old_dtype] = runs.map(|run| run.manifest.runtime.as_ref().map(|it| &it.dtype));
        let remarks = [
            by_old_labels.unwrap_or(record).warning(criterion),
            (lacking > 0 && !lacks_too_many).then_some(lacks),
            dtype.zip(old_dtype).filter(|(new, old)| new != old).map(|(new, old)| {
                format!("The dtype was {old} and is now {new}, which can move grades by rounding.")
            }),
        ];
        let shares = self.results.label_shares.iter().map(|share| share.warning());
        Ok(Comparison {
            criterion: criterion.into(),
            system: system.into(),
            old_system: old_system.into(),
            language: question.language.map(str::to_owned),
            mean,
            old_mean,
            difference,
            low,
            high,
            count,
            finding: Finding::of(Some((low, high))),
            judge_near_chance,
            trusted,
            gate: question.gate.map(|gate| Gate::new(gate, Some((low, high)), trusted)),
            examples: examples(
                pairs,
                question.examples,
                [texts(&self.folder)?, texts(&old.folder)?],
            ),
            warnings: objections.into_iter().chain(remarks).chain(shares).flatten().collect(),
        })
    }

    /// The system that is `named`, or else the only one.
    fn system(&self, named: Option<&str>) -> Result<&str> {
        let systems = &self.results.systems;
        let (found, cause) = match named {
            Some(name) => (
                systems.keys().find(|it| *it == name.trim()),
                format!("there is no system `{name}`"),
            ),
            None => (
                systems.keys().next().filter(|_| systems.len() == 1),
                "choose a system with --system".into(),
            ),
        };
        let refuse = || {
            Error::file(&self.folder, format!("{cause}; the run has {}", listed(systems.keys())))
        };
        found.map(String::as_str).ok_or_else(refuse)
    }

    /// An objection, unless both runs graded the criterion in one way.
    fn other_method(&self, old: &Self, criterion: &str) -> Option<String> {
        let [new, old] = [&self.manifest, &old.manifest];
        let definition = &new.job.criteria[criterion];
        let has_changed = |role: &Role| match [new, old].map(|it| it.models.get(&role.name())) {
            [Some(new), Some(old)] => !model_differences(new, old).is_empty(),
            _ => true,
        };
        let what = if *definition != old.job.criteria[criterion] {
            "wordings"
        } else if definition
            .roles(new.job.templates.contains_key(criterion))
            .iter()
            .any(has_changed)
        {
            "models or limits on tokens"
        } else if new.job.templates.get(criterion) != old.job.templates.get(criterion) {
            "prompts"
        } else {
            return None;
        };
        Some(format!(
            "The runs graded `{criterion}` with different {what}; grade the old answers again."
        ))
    }
}

/// The largest falls, and then the largest rises.
fn examples(mut pairs: Vec<Pair>, count: usize, sets: [Option<AnswerSet>; 2]) -> Vec<Change> {
    pairs.sort_by(|a, b| rise(a).total_cmp(&rise(b)));
    let falls = pairs.iter().filter(|pair| rise(pair) < 0.0).take(count);
    let rises = pairs.iter().rev().filter(|pair| rise(pair) > 0.0).take(count);
    let change = |pair: &Pair| {
        let [new, old] = [0, 1].map(|side| {
            sets[side].as_ref().and_then(|set| Some(&set.answers[pair[side].0.find_in(set)?]))
        });
        Change {
            query_id: pair[0].0.query_id.clone(),
            language: pair[0].0.query_language.clone(),
            grade: pair[0].1,
            old_grade: pair[1].1,
            query: new.map(|answer| answer.question.to_string()),
            answer: new.map(|answer| answer.text.clone()),
            old_answer: old.map(|answer| answer.text.clone()),
        }
    };
    falls.chain(rises).map(change).collect()
}
