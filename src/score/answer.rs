//! Answers to queries, written from passages and citing them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fit::fit;
use super::labels::Ask;
use super::model::{ItemResult, Job, Model, Written};
use super::prompt::{PromptSpec, PromptTemplate};
use super::reward::answered;
use crate::engine::{Readout, Request};
use crate::error::{Error, Result};
use crate::load::{Chat, Turn};
use crate::outcome::Outcome;
use crate::record::Passage;

const PROMPT: PromptSpec = PromptSpec {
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

/// A model with its prompt for answering.
pub(super) struct Answerer<'a> {
    model: &'a Model,
    chat: &'a Chat,
    template: PromptTemplate,
}

impl Answerer<'_> {
    /// The request that `build` makes of the template's variables and `answer`, cut to `limit` tokens.
    fn job(
        &self,
        input: &AnswerInput<'_>,
        answer: &str,
        limit: usize,
        build: impl Fn(&Value, &str) -> ItemResult<Request>,
    ) -> ItemResult<Job> {
        let (tokenizer, passages) =
            (self.model.tokenizer(), self.template.passages(self.model, input.passages));
        let language = input.language.unwrap_or_default();
        fit(tokenizer, limit, passages, [input.query, answer], |passages, [query, answer]| {
            let variables = json!({"query": query, "passages": passages, "language": language});
            Ok(Job::single(build(&variables, answer)?, 0))
        })
    }

    /// A request for the log-probabilities of `answer` as the reply.
    pub fn training_job(&self, input: &AnswerInput<'_>, answer: &str) -> ItemResult<Job> {
        self.job(input, answer, self.model.info().context, |variables, response| {
            let render = |turn: Turn<'_>| self.template.in_chat(self.chat, variables, turn);
            let (tokens, first) = answered(self.model, response, render)?;
            Ok(Request::new(tokens, Readout::LogProbs(first)))
        })
    }
}

impl Model {
    pub(super) fn answerer(&self, template: Option<&str>) -> Result<Answerer<'_>> {
        self.require_language_model("answering")?;
        Ok(Answerer { model: self, chat: self.chat()?, template: PROMPT.compile(template)? })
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
        let ask = Ask::reply(self.generation(max_new_tokens, temperature, seed), false);
        let prepare = |input: &AnswerInput<'_>| {
            answerer.job(input, "", self.prompt_limit(&ask.readout), |variables, _| {
                self.chat_request(answerer.chat, &answerer.template, variables, &ask)
            })
        };
        self.score("answering", inputs, prepare, |(), replies| {
            self.decode_answer(answerer.chat, &replies[0])
        })
    }
}
