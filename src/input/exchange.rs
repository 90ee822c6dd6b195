//! Rows that hold one exchange, or two answers to one query.

use serde_json::Value;

use super::conversation::{Dialogue, LOGS, Side, joined};
use super::literal::plain;
use super::{ReadContext, Row};
use crate::error::Result;
use crate::record::OwnedExchange;

/// What the model that is to read an exchange can be shown.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shown {
    pub rubric: bool,
    pub reference: bool,
}

impl Row {
    /// Whether it brings its own prompt, as a log or in TRL's layout.
    pub fn is_conversation(&self) -> bool {
        LOGS.iter().chain(&["completion"]).any(|field| self.has(field))
    }

    /// The question is the first of the fields `asked`, and the answer the first of `answered`.
    /// Either may be left to the row's `messages`.
    pub fn exchange(
        &self,
        [asked, answered]: [&[&str]; 2],
        shown: Shown,
        reading: &ReadContext,
    ) -> Result<OwnedExchange> {
        let (question, answer) = (self.first_side(asked)?, self.first_side(answered)?);
        let blamed = |fields: &[&str], role| match fields.iter().find(|field| self.has(field)) {
            Some(field) if self.get(field).is_some() => {
                self.error(format!("field `{field}`: it must end with a turn of the {role}"))
            }
            None if self.has("messages") => self.error(
                "field `messages`: it must end with a turn of the user and one of the assistant",
            ),
            field => self.missing(field.unwrap_or(&fields[0])),
        };
        if answer.is_some() && question.as_ref().is_some_and(Side::is_answered) {
            return Err(blamed(asked, "user"));
        }
        match self.dialogue(question, answer)? {
            Dialogue { question: None, .. } => Err(blamed(asked, "user")),
            Dialogue { answer: None, .. } => Err(blamed(answered, "assistant")),
            dialogue => self.completed(dialogue, shown, reading),
        }
    }

    /// A dialogue with the row's passages, and whatever else is `shown`.
    pub(super) fn completed(
        &self,
        Dialogue { conversation, question, answer }: Dialogue,
        shown: Shown,
        reading: &ReadContext,
    ) -> Result<OwnedExchange> {
        self.mark_as_texts();
        let (mut answer, passages) = (answer.unwrap_or_default(), self.passages()?);
        reading.citations().restyle("", &mut answer, &passages, &self.place());
        // A rubric may be a list of criteria, or a text for each rating.
        let rubric = |listed: Vec<Value>| Vec::from_iter(listed.iter().map(plain)).join("\n");
        let rubric = match shown.rubric.then(|| self.field::<String>("rubric")) {
            Some(Err(_)) => self.field("rubric")?.map(rubric),
            text => text.transpose()?.flatten(),
        };
        let reference = shown.reference.then(|| self.reference(&["reference"])).transpose()?;
        Ok(OwnedExchange {
            conversation,
            question: question.unwrap_or_default(),
            answer,
            passages: passages.into(),
            reference: reference.flatten(),
            rubric,
        })
    }

    /// Several references make one text.
    pub(super) fn reference(&self, fields: &[&str]) -> Result<Option<String>> {
        self.first(fields).or_else(|_| {
            let listed: Vec<String> = self.first(fields)?.unwrap_or_default();
            Ok(joined(listed.into_iter().filter(|text| !text.trim().is_empty())))
        })
    }
}
