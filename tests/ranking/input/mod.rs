//! All that a user gave is read, or is named.

mod citations;
mod conversations;
mod files;
mod layouts;
mod preferences;

use serde_json::{Value, json};

use crate::support::*;

const PLAIN: &str =
    "--judge longest --features length --probes 0 --bootstrap 0 --overwrite --out run";
const LLAMA: &str = "@tests/fixtures/models/llama";
const REWARD: &str = "@tests/fixtures/models/llama-reward";

/// What a run keeps of the answers in `files`, and what it says.
#[track_caller]
fn read(sandbox: &Sandbox, files: &str) -> (Vec<Value>, String) {
    let output = sandbox.run(&format!("arena {files} {PLAIN}"));
    assert_eq!(output.code, 0, "{files}: {}", output.stderr);
    (sandbox.read_rows("run/texts.jsonl"), output.stderr)
}

fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

/// An answer to the one query of a test, with `more` fields.
fn answer(system: &str, text: impl Into<Value>, more: Value) -> Value {
    let mut row = json!({"query_id": "q", "query": "When did the mill open?", "system": system, "answer": text.into()});
    row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    row
}

/// The first prompt of a pairwise judge on the answers in `files`.
#[track_caller]
fn prompt(sandbox: &Sandbox, files: &str) -> String {
    let flags = format!("--judge {LLAMA} --features none --probes 0 --overwrite --out run");
    sandbox.json(&format!("arena {files} {flags}"));
    sandbox.json("show run")["prompts"][0]["text"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in: {text}"));
}
