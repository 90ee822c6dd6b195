//! Each system's scores over its topics.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Study;
use super::calibration::Calibration;
use super::models::Panel;
use super::scorecard::{Scorecard, Tally};
use super::settings::Against;
use super::verifier::{Check, Medium};
use crate::record::article::{Article, Origin};
use crate::stats::estimate::Resampler;
use crate::stats::random::stable_hash;
use crate::stats::summary::{Interval, TAIL, mean, student_quantile, variance};

/// Always in the results, if only as nulls. The conclusion is about the first that has values.
const CENTRAL: [(&str, &str); 6] = [
    ("info_f1", "InfoF1"),
    ("info_precision", "information precision"),
    ("cite_f1", "CiteF1"),
    ("info_recall", "information recall"),
    ("cite_precision", "citation precision"),
    ("cite_recall", "citation recall"),
];

type Scores = BTreeMap<String, Option<f64>>;

#[derive(Serialize)]
pub(crate) struct Results {
    pub conclusion: String,
    pub against: Against,
    /// A model, or `labels`.
    pub verifier: Option<String>,
    /// Whether every threshold in use was fitted on labels. Null if no model gave verdicts.
    pub calibrated: Option<bool>,
    pub thresholds: BTreeMap<Medium, f64>,
    pub calibration: Option<Calibration>,
    pub systems: BTreeMap<String, SystemScores>,
    /// Items that were left out of a score.
    pub unscored: usize,
    /// Times that a claim could not be held against all of a piece of evidence.
    pub failed_checks: usize,
    pub failures: Vec<Failure>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct SystemScores {
    /// Means over the topics that have a value.
    #[serde(flatten)]
    pub scores: Scores,
    pub intervals: BTreeMap<String, Interval>,
    /// How many claims came from where.
    pub claims: BTreeMap<Origin, usize>,
    pub reference_claims: BTreeMap<Origin, usize>,
    pub unscored: usize,
    pub missing_topics: Vec<String>,
    pub topics: BTreeMap<String, Scores>,
}

/// The items of one system's score that went unscored for one reason.
#[derive(Serialize)]
pub(crate) struct Failure {
    pub system: String,
    pub score: String,
    pub reason: String,
    pub items: usize,
    /// All the items of that system and score.
    pub of: usize,
}

fn count(origins: impl Iterator<Item = Origin>) -> BTreeMap<Origin, usize> {
    let mut counts = BTreeMap::new();
    origins.for_each(|origin| *counts.entry(origin).or_default() += 1);
    counts
}

fn failures(own: &[(&Article, &Scorecard)]) -> Vec<Failure> {
    let mut totals = BTreeMap::<&String, Tally>::new();
    for (score, tally) in own.iter().flat_map(|(_, card)| &card.tallies) {
        let total = totals.entry(score).or_default();
        total.items += tally.items;
        for (reason, items) in &tally.failures {
            *total.failures.entry(reason.clone()).or_default() += items;
        }
    }
    let all = totals.into_iter().flat_map(|(score, Tally { items: of, failures })| {
        failures.into_iter().map(move |(reason, items)| Failure {
            system: own[0].0.system.clone(),
            score: score.clone(),
            reason,
            items,
            of,
        })
    });
    all.collect()
}

impl Results {
    pub(super) fn new(study: &Study, cards: &[Scorecard], panel: &Panel) -> Self {
        let settings = &study.settings;
        let resampler = Resampler::new(settings.seed, settings.bootstrap);
        let measured = cards.iter().flat_map(|card| card.scores.keys().map(String::as_str));
        let names: BTreeSet<&str> = measured.chain(CENTRAL.map(|own| own.0)).collect();
        let scores = |value: &dyn Fn(&str) -> Option<f64>| -> Scores {
            names.iter().map(|&name| (name.to_owned(), value(name))).collect()
        };

        let (mut systems, mut all_failures) = (BTreeMap::new(), Vec::new());
        let scored: Vec<_> = study.articles.iter().zip(cards).collect();
        for own in scored.chunk_by(|a, b| a.0.system == b.0.system) {
            let interval = |&name: &&str| {
                let terms = own.iter().filter_map(|(article, card)| {
                    Some((stable_hash(0, &[&article.topic]), card.score(name)?))
                });
                Some((name.to_owned(), resampler.mean(terms)?.few_shares_interval()))
            };
            let intervals: BTreeMap<_, _> = names.iter().filter_map(interval).collect();
            let (articles, failures) = (own.iter().map(|own| own.0), failures(own));
            let statements = articles.clone().flat_map(|article| &article.statements);
            let name = &own[0].0.system;
            let system = SystemScores {
                scores: scores(&|name| intervals.get(name).map(|interval| interval.value)),
                intervals,
                claims: count(statements.flat_map(|own| &own.claims).map(|claim| claim.origin)),
                reference_claims: count(
                    articles.flat_map(Article::facts).map(|fact| fact.claim.origin),
                ),
                unscored: failures.iter().map(|failure| failure.items).sum(),
                missing_topics: study.missing.get(name).cloned().unwrap_or_default(),
                topics: (own.iter())
                    .map(|(article, card)| {
                        (article.topic.clone(), scores(&|name| card.score(name)))
                    })
                    .collect(),
            };
            systems.insert(name.clone(), system);
            all_failures.extend(failures);
        }

        let items = cards.iter().flat_map(|card| card.items.values().flatten());
        let checks: Vec<&Check> = items.flat_map(|item| &item.checks).map(|own| &own.1).collect();
        let fit = |medium| study.calibration.as_ref()?.fits.get(&medium);
        let thresholds: BTreeMap<_, _> = (checks.iter().filter_map(|check| check.medium))
            .map(|medium| (medium, fit(medium).map_or(settings.threshold, |fit| fit.threshold)))
            .collect();
        let calibrated = panel.verifier.as_ref().map(|_| {
            study.calibration.is_some() && thresholds.keys().all(|&medium| fit(medium).is_some())
        });
        let mut warnings = study.warnings.clone();
        if calibrated == Some(false) {
            warnings.push(format!(
                "The scores are uncalibrated: support means a probability of {} or more, which no labels have \
                 tested. Fit a threshold for text and for media with --calibrate.",
                settings.threshold
            ));
        }
        let unlabelled = checks.iter().filter(|check| check.unlabelled).count();
        warnings.extend(
            (unlabelled > 0).then(|| {
                format!("Checks that have no label and count as unsupported: {unlabelled}.")
            }),
        );
        let model = panel.verifier.as_ref().map(|model| model.info().name.clone());
        Self {
            conclusion: conclusion(&systems),
            against: settings.scope.against,
            verifier: model.or(study.labels.as_ref().map(|_| "labels".into())),
            calibrated,
            thresholds,
            calibration: study.calibration.clone(),
            unscored: systems.values().map(|system| system.unscored).sum(),
            systems,
            failed_checks: checks.iter().filter(|check| check.failure.is_some()).count(),
            failures: all_failures,
            warnings,
        }
    }

    /// A system's score that lost more than `share` of its items, if there is one.
    pub fn excess(&self, share: f64) -> Option<String> {
        self.failures.chunk_by(|a, b| (&a.system, &a.score) == (&b.system, &b.score)).find_map(
            |own| {
                let (Failure { system, score, of, .. }, items) =
                    (&own[0], own.iter().map(|own| own.items).sum::<usize>());
                (items as f64 > share * *of as f64)
                    .then(|| format!("{items} of {of} items of {system}'s {score} went unscored"))
            },
        )
    }
}

/// The best system, and whether its lead on the topics that it shares with the next is clear.
fn conclusion(systems: &BTreeMap<String, SystemScores>) -> String {
    let candidates =
        CENTRAL.into_iter().chain([("bertscore_f1", "BERTScore"), ("rouge_l_f1", "ROUGE-L")]);
    for (key, title) in candidates {
        let value = |scores: &Scores| scores.get(key).copied().flatten();
        let mut ranked: Vec<_> = systems
            .iter()
            .filter_map(|(name, own)| Some((name, own, value(&own.scores)?)))
            .collect();
        ranked.sort_by(|a, b| b.2.total_cmp(&a.2));
        match ranked[..] {
            [] => {}
            [(only, _, score)] => return format!("The {title} of {only} is {score:.2}."),
            [(best, ours, score), (next, theirs, _), ..] => {
                let leads = ours.topics.iter().filter_map(|(topic, scores)| {
                    Some(value(scores)? - value(theirs.topics.get(topic)?)?)
                });
                let lead = if lowest_mean(&leads.collect::<Vec<_>>()) > Some(0.0) {
                    "and leads"
                } else {
                    "but does not clearly lead"
                };
                return format!("{best} has the highest {title}, {score:.2}, {lead} {next}.");
            }
        }
    }
    "There is no InfoF1 or CiteF1.".into()
}

/// The lower end of Student's 95% interval.
fn lowest_mean(values: &[f64]) -> Option<f64> {
    let error = (variance(values)? / values.len() as f64).sqrt();
    Some(mean(values.iter().copied())? + error * student_quantile(TAIL, values.len() - 1)?)
}
