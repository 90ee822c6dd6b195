//! Whisper: an encoder of sound, and a decoder that attends to it.

use serde_json::{Map, Value};

use super::architecture::LayerPlan;
use super::builder::{Builder, Parts, Tally};
use super::config::Config;
use super::transformer::{Layer, Mlp, Norms};
use super::{Tensors, refusal};
use crate::ops::{
    Activation, Attention, HeadSteps, Heads, KeyRun, Load, LogitScale, NormKind, Ops, Result, Span,
    Weight,
};

/// Both convolutions read a frame and its two neighbours.
const TAPS: usize = 3;

/// A Whisper checkpoint whose tensors have all been found. No weights have been read.
pub(crate) struct WhisperBlueprint {
    pub mel_bands: usize,
    /// Frames of the spectrogram in one window.
    pub frames: usize,
    /// The most tokens that the decoder takes.
    pub context: usize,
    pub vocabulary: usize,
    width: usize,
    config: Config,
    tensors: Tensors,
}

impl WhisperBlueprint {
    pub fn is_for(json: &Map<String, Value>) -> bool {
        json.get("model_type").is_some_and(|name| name == "whisper")
    }

    pub fn new(json: Map<String, Value>, tensors: Tensors) -> Result<Self> {
        if !Self::is_for(&json) {
            return Err(refusal("transcribing needs a Whisper model, and this is not one"));
        }
        let config = Config(json);
        config.only("activation_function", "gelu")?;
        config.only("scale_embedding", false)?;
        config.only("tie_word_embeddings", true)?;
        let spec = Self {
            mel_bands: config.count("num_mel_bins")?,
            frames: 2 * config.count("max_source_positions")?,
            context: config.count("max_target_positions")?,
            vocabulary: config.count("vocab_size")?,
            width: config.count("d_model")?,
            config,
            tensors,
        };
        spec.build(&Tally::new(&|dtype| dtype.size_in_bytes()))?;
        Ok(spec)
    }

    pub fn build<L: Load>(&self, load: &L) -> Result<Whisper<L>> {
        let (width, root) = (self.width, Builder::new(load, self, &self.tensors));
        let (encoder, decoder) =
            (root.holding("conv1.weight")?, root.holding("embed_tokens.weight")?);
        let norm =
            |place: &Builder<'_, L, Self>, name| place.norm_of(NormKind::Layer, 1e-5, name, width);
        let joined = |attention: &Builder<'_, L, Self>| {
            let part = |name, biased| attention.parts(name, width, width, biased);
            // The keys have no bias, and joined layers need one each.
            let zeros = candle_core::Tensor::zeros(
                width,
                candle_core::DType::F32,
                &candle_core::Device::Cpu,
            )?;
            let keys = Parts { bias: Some(Weight::from(zeros)), ..part("k_proj", false)? };
            attention.joined([part("q_proj", true)?, keys, part("v_proj", true)?])
        };
        let layer = |place: &Builder<'_, L, Self>, side: &str| {
            let count = self.config.count(&format!("{side}_attention_heads"))?;
            if !width.is_multiple_of(count) {
                return Err(refusal(format!(
                    "config.json: {count} heads cannot share a width of {width}"
                )));
            }
            let unmasked =
                Attention::unmasked(Heads { query: count, key_value: count, size: width / count });
            Ok(Layer {
                plan: LayerPlan {
                    attention: Attention { causal: side == "decoder", ..unmasked },
                    rotary: None,
                },
                norms: Norms::Before {
                    attention: Some(norm(place, "self_attn_layer_norm")?),
                    mlp: norm(place, "final_layer_norm")?,
                },
                project: joined(&place.at("self_attn"))?,
                head_norms: None,
                relative: None,
                output: place.linear("self_attn.out_proj", width, width, true)?,
                mlp: Mlp::plain(
                    place,
                    width,
                    self.config.count(&format!("{side}_ffn_dim"))?,
                    Activation::Gelu,
                )?,
            })
        };
        let hearing = encoder.list("layers", self.config.count("encoder_layers")?)?;
        let writing = decoder
            .list("layers", self.config.count("decoder_layers")?)?
            .into_iter()
            .map(|place| {
                Ok(DecoderLayer {
                    own: layer(&place, "decoder")?,
                    cross_norm: norm(&place, "encoder_attn_layer_norm")?,
                    cross_queries: place.linear("encoder_attn.q_proj", width, width, true)?,
                    cross_project: joined(&place.at("encoder_attn"))?,
                    cross_output: place.linear("encoder_attn.out_proj", width, width, true)?,
                })
            });
        Ok(Whisper {
            width,
            mel_bands: self.mel_bands,
            convolutions: [
                encoder.convolution("conv1", &[width, self.mel_bands, TAPS], true)?,
                encoder.convolution("conv2", &[width, width, TAPS], true)?,
            ],
            sound_positions: encoder.linear("embed_positions", self.frames / 2, width, false)?,
            encoder: hearing.iter().map(|place| layer(place, "encoder")).collect::<Result<_>>()?,
            encoder_norm: norm(&encoder, "layer_norm")?,
            tokens: decoder.linear("embed_tokens", self.vocabulary, width, false)?,
            text_positions: decoder.linear("embed_positions", self.context, width, false)?,
            decoder: writing.collect::<Result<_>>()?,
            decoder_norm: norm(&decoder, "layer_norm")?,
        })
    }
}

struct DecoderLayer<L: Load> {
    own: Layer<L>,
    cross_norm: L::Norm,
    cross_queries: L::Matrix,
    /// Applied to the sound, for its keys and values.
    cross_project: L::Matrix,
    cross_output: L::Matrix,
}

pub(crate) struct Whisper<L: Load> {
    width: usize,
    mel_bands: usize,
    convolutions: [L::Matrix; 2],
    sound_positions: L::Matrix,
    encoder: Vec<Layer<L>>,
    encoder_norm: L::Norm,
    tokens: L::Matrix,
    text_positions: L::Matrix,
    decoder: Vec<DecoderLayer<L>>,
    decoder_norm: L::Norm,
}

/// One window of sound, and the tokens written about it so far.
pub(crate) struct Dictation<O: Ops> {
    /// For each layer, the keys and values of the sound and of the text.
    stores: Vec<[O::KeyValues; 2]>,
    sound: O::Spans,
    written: usize,
}

/// `queries` rows from `position` on, which see the first `keys` slots.
fn span(queries: usize, position: usize, keys: usize) -> [Span; 1] {
    [Span { rows: 0..queries, position, keys: vec![KeyRun { slot: 0, len: keys }] }]
}

/// Every `stride`th row of `x` with its neighbours, zeros beyond the ends, as a convolution reads them.
fn with_neighbours(x: &[f32], width: usize, stride: usize) -> Vec<f32> {
    let mut rows = Vec::with_capacity(x.len() * TAPS / stride);
    for at in (0..x.len()).filter(|at| (at / width).is_multiple_of(stride)) {
        let before = at.checked_sub(width).map_or(0.0, |at| x[at]);
        rows.extend([before, x[at], x.get(at + width).copied().unwrap_or(0.0)]);
    }
    rows
}

impl<O: Ops> Whisper<O> {
    /// `spectrogram` has a row of mel bands for each frame of one window.
    pub fn hear(&self, ops: &O, spectrogram: &[f32]) -> Result<Dictation<O>> {
        let convolve = |x: &[f32], width: usize, index: usize| {
            let rows = ops.to_device(&with_neighbours(x, width, index + 1), TAPS * width)?;
            ops.activate(ops.linear(&rows, &self.convolutions[index])?, Activation::Gelu)
        };
        let x = convolve(&ops.to_host(&convolve(spectrogram, self.mel_bands, 0)?)?, self.width, 1)?;
        let count = spectrogram.len() / self.mel_bands / 2;
        let places: Vec<u32> = (0..count as u32).collect();
        let (slots, spans) = (ops.slots(&places)?, ops.spans(&span(count, 0, count))?);

        let mut x = ops.add(x, &ops.embed(&self.sound_positions, &places, 1.0)?)?;
        let mut store = O::KeyValues::default();
        for layer in &self.encoder {
            let queries = layer.queries(ops, &x, None, &slots, &mut store)?;
            x = layer.finish(ops, &x, queries, &store, &spans, self.width)?;
        }
        let sound = ops.norm(&x, &self.encoder_norm)?;
        let stores = self.decoder.iter().map(|layer| {
            let mut stores = <[O::KeyValues; 2]>::default();
            let steps =
                HeadSteps { heads: layer.own.plan.attention.heads, norms: None, rotation: None };
            ops.split_heads(
                ops.linear(&sound, &layer.cross_project)?,
                steps,
                &slots,
                &mut stores[0],
            )?;
            Ok(stores)
        });
        Ok(Dictation {
            stores: stores.collect::<Result<_>>()?,
            sound: ops.spans(&span(1, 0, count))?,
            written: 0,
        })
    }

    /// Writes `token`, and gives the logits of the next.
    pub fn write(&self, ops: &O, dictation: &mut Dictation<O>, token: u32) -> Result<Vec<f32>> {
        let position = dictation.written;
        dictation.written += 1;
        let (slots, spans) =
            (ops.slots(&[position as u32])?, ops.spans(&span(1, position, position + 1))?);
        let place = ops.embed(&self.text_positions, &[position as u32], 1.0)?;
        let mut x = ops.add(ops.embed(&self.tokens, &[token], 1.0)?, &place)?;
        for (layer, [sound, text]) in self.decoder.iter().zip(&mut dictation.stores) {
            let (own, attention) = (&layer.own, &layer.own.plan.attention);
            let queries = own.queries(ops, &x, None, &slots, text)?;
            x = ops.add(
                x,
                &ops.linear(&ops.attend(&queries, text, &spans, attention, None)?, &own.output)?,
            )?;

            let queries = ops.linear(&ops.norm(&x, &layer.cross_norm)?, &layer.cross_queries)?;
            let heard = ops.attend(
                &queries,
                sound,
                &dictation.sound,
                &Attention::unmasked(attention.heads),
                None,
            )?;
            x = own.after_attention(ops, x, ops.linear(&heard, &layer.cross_output)?)?;
        }
        ops.logits(
            &ops.norm(&x, &self.decoder_norm)?,
            &self.tokens,
            LogitScale { scale: 1.0, soft_cap: None },
        )
    }
}
