//! `--by`, in every job that has it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

const TOPICS: [&str; 4] = ["law", "maths", "poetry", "travel"];
const BY_LENGTH: &str = "--judge longest --features none --probes 0 --bootstrap 200";

/// The same columns for any kind of row. `topic` is missing in the last.
fn with_columns(query: usize, mut row: Value) -> Value {
    row["query_id"] = json!(query);
    row["language"] = json!(["en", "de", "fr"][query % 3]);
    row["topic"] = json!((query < 160).then_some(TOPICS[query % 4]));
    row["tags"] = json!(["new", "hard"][..query % 5 % 3]);
    row["meta"] = json!({"v0.1": {"level": query % 2, "ok": query < 80}});
    row
}

/// The higher wins. `a` is the worst but in maths, with some noise.
fn quality(query: usize, system: usize) -> usize {
    let usual = if system == 0 && query % 4 == 1 { 4 } else { system };
    4 * usual + (query * (7 + 4 * system) + query / 5) % 6
}

fn answers() -> Vec<Value> {
    let answer = |query, system: usize| {
        let (name, text) = (["a", "b", "c"][system], "word ".repeat(1 + quality(query, system)));
        with_columns(
            query,
            json!({"query": format!("Why {query}?"), "system": name, "answer": text}),
        )
    };
    (0..161).flat_map(|query| (0..3).map(move |system| answer(query, system))).collect()
}

fn verdicts() -> Vec<Value> {
    let verdict = |query, [a, b]: [usize; 2]| {
        let winner = if quality(query, a) > quality(query, b) { "model_a" } else { "model_b" };
        let [a, b] = [a, b].map(|system| ["a", "b", "c"][system]);
        with_columns(query, json!({"model_a": a, "model_b": b, "winner": winner}))
    };
    (0..161).flat_map(|query| [[0, 1], [2, 0], [1, 2]].map(|pair| verdict(query, pair))).collect()
}

/// Of two models, with no ids.
fn scores() -> Vec<Value> {
    let score = |query, system: usize| {
        let chosen = quality(query, system) as f64 - 5.5;
        with_columns(
            query,
            json!({"model": (["a", "b", "c"][system]), "chosen": chosen, "rejected": 0}),
        )
    };
    (0..161).flat_map(|query| [0, 2].map(|system| score(query, system))).collect()
}

/// Holds slices of `job` against runs on their rows alone, and gives its results.
fn assert_like_runs_alone(job: &str, rows: &[Value], keys: &[&str]) -> Value {
    let sandbox = Sandbox::offline();
    let run = |rows: &[Value], by: &str| {
        sandbox.write_rows("rows.jsonl", rows);
        sandbox.json(&format!("{job} rows.jsonl {by}"))
    };
    let all = run(rows, "--by topic --by tags --by meta.v0.1.level --by v0.1.ok --by Language");
    type Holds = fn(&Value) -> bool;
    let slices: [(&str, &str, Holds); 5] = [
        ("topic", "maths", |row| row["topic"] == "maths"),
        ("tags", "hard", |row| items(&row["tags"]).len() == 2),
        ("meta.v0.1.level", "0", |row| row["meta"]["v0.1"]["level"] == 0),
        ("v0.1.ok", "false", |row| row["meta"]["v0.1"]["ok"] == false),
        ("language", "de", |row| row["language"] == "de"),
    ];
    for (field, value, is_in) in slices {
        let alone = run(&Vec::from_iter(rows.iter().filter(|row| is_in(row)).cloned()), "");
        for key in keys {
            assert!(!alone[key].is_null());
            assert_eq!(all["slices"][field][value][key], alone[key], "{key} of {field} {value}");
        }
    }
    assert_eq!(all["slices"]["language"], all["languages"]);
    assert_eq!(all["slices"]["topic"].as_object().unwrap().len(), TOPICS.len());
    assert!(warns(&all, "have no `topic`, and are in none of its slices"));
    sandbox.assert_refused(&format!("{job} rows.jsonl --by topci"), "tags, topic");
    sandbox.assert_refused(&format!("{job} rows.jsonl --by meta"), "meta.KEY");
    all
}

/// By topic: each difference's value, and who is ahead of whom.
fn reversals(results: &Value) -> Vec<String> {
    let by_topic = items(&results["slice_differences"]).iter().filter(|it| it["field"] == "topic");
    let words =
        |it: &Value| ["value", "ahead", "behind"].map(|key| it[key].as_str().unwrap().to_owned());
    by_topic.map(|it| words(it).join(" ")).collect::<BTreeSet<_>>().into_iter().collect()
}

const OF_A_BOARD: [&str; 5] = ["systems", "verdicts", "queries", "leader", "caveats"];

#[test]
fn a_slice_of_verdicts_is_ranked_as_if_alone() {
    let all = assert_like_runs_alone("rank --bootstrap 200", &verdicts(), &OF_A_BOARD);
    assert_eq!(reversals(&all), ["maths a b", "maths a c"]);
}

#[test]
fn a_slice_of_an_arena_is_ranked_as_if_alone() {
    let job = format!("arena {BY_LENGTH} --out run --overwrite");
    let all = assert_like_runs_alone(&job, &answers(), &OF_A_BOARD);
    assert_eq!(reversals(&all), ["maths a b", "maths a c"]);
}

#[test]
fn a_slice_of_an_audit_is_scored_as_if_alone() {
    let of_one = Vec::from_iter(scores().into_iter().filter(|row| row["model"] == "a"));
    let keys = ["accuracy", "intervals", "rows", "calibration"];
    let all = assert_like_runs_alone("audit --bootstrap 200 --scores", &of_one, &keys);
    let first = &all["slice_differences"][0];
    assert_eq!(
        (&first["value"], &first["mean"], &first["elsewhere"]),
        (&json!("maths"), &json!(1.0), &json!(0.0))
    );
}

#[test]
fn a_slice_of_grades_has_the_means_that_it_would_have_alone() {
    let mut rows = answers();
    rows.retain(|row| row["system"] != "b");
    for row in &mut rows {
        let is_right = (row["system"] == "a") == (row["topic"] == "maths");
        row["answer"] = json!(match row["language"].as_str().filter(|_| is_right) {
            Some("en") => "The mill by the river was built a long time ago.",
            Some("de") => "Die Mühle am Fluss wurde vor langer Zeit gebaut.",
            Some(_) => "Le moulin près de la rivière a été construit il y a longtemps.",
            None => "Мельница у реки была построена очень давно.",
        });
    }
    let all = assert_like_runs_alone("grade --only language", &rows, &["systems"]);
    assert_eq!(reversals(&all), ["maths a c"]);
}

#[test]
fn an_audit_keeps_its_slices_in_its_scores_and_may_gain_more() {
    let sandbox = Sandbox::offline();
    sandbox.write_rows("s.jsonl", &scores());
    sandbox.json("audit --scores s.jsonl --out run");
    let first = sandbox.json("audit --scores s.jsonl --out run --by topic");
    let again = sandbox.json("audit --scores run/scores.jsonl --by topic");
    assert_eq!(
        first["slices"]["topic"]["law"]["accuracy"],
        again["slices"]["topic"]["law"]["accuracy"]
    );
    assert!(sandbox.run("audit --scores s.jsonl --by topic").stdout.contains("a, by topic"));
}

#[test]
fn a_finished_run_gains_slices_without_judging_again_and_still_stands() {
    let sandbox = Sandbox::offline();
    sandbox.write_rows("a.jsonl", &answers()[..24]);
    let line = format!("{BY_MODEL} --budget 15 --device cpu --out run");
    let (before, after) = (sandbox.json(&line), sandbox.json(&format!("{line} --by topic")));
    assert_eq!((&after["work"]["computed"], &after["systems"]), (&json!(0), &before["systems"]));
    assert_eq!(sandbox.json("report run"), after);
    let standings = |boards: &Value| -> usize {
        boards.as_object().unwrap().values().map(|board| items(&board["systems"]).len()).sum()
    };
    let all = 3 + standings(&after["languages"]) + standings(&after["slices"]["topic"]);
    assert_eq!(sandbox.json("verify run --sample 0")["drift"]["strength"]["compared"], all);
}

#[test]
fn shards_and_a_config_file_give_the_same_slices() {
    let sandbox = Sandbox::offline();
    sandbox.write_rows("a.jsonl", &answers());
    let line = format!("arena a.jsonl {BY_LENGTH} --by topic");
    let whole = sandbox.json(&format!("{line} --out whole"));
    (0..2).for_each(|shard| drop(sandbox.json(&format!("{line} --out parts --shard {shard}/2"))));
    assert_eq!(sandbox.json("merge parts")["slices"], whole["slices"]);
    sandbox.write("run.toml", "by = [\"topic\"]");
    let configured = format!("arena a.jsonl {BY_LENGTH} --config run.toml --out configured");
    assert_eq!(sandbox.json(&configured)["slices"], whole["slices"]);
}

#[test]
fn a_pair_is_in_a_slice_only_if_both_answers_are() {
    let (sandbox, mut rows) = (Sandbox::offline(), answers());
    for (at, row) in rows.iter_mut().enumerate() {
        row["cut"] = json!(at % 7 == 0);
    }
    sandbox.write_rows("a.jsonl", &rows);
    sandbox.write_rows("whole.jsonl", rows.iter().filter(|row| row["cut"] == false));
    let all = sandbox.json(&format!("arena a.jsonl {BY_LENGTH} --by cut --out all"));
    let alone = sandbox.json(&format!("arena whole.jsonl {BY_LENGTH} --out alone"));
    OF_A_BOARD.iter().for_each(|key| assert_eq!(all["slices"]["cut"]["false"][key], alone[key]));
    assert!(warns(&all, "There is no board for the cut `true`"));
    sandbox.assert_refused("arena a.jsonl --by system --out none", "no slice has a pair");
}

#[test]
fn an_arena_is_sliced_by_a_column_of_its_recorded_verdicts_or_one_that_a_layout_reads() {
    let (sandbox, mut votes, mut rows) = (Sandbox::offline(), verdicts(), answers());
    for (at, vote) in votes.iter_mut().enumerate() {
        vote["panel"] = json!(at % 2);
    }
    rows.iter_mut().for_each(|row| row["text"] = json!(format!("About {}?", row["topic"])));
    sandbox.write_rows("v.jsonl", &votes);
    sandbox.write_rows("a.jsonl", &rows);
    let line = "arena a.jsonl --verdicts v.jsonl --features none --map query=text --out run";
    let arena = sandbox.json(&format!("{line} --by panel --by text"));
    let ranked = sandbox.json("rank v.jsonl --by panel");
    let [ours, theirs] = [&arena, &ranked].map(|it| standing(&it["slices"]["panel"]["1"], "a"));
    ["strength", "low", "verdicts"].iter().for_each(|key| assert_eq!(ours[key], theirs[key]));
    assert_eq!(arena["slices"]["text"]["About \"law\"?"]["queries"], 40);
    assert!(warns(&sandbox.json("verify run"), "The boards by `panel` are not checked"));
}

#[test]
fn a_thin_or_blocked_slice_names_no_winner_and_no_difference() {
    let (sandbox, mut votes) = (Sandbox::offline(), verdicts());
    votes[..9].iter_mut().for_each(|vote| vote["topic"] = json!("rare"));
    sandbox.write_rows("v.jsonl", &votes);
    let text = sandbox.run("rank v.jsonl --by topic").stdout;
    let line = |start: &str| text.lines().find(|line| line.trim().starts_with(start)).unwrap();
    assert!(line("rare").contains("too little data") && line("maths").contains("a is the best"));
    assert!(
        text.contains("Where topic is maths, a is clearly ahead of c, though behind it overall.")
    );

    votes[300..].iter_mut().for_each(|vote| vote["winner"] = Value::Null);
    sandbox.write_rows("v.jsonl", &votes);
    let text = sandbox.run("rank v.jsonl --by topic").stdout;
    assert!(text.contains("maths") && !text.contains("clearly ahead"), "{text}");
}

#[test]
fn a_table_is_sliced_by_its_cells_but_not_by_thousands_of_values() {
    let sandbox = Sandbox::offline();
    let tags = ["\"['x', 'y']\"", "x", "NA", "X"];
    let rows = (0..1001).map(|at| format!("{at},a,b,model_a,{}\n", tags[at % 4]));
    sandbox.write(
        "v.csv",
        &format!("query_id,model_a,model_b,winner,My Tags\n{}", String::from_iter(rows)),
    );
    let board = sandbox.json("rank v.csv --bootstrap 0 --by My~Tags");
    assert_eq!(
        ["x", "y", "X"].map(|tag| &board["slices"]["My Tags"][tag]["verdicts"]),
        [501, 251, 250]
    );
    assert!(
        warns(&board, "250 verdicts have no `My Tags`") && warns(&board, "differ only in case")
    );
    sandbox.assert_refused("rank v.csv --by query_id", "1001 values, more than the limit");
    sandbox.assert_refused("rank v.csv --by language", "no verdict has that column");
}
