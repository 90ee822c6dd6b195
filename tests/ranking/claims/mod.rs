//! `claims` and `agree`. `scripts/fixtures/claims.py` makes the inputs and the expected values.

mod agree;
mod inputs;
mod labels;
mod models;
mod public_data;
mod real_models;

use serde_json::Value;

use crate::support::*;

const INPUTS: &str = "claims --predictions @tests/fixtures/claims/careful.json \
    @tests/fixtures/claims/careless.json --references @tests/fixtures/claims/references.json";
const NLI: &str = "--verifier @tests/fixtures/models/deberta-v3";

fn fixture(name: &str) -> Value {
    read_json(&repository("tests/fixtures/claims").join(name))
}

fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().unwrap().iter().map(|(key, value)| (key.as_str(), value))
}

#[track_caller]
fn assert_near(ours: &Value, expected: &Value, tolerance: f64, what: &str) {
    let is_near = match ours.as_f64().zip(expected.as_f64()) {
        Some((ours, expected)) => (ours - expected).abs() <= tolerance,
        None => ours == expected,
    };
    assert!(is_near, "{what}: {ours}, not {expected}");
}

/// `expected` holds scores by system and topic.
#[track_caller]
fn assert_scores(results: &Value, expected: &Value, tolerance: f64) {
    for (system, topics) in entries(expected) {
        for (topic, scores) in entries(topics) {
            for (name, score) in entries(scores) {
                let ours = &results["systems"][system]["topics"][topic][name];
                assert_near(ours, score, tolerance, &format!("{name} of {system} on {topic}"));
            }
        }
    }
}

/// The rows of `out/claims.jsonl` for one score.
fn claim_rows(sandbox: &Sandbox, score: &str) -> Vec<Value> {
    sandbox.read_rows("out/claims.jsonl").into_iter().filter(|row| row["score"] == score).collect()
}
