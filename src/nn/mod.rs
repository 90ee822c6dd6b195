//! The networks. Every family is a mapping from its `config.json` and tensor names onto one
//! [`Transformer`], which is written once against [`Ops`](crate::ops::Ops).

mod adapter;
mod architecture;
mod builder;
mod config;
mod deberta;
mod decoder;
mod encoder;
mod head;
mod rotary;
mod tower;
mod transformer;
mod vision;
mod whisper;

use std::collections::BTreeMap;

use candle_core::DType;

pub(crate) use self::adapter::{Adapter, LowRank, Projection, REWARD_HEAD};
pub(crate) use self::architecture::Architecture;
use self::architecture::Family;
use self::builder::{Builder, Tally};
pub(crate) use self::head::{Head, HeadKind, Pooling};
pub(crate) use self::transformer::{Batch, Layout, Memory, Transformer};
pub(crate) use self::vision::{PixelScaling, Sight, Vision, VisionKind};
pub(crate) use self::whisper::{Whisper, WhisperBlueprint};
use crate::ops::{Load, Result, Weight};

/// A checkpoint's tensors by name.
pub(crate) type Tensors = BTreeMap<String, Weight>;

/// An error whose whole text is `cause`.
fn refusal(cause: impl Into<String>) -> candle_core::Error {
    candle_core::Error::Msg(cause.into())
}

/// A checkpoint in which every tensor that the architecture needs has been found, with the
/// right shape. No weights have been read.
pub(crate) struct ModelSpec {
    pub architecture: Architecture,
    pub head: HeadKind,
    /// The layers that run, counted from the first.
    pub depth: usize,
    tensors: Tensors,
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
        let tally = Tally::new(size);
        self.transformer(&tally)?;
        self.head(&tally)?;
        Ok(tally.total())
    }

    pub fn transformer<L: Load>(&self, load: &L) -> Result<Transformer<L>> {
        let builder = Builder::new(load, &self.architecture, &self.tensors);
        let mut transformer = match self.architecture.family {
            Family::Bert | Family::Roberta => encoder::bert(&builder),
            Family::ModernBert => encoder::modern_bert(&builder),
            Family::Deberta => deberta::build(&builder),
            _ => decoder::build(&builder, self.head == HeadKind::LanguageModel),
        }?;
        if self.depth < transformer.layers.len() {
            transformer.layers.truncate(self.depth);
            transformer.final_norm = None;
        }
        Ok(transformer)
    }

    /// The scoring head, if the model has one.
    pub fn head<L: Load>(&self, load: &L) -> Result<Option<Head<L>>> {
        Head::build(&Builder::new(load, &self.architecture, &self.tensors), self.head)
    }
}
