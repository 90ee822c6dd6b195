//! A model's own chat template.

use serde_json::{Map, Value, json};

use super::jinja::Template;
use crate::record::Message;

/// What follows the user's last turn.
#[derive(Clone, Copy)]
pub(crate) enum Turn<'a> {
    /// The model is to reply; `thinking` lets a model that can think do so first.
    Open {
        thinking: bool,
    },
    Answered(&'a str),
}

pub(crate) struct Chat {
    template: Template,
    /// `bos_token` and its like.
    named_tokens: Map<String, Value>,
    /// A vision-language model's template reads a message as a list of typed parts.
    in_parts: bool,
}

/// The template in a `tokenizer_config.json` or `chat_template.json`, which may hold several.
pub(super) fn template_in(config: &Map<String, Value>) -> Option<String> {
    let template = match config.get("chat_template")? {
        Value::Array(named) => &named.iter().find(|entry| entry["name"] == "default")?["template"],
        single => single,
    };
    template.as_str().map(str::to_owned)
}

/// The `..._token` entries of tokenizer settings, each written as a string or as an object.
pub(super) fn named_tokens(config: &Map<String, Value>) -> impl Iterator<Item = (String, Value)> {
    config.iter().filter(|(key, _)| key.ends_with("_token")).filter_map(|(key, value)| {
        Some((key.clone(), value.as_str().or_else(|| value.get("content")?.as_str())?.into()))
    })
}

impl Chat {
    pub(super) fn new(
        source: &str,
        named_tokens: Map<String, Value>,
        in_parts: bool,
    ) -> Result<Self, String> {
        let template = Template::new(source)
            .map_err(|cause| format!("its chat template cannot be read: {cause}"))?;
        Ok(Self { template, named_tokens, in_parts })
    }

    /// Instructions travel in the user's turn, since not every template has a system role.
    /// Users' text must have been [quoted](super::Tokenizer::quote).
    pub fn render(&self, user: &str, turn: Turn<'_>) -> Result<String, String> {
        self.render_after(&[], user, turn)
    }

    /// As [`render`](Self::render), after `earlier` turns, whose roles are kept.
    pub fn render_after(
        &self,
        earlier: &[Message],
        user: &str,
        turn: Turn<'_>,
    ) -> Result<String, String> {
        let earlier = earlier.iter().map(|turn| self.message(&turn.role, &[], &turn.content));
        self.conversation(earlier.chain([self.message("user", &[], user)]).collect(), turn)
    }

    /// A prompt in which `media`, each `image` or `video`, come before the user's text.
    pub fn render_showing(&self, media: &[&str], user: &str) -> Result<String, String> {
        self.conversation(vec![self.message("user", media, user)], Turn::Open { thinking: false })
    }

    fn message(&self, role: &str, media: &[&str], text: &str) -> Value {
        let parts = media
            .iter()
            .map(|kind| json!({"type": kind}))
            .chain([json!({"type": "text", "text": text})]);
        json!({"role": role, "content": if self.in_parts { parts.collect() } else { json!(text) }})
    }

    fn conversation(&self, mut messages: Vec<Value>, turn: Turn<'_>) -> Result<String, String> {
        let mut variables = self.named_tokens.clone();
        match turn {
            Turn::Open { thinking } => {
                drop(variables.insert("enable_thinking".into(), thinking.into()))
            }
            Turn::Answered(reply) => messages.push(self.message("assistant", &[], reply)),
        }
        variables.extend([
            ("messages".into(), messages.into()),
            ("add_generation_prompt".into(), matches!(turn, Turn::Open { .. }).into()),
            ("tools".into(), Value::Null),
            ("documents".into(), Value::Null),
        ]);
        self.template
            .render(&variables)
            .map_err(|cause| format!("the chat template failed: {cause}"))
    }
}
