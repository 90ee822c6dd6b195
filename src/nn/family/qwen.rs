//! Qwen2 and 2.5, Qwen3, and Qwen2.5-VL.

use serde_json::{Value, json};

use super::common::{Pattern, assemble, decoder_config};
use super::llama;
use crate::nn::{Architecture, Config, LayerSpec, QK_NORMS, Vision, VisionKind};
use crate::ops::Result;

fn complete(config: Config) -> Result<(Config, Pattern)> {
    let defaults =
        json!({"max_position_embeddings": 32_768, "sliding_window": 4096, "max_window_layers": 28});
    let config = decoder_config(config, defaults)?;
    let slides = |config: &Config, layer| Ok(layer >= config.get("max_window_layers")?);
    let pattern = match config.flag("use_sliding_window")? {
        true => Pattern::sliding(&config, slides)?,
        false => Pattern { slides, ..Pattern::FULL },
    };
    Ok((config, pattern))
}

pub(super) fn qwen2(config: Config) -> Result<Architecture> {
    let (config, pattern) = complete(config)?;
    let layer = LayerSpec { qkv_bias: [true; 3], ..llama::layer(&config)? };
    assemble(config, llama::body(), layer, pattern)
}

pub(super) fn qwen3(mut config: Config) -> Result<Architecture> {
    config.fill(json!({"head_dim": 128}));
    let (config, pattern) = complete(config)?;
    let layer = llama::layer(&config)?.biased(config.flag("attention_bias")?, false);
    assemble(config, llama::body(), LayerSpec { qk_norms: QK_NORMS, ..layer }, pattern)
}

pub(super) fn qwen2_5_vl(mut config: Config) -> Result<Architecture> {
    let mut tower = Config(config.get("vision_config")?);
    config.fill(json!({
        "image_token_id": 151_655, "video_token_id": 151_656, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
        "mrope_section": [16, 24, 24],
    }));
    tower.fill(json!({
        "depth": 32, "hidden_size": 3584, "hidden_act": "silu", "intermediate_size": 3420, "num_heads": 16,
        "patch_size": 14, "spatial_merge_size": 2, "temporal_patch_size": 2, "tokens_per_second": 4,
        "window_size": 112, "fullatt_block_indexes": [7, 15, 23, 31],
    }));
    tower.only("rope_parameters", json!({"rope_theta": 1e4, "rope_type": "axial"}))?;
    let merge = tower.count("spatial_merge_size")?;
    let kind = VisionKind::Qwen {
        window: (tower.count("window_size")? / (merge * tower.count("patch_size")?)).max(1),
        full_layers: tower.get("fullatt_block_indexes")?,
        ticks_per_second: tower.get("tokens_per_second")?,
    };
    let mut vision = Vision::parse(&config, &tower, kind, merge, ["depth", "num_heads"])?;
    vision.video_token = config.optional("video_token_id")?;

    // The tables are tied if either the outer model or the text model says so.
    let tied_outside = config.0.get("tie_word_embeddings") == Some(&Value::Bool(true));
    config.flatten();
    let tied = tied_outside || config.flag("tie_word_embeddings")?;
    config.0.insert("tie_word_embeddings".into(), tied.into());
    Ok(Architecture { vision: Some(vision), ..qwen2(config)? })
}
