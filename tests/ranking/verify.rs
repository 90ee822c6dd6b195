//! `dikast verify`.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// What a verification that must fail found.
#[track_caller]
fn failed(sandbox: &Sandbox, flags: &str) -> Value {
    let output = sandbox.run(&format!("verify run --json {flags}"));
    assert_eq!(output.code, 1, "{}", output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

#[test]
fn an_unchanged_run_verifies_with_or_without_its_text_and_its_input() {
    let sandbox = graded_sandbox(3, 6);
    let models = "--judge @tests/fixtures/models/llama --adapter @tests/fixtures/training/llama-answers \
        --features text,fluency --fluency-model @tests/fixtures/models/qwen3 --max-tokens 400";
    sandbox.json(&format!("arena a.jsonl {models} --probes 0 --out run"));
    let found = sandbox.json("verify run --sample 4 --tolerance 0.000001");
    let compared = ["p_a", "fluency", "consensus", "strength"]
        .map(|name| number(&found["drift"][name]["compared"]));
    assert_eq!((compared, &found["passed"]), ([12.0, 12.0, 12.0, 9.0], &true.into()));

    sandbox.json(&format!("{BY_LENGTH} --map query=query_id --no-text --out bare"));
    assert_eq!(sandbox.json("verify bare")["queries"], 6);
    fs::remove_file(sandbox.path("a.jsonl")).unwrap();
    assert!(warns(&sandbox.json("verify run"), "a.jsonl is not here to be checked"));
    sandbox.assert_refused("verify bare", "--sample 0 checks the rest");
    sandbox.assert_refused("verify nothing", "not a run folder");
}

#[test]
fn a_changed_file_or_model_is_named() {
    let sandbox = graded_sandbox(3, 4);
    sandbox.copy("tests/fixtures/models/llama", "judge");
    sandbox.json("arena a.jsonl --judge judge --features length --probes 0 --out run");
    for file in [
        "a.jsonl",
        "run/verdicts.jsonl",
        "run/features.jsonl",
        "run/leaderboard.json",
        "run/texts.jsonl",
    ] {
        sandbox.edit(file, "s01", "s91");
        assert!(
            failed(&sandbox, "")["changed"][0]
                .as_str()
                .unwrap()
                .ends_with(&format!("{file} has changed"))
        );
        sandbox.edit(file, "s91", "s01");
    }
    sandbox.edit("judge/config.json", "\"rms_norm_eps\": ", "\"rms_norm_eps\": 10000");
    let found = failed(&sandbox, "");
    assert_eq!(found["changed"][0], "`config` of the judge model, judge, has changed");
    assert!(number(&found["drift"]["p_a"]["drifted"]) > 0.0);
}

#[test]
fn scores_that_came_from_a_wrong_cache_drift() {
    let (sandbox, arena) = (graded_sandbox(3, 4), format!("{BY_MODEL} --out run"));
    sandbox.json(&arena);
    let one = "(SELECT value FROM results WHERE length(value) != 32 LIMIT 1)";
    let spoil = format!(
        "UPDATE results SET checksum = NULL, value = {one} WHERE length(value) = length({one})"
    );
    sandbox.cache().execute(&spoil, []).unwrap();
    assert_eq!(sandbox.json(&arena)["work"]["computed"], 0);
    let found = failed(&sandbox, "");
    assert!(items(&found["changed"]).is_empty());
    assert!(found["drift"]["p_a"]["example"].as_str().unwrap().contains("was 0.500000 and is"));
    sandbox.json("verify run --tolerance 0.5");
}

#[test]
fn a_board_whose_strengths_have_all_shifted_drifts() {
    let sandbox = graded_sandbox(3, 6);
    sandbox.json(&format!("{BY_LENGTH} --out run"));
    let mut systems = read_json(&sandbox.path("run/leaderboard.json"))["systems"].take();
    for standing in systems.as_array_mut().unwrap() {
        standing["strength"] = json!(number(&standing["strength"]) + 1.0);
    }
    sandbox.set_keys("run/leaderboard.json", &json!({"systems": systems}));
    sandbox.set_keys("run/manifest.json", &json!({"files": {}}));
    assert_eq!(failed(&sandbox, "")["drift"]["strength"]["drifted"], 3);
}
