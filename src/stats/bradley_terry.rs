//! The Bradley-Terry model, fitted by Newton's method.
//!
//! The log-odds that the first of a pair wins are its strength, less the second's, plus a
//! coefficient times each covariate. The parameters are the strengths followed by the coefficients.

use nalgebra::{DMatrix, DVector};

use super::graph::strong_components;
use super::summary::{mean, sigmoid};

const MAX_STEPS: usize = 500;
/// Without a prior, log-odds beyond this mean that the likelihood has no maximum.
const RUNAWAY_LOG_ODDS: f64 = 30.0;

/// The games of one cell of a [`Design`], and how many of them the first system won.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Count {
    pub wins: f64,
    pub games: f64,
}

impl Count {
    pub fn add(&mut self, score: f64, weight: f64) {
        self.wins += weight * score;
        self.games += weight;
    }

    /// The share won, if there are any games.
    pub fn mean(&self) -> Option<f64> {
        (self.games > 0.0).then(|| self.wins / self.games)
    }
}

/// Independent normal priors on the parameters.
pub(crate) struct Prior<'a> {
    /// One over the variance; 0 is plain maximum likelihood.
    pub precision: f64,
    pub means: &'a [f64],
}

/// Who plays whom. A cell is a set of games with the same odds.
pub(crate) struct Design {
    pub systems: usize,
    /// The first and second system of each cell.
    pub pairs: Vec<(usize, usize)>,
    /// A label for each system, 0 for the largest group. Strengths are comparable, and have mean
    /// 0, only within a group of systems linked by games.
    pub groups: Vec<usize>,
    terms: usize,
    covariates: Vec<f64>,
}

impl Design {
    /// `covariates` holds `terms` values for each of `pairs`.
    pub fn new(
        systems: usize,
        pairs: Vec<(usize, usize)>,
        terms: usize,
        covariates: Vec<f64>,
    ) -> Self {
        let groups = strong_components(systems, pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]));
        Self { systems, pairs, groups, terms, covariates }
    }

    pub fn parameters(&self) -> usize {
        self.systems + self.terms
    }

    /// The systems that only won, or only lost, against the bulk of their group. With any such
    /// system the likelihood has no maximum.
    pub fn one_sided(&self, counts: &[Count]) -> Vec<usize> {
        let beats = self.pairs.iter().zip(counts).flat_map(|(&(a, b), count)| {
            [(count.wins > 0.0).then_some((a, b)), (count.wins < count.games).then_some((b, a))]
        });
        let components = strong_components(self.systems, beats.flatten());
        let mut bulk = vec![usize::MAX; self.systems];
        let mut sizes = vec![0; self.systems];
        for (&group, &component) in self.groups.iter().zip(&components) {
            bulk[group] = bulk[group].min(component);
            sizes[component] += 1;
        }
        let mut outside: Vec<_> =
            (0..self.systems).filter(|&s| components[s] != bulk[self.groups[s]]).collect();
        // Where a group is strictly ordered there is no bulk, and every member is one-sided.
        let lone_bulk =
            |&s: &usize| components[s] == bulk[self.groups[s]] && sizes[components[s]] == 1;
        let in_broken_group =
            |&s: &usize| outside.iter().any(|&o| self.groups[o] == self.groups[s]);
        let lone: Vec<_> = (0..self.systems).filter(lone_bulk).filter(in_broken_group).collect();
        outside.extend(lone);
        outside.sort_unstable();
        outside
    }

    /// The most probable parameters, found from `start` to within `tolerance`. `None` if there is
    /// no finite answer, which needs a prior precision of 0.
    pub fn fit(
        &self,
        counts: &[Count],
        prior: &Prior,
        start: &[f64],
        tolerance: f64,
    ) -> Option<Vec<f64>> {
        let plain = prior.precision == 0.0;
        if plain && !self.one_sided(counts).is_empty() {
            return None;
        }
        let mut parameters = start.to_vec();
        for _ in 0..MAX_STEPS {
            let step = self.newton_step(counts, prior, &parameters)?;
            // The logistic loss is generalised self-concordant, so this damping always descends
            // and no line search is needed (Sun and Tran-Dinh, 2019).
            let step_size = self.largest_log_odds(step.as_slice());
            let damping = if step_size > 1e-3 { step_size.ln_1p() / step_size } else { 1.0 };
            parameters.iter_mut().zip(&step).for_each(|(value, step)| *value += damping * step);
            if plain && self.terms > 0 && self.largest_log_odds(&parameters) > RUNAWAY_LOG_ODDS {
                return None;
            }
            if step_size < tolerance {
                self.centre(&mut parameters);
                return Some(parameters);
            }
        }
        None
    }

    fn newton_step(
        &self,
        counts: &[Count],
        prior: &Prior,
        parameters: &[f64],
    ) -> Option<DVector<f64>> {
        let size = self.parameters();
        let mut gradient =
            DVector::from_fn(size, |i, _| prior.precision * (prior.means[i] - parameters[i]));
        // Cholesky reads only the lower triangle.
        let mut curvature = DMatrix::from_diagonal_element(size, size, prior.precision);
        for (cell, count) in counts.iter().enumerate().filter(|(_, count)| count.games > 0.0) {
            let (a, b) = self.pairs[cell];
            let chance = sigmoid(self.log_odds(cell, parameters));
            let residual = count.wins - count.games * chance;
            let weight = count.games * chance * (1.0 - chance);
            gradient[a] += residual;
            gradient[b] -= residual;
            curvature[(a, a)] += weight;
            curvature[(b, b)] += weight;
            curvature[(a.max(b), a.min(b))] -= weight;
            let covariates = self.covariates(cell);
            for (term, &x) in (self.systems..).zip(covariates) {
                gradient[term] += residual * x;
                curvature[(term, a)] += weight * x;
                curvature[(term, b)] -= weight * x;
                for (other, &y) in (self.systems..=term).zip(covariates) {
                    curvature[(term, other)] += weight * x * y;
                }
            }
        }
        // Shifting a whole group changes no odds. Adding curvature in that direction makes the
        // matrix invertible and leaves the step in every other direction as it is.
        for a in 0..self.systems {
            for b in (0..=a).filter(|&b| self.groups[a] == self.groups[b]) {
                curvature[(a, b)] += 1.0;
            }
        }
        Some(curvature.cholesky()?.solve(&gradient))
            .filter(|step| step.iter().all(|x| x.is_finite()))
    }

    fn covariates(&self, cell: usize) -> &[f64] {
        &self.covariates[cell * self.terms..][..self.terms]
    }

    fn log_odds(&self, cell: usize, parameters: &[f64]) -> f64 {
        let (a, b) = self.pairs[cell];
        let terms = self.covariates(cell).iter().zip(&parameters[self.systems..]);
        parameters[a] - parameters[b] + terms.map(|(x, coefficient)| x * coefficient).sum::<f64>()
    }

    fn largest_log_odds(&self, parameters: &[f64]) -> f64 {
        (0..self.pairs.len()).map(|cell| self.log_odds(cell, parameters).abs()).fold(0.0, f64::max)
    }

    fn centre(&self, parameters: &mut [f64]) {
        for group in 0..=self.groups.iter().copied().max().unwrap_or(0) {
            let members = || (0..self.systems).filter(|&s| self.groups[s] == group);
            let centre = mean(members().map(|s| parameters[s])).unwrap_or(0.0);
            members().for_each(|s| parameters[s] -= centre);
        }
    }
}
