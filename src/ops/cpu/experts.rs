//! A mixture of experts. A task takes some of one expert's rows through its MLP. Each row adds up
//! its experts in the order of their numbers, so its bits do not depend on the batch.

use rayon::prelude::*;

use super::activations::Activations;
use super::{BLOCK_ROWS, BLOCK_STEP, Cpu};
use crate::ops::{Experts, Ops, Result};

/// More than a dense block, since a second task would fetch the expert's weights again.
const MOST_ROWS: usize = 2 * BLOCK_ROWS;
/// Tasks whose outputs are held at a time, for each thread. With fewer, threads would often wait
/// for the last; with more, the outputs would leave the cache before they are added up.
const TASKS_A_THREAD: usize = 8;

struct Task<'a> {
    expert: usize,
    rows: &'a [u32],
    weights: &'a [f32],
}

impl Cpu {
    pub(super) fn run_experts(
        &self,
        x: &Activations,
        routed_by: &Activations,
        experts: &Experts<Self>,
    ) -> Result<Activations> {
        let logits = self.linear(routed_by, &experts.router)?;
        let routed = experts.routing.route(logits.iter(), experts.scales.as_deref());
        let mut tasks = Vec::new();
        for (expert, routed) in routed.iter().enumerate().filter(|(_, to)| !to.rows.is_empty()) {
            let count = routed.rows.len();
            let step = count.div_ceil(count.div_ceil(MOST_ROWS)).next_multiple_of(BLOCK_STEP);
            let shares = routed.rows.chunks(step).zip(routed.weights.chunks(step));
            tasks.extend(shares.map(|(rows, weights)| Task { expert, rows, weights }));
        }

        let mlp = |task: &Task<'_>| {
            let mut rows = self.pool.rows(task.rows.len(), x.width);
            // A few tasks cannot keep many threads busy, and so divide their products further.
            rows.in_task = tasks.len() >= 2 * rayon::current_num_threads();
            for (to, &from) in rows.iter_mut().zip(task.rows) {
                to.copy_from_slice(x.row(from as usize));
            }
            let linear = |x: &_, each: &Vec<_>| self.linear(x, &each[task.expert]);
            let up = experts.up.apply(&rows, linear, |x, y| self.add(x, y))?;
            experts.down.apply(&self.gate(&up, experts.activation)?, linear, |x, y| self.add(x, y))
        };
        let mut sums = self.zeros(x.len, x.width);
        for tasks in tasks.chunks(TASKS_A_THREAD * rayon::current_num_threads()) {
            let outputs: Vec<_> =
                tasks.par_iter().with_max_len(1).map(mlp).collect::<Result<_>>()?;
            self.add_outputs(&mut sums, tasks, &outputs);
        }
        Ok(sums)
    }

    fn add_outputs(&self, sums: &mut Activations, tasks: &[Task<'_>], outputs: &[Activations]) {
        let (numbers, stride) = sums.place();
        numbers.par_chunks_mut(BLOCK_ROWS * stride).enumerate().for_each(|(block, sums)| {
            let first = block * BLOCK_ROWS;
            for (task, output) in tasks.iter().zip(outputs) {
                let [start, end] = [first, first + BLOCK_ROWS]
                    .map(|edge| task.rows.partition_point(|&row| (row as usize) < edge));
                self.isa.vectorised(
                    #[inline(always)]
                    || {
                        for at in start..end {
                            let sums = &mut sums[(task.rows[at] as usize - first) * stride..];
                            let weight = task.weights[at];
                            for (sum, term) in sums.iter_mut().zip(output.row(at)) {
                                *sum += weight * term;
                            }
                        }
                    },
                );
            }
        });
    }
}
