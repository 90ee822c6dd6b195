//! What a GPU's own kernels implement, to take the place of the plain forms.

use std::ops::Range;

use candle_core::Tensor;

use super::{AttentionInputs, Band, Matrix, Norm, Packed, Plain, Slots};
use crate::ops::{Activation, Delta, Draw, Experts, HeadSteps, LogitScale, Result, Segments};

/// Operations that are checked, and set aside, together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kernel {
    /// With copies and sums of rows.
    Gather,
    Linear,
    /// All of [`Elementwise`].
    Add,
    Norm,
    Activation,
    SplitHeads,
    Attention,
    RelativeAttention,
    Logits,
    /// Of the next token.
    Choose,
    Delta,
    Experts,
    /// Of quantised weights.
    Decode,
}

impl Kernel {
    pub const ALL: [Self; 13] = [
        Self::Gather,
        Self::Linear,
        Self::Add,
        Self::Norm,
        Self::Activation,
        Self::SplitHeads,
        Self::Attention,
        Self::RelativeAttention,
        Self::Logits,
        Self::Choose,
        Self::Delta,
        Self::Experts,
        Self::Decode,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gather => "gather",
            Self::Linear => "linear",
            Self::Add => "add",
            Self::Norm => "norm",
            Self::Activation => "activation",
            Self::SplitHeads => "split_heads",
            Self::Attention => "attention",
            Self::RelativeAttention => "relative_attention",
            Self::Logits => "logits",
            Self::Choose => "choose",
            Self::Delta => "gated_delta",
            Self::Experts => "experts",
            Self::Decode => "decode",
        }
    }
}

/// What is done to each number of a matrix.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only CUDA has such a kernel"))]
pub(crate) enum Elementwise<'a> {
    Add(&'a Tensor),
    Multiply(&'a Tensor),
    Scale(f32),
}

/// A device's own kernels. Each method does what its namesake in [`Ops`](crate::ops::Ops) does, or returns `None`
/// to leave that input to the plain form. Those that take a matrix have the backend decode it, since
/// the kernel that decodes may have been set aside.
pub(crate) trait Kernels: Send + Sync {
    /// The kernels that this device has at all.
    fn offered(&self) -> &[Kernel];

    /// While this is on, each launch is waited for, so that a crash is blamed on the right kernel.
    fn set_blocking(&self, _blocking: bool) {}

    fn gather(&self, _table: &Tensor, _ids: &[u32], _scale: f32) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn sum_rows(&self, _x: &Tensor, _groups: &[&[u32]]) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// Copies `rows` into `to` from its row `first` on, or gives `false`.
    fn copy_rows(&self, _rows: &Tensor, _to: &Tensor, _first: usize) -> Result<bool> {
        Ok(false)
    }

    /// Runs of rows, one below another.
    fn decode(&self, _runs: &[(&Band, Range<usize>)], _inputs: usize) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn decode_picked(&self, _table: &Packed, _ids: &[u32], _scale: f32) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn linear(&self, _plain: &Plain, _x: &Tensor, _matrix: &Matrix) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn elementwise(&self, _x: &Tensor, _step: Elementwise<'_>) -> Result<Option<Tensor>> {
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

    /// The `stored` keys and values, which rows of queries alone lack, have room for `slots`.
    fn split_heads(
        &self,
        _joined: &Tensor,
        _steps: &HeadSteps<'_, Plain>,
        _slots: &Slots,
        _stored: Option<&[Tensor; 2]>,
    ) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn attend(&self, _inputs: AttentionInputs<'_>) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// `kept` holds the states that outlive the pass, and is written in place.
    fn gated_delta(
        &self,
        _projected: &Tensor,
        _delta: &Delta<Plain>,
        _segments: &Segments,
        _kept: Option<&Tensor>,
    ) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn experts(
        &self,
        _plain: &Plain,
        _x: &Tensor,
        _routed_by: &Tensor,
        _experts: &Experts<Plain>,
    ) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// All the logits or, given targets, their log-probabilities.
    fn logits(
        &self,
        _plain: &Plain,
        _x: &Tensor,
        _output: &Matrix,
        _scale: LogitScale,
        _targets: Option<&[u32]>,
    ) -> Result<Option<Vec<f32>>> {
        Ok(None)
    }

    fn choose(
        &self,
        _plain: &Plain,
        _x: &Tensor,
        _output: &Matrix,
        _scale: LogitScale,
        _draws: &[Draw],
    ) -> Result<Option<Vec<Option<u32>>>> {
        Ok(None)
    }
}

pub(super) struct NoKernels;

impl Kernels for NoKernels {
    fn offered(&self) -> &[Kernel] {
        &[]
    }
}
