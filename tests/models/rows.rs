//! What goes into `score` and what comes out.

use serde_json::json;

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
