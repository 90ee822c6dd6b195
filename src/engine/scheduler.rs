//! Continuous batching: what each pass of generation computes. Pure bookkeeping on integers.
//!
//! A pass takes one token of every generating sequence, and a piece of the prompts that join them.
//! Keys lie in blocks that are handed out as they are needed. A sequence that joins reads the prefix
//! that it shares with the one before where that lies. When blocks run short, the newest sequence
//! gives up its own, and reads its tokens again later.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};

use super::budget::{Budget, snapshots_for};
use super::pipeline::NOT_FINITE;
use super::plan::BatchRules;
use super::request::{Generation, Reply, ReplyResult, Request};
use crate::cache::KeyBuilder;
use crate::nn::{Batch, VisionInput};
use crate::ops::{Draw, KeyRun, SLOT_ALIGNMENT, Segments, Span};

/// The slots in a block.
const BLOCK: usize = 4 * SLOT_ALIGNMENT;
/// If a pass of one sequence and so few tokens does not fit in memory, no smaller one would.
const LEAST_PIECE: usize = 64;
/// The waiting prompts that are searched for places where they part from one that joins.
const LOOKAHEAD: usize = 1024;

/// One pass through the model. Its read rows are the last of each running sequence.
pub(super) struct Iteration {
    pub batch: Batch,
    /// One for each read row.
    pub draws: Vec<Draw>,
    /// The prompt tokens that go through the model for the first time.
    pub prefill: usize,
}

/// The delta layers' state after `position` tokens, kept for prompts that will part there.
#[derive(Clone, Copy)]
struct Snapshot {
    position: usize,
    state: usize,
}

struct Sequence<'a> {
    /// Among the scheduler's requests.
    index: usize,
    settings: &'a Generation,
    /// The prompt, then the new tokens.
    tokens: Vec<u32>,
    prompt_len: usize,
    /// The prompt tokens that have been counted as work, or were shared.
    counted: usize,
    stream: ChaCha12Rng,
    /// For the next token. It outlasts passes that choose none, or fail.
    random: u32,
    memory: Memory,
}

/// What a sequence has on the device.
#[derive(Default)]
struct Memory {
    /// The tokens that have been through the model, and their slots.
    len: usize,
    keys: Vec<KeyRun>,
    /// Free slots behind the last key, in a block of its own.
    room: usize,
    /// The delta layers' state after those tokens, and the one that it may write.
    state: Option<usize>,
    own_state: usize,
    /// In order of position. Only the sequence that joined last has any.
    snapshots: Vec<Snapshot>,
}

/// Numbered blocks or states. The lowest free one goes first, so a store grows only when it must.
#[derive(Default)]
struct Pool {
    held: Vec<bool>,
    next: usize,
    count: usize,
}

impl Pool {
    fn holding(numbers: impl Iterator<Item = usize>) -> Self {
        let mut pool = Self::default();
        for number in numbers {
            pool.held.resize(pool.held.len().max(number + 1), false);
            pool.count += usize::from(!std::mem::replace(&mut pool.held[number], true));
        }
        pool
    }

    fn take(&mut self) -> usize {
        while self.held.get(self.next) == Some(&true) {
            self.next += 1;
        }
        (self.next, self.count) = (self.next + 1, self.count + 1);
        self.next - 1
    }
}

impl<'a> Sequence<'a> {
    fn new(index: usize, prompt: &[u32], settings: &'a Generation) -> Self {
        // A stream for each prompt, so that its text does not depend on the rest of the batch.
        let key = KeyBuilder::default()
            .bytes(settings.seed.to_le_bytes())
            .words(prompt.iter().copied())
            .finish();
        let mut stream =
            ChaCha12Rng::seed_from_u64(u64::from_le_bytes(key.as_bytes().as_chunks().0[0]));
        Self {
            index,
            settings,
            tokens: prompt.to_vec(),
            prompt_len: prompt.len(),
            counted: 0,
            random: stream.random(),
            stream,
            memory: Memory::default(),
        }
    }

    /// The tokens that must go through the model before the next can be chosen.
    fn pending(&self) -> usize {
        self.tokens.len() - self.memory.len
    }

    fn blocks_wanted(&self) -> usize {
        self.pending().saturating_sub(self.memory.room).div_ceil(BLOCK)
    }

    /// The tokens that it can take from `other`. Its last must be computed, for its logits.
    fn shared_with(&self, other: &Self, rules: BatchRules) -> usize {
        rules.shared(&other.tokens, &self.tokens[..self.tokens.len() - 1])
    }

    /// Gives the reply, if that was its last token.
    fn push(&mut self, token: Option<u32>) -> Option<ReplyResult> {
        let Some(token) = token else { return Some(Err(NOT_FINITE.to_owned())) };
        self.tokens.push(token);
        self.random = self.stream.random();
        let new = &self.tokens[self.prompt_len..];
        (self.settings.stop_tokens.contains(&token) || new.len() >= self.settings.max_new_tokens)
            .then(|| Ok(Reply::Tokens(new.to_vec())))
    }

    /// Adds its next tokens to a pass, at most `most` of them, and gives their number.
    fn extend(&mut self, pass: &mut Iteration, most: usize, blocks: &mut Pool) -> usize {
        let (batch, start) = (&mut pass.batch, self.memory.len);
        let mut end = start + self.pending().min(most);
        // The vision tower gives all the image tokens at once.
        if let Some(input) = batch.vision_input.as_ref().filter(|it| it.positions.contains(&end)) {
            end = input.positions.end;
        }
        let (memory, first_row) = (&mut self.memory, batch.tokens.len());
        batch.tokens.extend(&self.tokens[start..end]);
        batch.positions.extend(start as u32..end as u32);
        batch.slots.extend((start..end).map(|_| memory.take_slot(blocks) as u32));

        let forks = memory.snapshots.iter().filter(|it| (start + 1..=end).contains(&it.position));
        let mut position = start;
        for stop in forks.chain([&Snapshot { position: end, state: memory.own_state }]) {
            if position < stop.position {
                batch.segments.push(stop.position - position, memory.state, stop.state);
                (position, memory.state) = (stop.position, Some(stop.state));
            }
        }

        let (rows, read) = (first_row..batch.tokens.len(), batch.read_rows.len());
        batch.read_rows.push(rows.end as u32 - 1);
        let span = |rows, position| Span { rows, position, keys: memory.keys.clone() };
        batch.read_spans.push(span(read..read + 1, end - 1));
        batch.spans.push(span(rows, start));
        let Generation { temperature, top_k, top_p, .. } = *self.settings;
        pass.draws.push(Draw { temperature, top_k, top_p, random: self.random });
        let counted = end.min(self.prompt_len).max(self.counted);
        pass.prefill += counted - std::mem::replace(&mut self.counted, counted);
        end - start
    }
}

impl Memory {
    fn take_slot(&mut self, blocks: &mut Pool) -> usize {
        let mut slot = self.keys.last().map_or(0, |run| run.slot + run.len);
        if self.room == 0 {
            (slot, self.room) = (blocks.take() * BLOCK, BLOCK);
        }
        match self.keys.last_mut().filter(|run| run.slot + run.len == slot) {
            Some(run) => run.len += 1,
            None => self.keys.push(KeyRun { slot, len: 1 }),
        }
        (self.len, self.room) = (self.len + 1, self.room - 1);
        slot
    }

    /// What another sequence can go on from, given that it has the same first `len` tokens. A
    /// `recurrent` model can go on only from a snapshot.
    fn prefix(&self, len: usize, recurrent: bool) -> Self {
        let len = len.min(self.len);
        let snapshots = self.snapshots.iter().filter(|snapshot| snapshot.position <= len);
        let snapshots = Vec::from_iter(snapshots.copied());
        let len = if recurrent { snapshots.last().map_or(0, |last| last.position) } else { len };
        let state = snapshots.last().map(|last| last.state);
        Self { len, keys: KeyRun::first(&self.keys, len), state, snapshots, ..Self::default() }
    }

    fn blocks(&self) -> impl Iterator<Item = usize> {
        self.keys.iter().flat_map(|run| run.slot / BLOCK..(run.slot + run.len).div_ceil(BLOCK))
    }
}

/// Generates the replies to sorted requests of one kind.
pub(super) struct Scheduler<'a> {
    rules: BatchRules,
    recurrent: bool,
    /// The most prompt tokens in a pass, blocks in use, and running sequences.
    piece: usize,
    blocks: usize,
    sequences: usize,
    /// Whether the sequences take LongRoPE's other frequencies.
    long: bool,
    vision_input: Option<Arc<VisionInput>>,
    waiting: VecDeque<Sequence<'a>>,
    /// In the order in which they joined. Only the last can be part of the way through its prompt.
    running: Vec<Sequence<'a>>,
    /// If the sequence that joined last has ended, what the next can take from it.
    left_behind: Option<Memory>,
    /// Those that have become long, and must be read again once the others have ended.
    grown: Vec<Sequence<'a>>,
}

impl<'a> Scheduler<'a> {
    pub fn new(requests: &'a [Request], rules: BatchRules, budget: Budget) -> Self {
        let sequence = |(index, request): (_, &'a Request)| {
            Some(Sequence::new(index, &request.tokens, request.generation()?))
        };
        Self {
            rules,
            recurrent: budget.recurrent,
            piece: budget.piece(),
            blocks: budget.slots / BLOCK,
            sequences: budget.sequences.min(requests.len()),
            long: rules.is_long(requests[0].tokens.len()),
            vision_input: requests[0].vision_input.as_ref().map(|it| Arc::clone(&it.input)),
            waiting: requests.iter().enumerate().filter_map(sequence).collect(),
            running: Vec::new(),
            left_behind: None,
            grown: Vec::new(),
        }
    }

    fn memories(&self) -> impl Iterator<Item = &Memory> {
        self.running.iter().map(|sequence| &sequence.memory).chain(&self.left_behind)
    }

    /// Finding them anew for each pass costs less than the pass's own spans, and cannot leak.
    fn blocks_in_use(&self) -> Pool {
        Pool::holding(self.memories().flat_map(Memory::blocks))
    }

    fn preempt_newest(&mut self) {
        if let Some(sequence) = self.running.pop() {
            self.waiting.push_front(Sequence { memory: Memory::default(), ..sequence });
        }
    }

    /// Preempts sequences until there are blocks for the rest. One alone takes what it needs.
    fn make_room(&mut self) -> Pool {
        loop {
            let blocks = self.blocks_in_use();
            let wanted: usize = self.running.iter().map(Sequence::blocks_wanted).sum();
            if blocks.count + wanted <= self.blocks {
                return blocks;
            } else if self.left_behind.take().is_none() {
                if self.running.len() <= 1 {
                    return blocks;
                }
                self.preempt_newest();
            }
        }
    }

    /// The next pass, until every request has its reply. It must be followed by
    /// [`advance`](Self::advance) or, if it failed, by [`restart`](Self::restart).
    pub fn plan(&mut self) -> Option<Iteration> {
        if self.running.is_empty() && self.waiting.is_empty() {
            self.grown.sort_by_key(|sequence| sequence.index);
            (self.waiting, self.long) = (std::mem::take(&mut self.grown).into(), true);
        }
        let mut blocks = self.make_room();
        // Snapshots are numbered after the sequences' own states.
        let mut states = Pool::holding(self.running.iter().map(|it| it.memory.own_state));
        let held = self.memories().flat_map(|memory| {
            memory.snapshots.iter().map(|snapshot| snapshot.state).chain(memory.state)
        });
        let mut snapshots = Pool::holding(held.filter_map(|it| it.checked_sub(self.sequences)));

        let batch = Batch {
            long: self.long,
            vision_input: self.vision_input.clone(),
            segments: Segments::keeping(self.sequences + snapshots_for(self.sequences)),
            ..Batch::default()
        };
        let (mut pass, mut taken) = (Iteration { batch, draws: Vec::new(), prefill: 0 }, 0);
        for sequence in &mut self.running {
            taken = sequence.extend(&mut pass, self.piece, &mut blocks);
        }
        while taken < self.piece && self.admit(&blocks, &mut states, &mut snapshots) {
            let sequence = self.running.last_mut()?;
            taken += sequence.extend(&mut pass, self.piece - taken, &mut blocks);
        }
        (!self.running.is_empty()).then_some(pass)
    }

    /// Lets the first waiting sequence join, if there is room for it.
    fn admit(&mut self, blocks: &Pool, states: &mut Pool, snapshots: &mut Pool) -> bool {
        let Some(next) = self.waiting.front().filter(|_| self.running.len() < self.sequences)
        else {
            return false;
        };
        let mut memory = match (&self.left_behind, self.running.last()) {
            (Some(memory), _) => memory.prefix(memory.len, self.recurrent),
            (_, Some(last)) => {
                last.memory.prefix(next.shared_with(last, self.rules), self.recurrent)
            }
            _ => Memory::default(),
        };
        // With a block to spare for each, or the one that joins would soon have to leave again.
        let wanted = (next.tokens.len() - memory.len).div_ceil(BLOCK) + self.running.len() + 1;
        if !self.running.is_empty() && blocks.count + wanted > self.blocks {
            return false;
        }

        let later = self.waiting.iter().skip(1).take(if self.recurrent { LOOKAHEAD } else { 0 });
        let forks = later.map(|later| later.shared_with(next, self.rules));
        let mut forks = Vec::from_iter(forks.take_while(|&position| position > memory.len));
        forks.sort_unstable();
        forks.dedup();
        for position in forks.into_iter().take(snapshots_for(self.sequences) - snapshots.count) {
            memory.snapshots.push(Snapshot { position, state: self.sequences + snapshots.take() });
        }
        memory.own_state = states.take();
        self.left_behind = None;
        self.running.last_mut().into_iter().for_each(|last| last.memory.snapshots.clear());
        self.running.extend(self.waiting.pop_front().map(|next| Sequence {
            counted: next.counted.max(memory.len.min(next.prompt_len)),
            memory,
            ..next
        }));
        true
    }

    /// Takes the tokens that the pass chose. Gives how many were wanted, and the replies that they
    /// completed, each behind the index of its request.
    pub fn advance(&mut self, tokens: &[Option<u32>]) -> (usize, Vec<(usize, ReplyResult)>) {
        let (mut generated, mut replies, count) = (0, Vec::new(), self.running.len());
        for (row, mut sequence) in std::mem::take(&mut self.running).into_iter().enumerate() {
            let chooses = sequence.pending() == 0;
            generated += usize::from(chooses);
            let reply = chooses.then(|| sequence.push(tokens[row])).flatten();
            if reply.is_none() && self.rules.is_long(sequence.tokens.len()) == self.long {
                self.running.push(sequence);
                continue;
            }
            if row + 1 == count && self.left_behind.is_none() {
                self.left_behind = self.waiting.front().map(|next| {
                    sequence.memory.prefix(next.shared_with(&sequence, self.rules), self.recurrent)
                });
            }
            match reply {
                Some(reply) => replies.push((sequence.index, reply)),
                None => self.grown.push(Sequence { memory: Memory::default(), ..sequence }),
            }
        }
        (generated, replies)
    }

    /// After a pass that ran out of memory, halves all that later ones may take, if that could help.
    pub fn shrink(&mut self, failed: &Iteration) -> bool {
        let shrinks = self.sequences > 1 || self.piece > LEAST_PIECE;
        self.piece =
            (self.piece.min(failed.batch.tokens.len()) / 2).max(LEAST_PIECE.min(self.piece));
        self.blocks = self.blocks.min(self.blocks_in_use().count) / 2;
        self.sequences = (self.running.len() / 2).max(1);
        shrinks
    }

    /// For when the device has lost its keys and states. No generated token is lost.
    pub fn restart(&mut self) {
        self.left_behind = None;
        (0..self.running.len()).for_each(|_| self.preempt_newest());
    }

    /// Gives up on the request that would join next, and gives its index.
    pub fn abandon_next(&mut self) -> Option<usize> {
        self.waiting.pop_front().map(|sequence| sequence.index)
    }
}

#[cfg(test)]
mod tests;
