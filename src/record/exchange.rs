//! One answer, with all that a model may be shown of what led to it.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Passage;

/// One turn of a conversation. A tool call is a turn of the assistant, written as text.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// All of a conversation but the user's last turn, which is the question, and the answer.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Conversation {
    /// The system prompt and the turns before the question.
    pub earlier: Vec<Message>,
    /// Tool calls and their results, between the question and the answer.
    pub steps: Vec<Message>,
}

static NO_CONVERSATION: Conversation = Conversation { earlier: Vec::new(), steps: Vec::new() };

impl Conversation {
    pub fn is_empty(&self) -> bool {
        self.turns().next().is_none()
    }

    pub fn turns(&self) -> impl Iterator<Item = &Message> {
        self.earlier.iter().chain(&self.steps)
    }

    /// The same turns, each as `change` makes it.
    pub fn map(&self, mut change: impl FnMut(&Message) -> Message) -> Self {
        let earlier = self.earlier.iter().map(&mut change).collect();
        Self { earlier, steps: self.steps.iter().map(change).collect() }
    }

    /// Every turn before the answer.
    pub fn around(&self, question: &str) -> Vec<Message> {
        [&self.earlier, &[Message::new("user", question)][..], &self.steps].concat()
    }

    /// The question as a prompt shows it: after the earlier turns, if there are any.
    pub fn asking<'a>(&self, question: &'a str) -> Cow<'a, str> {
        after(&self.earlier, "user", question)
    }

    /// The answer as a prompt shows it: after the steps, if there are any.
    pub fn answering<'a>(&self, answer: &'a str) -> Cow<'a, str> {
        after(&self.steps, "assistant", answer)
    }
}

fn after<'a>(turns: &[Message], role: &str, last: &'a str) -> Cow<'a, str> {
    match turns {
        [] => last.into(),
        _ => transcript(&[turns, &[Message::new(role, last)]].concat()).into(),
    }
}

/// Turns as one text, each after its role.
pub(crate) fn transcript(turns: &[Message]) -> String {
    let turns = turns.iter().map(|turn| format!("{}: {}", turn.role, turn.content));
    Vec::from_iter(turns).join("\n\n")
}

/// What judges, raters and reward models read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Exchange<'a> {
    pub conversation: &'a Conversation,
    pub question: &'a str,
    pub answer: &'a str,
    pub passages: &'a [Passage],
    pub reference: Option<&'a str>,
    /// Criteria for this question alone.
    pub rubric: Option<&'a str>,
}

impl<'a> Exchange<'a> {
    pub fn new(question: &'a str, answer: &'a str) -> Self {
        let conversation = &NO_CONVERSATION;
        Self { conversation, question, answer, passages: &[], reference: None, rubric: None }
    }
}

/// An [`Exchange`] that holds its texts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OwnedExchange {
    pub conversation: Conversation,
    pub question: String,
    pub answer: String,
    #[serde(serialize_with = "write_shared", deserialize_with = "read_shared")]
    pub passages: Arc<[Passage]>,
    pub reference: Option<String>,
    pub rubric: Option<String>,
}

impl OwnedExchange {
    pub fn borrowed(&self) -> Exchange<'_> {
        let Self { conversation, question, answer, passages, reference, rubric } = self;
        let (reference, rubric) = (reference.as_deref(), rubric.as_deref());
        Exchange { conversation, question, answer, passages, reference, rubric }
    }
}

fn write_shared<S: Serializer>(passages: &[Passage], serializer: S) -> Result<S::Ok, S::Error> {
    passages.serialize(serializer)
}

fn read_shared<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<[Passage]>, D::Error> {
    Vec::deserialize(deserializer).map(Arc::from)
}
