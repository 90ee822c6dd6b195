//! No winner is named, and no gate passes, on what a run knows to be weak.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::*;

const RECORDED: &str = "arena a.jsonl --verdicts v.jsonl --features none --out run --overwrite";
const WINNER: &str = "clearly ahead of every other";

/// Verdicts between two systems, of which the first wins those that `wins` says.
fn votes(
    [a, b]: [&str; 2],
    queries: impl IntoIterator<Item = usize>,
    wins: impl Fn(usize) -> bool,
) -> Vec<Value> {
    let vote = |query| json!({"query_id": query, "model_a": a, "model_b": b, "winner": if wins(query) { a } else { b }});
    queries.into_iter().map(vote).collect()
}

fn by(judge: &str, mut votes: Vec<Value>) -> Vec<Value> {
    votes.iter_mut().for_each(|vote| vote["annotator"] = json!(judge));
    votes
}

/// Answers of equal length, from each system to so many queries.
fn answers(systems: &[(&str, usize)]) -> Vec<Value> {
    let of_system = |&(system, queries): &(&str, usize)| {
        let answer = |query: usize| {
            let product = ["legal", "sales"][query % 2];
            json!({"query_id": query, "query": format!("Question {query}?"), "system": system, "answer": "So it is.", "product": product})
        };
        Vec::from_iter((0..queries).map(answer))
    };
    systems.iter().flat_map(of_system).collect()
}

fn sandbox(systems: &[(&str, usize)], votes: &[Value]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_rows("a.jsonl", &answers(systems));
    sandbox.write_rows("v.jsonl", votes);
    sandbox
}

/// What a command prints with `--json`, even if it fails.
fn result(sandbox: &Sandbox, line: &str) -> Value {
    let output = sandbox.run(&format!("{line} --json"));
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{line}: {}", output.stderr))
}

fn blocking(result: &Value) -> Vec<&str> {
    let blocking = items(&result["caveats"]).iter().filter(|caveat| caveat["blocking"] == true);
    blocking.map(|caveat| caveat["kind"].as_str().unwrap()).collect()
}

#[test]
fn no_gate_passes_and_no_winner_is_named_while_a_blocking_caveat_stands() {
    const FAULTS: [&str; 6] = [
        "too_little_data",
        "missing_answers",
        "unscored",
        "labels_disagree",
        "pooled_judges",
        "intervals",
    ];
    let runs = (proptest::sample::subsequence(&FAULTS, 0..=2), 24..60_usize, any::<[bool; 2]>());
    let config = Config { cases: 48, rng_seed: RngSeed::Fixed(1), ..Config::default() };
    let check = |(faults, queries, [no_text, soft]): (Vec<&str>, usize, [bool; 2])| {
        let has = |fault| faults.contains(&fault);
        let queries = if has("too_little_data") { 2 + queries % 3 } else { queries };
        let answered = if has("missing_answers") { queries * 3 / 4 } else { queries };
        // On what is there, `new` is far ahead of `old`.
        let mut verdicts = [
            by("ash", votes(["new", "base"], 0..answered, |query| query % 12 != 7)),
            by(
                if has("pooled_judges") { "birch" } else { "ash" },
                votes(["old", "base"], 0..queries, |query| query % 4 == 1),
            ),
        ]
        .concat();
        for (at, verdict) in verdicts.iter_mut().enumerate() {
            if has("unscored") && at % 3 == 2 {
                verdict["winner"] = Value::Null;
            } else if soft {
                verdict["p_a"] = json!(if verdict["winner"] == "base" { 0.2 } else { 0.9 });
            }
        }
        let sandbox = sandbox(&[("new", answered), ("old", queries), ("base", queries)], &verdicts);
        sandbox.write_rows("people.jsonl", &votes(["new", "old"], 0..queries, |_| false));
        let flags = [
            (has("labels_disagree"), " --labels people.jsonl"),
            (has("intervals"), " --bootstrap 30"),
            (no_text, " --no-text"),
        ];
        let flags = String::from_iter(flags.map(|(holds, flag)| if holds { flag } else { "" }));
        let run = result(&sandbox, &format!("{RECORDED}{flags}"));
        let conclusion = run["conclusion"].as_str().unwrap();
        prop_assert_eq!(conclusion.contains(WINNER), faults.is_empty(), "{}", conclusion);
        if let [only] = faults[..] {
            prop_assert_eq!(blocking(&run), [only]);
        }
        let pages =
            ["report.html", "leaderboard.md"].map(|name| sandbox.read(&format!("run/{name}")));
        prop_assert!(
            pages.iter().all(|page| page.contains("new is the best") == faults.is_empty())
        );
        for require in ["better", "non-inferior --margin 50", "no-regression"] {
            let found = result(&sandbox, &format!("compare run new old --require {require}"));
            let gate = &found["gate"];
            prop_assert!(
                gate["passed"] == faults.is_empty() && found["trusted"] == faults.is_empty()
            );
            prop_assert_eq!(items(&gate["needs"]).len(), blocking(&found).len());
        }
        Ok(())
    };
    TestRunner::new(Config { failure_persistence: None, ..config }).run(&runs, check).unwrap();
}

#[test]
fn four_verdicts_decide_nothing_and_forty_do() {
    for (queries, code) in [(4, 1), (40, 0)] {
        let sandbox = sandbox(
            &[("new", queries), ("old", queries)],
            &votes(["new", "old"], 0..queries, |_| true),
        );
        assert_eq!(sandbox.run(RECORDED).stdout.contains(WINNER), code == 0);
        assert_eq!(sandbox.run("rank v.jsonl").stdout.contains(WINNER), code == 0);
        let gate = sandbox.run("compare run new old --require better");
        assert_eq!((gate.code, gate.stdout.contains("is better than")), (code, code == 0));
        assert_eq!(gate.stdout.contains("needs verdicts on 5 queries"), code == 1);
    }
}

#[test]
fn a_system_that_lacks_answers_shows_its_share_and_only_it_is_held_back() {
    let sandbox = sandbox(&[("new", 20), ("old", 40)], &votes(["new", "old"], 0..20, |_| true));
    let table = sandbox.run(RECORDED).stdout;
    assert!(table.contains("new (20 of 40)") && table.contains("50%"), "{table}");
    let run = sandbox.json("report run");
    assert_eq!(["new", "old"].map(|name| number(&standing(&run, name)["answered"])), [0.5, 1.0]);
    assert_eq!(sandbox.run("compare run new old --require better").code, 1);
    sandbox.json(&format!("{RECORDED} --max-unscored 0.5"));
    assert_eq!(sandbox.run("compare run new old --require better").code, 0);
    sandbox.write_rows("v.jsonl", &votes(["new", "old"], 0..20, |_| false));
    sandbox.json(RECORDED);
    assert_eq!(sandbox.run("compare run old new --require better").code, 0);
}

#[test]
fn a_barely_measured_system_moves_no_interval_and_heads_no_conclusion() {
    let settled = [
        votes(["ash", "birch"], 0..60, |query| query % 4 > 0),
        votes(["birch", "cedar"], 0..60, |query| query % 3 > 0),
        votes(["ash", "cedar"], 0..60, |query| query % 7 > 0),
    ];
    let sandbox = sandbox(&[], &settled.concat());
    let before = sandbox.json("rank v.jsonl");
    for count in [1, 8] {
        sandbox.write_rows("new.jsonl", &votes(["new", "ash"], 0..count, |_| true));
        let after = sandbox.json("rank v.jsonl new.jsonl");
        for (name, key) in
            ["ash", "birch", "cedar"].iter().flat_map(|name| [(name, "low"), (name, "high")])
        {
            let [was, is] = [&before, &after].map(|board| number(&standing(board, name)[key]));
            assert!((was - is).abs() < 0.03, "{name}'s {key}: {was}, and then {is}");
        }
        assert_eq!(standing(&after, "new")["joint_rank_range"], json!([1, 4]));
        let printed = sandbox.run("rank v.jsonl new.jsonl").stdout;
        assert!(printed.starts_with("ash is the best of 3 well-measured systems"), "{printed}");
    }
}

#[test]
fn pooled_judges_are_named_but_a_crowd_is_not() {
    let pair = |judge: &str, wins| by(judge, votes(["ash", "birch"], 0..6, move |_| wins));
    let sandbox = sandbox(&[], &[pair("strict", true), pair("kind", false)].concat());
    let pooled = sandbox.json("rank v.jsonl");
    assert!(warns(
        &pooled,
        "annotator=kind, annotator=strict. To keep one, add --where annotator=kind"
    ));
    let one = sandbox.run("rank v.jsonl --where annotator=kind");
    assert!(one.stdout.contains("Only rows with annotator=kind") && !one.stderr.contains("pooled"));
    sandbox.write_rows(
        "v.jsonl",
        &Vec::from_iter((0..30).flat_map(|at| pair(&format!("user {at}"), true))),
    );
    assert!(!warns(&sandbox.json("rank v.jsonl"), "pooled"));
}

#[test]
fn a_filter_is_in_every_heading() {
    let sandbox = sandbox(&[("new", 20), ("old", 20)], &[]);
    for (line, files) in [
        ("arena a.jsonl --judge longest --features none", ["report.html", "leaderboard.md"]),
        ("grade a.jsonl --only language --language en", ["report.html", "grades.md"]),
    ] {
        let out = &line[..5];
        let printed = sandbox.run(&format!("{line} --where product=legal --out {out}")).stdout;
        assert!(printed.lines().next().unwrap().contains("product=legal"), "{printed}");
        assert!(
            files
                .iter()
                .all(|name| sandbox.read(&format!("{out}/{name}")).contains("product=legal"))
        );
    }
    assert!(sandbox.run("compare arena new old").stdout.contains("product=legal"));
}

#[test]
fn a_judge_with_too_few_probes_is_untested_above_the_board() {
    let sandbox = graded_sandbox(3, 6);
    let printed = sandbox.run(&format!("{BY_MODEL} --where language=en --out run")).stdout;
    assert!(printed.find("is untested").unwrap() < printed.find("Rank").unwrap(), "{printed}");
    assert!(blocking(&result(&sandbox, "compare run s00 s01")).contains(&"untested_judge"));
}

#[test]
fn labels_that_disagree_are_said_in_both_orders_and_can_decide_the_gate() {
    let sandbox =
        sandbox(&[("new", 60), ("old", 60)], &votes(["new", "old"], 0..60, |query| query % 5 == 0));
    sandbox.write_rows("people.jsonl", &votes(["new", "old"], 0..25, |query| query != 1));
    let run = sandbox.json(&format!("{RECORDED} --labels people.jsonl --no-text"));
    for systems in ["new old", "old new"] {
        assert!(warns(
            &sandbox.json(&format!("compare run {systems}")),
            "labels put new clearly ahead of old"
        ));
        assert_eq!(sandbox.run(&format!("compare run {systems} --require better")).code, 1);
    }
    let gate = sandbox.json("compare run new old --corrected --require better");
    let [new, old] =
        ["new", "old"].map(|name| number(&standing(&run["corrected"], name)["strength"]));
    assert!((number(&gate["difference"]) - (new - old)).abs() < 1e-9);
    assert_eq!(sandbox.run("compare run old new --corrected --require no-regression").code, 1);

    let mut ties = votes(["new", "old"], 0..25, |_| true);
    ties.iter_mut().for_each(|label| label["winner"] = json!("tie"));
    sandbox.write_rows("people.jsonl", &ties);
    let run = sandbox.json(&format!("{RECORDED} --labels people.jsonl --ties drop"));
    assert!(run["corrected"].is_null() && warns(&run, "because every verdict is a tie"));
    sandbox.assert_refused("compare run new old --corrected", "no corrected board");
}

#[test]
fn a_judge_is_held_against_guessing_and_the_longer_answer_with_intervals() {
    // Of each 100 labels, the judge agrees with so many, and the longer answer with 61.
    for (labels, agreed, doubts) in [
        (40, 52, &["untested_judge"][..]),
        (1000, 52, &["judge_near_chance"]),
        (1000, 56, &["weak_judge"]),
        (1000, 75, &[]),
    ] {
        let (place, sandbox) = (|query: usize| query * 37 % 100, Sandbox::new());
        let mut rows = answers(&[("new", labels), ("old", labels)]);
        rows[..labels].iter_mut().for_each(|row| row["answer"] = json!("So it is, at length."));
        sandbox.write_rows("a.jsonl", &rows);
        let people = |query| place(query) < 61;
        let judge = |query| people(query) == (place(query) < agreed);
        sandbox.write_rows("v.jsonl", &votes(["new", "old"], 0..labels, judge));
        sandbox.write_rows("people.jsonl", &votes(["new", "old"], 0..labels, people));
        let run = sandbox.json(&format!("{RECORDED} --labels people.jsonl"));
        assert_eq!(blocking(&run), doubts, "{agreed}% of {labels}");
        if agreed == 56 {
            // scipy.stats.beta.ppf([0.025, 0.975], 560.5, 440.5)
            let [low, high] = ["low", "high"].map(|end| number(&run["judge"]["agreement"][end]));
            assert!((low - 0.5291).abs() < 1e-3 && (high - 0.5906).abs() < 1e-3);
            assert!((number(&run["judge"]["lead_over_longest"]["share"]) + 0.05).abs() < 1e-9);
        }
    }
}

#[test]
fn an_open_comparison_says_how_many_more_queries_it_needs() {
    let sandbox =
        sandbox(&[("new", 100), ("old", 100)], &votes(["new", "old"], 0..100, |query| query < 54));
    assert!(sandbox.run(RECORDED).stdout.contains("more queries would separate new from old"));
    let more = |flags: &str| {
        result(&sandbox, &format!("compare run new old {flags}"))["more_queries"].take()
    };
    // A win rate of 55% takes 783 games at 80% power (Fleiss, 1981).
    let needed = number(&more("--difference 0.2")["queries"]) + 100.0;
    assert!((needed / 783.0 - 1.0).abs() < 0.2, "{needed}");
    assert_eq!(more("--difference 2")["queries"], 0);
    assert!(more("--require non-inferior --margin 1").is_null());
    sandbox.assert_refused("compare run new old --difference 0", "other than 0");
}

#[test]
fn the_order_of_storage_is_not_a_position_bias() {
    let stored = votes(["ash", "birch"], 0..12, |_| true);
    let sandbox = sandbox(&[("ash", 12), ("birch", 12), ("cedar", 12)], &stored);
    assert!(sandbox.json(RECORDED)["judge"]["first_wins"].is_null());
    let swapped = votes(["birch", "ash"], 0..2, |_| false);
    sandbox.write_rows("v.jsonl", &[stored.clone(), swapped].concat());
    assert_eq!(sandbox.json(RECORDED)["judge"]["first_wins"], json!({"share": 0.5, "count": 4}));
    let others =
        [["ash", "cedar"], ["birch", "cedar"]].map(|pair| votes(pair, 0..12, |query| query > 3));
    sandbox.write_rows("v.jsonl", &[stored, others.concat()].concat());
    sandbox.assert_refused("rank v.jsonl --position", "never change places");
}

#[test]
fn a_system_whose_verdicts_are_the_same_has_not_changed() {
    let systems = ["ash", "birch", "cedar", "elm"].map(|name| (name, 60));
    let against_ash =
        |name, period: usize| votes([name, "ash"], 0..60, move |query| query % period == 0);
    let sandbox = sandbox(&systems, &[against_ash("birch", 2), against_ash("cedar", 6)].concat());
    sandbox.json(&RECORDED.replace("--out run", "--out old"));
    // Cedar improves, and a new system beats ash and loses to birch.
    let new = [
        against_ash("birch", 2),
        against_ash("cedar", 2),
        against_ash("elm", 1),
        votes(["elm", "birch"], 0..60, |_| false),
    ];
    sandbox.write_rows("v.jsonl", &new.concat());
    let since = sandbox.json(&format!("{RECORDED} --since old"))["since"].take();
    assert_eq!(sandbox.json("report run --since old")["since"], since);
    let change = |name| ["low", "shift", "high"].map(|key| number(&standing(&since, name)[key]));
    for [low, shift, high] in ["ash", "birch"].map(change) {
        assert!(shift.abs() < 0.02 && low <= 0.0 && high >= 0.0, "{since}");
    }
    let [low, shift, _] = change("cedar");
    assert!(low > 0.0 && (shift - 5_f64.ln()).abs() < 0.05, "{since}");
}

#[test]
fn a_verdict_is_shown_in_the_order_asked_for() {
    let sandbox = graded_sandbox(2, 2);
    sandbox.json(&format!("{BY_MODEL} --out run"));
    let [stored, turned] =
        ["s00 s01", "s01 s00"].map(|pair| sandbox.json(&format!("show run 0 {pair}")));
    assert_eq!((&turned["model_a"], &turned["answers"][0]), (&json!("s01"), &stored["answers"][1]));
    assert!((number(&stored["p_a"]) + number(&turned["p_a"]) - 1.0).abs() < 1e-12);
    assert_eq!(turned["prompts"][0], stored["prompts"][1]);
    assert_eq!(turned["orders"][0]["a"], stored["orders"][1]["b"]);
}

#[test]
fn a_pair_that_the_cut_made_identical_is_never_a_result() {
    const MODELS: &str = "--max-tokens 128 --device cpu --model @tests/fixtures/models";
    let sandbox = Sandbox::new();
    let text = |query: usize, end: &str| {
        format!("{}{end}", "The mill stands by the river. ".repeat(if query < 6 { 200 } else { 1 }))
    };
    let mut rows = answers(&[("new", 8), ("old", 8)]);
    rows.iter_mut()
        .enumerate()
        .for_each(|(at, row)| row["answer"] = json!(text(at % 8, ["Yes.", "No."][at / 8])));
    sandbox.write_rows("a.jsonl", &rows);
    let pair = |query| json!({"prompt": format!("Question {query}?"), "chosen": text(query, "Yes."), "rejected": text(query, "No.")});
    sandbox.write_rows("pairs.jsonl", &Vec::from_iter((0..8).map(pair)));

    let reasoning = "llama --max-tokens 1024 --reasoning --max-new-tokens 2 --unparsed half";
    for model in ["llama-reward", "llama --max-tokens 1024", reasoning] {
        let flags = if model == "llama-reward" { MODELS } else { "--model @tests/fixtures/models" };
        let audit = result(&sandbox, &format!("audit pairs.jsonl {flags}/{model}"));
        assert!(audit["models"][0]["unscored"] == 6 && warns(&audit, "made identical"), "{model}");
    }
    let arena =
        "arena a.jsonl --features none --probes 0 --max-tokens 128 --judge @tests/fixtures/models";
    let run = result(&sandbox, &format!("{arena}/llama-reward --out run"));
    assert!(run["verdicts"] == 2 && warns(&run, "made identical"));
    let pairwise =
        result(&sandbox, &format!("{}/llama --out pairwise", arena.replace("128", "1024")));
    assert!(blocking(&pairwise).contains(&"cuts"), "{}", pairwise["caveats"]);
    for kind in ["lora --validation 0", "head"] {
        let output =
            sandbox.run(&format!("tune {kind} pairs.jsonl {MODELS}/llama --out tuned --overwrite"));
        assert!(output.code != 0 && output.stderr.contains("made identical"), "{}", output.stderr);
    }
}
