//! `dikast tune` and `--adapter`. `scripts/fixtures/training.py` makes the expected values, with
//! PEFT and scikit-learn.

use serde_json::{Value, json};

use crate::support::*;

const LLAMA: &str = "--model @tests/fixtures/models/llama";
const ANSWERS: &str = "@examples/answers.jsonl";

fn cases() -> Vec<Value> {
    read_json(&fixtures().join("training/expected.json")).as_array().unwrap().clone()
}

fn training_rows(name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(fixtures().join(format!("training/{name}.jsonl"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().map_or_else(
        || vec![value.as_f64().unwrap()],
        |items| items.iter().flat_map(numbers).collect(),
    )
}

#[track_caller]
fn assert_close(ours: &[f64], theirs: &[f64], tolerance: f64, name: &str) {
    assert_eq!(ours.len(), theirs.len(), "{name}");
    assert!(
        ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() < tolerance),
        "{name}: {ours:?} against {theirs:?}"
    );
}

/// The chosen and the rejected response of each preference, as rows for `score reward`.
fn responses(preferences: &[Value]) -> Vec<Value> {
    let sides = |row: &Value| {
        ["chosen", "rejected"].map(|side| json!({"prompt": row["prompt"], "response": row[side]}))
    };
    preferences.iter().flat_map(sides).collect()
}

impl Sandbox {
    fn rewards(&self, rows: &[Value], flags: &str) -> Vec<f64> {
        self.write_rows("responses.jsonl", rows);
        let scored = self.run_on_cpu(&format!("score reward responses.jsonl {flags}")).rows();
        scored.iter().map(|row| row["score"].as_f64().unwrap()).collect()
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }
}

#[test]
fn pefts_adapters_give_pefts_scores() {
    let sandbox = Sandbox::offline();
    for case in cases() {
        let [name, model] = ["name", "model"].map(|key| case[key].as_str().unwrap());
        let flags =
            format!("--model @tests/fixtures/{model} --adapter @tests/fixtures/training/{name}");
        let ours = match case["rows"].as_str().unwrap() {
            "answers" => {
                sandbox.rewards(&training_rows("answers"), &format!("{flags} --implicit sum"))
            }
            "reward" => sandbox.rewards(&responses(&training_rows("reward")), &flags),
            _ => continue,
        };
        assert_close(&ours, &numbers(&case["read"]), 2e-4, name);
    }
}

#[test]
fn steps_follow_pytorchs_optimiser() {
    let sandbox = Sandbox::offline();
    for case in cases() {
        let [name, model, rows] = ["name", "model", "rows"].map(|key| case[key].as_str().unwrap());
        let media = if rows == "seen" { "--media @tests/fixtures/training" } else { "" };
        let report = sandbox.run_on_cpu(&format!(
            "tune lora @tests/fixtures/training/{rows}.jsonl --model @tests/fixtures/{model} --adapter @tests/fixtures/training/{name} {media} --out {name} \
             --epochs 3 --lr 0.01 --weight-decay 0.1 --dropout 0 --validation 0 --json"
        ));
        assert_close(&numbers(&report.document()["losses"]), &numbers(&case["losses"]), 1e-4, name);
    }
}

#[test]
fn a_resumed_run_equals_an_unbroken_one() {
    let sandbox = Sandbox::offline();
    let tune = |flags: &str| {
        sandbox.run_on_cpu(&format!("tune lora @tests/fixtures/training/reward.jsonl {LLAMA} --batch-size 1 --epochs 3 --lr 0.01 --json {flags}"))
    };
    let whole = tune("--out whole").document();
    assert_eq!((&whole["steps"], &whole["validation_rows"]), (&json!(6), &json!(1)));
    assert_eq!(tune("--out parts --stop-after 1").document()["finished"], false);
    assert_ne!(
        sandbox.bytes("parts/adapter_model.safetensors"),
        sandbox.bytes("whole/adapter_model.safetensors")
    );
    assert_eq!(tune("--out parts --stop-after 2 --threads 1").document()["steps"], 3);
    let resumed = tune("--out parts --recompute").document();
    assert_eq!(
        (&resumed["losses"], &resumed["validation"]),
        (&whole["losses"], &whole["validation"])
    );
    assert_eq!(
        sandbox.bytes("parts/adapter_model.safetensors"),
        sandbox.bytes("whole/adapter_model.safetensors")
    );

    tune("--out parts --rank 4").refused("another model, data or settings");
    assert_eq!(tune("--out parts --rank 4 --overwrite").document()["finished"], true);
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_checkpoint() {
    let sandbox = Sandbox::offline();
    // The warm-up's first step has a rate of 0, and its second ruins the weights.
    let run = sandbox.run_on_cpu(&format!(
        "tune lora @tests/fixtures/training/answers.jsonl {LLAMA} --out tuned --epochs 9 --warm-up 0.5 --lr 1e30 --checkpoint-every 1 --validation 0"
    ));
    assert_eq!(run.code, 1, "{}", run.stderr);
    assert!(
        run.stderr.contains("not a finite number") && run.stderr.contains("adapter of step 1"),
        "{}",
        run.stderr
    );
    let rows = training_rows("answers");
    assert_close(
        &sandbox.rewards(&rows, "--model tuned"),
        &sandbox.rewards(&rows, LLAMA),
        1e-5,
        "kept",
    );
}

#[test]
fn bad_rows_are_named_before_training() {
    let sandbox = Sandbox::offline();
    let tune = |flags: &str| {
        sandbox.run_on_cpu(&format!("tune lora rows.jsonl {LLAMA} --out tuned {flags}"))
    };
    let mut rows = training_rows("answers");
    rows.push(json!({"prompt": "Why?", "response": " "}));
    sandbox.write_rows("rows.jsonl", &rows);
    tune("").refused("rows.jsonl:4");
    assert!(!sandbox.path("tuned/adapter_model.safetensors").exists());
    let allowed = tune("--max-unscored 0.5");
    assert_eq!(allowed.code, 0, "{}", allowed.stderr);
    assert!(allowed.stderr.find("rows.jsonl:4").unwrap() < allowed.stderr.find("Step 1").unwrap());

    rows[3] = json!({"prompt": "Why?"});
    sandbox.write_rows("rows.jsonl", &rows);
    tune("--overwrite").refused("rows.jsonl, line 4");
    sandbox.write_rows("rows.jsonl", &rows[..3]);
    tune("--overwrite --targets query").refused("q_proj");
}

#[test]
fn a_family_trains_or_is_refused_before_any_work() {
    for (name, obstacle) in [
        ("models/qwen3_5", Some("gated delta layers")),
        ("models/qwen3-moe", Some("a mixture of experts")),
        ("models/gemma4-unified", Some("Gemma 4")),
        ("models/granite", None),
        ("models/ministral3", None),
        ("models/olmo3", None),
        ("quantised/awq", None),
    ] {
        let sandbox = Sandbox::offline();
        let model = format!("--model @tests/fixtures/{name}");
        let run = sandbox.run_on_cpu(&format!(
            "tune lora @tests/fixtures/training/answers.jsonl {model} --out tuned --epochs 4 --lr 1e-3 --validation 0"
        ));
        if let Some(obstacle) = obstacle {
            run.refused(&format!("adapters cannot be trained through {obstacle}"));
            assert!(!sandbox.path("tuned/adapter_model.safetensors").exists());
            continue;
        }
        assert_eq!(run.code, 0, "{}", run.stderr);
        let total =
            |flags: &str| sandbox.rewards(&training_rows("answers"), flags).iter().sum::<f64>();
        assert!(total("--model tuned") > total(&model) + 0.1, "{name}");
    }
}

#[test]
fn an_adapter_is_part_of_the_cache_key() {
    let sandbox = Sandbox::offline();
    let work = |flags: &str| {
        let document = sandbox
            .run_on_cpu(&format!(
                "score reward @tests/fixtures/training/answers.jsonl {LLAMA} --json {flags}"
            ))
            .document();
        (document["work"]["computed"].as_u64().unwrap(), document["rows"].clone())
    };
    sandbox.copy_model("../training/llama-answers", "scaled");
    sandbox.set_keys("scaled/adapter_config.json", &json!({"lora_alpha": 1}));
    let flags = ["", "--adapter @tests/fixtures/training/llama-answers", "--adapter scaled"];
    let (first, again) = (flags.map(work), flags.map(work));
    assert!(
        first
            .iter()
            .zip(&again)
            .all(|(first, again)| (first.0, again.0) == (3, 0) && first.1 == again.1)
    );
    assert!(first[0].1 != first[1].1 && first[1].1 != first[2].1);
}

#[test]
fn an_adapter_that_would_give_wrong_numbers_is_refused() {
    let sandbox = Sandbox::offline();
    let score = |flags: &str| {
        sandbox.run_on_cpu(&format!("score reward @tests/fixtures/training/answers.jsonl {flags}"))
    };
    score("--model @tests/fixtures/models/phi3 --adapter @tests/fixtures/training/llama-answers")
        .refused("_proj");
    sandbox.copy_model("../training/llama-answers", "dora");
    sandbox.set_keys("dora/adapter_config.json", &json!({"use_dora": true}));
    score(&format!("{LLAMA} --adapter dora")).refused("use_dora");
    score("--model @tests/fixtures/training/llama-answers").refused("does not name its model");
    sandbox
        .run_on_cpu(&format!("arena {ANSWERS} --judge longest --adapter dora --out run"))
        .refused("needs a model");
}

#[test]
fn every_command_takes_an_adapter() {
    let sandbox = Sandbox::offline();
    let adapter = "--adapter @tests/fixtures/training/llama-reward";
    let audit = sandbox.run_on_cpu(&format!(
        "audit @tests/fixtures/training/reward.jsonl {LLAMA} {LLAMA} --adapter none {adapter} --json"
    ));
    assert!(audit.document().to_string().contains("llama-reward"));
    let arena = format!(
        "arena {ANSWERS} --judge @tests/fixtures/models/llama {adapter} --features none --probes 0 --out run --json"
    );
    assert!(sandbox.run_on_cpu(&arena).document().to_string().contains("llama-reward"));

    let row = &training_rows("verify")[0];
    sandbox.write_rows("articles.jsonl", &[json!({"system": "s", "query_id": "t", "query": "t", "answer": row["claim"], "reference": row["evidence"]})]);
    let claims = |flags: &str| {
        sandbox
            .run_on_cpu(&format!(
                "claims --predictions articles.jsonl --verifier @tests/fixtures/models/llama --json {flags}"
            ))
            .document()
            .to_string()
    };
    assert!(
        claims("--adapter @tests/fixtures/training/llama-verify").contains("llama-verify")
            && !claims("").contains("llama-verify")
    );
}

#[test]
fn a_head_is_scikit_learns_and_works_as_a_model() {
    let (sandbox, expected) =
        (Sandbox::offline(), &read_json(&fixtures().join("training/head.json"))[0]);
    let rows = expected["rows"].as_array().unwrap();
    sandbox.write_rows("pairs.jsonl", rows);
    let fit = |flags: &str| {
        sandbox.run_on_cpu(&format!("tune head pairs.jsonl {LLAMA} --json {flags}")).document()
    };
    let report = fit(&format!("--out head --penalty {}", expected["penalty"]));
    assert_eq!(
        (&report["pairs"], &report["prompts"], &report["longest"]["value"]),
        (&json!(24), &json!(6), &json!(1.0))
    );
    assert_close(
        &sandbox.rewards(&responses(rows), "--model head"),
        &numbers(&expected["rewards"]),
        1e-3,
        "head",
    );
    assert_eq!(fit("--out chosen")["work"]["computed"], 0);

    let mut grounded = rows.clone();
    grounded[0]["passages"] = json!(["The canal opened in 1914."]);
    sandbox.write_rows("pairs.jsonl", &grounded);
    sandbox
        .run_on_cpu(&format!("tune head pairs.jsonl {LLAMA} --out chosen"))
        .refused("another model, data or settings");

    sandbox.write_rows("pairs.jsonl", &rows[..8]);
    sandbox
        .run_on_cpu(&format!("tune head pairs.jsonl {LLAMA} --out few"))
        .refused("3 prompts or more");
    sandbox
        .run_on_cpu(
            "score reward responses.jsonl --model @tests/fixtures/models/mistral --adapter head",
        )
        .refused("other weights");
}

#[test]
fn a_head_is_distilled_from_a_judges_verdicts() {
    let sandbox = Sandbox::offline();
    let arena = |flags: &str| {
        sandbox
            .run_on_cpu(&format!("arena {ANSWERS} --features none --probes 0 --json {flags}"))
            .document()
    };
    arena("--judge longest --out teacher");
    let tune =
        format!("tune head {ANSWERS} --verdicts teacher/verdicts.jsonl {LLAMA} --out head --json");
    let report = sandbox.run_on_cpu(&tune).document();
    assert_eq!((&report["prompts"], &report["tau_longest"]), (&json!(12), &json!(1.0)));
    assert_eq!(arena("--judge head --out student")["work"]["computed"], 0);
}
