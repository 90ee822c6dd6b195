use serde_json::{Value, json};

use crate::support::*;

fn with_reference() -> (Sandbox, Value) {
    let reference = read_json(&repository("tests/fixtures/ranking/bradley_terry.json"));
    let sandbox = Sandbox::new();
    sandbox.write_rows("v.jsonl", items(&reference["verdicts"]));
    (sandbox, reference)
}

/// A CSV file in which `a` and `b` split 20 games, followed by `more`.
fn even_match_and(more: &str) -> Sandbox {
    let games: String = (0..20).map(|n| format!("{n},a,b,model_{}\n", ["a", "b"][n % 2])).collect();
    let sandbox = Sandbox::new();
    sandbox.write("v.csv", &format!("query_id,model_a,model_b,winner\n{games}{more}"));
    sandbox
}

#[test]
fn fits_match_scikit_learn() {
    let (sandbox, reference) = with_reference();
    for (flags, expected) in reference["fits"].as_object().unwrap() {
        assert_fit(&sandbox.json(&format!("rank v.jsonl {flags}")), expected);
    }
}

#[test]
fn row_order_and_thread_count_change_nothing() {
    let (sandbox, reference) = with_reference();
    sandbox.write_rows("reversed.jsonl", items(&reference["verdicts"]).iter().rev());
    let one_thread = sandbox
        .command("rank reversed.jsonl --json")
        .env("RAYON_NUM_THREADS", "1")
        .output()
        .unwrap();
    assert_eq!(sandbox.run("rank v.jsonl --json").stdout.as_bytes(), one_thread.stdout);
    assert_ne!(sandbox.json("rank v.jsonl"), sandbox.json("rank v.jsonl --seed 1"));
}

#[test]
fn one_win_gives_a_finite_rating_that_is_marked_and_not_separated() {
    let sandbox = even_match_and("20,c,a,model_a\n");
    let board = sandbox.json("rank v.csv");
    let c = standing(&board, "c");
    assert_eq!((&c["too_little_data"], &c["rank_range"]), (&json!(true), &json!([1, 3])));
    assert!(number(&c["strength"]) > 0.0 && warns(&board, "prior (0.1)"));
    assert_eq!(standing(&board, "a")["too_little_data"], false);
    assert!(
        sandbox
            .run("rank v.csv")
            .stdout
            .contains("rates highest, but cannot be separated from a. Not counted: c")
    );
    sandbox.assert_refused("rank v.csv --prior 0", "only won or only lost against the others: c");
}

#[test]
fn a_name_is_one_system_however_its_accents_and_spaces_are_stored() {
    let more = "1,Zo\u{eb} 2,a,Zoe\u{308}\u{a0}2\n2,Zoe\u{308} 2,b,B.\n3,A,b,tie\n";
    let board = even_match_and(more).json("rank v.csv");
    assert_eq!(standing(&board, "Zo\u{eb} 2")["verdicts"], 2);
    assert!(warns(
        &board,
        "only in case, spacing or a final stop, and count as different systems: A, a."
    ));
}

#[test]
fn groups_that_never_meet_are_not_ranked_against_each_other() {
    let board = even_match_and("1,x,y,a\n2,x,y,a\n3,x,y,b\n").json("rank v.csv --prior 0");
    assert!(warns(&board, "(a, b), (x, y)"));
    assert_eq!(
        (&standing(&board, "x")["group"], &standing(&board, "x")["rank"]),
        (&json!(2), &json!(1))
    );
    assert_fit(&board, &json!({"a": 0.0, "x": 2_f64.ln() / 2.0}));
}

#[test]
fn a_missing_winner_is_counted_and_never_a_tie() {
    let sandbox = even_match_and("20,a,b,\n");
    let board = sandbox.json("rank v.csv");
    assert_eq!((&board["verdicts"], &board["unscored"]), (&json!(20), &json!(1)));
    assert_eq!(sandbox.run("rank v.csv --max-unscored 0").code, 1);
}

#[test]
fn a_system_with_only_dropped_ties_is_unranked() {
    let board = even_match_and("20,a,c,tie\n").json("rank v.csv --ties drop");
    assert_eq!((order(&board), &board["unranked"]), (vec!["a", "b"], &json!(["c"])));
}

#[test]
fn bad_verdicts_are_refused_with_their_line() {
    for (row, cause) in [
        ("1,a,b,first", "v.csv, line 22: unknown winner `first`; accepted: model_a"),
        ("1,,b,tie", "line 22: field `model_a` is empty"),
        ("1,b,a,a", "names one side and the other side's system"),
    ] {
        even_match_and(row).assert_refused("rank v.csv", cause);
    }
    let sandbox = even_match_and("");
    sandbox.assert_refused("rank v.csv --position", "never change places");
    sandbox.assert_refused("rank absent.csv", "absent.csv");
    sandbox.write("p.csv", "model_a,model_b,winner,p_a\nx,y,model_a,0.2\n");
    sandbox.assert_refused("rank p.csv", "but `p_a` is 0.2");
}
