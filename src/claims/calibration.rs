//! Fits a verifier's thresholds on labelled claims, and tests them on topics that the fit has not
//! seen.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::media_folder::MediaFolder;
use super::model_verifier::ModelVerifier;
use super::models::Models;
use super::recorded::Recorded;
use super::settings::{Settings, Unlabelled};
use super::usage;
use super::verifier::{Medium, Question, Verifier, is_blank};
use crate::error::{Error, Result};
use crate::record::article::{Article, EvidenceRef, Label};
use crate::stats::random::Random;
use crate::stats::summary::Interval;
use crate::stats::threshold::{auc, balanced_accuracy, best_threshold};
use crate::store::{Format, FormatTag};

const FORMAT: Format = Format { name: "dikast-calibration", migrations: &[] };
/// Topics are dealt into at most this many folds.
const FOLDS: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Calibration {
    #[serde(flatten)]
    tag: FormatTag,
    pub fits: BTreeMap<Medium, Fit>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Fit {
    /// Fitted on all the topics.
    pub threshold: f64,
    pub labels: usize,
    pub topics: usize,
    pub auc: Interval,
    /// Each topic is judged by a threshold that was fitted without it.
    pub balanced_accuracy: Interval,
    pub balanced_accuracy_at_half: f64,
    /// The models and flags for which it holds.
    setup: BTreeMap<String, String>,
}

impl Calibration {
    pub(super) fn read(path: &Path) -> Result<Self> {
        FORMAT.read(path)
    }

    /// Refuses thresholds that were fitted for another verifier.
    pub(super) fn check(
        &self,
        models: &Models,
        media_folder: &MediaFolder,
        settings: &Settings,
    ) -> Result<()> {
        let Some(verifier) = models.verifier(media_folder, settings) else { return Ok(()) };
        for (&medium, fit) in &self.fits {
            let differs = |(flag, value): &(String, String)| {
                fit.setup.get(flag).is_some_and(|fitted| fitted != value)
            };
            if let Some((flag, _)) = models.setup(&verifier, medium).into_iter().find(differs) {
                return usage(&format!(
                    "the --calibration was fitted with another {flag}; fit a new one with --calibrate"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn apply(&self, thresholds: &mut [f64; 2]) {
        self.fits.iter().for_each(|(&medium, fit)| thresholds[medium as usize] = fit.threshold);
    }
}

struct CalibrationExample {
    article: usize,
    claim: String,
    basis: EvidenceRef,
    supported: bool,
}

/// Labelled claims that are fit to calibrate on.
pub(super) struct CalibrationSet(BTreeMap<Medium, Vec<CalibrationExample>>);

impl CalibrationSet {
    pub fn new(labels: &[Label], articles: &[Article], media_folder: &MediaFolder) -> Result<Self> {
        let (mut by_medium, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for ((place, claim, basis), supported) in Recorded::new(labels, Unlabelled::Skip).verdicts()
        {
            let article = &articles[place];
            // A label that names no system stands once for each, and must count once.
            let own_words =
                matches!(basis, EvidenceRef::Prediction | EvidenceRef::Citing(_)).then_some(place);
            let passages: Vec<_> =
                basis.source_ids().iter().map(|id| article.passage(id)).collect();
            if !is_blank(article, basis)
                && seen.insert((&article.topic, claim, basis, own_words, passages, supported))
            {
                let example = CalibrationExample {
                    article: place,
                    claim: claim.to_owned(),
                    basis: basis.clone(),
                    supported,
                };
                by_medium.entry(media_folder.medium(article, basis)).or_default().push(example);
            }
        }
        let is_testable = |labelled: &Vec<CalibrationExample>| {
            [true, false].into_iter().all(|class| {
                let examples = labelled.iter().filter(|example| example.supported == class);
                BTreeSet::from_iter(examples.map(|example| &articles[example.article].topic)).len()
                    > 1
            })
        };
        if by_medium.is_empty() || !by_medium.values().all(is_testable) {
            return usage(
                "--calibrate tests on topics that it has not fitted on, so it needs supported claims in two topics or more, \
                 and unsupported ones likewise; text and media count apart",
            );
        }
        Ok(Self(by_medium))
    }

    /// With a warning if the verifier failed on some of the claims.
    pub fn fit(
        &self,
        articles: &[Article],
        verifier: &ModelVerifier<'_>,
        models: &Models,
        settings: &Settings,
    ) -> Result<(Calibration, Option<String>)> {
        let (mut fits, mut failed) = (BTreeMap::new(), 0);
        for (&medium, labelled) in &self.0 {
            let questions: Vec<_> = (labelled.iter())
                .map(|CalibrationExample { article, claim, basis, .. }| Question {
                    article: *article,
                    claim,
                    sentence: None,
                    basis,
                })
                .collect();
            let mut by_topic = BTreeMap::<_, Vec<_>>::new();
            for (example, check) in labelled.iter().zip(verifier.verify(articles, &questions)?) {
                if check.failure.is_some() {
                    failed += 1;
                } else {
                    let row = (check.probability().unwrap_or(0.0), example.supported);
                    by_topic.entry(&articles[example.article].topic).or_default().push(row);
                }
            }
            let topics: Vec<_> = by_topic.into_values().collect();
            let unfit = "no threshold can be fitted: too few labelled claims were scored, or all got one probability";
            let fit = fit(&topics, models.setup(verifier, medium), settings)
                .ok_or_else(|| Error::Run(unfit.into()))?;
            fits.insert(medium, fit);
        }
        let warning = (failed > 0).then(|| {
            format!(
                "The calibration leaves out {failed} labelled claims that could not be checked."
            )
        });
        Ok((Calibration { tag: FORMAT.tag(), fits }, warning))
    }
}

/// A probability, and whether the claim is labelled as supported.
type Rows = Vec<(f64, bool)>;

fn fit(topics: &[Rows], setup: BTreeMap<String, String>, settings: &Settings) -> Option<Fit> {
    let without = |fold: usize| {
        let others = topics.iter().enumerate().filter(|(at, _)| at % FOLDS != fold);
        best_threshold(&others.flat_map(|(_, rows)| rows.clone()).collect::<Rows>())
    };
    let thresholds: Vec<f64> = (0..FOLDS.min(topics.len())).map(without).collect::<Option<_>>()?;
    let margins: Vec<Rows> = (topics.iter().zip(thresholds.iter().cycle()))
        .map(|(rows, threshold)| rows.iter().map(|row| (row.0 - threshold, row.1)).collect())
        .collect();
    let with_interval = |topics: &[Rows], figure: &dyn Fn(&Rows) -> Option<f64>| {
        let draw = |round| {
            let mut random = Random::new(settings.seed, "calibration", round);
            figure(
                &topics.iter().flat_map(|_| topics[random.below(topics.len())].clone()).collect(),
            )
        };
        let draws: Vec<_> = (0..settings.bootstrap).filter_map(draw).collect();
        Some(Interval::from_draws(figure(&topics.concat())?, &draws))
    };
    let all = topics.concat();
    Some(Fit {
        threshold: best_threshold(&all)?,
        labels: all.len(),
        topics: topics.len(),
        auc: with_interval(topics, &|rows| auc(rows))?,
        balanced_accuracy: with_interval(&margins, &|rows| balanced_accuracy(rows, 0.0))?,
        balanced_accuracy_at_half: balanced_accuracy(&all, 0.5)?,
        setup,
    })
}
