//! Cutting an input down to a model's limit, by tokens.
//!
//! Passages and the turns of a conversation go first. Only when nothing is left of them are the other texts cut. In both rounds
//! one cap on length applies to all, so the longest lose most and two answers are treated alike.
//! Only users' texts are cut, from their ends; the prompt is then built again around them, so a
//! template's markers are never touched.

use super::model::{ItemResult, Job};
use crate::load::Tokenizer;
use crate::record::{Conversation, Message, Passage};

pub(super) const NO_ROOM: &str =
    "the prompt's own words leave no room for the texts within the limit on tokens";
/// A few turns that were cut to nothing keep the shape of a chat. More would fill it with roles.
const MOST_EMPTY_TURNS: usize = 16;

/// A quoted text, and the byte at which each of its tokens starts.
struct Measured<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> Measured<'a> {
    fn first(&self, tokens: usize) -> &'a str {
        self.starts
            .get(tokens)
            .map_or(self.text, |&end| &self.text[..self.text.floor_char_boundary(end)])
    }
}

fn kept(texts: &[Measured<'_>], cap: usize) -> usize {
    texts.iter().map(|text| text.starts.len().min(cap)).sum()
}

/// The highest cap that removes `excess` more tokens than `cap` does, or 0 if none can.
fn lowered(texts: &[Measured<'_>], cap: usize, excess: usize) -> usize {
    let allowed = kept(texts, cap).saturating_sub(excess);
    let (mut fits, mut too_high) = (0, cap.min(kept(texts, cap)));
    while fits + 1 < too_high {
        let middle = usize::midpoint(fits, too_high);
        *(if kept(texts, middle) <= allowed { &mut fits } else { &mut too_high }) = middle;
    }
    fits
}

/// The job that `build` makes of as much of the texts as leaves each request within `limit` tokens.
/// `build` is given the passages as one block and the other texts, all quoted.
pub(super) fn fit<C, const N: usize>(
    tokenizer: &Tokenizer,
    limit: usize,
    passages: &[Passage],
    texts: [&str; N],
    build: impl Fn(&str, [&str; N]) -> ItemResult<Job<C>>,
) -> ItemResult<Job<C>> {
    fit_conversations(tokenizer, limit, [], passages, texts, |[], passages, texts| {
        build(passages, texts)
    })
}

/// As [`fit`], with conversations whose turns are cut as passages are.
pub(super) fn fit_conversations<C, const K: usize, const N: usize>(
    tokenizer: &Tokenizer,
    limit: usize,
    conversations: [&Conversation; K],
    passages: &[Passage],
    texts: [&str; N],
    build: impl Fn([Conversation; K], &str, [&str; N]) -> ItemResult<Job<C>>,
) -> ItemResult<Job<C>> {
    let turns = conversations.iter().flat_map(|conversation| conversation.turns());
    let bodies = passages.iter().map(|passage| &*passage.text);
    let background = Vec::from_iter(bodies.chain(turns.map(|turn| &*turn.content)));
    fit_background(tokenizer, limit, &background, texts, |background, texts| {
        let (bodies, contents) = background.split_at(passages.len());
        let mut contents = contents.iter().copied();
        let mut cut = |turn: &Message| {
            Message::new(&tokenizer.quote(&turn.role), contents.next().unwrap_or_default())
        };
        let mut conversations = conversations.map(|conversation| conversation.map(&mut cut));
        for Conversation { earlier, steps } in &mut conversations {
            let is_long = earlier.len() + steps.len() > MOST_EMPTY_TURNS;
            [earlier, steps]
                .into_iter()
                .for_each(|turns| turns.retain(|turn| !is_long || !turn.content.is_empty()));
        }
        build(conversations, &passage_block(tokenizer, passages, bodies), texts)
    })
}

/// A line for each passage that has something left of its quoted body.
fn passage_block(tokenizer: &Tokenizer, passages: &[Passage], bodies: &[&str]) -> String {
    let left = passages.iter().zip(bodies).filter(|(_, body)| !body.is_empty());
    let line = |(passage, body): (&Passage, _)| {
        format!("{} {body}", tokenizer.quote(&format!("[{}]", passage.id)))
    };
    left.map(line).collect::<Vec<_>>().join("\n")
}

/// As [`fit`], with any `background` texts in the place of passages.
fn fit_background<C, const N: usize>(
    tokenizer: &Tokenizer,
    limit: usize,
    background: &[&str],
    texts: [&str; N],
    build: impl Fn(&[&str], [&str; N]) -> ItemResult<Job<C>>,
) -> ItemResult<Job<C>> {
    let bodies: Vec<_> = background.iter().map(|body| tokenizer.quote(body)).collect();
    let texts = texts.map(|text| tokenizer.quote(text));
    let whole: Vec<&str> = bodies.iter().map(AsRef::as_ref).collect();
    let excess = |job: &Job<C>| {
        let longest = job.requests.iter().map(|request| request.tokens.len()).max();
        longest.unwrap_or(0).saturating_sub(limit)
    };
    let mut job = build(&whole, texts.each_ref().map(AsRef::as_ref))?;
    if excess(&job) == 0 {
        return Ok(job);
    }

    let measure = |text| Ok(Measured { text, starts: tokenizer.token_starts(text)? });
    let all = bodies.iter().chain(&texts).map(AsRef::as_ref);
    let measured: Vec<_> = all.map(measure).collect::<ItemResult<_>>()?;
    let (bodies, texts) = measured.split_at(background.len());
    let (mut passage_cap, mut text_cap) = (usize::MAX, usize::MAX);
    // Tokens can merge differently in context, so each cut is checked by building again.
    while excess(&job) > 0 {
        if kept(bodies, passage_cap) > 0 {
            passage_cap = lowered(bodies, passage_cap, excess(&job));
        } else {
            // A prompt that repeats a text has an excess that one copy cannot make up.
            let longest = texts.iter().map(|text| text.starts.len()).max().unwrap_or(0);
            text_cap = match lowered(texts, text_cap, excess(&job)) {
                0 => text_cap.min(longest) / 2,
                cap => cap,
            };
            if text_cap == 0 {
                return Err(NO_ROOM.into());
            }
        }
        let cut: Vec<&str> = bodies.iter().map(|body| body.first(passage_cap)).collect();
        job = build(&cut, std::array::from_fn(|index| texts[index].first(text_cap)))?;
    }
    job.cut_tokens +=
        kept(&measured, usize::MAX) - kept(bodies, passage_cap) - kept(texts, text_cap);
    Ok(job)
}
