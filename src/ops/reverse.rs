//! The backward form of each operation that a decoder layer uses.

use super::{Activation, Attention, HeadSteps, LogitScale, Ops, Result};

/// What [`Ops::split_heads`] and [`Ops::attend`] were given. The spans cover all the rows.
pub(crate) struct Attended<'a, O: Ops> {
    pub joined: &'a O::Rows,
    pub steps: HeadSteps<'a, O>,
    pub slots: &'a O::Slots,
    pub spans: &'a O::Spans,
    pub attention: &'a Attention,
}

/// A method that ends in `_back` takes the gradient of an operation's output, and what the
/// operation was given, and returns the gradient of its input rows.
pub(crate) trait Reverse: Ops {
    /// For an operation that consumes rows which are still needed.
    fn copy(&self, x: &Self::Rows) -> Result<Self::Rows>;
    /// Number by number.
    fn multiply(&self, x: Self::Rows, y: &Self::Rows) -> Result<Self::Rows>;
    /// `sum + wideᵀ · narrow`, in f32: the gradient of a matrix that leads from one to the other.
    fn add_outer(
        &self,
        sum: Option<Self::Rows>,
        wide: &Self::Rows,
        narrow: &Self::Rows,
    ) -> Result<Self::Rows>;

    fn linear_back(&self, gradient: &Self::Rows, matrix: &Self::Matrix) -> Result<Self::Rows>;
    fn norm_back(
        &self,
        gradient: Self::Rows,
        x: &Self::Rows,
        norm: &Self::Norm,
    ) -> Result<Self::Rows>;
    fn gate_back(
        &self,
        gradient: &Self::Rows,
        x: &Self::Rows,
        activation: Activation,
    ) -> Result<Self::Rows>;
    /// The gradient of the joined rows. The scores are computed again, since keeping them would
    /// take memory in the square of the length.
    fn attention_back(
        &self,
        gradient: &Self::Rows,
        attended: Attended<'_, Self>,
    ) -> Result<Self::Rows>;

    /// As [`Ops::log_probs`], and then each one's gradient for its own row, in host memory.
    fn log_probs_with_gradients(
        &self,
        x: &Self::Rows,
        output: &Self::Matrix,
        scale: LogitScale,
        targets: &[u32],
    ) -> Result<[Vec<f32>; 2]>;
}
