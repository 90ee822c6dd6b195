//! Labelled preferences, in the layouts that reward benchmarks and training sets use.

use serde_json::Value;

use super::conversation::{Dialogue, LOGS, Side};
use super::layouts::instruction;
use super::row::advised;
use super::spelling::keyword;
use super::{ReadContext, Row, Shown};
use crate::error::Result;
use crate::record::{Message, Preference, RowKey};

const PROMPT_FIELDS: [&str; 6] = ["prompt", "question", "instruction", "input", "query", "context"];
/// Two responses whose `label` names the better one.
const NUMBERED_FIELDS: [[&str; 2]; 8] = [
    ["answer_a", "answer_b"],
    ["output_1", "output_2"],
    ["response_a", "response_b"],
    ["response_1", "response_2"],
    ["response1", "response2"],
    ["answer_1", "answer_2"],
    ["answer1", "answer2"],
    ["conversation_a", "conversation_b"],
];
const TIES: [&str; 7] = ["tie", "draw", "equal", "c", "a=b", "tie (bothbad)", "both_bad"];
/// How a transcript in one string marks its turns.
const TURN_MARKS: [(&str, &str); 2] = [("\n\nHuman:", "user"), ("\n\nAssistant:", "assistant")];

/// A row that was understood, or why no model can be asked about it.
pub(crate) type ReadPreference = Result<Preference, &'static str>;

impl Row {
    pub fn row_key(&self, reading: &ReadContext) -> Result<RowKey> {
        Ok(RowKey {
            id: self.id(&["id", "pair_id", "row"])?,
            subset: self.id(&["subset", "source"])?,
            language: self
                .first::<String>(&["language", "target_language"])?
                .map(|name| name.trim().into()),
            slices: self.slice_values(reading),
        })
    }

    /// Whether it has the fields of two responses and which is better.
    pub fn is_preference(&self) -> bool {
        self.has("chosen")
            || self.has("chosen_messages")
            || NUMBERED_FIELDS.iter().any(|[first, _]| self.has(first))
    }

    /// `None` for a tie, and for a pair that has no label yet.
    pub fn preference(
        &self,
        shown: Shown,
        reading: &ReadContext,
    ) -> Result<Option<ReadPreference>> {
        let (responses, correct) = if self.lists_responses() {
            let (right, wrong) = (self.texts("chosen")?, self.texts("rejected")?);
            let correct = right.len();
            (right.into_iter().chain(wrong).map(Side::Text).collect(), correct)
        } else {
            let Some(fields) = self.sides()? else { return Ok(None) };
            let side = |field| self.side(field)?.ok_or_else(|| self.missing(field));
            (vec![side(fields[0])?, side(fields[1])?], 1)
        };
        let prompt_field = PROMPT_FIELDS.into_iter().find(|field| self.peek(field).is_some());
        let no_prompt = || self.missing(prompt_field.unwrap_or("prompt"));
        let has_log = LOGS.iter().any(|field| self.has(field));
        let (prompt, responses) = match (self.prompt(prompt_field)?, &responses[..]) {
            (None, [Side::Text(chosen), Side::Text(rejected)])
                if !has_log && !self.lists_responses() =>
            {
                let (context, responses) = split_texts(chosen, rejected);
                if context.is_empty() || prompt_field.is_some() {
                    return Err(no_prompt());
                }
                self.warn("there is no prompt, so the common start of both sides is taken for it");
                (Some(Side::Turns(context)), responses.map(Side::Text).into())
            }
            (prompt, _) => (prompt, responses),
        };
        let is_whole = |side: &Side| matches!(side, Side::Turns(turns) if turns.len() > 1);
        if prompt.as_ref().is_some_and(Side::is_answered) && !responses.iter().any(is_whole) {
            return Ok(Some(Err("the prompt does not end with a turn of the user")));
        }
        let mut exchanges = Vec::new();
        for response in responses {
            let dialogue = self.dialogue(prompt.clone(), Some(response))?;
            match dialogue {
                Dialogue { answer: None, .. } => {
                    return Ok(Some(Err("a side does not end with a turn of the assistant")));
                }
                Dialogue { question: None, .. } => return Err(no_prompt()),
                _ => {}
            }
            exchanges.push(self.completed(dialogue, shown, reading)?);
        }
        if exchanges.iter().any(|exchange| exchange.question != exchanges[0].question) {
            return Ok(Some(Err("the two conversations differ before their last turn")));
        }
        Ok(Some(Ok(Preference { responses: exchanges, correct })))
    }

    fn prompt(&self, field: Option<&str>) -> Result<Option<Side>> {
        let prompt = match field {
            Some("instruction") if self.has("input") => instruction(self)?.map(Side::Text),
            field => field.map(|field| self.side(field)).transpose()?.flatten(),
        };
        Ok(prompt.filter(|side| !matches!(side, Side::Text(text) if text.trim().is_empty())))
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

    /// The field of the chosen side and that of the rejected one, unless neither is better.
    fn sides(&self) -> Result<Option<[&'static str; 2]>> {
        let numbered = NUMBERED_FIELDS.into_iter().find(|[first, _]| self.has(first));
        let label = ["label", "winner"].into_iter().find(|field| self.has(field));
        let [first, second] = match numbered {
            _ if self.has("chosen") => return Ok(Some(["chosen", "rejected"])),
            _ if self.has("chosen_messages") => {
                return Ok(Some(["chosen_messages", "rejected_messages"]));
            }
            Some(fields) => fields,
            None if label.is_none() => return Err(self.missing("chosen")),
            None => return Err(advised(self.missing("answer_a"), "likewise `answer_b`")),
        };
        let label = label.ok_or_else(|| self.missing("label"))?;
        match self.field::<String>(label)? {
            None => self.warn("a pair has no label, and is left out"),
            Some(tie) if TIES.contains(&keyword(&tie).as_str()) => {
                self.warn("a pair is labelled a tie, and is left out")
            }
            Some(_) if self.names_second(label)? => return Ok(Some([second, first])),
            Some(_) => return Ok(Some([first, second])),
        }
        Ok(None)
    }

    /// Whether `field` names the second of two numbered responses.
    pub(super) fn names_second(&self, field: &str) -> Result<bool> {
        let written = self.name(field)?;
        which_of_two(&written).ok_or_else(|| {
            self.error(format!(
                "field `{field}`: `{written}` is none of 1, 2, A, B, left, right, A>B, B>A and tie. Give \
                 each value its meaning, as in --map-value {field}:0=A,{field}:1=B,{field}:2=tie"
            ))
        })
    }
}

/// False for the first of two responses, true for the second.
pub(super) fn which_of_two(written: &str) -> Option<bool> {
    match keyword(written).as_str() {
        "1" | "1.0" | "a" | "a>b" | "model_a" | "left" => Some(false),
        "2" | "2.0" | "b" | "b>a" | "model_b" | "right" => Some(true),
        _ => None,
    }
}

/// The turns before the responses, and the two responses.
type Split = (Vec<Message>, [String; 2]);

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
