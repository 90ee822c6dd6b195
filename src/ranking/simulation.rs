//! Checks, on simulated tournaments, that 95% intervals hold the truth 95% of the time.

use rayon::prelude::*;

use super::ratings::{FitOptions, Ratings};
use crate::record::{Index, Query, Verdict, Winner};
use crate::stats::random::Random;
use crate::stats::summary::{Interval, mean};

const SYSTEMS: usize = 10;

pub(crate) struct World {
    pub index: Index,
    pub human: Vec<Verdict>,
    /// A judge that overrates every other system by a logit.
    pub judge: Vec<Verdict>,
}

/// Every pair on every query. An answer's quality is its system's plus a logit of noise, which
/// ties together all the verdicts that it takes part in.
pub(super) fn world(queries: usize, trial: usize) -> World {
    let mut random = Random::new(0, "simulation", trial);
    let index = Index {
        systems: (0..SYSTEMS).map(|n| format!("s{n}")).collect(),
        queries: (0..queries)
            .map(|n| Query { id: format!("{n:06}"), language: "en".into() })
            .collect(),
    };
    let (mut human, mut judge) = (Vec::new(), Vec::new());
    for query in 0..queries {
        let quality: Vec<_> =
            (0..SYSTEMS).map(|system| 0.25 * system as f64 + random.normal()).collect();
        for (a, b) in (0..SYSTEMS).flat_map(|a| (a + 1..SYSTEMS).map(move |b| (a, b))) {
            let mut verdict = |bias: f64| {
                let won = quality[a] - quality[b] + bias + random.normal() > 0.0;
                Verdict {
                    detail: (),
                    query,
                    a,
                    b,
                    winner: if won { Winner::ModelA } else { Winner::ModelB },
                    p_a: None,
                }
            };
            human.push(verdict(0.0));
            judge.push(verdict((a % 2) as f64 - (b % 2) as f64));
        }
    }
    World { index, human, judge }
}

/// The share of intervals that hold the strength which endless human verdicts would give, and
/// their mean width.
pub(crate) fn coverage(
    queries: usize,
    rate: impl Fn(&World, &FitOptions) -> Ratings + Sync,
) -> (f64, f64) {
    let endless = world(20_000, 0);
    let method = FitOptions { bootstrap: 0, ..FitOptions::default() };
    let truth = Ratings::fit(&endless.index, &endless.human, &[], &method).unwrap();
    let trial = |trial: usize| {
        let ratings = rate(
            &world(queries, trial),
            &FitOptions { bootstrap: 400, seed: trial as u64, ..method },
        );
        let check = |(rating, truth): (&super::ratings::Rating, &super::ratings::Rating)| {
            let Interval { low, high, .. } = Interval::from_draws(rating.strength, &rating.draws);
            let (low, high) = low.zip(high).unwrap();
            (f64::from((low..=high).contains(&truth.strength)), high - low)
        };
        ratings.systems.iter().zip(&truth.systems).map(check).collect::<Vec<_>>()
    };
    let (covered, widths): (Vec<_>, Vec<_>) = (1..=200).into_par_iter().flat_map(trial).unzip();
    (mean(covered).unwrap(), mean(widths).unwrap())
}

fn fit(world: &World, verdicts: &[Verdict], method: &FitOptions) -> Ratings {
    Ratings::fit(&world.index, verdicts, &[], method).unwrap()
}

#[test]
fn intervals_cover_with_many_queries_and_with_few() {
    for queries in [100, 10] {
        let (covered, _) = coverage(queries, |world, method| fit(world, &world.human, method));
        println!("{queries} queries: {covered:.3} covered");
        assert!((0.93..=0.97).contains(&covered));
    }
}

#[test]
fn the_corrected_board_covers_under_a_biased_judge() {
    let labels =
        |world: &World| world.human.iter().filter(|v| v.query < 40).copied().collect::<Vec<_>>();
    let (biased, _) = coverage(200, |world, method| fit(world, &world.judge, method));
    let (_, labels_width) = coverage(200, |world, method| fit(world, &labels(world), method));
    let (covered, width) = coverage(200, |world, method| {
        Ratings::corrected(&world.index, &labels(world), &world.judge, method).unwrap().0
    });
    println!(
        "judge alone {biased:.3}; corrected {covered:.3}, {width:.3} wide; labels alone {labels_width:.3} wide"
    );
    assert!(biased < 0.5);
    assert!((0.93..=0.97).contains(&covered));
    assert!(width < 0.9 * labels_width);
}
