//! The arena with tiny random models. Their scores mean nothing, so these tests check that the
//! right texts reach them, by asking `dikast score` the same questions.

use serde_json::{Value, json};

use crate::support::*;

pub const MODELS: &str = "--nli-model @tests/fixtures/models/deberta-v3 --reranker-model @tests/fixtures/models/bert \
    --fluency-model @tests/fixtures/models/llama --offline";
const PAIRWISE: &str = "arena a.jsonl --judge @tests/fixtures/models/llama --features none";

fn answers() -> Vec<Value> {
    let row = |query: usize, system, answer: &str, passages: [&str; 2]| json!({"query_id": query, "language": "en", "query": format!("When was mill {query} built?"), "system": system, "answer": answer, "passages": passages, "reference": "In 1802."});
    let (mill, owls) = ("The mill was built in 1802. It is red.", "Owls hunt at night.");
    let systems = |query| {
        [
            row(query, "good", "The mill was built in 1802 [1].", [mill, owls]),
            row(query, "moved", "It was built long ago, in 1802 [2].", [owls, mill]),
            row(query, "silent", "", [mill, owls]),
        ]
    };
    (0..2).flat_map(systems).collect()
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_rows("a.jsonl", &answers());
    sandbox
}

fn score(sandbox: &Sandbox, task: &str, model: &str, row: Value) -> Value {
    sandbox.write_rows("row.jsonl", [&row]);
    let output = sandbox
        .run(&format!("score {task} row.jsonl --model @tests/fixtures/models/{model} --no-cache"));
    serde_json::from_str(&output.stdout).unwrap()
}

#[track_caller]
fn assert_close(ours: &Value, theirs: &Value) {
    assert!((number(ours) - number(theirs)).abs() < 1e-4, "{ours}, not {theirs}");
}

#[test]
fn model_features_read_the_right_texts() {
    let sandbox = sandbox();
    let run = sandbox.json(&format!(
        "arena a.jsonl --preset small {MODELS} --rater-model @tests/fixtures/models/llama --judge grounding --out run"
    ));
    let [good, _, silent, ..] = &sandbox.read_rows("run/features.jsonl")[..] else {
        panic!("six rows")
    };
    let (query, claim, passage) = (
        "When was mill 0 built?",
        "The mill was built in 1802.",
        "The mill was built in 1802. It is red.",
    );
    let nli = |premise| {
        score(&sandbox, "nli", "deberta-v3", json!({"premise": premise, "hypothesis": claim}))
    };
    let rerank =
        |passage| score(&sandbox, "rerank", "bert", json!({"query": query, "passage": passage}));
    assert_close(&good["support_neutral"], &nli(passage)["neutral"]);
    assert_close(&good["focused_support"], &nli(claim)["entailment"]);
    assert_close(&good["reranker_score"], &rerank(passage)["score"]);
    assert_close(&good["answer_relevance"], &rerank(claim)["score"]);
    assert_close(
        &good["fluency"],
        &score(&sandbox, "fluency", "llama", json!({"text": claim}))["mean_log_prob"],
    );
    assert!(
        ["answer_overlap_score", "fluency_score"]
            .iter()
            .all(|name| (1.0..=5.0).contains(&number(&good[name])))
    );
    assert!(
        ["focused_support", "reranker_score", "fluency"].iter().all(|name| silent[name].is_null())
    );

    assert_eq!((order(&run)[2], &run["unscored"]), ("silent", &json!(0)));
    assert_eq!(sandbox.json("show run 0 good silent")["claims"][0]["premise"], claim);
    let manifest = read_json(&sandbox.path("run/manifest.json"));
    assert!(manifest["models"]["nli"]["weights"].is_string() && manifest["device"] == "cpu");
}

#[test]
fn a_rerun_is_free_and_an_edit_redoes_only_its_own_pairs() {
    let sandbox = sandbox();
    let arena = format!("{PAIRWISE} --probes 0 --out run");
    let plan = sandbox.json(&format!("{arena} --dry-run"));
    assert!(!sandbox.path("run").exists() && number(&plan["estimated_seconds"]) > 0.0);
    let first = sandbox.json(&arena);
    assert_eq!((&first["work"]["computed"], &plan["work"]["remaining"]), (&json!(12), &json!(12)));
    assert_eq!(first["work"]["tokens"], plan["work"]["tokens"]);

    let again = sandbox.json(&arena);
    assert_eq!(
        (&again["work"], &again["systems"]),
        (&json!({"computed": 0, "cached": 12, "tokens": 0}), &first["systems"])
    );
    sandbox.write("a.jsonl", &sandbox.read("a.jsonl").replacen("long ago", "years ago", 1));
    assert_eq!(sandbox.json(&format!("{arena} --dry-run"))["work"]["remaining"], 4);
    assert_eq!(sandbox.json(&arena)["work"]["computed"], 4);
}

#[test]
fn show_rebuilds_the_prompt_with_pooled_passages() {
    let sandbox = sandbox();
    let run = sandbox.json(&format!("{PAIRWISE} --rubric Prefer~dates --out run"));
    assert_eq!(run["judge"]["order_flips"]["count"], 6);
    let shown = sandbox.json("show run 1 good moved");
    let prompt = shown["prompts"][0]["text"].as_str().unwrap();
    assert!(prompt.contains("Prefer dates") && !items(&shown["prompts"][1]["tokens"]).is_empty());
    let row = json!({
        "query": "When was mill 1 built?",
        "answer_a": "The mill was built in 1802 [P2].",
        "answer_b": "It was built long ago, in 1802 [P2].",
        "passages": [{"id": "P1", "text": "Owls hunt at night."}, {"id": "P2", "text": "The mill was built in 1802. It is red."}],
    });
    assert!(["answer_a", "answer_b"].iter().all(|key| prompt.contains(row[key].as_str().unwrap())));
    assert_close(
        &shown["p_a"],
        &score(&sandbox, "judge --rubric Prefer~dates", "llama", row)["p_a"],
    );
    assert!(
        warns(&sandbox.json("show run 1"), "has 2 more")
            && warns(&sandbox.json("show run"), "5 more")
    );
    sandbox.assert_refused("show run 9 moved good", "no verdict");
}

#[test]
fn a_reward_model_scores_each_answer_once() {
    let sandbox = sandbox();
    let run = sandbox.json("arena a.jsonl --judge @tests/fixtures/models/llama-reward --features none --probes 0 --out run");
    assert_eq!((&run["judge"]["kind"], &run["work"]["computed"]), (&json!("reward"), &json!(6)));
    let (verdict, good) = (&sandbox.read_rows("run/verdicts.jsonl")[0], &answers()[0]);
    let row =
        json!({"prompt": good["query"], "response": good["answer"], "passages": good["passages"]});
    assert_close(&verdict["scores"][0], &score(&sandbox, "reward", "llama-reward", row)["score"]);
    let lead = number(&verdict["scores"][0]) - number(&verdict["scores"][1]);
    assert_close(&verdict["p_a"], &json!(1.0 / (1.0 + (-lead).exp())));
    sandbox.assert_refused(
        "arena a.jsonl --judge longest --rubric Be~kind --features none --out other",
        "only when the judge is a language model",
    );
}

#[test]
fn a_pointwise_judge_rates_each_answer_once() {
    let sandbox = sandbox();
    let pointwise = format!("{PAIRWISE} --pointwise --probes 0 --rubric Prefer~dates --out run");
    let run = sandbox.json(&pointwise);
    assert_eq!((&run["judge"]["kind"], &run["work"]["computed"]), (&json!("pointwise"), &json!(6)));
    let good = &answers()[0];
    let row =
        json!({"query": good["query"], "answer": good["answer"], "passages": good["passages"]});
    let rating = score(&sandbox, "rate --rubric Prefer~dates", "llama", row);
    assert_close(&sandbox.read_rows("run/verdicts.jsonl")[0]["scores"][0], &rating["score"]);
    assert_eq!(sandbox.json("verify run")["passed"], true);

    let next = sandbox.json("arena a.jsonl --probes 0 --since run --out next");
    assert_eq!((&next["systems"], &next["work"]["computed"]), (&run["systems"], &json!(0)));
    sandbox.assert_refused(&pointwise.replace(" --pointwise", ""), "differs in --pointwise");
    sandbox.assert_refused(&format!("{PAIRWISE} --pointwise --reasoning --out o"), "first token");
    sandbox.assert_refused("arena a.jsonl --judge longest --pointwise --out o", "language model");
}

#[test]
fn a_continued_run_keeps_its_judge_and_features() {
    let sandbox = sandbox();
    let arena = |flags: &str| sandbox.json(&format!("arena a.jsonl --probes 0 --offline {flags}"));
    let has = |run: &str, feature: &str| {
        sandbox.read_rows(&format!("{run}/features.jsonl"))[0].get(feature).is_some()
    };
    let models = MODELS.replace("--offline", "");
    let old = arena(&format!("{models} --judge grounding --out old"));
    for flags in ["--out old", "--preset small --since old --out next"] {
        let run = arena(flags);
        assert_eq!(
            (&run["judge"]["name"], &run["systems"]),
            (&json!("grounding"), &old["systems"])
        );
    }
    assert!(has("next", "focused_support") && !has("next", "evidence_support"));
    assert_eq!(
        arena("--since old --judge longest --features length --out named")["judge"]["name"],
        "longest"
    );
    assert_eq!(arena("--out named")["judge"]["name"], "longest");
    assert!(has("named", "length") && !has("named", "lines"));
    let new = arena(&format!("{models} --preset small --overwrite --out old"));
    assert!(new["judge"]["name"] == "evidence" && has("old", "evidence_support"));

    // Shards whose command named no judge, as an earlier release wrote them.
    arena(&format!("{models} --judge grounding --shard 0/1 --out shards"));
    let (file, named) = ("shards/shards/0-of-1.shard", r#""judge":["grounding"],"#);
    let bytes = std::fs::read(sandbox.path(file)).unwrap();
    let at = bytes.windows(named.len()).position(|window| window == named.as_bytes()).unwrap();
    sandbox.write(file, &[&bytes[..at], &bytes[at + named.len()..]].concat());
    assert_eq!(sandbox.json("merge shards --out merged")["systems"], old["systems"]);
    assert_eq!(arena("--shard 0/1 --out shards")["work"]["computed"], 0);
}

#[test]
fn cuts_and_failures_are_counted_by_system_and_language() {
    let sandbox = sandbox();
    let mut rows = answers();
    rows[1]["answer"] = json!("The mill is very old. ".repeat(3000));
    sandbox.write_rows("a.jsonl", &rows);
    let run = sandbox.json(&format!("{PAIRWISE} --probes 0 --out cut"));
    let cut = items(&run["cuts"]).iter().find(|cut| cut["system"] == "moved").unwrap();
    assert_eq!(
        (&cut["stage"], &cut["language"], &cut["items"]),
        (&json!("judge"), &json!("en"), &json!(2))
    );

    let mut rows = answers();
    rows[3..].iter_mut().for_each(|row| row["passages"] = json!([]));
    sandbox.write_rows("a.jsonl", &rows);
    let output = sandbox.run(&format!(
        "arena a.jsonl --judge grounding --features none {MODELS} --out failed --json"
    ));
    let run: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((output.code, &run["verdicts"], &run["unscored"]), (1, &json!(3), &json!(3)));
    assert!(run["failures"][0]["reason"].as_str().unwrap().contains("no passages"));
    assert_eq!(sandbox.read_rows("failed/unscored.jsonl").len(), 3);
}

#[test]
fn earlier_pairs_are_kept_however_the_judge_is_spelt_but_not_under_another_rubric() {
    let sandbox = graded_sandbox(3, 2);
    let arena = |flags: &str| {
        sandbox.json(&format!(
            "arena a.jsonl --features none --probes 0 --judge @tests/fixtures/models/{flags}"
        ))
    };
    assert!(warns(&arena("llama --out old"), "was not tested"));
    assert_eq!(arena("llama/ --out new --since old")["schedule"]["kept"], 6);
    let other = arena("llama --rubric Brevity --budget 2 --out other --since old");
    assert!(other["verdicts"] == 2 && warns(&other, "No pair is kept from old"));
}

#[test]
fn one_word_answers_still_probe_the_judge() {
    let sandbox = Sandbox::new();
    let row = |n: usize| serde_json::json!({"query_id": n / 2, "query": format!("Where is {}?", n / 2), "system": n % 2, "answer": format!("Town{n}")});
    sandbox.write_rows("a.jsonl", &(0..16).map(row).collect::<Vec<_>>());
    let run = sandbox
        .json("arena a.jsonl --features none --judge @tests/fixtures/models/llama --out run");
    assert_eq!(run["judge"]["all_probes"]["count"], 8);
}
