//! Answers to queries, written from passages and citing them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fit::fit;
use super::model::{Item, Job, Model};
use super::prompt::{Filler, Form};
use super::reward::Exchange;
use crate::engine::{Generation, Readout, Request};
use crate::error::{Error, Result};
use crate::load::{Chat, Turn};
use crate::outcome::Outcome;
use crate::record::Passage;

const FORM: Form = Form {
    built_in: include_str!("../../models/prompts/answer.jinja"),
    required: &["query"],
    optional: &["passages", "language"],
};

#[derive(Debug, Clone, Copy)]
pub(crate) struct AnswerInput<'a> {
    pub query: &'a str,
    pub passages: &'a [Passage],
    /// The English name of the language to answer in, where it is known.
    pub language: Option<&'a str>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct AnswerOptions {
    /// The text of a Jinja template that replaces the prompt.
    pub template: Option<String>,
    pub max_new_tokens: usize,
    pub temperature: f32,
    pub seed: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Written {
    pub text: String,
    /// Whether the model ended it, and not the limit on new tokens.
    pub finished: bool,
}

/// A model with its prompt for answering.
pub(super) struct Answerer<'a> {
    model: &'a Model,
    chat: &'a Chat,
    filler: Filler,
}

impl Answerer<'_> {
    /// The request that `build` makes of the user's turn and `answer`, cut to `limit` tokens.
    fn job(
        &self,
        input: &AnswerInput<'_>,
        answer: &str,
        limit: usize,
        build: impl Fn(String, &str) -> Item<Request>,
    ) -> Item<Job> {
        let passages = if self.filler.shows_passages { input.passages } else { &[] };
        let texts = [input.query, answer];
        let fitted = fit(
            self.model.tokenizer(),
            limit,
            passages,
            texts,
            |passages, [query, answer]| {
                let variables = json!({"query": query, "passages": passages, "language": input.language.unwrap_or_default()});
                let request = build(self.filler.fill(&variables)?, answer)?;
                let length = request.tokens.len();
                Ok((request, length))
            },
        )?;
        Ok(Job::single(fitted.value, fitted.cut_tokens))
    }

    /// A request for the log-probabilities of `answer` as the reply.
    pub fn taught(&self, input: &AnswerInput<'_>, answer: &str) -> Item<Job> {
        self.job(input, answer, self.model.info().context, |prompt, response| {
            let exchange = Exchange { earlier: Vec::new(), prompt, response };
            let (tokens, first) = exchange.answered(self.model, self.chat)?;
            Ok(Request::new(tokens, Readout::LogProbs(first)))
        })
    }
}

impl Model {
    pub(super) fn answerer(&self, template: Option<&str>) -> Result<Answerer<'_>> {
        self.require_language_model("answering")?;
        Ok(Answerer { model: self, chat: self.chat()?, filler: FORM.compile(template)? })
    }

    pub fn answer(
        &self,
        inputs: &[AnswerInput<'_>],
        options: &AnswerOptions,
    ) -> Result<Vec<Outcome<Written>>> {
        let AnswerOptions { ref template, max_new_tokens, temperature, seed } = *options;
        let (answerer, context) = (self.answerer(template.as_deref())?, self.info().context);
        if max_new_tokens >= context {
            return Err(Error::Usage(format!(
                "--max-new-tokens must be below the limit of {context} tokens"
            )));
        }
        let stop_tokens = &self.text.stop_tokens;
        let seed = if temperature > 0.0 { seed } else { 0 };
        let generation =
            Generation { max_new_tokens, stop_tokens: stop_tokens.clone(), temperature, seed };
        let prepare = |input: &AnswerInput<'_>| {
            answerer.job(input, "", context - max_new_tokens, |message, _| {
                let prompt = answerer.chat.render(&message, Turn::Open { thinking: false })?;
                Ok(Request::new(
                    self.tokenizer().encode(&prompt)?,
                    Readout::Generate(generation.clone()),
                ))
            })
        };
        self.score("answering", inputs, prepare, |(), replies| {
            let tokens = replies[0].tokens();
            let finished = tokens.last().is_some_and(|last| stop_tokens.contains(last));
            let text = self.tokenizer().decode(&tokens[..tokens.len() - usize::from(finished)])?;
            let text = text.rsplit("</think>").next().unwrap_or_default().trim().to_owned();
            Ok(Written { text, finished })
        })
    }
}
