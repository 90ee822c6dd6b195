//! The `evidence` judge: its rules with tiny random models, and its figures with the real ones.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::judges::MODELS;
use crate::public_data::{rows_of, sandbox_of};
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

/// The judge was fitted on the first, third and so on of the topics, in the order of their ids.
#[test]
#[ignore = "needs DIKAST_DATA; downloads models"]
fn it_agrees_with_people_on_held_out_topics() {
    let sandbox = sandbox_of("crowdrag25");
    let topics = sandbox.read_rows("retrieval.jsonl");
    let topics = BTreeSet::from_iter(topics.iter().map(|row| row["topic"].to_string()));
    let held_out = BTreeSet::from_iter(topics.into_iter().skip(1).step_by(2));
    for (file, key) in [("responses", "topic"), ("retrieval", "topic"), ("ratings", "query_id")] {
        let rows = sandbox.read_rows(&format!("{file}.jsonl"));
        let rows = rows.iter().filter(|row| held_out.contains(&row[key].to_string()));
        sandbox.write_rows(&format!("held-out-{file}.jsonl"), rows);
    }
    let run = sandbox.json(
        "arena held-out-responses.jsonl held-out-retrieval.jsonl --labels held-out-ratings.jsonl \
         --preset small --features none --device cpu --dtype int8 --probes 24 --out run",
    );
    let people = sandbox.json("rank held-out-ratings.jsonl held-out-responses.jsonl");
    let places = Vec::from_iter(
        order(&run).into_iter().map(|system| number(&standing(&people, system)["rank"])),
    );
    let pairs = (0..6).flat_map(|a| (0..a).map(move |b| (a, b)));
    let tau = pairs.map(|(a, b)| (places[a] - places[b]).signum()).sum::<f64>() / 15.0;
    let (judge, probes) = (&run["judge"], &run["judge"]["probes"]);
    println!("{:?} against {:?}: tau {tau:.2}; {judge}", order(&run), order(&people));
    assert!(number(&judge["agreement"]["share"]) >= 0.58 && tau >= 0.6);
    for (probe, least) in [("off_topic", 0.95), ("padded", 0.95), ("changed_facts", 0.85)] {
        assert!(number(&probes[probe]["share"]) >= least, "{probe}");
    }
}

fn table(name: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(fixtures().join("evidence").join(name)).unwrap();
    text.lines().map(|line| line.split('\t').map(str::to_owned).collect()).collect()
}

/// `nomiracl.tsv` has model-written answers: a language, a subset, the place of a query in it, and
/// an answer that is supported or else invented. The judge was fitted on the places 0 and 2, and its
/// cues on `wordings.tsv`.
#[test]
#[ignore = "needs DIKAST_DATA; downloads models"]
fn abstaining_beats_inventing_and_loses_to_support() {
    let (wordings, mut rows, mut subsets) =
        (table("held-out-wordings.tsv"), Vec::new(), Vec::new());
    for (id, cells) in table("nomiracl.tsv").iter().enumerate() {
        let [language, subset, place, answer] = &cells[..] else { panic!("four columns") };
        let place: usize = place.parse().unwrap();
        if [0, 2].contains(&place) {
            continue;
        }
        let queries = rows_of(&format!("nomiracl/{language}.jsonl"));
        let query = queries.iter().filter(|row| row["subset"] == *subset).nth(place).unwrap();
        let passages =
            Vec::from_iter(items(&query["passages"]).iter().map(|passage| &passage["text"]));
        let abstentions = wordings.iter().filter(|cells| cells[..2] == [language, "abstains"]);
        let abstention = &abstentions.cycle().nth(subsets.len()).unwrap()[2];
        rows.extend([("abstains", abstention), ("answers", answer)].map(|(system, answer)| {
            json!({"query_id": id, "language": language, "query": query["query"], "passages": passages, "system": system, "answer": answer, "answerable": subset == "relevant"})
        }));
        subsets.push((id.to_string(), subset.clone()));
    }
    let sandbox = Sandbox::new();
    let shares = |rows: &[Value], run: &str| {
        sandbox.write_rows("a.jsonl", rows);
        sandbox
            .json(&format!("arena a.jsonl --preset small --features none --probes 0 --out {run}"));
        let verdicts = sandbox.read_rows(&format!("{run}/verdicts.jsonl"));
        [("non_relevant", "abstains"), ("relevant", "answers")].map(|(subset, better)| {
            let ids =
                Vec::from_iter(subsets.iter().filter(|(_, of)| of == subset).map(|(id, _)| id));
            let won = verdicts.iter().filter(|row| {
                ids.iter().any(|&id| row["query_id"] == *id)
                    && row[row["winner"].as_str().unwrap()] == better
            });
            let won = won.count();
            println!("{run}, {subset}: `{better}` wins {won} of {}", ids.len());
            won as f64 / ids.len() as f64
        })
    };
    assert!(shares(&rows, "labelled").iter().all(|&share| share >= 0.85));
    rows.iter_mut().for_each(|row| row["answerable"] = Value::Null);
    // Without labels the judge falls short of 85%, since the NLI model accepts some inventions.
    let [abstaining, answering] = shares(&rows, "unlabelled");
    assert!(abstaining >= 0.8 && answering >= 0.85);
}

#[test]
#[ignore = "needs DIKAST_DATA; downloads models"]
fn a_long_run_first_says_how_long_it_will_take() {
    let sandbox = sandbox_of("crowdrag25");
    let mut run = sandbox.start(
        "arena responses.jsonl retrieval.jsonl --preset small --device cpu --threads 1 --out run",
    );
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.find(|line| line.contains("will take") || line.contains("tokens")).unwrap();
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(
        first.starts_with("This run will take about") && first.contains("--features text"),
        "{first}"
    );
}
