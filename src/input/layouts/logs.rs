//! Answers in logs of conversations.

use serde_json::Value;

use super::{Entry, answers, id_of_turns};
use crate::error::Result;
use crate::input::Row;
use crate::input::conversation::{Dialogue, LOGS, Side, text_of};
use crate::input::literal::{nested_in, plain};
use crate::record::Message;

impl Entry {
    /// Its id is that of all that the user said, unless the layout has one.
    fn of_log(row: &Row, dialogue: Dialogue) -> Result<Self> {
        let Dialogue { conversation, question, answer } = dialogue;
        let asked = question.filter(|text| !text.trim().is_empty());
        let asked = asked.ok_or_else(|| row.error("the conversation has no text from the user"))?;
        let id = Some(id_of_turns(&conversation.around(&asked)));
        Ok(Self { answer, conversation, is_logged: true, ..Self::query(id, Some(asked)) })
    }
}

/// The first of `fields` that is there holds the answer, if the log stops before it.
fn logged(row: &Row, asked: Option<Side>, fields: &[&str]) -> Result<Vec<Entry>> {
    let entry = Entry::of_log(row, row.dialogue(asked.clone(), None)?)?;
    if entry.answer.is_some() || !fields.iter().any(|field| row.has(field)) {
        return Ok(vec![entry]);
    }
    let of_log =
        |sample: Entry| Entry { query_id: entry.query_id.clone(), is_logged: true, ..sample };
    Ok(Entry::answers(row, asked, fields)?.into_iter().map(of_log).collect())
}

pub(super) fn messages(row: &Row) -> Result<Vec<Entry>> {
    // Ours, with the query left to the log or to another file.
    if ["query_id", "system", "answer"].iter().all(|field| row.has(field)) {
        return (answers::PLAIN.read)(row);
    }
    let asked = if LOGS.iter().any(|field| row.has(field)) { None } else { row.side("prompt")? };
    let mut entries = logged(row, asked, &["answer", "response", "completion", "output"])?;
    for entry in &mut entries {
        (entry.system, entry.has_id_of_turns) = (row.field("model")?, true);
        entry.log_id = row.id(&["id", "conversation_id", "session_id", "custom_id"])?;
    }
    Ok(entries)
}

/// RAGAS, where the `user_input` is a conversation.
pub(super) fn ragas(row: &Row, turns: Vec<Message>) -> Result<Vec<Entry>> {
    let mut entries = logged(row, Some(Side::Turns(turns)), &["response"])?;
    if let ([only], Some(response)) = (&mut entries[..], row.first_side(&["response"])?)
        && let Side::Text(text) = response
        && !text.is_empty()
    {
        only.answer = Some(text);
    }
    Ok(entries)
}

pub(super) fn wildbench(row: &Row) -> Result<Vec<Entry>> {
    let turns = row.turns("chat_history")?.or(row.turns("conversation_input")?);
    let mut entries = logged(row, turns.map(Side::Turns), &["output"])?;
    for entry in &mut entries {
        (entry.query_id, entry.system) = (row.id(&["session_id"])?, row.field("generator")?);
    }
    Ok(entries)
}

pub(super) fn inspect(row: &Row) -> Result<Vec<Entry>> {
    let output = row.field::<Value>("output")?.unwrap_or_default();
    let dialogue = match row.turns("messages")?.filter(|turns| !turns.is_empty()) {
        Some(turns) => Dialogue::of(turns),
        None => row.dialogue(row.side("input")?, text_of(&output["completion"]).map(Side::Text))?,
    };
    // These only repeat the messages.
    ["input", "events", "events_data", "attachments"]
        .into_iter()
        .for_each(|field| row.mark_read(field));
    let entry = Entry::of_log(row, dialogue)?;
    Ok(vec![Entry {
        query_id: row.id(&["id"])?,
        system: text_of(&output["model"]).filter(|name| !name.is_empty()),
        answer: entry.answer.clone().filter(|_| row.get("error").is_none()),
        reference: row.reference(&["target"])?,
        ..entry
    }])
}

/// A system is a provider with one of the prompts.
pub(super) fn promptfoo(row: &Row) -> Result<Vec<Entry>> {
    let [prompt, provider, response] =
        ["prompt", "provider", "response"].map(|field| row.get(field).unwrap_or(&Value::Null));
    let raw = text_of(&prompt["raw"]).ok_or_else(|| row.missing("prompt.raw"))?;
    let turns = nested_in(&raw).and_then(|listed| row.turns_in(&listed));
    let answer = Some(&response["output"]).filter(|output| !output.is_null()).map(plain);
    let dialogue = Dialogue::of(turns.unwrap_or_else(|| vec![Message::new("user", raw)]));
    let entry = Entry::of_log(row, dialogue)?;
    let names = [&provider["label"], &provider["id"], provider];
    Ok(vec![Entry {
        query_id: row.id(&["testidx"])?.or(entry.query_id.clone()),
        system: names.into_iter().filter_map(text_of).find(|name| !name.is_empty()),
        variant: row.id(&["promptidx"])?,
        answer,
        ..entry
    }])
}

fn turns_at(row: &Row, written: &Value, name: &str) -> Result<Vec<Message>> {
    let fault = || row.error(format!("`{name}` must be a list of messages, each with its `role`"));
    row.turns_in(written).ok_or_else(fault)
}

/// For chat completions, the Responses API or Anthropic's messages.
pub(super) fn batch_request(row: &Row) -> Result<Vec<Entry>> {
    let body: serde_json::Map<_, _> = row.required(&["body", "params"])?;
    let body = Value::from(body);
    let prompt = text_of(&body["instructions"]).or_else(|| text_of(&body["system"]));
    let mut turns = Vec::from_iter(prompt.map(|text| Message::new("system", text)));
    turns.extend(
        match ["messages", "input", "prompt"].into_iter().find(|key| body.get(key).is_some()) {
            Some(key) if body[key].is_string() => {
                Vec::from_iter(text_of(&body[key]).map(|text| Message::new("user", text)))
            }
            Some(key) => turns_at(row, &body[key], key)?,
            None => return Err(row.error("the request has neither `messages` nor `input`")),
        },
    );
    if body.get("tools").is_some() {
        row.warn("the definitions of a request's tools are not shown to any model");
    }
    Ok(vec![Entry {
        query_id: row.id(&["custom_id"])?,
        ..Entry::of_log(row, Dialogue::of(turns))?
    }])
}

pub(super) fn batch_result(row: &Row) -> Result<Vec<Entry>> {
    let result: serde_json::Map<_, _> = row.first(&["response", "result"])?.unwrap_or_default();
    let body = result.get("body").or(result.get("message")).unwrap_or(&Value::Null);
    let choice = |choice: &Value| match text_of(&choice["text"]) {
        Some(text) => Ok(vec![Message::new("assistant", text)]),
        // The role goes without saying here.
        None => {
            let mut message = choice["message"].as_object().cloned().unwrap_or_default();
            message.entry("role").or_insert("assistant".into());
            Ok(row.turns_in(&message.into()).unwrap_or_default())
        }
    };
    let samples = match (&body["choices"], &body["output"]) {
        (Value::Array(choices), _) => choices.iter().map(choice).collect::<Result<_>>()?,
        (_, output @ Value::Array(_)) => vec![turns_at(row, output, "output")?],
        _ => vec![row.turns_in(body).unwrap_or_default()],
    };
    let asked = Entry::answer(row.id(&["custom_id"])?, text_of(&body["model"]), None);
    let entry = |turns| {
        let Dialogue { conversation, answer, .. } = Dialogue::of(turns);
        Entry { conversation, answer, ..asked.clone() }
    };
    Ok(asked.sampled(samples.into_iter().map(entry).collect()))
}
