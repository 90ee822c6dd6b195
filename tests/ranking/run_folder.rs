//! Run folders, and the commands that read them.

use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn nothing_but_the_same_run_is_overwritten() {
    let sandbox = graded_sandbox(3, 6);
    let arena = format!("{BY_LENGTH} --out run");
    sandbox.json(&arena);
    sandbox.write("run/notes.txt", "mine");
    sandbox.write("a.jsonl", &sandbox.read("a.jsonl").replace("w3", "edited"));
    sandbox.json(&arena);

    sandbox.write_rows("other.jsonl", &graded_answers(2, 4));
    let other = arena.replace("a.jsonl", "other.jsonl");
    sandbox.assert_refused(&other, "holds another run, of other answers");
    sandbox.assert_refused("arena a.jsonl --judge some/model --out run", "whose judge was longest");
    sandbox.assert_refused(
        "arena a.jsonl --verdicts run/verdicts.jsonl --out run --overwrite",
        "its own input",
    );
    assert_eq!(sandbox.json(&format!("{other} --overwrite"))["verdicts"], 4);
    assert_eq!(sandbox.read("run/notes.txt"), "mine");

    sandbox.write("report.html", "mine");
    sandbox.assert_refused(&format!("{BY_LENGTH} --out ."), "report.html is here");
}

#[test]
fn a_run_stopped_while_saving_is_not_read_and_can_be_resumed() {
    let sandbox = graded_sandbox(3, 6);
    let arena = format!("{BY_LENGTH} --out run");
    let whole = sandbox.json(&arena);
    let manifest = sandbox.read("run/manifest.json");
    sandbox
        .write("run/manifest.json", &manifest.replace("\"complete\": true", "\"complete\": false"));
    sandbox.assert_refused("report run", "stopped while saving");
    assert_eq!(sandbox.json(&arena), whole);

    sandbox.write(
        "run/manifest.json",
        &manifest.replace("\"format_version\": 1", "\"format_version\": 9"),
    );
    sandbox.assert_refused("report run", "format version is 9");
}

#[test]
fn the_report_is_rebuilt_from_the_folder_alone_and_can_leave_out_text() {
    let sandbox = graded_sandbox(4, 6);
    sandbox.json(&format!("{BY_LENGTH} --out run"));
    fs::remove_file(sandbox.path("a.jsonl")).unwrap();
    for (format, file) in
        [("html", "report.html"), ("csv", "leaderboard.csv"), ("markdown", "leaderboard.md")]
    {
        let rebuilt = sandbox.run(&format!("report run --format {format} --out -")).stdout;
        assert_eq!(rebuilt.trim_end(), sandbox.read(&format!("run/{file}")).trim_end());
    }
    assert!(sandbox.read("run/report.html").contains("What is item"));
    sandbox.json("report run --no-text");
    assert!(!sandbox.read("run/report.html").contains("What is item"));
    sandbox.assert_refused("report run --out run/verdicts.jsonl", "part of the run");

    sandbox.write_rows("a.jsonl", &graded_answers(4, 6));
    sandbox.json(&format!("{BY_LENGTH} --out run --no-text"));
    for entry in fs::read_dir(sandbox.path("run")).unwrap() {
        assert!(!fs::read_to_string(entry.unwrap().path()).unwrap().contains("What is item"));
    }
    assert!(sandbox.json("compare run s03 s00")["examples"][0]["query"].is_null());
}

#[test]
fn hostile_names_and_answers_stay_text() {
    let sandbox = graded_sandbox(3, 4);
    let name = "=HYPERLINK(1)|<script>x</script>\\u001b[2J";
    sandbox.write(
        "a.jsonl",
        &sandbox
            .read("a.jsonl")
            .replace("s01", name)
            .replace("s02", "a;@SUM(1)")
            .replace("w3", "<img src=x>"),
    );
    let output = sandbox.run(&format!("{BY_LENGTH} --out run"));
    assert!(output.code == 0 && !output.stdout.contains('\u{1b}'));
    let page = sandbox.read("run/report.html");
    assert!(page_data(&page).to_string().contains("<img src=x>") && !page.contains("<img"));
    assert!(sandbox.read("run/leaderboard.csv").contains(",'=HYPERLINK"));
    assert!(
        sandbox.read("run/leaderboard.csv").contains("a;'@SUM"),
        "some spreadsheets split at `;`"
    );
    assert!(sandbox.read("run/leaderboard.md").contains("\\|&lt;script>"));
}

#[test]
fn compare_gives_a_paired_difference_and_gates_a_release() {
    let sandbox = graded_sandbox(5, 30);
    let twin = |row: &serde_json::Value| {
        let mut twin = row.clone();
        twin["system"] = json!("twin");
        twin
    };
    sandbox.write_rows(
        "twin.jsonl",
        &graded_answers(5, 30)
            .iter()
            .filter(|row| row["system"] == "s02")
            .map(twin)
            .collect::<Vec<_>>(),
    );
    let run = sandbox.json(&format!("{BY_LENGTH} twin.jsonl --probes 0 --out run"));
    let lead = sandbox.json("compare run s04 s01");
    let expected =
        number(&standing(&run, "s04")["strength"]) - number(&standing(&run, "s01")["strength"]);
    assert!((number(&lead["difference"]) - expected).abs() < 1e-12 && number(&lead["low"]) > 0.0);
    assert!(lead["examples"][0]["query"].as_str().unwrap().starts_with("What is item"));
    assert_eq!(standing(&run, "twin")["inseparable_from"][0], "s02");
    assert!(sandbox.run("compare run twin s02").stdout.contains("cannot be separated"));
    for (arguments, code) in [
        ("s04 s01 --require better --language German", 0),
        ("twin s02 --require better", 1),
        ("twin s02 --require non-inferior --margin 0.5", 0),
        ("twin s02 --require no-regression", 0),
        ("s01 s04 --require no-regression", 1),
        ("s01 nobody", 2),
    ] {
        assert_eq!(sandbox.run(&format!("compare run {arguments}")).code, code, "{arguments}");
    }
}

#[test]
fn since_names_the_system_whose_answers_changed() {
    let sandbox = graded_sandbox(4, 30);
    sandbox.json(&format!("{BY_LENGTH} --out old"));
    let mut rows = graded_answers(4, 30);
    rows.iter_mut()
        .filter(|row| row["system"] == "s00")
        .for_each(|row| row["answer"] = json!("word ".repeat(40)));
    sandbox.write_rows("a.jsonl", &rows);
    sandbox.json(&format!("{BY_LENGTH} --out new --seed 4"));
    let since = &sandbox.json("report new --since old")["since"];
    let change = standing(since, "s00");
    assert_eq!((&change["rank_before"], &change["rank_now"]), (&json!(4), &json!(1)));
    assert!(change["answers_changed"] == true && change["beyond_intervals"] == true);
    assert_eq!(
        (&standing(since, "s01")["answers_changed"], items(&since["conditions"]).len()),
        (&json!(false), 1)
    );
    assert!(sandbox.read("new/report.html").contains("What changed"));
}

#[test]
fn a_report_replaces_only_a_report() {
    let sandbox = graded_sandbox(3, 4);
    sandbox.json(&format!("{BY_LENGTH} --out run"));
    let answers = sandbox.read("a.jsonl");
    sandbox.assert_refused("report run --out a.jsonl", "this file is not a report");
    assert_eq!(sandbox.read("a.jsonl"), answers);
    for out in ["r.html", "r.html", "r.csv", "r.csv", "r.md", "r.md", "a.jsonl --overwrite"] {
        assert_eq!(sandbox.run(&format!("report run --out {out}")).code, 0, "{out}");
    }
}

#[test]
fn no_gate_passes_on_a_failed_run_or_against_the_labels() {
    let sandbox = graded_sandbox(2, 40);
    let verdicts = |winner: &'static str, count: usize| {
        let row = |query| serde_json::json!({"query_id": query, "model_a": "s00", "model_b": "s01", "winner": (query < count).then_some(winner)});
        (0..40).map(row).collect::<Vec<_>>()
    };
    sandbox.write_rows("few.jsonl", &verdicts("model_b", 20));
    sandbox.write_rows("all.jsonl", &verdicts("model_b", 40));
    sandbox.write_rows("people.jsonl", &verdicts("model_a", 20)[..20]);
    for (flags, cause) in [
        ("few.jsonl", Some("The run failed")),
        ("all.jsonl --labels people.jsonl", Some("labels put s00 clearly ahead")),
        ("all.jsonl", None),
    ] {
        sandbox.run(&format!(
            "arena a.jsonl --features none --out run --overwrite --verdicts {flags}"
        ));
        let gate = sandbox.run("compare run s01 s00 --require better");
        assert_eq!(gate.code, i32::from(cause.is_some()), "{flags}: {}", gate.stderr);
        assert!(gate.stderr.contains(cause.unwrap_or_default()), "{}", gate.stderr);
    }
}
