//! Llama, which the other decoders vary, and Mistral.

use serde_json::json;

use super::common::{self, Pattern, assemble, decoder_config};
use crate::nn::{Architecture, BodySpec, Config, LayerSpec, NormSpec};
use crate::ops::Result;

pub(super) fn body() -> BodySpec {
    let (tokens, layers, final_norm) = ("embed_tokens", "layers", Some("norm"));
    BodySpec { tokens, layers, final_norm, ..BodySpec::default() }
}

/// Llama's layer, with no biases.
pub(super) fn layer(config: &Config) -> Result<LayerSpec> {
    common::layer(config, true, NormSpec::rms(config.get("rms_norm_eps")?), "hidden_act")
}

pub(super) fn llama(config: Config) -> Result<Architecture> {
    let config = decoder_config(config, json!({"max_position_embeddings": 2048}))?;
    let layer = layer(&config)?.biased(config.flag("attention_bias")?, config.flag("mlp_bias")?);
    assemble(config, body(), layer, Pattern::FULL)
}

pub(super) fn mistral(config: Config) -> Result<Architecture> {
    let defaults = json!({"max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096});
    let config = decoder_config(config, defaults)?;
    let (layer, pattern) = (layer(&config)?, Pattern::sliding(&config, |_, _| Ok(true))?);
    assemble(config, body(), layer, pattern)
}
