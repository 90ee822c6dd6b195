//! Every operation in plain Candle. It runs on any device and is the reference for the kernels.
//! Where a GPU has a kernel that suits the input and passed its check, that runs instead.

mod attention;
mod backward;
mod delta;
mod experts;
mod kernels;
mod matrix;
mod packed;

use std::collections::BTreeSet;
use std::sync::Arc;

use candle_core::{D, DType, Device, Tensor};
use rayon::prelude::*;

#[cfg(any(test, feature = "metal"))]
pub(super) use self::attention::additive_mask;
pub(crate) use self::attention::{AttentionInputs, KeyValues, Relative, Spans};
use self::delta::States;
use self::kernels::NoKernels;
pub(crate) use self::kernels::{Elementwise, Kernel, Kernels};
pub(crate) use self::matrix::{Band, DECODED_EXPERTS, DECODED_ROWS, Matrix};
pub(crate) use self::packed::Packed;
use super::{
    Activation, Affine, Angles, Attention, CLAMPED_LIMIT, CLAMPED_SLOPE, Delta, Draw, Experts,
    HeadSteps, Heads, KeyRun, Load, LogitScale, NormKind, Ops, RelativeWeights, Result, ScoreTerms,
    Segments, Span, Weight, slot_count,
};

/// Rows whose logits are held at a time.
const ROW_STEP: usize = 256;

/// A Candle device, and the type of the weights and activations on it.
#[derive(Clone)]
pub(crate) struct Plain {
    pub device: Device,
    pub dtype: DType,
    kernels: Arc<dyn Kernels>,
    /// The offered kernels, less those that failed their check.
    pub in_use: BTreeSet<Kernel>,
}

/// Its weights are f32 on every device.
pub(crate) struct Norm {
    pub kind: NormKind,
    pub epsilon: f32,
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

pub(crate) struct Slots {
    pub of_rows: Tensor,
    /// The same slots, as stretches of neighbours.
    runs: Vec<KeyRun>,
    /// One more than the highest.
    pub count: usize,
}

/// `[rows, 1, pairs]`, in f32.
#[derive(Clone)]
pub(crate) struct Rotation {
    pub cos: Tensor,
    pub sin: Tensor,
    /// `[rows, 1, 1]`.
    pub query_scales: Option<Tensor>,
    /// Which of those rows each row of the batch takes, if not its own.
    pub positions: Option<Tensor>,
}

fn soft_cap(x: Tensor, cap: Option<f32>) -> Result<Tensor> {
    match cap.map(f64::from) {
        Some(cap) => (x / cap)?.tanh()? * cap,
        None => Ok(x),
    }
}

fn scaled(products: &Tensor, scale: LogitScale) -> Result<Tensor> {
    soft_cap((products * f64::from(scale.scale))?, scale.soft_cap)
}

/// Each row's log-probability of its target, as a column.
fn log_probs_of(logits: &Tensor, targets: &[u32]) -> Result<Tensor> {
    let targets = Tensor::new(targets, logits.device())?.unsqueeze(1)?;
    candle_nn::ops::log_softmax(logits, 1)?.gather(&targets, 1)
}

/// Each row's likeliest token in f32, or NaN if a logit is not finite. Candle's `argmax` need not
/// give the first of equals on a GPU.
fn likeliest(logits: &Tensor) -> Result<Tensor> {
    let (width, device) = (logits.dim(1)?, logits.device());
    let from_the_end = Tensor::from_iter((0..width).map(|at| (width - at) as f32), device)?;
    let is_most = logits.broadcast_eq(&logits.max_keepdim(1)?)?.to_dtype(DType::F32)?;
    let first = is_most.broadcast_mul(&from_the_end)?.max(1)?.affine(-1.0, width as f64)?;
    first + (logits * 0.0)?.sum(1)?
}

fn activate(x: &Tensor, activation: Activation) -> Result<Tensor> {
    match activation {
        Activation::Silu => x.silu(),
        Activation::Gelu => x.gelu_erf(),
        Activation::GeluTanh => x.gelu(),
        Activation::Relu => x.relu(),
        Activation::Sigmoid => candle_nn::ops::sigmoid(x),
        Activation::ClampedSilu => {
            let x = x.broadcast_minimum(&limit(x)?)?;
            candle_nn::ops::sigmoid(&(&x * f64::from(CLAMPED_SLOPE))?)? * x
        }
    }
}

/// [`CLAMPED_LIMIT`], in the type of `x` and on its device.
fn limit(x: &Tensor) -> Result<Tensor> {
    Tensor::new(CLAMPED_LIMIT, x.device())?.to_dtype(x.dtype())
}

/// Candle's GPU kernels index a view in 32 bits, and would silently read the wrong numbers.
fn check_indexable(x: &Tensor) -> Result<()> {
    if u32::try_from(x.elem_count()).is_err() {
        candle_core::bail!("out of memory: {:?} is too large for 32-bit indices", x.shape());
    }
    Ok(())
}

fn gate(x: &Tensor, activation: Activation) -> Result<Tensor> {
    check_indexable(x)?;
    let half = x.dim(1)? / 2;
    let mut values = x.narrow(1, half, half)?;
    if activation == Activation::ClampedSilu {
        let limit = limit(x)?;
        values = (values.broadcast_minimum(&limit)?.broadcast_maximum(&limit.neg()?)? + 1.0)?;
    }
    activate(&x.narrow(1, 0, half)?, activation)? * values
}

fn gather(x: &Tensor, rows: &[u32]) -> Result<Tensor> {
    x.contiguous()?.index_select(&Tensor::new(rows, x.device())?, 0)
}

impl Norm {
    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let mut wide = x.to_dtype(DType::F32)?;
        if self.kind == NormKind::Layer {
            wide = wide.broadcast_sub(&wide.mean_keepdim(D::Minus1)?)?;
        }
        let spread = (wide.sqr()?.mean_keepdim(D::Minus1)? + f64::from(self.epsilon))?.sqrt()?;
        let mut normed = wide.broadcast_div(&spread)?.broadcast_mul(&self.weight)?;
        if let Some(bias) = &self.bias {
            normed = normed.broadcast_add(bias)?;
        }
        normed.to_dtype(x.dtype())
    }
}

impl Rotation {
    /// `x` is `[rows, heads, head size]`.
    fn apply(&self, x: &Tensor, is_query: bool) -> Result<Tensor> {
        let (pairs, size) = (self.cos.dim(2)?, x.dim(2)?);
        let of_rows = |table: &Tensor| match &self.positions {
            Some(positions) => table.index_select(positions, 0),
            None => Ok(table.clone()),
        };
        let (cos, sin, wide) = (of_rows(&self.cos)?, of_rows(&self.sin)?, x.to_dtype(DType::F32)?);
        let (a, b) = (wide.narrow(2, 0, pairs)?, wide.narrow(2, pairs, pairs)?);
        let mut parts = vec![
            (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?,
            (b.broadcast_mul(&cos)? + a.broadcast_mul(&sin)?)?,
        ];
        if size > 2 * pairs {
            parts.push(wide.narrow(2, 2 * pairs, size - 2 * pairs)?);
        }
        let mut rotated = Tensor::cat(&parts, 2)?;
        if let Some(scales) = self.query_scales.as_ref().filter(|_| is_query) {
            rotated = rotated.broadcast_mul(&of_rows(scales)?)?;
        }
        rotated.to_dtype(x.dtype())
    }
}

/// The queries (`part` 0), keys (1) or values (2) of `joined`, after `steps`.
fn prepare_heads(joined: &Tensor, steps: &HeadSteps<'_, Plain>, part: usize) -> Result<Tensor> {
    check_indexable(joined)?;
    let (columns, rows) = (&steps.heads.columns()[part], joined.dim(0)?);
    let mut x = joined.narrow(1, columns.start, columns.len())?;
    if let Some(norm) = steps.norms[part] {
        x = norm.apply(&x.reshape((rows, (), norm.weight.dim(0)?))?)?;
    }
    if let Some(rotation) = steps.rotation.filter(|_| part < 2) {
        x = rotation.apply(&x.reshape((rows, (), steps.heads.size))?, part == 0)?;
    }
    x.reshape((rows, columns.len()))?.contiguous()
}

impl Plain {
    pub fn new(device: Device, dtype: DType) -> Self {
        Self { device, dtype, kernels: Arc::new(NoKernels), in_use: BTreeSet::new() }
    }

    /// What every other backend is checked against.
    pub fn reference() -> Self {
        Self::new(Device::Cpu, DType::F32)
    }

    pub fn with_kernels(self, kernels: Box<dyn Kernels>) -> Self {
        let in_use = kernels.offered().iter().copied().collect();
        Self { kernels: kernels.into(), in_use, ..self }
    }

    pub(super) fn set_blocking(&self, blocking: bool) {
        self.kernels.set_blocking(blocking);
    }

    fn kernel(&self, kernel: Kernel) -> &dyn Kernels {
        if self.in_use.contains(&kernel) { &*self.kernels } else { &NoKernels }
    }

    /// Converts on the host, so that the device never holds a wider copy.
    fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.to_dtype(self.dtype)?.contiguous()?.to_device(&self.device)
    }

    /// Copies `rows` into `to`, in place, from its row `first` on.
    fn copy_rows(&self, rows: &Tensor, to: &Tensor, first: usize) -> Result<()> {
        let copied = self.kernel(Kernel::Gather).copy_rows(rows, to, first)?;
        if copied { Ok(()) } else { to.slice_set(rows, 0, first) }
    }

    /// A copy for each run, since Candle's scatter takes one row after another on a single block.
    fn store_rows(&self, rows: &Tensor, store: &Tensor, runs: &[KeyRun]) -> Result<()> {
        let mut first = 0;
        runs.iter().try_for_each(|run| {
            first += run.len;
            self.copy_rows(&rows.narrow(0, first - run.len, run.len)?, store, run.slot)
        })
    }

    /// For decoding, which cannot afford to widen the whole output layer at each step.
    fn narrow_logits(&self, x: &Tensor, output: &Matrix, scale: LogitScale) -> Result<Tensor> {
        scaled(&self.product(x, output, output.pieces())?.to_dtype(DType::F32)?, scale)
    }
}

impl Load for Plain {
    type Matrix = Matrix;
    /// One below another.
    type Matrices = Matrix;
    type Vector = Tensor;
    type Norm = Norm;
    type Relative = Relative;
    type Rotation = Rotation;

    fn load_matrix(&self, weights: Affine) -> Result<Matrix> {
        self.load_bands(weights)
    }

    fn load_matrices(&self, weights: Vec<Affine>) -> Result<Matrix> {
        self.load_matrix(Affine::joined(weights))
    }

    fn load_vector(&self, weight: Weight) -> Result<Tensor> {
        weight.read_f32()?.contiguous()?.flatten_all()?.to_device(&self.device)
    }

    fn load_norm(&self, kind: NormKind, epsilon: f32, weights: Affine) -> Result<Norm> {
        let Affine { weight, bias } = weights;
        let (weight, bias) =
            (self.load_vector(weight)?, bias.map(|bias| self.load_vector(bias)).transpose()?);
        Ok(Norm { kind, epsilon, weight, bias })
    }

    fn load_relative(&self, weights: RelativeWeights, heads: Heads) -> Result<Relative> {
        Relative::load(self, weights, heads)
    }
}

impl Ops for Plain {
    type Activations = Tensor;
    type KeyValues = KeyValues;
    type States = States;
    type Slots = Slots;
    type Spans = Spans;

    fn slots(&self, slots: &[u32]) -> Result<Slots> {
        let runs = slots.chunk_by(|a, b| a + 1 == *b);
        Ok(Slots {
            of_rows: Tensor::new(slots, &self.device)?,
            runs: runs.map(|run| KeyRun { slot: run[0] as usize, len: run.len() }).collect(),
            count: slot_count(slots),
        })
    }

    fn spans(&self, spans: &[Span]) -> Result<Spans> {
        Spans::new(spans, &self.device)
    }

    fn rotation(&self, Angles { cos, sin, pairs, query_scales }: Angles) -> Result<Rotation> {
        let shape = (cos.len() / pairs, 1, pairs);
        Ok(Rotation {
            cos: Tensor::from_vec(cos, shape, &self.device)?,
            sin: Tensor::from_vec(sin, shape, &self.device)?,
            query_scales: query_scales
                .map(|scales| Tensor::from_vec(scales, (shape.0, 1, 1), &self.device))
                .transpose()?,
            positions: None,
        })
    }

    fn rotation_at(&self, table: &Rotation, positions: &[u32]) -> Result<Rotation> {
        if slot_count(positions) > table.cos.dim(0)? {
            candle_core::bail!("a position is outside the rotary table");
        }
        Ok(Rotation { positions: Some(Tensor::new(positions, &self.device)?), ..table.clone() })
    }

    fn embed(&self, table: &Matrix, ids: &[u32], scale: f32) -> Result<Tensor> {
        self.pick_rows(table, ids, scale)
    }

    fn gather(&self, x: &Tensor, rows: &[u32]) -> Result<Tensor> {
        self.kernel(Kernel::Gather).gather(x, rows, 1.0)?.map_or_else(|| gather(x, rows), Ok)
    }

    fn to_device(&self, numbers: &[f32], width: usize) -> Result<Tensor> {
        self.place(&Tensor::from_slice(numbers, (numbers.len() / width, width), &Device::Cpu)?)
    }

    fn to_host(&self, x: &Tensor) -> Result<Vec<f32>> {
        self.export(x, 0)?.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
    }

    fn sum_rows(&self, x: &Tensor, _width: usize, groups: &[&[u32]]) -> Result<Vec<f32>> {
        let plain = || {
            let sums = groups.iter().map(|rows| gather(x, rows)?.to_dtype(DType::F32)?.sum(0));
            Tensor::cat(&sums.collect::<Result<Vec<_>>>()?, 0)
        };
        self.to_host(&self.kernel(Kernel::Gather).sum_rows(x, groups)?.map_or_else(plain, Ok)?)
    }

    fn export(&self, x: &Tensor, _width: usize) -> Result<Tensor> {
        // A copy from Metal notices only the failure of the last command buffer. After that of an
        // earlier one, it would give stale numbers.
        if self.device.is_metal() {
            self.device.synchronize()?;
        }
        x.to_device(&Device::Cpu)
    }

    fn import(&self, rows: &Tensor) -> Result<Tensor> {
        self.place(rows)
    }

    #[cfg(feature = "cuda")]
    fn bind_thread(&self) {
        if let Device::Cuda(device) = &self.device {
            // The next operation reports a failure.
            let context = device.cuda_stream().context().clone();
            context.record_err(context.bind_to_thread());
        }
    }

    fn settle(&self) {
        // A fault that lasts fails the next operation too.
        drop(self.device.synchronize());
    }

    fn by_blocks<const N: usize>(
        &self,
        inputs: [&Tensor; N],
        _width: usize,
        steps: impl Fn([Tensor; N]) -> Result<Tensor> + Sync,
    ) -> Result<Tensor> {
        steps(inputs.map(Tensor::clone))
    }

    fn linear(&self, x: &Tensor, matrix: &Matrix) -> Result<Tensor> {
        let fused = self.kernel(Kernel::Linear).linear(self, x, matrix)?;
        fused.map_or_else(|| self.product(x, matrix, matrix.pieces()), Ok)
    }

    fn norm(&self, x: &Tensor, norm: &Norm) -> Result<Tensor> {
        let fused = self.kernel(Kernel::Norm).add_norm(x, None, norm)?;
        fused.map_or_else(|| norm.apply(x), |(_, normed)| Ok(normed))
    }

    fn add(&self, x: Tensor, y: &Tensor) -> Result<Tensor> {
        self.kernel(Kernel::Add).elementwise(&x, Elementwise::Add(y))?.map_or_else(|| x + y, Ok)
    }

    fn multiply(&self, x: Tensor, y: &Tensor) -> Result<Tensor> {
        self.kernel(Kernel::Add)
            .elementwise(&x, Elementwise::Multiply(y))?
            .map_or_else(|| x * y, Ok)
    }

    fn scale(&self, x: Tensor, factor: f32) -> Result<Tensor> {
        let fused = self.kernel(Kernel::Add).elementwise(&x, Elementwise::Scale(factor))?;
        fused.map_or_else(|| x * f64::from(factor), Ok)
    }

    fn add_norm(&self, x: Tensor, y: &Tensor, norm: &Norm) -> Result<(Tensor, Tensor)> {
        let plain = || (&x + y).and_then(|sum| Ok((sum.clone(), norm.apply(&sum)?)));
        self.kernel(Kernel::Norm).add_norm(&x, Some(y), norm)?.map_or_else(plain, Ok)
    }

    fn activate(&self, x: Tensor, activation: Activation) -> Result<Tensor> {
        let fused = self.kernel(Kernel::Activation).activate(&x, activation, false)?;
        fused.map_or_else(|| activate(&x, activation), Ok)
    }

    fn gate(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let fused = self.kernel(Kernel::Activation).activate(x, activation, true)?;
        fused.map_or_else(|| gate(x, activation), Ok)
    }

    fn split_heads(
        &self,
        joined: Tensor,
        steps: HeadSteps<'_, Self>,
        slots: &Slots,
        store: &mut KeyValues,
    ) -> Result<Tensor> {
        let stores = steps.heads.key_value > 0;
        let stored = stores.then(|| store.reserve(self, slots.count, steps.heads.key_width()));
        let (stored, kernel) = (stored.transpose()?, self.kernel(Kernel::SplitHeads));
        if let Some(queries) = kernel.split_heads(&joined, &steps, slots, stored)? {
            return Ok(queries);
        }
        for (stored, part) in stored.into_iter().flatten().zip(1..) {
            self.store_rows(&prepare_heads(&joined, &steps, part)?, stored, &slots.runs)?;
        }
        prepare_heads(&joined, &steps, 0)
    }

    fn attend(
        &self,
        queries: &Tensor,
        store: &KeyValues,
        spans: &Spans,
        attention: &Attention,
        terms: Option<&ScoreTerms<Self>>,
    ) -> Result<Tensor> {
        let stored = &spans.stored(queries, store)?;
        let inputs = AttentionInputs { queries, stored, spans, attention, terms };
        let kernel =
            if inputs.relative().is_some() { Kernel::RelativeAttention } else { Kernel::Attention };
        self.kernel(kernel).attend(inputs)?.map_or_else(|| inputs.attend(), Ok)
    }

    fn gated_delta(
        &self,
        x: &Tensor,
        project: impl Fn(Tensor) -> Result<Tensor>,
        delta: &Delta<Self>,
        segments: &Segments,
        states: &mut States,
    ) -> Result<Tensor> {
        let (projected, kept) =
            (&project(x.clone())?, states.reserve(self, delta.heads, segments)?);
        let fused = self.kernel(Kernel::Delta).gated_delta(projected, delta, segments, kept)?;
        fused.map_or_else(|| delta::gated_delta(projected, delta, segments, kept), Ok)
    }

    fn experts(&self, x: &Tensor, routed_by: &Tensor, experts: &Experts<Self>) -> Result<Tensor> {
        let fused = self.kernel(Kernel::Experts).experts(self, x, routed_by, experts)?;
        fused.map_or_else(|| self.run_experts(x, routed_by, experts), Ok)
    }

    fn logits(&self, x: &Tensor, output: &Matrix, scale: LogitScale) -> Result<Vec<f32>> {
        let fused = self.kernel(Kernel::Logits).logits(self, x, output, scale, None)?;
        fused.map_or_else(|| self.to_host(&self.narrow_logits(x, output, scale)?), Ok)
    }

    fn choose(
        &self,
        x: &Tensor,
        output: &Matrix,
        scale: LogitScale,
        draws: &[Draw],
    ) -> Result<Vec<Option<u32>>> {
        if let Some(tokens) = self.kernel(Kernel::Choose).choose(self, x, output, scale, draws)? {
            return Ok(tokens);
        }
        let logits = self.narrow_logits(x, output, scale)?;
        if draws.iter().all(|draw| draw.temperature == 0.0) {
            let tokens = self.to_host(&likeliest(&logits)?)?.into_iter();
            return Ok(tokens.map(|token| token.is_finite().then_some(token as u32)).collect());
        }
        // Candle cannot sort or add up a whole vocabulary on a GPU.
        let logits = self.to_host(&logits)?;
        logits.par_chunks(output.outputs).zip(draws).map(|(row, draw)| draw.choose(row)).collect()
    }

    fn log_probs(
        &self,
        x: &Tensor,
        output: &Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<Vec<f32>> {
        if let Some(all) =
            self.kernel(Kernel::Logits).logits(self, x, output, scale, Some(targets))?
        {
            return Ok(all);
        }
        let mut log_probs = Vec::with_capacity(targets.len());
        for targets in targets.chunks(ROW_STEP) {
            let rows = x.narrow(0, log_probs.len(), targets.len())?;
            let logits = scaled(&self.wide_products(&rows, output)?, scale)?;
            log_probs.extend(self.to_host(&log_probs_of(&logits, targets)?)?);
        }
        Ok(log_probs)
    }
}

#[test]
fn rows_too_many_to_index_count_as_running_out_of_memory() {
    let one = Tensor::new(0f32, &Device::Cpu).unwrap();
    let refusal = gate(&one.broadcast_as((1 << 17, 1 << 15)).unwrap(), Activation::Silu);
    assert!(super::device::is_out_of_memory(&refusal.unwrap_err()));
}
