//! `audit`: how far judges and reward models can be trusted, by language.

pub(crate) mod across;
pub(crate) mod benchmark;
mod cases;
pub(crate) mod conclusion;
pub(crate) mod figures;
mod folder;
pub(crate) mod grading;
pub(crate) mod job;
mod languages;
mod model;
pub(crate) mod preferences;
pub(crate) mod rows;
mod slices;
mod sources;
mod upstream;

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::across::{Across, ByLanguage, Gap, Groups, difference, on_shared_ids, overalls};
use self::benchmark::Benchmark;
use self::figures::{Contrast, Figures};
use self::grading::{Graded, Grader, Unparsed, grouped};
use self::languages::{is_english, is_foreign};
use self::preferences::{Kind, ModelResults, PreferenceSet};
use crate::caveat::Caveats;
use crate::job::Failures;
use crate::ranking::differences::SliceDifference;
use crate::record::{BySlice, Prediction};
use crate::score::ModelInfo;
use crate::stats::estimate::{Estimate, Resampler};
use crate::stats::summary::Interval;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct GradingOptions {
    /// Unset, it is the benchmark's own rule.
    pub unparsed: Option<Unparsed>,
    pub bootstrap: usize,
    pub seed: u64,
}

#[derive(Debug, Serialize)]
pub(crate) struct Audit {
    pub conclusion: String,
    pub benchmark: Benchmark,
    pub weighting: &'static str,
    pub method: GradingOptions,
    /// Best first.
    pub models: Vec<ModelAudit>,
    /// Each model against each that ranks below it.
    pub comparisons: Vec<Comparison>,
    /// With each language averaged over the models first.
    pub groups: Groups,
    pub slice_differences: Vec<SliceDifference>,
    #[serde(flatten)]
    pub caveats: Caveats,
}

#[derive(Debug, Serialize)]
pub(crate) struct ModelAudit {
    pub model: String,
    pub kind: Kind,
    #[serde(flatten)]
    pub figures: Figures,
    /// By each language's spelling in the files.
    pub languages: BTreeMap<String, LanguageAudit>,
    /// For the fields of `--by`.
    #[serde(skip_serializing_if = "BySlice::is_empty")]
    pub slices: BySlice<LanguageAudit>,
    pub across_languages: Option<Across>,
    pub no_better_than_longest: Vec<String>,
    pub no_better_than_chance: Vec<String>,
    pub other_translation: Option<Translations>,
    /// How many rows went unscored for each reason.
    pub reasons: BTreeMap<String, usize>,
    pub checkpoint: Option<ModelInfo>,
}

/// Any other slice has its value for a code, and is not compared with English.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct LanguageAudit {
    pub code: String,
    #[serde(flatten)]
    pub figures: Figures,
    pub english_gap: Option<Gap>,
    /// Cohen's, with English.
    pub kappa: Option<Interval>,
}

/// This translation's scores less the other's, on the ids that both have.
#[derive(Debug, Serialize)]
pub(crate) struct Translations {
    #[serde(flatten)]
    pub mean: Gap,
    pub languages: BTreeMap<String, Interval>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Comparison {
    pub model_a: String,
    pub model_b: String,
    #[serde(flatten)]
    pub contrast: Contrast,
}

impl Grader {
    fn new(set: &PreferenceSet, method: GradingOptions) -> Self {
        Self {
            benchmark: set.benchmark,
            unparsed: method.unparsed.unwrap_or(set.usual_unparsed()),
            resampler: Resampler::new(method.seed, method.bootstrap),
        }
    }

    fn by_language<'a>(&self, rows: &[Graded<'a>]) -> BTreeMap<&'a str, Vec<Graded<'a>>> {
        let rows = rows.iter().filter(|row| self.benchmark.has_language(&row.case.subset));
        grouped(&Vec::from_iter(rows.copied()), |case| &*case.language)
    }

    fn gap_on_shared_ids(
        &self,
        ours: &[Graded<'_>],
        theirs: &[Graded<'_>],
    ) -> grading::Scores<Estimate> {
        // Under our languages, so that both sides get the same weights.
        let (ours, theirs) = on_shared_ids(ours, theirs);
        let theirs: Vec<_> = theirs
            .iter()
            .zip(&ours)
            .map(|(row, ours)| Graded { case: ours.case, ..*row })
            .collect();
        difference(&self.scores(&ours), &self.scores(&theirs))
    }

    /// One model's audit, and its overall score in each language.
    fn audit<'a>(
        &self,
        set: &PreferenceSet,
        column: &ModelResults,
        rows: &[Graded<'a>],
        longest: &[Graded<'_>],
    ) -> (ModelAudit, Vec<(&'a str, Estimate)>) {
        let (languages, baselines) = (self.by_language(rows), self.by_language(longest));
        let scores: ByLanguage<'a> =
            languages.iter().map(|(&code, rows)| (code, self.scores(rows))).collect();
        let (mut gaps, mut shared_gaps, mut kappas) =
            (ByLanguage::new(), ByLanguage::new(), BTreeMap::new());
        if let Some((english_code, english)) = languages.iter().find(|(code, _)| is_english(code)) {
            for (&code, rows) in languages.iter().filter(|(code, _)| is_foreign(code)) {
                gaps.insert(code, difference(&scores[code], &scores[english_code]));
                shared_gaps.insert(code, self.gap_on_shared_ids(rows, english));
                kappas.extend(self.language_kappa(rows, english).map(|kappa| (code, kappa)));
            }
        }
        let each = languages.iter().map(|(&code, rows)| {
            let longest = baselines.get(code).map_or(&[][..], Vec::as_slice);
            let audit = LanguageAudit {
                code: code.into(),
                figures: self.figures(column.kind, rows, &scores[code], longest),
                english_gap: gaps.get(code).and_then(Gap::of),
                kappa: kappas.get(code).map(Estimate::signed_interval),
            };
            (set.cases.spelling(code).to_owned(), audit)
        });
        let each: BTreeMap<String, LanguageAudit> = each.collect();
        let named = |holds: fn(&Figures) -> bool| {
            let has_interval =
                |figures: &Figures| figures.intervals.accuracy.is_some_and(|x| x.low.is_some());
            let found =
                each.iter().filter(|(_, one)| has_interval(&one.figures) && holds(&one.figures));
            found.map(|(name, _)| name.clone()).collect()
        };
        let mut reasons = BTreeMap::new();
        for row in rows.iter().filter(|row| row.credit.is_none()) {
            let reason = if let Prediction::Unscored(reason) = &row.entry.prediction {
                reason
            } else {
                "the judge gave no verdict"
            };
            *reasons.entry(reason.to_owned()).or_default() += 1;
        }
        let audit = ModelAudit {
            model: column.name.clone(),
            kind: column.kind,
            figures: self.figures(column.kind, rows, &self.scores(rows), longest),
            across_languages: Across::new(&scores, &gaps, &shared_gaps, &kappas)
                .filter(|_| languages.len() > 1),
            no_better_than_longest: named(|figures| {
                figures.as_used().2.is_some_and(|longest| !longest.better)
            }),
            no_better_than_chance: named(|figures| !figures.better_than_chance),
            languages: each,
            slices: BySlice::new(),
            other_translation: None,
            reasons,
            checkpoint: column.model.clone(),
        };
        let overall = scores.into_iter().filter_map(|(code, scores)| Some((code, scores.overall?)));
        (audit, overall.collect())
    }

    fn translations(
        &self,
        set: &PreferenceSet,
        ours: &[Graded<'_>],
        theirs: &[Graded<'_>],
    ) -> Option<Translations> {
        let (ours, theirs) = (self.by_language(ours), self.by_language(theirs));
        let gaps = ours.iter().filter_map(|(&code, rows)| {
            Some((code, self.gap_on_shared_ids(rows, theirs.get(code)?)))
        });
        let gaps: ByLanguage<'_> = gaps.collect();
        let languages = overalls(&gaps)
            .map(|(code, gap)| (set.cases.spelling(code).to_owned(), gap.signed_interval()));
        let mean = Gap::averaged(&gaps).or_else(|| Gap::of(gaps.values().next()?))?;
        Some(Translations { mean, languages: languages.collect() })
    }
}

impl Audit {
    /// `other` holds the same models' predictions on another translation of the rows. The
    /// conclusion is left to [`conclude`](Self::conclude).
    pub fn new(
        set: &PreferenceSet,
        other: Option<&PreferenceSet>,
        by: &[String],
        method: GradingOptions,
    ) -> Self {
        let grader = Grader::new(set, method);
        let longest = grader.grade(set, &set.longest);
        let audit = |column| {
            let rows = grader.grade(set, column);
            let (mut audit, overall) = grader.audit(set, column, &rows, &longest);
            audit.slices = grader.slices(set, by, &audit, [&rows, &longest]);
            audit.other_translation = other.and_then(|other| {
                let lone = set.columns.len() == 1 && other.columns.len() == 1;
                let same =
                    other.columns.iter().find(|theirs| lone || theirs.name == audit.model)?;
                grader.translations(set, &rows, &grader.grade(other, same))
            });
            (audit, overall, rows)
        };
        let mut audits: Vec<_> = set.columns.par_iter().map(audit).collect();
        let standing =
            |audit: &ModelAudit| audit.figures.scores.overall.unwrap_or(f64::NEG_INFINITY);
        audits.sort_by(|a, b| standing(&b.0).total_cmp(&standing(&a.0)));

        let pairs: Vec<_> =
            (0..audits.len()).flat_map(|a| (a + 1..audits.len()).map(move |b| (a, b))).collect();
        let compare = |&(a, b): &(usize, usize)| {
            let ((first, _, ours), (second, _, theirs)) = (&audits[a], &audits[b]);
            let contrast = grader.contrast(ours, theirs)?;
            Some(Comparison {
                model_a: first.model.clone(),
                model_b: second.model.clone(),
                contrast,
            })
        };
        let comparisons = pairs.par_iter().filter_map(compare).collect();
        let mut over_models = BTreeMap::<&str, Vec<&Estimate>>::new();
        for (code, overall) in audits.iter().flat_map(|(_, overall, _)| overall) {
            over_models.entry(code).or_default().push(overall);
        }
        let means: Vec<_> = over_models
            .into_iter()
            .filter_map(|(code, all)| Some((code, Estimate::plain_mean(all)?)))
            .collect();

        let graded = audits.iter().map(|(audit, _, rows)| (&*audit.model, &rows[..]));
        let slice_differences = slices::differences(set, graded);
        let mut caveats = Caveats::default();
        caveats.remark([&set.warnings[..], other.map_or(&[], |other| &other.warnings)].concat());
        Self {
            conclusion: String::new(),
            benchmark: set.benchmark,
            weighting: set.benchmark.weighting(),
            method: GradingOptions { unparsed: Some(grader.unparsed), ..method },
            groups: Groups::of(means.iter().map(|(code, mean)| (*code, mean))),
            models: audits.into_iter().map(|(audit, ..)| audit).collect(),
            comparisons,
            slice_differences,
            caveats,
        }
    }

    /// Of a model's rows, or of its verdicts.
    fn excess(&self, allowed: f64) -> Option<String> {
        let groups = self.models.iter().flat_map(|ModelAudit { model, figures, .. }| {
            let orders = figures.rows + figures.orders.as_ref().map_or(0, |orders| orders.rows);
            [
                (
                    Failures::of(figures.unscored, figures.rows),
                    format!("rows went unscored by {model}"),
                ),
                (
                    Failures::of(figures.unparsed, orders),
                    format!("orders had no verdict from {model}"),
                ),
            ]
        });
        Failures::excess(groups, allowed)
    }
}
