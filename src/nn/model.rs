//! An architecture together with a checkpoint that fits it.

use super::architecture::Architecture;
use super::builder::{Builder, ByteCounter, Size, Tensors};
use super::head::{Head, HeadKind};
use super::lora::LowRanks;
use super::transformer::Transformer;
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
        Builder::new(&ByteCounter::new(&|_, _| 0), &spec.tensors).using_all(&spare, |root| {
            spec.transformer_from(root)?;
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
        let counter = ByteCounter::new(&|_, _| 0);
        let root = Builder::new(&counter, &self.tensors);
        let matters = self.head == HeadKind::LanguageModel && self.is_tied()?;
        let Some(place) = root.holding("lm_head.weight").ok().filter(|_| matters) else {
            return Ok(false);
        };
        let (_, table) = self.architecture.token_table(&root)?;
        Ok(!place.tensor("lm_head.weight", table.shape())?.equals(&table)?)
    }

    /// The memory that the weights will take.
    pub fn bytes(&self, size: Size<'_>) -> Result<u64> {
        let counter = ByteCounter::new(size);
        self.transformer(&counter)?;
        self.head(&counter)?;
        Ok(counter.total())
    }

    pub fn transformer<L: Load>(&self, load: &L) -> Result<Transformer<L>> {
        self.transformer_from(&self.root(load))
    }

    fn transformer_from<L: Load>(&self, root: &Builder<'_, L>) -> Result<Transformer<L>> {
        let with_lm_head = self.head == HeadKind::LanguageModel && !self.is_tied()?;
        let mut transformer = Transformer::load(root, &self.architecture, with_lm_head)?;
        if self.depth < transformer.layers.len() {
            transformer.layers.truncate(self.depth);
            (transformer.final_norm, transformer.decoder) = (None, None);
        }
        Ok(transformer)
    }

    /// The scoring head, if the model has one.
    pub fn head<L: Load>(&self, load: &L) -> Result<Option<Head<L>>> {
        Head::load(&self.root(load), &self.architecture, self.head)
    }
}
