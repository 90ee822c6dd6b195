//! The backend of every Candle device: a fused kernel where the device has one that suits the
//! input and passed its check, and the plain form otherwise.

use std::collections::BTreeSet;
use std::sync::Arc;

use candle_core::Tensor;

use super::plain::{KeyValues, Matrix, Norm, Plain, Relative, Rotation, Slots, Spans};
use super::self_check::Kernel;
use super::{
    Activation, Attended, Attention, HeadSteps, Heads, Load, LogitScale, NormKind, Ops,
    RelativeWeights, Result, Reverse, Span, Weight,
};

/// A device's own kernels. Each method does what its namesake in [`Ops`] does, or returns `None`
/// to leave that input to the plain form.
pub(crate) trait Kernels: Send + Sync {
    /// The kernels that this device has at all.
    fn offered(&self) -> &[Kernel];

    fn gather(&self, _table: &Tensor, _ids: &[u32], _scale: f32) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn linear(&self, _x: &Tensor, _matrix: &Matrix) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn add(&self, _x: &Tensor, _y: &Tensor) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// The sum, which is `x` itself without a `y`, and its norm.
    fn add_norm(
        &self,
        _x: &Tensor,
        _y: Option<&Tensor>,
        _norm: &Norm,
    ) -> Result<Option<(Tensor, Tensor)>> {
        Ok(None)
    }

    fn activate(
        &self,
        _x: &Tensor,
        _activation: Activation,
        _gated: bool,
    ) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// `store` already has room for `slots`.
    fn split_heads(
        &self,
        _joined: &Tensor,
        _steps: &HeadSteps<'_, Plain>,
        _slots: &Slots,
        _store: &mut KeyValues,
    ) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn attend(
        &self,
        _queries: &Tensor,
        _store: &KeyValues,
        _spans: &Spans,
        _attention: &Attention,
        _relative: Option<&Relative>,
    ) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// All the logits or, given targets, their log-probabilities.
    fn logits(
        &self,
        _x: &Tensor,
        _output: &Matrix,
        _scale: LogitScale,
        _targets: Option<&[u32]>,
    ) -> Result<Option<Vec<f32>>> {
        Ok(None)
    }
}

struct NoKernels;

impl Kernels for NoKernels {
    fn offered(&self) -> &[Kernel] {
        &[]
    }
}

#[derive(Clone)]
pub(crate) struct Fused {
    pub plain: Plain,
    kernels: Arc<dyn Kernels>,
    /// The offered kernels, less those that failed their check.
    pub in_use: BTreeSet<Kernel>,
}

impl Fused {
    pub fn new(plain: Plain, kernels: Option<Box<dyn Kernels>>) -> Self {
        let kernels = Arc::<dyn Kernels>::from(kernels.unwrap_or(Box::new(NoKernels)));
        Self { plain, in_use: kernels.offered().iter().copied().collect(), kernels }
    }

    fn kernel(&self, kernel: Kernel) -> &dyn Kernels {
        if self.in_use.contains(&kernel) { &*self.kernels } else { &NoKernels }
    }
}

fn or_plain<T>(fused: Result<Option<T>>, plain: impl FnOnce() -> Result<T>) -> Result<T> {
    fused?.map_or_else(plain, Ok)
}

impl Load for Fused {
    type Matrix = Matrix;
    type Norm = Norm;
    type Relative = Relative;

    fn load_matrix(&self, weight: Weight, bias: Option<Weight>) -> Result<Matrix> {
        self.plain.load_matrix(weight, bias)
    }

    fn load_norm(
        &self,
        kind: NormKind,
        epsilon: f32,
        weight: Weight,
        bias: Option<Weight>,
    ) -> Result<Norm> {
        self.plain.load_norm(kind, epsilon, weight, bias)
    }

    fn load_relative(&self, weights: RelativeWeights, heads: Heads) -> Result<Relative> {
        self.plain.load_relative(weights, heads)
    }
}

impl Ops for Fused {
    type Rows = Tensor;
    type KeyValues = KeyValues;
    type Slots = Slots;
    type Spans = Spans;
    type Rotation = Rotation;

    fn slots(&self, slots: &[u32]) -> Result<Slots> {
        self.plain.slots(slots)
    }

    fn spans(&self, spans: &[Span]) -> Result<Spans> {
        self.plain.spans(spans)
    }

    fn rotation(&self, cos: Vec<f32>, sin: Vec<f32>, pairs: usize) -> Result<Rotation> {
        self.plain.rotation(cos, sin, pairs)
    }

    fn embed(&self, table: &Matrix, ids: &[u32], scale: f32) -> Result<Tensor> {
        or_plain(self.kernel(Kernel::Gather).gather(&table.weight, ids, scale), || {
            self.plain.embed(table, ids, scale)
        })
    }

    fn gather(&self, x: &Tensor, rows: &[u32]) -> Result<Tensor> {
        or_plain(self.kernel(Kernel::Gather).gather(x, rows, 1.0), || self.plain.gather(x, rows))
    }

    fn to_device(&self, numbers: &[f32], width: usize) -> Result<Tensor> {
        self.plain.to_device(numbers, width)
    }

    fn to_host(&self, x: &Tensor) -> Result<Vec<f32>> {
        self.plain.to_host(x)
    }

    fn by_blocks<const N: usize>(
        &self,
        inputs: [&Tensor; N],
        width: usize,
        steps: impl Fn([Tensor; N]) -> Result<Tensor> + Sync,
    ) -> Result<Tensor> {
        self.plain.by_blocks(inputs, width, steps)
    }

    fn linear(&self, x: &Tensor, matrix: &Matrix) -> Result<Tensor> {
        or_plain(self.kernel(Kernel::Linear).linear(x, matrix), || self.plain.linear(x, matrix))
    }

    fn norm(&self, x: &Tensor, norm: &Norm) -> Result<Tensor> {
        let fused = self.kernel(Kernel::Norm).add_norm(x, None, norm)?;
        fused.map_or_else(|| self.plain.norm(x, norm), |(_, normed)| Ok(normed))
    }

    fn add(&self, x: Tensor, y: &Tensor) -> Result<Tensor> {
        or_plain(self.kernel(Kernel::Add).add(&x, y), || self.plain.add(x, y))
    }

    fn add_norm(&self, x: Tensor, y: &Tensor, norm: &Norm) -> Result<(Tensor, Tensor)> {
        or_plain(self.kernel(Kernel::Norm).add_norm(&x, Some(y), norm), || {
            self.plain.add_norm(x, y, norm)
        })
    }

    fn activate(&self, x: Tensor, activation: Activation) -> Result<Tensor> {
        or_plain(self.kernel(Kernel::Activation).activate(&x, activation, false), || {
            self.plain.activate(x, activation)
        })
    }

    fn gate(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        or_plain(self.kernel(Kernel::Activation).activate(x, activation, true), || {
            self.plain.gate(x, activation)
        })
    }

    fn split_heads(
        &self,
        joined: Tensor,
        steps: HeadSteps<'_, Self>,
        slots: &Slots,
        store: &mut KeyValues,
    ) -> Result<Tensor> {
        let steps =
            HeadSteps::<Plain> { heads: steps.heads, norms: steps.norms, rotation: steps.rotation };
        store.reserve(&self.plain, slots.count, steps.heads.key_width())?;
        let fused = self.kernel(Kernel::SplitHeads).split_heads(&joined, &steps, slots, store);
        or_plain(fused, || self.plain.split_heads(joined, steps, slots, store))
    }

    fn attend(
        &self,
        queries: &Tensor,
        store: &KeyValues,
        spans: &Spans,
        attention: &Attention,
        relative: Option<&Relative>,
    ) -> Result<Tensor> {
        let kernel = if relative.is_some() { Kernel::RelativeAttention } else { Kernel::Attention };
        let fused = self.kernel(kernel).attend(queries, store, spans, attention, relative);
        or_plain(fused, || self.plain.attend(queries, store, spans, attention, relative))
    }

    fn logits(&self, x: &Tensor, output: &Matrix, scale: LogitScale) -> Result<Vec<f32>> {
        or_plain(self.kernel(Kernel::Logits).logits(x, output, scale, None), || {
            self.plain.logits(x, output, scale)
        })
    }

    fn log_probs(
        &self,
        x: &Tensor,
        output: &Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<Vec<f32>> {
        let fused = self.kernel(Kernel::Logits).logits(x, output, scale, Some(targets));
        or_plain(fused, || self.plain.log_probs(x, output, scale, targets))
    }
}

/// The fused kernels run forward only, so every gradient takes the plain form.
impl Reverse for Fused {
    fn copy(&self, x: &Tensor) -> Result<Tensor> {
        self.plain.copy(x)
    }

    fn multiply(&self, x: Tensor, y: &Tensor) -> Result<Tensor> {
        self.plain.multiply(x, y)
    }

    fn add_outer(&self, sum: Option<Tensor>, wide: &Tensor, narrow: &Tensor) -> Result<Tensor> {
        self.plain.add_outer(sum, wide, narrow)
    }

    fn linear_back(&self, gradient: &Tensor, matrix: &Matrix) -> Result<Tensor> {
        self.plain.linear_back(gradient, matrix)
    }

    fn norm_back(&self, gradient: Tensor, x: &Tensor, norm: &Norm) -> Result<Tensor> {
        self.plain.norm_back(gradient, x, norm)
    }

    fn gate_back(&self, gradient: &Tensor, x: &Tensor, activation: Activation) -> Result<Tensor> {
        self.plain.gate_back(gradient, x, activation)
    }

    fn attention_back(&self, gradient: &Tensor, attended: Attended<'_, Self>) -> Result<Tensor> {
        let Attended {
            joined,
            steps: HeadSteps { heads, norms, rotation },
            slots,
            spans,
            attention,
        } = attended;
        let steps = HeadSteps { heads, norms, rotation };
        self.plain.attention_back(gradient, Attended { joined, steps, slots, spans, attention })
    }

    fn log_probs_with_gradients(
        &self,
        x: &Tensor,
        output: &Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<[Vec<f32>; 2]> {
        self.plain.log_probs_with_gradients(x, output, scale, targets)
    }
}
