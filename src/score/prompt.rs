//! Prompt templates, and the one-token labels that a model answers them with.

use serde::Serialize;

use super::model::{Item, Model};
use super::{softmax, widened};
use crate::cache::KeyBuilder;
use crate::error::{Error, Result};
use crate::load::{Role, Template, Turn};

/// A prompt exactly as the model reads it.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Prompt {
    pub text: String,
    pub tokens: Vec<u32>,
}

/// A task's built-in template, and the variables that any template for it may use.
pub(super) struct Form {
    pub built_in: &'static str,
    pub required: &'static [&'static str],
    pub optional: &'static [&'static str],
}

impl Form {
    /// Checks the variables, since a mistyped one would silently leave a hole in every prompt.
    pub fn compile(&self, source: Option<&str>) -> Result<Filler> {
        let mistake = |cause: String| Error::Usage(format!("the prompt template {cause}"));
        let template = Template::new(source.unwrap_or(self.built_in))
            .map_err(|cause| mistake(format!("cannot be read: {cause}")))?;
        let (used, known) = (template.variables(), [self.required, self.optional].concat());
        if let Some(unknown) = used.iter().filter(|name| !known.contains(&name.as_str())).min() {
            return Err(mistake(format!(
                "uses `{unknown}`; the variables are {}",
                known.join(", ")
            )));
        }
        if let Some(unused) = self.required.iter().find(|&&name| !used.contains(name)) {
            return Err(mistake(format!(
                "never shows `{unused}`; write {{{{ {unused} }}}} where it belongs"
            )));
        }
        Ok(Filler {
            shows_passages: used.contains("passages"),
            shows_rubric: used.contains("rubric"),
            template,
        })
    }

    /// A hash of the wording and the options, for a run's manifest.
    pub fn fingerprint(&self, options: &impl Serialize) -> String {
        KeyBuilder::default()
            .bytes(self.built_in)
            .bytes(serde_json::json!(options).to_string())
            .finish()
            .to_string()
    }
}

pub(super) struct Filler {
    template: Template,
    pub shows_passages: bool,
    shows_rubric: bool,
}

impl Filler {
    pub fn fill(&self, variables: &serde_json::Value) -> Item<String> {
        self.template
            .render(variables)
            .map_err(|cause| format!("the prompt template failed: {cause}"))
    }

    /// The rubric as the template's variable. One that the template would drop is refused.
    pub fn rubric(&self, model: &Model, rubric: Option<&str>) -> Result<String> {
        if rubric.is_some() && !self.shows_rubric {
            return Err(Error::Usage(
                "a rubric was given, but the prompt template has no {{ rubric }}".into(),
            ));
        }
        Ok(model.tokenizer().quote(rubric.unwrap_or_default().trim()).into_owned())
    }
}

/// The tokens that spell each of some labels as the start of a reply.
pub(super) struct Labels {
    pub tokens: Vec<u32>,
    /// The label that each token spells.
    pub owners: Vec<usize>,
}

impl Labels {
    /// The labels' probabilities, which add up to 1, from the logits of `tokens`.
    pub fn probabilities<const N: usize>(&self, logits: &[f32]) -> [f64; N] {
        let mut sums = [0.0; N];
        self.owners
            .iter()
            .zip(softmax(widened(logits)))
            .for_each(|(&owner, share)| sums[owner] += share);
        sums
    }
}

impl Model {
    /// The user's template, or else the card's if the card is for this role.
    pub(super) fn template_for<'a>(
        &'a self,
        role: Role,
        given: Option<&'a str>,
    ) -> Result<Option<&'a str>> {
        let own = self.card.role.is_none_or(|own| own == role).then_some(&self.card.prompt);
        let template = given.or_else(|| own?.template.as_deref());
        if template.is_none() && own.is_some_and(|prompt| prompt.needs_template) {
            return Err(self.refuse(
                "it was trained on its makers' own prompt, and others give misleading scores. Copy that prompt from the \
                 model's page into a file and pass it with --template",
            ));
        }
        Ok(template)
    }

    /// The token that `word` is when it follows `prompt`, if it is a single one.
    pub(super) fn single_token(&self, prompt: &str, word: &str) -> Result<Option<u32>> {
        let tokenizer = self.tokenizer();
        let tokens = tokenizer
            .encode(prompt)
            .and_then(|tokens| tokenizer.continuation(prompt, &tokens, word));
        Ok(tokens
            .map_err(|cause| self.refuse(cause))?
            .filter(|tokens| tokens.len() == 1)
            .map(|tokens| tokens[0]))
    }

    /// Any prompt to which the model is to reply at once.
    pub(super) fn sample_prompt(&self) -> Result<String> {
        let prompt = self
            .chat()?
            .render("question", Turn::Open { thinking: false })
            .map_err(|cause| self.refuse(cause))?;
        if prompt.trim_end().ends_with("<think>") {
            return Err(self.refuse("it always thinks before it answers, so its first token is no verdict; judge with --reasoning"));
        }
        Ok(prompt)
    }

    /// Each label counts with and without a leading space, since chat templates differ on that.
    pub(super) fn labels(&self, words: &[&str]) -> Result<Labels> {
        let prompt = self.sample_prompt()?;
        let mut labels = Labels { tokens: Vec::new(), owners: Vec::new() };
        for (owner, word) in words.iter().enumerate() {
            for spelling in [(*word).to_owned(), format!(" {word}")] {
                if let Some(token) = self
                    .single_token(&prompt, &spelling)?
                    .filter(|token| !labels.tokens.contains(token))
                {
                    labels.tokens.push(token);
                    labels.owners.push(owner);
                }
            }
            if labels.owners.last() != Some(&owner) {
                return Err(self
                    .refuse(format!("its tokenizer has no single token for the label `{word}`")));
            }
        }
        Ok(labels)
    }
}
