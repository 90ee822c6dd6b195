//! The backward pass of attention over a prefix tree.
//!
//! With `P` the weights and `G` the output's gradient, the scores' gradient is
//! `S = P * (G·Vᵀ - rowsum(P * G·Vᵀ))`. The queries then get `S·K`, the keys `Sᵀ·Q` and the values
//! `Pᵀ·G`. Each query head is a task with sums of its own, which are added up in a fixed order.

use rayon::prelude::*;

use super::activations::Activations;
use super::attention::{Call, QUERIES_PER_TASK, Task};
use super::backward::as_panels;
use super::key_values::{Head, KeyValues};
use super::{Cpu, math};
use crate::ops::{Attended, Attention, Backward, HeadSteps, Heads, Result, slot_count};

/// What one query head adds to the gradients.
struct Share {
    /// By row.
    queries: Activations,
    /// The keys' and the values', by slot.
    stored: [Activations; 2],
}

pub(super) fn run(
    cpu: &Cpu,
    gradient: &Activations,
    attended: &Attended<'_, Cpu>,
) -> Result<Activations> {
    let Attended { joined, ref steps, slots, spans, attention } = *attended;
    let heads = steps.heads;
    let mut prepared = cpu.copy(joined)?;
    cpu.prepare_heads(&mut prepared, steps);
    let [store, swapped] = [false, true].map(|swapped| {
        let mut store = KeyValues::default();
        store.store(cpu, &prepared, heads, slots, swapped);
        store
    });

    let alone = Attention { heads: Heads { query: 1, key_value: 1, ..heads }, ..*attention };
    let call = Call { cpu, queries: &prepared, store: &store, attention: &alone, terms: None };
    let tasks = Task::all(spans, attention, QUERIES_PER_TASK);
    let slot_count = slot_count(slots);
    let share = |head: usize| {
        let mut share = Share {
            queries: cpu.pool.rows(joined.len, heads.size),
            stored: [(); 2].map(|()| cpu.zeros(slot_count, heads.size)),
        };
        let stored = [&store, &swapped].map(|store| &store.0[head / heads.group()]);
        tasks.iter().for_each(|task| share.add(&call, task, gradient, head, stored));
        share
    };
    let shares: Vec<Share> = (0..heads.query).into_par_iter().with_max_len(1).map(share).collect();

    let mut output = joined.like(joined.width);
    cpu.each_row(
        &mut output,
        #[inline(always)]
        |index, row| {
            let (of_queries, of_stored) = row.split_at_mut(heads.query_width());
            of_stored.fill(0.0);
            for (head, share) in shares.iter().enumerate() {
                of_queries[head * heads.size..][..heads.size]
                    .copy_from_slice(share.queries.row(index));
                for (sums, by_slot) in
                    of_stored.chunks_exact_mut(heads.key_width()).zip(&share.stored)
                {
                    let sums = &mut sums[head / heads.group() * heads.size..];
                    let terms = by_slot.row(slots[index] as usize);
                    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                }
            }
            steps_backward(row, joined.row(index), index, steps);
        },
    );
    Ok(output)
}

/// Takes the gradient of row `index` back through the rotation and the norms.
#[inline(always)]
fn steps_backward(gradient: &mut [f32], joined: &[f32], index: usize, steps: &HeadSteps<'_, Cpu>) {
    let HeadSteps { heads, norms, rotation } = *steps;
    if let Some(rotation) = rotation {
        rotation.rotate::<true>(gradient, index, heads);
    }
    for (norm, columns) in norms.iter().zip(heads.columns()) {
        let Some(norm) = norm else { continue };
        let given = joined[columns.clone()].chunks_exact(norm.weight.len());
        for (gradient, given) in gradient[columns].chunks_exact_mut(norm.weight.len()).zip(given) {
            norm.backward(gradient, given);
        }
    }
}

impl Share {
    fn add(
        &mut self,
        call: &Call<'_>,
        task: &Task<'_>,
        gradient: &Activations,
        head: usize,
        [stored, swapped]: [&Head; 2],
    ) {
        let (cpu, attention) = (call.cpu, call.attention);
        let (count, size) = (task.queries.len(), attention.heads.size);
        let [queries, incoming] = [call.queries, gradient].map(|all| {
            let mut of_head = cpu.pool.rows(count, size);
            for (row, index) in of_head.iter_mut().zip(task.first_row..) {
                row.copy_from_slice(&all.row(index)[head * size..][..size]);
            }
            of_head
        });
        let [mut weights, mut of_scores] =
            [(); 2].map(|()| cpu.pool.rows(count, task.score_width()));
        call.score(task, &queries, stored, &mut weights);
        let mut raw = attention.soft_cap.map(|cap| (weights.copy_of(0..count), cap));
        let mut totals = vec![0.0; count];
        call.exponentiate(task, &mut weights, None, &mut totals);
        call.score(task, &incoming, swapped, &mut of_scores);

        cpu.isa.vectorised(
            #[inline(always)]
            || {
                for (query, (weights, row)) in
                    weights.iter_mut().zip(of_scores.iter_mut()).enumerate()
                {
                    let seen = task.seen(attention, query);
                    row[..seen.start].fill(0.0);
                    row[seen.end..].fill(0.0);
                    let (weights, row) = (&mut weights[seen.clone()], &mut row[seen.clone()]);
                    let share = totals[query].recip();
                    let expected = math::dot(weights, row) * share;
                    for (weight, gradient) in weights.iter_mut().zip(row.iter_mut()) {
                        *weight *= share;
                        *gradient = *weight * (*gradient - expected) * attention.scale;
                    }
                    if let Some((raw, cap)) = &mut raw {
                        let (scores, stride) = raw.place();
                        let capped = &mut scores[query * stride..][seen];
                        math::soft_cap(capped, attention.scale, *cap);
                        math::soft_cap_backward(row, capped, *cap);
                    }
                }
            },
        );

        let mut of_queries = cpu.pool.rows(count, size);
        call.mix_values(task, &of_scores, swapped, &mut of_queries);
        let (all, stride) = self.queries.place();
        all[task.first_row * stride..][..count * stride].copy_from_slice(of_queries.data());
        for (sum, (by_key, rows)) in
            self.stored.iter_mut().zip([(of_scores, queries), (weights, incoming)])
        {
            let (panels, (sum, stride)) = (as_panels(&rows), sum.place());
            for (position, slot, len) in task.runs() {
                let left = (&by_key.data()[position - task.origin..], by_key.stride);
                cpu.add_transposed(left, len, &panels, (&mut sum[slot * stride..], stride));
            }
        }
    }
}
