//! DeBERTa-v2 and v3: BERT, with relative positions in attention.

use serde_json::{Value, json};

use super::bert;
use super::common::{assemble, encoder_config, score_scale};
use crate::limits::RELATIVE_POSITIONS;
use crate::nn::config::within;
use crate::nn::{Architecture, ClassifierSpec, Config, RelativeSpec, refusal};
use crate::ops::Result;

const QKV: [&str; 3] =
    ["attention.self.query_proj", "attention.self.key_proj", "attention.self.value_proj"];

/// The words of an option that is written as a list or as `a|b`, sorted.
fn words(config: &Config, key: &str) -> Result<Vec<String>> {
    let mut words: Vec<String> = match config.0.get(key) {
        Some(Value::String(text)) => {
            text.split('|').map(|word| word.trim().to_lowercase()).collect()
        }
        _ => config.optional(key)?.unwrap_or_default(),
    };
    words.sort();
    Ok(words)
}

fn check_options(config: &Config) -> Result<()> {
    let hidden_size = config.count("hidden_size")?;
    config.only("relative_attention", true)?;
    config.only("conv_kernel_size", 0)?;
    config.only("embedding_size", hidden_size)?;
    config.only("pooler_hidden_size", hidden_size)?;
    config.only("attention_head_size", hidden_size / config.count("num_attention_heads")?)?;
    if words(config, "pos_att_type")? != ["c2p", "p2c"] {
        return Err(refusal(
            "config.json: `pos_att_type` must be c2p and p2c together; nothing else is supported",
        ));
    }
    Ok(())
}

pub(super) fn deberta(config: Config) -> Result<Architecture> {
    let defaults = json!({
        "max_position_embeddings": 512, "hidden_act": "gelu", "layer_norm_eps": 1e-7, "type_vocab_size": 0,
        "position_biased_input": true, "pooler_hidden_act": "gelu", "relative_attention": false,
    });
    let config = encoder_config(config, defaults)?;
    check_options(&config)?;
    let positive = |key| -> Result<Option<usize>> {
        Ok(config.optional::<i32>(key)?.filter(|&n| n > 0).map(|n| n as usize))
    };
    let context = config.count("max_position_embeddings")?;
    within("max_position_embeddings", context, RELATIVE_POSITIONS)?;
    let mut layer = bert::layer(&config)?;
    layer.qkv_proj = &QKV;
    // A score has three terms: content, and the two relative ones.
    layer.attention.scale = score_scale(3.0 * layer.attention.heads.size as f64);
    layer.relative = Some(RelativeSpec {
        context,
        max_distance: positive("max_relative_positions")?.unwrap_or(context),
        log_buckets: positive("position_buckets")?,
        normed: words(&config, "norm_rel_ebd")?.iter().any(|word| word == "layer_norm"),
        projections: match config.flag("share_att_key")? {
            true => [QKV[1], QKV[0]],
            false => ["attention.self.pos_key_proj", "attention.self.pos_query_proj"],
        },
    });
    let mut body = bert::body(&config, config.flag("position_biased_input")?.then_some(0))?;
    // The first v3 checkpoints hold what pretraining left, and a table of positions that is not added.
    body.spare =
        &["pooler", "cls", "lm_predictions", "mask_predictions", "position_embeddings", "_weight"];
    body.classifier = Some(|config| {
        let (dense, output) = ("pooler.dense", "classifier");
        let activation = Some(config.activation("pooler_hidden_act")?);
        Ok(ClassifierSpec { dense, activation, output, ..ClassifierSpec::default() })
    });
    assemble(config, body, layer, bert::PATTERN)
}
