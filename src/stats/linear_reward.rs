//! A reward that is linear in a vector, fitted on pairs with a Bradley-Terry loss.
//!
//! It minimises the pairs' mean cross-entropy plus `penalty / 2` times the squared length of the
//! weights, on vectors standardised over the training items. That is scikit-learn's logistic
//! regression on differences, with no intercept and `C = 1 / (penalty * pairs)`.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::lbfgs::minimise;
use super::summary::{sigmoid, softplus};

/// Tried from the strongest down.
const PENALTIES: [f64; 13] =
    [100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4];
/// The search ends this many penalties after the best so far.
const PATIENCE: usize = 2;
const SEARCH_FOLDS: usize = 5;
const SEARCH_TOLERANCE: f64 = 1e-4;
const TOLERANCE: f64 = 1e-8;

/// Two items, by index.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pair {
    pub items: [usize; 2],
    /// The probability that the first is better.
    pub first_wins: f64,
    /// Pairs of one cluster are held out together. Clusters are assigned to folds in order.
    pub cluster: u64,
}

/// On the vectors as they are. The training items have a mean reward of 0.
pub(crate) struct LinearReward {
    pub weights: Vec<f64>,
    pub bias: f64,
    pub penalty: f64,
}

impl LinearReward {
    pub fn of(&self, vector: &[f32]) -> f64 {
        self.bias + dot(vector, &self.weights)
    }

    fn loss(&self, vectors: &[Vec<f32>], pairs: &[Pair]) -> f64 {
        let loss = |pair: &Pair| {
            let lead = self.of(&vectors[pair.items[0]]) - self.of(&vectors[pair.items[1]]);
            softplus(lead) - pair.first_wins * lead
        };
        pairs.iter().map(loss).sum()
    }
}

/// In eight running sums, so that it vectorises.
fn dot(vector: &[f32], weights: &[f64]) -> f64 {
    let ((eights, rest), (weight_eights, last)) =
        (vector.as_chunks::<8>(), weights.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (numbers, weights) in eights.iter().zip(weight_eights) {
        (0..8).for_each(|lane| sums[lane] += f64::from(numbers[lane]) * weights[lane]);
    }
    sums.into_iter().chain(rest.iter().zip(last).map(|(&x, weight)| f64::from(x) * weight)).sum()
}

/// Training pairs, with their items' means and scales.
struct Problem<'a> {
    vectors: &'a [Vec<f32>],
    pairs: Vec<Pair>,
    items: BTreeSet<usize>,
    means: Vec<f64>,
    /// One over each standard deviation, or 0 where nothing varies.
    scales: Vec<f64>,
    /// The latest fit, in standardised terms. The next starts from it.
    weights: Vec<f64>,
}

impl<'a> Problem<'a> {
    fn new(vectors: &'a [Vec<f32>], pairs: Vec<Pair>) -> Self {
        let items: BTreeSet<usize> = pairs.iter().flat_map(|pair| pair.items).collect();
        let width = vectors[pairs[0].items[0]].len();
        let mean_of = |term: &dyn Fn(usize, f64) -> f64| {
            let mut sums = vec![0.0; width];
            for &item in &items {
                (sums.iter_mut().zip(&vectors[item]).enumerate())
                    .for_each(|(at, (sum, &x))| *sum += term(at, x.into()));
            }
            sums.into_iter().map(|sum| sum / items.len() as f64).collect::<Vec<_>>()
        };
        let means = mean_of(&|_, x| x);
        let variances = mean_of(&|at, x| (x - means[at]).powi(2));
        let scale = |&variance: &f64| if variance > 1e-20 { variance.sqrt().recip() } else { 0.0 };
        let scales = variances.iter().map(scale);
        Self { scales: scales.collect(), weights: vec![0.0; width], vectors, pairs, items, means }
    }

    fn unscaled(&self, weights: &[f64]) -> Vec<f64> {
        weights.iter().zip(&self.scales).map(|(weight, scale)| weight * scale).collect()
    }

    fn objective(&self, weights: &[f64], penalty: f64) -> (f64, Vec<f64>) {
        let (unscaled, share) = (self.unscaled(weights), (self.pairs.len() as f64).recip());
        let (mut rewards, mut slopes) =
            (vec![0.0; self.vectors.len()], vec![0.0; self.vectors.len()]);
        self.items.iter().for_each(|&item| rewards[item] = dot(&self.vectors[item], &unscaled));
        let mut loss = 0.5 * penalty * weights.iter().map(|weight| weight * weight).sum::<f64>();
        for &Pair { items: [first, second], first_wins, .. } in &self.pairs {
            let lead = rewards[first] - rewards[second];
            loss += share * (softplus(lead) - first_wins * lead);
            let slope = share * (sigmoid(lead) - first_wins);
            slopes[first] += slope;
            slopes[second] -= slope;
        }
        let mut sums = vec![0.0; weights.len()];
        for &item in &self.items {
            sums.iter_mut()
                .zip(&self.vectors[item])
                .for_each(|(sum, &x)| *sum += slopes[item] * f64::from(x));
        }
        let terms = self.unscaled(&sums).into_iter().zip(weights);
        (loss, terms.map(|(slope, weight)| slope + penalty * weight).collect())
    }

    fn solve(&mut self, penalty: f64, tolerance: f64) -> LinearReward {
        self.weights =
            minimise(self.weights.clone(), tolerance, |weights| self.objective(weights, penalty));
        let weights = self.unscaled(&self.weights);
        let bias = -super::summary::dot(&weights, &self.means);
        LinearReward { weights, bias, penalty }
    }
}

/// The clusters of `pairs`, split into at most `count` folds.
pub(crate) fn folds(pairs: &[Pair], count: usize) -> Vec<BTreeSet<u64>> {
    let clusters: BTreeSet<u64> = pairs.iter().map(|pair| pair.cluster).collect();
    let fold = |first: usize| clusters.iter().copied().skip(first).step_by(count).collect();
    (0..count.min(clusters.len())).map(fold).collect()
}

/// The penalty with the least loss on held-out clusters. `pairs` need two clusters or more.
fn best_penalty(vectors: &[Vec<f32>], pairs: &[Pair]) -> f64 {
    let split = |fold: BTreeSet<u64>| {
        let (held, kept): (Vec<Pair>, _) =
            pairs.iter().partition(|pair| fold.contains(&pair.cluster));
        (Problem::new(vectors, kept), held)
    };
    let mut splits: Vec<_> = folds(pairs, SEARCH_FOLDS).into_par_iter().map(split).collect();
    let mut best = (f64::INFINITY, 0);
    for (index, penalty) in PENALTIES.into_iter().enumerate() {
        let each = splits
            .par_iter_mut()
            .map(|(problem, held)| problem.solve(penalty, SEARCH_TOLERANCE).loss(vectors, held));
        let loss: f64 = each.collect::<Vec<_>>().into_iter().sum();
        if loss < best.0 {
            best = (loss, index);
        } else if index >= best.1 + PATIENCE {
            break;
        }
    }
    PENALTIES[best.1]
}

/// Without a `penalty`, one is chosen by cross-validation within `pairs`.
pub(crate) fn fit(vectors: &[Vec<f32>], pairs: Vec<Pair>, penalty: Option<f64>) -> LinearReward {
    let penalty = penalty.unwrap_or_else(|| best_penalty(vectors, &pairs));
    Problem::new(vectors, pairs).solve(penalty, TOLERANCE)
}
