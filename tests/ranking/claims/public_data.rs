//! The WikiVideo subset of the MiRAGE release, with its authors' and annotators' labels.

use std::collections::BTreeMap;

use serde_json::json;

use super::*;
use crate::public_data::data;

const SYSTEMS: [&str; 3] = ["llm_only", "cag_oracle", "cag_rag"];

fn wikivideo(path: &str) -> Value {
    read_json(&data("wikivideo").join(path))
}

/// Runs `claims` on all three systems. A `*` in a word of `flags` repeats it for each system.
fn claims(flags: &str) -> Value {
    let line = format!(
        "claims --predictions predictions/*.json --references references.json --bootstrap 0 --json {flags}"
    );
    let words = line.split(' ').flat_map(|word| {
        SYSTEMS
            .iter()
            .take(if word.contains('*') { 3 } else { 1 })
            .map(|system| word.replace('*', system))
    });
    let output =
        Sandbox::new().command("").args(words).current_dir(data("wikivideo")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn annotated(annotator: &str) -> Value {
    let [predicted, reference] =
        ["prediction", "reference"].map(|side| format!("human/claims/*.{side}.{annotator}.json"));
    claims(&format!("--labels {predicted} {reference} --unlabelled unsupported"))
}

fn grounded() -> Value {
    claims("--labels human/grounding/*.jsonl --against collection --distinct-claims")
}

/// `names` pairs our scores with those of `expected`, which has means and topics by system.
fn assert_reproduced(results: &Value, expected: &Value, names: &[(&str, &str)]) {
    for ((system, expected), (ours, theirs)) in
        entries(expected).flat_map(|entry| names.iter().map(move |pair| (entry, pair)))
    {
        let scores = &results["systems"][system];
        assert_near(&scores[ours], &expected["mean"][theirs], 1e-9, ours);
        for (topic, expected) in entries(&expected["topics"]) {
            assert_near(
                &scores["topics"][topic][ours],
                &expected[theirs],
                1e-9,
                &format!("{ours}, {system}, {topic}"),
            );
        }
    }
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn the_labels_give_the_human_info_f1_and_grounding() {
    for (annotator, expected) in entries(&wikivideo("expected/human_infof1.json")["values"]) {
        let results = annotated(annotator);
        assert_reproduced(
            &results,
            expected,
            &[("info_precision", "precision"), ("info_recall", "recall"), ("info_f1", "f1")],
        );
        assert_eq!(warns(&results, "count as unsupported: 40."), annotator == "annotator1");
    }
    let names = [
        ("info_precision", "info_precision_collection"),
        ("cite_precision", "cite_precision_collection"),
    ];
    assert_reproduced(&grounded(), &wikivideo("expected/human_grounding.json")["values"], &names);
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn rouge_equals_rouge_score() {
    let results = claims("--metrics rouge");
    for (system, topics) in entries(&wikivideo("expected/rouge.json")["values"]) {
        for (topic, expected) in entries(topics) {
            for (ours, theirs) in
                [("rouge1", "rouge1"), ("rouge2", "rouge2"), ("rouge_l", "rougeL")]
            {
                for (end, expected) in entries(&expected[theirs]) {
                    assert_near(
                        &results["systems"][system]["topics"][topic][format!("{ours}_{end}")],
                        expected,
                        1e-9,
                        topic,
                    );
                }
            }
        }
    }
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn agree_gives_all_the_papers_taus() {
    let (sandbox, key) = (Sandbox::new(), wikivideo("human/quality/key.json"));
    let ours = BTreeMap::from([
        ("annotator1", annotated("annotator1")),
        ("annotator2", annotated("annotator2")),
        ("grounding", grounded()),
    ]);
    let write = |file: &str, name: &str| {
        let (source, field) = name.split_once('.').unwrap_or((name, ""));
        let recorded = match source {
            _ if ours.contains_key(source) => ours[source]["systems"].clone(),
            "rater1" | "rater2" => wikivideo(&format!("human/quality/{source}.json")),
            _ => wikivideo(&format!("published/{source}.json")),
        };
        let mut rows = Vec::new();
        for (topic, slots) in entries(&key) {
            for (slot, system) in
                entries(slots).map(|(slot, system)| (slot, system.as_str().unwrap()))
            {
                let score = match source {
                    "grounding" => {
                        &recorded[system]["topics"][topic][field.trim_end_matches("_collection")]
                    }
                    "annotator1" | "annotator2" => {
                        &recorded[system]["topics"][topic][format!("info_{field}")]
                    }
                    "rater1" | "rater2" => &recorded[topic][format!("{slot}_likert")],
                    _ => &recorded[system][topic][field],
                };
                rows.push(json!({"topic": topic, "system": system, "score": score}));
            }
        }
        sandbox.write_rows(file, &rows);
    };
    let expected = wikivideo("expected/agreement.json");
    assert_eq!(items(&expected["rows"]).len(), 79);
    for row in items(&expected["rows"]) {
        ["x", "y"]
            .into_iter()
            .for_each(|side| write(&format!("{side}.jsonl"), row[side].as_str().unwrap()));
        let taus = sandbox.json("agree x.jsonl y.jsonl --bootstrap 0");
        for (ours, theirs) in [
            ("tau_per_topic", "mean_tau"),
            ("tau_within_system", "within_system_tau"),
            ("tau_pooled", "pooled_tau"),
        ] {
            assert_near(
                &taus[ours],
                &row[theirs],
                1e-9,
                &format!("{ours} of {} and {}", row["x"], row["y"]),
            );
        }
    }
}

/// A sandbox with these labelled claims as a system's, and their topics' `sentences` as references.
fn labelled_sandbox(claims: &[&Value], sentences: &Value) -> Sandbox {
    let (sandbox, mut articles, mut references) = (Sandbox::new(), json!({}), json!({}));
    for (topic, sentences) in entries(sentences) {
        let on_topic: Vec<_> =
            claims.iter().filter(|row| row["topic"] == topic).map(|row| &row["claim"]).collect();
        let text = items(sentences)
            .iter()
            .map(|sentence| sentence.as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ");
        articles[topic] = json!({"sentences": ["."], "claims": [on_topic]});
        references[topic] = json!({"article": text, "claims_to_supporting_videos": {}});
    }
    sandbox.write("s.json", &articles.to_string());
    sandbox.write("r.json", &references.to_string());
    let label = |row: &&Value| json!({"topic": row["topic"], "claim": row["claim"], "supported": row["supported"]});
    sandbox.write_rows("labels.jsonl", &claims.iter().map(label).collect::<Vec<_>>());
    sandbox
}

#[test]
#[ignore = "needs DIKAST_DATA; downloads models"]
fn mdeberta_matches_pytorch_and_separates_the_labelled_claims() {
    const LINE: &str = "claims --predictions s.json --references r.json";
    let expected = wikivideo("expected/nli_verifier.json");
    let all: Vec<_> = items(&expected["items"]).iter().collect();
    let results = labelled_sandbox(&all, &expected["sentences"])
        .json(&format!("{LINE} --calibrate labels.jsonl"));
    let fit = &results["calibration"]["fits"]["text"];
    assert!(number(&fit["auc"]["value"]) >= 0.85, "{fit}");

    // Reading whole articles is slow.
    let some: Vec<_> = all.into_iter().step_by(4).collect();
    let sandbox = labelled_sandbox(&some, &expected["sentences"]);
    sandbox.json(&format!("{LINE} --reading whole --out out"));
    let rows = claim_rows(&sandbox, "info_precision");
    for item in some {
        let is_it = |row: &&Value| row["topic"] == item["topic"] && row["claim"] == item["claim"];
        let row = rows.iter().find(is_it).unwrap();
        assert_near(&row["probability"], &item["p_whole"], 1e-3, &item.to_string());
    }
}
