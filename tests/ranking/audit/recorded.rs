//! Audits of recorded scores. `scripts/fixtures/audit.py` makes the expected values.

use serde_json::{Value, json};

use crate::support::*;

fn fixture() -> Value {
    read_json(&repository("tests/fixtures/audit/expected.json"))
}

/// Two models' scores in seven languages.
fn scores() -> Vec<Value> {
    let (fixture, mut rows) = (fixture(), Vec::new());
    for (model, languages) in fixture["margins"].as_object().unwrap() {
        for (language, subsets) in languages.as_object().unwrap() {
            for (subset, margins) in items(&fixture["subsets"]).iter().zip(items(subsets)) {
                rows.extend(items(margins).iter().enumerate().map(|(id, margin)| {
                    json!({"model": model, "language": language, "subset": subset, "id": id, "chosen": margin, "rejected": 0})
                }));
            }
        }
    }
    rows
}

fn sandbox_with(rows: &[Value]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_rows("s.jsonl", rows);
    sandbox
}

#[test]
fn the_papers_analyses_match_numpy_and_scikit_learn() {
    let audit = sandbox_with(&scores()).json("audit --scores s.jsonl");
    assert_eq!((&audit["benchmark"], &audit["model"]), (&json!("m-rewardbench"), &json!("strong")));
    for (pointer, expected) in fixture()["figures"].as_object().unwrap() {
        let ours = audit.pointer(pointer).unwrap_or_else(|| panic!("no {pointer}"));
        assert!(
            (number(ours) - number(expected)).abs() < 1e-9,
            "{pointer}: {ours}, not {expected}"
        );
    }
    let overall = &audit["intervals"]["overall"];
    assert!(number(&overall["low"]) < number(&audit["overall"]));
    assert!(number(&overall["high"]) > number(&audit["overall"]));
    assert!(warns(&audit, "does not place tam_Taml"));
}

#[test]
fn the_order_of_rows_changes_nothing() {
    let mut rows = scores();
    let forwards = sandbox_with(&rows).json("audit --scores s.jsonl --bootstrap 50");
    rows.reverse();
    let backwards = sandbox_with(&rows).json("audit --scores s.jsonl --bootstrap 50");
    assert_eq!(forwards["models"], backwards["models"]);
}

#[test]
fn a_saved_audit_reads_back_and_is_not_overwritten_unasked() {
    let sandbox = sandbox_with(&scores());
    let first = sandbox.json("audit --scores s.jsonl --bootstrap 50 --out out");
    assert_eq!(read_json(&sandbox.path("out/audit.json")), first);
    assert_eq!(
        sandbox.json("audit --scores out/scores.jsonl --bootstrap 50")["models"],
        first["models"]
    );
    let german = read_json(&sandbox.path("out/upstream/deu_Latn/local/strong-deu_Latn.json"));
    assert_eq!(german["accuracy"], first["languages"]["deu_Latn"]["accuracy"]);
    let english = sandbox.json("audit --scores out/upstream/eval-set-scores/local/strong.json");
    assert_eq!(english["overall"], first["languages"]["eng_Latn"]["overall"]);
    assert!(sandbox.read("out/report.html").contains("heb_Hebr"));

    sandbox.write_rows("other.jsonl", &scores()[..20]);
    sandbox.assert_refused("audit --scores other.jsonl --out out", "holds other results");
    sandbox
        .assert_refused("audit --scores out/scores.jsonl --out out --overwrite", "its own input");
    assert_eq!(sandbox.json("audit --scores other.jsonl --out out --overwrite")["rows"], 20);
}

#[test]
fn two_translations_are_compared_on_shared_ids() {
    let row = |id: usize, right: bool| json!({"id": id, "language": "he", "chosen": u8::from(right), "rejected": 0.5});
    let sandbox = sandbox_with(&(0..10).map(|id| row(id, id < 8)).collect::<Vec<_>>());
    sandbox.write_rows("old.jsonl", &(0..5).map(|id| row(id, id < 3)).collect::<Vec<_>>());
    let audit = sandbox.json("audit --scores s.jsonl --other-translation old.jsonl");
    assert!((number(&audit["other_translation"]["languages"]["he"]["value"]) - 0.4).abs() < 1e-12);
}

#[test]
fn ties_missing_verdicts_and_failures_are_counted_apart() {
    let sandbox = sandbox_with(&[
        json!({"original": "chosen", "swapped": "chosen"}),
        json!({"original": "chosen", "swapped": "tie"}),
        json!({"original": "chosen", "swapped": null}),
        json!({"unscored": "too long"}),
    ]);
    for (rule, accuracy, unscored) in
        [("skip", 0.75, 2), ("half", 0.75, 1), ("wrong", 2.0 / 3.0, 1)]
    {
        let audit =
            sandbox.json(&format!("audit --scores s.jsonl --max-unscored 1 --unparsed {rule}"));
        assert!((number(&audit["accuracy"]) - accuracy).abs() < 1e-12, "{rule}");
        assert_eq!(
            json!([audit["ties"], audit["unparsed"], audit["unscored"]]),
            json!([1, 1, unscored])
        );
    }
    let strict = sandbox.run("audit --scores s.jsonl");
    assert!(strict.code == 1 && strict.stderr.contains("2 of 4 rows went unscored"));
}

#[test]
fn a_model_that_only_likes_length_is_named() {
    let sandbox = Sandbox::new();
    let (mut texts, mut scores) = (Vec::new(), Vec::new());
    for (language, id) in
        ["he", "ko"].into_iter().flat_map(|code| (0..60).map(move |id| (code, id)))
    {
        let longer = id % 4 > 0;
        let chosen = if longer { "a long answer" } else { "a" };
        texts.push(json!({"id": id, "language": language, "prompt": "?", "chosen": chosen, "rejected": "short"}));
        scores.push(json!({"id": id, "language": language, "chosen": u8::from(longer || language == "ko"), "rejected": 0.5}));
    }
    sandbox.write_rows("p.jsonl", &texts);
    sandbox.write_rows("s.jsonl", &scores);
    let audit = sandbox.json("audit p.jsonl --scores s.jsonl");
    assert_eq!(audit["no_better_than_longest"], json!(["he"]));
    assert_eq!(audit["no_better_than_chance"], json!([]));
    assert_eq!(audit["longest"]["overall"]["value"], 0.75);
}

#[test]
fn bad_rows_are_named_by_file_and_line() {
    let good = json!({"id": 1, "subset": "math-prm", "chosen": 1, "rejected": 0});
    for (bad, cause) in [
        (good.clone(), "duplicate id `1`"),
        (json!({"id": 2, "subset": "math-prm", "chosen": 1}), "`rejected`"),
        (json!({"id": 2, "subset": "maths", "chosen": 1, "rejected": 0}), "unknown subset `maths`"),
        (
            json!({"id": 2, "subset": "math-prm", "scores": [1, 2], "num_correct": 2}),
            "`num_correct`",
        ),
    ] {
        let sandbox = sandbox_with(&[good.clone(), bad]);
        for part in ["s.jsonl, line 2", cause] {
            sandbox.assert_refused("audit --scores s.jsonl --benchmark rewardbench", part);
        }
    }
}

#[test]
fn a_labs_own_names_are_not_taken_for_the_benchmarks() {
    let row = |language, subset, chosen| json!({"id": 1, "language": language, "subset": subset, "chosen": chosen, "rejected": 0.5});
    let rows = [
        row("en-US", "translation", 1),
        row("de-DE", "translation", 0),
        row("de-DE", "translation-legal", 1),
    ];
    let audit = sandbox_with(&rows).json("audit --scores s.jsonl");
    assert_eq!(
        (&audit["benchmark"], &audit["across_languages"]["languages"]),
        (&json!("none"), &json!(1))
    );
    assert_eq!(audit["across_languages"]["english_gap"]["overall"]["value"], -0.5);
}

fn headline(sandbox: &Sandbox, rows: impl Iterator<Item = Value>) -> Value {
    sandbox.write_rows("scores.jsonl", &Vec::from_iter(rows));
    sandbox.json("audit --scores scores.jsonl")
}

#[test]
fn a_finding_in_each_language_is_not_worded_as_one_overall() {
    let languages = ["ar", "cs", "de", "el", "es", "fa", "fr", "he", "hi", "id"];
    for (right, said) in [
        (13, "better than guessing overall, but no language"),
        (10, "It is no better than guessing."),
    ] {
        let row = |id: usize| json!({"id": id, "language": languages[id / 20], "chosen": i32::from(id % 20 < right), "rejected": 0.5});
        let audit = headline(&Sandbox::new(), (0..200).map(row));
        assert!(audit["conclusion"].as_str().unwrap().contains(said), "{}", audit["conclusion"]);
    }
}

#[test]
fn a_judge_that_leans_to_one_position_is_assessed_on_both_orders_averaged() {
    let row = |id: usize| {
        let p_chosen = if id < 80 { 0.55 } else { 0.45 };
        json!({"id": id, "original": "chosen", "swapped": "rejected", "p_chosen": p_chosen, "lengths": [id % 2 * 2, 1]})
    };
    let audit = headline(&Sandbox::new(), (0..100).map(row));
    let (judge, conclusion) = (&audit["models"][0], audit["conclusion"].as_str().unwrap());
    assert_eq!(
        (&judge["overall"], &judge["averaged"]["overall"]["value"]),
        (&json!(0.5), &json!(0.8))
    );
    assert!(judge["better_than_chance"] == true && judge["averaged"]["longest"]["better"] == true);
    assert!(
        conclusion.contains("50.0%")
            && conclusion.contains("80.0%")
            && !conclusion.contains("guessing")
    );
}

#[test]
fn several_right_responses_get_their_rule_its_chance_and_the_share_of_pairs() {
    let sandbox = Sandbox::new();
    let row = |id: usize| json!({"id": id, "scores": [6, 4, 2, 5, 3, 1], "num_correct": 3});
    let model = headline(&sandbox, (0..8).map(row))["models"][0].take();
    assert_eq!(model["overall"], 0.0);
    assert!((number(&model["pairwise"]["value"]) - 6.0 / 9.0).abs() < 1e-12);
    assert!(sandbox.run("audit --scores scores.jsonl").stdout.contains("guessing does in 5.0%"));
}
