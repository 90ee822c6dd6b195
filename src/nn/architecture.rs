//! A text model as data: its sizes, its layers and its tensor names. A [family](super::family)
//! fills this in, and nothing else depends on which family did.

use super::builder::NormSpec;
use super::config::Config;
use super::layer::LayerSpec;
use super::rotary::Rotary;
use super::vision::Vision;
use crate::ops::{Activation, Heads, LogitScale, Result};

/// The sizes and options of a supported network.
pub(crate) struct Architecture {
    /// With the family's defaults filled in.
    pub(super) config: Config,
    pub(super) body: BodySpec,
    pub(super) layers: Vec<LayerSpec>,
    pub(super) rotaries: Vec<Rotary>,
    /// The form of the norms outside the layers.
    pub(super) norm: NormSpec,
    pub heads: Heads,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub vocabulary: usize,
    /// The most tokens in one sequence.
    pub context: usize,
    pub logit_scale: LogitScale,
    pub pad_token: Option<u32>,
    /// The names of a classifier's outputs.
    pub labels: Vec<String>,
    pub vision: Option<Vision>,
}

/// What surrounds the layers, by its names in the checkpoint.
#[derive(Default)]
pub(super) struct BodySpec {
    /// The embedding table. The other names have whatever prefix this one has.
    pub tokens: &'static str,
    pub embedding_scale: Option<f32>,
    /// A table, and its row for position 0.
    pub positions: Option<(&'static str, usize)>,
    /// A table, and its number of rows.
    pub token_types: Option<(&'static str, usize)>,
    pub embedding_norm: Option<&'static str>,
    pub layers: &'static str,
    pub final_norm: Option<&'static str>,
    /// An encoder's classifier. It is read late, since a model without one may have any options.
    pub classifier: Option<fn(&Config) -> Result<ClassifierSpec>>,
    /// Whether an encoder's head reads the mean of all states, rather than the first.
    pub mean_pooling: bool,
}

/// A dense layer, an activation, perhaps a norm, and the layer that gives the labels' logits.
#[derive(Default)]
pub(super) struct ClassifierSpec {
    pub dense: &'static str,
    /// Whether `dense` is stored in the body, under its prefix.
    pub dense_in_body: bool,
    pub dense_unbiased: bool,
    /// `None` for tanh.
    pub activation: Option<Activation>,
    pub norm: Option<&'static str>,
    pub output: &'static str,
}

impl Architecture {
    /// Whether tokens see only what precedes them, so that prompts can share a prefix.
    pub fn is_decoder(&self) -> bool {
        self.layers[0].attention.causal
    }

    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    /// The length above which a whole sequence takes other rotary frequencies (LongRoPE).
    pub fn long_above(&self) -> Option<usize> {
        self.rotaries.iter().find_map(Rotary::long_above)
    }
}

/// transformers' names for outputs that have none.
pub(super) fn numbered_labels(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("LABEL_{index}")).collect()
}
