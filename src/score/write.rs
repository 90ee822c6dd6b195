//! Small errands for a chat model: writing claims and questions, and answering yes or no.

use std::collections::HashMap;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;

use super::model::{Item, Job, Model};
use super::prompt::Form;
use crate::engine::{Generation, Readout, Request};
use crate::error::{Error, Result};
use crate::load::Turn;
use crate::outcome::Outcome;
use crate::record::Message;

const FORM: Form = Form {
    built_in: include_str!("../../models/prompts/writing.toml"),
    required: &["text"],
    optional: &["context"],
};

/// Names a table of `models/prompts/writing.toml`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HelperPrompt {
    Decompose,
    NuggetQuestion,
    GuessQuery,
    AnswersNugget,
    NeedsCitation,
    Evasive,
    Relevant,
}

#[derive(Deserialize)]
struct Wording {
    template: String,
    #[serde(default)]
    new_tokens: usize,
    #[serde(default)]
    examples: Vec<Example>,
}

#[derive(Deserialize)]
struct Example {
    text: String,
    reply: String,
}

impl HelperPrompt {
    /// A hash of every errand's wording.
    pub fn fingerprint() -> String {
        FORM.fingerprint(&())
    }

    fn wording(self) -> Result<Wording> {
        let mut all: HashMap<Self, Wording> =
            toml::from_str(FORM.built_in).map_err(|cause| Error::Run(cause.to_string()))?;
        all.remove(&self).ok_or_else(|| Error::Run(format!("there is no prompt for {self:?}")))
    }
}

impl Model {
    /// The likeliest reply to each text.
    pub fn write(&self, helper: HelperPrompt, texts: &[&str]) -> Result<Vec<Outcome<String>>> {
        let wording = helper.wording()?;
        let inputs: Vec<_> = texts.iter().map(|&text| ("", text)).collect();
        let prompts = self.errand_prompts(&wording, &inputs)?;
        let stop_tokens = &self.text.stop_tokens;
        let generation = Generation {
            max_new_tokens: wording.new_tokens,
            stop_tokens: stop_tokens.clone(),
            temperature: 0.0,
            seed: 0,
        };
        let prepare = |prompt: &Item<Vec<u32>>| match prompt.clone()? {
            tokens if tokens.len() + wording.new_tokens > self.info().context => {
                Err("the text leaves no room for a reply within the limit on tokens".into())
            }
            tokens => {
                Ok(Job::single(Request::new(tokens, Readout::Generate(generation.clone())), 0))
            }
        };
        self.score("writing", &prompts, prepare, |(), replies| {
            let finished =
                replies[0].tokens().split_last().filter(|(last, _)| stop_tokens.contains(last));
            let text =
                self.tokenizer().decode(finished.ok_or("the model's reply never ended")?.1)?;
            match text.rsplit("</think>").next().unwrap_or_default().trim() {
                "" => Err("the model's reply was empty".into()),
                reply => Ok(reply.to_owned()),
            }
        })
    }

    /// The probability of "yes", for pairs of context and text.
    pub fn affirm(
        &self,
        helper: HelperPrompt,
        inputs: &[(&str, &str)],
    ) -> Result<Vec<Outcome<f64>>> {
        let prompts = self.errand_prompts(&helper.wording()?, inputs)?;
        self.chance_of_yes("asking", prompts, &self.yes_and_no()?)
    }

    fn errand_prompts(
        &self,
        wording: &Wording,
        inputs: &[(&str, &str)],
    ) -> Result<Vec<Item<Vec<u32>>>> {
        self.require_language_model("writing claims and questions")?;
        let (filler, chat) = (FORM.compile(Some(&wording.template))?, self.chat()?);
        let tokenizer = self.tokenizer();
        let message = |context: &str, text: &str| {
            filler
                .fill(&json!({"context": tokenizer.quote(context), "text": tokenizer.quote(text)}))
        };
        let mut turns = Vec::new();
        for Example { text, reply } in &wording.examples {
            let asked = message("", text).map_err(|cause| self.refuse(cause))?;
            turns.push(Message { role: "user".into(), content: asked });
            turns.push(Message { role: "assistant".into(), content: reply.clone() });
        }
        let prompt = |&(context, text): &(&str, &str)| {
            let open = Turn::Open { thinking: false };
            tokenizer.encode(&chat.render_after(&turns, &message(context, text)?, open)?)
        };
        Ok(inputs.par_iter().map(prompt).collect())
    }
}
