//! The `evidence` judge: its rules with tiny random models, and its figures with the real ones.

use serde_json::{Value, json};

use crate::judges::MODELS;
use crate::support::*;

/// Each system's score on the first query.
fn scores(sandbox: &Sandbox, run: &str) -> impl Fn(&str) -> f64 + use<> {
    let verdicts = sandbox.read_rows(&format!("{run}/verdicts.jsonl"));
    move |system| {
        let of = |row: &Value| {
            let side = ["model_a", "model_b"].iter().position(|side| row[side] == system)?;
            row["scores"][side].as_f64()
        };
        verdicts.iter().find_map(of).unwrap()
    }
}

fn mills(answerable: Option<bool>, systems: &[(&str, &str)]) -> Vec<Value> {
    let passages = ["The mill was built in 1802. Its wheel is made of oak.", "Owls hunt at night."];
    let row = |query: usize, &(system, answer): &(&str, &str)| json!({"query_id": query, "language": "en", "query": format!("How old is mill {query}?"), "system": system, "answer": answer, "passages": passages, "answerable": answerable});
    (0..6).flat_map(|query| systems.iter().map(move |system| row(query, system))).collect()
}

/// A copied sentence needs no model, and a number that no passage has is never entailed.
const SYSTEMS: [(&str, &str); 7] = [
    ("full", "The mill was built in 1802. Its wheel is made of oak."),
    ("brief", "The mill was built in 1802 [1]."),
    ("hedges", "I am not sure. The mill was built in 1802."),
    ("repeats", "The mill was built in 1802. The mill was built in 1802."),
    ("abstains", "The passages do not say how old it is. They only describe owls."),
    ("invents", "The mill was built in 1756 [1]."),
    ("blank", ""),
];

#[test]
fn an_abstention_stands_between_backed_and_invented_answers() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("a.jsonl", &mills(None, &SYSTEMS));
    let arena = format!("arena a.jsonl --preset small {MODELS} --features evidence_support");
    let run = sandbox.json(&format!("{arena} --out run"));
    let score = scores(&sandbox, "run");
    let ranked = ["brief", "repeats", "abstains", "invents", "blank"].map(&score);
    assert!(ranked.is_sorted_by(|a, b| a > b), "{ranked:?}");
    assert!(score("full") > score("brief") && score("hedges") > score("abstains"));
    assert_eq!(items(&sandbox.json("show run 0 abstains hedges")["claims"]).len(), 1);

    for shard in 0..2 {
        sandbox.json(&format!("{arena} --out shards --shard {shard}/2"));
    }
    assert_eq!(sandbox.json("merge shards")["systems"], run["systems"]);

    sandbox.write_rows("a.jsonl", &mills(None, &SYSTEMS[..2]));
    sandbox.json(&format!("{arena} --out fewer"));
    assert_eq!(scores(&sandbox, "fewer")("brief"), score("brief"));
}

#[test]
fn abstaining_wins_where_no_passage_answers() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("a.jsonl", &mills(Some(false), &SYSTEMS));
    let run =
        sandbox.json(&format!("arena a.jsonl --preset small {MODELS} --features none --out run"));
    assert_eq!((order(&run)[0], &run["judge"]["near_chance"]), ("abstains", &json!(false)));
    let gate = |systems: &str| sandbox.run(&format!("compare run {systems} --require better")).code;
    assert_eq!([gate("abstains invents"), gate("invents abstains")], [0, 1]);
    assert_eq!(sandbox.json("verify run")["passed"], true);
}
