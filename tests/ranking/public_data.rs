//! Checks against published boards and reference fits. They need the data sets in `DIKAST_DATA`.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

pub fn data(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("DIKAST_DATA").expect("DIKAST_DATA names the data folder"))
        .join(path)
}

/// A sandbox with a copy of the data set's files.
pub fn sandbox_of(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for file in std::fs::read_dir(data(name)).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), sandbox.path("").join(file.file_name())).unwrap();
    }
    sandbox
}

pub const LLMFAO: &str = "results.jsonl --queries prompts.jsonl --language en \
    --map query_id=prompt,system=name,answer=result";

/// AlpacaEval's preferences are held with a column for each system.
fn write_annotations(sandbox: &Sandbox) {
    let table = sandbox.read("preferences.csv");
    let mut lines = table.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = lines.next().unwrap();
    let mut rows = Vec::new();
    for cells in lines {
        rows.extend(header.iter().zip(&cells).skip(1).map(|(system, cell)| {
            json!({"query_id": cells[0], "generator_1": "text_davinci_003", "generator_2": system, "preference": cell})
        }));
    }
    sandbox.write_rows("annotations.jsonl", &rows);
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn rank_matches_every_reference_fit() {
    for (name, files, key) in [
        ("alpaca-eval", "annotations.jsonl", "preferences.csv"),
        ("crowdrag25", "ratings.jsonl responses.jsonl", "ratings.jsonl quality_overall_gold"),
        (
            "crowdrag25",
            "llm_ratings.jsonl responses.jsonl --where inference=combined",
            "llm_ratings.jsonl combined quality_overall",
        ),
        ("llmfao", "crowd-comparisons.csv --map query_id=prompt", "crowd-comparisons.csv"),
        (
            "llmfao",
            "gpt4-crowd-comparisons.csv --map query_id=prompt",
            "gpt4-crowd-comparisons.csv",
        ),
        ("rakuda", "reviews.jsonl", "reviews.jsonl"),
    ] {
        let sandbox = sandbox_of(name);
        if name == "alpaca-eval" {
            write_annotations(&sandbox);
        }
        let rank =
            |flags: &str| sandbox.json(&format!("rank {files} --prior 0 --max-unscored 1 {flags}"));
        let expected = &read_json(&data(name).join("expected-bt.json"))[key];
        let board = rank("");
        assert_eq!(board["verdicts"], expected["verdicts"]);
        assert_fit(&board, &expected["ties_half"]);
        assert_fit(&rank("--ties drop --bootstrap 0"), &expected["ties_dropped"]);
        if let Some(fit) = expected.get("ties_half_with_position") {
            let board = rank("--position --bootstrap 0");
            assert_fit(&board, &fit["coefficients"]);
            assert_fit(&board, &json!({"first_position": fit["first_position"]}));
        }
        let Some(intervals) = expected["query_bootstrap"]["ties_half_95"].as_object() else {
            assert!(warns(&board, "no finite fit") && board["systems"][0]["low"].is_null());
            continue;
        };
        // Ours are widened for few queries: by 16% for LLMFAO's 13.
        for (system, interval) in intervals {
            let ours = standing(&board, system);
            let ratio = (number(&ours["high"]) - number(&ours["low"]))
                / (number(&interval[1]) - number(&interval[0]));
            assert!((0.85..1.35).contains(&ratio), "{name} {system}: {ratio}");
        }
    }
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn the_forest_ranks_unseen_systems() {
    for (table, least) in [
        ("alpaca-eval/surrogate-table.csv", 0.68),
        ("llmfao/surrogate-table-crowd.csv", 0.55),
        ("llmfao/surrogate-table-gpt4.csv", 0.62),
    ] {
        let sandbox = Sandbox::new();
        std::fs::copy(data(table), sandbox.path("t.csv")).unwrap();
        let fit = sandbox.json("surrogate fit t.csv");
        println!(
            "{table}: {} held out, {} in sample, {} on noise",
            fit["tau_held_out"], fit["tau_in_sample"], fit["tau_noise"]
        );
        assert!(number(&fit["tau_held_out"]) >= least);
    }
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn the_forest_on_answers_beats_the_forest_on_systems() {
    let sandbox = sandbox_of("llmfao");
    for judge in ["crowd", "gpt4-crowd"] {
        let run = sandbox.json(&format!("arena {LLMFAO} --verdicts {judge}-comparisons.csv --features text --reference-system GPT~4 --out {judge}"));
        let [ours, per_system] =
            ["tau_held_out", "tau_per_system"].map(|key| number(&run["surrogate"][key]));
        println!("llmfao {judge}: tau {ours:.3} on answers, {per_system:.3} on systems");
        assert!(ours >= 0.68 && ours > per_system);
    }
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn answers_and_their_votes_are_joined_with_no_converter() {
    for (name, answers, votes, key) in [
        (
            "crowdrag25",
            "responses.jsonl retrieval.jsonl",
            "ratings.jsonl",
            "ratings.jsonl quality_overall_gold",
        ),
        ("llmfao", LLMFAO, "crowd-comparisons.csv", "crowd-comparisons.csv"),
        ("rakuda", "answers.jsonl questions.jsonl --language ja", "reviews.jsonl", "reviews.jsonl"),
    ] {
        let flags = "--features uncited --prior 0 --bootstrap 0 --out run";
        let run = sandbox_of(name).json(&format!("arena {answers} --verdicts {votes} {flags}"));
        assert_fit(&run, &read_json(&data(name).join("expected-bt.json"))[key]["ties_half"]);
    }
}

pub fn rows_of(path: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(data(path)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The `features` of each of `answers`, which need no `system` or `query_id`.
pub fn features_of(features: &str, answers: &[Value]) -> Vec<Value> {
    let mut rows = Vec::new();
    for (index, answer) in answers.iter().enumerate() {
        for system in ["measured", "other"] {
            let mut row = answer.clone();
            (row["query_id"], row["system"]) = (json!(format!("{index:05}")), json!(system));
            rows.push(row);
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write_rows("a.jsonl", &rows);
    sandbox.json(&format!("arena a.jsonl --judge longest --features {features} --out run"));
    sandbox.read_rows("run/features.jsonl").into_iter().step_by(2).collect()
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn the_language_of_wikipedia_passages_is_detected() {
    let mut answers = Vec::new();
    for language in "ar bn de en es fa fi fr hi id ja ko ru sw te yo zh".split(' ') {
        for row in rows_of(&format!("nomiracl/{language}.jsonl")) {
            let answer = |passage: &Value| json!({"language": language, "query": "?", "answer": passage["text"]});
            answers.extend(items(&row["passages"]).iter().map(answer));
        }
    }
    let right = features_of("target_language", &answers)
        .iter()
        .filter(|row| row["target_language"].as_f64().is_some_and(|p| p > 0.5))
        .count();
    println!("nomiracl: {right} of {} passages", answers.len());
    assert!(right as f64 >= 0.95 * answers.len() as f64);
}
