//! Relevance of a passage to a query, as a raw logit: a sigmoid would saturate and make ties.

use serde_json::json;

use super::fit::fit;
use super::model::{ItemResult, Job, Model};
use super::prompt::PromptSpec;
use crate::engine::{Readout, Request};
use crate::error::Result;
use crate::load::{Role, Turn};
use crate::outcome::Outcome;

const PROMPT: PromptSpec = PromptSpec {
    built_in: include_str!("../../models/prompts/rerank.jinja"),
    required: &["query", "passage"],
    optional: &[],
};

#[derive(Debug, Clone, Default)]
pub(crate) struct RerankOptions {
    /// The output to read, where a classifier has several.
    pub label: Option<String>,
    /// The text of a Jinja template for the model's whole input, special tokens included.
    pub template: Option<String>,
}

impl Model {
    /// Scores pairs of query and passage.
    pub fn rerank(&self, pairs: &[(&str, &str)]) -> Result<Vec<Outcome<f64>>> {
        self.rerank_with(pairs, &RerankOptions::default())
    }

    pub fn rerank_with(
        &self,
        pairs: &[(&str, &str)],
        options: &RerankOptions,
    ) -> Result<Vec<Outcome<f64>>> {
        let template = self.template_for(Role::Reranker, options.template.as_deref())?;
        let compiled = PROMPT.compile(template)?;
        let chat =
            (template.is_none() && self.is_language_model()).then(|| self.chat()).transpose()?;
        let prompt = |query: &str, passage: &str| -> ItemResult<String> {
            let text = compiled.fill(&json!({"query": query, "passage": passage}))?;
            let Some(chat) = chat else { return Ok(text) };
            chat.render(&text, Turn::Open { thinking: false })
        };
        let (tokenizer, limit) = (self.tokenizer(), self.info().context);
        let templated =
            |&pair: &(&str, &str), request: &dyn Fn(Vec<u32>) -> ItemResult<Request>| {
                fit(tokenizer, limit, &[], pair.into(), |_, [query, passage]| {
                    Ok(Job::single(request(tokenizer.encode(&prompt(query, passage)?)?)?, 0))
                })
            };

        if self.is_language_model() && options.label.is_none() {
            let sample = if chat.is_some() {
                self.sample_prompt()?
            } else {
                prompt("query", "passage").map_err(|cause| self.refuse(cause))?
            };
            let token = |word: &str| {
                let missing = || {
                    self.refuse(format!("`{word}` is not a single token after the prompt; check how the template ends"))
                };
                self.single_token(&sample, word)?.ok_or_else(missing)
            };
            let card = &self.card.prompt;
            let labels = vec![
                token(card.yes.as_deref().unwrap_or("yes"))?,
                token(card.no.as_deref().unwrap_or("no"))?,
            ];
            let prepare = |pair: &_| {
                templated(pair, &|tokens| Ok(Request::new(tokens, Readout::Logits(labels.clone()))))
            };
            return self.score("reranking", pairs, prepare, |(), replies| {
                Ok(f64::from(replies[0].numbers()[0] - replies[0].numbers()[1]))
            });
        }
        let index = self.score_index(options.label.as_deref())?;
        let prepare = |pair: &(&str, &str)| match template {
            Some(_) => templated(pair, &|tokens| self.head_request(tokens)),
            None => self.pair_job(pair.0, pair.1, limit),
        };
        self.score("reranking", pairs, prepare, |(), replies| {
            Ok(f64::from(replies[0].numbers()[index]))
        })
    }
}
