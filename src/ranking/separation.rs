//! Which ratings the data tell apart: two at a time, or all at once.

use super::ratings::Rating;
use crate::stats::power::Undecided;
use crate::stats::simultaneous::{Margins, Resampled};
use crate::stats::summary::{Interval, TAIL};

/// A lead below this is rounding.
const LEAST_LEAD: f64 = 1e-9;
/// In log-odds: a win rate of 52.5%. Queries are not counted for a smaller difference unless asked.
pub(crate) const LEAST_DIFFERENCE: f64 = 0.1;

impl Rating {
    pub(super) fn resampled(&self) -> Resampled<'_> {
        Resampled { value: self.strength, draws: &self.draws, items: self.queries }
    }

    /// By the estimates alone.
    pub(super) fn rates_above(&self, other: &Self) -> bool {
        self.group == other.group && self.strength > other.strength + LEAST_LEAD
    }

    /// This strength less the other's, paired by resample.
    pub(super) fn minus(&self, other: &Self) -> Interval {
        let draws: Vec<_> = self.draws.iter().zip(&other.draws).map(|(a, b)| a - b).collect();
        Interval::from_draws(self.strength - other.strength, &draws)
    }

    /// Whether the interval of that difference lies above 0.
    pub fn is_ahead_of(&self, other: &Self) -> bool {
        if self.strength <= other.strength + LEAST_LEAD || self.draws.is_empty() {
            return false;
        }
        // Counting spares a sort, unless the interval ends between the two draws nearest to 0.
        let behind = self.draws.iter().zip(&other.draws).filter(|(a, b)| *a - *b <= LEAST_LEAD);
        let (behind, end) = (behind.count(), (TAIL * (self.draws.len() - 1) as f64) as usize);
        behind <= end || behind == end + 1 && self.minus(other).low > Some(LEAST_LEAD)
    }
}

/// Ratings of one group, compared so that with 95% confidence no pair at all is wrongly separated.
pub(crate) struct Joint<'a> {
    pub ratings: Vec<&'a Rating>,
    margins: Option<Margins>,
}

impl<'a> Joint<'a> {
    /// `queries` are those of the whole fit.
    pub fn new(ratings: Vec<&'a Rating>, queries: usize) -> Self {
        let margins =
            Margins::new(&Vec::from_iter(ratings.iter().map(|it| it.resampled())), queries);
        Self { ratings, margins }
    }

    fn lead(&self, a: usize, b: usize) -> f64 {
        self.ratings[a].strength - self.ratings[b].strength
    }

    /// It never separates two that would not be separated alone.
    pub fn is_ahead(&self, a: usize, b: usize) -> bool {
        self.margins.as_ref().is_some_and(|margins| self.lead(a, b) > margins.margin(a, b))
            && self.ratings[a].is_ahead_of(self.ratings[b])
    }

    /// The interval that lies above 0 exactly when `a` is ahead.
    pub fn difference(&self, a: usize, b: usize) -> Interval {
        let Interval { value, low, high } = self.ratings[a].minus(self.ratings[b]);
        let margins = self.margins.as_ref();
        Interval {
            value,
            low: low.zip(margins).map(|(low, it)| low.min(value - it.margin(a, b))),
            high: high.zip(margins).map(|(high, it)| high.max(value + it.margin(b, a))),
        }
    }

    /// `None` unless that interval has `threshold` in it.
    pub fn undecided(&self, a: usize, b: usize, threshold: f64) -> Option<Undecided> {
        let critical = self.margins.as_ref()?.critical_by_items(self.ratings[a].draws.len());
        let queries = self.ratings[a].queries.min(self.ratings[b].queries);
        Undecided::new(self.difference(a, b), threshold, queries, critical)
    }
}
