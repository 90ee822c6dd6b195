//! AdamW, with the defaults and the schedule of transformers' trainer.

use rayon::prelude::*;

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;
/// A gradient of greater norm is clipped to this.
const MAX_GRAD_NORM: f64 = 1.0;

/// A rate that rises over the warm-up, and falls in a straight line to 0 after the last step.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Schedule {
    pub peak: f64,
    pub warm_up: usize,
    pub steps: usize,
}

impl Schedule {
    /// Steps count from 0.
    pub fn rate(self, step: usize) -> f64 {
        match step.checked_sub(self.warm_up) {
            None => self.peak * step as f64 / self.warm_up as f64,
            Some(after) => self.peak * (1.0 - after as f64 / (self.steps - self.warm_up) as f64),
        }
    }
}

pub(crate) struct AdamW {
    /// Running means of the gradient and of its square.
    pub moments: [Vec<f32>; 2],
    pub steps_taken: usize,
}

impl AdamW {
    pub fn new(len: usize) -> Self {
        Self { moments: [vec![0.0; len], vec![0.0; len]], steps_taken: 0 }
    }

    pub fn step(&mut self, weights: &mut [f32], gradient: &[f32], rate: f64, decay: f64) {
        self.steps_taken += 1;
        let norm = gradient.iter().map(|&x| f64::from(x) * f64::from(x)).sum::<f64>().sqrt();
        let clip = (MAX_GRAD_NORM / (norm + 1e-6)).min(1.0) as f32;
        // Both means start from 0, and have reached this share of their size.
        let bias_correction = BETAS.map(|beta| 1.0 - beta.powi(self.steps_taken as i32));
        let (step_size, root) =
            ((rate / bias_correction[0]) as f32, bias_correction[1].sqrt() as f32);
        let (decayed, shares) =
            ((1.0 - rate * decay) as f32, BETAS.map(|beta| (1.0 - beta) as f32));
        let [means, squares] = &mut self.moments;
        (weights, means, squares, gradient).into_par_iter().for_each(
            |(weight, mean, square, gradient)| {
                let gradient = gradient * clip;
                *mean += shares[0] * (gradient - *mean);
                *square += shares[1] * (gradient * gradient - *square);
                *weight = *weight * decayed - step_size * *mean / (square.sqrt() / root + EPSILON);
            },
        );
    }
}
