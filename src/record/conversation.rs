//! The turns around a question and its answer.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// One turn of a conversation.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Message {
    pub role: String,
    pub content: String,
}

/// All of a conversation but the user's last turn, which is the question, and the answer.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Conversation {
    /// The system prompt and the turns before the question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Message>,
    /// Tool calls and their results, between the question and the answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Message>,
}

impl Conversation {
    /// The question as a prompt shows it: after the earlier turns, if there are any.
    pub fn asking<'a>(&self, question: &'a str) -> Cow<'a, str> {
        transcript(&self.earlier, "user", question)
    }

    /// The answer as a prompt shows it: after the steps, if there are any.
    pub fn answering<'a>(&self, answer: &'a str) -> Cow<'a, str> {
        transcript(&self.steps, "assistant", answer)
    }
}

fn transcript<'a>(turns: &[Message], role: &str, last: &'a str) -> Cow<'a, str> {
    if turns.is_empty() {
        return last.into();
    }
    let turns = turns.iter().map(|turn| (turn.role.as_str(), turn.content.as_str()));
    let turn = |(role, content)| format!("<turn role=\"{role}\">\n{content}\n</turn>");
    Vec::from_iter(turns.chain([(role, last)]).map(turn)).join("\n").into()
}
