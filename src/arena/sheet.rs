//! The pairs that people are asked to label.

use std::collections::{HashMap, HashSet};

use crate::record::{Answer, AnswerSet};
use crate::stats::random::Random;

/// Up to `count` pairs of answers by `systems`, in random order and on random sides. Nothing that
/// the judge said has a part in the choice, or the labels could not correct it.
///
/// The queries are drawn at random, and none gives a second pair before each has given one. Each
/// takes the two systems that have met least.
pub(crate) fn draw_pairs<'a>(
    set: &'a AnswerSet,
    systems: &[usize],
    count: usize,
    seed: u64,
) -> Vec<[&'a Answer; 2]> {
    let mut random = Random::new(seed, "sheet", 0);
    let wanted = Vec::from_iter(set.answers.iter().filter(|it| systems.contains(&it.system)));
    let queries =
        wanted.chunk_by(|a, b| a.query == b.query).map(|it| (it.to_vec(), HashSet::new()));
    let mut queries = Vec::from_iter(queries);
    let (mut pairs, mut meetings) = (Vec::new(), HashMap::<_, usize>::new());
    let mut uses = vec![0; set.index.systems.len()];
    while pairs.len() < count && !queries.is_empty() {
        random.shuffle(&mut queries);
        queries.retain_mut(|(answers, taken)| {
            if pairs.len() == count {
                return true;
            }
            random.shuffle(answers);
            let systems = |[a, b]: &[&Answer; 2]| (a.system.min(b.system), a.system.max(b.system));
            let all = (0..answers.len()).flat_map(|a| (0..a).map(move |b| [a, b]));
            let open =
                all.map(|it| it.map(|at| answers[at])).filter(|it| !taken.contains(&systems(it)));
            let Some(mut pair) = open.min_by_key(|pair| {
                (meetings.get(&systems(pair)).copied(), uses[pair[0].system] + uses[pair[1].system])
            }) else {
                return false;
            };
            taken.insert(systems(&pair));
            *meetings.entry(systems(&pair)).or_default() += 1;
            pair.iter().for_each(|answer| uses[answer.system] += 1);
            random.shuffle(&mut pair);
            pairs.push(pair);
            true
        });
    }
    random.shuffle(&mut pairs);
    pairs
}
