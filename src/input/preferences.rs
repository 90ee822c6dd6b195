//! Labelled preferences, in the layouts that reward benchmarks and training sets use.

use serde_json::Value;

use super::Row;
use super::literal::nested_in;
use super::spelling::canonical_name;
use crate::error::Result;
use crate::record::{Message, Preference, RowKey};

const PROMPT_FIELDS: [&str; 5] = ["prompt", "question", "input", "instruction", "query"];
/// LLMBar and JudgeBench number the responses, and name the better one in `label`.
const NUMBERED_FIELDS: [[&str; 2]; 2] = [["output_1", "output_2"], ["response_a", "response_b"]];
/// How a transcript in one string marks its turns.
const TURN_MARKS: [(&str, &str); 2] = [("\n\nHuman:", "user"), ("\n\nAssistant:", "assistant")];

/// A row that was understood.
pub(crate) struct ReadPreference {
    /// Or why no model can be asked about it.
    pub preference: Result<Preference, &'static str>,
    /// The row has no prompt, and the common start of its two texts was taken for one.
    pub prompt_guessed: bool,
}

enum Side {
    Text(String),
    Turns(Vec<Message>),
}

impl Row {
    pub fn row_key(&self) -> Result<RowKey> {
        let first = |fields: &[&str]| -> Result<Option<String>> {
            Ok(self.first::<String>(fields)?.map(|text| canonical_name(&text)))
        };
        Ok(RowKey {
            id: first(&["id", "pair_id", "row"])?,
            subset: first(&["subset", "source"])?,
            language: first(&["language", "target_language"])?,
        })
    }

    pub fn preference(&self) -> Result<ReadPreference> {
        let prompt_field = PROMPT_FIELDS.into_iter().find(|field| self.get(field).is_some());
        let prompt = prompt_field.map(|field| self.side(field)).transpose()?;
        let prompt =
            prompt.filter(|side| !matches!(side, Side::Text(text) if text.trim().is_empty()));
        let no_prompt = || self.missing(prompt_field.unwrap_or("prompt"));
        let mut prompt_guessed = false;
        let (context, responses, correct) = if self.lists_responses() {
            let [right, wrong] = ["chosen", "rejected"].map(|field| self.texts(field));
            let right = right?;
            let correct = right.len();
            (prompt.ok_or_else(no_prompt)?.turns("user"), [right, wrong?].concat(), correct)
        } else {
            let [chosen, rejected] = self.sides()?;
            match (prompt, chosen, rejected) {
                (Some(prompt), Side::Text(chosen), Side::Text(rejected)) => {
                    (prompt.turns("user"), vec![chosen, rejected], 1)
                }
                (None, Side::Text(chosen), Side::Text(rejected)) => {
                    let (context, responses) = split_texts(&chosen, &rejected);
                    if context.is_empty() || prompt_field.is_some() {
                        return Err(no_prompt());
                    }
                    prompt_guessed = true;
                    (context, responses.into(), 1)
                }
                (prompt, chosen, rejected) => {
                    let sides = [chosen, rejected].map(|side| side.turns("assistant"));
                    match split_conversations(prompt, sides) {
                        Ok((context, _)) if context.is_empty() => return Err(no_prompt()),
                        Ok((context, responses)) => (context, responses.into(), 1),
                        Err(why) => {
                            return Ok(ReadPreference { preference: Err(why), prompt_guessed });
                        }
                    }
                }
            }
        };
        let mut earlier = context;
        let preference = pop_turn(&mut earlier, "user")
            .map(|prompt| Preference { earlier, prompt, responses, correct })
            .ok_or("the prompt does not end with a turn of the user");
        Ok(ReadPreference { preference, prompt_guessed })
    }

    /// A `prompt` that is text or a conversation: the turns before the user's last, and that turn.
    pub fn conversation(&self) -> Result<(Vec<Message>, String)> {
        let mut turns = self.side("prompt")?.turns("user");
        let prompt = pop_turn(&mut turns, "user");
        let fault = || self.error("field `prompt`: it must end with a turn of the user");
        Ok((turns, prompt.ok_or_else(fault)?))
    }

    /// RewardBench 2's layout: several right and several wrong responses.
    fn lists_responses(&self) -> bool {
        let first = self.get("chosen").and_then(|chosen| chosen.get(0));
        first.is_some_and(Value::is_string) || self.get("num_correct").is_some()
    }

    fn texts(&self, field: &str) -> Result<Vec<String>> {
        let texts: Vec<String> = self.required(&[field])?;
        if texts.is_empty() { Err(self.missing(field)) } else { Ok(texts) }
    }

    /// The chosen side, then the rejected one.
    fn sides(&self) -> Result<[Side; 2]> {
        let numbered = NUMBERED_FIELDS.into_iter().find(|[first, _]| self.has(first));
        let [chosen, rejected] = match numbered.filter(|_| !self.has("chosen")) {
            Some([first, second]) if self.names_second("label")? => [second, first],
            Some(fields) => fields,
            None => ["chosen", "rejected"],
        };
        Ok([self.side(chosen)?, self.side(rejected)?])
    }

    /// Whether `field` names the second of two numbered responses.
    pub(super) fn names_second(&self, field: &str) -> Result<bool> {
        let written = self.name(field)?;
        which_of_two(&written).ok_or_else(|| {
            self.error(format!("field `{field}`: `{written}` is none of 1, 2, A, B, A>B and B>A"))
        })
    }

    fn side(&self, field: &str) -> Result<Side> {
        let turns = |listed: &[Value]| listed.iter().map(message).collect::<Option<Vec<_>>>();
        match self.get(field).ok_or_else(|| self.missing(field))? {
            Value::Array(listed) if listed.is_empty() => Err(self.missing(field)),
            Value::Array(listed) => turns(listed).map(Side::Turns).ok_or_else(|| {
                self.error(format!(
                    "field `{field}`: each message needs a `role` and text `content`"
                ))
            }),
            Value::String(text) => {
                // A table's cell holds a conversation as text.
                let listed = self.is_from_table().then(|| nested_in(text)).flatten();
                let listed = listed.and_then(|listed| turns(listed.as_array()?));
                let listed = listed.filter(|turns| !turns.is_empty());
                Ok(listed.map_or_else(|| Side::Text(text.clone()), Side::Turns))
            }
            Value::Number(number) => Ok(Side::Text(number.to_string())),
            _ => Err(self.error(format!("field `{field}`: expected text or a list of messages"))),
        }
    }
}

/// False for the first of two responses, true for the second.
pub(super) fn which_of_two(written: &str) -> Option<bool> {
    match written.to_lowercase().as_str() {
        "1" | "1.0" | "a" | "a>b" | "model_a" => Some(false),
        "2" | "2.0" | "b" | "b>a" | "model_b" => Some(true),
        _ => None,
    }
}

fn message(written: &Value) -> Option<Message> {
    let content = match written.get("content")? {
        Value::Array(parts) => {
            parts.iter().map(|part| part.get("text")?.as_str()).collect::<Option<_>>()?
        }
        text => text.as_str()?.to_owned(),
    };
    Some(Message { role: written.get("role")?.as_str()?.to_lowercase(), content })
}

/// Takes the last turn, and gives its text if it is by `role`.
fn pop_turn(turns: &mut Vec<Message>, role: &str) -> Option<String> {
    turns.pop().filter(|turn| turn.role == role).map(|turn| turn.content)
}

impl Side {
    fn turns(self, role: &str) -> Vec<Message> {
        match self {
            Self::Text(content) => vec![Message { role: role.into(), content }],
            Self::Turns(turns) => turns,
        }
    }
}

/// The turns before the responses, and the two responses.
type Split = (Vec<Message>, [String; 2]);

/// Each side is its response alone, or a whole conversation that ends with it.
fn split_conversations(
    prompt: Option<Side>,
    [mut chosen, mut rejected]: [Vec<Message>; 2],
) -> Result<Split, &'static str> {
    let response = |turns| {
        pop_turn(turns, "assistant").ok_or("a side does not end with a turn of the assistant")
    };
    let responses = [response(&mut chosen)?, response(&mut rejected)?];
    if chosen != rejected {
        return Err("the two conversations differ before their last turn");
    }
    let context = match prompt {
        Some(prompt) if chosen.is_empty() => prompt.turns("user"),
        Some(Side::Turns(start)) if !chosen.starts_with(&start) => [start, chosen].concat(),
        // A prompt beside whole conversations only repeats a part of them.
        _ => chosen,
    };
    Ok((context, responses))
}

/// Two whole texts, split where the last turn, or else the last word, that they share ends.
fn split_texts(chosen: &str, rejected: &str) -> Split {
    let alike = chosen.bytes().zip(rejected.bytes()).take_while(|(a, b)| a == b).count();
    let shared = &chosen[..chosen.floor_char_boundary(alike)];
    let split = |context, end: usize| {
        (context, [chosen, rejected].map(|text| text[end..].trim_start().to_owned()))
    };
    let [(user_mark, _), (reply_mark, _)] = TURN_MARKS;
    if let Some(end) = shared.rfind(reply_mark).filter(|_| shared.starts_with(user_mark)) {
        return split(transcript_turns(&shared[..end]), end + reply_mark.len());
    }
    // Scripts that are written without spaces may split anywhere.
    let end = shared.trim_end_matches(|c: char| c.is_alphanumeric() && c < '\u{0e00}').len();
    let prompt = shared[..end].trim_end();
    let context =
        if prompt.is_empty() { Vec::new() } else { Side::Text(prompt.into()).turns("user") };
    split(context, end)
}

fn transcript_turns(transcript: &str) -> Vec<Message> {
    let mut marks: Vec<(usize, usize, &str)> = TURN_MARKS
        .iter()
        .flat_map(|&(mark, role)| {
            transcript.match_indices(mark).map(move |(at, _)| (at, at + mark.len(), role))
        })
        .collect();
    marks.sort_unstable();
    let ends = marks.iter().skip(1).map(|&(at, ..)| at).chain([transcript.len()]);
    let turn = |(&(_, start, role), end): (&(usize, usize, &str), usize)| Message {
        role: role.into(),
        content: transcript[start..end].trim().into(),
    };
    marks.iter().zip(ends).map(turn).collect()
}
