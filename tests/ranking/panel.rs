//! The arena's juries, second judges and boards by criterion.

use serde_json::{Value, json};

use crate::support::*;

const ARENA: &str = "arena a.jsonl --features none --probes 2 --bootstrap 50 --device cpu";
const LLAMA: &str = "@tests/fixtures/models/llama";
const REWARD: &str = "@tests/fixtures/models/llama-reward";

fn p_a(rows: &[Value]) -> Vec<f64> {
    rows.iter().map(|row| number(&row["p_a"])).collect()
}

#[test]
fn a_jury_is_the_mean_of_its_members_each_with_the_record_it_has_alone() {
    let sandbox = graded_sandbox(3, 4);
    let judges = ["longest", LLAMA, REWARD];
    let run = sandbox.json(&format!("{ARENA} --judge {} --out jury", judges.join(" --judge ")));
    let mut alone = Vec::new();
    for (at, judge) in judges.iter().enumerate() {
        let own = sandbox.json(&format!("{ARENA} --judge {judge} --out {at}"));
        let member = &run["jury"]["members"][at];
        assert_eq!(member["systems"], own["systems"]);
        for key in ["name", "kind", "order_flips", "longer_wins"] {
            assert_eq!(member[key], own["judge"][key], "{key}");
        }
        assert!(number(&member["all_probes"]["count"]) > 0.0);
        alone.push(p_a(&sandbox.read_rows(&format!("{at}/verdicts.jsonl"))));
    }
    for (at, jury) in p_a(&sandbox.read_rows("jury/verdicts.jsonl")).into_iter().enumerate() {
        assert!((jury - alone.iter().map(|own| own[at]).sum::<f64>() / 3.0).abs() < 1e-12);
    }
    let same =
        alone[0].iter().zip(&alone[1]).filter(|(a, b)| a.total_cmp(&0.5) == b.total_cmp(&0.5));
    let agreement = items(&run["jury"]["agreement"]);
    assert_eq!(
        agreement[0]["same_winner"],
        json!({"share": same.count() as f64 / 12.0, "count": 12})
    );
    assert_eq!((agreement.len(), &run["judge"]["kind"]), (3, &json!("jury")));

    assert_eq!(sandbox.json("verify jury --device cpu")["drift"]["p_a"]["compared"], 12);
    assert!(sandbox.run("show jury").stdout.contains("longest gives p_a"));
    assert_eq!(sandbox.json(&format!("{ARENA} --out jury"))["jury"], run["jury"]);
    sandbox.assert_refused(
        &format!("{ARENA} --judge longest --out jury"),
        "whose judge was longest, ",
    );
    sandbox
        .assert_refused(&format!("{ARENA} --judge longest --judge longest --out x"), "named twice");
}

#[test]
fn a_second_judge_corrects_the_board_as_labels_would() {
    let sandbox = graded_sandbox(3, 10);
    let line = format!("{ARENA} --judge longest --second-judge {LLAMA}");
    let mut run = sandbox.json(&format!("{line} --second-share 0.3 --out run"));
    let second = sandbox.read_rows("run/second-verdicts.jsonl");
    assert_eq!((second.len(), &run["second_judge"]["queries"]), (9, &json!(3)));
    assert_eq!(run["second_judge"]["against_first"]["same_winner"]["count"], 9);
    assert_eq!(sandbox.json("verify run --device cpu")["drift"]["p_a"]["compared"], 39);
    assert!(sandbox.read("run/report.html").contains("Corrected by the second judge"));

    let labelled = sandbox
        .json(&format!("{line} --second-share 0.3 --labels run/second-verdicts.jsonl --out both"));
    assert_eq!(labelled["second_judge"]["corrected"], run["corrected"]);
    assert_eq!(labelled["second_judge"]["agreement"]["share"], 1.0);
    assert!(run["corrected"].as_object_mut().unwrap().shift_remove("by").is_some());
    assert_eq!(labelled["corrected"], run["corrected"]);

    let larger = sandbox.json(&format!("{line} --second-share 0.5 --out larger"));
    assert!(
        second.iter().all(|row| sandbox.read_rows("larger/second-verdicts.jsonl").contains(row))
    );
    assert_eq!(larger["systems"], run["systems"]);
    sandbox.assert_refused(&format!("{line} --second-share 0 --out x"), "above 0");
    sandbox.assert_refused(&format!("{ARENA} --second-share 0.5 --out x"), "--second-judge");
}

#[test]
fn a_criterions_board_is_that_of_its_rubric() {
    let sandbox = Sandbox::new();
    let mut answers = graded_answers(3, 4);
    answers.iter_mut().for_each(|answer| answer["product"] = json!("Mill"));
    sandbox.write_rows("a.jsonl", &answers);
    sandbox.write("c.toml", "criteria.polite.question = 'Is it polite to users of {{ product }}?'\ncriteria.depth = {question = 'How deep?', levels = ['not', 'very']}");
    sandbox.write("polite.txt", "Go only by this question about an answer: Is it polite to users of Mill?\nYes is better than no.");
    for flags in ["", "--pointwise"] {
        let line = format!("{ARENA} --judge {LLAMA} {flags} --overwrite");
        let run = sandbox.json(&format!("{line} --criteria c.toml --out run"));
        let polite = sandbox.json(&format!("{line} --rubric polite.txt --out polite"));
        assert_eq!(run["criteria"]["polite"]["systems"], polite["systems"]);
        assert_ne!(run["criteria"]["depth"]["systems"], polite["systems"]);
        let difference =
            |flags: &str| sandbox.json(&format!("compare {flags} s00 s01"))["difference"].take();
        assert_eq!(difference("run --criterion polite"), difference("polite"));
        assert_eq!(sandbox.json("verify run --device cpu")["drift"]["p_a"]["compared"], 36);
    }
    assert!(sandbox.read("run/leaderboard.csv").contains("\ncriterion:depth,all,"));
    sandbox.assert_refused("compare run s00 s01 --criterion wit", "no board for `wit`");
    sandbox.assert_refused(
        &format!("{ARENA} --judge longest --criteria c.toml --out x"),
        "needs a language model",
    );
    sandbox.edit("a.jsonl", "Mill", "Weir");
    sandbox.assert_refused(
        &format!("{ARENA} --judge {LLAMA} --criteria c.toml --out x"),
        "differs between the systems",
    );
}

#[test]
fn shards_do_the_work_of_a_jury_a_second_judge_and_the_criteria() {
    let sandbox = graded_sandbox(3, 6);
    sandbox.write("c.toml", "criteria.short.question = 'Is it short?'");
    sandbox.write(
        "dikast.toml",
        &format!(
            "judge = ['longest', '{}']\nsecond-share = 0.5\ncriteria = 'c.toml'",
            fixture_model("llama")
        ),
    );
    let line = format!("{ARENA} --second-judge {REWARD}").replace("--probes 2", "--probes 0");
    let whole = sandbox.json(&format!("{line} --no-cache --out whole"));
    for shard in 0..2 {
        sandbox.json(&format!("{line} --shard {shard}/2 --out run"));
    }
    let merged = sandbox.json("merge run");
    assert_eq!(
        (&merged["work"]["computed"], &merged["second_judge"]["queries"]),
        (&json!(0), &json!(3))
    );
    assert_eq!(findings(merged), findings(whole));
}

#[test]
fn a_pointwise_template_that_names_the_reference_is_shown_it() {
    let sandbox = Sandbox::new();
    sandbox.write("t.jinja", "{{ query }} {{ reference }} {{ answer }} Rate it from 1 to 5.");
    let scores = ["A mill.", "An owl."].map(|reference| {
        let row = |system| json!({"query_id": 1, "query": "What?", "system": system, "answer": system, "reference": reference});
        sandbox.write_rows("a.jsonl", &["ash", "birch"].map(row));
        sandbox.json(&format!("{ARENA} --judge {LLAMA} --pointwise --template t.jinja --out run --overwrite"));
        sandbox.read_rows("run/verdicts.jsonl")[0]["scores"].take()
    });
    assert_ne!(scores[0], scores[1]);
}
