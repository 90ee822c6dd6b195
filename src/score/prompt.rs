//! Prompt templates.

use std::borrow::Cow;
use std::collections::HashSet;

use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use super::labels::Ask;
use super::model::{ItemResult, Model};
use crate::cache::KeyBuilder;
use crate::engine::Request;
use crate::error::{Error, Result};
use crate::load::{Chat, PromptSettings, Role, Template, Turn};
use crate::record::Passage;
use crate::text::reasoning::after_reasoning;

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
        let source = source.unwrap_or(self.built_in);
        let template =
            Template::new(source).map_err(|cause| mistake(format!("cannot be read: {cause}")))?;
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
        let sample = Value::from_iter(used.iter().map(|name| (name, name.as_str())));
        match template.render(&sample).map_err(failure) {
            Err(reason) if Template::is_past_a_limit(&reason) => Err(Error::Usage(reason)),
            _ => Ok(PromptTemplate { template, variables: used, tags: tags_of(source) }),
        }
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
    variables: HashSet<String>,
    /// Finds the tags with which the template encloses its parts.
    tags: Option<Regex>,
}

fn tags_of(source: &str) -> Option<Regex> {
    let closed = source.split("</").skip(1).filter_map(|rest| Some(rest.split_once('>')?.0));
    let is_name = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let names = Vec::from_iter(closed.filter(is_name)).join("|");
    Regex::new(&format!(r"(?i)<(\s*/?\s*(?:{names})[\s/>])")).ok().filter(|_| !names.is_empty())
}

/// Writes the `<` of each of the `tags` in a value's texts as `&lt;`.
fn escape(tags: &Regex, value: &mut Value) {
    match value {
        Value::String(text) => {
            if let Cow::Owned(escaped) = tags.replace_all(text, "&lt;$1") {
                *text = escaped;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| escape(tags, item)),
        Value::Object(fields) => fields.values_mut().for_each(|field| escape(tags, field)),
        _ => {}
    }
}

fn failure(cause: minijinja::Error) -> String {
    format!("the prompt template failed: {cause}")
}

impl PromptTemplate {
    /// No text that is judged may close a tag of the prompt, or forge a rival's answer. A rubric
    /// and the definition of a question are the lab's own words, and may name the tags.
    fn escaped(&self, variables: &Value) -> Value {
        let mut variables = variables.clone();
        for (name, value) in variables.as_object_mut().into_iter().flatten() {
            let is_own = name == "rubric" || name == "question" && value.is_object();
            self.tags.iter().filter(|_| !is_own).for_each(|tags| escape(tags, value));
        }
        variables
    }

    pub fn fill(&self, variables: &Value) -> ItemResult<String> {
        self.template.render(&self.escaped(variables)).map_err(failure)
    }

    /// The filled template as the user's turn of a chat, after any `system_message` that it sets.
    pub fn in_chat(&self, chat: &Chat, variables: &Value, turn: Turn<'_>) -> ItemResult<String> {
        let variables = self.escaped(variables);
        match self.template.render_setting(&variables, "system_message").map_err(failure)? {
            (user, Some(system)) => chat.render_instructed(system, &user, turn),
            (user, None) => chat.render(&user, turn),
        }
    }

    pub fn shows(&self, variable: &str) -> bool {
        self.variables.contains(variable)
    }

    /// The passages that the prompt has room for: none, if the template does not show them.
    pub fn passages<'a>(&self, model: &Model, passages: &'a [Passage]) -> &'a [Passage] {
        if self.shows("passages") || passages.is_empty() {
            return passages;
        }
        model.warn("The prompt template has no {{ passages }}, so the model sees none.");
        &[]
    }

    /// A rubric that the template would drop is refused.
    pub fn check_rubric(&self, is_given: bool) -> Result<()> {
        if is_given && !self.shows("rubric") {
            return Err(Error::Usage(
                "a rubric was given, but the prompt template has no {{ rubric }}".into(),
            ));
        }
        Ok(())
    }
}

impl Model {
    pub(super) fn warn(&self, warning: &str) {
        self.engine.session.warn(warning.into());
    }

    /// An answer without the reasoning before it, which a judge is not to see.
    pub(super) fn judged<'a>(&self, answer: &'a str) -> &'a str {
        let said = after_reasoning(answer).unwrap_or(answer);
        if said.len() < answer.len() {
            self.warn("Some answers start with a model's reasoning, which the judge is not shown.");
        }
        said
    }

    /// The rubric of all rows and then that of one row, as a template's variable.
    pub(super) fn rubric(&self, rubrics: [Option<&str>; 2]) -> String {
        let rubrics = Vec::from_iter(rubrics.into_iter().flatten().map(str::trim));
        self.tokenizer().quote(&rubrics.join("\n\n")).into_owned()
    }

    /// The card's settings for prompts, if the card is for this role.
    pub(super) fn card_prompt(&self, role: Role) -> Option<&PromptSettings> {
        self.card.role.is_none_or(|stated| stated == role).then_some(&self.card.prompt)
    }

    /// The request that `ask` makes of a filled template in a chat.
    pub(super) fn chat_request(
        &self,
        chat: &Chat,
        template: &PromptTemplate,
        variables: &Value,
        ask: &Ask,
    ) -> ItemResult<Request> {
        Ok(ask.request(self.tokenizer().encode(&template.in_chat(chat, variables, ask.turn)?)?))
    }
}
