//! Backward forms on the tuned kernels. Every sum runs in an order that the thread count does
//! not change, so a training run has the same bits on any number of cores.

use rayon::prelude::*;

use super::activations::Activations;
use super::matrix::Matrix;
use super::simd::{DEPTH, LANES, Line, Product, Start};
use super::{BLOCK_ROWS, Cpu, Norm, math, pieces};
use crate::ops::{Activation, Attended, Backward, LogitScale, Ops, Result};

/// Rows whose logits over the whole vocabulary are held at a time.
const LOGIT_ROWS: usize = 2 * BLOCK_ROWS;

/// The rows as panels, one for each 16 of their columns.
pub(super) fn as_panels(x: &Activations) -> Vec<Vec<Line>> {
    let line = |row: usize, column: usize| {
        let (mut line, numbers) =
            (Line::default(), &x.row(row)[column..x.width.min(column + LANES)]);
        line.0[..numbers.len()].copy_from_slice(numbers);
        line
    };
    let panel = |column| (0..x.len).map(|row| line(row, column)).collect();
    (0..x.width).step_by(LANES).map(panel).collect()
}

impl Cpu {
    pub(super) fn zeros(&self, len: usize, width: usize) -> Activations {
        let mut rows = self.pool.rows(len, width);
        rows.data_mut().fill(0.0);
        rows
    }

    /// Adds `leftᵀ · panels` to the first `count` rows of the output. `left` has a row for each
    /// line of a panel, and `left_stride` from one to the next.
    pub(super) fn add_transposed(
        &self,
        (left, left_stride): (&[f32], usize),
        count: usize,
        panels: &[Vec<Line>],
        (output, output_stride): (&mut [f32], usize),
    ) {
        let lines = panels.first().map_or(0, Vec::len);
        for first in (0..lines).step_by(DEPTH) {
            self.isa.multiply(Product {
                left: &left[first * left_stride..],
                left_strides: [1, left_stride],
                rows: count,
                depth: DEPTH.min(lines - first),
                panels: panels.len(),
                panel: &|at| panels.get(at)?.get(first..),
                output,
                output_stride,
                start: Start::Output,
            });
        }
    }
}

impl Backward for Cpu {
    fn copy(&self, x: &Activations) -> Result<Activations> {
        let mut copy = x.like(x.width);
        self.each_row(&mut copy, |index, row| row.copy_from_slice(x.row(index)));
        Ok(copy)
    }

    fn add_outer(
        &self,
        sum: Option<Activations>,
        wide: &Activations,
        narrow: &Activations,
    ) -> Result<Activations> {
        let mut sum = sum.unwrap_or_else(|| self.zeros(wide.width, narrow.width));
        let (panels, stride) = (as_panels(narrow), sum.stride);
        let places = sum.data_mut().par_chunks_mut(BLOCK_ROWS * stride);
        pieces(wide.width, BLOCK_ROWS).zip(places).for_each(|(columns, place)| {
            let left = (&wide.data()[columns.start..], wide.stride);
            self.add_transposed(left, columns.len(), &panels, (place, stride));
        });
        Ok(sum)
    }

    fn linear_backward(&self, gradient: &Activations, matrix: &Matrix) -> Result<Activations> {
        matrix.with_transposed(self.isa, |transposed| self.linear(gradient, transposed))
    }

    fn norm_backward(
        &self,
        mut gradient: Activations,
        x: &Activations,
        norm: &Norm,
    ) -> Result<Activations> {
        self.each_row(
            &mut gradient,
            #[inline(always)]
            |index, row| norm.backward(row, x.row(index)),
        );
        Ok(gradient)
    }

    fn gate_backward(
        &self,
        gradient: &Activations,
        x: &Activations,
        activation: Activation,
    ) -> Result<Activations> {
        let mut output = x.like(x.width);
        self.each_row(
            &mut output,
            #[inline(always)]
            |index, row| {
                let (gates, values) = x.row(index).split_at(gradient.width);
                let (of_gates, of_values) = row.split_at_mut(gradient.width);
                of_gates.copy_from_slice(gates);
                of_values.copy_from_slice(gates);
                math::derivative(of_gates, activation);
                math::activate(of_values, activation);
                let given = gradient.row(index).iter().zip(values);
                for ((of_gate, of_value), (gradient, value)) in
                    of_gates.iter_mut().zip(of_values).zip(given)
                {
                    *of_gate *= gradient * value;
                    *of_value *= gradient;
                }
            },
        );
        Ok(output)
    }

    fn attention_backward(
        &self,
        gradient: &Activations,
        attended: Attended<'_, Self>,
    ) -> Result<Activations> {
        super::attention_backward::run(self, gradient, &attended)
    }

    fn log_probs_with_gradients(
        &self,
        x: &Activations,
        output: &Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<[Vec<f32>; 2]> {
        let (mut log_probs, mut gradients) = (Vec::new(), Vec::new());
        for targets in targets.chunks(LOGIT_ROWS) {
            let rows = x.copy_of(log_probs.len()..log_probs.len() + targets.len());
            let mut logits = self.linear(&rows, output)?;
            let stride = logits.stride;
            let each = logits.data_mut().par_chunks_mut(stride).zip(targets);
            log_probs.par_extend(each.map(|(row, &target)| {
                let (row, target) = (&mut row[..output.outputs], target as usize);
                self.isa.vectorised(
                    #[inline(always)]
                    || log_prob_leaving_gradient(row, target, scale),
                )
            }));
            gradients.extend(self.to_host(&self.linear_backward(&logits, output)?)?);
        }
        Ok([log_probs, gradients])
    }
}

/// The target's log-probability, whose gradient takes the place of the output layer's products.
#[inline(always)]
fn log_prob_leaving_gradient(row: &mut [f32], target: usize, scale: LogitScale) -> f32 {
    math::scale_logits(row, scale);
    let (logit, capped) = (row[target], scale.soft_cap.map(|cap| (row.to_vec(), cap)));
    let (max, sum) = math::exponentiate(row, 1.0);
    row.iter_mut().for_each(|weight| *weight *= -scale.scale / sum);
    row[target] += scale.scale;
    if let Some((capped, cap)) = capped {
        math::soft_cap_backward(row, &capped, cap);
    }
    logit - max - sum.ln()
}
