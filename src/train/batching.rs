//! The order of the examples, and how a batch divides into micro-batches. Pure bookkeeping.

use std::collections::BTreeMap;

use super::example::TrainingExample;
use crate::engine::{BatchRules, Request};
use crate::stats::random::Random;

/// Examples that start alike stay together in runs of at most this many, and of at most a quarter
/// of a batch. Their common start is then computed once, and a batch is still a mixture.
const LONGEST_RUN: usize = 8;

/// Every step's examples, by index. Examples with the same entry in `starts` begin alike.
pub(crate) fn batches(starts: &[u64], size: usize, epochs: usize, seed: u64) -> Vec<Vec<usize>> {
    let mut by_start = BTreeMap::<u64, Vec<usize>>::new();
    for (index, &start) in starts.iter().enumerate() {
        by_start.entry(start).or_default().push(index);
    }
    let epoch = |epoch: usize| {
        // The label is part of the seed: another would give other batches.
        let mut random = Random::new(seed, "lessons", epoch);
        let mut runs = Vec::new();
        for group in by_start.values() {
            let mut group = group.clone();
            random.shuffle(&mut group);
            runs.extend(group.chunks((size / 4).clamp(1, LONGEST_RUN)).map(<[_]>::to_vec));
        }
        random.shuffle(&mut runs);
        runs.concat().chunks(size).map(<[_]>::to_vec).collect::<Vec<_>>()
    };
    (0..epochs).flat_map(epoch).collect()
}

/// Divides `examples`, by index, into micro-batches of about `most` tokens. A shared prefix
/// counts once.
pub(super) fn micro_batches(
    examples: &[&TrainingExample],
    rules: BatchRules,
    most: usize,
) -> Vec<Vec<usize>> {
    let mut order: Vec<usize> = (0..examples.len()).collect();
    order.sort_by(|&a, &b| rules.order(&examples[a].requests[0], &examples[b].requests[0]));
    let (mut micro_batches, mut tokens) = (Vec::<Vec<usize>>::new(), 0);
    let mut previous: Option<&Request> = None;
    for index in order {
        let requests = &examples[index].requests;
        let shared = |before: &Request, next: &Request| match rules.kind(before) == rules.kind(next)
        {
            true => rules.shared(&before.tokens, &next.tokens),
            false => 0,
        };
        let added = requests.windows(2).map(|two| two[1].tokens.len() - shared(&two[0], &two[1]));
        let alone = requests[0].tokens.len() + added.sum::<usize>();
        let spared = previous.map_or(0, |before| shared(before, &requests[0]));
        // A prefix that fills a micro-batch would otherwise be computed again for each example.
        match micro_batches.last_mut() {
            Some(batch) if tokens + alone - spared <= most.max(spared + spared / 4) => {
                batch.push(index);
                tokens += alone - spared;
            }
            _ => {
                micro_batches.push(vec![index]);
                tokens = alone;
            }
        }
        previous = requests.first();
    }
    micro_batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_holds_each_example_once_and_a_batch_mixes_starts() {
        let starts: Vec<u64> = (0..100).map(|index| index / 25).collect();
        let steps = batches(&starts, 16, 2, 3);
        assert_eq!(steps.len(), 14);
        for epoch in steps.chunks(7) {
            let mut seen = epoch.concat();
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..100));
        }
        assert_ne!(steps[0], steps[7]);
        let is_mixed = |step: &&Vec<usize>| step.iter().any(|&at| starts[at] != starts[step[0]]);
        assert!(steps.iter().filter(is_mixed).count() >= 10);
    }
}
