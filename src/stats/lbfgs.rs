//! Minimises a smooth convex function of many numbers, by limited-memory BFGS.

use std::collections::VecDeque;

use super::summary::dot;

const MEMORY: usize = 12;
const MAX_STEPS: usize = 2000;

fn plus(a: &[f64], scale: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + scale * b).collect()
}

/// The gradient times the inverse curvature that the remembered steps imply.
fn direction(gradient: &[f64], memory: &VecDeque<[Vec<f64>; 2]>) -> Vec<f64> {
    let (mut search, mut shares) = (gradient.to_vec(), Vec::new());
    for [step, change] in memory.iter().rev() {
        shares.push(dot(step, &search) / dot(step, change));
        search = plus(&search, -shares[shares.len() - 1], change);
    }
    let scale = memory.back().map_or(1.0, |[step, change]| dot(step, change) / dot(change, change));
    search.iter_mut().for_each(|x| *x *= scale);
    for ([step, change], share) in memory.iter().zip(shares.iter().rev()) {
        search = plus(&search, share - dot(change, &search) / dot(step, change), step);
    }
    search
}

/// Goes on until no part of the gradient exceeds `tolerance`, or rounding hides any further gain.
/// `evaluate` gives the value and the gradient.
pub(super) fn minimise(
    start: Vec<f64>,
    tolerance: f64,
    evaluate: impl Fn(&[f64]) -> (f64, Vec<f64>),
) -> Vec<f64> {
    let (mut value, mut gradient) = evaluate(&start);
    let (mut point, mut memory) = (start, VecDeque::new());
    for _ in 0..MAX_STEPS {
        if gradient.iter().all(|slope| slope.abs() <= tolerance) {
            break;
        }
        let search = direction(&gradient, &memory);
        let descent = dot(&search, &gradient);
        let lower = (0..40).map(|halvings| 0.5f64.powi(halvings)).find_map(|length| {
            let next = plus(&point, -length, &search);
            let (next_value, next_gradient) = evaluate(&next);
            (next_value < value - 1e-4 * length * descent).then_some((
                next,
                next_value,
                next_gradient,
            ))
        });
        let Some((next, next_value, next_gradient)) = lower else { break };
        memory.push_back([plus(&next, -1.0, &point), plus(&next_gradient, -1.0, &gradient)]);
        if memory.len() > MEMORY {
            memory.pop_front();
        }
        (point, value, gradient) = (next, next_value, next_gradient);
    }
    point
}
