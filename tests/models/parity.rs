//! Scores against transformers. `scripts/fixtures` makes the expected values.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// The largest difference over the numbers in `expected`. Probabilities are compared as logs,
/// so that a small one cannot hide a wrong logit.
fn difference(key: &str, actual: &Value, expected: &Value) -> f64 {
    match expected {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| difference(key, &actual[key], value))
            .fold(0.0, f64::max),
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{actual}");
            items
                .iter()
                .enumerate()
                .map(|(index, item)| difference(key, &actual[index], item))
                .fold(0.0, f64::max)
        }
        _ => {
            let (actual, expected) = (
                actual.as_f64().unwrap_or_else(|| panic!("no `{key}`")),
                expected.as_f64().unwrap(),
            );
            let plain = ["score", "tokens", "mean_log_prob"].contains(&key);
            let difference = if plain { actual - expected } else { (actual / expected).ln() };
            assert!(difference.is_finite(), "{key}: {actual} against {expected}");
            difference.abs()
        }
    }
}

fn check(cases: &Path, model: &str, adjust: impl Fn(&mut Command)) {
    let mut worst = 0.0f64;
    for case in read_json(cases).as_array().unwrap() {
        let (sandbox, task) = (Sandbox::offline(), case["task"].as_str().unwrap());
        let edited_model = case.get("config").map(|config| {
            sandbox.copy_model(model, "model");
            sandbox.write("model/config.json", &config.to_string());
            "model"
        });
        let mut command =
            sandbox.scoring(task, edited_model.unwrap_or(model), case["rows"].as_array().unwrap());
        command.args(
            case["arguments"]
                .as_array()
                .unwrap()
                .iter()
                .map(|argument| argument.as_str().unwrap().replace("{}", model)),
        );
        adjust(&mut command);
        let rows = Value::from(Output::of(&mut command).rows());
        let difference = difference("", &rows, &case["expected"]);
        assert!(
            difference < 1e-3,
            "{model} {task} {} is off by {difference}:\n{rows}\n{}",
            case["arguments"],
            case["expected"]
        );
        worst = worst.max(difference);
    }
    println!("{model}: largest difference {worst:.1e}");
}

fn check_every_fixture((kind, count): (&str, usize), kernels: &str) {
    let folders: Vec<_> = std::fs::read_dir(fixtures().join(kind))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(folders.len() >= count);
    for folder in folders {
        let files = ["model.gguf", "model-00001-of-00002.gguf"].map(|file| folder.join(file));
        let model = files.iter().find(|file| file.is_file()).unwrap_or(&folder);
        check(&folder.join("expected.json"), model.to_str().unwrap(), |command| {
            command.env("DIKAST_KERNELS", kernels);
        });
    }
}

#[test]
fn every_family_and_head_matches_on_the_tuned_kernels() {
    check_every_fixture(("models", 35), "tuned");
}

#[test]
fn every_family_and_head_matches_on_the_candle_path() {
    check_every_fixture(("models", 35), "plain");
}

#[test]
fn every_quantised_scheme_matches_on_its_decoded_weights() {
    ["tuned", "plain"]
        .into_iter()
        .for_each(|kernels| check_every_fixture(("quantised", 11), kernels));
}

#[test]
fn every_gguf_architecture_and_type_matches_on_its_decoded_weights() {
    ["tuned", "plain"].into_iter().for_each(|kernels| check_every_fixture(("gguf", 18), kernels));
}

#[test]
#[ignore = "downloads models"]
fn real_models_match() {
    for (file, model) in [
        ("smollm2.json", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("minilm.json", "ms-marco-minilm-l6-v2"),
        ("mdeberta.json", "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"),
        ("bart.json", "facebook/bart-large-mnli"),
    ] {
        check(&fixtures().join("real").join(file), model, |command| {
            command.env_remove("HF_HUB_OFFLINE").env_remove("HF_HUB_CACHE");
        });
    }
}
