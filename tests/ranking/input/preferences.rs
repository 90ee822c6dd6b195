//! The rows that `audit` and `score` read.

use super::*;

/// The rewards of each row's chosen and rejected response, and the warnings.
#[track_caller]
fn audited(sandbox: &Sandbox, rows: &[Value], flags: &str) -> (Value, Value) {
    sandbox.write_rows("p.jsonl", rows);
    let audit =
        sandbox.json(&format!("audit p.jsonl --model {REWARD} --out audit --overwrite {flags}"));
    let rows = sandbox.read_rows("audit/scores.jsonl");
    (json!([column(&rows, "chosen"), column(&rows, "rejected")]), audit)
}

#[test]
fn one_preference_in_any_layout_gets_one_pair_of_rewards() {
    let sandbox = Sandbox::new();
    let asked = "Name a fish.\n\nOf the sea.";
    let (expected, _) =
        audited(&sandbox, &[json!({"prompt": asked, "chosen": "Cod.", "rejected": "Owl."})], "");
    let said = |from, value| json!({"from": from, "value": value});
    let log = |reply| {
        [("user", asked), ("assistant", reply)].map(
            |(role, value)| json!({"role": role, "content": [{"type": "text", "value": value}]}),
        )
    };
    let vote = |side| json!({"result": [{"type": "pairwise", "value": {"selected": side}}]});
    for (row, flags) in [
        (json!({"chosen_messages": log("Cod."), "rejected_messages": log("Owl.")}), ""),
        (
            json!({"prompt": asked, "chosen": log("Cod."), "rejected": log("Owl."), "messages": log("Cod.")}),
            "",
        ),
        (
            json!({"prompt": asked, "chosen": "Cod.", "rejected": "Owl.", "conversation": "c-17"}),
            "",
        ),
        (
            json!({"instruction": "Name a fish.", "input": "Of the sea.", "chosen": "Cod.", "rejected": "Owl."}),
            "",
        ),
        (json!({"instruction": asked, "input": "", "chosen": "Cod.", "rejected": "Owl."}), ""),
        (
            json!({"conversations": [said("human", asked)], "chosen": said("gpt", "Cod."), "rejected": said("gpt", "Owl.")}),
            "",
        ),
        (json!({"prompt": asked, "response1": "Owl.", "response2": "Cod.", "label": 2}), ""),
        (
            json!({"prompt": asked, "x": "Cod.", "y": "Owl.", "best": "Left"}),
            "--map answer_a=x,answer_b=y,label=best",
        ),
        (
            json!({"prompt": asked, "output_1": "Owl.", "output_2": "Cod.", "label": 1}),
            "--map-value label:0=A,label:1=B",
        ),
        (
            json!({"data": {"prompt": asked, "answer1": "Owl.", "answer2": "Cod."}, "annotations": [vote("right"), vote("left"), vote("right")]}),
            "",
        ),
    ] {
        assert_eq!(audited(&sandbox, std::slice::from_ref(&row), flags).0, expected, "{row}");
    }
}

#[test]
fn ties_are_counted_and_a_label_is_never_guessed_or_ignored() {
    let sandbox = Sandbox::new();
    let row =
        |label| json!({"prompt": "Q", "answer_a": "Cod.", "answer_b": "Owl.", "label": label});
    let (scores, audit) = audited(&sandbox, &[row("A"), row("tie")], "");
    assert!(items(&scores[0]).len() == 1 && warns(&audit, "line 2: a pair is labelled a tie"));
    let (_, audit) = audited(&sandbox, &[row("B")], "--map chosen=answer_a,rejected=answer_b");
    assert!(warns(&audit, "are not used: `label`"));
    sandbox.write_rows("p.jsonl", [&row("0")]);
    sandbox.assert_refused(&format!("audit p.jsonl --model {REWARD}"), "--map-value label:0=A");
}

#[test]
fn audit_asks_a_judge_what_the_arena_asks_it() {
    let sandbox = Sandbox::new();
    let row =
        |system, passage| answer(system, format!("{system} [1]."), json!({"passages": [passage]}));
    sandbox.write_rows("a.jsonl", &[row("ash", "Stone."), row("birch", "Owls.")]);
    sandbox.write("votes.csv", "query_id,model_a,model_b,winner\nq,ash,birch,b\nq,ash,birch,tie\n");
    sandbox.json(&format!("arena a.jsonl --judge {REWARD} --features none --probes 0 --out run"));
    let scores = sandbox.read_rows("run/verdicts.jsonl")[0]["scores"].clone();
    let audit =
        sandbox.json(&format!("audit a.jsonl --labels votes.csv --model {REWARD} --out audit"));
    let row = &sandbox.read_rows("audit/scores.jsonl")[0];
    assert_eq!(json!([row["rejected"], row["chosen"]]), scores);
    assert!(warns(&audit, "are ties, are blank or lack an answer are left out: 1"));
    sandbox.assert_refused(&format!("audit a.jsonl --model {REWARD}"), "--labels");

    let pair = json!({"prompt": "When did the mill open?", "chosen": "ash [1].", "rejected": "No.", "passages": ["Stone."]});
    assert_eq!(audited(&sandbox, &[pair], "").0[0][0], scores[0]);
}

#[test]
fn a_rows_rubric_counts_and_its_other_fields_come_out() {
    let sandbox = Sandbox::new();
    let model = fixture_model("llama");
    let row = json!({"id": 1, "query": "Q", "answer": "A", "answer_a": "A", "answer_b": "B", "checklist": "Brief?"});
    let mut own = row.clone();
    own["rubric"] = json!("Be exact.");
    for (task, key) in [("rate", "score"), ("judge", "p_a")] {
        let output = sandbox.score(task, &model, std::slice::from_ref(&own), &[]);
        let by_flag =
            sandbox.score(task, &model, std::slice::from_ref(&row), &["--rubric", "Be exact."]);
        assert_eq!(output.rows()[0][key], by_flag.rows()[0][key]);
        assert_eq!(output.rows()[0]["meta"]["checklist"], "Brief?");
        assert_eq!(output.stderr.matches("`checklist`").count(), 1);
    }
}

#[test]
fn a_tables_whole_number_joins_the_same_id() {
    let sandbox = Sandbox::new();
    sandbox.write("p.csv", "id,prompt,chosen,rejected\n1,Q,Long one,No\n");
    sandbox.write("s.csv", "id,chosen,rejected\n1.0,2,1\n");
    assert_eq!(sandbox.json("audit p.csv --scores s.csv")["accuracy"], 1.0);
}
