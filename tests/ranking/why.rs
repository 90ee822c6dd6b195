//! Why a system wins, the label sheet, and training data from a run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::judges::MODELS;
use crate::support::*;

const SOUND: &str = "The mill was built in 1802 [1]. Its wheel is made of oak [1].";
/// Each system has one fault. A copied sentence needs no model, and a number that no passage has is
/// never supported.
const FAULTY: [(&str, &str); 6] = [
    ("wrongly_abstained", "The passages do not say how old it is."),
    (
        "wrong_language",
        "Die Mühle wurde vor langer Zeit gebaut und ihr Rad ist aus Eichenholz [1].",
    ),
    ("unsupported", "The mill was built in 1756 [1]. Its wheel is made of oak [1]."),
    ("incomplete", "The mill was built in 1802 [1]."),
    ("bad_citation", "The mill was built in 1802 [1]. Its wheel is made of oak [1] [9]."),
    ("other", SOUND),
];

/// `sound` beats each faulty system on 20 queries. The last of them cannot be answered.
fn planted() -> Sandbox {
    let sandbox = Sandbox::new();
    let (mut answers, mut votes) = (Vec::new(), Vec::new());
    for query in 0..20 {
        for (system, answer) in [("sound", SOUND)].iter().chain(&FAULTY) {
            answers.push(json!({
                "query_id": query, "language": "en", "query": "How old is the mill?", "system": system,
                "answer": answer, "answerable": query < 19, "reference": "Built in 1802, with a wheel made of oak.",
                "passages": ["The mill was built in 1802. Its wheel is made of oak."],
            }));
        }
        let vote = |(system, _): &(_, _)| json!({"query_id": query, "model_a": system, "model_b": "sound", "winner": "b", "judge": "owl"});
        votes.extend(FAULTY.iter().map(vote));
    }
    sandbox.write_rows("a.jsonl", &answers);
    sandbox.write_rows("v.jsonl", &votes);
    sandbox
}

#[test]
fn each_planted_fault_is_the_kind_of_its_systems_losses() {
    let sandbox = planted();
    let line = "arena a.jsonl --verdicts v.jsonl --bootstrap 100 --out run --features";
    let run =
        sandbox.json(&format!("{line} target_language,reference_recall,evidence_support {MODELS}"));
    for (kind, _) in FAULTY {
        let losses = &run["why"]["systems"][kind]["losses"];
        // To abstain on the last query is right, whatever the judge says.
        let expected = if kind == "wrongly_abstained" { 19 } else { 20 };
        assert_eq!(losses[kind], expected, "{kind}: {losses}");
        assert!(losses["off_topic"].is_null(), "no reranker ran, so this is not 0");
    }
    let rows = sandbox.read_rows("run/verdicts.jsonl");
    assert_eq!(rows.iter().filter(|row| row["loss"] == "incomplete").count(), 20);
    assert_eq!(run["recorded_by"], json!(["owl"]));

    let found = sandbox.json("compare run sound unsupported");
    assert_eq!(found["wins"], json!([20, 0]));
    assert_eq!(found["losses"], json!({"unsupported": {"unsupported": 20}}));
    let differences = items(&found["differences"]);
    assert!(differences.iter().any(|it| it["measure"].as_str().unwrap().contains("support")));
    assert_eq!(sandbox.json("compare run sound other")["differences"], json!([]));

    let details = sandbox.read_rows("run/details.jsonl");
    let own = details.iter().find(|row| row["system"] == "unsupported").unwrap();
    let sentences = items(&own["sentences"]).iter();
    let sentences = sentences.map(|it| json!([it["span"], it["supported"], it["evidence"]]));
    assert_eq!(
        Value::from_iter(sentences),
        json!([[[0, 31], false, [[0, [0, 27]]]], [[32, 61], true, [[0, [28, 53]]]]])
    );
    let unmeasured = sandbox.json(&format!("{line} none --overwrite"));
    let losses = &unmeasured["why"]["systems"]["unsupported"]["losses"];
    assert!(losses["other"] == 20 && losses["unsupported"].is_null());
}

#[test]
fn an_earlier_folders_examples_still_mark_their_sentences() {
    let sandbox = planted();
    let line =
        "arena a.jsonl --verdicts v.jsonl --bootstrap 0 --features focused_support --out run";
    sandbox.json(&format!("{line} {MODELS}"));
    let marks = || {
        let data = page_data(&sandbox.run("report run --out -").stdout);
        let cards = items(&data["queries"]).iter().flat_map(|it| items(&it[1]["texts"]["cards"]));
        let first = |card: &Value| {
            json!([card["sentences"][0]["span"], card["sentences"][0]["checks"][0]["p"]])
        };
        Vec::from_iter(cards.map(first))
    };
    let all = marks();
    std::fs::remove_file(sandbox.path("run/details.jsonl")).unwrap();
    let kept = Vec::from_iter(marks().into_iter().zip(all).filter(|(it, _)| !it[0].is_null()));
    assert_eq!(kept.len(), items(&read_json(&sandbox.path("run/examples.json"))).len());
    assert!(kept.len() >= 6 && kept.iter().all(|(kept, whole)| kept == whole));
}

#[test]
fn a_measures_mean_is_that_of_the_answers_and_equal_systems_differ_in_nothing() {
    let sandbox = graded_sandbox(3, 200);
    let run = sandbox.json(&format!("{BY_LENGTH} --out run"));
    let lengths = |system: &str| {
        let own = graded_answers(3, 200).into_iter().filter(|row| row["system"] == system);
        Vec::from_iter(own.map(|row| row["answer"].as_str().unwrap().len() as f64))
    };
    let leads = Vec::from_iter(lengths("s02").iter().zip(lengths("s00")).map(|(a, b)| a - b));
    let against = items(&run["why"]["differences"]).iter().find(|it| it["model_b"] == "s00");
    let found =
        [&run["why"]["systems"]["s01"]["measures"]["length"], &against.unwrap()["measures"][0]];
    for (found, values) in found.into_iter().zip([lengths("s01"), leads]) {
        let mean = values.iter().sum::<f64>() / 200.0;
        let error =
            (values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / 199.0 / 200.0).sqrt();
        assert!((number(&found["mean"]) - mean).abs() < 1e-9, "{found}");
        // Student's interval for 199 degrees of freedom.
        let width = (number(&found["high"]) - number(&found["low"])) / (2.0 * 1.972 * error);
        assert!((0.98..1.1).contains(&width), "{found}: {width}");
    }

    // Sixteen systems give the same answers to other queries, so any difference is chance.
    let mut answers = graded_answers(16, 60);
    let texts = Vec::from_iter(answers.iter().map(|row| row["answer"].clone()));
    for (at, row) in answers.iter_mut().enumerate() {
        row["answer"] = texts[(at * at * 31 + at * 7919) % 953].clone();
    }
    sandbox.write_rows("a.jsonl", &answers);
    let run = sandbox.json("arena a.jsonl --judge longest --features length,consensus,distinct_ratio --bootstrap 0 --out null");
    let pairs = items(&run["why"]["differences"]);
    assert_eq!(pairs.len(), 29);
    assert!(pairs.iter().filter(|it| it["measures"] != json!([])).count() <= 3, "{pairs:?}");
}

#[test]
fn a_lead_of_length_alone_is_said_beside_the_headline() {
    let sandbox = graded_sandbox(2, 60);
    let mut answers = graded_answers(2, 60);
    let mut votes = Vec::new();
    for (query, pair) in answers.chunks_mut(2).enumerate() {
        // The longer wins, and that is s01 on five queries of six.
        let longer = usize::from(query % 6 > 0);
        (pair[longer]["answer"], pair[1 - longer]["answer"]) =
            (json!("Long. ".repeat(30)), json!("No."));
        votes.push(json!({"query_id": query, "model_a": "s00", "model_b": "s01", "winner": (["a", "b"][longer])}));
    }
    sandbox.write_rows("a.jsonl", &answers);
    sandbox.write_rows("v.jsonl", &votes);
    let run =
        sandbox.json("arena a.jsonl --verdicts v.jsonl --features none --bootstrap 200 --out run");
    assert!(run["conclusion"].as_str().unwrap().contains("clearly ahead"));
    assert_eq!(run["head_to_head"][0]["wins"], json!([10, 50]));
    let page = sandbox.read("run/report.html");
    let header = page.split("</header>").next().unwrap();
    assert!(header.contains("s01 is not clearly ahead: it ranks 1 to 2"), "{}", run["caveats"]);
    assert!(header.contains("their judge was not tested"));
}

#[test]
fn a_sheet_spreads_over_the_queries_the_pairs_and_the_sides() {
    let sandbox = graded_sandbox(4, 50);
    sandbox.json(&format!("{BY_LENGTH} --out run"));
    let pairs = |flags: &str| {
        sandbox.json(&format!("label run --out sheet.html {flags}"));
        items(&page_data(&sandbox.read("sheet.html"))["pairs"]).to_vec()
    };
    let drawn = pairs("--pairs 120");
    let (mut queries, mut meetings, mut in_order) = (BTreeMap::new(), BTreeMap::new(), 0);
    for pair in &drawn {
        let systems = [0, 1].map(|side| pair["systems"][side].to_string());
        in_order += usize::from(systems[0] < systems[1]);
        let systems = BTreeSet::from(systems);
        queries
            .entry(pair["query_id"].to_string())
            .or_insert(BTreeSet::new())
            .insert(systems.clone());
        *meetings.entry(systems).or_insert(0) += 1;
    }
    assert_eq!(queries.values().map(BTreeSet::len).sum::<usize>(), 120, "a pair came twice");
    assert!(queries.len() == 50 && queries.values().all(|own| (2..=3).contains(&own.len())));
    assert!(meetings.len() == 6 && meetings.values().all(|count| (19..=21).contains(count)));
    assert!((40..=80).contains(&in_order) && !sandbox.read("sheet.html").contains("s01"));
    assert_eq!(pairs("--pairs 120"), drawn);
    assert_ne!(pairs("--pairs 120 --seed 1"), drawn);

    sandbox.write("dikast.toml", "pairs = 'sparse'\nout = 'run'\n");
    let all = sandbox.json("label run --systems s00,s03 --out sheet.html");
    assert!(all["pairs"] == 50 && warns(&all, "only 50 pairs"));
    sandbox.assert_refused("label run --systems s00,s9 --out sheet.html", "no system `s9`");
    sandbox.assert_refused("label run --systems s00 --out sheet.html", "two of them");
    sandbox.assert_refused("label run --out a.jsonl", "not a report");
    sandbox.json(&format!("{BY_LENGTH} --out run --no-text"));
    sandbox.assert_refused("label run --out sheet.html", "kept no text");
}

#[test]
fn two_peoples_files_give_the_kappa_of_a_textbook() {
    // Of 50 items, both choose A 20 times and B 15 times, and they split 5 and 10: kappa is 0.4.
    let sandbox = graded_sandbox(2, 50);
    for (name, chooses_a) in [("first", [0..25, 0..0]), ("second", [0..20, 25..35])] {
        let label = |query| {
            let winner =
                if chooses_a.iter().any(|range| range.contains(&query)) { "a" } else { "b" };
            json!({"query_id": query, "model_a": "s00", "model_b": "s01", "winner": winner})
        };
        sandbox.write_rows(&format!("{name}.jsonl"), &Vec::from_iter((0..50).map(label)));
    }
    let run =
        sandbox.json(&format!("{BY_LENGTH} --labels first.jsonl --labels second.jsonl --out run"));
    let agreement = &run["label_agreement"][0];
    assert_eq!(agreement["judges"], json!(["first", "second"]));
    assert_eq!(agreement["same_winner"], json!({"share": 0.7, "count": 50}));
    assert!((number(&agreement["kappa"]) - 0.4).abs() < 1e-12);
}

#[test]
fn training_data_has_the_best_answers_and_is_read_by_audit() {
    let (sandbox, mut answers) = (Sandbox::new(), graded_answers(10, 12));
    answers[..10].iter_mut().for_each(|row| row["answer"] = json!("All tie."));
    sandbox.write_rows("a.jsonl", &answers);
    sandbox.json(&format!("{BY_LENGTH} --out run --export best-of-n,dpo"));
    let [best, pairs] =
        ["best-of-n", "dpo"].map(|name| sandbox.read_rows(&format!("run/{name}.jsonl")));
    assert_eq!((best.len(), pairs.len()), (11, 11));
    let length = |text: &Value| text.as_str().unwrap().len();
    for (best, pair) in best.iter().zip(&pairs) {
        let query: usize = best["query_id"].as_str().unwrap().parse().unwrap();
        let own = &answers[10 * query..][..10];
        let longest = own.iter().map(|row| length(&row["answer"])).max().unwrap();
        assert_eq!(length(&best["completion"][0]["content"]), longest);
        assert_eq!(best["prompt"], json!([{"role": "user", "content": own[0]["query"]}]));
        assert!(
            pair["chosen"] == best["completion"]
                && length(&pair["rejected"][0]["content"]) < longest
        );
    }
    assert_eq!(sandbox.run("report run --format dpo").stdout, sandbox.read("run/dpo.jsonl"));
    let audit = sandbox.json("audit run/dpo.jsonl --model @tests/fixtures/models/llama-reward");
    assert_eq!((&audit["rows"], &audit["longest"]["overall"]["value"]), (&json!(11), &json!(1.0)));

    sandbox.json(&format!("{BY_LENGTH} --out run --no-text"));
    assert!(!sandbox.path("run/dpo.jsonl").exists());
    sandbox.assert_refused("report run --format best-of-n", "needs the answers' text");

    // With no scores, the best is the strongest on that query: here the one that beat all.
    let sandbox = planted();
    sandbox.json(
        "arena a.jsonl --verdicts v.jsonl --features none --bootstrap 0 --out run --export dpo",
    );
    let pairs = sandbox.read_rows("run/dpo.jsonl");
    let is_right =
        |row: &Value| row["chosen_system"] == "sound" && row["rejected_system"] != "other";
    assert!(pairs.len() == 20 && pairs.iter().all(is_right), "`other` has the same text");
}
