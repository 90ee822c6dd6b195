//! Command R and Aya Expanse.

use serde_json::json;

use super::common::{self, Pattern, assemble, decoder_config};
use super::llama;
use crate::nn::{Architecture, Config, LayerSpec, NormSpec, Norms};
use crate::ops::{LogitScale, Result};

pub(super) fn cohere(config: Config) -> Result<Architecture> {
    let defaults = json!({
        "max_position_embeddings": 8192, "layer_norm_eps": 1e-5, "logit_scale": 0.0625, "rope_theta": 5e5,
        "tie_word_embeddings": true, "pad_token_id": 0,
    });
    let config = decoder_config(config, defaults)?;
    let norm = NormSpec::layer(config.get("layer_norm_eps")?, false);
    let layer = common::layer(&config, true, norm, "hidden_act")?
        .biased(config.flag("attention_bias")?, false);
    let layer = LayerSpec { norms: Norms::Shared("input_layernorm"), interleaved: true, ..layer };
    let logit_scale = LogitScale { scale: config.get("logit_scale")?, soft_cap: None };
    Ok(Architecture { logit_scale, ..assemble(config, llama::body(), layer, Pattern::FULL)? })
}
