//! How much more data would settle a comparison.

use serde::{Deserialize, Serialize};

use super::summary::{Interval, Z_95};

/// The standard normal quantile at 0.8: a true difference is then shown four times in five.
const Z_POWER: f64 = 0.841_621_233_572_914_3;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct MoreQueries {
    /// The true difference that is assumed.
    pub difference: f64,
    /// Further queries like those at hand. 0 if these would have been enough.
    pub queries: u64,
}

/// A difference whose interval has a threshold in it.
pub(crate) struct Undecided {
    difference: f64,
    threshold: f64,
    /// How far the interval reaches on the threshold's side, and the standard error behind that.
    margin: f64,
    error: f64,
    queries: usize,
}

impl Undecided {
    /// `None` unless the interval `found` on so many `queries` has `threshold` in it. The standard
    /// `error` need not be given for a plain 95% interval.
    pub fn new(
        found: Interval,
        threshold: f64,
        error: Option<f64>,
        queries: usize,
    ) -> Option<Self> {
        let (low, high) = found.ends().filter(|&(low, high)| (low..=high).contains(&threshold))?;
        let difference = found.value;
        let margin = if difference >= threshold { difference - low } else { high - difference };
        Some(Self { difference, threshold, margin, error: error.unwrap_or(margin / Z_95), queries })
    }

    /// For a true difference that is `assumed`. Else for the one seen, moved to at least `least`
    /// from the threshold, since no number of queries shows a difference of 0.
    pub fn more_queries(&self, assumed: Option<f64>, least: f64) -> Option<MoreQueries> {
        let seen = self.difference - self.threshold;
        let difference = assumed.unwrap_or(self.threshold + seen.abs().max(least).copysign(seen));
        // Margins shrink with the square root of the queries.
        let ratio = (self.margin + Z_POWER * self.error) / (difference - self.threshold);
        let more = (self.queries as f64 * (ratio.powi(2) - 1.0)).max(0.0);
        // Two digits, since the standard error is itself an estimate.
        let unit = 10_f64.powf((more.log10().floor() - 1.0).max(0.0));
        let queries = ((more / unit).ceil() * unit) as u64;
        more.is_finite().then_some(MoreQueries { difference, queries })
    }
}

#[test]
fn the_queries_needed_are_those_of_the_usual_power_analysis() {
    // statsmodels' NormalIndPower().solve_power(0.2, alpha=0.05, power=0.8, ratio=0) is 196.2.
    let found = Interval { value: 0.05, low: Some(-0.146), high: Some(0.246) };
    assert!(Undecided::new(found, -0.2, None, 100).is_none());
    let found = Undecided::new(found, 0.0, None, 100).unwrap();
    let more = |assumed| found.more_queries(assumed, 0.1).map(|more| more.queries);
    assert_eq!([more(Some(0.2)), more(Some(0.5)), more(Some(0.0))], [Some(97), Some(0), None]);
    assert_eq!(more(None), Some(690));
}
