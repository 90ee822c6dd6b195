//! Margins that hold for the differences of all pairs at once, from the largest standardised error
//! in each resample. With 20 systems there are 190 pairs, and some plain 95% interval will miss.
//!
//! A lead that is shown cannot be wrongly shown, so the next step leaves it out and has narrower
//! margins for the rest (Romano and Wolf, 2005).

use rayon::prelude::*;
use statrs::distribution::{ContinuousCDF, Normal};

use super::summary::{TAIL, Z_95, quantile, student_quantile, widening};

/// Draws that differ by less than this are equal but for rounding.
const LEAST_SPREAD: f64 = 1e-9;
/// Later ones hardly ever show another lead.
const STEPS: usize = 3;
/// The degrees of freedom that a standard error gets from each item and each round. It rests on one
/// side of the draws, and the tails of bounded scores are heavier than Student's. Both were chosen
/// by simulation, on other seeds than the tests'.
const OF_ITEMS: f64 = 0.6;
const OF_ROUNDS: f64 = 0.25;

/// A value, its bootstrap draws, and the number of resampled items that bear on it.
#[derive(Clone, Copy)]
pub(crate) struct Resampled<'a> {
    pub value: f64,
    pub draws: &'a [f64],
    pub items: usize,
}

impl Resampled<'_> {
    /// How far each draw of the lead over `other` falls short of the lead.
    fn shortfalls(&self, other: &Self) -> impl Iterator<Item = f64> {
        let lead = self.value - other.value;
        self.draws.iter().zip(other.draws).map(move |(ours, theirs)| lead - (ours - theirs))
    }

    /// The standard error of that lead, from the draws below it alone. The draws of a large lead
    /// have a long upper tail, which says nothing against it.
    fn error(&self, other: &Self) -> f64 {
        let add = |(squares, count): (f64, usize), shortfall: f64| {
            (squares + shortfall.max(0.0).powi(2), count + usize::from(shortfall > 0.0))
        };
        let (squares, count) = self.shortfalls(other).fold((0.0, 0), add);
        (squares / count.max(1) as f64).sqrt().max(LEAST_SPREAD)
    }

    /// Whether the lead passes a test at `z` standard errors. The draws are widened for `items`.
    pub fn exceeds(&self, other: &Self, z: f64, items: usize) -> bool {
        let (lead, error) = (self.value - other.value, self.error(other));
        let critical = || critical_value(z, self.items.min(other.items), self.draws.len());
        // The first comparison spares most pairs the slow second one.
        !self.draws.is_empty() && lead > error && lead > error * critical() / widening(items)
    }
}

/// The standard errors that each of so many one-sided `tests` must reach, by Bonferroni's rule.
pub(crate) fn least_of_tests(tests: usize) -> f64 {
    -Normal::standard().inverse_cdf(2.0 * TAIL / tests.max(2) as f64)
}

/// How many standard errors a margin spans, where `z` would do if they were known exactly. They are
/// estimates from so many `items` and `rounds`, which matters more the farther out `z` lies.
fn critical_value(z: f64, items: usize, rounds: usize) -> f64 {
    let (items, degrees) = (items as f64, items.saturating_sub(1).max(1) as f64);
    // Farther out, the normal distribution function rounds to 1.
    let student = |z: f64, degrees| {
        student_quantile(Normal::standard().cdf(z.min(7.0)), degrees).unwrap_or(z)
    };
    let of_errors = 1.0 / (1.0 / (OF_ITEMS * degrees) + 1.0 / (OF_ROUNDS * rounds as f64));
    // Wins are whole, so half a win is added, as in a sign test's correction for continuity.
    // Without it, two equal systems get a winner up to 8% of the time at some sizes.
    let least = student(Z_95 + items.sqrt().recip(), degrees);
    student(z, of_errors).max(least) * (items / degrees).sqrt()
}

pub(crate) struct Margins {
    /// The standard error of each value's lead over each other.
    errors: Vec<Vec<f64>>,
    /// For each value, the standard errors that a margin spans.
    critical: Vec<f64>,
    /// What that would be if the standard errors were known.
    z: f64,
}

impl Margins {
    /// The draws of `all` are from the same rounds, and are widened for `items`. `None` if there
    /// are none.
    pub fn new(all: &[Resampled], items: usize) -> Option<Self> {
        let errors = all.par_iter().map(|one| all.iter().map(|other| one.error(other)).collect());
        let critical = vec![f64::INFINITY; all.len()];
        let mut margins = Self { errors: errors.collect(), critical, z: f64::INFINITY };
        let drawn_at = widening(items);
        for _ in 0..STEPS {
            let z = margins.largest_error(all)?;
            if z >= margins.z {
                break;
            }
            let critical =
                |one: &Resampled| critical_value(z, one.items, one.draws.len()) / drawn_at;
            (margins.z, margins.critical) = (z, all.par_iter().map(critical).collect());
        }
        Some(margins)
    }

    /// The 95th percentile of a round's largest standardised shortfall, among the leads that the
    /// margins so far leave open.
    fn largest_error(&self, all: &[Resampled]) -> Option<f64> {
        let none = vec![0.0; all.first()?.draws.len()];
        let raise = |largest: &mut f64, value: f64| {
            *largest = if value > *largest { value } else { *largest }
        };
        let of_one = |(a, one): (usize, &Resampled)| {
            let mut largest = none.clone();
            for (b, other) in all.iter().enumerate() {
                if one.value - other.value <= self.margin(a, b) {
                    let (scale, rounds) = (self.errors[a][b].recip(), largest.iter_mut());
                    rounds
                        .zip(one.shortfalls(other))
                        .for_each(|(it, value)| raise(it, scale * value));
                }
            }
            largest
        };
        let mut largest =
            all.par_iter().enumerate().map(of_one).reduce_with(|mut ours, theirs| {
                ours.iter_mut().zip(theirs).for_each(|(it, value)| raise(it, value));
                ours
            })?;
        largest.sort_by(f64::total_cmp);
        quantile(&largest, 1.0 - 2.0 * TAIL)
    }

    /// The standard errors that a margin would span on another number of items.
    pub fn critical_by_items(&self, rounds: usize) -> impl Fn(usize) -> f64 + use<> {
        let z = self.z;
        move |items| critical_value(z, items, rounds)
    }

    /// With 95% confidence, every lead that exceeds its margin is a true one.
    pub fn margin(&self, a: usize, b: usize) -> f64 {
        self.errors[a][b] * self.critical[a].max(self.critical[b])
    }
}

#[test]
fn independent_normal_errors_give_tukeys_studentised_range() {
    use super::random::Random;

    // scipy.stats.studentized_range.ppf(0.95, count, inf)
    for (count, range) in [(2, 2.772), (5, 3.858), (20, 5.012)] {
        let draws_of = |at| {
            let mut random = Random::new(0, "errors", at);
            Vec::from_iter((0..20_000).map(|_| random.normal()))
        };
        let (draws, items) = (Vec::from_iter((0..count).map(draws_of)), 100_000);
        let all = Vec::from_iter(draws.iter().map(|draws| Resampled { value: 0.0, draws, items }));
        let margin = Margins::new(&all, items).unwrap().margin(0, 1);
        assert!((margin / range - 1.0).abs() < 0.025, "{count}: {margin}");
    }
}

#[test]
fn a_critical_value_is_finite_and_falls_with_more_data() {
    for z in [0.0, 2.0, 5.0, 30.0] {
        let sizes = [(1, 1), (2, 20), (5, 100), (50, 1000), (100_000, 100_000)];
        let values = sizes.map(|(items, rounds)| critical_value(z, items, rounds));
        assert!(values.iter().all(|value| value.is_finite() && *value > Z_95), "{values:?}");
        assert!(values[1..].is_sorted_by(|a, b| a > b), "{values:?}");
    }
}
