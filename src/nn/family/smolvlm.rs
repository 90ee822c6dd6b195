//! SmolVLM and Idefics3: Llama, with a SigLIP vision tower.

use serde_json::{Value, json};

use super::llama::llama;
use crate::nn::{Architecture, Config, Vision, VisionKind};
use crate::ops::Result;

pub(super) fn smolvlm(mut config: Config) -> Result<Architecture> {
    let mut tower = Config(config.get("vision_config")?);
    config.fill(json!({"image_token_id": 128_257, "scale_factor": 2}));
    Config(config.get("text_config")?).only("model_type", "llama")?;
    tower.fill(json!({
        "hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
        "image_size": 224, "patch_size": 32, "hidden_act": "gelu_pytorch_tanh",
    }));
    let kind = VisionKind::Idefics3 { side: tower.count("image_size")? };
    let keys = ["num_hidden_layers", "num_attention_heads"];
    let vision = Vision::parse(&config, &tower, kind, config.count("scale_factor")?, keys)?;

    // transformers heeds only the outer model's flag.
    let tied = config.0.get("tie_word_embeddings") == Some(&Value::Bool(true));
    config.flatten();
    config.0.insert("tie_word_embeddings".into(), tied.into());
    Ok(Architecture { vision: Some(vision), ..llama(config)? })
}
