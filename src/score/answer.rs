//! Answers to queries, written from passages and citing them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fit::fit;
use super::model::{ItemResult, Job, Model, Written};
use super::prompt::{PromptSpec, PromptTemplate};
use super::reward::Exchange;
use crate::engine::{Readout, Request};
use crate::error::{Error, Result};
use crate::load::Chat;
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
    /// The request that `build` makes of the user's turn and `answer`, cut to `limit` tokens.
    fn job(
        &self,
        input: &AnswerInput<'_>,
        answer: &str,
        limit: usize,
        build: impl Fn(String, &str) -> ItemResult<Request>,
    ) -> ItemResult<Job> {
        let (tokenizer, passages) =
            (self.model.tokenizer(), self.template.passages(input.passages));
        let language = input.language.unwrap_or_default();
        fit(tokenizer, limit, passages, [input.query, answer], |passages, [query, answer]| {
            let variables = json!({"query": query, "passages": passages, "language": language});
            Ok(Job::single(build(self.template.fill(&variables)?, answer)?, 0))
        })
    }

    /// A request for the log-probabilities of `answer` as the reply.
    pub fn training_job(&self, input: &AnswerInput<'_>, answer: &str) -> ItemResult<Job> {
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
        let readout = self.generation(max_new_tokens, temperature, seed);
        let prepare = |input: &AnswerInput<'_>| {
            answerer.job(input, "", self.prompt_limit(&readout), |message, _| {
                Ok(Request::new(self.chat_tokens(answerer.chat, &message)?, readout.clone()))
            })
        };
        self.score("answering", inputs, prepare, |(), replies| {
            Ok(self.decode(&replies[0])?.after_thinking())
        })
    }
}
