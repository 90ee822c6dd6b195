//! The Bradley-Terry model, fitted by Newton's method.
//!
//! The log-odds that the first of a pair wins are its strength, less the second's, plus a
//! coefficient times each covariate. The parameters are the strengths followed by the coefficients.

use std::collections::HashMap;

use super::conjugate_gradient::solve;
use super::graph::strong_components;
use super::summary::{dot, sigmoid};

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
    /// A label for each system, 0 for the largest group. Strengths are comparable only within a
    /// group of systems linked by games.
    pub groups: Vec<usize>,
    terms: usize,
    covariates: Vec<f64>,
    /// The two systems of each link, however many cells they have; and each cell's link.
    links: Vec<(usize, usize)>,
    cell_links: Vec<usize>,
}

/// The negative Hessian of the log-posterior. Among the strengths it has an entry only for each
/// link, so a step costs time in proportion to the games and not to a power of the systems.
struct Curvature {
    diagonal: Vec<f64>,
    links: Vec<f64>,
    /// For each term, its entries against all the parameters before it.
    terms: Vec<Vec<f64>>,
}

impl Design {
    /// `covariates` holds `terms` values for each of `pairs`.
    pub fn new(
        systems: usize,
        pairs: Vec<(usize, usize)>,
        terms: usize,
        covariates: Vec<f64>,
    ) -> Self {
        let (mut links, mut places) = (Vec::new(), HashMap::new());
        let link = |&(a, b): &(usize, usize)| {
            *places.entry((a.min(b), a.max(b))).or_insert_with(|| {
                links.push((a, b));
                links.len() - 1
            })
        };
        let cell_links = pairs.iter().map(link).collect();
        let groups = strong_components(systems, links.iter().flat_map(|&(a, b)| [(a, b), (b, a)]));
        Self { systems, pairs, groups, terms, covariates, links, cell_links }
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
        // Where a group is strictly ordered there is no bulk, and every member is one-sided.
        let is_outside =
            |&s: &usize| components[s] != bulk[self.groups[s]] || sizes[components[s]] == 1;
        (0..self.systems).filter(is_outside).collect()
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
            let step_size = self.largest_log_odds(&step);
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

    fn newton_step(&self, counts: &[Count], prior: &Prior, parameters: &[f64]) -> Option<Vec<f64>> {
        let size = self.parameters();
        let pull = |(mean, value): (&f64, &f64)| prior.precision * (mean - value);
        let mut gradient = Vec::from_iter(prior.means.iter().zip(parameters).map(pull));
        let mut curvature = Curvature {
            diagonal: vec![prior.precision; size],
            links: vec![0.0; self.links.len()],
            terms: (self.systems..size).map(|term| vec![0.0; term]).collect(),
        };
        for (cell, count) in counts.iter().enumerate().filter(|(_, count)| count.games > 0.0) {
            let (a, b) = self.pairs[cell];
            let chance = sigmoid(self.log_odds(cell, parameters));
            let residual = count.wins - count.games * chance;
            let weight = count.games * chance * (1.0 - chance);
            gradient[a] += residual;
            gradient[b] -= residual;
            curvature.diagonal[a] += weight;
            curvature.diagonal[b] += weight;
            curvature.links[self.cell_links[cell]] += weight;
            let covariates = self.covariates(cell);
            for (row, &x) in curvature.terms.iter_mut().zip(covariates) {
                let term = row.len();
                gradient[term] += residual * x;
                curvature.diagonal[term] += weight * x * x;
                row[a] += weight * x;
                row[b] -= weight * x;
                for (entry, y) in row[self.systems..].iter_mut().zip(covariates) {
                    *entry += weight * x * y;
                }
            }
        }
        // Shifting a whole group changes no odds, so no step is taken in that direction.
        self.centre(&mut gradient);
        solve(|vector| self.multiply(&curvature, vector), &curvature.diagonal, gradient)
    }

    fn multiply(&self, curvature: &Curvature, vector: &[f64]) -> Vec<f64> {
        let mut product = Vec::from_iter(curvature.diagonal.iter().zip(vector).map(|(d, x)| d * x));
        for (&(a, b), weight) in self.links.iter().zip(&curvature.links) {
            product[a] -= weight * vector[b];
            product[b] -= weight * vector[a];
        }
        for row in &curvature.terms {
            let term = row.len();
            product[term] += dot(row, vector);
            product.iter_mut().zip(row).for_each(|(sum, entry)| *sum += entry * vector[term]);
        }
        product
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
        self.centre_on(parameters, |_| true);
    }

    /// Moves each group so that the strengths of its `anchors` have mean 0.
    pub fn centre_on(&self, parameters: &mut [f64], is_anchor: impl Fn(usize) -> bool) {
        let mut sums = vec![Count::default(); self.systems];
        for system in (0..self.systems).filter(|&system| is_anchor(system)) {
            sums[self.groups[system]].add(parameters[system], 1.0);
        }
        for (strength, &group) in parameters.iter_mut().zip(&self.groups) {
            *strength -= sums[group].mean().unwrap_or(0.0);
        }
    }
}
