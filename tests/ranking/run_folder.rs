//! Run folders, and the commands that read them.

use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn nothing_but_the_same_run_is_overwritten() {
    let desk = graded_desk(3, 6);
    let arena = format!("{BY_LENGTH} --out run");
    desk.json(&arena);
    desk.write("run/notes.txt", "mine");
    desk.write("a.jsonl", &desk.read("a.jsonl").replace("w3", "edited"));
    desk.json(&arena);

    desk.write_rows("other.jsonl", &graded_answers(2, 4));
    let other = arena.replace("a.jsonl", "other.jsonl");
    desk.assert_refused(&other, "holds another run, of other answers");
    desk.assert_refused("arena a.jsonl --judge some/model --out run", "whose judge was longest");
    desk.assert_refused(
        "arena a.jsonl --verdicts run/verdicts.jsonl --out run --overwrite",
        "its own input",
    );
    assert_eq!(desk.json(&format!("{other} --overwrite"))["verdicts"], 4);
    assert_eq!(desk.read("run/notes.txt"), "mine");

    desk.write("report.html", "mine");
    desk.assert_refused(&format!("{BY_LENGTH} --out ."), "report.html is here");
}

#[test]
fn a_run_stopped_while_saving_is_not_read_and_can_be_resumed() {
    let desk = graded_desk(3, 6);
    let arena = format!("{BY_LENGTH} --out run");
    let whole = desk.json(&arena);
    let manifest = desk.read("run/manifest.json");
    desk.write("run/manifest.json", &manifest.replace("\"complete\": true", "\"complete\": false"));
    desk.assert_refused("report run", "stopped while saving");
    assert_eq!(desk.json(&arena), whole);

    desk.write(
        "run/manifest.json",
        &manifest.replace("\"format_version\": 1", "\"format_version\": 9"),
    );
    desk.assert_refused("report run", "format version is 9");
}

#[test]
fn the_report_is_rebuilt_from_the_folder_alone_and_can_leave_out_text() {
    let desk = graded_desk(4, 6);
    desk.json(&format!("{BY_LENGTH} --out run"));
    fs::remove_file(desk.path("a.jsonl")).unwrap();
    for (format, file) in
        [("html", "report.html"), ("csv", "leaderboard.csv"), ("markdown", "leaderboard.md")]
    {
        let rebuilt = desk.run(&format!("report run --format {format} --out -")).stdout;
        assert_eq!(rebuilt.trim_end(), desk.read(&format!("run/{file}")).trim_end());
    }
    assert!(desk.read("run/report.html").contains("What is item"));
    desk.json("report run --no-text");
    assert!(!desk.read("run/report.html").contains("What is item"));
    desk.assert_refused("report run --out run/verdicts.jsonl", "part of the run");

    desk.write_rows("a.jsonl", &graded_answers(4, 6));
    desk.json(&format!("{BY_LENGTH} --out run --no-text"));
    for entry in fs::read_dir(desk.path("run")).unwrap() {
        assert!(!fs::read_to_string(entry.unwrap().path()).unwrap().contains("What is item"));
    }
    assert!(desk.json("compare run s03 s00")["examples"][0]["query"].is_null());
}

#[test]
fn hostile_names_and_answers_stay_text() {
    let desk = graded_desk(3, 4);
    let name = "=HYPERLINK(1)|<script>x</script>\\u001b[2J";
    desk.write(
        "a.jsonl",
        &desk
            .read("a.jsonl")
            .replace("s01", name)
            .replace("s02", "a;@SUM(1)")
            .replace("w3", "<img src=x>"),
    );
    let output = desk.run(&format!("{BY_LENGTH} --out run"));
    assert!(output.code == 0 && !output.stdout.contains('\u{1b}'));
    let page = desk.read("run/report.html");
    assert!(
        page.contains("&lt;img src=x&gt;") && !page.contains("<img") && !page.contains("<script")
    );
    assert!(desk.read("run/leaderboard.csv").contains(",'=HYPERLINK"));
    assert!(desk.read("run/leaderboard.csv").contains("a;'@SUM"), "some spreadsheets split at `;`");
    assert!(desk.read("run/leaderboard.md").contains("\\|&lt;script>"));
}

#[test]
fn compare_gives_a_paired_difference_and_gates_a_release() {
    let desk = graded_desk(5, 30);
    let twin = |row: &serde_json::Value| {
        let mut twin = row.clone();
        twin["system"] = json!("twin");
        twin
    };
    desk.write_rows(
        "twin.jsonl",
        &graded_answers(5, 30)
            .iter()
            .filter(|row| row["system"] == "s02")
            .map(twin)
            .collect::<Vec<_>>(),
    );
    let run = desk.json(&format!("{BY_LENGTH} twin.jsonl --probes 0 --out run"));
    let lead = desk.json("compare run s04 s01");
    let expected =
        number(&standing(&run, "s04")["strength"]) - number(&standing(&run, "s01")["strength"]);
    assert!((number(&lead["difference"]) - expected).abs() < 1e-12 && number(&lead["low"]) > 0.0);
    assert!(lead["examples"][0]["query"].as_str().unwrap().starts_with("What is item"));
    assert_eq!(standing(&run, "twin")["inseparable_from"][0], "s02");
    assert!(desk.run("compare run twin s02").stdout.contains("cannot be separated"));
    for (arguments, code) in [
        ("s04 s01 --require better --language German", 0),
        ("twin s02 --require better", 1),
        ("twin s02 --require non-inferior --margin 0.5", 0),
        ("twin s02 --require no-regression", 0),
        ("s01 s04 --require no-regression", 1),
        ("s01 nobody", 2),
    ] {
        assert_eq!(desk.run(&format!("compare run {arguments}")).code, code, "{arguments}");
    }
}

#[test]
fn since_names_the_system_whose_answers_changed() {
    let desk = graded_desk(4, 30);
    desk.json(&format!("{BY_LENGTH} --out old"));
    let mut rows = graded_answers(4, 30);
    rows.iter_mut()
        .filter(|row| row["system"] == "s00")
        .for_each(|row| row["answer"] = json!("word ".repeat(40)));
    desk.write_rows("a.jsonl", &rows);
    desk.json(&format!("{BY_LENGTH} --out new --seed 4"));
    let since = &desk.json("report new --since old")["since"];
    let change = standing(since, "s00");
    assert_eq!((&change["rank_before"], &change["rank_now"]), (&json!(4), &json!(1)));
    assert!(change["answers_changed"] == true && change["beyond_intervals"] == true);
    assert_eq!(
        (&standing(since, "s01")["answers_changed"], items(&since["conditions"]).len()),
        (&json!(false), 1)
    );
    assert!(desk.read("new/report.html").contains("What changed"));
}

#[test]
fn a_report_replaces_only_a_report() {
    let desk = graded_desk(3, 4);
    desk.json(&format!("{BY_LENGTH} --out run"));
    let answers = desk.read("a.jsonl");
    desk.assert_refused("report run --out a.jsonl", "this file is not a report");
    assert_eq!(desk.read("a.jsonl"), answers);
    for out in ["r.html", "r.html", "r.csv", "r.csv", "r.md", "r.md", "a.jsonl --overwrite"] {
        assert_eq!(desk.run(&format!("report run --out {out}")).code, 0, "{out}");
    }
}

#[test]
fn no_gate_passes_on_a_failed_run_or_against_the_labels() {
    let desk = graded_desk(2, 40);
    let verdicts = |winner: &'static str, count: usize| {
        let row = |query| serde_json::json!({"query_id": query, "model_a": "s00", "model_b": "s01", "winner": (query < count).then_some(winner)});
        (0..40).map(row).collect::<Vec<_>>()
    };
    desk.write_rows("few.jsonl", &verdicts("model_b", 20));
    desk.write_rows("all.jsonl", &verdicts("model_b", 40));
    desk.write_rows("people.jsonl", &verdicts("model_a", 20)[..20]);
    for (flags, cause) in [
        ("few.jsonl", Some("The run failed")),
        ("all.jsonl --labels people.jsonl", Some("labels put s00 clearly ahead")),
        ("all.jsonl", None),
    ] {
        desk.run(&format!(
            "arena a.jsonl --features none --out run --overwrite --verdicts {flags}"
        ));
        let gate = desk.run("compare run s01 s00 --require better");
        assert_eq!(gate.code, i32::from(cause.is_some()), "{flags}: {}", gate.stderr);
        assert!(gate.stderr.contains(cause.unwrap_or_default()), "{}", gate.stderr);
    }
}
