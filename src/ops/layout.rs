//! Where the tokens of a batch lie, as attention needs to know it.
//!
//! Keys and values are stored by slot. A prompt that shares its start with earlier prompts has
//! rows only for its own remainder, and reads the shared part from their slots.

use std::ops::Range;

/// Every run of keys starts at a multiple of this, so that it starts a SIMD panel. The slots
/// that this leaves between runs hold nothing of use.
pub(crate) const SLOT_ALIGNMENT: usize = 16;

/// Keys in neighbouring slots, at neighbouring positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyRun {
    pub slot: usize,
    pub len: usize,
}

impl KeyRun {
    /// The runs that hold the first `count` keys of `runs`.
    pub fn first(runs: &[Self], mut count: usize) -> Vec<Self> {
        let kept = runs.iter().map_while(|run| {
            let len = run.len.min(count);
            count -= len;
            (len > 0).then_some(Self { slot: run.slot, len })
        });
        kept.collect()
    }
}

/// Query rows at neighbouring positions of one sequence.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Span {
    pub rows: Range<usize>,
    /// The position of the first query in its sequence.
    pub position: usize,
    /// The sequence's keys in order from position 0, the queries' own among them. They may
    /// run on past the last query.
    pub keys: Vec<KeyRun>,
}

impl Span {
    pub fn key_count(&self) -> usize {
        self.keys.iter().map(|run| run.len).sum()
    }
}

/// One more than the highest of `slots`.
pub(crate) fn slot_count(slots: &[u32]) -> usize {
    slots.iter().max().map_or(0, |&highest| highest as usize + 1)
}

/// A store of keys grows through the sizes that have four significant bits, or generation would
/// copy it at every step. This is the distance between those near `slots`.
pub(super) fn store_step(slots: usize) -> usize {
    1 << (slots.max(8).ilog2() - 3)
}

/// The greatest size up to `slots` at which a store stops growing.
pub(crate) fn largest_store(slots: usize) -> usize {
    slots - slots % store_step(slots)
}

/// Adds `len` rows to `slots`, which increase, and gives their span. They follow the keys of `prefix`.
pub(crate) fn append_span(slots: &mut Vec<u32>, mut prefix: Vec<KeyRun>, len: usize) -> Span {
    let slot = slots.last().map_or(0, |&last| (last as usize + 1).next_multiple_of(SLOT_ALIGNMENT));
    let position = prefix.iter().map(|run| run.len).sum();
    prefix.push(KeyRun { slot, len });
    slots.extend(slot as u32..(slot + len) as u32);
    Span { rows: slots.len() - len..slots.len(), position, keys: prefix }
}
