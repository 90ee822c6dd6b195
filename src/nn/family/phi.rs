//! Phi-3, 3.5 and 4-mini.

use serde_json::json;

use super::common::{Pattern, assemble, decoder_config};
use super::llama;
use crate::nn::{Architecture, Config, RotaryOptions};
use crate::ops::Result;

pub(super) fn phi3(config: Config) -> Result<Architecture> {
    let defaults = json!({
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
        "pad_token_id": 32_000,
    });
    let config = decoder_config(config, defaults)?;
    let mut layer = llama::layer(&config)?;
    (layer.qkv_proj, layer.up_proj) = (&["self_attn.qkv_proj"], &["mlp.gate_up_proj"]);
    let options = RotaryOptions { partial: true, yarn_is_longrope: true, ..RotaryOptions::USUAL };
    let pattern = Pattern::sliding(&config, |_, _| Ok(true))?;
    assemble(config, llama::body(), layer, Pattern { rotary: Some([options; 2]), ..pattern })
}
