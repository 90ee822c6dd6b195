//! An architecture together with a checkpoint that fits it.

use std::ops::Range;

use super::architecture::Architecture;
use super::builder::{Builder, Tensors};
use super::footprint::{ByteCounter, Footprint};
use super::head::{Head, HeadKind};
use super::lora::LowRanks;
use super::transformer::Transformer;
use crate::ops::device::DeviceConfig;
use crate::ops::{Load, Result};

/// What checkpoints of any family hold to no effect on a score: buffers that older versions of
/// transformers saved, and an output layer that is tied or not read.
const SPARE: [&str; 4] = ["inv_freq", "position_ids", "token_type_ids", "lm_head"];
/// The heads of other tasks, on a model of which only the states are read.
const OTHER_HEADS: [&str; 5] = ["classifier", "pre_classifier", "qa_outputs", "score", "head"];

/// A checkpoint in which every tensor that the architecture needs has been found, with the
/// right shape, and no other. No weights have been loaded.
pub(crate) struct ModelSpec {
    pub architecture: Architecture,
    pub head: HeadKind,
    /// The layers that run, counted from the first.
    pub depth: usize,
    /// Whether config.json ties the output layer to the token table, though the checkpoint has a
    /// different one. As in transformers, that one is used.
    pub untied_by_checkpoint: bool,
    pub(super) tensors: Tensors,
    pub(super) low_ranks: LowRanks,
}

impl ModelSpec {
    pub fn new(architecture: Architecture, tensors: Tensors) -> Result<Self> {
        let (head, depth) = (HeadKind::of(&architecture, &tensors)?, architecture.layer_count());
        let (low_ranks, untied_by_checkpoint) = (LowRanks::new(), false);
        let mut spec = Self { head, depth, architecture, tensors, low_ranks, untied_by_checkpoint };
        spec.untied_by_checkpoint = spec.has_own_output_layer()?;
        let other_heads = if head == HeadKind::Absent { OTHER_HEADS.as_slice() } else { &[] };
        let spare = [&SPARE, spec.architecture.body.spare, other_heads].concat();
        Builder::new(&ByteCounter::default(), &spec.tensors).using_all(&spare, |root| {
            Transformer::load(root, &spec, 0..depth)?;
            Head::load(root, &spec.architecture, head)
        })?;
        Ok(spec)
    }

    fn root<'a, L: Load>(&'a self, load: &'a L) -> Builder<'a, L> {
        Builder::new(load, &self.tensors).adapted(&self.low_ranks)
    }

    pub(super) fn is_tied(&self) -> Result<bool> {
        Ok(self.architecture.config.flag("tie_word_embeddings")? && !self.untied_by_checkpoint)
    }

    fn has_own_output_layer(&self) -> Result<bool> {
        let counter = ByteCounter::default();
        let root = Builder::new(&counter, &self.tensors);
        let matters = self.head == HeadKind::LanguageModel && self.is_tied()?;
        let Some(place) = root.holding("lm_head.weight").ok().filter(|_| matters) else {
            return Ok(false);
        };
        let (_, table) = self.architecture.token_table(&root)?;
        Ok(!place.tensor("lm_head.weight", table.shape())?.equals(&table)?)
    }

    /// What the [stage](Self::transformer) of `layers` takes on `device`.
    pub fn footprint(&self, device: DeviceConfig, layers: Range<usize>) -> Result<Footprint> {
        let counter = ByteCounter::on(device);
        if layers.end == self.depth {
            self.head(&counter)?;
        }
        self.transformer(&counter, layers)?;
        Ok(counter.footprint())
    }

    /// Whether a stage may begin with `layer`. One that reads another's keys must stay with it.
    pub fn can_split_before(&self, layer: usize) -> bool {
        let later = &self.architecture.layers[layer..self.depth];
        later.iter().all(|spec| spec.keys_of.is_none_or(|owner| owner >= layer))
    }

    /// The stage that runs `layers`. Up to [`depth`](Self::depth) from 0, it is the whole model.
    pub fn transformer<L: Load>(&self, load: &L, layers: Range<usize>) -> Result<Transformer<L>> {
        Transformer::load(&self.root(load), self, layers)
    }

    /// The scoring head, if the model has one.
    pub fn head<L: Load>(&self, load: &L) -> Result<Option<Head<L>>> {
        Head::load(&self.root(load), &self.architecture, self.head)
    }
}
