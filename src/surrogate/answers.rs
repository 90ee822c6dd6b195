//! The forest on one row an answer. It has many more rows to learn from than one on systems.
//!
//! A row holds an answer's features, and the same less their mean for its query. The target is the
//! answer's win rate, weighted by its verdicts.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::inputs::Inputs;
use super::{MOST_FOLDS, fold_of};
use crate::ranking::ratings::FitOptions;
use crate::record::Verdict;
use crate::stats::bradley_terry::Count;
use crate::stats::forest::{Forest, Sample, Settings};
use crate::stats::random::{Random, stable_hash};
use crate::stats::summary::mean;

/// Training takes whole queries up to this many answers; more change nothing but the time.
const MOST_TRAINING_ANSWERS: usize = 20_000;
/// With leaves of five, fewer answers than this hardly let a tree split.
const FEWEST_TRAINING_ANSWERS: usize = 30;

/// Predicted win rates, for each answer.
pub(super) struct WinRates {
    /// By a forest that saw no verdict on the answer's system.
    pub unseen: Vec<f64>,
    pub in_sample: Vec<f64>,
    /// In sample, from random numbers in place of the features.
    pub from_noise: Vec<f64>,
    /// For each feature, plain and centred together.
    pub importance: Vec<f64>,
}

struct Trainer<'a> {
    inputs: &'a Inputs<'a>,
    /// By feature, then by query.
    query_means: Vec<Vec<Option<f64>>>,
    /// The verdicts of the training queries, with A's share of the win.
    games: Vec<(&'a Verdict, f64)>,
    /// By system. Those with none are not trained on.
    folds: Vec<Option<usize>>,
    settings: Settings,
}

/// `None` if the verdicts do not reach enough of the answers of `systems`.
pub(super) fn win_rates(
    inputs: &Inputs,
    verdicts: &[Verdict],
    systems: &[usize],
    method: &FitOptions,
) -> Option<WinRates> {
    let trainer = Trainer::new(inputs, verdicts, systems, method);
    let answers = &inputs.set.answers;
    let row = |answer| trainer.row(answer);
    let noise = |answer| {
        let mut random = Random::new(method.seed, "answer noise", answer);
        (0..2 * inputs.columns.len()).map(|_| Some(random.uniform())).collect()
    };
    let everyone = trainer.targets(|_| true);
    if everyone.len() < FEWEST_TRAINING_ANSWERS {
        return None;
    }
    let (forest, noise_forest) =
        (trainer.fit(&everyone, None, row)?, trainer.fit(&everyone, None, noise)?);
    let in_sample: Vec<_> =
        (0..answers.len()).into_par_iter().map(|a| forest.predict(&row(a))).collect();
    let from_noise =
        (0..answers.len()).into_par_iter().map(|a| noise_forest.predict(&noise(a))).collect();

    let mut unseen = in_sample.clone();
    for fold in 0..systems.len().min(MOST_FOLDS) {
        let is_held_out = |system: usize| trainer.folds[system] == Some(fold);
        let others = trainer.targets(|verdict| !is_held_out(verdict.a) && !is_held_out(verdict.b));
        // A baseline that is in every verdict can only have its own rows held out.
        let forest =
            trainer.fit(&others, None, row).or_else(|| trainer.fit(&everyone, Some(fold), row))?;
        let held_out = unseen
            .par_iter_mut()
            .enumerate()
            .filter(|(answer, _)| is_held_out(answers[*answer].system));
        held_out.for_each(|(answer, rate)| *rate = forest.predict(&row(answer)));
    }
    let importance = forest.importance.chunks(2).map(|pair| pair[0] + pair[1]).collect();
    Some(WinRates { unseen, in_sample, from_noise, importance })
}

impl<'a> Trainer<'a> {
    fn new(
        inputs: &'a Inputs,
        verdicts: &'a [Verdict],
        systems: &[usize],
        method: &FitOptions,
    ) -> Self {
        let (set, queries) = (inputs.set, &inputs.set.index.queries);
        let means = |column: &Vec<Option<f64>>| {
            (0..queries.len())
                .map(|query| mean(column[set.answering(query)].iter().flatten().copied()))
                .collect()
        };
        let mut judged: Vec<_> =
            verdicts.chunk_by(|a, b| a.query == b.query).map(|run| run[0].query).collect();
        judged.sort_by_cached_key(|&q| {
            stable_hash(method.seed, &["train", &queries[q].id, &queries[q].language])
        });
        let training: BTreeSet<_> =
            judged.into_iter().take(MOST_TRAINING_ANSWERS / set.index.systems.len()).collect();
        let games = verdicts.iter().filter(|verdict| training.contains(&verdict.query));
        let mut folds = vec![None; set.index.systems.len()];
        systems
            .iter()
            .enumerate()
            .for_each(|(place, &system)| folds[system] = Some(fold_of(place)));
        Self {
            inputs,
            query_means: inputs.columns.iter().map(means).collect(),
            games: games.filter_map(|verdict| Some((verdict, method.score(verdict)?))).collect(),
            folds,
            settings: Settings {
                trees: 200,
                min_leaf: 5,
                feature_share: 1.0 / 3.0,
                max_draws: 2000,
                seed: method.seed,
            },
        }
    }

    fn row(&self, answer: usize) -> Vec<Option<f64>> {
        let query = self.inputs.set.answers[answer].query;
        let both = |(column, means): (&Vec<Option<f64>>, &Vec<Option<f64>>)| {
            [column[answer], column[answer].zip(means[query]).map(|(value, mean)| value - mean)]
        };
        self.inputs.columns.iter().zip(&self.query_means).flat_map(both).collect()
    }

    /// The wins of each training answer in the verdicts that `counts` accepts.
    fn targets(&self, counts: impl Fn(&Verdict) -> bool) -> BTreeMap<usize, Count> {
        let mut targets: BTreeMap<usize, Count> = BTreeMap::new();
        for &(verdict, score) in self.games.iter().filter(|(verdict, _)| counts(verdict)) {
            for (system, score) in [(verdict.a, score), (verdict.b, 1.0 - score)] {
                if let Some(answer) = self
                    .inputs
                    .set
                    .find(verdict.query, system)
                    .filter(|_| self.folds[system].is_some())
                {
                    targets.entry(answer).or_default().add(score, 1.0);
                }
            }
        }
        targets
    }

    fn fit(
        &self,
        targets: &BTreeMap<usize, Count>,
        without_fold: Option<usize>,
        row: impl Fn(usize) -> Vec<Option<f64>>,
    ) -> Option<Forest> {
        let kept = targets.iter().filter(|&(&answer, _)| {
            self.folds[self.inputs.set.answers[answer].system] != without_fold
        });
        let rows: Vec<_> = kept.map(|(&answer, count)| (row(answer), count)).collect();
        let samples: Vec<_> = rows
            .iter()
            .map(|(features, count)| Sample {
                features,
                target: count.wins / count.games,
                weight: count.games,
            })
            .collect();
        (!samples.is_empty()).then(|| Forest::fit(&samples, &self.settings))
    }
}
