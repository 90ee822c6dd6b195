//! Uncertainty of a Bradley-Terry fit, by resampling whole queries. An answer is in many
//! comparisons, so resampling single ones would give intervals that are too narrow.

use rayon::prelude::*;

use super::bradley_terry::{Count, Design, Prior};
use super::random::Random;
use super::summary::widening;
use crate::progress::Step;

/// With more failed rounds than this, the rest no longer describe the tails.
const TOLERATED_FAILURES: f64 = 0.01;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Resampling {
    /// The precision of the normal prior on every parameter.
    pub prior: f64,
    pub rounds: usize,
    pub seed: u64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sample {
    /// The number of queries that are resampled.
    pub units: usize,
    /// How many of them the result mainly rests on: all, or those with human labels.
    pub informative: usize,
}

pub(crate) struct BootstrapFit {
    pub values: Vec<f64>,
    /// For each parameter, its value in every round. Empty where no interval can be given.
    pub draws: Vec<Vec<f64>>,
    /// Rounds whose resample had no finite fit.
    pub failed_rounds: usize,
}

/// Fits `design` to `tally` of all queries, and again to each resample. `None` if the whole data
/// have no finite fit.
pub(crate) fn estimate(
    design: &Design,
    sample: Sample,
    tally: impl Fn(&[u16]) -> Vec<Count> + Sync,
    resampling: Resampling,
    progress: &Step,
) -> Option<BootstrapFit> {
    let (queries, precision) = (sample.units, resampling.prior);
    let zeros = vec![0.0; design.parameters()];
    let prior = Prior { precision, means: &zeros };
    let values = design.fit(&tally(&vec![1; queries]), &prior, &zeros, 1e-9)?;

    let rounds = if sample.informative > 1 { resampling.rounds } else { 0 };
    let refit = |round| {
        let mut random = Random::new(resampling.seed, "bootstrap", round);
        let counts = tally(&random.resample(queries, queries));
        // Every resample of an unbeaten system agrees, which would give it no variance. Drawing
        // the prior's centre from the prior restores the uncertainty, and hardly moves a parameter
        // that the data determine.
        let spread = if precision > 0.0 { precision.sqrt().recip() } else { 0.0 };
        let means: Vec<_> = zeros.iter().map(|_| spread * random.normal()).collect();
        progress.advance(1);
        design.fit(&counts, &Prior { precision, means: &means }, &values, 1e-3)
    };
    let wanted = (0..rounds).into_par_iter().filter(|_| !progress.is_cancelled());
    let mut fits: Vec<_> = wanted.filter_map(refit).collect();
    let failed_rounds = rounds - fits.len();
    if failed_rounds as f64 > TOLERATED_FAILURES * rounds as f64 {
        fits.clear();
    }
    let widening = widening(sample.informative);
    let draws_of = |(index, value): (usize, &f64)| {
        fits.iter().map(|fit| value + widening * (fit[index] - value)).collect()
    };
    let draws = values.iter().enumerate().map(draws_of).collect();
    Some(BootstrapFit { values, draws, failed_rounds })
}
