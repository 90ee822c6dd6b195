//! The arena with the `small` preset's own models.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::public_data::{LLMFAO, features_of, rows_of, sandbox_of};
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
    assert_eq!(order(&run)[..3], ["thorough", "concise", "embellisher"]);
    assert_eq!(order(&run)[5], "fabricator");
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
fn support_tells_supported_sentences_from_unsupported() {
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
    let rows = features_of("focused_support,evidence_support", &answers);
    let mean_auc = |feature: &str, languages: &[&str]| {
        let of_language = |language: &&str| {
            let scored =
                answers.iter().zip(&rows).filter(|(answer, _)| answer["language"] == *language);
            let labelled = |(answer, row): (&Value, &Value)| {
                (answer["supported"] == true, row[feature].as_f64().unwrap_or(0.0))
            };
            auc(&Vec::from_iter(scored.map(labelled)))
        };
        let aucs = Vec::from_iter(languages.iter().map(of_language));
        println!("{feature} on {languages:?}: {aucs:.3?}");
        aucs.iter().sum::<f64>() / aucs.len() as f64
    };
    assert!(mean_auc("focused_support", &languages) >= 0.70);
    // Its formula was chosen on the other three.
    assert!(mean_auc("evidence_support", &["de", "fr"]) >= 0.72);
}
