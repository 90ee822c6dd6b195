//! Which requests run together, and how their tokens are packed. Pure bookkeeping on integers.
//!
//! Sorting puts prompts with a common start side by side. Each prompt then adds only the tokens
//! after what it shares with the one before, and the batch is a prefix tree.

use std::ops::Range;
use std::sync::Arc;

use super::budget::Budget;
use super::request::Request;
use crate::nn::Batch;
use crate::ops::{KeyRun, Segments, Span, append_span};

/// A batch may end once repeating the shared prefix would cost less than this part of it.
const REPEAT_SHARE: usize = 32;

/// What the planner needs to know of a model.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BatchRules {
    /// In an encoder every token sees the whole text, so nothing can be shared.
    pub share_prefixes: bool,
    pub long_above: Option<usize>,
}

/// Neighbouring requests that run as one batch or, if they generate, under one scheduler.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Group {
    pub requests: Range<usize>,
    /// The rows of its prefix tree.
    pub tokens: usize,
}

impl BatchRules {
    pub fn is_long(self, tokens: usize) -> bool {
        self.long_above.is_some_and(|limit| tokens > limit)
    }

    /// Requests of different kinds never share a batch.
    pub fn kind(self, request: &Request) -> (bool, bool, Option<&[u8; 32]>) {
        let frames = request.vision_input.as_ref().map(|vision_input| vision_input.key.as_bytes());
        (request.generation().is_some(), self.is_long(request.tokens.len()), frames)
    }

    /// The order in which requests must be given to [`groups`](Self::groups) and [`PrefixTree::new`].
    pub fn order(self, a: &Request, b: &Request) -> std::cmp::Ordering {
        (self.kind(a), &a.tokens).cmp(&(self.kind(b), &b.tokens))
    }

    pub fn shared(self, previous: &[u32], next: &[u32]) -> usize {
        if self.share_prefixes {
            previous.iter().zip(next).take_while(|(a, b)| a == b).count()
        } else {
            0
        }
    }

    /// Requests that generate are dealt evenly to `lanes` beforehand, so that what runs together does
    /// not depend on which lane is quicker.
    pub(super) fn groups(self, requests: &[Request], budget: Budget, lanes: usize) -> Vec<Group> {
        let generating = requests.iter().filter_map(Request::generation).count();
        let mut groups: Vec<Group> = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            if let Some(group) =
                groups.last_mut().filter(|_| self.kind(&requests[index - 1]) == self.kind(request))
            {
                let shared = self.shared(&requests[index - 1].tokens, &request.tokens);
                let tokens = group.tokens + request.tokens.len() - shared;
                // Frames may fill a batch by themselves, and would then be read again for each prompt.
                let shares_frames = request.vision_input.is_some()
                    && tokens <= shared + shared / 8
                    && group.requests.len() < budget.sequences;
                let joins = match request.generation() {
                    Some(_) => group.requests.len() < generating.div_ceil(lanes),
                    None => {
                        group.tokens < budget.enough.max(shared * REPEAT_SHARE)
                            && (tokens <= budget.most || shares_frames)
                    }
                };
                if joins {
                    *group = Group { requests: group.requests.start..index + 1, tokens };
                    continue;
                }
            }
            groups.push(Group { requests: index..index + 1, tokens: request.tokens.len() });
        }
        groups
    }
}

/// A group of requests, packed.
pub(crate) struct PrefixTree {
    pub batch: Batch,
    /// For each request, where the states of its read positions lie among the rows read.
    pub reads: Vec<Vec<u32>>,
}

impl PrefixTree {
    pub fn new(requests: &[Request], rules: BatchRules) -> Self {
        let mut batch = Batch {
            long: rules.is_long(requests[0].tokens.len()),
            vision_input: requests[0]
                .vision_input
                .as_ref()
                .map(|vision_input| Arc::clone(&vision_input.input)),
            ..Batch::default()
        };
        let mut reads = Vec::new();
        // The keys of the latest request, and the row of each of its positions.
        let (mut keys, mut rows) = (Vec::new(), Vec::<u32>::new());
        let mut previous: &[u32] = &[];
        for request in requests {
            let (shared, len) = (rules.shared(previous, &request.tokens), request.tokens.len());
            keys = KeyRun::first(&keys, shared);
            rows.truncate(shared);
            if shared < len {
                let span = append_span(&mut batch.slots, keys, len - shared);
                let is_second = |at| request.second_text.is_some_and(|start| at >= start);
                batch.tokens.extend(&request.tokens[shared..]);
                batch.token_types.extend((shared..len).map(|at| u32::from(is_second(at))));
                batch.positions.extend(shared as u32..len as u32);
                rows.extend(span.rows.clone().map(|row| row as u32));
                keys = span.keys.clone();
                batch.spans.push(span);
            }
            reads.push(request.read_positions().into_iter().map(|at| rows[at]).collect::<Vec<_>>());
            previous = &request.tokens;
        }

        batch.segments = Segments::of_tree(&batch.spans, &batch.slots);
        batch.read_rows = reads.concat();
        batch.read_rows.sort_unstable();
        batch.read_rows.dedup();
        batch.read_spans = read_spans(&batch);
        for row in reads.iter_mut().flatten() {
            *row = batch.read_rows.partition_point(|other| other < row) as u32;
        }
        Self { batch, reads }
    }
}

/// A span for each stretch of read rows that are neighbours in one sequence.
fn read_spans(batch: &Batch) -> Vec<Span> {
    let span_of = |row: u32| batch.spans.partition_point(|span| span.rows.end <= row as usize);
    let mut next = 0;
    let span = |rows: &[u32]| {
        next += rows.len();
        let keys = batch.spans[span_of(rows[0])].keys.clone();
        let position = batch.positions[rows[0] as usize] as usize;
        Span { rows: next - rows.len()..next, position, keys }
    };
    batch.read_rows.chunk_by(|&a, &b| a + 1 == b && span_of(a) == span_of(b)).map(span).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::engine::Readout;
    use crate::ops::SLOT_ALIGNMENT;

    const SHARING: BatchRules = BatchRules { share_prefixes: true, long_above: None };
    const BUDGET: Budget =
        Budget { enough: 2048, most: 32_768, slots: 32_768, sequences: 64, recurrent: false };

    fn sorted(prompts: Vec<Vec<u32>>) -> Vec<Request> {
        let request = |tokens: Vec<u32>| {
            Request::new(tokens.clone(), Readout::States((0..tokens.len()).step_by(2).collect()))
        };
        let mut requests: Vec<_> = prompts.into_iter().map(request).collect();
        requests.sort_by(|a, b| SHARING.order(a, b));
        requests
    }

    fn slots_of(keys: &[KeyRun]) -> impl Iterator<Item = usize> {
        keys.iter().flat_map(|run| run.slot..run.slot + run.len)
    }

    #[test]
    fn batches_end_between_queries_rather_than_repeat_a_long_prefix() {
        let pairs = |query: u32| {
            (1..6).flat_map(move |a| {
                (1..6).map(move |b| [vec![query; 1000], vec![a; 150], vec![b; 150]].concat())
            })
        };
        let groups = SHARING.groups(&sorted((7..10).flat_map(pairs).collect()), BUDGET, 1);
        let whole_query =
            |first| Group { requests: first..first + 25, tokens: 1000 + 5 * 150 + 25 * 150 };
        assert_eq!(groups, [0, 25, 50].map(whole_query));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_tree_holds_each_prefix_once_and_each_path_spells_its_prompt(
            prompts in prop::collection::vec(prop::collection::vec(0u32..2, 1..9), 1..20),
        ) {
            let requests = sorted(prompts);
            let PrefixTree { batch, reads } = PrefixTree::new(&requests, SHARING);
            let prefixes: HashSet<_> = requests.iter().flat_map(|r| (1..=r.tokens.len()).map(|end| &r.tokens[..end])).collect();
            prop_assert_eq!(batch.tokens.len(), prefixes.len());
            prop_assert_eq!(SHARING.groups(&requests, BUDGET, 1)[0].tokens, prefixes.len());

            let row_at: HashMap<usize, usize> = batch.slots.iter().enumerate().map(|(row, &slot)| (slot as usize, row)).collect();
            for (request, read) in requests.iter().zip(&reads) {
                let spells = |span: &&Span| slots_of(&span.keys).map(|slot| batch.tokens[row_at[&slot]]).eq(request.tokens.iter().copied());
                let path = &batch.spans.iter().find(spells).unwrap().keys;
                prop_assert!(path.iter().all(|run| run.slot % SLOT_ALIGNMENT == 0));
                let rows: Vec<usize> = slots_of(path).map(|slot| row_at[&slot]).collect();
                prop_assert!(rows.iter().enumerate().all(|(at, &row)| batch.positions[row] as usize == at));
                prop_assert!(read.iter().zip(rows.iter().step_by(2)).all(|(&at, &row)| batch.read_rows[at as usize] as usize == row));
            }
        }

        #[test]
        fn groups_cover_the_requests_within_the_budget(
            prompts in prop::collection::vec(prop::collection::vec(0u32..3, 1..30), 1..40),
            most in 1usize..80,
        ) {
            let requests = sorted(prompts);
            let groups = SHARING.groups(&requests, Budget { enough: most / 2, most, ..BUDGET }, 1);
            prop_assert!(groups.iter().flat_map(|group| group.requests.clone()).eq(0..requests.len()));
            prop_assert!(groups.iter().all(|group| group.tokens <= most || group.requests.len() == 1));
        }
    }
}
