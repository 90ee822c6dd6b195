//! `dikast verify`.

use std::fs;

use serde_json::Value;

use crate::support::*;

/// What a verification that must fail found.
#[track_caller]
fn failed(desk: &Desk, flags: &str) -> Value {
    let output = desk.run(&format!("verify run --json {flags}"));
    assert_eq!(output.code, 1, "{}", output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

#[test]
fn a_sound_run_stands_with_or_without_its_text_and_its_input() {
    let desk = graded_desk(3, 6);
    let models = "--judge @tests/fixtures/models/llama --adapter @tests/fixtures/training/llama-answers \
        --features text,fluency --fluency-model @tests/fixtures/models/qwen3 --max-tokens 400";
    desk.json(&format!("arena a.jsonl {models} --probes 0 --out run"));
    let found = desk.json("verify run --sample 4 --tolerance 0.000001");
    let compared = ["p_a", "fluency", "consensus", "strength"]
        .map(|name| number(&found["drift"][name]["compared"]));
    assert_eq!((compared, &found["passed"]), ([12.0, 12.0, 12.0, 9.0], &true.into()));

    desk.json(&format!("{BY_LENGTH} --map query=query_id --no-text --out bare"));
    assert_eq!(desk.json("verify bare")["queries"], 6);
    fs::remove_file(desk.path("a.jsonl")).unwrap();
    assert!(warns(&desk.json("verify run"), "a.jsonl is not here to be checked"));
    desk.assert_refused("verify bare", "--sample 0 checks the rest");
    desk.assert_refused("verify nothing", "not a run folder");
}

#[test]
fn a_changed_file_or_model_is_named() {
    let desk = graded_desk(3, 4);
    desk.copy("tests/fixtures/models/llama", "judge");
    desk.json("arena a.jsonl --judge judge --features length --probes 0 --out run");
    for file in [
        "a.jsonl",
        "run/verdicts.jsonl",
        "run/features.jsonl",
        "run/leaderboard.json",
        "run/texts.jsonl",
    ] {
        desk.edit(file, "s01", "s91");
        assert!(
            failed(&desk, "")["changed"][0]
                .as_str()
                .unwrap()
                .ends_with(&format!("{file} has changed"))
        );
        desk.edit(file, "s91", "s01");
    }
    desk.edit("judge/config.json", "\"rms_norm_eps\": ", "\"rms_norm_eps\": 10000");
    let found = failed(&desk, "");
    assert_eq!(found["changed"][0], "`config` of the judge model, judge, has changed");
    assert!(number(&found["drift"]["p_a"]["drifted"]) > 0.0);
}

#[test]
fn scores_that_came_from_a_wrong_cache_drift() {
    let (desk, arena) = (graded_desk(3, 4), format!("{BY_MODEL} --out run"));
    desk.json(&arena);
    let one = "(SELECT value FROM results WHERE length(value) != 32 LIMIT 1)";
    let spoil = format!(
        "UPDATE results SET checksum = NULL, value = {one} WHERE length(value) = length({one})"
    );
    desk.cache().execute(&spoil, []).unwrap();
    assert_eq!(desk.json(&arena)["work"]["computed"], 0);
    let found = failed(&desk, "");
    assert!(items(&found["changed"]).is_empty());
    assert!(found["drift"]["p_a"]["example"].as_str().unwrap().contains("was 0.500000 and is"));
    desk.json("verify run --tolerance 0.5");
}
