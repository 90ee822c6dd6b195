//! Prompt templates, and the one-token labels that a model answers them with.

use serde::Serialize;

use super::model::{ItemResult, Model};
use super::{softmax, widened};
use crate::cache::KeyBuilder;
use crate::error::{Error, Result};
use crate::load::{Role, Template, Turn};
use crate::record::Passage;

/// A prompt exactly as the model reads it.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Prompt {
    pub text: String,
    pub tokens: Vec<u32>,
}

/// A task's built-in template, and the variables that any template for it may use.
pub(super) struct PromptSpec {
    pub built_in: &'static str,
    pub required: &'static [&'static str],
    pub optional: &'static [&'static str],
}

impl PromptSpec {
    /// Checks the variables, since a mistyped one would silently leave a hole in every prompt.
    pub fn compile(&self, source: Option<&str>) -> Result<PromptTemplate> {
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
        Ok(PromptTemplate {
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

pub(super) struct PromptTemplate {
    template: Template,
    shows_passages: bool,
    shows_rubric: bool,
}

impl PromptTemplate {
    pub fn fill(&self, variables: &serde_json::Value) -> ItemResult<String> {
        self.template
            .render(variables)
            .map_err(|cause| format!("the prompt template failed: {cause}"))
    }

    /// The passages that the prompt has room for: none, if the template does not show them.
    pub fn passages<'a>(&self, passages: &'a [Passage]) -> &'a [Passage] {
        if self.shows_passages { passages } else { &[] }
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
    pub label_of: Vec<usize>,
}

impl Labels {
    /// The labels' probabilities, which add up to 1, from the logits of `tokens`.
    pub fn probabilities<const N: usize>(&self, logits: &[f32]) -> [f64; N] {
        let mut sums = [0.0; N];
        for (&label, share) in self.label_of.iter().zip(softmax(widened(logits))) {
            sums[label] += share;
        }
        sums
    }

    /// For the labels of [`Model::yes_and_no`].
    pub fn chance_of_yes(&self, logits: &[f32]) -> f64 {
        let [yes, _, capital_yes, _] = self.probabilities(logits);
        yes + capital_yes
    }
}

impl Model {
    /// The user's template, or else the card's if the card is for this role.
    pub(super) fn template_for<'a>(
        &'a self,
        role: Role,
        given: Option<&'a str>,
    ) -> Result<Option<&'a str>> {
        let card = self.card.role.is_none_or(|stated| stated == role).then_some(&self.card.prompt);
        let template = given.or_else(|| card?.template.as_deref());
        if template.is_none() && card.is_some_and(|prompt| prompt.needs_template) {
            return Err(self.refuse(
                "it was trained on its makers' own prompt, and others give misleading scores. Copy that prompt from the \
                 model's page into a file and pass it with --template",
            ));
        }
        Ok(template)
    }

    /// The token that `word` is when it follows `prompt`, if it is a single one.
    pub(super) fn single_token(&self, prompt: &str, word: &str) -> Result<Option<u32>> {
        let (tokenizer, refuse) = (self.tokenizer(), |cause| self.refuse(cause));
        let before = tokenizer.encode(prompt).map_err(refuse)?;
        let tokens = tokenizer.continuation(prompt, &before, word).map_err(refuse)?;
        Ok(tokens.filter(|tokens| tokens.len() == 1).map(|tokens| tokens[0]))
    }

    /// Any prompt to which the model is to reply at once.
    pub(super) fn sample_prompt(&self) -> Result<String> {
        let prompt = self.chat()?.render("question", Turn::Open { thinking: false });
        let prompt = prompt.map_err(|cause| self.refuse(cause))?;
        if prompt.trim_end().ends_with("<think>") {
            return Err(self.refuse("it always thinks before it answers, so its first token is no verdict; judge with --reasoning"));
        }
        Ok(prompt)
    }

    /// Each label counts with and without a leading space, since chat templates differ on that.
    pub(super) fn labels(&self, words: &[&str]) -> Result<Labels> {
        let prompt = self.sample_prompt()?;
        let mut labels = Labels { tokens: Vec::new(), label_of: Vec::new() };
        for (label, word) in words.iter().enumerate() {
            for spelling in [(*word).to_owned(), format!(" {word}")] {
                let token = self.single_token(&prompt, &spelling)?;
                if let Some(token) = token.filter(|token| !labels.tokens.contains(token)) {
                    labels.tokens.push(token);
                    labels.label_of.push(label);
                }
            }
            if labels.label_of.last() != Some(&label) {
                return Err(self
                    .refuse(format!("its tokenizer has no single token for the label `{word}`")));
            }
        }
        Ok(labels)
    }
}
