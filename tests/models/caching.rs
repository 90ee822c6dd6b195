//! The cache is keyed by content, never by names.

use serde_json::{Value, json};

use crate::support::*;

fn rows(last_word: &str) -> [Value; 2] {
    [
        json!({"text": "The ferry stops in spring."}),
        json!({"text": format!("The river runs {last_word}.")}),
    ]
}

fn work(document: &Value) -> (u64, u64) {
    (document["work"]["computed"].as_u64().unwrap(), document["work"]["cached"].as_u64().unwrap())
}

#[test]
fn only_what_changed_is_computed_again() {
    let sandbox = Sandbox::offline();
    let score = |model: &str, word: &str| {
        sandbox.score("fluency", model, &rows(word), &["--json"]).document()
    };
    sandbox.copy_model("qwen3", "model");
    sandbox.copy_model("qwen3", "renamed");
    let first = score("model", "north");
    assert_eq!(work(&first), (2, 0));

    let again = score("renamed", "north");
    assert_eq!(
        (work(&again), &again["rows"], &again["work"]["tokens"]),
        ((0, 2), &first["rows"], &json!(0))
    );
    assert_eq!(work(&score("model", "south")), (1, 1));
    assert_eq!(
        work(
            &sandbox
                .score("fluency", "model", &rows("north"), &["--json", "--no-cache"])
                .document()
        ),
        (2, 0)
    );

    sandbox.set_keys("renamed/config.json", &json!({"rms_norm_eps": 0.1}));
    assert_eq!(work(&score("renamed", "north")), (2, 0));
}

#[test]
fn each_arithmetic_has_its_own_results_whatever_the_threads() {
    let (sandbox, model) = (Sandbox::offline(), fixture_model("qwen3"));
    let rows = Vec::from_iter((1..9).map(
        |count| json!({"text": format!("{count} {}", "The river runs north. ".repeat(count))}),
    ));
    let mut seen = Vec::new();
    for dtype in ["f32", "bf16", "int8"] {
        let score = |more: &[&str]| {
            sandbox
                .score("fluency", &model, &rows, &[&["--json", "--dtype", dtype], more].concat())
                .document()
        };
        let first = score(&["--threads", "1"]);
        assert_eq!((work(&first), &first["runtime"]["dtype"]), ((8, 0), &json!(dtype)));
        assert_eq!(score(&["--threads", "5", "--no-cache"])["rows"], first["rows"]);
        assert_eq!(work(&score(&[])), (0, 8));
        assert!(!seen.contains(&first["rows"]));
        seen.push(first["rows"].clone());
    }
}

#[test]
fn new_weights_under_the_old_name_and_date_reuse_nothing() {
    let sandbox = Sandbox::offline();
    sandbox.copy_model("qwen3", "model");
    let path = sandbox.path("model/model.safetensors");
    let backdate = || {
        std::fs::File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap()
    };
    backdate();
    let before = sandbox.score("fluency", "model", &rows("north"), &["--json"]).document();

    let mut bytes = std::fs::read(&path).unwrap();
    let low_byte = bytes.len() - 2;
    bytes[low_byte] ^= 0x40;
    std::fs::write(&path, bytes).unwrap();
    backdate();
    let after = sandbox.score("fluency", "model", &rows("north"), &["--json"]).document();
    assert_eq!(work(&after), (2, 0));
    assert_ne!(after["model"]["weights"], before["model"]["weights"]);
    assert_ne!(after["rows"], before["rows"]);
}

#[test]
fn a_cache_of_format_1_still_answers() {
    let sandbox = Sandbox::offline();
    std::fs::create_dir(sandbox.path("cache")).unwrap();
    std::fs::copy(fixtures().join("stored/cache-1.sqlite"), sandbox.path("cache/results.sqlite"))
        .unwrap();
    // The plain kernels have the same name, and so the same keys, on every processor.
    let mut command = sandbox.scoring("fluency", &fixture_model("qwen3"), &rows("north"));
    assert_eq!(
        work(&Output::of(command.arg("--json").env("DIKAST_KERNELS", "plain")).document()),
        (0, 2)
    );
}
