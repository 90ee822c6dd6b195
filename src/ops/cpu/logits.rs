//! What is read from the logits over the whole vocabulary.

use rayon::prelude::*;

use super::activations::Activations;
use super::matrix::Matrix;
use super::{BLOCK_ROWS, Cpu, math, pieces};
use crate::ops::{Draw, LogitScale, Ops, Result};

/// Logits are made this many at a time, so a long text never holds them all.
const VOCABULARY_STEP: usize = 1024;

impl Cpu {
    pub(super) fn choose_tokens(
        &self,
        x: &Activations,
        output: &Matrix,
        scale: LogitScale,
        draws: &[Draw],
    ) -> Result<Vec<Option<u32>>> {
        let mut logits = self.linear(x, output)?;
        let rows = Vec::from_iter(logits.iter_mut()).into_par_iter().zip(draws);
        let choose = |(row, draw): (&mut [f32], &Draw)| {
            row.iter_mut().for_each(|logit| *logit = scale.apply(*logit));
            draw.choose(row)
        };
        rows.map(choose).collect()
    }

    pub(super) fn target_log_probs(
        &self,
        x: &Activations,
        output: &Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Vec<f32> {
        let mut log_probs = Vec::with_capacity(x.len);
        for first in (0..x.len).step_by(BLOCK_ROWS) {
            let rows = first..x.len.min(first + BLOCK_ROWS);
            // For each piece of the vocabulary and each row: the log of the sum of the
            // exponentials, and the target's logit if it lies in the piece.
            let parts: Vec<Vec<(f64, f32)>> = pieces(output.outputs, VOCABULARY_STEP)
                .map(|tokens| {
                    let mut logits = self.pool.rows(rows.len(), tokens.len());
                    output.multiply(self.isa, x, rows.clone(), tokens.clone(), logits.place());
                    let each =
                        logits.iter_mut().zip(&targets[rows.clone()]).map(|(row, &target)| {
                            self.isa.vectorised(
                                #[inline(always)]
                                || {
                                    math::scale_logits(row, scale);
                                    let target = (target as usize)
                                        .checked_sub(tokens.start)
                                        .and_then(|at| row.get(at).copied());
                                    let (max, sum) = math::exponentiate(row, 1.0);
                                    (f64::from(max) + f64::from(sum).ln(), target.unwrap_or(0.0))
                                },
                            )
                        });
                    each.collect()
                })
                .collect();
            for (row, &target) in targets[rows].iter().enumerate() {
                let max = parts.iter().map(|part| part[row].0).fold(f64::NEG_INFINITY, f64::max);
                let log_total =
                    max + parts.iter().map(|part| (part[row].0 - max).exp()).sum::<f64>().ln();
                log_probs.push(
                    (f64::from(parts[target as usize / VOCABULARY_STEP][row].1) - log_total) as f32,
                );
            }
        }
        log_probs
    }
}
