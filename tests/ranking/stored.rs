//! What earlier releases stored still opens. `tests/fixtures/stored` has the examples.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const ARENA: &str = "arena answers.jsonl --judge models/llama --features text --probes 0 --bootstrap 20 --device cpu";

/// The folder in which the examples were made.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/stored", ".");
    sandbox.copy("tests/fixtures/stored/inputs", ".");
    for model in ["llama", "deberta-v3"] {
        sandbox.copy(&format!("tests/fixtures/models/{model}"), &format!("models/{model}"));
    }
    sandbox
}

/// The plain kernels have the same name, and so the same cache keys, on every processor.
fn on_plain_kernels(sandbox: &Sandbox, line: &str) -> Value {
    let output =
        Output::of(sandbox.command(&format!("{line} --json")).env("DIKAST_KERNELS", "plain"));
    assert_eq!(output.code, 0, "{line}: {}", output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

/// Everything in `stored` is in `now`, which may have more keys.
#[track_caller]
fn assert_kept(stored: &Value, now: &Value, key: &str) {
    match (stored, now) {
        (Value::Object(fields), _) => {
            fields.iter().for_each(|(key, stored)| assert_kept(stored, &now[key], key))
        }
        (Value::Array(stored), Value::Array(now)) if stored.len() == now.len() => {
            stored.iter().zip(now).for_each(|(stored, now)| assert_kept(stored, now, key));
        }
        (Value::Number(_), Value::Number(_)) => {
            assert!(
                (number(stored) - number(now)).abs() < 1e-4,
                "`{key}` was {stored} and is {now}"
            );
        }
        _ => assert_eq!(stored, now, "`{key}`"),
    }
}

#[test]
fn a_run_folder_opens_in_every_command() {
    let sandbox = sandbox();
    let stored = read_json(&sandbox.path("run-1/leaderboard.json"));
    assert_kept(&stored, &sandbox.json("report run-1"), "");
    assert_kept(
        &stored["systems"],
        &sandbox.json("rank run-1/verdicts.jsonl --bootstrap 20")["systems"],
        "",
    );
    let [ash, birch] = ["ash", "birch"].map(|name| number(&standing(&stored, name)["strength"]));
    assert_kept(&json!(ash - birch), &sandbox.json("compare run-1 ash birch")["difference"], "");
    assert_eq!(items(&sandbox.json("show run-1")["prompts"]).len(), 2);
    assert_eq!(sandbox.json("verify run-1")["drift"]["p_a"]["compared"], 6);
    let next = sandbox.json(&format!("{ARENA} --since run-1 --out next"));
    assert_eq!(standing(&next["since"], "ash")["answers_changed"], false);
}

#[test]
fn a_folder_of_grades_opens_in_every_command() {
    let sandbox = sandbox();
    let stored = read_json(&sandbox.path("grades-1/results.json"));
    assert_kept(&stored, &sandbox.json("report grades-1"), "");
    assert_eq!(sandbox.json("verify grades-1 --device cpu")["drift"]["brief"]["compared"], 6);
    let line =
        "grade answers.jsonl --judge models/llama --criteria criteria.toml --probes 0 --device cpu";
    assert_kept(&stored["systems"], &sandbox.json(&format!("{line} --out next"))["systems"], "");
    let found = sandbox.json("compare next --against grades-1 --criterion brief --system ash");
    assert_kept(&json!({"difference": 0.0, "count": 2}), &found, "");
}

#[test]
fn a_cache_and_shards_answer_every_request() {
    let sandbox = sandbox();
    let stored = read_json(&sandbox.path("run-1/leaderboard.json"));
    fs::create_dir(sandbox.path("cache")).unwrap();
    fs::rename(sandbox.path("cache-2.sqlite"), sandbox.path("cache/results.sqlite")).unwrap();
    for line in [&format!("{ARENA} --out cached"), "merge shards-1 --no-cache"] {
        let run = on_plain_kernels(&sandbox, line);
        assert_eq!((&run["work"]["computed"], &run["work"]["cached"]), (&json!(0), &json!(12)));
        assert_kept(&stored["systems"], &run["systems"], "");
    }
}

#[test]
fn an_audits_scores_give_its_figures() {
    let sandbox = sandbox();
    // That release let the interval of a gap reach below -1.
    let stored = sandbox.read("audit-1/audit.json");
    let stored = stored.replace("-1.201155145353096", "-1").replace("-1.3254730475025176", "-1");
    let stored: Value = serde_json::from_str(&stored).unwrap();
    let audit = sandbox.json("audit --scores audit-1/scores.jsonl --bootstrap 20");
    for key in ["format", "accuracy", "overall", "subsets", "languages", "ties", "unscored"] {
        assert_kept(&stored[key], &audit[key], key);
    }
    // The folder is recognised as this audit's, and so needs no --overwrite.
    sandbox.copy("tests/fixtures/models/llama-reward", "models/llama-reward");
    let again = sandbox
        .json("audit preferences.csv --model models/llama-reward --bootstrap 20 --out audit-1");
    assert_kept(&stored["subsets"], &again["subsets"], "");
}

#[test]
fn a_folder_of_claims_and_its_calibration_give_its_scores() {
    let sandbox = sandbox();
    let stored = read_json(&sandbox.path("claims-1/results.json"));
    let claims = "claims --predictions careful.json --references references.json --verifier models/deberta-v3 --bootstrap 20";
    for flags in
        ["--calibration claims-1/calibration.json", "--calibrate labels.jsonl --out claims-1"]
    {
        assert_kept(&stored["systems"], &sandbox.json(&format!("{claims} {flags}"))["systems"], "");
    }
}

#[test]
fn a_forest_predicts_and_a_card_scores_as_they_did() {
    let sandbox = sandbox();
    let predictions = sandbox.json("surrogate predict forest-1.json table.csv");
    assert_kept(&read_json(&sandbox.path("forest-1-predictions.json")), &predictions, "");
    let passage = "The mill dates from 1802, and has stood by the river ever since that year.";
    sandbox.write_rows(
        "row.jsonl",
        [&json!({"query": "When was the mill built?", "passage": passage})],
    );
    let rows = &sandbox.json("score rerank row.jsonl --model card-1.toml")["rows"];
    assert_kept(&json!([{"score": -1.090_180_5, "cut_tokens": 58}]), rows, "");
}

#[test]
fn a_head_and_an_adapter_score_as_they_did() {
    let sandbox = sandbox();
    let stored = read_json(&sandbox.path("tuned-1-results.json"));
    sandbox.write_rows("row.jsonl", [&stored["row"]]);
    for folder in ["head-1", "adapter-1"] {
        let scored = sandbox.json(&format!("score reward row.jsonl --model {folder}"));
        assert_kept(&stored[folder], &scored["rows"], folder);
    }
}

#[test]
fn a_checkpoint_resumes_to_the_losses_of_an_unbroken_run() {
    let sandbox = sandbox();
    let resumed = sandbox.json(
        "tune lora preferences.csv --model models/llama --out adapter-1 --rank 1 --targets v_proj --epochs 3 --lr 0.01",
    );
    assert_eq!(items(&resumed["step_seconds"]).len(), 1);
    assert_kept(
        &read_json(&sandbox.path("tuned-1-results.json"))["losses"],
        &resumed["losses"],
        "",
    );
}
