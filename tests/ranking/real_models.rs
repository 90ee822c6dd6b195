//! The arena with the `small` preset's own models.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::public_data::{LLMFAO, feature_of, rows_of, sandbox_of};
use crate::support::*;

#[test]
#[ignore = "downloads models"]
fn the_sample_separates_good_systems_from_bad() {
    let run = Sandbox::new().json("arena @examples/answers.jsonl --preset small --out run");
    for good in ["thorough", "concise"] {
        for bad in ["fabricator", "off-topic", "evasive"] {
            assert!(
                number(&standing(&run, good)["low"]) > number(&standing(&run, bad)["high"]),
                "{good}, {bad}"
            );
        }
    }
    assert_eq!(run["judge"]["near_chance"], false);
    assert!(number(&run["judge"]["probes"]["off_topic"]["share"]) >= 0.9);
}

#[test]
#[ignore = "needs DIKAST_DATA; downloads models"]
fn the_probes_flag_a_tiny_chat_model_as_a_judge() {
    let (sandbox, mut rows) = (sandbox_of("llmfao"), rows_of("llmfao/results.jsonl"));
    let spread = |field: &str, count: usize| {
        let all =
            Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|row| row[field].to_string())));
        Vec::from_iter((0..count).map(|at| all[at * all.len() / count].clone()))
    };
    let (prompts, systems) = (spread("prompt", 5), spread("name", 4));
    rows.retain(|row| {
        prompts.contains(&row["prompt"].to_string()) && systems.contains(&row["name"].to_string())
    });
    sandbox.write_rows("results.jsonl", &rows);
    let run = sandbox.json(&format!("arena {LLMFAO} --judge HuggingFaceTB/SmolLM2-135M-Instruct --features none --budget 3 --probes 6 --out run"));
    println!("SmolLM2's probes: {}", run["judge"]["probes"]);
    assert_eq!(run["judge"]["near_chance"], true);
}

/// The chance that a supported sentence outscores an unsupported one.
pub fn auc(scored: &[(bool, f64)]) -> f64 {
    let side = |supported| {
        scored.iter().filter(move |(label, _)| *label == supported).map(|(_, score)| score)
    };
    let wins: Vec<_> = side(true)
        .flat_map(|a| side(false).map(move |b| f64::from(a > b) + f64::from(a == b) / 2.0))
        .collect();
    wins.iter().sum::<f64>() / wins.len() as f64
}

#[test]
#[ignore = "needs DIKAST_DATA; downloads models"]
fn focused_support_tells_supported_sentences_from_unsupported() {
    let languages = ["de", "en", "es", "fr", "hi"];
    let mut answers = Vec::new();
    for language in languages {
        for row in rows_of(&format!("memerag/{language}.jsonl")) {
            let decided = items(&row["answer"])
                .iter()
                .filter(|s| s["factuality"] != "Challenging to determine");
            answers.extend(decided.map(|sentence| {
                let supported = sentence["factuality"] == "Supported";
                json!({"language": language, "query": row["query"], "answer": sentence["sentence"], "passages": row["context"], "supported": supported})
            }));
        }
    }
    let scores = feature_of("focused_support", &answers);
    let of_language = |language: &str| {
        let in_language =
            answers.iter().zip(&scores).filter(|(answer, _)| answer["language"] == language);
        auc(&in_language
            .map(|(answer, score): (&Value, _)| (answer["supported"] == true, score.unwrap_or(0.0)))
            .collect::<Vec<_>>())
    };
    let aucs = languages.map(of_language);
    let mean = aucs.iter().sum::<f64>() / 5.0;
    println!("memerag {languages:?}: {aucs:.3?}, mean {mean:.3}");
    assert!(mean >= 0.70);
}
