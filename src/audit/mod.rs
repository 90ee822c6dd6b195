//! `audit`: how far judges and reward models can be trusted, by language.

pub(crate) mod across;
pub(crate) mod benchmark;
mod cases;
pub(crate) mod figures;
mod folder;
pub(crate) mod grading;
pub(crate) mod job;
mod languages;
mod model;
pub(crate) mod preferences;
mod sources;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::across::{Across, ByLanguage, Gap, Groups, difference, on_shared_ids, overalls};
use self::benchmark::{Benchmark, is_translation};
use self::figures::{Contrast, Figures};
use self::grading::{Graded, Grader, Unparsed, grouped};
use self::languages::{Profile, is_english, is_foreign};
use self::preferences::{Kind, ModelResults, PreferenceSet};
use crate::error::listed;
use crate::job::Failures;
use crate::record::Prediction;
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
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ModelAudit {
    pub model: String,
    pub kind: Kind,
    #[serde(flatten)]
    pub figures: Figures,
    /// By each language's spelling in the files.
    pub languages: BTreeMap<String, LanguageAudit>,
    pub across_languages: Option<Across>,
    pub no_better_than_longest: Vec<String>,
    pub no_better_than_chance: Vec<String>,
    pub other_translation: Option<Translations>,
    /// How many rows went unscored for each reason.
    pub reasons: BTreeMap<String, usize>,
    pub checkpoint: Option<ModelInfo>,
}

#[derive(Debug, Serialize)]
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

    /// The translation task belongs to no language.
    fn by_language<'a>(&self, rows: &[Graded<'a>]) -> BTreeMap<&'a str, Vec<Graded<'a>>> {
        let in_task = |row: &&Graded<'_>| {
            self.benchmark != Benchmark::Plain && is_translation(&row.case.subset)
        };
        grouped(&rows.iter().filter(|row| !in_task(row)).copied().collect::<Vec<_>>(), |case| {
            &*case.language
        })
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
                kappa: kappas.get(code).map(Estimate::interval),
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
                figures.longest.as_ref().is_some_and(|longest| !longest.better)
            }),
            no_better_than_chance: named(|figures| !figures.better_than_chance),
            languages: each,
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
            .map(|(code, gap)| (set.cases.spelling(code).to_owned(), gap.interval()));
        let mean = Gap::averaged(&gaps).or_else(|| Gap::of(gaps.values().next()?))?;
        Some(Translations { mean, languages: languages.collect() })
    }
}

impl Audit {
    /// `other` holds the same models' predictions on another translation of the rows.
    pub fn new(set: &PreferenceSet, other: Option<&PreferenceSet>, method: GradingOptions) -> Self {
        let grader = Grader::new(set, method);
        let longest = grader.grade(set, &set.longest);
        let audit = |column| {
            let rows = grader.grade(set, column);
            let (mut audit, overall) = grader.audit(set, column, &rows, &longest);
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

        let mut audit = Self {
            conclusion: String::new(),
            benchmark: set.benchmark,
            weighting: set.benchmark.weighting(),
            method: GradingOptions { unparsed: Some(grader.unparsed), ..method },
            groups: Groups::of(means.iter().map(|(code, mean)| (*code, mean))),
            models: audits.into_iter().map(|(audit, ..)| audit).collect(),
            comparisons,
            warnings: [&set.warnings[..], other.map_or(&[], |other| &other.warnings)].concat(),
        };
        audit.warnings.extend(audit.model_warnings(set, other.is_some()));
        audit.conclusion = audit.conclude();
        audit
    }

    fn model_warnings(&self, set: &PreferenceSet, two_translations: bool) -> Vec<String> {
        let (mut model_warnings, rows) = (Vec::new(), set.rows());
        let has_ties = self.benchmark == Benchmark::Second
            && set.cases.list.iter().any(|case| case.ties_part().is_some());
        let expected = match self.benchmark {
            Benchmark::Plain => 0,
            Benchmark::Second => benchmark::SECOND_SUBSETS.len(),
            _ => benchmark::CATEGORIES.len(),
        };
        for ModelAudit { model, figures, reasons, other_translation, .. } in &self.models {
            let (graded, categories) = (figures.rows, figures.scores.categories.len());
            let notes = [
                (graded < rows, format!("has predictions for only {graded} of the {rows} rows")),
                (
                    (1..expected).contains(&categories),
                    format!(
                        "has {categories} of {}'s {expected} categories, so its overall score is not comparable with published ones",
                        self.benchmark.title()
                    ),
                ),
                (has_ties && !figures.scores.subsets.contains_key(benchmark::TIES), "has no score for Ties, which needs the scores of both ref:N and tied:N for a question".into()),
                (figures.cut > 0, format!("read {} of {graded} rows only in part", figures.cut)),
                (figures.unparsed > 0, format!("gave no verdict in {} orders", figures.unparsed)),
                (
                    two_translations && other_translation.is_none(),
                    "shares no id, subset and language with the other translation".into(),
                ),
            ];
            let holding = notes.into_iter().filter(|(holds, _)| *holds);
            model_warnings.extend(holding.map(|(_, note)| format!("{model} {note}")));
            model_warnings.extend(reasons.iter().map(|(reason, count)| {
                format!("{model}: {count} of {graded} rows went unscored: {reason}")
            }));
        }
        let languages = self.models.iter().flat_map(|model| &model.languages);
        let is_unplaced = |code: &str| is_foreign(code) && Profile::of(code).is_none();
        let unplaced = languages.filter(|(_, language)| is_unplaced(&language.code));
        let unplaced = BTreeSet::from_iter(unplaced.map(|(name, _)| name));
        if !unplaced.is_empty() && !self.groups.family.is_empty() {
            model_warnings.push(format!(
                "M-RewardBench does not place {}; kept, but left out of the groups",
                listed(unplaced)
            ));
        }
        model_warnings
    }

    fn conclude(&self) -> String {
        let best = &self.models[0];
        let Some(overall) = best.figures.intervals.overall else {
            return format!("{} has no overall score.", best.model);
        };
        let mut sentence = format!("{} scores {}", best.model, overall.in_percent());
        if overall.low.zip(overall.high).is_none() {
            return sentence + ".";
        }
        if let Some(next) = self.comparisons.first().filter(|next| next.model_a == best.model) {
            let relation = if next.contrast.better {
                ", ahead of"
            } else {
                ", which cannot be separated from"
            };
            sentence += &format!("{relation} {}", next.model_b);
        }
        let weak = |what: &str, languages: &[String]| match languages.len() {
            0 => None,
            all if all == best.languages.len() => Some(format!(". It is no better than {what}")),
            _ => Some(format!(". It is no better than {what} in {}", listed(languages.iter()))),
        };
        sentence.extend(weak("guessing", &best.no_better_than_chance));
        sentence.extend(weak("picking the longest response", &best.no_better_than_longest));
        sentence + "."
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
