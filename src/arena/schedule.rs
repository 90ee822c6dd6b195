//! Which pairs to judge.
//!
//! For each query, a hash of their names puts the systems in a cyclic order. A sparse schedule pairs
//! each with the two before it and the two after it. A new system does not change the order of the
//! others, so it adds only pairs that it is in, and earlier verdicts are reused.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::ranking::ratings::{Rating, Ratings};
use crate::record::{Index, Verdict};
use crate::stats::random::stable_hash;
use crate::stats::summary::variance;

/// Above this many systems, pairing is sparse by default.
pub(super) const MOST_SYSTEMS_FOR_ALL_PAIRS: usize = 8;
const SPARSE_REACH: usize = 2;
/// Resamples enough for the ratings that steer [`spend`].
pub(super) const STEERING_ROUNDS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pairing {
    /// Every pair on every query
    All,
    /// Four opponents for each answer, drawn afresh for each query
    Sparse,
}

/// Two systems on one query, the lower-numbered first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Pair {
    pub query: usize,
    pub systems: [usize; 2],
}

impl Pair {
    fn new(query: usize, a: usize, b: usize) -> Self {
        Self { query, systems: [a.min(b), a.max(b)] }
    }

    pub fn of(verdict: &Verdict) -> Self {
        Self::new(verdict.query, verdict.a, verdict.b)
    }
}

/// The systems that can be judged on each query.
pub(super) type SystemsByQuery = BTreeMap<usize, Vec<usize>>;

/// The queries of `answering` in random order, at most `per_language` of each language.
pub(super) fn draw_queries(
    index: &Index,
    answering: &SystemsByQuery,
    per_language: Option<usize>,
    seed: u64,
) -> Vec<usize> {
    let mut queries: Vec<_> =
        answering.iter().filter(|(_, systems)| systems.len() > 1).map(|(&q, _)| q).collect();
    queries.sort_by_cached_key(|&q| {
        stable_hash(seed, &["query", &index.queries[q].id, &index.queries[q].language])
    });
    let mut taken: BTreeMap<&str, usize> = BTreeMap::new();
    queries.retain(|&query| {
        let taken = taken.entry(&index.queries[query].language).or_default();
        *taken += 1;
        per_language.is_none_or(|most| *taken <= most)
    });
    queries
}

/// Neighbours on every query come first, then those two apart, and so on. More queries teach more
/// than more pairs, so any first part of this list is a good schedule too.
pub(super) fn candidate_pairs(
    index: &Index,
    answering: &SystemsByQuery,
    queries: &[usize],
    pairing: Pairing,
    seed: u64,
) -> Vec<Pair> {
    let mut by_distance: BTreeMap<usize, Vec<Pair>> = BTreeMap::new();
    for &query in queries {
        let key = &index.queries[query];
        let mut cycle = answering[&query].clone();
        cycle.sort_by_cached_key(|&system| {
            stable_hash(seed, &["seat", &key.id, &key.language, &index.systems[system]])
        });
        let size = cycle.len();
        let reach = if pairing == Pairing::Sparse { SPARSE_REACH.min(size / 2) } else { size / 2 };
        for distance in 1..=reach {
            // Halfway round, each pair would come up from both its ends.
            let starts = if 2 * distance == size { distance } else { size };
            let pairs = (0..starts)
                .map(|start| Pair::new(query, cycle[start], cycle[(start + distance) % size]));
            by_distance.entry(distance).or_default().extend(pairs);
        }
    }
    by_distance.into_values().flatten().collect()
}

/// Judges `budget` of `candidates`, which are in the order of [`candidate_pairs`], in three steps. `judge`
/// gives the ratings from every verdict so far, and those decide the next step.
pub(super) fn spend(
    candidates: Vec<Pair>,
    budget: usize,
    systems: usize,
    mut judge: impl FnMut(&[Pair]) -> Result<Ratings>,
) -> Result<()> {
    let mut waiting: Vec<_> = candidates.into_iter().enumerate().collect();
    let mut ratings = judge(&[])?;
    for count in [budget - budget / 4 * 2, budget / 4, budget / 4] {
        ratings = judge(&take_least_sure(&mut waiting, count, &ratings, systems))?;
    }
    Ok(())
}

/// Removes `count` pairs from `waiting`, where each has its place in the list of candidates.
/// Each system moves down that list at a pace set by how many others it could still be confused
/// with, so a system whose rank is settled waits.
fn take_least_sure(
    waiting: &mut Vec<(usize, Pair)>,
    count: usize,
    ratings: &Ratings,
    systems: usize,
) -> Vec<Pair> {
    let confusion = |a: &Rating, b: &Rating| {
        let leads: Vec<_> = a.draws.iter().zip(&b.draws).map(|(a, b)| a - b).collect();
        match variance(&leads).filter(|&variance| variance > 0.0 && a.group == b.group) {
            Some(variance) => (-(a.strength - b.strength).powi(2) / (2.0 * variance)).exp(),
            None => 1.0,
        }
    };
    // A system with no verdict yet could be anywhere.
    let mut pace = vec![(systems as f64).sqrt(); systems];
    for rating in &ratings.systems {
        let rivals = ratings.systems.iter().filter(|rival| rival.system != rating.system);
        pace[rating.system] =
            (0.1 + rivals.map(|rival| confusion(rating, rival)).sum::<f64>()).sqrt();
    }
    let turn = |&(place, pair): &(usize, Pair)| {
        (place + 1) as f64 / pair.systems.map(|s| pace[s]).iter().product::<f64>().sqrt()
    };
    waiting.sort_by(|a, b| turn(a).total_cmp(&turn(b)));
    waiting.drain(..count.min(waiting.len())).map(|(_, pair)| pair).collect()
}

#[cfg(test)]
mod tests;
