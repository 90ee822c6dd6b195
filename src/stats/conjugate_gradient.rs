//! Solves a linear system whose matrix is symmetric, positive and too large to write out.

use super::summary::dot;

/// The residual is brought down to this share of where it started.
const TOLERANCE: f64 = 1e-6;

/// The `x` for which `multiply(x)` is `target`, by conjugate gradients with the matrix's `diagonal`
/// as the preconditioner. `None` if there is no finite one.
pub(super) fn solve(
    multiply: impl Fn(&[f64]) -> Vec<f64>,
    diagonal: &[f64],
    target: Vec<f64>,
) -> Option<Vec<f64>> {
    let scaled = |vector: &[f64]| Vec::from_iter(vector.iter().zip(diagonal).map(|(x, d)| x / d));
    let add = |sum: &mut [f64], factor: f64, vector: &[f64]| {
        sum.iter_mut().zip(vector).for_each(|(sum, x)| *sum += factor * x);
    };
    let (mut solution, mut direction) = (vec![0.0; target.len()], scaled(&target));
    let (mut error, mut residual) = (dot(&target, &direction), target);
    let goal = TOLERANCE.powi(2) * error;
    // Without rounding, as many steps as unknowns would be enough.
    for _ in 0..2 * solution.len() {
        let product = multiply(&direction);
        let curvature = dot(&direction, &product);
        if curvature <= 0.0 {
            break;
        }
        add(&mut solution, error / curvature, &direction);
        add(&mut residual, -error / curvature, &product);
        let mut next = scaled(&residual);
        let remaining = dot(&residual, &next);
        if remaining <= goal {
            break;
        }
        add(&mut next, remaining / error, &direction);
        (direction, error) = (next, remaining);
    }
    solution.iter().all(|x| x.is_finite()).then_some(solution)
}
