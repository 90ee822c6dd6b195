//! Whisper: an encoder of audio, and a decoder that attends to it.

use serde_json::{Map, Value};

use super::builder::{Builder, NormSpec, Tensors};
use super::config::{Config, refusal};
use super::decoder::DecoderLayer;
use super::footprint::ByteCounter;
use super::layer::{Layer, LayerSpec, Memory, Norms, Positions};
use crate::ops::{Activation, Attention, Heads, KeyRun, Load, LogitScale, Ops, Result, Span};

/// Both convolutions read a frame and its two neighbours.
const TAPS: usize = 3;

/// The tokens that steer a transcription.
#[derive(Debug, Clone)]
pub(crate) struct WhisperTokens {
    pub start: u32,
    /// The likeliest of these follows `start`.
    pub languages: Vec<u32>,
    /// What comes after the language.
    pub task: Vec<u32>,
    /// The tokens of text all come before this one.
    pub end: u32,
    pub no_speech: u32,
    pub suppress: Vec<u32>,
    pub begin_suppress: Vec<u32>,
}

impl WhisperTokens {
    pub fn fits(&self, vocabulary: usize) -> bool {
        let mut all = self.languages.iter().chain(&self.task).chain([&self.start, &self.end]);
        all.all(|&token| (token as usize) < vocabulary)
    }
}

/// A Whisper checkpoint whose tensors have all been found. No weights have been read.
pub(crate) struct WhisperSpec {
    pub mel_bands: usize,
    /// Frames of the spectrogram in one window.
    pub frames: usize,
    /// The most tokens that the decoder takes.
    pub context: usize,
    pub vocabulary: usize,
    hidden_size: usize,
    config: Config,
    tensors: Tensors,
}

impl WhisperSpec {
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
            hidden_size: config.count("d_model")?,
            config,
            tensors,
        };
        let counter = ByteCounter::default();
        Builder::new(&counter, &spec.tensors)
            .using_all(&["proj_out"], |root| spec.load_from(root))?;
        Ok(spec)
    }

    /// `side` is `encoder` or `decoder`.
    fn layer(&self, side: &str, norm: NormSpec) -> Result<LayerSpec> {
        let (hidden_size, count) =
            (self.hidden_size, self.config.count(&format!("{side}_attention_heads"))?);
        if !hidden_size.is_multiple_of(count) {
            return Err(refusal(format!(
                "config.json: {count} heads cannot share a width of {hidden_size}"
            )));
        }
        let heads = Heads { query: count, key_value: count, size: hidden_size / count };
        let attention = Attention { causal: side == "decoder", ..Attention::unmasked(heads) };
        let ffn_dim = self.config.count(&format!("{side}_ffn_dim"))?;
        Ok(LayerSpec {
            norms: Norms::before("self_attn_layer_norm", "final_layer_norm"),
            qkv_bias: [true, false, true],
            o_proj: "self_attn.out_proj",
            up_proj: &["fc1"],
            gated: false,
            down_proj: "fc2",
            ..LayerSpec::new(hidden_size, ffn_dim, attention, norm, Activation::Gelu)
                .biased(true, true)
        })
    }

    pub fn load<L: Load>(&self, load: &L) -> Result<Whisper<L>> {
        self.load_from(&Builder::new(load, &self.tensors))
    }

    fn load_from<L: Load>(&self, root: &Builder<'_, L>) -> Result<Whisper<L>> {
        let hidden_size = self.hidden_size;
        let (encoder, decoder) =
            (root.holding("conv1.weight")?, root.holding("embed_tokens.weight")?);
        let norm = NormSpec::layer(1e-5, true);
        let encoder_layers = encoder.list("layers", self.config.count("encoder_layers")?)?;
        let decoder_layers = decoder.list("layers", self.config.count("decoder_layers")?)?;
        let encoder_layer = |place| self.layer("encoder", norm)?.load(place);
        let decoder_layer = |place| {
            DecoderLayer::load(&self.layer("decoder", norm)?, "encoder_attn_layer_norm", place)
        };
        Ok(Whisper {
            hidden_size,
            mel_bands: self.mel_bands,
            convolutions: [
                encoder.convolution("conv1", &[hidden_size, self.mel_bands, TAPS], true)?,
                encoder.convolution("conv2", &[hidden_size, hidden_size, TAPS], true)?,
            ],
            audio_positions: encoder.linear(
                "embed_positions",
                [self.frames / 2, hidden_size],
                false,
            )?,
            encoder: encoder_layers.iter().map(encoder_layer).collect::<Result<_>>()?,
            encoder_norm: encoder.norm("layer_norm", hidden_size, norm)?,
            tokens: decoder.linear("embed_tokens", [self.vocabulary, hidden_size], false)?,
            text_positions: decoder.linear(
                "embed_positions",
                [self.context, hidden_size],
                false,
            )?,
            decoder: decoder_layers.iter().map(decoder_layer).collect::<Result<_>>()?,
            decoder_norm: decoder.norm("layer_norm", hidden_size, norm)?,
        })
    }
}

pub(crate) struct Whisper<L: Load> {
    hidden_size: usize,
    mel_bands: usize,
    convolutions: [L::Matrix; 2],
    audio_positions: L::Matrix,
    encoder: Vec<Layer<L>>,
    encoder_norm: L::Norm,
    tokens: L::Matrix,
    text_positions: L::Matrix,
    decoder: Vec<DecoderLayer<L>>,
    decoder_norm: L::Norm,
}

/// One window of audio, encoded, and the tokens decoded so far.
pub(crate) struct DecoderState<O: Ops> {
    /// For each layer, the keys and values of the audio and of the text.
    stores: Vec<(O::KeyValues, Memory<O>)>,
    audio: O::Spans,
    position: usize,
}

/// `queries` rows from `position` on, which see the first `keys` slots.
fn span(queries: usize, position: usize, keys: usize) -> [Span; 1] {
    [Span { rows: 0..queries, position, keys: vec![KeyRun { slot: 0, len: keys }] }]
}

/// Every `stride`th row of `x` with its neighbours, zeros beyond the ends, as a convolution reads them.
fn with_neighbours(x: &[f32], channels: usize, stride: usize) -> Vec<f32> {
    let mut rows = Vec::with_capacity(x.len() * TAPS / stride);
    for at in (0..x.len()).filter(|at| (at / channels).is_multiple_of(stride)) {
        let before = at.checked_sub(channels).map_or(0.0, |at| x[at]);
        rows.extend([before, x[at], x.get(at + channels).copied().unwrap_or(0.0)]);
    }
    rows
}

impl<O: Ops> Whisper<O> {
    /// `spectrogram` has a row of mel bands for each frame of one window.
    pub fn encode(&self, ops: &O, spectrogram: &[f32]) -> Result<DecoderState<O>> {
        let convolve = |x: &[f32], channels: usize, index: usize| {
            let rows = ops.to_device(&with_neighbours(x, channels, index + 1), TAPS * channels)?;
            ops.activate(ops.linear(&rows, &self.convolutions[index])?, Activation::Gelu)
        };
        let x = convolve(
            &ops.to_host(&convolve(spectrogram, self.mel_bands, 0)?)?,
            self.hidden_size,
            1,
        )?;
        let count = spectrogram.len() / self.mel_bands / 2;
        let positions: Vec<u32> = (0..count as u32).collect();
        let (slots, spans) = (ops.slots(&positions)?, ops.spans(&span(count, 0, count))?);

        let mut x = ops.add(x, &ops.embed(&self.audio_positions, &positions, 1.0)?)?;
        let mut memory = Memory::default();
        for layer in &self.encoder {
            let queries = layer.begin(ops, &x, Positions::of_keys(None, &slots), &mut memory)?;
            x = layer.finish(ops, &x, queries, &memory, &spans)?;
        }
        let audio = ops.norm(&x, &self.encoder_norm)?;
        let stores = self.decoder.iter().map(|layer| {
            let mut source = O::KeyValues::default();
            layer.store_source(ops, &audio, &slots, &mut source)?;
            Ok((source, Memory::default()))
        });
        let stores = stores.collect::<Result<_>>()?;
        Ok(DecoderState { stores, audio: ops.spans(&span(1, 0, count))?, position: 0 })
    }

    /// Feeds `token` to the decoder, and gives the logits of the next.
    pub fn decode(&self, ops: &O, state: &mut DecoderState<O>, token: u32) -> Result<Vec<f32>> {
        let position = state.position;
        state.position += 1;
        let (slots, spans) =
            (ops.slots(&[position as u32])?, ops.spans(&span(1, position, position + 1))?);
        let place = ops.embed(&self.text_positions, &[position as u32], 1.0)?;
        let mut x = ops.add(ops.embed(&self.tokens, &[token], 1.0)?, &place)?;
        for (layer, (audio, text)) in self.decoder.iter().zip(&mut state.stores) {
            x = layer.forward(ops, &x, (&slots, &spans), text, (audio, &state.audio))?;
        }
        ops.logits(&ops.norm(&x, &self.decoder_norm)?, &self.tokens, LogitScale::NONE)
    }
}
