//! Files as users save them, mistakes in them, and the output folder.

use std::fs;

use serde_json::json;

use super::*;

const REFERENCES: &str = "--references @tests/fixtures/claims/references.json";

#[test]
fn encoding_layout_and_order_change_nothing() {
    let sandbox = Sandbox::new();
    let line = format!("claims --predictions careful.json {REFERENCES} {NLI}");
    sandbox.write("careful.json", &fixture("careful.json").to_string());
    let expected = sandbox.json(&line)["systems"].clone();

    let mut reversed: Vec<_> =
        fixture("careful.json").as_object().unwrap().clone().into_iter().collect();
    reversed.reverse();
    let text = format!("\u{feff}{:#}", Value::Object(reversed.into_iter().collect()));
    let text = text.replace('\n', "\r\n").replace("\"sentences\"", "\"Sentences\"");
    for bytes in
        [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        fs::write(sandbox.path("careful.json"), bytes).unwrap();
        assert_eq!(sandbox.json(&line)["systems"], expected);
    }
}

#[test]
fn mistakes_are_refused_before_any_model_is_looked_for() {
    let sandbox = Sandbox::new();
    let line =
        format!("claims --predictions s.json {REFERENCES} --verifier no/such-model --offline");
    for (text, cause) in [
        (
            r#"{"Fire": {"sentences": ["A.", "B."], "claims": [["a"]]}}"#,
            "topic `Fire`: `claims` has 1 entries",
        ),
        (r#"{"Fire": {"sentences": ["A."], "citations": [[], []]}}"#, "`citations` has 2 entries"),
        (r#"{"Fire": {"sentences": ["A."], "claims": ["a"]}}"#, "a list for each sentence"),
        (
            r#"{"Fire": {"sentences": ["A."], "claims": [[{"claim": "a", "weight": -1}]]}}"#,
            "a weight must be",
        ),
        (
            r#"{"Fire": {"sentences": ["A."], "claims": [[{"claim": "a", "weight": 0}]]}}"#,
            "add up to 0",
        ),
        (r#"{"Fire": {"prediction": null}}"#, "field `prediction` is empty"),
        (
            "{\"Fire\": {\"prediction\": \"\"},\n\"Fire\": {}}",
            "line 2: the topic `Fire` appears twice",
        ),
        ("{\n\"Fire\": {\"prediction\": \"\",}\n}", "line 2: bad JSON"),
        (r#"{"Fire": "A fire."}"#, "`Fire` holds no object"),
        (r#"{"Flood": {"prediction": "A."}}"#, "none of the topics of system `s`"),
        ("{}", "no topics"),
    ] {
        sandbox.write("s.json", text);
        sandbox.assert_refused(&line, cause);
    }
    sandbox.write("s.json", r#"{"Fire": {"prediction": "A fire."}}"#);
    sandbox.write("s.txt", &sandbox.read("s.json"));
    for (flags, cause) in [
        ("--against collection", "--media"),
        ("--against collection --media .", "news, radio"),
        ("--media nowhere", "nowhere"),
        ("--predictions s.txt", "two articles"),
        ("--writer other", "none of the chosen metrics uses --writer"),
        ("--metrics info,bertscore --bertscore-model other", "--bertscore-layer"),
    ] {
        sandbox.assert_refused(&format!("{line} {flags}"), cause);
    }
    sandbox.assert_refused("claims --predictions s.json", "there is no reference");
    let reranker = "--verifier @tests/fixtures/models/bert";
    sandbox.assert_refused(
        &format!("claims --predictions s.json {REFERENCES} {reranker}"),
        "NLI needs",
    );
}

#[test]
fn a_bare_prediction_is_split_and_its_marks_are_citations() {
    let sandbox = Sandbox::new();
    sandbox.write("s.json", r#"{"t": {"prediction": "The mill burned [news]. It rained [7]."}}"#);
    let sources = json!({"news": {"text": "A fire."}});
    sandbox.write(
        "r.json",
        &json!({"t": {"article": "It burned. All were safe.", "sources": sources}}).to_string(),
    );
    let results = sandbox.json(&format!(
        "claims --predictions s.json --references r.json {NLI} --threshold 0 --out out"
    ));
    let claims: Vec<_> = claim_rows(&sandbox, "cite_precision")
        .iter()
        .map(|row| json!([row["claim"], row["source"]]))
        .collect();
    assert_eq!(claims, [json!(["The mill burned.", "news"]), json!(["It rained.", null])]);
    assert!(warns(&results, "match no source, and so support nothing: 7"));
    assert_eq!(results["systems"]["s"]["reference_claims"], json!({"sentence": 2}));
    assert_eq!(results["systems"]["s"]["cite_recall"], 1.0);
}

#[test]
fn rouge_never_erases_a_script_in_silence() {
    let sandbox = Sandbox::new();
    let answer = json!({"query_id": 1, "query": "?", "system": "s", "answer": "Река течёт", "reference": "Река течёт на север"});
    sandbox.write_rows("a.jsonl", [&answer]);
    let line = "claims --predictions a.jsonl --metrics rouge";
    let ascii = sandbox.run(line);
    assert!(ascii.code == 1 && ascii.stdout.contains("--rouge-words unicode"), "{}", ascii.stdout);
    let scores = &sandbox.json(&format!("{line} --rouge-words unicode"))["systems"]["s"];
    assert_eq!(
        [&scores["rouge1_precision"], &scores["rouge2_recall"], &scores["rouge_l_recall"]],
        [1.0, 1.0 / 3.0, 0.5]
    );
}

#[test]
fn the_folder_feeds_agree_and_is_not_replaced_by_other_results() {
    let sandbox = Sandbox::new();
    let line = format!("{INPUTS} --metrics rouge --out out");
    let printed = sandbox.json(&line);
    assert_eq!(read_json(&sandbox.path("out/results.json")), printed);
    assert_eq!(json!([printed["format"], printed["format_version"]]), json!(["dikast-claims", 1]));
    let agreement = sandbox.json(
        "agree out/scores.jsonl out/scores.jsonl --column rouge1_f1 --human-column rouge1_f1",
    );
    assert_eq!(json!([agreement["tau_pooled"], agreement["pairs"]]), json!([1.0, 6]));

    sandbox.json(&line);
    sandbox.assert_refused(&format!("{line} --rouge-words unicode"), "--overwrite");
    sandbox.json(&format!("{line} --rouge-words unicode --overwrite"));
}
