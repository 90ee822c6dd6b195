//! Recorded labels as the verifier, on cases small enough to work out by hand.

use serde_json::json;

use super::*;

const LINE: &str = "claims --predictions s.json --references r.json --labels";

/// The claims A, B and A again, of which the first A cites `v1` and the rest `v2`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let article = json!({"sentences": ["One.", "Two."], "claims": [["A"], ["B", "A"]], "citations": [["v1.mp4"], ["v2.mp4"]]});
    sandbox.write("s.json", &json!({"t": article, "unreferenced": article}).to_string());
    let facts = json!({"F": {"supporting_videos": ["v1"]}, "G": {"supporting_videos": ["v3"]}});
    let reference = json!({"article": "Text.", "videos": ["v1", "v2", "v3"], "claims_to_supporting_videos": facts});
    sandbox.write("r.json", &json!({"t": reference, "unwritten": reference}).to_string());
    sandbox
}

fn scores(results: &Value, prefix: &str) -> Value {
    ["precision", "recall", "f1"]
        .iter()
        .map(|end| results["systems"]["s"][format!("{prefix}_{end}")].clone())
        .collect()
}

#[test]
fn a_repeated_claim_counts_twice_for_information_and_once_for_citations() {
    let sandbox = sandbox();
    sandbox.write(
        "l.csv",
        "topic,system,claim,evidence,source,supported\nt,,A,,,yes\nt,,B,,,no\nt,s,F,prediction,,1\nt,s,G,prediction,,1\n\
         t,s,A,proxy,v1,true\nt,s,F,citing,v1,true\nt,s,G,citing,v3,true\n",
    );
    let results = sandbox.json(&format!("{LINE} l.csv"));
    assert_eq!(scores(&results, "info"), json!([2.0 / 3.0, 1.0, 0.8]));
    // B cites a source that attests nothing, and no sentence cites the source of G.
    assert_eq!(scores(&results, "cite"), json!([0.5, 0.5, 0.5]));
    assert_eq!(results["systems"]["s"]["missing_topics"], json!(["unwritten"]));
    assert!(warns(&results, "lack them: unreferenced.") && results["calibrated"].is_null());
    assert_eq!(scores(&sandbox.json(&format!("{LINE} l.csv --distinct-claims")), "info")[0], 0.5);

    for scale in [1, 10] {
        sandbox.write("w.csv", &format!("topic,claim,weight\nt,A,{scale}\nt,B,{}\n", 6 * scale));
        assert_eq!(
            scores(&sandbox.json(&format!("{LINE} l.csv --weights w.csv")), "info")[0],
            0.25
        );
    }
    for (rows, cause) in
        [("t,A,0\nt,B,0", "add up to 0"), ("t,A,-1", "line 2"), ("t,Z,1", "has this claim")]
    {
        sandbox.write("w.csv", &format!("topic,claim,weight\n{rows}\n"));
        sandbox.assert_refused(&format!("{LINE} l.csv --weights w.csv"), cause);
    }
}

#[test]
fn each_mean_has_the_count_of_its_own_topics() {
    let sandbox = Sandbox::new();
    let article =
        |cites: &[&str]| json!({"sentences": ["One."], "claims": [["A"]], "citations": [cites]});
    sandbox.write("s.json", &json!({"t": article(&["v1.mp4"]), "u": article(&[])}).to_string());
    let reference = |videos: &[&str]| json!({"article": "Text.", "videos": ["v1"], "claims_to_supporting_videos": {"F": {"supporting_videos": videos}}});
    sandbox.write("r.json", &json!({"t": reference(&["v1"]), "u": reference(&[])}).to_string());
    let line = format!("claims --predictions s.json --references r.json {NLI}");
    let counts = &sandbox.json(&line)["systems"]["s"]["counts"];
    assert_eq!((&counts["info_precision"], &counts["cite_f1"]), (&json!(2), &json!(1)));
    assert!(sandbox.run(&line).stdout.contains("n = 1"));
}

#[test]
fn a_blank_or_evenly_split_label_is_no_verdict() {
    let sandbox = sandbox();
    let write = |name: &str, b: Value| {
        let claims = json!({"One.": [{"claim": "A", "judgment": true}], "Two.": [{"claim": "B", "judgment": b}, {"claim": "A", "judgment": false}]});
        sandbox.write(name, &json!({"t": {"claims": claims}}).to_string());
    };
    write("s.blank.json", Value::Null);
    write("s.yes.json", json!(true));
    write("s.no.json", json!(false));
    let precision = |files: &str| {
        scores(&sandbox.json(&format!("{LINE} {files} --max-unscored 0.5")), "info")[0].clone()
    };
    assert_eq!([precision("s.blank.json"), precision("s.yes.json s.no.json")], [0.5, 0.5]);
    assert_eq!(precision("s.blank.json --unlabelled unsupported"), 1.0 / 3.0);
    assert_eq!(precision("s.blank.json s.yes.json"), 2.0 / 3.0);
    assert_eq!(sandbox.run(&format!("{LINE} s.blank.json")).code, 1);
    write("other.json", json!(true));
    sandbox.assert_refused(&format!("{LINE} other.json"), "no such system");
}

#[test]
fn a_source_supports_a_claim_by_any_of_its_channels() {
    let sandbox = sandbox();
    let row = |sentence: usize, id: &str, audio: Value, video: Value| json!({"topic": "t", "sentence": sentence, "video_id": id, "audio": audio, "video": video});
    let neither = json!([false, false]);
    let mut rows = vec![
        row(0, "v1", json!([true]), json!([false])),
        row(1, "v1", json!([true, false]), json!([false, true])),
        row(1, "v2", neither.clone(), neither.clone()),
    ];
    sandbox.write_rows("s.jsonl", &rows);
    let line = format!("{LINE} s.jsonl --against collection");
    let results = sandbox.json(&line);
    assert_eq!(
        [scores(&results, "info"), scores(&results, "cite")],
        [json!([1.0, null, null]), json!([0.5, null, null])]
    );
    sandbox.assert_refused(&format!("{LINE} s.jsonl"), "--against collection");

    rows.push(row(0, "v2", neither.clone(), neither));
    sandbox.write_rows("s.jsonl", &rows);
    sandbox.assert_refused(&line, "line 4: `audio` has 2 entries");
}
