//! Means, and figures built from means, that carry their own bootstrap.
//!
//! This is Rubin's Bayesian bootstrap: each round gives every item a random positive weight. An
//! item's weights follow from its cluster id alone. Rows of one cluster, such as a question in
//! several languages or under several models, therefore move together, and any difference is
//! paired.

use super::random::Random;
use super::summary::{Interval, TAIL, mean, widening};

/// An item's weights are a slice of one long table, which saves holding a row for each item.
const STARTS: usize = 1 << 18;
/// Fewer items than this often all come out alike, and then show no spread at all.
const FEW_ITEMS: usize = 10;

pub(crate) struct Resampler {
    weights: Vec<f64>,
    rounds: usize,
}

/// A value, and what it came to in each round.
#[derive(Debug, Clone)]
pub(crate) struct Estimate {
    pub value: f64,
    draws: Vec<f64>,
    /// How many independent items it rests on.
    items: usize,
    /// The items of all its parts together, and of its smallest part.
    in_all: usize,
    fewest: usize,
}

impl Resampler {
    pub fn new(seed: u64, rounds: usize) -> Self {
        let mut random = Random::new(seed, "weights", 0);
        let count = if rounds == 0 { 0 } else { STARTS + rounds };
        Self { weights: (0..count).map(|_| -random.uniform().ln()).collect(), rounds }
    }

    /// The mean of values that each come with their item's cluster id.
    pub fn mean(&self, terms: impl IntoIterator<Item = (u64, f64)>) -> Option<Estimate> {
        let (mut sums, mut totals) = (vec![0.0; self.rounds], vec![0.0; self.rounds]);
        let (mut sum, mut clusters) = (0.0, Vec::new());
        for (cluster, value) in terms {
            sum += value;
            clusters.push(cluster);
            let weights = self.weights.get(cluster as usize % STARTS..).unwrap_or_default();
            for ((sum, total), weight) in sums.iter_mut().zip(&mut totals).zip(weights) {
                *sum += weight * value;
                *total += weight;
            }
        }
        let value = sum / clusters.len() as f64;
        clusters.sort_unstable();
        clusters.dedup();
        let items = clusters.len();
        // The draws' variance falls short of a mean's by (n - 1) / (n + 1).
        let stretch = ((items + 1) as f64 / items.saturating_sub(1).max(1) as f64).sqrt();
        let draw = |(sum, total): (&f64, f64)| value + stretch * (sum / total - value);
        let draws = sums.iter().zip(totals).map(draw).collect();
        (items > 0).then_some(Estimate { value, draws, items, in_all: items, fewest: items })
    }
}

impl Estimate {
    /// `formula` of the parts, round by round. `None` where it is undefined.
    pub fn of(parts: &[&Self], formula: impl Fn(&[f64]) -> f64) -> Option<Self> {
        let mut values: Vec<f64> = parts.iter().map(|part| part.value).collect();
        let (items, rounds) = (parts.iter().map(|part| part.items).max()?, parts[0].draws.len());
        let value = Some(formula(&values)).filter(|value| value.is_finite())?;
        let draw = |round: usize| {
            values.iter_mut().zip(parts).for_each(|(value, part)| *value = part.draws[round]);
            formula(&values)
        };
        Some(Self {
            value,
            draws: (0..rounds).map(draw).collect(),
            items,
            in_all: parts.iter().map(|part| part.in_all).sum(),
            fewest: parts.iter().map(|part| part.fewest).min()?,
        })
    }

    pub fn weighted_mean<'a>(parts: impl IntoIterator<Item = (f64, &'a Self)>) -> Option<Self> {
        let (weights, parts): (Vec<f64>, Vec<&Self>) = parts.into_iter().unzip();
        let total: f64 = weights.iter().sum();
        Self::of(&parts, |values| {
            values.iter().zip(&weights).map(|(x, w)| x * w).sum::<f64>() / total
        })
    }

    pub fn plain_mean<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        Self::weighted_mean(parts.into_iter().map(|part| (1.0, part)))
    }

    pub fn less(&self, other: &Self) -> Option<Self> {
        Self::of(&[self, other], |values| values[0] - values[1])
    }

    /// A single item says nothing of the spread, and gets no interval.
    fn interval(&self) -> Interval {
        let usable = self.draws.iter().copied().filter(|draw| draw.is_finite() && self.items > 1);
        Interval::from_draws(self.value, &usable.collect::<Vec<_>>())
    }

    /// As [`interval`](Self::interval), for a figure between two bounds. Where all items are alike,
    /// it allows for as many at either bound as so few could have missed.
    pub fn interval_within(&self, least: f64, most: f64) -> Interval {
        let Interval { value, low, high } = self.interval();
        let missed =
            if self.is_constant() { 1.0 - TAIL.powf(1.0 / self.items as f64) } else { 0.0 };
        Interval {
            value,
            low: low.map(|low| (low + missed * (least - value)).max(least).min(value)),
            high: high.map(|high| (high + missed * (most - value)).min(most).max(value)),
        }
    }

    /// For a difference of two shares, or a correlation.
    pub fn signed_interval(&self) -> Interval {
        self.interval_within(-1.0, 1.0)
    }

    fn is_constant(&self) -> bool {
        self.draws.iter().all(|draw| (draw - self.value).abs() < 1e-9)
    }

    /// As [`interval`](Self::interval), for a measure of spread. Resampling adds its own noise to
    /// those, so the interval is moved back until it lies around the value.
    pub fn centred_interval(&self) -> Interval {
        let bias = mean(self.draws.iter().copied().filter(|draw| draw.is_finite()))
            .map_or(0.0, |mean| mean - self.value);
        let draws = self.draws.iter().map(|draw| if draw - bias < 0.0 { 0.0 } else { draw - bias });
        Self { draws: draws.collect(), ..*self }.interval()
    }

    /// As [`share_interval`](Self::share_interval), widened for a mean that may rest on few items.
    pub fn few_shares_interval(&self) -> Interval {
        let interval @ Interval { value, low, high } = self.share_interval();
        let widened = |end: f64| {
            (value + widening(self.items) * (end - value)).clamp(end.min(0.0), end.max(1.0))
        };
        match value {
            _ if self.items == 1 => self.interval(),
            0.0 | 1.0 => interval,
            _ => Interval { value, low: low.map(widened), high: high.map(widened) },
        }
    }

    /// As [`interval`](Self::interval), for a share. Resampling cannot see past items that are all
    /// alike, so where they are, or are few, the interval is widened to take in Wilson's.
    pub fn share_interval(&self) -> Interval {
        let resampled = self.interval();
        let wilson = Interval::of_share(&vec![self.value.clamp(0.0, 1.0); self.in_all]);
        let other =
            wilson.filter(|_| self.is_constant() || self.fewest < FEW_ITEMS).unwrap_or(resampled);
        Interval {
            value: self.value,
            low: resampled.low.zip(other.low).map(|(a, b)| a.min(b).max(0.0).min(self.value)),
            // RewardBench 2's Ties can pass 1.
            high: resampled.high.zip(other.high).map(|(a, b)| a.max(b).min(1.0).max(self.value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{Beta, ContinuousCDF};

    use super::*;
    use crate::stats::random::stable_hash;

    fn item(index: usize) -> u64 {
        stable_hash(0, &[&index.to_string()])
    }

    #[test]
    fn a_share_follows_the_beta_distribution_however_often_its_items_repeat() {
        let (resampler, exact) = (Resampler::new(0, 20_000), Beta::new(70.0, 30.0).unwrap());
        for copies in [1, 5] {
            let terms = (0..100 * copies).map(|row| (item(row % 100), f64::from(row % 100 < 70)));
            let share = resampler.mean(terms).unwrap().share_interval();
            assert!((share.low.unwrap() - exact.inverse_cdf(0.025)).abs() < 0.004, "{share:?}");
            assert!((share.high.unwrap() - exact.inverse_cdf(0.975)).abs() < 0.004, "{share:?}");
        }
    }

    #[test]
    fn a_mean_of_tiny_subsets_is_still_covered() {
        let resampler = Resampler::new(0, 300);
        for rows in [2, 3, 5, 12] {
            let covers = |&trial: &usize| {
                let mut random = Random::new(1, "rows", trial);
                let subset = |_| {
                    resampler.mean((0..rows).map(|_| {
                        (item((random.uniform() * 1e9) as usize), f64::from(random.uniform() < 0.8))
                    }))
                };
                let subsets: Vec<_> = (0..8).filter_map(subset).collect();
                let Interval { low, high, .. } =
                    Estimate::plain_mean(&subsets).unwrap().share_interval();
                (low.unwrap()..=high.unwrap()).contains(&0.8)
            };
            let covered = (0..400).filter(covers).count();
            assert!(covered >= 368, "{rows} rows a subset: {covered} of 400");
        }
    }

    #[test]
    fn a_bounded_figure_stays_within_its_bounds_and_is_never_certain() {
        let resampler = Resampler::new(0, 500);
        let lead = |values: &[f64]| {
            let terms = values.iter().enumerate().map(|(index, &value)| (item(index), value));
            resampler.mean(terms).unwrap().signed_interval().ends().unwrap()
        };
        assert_eq!(lead(&[1.0, -1.0]), (-1.0, 1.0));
        // Clopper and Pearson's interval for 0 of 3 ends at 0.7076.
        let (low, high) = lead(&[-1.0; 3]);
        assert!(low == -1.0 && (high - (2.0 * 0.7076 - 1.0)).abs() < 1e-3);
    }

    #[test]
    fn ten_of_ten_is_not_certainty() {
        let all = Resampler::new(0, 100).mean((0..10).map(|index| (item(index), 1.0))).unwrap();
        assert!((all.share_interval().low.unwrap() - 0.7225).abs() < 1e-4);
    }
}
