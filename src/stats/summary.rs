//! Means, intervals and correlations. Each is `None` where it is undefined.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The share of a distribution that a 95% interval leaves out on each side.
pub(crate) const TAIL: f64 = 0.025;
/// The standard normal quantile at `1 - TAIL`.
pub(crate) const Z_95: f64 = 1.959_963_984_540_054;

/// A value and, where the data allow one, its 95% interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Interval {
    pub value: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl Interval {
    /// A share, as in "61.5% (52.0 to 70.3)".
    pub fn in_percent(self) -> String {
        let range = |(low, high)| format!(" ({:.1} to {:.1})", 100.0 * low, 100.0 * high);
        format!("{:.1}%{}", 100.0 * self.value, self.ends().map_or(String::new(), range))
    }

    /// The central 95% of `draws`, stretched if need be to hold `value`.
    pub fn from_draws(value: f64, draws: &[f64]) -> Self {
        let mut sorted = draws.to_vec();
        sorted.sort_by(f64::total_cmp);
        let low = quantile(&sorted, TAIL).map(|low| low.min(value));
        let high = quantile(&sorted, 1.0 - TAIL).map(|high| high.max(value));
        Self { value, low, high }
    }

    pub fn ends(self) -> Option<(f64, f64)> {
        self.low.zip(self.high)
    }

    /// The mean of scores between 0 and 1, with Wilson's interval.
    pub fn of_share(scores: &[f64]) -> Option<Self> {
        let value = mean(scores.iter().copied())?;
        let spread = Z_95 * Z_95 / scores.len() as f64;
        let centre = (value + spread / 2.0) / (1.0 + spread);
        let half = (spread * (value * (1.0 - value) + spread / 4.0)).sqrt() / (1.0 + spread);
        let (low, high) = ((centre - half).max(0.0), (centre + half).min(1.0));
        Some(Self { value, low: Some(low), high: Some(high) })
    }
}

/// Linear interpolation between order statistics, as in NumPy.
pub(super) fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let place = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    Some(below + (above - below) * place.fract())
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub(crate) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `ln(1 + e^x)`, without overflow.
pub(crate) fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0_usize), |(sum, n), x| (sum + x, n + 1));
    (count > 0).then(|| sum / count as f64)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_by(f64::total_cmp);
    quantile(&sorted, 0.5)
}

/// The sample variance.
pub(crate) fn variance(values: &[f64]) -> Option<f64> {
    let centre = mean(values.iter().copied())?;
    let squares: f64 = values.iter().map(|x| (x - centre).powi(2)).sum();
    (values.len() > 1).then(|| squares / (values.len() - 1) as f64)
}

/// A quantile of Student's t distribution.
pub(crate) fn student_quantile(share: f64, degrees_of_freedom: f64) -> Option<f64> {
    // Beyond this the quantile moves by less than 0.02%, and the library's inverse grows slow.
    let degrees = degrees_of_freedom.min(10_000.0);
    Some(StudentsT::new(0.0, 1.0, degrees).ok()?.inverse_cdf(share))
}

/// A bootstrap over few items is too narrow, in the way that a normal interval is beside
/// Student's. This is the ratio of the two: 1.58 for 5 items, 1.02 for 100.
pub(super) fn widening(items: usize) -> f64 {
    let degrees = items.saturating_sub(1);
    student_quantile(1.0 - TAIL, degrees as f64)
        .map_or(1.0, |t| t / Z_95 * (items as f64 / degrees as f64).sqrt())
}

/// Kendall's tau-b between two aligned lists of scores.
pub(crate) fn kendall_tau(x: &[f64], y: &[f64]) -> Option<f64> {
    let sign = |a: f64, b: f64| f64::from(i8::from(a > b) - i8::from(a < b));
    let (mut agreement, mut untied_x, mut untied_y) = (0.0, 0.0, 0.0);
    for i in 0..x.len() {
        for j in 0..i {
            let (dx, dy) = (sign(x[i], x[j]), sign(y[i], y[j]));
            agreement += dx * dy;
            untied_x += dx.abs();
            untied_y += dy.abs();
        }
    }
    (untied_x * untied_y > 0.0).then(|| agreement / f64::sqrt(untied_x * untied_y))
}

pub(crate) fn squared_error(truth: &[f64], predicted: &[f64]) -> f64 {
    truth.iter().zip(predicted).map(|(t, p)| (t - p).powi(2)).sum()
}

/// The share of the variance of `truth` that `predicted` explains.
pub(crate) fn r_squared(truth: &[f64], predicted: &[f64]) -> Option<f64> {
    let total = variance(truth)? * (truth.len() - 1) as f64;
    (total > 1e-18).then(|| 1.0 - squared_error(truth, predicted) / total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tau_matches_the_example_in_scipys_manual() {
        let tau = kendall_tau(&[12.0, 2.0, 1.0, 12.0, 2.0], &[1.0, 4.0, 7.0, 1.0, 0.0]).unwrap();
        assert!((tau + 0.471_404_520_791_031_7).abs() < 1e-12);
        assert_eq!(kendall_tau(&[1.0, 1.0], &[1.0, 2.0]), None);
    }

    #[test]
    fn r_squared_matches_the_example_in_scikit_learns_manual() {
        let r2 = r_squared(&[3.0, -0.5, 2.0, 7.0], &[2.5, 0.0, 2.0, 8.0]).unwrap();
        assert!((r2 - 0.948_608_137).abs() < 1e-9);
    }

    #[test]
    fn eight_of_ten_has_wilsons_interval() {
        let share = Interval::of_share(&[1., 1., 1., 1., 1., 1., 1., 1., 0., 0.]).unwrap();
        assert!((share.low.unwrap() - 0.4902).abs() < 1e-4);
        assert!((share.high.unwrap() - 0.9433).abs() < 1e-4);
    }
}
