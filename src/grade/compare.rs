//! One system's grades against an earlier run's, query by query.

use std::collections::HashMap;

use serde::Serialize;

use super::criteria::unknown;
use super::folder::{GradeRow, Run};
use crate::arena::run::texts;
use crate::caveat::{Caveat, Caveats, Kind, Subject};
use crate::error::{Error, Result, listed};
use crate::features::scorers::Role;
use crate::ranking::caveats::MIN_QUERIES;
use crate::record::{AnswerSet, cluster_id};
use crate::stats::bounded::Mean;
use crate::stats::gate::{Finding, Gate, Requirement};
use crate::stats::power::{MoreQueries, Undecided};
use crate::stats::summary::{Interval, mean};
use crate::store::model_differences;

/// Queries are not counted for a smaller difference in grades unless asked.
const LEAST_DIFFERENCE: f64 = 0.02;

pub(crate) struct Question<'a> {
    pub criterion: &'a str,
    pub system: Option<&'a str>,
    pub language: Option<&'a str>,
    /// The true difference for which to count the queries needed.
    pub difference: Option<f64>,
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
    /// No caveat blocks a conclusion.
    pub trusted: bool,
    pub gate: Option<Gate>,
    /// To settle the gate or else the finding, where that is open.
    pub more_queries: Option<MoreQueries>,
    pub examples: Vec<Change>,
    #[serde(flatten)]
    pub caveats: Caveats,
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
            let old = by_query.get(&new.0.query()).filter(|old| old.0.pairs_with(new.0, criterion));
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
                "no query{within} has a grade on `{criterion}` in both runs; a query must keep its id, language and text, and any reference, checklist or rubric that the grade rests on"
            )));
        };

        let subject =
            Subject { systems: &[system], language: question.language, criterion: Some(criterion) };
        let mut caveats = self.caveats_beside(old, subject);
        caveats.add(self.other_method(old, criterion));
        caveats.add(self.of_pairs(count, theirs.len()));
        let corrected = |run: &Self, system| {
            run.results.corrected.as_ref()?.systems.get(system)?.get(criterion).copied()
        };
        if let Some((new, old)) = corrected(self, system).zip(corrected(old, old_system)) {
            let overruling = match () {
                () if new.high < old.low && difference >= 0.0 => Some("old"),
                () => (old.high < new.low && high < 0.0).then_some("new"),
            };
            caveats.add(overruling.map(|run| {
                let message = format!("The human labels put the {run} run clearly ahead.");
                Caveat::new(Kind::LabelsDisagree, message).blocking("Go by the corrected means.")
            }));
        }
        let [dtype, old_dtype] = runs.map(|run| run.manifest.runtime.as_ref().map(|it| &it.dtype));
        caveats.remark(dtype.zip(old_dtype).filter(|(new, old)| new != old).map(|(new, old)| {
            format!("The dtype was {old} and is now {new}, which can move grades by rounding.")
        }));
        caveats.remark(self.results.label_shares.iter().filter_map(|share| share.warning()));
        let found = Interval { value: difference, low: Some(low), high: Some(high) };
        let undecided = Undecided::of_mean(found, Gate::threshold(question.gate), count);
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
            finding: Finding::of(found.ends().filter(|_| count >= MIN_QUERIES)),
            judge_near_chance: caveats.list.iter().any(|it| it.kind == Kind::JudgeNearChance),
            trusted: !caveats.any_blocks(),
            gate: question.gate.map(|gate| Gate::new(gate, found.ends(), &caveats)),
            more_queries: undecided
                .filter(|_| !caveats.any_blocks())
                .and_then(|it| it.more_queries(question.difference, LEAST_DIFFERENCE)),
            examples: examples(
                pairs,
                question.examples,
                [texts(&self.folder)?, texts(&old.folder)?],
            ),
            caveats,
        })
    }

    /// Those of both runs that bear on a comparison.
    fn caveats_beside(&self, old: &Self, subject: Subject) -> Caveats {
        // What other systems answered is no concern here.
        let [ours, theirs] = [self, old].map(|run| {
            let all = run.results.caveats.concerning(subject);
            Vec::from_iter(all.filter(|caveat| caveat.kind != Kind::MissingAnswers).cloned())
        });
        let is_untested = |caveat: &Caveat| caveat.kind == Kind::UntestedJudge;
        let relies_on_old = ours.iter().any(is_untested);
        let has_labels =
            subject.criterion.is_some_and(|it| old.results.criteria[it].overall.auc.is_some());
        let of_old = theirs.into_iter().filter_map(|caveat| match caveat.kind {
            // A poor system makes poor probes, so the old run's count only for want of new ones.
            Kind::JudgeNearChance => (relies_on_old || has_labels).then_some(caveat),
            Kind::UntestedJudge => relies_on_old.then_some(caveat),
            _ if caveat.blocking => Some(Caveat {
                message: format!("In {}: {}", old.folder.display(), caveat.message),
                ..caveat
            }),
            _ => None,
        });
        ours.into_iter().filter(|caveat| !is_untested(caveat)).chain(of_old).collect()
    }

    /// Where `count` of the `old` run's graded queries have a grade here too.
    fn of_pairs(&self, count: usize, old: usize) -> impl Iterator<Item = Caveat> {
        let lacking = (count < old).then(|| {
            let (lacking, allowed) = (old - count, self.manifest.max_unscored());
            let message = format!(
                "{lacking} of the old run's {old} graded queries have no grade in the new run, or another text, reference, checklist or rubric."
            );
            Caveat::new(Kind::MissingAnswers, message).blocking_if(
                lacking as f64 > allowed * old as f64,
                "Grade the same queries in both, or allow more with --max-unscored.",
            )
        });
        let few = (count < MIN_QUERIES).then(|| {
            Caveat::new(Kind::TooLittleData, format!("Too little data: {count} pairs."))
                .blocking(&format!("At least {MIN_QUERIES} are needed."))
        });
        lacking.into_iter().chain(few)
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

    /// Unless both runs graded the criterion in one way.
    fn other_method(&self, old: &Self, criterion: &str) -> Option<Caveat> {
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
        let message = format!("The runs graded `{criterion}` with different {what}.");
        Some(Caveat::new(Kind::ChangedMethod, message).blocking("Grade the old answers again."))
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
