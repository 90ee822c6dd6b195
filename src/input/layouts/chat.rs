//! Conversations, in the shapes that chat interfaces and their logs give them.

use serde::Deserialize;
use serde_json::Value;

use crate::error::Result;
use crate::input::Row;

const USER: [&str; 2] = ["user", "human"];
const ASSISTANT: [&str; 2] = ["assistant", "ai"];

#[derive(Deserialize)]
pub(super) struct Turn {
    role: Option<String>,
    /// RAGAS's name for the role.
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    content: Value,
    refusal: Option<String>,
}

/// A string, a list of parts, or an object around either. Pictures are left out.
pub(super) fn text_of(content: &Value) -> Option<String> {
    match content {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Array(parts) => Some(parts.iter().filter_map(text_of).collect()),
        Value::Object(fields) => {
            ["text", "answer", "content"].iter().find_map(|key| text_of(fields.get(*key)?))
        }
        Value::Null | Value::Bool(_) => None,
    }
}

/// Several turns of one speaker, as one text.
pub(super) fn joined(turns: impl IntoIterator<Item = String>) -> Option<String> {
    turns.into_iter().reduce(|all, turn| all + "\n\n" + &turn)
}

impl Turn {
    fn is_by(&self, roles: [&str; 2]) -> bool {
        let role = self.role.as_ref().or(self.kind.as_ref());
        role.is_some_and(|role| roles.iter().any(|known| role.eq_ignore_ascii_case(known)))
    }

    /// What the assistant said after any thinking. `None` if it never got so far.
    pub fn reply(&self) -> Option<String> {
        let text = text_of(&self.content).or_else(|| self.refusal.clone())?;
        if !text.trim_start().starts_with("<think>") {
            return Some(text);
        }
        text.split_once("</think>").map(|(_, after)| after.trim_start().to_owned())
    }
}

pub(super) struct Chat(pub Vec<Turn>);

impl Chat {
    pub fn of(row: &Row, field: &str) -> Result<Self> {
        row.required(&[field]).map(Self)
    }

    /// All that the user said. System prompts are left out, since they belong to the system.
    pub fn query(&self, row: &Row) -> Result<String> {
        let asked = self.0.iter().filter(|turn| turn.is_by(USER));
        joined(asked.filter_map(|turn| text_of(&turn.content)))
            .filter(|text| !text.trim().is_empty())
            .ok_or_else(|| row.error("the conversation has no text from the user"))
    }

    /// The assistant's last turn, unless the user spoke after it.
    pub fn last_reply(&self) -> Option<String> {
        let last = self.0.iter().rfind(|turn| turn.is_by(USER) || turn.is_by(ASSISTANT))?;
        last.is_by(ASSISTANT).then(|| last.reply())?
    }

    pub fn all_replies(&self) -> Option<String> {
        joined(self.0.iter().filter(|turn| turn.is_by(ASSISTANT)).filter_map(Turn::reply))
    }
}
