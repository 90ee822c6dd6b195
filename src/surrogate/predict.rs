//! Puts systems that were not judged on a run's boards.

use super::answers::{WinRates, win_rates};
use super::inputs::Inputs;
use super::table::Table;
use super::{Evaluation, HeldOut, MIN_SYSTEMS, Rows};
use crate::ranking::boards::SlicedRatings;
use crate::ranking::ratings::{FitOptions, Rating, Ratings, Source};
use crate::record::{BySlice, Verdict, each_slice};
use crate::stats::calibration::Forecast;
use crate::stats::forest::Settings;
use crate::stats::random::Random;
use crate::stats::summary::{kendall_tau, mean, r_squared, variance};

/// Trains and tests a forest, and adds a predicted rating wherever a system has answers but no
/// verdicts. `answers` are those of each slice. `None` with no features or too few judged systems.
pub(crate) fn predict(
    inputs: &Inputs,
    verdicts: &[Verdict],
    ratings: &mut SlicedRatings,
    answers: &BySlice<Vec<usize>>,
    rows: Rows,
    method: &FitOptions,
) -> Option<Evaluation> {
    let everywhere = inputs.scope(None);
    let (systems, table) = inputs.table(&inputs.system_means(&everywhere), &ratings.overall);
    if systems.len() < MIN_SYSTEMS {
        return None;
    }
    let (_, mut evaluation) = table.evaluate(&Settings::unpruned(method.seed));
    let rates =
        (rows == Rows::Answers).then(|| win_rates(inputs, verdicts, &systems, method)).flatten();
    let predictor = Predictor { inputs, rates, method };
    if let Some(rates) = &predictor.rates {
        evaluation = predictor.evaluate(rates, &systems, &table, evaluation)?;
    }
    predictor.complete(&mut ratings.overall, &everywhere);
    for (field, value, places) in each_slice(answers) {
        let (set, mut scope) = (inputs.set, vec![0; everywhere.len()]);
        places.iter().for_each(|&at| scope[set.answers[at].query] = 1);
        // A slice with only some answers to a query has no fair sample of any system's.
        let is_whole = set.answers.iter().filter(|it| scope[it.query] > 0).count() == places.len();
        if let Some(ratings) = ratings.slices.get_mut(field)?.get_mut(value).filter(|_| is_whole) {
            predictor.complete(ratings, &scope);
        }
    }
    Some(evaluation)
}

struct Predictor<'a> {
    inputs: &'a Inputs<'a>,
    /// Absent for the forest on systems.
    rates: Option<WinRates>,
    method: &'a FitOptions,
}

/// The log-odds of a system's mean predicted win rate.
#[derive(Clone, Copy)]
struct Score {
    value: f64,
    variance: f64,
}

impl Predictor<'_> {
    /// Each system's score over the queries in `scope`.
    fn scores(&self, rates: &[f64], scope: &[u16]) -> Vec<Option<Score>> {
        let set = self.inputs.set;
        let mut by_system = vec![Vec::new(); set.index.systems.len()];
        for (answer, &rate) in
            set.answers.iter().zip(rates).filter(|(answer, _)| scope[answer.query] > 0)
        {
            by_system[answer.system].push(rate);
        }
        let score = |rates: &Vec<f64>| {
            let rate = mean(rates.iter().copied())?.clamp(0.01, 0.99);
            // One answer says nothing about the spread, so it gets that of a uniform rate.
            let spread = variance(rates).unwrap_or(1.0 / 12.0) / rates.len() as f64;
            Some(Score {
                value: (rate / (1.0 - rate)).ln(),
                variance: spread / (rate * (1.0 - rate)).powi(2),
            })
        };
        by_system.iter().map(score).collect()
    }

    fn evaluate(
        &self,
        rates: &WinRates,
        systems: &[usize],
        table: &Table,
        per_system: Evaluation,
    ) -> Option<Evaluation> {
        let (targets, everywhere) = (table.targets(), self.inputs.scope(None));
        let scores = |rates: &[f64]| values(&self.scores(rates, &everywhere), systems);
        let unseen = scores(&rates.unseen)?;
        // The line from scores to strengths must not see the held-out system either.
        let calibrated = |index: usize| {
            let without = |all: &[f64]| [&all[..index], &all[index + 1..]].concat();
            let line = Forecast::by_line(unseen[index], 0.0, &without(&targets), &without(&unseen));
            line.map(|forecast| forecast.value)
        };
        let predicted: Option<Vec<_>> = (0..systems.len()).map(calibrated).collect();
        let predicted = predicted.unwrap_or_else(|| unseen.clone());
        let line = |(held_out, &predicted): (HeldOut, _)| HeldOut { predicted, ..held_out };
        let evaluation = Evaluation {
            rows: Rows::Answers,
            tau_held_out: kendall_tau(&unseen, &targets),
            r2_held_out: r_squared(&targets, &predicted),
            tau_in_sample: kendall_tau(&scores(&rates.in_sample)?, &targets),
            tau_noise: kendall_tau(&scores(&rates.from_noise)?, &targets),
            importance: self.inputs.names().into_iter().zip(rates.importance.clone()).collect(),
            held_out: per_system.held_out.into_iter().zip(&predicted).map(line).collect(),
            ..per_system
        };
        Some(evaluation.with_warnings())
    }

    /// Adds the unjudged systems that have answers in `scope`.
    fn complete(&self, ratings: &mut Ratings, scope: &[u16]) {
        let means = self.inputs.system_means(scope);
        let (systems, table) = self.inputs.table(&means, ratings);
        let is_new = |&system: &usize| {
            ratings.of(system).is_none() && means[system].iter().any(Option::is_some)
        };
        let unjudged: Vec<_> = (0..means.len()).filter(is_new).collect();
        if unjudged.is_empty() || systems.len() < MIN_SYSTEMS {
            return;
        }
        let targets = table.targets();
        let forecasts: Vec<_> = match &self.rates {
            Some(rates) => {
                let scores = self.scores(&rates.unseen, scope);
                let held_out = values(&scores, &systems);
                let forecast = |score: Score| {
                    Forecast::by_line(score.value, score.variance, &targets, held_out.as_ref()?)
                };
                unjudged.iter().map(|&system| forecast(scores[system]?)).collect()
            }
            None => {
                let settings = Settings::unpruned(self.method.seed);
                let (forest, held_out) =
                    (table.fit(&settings, |_| true), table.held_out(&settings));
                let forecast = |value| Some(Forecast::with_errors(value, &targets, &held_out));
                unjudged.iter().map(|&system| forecast(forest.predict(&means[system]))).collect()
            }
        };
        let rounds = ratings.systems[0].draws.len();
        for (system, forecast) in unjudged.into_iter().zip(forecasts) {
            ratings.systems.extend(forecast.map(|forecast| Rating {
                system,
                strength: forecast.value,
                draws:
                    forecast.draws(rounds, &mut Random::new(self.method.seed, "forecast", system)),
                group: 0,
                verdicts: 0,
                queries: ratings.queries,
                source: Source::Predicted,
                too_little_data: false,
                outside_training_range: table.outside_range(&means[system]),
            }));
        }
    }
}

fn values(scores: &[Option<Score>], systems: &[usize]) -> Option<Vec<f64>> {
    systems.iter().map(|&system| Some(scores[system]?.value)).collect()
}
