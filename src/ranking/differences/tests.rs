//! How often a difference is reported by chance, and how often a true one is found.

use super::*;
use crate::progress::Step;
use crate::ranking::boards::SlicedRatings;
use crate::ranking::ratings::FitOptions;
use crate::ranking::simulation::{index, rate, verdict};
use crate::record::{SliceValues, Slices};
use crate::stats::random::Random;

const FIELD: &str = "topic";

fn in_slice(slice: usize) -> SliceValues {
    [(FIELD.into(), [slice.to_string()].into())].into()
}

/// All pairs on each query. An answer's quality is that of its system in its slice, plus noise.
fn of_tournament(
    [systems, slices, queries]: [usize; 3],
    strength: impl Fn(usize, usize) -> f64,
    (trial, random): (usize, &mut Random),
) -> Vec<SliceDifference> {
    let (mut verdicts, mut sliced) = (Vec::new(), Slices::default());
    for query in 0..slices * queries {
        let (slice, values) = (query / queries, in_slice(query / queries));
        let quality = Vec::from_iter((0..systems).map(|it| strength(it, slice) + random.normal()));
        for (a, b) in (0..systems).flat_map(|a| (a + 1..systems).map(move |b| (a, b))) {
            verdicts.push(verdict(query, [a, b], f64::from(quality[a] > quality[b])));
            sliced.add(verdicts[verdicts.len() - 1], &values);
        }
    }
    let index = index(systems, slices * queries);
    let method = FitOptions { bootstrap: 200, seed: trial as u64, ..FitOptions::default() };
    let ratings = SlicedRatings::fit(&index, &verdicts, &sliced.members, &method, &Step::default());
    let SlicedRatings { overall, slices } = ratings.unwrap();
    of_ratings(&overall, &slices, &index)
}

/// Each system passes an item of a slice with some chance.
fn of_passes(
    [systems, slices, items]: [usize; 3],
    chance: impl Fn(usize, usize) -> f64,
    random: &mut Random,
) -> Vec<SliceDifference> {
    let (names, rows, mut sliced) = (index(systems, 0).systems, slices * items, Slices::default());
    (0..rows).for_each(|row| sliced.add(row, &in_slice(row / items)));
    let scores = names.iter().enumerate().map(|(system, name)| {
        let score = |row: usize| {
            let value = f64::from(random.uniform() < chance(system, row / items));
            Score { cluster: row as u64, item: row, row, value }
        };
        (name.as_str(), (0..rows).map(score).collect())
    });
    of_scores([("passes", scores.collect())].into(), &sliced.members, rows)
}

fn is_planted(found: &[SliceDifference]) -> bool {
    let has_first_ahead = |it: &SliceDifference| match &it.contrast {
        Contrast::Order { ahead, .. } => ahead == "s00",
        Contrast::Level { mean, elsewhere, .. } => mean < elsewhere,
    };
    found.iter().any(|it| it.value == "0" && has_first_ahead(it))
}

#[test]
fn an_order_is_seldom_said_to_differ_by_chance() {
    for shape in [[2, 2, 100], [2, 20, 10], [2, 10, 50], [5, 10, 30]] {
        let wrong = rate(500, |trial, random| {
            !of_tournament(shape, |_, _| 0.0, (trial, random)).is_empty()
        });
        println!("systems, slices, queries {shape:?}: {wrong:.3} with a false difference");
        assert!(wrong <= 0.05);
    }
}

#[test]
fn a_tie_in_a_slice_is_seldom_taken_for_a_reversal() {
    // The worst case: one slice settles the overall order, and any lead elsewhere would reverse it.
    let strength = |system, slice| if slice == 0 { 4.0 * system as f64 } else { 0.0 };
    let by_verdicts = rate(500, |trial, random| {
        !of_tournament([2, 10, 100], strength, (trial, random)).is_empty()
    });
    let chance = |system, slice| if slice == 0 { system as f64 } else { 0.5 };
    let by_scores = rate(1000, |_, random| !of_passes([2, 10, 100], chance, random).is_empty());
    println!("with a false difference: {by_verdicts:.3} by verdicts, {by_scores:.3} by scores");
    assert!(by_verdicts <= 0.065 && by_scores <= 0.065);
}

#[test]
fn a_reversed_order_is_found_given_enough_queries() {
    // Of five systems, the first two change places in one slice of ten. The better wins 76%.
    let strength = |system: usize, slice| match (system, slice) {
        (0, 0) => 1.0,
        (1, 0) => 0.0,
        _ => system as f64,
    };
    for (queries, least) in [(30, 0.02), (60, 0.4), (120, 0.9)] {
        let found = rate(100, |trial, random| {
            is_planted(&of_tournament([5, 10, queries], strength, (trial, random)))
        });
        println!("{queries} queries a slice: {found:.3} found");
        assert!(found >= least);
    }
}

#[test]
fn scores_are_seldom_said_to_differ_by_chance() {
    for shape in [[1, 2, 200], [1, 20, 10], [1, 10, 100], [2, 2, 200], [2, 20, 10], [5, 10, 100]] {
        for chance in [0.5, 0.95] {
            let wrong = rate(1000, |_, random| !of_passes(shape, |_, _| chance, random).is_empty());
            println!(
                "systems, slices, items {shape:?} at {chance}: {wrong:.3} with a false difference"
            );
            assert!(wrong <= 0.065);
        }
    }
}

#[test]
fn a_slice_with_other_scores_is_found_given_enough_items() {
    for (systems, items, least) in [(1, 50, 0.5), (1, 100, 0.9), (2, 50, 0.4), (2, 100, 0.9)] {
        // 80% pass where a system is strong, and 50% where it is weak.
        let is_weak = |system: usize, slice| (slice == 0) == (system + 1 == systems);
        let chance = |system, slice| if is_weak(system, slice) { 0.5 } else { 0.8 };
        let found =
            rate(500, |_, random| is_planted(&of_passes([systems, 10, items], chance, random)));
        println!("{systems} systems, {items} items a slice: {found:.3} found");
        assert!(found >= least);
    }
}
