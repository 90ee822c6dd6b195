//! The tuned CPU backend. In every [`Arithmetic`], a row's result has the same bits whatever the
//! batch and the number of threads.

mod activations;
mod arithmetic;
mod attention;
mod attention_backward;
mod backward;
mod delta;
mod experts;
mod key_values;
mod logits;
mod math;
mod matrix;
mod packed;
mod relative;
mod rotary;
mod rounded;
mod simd;
mod timing;

use std::ops::Range;

use rayon::prelude::*;

use self::activations::{Activations, Pool};
pub(crate) use self::arithmetic::Arithmetic;
use self::arithmetic::Form;
use self::delta::States;
use self::key_values::KeyValues;
use self::math::Norm;
use self::matrix::Matrix;
use self::relative::Relative;
pub(crate) use self::simd::Isa;
use super::{
    Activation, Affine, Angles, Attention, Delta, Draw, Experts, HeadSteps, Heads, Load,
    LogitScale, NormKind, Ops, RelativeWeights, Result, ScoreTerms, Segments, Span, Weight,
};

/// Rows that one task takes through a layer: enough to pay for reading the weights, few enough
/// to stay in the second-level cache.
const BLOCK_ROWS: usize = 96;
/// Blocks are multiples of this, which whole tiles cover on every instruction set.
const BLOCK_STEP: usize = 12;
/// Up to this many rows, threads divide a product by columns instead.
const FEW_ROWS: usize = 64;
/// Columns in one such share.
const SHARE_COLUMNS: usize = 96;

/// The tuned kernels, with their scratch memory.
pub(crate) struct Cpu {
    isa: Isa,
    arithmetic: Arithmetic,
    pool: Pool,
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new(Arithmetic::F32)
    }
}

/// `0..len` in pieces of `step`.
fn pieces(len: usize, step: usize) -> impl IndexedParallelIterator<Item = Range<usize>> {
    (0..len).into_par_iter().step_by(step).map(move |start| start..len.min(start + step))
}

impl Cpu {
    /// With the kernels that are fastest on this processor.
    pub fn new(arithmetic: Arithmetic) -> Self {
        Self::with(timing::fastest(arithmetic), arithmetic)
    }

    pub fn with(isa: Isa, arithmetic: Arithmetic) -> Self {
        Self { isa, arithmetic, pool: Pool::default() }
    }

    /// The instructions that multiply a layer's projections.
    pub fn product_kernel(&self) -> String {
        match self.arithmetic {
            Arithmetic::Int8 => self.isa.byte_kernel(),
            Arithmetic::Bf16 if self.isa.has_pairs() => "avx512bf16".into(),
            Arithmetic::F32 | Arithmetic::Bf16 => self.isa.name(),
        }
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    pub fn rows_from(&self, numbers: &[f32], width: usize) -> Activations {
        let mut rows = self.pool.rows(numbers.len() / width, width);
        rows.iter_mut()
            .zip(numbers.chunks_exact(width))
            .for_each(|(row, from)| row.copy_from_slice(from));
        rows
    }

    /// Calls `work` with the index and contents of every row, on all threads if they are many.
    fn each_row(&self, rows: &mut Activations, work: impl Fn(usize, &mut [f32]) + Sync) {
        let (stride, width) = (rows.stride, rows.width);
        let one = |(index, row): (usize, &mut [f32])| {
            self.isa.vectorised(
                #[inline(always)]
                || work(index, &mut row[..width]),
            );
        };
        if rows.in_task || rows.len <= FEW_ROWS {
            rows.data_mut().chunks_exact_mut(stride).enumerate().for_each(one);
        } else {
            rows.data_mut()
                .par_chunks_exact_mut(stride)
                .enumerate()
                .with_min_len(BLOCK_STEP)
                .for_each(one);
        }
    }

    /// Gives each thread a whole number of blocks, so that none is left with the last alone.
    fn block_rows(&self, x: &Activations) -> usize {
        // Narrow products get through a large model's weights too fast for one block to pay for them.
        let is_large = self.arithmetic != Arithmetic::F32 && x.width >= 1024;
        let most = if is_large { 2 * BLOCK_ROWS } else { BLOCK_ROWS };
        let blocks = x.len.div_ceil(most).next_multiple_of(rayon::current_num_threads());
        x.len.div_ceil(blocks).next_multiple_of(BLOCK_STEP)
    }

    fn attention_form(&self) -> Form {
        self.arithmetic.of_attention(self.isa)
    }

    fn load_in(&self, form: Form, Affine { weight, bias }: Affine) -> Result<Matrix> {
        let bias = bias.map(|bias| bias.read_f32()?.to_vec1()).transpose()?;
        Matrix::load(&weight, &bias.unwrap_or_default(), self.isa, form)
    }

    fn rounded(&self, x: &Activations, form: Form) -> Activations {
        let mut words = x.like(form.words(x.width));
        self.each_row(
            &mut words,
            #[inline(always)]
            |index, words| form.round_row(self.isa, x.row(index), words),
        );
        words
    }

    /// Takes the heads of each row through `steps`.
    fn prepare_heads(&self, joined: &mut Activations, steps: &HeadSteps<'_, Self>) {
        let HeadSteps { heads, norms, rotation } = *steps;
        if norms.iter().any(Option::is_some) || rotation.is_some() {
            self.each_row(
                joined,
                #[inline(always)]
                |index, row| {
                    for (norm, columns) in norms.iter().zip(heads.columns()) {
                        let Some(norm) = norm else { continue };
                        for numbers in row[columns].chunks_exact_mut(norm.weight.len()) {
                            norm.apply(numbers);
                        }
                    }
                    if let Some(rotation) = rotation {
                        rotation.rotate::<false>(row, index, heads);
                    }
                },
            );
        }
    }
}

impl Load for Cpu {
    type Matrix = Matrix;
    type Matrices = Vec<Matrix>;
    type Vector = Vec<f32>;
    type Norm = Norm;
    type Relative = Relative;
    type Rotation = Angles;

    fn load_matrix(&self, weights: Affine) -> Result<Matrix> {
        self.load_in(Form::F32, weights)
    }

    fn load_projection(&self, weights: Affine) -> Result<Matrix> {
        self.load_in(self.arithmetic.of_projections(self.isa), weights)
    }

    fn load_matrices(&self, weights: Vec<Affine>) -> Result<Vec<Matrix>> {
        weights.into_par_iter().map(|weights| self.load_projection(weights)).collect()
    }

    fn load_vector(&self, weight: Weight) -> Result<Vec<f32>> {
        weight.read_f32()?.flatten_all()?.to_vec1()
    }

    fn load_norm(&self, kind: NormKind, epsilon: f32, weights: Affine) -> Result<Norm> {
        let Affine { weight, bias } = weights;
        let weight: Vec<f32> = weight.read_f32()?.to_vec1()?;
        let bias =
            bias.map_or_else(|| Ok(vec![0.0; weight.len()]), |bias| bias.read_f32()?.to_vec1())?;
        Ok(Norm { kind, epsilon, weight, bias })
    }

    fn load_relative(&self, weights: RelativeWeights, heads: Heads) -> Result<Relative> {
        Relative::load(self, weights, heads)
    }
}

impl Ops for Cpu {
    type Activations = Activations;
    type KeyValues = KeyValues;
    type States = States;
    type Slots = Vec<u32>;
    type Spans = Vec<Span>;

    fn slots(&self, slots: &[u32]) -> Result<Vec<u32>> {
        Ok(slots.to_vec())
    }

    fn spans(&self, spans: &[Span]) -> Result<Vec<Span>> {
        Ok(spans.to_vec())
    }

    fn rotation(&self, angles: Angles) -> Result<Angles> {
        Ok(angles)
    }

    fn rotation_at(&self, table: &Angles, positions: &[u32]) -> Result<Angles> {
        Ok(table.at(positions))
    }

    fn embed(&self, table: &Matrix, ids: &[u32], scale: f32) -> Result<Activations> {
        if let Some(id) = ids.iter().find(|&&id| id as usize >= table.outputs) {
            candle_core::bail!("row {id} is outside an embedding table of {}", table.outputs);
        }
        let mut rows = self.pool.rows(ids.len(), table.inputs);
        self.each_row(&mut rows, |index, row| {
            table.unpack_row(self.isa, ids[index] as usize, scale, row)
        });
        Ok(rows)
    }

    fn gather(&self, x: &Activations, rows: &[u32]) -> Result<Activations> {
        let mut picked = self.pool.rows(rows.len(), x.width);
        self.each_row(&mut picked, |index, row| row.copy_from_slice(x.row(rows[index] as usize)));
        Ok(picked)
    }

    fn to_device(&self, numbers: &[f32], width: usize) -> Result<Activations> {
        Ok(self.rows_from(numbers, width))
    }

    fn to_host(&self, x: &Activations) -> Result<Vec<f32>> {
        Ok(x.iter().collect::<Vec<_>>().concat())
    }

    /// Entering the thread pool once spares each step the wait for a sleeping worker.
    fn in_layer<T: Send>(&self, steps: impl FnOnce() -> T + Send) -> T {
        rayon::scope(|_| steps())
    }

    fn by_blocks<const N: usize>(
        &self,
        inputs: [&Activations; N],
        width: usize,
        steps: impl Fn([Activations; N]) -> Result<Activations> + Sync,
    ) -> Result<Activations> {
        let len = inputs[0].len;
        if len <= FEW_ROWS {
            return self.in_layer(|| steps(inputs.map(|input| input.copy_of(0..len))));
        }
        let block_rows = self.block_rows(inputs[0]);
        let mut output = self.pool.rows(len, width);
        let stride = output.stride;
        let places = output.data_mut().par_chunks_mut(block_rows * stride);
        pieces(len, block_rows).zip(places).with_max_len(1).try_for_each(
            |(range, place)| -> Result<()> {
                let block = steps(inputs.map(|input| {
                    let mut rows = input.copy_of(range.clone());
                    rows.in_task = true;
                    rows
                }))?;
                block.copy_to(0..block.len, (place, stride));
                Ok(())
            },
        )?;
        Ok(output)
    }

    fn linear(&self, x: &Activations, matrix: &Matrix) -> Result<Activations> {
        if x.width != matrix.inputs {
            let (width, inputs) = (x.width, matrix.inputs);
            candle_core::bail!("rows of {width} cannot meet a matrix with {inputs} inputs");
        }
        let mut output = x.like(matrix.outputs);
        let rounded = (matrix.form != Form::F32).then(|| self.rounded(x, matrix.form));
        let x = rounded.as_ref().unwrap_or(x);
        if !x.in_task && x.len > FEW_ROWS {
            let (block_rows, stride) = (self.block_rows(x), output.stride);
            let places = output.data_mut().par_chunks_mut(block_rows * stride);
            pieces(x.len, block_rows).zip(places).with_max_len(1).for_each(|(rows, place)| {
                matrix.multiply(self.isa, x, rows, 0..matrix.outputs, (place, stride));
            });
            return Ok(output);
        } else if x.in_task || matrix.outputs <= SHARE_COLUMNS {
            matrix.multiply(self.isa, x, 0..x.len, 0..matrix.outputs, output.place());
            return Ok(output);
        }
        let share_columns = (matrix.outputs / (8 * rayon::current_num_threads()))
            .max(1)
            .next_multiple_of(SHARE_COLUMNS);
        let shares: Vec<(usize, Activations)> = pieces(matrix.outputs, share_columns)
            .map(|columns| {
                let mut share = x.like(columns.len());
                matrix.multiply(self.isa, x, 0..x.len, columns.clone(), share.place());
                (columns.start, share)
            })
            .collect();
        for (column, share) in shares {
            for (to, from) in output.iter_mut().zip(share.iter()) {
                to[column..][..from.len()].copy_from_slice(from);
            }
        }
        Ok(output)
    }

    fn norm(&self, x: &Activations, norm: &Norm) -> Result<Activations> {
        let mut output = x.like(x.width);
        self.each_row(
            &mut output,
            #[inline(always)]
            |index, row| {
                row.copy_from_slice(x.row(index));
                norm.apply(row);
            },
        );
        Ok(output)
    }

    fn add(&self, mut x: Activations, y: &Activations) -> Result<Activations> {
        self.each_row(
            &mut x,
            #[inline(always)]
            |index, row| row.iter_mut().zip(y.row(index)).for_each(|(x, y)| *x += y),
        );
        Ok(x)
    }

    fn multiply(&self, mut x: Activations, y: &Activations) -> Result<Activations> {
        self.each_row(
            &mut x,
            #[inline(always)]
            |index, row| row.iter_mut().zip(y.row(index)).for_each(|(x, y)| *x *= y),
        );
        Ok(x)
    }

    fn scale(&self, mut x: Activations, factor: f32) -> Result<Activations> {
        self.each_row(
            &mut x,
            #[inline(always)]
            |_, row| row.iter_mut().for_each(|x| *x *= factor),
        );
        Ok(x)
    }

    fn activate(&self, mut x: Activations, activation: Activation) -> Result<Activations> {
        self.each_row(
            &mut x,
            #[inline(always)]
            |_, row| math::activate(row, activation),
        );
        Ok(x)
    }

    fn gate(&self, x: &Activations, activation: Activation) -> Result<Activations> {
        let mut output = x.like(x.width / 2);
        self.each_row(
            &mut output,
            #[inline(always)]
            |index, row| {
                let (gates, values) = x.row(index).split_at(row.len());
                row.copy_from_slice(gates);
                math::gate(row, values, activation);
            },
        );
        Ok(output)
    }

    fn split_heads(
        &self,
        mut joined: Activations,
        steps: HeadSteps<'_, Self>,
        slots: &Vec<u32>,
        store: &mut KeyValues,
    ) -> Result<Activations> {
        let heads = steps.heads;
        self.prepare_heads(&mut joined, &steps);
        if heads.key_value > 0 {
            store.store(self, &joined, heads, slots, false);
        }
        // The queries are the start of each row, so narrowing the rows leaves just them.
        joined.width = heads.query_width();
        Ok(joined)
    }

    fn attend(
        &self,
        queries: &Activations,
        store: &KeyValues,
        spans: &Vec<Span>,
        attention: &Attention,
        terms: Option<&ScoreTerms<Self>>,
    ) -> Result<Activations> {
        Ok(attention::Call { cpu: self, queries, store, attention, terms }.run(spans))
    }

    fn gated_delta(
        &self,
        x: &Activations,
        project: impl Fn(Activations) -> Result<Activations>,
        delta: &Delta<Self>,
        segments: &Segments,
        states: &mut States,
    ) -> Result<Activations> {
        self.run_delta(x, &project, delta, segments, states)
    }

    fn experts(
        &self,
        x: &Activations,
        routed_by: &Activations,
        experts: &Experts<Self>,
    ) -> Result<Activations> {
        self.run_experts(x, routed_by, experts)
    }

    fn logits(&self, x: &Activations, output: &Matrix, scale: LogitScale) -> Result<Vec<f32>> {
        let mut logits = self.to_host(&self.linear(x, output)?)?;
        logits.iter_mut().for_each(|logit| *logit = scale.apply(*logit));
        Ok(logits)
    }

    fn choose(
        &self,
        x: &Activations,
        output: &Matrix,
        scale: LogitScale,
        draws: &[Draw],
    ) -> Result<Vec<Option<u32>>> {
        self.choose_tokens(x, output, scale, draws)
    }

    fn log_probs(
        &self,
        x: &Activations,
        output: &Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<Vec<f32>> {
        Ok(self.target_log_probs(x, output, scale, targets))
    }
}
