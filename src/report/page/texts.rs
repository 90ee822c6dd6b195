//! One query's texts, as `script/shared.js` reads them.

use std::collections::HashMap;

use serde::Serialize;

use crate::record::{Exchange, Message, Passage};
use crate::text::span::Span;

#[derive(Default, Serialize)]
pub(super) struct Texts {
    /// Those that all the answers follow.
    turns: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reference: Option<String>,
    /// Each once, however many answers have it.
    passages: Vec<Passage>,
    pub cards: Vec<Card>,
    #[serde(skip)]
    places: HashMap<Passage, usize>,
}

/// One answer.
#[derive(Default, Serialize)]
pub(super) struct Card {
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<usize>,
    /// In the place of a system's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    turns: Vec<Message>,
    /// These two are places among the query's passages.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passages: Vec<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cited: Vec<usize>,
    /// It had no passages, and was checked against those of the other answers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub borrowed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sentences: Vec<Sentence>,
    /// The claims of the reference.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<Sentence>,
}

#[derive(Default, Serialize)]
pub(super) struct Sentence {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span: Option<Span>,
    /// Where it is no part of the answer's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cites: Vec<Source>,
    /// It is marked if one fails that has the `test` of the first.
    pub checks: Vec<Check>,
}

#[derive(Default, Serialize)]
pub(super) struct Check {
    pub holds: Option<bool>,
    /// Unless the sentence is its own claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub against: Vec<Source>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quotes: Vec<Quote>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Source {
    Passage(usize),
    /// One with no text, such as a video.
    Named(String),
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Quote {
    Of(usize, Span),
    Text(String),
}

impl Texts {
    /// With a card for each of `answers`.
    pub fn new<'a>(answers: impl IntoIterator<Item = Exchange<'a>>) -> Self {
        let mut texts = Self::default();
        for Exchange { conversation, question, answer, passages, reference, .. } in answers {
            let mut turns = conversation.around(question);
            turns.retain(|turn| !turn.content.is_empty());
            let passages = passages.iter().map(|passage| texts.place(passage)).collect();
            texts.reference = texts.reference.or(reference.map(Into::into));
            texts.cards.push(Card { text: answer.into(), turns, passages, ..Card::default() });
        }
        let first = texts.cards.first().map(|card| card.turns.clone()).unwrap_or_default();
        let is_shared = |(at, turn): &(usize, Message)| {
            texts.cards.iter().all(|card| card.turns.get(*at) == Some(turn))
        };
        texts.turns = first.into_iter().enumerate().take_while(is_shared).map(|it| it.1).collect();
        texts.cards.iter_mut().for_each(|card| drop(card.turns.drain(..texts.turns.len())));
        texts
    }

    pub fn place(&mut self, passage: &Passage) -> usize {
        self.places.get(passage).copied().unwrap_or_else(|| {
            self.places.insert(passage.clone(), self.passages.len());
            self.passages.push(passage.clone());
            self.passages.len() - 1
        })
    }
}
