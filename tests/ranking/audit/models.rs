//! Audits of tiny random models.

use serde_json::{Value, json};

use crate::support::*;

const REWARD: &str = "--model @tests/fixtures/models/llama-reward";
const CHAT: &str = "@tests/fixtures/models/qwen3";

/// The chosen and the rejected score of each of `rows`.
fn scores(rows: &[Value], flags: &str) -> Vec<[f64; 2]> {
    let sandbox = Sandbox::new();
    sandbox.write_rows("p.jsonl", rows);
    sandbox.json(&format!("audit p.jsonl {flags} --out out"));
    let sides = |row: &Value| [number(&row["chosen"]), number(&row["rejected"])];
    sandbox.read_rows("out/scores.jsonl").iter().map(sides).collect()
}

fn pair() -> Value {
    json!({"prompt": "How many bridges?", "chosen": "Three.", "rejected": "None at all."})
}

#[test]
fn conversations_and_upstream_limits_match_transformers() {
    for case in items(&read_json(&repository("tests/fixtures/audit/conversations.json"))) {
        let flags = format!("{REWARD} --benchmark m-rewardbench --upstream-limits");
        let mut row = case["row"].clone();
        row["subset"] = json!("math-prm");
        for (ours, expected) in scores(&[row], &flags)[0].iter().zip(items(&case["scores"])) {
            assert!((ours - number(expected)).abs() < 1e-3, "{ours}, not {expected}");
        }
    }
}

#[test]
fn the_score_command_reads_a_conversation_too() {
    let (sandbox, case) =
        (Sandbox::new(), &read_json(&repository("tests/fixtures/audit/conversations.json"))[0]);
    sandbox.write_rows(
        "r.jsonl",
        &[json!({"prompt": case["row"]["prompt"], "response": case["row"]["chosen"]})],
    );
    let ours = number(&sandbox.json(&format!("score reward r.jsonl {REWARD}"))["rows"][0]["score"]);
    assert!((ours - number(&case["scores"][0])).abs() < 1e-3);
}

#[test]
fn every_layout_of_one_pair_scores_alike() {
    let user = json!({"role": "user", "content": "How many bridges?"});
    let [chosen, rejected] =
        ["Three.", "None at all."].map(|text| json!({"role": "assistant", "content": text}));
    let transcript = |text| format!("\n\nHuman: How many bridges?\n\nAssistant: {text}");
    let rows = [
        pair(),
        json!({"prompt": [user], "chosen": [chosen], "rejected": [rejected]}),
        json!({"chosen": [user, chosen], "rejected": [user, rejected]}),
        json!({"chosen": "How many bridges? Three.", "rejected": "How many bridges? None at all."}),
        json!({"chosen": transcript("Three."), "rejected": transcript("None at all.")}),
        json!({"input": "How many bridges?", "output_1": "None at all.", "output_2": "Three.", "label": 2}),
    ];
    let scores = scores(&rows, REWARD);
    assert_ne!(scores[0][0], scores[0][1]);
    assert_eq!(scores, [scores[0]; 6]);
}

#[test]
fn implicit_rewards_are_those_of_the_score_command() {
    let sandbox = Sandbox::new();
    let rows = ["chosen", "rejected"]
        .map(|side| json!({"prompt": pair()["prompt"], "response": pair()[side]}));
    sandbox.write_rows("r.jsonl", &rows);
    for flags in ["--implicit mean", "--reference-model @tests/fixtures/models/qwen2"] {
        let scored = sandbox.json(&format!("score reward r.jsonl --model {CHAT} {flags}"));
        let expected = [0, 1].map(|side| number(&scored["rows"][side]["score"]));
        assert_eq!(scores(&[pair()], &format!("--model {CHAT} {flags}")), [expected]);
    }
}

#[test]
fn several_models_are_compared_and_a_rerun_is_free() {
    let sandbox = Sandbox::new();
    let line = format!("audit @tests/fixtures/audit/language.parquet {REWARD} --model {CHAT}");
    let first = sandbox.json(&line);
    let mut kinds: Vec<_> =
        items(&first["models"]).iter().map(|model| model["kind"].as_str().unwrap()).collect();
    kinds.sort_unstable();
    assert_eq!(kinds, ["classifier", "generative"]);
    assert_eq!(first["comparisons"][0]["rows"], 3);
    assert!(number(&first["work"]["computed"]) > 0.0);
    let second = sandbox.json(&line);
    assert_eq!((&second["models"], &second["work"]["computed"]), (&first["models"], &json!(0)));
}

#[test]
fn each_benchmarks_parquet_file_is_recognised() {
    for (file, benchmark) in [
        ("language", "m-rewardbench"),
        ("translation", "m-rewardbench"),
        ("first", "rewardbench"),
        ("second", "rewardbench-2"),
    ] {
        let audit =
            Sandbox::new().json(&format!("audit @tests/fixtures/audit/{file}.parquet {REWARD}"));
        assert_eq!(
            json!([audit["benchmark"], audit["rows"], audit["unscored"]]),
            json!([benchmark, 3, 0])
        );
    }
    let rated =
        Sandbox::new().json(&format!("audit @tests/fixtures/audit/second.parquet --model {CHAT}"));
    assert_eq!(rated["kind"], "rating");
}

#[test]
fn bad_input_and_unused_flags_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("p.jsonl", &[pair(), json!({"prompt": "?", "chosen": "Yes."})]);
    sandbox.assert_refused("audit p.jsonl --model no/such-model --offline", "p.jsonl, line 2");
    sandbox.write("torn.parquet", "PAR1 and no more");
    sandbox.assert_refused(&format!("audit torn.parquet {REWARD}"), "cannot be read");
    sandbox.write_rows("p.jsonl", &[pair()]);
    sandbox.assert_refused(&format!("audit p.jsonl {REWARD} --reasoning"), "applies to none");
    sandbox
        .assert_refused(&format!("audit p.jsonl {REWARD} --upstream-limits"), "needs a benchmark");
    sandbox.assert_refused(&format!("audit p.jsonl {REWARD} --languages he"), "no row is in `he`");
}
