use std::collections::{BTreeMap, HashMap, HashSet};

use rayon::prelude::*;

use super::*;
use crate::ranking::ratings::FitOptions;
use crate::ranking::simulation::coverage;
use crate::record::{Query, Winner};
use crate::stats::summary::{kendall_tau, mean};

fn everyone(index: &Index, systems: usize, pairing: Pairing, seed: u64) -> Vec<Pair> {
    let answering = (0..index.queries.len()).map(|query| (query, (0..systems).collect())).collect();
    candidate_pairs(index, &answering, &draw_queries(index, &answering, None, seed), pairing, seed)
}

fn index(systems: Vec<String>, queries: usize) -> Index {
    let query = |n| Query { id: format!("{n:04}"), language: "en".into() };
    Index { systems, queries: (0..queries).map(query).collect() }
}

#[test]
fn schedules_hold_each_pair_once_and_a_newcomer_adds_only_its_own() {
    let index = index((0..13).map(|n| format!("s{n:02}")).collect(), 7);
    for size in 2..13 {
        let all = everyone(&index, size, Pairing::All, 0);
        assert_eq!(
            [all.len(), all.iter().collect::<HashSet<_>>().len()],
            [7 * size * (size - 1) / 2; 2]
        );
        let before: HashSet<_> = everyone(&index, size, Pairing::Sparse, 0).into_iter().collect();
        assert_eq!(before.len(), all.len().min(7 * 2 * size));
        let after = everyone(&index, size + 1, Pairing::Sparse, 0);
        assert!(after.iter().all(|pair| before.contains(pair) || pair.systems[1] == size));
    }
}

/// Every pair of 14 translation systems on 529 segments, from professional translators' ratings.
fn translation_verdicts() -> (Index, HashMap<Pair, Verdict>) {
    let folder = std::env::var("DIKAST_DATA").expect("DIKAST_DATA names the data folder");
    let text =
        std::fs::read_to_string(format!("{folder}/wmt-mqm-ted/mqm_ted_ende.avg_seg_scores.tsv"))
            .unwrap();
    let mut segments: BTreeMap<&str, BTreeMap<&str, f64>> = BTreeMap::new();
    for line in text.lines().skip(1) {
        if let [system, score, segment] = line.split_whitespace().collect::<Vec<_>>()[..]
            && let Ok(score) = score.parse()
        {
            segments.entry(segment).or_default().insert(system, score);
        }
    }
    let systems = segments["1"].keys().map(|&name| name.to_owned()).collect();
    let scores: Vec<Vec<f64>> =
        segments.values().map(|scores| scores.values().copied().collect()).collect();
    let index = index(systems, scores.len());
    let verdict = |pair: Pair| {
        let (query, [a, b]) = (pair.query, pair.systems);
        let winner = Winner::favoured_by(0.5 + scores[query][a] - scores[query][b]);
        (pair, Verdict { query, a, b, winner, p_a: None, detail: () })
    };
    let verdicts = everyone(&index, 14, Pairing::All, 0).into_iter().map(verdict).collect();
    (index, verdicts)
}

fn fit(index: &Index, all: &HashMap<Pair, Verdict>, pairs: &[Pair], bootstrap: usize) -> Ratings {
    let mut verdicts: Vec<_> = pairs.iter().map(|pair| all[pair]).collect();
    verdicts.sort_by(Verdict::order);
    Ratings::fit(index, &verdicts, &[], &FitOptions { bootstrap, ..FitOptions::default() }).unwrap()
}

#[test]
#[ignore = "needs DIKAST_DATA"]
fn a_third_of_the_pairs_recovers_the_full_board() {
    let (index, all) = translation_verdicts();
    let strengths = |pairs: &[Pair]| {
        fit(&index, &all, pairs, 0).systems.iter().map(|r| r.strength).collect::<Vec<_>>()
    };
    let full = strengths(&everyone(&index, 14, Pairing::All, 0));
    let taus = |schedule: &(dyn Fn(u64) -> Vec<Pair> + Sync)| -> Vec<f64> {
        let tau = |seed| kendall_tau(&strengths(&schedule(seed)), &full).unwrap();
        (0..400).into_par_iter().map(tau).collect()
    };
    let sparse = mean(taus(&|seed| everyone(&index, 14, Pairing::Sparse, seed))).unwrap();
    println!("sparse, 31% of the pairs: tau {sparse:.3}");
    assert!(sparse >= 0.92);
    for share in [3, 7] {
        let budget = all.len() / share;
        let even = taus(&|seed| everyone(&index, 14, Pairing::All, seed)[..budget].to_vec());
        let adaptive = taus(&|seed| chosen_adaptively(&index, &all, budget, seed));
        let gains: Vec<_> = adaptive.iter().zip(&even).map(|(a, b)| a - b).collect();
        let error = (variance(&gains).unwrap() / gains.len() as f64).sqrt();
        let [even, adaptive] = [even, adaptive].map(|taus| mean(taus).unwrap());
        println!("1/{share} of the pairs: fixed {even:.4}, adaptive {adaptive:.4} (± {error:.4})");
        assert!(adaptive > even);
    }
}

fn chosen_adaptively(
    index: &Index,
    all: &HashMap<Pair, Verdict>,
    budget: usize,
    seed: u64,
) -> Vec<Pair> {
    let systems = index.systems.len();
    let mut taken = Vec::new();
    let judge = |pairs: &[Pair]| {
        taken.extend(pairs);
        let steers = (1..budget).contains(&taken.len());
        Ok(if steers { fit(index, all, &taken, STEERING_ROUNDS) } else { Ratings::default() })
    };
    spend(everyone(index, systems, Pairing::All, seed), budget, systems, judge).unwrap();
    taken
}

#[test]
fn intervals_still_cover_after_adaptive_choice() {
    let (covered, _) = coverage(100, |world, method| {
        let all: HashMap<_, _> = world.human.iter().map(|v| (Pair::of(v), *v)).collect();
        let pairs = chosen_adaptively(&world.index, &all, all.len() / 3, method.seed);
        fit(&world.index, &all, &pairs, method.bootstrap)
    });
    println!("adaptive: {covered:.3} covered");
    assert!((0.93..=0.97).contains(&covered));
}
