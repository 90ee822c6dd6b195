//! How much more data would settle a comparison.

use serde::{Deserialize, Serialize};

use super::summary::{Interval, Z_95, widening};

/// The standard normal quantile at 0.8: a true difference is then shown four times in five.
const Z_POWER: f64 = 0.841_621_233_572_914_3;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct MoreQueries {
    /// The true difference that is assumed.
    pub difference: f64,
    /// Further queries like those at hand. 0 if these would have been enough.
    pub queries: usize,
}

/// A difference whose interval has a threshold in it.
pub(crate) struct Undecided {
    difference: f64,
    threshold: f64,
    /// The standard error that a single query would give.
    spread: f64,
    queries: usize,
    critical: Box<dyn Fn(usize) -> f64>,
}

impl Undecided {
    /// `None` unless the interval `found` on so many `queries` has `threshold` in it. `critical`
    /// gives the standard errors that such an interval reaches on a number of queries.
    pub fn new(
        found: Interval,
        threshold: f64,
        queries: usize,
        critical: impl Fn(usize) -> f64 + 'static,
    ) -> Option<Self> {
        let (low, high) = found.ends().filter(|&(low, high)| (low..=high).contains(&threshold))?;
        let difference = found.value;
        let margin = if difference >= threshold { difference - low } else { high - difference };
        let spread = margin / critical(queries) * (queries as f64).sqrt();
        Some(Self { difference, threshold, spread, queries, critical: Box::new(critical) })
    }

    /// For the interval of a plain mean.
    pub fn of_mean(found: Interval, threshold: f64, queries: usize) -> Option<Self> {
        Self::new(found, threshold, queries, |queries| Z_95 * widening(queries))
    }

    /// For a true difference that is `assumed`. Else for the one seen, moved to at least `least`
    /// from the threshold, since no number of queries shows a difference of 0.
    pub fn more_queries(&self, assumed: Option<f64>, least: f64) -> Option<MoreQueries> {
        let seen = self.difference - self.threshold;
        let difference = assumed.unwrap_or(self.threshold + seen.abs().max(least).copysign(seen));
        let is_too_few = |more: &usize| {
            let queries = self.queries + more;
            let reach =
                ((self.critical)(queries) + Z_POWER) * self.spread / (queries as f64).sqrt();
            reach > (difference - self.threshold).abs()
        };
        // Two digits, since the standard error is itself an estimate.
        let rounded = (0..8).flat_map(|power| (10..100).map(move |n| n * 10_usize.pow(power)));
        let choices = Vec::from_iter((0..10).chain(rounded));
        Some(MoreQueries {
            difference,
            queries: *choices.get(choices.partition_point(is_too_few))?,
        })
    }
}

#[test]
fn the_queries_needed_are_those_of_the_usual_power_analysis() {
    // statsmodels' NormalIndPower().solve_power(0.2, alpha=0.05, power=0.8, ratio=0) is 196.2.
    let found = Interval { value: 0.05, low: Some(-0.146), high: Some(0.246) };
    assert!(Undecided::of_mean(found, -0.2, 100).is_none());
    let found = Undecided::new(found, 0.0, 100, |_| Z_95).unwrap();
    let more = |assumed| found.more_queries(assumed, 0.1).map(|more| more.queries);
    assert_eq!([more(Some(0.2)), more(Some(0.5)), more(Some(0.0))], [Some(97), Some(0), None]);
    assert_eq!(more(None), Some(690));
}
