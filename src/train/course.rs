//! The order of the lessons, and how a batch divides into passes. Pure bookkeeping.

use std::collections::BTreeMap;

use super::example::TrainingExample;
use crate::engine::{Request, Rules};
use crate::stats::random::Random;

/// Lessons that start alike stay together in runs of at most this many, and of at most a quarter
/// of a batch. Their common start is then computed once, and a batch is still a mixture.
const LONGEST_RUN: usize = 8;

/// Every step's lessons, by index. Lessons with the same entry in `starts` begin alike.
pub(crate) fn batches(starts: &[u64], size: usize, epochs: usize, seed: u64) -> Vec<Vec<usize>> {
    let mut families = BTreeMap::<u64, Vec<usize>>::new();
    starts
        .iter()
        .enumerate()
        .for_each(|(index, &start)| families.entry(start).or_default().push(index));
    let epoch = |epoch: usize| {
        let mut random = Random::new(seed, "lessons", epoch);
        let mut runs = Vec::new();
        for family in families.values() {
            let mut family = family.clone();
            random.shuffle(&mut family);
            runs.extend(family.chunks((size / 4).clamp(1, LONGEST_RUN)).map(<[_]>::to_vec));
        }
        random.shuffle(&mut runs);
        runs.concat().chunks(size).map(<[_]>::to_vec).collect::<Vec<_>>()
    };
    (0..epochs).flat_map(epoch).collect()
}

/// Divides `lessons`, by index, into passes of about `most` tokens once shared starts count once.
pub(super) fn passes(lessons: &[&TrainingExample], rules: Rules, most: usize) -> Vec<Vec<usize>> {
    let mut order: Vec<usize> = (0..lessons.len()).collect();
    order.sort_by(|&a, &b| rules.order(&lessons[a].requests[0], &lessons[b].requests[0]));
    let (mut passes, mut tokens) = (Vec::<Vec<usize>>::new(), 0);
    let mut previous: Option<&Request> = None;
    for index in order {
        let requests = &lessons[index].requests;
        let shared = |before: &Request, next: &Request| match rules.kind(before) == rules.kind(next)
        {
            true => rules.shared(&before.tokens, &next.tokens),
            false => 0,
        };
        let alone = requests[0].tokens.len()
            + requests
                .windows(2)
                .map(|two| two[1].tokens.len() - shared(&two[0], &two[1]))
                .sum::<usize>();
        let spared = previous.map_or(0, |before| shared(before, &requests[0]));
        // A start that fills a pass by itself would otherwise be computed again for each lesson.
        match passes.last_mut() {
            Some(pass) if tokens + alone - spared <= most.max(spared + spared / 4) => {
                pass.push(index);
                tokens += alone - spared;
            }
            _ => {
                passes.push(vec![index]);
                tokens = alone;
            }
        }
        previous = requests.first();
    }
    passes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_holds_each_lesson_once_and_a_batch_mixes_starts() {
        let starts: Vec<u64> = (0..100).map(|index| index / 25).collect();
        let steps = batches(&starts, 16, 2, 3);
        assert_eq!(steps.len(), 14);
        for epoch in steps.chunks(7) {
            let mut seen = epoch.concat();
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..100));
        }
        assert_ne!(steps[0], steps[7]);
        let is_mixed = |step: &&Vec<usize>| step.iter().any(|&own| starts[own] != starts[step[0]]);
        assert!(steps.iter().filter(is_mixed).count() >= 10);
    }
}
