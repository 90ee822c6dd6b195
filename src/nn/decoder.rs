//! Decoders that attend to an encoder's output: the layer that Whisper and BART share, and BART's
//! stack of them.

use super::architecture::Architecture;
use super::builder::Builder;
use super::layer::{Layer, LayerSpec, Memory, Norms, Positions};
use super::transformer::{Batch, Embedding};
use crate::ops::{Adapted, Attention, HeadSteps, Load, Ops, Result};

pub(super) struct DecoderLayer<L: Load> {
    /// Self-attention and the MLP.
    layer: Layer<L>,
    /// Before the cross-attention, or on the sum after self-attention: either way, it gives the
    /// cross-attention's input.
    norm: L::Norm,
    q_proj: Adapted<L::Matrix>,
    /// Applied to the encoder's output, for its keys and values.
    qkv_proj: Adapted<L::Matrix>,
    o_proj: Adapted<L::Matrix>,
}

impl<L: Load> DecoderLayer<L> {
    /// `norm` names the one of the layer's three norms that `spec` does not.
    pub fn load(spec: &LayerSpec, norm: &str, place: &Builder<'_, L>) -> Result<Self> {
        let (size, cross) = (spec.hidden_size, place.at("encoder_attn"));
        let qkv = cross.parts(&["q_proj", "k_proj", "v_proj"], &[size; 3], size, &spec.qkv_bias)?;
        Ok(Self {
            layer: spec.load(place)?,
            norm: place.norm(norm, size, spec.norm)?,
            q_proj: cross.projection("q_proj", [size; 2], true)?,
            qkv_proj: cross.fused(qkv)?,
            o_proj: cross.projection("out_proj", [size; 2], true)?,
        })
    }
}

/// The keys and values of the encoder's output, and which of them each row reads.
pub(super) type Source<'a, O> = (&'a <O as Ops>::KeyValues, &'a <O as Ops>::Spans);

impl<O: Ops> DecoderLayer<O> {
    pub fn store_source(
        &self,
        ops: &O,
        encoded: &O::Activations,
        slots: &O::Slots,
        store: &mut O::KeyValues,
    ) -> Result<()> {
        let steps = HeadSteps::none(self.layer.spec.attention.heads);
        ops.split_heads(ops.project(encoded, &self.qkv_proj)?, steps, slots, store).map(drop)
    }

    pub fn forward(
        &self,
        ops: &O,
        x: &O::Activations,
        (slots, spans): (&O::Slots, &O::Spans),
        memory: &mut Memory<O>,
        (source, source_spans): Source<'_, O>,
    ) -> Result<O::Activations> {
        let layer = &self.layer;
        let queries = layer.begin(ops, x, Positions::of_keys(None, slots), memory)?;
        let branch = layer.project_out(ops, x, &layer.mix(ops, queries, memory, spans)?)?;
        let (sum, normed) = ops.add_norm(branch, x, &self.norm)?;

        let cross = Attention::unmasked(layer.spec.attention.heads);
        let queries = ops.project(&normed, &self.q_proj)?;
        let attended = ops.attend(&queries, source, source_spans, &cross, None)?;
        let x = if matches!(layer.norms, Norms::After { .. }) { normed } else { sum };
        ops.by_blocks([&x, &attended], layer.spec.hidden_size, |[x, attended]| {
            layer.after_mixer(ops, &x, ops.project(&attended, &self.o_proj)?)
        })
    }
}

/// BART's decoder, as a classifier runs it: over the encoder's own text, one token behind.
#[derive(Clone, Copy)]
pub(super) struct DecoderSpec {
    pub layer: LayerSpec,
    pub depth: usize,
    pub start_token: u32,
}

pub(super) struct Decoder<L: Load> {
    start_token: u32,
    embedding: Embedding<L>,
    layers: Vec<DecoderLayer<L>>,
}

impl DecoderSpec {
    pub fn load<L: Load>(
        self,
        body: &Builder<'_, L>,
        architecture: &Architecture,
    ) -> Result<Decoder<L>> {
        let positions =
            architecture.body.positions.map(|(_, first)| ("decoder.embed_positions", first));
        let norm = Some("decoder.layernorm_embedding");
        let layer = |place| DecoderLayer::load(&self.layer, "self_attn_layer_norm", place);
        Ok(Decoder {
            start_token: self.start_token,
            embedding: Embedding::load(body, architecture, positions, norm)?,
            layers: body
                .list("decoder.layers", self.depth)?
                .iter()
                .map(layer)
                .collect::<Result<_>>()?,
        })
    }
}

impl<O: Ops> Decoder<O> {
    /// The decoder's states. An encoder shares no prefixes, so a row's previous token is the last row's.
    pub fn forward(
        &self,
        ops: &O,
        table: &O::Matrix,
        batch: &Batch,
        encoded: &O::Activations,
        (slots, spans): (&O::Slots, &O::Spans),
    ) -> Result<O::Activations> {
        let previous = |(row, &position): (usize, &u32)| match position {
            0 => self.start_token,
            _ => batch.tokens[row - 1],
        };
        let tokens: Vec<u32> = batch.positions.iter().enumerate().map(previous).collect();
        let mut x = self.embedding.forward(ops, table, &tokens, batch)?;
        let (mut source, mut memory) = (O::KeyValues::default(), Memory::default());
        for layer in &self.layers {
            layer.store_source(ops, encoded, slots, &mut source)?;
            x = layer.forward(ops, &x, (slots, spans), &mut memory, (&source, spans))?;
        }
        Ok(x)
    }
}
