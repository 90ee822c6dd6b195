//! The arena with judges that need no model.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::*;

fn pairs(sandbox: &Sandbox, run: &str) -> HashSet<[String; 3]> {
    let pair = |row: &Value| {
        ["query_id", "model_a", "model_b"].map(|key| row[key].as_str().unwrap().to_owned())
    };
    sandbox.read_rows(&format!("{run}/verdicts.jsonl")).iter().map(pair).collect()
}

#[test]
fn a_run_ranks_overall_and_by_language_as_rank_would() {
    let sandbox = graded_sandbox(5, 20);
    let run = sandbox.json(&format!("{BY_LENGTH} --out run"));
    assert_eq!(
        (order(&run), &run["verdicts"]),
        (vec!["s04", "s03", "s02", "s01", "s00"], &json!(200))
    );
    assert_eq!(run["languages"]["de"]["verdicts"], 100);
    assert_eq!(read_json(&sandbox.path("run/leaderboard.json")), run);
    let ranked = sandbox.json("rank run/verdicts.jsonl --bootstrap 200");
    assert_eq!((&ranked["systems"], &ranked["languages"]), (&run["systems"], &run["languages"]));
}

#[test]
fn row_order_and_thread_count_change_nothing() {
    let sandbox = graded_sandbox(10, 12);
    let flags = "--judge longest --features text --predict s03 --budget 100";
    sandbox.write_rows("b.jsonl", graded_answers(10, 12).iter().rev());
    assert_eq!(
        sandbox.json(&format!("arena a.jsonl {flags} --out a")),
        sandbox.json(&format!("arena b.jsonl {flags} --out b --threads 1"))
    );
    for file in ["verdicts.jsonl", "features.jsonl"] {
        assert_eq!(sandbox.read(&format!("a/{file}")), sandbox.read(&format!("b/{file}")));
    }
}

#[test]
fn text_features_follow_their_definitions_and_missing_stays_missing() {
    let passages = json!([{"id": "7#1", "text": "x", "relevant": false}, {"id": "7#2", "text": "y", "relevant": true}, {"id": "7#3", "text": "z", "relevant": true}]);
    let row = |system, answer, passages: &Value| json!({"query_id": 1, "language": "English", "query": "Where?", "system": system, "answer": answer, "passages": passages});
    let sandbox = Sandbox::new();
    sandbox.write_rows("a.jsonl", &[
        row("cites", "##Reason: The river runs there [7#1, 7#2].\n\n##Answer: The old mills stand by the river [7#1].", &passages),
        row("german", "Die alten Mühlen stehen seit vielen Jahren am Fluss.", &json!([])),
        row("reference", "##Reason: None. ##Answer: The old mill stands by the bridge.", &passages),
    ]);
    sandbox.json(
        "arena a.jsonl --judge longest --features text --reference-system reference --out run",
    );
    let [cites, german, reference] = &sandbox.read_rows("run/features.jsonl")[..] else {
        panic!("three rows")
    };
    assert_eq!((&cites["citation_recall"], &cites["citation_map"]), (&json!(0.5), &json!(0.25)));
    assert!((number(&cites["answer_rouge_l"]) - 6.0 / 7.0).abs() < 1e-12);
    assert_eq!((&reference["citation_recall"], &reference["uncited"]), (&json!(0.0), &json!(1.0)));
    assert!(german["citation_recall"].is_null() && reference["answer_bleu"].is_null());
    assert_eq!((&cites["unparsed"], &german["unparsed"]), (&json!(0.0), &json!(1.0)));
    if cfg!(feature = "languages") {
        assert!(number(&cites["target_language"]) > 0.5 && number(&german["other_language"]) > 0.9);
    }
}

#[test]
fn an_unjudged_system_is_predicted_near_where_the_judge_puts_it() {
    let sandbox = graded_sandbox(12, 30);
    let judged = sandbox.json(&format!("{BY_LENGTH} --pairs all --out all"));
    for forest in ["answers", "systems"] {
        let run = sandbox.json(&format!(
            "{BY_LENGTH} --pairs all --predict s06 --forest {forest} --out {forest}"
        ));
        let predicted = standing(&run, "s06");
        assert_eq!(
            (&predicted["source"], &predicted["verdicts"]),
            (&json!("predicted"), &json!(0))
        );
        let truth = number(&standing(&judged, "s06")["strength"]);
        assert!(number(&predicted["low"]) < truth && truth < number(&predicted["high"]));
        assert!(number(&run["surrogate"]["tau_held_out"]) > 0.85);
        assert_eq!(standing(&run["languages"]["en"], "s06")["source"], "predicted");
    }
    let run = sandbox.json(&format!("{BY_LENGTH} --predict s00,s01,s02 --out low"));
    assert!(items(&standing(&run, "s00")["outside_training_range"]).contains(&json!("length")));
}

#[test]
fn a_new_system_is_compared_with_existing_ones_and_every_verdict_is_kept() {
    let sandbox = graded_sandbox(10, 10);
    assert_eq!(
        sandbox.json(&format!("{BY_LENGTH} --out old"))["verdicts"],
        200,
        "sparse above 8 systems"
    );
    let before = pairs(&sandbox, "old");
    sandbox.write_rows(
        "new.jsonl",
        graded_answers(11, 10).iter().filter(|row| row["system"] == "s10"),
    );

    let next = sandbox.json(&format!("{BY_LENGTH} new.jsonl --out next --since old"));
    let after = pairs(&sandbox, "next");
    assert!(after.is_superset(&before) && after.difference(&before).all(|[_, _, b]| b == "s10"));
    assert_eq!((after.len(), &next["schedule"]["kept"]), (240, &json!(200)));
    assert!(standing(&next["since"], "s10")["rank_before"].is_null());

    sandbox.json(&format!("{BY_LENGTH} new.jsonl --out old"));
    assert_eq!(pairs(&sandbox, "old"), after);
}

#[test]
fn a_budget_caps_new_pairs_once() {
    let sandbox = graded_sandbox(6, 20);
    let first = sandbox.json(&format!("{BY_LENGTH} --budget 101 --out run"));
    assert_eq!((&first["verdicts"], &first["schedule"]["skipped"]), (&json!(101), &json!(199)));
    assert_eq!(
        sandbox.json(&format!("{BY_LENGTH} --budget 101 --out run"))["systems"],
        first["systems"]
    );
    assert_eq!(sandbox.json(&format!("{BY_LENGTH} --budget 50 --out run"))["verdicts"], 151);
    assert_eq!(sandbox.json(&format!("{BY_LENGTH} --judge-queries 3 --out few"))["queries"], 6);
}

#[test]
fn the_longest_judge_fails_the_probes_and_no_gate_passes_on_its_verdicts() {
    let sandbox = graded_sandbox(4, 20);
    let output = sandbox.run(&format!("{BY_LENGTH} --out run"));
    assert!(output.stdout.find("is near chance").unwrap() < output.stdout.find("Rank").unwrap());
    let card = &read_json(&sandbox.path("run/leaderboard.json"))["judge"];
    assert_eq!(
        (&card["probes"]["cut_short"]["share"], &card["probes"]["padded"]["share"]),
        (&json!(1.0), &json!(0.0))
    );
    assert_eq!(sandbox.run("compare run s03 s00 --require better").code, 1);
}

/// Verdicts on the graded answers from `score`, which is given each answer's system and length.
fn recorded(sandbox: &Sandbox, name: &str, queries: usize, score: impl Fn(usize, f64) -> f64) {
    let mut rows = Vec::new();
    for answers in graded_answers(4, queries).chunks(4) {
        let score = |system: usize| {
            score(system, answers[system]["answer"].as_str().unwrap().len() as f64 + 1.0)
        };
        for (a, b) in (0..4).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let p_a = 1.0 / (1.0 + (score(b) - score(a)).exp());
            rows.push(json!({"query_id": answers[0]["query_id"], "model_a": answers[a]["system"], "model_b": answers[b]["system"], "p_a": p_a}));
        }
    }
    sandbox.write_rows(name, &rows);
}

#[test]
fn style_control_and_human_labels_each_undo_a_length_bias() {
    let sandbox = graded_sandbox(4, 200);
    let merit = |system: usize| -0.3 * system as f64;
    recorded(&sandbox, "judge.jsonl", 200, |system, length| merit(system) + 2.0 * length.log2());
    recorded(&sandbox, "human.jsonl", 60, |system, _| merit(system));
    let run = sandbox.json(
        "arena a.jsonl --verdicts judge.jsonl --labels human.jsonl --features none --out run",
    );
    assert_eq!(order(&run)[0], "s03");
    assert!((number(&run["judge"]["length_slope"]["value"]) - 2.0).abs() < 0.02);
    for board in ["style_control", "corrected"] {
        assert!((number(&standing(&run[board], "s00")["strength"]) - 0.45).abs() < 0.03, "{board}");
    }
    assert!(
        number(&run["judge"]["agreement"]["share"]) < 0.5
            && run["judge"]["longest_agreement"]["count"] == 360
    );
    assert_eq!(sandbox.json("compare run s00 s03 --style-control")["finding"], "better");
}

#[test]
fn recorded_verdicts_show_order_flips_and_leave_the_rest_to_the_forest() {
    let sandbox = graded_sandbox(5, 6);
    let mut verdicts = String::from("query_id,model_a,model_b,winner\n0,s00,ghost,a\n");
    for query in 0..6 {
        verdicts += &format!(
            "{query},s00,s01,a\n{query},s01,s00,a\n{query},s02,s01,a\n{query},s01,s02,b\n{query},s03,s02,tie\n"
        );
    }
    sandbox.write("v.csv", &verdicts);
    let run = sandbox.json("arena a.jsonl --verdicts v.csv --features text --out run");
    assert_eq!(run["judge"]["order_flips"], json!({"share": 0.5, "count": 12}));
    assert_eq!(standing(&run, "s04")["source"], "predicted");
    assert!(warns(&run, "lack the systems ghost"));
}

#[test]
fn the_papers_protocol_reports_r2_and_an_ablation() {
    let run =
        graded_sandbox(10, 20).json(&format!("{BY_LENGTH} --paper --hold-out s02,s07 --out run"));
    let test = &run["paper"]["en"];
    assert_eq!(
        (&run["verdicts"], &test["rounds"], &test["held_out"]),
        (&json!(900), &json!(200), &json!(["s02", "s07"]))
    );
    assert!(
        number(&test["r2_held_out"]["value"]) > 0.8 && number(&test["r2_held_out"]["high"]) <= 1.0
    );
    assert!(number(&test["ablation"]["form"]["only"]) > 0.7);
}

#[test]
fn bad_input_is_refused_before_any_model_is_sought() {
    let sandbox = graded_sandbox(3, 2);
    sandbox.write("b.jsonl", &sandbox.read("a.jsonl"));
    let arena = "arena a.jsonl --out run --offline --judge no/such-model";
    for (flags, cause) in [
        ("--features lenght", "unknown feature `lenght`"),
        ("--features fluency_score", "--rater-model"),
        ("--reference-system s9", "there is no system `s9`"),
        ("--predict s00", "at least 3 judged systems"),
        ("--preset huge", "unknown preset"),
        ("--position", "applies only to --verdicts"),
        ("b.jsonl", "system `s00` answers query `0` twice; the other is in a.jsonl, line 1"),
    ] {
        sandbox.assert_refused(&format!("{arena} {flags}"), cause);
    }
    sandbox.assert_refused(
        "arena a.jsonl --out run --preset small",
        "have none. Use --preset compact",
    );
    for (key, value, cause) in [
        ("answer", json!([1, 2]), "a.jsonl, line 2: field `answer`: expected a text"),
        ("query", json!("Another?"), "line 2: query `0` has two different texts"),
        (
            "passages",
            json!([{"id": 1, "text": ""}, {"id": "1", "text": ""}]),
            "line 2: the passage id `1` appears twice",
        ),
    ] {
        let mut rows = graded_answers(3, 2);
        rows[1][key] = value;
        sandbox.write_rows("a.jsonl", &rows);
        sandbox.assert_refused(arena, cause);
    }
    assert!(!sandbox.path("run").exists());
}

#[test]
fn a_handful_of_answers_still_gives_a_forest() {
    let run = graded_sandbox(5, 3).json(&format!("{BY_LENGTH} --predict s04 --out run"));
    assert!(run["surrogate"]["rows"] == "systems" && run["surrogate"]["tau_in_sample"].is_f64());
    assert!(number(&standing(&run, "s04")["strength"]) <= number(&run["systems"][0]["strength"]));
}
