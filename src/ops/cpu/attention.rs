//! Attention over a prefix tree.
//!
//! A task takes a few queries through every head. Scores are laid out and summed by the key's
//! position in its sequence, never by slot, so a result has the same bits however the sequence
//! is divided among the branches of a tree.

use std::ops::Range;

use rayon::prelude::*;

use super::activations::Activations;
use super::arithmetic::{Form, pair};
use super::key_values::{Head, KeyValues};
use super::simd::{DEPTH, LANES, Line, Product, Start, prefetch};
use super::{Cpu, math};
use crate::ops::{Attention, ScoreTerms, Span};

/// Queries, counting each head of a group, that meet the keys together. More would push their
/// scores out of the second-level cache; fewer would read the keys more often.
pub(super) const QUERIES_PER_TASK: usize = 48;

pub(super) struct Call<'a> {
    pub cpu: &'a Cpu,
    pub queries: &'a Activations,
    pub store: &'a KeyValues,
    pub attention: &'a Attention,
    pub terms: Option<&'a ScoreTerms<Cpu>>,
}

/// Some neighbouring queries of a span, and the keys that any of them sees.
pub(super) struct Task<'a> {
    span: &'a Span,
    pub first_row: usize,
    /// The positions of the queries.
    pub queries: Range<usize>,
    /// The positions of the keys.
    pub keys: Range<usize>,
    /// The key position of a score row's first column. It leaves room for a whole panel that
    /// begins before the first key.
    pub origin: usize,
}

impl<'a> Task<'a> {
    /// The queries of `spans` in order, at most `tokens` to a task.
    pub fn all(spans: &'a [Span], attention: &Attention, tokens: usize) -> Vec<Self> {
        let mut tasks = Vec::new();
        for span in spans {
            let key_count = span.key_count();
            for offset in (0..span.rows.len()).step_by(tokens) {
                let queries =
                    span.position + offset..span.position + span.rows.len().min(offset + tokens);
                let keys = attention.visible(queries.start, key_count).start
                    ..attention.visible(queries.end - 1, key_count).end;
                let origin = (keys.start / LANES).saturating_sub(1) * LANES;
                let first_row = span.rows.start + offset;
                tasks.push(Self { span, first_row, queries, keys, origin });
            }
        }
        tasks
    }

    /// The columns of a row of scores, with room for a panel that spills over.
    pub fn score_width(&self) -> usize {
        (self.keys.end - self.origin).next_multiple_of(LANES) + LANES
    }

    /// The columns of the keys that the task's query number `query` sees.
    #[inline(always)]
    pub fn seen(&self, attention: &Attention, query: usize) -> Range<usize> {
        let seen = attention.visible(self.queries.start + query, self.keys.end);
        seen.start - self.origin..seen.end - self.origin
    }

    /// The visible part of each run, as the position and slot of its first key, and its length.
    pub fn runs(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let mut next = 0;
        self.span.keys.iter().filter_map(move |run| {
            let start = next;
            next += run.len;
            let (from, to) = (start.max(self.keys.start), next.min(self.keys.end));
            (from < to).then(|| (from, run.slot + from - start, to - from))
        })
    }

    /// The panels of each run that hold a visible key, behind the position of their first lane.
    /// A run's last panel may spill over; the next run's first panel then overwrites that.
    pub fn panels(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.runs().map(|(position, slot, len)| {
            (position - slot % LANES, slot / LANES..(slot + len).div_ceil(LANES))
        })
    }
}

impl Call<'_> {
    pub fn run(&self, spans: &[Span]) -> Activations {
        let heads = self.attention.heads;
        let mut output = self.cpu.pool.rows(self.queries.len, heads.query_width());
        let stride = output.stride;
        let tokens_per_task = (QUERIES_PER_TASK / heads.group()).max(1);

        let mut tasks = Vec::new();
        let mut rest = output.data_mut();
        for task in Task::all(spans, self.attention, tokens_per_task) {
            let (place, others) = rest.split_at_mut(task.queries.len() * stride);
            rest = others;
            tasks.push((task, place));
        }
        tasks
            .into_par_iter()
            .with_max_len(1)
            .for_each(|(task, place)| self.run_task(&task, place, stride));
        output
    }

    fn run_task(&self, task: &Task<'_>, output: &mut [f32], output_stride: usize) {
        let heads = self.attention.heads;
        let (group, size) = (heads.group(), heads.size);
        let count = task.queries.len() * group;
        let (isa, form) = (self.cpu.isa, self.cpu.attention_form());
        let mut queries = self.cpu.pool.rows(count, form.words(size));
        let mut scores = self.cpu.pool.rows(count, task.score_width());
        let mut mixed = self.cpu.pool.rows(count, size);
        let mut totals = vec![0.0; count];

        for (index, head) in self.store.0.iter().enumerate() {
            // Each query's row among the task's, and its first column.
            let places = || {
                (0..task.queries.len()).flat_map(|row| {
                    (0..group).map(move |head| (row, (index * group + head) * size))
                })
            };
            for (words, (row, column)) in queries.iter_mut().zip(places()) {
                let numbers = &self.queries.row(task.first_row + row)[column..];
                form.round_row(isa, &numbers[..size], words);
                prefetch(numbers.get(group * size..(group + 1) * size).unwrap_or_default());
                prefetch(&output[row * output_stride + column..][..size]);
            }
            self.score(task, &queries, head, &mut scores);
            if let Some(relative) = self.terms.and_then(ScoreTerms::relative) {
                relative.add_terms(self.cpu, task, index, &queries, &head.keys, &mut scores);
            }
            let sinks = self.terms.and_then(ScoreTerms::sinks).map(|sinks| &sinks[index * group..]);
            self.exponentiate(task, &mut scores, sinks, &mut totals);
            self.mix_values(task, &scores, head, &mut mixed);
            isa.vectorised(
                #[inline(always)]
                || {
                    for ((sums, total), (row, column)) in mixed.iter().zip(&totals).zip(places()) {
                        let (share, place) =
                            (total.recip(), &mut output[row * output_stride + column..]);
                        let (lines, rest) = sums.as_chunks::<LANES>();
                        for (to, sums) in place.as_chunks_mut().0.iter_mut().zip(lines) {
                            *to = Line::each(|lane| sums[lane] * share).0;
                        }
                        place[size - rest.len()..]
                            .iter_mut()
                            .zip(rest)
                            .for_each(|(to, sum)| *to = sum * share);
                    }
                },
            );
        }
    }

    pub fn score(
        &self,
        task: &Task<'_>,
        queries: &Activations,
        head: &Head,
        scores: &mut Activations,
    ) {
        let output_stride = scores.stride;
        let mut runs = task.panels().peekable();
        while let Some((position, panels)) = runs.next() {
            let next = runs.peek().map(|(_, next)| next.start);
            self.cpu.attention_form().multiply(
                self.cpu.isa,
                Product {
                    left: queries.data(),
                    left_strides: [queries.stride, 1],
                    rows: queries.len,
                    depth: self.attention.heads.size,
                    panels: panels.len(),
                    // After a run's last panel come those of the next run.
                    panel: &|at| match at.checked_sub(panels.len()) {
                        None => head.keys.get((panels.start + at) * queries.width..),
                        Some(past) => head.keys.get((next? + past) * queries.width..),
                    },
                    output: &mut scores.data_mut()[position - task.origin..],
                    output_stride,
                    start: Start::Zero,
                },
            );
        }
    }

    /// Turns scores into unnormalised weights, 0 for hidden keys, and notes each row's total.
    /// `sinks` start with those of the group's heads.
    pub fn exponentiate(
        &self,
        task: &Task<'_>,
        scores: &mut Activations,
        sinks: Option<&[f32]>,
        totals: &mut [f32],
    ) {
        let attention = self.attention;
        let (group, is_exact) = (attention.heads.group(), self.cpu.attention_form() == Form::F32);
        self.cpu.isa.vectorised(
            #[inline(always)]
            || {
                for (query, (row, total)) in scores.iter_mut().zip(totals).enumerate() {
                    let Range { start: from, end: to } = task.seen(attention, query / group);
                    let mut scale = attention.scale;
                    if let Some(cap) = attention.soft_cap {
                        math::soft_cap(&mut row[from..to], scale, cap);
                        scale = 1.0;
                    }
                    // Whole lines, so that no scalar loop is left at either end.
                    let lines = row.as_chunks_mut().0;
                    math::hide_outside(lines, from..to);
                    let (lines, after) = lines.split_at_mut(to.div_ceil(LANES));
                    let (before, lines) = lines.split_at_mut(from / LANES);
                    let (max, sum) = match is_exact {
                        true => math::exponentiate(lines.as_flattened_mut(), scale),
                        false => math::exponentiate_roughly(lines, scale),
                    };
                    *total = sum
                        + sinks.map_or(0.0, |sinks| math::exp(sinks[query % group] - max * scale));
                    before.iter_mut().chain(after).for_each(|line| *line = Line::each(|_| 0.0).0);
                }
            },
        );
    }

    pub fn mix_values(
        &self,
        task: &Task<'_>,
        weights: &Activations,
        head: &Head,
        mixed: &mut Activations,
    ) {
        let (output_stride, panels) = (mixed.stride, head.values.len());
        let (isa, form) = (self.cpu.isa, self.cpu.attention_form());
        let mut rounded = (form != Form::F32).then(|| weights.like(DEPTH));
        let mut start = Start::Zero;
        let mut runs = task.runs().peekable();
        while let Some((position, slot, len)) = runs.next() {
            let mut done = 0;
            while done < len {
                // A pair of values whose earlier key is not the run's goes alone, with no weight there.
                let is_later = form == Form::Pairs && (slot + done) % 2 == 1;
                let depth = if is_later { 1 } else { (len - done).min(DEPTH * 2 / form.lines(2)) };
                let (column, line) =
                    (position + done - task.origin, form.lines(slot + done + 1) - 1);
                let (left, stride) = match &mut rounded {
                    None => (&weights.data()[column..], weights.stride),
                    Some(rounded) => {
                        isa.vectorised(
                            #[inline(always)]
                            || {
                                for (words, row) in rounded.iter_mut().zip(weights.iter()) {
                                    if is_later {
                                        words[0] = pair(0.0, row[column]);
                                    } else {
                                        form.round_row(
                                            isa,
                                            &row[column..][..depth],
                                            &mut words[..form.words(depth)],
                                        );
                                    }
                                }
                            },
                        );
                        (rounded.data(), rounded.stride)
                    }
                };
                let next = match done + depth < len {
                    true => Some(slot + done + depth),
                    false => runs.peek().map(|&(_, slot, _)| slot),
                };
                form.multiply(
                    isa,
                    Product {
                        left,
                        left_strides: [stride, 1],
                        rows: weights.len,
                        depth,
                        panels,
                        // After the last panel comes the first, at the next keys.
                        panel: &|at| match at.checked_sub(panels) {
                            None => head.values[at].get(line..),
                            Some(past) => head.values.get(past)?.get(form.lines(next?)..),
                        },
                        output: mixed.data_mut(),
                        output_stride,
                        start,
                    },
                );
                (done, start) = (done + depth, Start::Output);
            }
        }
    }
}
