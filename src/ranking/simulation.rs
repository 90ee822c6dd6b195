//! Checks, on simulated tournaments, that what is said at 95% holds 95% of the time.

use rayon::prelude::*;
use statrs::distribution::{Binomial, DiscreteCDF};

use super::board::Board;
use super::ratings::{FitOptions, Ratings};
use super::separation::Joint;
use crate::record::{Index, Query, Verdict, Winner};
use crate::stats::random::Random;
use crate::stats::summary::{Interval, mean, sigmoid};

const SYSTEMS: usize = 10;

pub(crate) struct World {
    pub index: Index,
    pub human: Vec<Verdict>,
    /// A judge that overrates every other system by a logit.
    pub judge: Vec<Verdict>,
}

pub(super) fn index(systems: usize, queries: usize) -> Index {
    let query = |n| Query { id: format!("{n:06}"), language: "en".into() };
    Index {
        systems: (0..systems).map(|n| format!("s{n:02}")).collect(),
        queries: (0..queries).map(query).collect(),
    }
}

pub(super) fn verdict(query: usize, [a, b]: [usize; 2], p_a: f64) -> Verdict {
    Verdict { query, a, b, winner: Winner::favoured_by(p_a), p_a: Some(p_a), detail: () }
}

/// Every pair on every query. An answer's quality is its system's plus a logit of noise, which
/// ties together all the verdicts that it takes part in.
pub(super) fn world(queries: usize, trial: usize) -> World {
    let mut random = Random::new(0, "simulation", trial);
    let index = index(SYSTEMS, queries);
    let (mut human, mut judge) = (Vec::new(), Vec::new());
    for query in 0..queries {
        let quality: Vec<_> =
            (0..SYSTEMS).map(|system| 0.25 * system as f64 + random.normal()).collect();
        for (a, b) in (0..SYSTEMS).flat_map(|a| (a + 1..SYSTEMS).map(move |b| (a, b))) {
            let mut decide = |bias: f64| {
                verdict(
                    query,
                    [a, b],
                    f64::from(quality[a] - quality[b] + bias + random.normal() > 0.0),
                )
            };
            human.push(decide(0.0));
            judge.push(decide((a % 2) as f64 - (b % 2) as f64));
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

fn board(systems: usize, verdicts: &[Verdict], bootstrap: usize, seed: usize) -> Board {
    let index = index(systems, verdicts[verdicts.len() - 1].query + 1);
    let method = FitOptions { bootstrap, seed: seed as u64, ..FitOptions::default() };
    Board::new(&Ratings::fit(&index, verdicts, &[], &method).unwrap(), &index)
}

fn names_a_winner(board: &Board) -> bool {
    board.conclusion().contains("clearly ahead")
}

/// The share of `trials` in which something `happens`.
pub(super) fn rate(trials: usize, happens: impl Fn(usize, &mut Random) -> bool + Sync) -> f64 {
    let happens = |&trial: &usize| happens(trial, &mut Random::new(1, "trial", trial));
    (0..trials).into_par_iter().filter(happens).count() as f64 / trials as f64
}

#[test]
fn equal_systems_are_seldom_ruled_out_of_first_place() {
    for (systems, queries) in [(20, 50), (20, 10), (5, 30)] {
        let ruled_out = rate(500, |trial, random| {
            let mut verdicts = Vec::new();
            for query in 0..queries {
                let quality = Vec::from_iter((0..systems).map(|_| random.uniform()));
                let pairs = (0..systems).flat_map(|a| (a + 1..systems).map(move |b| [a, b]));
                let decide = |[a, b]: [usize; 2]| f64::from(quality[a] > quality[b]);
                verdicts.extend(pairs.map(|pair| verdict(query, pair, decide(pair))));
            }
            let board = board(systems, &verdicts, 200, trial);
            board.systems.iter().any(|standing| standing.joint_rank_range.unwrap()[0] > 1)
        });
        println!("{systems} systems, {queries} queries: {ruled_out:.3} with one ruled out");
        assert!(ruled_out <= 0.07);
    }
}

#[test]
fn two_equal_systems_seldom_get_a_winner_at_any_size() {
    let of_size = |queries: usize| {
        let is_named = |&wins: &usize| {
            let decide = |query| verdict(query, [0, 1], f64::from(query < wins));
            names_a_winner(&board(2, &Vec::from_iter((0..queries).map(decide)), 1000, queries))
        };
        // Exact, from the closest split that names a winner.
        let coin = Binomial::new(0.5, queries as u64).unwrap();
        let closest = (queries / 2..=queries).find(is_named);
        let chance = closest.map_or(0.0, |wins| 2.0 * coin.sf(wins as u64 - 1));
        assert!(chance <= 0.07, "{queries} queries: {chance:.3}");
        assert!(queries < 10 || chance > 0.001, "{queries} queries: a clear winner goes unnamed");
        chance
    };
    let chances = Vec::from_par_iter((2..=100_usize).into_par_iter().map(of_size));
    println!("at most {:.3}: {chances:.3?}", chances.iter().copied().fold(0.0, f64::max));
    for queries in [5, 8, 20, 100] {
        let named = rate(1000, |trial, random| {
            let decide = |query| verdict(query, [0, 1], sigmoid(2.0 * random.normal()));
            names_a_winner(&board(2, &Vec::from_iter((0..queries).map(decide)), 400, trial))
        });
        println!("{queries} queries with probabilities: {named:.3}");
        assert!(named <= 0.07);
    }
}

#[test]
fn the_further_queries_show_a_true_difference_four_times_in_five() {
    const DIFFERENCE: f64 = 0.4;
    let play = |queries: usize, random: &mut Random| {
        let decide =
            |query| verdict(query, [0, 1], f64::from(random.uniform() < sigmoid(DIFFERENCE)));
        Vec::from_iter((0..queries).map(decide))
    };
    for queries in [16, 60] {
        let even =
            (0..queries).map(|query| verdict(query, [0, 1], f64::from(query <= queries / 2)));
        let ratings =
            Ratings::fit(&index(2, queries), &Vec::from_iter(even), &[], &FitOptions::default());
        let ratings = ratings.unwrap().systems;
        let undecided = Joint::new(ratings.iter().collect(), queries).undecided(0, 1, 0.0).unwrap();
        let all = queries + undecided.more_queries(Some(DIFFERENCE), 0.0).unwrap().queries;
        let shown =
            rate(500, |trial, random| names_a_winner(&board(2, &play(all, random), 400, trial)));
        println!("from {queries} queries to {all}: {shown:.3}");
        assert!((0.74..=0.88).contains(&shown));
    }
}

#[test]
fn counting_draws_separates_as_the_interval_does() {
    let World { index, human, .. } = world(15, 1);
    for bootstrap in [41, 100, 333] {
        let method = FitOptions { bootstrap, ..FitOptions::default() };
        let ratings = Ratings::fit(&index, &human, &[], &method).unwrap().systems;
        for (a, b) in ratings.iter().flat_map(|a| ratings.iter().map(move |b| (a, b))) {
            assert_eq!(a.is_ahead_of(b), a.minus(b).low > Some(1e-9));
        }
    }
}
