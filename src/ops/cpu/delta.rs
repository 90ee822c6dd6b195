//! The gated delta rule, token by token, so that a row's bits cannot depend on where forks fall.
//! A task takes one value head through a piece of the batch.

use std::ops::Range;

use rayon::prelude::*;

use super::activations::Activations;
use super::{BLOCK_ROWS, Cpu, math};
use crate::ops::delta::LENGTH_EPSILON;
use crate::ops::{Activation, Delta, Result, Segments, TAPS};

/// Columns of `S` that go through the tokens together. Their sums fit in AVX2's registers, and
/// the columns themselves in the first-level cache.
const COLUMNS: usize = 32;
/// Tokens that are prepared at a time.
const TOKENS: usize = 32;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Columns([f32; COLUMNS]);

/// One value head's state.
#[derive(Clone, Default)]
struct State {
    /// `S`, as `[value_size / COLUMNS][key_size]`.
    matrix: Vec<Columns>,
    /// `[TAPS - 1][head channels]`.
    last_inputs: Vec<f32>,
}

/// For each value head, its state in each sequence.
#[derive(Default)]
pub(crate) struct States(Vec<Vec<State>>);

/// One value head's weights and scratch memory.
struct Head<'a> {
    delta: &'a Delta<Cpu>,
    index: usize,
    /// `[TAPS][head channels]`.
    taps: Vec<f32>,
    /// The convolution's inputs, from `TAPS - 1` tokens before the first.
    inputs: Vec<f32>,
    /// Each token's query, key and value, with room for the value to fill whole [`Columns`].
    convolved: Activations,
}

/// What every head needs to know of a batch.
struct Paths<'a> {
    segments: &'a Segments,
    /// The last segment to read each state. That one takes it, unless it is kept, so that few are alive at once.
    last_reader: Vec<usize>,
    blank: State,
}

impl Cpu {
    pub(super) fn run_delta(
        &self,
        x: &Activations,
        project: &dyn Fn(Activations) -> Result<Activations>,
        delta: &Delta<Self>,
        segments: &Segments,
        States(states): &mut States,
    ) -> Result<Activations> {
        let heads = delta.heads;
        let mut last_reader = vec![0; segments.kept() + segments.forks()];
        for (at, segment) in segments.list().iter().enumerate() {
            segment.from.into_iter().for_each(|state| last_reader[state] = at);
        }
        let blank = State {
            matrix: vec![Columns::default(); heads.value_size.div_ceil(COLUMNS) * heads.key_size],
            last_inputs: vec![0.0; (TAPS - 1) * heads.head_channels()],
        };
        // One more state carries a segment from a piece to the next.
        states.resize_with(heads.value, Vec::new);
        states.iter_mut().for_each(|own| own.resize_with(last_reader.len() + 1, State::default));
        let paths = Paths { segments, last_reader, blank };

        let mut output = self.pool.rows(x.len, heads.value_width());
        let step = BLOCK_ROWS * 4 * rayon::current_num_threads().max(8);
        for start in (0..x.len).step_by(step) {
            let projected = project(x.copy_of(start..x.len.min(start + step)))?;
            let mut by_head = Vec::from_iter((0..heads.value).map(|_| Vec::new()));
            for row in output.iter_mut().skip(start).take(step) {
                let parts = row.chunks_exact_mut(heads.value_size);
                by_head.iter_mut().zip(parts).for_each(|(rows, part)| rows.push(part));
            }
            let tasks = states.par_iter_mut().zip(by_head).enumerate().with_max_len(1);
            tasks.for_each(|(index, (states, mut output))| {
                let mut head = Head::new(self, delta, index);
                paths.walk(start..start + step, states, |state, rows| {
                    let output = &mut output[rows.clone()];
                    self.isa.vectorised(
                        #[inline(always)]
                        || head.advance(state, &projected, rows, output),
                    );
                });
            });
        }
        states.iter_mut().for_each(|own| own.truncate(segments.kept()));
        Ok(output)
    }
}

impl Paths<'_> {
    /// Calls `advance` with the rows of `piece` in order, counted from its start and at most
    /// [`TOKENS`] at a time, and with the state that they go on from.
    fn walk(
        &self,
        piece: Range<usize>,
        states: &mut [State],
        mut advance: impl FnMut(&mut State, Range<usize>),
    ) {
        let carried = self.last_reader.len();
        for (at, segment) in self.segments.list().iter().enumerate() {
            let Range { start, end } = segment.rows;
            let is_spent = |from| match from < self.segments.kept() {
                true => segment.to == Some(from),
                false => self.last_reader[from] == at,
            };
            if end <= piece.start || start >= piece.end {
                continue;
            }
            let mut state = match segment.from {
                _ if start < piece.start => std::mem::take(&mut states[carried]),
                None => self.blank.clone(),
                Some(from) if is_spent(from) => std::mem::take(&mut states[from]),
                Some(from) => states[from].clone(),
            };
            let rows = start.saturating_sub(piece.start)..end.min(piece.end) - piece.start;
            for first in rows.clone().step_by(TOKENS) {
                advance(&mut state, first..rows.end.min(first + TOKENS));
            }
            if let Some(to) = if end > piece.end { Some(carried) } else { segment.to } {
                states[to] = state;
            }
        }
    }
}

impl<'a> Head<'a> {
    fn new(cpu: &Cpu, delta: &'a Delta<Cpu>, index: usize) -> Self {
        let heads = delta.heads;
        let taps = delta.convolution.chunks_exact(heads.channels());
        let taps = taps.flat_map(|tap| heads.columns(index).map(|columns| &tap[columns]));
        let width = 2 * heads.key_size + heads.value_size.next_multiple_of(COLUMNS);
        let convolved = cpu.pool.rows(TOKENS, width);
        Self {
            delta,
            index,
            taps: taps.flatten().copied().collect(),
            inputs: Vec::new(),
            convolved,
        }
    }

    #[inline(always)]
    fn convolve(&mut self, state: &mut State, projected: &Activations, rows: Range<usize>) {
        let heads = self.delta.heads;
        let channels = heads.head_channels();
        self.inputs.clone_from(&state.last_inputs);
        for row in rows.clone() {
            for columns in heads.columns(self.index) {
                self.inputs.extend_from_slice(&projected.row(row)[columns]);
            }
        }
        state.last_inputs.copy_from_slice(&self.inputs[rows.len() * channels..]);
        for (token, row) in self.convolved.iter_mut().take(rows.len()).enumerate() {
            row.fill(0.0);
            for (back, tap) in self.taps.chunks_exact(channels).enumerate() {
                let input = &self.inputs[(token + back) * channels..];
                for ((sum, weight), x) in row.iter_mut().zip(tap).zip(input) {
                    *sum += weight * x;
                }
            }
            math::activate(row, Activation::Silu);
            let divisors = [(heads.key_size as f32).sqrt(), 1.0];
            for (part, divisor) in row.chunks_exact_mut(heads.key_size).zip(divisors) {
                let scale = 1.0 / ((math::dot(part, part) + LENGTH_EPSILON).sqrt() * divisor);
                part.iter_mut().for_each(|x| *x *= scale);
            }
        }
    }

    /// Takes at most [`TOKENS`] rows into `state`.
    #[inline(always)]
    fn advance(
        &mut self,
        state: &mut State,
        projected: &Activations,
        rows: Range<usize>,
        output: &mut [&mut [f32]],
    ) {
        let Delta { heads, log_rates, step_biases, norm, epsilon, .. } = self.delta;
        let (size, count) = (heads.key_size, rows.len());
        self.convolve(state, projected, rows.clone());
        let mut gates = [(0.0, 0.0); TOKENS];
        for (gate, row) in gates.iter_mut().zip(rows) {
            let ends = &projected.row(row)[heads.channels() + self.index..];
            let a = ends[0] + step_biases[self.index];
            let softplus = if a > 20.0 { a } else { a.exp().ln_1p() };
            let decay = math::exp(-log_rates[self.index].exp() * softplus);
            *gate = (decay, math::sigmoid(ends[heads.value]));
        }

        let (numbers, stride) = self.convolved.place();
        for (block, matrix) in state.matrix.chunks_exact_mut(size).enumerate() {
            advance_columns(matrix, (numbers, stride), 2 * size + block * COLUMNS, &gates[..count]);
        }
        for (output, row) in output.iter_mut().zip(self.convolved.iter()) {
            let read = &row[2 * size..][..heads.value_size];
            let scale = 1.0 / (math::dot(read, read) / read.len() as f32 + epsilon).sqrt();
            for ((output, x), weight) in output.iter_mut().zip(read).zip(norm) {
                *output = x * scale * weight;
            }
        }
    }
}

#[inline(always)]
fn add_scaled(sums: &mut [f32; COLUMNS], scale: f32, terms: &[f32; COLUMNS]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = scale.mul_add(*term, *sum);
    }
}

/// Takes tokens, each with its decay and strength, into some columns of `S`. Their values start at
/// `column` in each of `rows`, and are replaced by `Sᵀ query`.
#[inline(always)]
fn advance_columns(
    matrix: &mut [Columns],
    (rows, stride): (&mut [f32], usize),
    column: usize,
    gates: &[(f32, f32)],
) {
    let (size, mut recalled) = (matrix.len(), [0.0; COLUMNS]);
    for (row, &key) in matrix.iter().zip(&rows[size..]) {
        add_scaled(&mut recalled, key, &row.0);
    }
    for (token, &(decay, strength)) in gates.iter().enumerate() {
        let (start, next) = (token * stride, (gates.len() - 1).min(token + 1) * stride);
        let (values, mut change) = (&rows[start + column..][..COLUMNS], [0.0; COLUMNS]);
        for at in 0..COLUMNS {
            change[at] = strength * (-decay).mul_add(recalled[at], values[at]);
        }
        // One pass over `S` updates it, reads it, and recalls for the next token.
        let (mut read, vectors) = ([0.0; COLUMNS], [start, start + size, next + size]);
        let [query, key, next_key] = vectors.map(|first| &rows[first..][..size]);
        recalled = [0.0; COLUMNS];
        for (at, Columns(row)) in matrix.iter_mut().enumerate() {
            let mut updated = *row;
            updated.iter_mut().for_each(|x| *x *= decay);
            add_scaled(&mut updated, key[at], &change);
            add_scaled(&mut read, query[at], &updated);
            add_scaled(&mut recalled, next_key[at], &updated);
            *row = updated;
        }
        rows[start + column..][..COLUMNS].copy_from_slice(&read);
    }
}
