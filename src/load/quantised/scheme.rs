//! A checkpoint's `quantization_config`: which scheme it names, and whether that is implemented.

use std::path::Path;

use serde_json::{Map, Value};

use crate::load::read_settings;

/// Where AutoGPTQ and AutoAWQ wrote their settings before config.json had a place for them.
pub(in crate::load) const SETTINGS_FILES: [&str; 2] = ["quantize_config.json", "quant_config.json"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Fp8,
    CompressedTensors,
    /// The first format stores each zero less one.
    Gptq {
        zeros_less_one: bool,
    },
    Awq,
    Mxfp4,
}

/// Only what the tensors cannot say. Which of them are quantised, and to how many bits, they show
/// themselves.
pub(in crate::load) struct Scheme {
    pub(super) method: Method,
    /// The rows and columns that may share a scale, beside a whole row and a whole matrix.
    pub(super) blocks: Vec<[usize; 2]>,
    pub(super) rounds_activations: bool,
    /// As they were read, since they may come from a file that no other hash covers.
    pub settings: Value,
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}

/// Refuses `key` unless it is absent or one of `supported`, in any case.
fn one_of(settings: &Value, key: &str, supported: &[&str]) -> Result<(), String> {
    let value = &settings[key];
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
    match value.is_null() || supported.contains(&text.as_str()) {
        true => Ok(()),
        false => Err(format!("`{key}` is {value}; supported are {}", supported.join(", "))),
    }
}

fn none_of(settings: &Value, keys: &[&str]) -> Result<(), String> {
    let set = keys.iter().find(|&&key| is_set(&settings[key]));
    set.map_or(Ok(()), |key| Err(format!("`{key}` is not supported")))
}

fn size(value: &Value) -> Option<usize> {
    value.as_u64().filter(|&size| size > 0)?.try_into().ok()
}

/// The blocks that `settings` name, in any scheme's words.
fn blocks(settings: &Value) -> impl Iterator<Item = [usize; 2]> {
    let groups = ["group_size", "q_group_size"].map(|key| Some([1, size(&settings[key])?]));
    let blocks = ["weight_block_size", "block_structure"]
        .map(|key| Some([size(&settings[key][0])?, size(&settings[key][1])?]));
    groups.into_iter().chain(blocks).flatten()
}

fn entries(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_object().into_iter().flat_map(Map::values)
}

impl Scheme {
    /// `None` for a checkpoint that names no scheme.
    pub fn read(folder: &Path) -> Result<Option<Self>, String> {
        let config = Value::from(read_settings(folder, "config.json")?);
        let places = [&config, &config["text_config"]];
        let keys = ["quantization_config", "compression_config"];
        let mut stated = keys.iter().flat_map(|key| places.map(|place| &place[key]));
        if let Some(settings) = stated.find(|settings| !settings.is_null()) {
            return Self::parse("config.json", settings.clone()).map(Some);
        }
        for (file, method) in SETTINGS_FILES.into_iter().zip(["gptq", "awq"]) {
            let mut settings = read_settings(folder, file)?;
            if !settings.is_empty() {
                settings.entry("quant_method").or_insert(method.into());
                return Self::parse(file, settings.into()).map(Some);
            }
        }
        Ok(None)
    }

    fn parse(file: &str, settings: Value) -> Result<Self, String> {
        let is_bitsandbytes =
            is_set(&settings["load_in_4bit"]) || is_set(&settings["load_in_8bit"]);
        let name = settings["quant_method"].as_str().or(is_bitsandbytes.then_some("bitsandbytes"));
        let name = name.unwrap_or("a scheme that has no `quant_method`").to_lowercase();
        let is_second =
            ["checkpoint_format", "format"].iter().any(|key| settings[key] == "gptq_v2");
        let method = match name.as_str() {
            "fp8" | "fbgemm_fp8" => Method::Fp8,
            "compressed-tensors" => Method::CompressedTensors,
            "gptq" => Method::Gptq { zeros_less_one: !is_second },
            "awq" => Method::Awq,
            "mxfp4" => Method::Mxfp4,
            _ => {
                return Err(format!(
                    "{file}: it is quantised with {name}, which is not supported; supported are fp8, \
                     fbgemm_fp8, compressed-tensors, gptq, awq, mxfp4 and GGUF files"
                ));
            }
        };
        method
            .check(&settings)
            .map_err(|cause| format!("{file}: it is quantised with {name}, and {cause}"))?;
        let groups = || entries(&settings["config_groups"]);
        // GPTQModel's `dynamic` gives some modules settings of their own.
        let places = groups().map(|group| &group["weights"]).chain(entries(&settings["dynamic"]));
        let rounds = |group: &Value| {
            is_set(&group["input_activations"]) || is_set(&group["output_activations"])
        };
        Ok(Self {
            method,
            blocks: places.chain([&settings]).flat_map(blocks).collect(),
            rounds_activations: method == Method::Fp8
                || is_set(&settings["kv_cache_scheme"])
                || groups().any(rounds),
            settings,
        })
    }
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fp8 => "FP8",
            Self::CompressedTensors => "compressed-tensors",
            Self::Gptq { .. } => "GPTQ",
            Self::Awq => "AWQ",
            Self::Mxfp4 => "MXFP4",
        }
    }

    fn check(self, settings: &Value) -> Result<(), String> {
        let each = |keys: &[&str], supported| {
            keys.iter().try_for_each(|key| one_of(settings, key, supported))
        };
        match self {
            Self::Fp8 => each(&["fmt"], &["e4m3"]),
            Self::Mxfp4 => Ok(()),
            Self::Gptq { .. } => {
                each(&["bits"], &["4", "8"])?;
                each(&["checkpoint_format", "format"], &["gptq", "gptq_v2"])?;
                none_of(settings, &["is_marlin_format", "rotation", "adapter"])
            }
            Self::Awq => {
                each(&["bits", "w_bit"], &["4"])?;
                each(&["zero_point"], &["true"])?;
                each(&["version", "format", "checkpoint_format"], &["gemm"])?;
                match settings["backend"] == "llm-awq" {
                    true => Err("the backend llm-awq is not supported".into()),
                    false => Ok(()),
                }
            }
            Self::CompressedTensors => {
                const FORMATS: [&str; 7] = [
                    "float-quantized",
                    "int-quantized",
                    "naive-quantized",
                    "pack-quantized",
                    "nvfp4-pack-quantized",
                    "mxfp4-pack-quantized",
                    "mixed-precision",
                ];
                none_of(settings, &["sparsity_config", "moe_sparsity_config", "transform_config"])?;
                each(&["format"], &FORMATS)?;
                entries(&settings["config_groups"]).try_for_each(|group| {
                    one_of(group, "format", &FORMATS)?;
                    let weights = &group["weights"];
                    one_of(weights, "num_bits", &["4", "8"])?;
                    one_of(weights, "type", &["int", "float"])?;
                    one_of(
                        weights,
                        "strategy",
                        &["tensor", "channel", "group", "block", "tensor_group"],
                    )
                })
            }
        }
    }
}
