//! The library gives what the commands print.

use dikast::{Error, Model, Options, Verdict};
use serde_json::json;

use crate::support::*;

#[test]
fn each_task_scores_as_the_score_command_does() {
    let (desk, mut options) = (Desk::new(), Options::default());
    options.cache = None;
    let open = |name| {
        Model::open(repository("tests/fixtures/models").join(name).to_str().unwrap(), &options)
            .unwrap()
    };
    let (query, a, b) = ("Which way?", "North.", "South.");
    desk.write_rows("row.jsonl", [&json!({
        "query": query, "prompt": query, "premise": query, "answer_a": a, "answer_b": b, "response": a, "passage": a, "hypothesis": a,
    })]);
    let printed = |task, name, key| {
        desk.json(&format!("score {task} row.jsonl --model @tests/fixtures/models/{name}"))["rows"]
            [0][key]
            .as_f64()
    };
    let first = |outcomes: dikast::Result<Vec<dikast::Outcome<f64>>>| {
        Some(*outcomes.unwrap()[0].value().unwrap())
    };
    assert_eq!(first(open("llama").judge(&[(query, a, b)])), printed("judge", "llama", "p_a"));
    assert_eq!(
        first(open("llama-reward").reward(&[(query, a)])),
        printed("reward", "llama-reward", "score")
    );
    assert_eq!(first(open("bert").rerank(&[(query, a)])), printed("rerank", "bert", "score"));
    let [_, _, contradiction] = *open("deberta-v3").nli(&[(query, a)]).unwrap()[0].value().unwrap();
    assert_eq!(Some(contradiction), printed("nli", "deberta-v3", "contradiction"));
    assert!(matches!(open("llama").nli(&[]), Err(Error::Model { .. })));
}

#[test]
fn verdicts_rank_as_the_rank_command_ranks_them() {
    let desk = graded_desk(4, 10);
    desk.json(&format!("{BY_LENGTH} --out run"));
    let mut rows = desk.read_rows("run/verdicts.jsonl");
    rows.iter_mut().for_each(|row| row["language"] = json!(null));
    desk.write_rows("v.jsonl", &rows);
    let mut verdicts = Vec::from_iter(rows.iter().map(|row| {
        let [query_id, model_a, model_b] =
            ["query_id", "model_a", "model_b"].map(|key| row[key].as_str().unwrap());
        Verdict { query_id, model_a, model_b, p_a: number(&row["p_a"]) }
    }));
    let (ranking, printed) = (dikast::rank(&verdicts).unwrap(), desk.json("rank v.jsonl"));
    assert_eq!(Vec::from_iter(ranking.systems.iter().map(|own| &own.system)), order(&printed));
    for own in ranking.systems {
        let [strength, low, high] =
            ["strength", "low", "high"].map(|key| number(&standing(&printed, &own.system)[key]));
        assert_eq!((own.strength, own.interval), (strength, Some([low, high])));
    }
    verdicts[3].p_a = f64::NAN;
    assert!(dikast::rank(&verdicts).unwrap_err().to_string().contains("verdict 3"));
    assert!(dikast::rank(&[]).is_err());
}
