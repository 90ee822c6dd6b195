//! What a GPU's own kernels implement, to take the place of the plain forms.

use candle_core::Tensor;

use super::{AttentionInputs, KeyValues, Matrix, Norm, Plain, Slots};
use crate::ops::{Activation, HeadSteps, LogitScale, Result};

/// Operations that are checked, and set aside, together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kernel {
    Gather,
    Linear,
    Add,
    Norm,
    Activation,
    SplitHeads,
    Attention,
    RelativeAttention,
    Logits,
}

impl Kernel {
    pub const ALL: [Self; 9] = [
        Self::Gather,
        Self::Linear,
        Self::Add,
        Self::Norm,
        Self::Activation,
        Self::SplitHeads,
        Self::Attention,
        Self::RelativeAttention,
        Self::Logits,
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
        }
    }
}

/// A device's own kernels. Each method does what its namesake in [`Ops`](crate::ops::Ops) does, or returns `None`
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

    fn attend(&self, _inputs: AttentionInputs<'_>) -> Result<Option<Tensor>> {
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

pub(super) struct NoKernels;

impl Kernels for NoKernels {
    fn offered(&self) -> &[Kernel] {
        &[]
    }
}
