//! From a GGUF file's metadata to the config.json that it was made from.

use serde_json::{Map, Value, json};

use super::header::Metadata;
use super::{Gguf, Result};
use crate::ops::describe;

/// An architecture as llama.cpp's converter writes it.
pub(super) struct Family {
    pub name: &'static str,
    model_type: &'static str,
    /// Whether each head's queries and keys were put in pairs of neighbours.
    pub interleaved: bool,
    /// Whether 1 was added to the norms' weights.
    pub shifted_norms: bool,
}

const fn family(name: &'static str, model_type: &'static str) -> Family {
    Family { name, model_type, interleaved: false, shifted_norms: false }
}

const fn interleaved(name: &'static str, model_type: &'static str) -> Family {
    Family { interleaved: true, ..family(name, model_type) }
}

const fn shifted(name: &'static str, model_type: &'static str) -> Family {
    Family { shifted_norms: true, ..family(name, model_type) }
}

static FAMILIES: [Family; 16] = [
    interleaved("llama", "llama"),
    interleaved("mistral3", "ministral3"),
    interleaved("granite", "granite"),
    interleaved("smollm3", "smollm3"),
    family("qwen2", "qwen2"),
    family("qwen3", "qwen3"),
    family("qwen3moe", "qwen3_moe"),
    shifted("qwen35", "qwen3_5_text"),
    shifted("qwen35moe", "qwen3_5_moe_text"),
    shifted("gemma2", "gemma2"),
    shifted("gemma3", "gemma3_text"),
    family("gemma4", "gemma4_text"),
    family("gpt-oss", "gpt_oss"),
    family("phi3", "phi3"),
    family("olmo2", "olmo3"),
    family("command-r", "cohere"),
];

/// The keys that only change their names, and the architectures whose names start so.
const KEYS: [(&str, &str, &str); 30] = [
    ("context_length", "max_position_embeddings", ""),
    ("embedding_length", "hidden_size", ""),
    ("feed_forward_length", "intermediate_size", ""),
    ("attention.head_count", "num_attention_heads", ""),
    ("attention.head_count_kv", "num_key_value_heads", ""),
    ("attention.key_length", "head_dim", ""),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps", ""),
    ("attention.causal", "is_causal", ""),
    ("rope.freq_base", "rope_theta", ""),
    ("rope.scaling.original_context_length", "original_max_position_embeddings", ""),
    ("attention.layer_norm_epsilon", "layer_norm_eps", "command-r"),
    ("logit_scale", "logit_scale", "command-r"),
    ("logit_scale", "logits_scaling", "granite"),
    ("attention.scale", "attention_multiplier", "granite"),
    ("embedding_scale", "embedding_multiplier", "granite"),
    ("residual_scale", "residual_multiplier", "granite"),
    ("attn_logit_softcapping", "attn_logit_softcapping", "gemma2"),
    ("final_logit_softcapping", "final_logit_softcapping", "gemma"),
    ("rope.freq_base_swa", "rope_local_base_freq", "gemma"),
    ("attention.shared_kv_layers", "num_kv_shared_layers", "gemma4"),
    ("embedding_length_per_layer_input", "hidden_size_per_layer_input", "gemma4"),
    ("expert_used_count", "top_k_experts", "gemma4"),
    ("expert_used_count", "num_experts_per_tok", ""),
    ("expert_feed_forward_length", "moe_intermediate_size", ""),
    ("expert_shared_feed_forward_length", "shared_expert_intermediate_size", "qwen35"),
    ("full_attention_interval", "full_attention_interval", "qwen35"),
    ("ssm.conv_kernel", "linear_conv_kernel_dim", "qwen35"),
    ("ssm.state_size", "linear_key_head_dim", "qwen35"),
    ("ssm.group_count", "linear_num_key_heads", "qwen35"),
    ("ssm.time_step_rank", "linear_num_value_heads", "qwen35"),
];

/// The keys below `rope.scaling`, and their names among the rotary parameters.
const SCALING_KEYS: [(&str, &str); 8] = [
    ("type", "rope_type"),
    ("factor", "factor"),
    ("attn_factor", "attention_factor"),
    ("yarn_attn_factor", "attention_factor"),
    ("yarn_beta_fast", "beta_fast"),
    ("yarn_beta_slow", "beta_slow"),
    ("yarn_truncate", "truncate"),
    ("yarn_log_multiplier", "mscale_all_dim"),
];

/// How the keys start that say what the tensors' shapes show, or that do not bear on text.
const NEEDLESS: [&str; 6] =
    ["vocab_size", "attention.value_length", "rope.dimension_sections", "vision.", "audio.", "mm."];

/// The metadata below an architecture's name. Each key is taken once, and none may be left, since any
/// could change the numbers.
struct Keys {
    family: &'static str,
    left: Metadata,
}

impl Keys {
    fn take<T: serde::de::DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let key = format!("{}.{key}", self.family);
        let value = self.left.optional(&key);
        self.left.0.shift_remove(&key);
        value
    }

    fn count(&mut self, key: &str) -> Result<usize> {
        let missing = format!("its metadata has no `{}.{key}`", self.family);
        Ok(self.take::<u32>(key)?.ok_or(missing)? as usize)
    }

    /// The `layer_types` that a list of flags gives, where those that are set mean `kind`.
    fn layer_types(&mut self, key: &str, depth: usize, kind: &str) -> Result<Option<Value>> {
        let name = |is_set| if is_set { kind } else { "full_attention" };
        Ok(self
            .take::<Vec<bool>>(key)?
            .map(|flags| flags.into_iter().take(depth).map(name).collect()))
    }
}

pub(super) fn size(config: &Map<String, Value>, key: &str) -> usize {
    config.get(key).and_then(Value::as_u64).map_or(0, |size| size.min(u32::MAX.into()) as usize)
}

pub(super) fn head_size(config: &Map<String, Value>) -> usize {
    match size(config, "head_dim") {
        0 => size(config, "hidden_size") / size(config, "num_attention_heads").max(1),
        stated => stated,
    }
}

impl Gguf {
    /// Takes out a tensor that belongs in the config: a divisor for each rotary frequency.
    fn take_divisors(&mut self, name: &str) -> Result<Option<Value>> {
        let Some(tensor) = self.tensors.remove(name) else { return Ok(None) };
        let &[..=4096] = &tensor.stored.shape[..] else {
            return Err(format!("tensor `{name}` has shape {:?}", tensor.stored.shape));
        };
        let divisors = tensor.weight().read_f32().and_then(|divisors| divisors.to_vec1::<f32>());
        let divisors = divisors.map_err(|cause| describe(&cause))?;
        match divisors.iter().all(|&divisor| divisor.is_finite() && divisor > 0.0) {
            true => Ok(Some(divisors.into())),
            false => Err(format!("tensor `{name}` must hold positive numbers")),
        }
    }

    fn rotary_scaling(&mut self, keys: &mut Keys) -> Result<Map<String, Value>> {
        let mut scaling = Map::new();
        for (key, name) in SCALING_KEYS {
            scaling.extend(
                keys.take(&format!("rope.scaling.{key}"))?.map(|value| (name.into(), value)),
            );
        }
        if scaling.get("rope_type").is_some_and(|kind| kind == "none") {
            scaling.clear();
        } else if scaling.contains_key("factor") {
            scaling.entry("rope_type").or_insert("linear".into());
        }
        if scaling.contains_key("mscale_all_dim") {
            scaling.insert("mscale".into(), 1.into());
        }
        for (tensor, name) in [
            ("rope_freqs.weight", "divisors"),
            ("rope_factors_short.weight", "short_factor"),
            ("rope_factors_long.weight", "long_factor"),
        ] {
            scaling.extend(self.take_divisors(tensor)?.map(|divisors| (name.into(), divisors)));
        }
        if scaling.contains_key("long_factor") {
            scaling.insert("rope_type".into(), "longrope".into());
        }
        Ok(scaling)
    }

    /// Gemma 4's layers differ in their sizes, which the file lists or gives for each type.
    fn gemma4(
        &self,
        keys: &mut Keys,
        config: &Map<String, Value>,
        mut scaling: Map<String, Value>,
    ) -> Result<Value> {
        let sliding_size = keys.count("attention.key_length_swa")?;
        let turned = keys.take("rope.dimension_count_swa")?.unwrap_or(sliding_size);
        let types: Vec<String> = Metadata(config.clone()).get("layer_types")?;
        let of_layer = |key: &str, layer: usize| {
            let value = config.get(key).unwrap_or_default();
            if value.is_array() { value[layer].clone() } else { value.clone() }
        };
        let layer = |(layer, kind): (usize, &String)| {
            let size = if kind == "full_attention" { head_size(config) } else { sliding_size };
            (
                layer.to_string(),
                json!({"head_dim": size, "num_key_value_heads": of_layer("num_key_value_heads", layer)}),
            )
        };
        let full = types.iter().position(|kind| kind == "full_attention").unwrap_or_default();
        let [first, last] =
            [0, types.len().saturating_sub(1)].map(|layer| of_layer("intermediate_size", layer));
        scaling
            .insert("rope_theta".into(), config.get("rope_theta").unwrap_or(&1e6.into()).clone());
        let sliding = json!({
            "rope_theta": config.get("rope_local_base_freq").unwrap_or(&1e4.into()),
            "partial_rotary_factor": share(turned, sliding_size),
        });
        let table = self.tensors.get("per_layer_token_embd.weight");
        Ok(json!({
            "per_layer_config": Map::from_iter(types.iter().enumerate().map(layer)),
            "num_key_value_heads": of_layer("num_key_value_heads", 0),
            "use_double_wide_mlp": first != last,
            "intermediate_size": first,
            "attention_k_eq_v": !self.tensors.contains_key(&format!("blk.{full}.attn_v.weight")),
            "enable_moe_block": size(config, "num_experts") > 0,
            "hidden_size_per_layer_input": size(config, "hidden_size_per_layer_input"),
            "vocab_size_per_layer_input": table.map_or(1, |table| table.stored.shape[0]),
            "rope_parameters": {"full_attention": scaling, "sliding_attention": sliding},
        }))
    }
}

/// The `partial_rotary_factor` that turns `turned` of a head's numbers, even when rounded down.
fn share(turned: usize, head_size: usize) -> f64 {
    if turned == head_size { 1.0 } else { (turned as f64 + 0.5) / head_size as f64 }
}

impl Family {
    pub fn of(metadata: &Metadata) -> Result<&'static Self> {
        let name: &str = metadata.get("general.architecture")?;
        if metadata.optional("general.type")? == Some("adapter") {
            return Err("it is an adapter, and those are read only in PEFT's format".into());
        } else if let Some(key) = metadata.0.keys().find(|key| key.contains("hadamard")) {
            return Err(format!("its weights were rotated (`{key}`), which is not supported"));
        }
        FAMILIES.iter().find(|family| family.name == name).ok_or_else(|| {
            let supported = FAMILIES.each_ref().map(|family| family.name).join(", ");
            format!("the architecture `{name}` is not supported in GGUF files; supported are {supported}")
        })
    }

    /// The tensors that stand for settings are taken out of `file`.
    pub fn config(&self, file: &mut Gguf) -> Result<Map<String, Value>> {
        let own =
            file.metadata.0.iter().filter(|(key, _)| key.split('.').next() == Some(self.name));
        let left = Metadata(own.map(|(key, value)| (key.clone(), value.clone())).collect());
        if let Some((key, _)) = left.0.iter().find(|(_, value)| value.is_null()) {
            return Err(format!("its metadata's `{key}` is not a finite number"));
        }
        let (mut keys, mut config) = (Keys { family: self.name, left }, Map::new());
        for (key, name, _) in KEYS.iter().filter(|(.., start)| self.name.starts_with(start)) {
            config.extend(keys.take(key)?.map(|value| ((*name).into(), value)));
        }
        let table =
            file.tensors.get("token_embd.weight").ok_or("it has no tensor `token_embd.weight`")?;
        let vocabulary = match table.stored.shape[..] {
            [rows, width] if width == size(&config, "hidden_size") => rows,
            ref shape => {
                return Err(format!(
                    "tensor `token_embd.weight` has shape {shape:?}, against its `embedding_length`"
                ));
            }
        };
        // The layers that draft further tokens come last.
        let depth = keys
            .count("block_count")?
            .saturating_sub(keys.take("nextn_predict_layers")?.unwrap_or(0));
        let experts = keys.take::<u32>("expert_count")?.unwrap_or(0);
        let has_experts = self.name.ends_with("moe") || matches!(self.name, "gemma4" | "gpt-oss");
        if experts > 0 && !has_experts {
            return Err(format!("the architecture `{}` is not supported with experts", self.name));
        }
        let head_size = head_size(&config);
        let turned = keys.take("rope.dimension_count")?.unwrap_or(head_size);
        let has = |name: &str| file.tensors.contains_key(name);
        let window = keys.take::<u32>("attention.sliding_window")?.filter(|&window| window > 0);
        let common = json!({
            "model_type": self.model_type, "vocab_size": vocabulary, "num_hidden_layers": depth,
            "head_dim": head_size, "partial_rotary_factor": share(turned, head_size), "sliding_window": window,
            "num_experts": experts, "tie_word_embeddings": !has("output.weight"),
            "attention_bias": has("blk.0.attn_output.bias"), "mlp_bias": has("blk.0.ffn_down.bias"),
            "pad_token_id": file.metadata.optional::<u32>("tokenizer.ggml.padding_token_id")?,
        });
        extend(&mut config, common);
        let heads = size(&config, "num_attention_heads");
        config.entry("num_key_value_heads").or_insert(heads.into());
        let types = match self.name {
            "qwen35" | "qwen35moe" => {
                keys.layer_types("attention.recurrent_layers", depth, "linear_attention")?
            }
            "gemma2" | "gemma3" | "gemma4" | "olmo2" | "gpt-oss" => {
                keys.layer_types("attention.sliding_window_pattern", depth, "sliding_attention")?
            }
            "phi3" | "mistral3" => None,
            _ if window.is_some() => {
                return Err(format!(
                    "its metadata's `{}.attention.sliding_window` is not supported",
                    self.name
                ));
            }
            _ => None,
        };
        config.extend(types.map(|types| ("layer_types".into(), types)));

        let mut scaling = file.rotary_scaling(&mut keys)?;
        let particular = match self.name {
            "mistral3" => {
                let beta = keys.take("attention.temperature_scale")?;
                scaling.extend(beta.map(|beta| ("llama_4_scaling_beta".into(), beta)));
                json!({})
            }
            "smollm3" => {
                let rotates = keys.take::<Vec<bool>>("attention.rope_pattern")?;
                json!({"no_rope_layers": rotates.map(|flags| Vec::from_iter(flags.into_iter().map(u8::from)))})
            }
            "qwen3moe" => json!({"norm_topk_prob": true}),
            "qwen35" | "qwen35moe" => {
                let heads = size(&config, "linear_num_value_heads").max(1);
                json!({"linear_value_head_dim": keys.count("ssm.inner_size")? / heads})
            }
            "gemma2" | "gemma3" => {
                // The file does not say. As in llama.cpp, the 27B models are known by their depth.
                let is_27b = matches!((self.name, depth), ("gemma2", 46) | ("gemma3", 62));
                let scalar =
                    if is_27b { size(&config, "hidden_size") / heads.max(1) } else { head_size };
                json!({"query_pre_attn_scalar": scalar, "sliding_window_pattern": if window.is_some() { 6 } else { 1 }})
            }
            "gemma4" => file.gemma4(&mut keys, &config, std::mem::take(&mut scaling))?,
            "gpt-oss" => {
                // The first files do not say.
                scaling.entry("truncate").or_insert(false.into());
                json!({"num_local_experts": experts})
            }
            "olmo2" => {
                let theta = keys.take::<f64>("rope.freq_base_swa")?;
                let sliding =
                    theta.map(|theta| json!({"sliding_attention": {"rope_theta": theta}}));
                json!({"rope_parameters": sliding})
            }
            _ => json!({}),
        };
        extend(&mut config, particular);
        config.insert("rope_scaling".into(), scaling.into());
        // In Granite alone, this turns rotary positions off.
        if keys.take("rope.scaling.finetuned")? == Some(false) && self.name == "granite" {
            return Err("a Granite without rotary positions is not supported".into());
        }
        keys.left.0.retain(|key, value| {
            let key = key.split_once('.').unwrap_or_default().1;
            // A dense model may have sizes of 0 for the experts that it lacks.
            !(NEEDLESS.iter().any(|start| key.starts_with(start))
                || key.starts_with("expert_") && *value == 0)
        });
        match keys.left.0.keys().next() {
            Some(key) => Err(format!("its metadata's `{}` is not supported", key.escape_debug())),
            None => Ok(config),
        }
    }
}

fn extend(config: &mut Map<String, Value>, more: Value) {
    if let Value::Object(more) = more {
        config.extend(more);
    }
}
