//! Every operation in plain Candle. It runs on any device and is the reference for the kernels.
//! Where a GPU has a kernel that suits the input and passed its check, that runs instead.

mod attention;
mod backward;
mod kernels;

use std::collections::BTreeSet;
use std::sync::Arc;

use candle_core::{D, DType, Device, Tensor};

#[cfg(any(test, feature = "metal"))]
pub(super) use self::attention::additive_mask;
pub(crate) use self::attention::{AttentionInputs, KeyValues, Relative, Spans};
use self::kernels::NoKernels;
pub(crate) use self::kernels::{Kernel, Kernels};
use super::{
    Activation, Affine, Attention, HeadSteps, Heads, Load, LogitScale, NormKind, Ops,
    RelativeWeights, Result, Span, Weight,
};

/// Rows whose logits are held at a time.
const ROW_STEP: usize = 256;
/// Rows of the output layer widened to f32 at a time.
const VOCABULARY_STEP: usize = 16_384;

/// A Candle device, and the type of the weights and activations on it.
#[derive(Clone)]
pub(crate) struct Plain {
    pub device: Device,
    pub dtype: DType,
    kernels: Arc<dyn Kernels>,
    /// The offered kernels, less those that failed their check.
    pub in_use: BTreeSet<Kernel>,
}

pub(crate) struct Matrix {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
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
    /// One more than the highest.
    pub count: usize,
}

/// `[rows, 1, pairs]`, in f32.
pub(crate) struct Rotation {
    pub cos: Tensor,
    pub sin: Tensor,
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

fn activate(x: &Tensor, activation: Activation) -> Result<Tensor> {
    match activation {
        Activation::Silu => x.silu(),
        Activation::Gelu => x.gelu_erf(),
        Activation::GeluTanh => x.gelu(),
        Activation::Relu => x.relu(),
    }
}

fn gate(x: &Tensor, activation: Activation) -> Result<Tensor> {
    let half = x.dim(1)? / 2;
    activate(&x.narrow(1, 0, half)?, activation)? * x.narrow(1, half, half)?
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
    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let (pairs, size) = (self.cos.dim(2)?, x.dim(2)?);
        let wide = x.to_dtype(DType::F32)?;
        let (a, b) = (wide.narrow(2, 0, pairs)?, wide.narrow(2, pairs, pairs)?);
        let mut parts = vec![
            (a.broadcast_mul(&self.cos)? - b.broadcast_mul(&self.sin)?)?,
            (b.broadcast_mul(&self.cos)? + a.broadcast_mul(&self.sin)?)?,
        ];
        if size > 2 * pairs {
            parts.push(wide.narrow(2, 2 * pairs, size - 2 * pairs)?);
        }
        Tensor::cat(&parts, 2)?.to_dtype(x.dtype())
    }
}

/// The queries and keys of `joined` after `steps`, and its values.
fn prepare_heads(joined: &Tensor, steps: &HeadSteps<'_, Plain>) -> Result<[Tensor; 3]> {
    let (heads, rows) = (steps.heads, joined.dim(0)?);
    let prepared = |start: usize, width: usize, norm: usize| {
        let mut x = joined.narrow(1, start, width)?.reshape((rows, (), heads.size))?;
        if let Some(norms) = steps.norms {
            x = norms[norm].apply(&x)?;
        }
        if let Some(rotation) = steps.rotation {
            x = rotation.apply(&x)?;
        }
        x.reshape((rows, width))?.contiguous()
    };
    let (query_width, key_width) = (heads.query_width(), heads.key_width());
    let values = joined.narrow(1, query_width + key_width, key_width)?.contiguous()?;
    Ok([prepared(0, query_width, 0)?, prepared(query_width, key_width, 1)?, values])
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

    fn kernel(&self, kernel: Kernel) -> &dyn Kernels {
        if self.in_use.contains(&kernel) { &*self.kernels } else { &NoKernels }
    }

    fn wide(&self, weight: Weight) -> Result<Tensor> {
        weight.read_f32()?.contiguous()?.to_device(&self.device)
    }

    /// Converts on the host, so that the device never holds a wider copy.
    fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.to_dtype(self.dtype)?.contiguous()?.to_device(&self.device)
    }

    fn wide_logits(&self, x: &Tensor, output: &Matrix, scale: LogitScale) -> Result<Tensor> {
        scaled(&self.wide_products(x, output)?, scale)
    }

    fn wide_products(&self, x: &Tensor, output: &Matrix) -> Result<Tensor> {
        let (x, vocabulary) = (x.to_dtype(DType::F32)?, output.weight.dim(0)?);
        let mut parts = Vec::new();
        for first in (0..vocabulary).step_by(VOCABULARY_STEP) {
            let rows = output.weight.narrow(0, first, VOCABULARY_STEP.min(vocabulary - first))?;
            parts.push(x.matmul(&rows.to_dtype(DType::F32)?.t()?)?);
        }
        let products = Tensor::cat(&parts, 1)?;
        match &output.bias {
            Some(bias) => products.broadcast_add(&bias.to_dtype(DType::F32)?),
            None => Ok(products),
        }
    }
}

impl Load for Plain {
    type Matrix = Matrix;
    type Norm = Norm;
    type Relative = Relative;

    fn load_matrix(&self, Affine { weight, bias }: Affine) -> Result<Matrix> {
        let place = |weight: Weight| self.place(&weight.read()?);
        Ok(Matrix { weight: place(weight)?, bias: bias.map(place).transpose()? })
    }

    fn load_norm(&self, kind: NormKind, epsilon: f32, weights: Affine) -> Result<Norm> {
        let Affine { weight, bias } = weights;
        let (weight, bias) = (self.wide(weight)?, bias.map(|bias| self.wide(bias)).transpose()?);
        Ok(Norm { kind, epsilon, weight, bias })
    }

    fn load_relative(&self, weights: RelativeWeights, heads: Heads) -> Result<Relative> {
        Relative::load(self, weights, heads)
    }
}

impl Ops for Plain {
    type Activations = Tensor;
    type KeyValues = KeyValues;
    type Slots = Slots;
    type Spans = Spans;
    type Rotation = Rotation;

    fn slots(&self, slots: &[u32]) -> Result<Slots> {
        Ok(Slots {
            of_rows: Tensor::new(slots, &self.device)?,
            count: slots.iter().max().map_or(0, |&last| last as usize + 1),
        })
    }

    fn spans(&self, spans: &[Span]) -> Result<Spans> {
        Spans::new(spans, &self.device)
    }

    fn rotation(&self, cos: Vec<f32>, sin: Vec<f32>, pairs: usize) -> Result<Rotation> {
        let shape = (cos.len() / pairs, 1, pairs);
        Ok(Rotation {
            cos: Tensor::from_vec(cos, shape, &self.device)?,
            sin: Tensor::from_vec(sin, shape, &self.device)?,
        })
    }

    fn embed(&self, table: &Matrix, ids: &[u32], scale: f32) -> Result<Tensor> {
        let fused = self.kernel(Kernel::Gather).gather(&table.weight, ids, scale)?;
        fused.map_or_else(|| gather(&table.weight, ids)? * f64::from(scale), Ok)
    }

    fn gather(&self, x: &Tensor, rows: &[u32]) -> Result<Tensor> {
        self.kernel(Kernel::Gather).gather(x, rows, 1.0)?.map_or_else(|| gather(x, rows), Ok)
    }

    fn to_device(&self, numbers: &[f32], width: usize) -> Result<Tensor> {
        self.place(&Tensor::from_slice(numbers, (numbers.len() / width, width), &Device::Cpu)?)
    }

    fn to_host(&self, x: &Tensor) -> Result<Vec<f32>> {
        x.to_device(&Device::Cpu)?.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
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
        if let Some(product) = self.kernel(Kernel::Linear).linear(x, matrix)? {
            return Ok(product);
        }
        let product = x.matmul(&matrix.weight.t()?)?;
        match &matrix.bias {
            Some(bias) => product.broadcast_add(bias),
            None => Ok(product),
        }
    }

    fn norm(&self, x: &Tensor, norm: &Norm) -> Result<Tensor> {
        let fused = self.kernel(Kernel::Norm).add_norm(x, None, norm)?;
        fused.map_or_else(|| norm.apply(x), |(_, normed)| Ok(normed))
    }

    fn add(&self, x: Tensor, y: &Tensor) -> Result<Tensor> {
        self.kernel(Kernel::Add).add(&x, y)?.map_or_else(|| x + y, Ok)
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
        store.reserve(self, slots.count, steps.heads.key_width())?;
        let kernel = self.kernel(Kernel::SplitHeads);
        if let Some(queries) = kernel.split_heads(&joined, &steps, slots, store)? {
            return Ok(queries);
        }
        let [queries, keys, values] = prepare_heads(&joined, &steps)?;
        let [stored_keys, stored_values] = store.tensors()?;
        let places = slots.of_rows.unsqueeze(1)?.broadcast_as(keys.shape())?.contiguous()?;
        stored_keys.scatter_set(&places, &keys, 0)?;
        stored_values.scatter_set(&places, &values, 0)?;
        Ok(queries)
    }

    fn attend(
        &self,
        queries: &Tensor,
        store: &KeyValues,
        spans: &Spans,
        attention: &Attention,
        relative: Option<&Relative>,
    ) -> Result<Tensor> {
        let stored = &spans.stored(queries, store)?;
        let inputs = AttentionInputs { queries, stored, spans, attention, relative };
        let kernel = if relative.is_some() { Kernel::RelativeAttention } else { Kernel::Attention };
        self.kernel(kernel).attend(inputs)?.map_or_else(|| inputs.attend(), Ok)
    }

    fn logits(&self, x: &Tensor, output: &Matrix, scale: LogitScale) -> Result<Vec<f32>> {
        let fused = self.kernel(Kernel::Logits).logits(x, output, scale, None)?;
        fused.map_or_else(|| self.to_host(&self.wide_logits(x, output, scale)?), Ok)
    }

    fn log_probs(
        &self,
        x: &Tensor,
        output: &Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<Vec<f32>> {
        if let Some(all) = self.kernel(Kernel::Logits).logits(x, output, scale, Some(targets))? {
            return Ok(all);
        }
        let mut log_probs = Vec::with_capacity(targets.len());
        for targets in targets.chunks(ROW_STEP) {
            let logits =
                self.wide_logits(&x.narrow(0, log_probs.len(), targets.len())?, output, scale)?;
            log_probs.extend(self.to_host(&log_probs_of(&logits, targets)?)?);
        }
        Ok(log_probs)
    }
}
