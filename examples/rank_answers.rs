//! Ranks three systems by how relevant a reranker finds their answers.
//!
//! `cargo run --release --example rank_answers [MODEL]`

use dikast::{Model, Options, Outcome, Verdict};

const SYSTEMS: [&str; 3] = ["direct", "vague", "off-topic"];
/// Model-written: a query, and each system's answer.
const ANSWERS: [(&str, [&str; 3]); 3] = [
    (
        "When did the Panama Canal open?",
        ["The Panama Canal opened in 1914.", "Canals took long to build.", "Owls hunt at night."],
    ),
    (
        "Why is the sky blue?",
        [
            "The sky is blue because air scatters blue light most.",
            "The sky has many colours.",
            "Bread needs yeast.",
        ],
    ),
    (
        "What do bees make honey from?",
        ["Bees make honey from nectar.", "Bees are busy insects.", "Trains run on rails."],
    ),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).unwrap_or("ms-marco-minilm-l6-v2".into());
    let model = Model::open(&name, &Options::default())?;
    let pairs: Vec<_> = ANSWERS
        .iter()
        .flat_map(|(query, answers)| answers.map(|answer| (*query, answer)))
        .collect();
    let scores = model.rerank(&pairs)?;

    let mut verdicts = Vec::new();
    for ((query_id, _), scores) in ANSWERS.iter().zip(scores.chunks(SYSTEMS.len())) {
        for (a, b) in [(0, 1), (0, 2), (1, 2)] {
            match (&scores[a], &scores[b]) {
                (Outcome::Scored { value: first, .. }, Outcome::Scored { value: second, .. }) => {
                    let p_a = 1.0 / (1.0 + (second - first).exp());
                    verdicts.push(Verdict {
                        query_id,
                        model_a: SYSTEMS[a],
                        model_b: SYSTEMS[b],
                        p_a,
                    });
                }
                (Outcome::Unscored(reason), _) | (_, Outcome::Unscored(reason)) => {
                    eprintln!("left out: {reason}")
                }
            }
        }
    }
    let ranking = dikast::rank(&verdicts)?;
    ranking.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    for standing in ranking.systems {
        println!("{:10} {:+.2}", standing.system, standing.strength);
    }
    Ok(())
}
