//! `dikast generate`.

use serde_json::{Value, json};

use crate::support::*;

const QUERIES: &str =
    "@examples/answers.jsonl --model @tests/fixtures/models/llama --max-new-tokens 6";

#[test]
fn generated_answers_go_to_tuning_and_to_an_arena() {
    let sandbox = Sandbox::offline();
    let generate = |flags: &str| sandbox.run_on_cpu(&format!("generate answers {QUERIES} {flags}"));
    let plain = generate("--system plain").rows();
    assert_eq!(
        (plain.len(), &plain[0]["query_id"], &plain[0]["language"]),
        (12, &json!("en-1"), &json!("en"))
    );
    assert_eq!(plain[0]["passages"].as_array().unwrap().len(), 3);

    let training: Vec<Value> = plain
        .iter()
        .cloned()
        .map(|mut row| {
            row["answer"] = "river river river".into();
            row
        })
        .collect();
    sandbox.write_rows("training.jsonl", &training);
    let report = sandbox
        .run_on_cpu(
            "tune lora training.jsonl --model @tests/fixtures/models/llama --out tuned --epochs 20 --lr 0.02 --json",
        )
        .document();
    let [before, after] = [0, 20].map(|at| report["validation"][at]["loss"].as_f64().unwrap());
    assert!(after < before / 2.0, "{before} to {after}");
    let tuned = generate("--system tuned --adapter tuned").rows();
    assert!(
        tuned.iter().all(|row| row["answer"].as_str().unwrap().starts_with("river")),
        "{tuned:?}"
    );

    sandbox.write_rows("both.jsonl", &[plain, tuned].concat());
    let board = sandbox
        .run_on_cpu("arena both.jsonl --judge longest --features none --probes 0 --out run --json")
        .document()
        .to_string();
    assert!(board.contains("\"plain\"") && board.contains("\"tuned\""));
}

#[test]
fn a_file_is_not_replaced_unasked() {
    let sandbox = Sandbox::offline();
    sandbox.write("answers.jsonl", "precious");
    sandbox
        .run_on_cpu(&format!("generate answers {QUERIES} --out answers.jsonl"))
        .refused("--overwrite");
    assert_eq!(std::fs::read_to_string(sandbox.path("answers.jsonl")).unwrap(), "precious");
}

#[test]
fn a_teachers_bad_answers_are_counted_and_never_written() {
    let sandbox = Sandbox::offline();
    let run = sandbox
        .run_on_cpu(&format!("generate training-data {QUERIES} --out training.jsonl --json"));
    let tally: Value = serde_json::from_str(&run.stdout).unwrap();
    let dropped: u64 =
        tally["dropped"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
    assert_eq!((run.code, dropped, &tally["written"]), (1, 12, &json!(0)));
    assert!(!sandbox.path("training.jsonl").exists());
}
