//! Quantised safetensors: what is said of them, and what is refused. `parity` checks their scores.

use serde_json::{Value, json};

use crate::support::*;

fn copy_of(name: &str) -> Sandbox {
    let sandbox = Sandbox::offline();
    sandbox.copy(&format!("tests/fixtures/quantised/{name}"), "model");
    sandbox
}

fn score(sandbox: &Sandbox) -> Output {
    sandbox.score("fluency", "model", &[json!({"text": "The river runs north."})], &["--json"])
}

/// Overwrites the first bytes of a tensor.
fn patch(sandbox: &Sandbox, tensor: &str, new: &[u8]) {
    let mut bytes = std::fs::read(sandbox.path("model/model.safetensors")).unwrap();
    let data = 8 + usize::from_le_bytes(bytes.as_chunks().0[0]);
    let header: Value = serde_json::from_slice(&bytes[8..data]).unwrap();
    let start = data + number(&header[tensor]["data_offsets"][0]) as usize;
    bytes[start..start + new.len()].copy_from_slice(new);
    sandbox.write("model/model.safetensors", &bytes);
}

#[test]
fn the_format_is_reported_and_unused_scales_are_warned_of_once() {
    for (name, formats, warnings) in [
        ("fp8-tensor", "FP8 (e4m3)", 1),
        ("gptq-8", "GPTQ (int8)", 0),
        ("mxfp4", "MXFP4 (e2m1)", 0),
    ] {
        let output = score(&copy_of(name));
        assert_eq!(output.document()["model"]["quantisation"], formats);
        assert!(
            output.stderr.contains(&format!("model is quantised: {formats}")),
            "{}",
            output.stderr
        );
        assert_eq!(output.stderr.matches("quantised activations").count(), warnings, "{name}");
    }
    let plain = Sandbox::offline();
    plain.copy_model("qwen3", "model");
    assert_eq!(score(&plain).document()["model"].get("quantisation"), None);
}

#[test]
fn a_scheme_is_found_in_the_text_config() {
    let sandbox = copy_of("gptq-4");
    let expected = score(&sandbox).document()["rows"].take();
    let scheme = read_json(&sandbox.path("model/config.json"))["quantization_config"].take();
    let moved =
        json!({"quantization_config": null, "text_config": {"quantization_config": scheme}});
    sandbox.set_keys("model/config.json", &moved);
    assert_eq!(score(&sandbox).document()["rows"], expected);
}

#[test]
fn the_same_weights_under_another_scheme_do_not_share_results() {
    let sandbox = copy_of("gptq-8");
    let first = score(&sandbox).document();
    sandbox.set_keys("model/quantize_config.json", &json!({"checkpoint_format": "gptq_v2"}));
    let second = score(&sandbox).document();
    assert_ne!(first["rows"], second["rows"]);
    assert_ne!(first["model"]["config"], second["model"]["config"]);
}

#[test]
fn other_schemes_are_refused_by_name() {
    let compressed =
        |key: &str, value: Value| json!({"quant_method": "compressed-tensors", key: value});
    for (name, scheme, cause) in [
        ("gptq-4", json!({"quant_method": "bitsandbytes"}), "quantised with bitsandbytes"),
        ("gptq-4", json!({"load_in_8bit": true}), "quantised with bitsandbytes"),
        ("gptq-4", json!({"quant_method": "gptq", "bits": 3}), "`bits` is 3"),
        ("gptq-4", json!({"quant_method": "gptq", "checkpoint_format": "marlin"}), "\"marlin\""),
        (
            "gptq-4",
            json!({"quant_method": "gptq", "group_size": 8}),
            "fits no supported quantised layout",
        ),
        (
            "gptq-4",
            json!({"quant_method": "awq", "group_size": 16}),
            "fits no supported quantised layout",
        ),
        ("awq", json!({"quant_method": "awq", "version": "gemv"}), "`version` is \"gemv\""),
        ("awq", json!({"quant_method": "awq", "zero_point": false}), "`zero_point` is false"),
        ("fp8-block", json!({"quant_method": "fp8", "fmt": "e5m2"}), "e5m2"),
        (
            "fp8-block",
            json!({"quant_method": "fp8", "weight_block_size": [0, 0]}),
            "weight_scale_inv` is F32",
        ),
        ("fp8-block", json!(null), "is F8E4M3"),
        ("compressed-mixed", compressed("format", json!("marlin-24")), "marlin-24"),
        (
            "compressed-mixed",
            compressed("sparsity_config", json!({"format": "dense"})),
            "sparsity_config",
        ),
        (
            "compressed-mixed",
            compressed("transform_config", json!({"config_groups": 1})),
            "transform_config",
        ),
        (
            "compressed-mixed",
            compressed("config_groups", json!({"a": {"weights": {"num_bits": 3}}})),
            "`num_bits` is 3",
        ),
    ] {
        let sandbox = copy_of(name);
        sandbox.set_keys("model/config.json", &json!({"quantization_config": scheme}));
        score(&sandbox).refused(cause);
    }
}

#[test]
fn shuffled_groups_are_refused() {
    let sandbox = copy_of("gptq-4");
    patch(&sandbox, "model.layers.1.mlp.up_proj.g_idx", &[1]);
    score(&sandbox).refused("up_proj.g_idx` shuffles the inputs among groups (`desc_act`");
}

#[test]
fn a_number_that_is_not_finite_stops_the_run() {
    for (name, tensor, bytes) in [
        ("gptq-4", "mlp.up_proj.scales", &[0, 0x7c][..]),
        ("fp8-tensor", "mlp.up_proj.weight_scale_inv", &f32::NAN.to_le_bytes()),
        ("fp8-tensor", "mlp.up_proj.weight", &[255]),
        ("mxfp4", "mlp.experts.gate_up_proj_scales", &[255]),
    ] {
        let sandbox = copy_of(name);
        patch(&sandbox, &format!("model.layers.0.{tensor}"), bytes);
        let Output { code, stdout, stderr } = score(&sandbox);
        assert!(stderr.contains("up_proj") && stderr.contains("not a finite number"), "{stderr}");
        assert_eq!((code, stdout.as_str()), (1, ""), "{tensor}");
    }
}
