//! Batched generation. The prompts run once as a prefix tree, and every sequence then goes on
//! reading its shared keys where they lie.

use rand::SeedableRng;
use rand::rngs::ChaCha12Rng;
use rayon::prelude::*;

use super::pipeline::{Lane, NOT_FINITE, Step};
use super::plan::PrefixTree;
use super::request::{Generation, Reply, ReplyResult, Request};
use super::sampling::next_token;
use crate::cache::KeyBuilder;
use crate::nn::Batch;
use crate::ops::{KeyRun, Result, SLOT_ALIGNMENT, Segments, Span, free_slot};

/// Slots that a sequence takes at a time for its new tokens.
const SLOT_BLOCK: usize = 4 * SLOT_ALIGNMENT;

struct Sequence<'a> {
    settings: &'a Generation,
    /// The prompt, then the new tokens.
    tokens: Vec<u32>,
    prompt_len: usize,
    random: ChaCha12Rng,
    keys: Vec<KeyRun>,
    /// Which of the delta layers' states are its own.
    state: usize,
    reply: Option<ReplyResult>,
}

impl<'a> Sequence<'a> {
    fn new(prompt: &[u32], settings: &'a Generation) -> Self {
        // A stream for each prompt, so that its text does not depend on the rest of the batch.
        let stream = KeyBuilder::default()
            .bytes(settings.seed.to_le_bytes())
            .words(prompt.iter().copied())
            .finish();
        let seed = u64::from_le_bytes(stream.as_bytes().as_chunks().0[0]);
        Self {
            settings,
            tokens: prompt.to_vec(),
            prompt_len: prompt.len(),
            random: ChaCha12Rng::seed_from_u64(seed),
            keys: Vec::new(),
            state: 0,
            reply: None,
        }
    }

    fn take_next(&mut self, logits: &[f32]) -> Result<()> {
        if !logits.iter().all(|logit| logit.is_finite()) {
            self.reply = Some(Err(NOT_FINITE.to_owned()));
            return Ok(());
        }
        let token = next_token(logits, self.settings, &mut self.random)?;
        self.tokens.push(token);
        let new = &self.tokens[self.prompt_len..];
        if self.settings.stop_tokens.contains(&token) || new.len() >= self.settings.max_new_tokens {
            self.reply = Some(Ok(Reply::Tokens(new.to_vec())));
        }
        Ok(())
    }
}

pub(super) fn run(
    lane: &Lane,
    requests: &[Request],
    report: &mut dyn FnMut(Step),
) -> Result<Vec<ReplyResult>> {
    let mut sequences: Vec<_> = requests
        .iter()
        .filter_map(|request| Some(Sequence::new(&request.tokens, request.generation()?)))
        .collect();
    let advance =
        |prompts: &[Request], live: Vec<&mut Sequence<'_>>, report: &mut dyn FnMut(Step)| {
            let outcome = advance(lane, prompts, live, report);
            lane.forget();
            outcome
        };
    advance(requests, sequences.iter_mut().collect(), report)?;

    // Under LongRoPE, a sequence that has grown long must be read again with other frequencies.
    let (again, grown): (Vec<_>, Vec<_>) = (requests.iter().zip(&mut sequences))
        .filter(|(_, sequence)| sequence.reply.is_none())
        .map(|(request, sequence)| {
            (Request { tokens: sequence.tokens.clone(), ..request.clone() }, sequence)
        })
        .unzip();
    if !again.is_empty() {
        advance(&again, grown, &mut |step| {
            if let Step::Decode(_) = step {
                report(step);
            }
        })?;
    }
    Ok(sequences.into_iter().filter_map(|sequence| sequence.reply).collect())
}

/// Generates until each sequence has ended, or has outgrown the rotary frequencies it began with.
fn advance(
    lane: &Lane,
    prompts: &[Request],
    mut live: Vec<&mut Sequence<'_>>,
    report: &mut dyn FnMut(Step),
) -> Result<()> {
    let rules = lane.pipeline.rules;
    let PrefixTree { batch, reads, paths } = PrefixTree::new(prompts, rules);
    for (state, (sequence, path)) in live.iter_mut().zip(paths).enumerate() {
        (sequence.keys, sequence.state) = (path, state);
    }
    let mut after_layer = lane.pipeline.by_layer(batch.tokens.len(), report);
    let mut logits = lane.logits(&batch, Some(&reads.concat()), &mut after_layer)?;
    drop(after_layer);
    let mut next_slot = free_slot(&batch.slots);

    for step in 0.. {
        let rows = logits.par_chunks(logits.len() / live.len());
        live.par_iter_mut()
            .zip(rows)
            .try_for_each(|(sequence, logits)| sequence.take_next(logits))?;
        report(Step::Decode(live.len()));
        live.retain(|sequence| {
            sequence.reply.is_none() && rules.is_long(sequence.tokens.len()) == batch.long
        });
        if live.is_empty() {
            break;
        }

        let mut next = Batch {
            long: batch.long,
            vision_input: batch.vision_input.clone(),
            segments: Segments::step(live.iter().map(|sequence| sequence.state), prompts.len()),
            read_rows: (0..live.len() as u32).collect(),
            ..Batch::default()
        };
        for (row, sequence) in live.iter_mut().enumerate() {
            if step % SLOT_BLOCK == 0 {
                sequence.keys.push(KeyRun { slot: next_slot, len: 0 });
                next_slot += SLOT_BLOCK;
            }
            let (run, position) = (sequence.keys.len() - 1, sequence.tokens.len() - 1);
            next.slots.push((sequence.keys[run].slot + sequence.keys[run].len) as u32);
            sequence.keys[run].len += 1;
            next.tokens.push(sequence.tokens[position]);
            next.positions.push(position as u32);
            next.spans.push(Span { rows: row..row + 1, position, keys: sequence.keys.clone() });
        }
        logits = lane.logits(&next, None, &mut || {})?;
    }
    Ok(())
}
