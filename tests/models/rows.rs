//! What goes into `score` and what comes out.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn rows_keep_their_order_and_ids_and_failures_have_reasons() {
    let rows = [
        json!({"id": 7, "text": "The river runs."}),
        json!({"id": "b", "text": " "}),
        json!({"text": "A ferry stops."}),
    ];
    let sandbox = Sandbox::offline();
    let run = sandbox.score("fluency", &fixture_model("llama"), &rows, &[]);
    let out = run.rows();
    assert_eq!((&out[0]["id"], out[2].get("id")), (&json!(7), None));
    assert_eq!(out[1], json!({"id": "b", "unscored": "the text is empty"}));
    assert!(
        out[0]["perplexity"].as_f64().unwrap() > 1.0
            && run.stderr.contains("1 of 3 rows went unscored")
    );

    let strict =
        sandbox.score("fluency", &fixture_model("llama"), &rows, &["--max-unscored", "0.1"]);
    assert_eq!((strict.code, strict.stdout), (1, run.stdout));
}

#[test]
fn a_reward_is_the_same_alone_and_beside_a_long_answer_on_any_number_of_threads() {
    let turns = [("user", "Look."), ("assistant", "I do."), ("user", "Is it?")];
    let prompt = turns.map(|(role, content)| json!({"role": role, "content": content}));
    let [short, long] =
        ["Yes.", &"Yes. Wet. ".repeat(150)].map(|text| json!({"prompt": prompt, "response": text}));
    let (sandbox, model) = (Sandbox::offline(), "model".to_owned());
    sandbox.copy_model("llama-reward", &model);
    // Tools that pad then take the first turn's end for the last token.
    let end = &read_json(&sandbox.path("model/config.json"))["eos_token_id"];
    sandbox.set_keys("model/config.json", &json!({"pad_token_id": end}));
    let alone = sandbox
        .score("reward", &model, std::slice::from_ref(&short), &["--no-cache", "--threads", "1"])
        .rows();
    let beside =
        sandbox.score("reward", &model, &[long, short], &["--no-cache", "--threads", "3"]).rows();
    assert_eq!(alone[0], beside[1]);
    assert_ne!(beside[0], beside[1]);
}

#[test]
fn neither_the_order_nor_the_number_of_rows_changes_a_bit() {
    // More rows than are tokenised at a time.
    let mut rows: Vec<_> = (0..4200).map(|n| json!({"text": format!("Pier {n}")})).collect();
    let (sandbox, model) = (Sandbox::offline(), fixture_model("llama"));
    let scores = |rows: &[_], threads| {
        sandbox.score("fluency", &model, rows, &["--no-cache", "--threads", threads]).rows()
    };
    let mut expected = scores(&rows, "2");
    assert_eq!(scores(&rows[4000..], "1"), expected[4000..]);
    rows.reverse();
    expected.reverse();
    assert_eq!(scores(&rows, "3"), expected);
    assert_ne!(expected[0], expected[1]);
}

#[test]
fn swapping_the_answers_mirrors_the_verdict_and_like_answers_tie() {
    let row = |a, b| json!({"query": "Which?", "answer_a": a, "answer_b": b});
    let out = Sandbox::offline()
        .score(
            "judge",
            &fixture_model("llama"),
            &[row("North.", "South."), row("South.", "North."), row("Same.", "Same.")],
            &[],
        )
        .rows();
    assert!(
        (out[0]["p_a"].as_f64().unwrap() + out[1]["p_a"].as_f64().unwrap() - 1.0).abs() < 1e-12
    );
    assert_eq!(out[0]["orders"][0]["a"], out[1]["orders"][1]["b"]);
    assert_eq!((&out[2]["p_a"], &out[2]["winner"]), (&json!(0.5), &json!("tie")));
}

#[test]
fn a_rubric_or_a_template_changes_the_prompt_however_its_file_was_saved() {
    let (sandbox, rows) = (
        Sandbox::offline(),
        [json!({"query": "Which?", "answer_a": "North.", "answer_b": "South."})],
    );
    let judged = |arguments: &[&str]| {
        sandbox.score("judge", &fixture_model("llama"), &rows, arguments).rows()
    };
    sandbox.write("rubric.txt", "\u{feff}Prefer the north.\r\n");
    assert_eq!(judged(&["--rubric", "rubric.txt"]), judged(&["--rubric", "Prefer the north."]));
    assert_ne!(judged(&["--rubric", "rubric.txt"]), judged(&[]));

    sandbox.write("unix.jinja", "A: {{ answer_a }}\nB: {{ answer_b }}\n");
    sandbox.write("windows.jinja", "\u{feff}A: {{ answer_a }}\r\nB: {{ answer_b }}\r\n");
    assert_eq!(judged(&["--template", "unix.jinja"]), judged(&["--template", "windows.jinja"]));
    assert_ne!(judged(&["--template", "unix.jinja"]), judged(&[]));
}

#[test]
fn a_reply_that_is_cut_off_is_unscored() {
    let rows = [json!({"query": "Which?", "answer_a": "North.", "answer_b": "South."})];
    let run = Sandbox::offline().score(
        "judge",
        &fixture_model("qwen3"),
        &rows,
        &["--reasoning", "--max-new-tokens", "3"],
    );
    assert_eq!(
        (run.code, run.stdout.trim()),
        (1, r#"{"unscored":"the judge's reply was cut off; raise --max-new-tokens"}"#)
    );
}

#[test]
fn cuts_are_counted_and_an_empty_response_has_no_implicit_reward() {
    let rows = ["Yes.", "", &"Wet. ".repeat(200)]
        .map(|response| json!({"prompt": "Is it?", "response": response}));
    let document = Sandbox::offline()
        .score("reward", &fixture_model("llama"), &rows, &["--max-tokens", "64", "--json"])
        .document();
    assert_eq!((&document["cut"], &document["unscored"]), (&json!(1), &json!(1)));
    assert_eq!(
        (document["rows"][0].get("cut_tokens"), &document["rows"][1]["unscored"]),
        (None, &json!("the response is empty"))
    );
    assert!(document["rows"][2]["cut_tokens"].as_u64().unwrap() > 500);
}

#[test]
fn a_table_on_standard_input_scores_like_json_lines() {
    let (sandbox, model) = (Sandbox::offline(), fixture_model("bert"));
    let expected = sandbox
        .score(
            "rerank",
            &model,
            &[json!({"query": "1843", "passage": "Built in 1843, of stone."})],
            &[],
        )
        .rows();
    sandbox.write("rows.csv", "Query;Passage\r\n1843;Built in 1843, of stone.\r\n");
    let mut command = sandbox.command("");
    command
        .args(["score", "rerank", "-", "--device", "cpu", "--model", &model])
        .stdin(std::fs::File::open(sandbox.path("rows.csv")).unwrap());
    assert_eq!(Output::of(&mut command).rows(), expected);
}

fn premise(id: usize) -> Value {
    json!({"id": id, "premise": format!("Row {id}"), "hypothesis": "Yes"})
}

#[test]
fn a_row_on_standard_input_is_scored_before_the_next_comes() {
    let sandbox = Sandbox::offline();
    let whole =
        sandbox.score("nli", &fixture_model("deberta-v3"), &[0, 1].map(premise), &[]).stdout;
    let mut command =
        sandbox.command("score nli - --device cpu --model @tests/fixtures/models/deberta-v3");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut scores) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    for (id, expected) in whole.lines().enumerate() {
        input.write_all(format!("{}\n", premise(id)).as_bytes()).unwrap();
        assert_eq!(scores.next().unwrap().unwrap(), expected);
    }
    input.write_all(b"{}\n").unwrap();
    let ended = child.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&ended.stderr).contains("standard input, line 3"));
    assert_eq!(ended.status.code(), Some(2));
}

#[test]
fn scoring_stops_when_nobody_reads() {
    let (sandbox, rows) = (Sandbox::offline(), Vec::from_iter((0..50_000).map(premise)));
    let mut command = sandbox.scoring("nli", &fixture_model("deberta-v3"), &rows);
    let mut child = command.args(["--threads", "1"]).stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(first.starts_with("{\"id\":0,") && child.wait().unwrap().success());
    let scored: u32 =
        sandbox.cache().query_row("SELECT COUNT(*) FROM results", [], |row| row.get(0)).unwrap();
    assert!((1..10_000).contains(&scored), "{scored}");
}

#[test]
fn the_document_has_the_rows_of_every_batch_and_a_late_fault_is_found_first() {
    let (sandbox, model) = (Sandbox::offline(), fixture_model("deberta-v3"));
    let mut rows = Vec::from_iter(
        (0..9000).map(|id| json!({"id": id, "premise": id % 7, "hypothesis": "Yes"})),
    );
    let lines = sandbox.score("nli", &model, &rows, &[]).rows();
    assert!(lines.iter().map(|row| &row["id"]).eq(rows.iter().map(|row| &row["id"])));
    assert_eq!(items(&sandbox.score("nli", &model, &rows, &["--json"]).document()["rows"]), lines);
    rows.push(json!({"premise": "alone"}));
    sandbox.score("nli", &model, &rows, &[]).refused("line 9001");
}
