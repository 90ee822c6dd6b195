//! Turns a surrogate's score into a strength with a prediction interval, by how the surrogate
//! did on systems that it had not seen.

use super::random::Random;
use super::summary::{mean, squared_error, student_quantile};

/// A predicted value whose error follows Student's t distribution.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Forecast {
    pub value: f64,
    scale: f64,
    degrees_of_freedom: usize,
}

impl Forecast {
    /// For a predictor that is already on the right scale and made these held-out predictions.
    pub fn with_errors(value: f64, truth: &[f64], held_out: &[f64]) -> Self {
        let scale = (squared_error(truth, held_out) / truth.len() as f64).sqrt();
        Self { value, scale, degrees_of_freedom: truth.len().saturating_sub(1) }
    }

    /// By a least-squares line from `held_out` scores to `truth`. `score_variance` is the sampling
    /// variance of `score` itself. Needs three systems.
    pub fn by_line(
        score: f64,
        score_variance: f64,
        truth: &[f64],
        held_out: &[f64],
    ) -> Option<Self> {
        let degrees_of_freedom = truth.len().checked_sub(2).filter(|&degrees| degrees > 0)?;
        let centre = mean(held_out.iter().copied())?;
        let level = mean(truth.iter().copied())?;
        let spread: f64 = held_out.iter().map(|x| (x - centre).powi(2)).sum();
        let joint: f64 = held_out.iter().zip(truth).map(|(x, y)| (x - centre) * (y - level)).sum();
        // A surrogate that ranks backwards is uninformative; it must not be used with its sign
        // flipped.
        let (slope, leverage) = if spread > 1e-12 && joint > 0.0 {
            (joint / spread, (score - centre).powi(2) / spread)
        } else {
            (0.0, 0.0)
        };
        let line = |x: f64| level + slope * (x - centre);
        let fitted: Vec<_> = held_out.iter().map(|&x| line(x)).collect();
        let residual = squared_error(truth, &fitted) / degrees_of_freedom as f64;
        let variance =
            residual * (1.0 + 1.0 / truth.len() as f64 + leverage) + slope * slope * score_variance;
        // A steep line through a few close scores could otherwise lead anywhere.
        let (least, most) =
            truth.iter().fold((level, level), |(low, high), &y| (low.min(y), high.max(y)));
        let margin = (most - least) / 4.0;
        Some(Self {
            value: line(score).clamp(least - margin, most + margin),
            scale: variance.sqrt(),
            degrees_of_freedom,
        })
    }

    pub fn quantile(&self, share: f64) -> Option<f64> {
        Some(self.value + self.scale * student_quantile(share, self.degrees_of_freedom as f64)?)
    }

    /// Evenly spaced quantiles in random order, to stand beside a bootstrap's draws.
    pub fn draws(&self, count: usize, random: &mut Random) -> Vec<f64> {
        let shares = (0..count).map(|index| (index as f64 + 0.5) / count as f64);
        let mut draws: Vec<_> = shares.filter_map(|share| self.quantile(share)).collect();
        random.shuffle(&mut draws);
        draws
    }
}
