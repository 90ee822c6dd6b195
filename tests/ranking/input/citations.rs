//! Citations in any style, and their counts.

use super::*;

fn cited(system: &str, text: &str) -> Value {
    answer(
        system,
        text,
        json!({"passages": ["It opened in 1802.", "It is of stone.", "Owls nest there."]}),
    )
}

#[test]
fn the_style_of_the_citations_changes_no_score() {
    let sandbox = Sandbox::new();
    let models = "--nli-model @tests/fixtures/models/deberta-v3 --reranker-model @tests/fixtures/models/bert";
    let features = "--features text,focused_support,support_entailment,answer_relevance";
    let scores = |[one, two]: [&str; 2], flags: &str| {
        let text = format!("It opened in 1802{one}. It is a stone mill{two}.");
        sandbox.write_rows("a.jsonl", &[cited("ours", &text), cited("theirs", "Owls [3].")]);
        let line = format!(
            "arena a.jsonl --judge {LLAMA} {models} {features} --probes 0 --overwrite --out run {flags}"
        );
        let run = sandbox.json(&line);
        assert_eq!(
            run["citations"]["ours"],
            json!({"read": 3, "not_understood": 0, "unmatched": 0})
        );
        ["texts", "features", "verdicts"].map(|name| sandbox.read(&format!("run/{name}.jsonl")))
    };
    let expected = scores([" [1]", " [1, 2]"], "");
    for (marks, flags) in [
        (["[^1]", "【1，2】"], ""),
        ([" (Source: 1)", " [1-2]"], ""),
        ([" [0]", " [0, 1]"], ""),
        ([" @@1@@", " @@1,2@@"], "--citation-pattern @@([0-9,]+)@@"),
    ] {
        assert_eq!(scores(marks, &flags.replacen("@@(", "[@]@(", 1)), expected, "{marks:?}");
    }
}

#[test]
fn a_run_counts_what_it_read_and_what_it_could_not() {
    let sandbox = Sandbox::new();
    let odd = "It opened {{1}}, of stone ⟦2⟧ [1][9].";
    sandbox.write_rows("a.jsonl", &[cited("odd", odd), cited("plain", "It opened [1, 3].")]);
    let run = sandbox.json(&format!("arena a.jsonl {PLAIN}"));
    assert_eq!(run["citations"]["odd"], json!({"read": 1, "not_understood": 2, "unmatched": 1}));
    assert!(warns(&run, "were not understood: odd 2; the first is in a.jsonl, line 1"));
    assert!(warns(&run, "match no passage: odd 1"));
    for (flags, cause) in [
        (r"--citation-pattern %(\d)", "no answer that has passages holds such a mark"),
        (r"--citation-pattern \d", "it needs a group"),
        ("--citations-from nobody=0", "no such answer has passages"),
    ] {
        sandbox.assert_refused(&format!("arena a.jsonl {PLAIN} {flags}"), cause);
    }
}

#[test]
fn a_number_may_be_a_position_among_the_passages() {
    let sandbox = Sandbox::new();
    let named = json!({"passages": ["1802.", "Stone."], "docs": ["d7", "d9"]});
    let rows = [answer("by-id", "Yes [d9].", named.clone()), answer("by-place", "Yes [2].", named)];
    sandbox.write_rows("a.jsonl", &rows);
    let (rows, said) = read(&sandbox, "a.jsonl --map passage_ids=docs");
    assert_eq!(column(&rows, "answer"), json!(["Yes [d9].", "Yes [d9]."]));
    assert_holds(&said, &["counting from 1, and are read so: by-place"]);

    // Nothing in these answers shows that one system counts from 0.
    sandbox.write_rows("a.jsonl", &[cited("x", "Yes [1] [3]."), cited("y", "Yes [1].")]);
    let (rows, said) = read(&sandbox, "a.jsonl --citations-from x=0");
    assert_eq!(column(&rows, "answer"), json!(["Yes [2] [4].", "Yes [1]."]));
    assert_holds(&said, &["match no passage: x 1"]);
}

#[test]
fn pooling_follows_a_citation_of_any_style() {
    let sandbox = Sandbox::new();
    let row = |system, passage| answer(system, "So [doc 1].", json!({"passages": [passage]}));
    sandbox.write_rows("a.jsonl", &[row("a", "Stone."), row("b", "Owls.")]);
    let shown = prompt(&sandbox, "a.jsonl");
    assert_holds(
        &shown,
        &["[P1] Owls.\n[P2] Stone.", "<answer_A>\nSo [P2].", "<answer_B>\nSo [P1]."],
    );
}

#[test]
fn claims_check_a_range_and_pay_for_an_invented_id() {
    let sandbox = Sandbox::new();
    let rows = [("honest", "[1]"), ("inventor", "[1][8][9]"), ("range", "[1–3]")];
    sandbox.write_rows(
        "a.jsonl",
        &rows.map(|(system, marks)| cited(system, &format!("It opened {marks}."))),
    );
    let flags = "--metrics cite,alce --against collection --threshold 0 --out claims";
    let verifier = "--verifier @tests/fixtures/models/deberta-v3";
    let results = sandbox.json(&format!("claims --predictions a.jsonl {flags} {verifier}"));
    let precision = |system: &str| number(&results["systems"][system]["alce_citation_precision"]);
    assert_eq!([precision("honest"), precision("inventor")], [1.0, 0.0]);
    assert_eq!(results["citations"]["inventor"]["unmatched"], 2);
    let claims = sandbox.read_rows("claims/claims.jsonl");
    let mut claims = claims.iter().filter(|row| row["score"] == "cite_precision");
    assert!(claims.clone().all(|row| row["claim"] == "It opened."));
    assert_eq!(
        column(items(&claims.next_back().unwrap()["checks"]), "source"),
        json!(["1", "2", "3"])
    );
}
