//! Everything that a grading run found. It holds no text of the user's but names, the criteria and
//! the values of `--by`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Grading;
use super::criteria::Definition;
use super::grader::{Graded, value};
use super::probes::{Probe, Probed};
use crate::arena::diagnostics::{
    NEAR_CHANCE_REMEDY, PROBES_BAR, Rate, UNTESTED_REMEDY, agreement, is_near_chance,
};
use crate::arena::probes::Probe::OffTopic;
use crate::caveat::{Caveat, Caveats, Kind, Subject};
use crate::error::listed;
use crate::features::failures::{FailureCount, StageFailures};
use crate::job::{Context, Failures};
use crate::ranking::caveats::Coverage;
use crate::ranking::differences::{self, Score, Scores, SliceDifference};
use crate::record::{BySlice, cluster_id, map_slices, split_languages};
use crate::score::{Criterion, LabelShare, Work};
use crate::stats::bounded::Mean;
use crate::stats::random::stable_hash;
use crate::stats::summary::mean;
use crate::stats::threshold::auc;
use crate::text::citation::CitationCounts;

/// With fewer labels than this on one side, the AUC says too little to condemn a judge.
const FEWEST_OF_A_CLASS: usize = 5;

/// An answer's cluster, its grade, and its label if it has one.
type Item<'a> = (&'a str, f64, Option<f64>);

/// By system, and then by criterion.
pub(crate) type Means = BTreeMap<String, BTreeMap<String, Mean>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Results {
    pub answers: usize,
    pub queries: usize,
    pub systems: Means,
    pub languages: BTreeMap<String, Slice>,
    /// By the column of `--by`, and then by its value.
    pub slices: BySlice<Slice>,
    /// Absent where a release that did not look for them stored the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice_differences: Option<Vec<SliceDifference>>,
    /// The means that people would give, where there are labels.
    pub corrected: Option<Slice>,
    pub criteria: BTreeMap<String, JudgeRecord>,
    pub preset: String,
    /// Limits of the models, whatever the data.
    pub notes: Vec<String>,
    pub unscored: usize,
    pub failures: Vec<FailureCount>,
    pub cuts: Vec<FailureCount>,
    /// By system, of those that have passages.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub citations: BTreeMap<String, CitationCounts>,
    /// What lost too large a share of its answers, if anything did. The run then counts as failed.
    pub too_many_unscored: Option<String>,
    pub work: Work,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub label_shares: Vec<LabelShare>,
    #[serde(flatten)]
    pub caveats: Caveats,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Slice {
    pub systems: Means,
}

/// What grades a criterion, and how far it can be trusted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JudgeRecord {
    /// The wording of a lab's own criterion.
    #[serde(flatten)]
    pub own: Option<Criterion>,
    pub models: Vec<String>,
    #[serde(flatten)]
    pub overall: Tests,
    /// Where there are several.
    pub languages: BTreeMap<String, Tests>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tests {
    pub near_chance: bool,
    pub probes: BTreeMap<Probe, Rate>,
    pub all_probes: Option<Rate>,
    /// How often the grade is on the same side of a half as the human label.
    pub agreement: Option<Rate>,
    /// The chance that an answer which people pass gets a higher grade than one which they fail.
    pub auc: Option<f64>,
}

impl Tests {
    /// Whether a judge that guesses could have been found out.
    pub fn are_enough(&self) -> bool {
        self.all_probes.iter().chain(&self.agreement).any(|rate| rate.count >= PROBES_BAR.1)
    }

    /// `labelled` has a grade and a label for each answer.
    fn new(probed: &[&Probed], labelled: &[(f64, f64)]) -> Self {
        let rate =
            |wanted| Rate::of(probed.iter().filter(|it| it.probe == wanted).map(|it| it.score));
        let kinds = BTreeSet::from_iter(probed.iter().map(|it| it.probe));
        let decided = labelled.iter().filter(|(_, label)| *label != 0.5);
        let decided = Vec::from_iter(decided.map(|&(grade, label)| (grade, label > 0.5)));
        let passed = decided.iter().filter(|(_, passed)| *passed).count();
        let (all_probes, auc) = (Rate::of(probed.iter().map(|it| it.score)), auc(&decided));
        // Where most answers pass, a judge that passes them all agrees often. Its AUC is a half.
        let separation = auc
            .filter(|_| passed.min(decided.len() - passed) >= FEWEST_OF_A_CLASS)
            .map(|share| Rate::new(share, decided.len()));
        Self {
            near_chance: is_near_chance(all_probes, rate(Probe::Degraded(OffTopic)), separation),
            probes: kinds.into_iter().filter_map(|probe| Some((probe, rate(probe)?))).collect(),
            all_probes,
            agreement: Rate::of(
                decided.iter().map(|&(grade, passed)| agreement(grade, passed.into())),
            ),
            auc,
        }
    }
}

impl JudgeRecord {
    /// What a reader must know before trusting the criterion `name`.
    fn caveats(&self, name: &str) -> Vec<Caveat> {
        let (overall, judge) = (&self.overall, format!("The judge of `{name}`"));
        let near_chance = |message| {
            Caveat::new(Kind::JudgeNearChance, message).blocking(NEAR_CHANCE_REMEDY).on(name)
        };
        if overall.near_chance {
            let off_topic = overall.probes.get(&Probe::Degraded(OffTopic));
            let evidence = [
                overall.all_probes.map(|rate| format!("it passed {rate} probes")),
                off_topic.map(|rate| format!("it rejected {rate} off-topic answers")),
                overall.auc.map(|auc| format!("its AUC on human labels is {auc:.2}")),
            ];
            let evidence = Vec::from_iter(evidence.into_iter().flatten()).join("; ");
            return vec![near_chance(format!(
                "{judge} is near chance, so do not trust its grades: {evidence}."
            ))];
        }
        let weak =
            Vec::from_iter(self.languages.iter().filter(|it| it.1.near_chance).map(|it| it.0));
        let in_languages = (!weak.is_empty()).then(|| {
            let message = format!(
                "{judge} is near chance in {}; do not trust its grades there.",
                listed(&weak)
            );
            near_chance(message).within(weak)
        });
        let untested = (!self.models.is_empty() && !overall.are_enough()).then(|| {
            let message = format!(
                "{judge} is untested and may be guessing: it had under {} probes or labels.",
                PROBES_BAR.1
            );
            Caveat::new(Kind::UntestedJudge, message).blocking(UNTESTED_REMEDY).on(name)
        });
        untested.into_iter().chain(in_languages).collect()
    }
}

impl Grading {
    /// Of the graded answers among those at `places`.
    fn means(
        &self,
        graded: &Graded,
        places: impl IntoIterator<Item = usize>,
        estimate: fn(&[Item]) -> Option<Mean>,
    ) -> Means {
        let mut by_system = BTreeMap::<_, Vec<_>>::new();
        places
            .into_iter()
            .for_each(|at| by_system.entry(self.set.answers[at].system).or_default().push(at));
        let of_system = |(system, places): (usize, Vec<usize>)| {
            let of_criterion = |(name, column): (&String, &Vec<_>)| {
                let item = |&at: &usize| {
                    let id = cluster_id(&self.set.query_of(&self.set.answers[at]).id);
                    Some((id, value(&column[at])?, self.label(name, at)))
                };
                Some((name.clone(), estimate(&Vec::from_iter(places.iter().filter_map(item)))?))
            };
            (
                self.set.index.systems[system].clone(),
                graded.iter().filter_map(of_criterion).collect(),
            )
        };
        by_system.into_iter().map(of_system).collect()
    }

    /// The mean of people's labels on an answer.
    fn label(&self, criterion: &str, answer: usize) -> Option<f64> {
        mean(self.labels.get(criterion)?.get(&answer)?.iter().copied())
    }

    fn slice_differences(&self, graded: &Graded) -> Vec<SliceDifference> {
        let (set, mut scores) = (&self.set, Scores::new());
        for (row, answer) in set.answers.iter().enumerate() {
            let cluster = stable_hash(0, &[cluster_id(&set.query_of(answer).id)]);
            for (name, column) in graded {
                let Some(value) = value(&column[row]) else { continue };
                let of_system =
                    scores.entry(name).or_default().entry(&set.index.systems[answer.system]);
                of_system.or_default().push(Score { cluster, item: answer.query, row, value });
            }
        }
        differences::of_scores(scores, &self.slices.members, set.answers.len())
    }

    fn record(&self, name: &str, graded: &Graded, probed: &[Probed]) -> JudgeRecord {
        let (set, definition) = (&self.set, &self.criteria[name]);
        let tests = |language: Option<&str>| {
            let in_scope =
                |query: usize| language.is_none_or(|it| set.index.queries[query].language == it);
            let labelled = self.labels.get(name).into_iter().flat_map(BTreeMap::keys);
            let labelled = labelled
                .filter(|&&at| in_scope(set.answers[at].query))
                .filter_map(|&at| value(&graded[name][at]).zip(self.label(name, at)));
            let probed = Vec::from_iter(probed.iter().filter(|it| in_scope(it.query)));
            Tests::new(&probed, &Vec::from_iter(labelled))
        };
        let codes = Some(set.index.languages()).filter(|codes| codes.len() > 1).unwrap_or_default();
        let roles = definition.roles(self.settings.has_judge()).iter();
        JudgeRecord {
            own: if let Definition::Own(own) = definition { Some(own.clone()) } else { None },
            models: roles.filter_map(|role| self.settings.models.get(role).cloned()).collect(),
            overall: tests(None),
            languages: codes.into_iter().map(|code| (code.into(), tests(Some(code)))).collect(),
        }
    }

    pub(super) fn results(
        &self,
        graded: &Graded,
        probed: &BTreeMap<String, Vec<Probed>>,
        context: &Context,
    ) -> Results {
        let (set, settings, all) = (&self.set, &self.settings, 0..self.set.answers.len());
        let (mut stages, mut by_system) =
            (StageFailures::new(&set.index), BTreeMap::<_, Failures>::new());
        for (name, column) in graded {
            for (answer, outcome) in set.answers.iter().zip(column) {
                let Some(outcome) = outcome else { continue };
                stages.record(name, &[answer], outcome);
                by_system
                    .entry((name, &set.index.systems[answer.system]))
                    .or_default()
                    .record(outcome, "");
            }
        }
        let groups = by_system.into_iter().map(|((name, system), failures)| {
            (failures, format!("answers of {system} went unscored on `{name}`"))
        });
        let (failures, cuts) = stages.counts();
        let record = |name: &String| {
            (name.clone(), self.record(name, graded, probed.get(name).map_or(&[], Vec::as_slice)))
        };
        let slices = map_slices(&self.slices.members, |_, _, places| Slice {
            systems: self.means(graded, places.iter().copied(), mean_grade),
        });
        let (languages, slices) = split_languages(slices, &settings.by);
        let mut corrected = self.means(graded, all.clone(), |items| Mean::corrected(items));
        corrected.retain(|_, means| !means.is_empty());
        let mut results = Results {
            answers: set.answers.len(),
            queries: set.index.queries.len(),
            systems: self.means(graded, all, mean_grade),
            languages,
            slices,
            slice_differences: None,
            corrected: (!corrected.is_empty()).then_some(Slice { systems: corrected }),
            criteria: graded.keys().map(record).collect(),
            preset: settings.preset.clone(),
            notes: settings.notes.clone(),
            unscored: stages.unscored(),
            failures,
            cuts,
            citations: self.citations.clone(),
            too_many_unscored: Failures::excess(groups, settings.max_unscored),
            work: context.work(),
            label_shares: context.label_shares(),
            caveats: Caveats::default(),
        };
        let answers =
            set.answers.iter().map(|it| (it.query, set.index.systems[it.system].as_str()));
        let coverage = Coverage::of(answers);
        let of_input = coverage.caveats(settings.max_unscored).chain(settings.hints.filter());
        results.caveats = results.shown_caveats().into_iter().chain(of_input).collect();
        let mut differences = self.slice_differences(graded);
        differences.retain(|it| it.stands(&results.caveats));
        results.slice_differences = Some(differences);
        let empty = listed(results.criteria.keys().filter(|name| !results.is_graded(name)));
        results
            .caveats
            .remark((!empty.is_empty()).then(|| format!("No answer has a grade on: {empty}.")));
        results.caveats.remark([self.warnings.clone(), context.warnings()].concat());
        results
    }
}

fn mean_grade(items: &[Item]) -> Option<Mean> {
    Mean::of(&Vec::from_iter(items.iter().map(|&(id, grade, _)| (id, grade))))
}

impl Results {
    pub fn summary(&self) -> String {
        let systems = match Vec::from_iter(self.systems.keys())[..] {
            [only] => only.clone(),
            ref all => format!("{} systems", all.len()),
        };
        let Self { answers, queries, .. } = self;
        self.caveats
            .headline(format!("Grades of {answers} answers from {systems} to {queries} queries."))
    }

    /// The kinds of caveat that single out a criterion, or a system's mean on it.
    pub fn notes_on(&self, criterion: &str, system: Option<&str>) -> String {
        self.caveats.notes(Subject {
            systems: system.as_slice(),
            language: None,
            criterion: Some(criterion),
        })
    }

    fn is_graded(&self, criterion: &str) -> bool {
        self.systems.values().any(|means| means.contains_key(criterion))
    }

    /// The caveats that follow from the figures alone.
    pub(super) fn shown_caveats(&self) -> Vec<Caveat> {
        let reasons = BTreeSet::from_iter(self.failures.iter().filter_map(|it| it.reason.as_ref()));
        let left_out = format!(
            "{} grades went unscored and are left out: {}.",
            self.unscored,
            listed(reasons)
        );
        let cut = listed(BTreeSet::from_iter(self.cuts.iter().map(|cut| &cut.stage)));
        let others = [
            self.too_many_unscored.as_deref().map(Caveat::of_failed_run),
            (self.unscored > 0).then(|| Caveat::new(Kind::Unscored, left_out)),
            (!cut.is_empty()).then(|| {
                Caveat::new(Kind::Cuts, format!("Some inputs were cut to fit a model, for: {cut}."))
            }),
        ];
        let graded = self.criteria.iter().filter(|(name, _)| self.is_graded(name));
        graded
            .flat_map(|(name, record)| record.caveats(name))
            .chain(others.into_iter().flatten())
            .collect()
    }
}

#[test]
fn a_judge_that_is_near_chance_in_one_language_may_be_untested_in_all() {
    let tests = |near_chance| Tests { near_chance, ..Tests::new(&[], &[]) };
    let languages = [("de".into(), tests(true)), ("en".into(), tests(false))].into();
    let record =
        JudgeRecord { own: None, models: vec!["judge".into()], overall: tests(false), languages };
    let caveats = Caveats::from_iter(record.caveats("relevance"));
    let reasons = |language| {
        caveats.reasons(Subject { language, criterion: Some("relevance"), systems: &[] })
    };
    assert_eq!(reasons(Some("en")).unwrap(), "the judge is untested");
    assert!(reasons(Some("de")).unwrap().contains("near chance"));
}
