//! An architecture together with a checkpoint that fits it.

use candle_core::DType;

use super::architecture::Architecture;
use super::builder::{Builder, ByteCounter, Tensors};
use super::head::{Head, HeadKind};
use super::transformer::Transformer;
use crate::ops::{Load, Result};

/// A checkpoint in which every tensor that the architecture needs has been found, with the
/// right shape. No weights have been read.
pub(crate) struct ModelSpec {
    pub architecture: Architecture,
    pub head: HeadKind,
    /// The layers that run, counted from the first.
    pub depth: usize,
    pub(super) tensors: Tensors,
}

impl ModelSpec {
    pub fn new(architecture: Architecture, tensors: Tensors) -> Result<Self> {
        let (head, depth) = (HeadKind::of(&architecture, &tensors)?, architecture.layer_count());
        let spec = Self { head, depth, architecture, tensors };
        spec.bytes(&|dtype| dtype.size_in_bytes())?;
        Ok(spec)
    }

    /// The memory that the weights will take, given the size of a number of each stored type.
    pub fn bytes(&self, size: &dyn Fn(DType) -> usize) -> Result<u64> {
        let counter = ByteCounter::new(size);
        self.transformer(&counter)?;
        self.head(&counter)?;
        Ok(counter.total())
    }

    pub fn transformer<L: Load>(&self, load: &L) -> Result<Transformer<L>> {
        let (root, with_lm_head) =
            (Builder::new(load, &self.tensors), self.head == HeadKind::LanguageModel);
        let mut transformer = Transformer::load(&root, &self.architecture, with_lm_head)?;
        if self.depth < transformer.layers.len() {
            transformer.layers.truncate(self.depth);
            transformer.final_norm = None;
        }
        Ok(transformer)
    }

    /// The scoring head, if the model has one.
    pub fn head<L: Load>(&self, load: &L) -> Result<Option<Head<L>>> {
        Head::load(&Builder::new(load, &self.tensors), &self.architecture, self.head)
    }
}
