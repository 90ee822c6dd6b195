//! Minimises a smooth convex function of many numbers, by limited-memory BFGS.

use std::collections::VecDeque;

const MEMORY: usize = 12;
const MOST_STEPS: usize = 2000;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn plus(a: &[f64], scale: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + scale * b).collect()
}

/// The gradient times the inverse curvature that the remembered steps imply.
fn direction(gradient: &[f64], memory: &VecDeque<[Vec<f64>; 2]>) -> Vec<f64> {
    let (mut way, mut shares) = (gradient.to_vec(), Vec::new());
    for [step, change] in memory.iter().rev() {
        shares.push(dot(step, &way) / dot(step, change));
        way = plus(&way, -shares[shares.len() - 1], change);
    }
    let scale = memory.back().map_or(1.0, |[step, change]| dot(step, change) / dot(change, change));
    way.iter_mut().for_each(|x| *x *= scale);
    for ([step, change], share) in memory.iter().zip(shares.iter().rev()) {
        way = plus(&way, share - dot(change, &way) / dot(step, change), step);
    }
    way
}

/// Goes on until no part of the gradient exceeds `tolerance`, or rounding hides any further gain.
/// `evaluate` gives the value and the gradient.
pub(super) fn minimise(
    start: Vec<f64>,
    tolerance: f64,
    evaluate: impl Fn(&[f64]) -> (f64, Vec<f64>),
) -> Vec<f64> {
    let (mut value, mut gradient) = evaluate(&start);
    let (mut place, mut memory) = (start, VecDeque::new());
    for _ in 0..MOST_STEPS {
        if gradient.iter().all(|slope| slope.abs() <= tolerance) {
            break;
        }
        let way = direction(&gradient, &memory);
        let promised = dot(&way, &gradient);
        let lower = (0..40).map(|halvings| 0.5f64.powi(halvings)).find_map(|length| {
            let next = plus(&place, -length, &way);
            let (own, slopes) = evaluate(&next);
            (own < value - 1e-4 * length * promised).then_some((next, own, slopes))
        });
        let Some((next, own, slopes)) = lower else { break };
        memory.push_back([plus(&next, -1.0, &place), plus(&slopes, -1.0, &gradient)]);
        if memory.len() > MEMORY {
            memory.pop_front();
        }
        (place, value, gradient) = (next, own, slopes);
    }
    place
}
