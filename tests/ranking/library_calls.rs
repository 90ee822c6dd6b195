//! Jobs and rows through the library, with the command's flags as keywords.

use dikast::{Call, Error, Keywords, Model};
use serde_json::{Value, json};

use crate::support::*;

fn arena(answers: &[Value]) -> Keywords {
    let keywords = Keywords::default().rows("answers", answers).unwrap();
    keywords.set("judge", "longest").set("features", json!(["text"])).set("no_cache", true)
}

#[test]
fn a_job_on_rows_reports_what_the_command_prints() {
    let (sandbox, call) = (graded_sandbox(3, 8), Call::default());
    let report = dikast::run("arena", arena(&graded_answers(3, 8)), &call).unwrap();
    let printed = sandbox.json("arena a.jsonl --judge longest --features text --out run");
    assert_eq!(serde_json::from_str::<Value>(&report.json).unwrap(), printed);
    assert!(report.html.unwrap().contains("<table>") && report.error.is_none());
    assert_eq!(call.take_warnings(), report.warnings);
    assert!(call.take_warnings().is_empty());
    assert!(call.take_notes()[0].starts_with("Read 24 answers from answers "));
}

#[test]
fn a_bad_row_is_named_and_a_cancelled_job_saves_nothing() {
    let (sandbox, mut answers, call) = (Sandbox::new(), graded_answers(3, 8), Call::default());
    let keywords = arena(&answers).set("out", sandbox.path("run").to_str());
    call.cancel();
    assert!(matches!(dikast::run("arena", keywords, &call), Err(Error::Cancelled)));
    assert!(!sandbox.path("run/leaderboard.json").exists());

    answers[4]["query_id"] = Value::Null;
    let refused = dikast::run("arena", arena(&answers), &Call::default()).unwrap_err();
    assert_eq!(refused.to_string(), "answers, row 5 (index 4): field `query_id` is empty");
    for job in ["merge", "models", "nothing"] {
        assert!(matches!(
            dikast::run(job, Keywords::default(), &Call::default()),
            Err(Error::Usage(_))
        ));
    }
}

#[test]
fn a_loaded_model_gives_the_commands_rows_under_any_cap_that_holds_it() {
    let (sandbox, name, call) = (Sandbox::new(), fixture_model("llama-reward"), Call::default());
    let open = |cap: &str| {
        let keywords = Keywords::default().set("model", &*name).set("no_cache", true);
        Model::open_with(keywords.set("max_memory", cap), &call)
    };
    let rows = [json!({"id": 7, "text": "North.", "note": "kept"}), json!({"text": ""})];
    let rendered = Keywords::default().set("rendered", true);
    let scored = open("2MiB").unwrap().score("reward", rows.to_vec(), rendered, &call).unwrap();
    assert_eq!(scored, sandbox.score("reward", &name, &rows, &["--rendered"]).rows());
    assert!(scored[0]["score"].is_f64());
    assert_eq!(call.take_warnings(), ["1 of 2 rows went unscored: the text has no tokens"]);
    assert!(
        matches!(open("10kB"), Err(Error::Model { cause, .. }) if cause.contains("--max-memory"))
    );
}
