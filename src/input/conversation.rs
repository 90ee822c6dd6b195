//! Conversations, in the shapes that chat interfaces, their logs and training sets give them.

use serde_json::Value;

use super::Row;
use super::literal::{nested_in, plain};
use super::spelling::{canonical_name, keyword};
use crate::error::Result;
use crate::record::{Conversation, Message};
use crate::text::reasoning::after_reasoning;

/// The fields that hold a whole log.
pub(super) const LOGS: [&str; 3] = ["messages", "conversations", "conversation"];
const REASONING: &str = "a model's reasoning is parted from its answer, and is not judged";

/// A field that holds a text, or turns of a conversation.
#[derive(Clone)]
pub(super) enum Side {
    Text(String),
    Turns(Vec<Message>),
}

impl Side {
    pub fn is_answered(&self) -> bool {
        matches!(self, Self::Turns(turns) if turns.last().is_some_and(|turn| turn.role == "assistant"))
    }

    pub fn turns(self, role: &str) -> Vec<Message> {
        match self {
            Self::Text(content) => vec![Message::new(role, content)],
            Self::Turns(turns) => turns,
        }
    }
}

/// A conversation, parted at the user's last turn.
#[derive(Default)]
pub(super) struct Dialogue {
    pub conversation: Conversation,
    /// Absent if the user never speaks.
    pub question: Option<String>,
    /// Absent unless the assistant speaks last.
    pub answer: Option<String>,
}

impl Dialogue {
    pub fn of(mut turns: Vec<Message>) -> Self {
        let answer = turns.pop_if(|turn| turn.role == "assistant").map(|turn| turn.content);
        // With no question, only what a system prompt says comes before it.
        let asked = turns.iter().rposition(|turn| turn.role == "user");
        let prompts = || turns.iter().take_while(|turn| is_system(turn)).count();
        let steps = turns.split_off(asked.map_or_else(prompts, |at| at + 1));
        let question = turns.pop_if(|_| asked.is_some()).map(|turn| turn.content);
        Self { conversation: Conversation { earlier: turns, steps }, question, answer }
    }
}

pub(super) fn is_system(turn: &Message) -> bool {
    ["system", "developer"].contains(&turn.role.as_str())
}

/// Several turns of one speaker, as one text.
pub(super) fn joined(turns: impl IntoIterator<Item = String>) -> Option<String> {
    turns.into_iter().reduce(|all, turn| all + "\n\n" + &turn)
}

/// Texts in which the user and the assistant take turns.
pub(super) fn alternating(texts: impl IntoIterator<Item = String>) -> Vec<Message> {
    let roles = ["user", "assistant"].into_iter().cycle();
    roles.zip(texts).map(|(role, text)| Message::new(role, text)).collect()
}

/// A string, a list of parts, or an object around either.
pub(super) fn text_of(content: &Value) -> Option<String> {
    match content {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Array(parts) => Some(parts.iter().filter_map(text_of).collect()),
        Value::Object(fields) => {
            let keys = ["text", "answer", "content", "value", "refusal"];
            keys.iter().find_map(|key| text_of(fields.get(*key)?))
        }
        Value::Null | Value::Bool(_) => None,
    }
}

/// A call in the shape of OpenAI, Anthropic, LangChain, Inspect or ShareGPT.
fn call(written: &Value) -> String {
    let called = written.get("function").filter(|inner| inner.is_object()).unwrap_or(written);
    let name = ["name", "function", "type"].iter().find_map(|key| called[key].as_str());
    let given =
        ["arguments", "args", "input", "action", "value"].iter().find_map(|key| called.get(key));
    format!("Tool call: {}({})", name.unwrap_or_default(), given.map(plain).unwrap_or_default())
}

impl Row {
    /// `None` unless `written` is a message or a list of them.
    pub(super) fn turns_in(&self, written: &Value) -> Option<Vec<Message>> {
        let listed = written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice);
        let mut turns = Vec::new();
        listed.iter().try_for_each(|message| self.add_turn(message, &mut turns))?;
        Some(turns)
    }

    fn add_turn(&self, written: &Value, turns: &mut Vec<Message>) -> Option<()> {
        let stated = ["role", "from"].iter().find_map(|key| written[key].as_str());
        let role = keyword(stated.or(written["type"].as_str())?);
        // LangChain puts the message under `data`.
        let written = written.get("data").filter(|data| data.is_object()).unwrap_or(written);
        let role = match role.as_str() {
            "reasoning" => return Some(()),
            "human" | "user" => "user",
            "ai" | "assistant" | "gpt" | "model" | "bot" => "assistant",
            "observation" | "tool" => "tool",
            result if result.ends_with("_call_output") => "tool",
            called if called.ends_with("_call") => {
                turns.push(Message::new("assistant", call(written)));
                return Some(());
            }
            other if stated.is_some() || other == "system" => other,
            _ => return None,
        };
        let calls = written["tool_calls"].as_array().into_iter().flatten();
        let older = written.get("function_call").filter(|called| !called.is_null());
        let mut calls = Vec::from_iter(calls.chain(older).map(call));
        let keys = ["content", "value", "parts", "text", "output"];
        let content = keys.iter().find_map(|key| written.get(key));
        let text = match content.or((!calls.is_empty()).then_some(&Value::Null))? {
            Value::Array(parts) => self.text_of_parts(parts, &mut calls, turns),
            Value::Null => text_of(&written["refusal"]),
            other => Some(text_of(other).unwrap_or_else(|| other.to_string())),
        };
        let text = text.filter(|text| calls.is_empty() || !text.is_empty());
        let content = text.into_iter().chain(calls).reduce(|all, call| all + "\n" + &call);
        turns.extend(content.map(|content| Message::new(role, content)));
        Some(())
    }

    /// A tool's result becomes a turn of its own.
    fn text_of_parts(
        &self,
        parts: &[Value],
        calls: &mut Vec<String>,
        turns: &mut Vec<Message>,
    ) -> Option<String> {
        let mut text = parts.is_empty().then(String::new);
        for part in parts {
            match (part["type"].as_str().unwrap_or_default(), text_of(part)) {
                ("thinking" | "reasoning" | "redacted_thinking", _) => self.note(REASONING),
                ("tool_use", _) => calls.push(call(part)),
                ("tool_result", result) => {
                    turns.push(Message::new("tool", result.unwrap_or_default()))
                }
                (_, Some(more)) => text.get_or_insert_default().push_str(&more),
                (_, None) => self.warn("a picture, a sound or a file in a message is left out"),
            }
        }
        text
    }

    /// A field that holds a conversation. One that holds an id or a count is left unread.
    pub(super) fn turns(&self, field: &str) -> Result<Option<Vec<Message>>> {
        match self.peek(field) {
            Some(Value::Array(_) | Value::Object(_)) => {}
            Some(Value::String(cell)) if cell.trim_start().starts_with('[') => {}
            _ => return Ok(None),
        }
        let Some(listed) = self.field::<Vec<Value>>(field)? else { return Ok(None) };
        // Alpaca's history is a list of pairs, and WildBench's a list of texts.
        let texts = || {
            let flat = listed
                .iter()
                .flat_map(|item| item.as_array().map_or(std::slice::from_ref(item), Vec::as_slice));
            flat.map(|text| text.as_str().map(str::to_owned)).collect::<Option<Vec<_>>>()
        };
        let turns = self.turns_in(&listed.as_slice().into()).or_else(|| texts().map(alternating));
        turns.map(Some).ok_or_else(|| {
            self.error(format!("field `{field}`: each message needs a `role` and text `content`"))
        })
    }

    /// `None` where the field is missing or null.
    pub(super) fn side(&self, field: &str) -> Result<Option<Side>> {
        let Some(written) = self.get(field) else { return Ok(None) };
        // A table's cell holds a conversation as text.
        let nested = written.as_str().filter(|_| self.is_from_table()).and_then(nested_in);
        let listed = nested.as_ref().unwrap_or(written);
        // Structured output may have a `role` or a `from` too.
        let speaks = |turn: &Message| ["user", "assistant"].contains(&turn.role.as_str());
        match (self.turns_in(listed), written) {
            (_, Value::Array(items)) if items.is_empty() => Ok(None),
            (Some(turns), _) if turns.iter().any(speaks) => Ok(Some(Side::Turns(turns))),
            (_, Value::Array(items)) if items[0].is_object() => {
                Ok(self.turns(field)?.map(Side::Turns))
            }
            // Structured output is judged as the JSON that it is.
            (_, Value::Object(_) | Value::Bool(_)) => Ok(Some(Side::Text(written.to_string()))),
            _ => Ok(Some(Side::Text(self.written(field)?))),
        }
    }

    /// The first of `fields` that is there.
    pub(super) fn first_side(&self, fields: &[&str]) -> Result<Option<Side>> {
        fields.iter().find_map(|field| self.side(field).transpose()).transpose()
    }

    /// The row's `system_prompt`, `history` and log, and then what was `asked` and `answered`.
    /// Turns that two of these repeat count once.
    pub(super) fn dialogue(&self, asked: Option<Side>, answered: Option<Side>) -> Result<Dialogue> {
        let log = LOGS.iter().find_map(|field| self.turns(field).transpose());
        let turns = &mut log.transpose()?.unwrap_or_default();
        let is_by_user = |turn: &Message| turn.role == "user";
        let is_text = matches!(asked, Some(Side::Text(_)));
        let asked = asked.map(|side| side.turns("user")).unwrap_or_default();
        let answered = answered.map(|side| side.turns("assistant")).unwrap_or_default();
        let last_question = |turns: &[Message]| {
            turns.iter().rfind(|turn| is_by_user(turn)).map(|turn| canonical_name(&turn.content))
        };
        let is_new = !asked.is_empty()
            && (turns.is_empty() || last_question(turns) != last_question(&asked));
        // A log may end with this answer too. Any other reply there is a rival, or the reference.
        let last = turns.pop_if(|turn| !is_new && !answered.is_empty() && turn.role == "assistant");
        if last.is_some_and(|last| answered.last() != Some(&last)) && !self.has("chosen") {
            self.warn("`messages` ends with another reply than the answer, which is left out");
        }
        if asked.starts_with(turns) {
            *turns = asked;
        } else if is_new {
            turns.extend(asked);
        }
        // A text beside a whole conversation only repeats a part of it.
        let is_whole = answered.first().is_some_and(|turn| turn.role != "assistant")
            && answered.iter().any(is_by_user);
        if is_whole && (answered.starts_with(turns) || is_text && turns.len() == 1) {
            turns.clear();
        }
        turns.extend(answered);
        let history = self.turns("history")?.filter(|history| !turns.starts_with(history));
        let prompt = if self.system_is_prompt() { "system" } else { "system_prompt" };
        let prompt = self.field::<String>(prompt)?.map(|text| Message::new("system", text));
        let prompt = prompt.filter(|prompt| !turns.contains(prompt));
        let before = prompt.into_iter().chain(history.into_iter().flatten());
        Ok(Dialogue::of(before.chain(turns.drain(..)).collect()))
    }

    /// In training sets, `system` is the system prompt. A system's name is no sentence.
    pub(super) fn system_is_prompt(&self) -> bool {
        let text = self.peek("system").and_then(Value::as_str).unwrap_or_default().trim();
        let is_sentence = text.ends_with('。')
            || text.contains(' ') && text.ends_with(['.', '!', '?'])
            || text.split(' ').count() > 5;
        let layouts = ["conversations", "instruction", "prompt", "chosen"];
        is_sentence && !self.has("query_id") && layouts.iter().any(|field| self.has(field))
    }

    /// What a model said after its reasoning. `None` if it never got so far.
    pub(super) fn said(&self, reply: &str) -> Option<String> {
        let answer = after_reasoning(reply)?;
        if answer.len() < reply.len() {
            self.note(REASONING);
        }
        Some(answer.to_owned())
    }

    /// The conversation without the reasoning in the assistant's turns.
    pub(super) fn spoken(&self, conversation: &Conversation) -> Conversation {
        conversation.map(|turn| match turn.role.as_str() {
            "assistant" => Message::new(&turn.role, self.said(&turn.content).unwrap_or_default()),
            _ => turn.clone(),
        })
    }
}
