//! From predictions to credit, and from credit to a benchmark's scores.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::benchmark::{Benchmark, CATEGORIES, SECOND_SUBSETS, TIES, is_translation};
use super::cases::Case;
use super::languages::{is_english, is_foreign};
use super::preferences::{Entry, ModelResults, PreferenceSet};
use crate::record::{Pick, Prediction};
use crate::stats::estimate::{Estimate, Resampler};
use crate::stats::summary::mean;

/// What an order earns in which the judge gave no verdict.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unparsed {
    /// Half, as in the RewardBench family
    Half,
    /// Nothing, as in LLMBar
    Wrong,
    /// Its row is unscored
    Skip,
}

/// A row under one model.
#[derive(Clone, Copy)]
pub(super) struct Graded<'a> {
    pub index: usize,
    pub case: &'a Case,
    pub cluster: u64,
    pub entry: &'a Entry,
    /// From 0 to 1; `None` if the row went unscored.
    pub credit: Option<f64>,
}

/// A benchmark's scores. Whatever has no rows is absent, never 0.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Scores<T> {
    /// By row.
    pub accuracy: Option<T>,
    /// By the benchmark's own weighting.
    pub overall: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub translation: Option<T>,
    pub categories: BTreeMap<String, T>,
    pub subsets: BTreeMap<String, T>,
}

impl<T> Scores<T> {
    pub(super) fn map<U>(&self, change: impl Fn(&T) -> U) -> Scores<U> {
        let each = |named: &BTreeMap<String, T>| {
            named.iter().map(|(name, x)| (name.clone(), change(x))).collect()
        };
        Scores {
            accuracy: self.accuracy.as_ref().map(&change),
            overall: self.overall.as_ref().map(&change),
            translation: self.translation.as_ref().map(&change),
            categories: each(&self.categories),
            subsets: each(&self.subsets),
        }
    }
}

/// The lowest score of the right responses less the highest of the wrong ones, and how far the
/// right ones lie apart.
pub(super) fn gap_and_spread(scores: &[f64], correct: usize) -> (f64, f64) {
    let highest = |scores: &[f64]| scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let (right, wrong) = scores.split_at(correct);
    let lowest = right.iter().copied().fold(f64::INFINITY, f64::min);
    (lowest - highest(wrong), highest(right) - lowest)
}

pub(super) fn grouped<'a, K: Ord>(
    rows: &[Graded<'a>],
    key: impl Fn(&'a Case) -> K,
) -> BTreeMap<K, Vec<Graded<'a>>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    rows.iter().for_each(|row| groups.entry(key(row.case)).or_default().push(*row));
    groups
}

/// The values of the languages that the paper averages: all but English, with both Chinese
/// scripts merged into one.
pub(super) fn other_languages<'a>(
    values: impl IntoIterator<Item = (&'a str, &'a Estimate)>,
) -> Vec<Estimate> {
    let (chinese, rest): (Vec<_>, Vec<_>) = (values.into_iter())
        .filter(|(code, _)| is_foreign(code))
        .partition(|(code, _)| code.split('-').next() == Some("zh"));
    let merged = Estimate::plain_mean(chinese.into_iter().map(|(_, value)| value));
    rest.into_iter().map(|(_, value)| value.clone()).chain(merged).collect()
}

pub(super) struct Grader {
    pub benchmark: Benchmark,
    pub unparsed: Unparsed,
    pub resampler: Resampler,
}

impl Grader {
    /// A column's rows, sorted so that the order in the files changes nothing.
    pub fn grade<'a>(&self, set: &'a PreferenceSet, column: &'a ModelResults) -> Vec<Graded<'a>> {
        // The baseline has no verdict on two texts of one length, so it tosses a coin.
        let toss = std::ptr::eq(column, &set.longest);
        let rows = set.cases.list.iter().enumerate().filter_map(|(index, case)| {
            let entry = column.get(index)?;
            Some(Graded {
                index,
                case,
                cluster: case.cluster(),
                entry,
                credit: self.credit(&entry.prediction, toss),
            })
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| row.case);
        rows
    }

    fn credit(&self, prediction: &Prediction, toss: bool) -> Option<f64> {
        match prediction {
            Prediction::Scores { scores, correct: 1 } if toss || scores.len() > 2 => {
                let sharing = scores.iter().filter(|&&score| score == scores[0]).count();
                Some(f64::from(gap_and_spread(scores, 1).0 >= 0.0) / sharing as f64)
            }
            Prediction::Scores { scores, correct } => {
                Some(f64::from(gap_and_spread(scores, *correct).0 > 0.0))
            }
            Prediction::Verdicts { picks, .. } => {
                let credits = picks.iter().map(|pick| match (pick, self.unparsed) {
                    (Pick::Chosen, _) => Some(1.0),
                    (Pick::Unparsed, Unparsed::Half) => Some(0.5),
                    (Pick::Unparsed, Unparsed::Skip) => None,
                    _ => Some(0.0),
                });
                mean(credits.collect::<Option<Vec<_>>>()?)
            }
            Prediction::Credit(credit) => Some(*credit),
            Prediction::Unscored(_) => None,
        }
    }

    fn accuracy(&self, rows: &[Graded<'_>]) -> Option<Estimate> {
        self.resampler.mean(rows.iter().filter_map(|row| Some((row.cluster, row.credit?))))
    }

    pub fn scores(&self, rows: &[Graded<'_>]) -> Scores<Estimate> {
        let mut scores = self.pooled(rows);
        if self.benchmark != Benchmark::Multilingual {
            return scores;
        }
        let main: Vec<_> =
            rows.iter().filter(|row| !is_translation(&row.case.subset)).copied().collect();
        let languages = grouped(&main, |case| &*case.language);
        if languages.len() > 1 {
            let each: Vec<_> =
                languages.iter().map(|(&code, rows)| (code, self.pooled(rows))).collect();
            let averaged = |pick: &dyn for<'s> Fn(&'s Scores<Estimate>) -> Option<&'s Estimate>| {
                let values = each.iter().filter_map(|(code, scores)| Some((*code, pick(scores)?)));
                Estimate::plain_mean(&other_languages(values))
            };
            scores.overall = averaged(&|scores| scores.overall.as_ref());
            for (name, value) in &mut scores.categories {
                averaged(&|scores| scores.categories.get(name))
                    .into_iter()
                    .for_each(|mean| *value = mean);
            }
            for (name, value) in &mut scores.subsets {
                averaged(&|scores| scores.subsets.get(name))
                    .into_iter()
                    .for_each(|mean| *value = mean);
            }
        }
        scores
    }

    /// The scores of rows that are taken as one set, whatever their languages.
    fn pooled(&self, rows: &[Graded<'_>]) -> Scores<Estimate> {
        let subset_score = |(name, rows): (&str, Vec<Graded<'_>>)| {
            let by_formula = self.benchmark == Benchmark::Second && name == TIES;
            Some((
                name.to_owned(),
                if by_formula { self.ties(&rows) } else { self.accuracy(&rows) }?,
            ))
        };
        let subsets: BTreeMap<_, _> =
            grouped(rows, |case| &*case.subset).into_iter().filter_map(subset_score).collect();
        let translated = self.benchmark == Benchmark::Multilingual
            && rows.iter().any(|row| !is_english(&row.case.language));
        let categories: BTreeMap<_, _> = match self.benchmark {
            Benchmark::Plain => BTreeMap::new(),
            Benchmark::Second => SECOND_SUBSETS
                .iter()
                .filter_map(|&name| Some((name.to_owned(), subsets.get(name)?.clone())))
                .collect(),
            Benchmark::First | Benchmark::Multilingual => (CATEGORIES.iter())
                .filter_map(|&(category, members)| {
                    let parts = members.iter().filter_map(|&(name, english, other)| {
                        Some((
                            f64::from(if translated { other } else { english }),
                            subsets.get(name)?,
                        ))
                    });
                    Some((category.to_owned(), Estimate::weighted_mean(parts)?))
                })
                .collect(),
        };
        let task = subsets
            .iter()
            .filter(|(name, _)| self.benchmark != Benchmark::Plain && is_translation(name));
        let (accuracy, translation) =
            (self.accuracy(rows), Estimate::plain_mean(task.map(|(_, value)| value)));
        let overall = match self.benchmark {
            Benchmark::Plain => accuracy.clone(),
            _ => Estimate::plain_mean(categories.values()).or_else(|| translation.clone()),
        };
        Scores { accuracy, overall, translation, categories, subsets }
    }

    /// RewardBench 2's Ties: right answers must beat wrong ones, and by more than they differ
    /// among themselves. It can reach 1.01.
    fn ties(&self, rows: &[Graded<'_>]) -> Option<Estimate> {
        let (mut single, mut tied) = (BTreeMap::new(), BTreeMap::new());
        for row in rows {
            if let (Some((several, question)), Prediction::Scores { scores, correct }) =
                (row.case.ties_part(), &row.entry.prediction)
            {
                let part = if several { &mut tied } else { &mut single };
                part.insert(
                    (&row.case.language, question),
                    (row.cluster, gap_and_spread(scores, *correct)),
                );
            }
        }
        let [single_right, tied_right] = [&single, &tied].map(|part| {
            self.resampler
                .mean(part.values().map(|&(cluster, (gap, _))| (cluster, f64::from(gap > 0.0))))
        });
        let margins = tied.iter().filter_map(|(question, &(cluster, (gap, spread)))| {
            let least = gap.min(single.get(question)?.1.0);
            let bonus =
                Some((least / spread - 1.0).tanh()).filter(|bonus| !bonus.is_nan()).unwrap_or(0.0);
            Some((
                cluster,
                0.2 * f64::from(gap > spread) + 0.2 * f64::from(least > spread) + 0.01 * bonus,
            ))
        });
        let parts = [&single_right?, &tied_right?, &self.resampler.mean(margins)?];
        Estimate::of(&parts, |parts| 0.3 * parts[0] + 0.3 * parts[1] + parts[2])
    }
}
