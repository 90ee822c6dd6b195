//! Questions about one answer, each with yes or no or with levels. A prompt ends with its question,
//! so the engine computes all the rest once.

use std::collections::HashMap;

use serde_json::json;

use super::criteria::Criterion;
use super::fit::fit_conversations;
use super::model::{ItemResult, Job, Model};
use super::prompt::PromptSpec;
use super::softmax;
use crate::engine::Reply;
use crate::error::Result;
use crate::outcome::Outcome;
use crate::record::{Conversation, Exchange};

const PROMPT: PromptSpec = PromptSpec {
    built_in: include_str!("../../models/prompts/assess.jinja"),
    required: &["answer", "criterion"],
    optional: &["query", "passages", "reference", "levels", "labels"],
};
const TASK: &str = "grading";

/// A criterion as it is put to the model.
#[derive(Debug, Clone)]
pub(crate) struct Asked {
    pub criterion: Criterion,
    /// Other questions do not see the reference, which would sway them.
    pub shows_reference: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct AssessInput<'a> {
    pub exchange: Exchange<'a>,
    pub questions: &'a [Asked],
}

/// A hash of the prompt with a built-in question.
pub(crate) fn assess_fingerprint(question: Option<&str>) -> String {
    PROMPT.fingerprint(&question)
}

/// Digits where there are enough, since a rubric's own scale is usually from 1 to 5.
fn level_labels(count: usize) -> Vec<String> {
    (if count <= 9 { '1'..='9' } else { 'A'..='Z' }).take(count).map(String::from).collect()
}

impl Model {
    /// For each question, the probability of each of its levels, or of no and of yes.
    pub fn assess(&self, inputs: &[AssessInput<'_>]) -> Result<Vec<Outcome<Vec<Vec<f64>>>>> {
        self.require_language_model(TASK)?;
        if self.card.prompt.reasoning {
            return Err(self.refuse(
                "it writes its reasons before its verdict, so its first token is no grade",
            ));
        }
        let (chat, tokenizer, template) = (self.chat()?, self.tokenizer(), PROMPT.compile(None)?);
        let mut labels = HashMap::from([(0, self.yes_and_no(TASK)?)]);
        for asked in inputs.iter().flat_map(|input| input.questions) {
            let count = asked.criterion.levels.len();
            if let std::collections::hash_map::Entry::Vacant(entry) = labels.entry(count) {
                let words = level_labels(count);
                entry.insert(self.labels(TASK, &Vec::from_iter(words.iter().map(String::as_str)))?);
            }
        }

        let prepare = |input: &AssessInput<'_>| {
            let is_shown = |_: &&str| input.questions.iter().any(|asked| asked.shows_reference);
            let Exchange { conversation, question, answer, passages, reference, .. } =
                input.exchange;
            let texts =
                [question, self.judged(answer), reference.filter(is_shown).unwrap_or_default()];
            let job = |[conversation]: [Conversation; 1], passages: &str, texts: [&str; 3]| {
                let [query, answer, reference] = texts;
                let (query, answer) = (conversation.asking(query), conversation.answering(answer));
                let request = |Asked { criterion, shows_reference }: &Asked| {
                    let Criterion { question, levels } = criterion;
                    let variables = json!({
                        "query": query, "passages": passages, "answer": answer,
                        "reference": shows_reference.then_some(reference),
                        "criterion": tokenizer.quote(question),
                        "levels": Vec::from_iter(levels.iter().map(|level| tokenizer.quote(level))),
                        "labels": level_labels(levels.len()),
                    });
                    self.chat_request(chat, &template, &variables, &labels[&levels.len()].ask)
                };
                let requests = input.questions.iter().map(request).collect::<ItemResult<_>>()?;
                let counts = input.questions.iter().map(|asked| asked.criterion.levels.len());
                Ok(Job { requests, cut_tokens: 0, context: Vec::from_iter(counts) })
            };
            fit_conversations(tokenizer, self.info().context, [conversation], passages, texts, job)
        };
        self.score(TASK, inputs, prepare, |counts, replies| {
            let read = |(count, reply): (&usize, &Reply)| match count {
                0 => softmax(labels[count].scores(reply).into_iter().rev()),
                _ => softmax(labels[count].scores(reply)),
            };
            Ok(counts.iter().zip(replies).map(read).collect())
        })
    }
}
