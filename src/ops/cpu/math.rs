//! Row-wise maths, written without branches or library calls so that it vectorises. Call it
//! inside [`Isa::vectorised`](super::simd::Isa::vectorised).

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};
use std::ops::Range;

use super::simd::{LANES, Line, ROUNDER};
use crate::ops::{Activation, CLAMPED_LIMIT, CLAMPED_SLOPE, LogitScale, NormKind};

const ROOT_OF_2_OVER_PI: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f32 = 0.044_715;

/// A polynomial by Horner's rule, highest power first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut value = coefficients[0];
    for &coefficient in &coefficients[1..] {
        value = value.mul_add(x, coefficient);
    }
    value
}

/// `e^x` to f32 rounding. It is 0 below -80, which keeps slow subnormals out of later products,
/// and NaN stays NaN.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    // Cephes' minimax coefficients on ±ln(2)/2.
    const SERIES: [f32; 8] =
        [1.987_569_1e-4, 1.398_2e-3, 8.333_452e-3, 4.166_579_6e-2, 0.166_666_66, 0.5, 1.0, 1.0];

    let bounded = if x > 88.0 { 88.0 } else { x };
    let rounded = bounded.mul_add(LOG2_E, ROUNDER);
    let power = rounded - ROUNDER;
    let rest = power.mul_add(-LN_2_LOW, power.mul_add(-LN_2_HIGH, bounded));
    let two_to_power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -80.0 { 0.0 } else { polynomial(rest, SERIES) * two_to_power }
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
fn gelu(x: f32) -> f32 {
    x * normal_below(x)
}

/// The standard normal distribution function.
#[inline(always)]
fn normal_below(x: f32) -> f32 {
    // Abramowitz and Stegun 7.1.26: erfc to 1.5e-7.
    const SERIES: [f32; 5] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = 1.0 / z.mul_add(0.327_591_1, 1.0);
    let tail = 0.5 * t * polynomial(t, SERIES) * exp(-z * z);
    if x > 0.0 { 1.0 - tail } else { tail }
}

#[inline(always)]
fn gelu_tanh(x: f32) -> f32 {
    x / (1.0 + exp(-2.0 * gelu_tanh_argument(x)))
}

#[inline(always)]
fn gelu_tanh_argument(x: f32) -> f32 {
    ROOT_OF_2_OVER_PI * (GELU_CUBIC * x * x).mul_add(x, x)
}

/// Replaces each number of a row. A loop for each activation leaves none with a branch inside.
macro_rules! each {
    ($row:ident, |$x:ident| $value:expr) => {
        for slot in $row {
            let $x = *slot;
            *slot = $value;
        }
    };
}

#[inline(always)]
pub(super) fn activate(row: &mut [f32], activation: Activation) {
    match activation {
        Activation::Silu => each!(row, |x| x / (1.0 + exp(-x))),
        Activation::Gelu => each!(row, |x| gelu(x)),
        Activation::GeluTanh => each!(row, |x| gelu_tanh(x)),
        Activation::Relu => each!(row, |x| if x < 0.0 { 0.0 } else { x }),
        Activation::Sigmoid => each!(row, |x| sigmoid(x)),
        Activation::ClampedSilu => each!(row, |x| {
            let x = if x > CLAMPED_LIMIT { CLAMPED_LIMIT } else { x };
            x * sigmoid(CLAMPED_SLOPE * x)
        }),
    }
}

/// Replaces each gate by its activation, times its value.
#[inline(always)]
pub(super) fn gate(gates: &mut [f32], values: &[f32], activation: Activation) {
    activate(gates, activation);
    let pairs = gates.iter_mut().zip(values);
    if activation == Activation::ClampedSilu {
        pairs.for_each(|(gate, value)| *gate *= value.clamp(-CLAMPED_LIMIT, CLAMPED_LIMIT) + 1.0);
    } else {
        pairs.for_each(|(gate, value)| *gate *= value);
    }
}

/// Replaces each number by the activation's derivative there.
#[inline(always)]
pub(super) fn derivative(row: &mut [f32], activation: Activation) {
    match activation {
        Activation::Silu => each!(row, |x| sigmoid(x) * (1.0 + x * (1.0 - sigmoid(x)))),
        Activation::Gelu => {
            each!(row, |x| normal_below(x) + x * exp(-0.5 * x * x) * (0.5 * ROOT_OF_2_OVER_PI))
        }
        Activation::GeluTanh => each!(row, |x| {
            let open = sigmoid(2.0 * gelu_tanh_argument(x));
            let rise = 2.0 * ROOT_OF_2_OVER_PI * (1.0 + 3.0 * GELU_CUBIC * x * x);
            open * (1.0 + x * (1.0 - open) * rise)
        }),
        Activation::Relu => each!(row, |x| if x > 0.0 { 1.0 } else { 0.0 }),
        Activation::Sigmoid | Activation::ClampedSilu => {
            unreachable!("only layers that training refuses have {activation:?}")
        }
    }
}

/// Turns the output layer's products into logits.
#[inline(always)]
pub(super) fn scale_logits(row: &mut [f32], scale: LogitScale) {
    match scale.soft_cap {
        Some(cap) => soft_cap(row, scale.scale, cap),
        None => each!(row, |x| x * scale.scale),
    }
}

/// Multiplies each gradient by the derivative of [`soft_cap`], whose outputs were `capped`,
/// leaving out its scale.
#[inline(always)]
pub(super) fn soft_cap_backward(gradient: &mut [f32], capped: &[f32], cap: f32) {
    for (gradient, capped) in gradient.iter_mut().zip(capped) {
        *gradient *= 1.0 - (capped / cap) * (capped / cap);
    }
}

/// `cap * tanh(x * scale / cap)`.
#[inline(always)]
pub(super) fn soft_cap(row: &mut [f32], scale: f32, cap: f32) {
    let factor = 2.0 * scale / cap;
    for x in row {
        *x = cap * (1.0 - 2.0 / (exp(*x * factor) + 1.0));
    }
}

/// The sum of `term` over a row, in an order that the row's length alone decides.
#[inline(always)]
fn sum(row: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let (lines, rest) = row.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for line in lines {
        for (lane, &x) in lanes.iter_mut().zip(line) {
            *lane += term(x);
        }
    }
    for (lane, &x) in lanes.iter_mut().zip(rest) {
        *lane += term(x);
    }
    // Opaque, or the compiler shapes the loop above to suit this scalar sum.
    std::hint::black_box(lanes).iter().sum()
}

#[inline(always)]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((lines, rest), (other_lines, other_rest)) =
        (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (line, other) in lines.iter().zip(other_lines) {
        for ((lane, &a), &b) in lanes.iter_mut().zip(line).zip(other) {
            *lane += a * b;
        }
    }
    let rest = rest.iter().zip(other_rest).map(|(a, b)| a * b);
    std::hint::black_box(lanes).into_iter().chain(rest).sum()
}

#[inline(always)]
fn max(row: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if a > b { a } else { b };
    let (lines, rest) = row.as_chunks::<LANES>();
    let mut lanes = [f32::NEG_INFINITY; LANES];
    for line in lines {
        for (lane, &x) in lanes.iter_mut().zip(line) {
            *lane = larger(*lane, x);
        }
    }
    rest.iter().copied().fold(fold_lanes(lanes, larger), larger)
}

#[inline(always)]
fn fold_lanes(lanes: [f32; LANES], join: impl Fn(f32, f32) -> f32) -> f32 {
    // Opaque, as in `sum`. Halving takes four steps where a fold would take sixteen.
    let mut lanes = std::hint::black_box(lanes);
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// The first half of a softmax: each number becomes `e^((x - max) * scale)`. Returns the
/// maximum and the sum.
#[inline(always)]
pub(super) fn exponentiate(row: &mut [f32], scale: f32) -> (f32, f32) {
    let max = max(row);
    for x in row.iter_mut() {
        *x = exp((*x - max) * scale);
    }
    (max, sum(row, |x| x))
}

/// As [`exponentiate`], but only to 1e-4, which is enough for weights that are then rounded to bf16.
#[inline(always)]
pub(super) fn exponentiate_roughly(lines: &mut [[f32; LANES]], scale: f32) -> (f32, f32) {
    // Of `2^x` on ±1/2, fitted for the least relative error.
    const SERIES: [f32; 4] = [0.055_171_67, 0.242_611_12, 0.693_261, 0.999_928_1];
    let (max, scale) = (max(lines.as_flattened()), scale * LOG2_E);
    let mut sums = Line::default();
    for line in lines {
        *line = Line::each(|lane| {
            let x = (line[lane] - max) * scale;
            let rounded = x + ROUNDER;
            let two_to_power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
            if x < -100.0 {
                0.0
            } else {
                polynomial(x - (rounded - ROUNDER), SERIES) * two_to_power
            }
        })
        .0;
        sums = Line::each(|lane| sums.0[lane] + line[lane]);
    }
    (max, fold_lanes(sums.0, |a, b| a + b))
}

/// Sets the numbers of a row outside `seen` to minus infinity, as far as the lines that `seen` touches.
#[inline(always)]
pub(super) fn hide_outside(lines: &mut [[f32; LANES]], seen: Range<usize>) {
    for index in [seen.start / LANES, (seen.end - 1) / LANES] {
        let [from, to] =
            [seen.start, seen.end].map(|edge| edge.saturating_sub(index * LANES).min(LANES) as u32);
        let line = lines[index];
        lines[index] = Line::each(|lane| {
            if (from <= lane as u32) & (to > lane as u32) { line[lane] } else { f32::NEG_INFINITY }
        })
        .0;
    }
}

pub(crate) struct Norm {
    pub(super) kind: NormKind,
    pub(super) epsilon: f32,
    pub(super) weight: Vec<f32>,
    pub(super) bias: Vec<f32>,
}

impl Norm {
    /// The mean of a layer norm's row. The other kind subtracts nothing.
    #[inline(always)]
    fn centre(&self, row: &[f32]) -> f32 {
        if self.kind == NormKind::Layer { sum(row, |x| x) / row.len() as f32 } else { 0.0 }
    }

    #[inline(always)]
    fn scale(&self, row: &[f32], mean: f32) -> f32 {
        1.0 / (sum(row, |x| (x - mean) * (x - mean)) / row.len() as f32 + self.epsilon).sqrt()
    }

    /// Turns the gradient of the normalised `row` into that of `row`.
    #[inline(always)]
    pub(super) fn backward(&self, gradient: &mut [f32], row: &[f32]) {
        gradient.iter_mut().zip(&self.weight).for_each(|(gradient, weight)| *gradient *= weight);
        let (mean, shift) = (self.centre(row), self.centre(gradient));
        let scale = self.scale(row, mean);
        let along = (dot(gradient, row) / row.len() as f32 - mean * shift) * scale * scale;
        for (gradient, &x) in gradient.iter_mut().zip(row) {
            *gradient = scale * (*gradient - shift - (x - mean) * along);
        }
    }

    #[inline(always)]
    pub(super) fn apply(&self, row: &mut [f32]) {
        let mean = self.centre(row);
        let scale = self.scale(row, mean);
        for ((x, &weight), &bias) in row.iter_mut().zip(&self.weight).zip(&self.bias) {
            *x = ((*x - mean) * scale).mul_add(weight, bias);
        }
    }
}

/// Rotates the pairs `(i, i + cos.len())` of one head. A gradient rotates the other way.
#[inline(always)]
pub(super) fn rotate<const BACKWARD: bool>(head: &mut [f32], [cos, sin]: [&[f32]; 2]) {
    let (first, second) = head.split_at_mut(cos.len());
    for (((a, b), &cos), &sin) in first.iter_mut().zip(second).zip(cos).zip(sin) {
        let sin = if BACKWARD { -sin } else { sin };
        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(limit: f32) -> impl Iterator<Item = f32> {
        (-20_000..=20_000).map(move |step| step as f32 * limit / 20_000.0)
    }

    #[test]
    fn exp_is_right_to_rounding() {
        for x in grid(79.9) {
            let exact = f64::from(x).exp();
            assert!((f64::from(exp(x)) / exact - 1.0).abs() < 2e-7, "{x}");
        }
        assert_eq!(exp(f32::NEG_INFINITY), 0.0);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn the_rough_softmax_is_within_its_bound() {
        let scores = Vec::from_iter(grid(30.0).take(2500 * LANES));
        let mut weights = scores.clone();
        let (max, sum) = exponentiate_roughly(weights.as_chunks_mut().0, 0.5);
        for (score, weight) in scores.iter().zip(&weights) {
            let exact = (f64::from(score - max) * 0.5).exp();
            assert!((f64::from(*weight) / exact - 1.0).abs() < 1e-4, "{score}");
        }
        assert!((sum / weights.iter().sum::<f32>() - 1.0).abs() < 1e-4);
    }

    #[test]
    fn gelu_is_the_exact_form() {
        for x in grid(12.0) {
            let exact =
                f64::from(x) * 0.5 * statrs::function::erf::erfc(-f64::from(x) / 2f64.sqrt());
            assert!((f64::from(gelu(x)) - exact).abs() < 4e-7 * exact.abs().max(1.0), "{x}");
        }
    }
}
