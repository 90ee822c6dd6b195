//! Faults that users have met in other judge runners, from the command to its output.

use serde_json::{Value, json};

use crate::support::*;

const REASONING: &str = "--reasoning --max-new-tokens 30";

/// A random model rambles until it is cut off. This turns its replies so far into `texts`, in turn.
fn dictate(sandbox: &Sandbox, texts: &[&str]) {
    let tokenizer =
        tokenizers::Tokenizer::from_file(repository("tests/fixtures/models/llama/tokenizer.json"))
            .unwrap();
    let rambling =
        "(SELECT key FROM results WHERE checksum NOT NULL AND length(value) != 32 LIMIT 1)";
    let (cache, update) = (
        sandbox.cache(),
        format!("UPDATE results SET checksum = NULL, value = ?1 WHERE key = {rambling}"),
    );
    for text in texts.iter().cycle() {
        let tokens = tokenizer.encode(format!("{text}<|eot_id|>"), false).unwrap();
        let bytes = Vec::from_iter(tokens.get_ids().iter().flat_map(|id| id.to_le_bytes()));
        if cache.execute(&update, [bytes]).unwrap() == 0 {
            return;
        }
    }
}

#[test]
fn one_reply_of_three_is_cut_off() {
    let sandbox = Sandbox::new();
    let rows = ["First?", "Second?", "Third?"]
        .map(|query| json!({"query": query, "answer_a": "Yes.", "answer_b": "No."}));
    let score = format!("score judge rows.jsonl --model @tests/fixtures/models/llama {REASONING}");
    for row in [&rows[0], &rows[2]] {
        sandbox.write_rows("rows.jsonl", [row]);
        sandbox.run(&score);
        dictate(&sandbox, &["[[A]]", "[[A]]? Final: [[B]]"]);
    }
    sandbox.write_rows("rows.jsonl", &rows);
    let out = &sandbox.json(&score)["rows"];
    assert!([0, 2].iter().all(|&at| [0.0, 1.0].contains(&number(&out[at]["p_a"]))), "{out}");
    assert_eq!(
        out[1],
        json!({"unscored": "the judge's reply was cut off; raise --max-new-tokens"})
    );
}

#[test]
fn a_judge_that_fails_on_one_systems_longest_answers_fails_the_run() {
    let sandbox = graded_sandbox(4, 6);
    let arena = format!(
        "arena a.jsonl --judge @tests/fixtures/models/llama {REASONING} --features none --probes 0 --out run"
    );
    sandbox.run(&arena);
    dictate(&sandbox, &["[[A]]", "[[B]]"]);
    let mut rows = graded_answers(4, 6);
    rows[7]["answer"] = json!("Very long. ".repeat(20));
    sandbox.write_rows("a.jsonl", &rows);
    let output = sandbox.run(&format!("{arena} --json"));
    assert!(
        output.code == 1 && output.stderr.contains("3 of 18 pairs with s03"),
        "{}",
        output.stderr
    );
    let run: Value = serde_json::from_str(&output.stdout).unwrap();
    let failure =
        items(&run["failures"]).iter().find(|failure| failure["system"] == "s03").unwrap();
    assert_eq!(
        (&failure["language"], &failure["items"], &run["verdicts"]),
        (&json!("de"), &json!(3), &json!(33))
    );
    sandbox.json(&format!("{arena} --max-unscored 0.2"));
}

#[test]
fn rewards_that_bf16_cannot_tell_apart_do_not_tie() {
    let (sandbox, model) = (Sandbox::new(), "--model @tests/fixtures/models/llama-reward");
    let rows = Vec::from_iter(
        (0..150).map(|n| json!({"prompt": "Is it?", "response": format!("It is {n}.")})),
    );
    sandbox.write_rows("rows.jsonl", &rows);
    let out = sandbox.json(&format!("score reward rows.jsonl {model}"));
    let mut scored =
        Vec::from_iter(items(&out["rows"]).iter().map(|row| number(&row["score"])).zip(&rows));
    scored.sort_by(|a, b| a.0.total_cmp(&b.0));
    let close = scored
        .array_windows()
        .filter(|[low, high]| half::bf16::from_f64(low.0) == half::bf16::from_f64(high.0));
    let pairs = close.map(|[low, high]| json!({"prompt": "Is it?", "chosen": high.1["response"], "rejected": low.1["response"]}));
    sandbox.write_rows("close.jsonl", &Vec::from_iter(pairs));
    sandbox.write("scores.csv", "chosen,rejected\n20.05,20.01\n");
    for audit in [format!("audit close.jsonl {model}"), "audit --scores scores.csv".into()] {
        let audit = sandbox.json(&audit);
        assert_eq!((&audit["accuracy"], &audit["ties"]), (&json!(1.0), &json!(0)));
    }
}

#[test]
fn show_prints_a_prompt_with_one_bos() {
    let sandbox = graded_sandbox(2, 1);
    sandbox.json(&format!("{BY_MODEL} --out run"));
    let prompt = &sandbox.json("show run")["prompts"][0];
    assert_eq!(prompt["text"].as_str().unwrap().matches("<|begin_of_text|>").count(), 1);
    assert_eq!(items(&prompt["tokens"]).iter().rposition(|token| token == 0), Some(0));
}
