//! Gemma 2, and the text model of Gemma 3.

use serde_json::{Value, json};

use super::common::{self, Pattern, assemble, decoder_config, score_scale};
use super::llama;
use crate::nn::{
    Architecture, BodySpec, Config, LayerSpec, NormSpec, Norms, QK_NORMS, RotaryOptions,
};
use crate::ops::{LogitScale, Result};

fn complete(mut config: Config, defaults: Value) -> Result<(Config, LayerSpec)> {
    config.fill(json!({
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
        "pad_token_id": 0,
    }));
    let config = decoder_config(config, defaults)?;
    let norm = NormSpec { unit_offset: true, ..NormSpec::rms(config.get("rms_norm_eps")?) };
    let mut layer = common::layer(&config, true, norm, "hidden_activation")?
        .biased(config.flag("attention_bias")?, false);
    layer.attention.scale = score_scale(config.get("query_pre_attn_scalar")?);
    layer.norms = Norms::Around {
        attention: ["input_layernorm", "post_attention_layernorm"],
        mlp: ["pre_feedforward_layernorm", "post_feedforward_layernorm"],
    };
    Ok((config, layer))
}

fn gemma(config: Config, layer: LayerSpec, pattern: Pattern) -> Result<Architecture> {
    let body =
        BodySpec { embedding_scale: Some((layer.hidden_size as f32).sqrt()), ..llama::body() };
    let soft_cap = config.optional("final_logit_softcapping")?;
    let logit_scale = LogitScale { scale: 1.0, soft_cap };
    Ok(Architecture { logit_scale, ..assemble(config, body, layer, pattern)? })
}

pub(super) fn gemma2(config: Config) -> Result<Architecture> {
    let defaults = json!({
        "max_position_embeddings": 8192, "final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0,
    });
    let (config, mut layer) = complete(config, defaults)?;
    layer.attention.soft_cap = config.optional("attn_logit_softcapping")?;
    let pattern = Pattern::sliding(&config, |_, layer| Ok(layer.is_multiple_of(2)))?;
    gemma(config, layer, pattern)
}

pub(super) fn gemma3(config: Config) -> Result<Architecture> {
    let defaults = json!({
        "max_position_embeddings": 131_072, "vocab_size": 262_208, "sliding_window_pattern": 6,
        "rope_theta": 1e6, "rope_local_base_freq": 1e4,
    });
    let (config, layer) = complete(config, defaults)?;
    config.only("attn_logit_softcapping", Value::Null)?;
    let mut pattern = Pattern::sliding(&config, |config, layer| {
        Ok(!(layer + 1).is_multiple_of(config.count("sliding_window_pattern")?))
    })?;
    let global = RotaryOptions::USUAL;
    let local = RotaryOptions { theta_key: "rope_local_base_freq", scaled: false, ..global };
    pattern.rotary = Some([global, local]);
    gemma(config, LayerSpec { qk_norms: QK_NORMS, ..layer }, pattern)
}
