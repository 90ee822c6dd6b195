//! A text model as data: its sizes, its layers and its tensor names. A [family](super::family)
//! fills this in, and nothing else depends on which family did.

use std::ops::Range;

use super::builder::{Builder, NormSpec};
use super::config::Config;
use super::decoder::DecoderSpec;
use super::layer::LayerSpec;
use super::mlp::{MixtureForm, MixtureSpec};
use super::per_layer::PerLayerSpec;
use super::rotary::Rotary;
use super::vision::Vision;
use crate::ops::{Activation, Load, LogitScale, Result, Weight};

/// The sizes and options of a supported network.
pub(crate) struct Architecture {
    /// With the family's defaults filled in.
    pub(super) config: Config,
    pub(super) body: BodySpec,
    pub(super) layers: Vec<LayerSpec>,
    pub(super) rotaries: Vec<Rotary>,
    /// The form of the norms outside the layers.
    pub(super) norm: NormSpec,
    pub hidden_size: usize,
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
    /// The token table, by any of its names. The other names have whatever prefix this one has.
    pub tokens: &'static [&'static str],
    pub embedding_scale: Option<f32>,
    /// A table, and its row for position 0.
    pub positions: Option<(&'static str, usize)>,
    /// A table, and its number of rows.
    pub token_types: Option<(&'static str, usize)>,
    pub embedding_norm: Option<&'static str>,
    pub layers: &'static str,
    pub per_layer_inputs: Option<PerLayerSpec>,
    /// Whether each layer's output is multiplied by its `layer_scalar`.
    pub layer_scalars: bool,
    pub final_norm: Option<&'static str>,
    /// It follows an encoder's layers.
    pub decoder: Option<DecoderSpec>,
    /// Modules that makers' checkpoints of this family hold, and that no score needs.
    pub spare: &'static [&'static str],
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

    /// The place of the model's body in a checkpoint, and its token table.
    pub(super) fn token_table<'a, L: Load>(
        &self,
        root: &Builder<'a, L>,
    ) -> Result<(Builder<'a, L>, Weight)> {
        let names = Vec::from_iter(self.body.tokens.iter().map(|name| format!("{name}.weight")));
        let name = names.iter().find(|name| root.holding(name).is_ok()).unwrap_or(&names[0]);
        let body = root.holding(name)?;
        let table = body.tensor(name, &[self.vocabulary, self.hidden_size])?;
        Ok((body, table))
    }

    /// The widths of the rows that the widest layer makes: those that its mixer takes, and the
    /// inner rows of its MLPs.
    pub fn widths(&self) -> [usize; 2] {
        let inner = |layer: &LayerSpec| {
            let routed = |mixture: MixtureSpec| {
                mixture.routing.chosen * (mixture.intermediate_size + self.hidden_size / 4)
            };
            layer.intermediate_size + layer.mixture.map_or(0, routed)
        };
        let widest =
            |width: &dyn Fn(&LayerSpec) -> usize| self.layers.iter().map(width).fold(0, usize::max);
        [widest(&LayerSpec::projected_width), widest(&inner)]
    }

    /// About how many weights of the first `depth` layers multiply each token.
    pub fn products_per_token(&self, depth: usize) -> usize {
        let outputs = |layer: &LayerSpec| {
            let (routed, dense) = match layer.mixture {
                Some(mixture) => (
                    mixture.routing.chosen * mixture.intermediate_size,
                    matches!(mixture.form, MixtureForm::Qwen3_5 | MixtureForm::Gemma4),
                ),
                None => (0, true),
            };
            let inner = routed + usize::from(dense) * layer.intermediate_size;
            layer.projected_width()
                + layer.attention.heads.query_width()
                + (2 + usize::from(layer.gated)) * inner
        };
        self.layers.iter().take(depth).map(outputs).sum::<usize>() * self.hidden_size
    }

    /// The keys and values that generation keeps for each token in `layers`.
    pub fn kept_numbers(&self, layers: Range<usize>) -> usize {
        let attending = self.layers[layers].iter().filter(|layer| layer.delta.is_none());
        attending.map(|layer| 2 * layer.own_heads().key_width()).sum()
    }

    /// The delta layers' states that generation keeps for each sequence in `layers`.
    pub fn state_bytes(&self, layers: Range<usize>) -> usize {
        let heads = self.layers[layers].iter().filter_map(|layer| Some(layer.delta?.heads));
        heads.map(|heads| heads.value * heads.state_size() * size_of::<f32>()).sum()
    }

    /// A batch's tokens for each one that an expert sees; 1 in a dense model.
    pub fn sparsity(&self) -> usize {
        let routings = self.layers.iter().filter_map(|layer| Some(layer.mixture?.routing));
        routings.map(|routing| routing.experts / routing.chosen).fold(1, usize::max)
    }

    /// A part of the model that has no backward pass, if there is one.
    pub fn untrainable(&self) -> Option<&'static str> {
        let any = |has: fn(&LayerSpec) -> bool| self.layers.iter().any(has);
        let parts = [
            (any(|layer| layer.delta.is_some()), "gated delta layers"),
            (any(|layer| layer.gated_attention), "gated attention"),
            (any(|layer| layer.mixture.is_some()), "a mixture of experts"),
            (self.body.layer_scalars, "Gemma 4's layers"),
        ];
        parts.into_iter().find_map(|(has, part)| has.then_some(part))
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
