//! Each system's scores over its topics.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::ClaimsJob;
use super::calibration::Calibration;
use super::models::{Models, Role};
use super::scorecard::Scorecard;
use super::settings::Against;
use super::verifier::{Check, Medium};
use crate::caveat::{Caveat, Caveats, Kind, Subject};
use crate::job::Failures;
use crate::ranking::caveats::{Coverage, MIN_QUERIES};
use crate::record::article::{Article, Claim, Origin};
use crate::record::cluster_id;
use crate::stats::estimate::Resampler;
use crate::stats::random::stable_hash;
use crate::stats::summary::{Interval, TAIL, mean, student_quantile, variance};
use crate::text::citation::CitationCounts;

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
    /// The other models that claims were decided by: of pictures, and of speech.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub media_models: BTreeMap<&'static str, String>,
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
    /// By system, of those whose answers came with passages.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub citations: BTreeMap<String, CitationCounts>,
    #[serde(flatten)]
    pub caveats: Caveats,
}

#[derive(Serialize)]
pub(crate) struct SystemScores {
    /// Means over the topics that have a value.
    #[serde(flatten)]
    pub scores: Scores,
    pub intervals: BTreeMap<String, Interval>,
    /// How many topics each mean is over.
    pub counts: BTreeMap<String, usize>,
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

fn origins<'a>(claims: impl Iterator<Item = &'a Claim>) -> BTreeMap<Origin, usize> {
    let mut counts = BTreeMap::new();
    claims.for_each(|claim| *counts.entry(claim.origin).or_default() += 1);
    counts
}

/// By system and score.
pub(super) fn failures<'a>(
    articles: &'a [Article],
    cards: &'a [Scorecard],
) -> BTreeMap<[&'a String; 2], Failures> {
    let mut totals = BTreeMap::<_, Failures>::new();
    for (article, card) in articles.iter().zip(cards) {
        for (score, failures) in &card.failures {
            totals.entry([&article.system, score]).or_default().add(failures);
        }
    }
    totals
}

impl Results {
    /// `excess` says what lost too many items, if anything did.
    pub(super) fn new(
        job: &ClaimsJob,
        cards: &[Scorecard],
        models: &Models,
        excess: Option<&str>,
    ) -> Self {
        let settings = &job.settings;
        let resampler = Resampler::new(settings.seed, settings.bootstrap);
        let measured = cards.iter().flat_map(|card| card.scores.keys().map(String::as_str));
        let names: BTreeSet<&str> = measured.chain(CENTRAL.map(|score| score.0)).collect();
        let scores = |value: &dyn Fn(&str) -> Option<f64>| -> Scores {
            names.iter().map(|&name| (name.to_owned(), value(name))).collect()
        };

        let (mut systems, mut all_failures) = (BTreeMap::new(), Vec::new());
        for ([system, score], total) in failures(&job.articles, cards) {
            all_failures.extend(total.reasons.into_iter().map(|(reason, items)| Failure {
                system: system.clone(),
                score: score.clone(),
                reason,
                items: items.len(),
                of: total.items,
            }));
        }
        let scored: Vec<_> = job.articles.iter().zip(cards).collect();
        for written in scored.chunk_by(|a, b| a.0.system == b.0.system) {
            let interval = |&name: &&str| {
                let terms = written.iter().filter_map(|(article, card)| {
                    Some((stable_hash(0, &[cluster_id(&article.topic)]), card.score(name)?))
                });
                Some((name.to_owned(), resampler.mean(terms)?.few_shares_interval()))
            };
            let intervals: BTreeMap<_, _> = names.iter().filter_map(interval).collect();
            let count = |name: &str| written.iter().filter(|it| it.1.score(name).is_some()).count();
            let articles = written.iter().map(|(article, _)| *article);
            let statements = articles.clone().flat_map(|article| &article.statements);
            let name = &written[0].0.system;
            let failed = all_failures.iter().filter(|failure| failure.system == *name);
            let topics = written
                .iter()
                .map(|(article, card)| (article.topic.clone(), scores(&|name| card.score(name))));
            let system = SystemScores {
                scores: scores(&|name| intervals.get(name).map(|interval| interval.value)),
                counts: intervals.keys().map(|name| (name.clone(), count(name))).collect(),
                intervals,
                claims: origins(statements.flat_map(|statement| &statement.claims)),
                reference_claims: origins(articles.flat_map(Article::facts).map(|f| &f.claim)),
                unscored: failed.map(|failure| failure.items).sum(),
                missing_topics: job.missing.get(name).cloned().unwrap_or_default(),
                topics: topics.collect(),
            };
            systems.insert(name.clone(), system);
        }

        let items = cards.iter().flat_map(|card| card.items.values().flatten());
        let checks: Vec<&Check> =
            items.flat_map(|item| &item.checks).map(|checked| &checked.1).collect();
        let fit = |medium| job.calibration.as_ref()?.fits.get(&medium);
        let thresholds: BTreeMap<_, _> = (checks.iter().filter_map(|check| check.medium))
            .map(|medium| (medium, fit(medium).map_or(settings.threshold, |fit| fit.threshold)))
            .collect();
        let calibrated = models.get(Role::Verifier).map(|_| {
            job.calibration.is_some() && thresholds.keys().all(|&medium| fit(medium).is_some())
        });
        let mut caveats = Caveats::from_iter(
            excess.map(Caveat::of_failed_run).into_iter().chain(settings.hints.filter()),
        );
        caveats.remark(job.warnings.clone());
        // The warnings above name the missing topics.
        let written = job.articles.iter().map(|article| (&article.topic, article.system.as_str()));
        caveats.add_silently(Coverage::of(written).caveats(settings.max_unscored));
        if calibrated == Some(false) {
            let message = format!(
                "The scores are uncalibrated: support means a probability of {} or more, which no labels have \
                 tested. Fit a threshold for text and for media with --calibrate.",
                settings.threshold
            );
            caveats.add([Caveat::new(Kind::UntestedJudge, message)]);
        }
        let unlabelled = checks.iter().filter(|check| check.unlabelled).count();
        caveats.remark(
            (unlabelled > 0).then(|| {
                format!("Checks that have no label and count as unsupported: {unlabelled}.")
            }),
        );
        let media_models = [
            ("pictures", models.get(Role::Vision).map(|model| &model.info().name)),
            ("speech", models.transcriber.as_ref().map(|model| &model.info().name)),
        ];
        let media_models =
            media_models.into_iter().filter_map(|(of, name)| Some((of, name?.clone())));
        let model = models.get(Role::Verifier).map(|model| model.info().name.clone());
        Self {
            conclusion: caveats.headline(conclusion(&systems, &caveats)),
            media_models: media_models.collect(),
            against: settings.scope.against,
            verifier: model.or(job.labels.as_ref().map(|_| "labels".into())),
            calibrated,
            thresholds,
            calibration: job.calibration.clone(),
            unscored: systems.values().map(|system| system.unscored).sum(),
            systems,
            failed_checks: checks.iter().filter(|check| check.failure.is_some()).count(),
            failures: all_failures,
            citations: job.citations.clone(),
            caveats,
        }
    }
}

/// The best system, and whether its lead on the topics that it shares with the next is clear.
fn conclusion(systems: &BTreeMap<String, SystemScores>, caveats: &Caveats) -> String {
    let candidates =
        CENTRAL.into_iter().chain([("bertscore_f1", "BERTScore"), ("rouge_l_f1", "ROUGE-L")]);
    for (key, title) in candidates {
        let value = |scores: &Scores| scores.get(key).copied().flatten();
        let mut ranked: Vec<_> = systems
            .iter()
            .filter_map(|(name, system)| Some((name, system, 100.0 * value(&system.scores)?)))
            .collect();
        ranked.sort_by(|a, b| b.2.total_cmp(&a.2));
        match ranked[..] {
            [] => {}
            [(only, _, score)] => return format!("The {title} of {only} is {score:.1}%."),
            [(best, ours, score), (next, theirs, _), ..] => {
                let mut leads = BTreeMap::<&str, Vec<f64>>::new();
                for (topic, scores) in &ours.topics {
                    let both = value(scores).zip(theirs.topics.get(topic).and_then(value));
                    both.into_iter()
                        .for_each(|(a, b)| leads.entry(cluster_id(topic)).or_default().push(a - b));
                }
                let leads = leads
                    .values()
                    .map(|samples| samples.iter().sum::<f64>() / samples.len() as f64);
                let leads = Vec::from_iter(leads);
                let is_clear = leads.len() >= MIN_QUERIES && lowest_mean(&leads) > Some(0.0);
                let subject = Subject { systems: &[best], ..Subject::default() };
                let lead = match caveats.reasons(subject) {
                    Some(reasons) => format!("but no winner can be named, because {reasons}"),
                    None if is_clear => format!("and leads {next}"),
                    None => format!("but does not clearly lead {next}"),
                };
                return format!("{best} has the highest {title}, {score:.1}%, {lead}.");
            }
        }
    }
    "There is no InfoF1 or CiteF1.".into()
}

/// The lower end of Student's 95% interval.
fn lowest_mean(values: &[f64]) -> Option<f64> {
    let error = (variance(values)? / values.len() as f64).sqrt();
    Some(mean(values.iter().copied())? + error * student_quantile(TAIL, values.len() as f64 - 1.0)?)
}
