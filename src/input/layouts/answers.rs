//! Files of answers.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::chat::{Chat, Turn, joined, text_of};
use super::{Entries, Entry, MIRAGE, NATIVE, Passages, layout, queries, reply};
use crate::error::Result;
use crate::input::Row;
use crate::input::literal::nested_in;
use crate::input::spelling::canonical_name;
use crate::record::Passage;

pub const PLAIN: Entries = layout(NATIVE, "query_id query system answer", native);
pub const CROWDRAG: Entries = layout("CrowdRAG-25", "response topic kind style text", crowdrag);

/// The first that fits counts.
pub const LAYOUTS: &[Entries] = &[
    PLAIN,
    CROWDRAG,
    layout(MIRAGE, "query_id outputs", mirage),
    layout("AlpacaEval", "instruction output_1 output_2 generator_2", annotation),
    layout("AlpacaEval", "instruction output", alpaca_eval),
    layout("Arena-Hard", "uid model messages", arena_hard),
    layout("MT-Bench or Arena-Hard 2024", "question_id model_id choices", fastchat),
    layout("Rakuda", "question_id model_id text", rakuda),
    layout("Chatbot Arena", "model_a|model_a_name conversation_a conversation_b", battle),
    layout("Chatbot Arena", "model_a prompt response_a response_b", flat_battle),
    layout("TREC RAG", "run_id topic_id answer", trec),
    layout("TREC RAG", "metadata references answer|responses", trec),
    layout("RAGAS", "user_input", ragas),
    layout("RAGAS", "question answer", ragas),
    layout("DeepEval", "input actual_output|actualoutput", deepeval),
    layout("open-rag-eval", "query_id passage generated_answer", open_rag_eval),
    layout("OpenAI batch", "custom_id response|error", batch_result),
    layout("OpenAI messages", "messages", messages),
];

fn native(row: &Row) -> Result<Vec<Entry>> {
    row.name("query_id")?;
    // A blank answer is an answer; null is more often a failed call, and only the user knows.
    let answer = reply(row, &["answer"])?.ok_or_else(|| {
        row.error("field `answer` is null; write \"\" for a blank answer, or leave the row out")
    })?;
    let asked = Entry::query(None, row.field("query")?);
    Ok(vec![Entry { answer: Some(answer), reference: row.field("reference")?, ..asked }])
}

fn mirage(row: &Row) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Output {
        model: String,
        output: Value,
    }

    let asked = if row.has("prompt") { queries::mirage(row)? } else { Entry::default() };
    let outputs: Vec<Output> = row.field("outputs")?.unwrap_or_default();
    let entry = |Output { model, output }| Entry {
        system: Some(model),
        answer: text_of(&output),
        ..asked.clone()
    };
    Ok(outputs.into_iter().map(entry).collect())
}

fn alpaca_eval(row: &Row) -> Result<Vec<Entry>> {
    let asked = Entry::asking(row.required(&["instruction"])?);
    Ok(vec![Entry { system: row.field("generator")?, answer: reply(row, &["output"])?, ..asked }])
}

/// The two answers of a comparison. One of a system with itself cannot say which is its answer.
fn compared(asked: Entry, sides: [(String, Option<String>); 2]) -> Vec<Entry> {
    if sides[0].0 == sides[1].0 {
        return Vec::new();
    }
    let entry =
        |(system, answer)| Entry { system: Some(system), answer, recurs: true, ..asked.clone() };
    sides.map(entry).into()
}

fn annotation(row: &Row) -> Result<Vec<Entry>> {
    let first = (row.required(&["generator_1", "generator"])?, reply(row, &["output_1"])?);
    let second = (row.required(&["generator_2"])?, reply(row, &["output_2"])?);
    Ok(compared(Entry::asking(row.required(&["instruction"])?), [first, second]))
}

/// What FastChat and Arena-Hard write in place of an answer when a call fails.
fn unless_failed(answer: Option<String>) -> Option<String> {
    answer.filter(|text| !text.split("\n\n").any(|turn| turn == "$ERROR$"))
}

fn arena_hard(row: &Row) -> Result<Vec<Entry>> {
    let chat = Chat::of(row, "messages")?;
    let entry =
        Entry::answer(row.id(&["uid"])?, row.field("model")?, unless_failed(chat.last_reply()));
    Ok(vec![Entry { query: chat.query(row).ok(), ..entry }])
}

/// All the turns make one answer, since the votes on either turn share the question's id.
fn fastchat(row: &Row) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Choice {
        turns: Vec<Value>,
    }

    let choices: Vec<Choice> = row.field("choices")?.unwrap_or_default();
    let turns = |choice: &Choice| choice.turns.iter().map(text_of).collect::<Option<Vec<_>>>();
    let answer = unless_failed(choices.first().and_then(turns).and_then(joined));
    Ok(vec![Entry::answer(row.id(&["question_id"])?, row.field("model_id")?, answer)])
}

fn rakuda(row: &Row) -> Result<Vec<Entry>> {
    let (id, system) = (row.id(&["question_id"])?, row.field("model_id")?);
    Ok(vec![Entry::answer(id, system, reply(row, &["text"])?)])
}

fn crowdrag(row: &Row) -> Result<Vec<Entry>> {
    let (id, system) =
        (row.id(&["topic"])?, format!("{}-{}", row.name("kind")?, row.name("style")?));
    let entry = Entry::answer(id, Some(system), reply(row, &["text"])?);
    Ok(vec![Entry { answer_id: row.id(&["response"])?, ..entry }])
}

pub(super) const BATTLE_IDS: [&str; 3] = ["question_id", "conversation_pair_id", "id"];

fn battle_entries(row: &Row, query: String, [a, b]: [Option<String>; 2]) -> Result<Vec<Entry>> {
    let mut asked = Entry::asking(query);
    asked.query_id = row.id(&BATTLE_IDS)?.or(asked.query_id);
    let first = row.required(&["model_a", "model_a_name"])?;
    Ok(compared(asked, [(first, a), (row.required(&["model_b", "model_b_name"])?, b)]))
}

fn battle(row: &Row) -> Result<Vec<Entry>> {
    let [a, b] = [Chat::of(row, "conversation_a")?, Chat::of(row, "conversation_b")?];
    battle_entries(row, a.query(row)?, [a.all_replies(), b.all_replies()])
}

/// Each text is a list of turns, written as JSON.
fn flat_battle(row: &Row) -> Result<Vec<Entry>> {
    let text = |field| {
        let written = row.get(field)?;
        match written.as_str().and_then(nested_in).as_ref().unwrap_or(written) {
            Value::Array(turns) => joined(turns.iter().filter_map(text_of)),
            _ => text_of(written),
        }
    };
    let query = text("prompt").ok_or_else(|| row.missing("prompt"))?;
    battle_entries(row, query, [text("response_a"), text("response_b")])
}

/// A passage is cited by its position among the references, from 0. The segments' own ids are so
/// long that they would count for much of an answer's length.
fn trec(row: &Row) -> Result<Vec<Entry>> {
    #[derive(Default, Deserialize)]
    struct Metadata {
        run_id: Option<String>,
        #[serde(alias = "topic_id")]
        narrative_id: Option<String>,
        narrative: Option<String>,
    }
    #[derive(Deserialize)]
    struct Sentence {
        text: String,
        citations: Option<Vec<Value>>,
    }

    let metadata: Metadata = row.field("metadata")?.unwrap_or_default();
    let mut references: Vec<String> = row.field("references")?.unwrap_or_default();
    let listed = references.len();
    let mut position = |cited: &Value| {
        match cited {
        Value::String(id) => Ok(references.iter().position(|known| known == id).unwrap_or_else(|| {
            references.push(id.clone());
            references.len() - 1
        })),
        index => index.as_u64().map(|at| at as usize).filter(|&at| at < listed).ok_or_else(|| {
            row.error(format!("the citation {index} is not among the {listed} references, which are counted from 0"))
        }),
    }
    };
    let mut sentences = Vec::new();
    let written: Option<Vec<Sentence>> = row.first(&["answer", "responses"])?;
    for Sentence { text, citations } in written.iter().flatten() {
        let cited = citations.iter().flatten().map(|cited| Ok(position(cited)?.to_string()));
        sentences.push(match cited.collect::<Result<Vec<_>>>()?.join(", ") {
            none if none.is_empty() => text.trim().to_owned(),
            cited => format!("{} [{cited}]", text.trim()),
        });
    }
    let named = references.into_iter().enumerate().map(|(at, id)| [at.to_string(), id]);
    Ok(vec![Entry {
        query_id: row.id(&["topic_id"])?.or(metadata.narrative_id),
        query: row.field("topic")?.or(metadata.narrative),
        system: row.field("run_id")?.or(metadata.run_id),
        answer: written.map(|_| sentences.join(" ")),
        passages: Passages::Named(named.collect()),
        ..Entry::default()
    }])
}

/// Passages without ids are numbered from 1. Those among `gold`, by id or by text, are relevant.
fn retrieved(texts: Option<Vec<String>>, ids: &[String], gold: &[String]) -> Passages {
    let gold: HashSet<_> = gold.iter().map(|text| canonical_name(text)).collect();
    let passage = |(at, text): (usize, String)| {
        let is_gold =
            ids.get(at).into_iter().chain([&text]).any(|key| gold.contains(&canonical_name(key)));
        let id = ids.get(at).cloned().unwrap_or_else(|| (at + 1).to_string());
        Passage { id, text, relevant: (!gold.is_empty()).then_some(is_gold) }
    };
    texts.map_or(Passages::Unstated, |texts| {
        Passages::Given(texts.into_iter().enumerate().map(passage).collect())
    })
}

fn ragas(row: &Row) -> Result<Vec<Entry>> {
    let list = |field| row.field::<Vec<String>>(field).map(Option::unwrap_or_default);
    let is_dialogue = !row.get("response").is_some_and(|text| text != "");
    let (query, answer) = match Chat::of(row, "user_input") {
        Ok(chat) if is_dialogue => (chat.query(row)?, chat.last_reply()),
        Ok(chat) => (chat.query(row)?, reply(row, &["response"])?),
        Err(_) => {
            (row.required(&["user_input", "question"])?, reply(row, &["response", "answer"])?)
        }
    };
    let texts: Option<Vec<String>> = row.first(&["retrieved_contexts", "contexts"])?;
    let ids = list("retrieved_context_ids")?;
    let passages = match texts.as_ref().map(Vec::len) {
        None if !ids.is_empty() => {
            Passages::Named(ids.into_iter().map(|id| [id.clone(), id]).collect())
        }
        Some(count) if ![0, count].contains(&ids.len()) => {
            let ids = ids.len();
            return Err(row.error(format!("there are {count} contexts and {ids} ids for them")));
        }
        _ => {
            let gold_ids = if ids.is_empty() { Vec::new() } else { list("reference_context_ids")? };
            retrieved(texts, &ids, &[list("reference_contexts")?, gold_ids].concat())
        }
    };
    let reference = row.first(&["reference", "ground_truth"])?.or(joined(list("ground_truths")?));
    Ok(vec![Entry { answer, reference, passages, ..Entry::asking(query) }])
}

/// A list, or one text with `|` between the passages.
fn deepeval_contexts(row: &Row, fields: &[&str]) -> Result<Option<Vec<String>>> {
    let listed = match row.first::<Vec<String>>(fields) {
        Ok(listed) => listed,
        Err(_) => {
            let joined: String = row.required(fields)?;
            if joined.contains("|--") || joined.contains("| --") || joined.contains("|:-") {
                return Err(row.error(
                    "a context holds a table, whose `|` cannot be told from those between the contexts; export the data set as JSON",
                ));
            }
            Some(joined.split('|').map(str::to_owned).collect())
        }
    };
    let without_source = |text: String| match text.split_once(",deepeval_context=") {
        Some((source, text)) if source.starts_with("deepeval_source=") => text.to_owned(),
        _ => text,
    };
    Ok(listed.map(|texts| texts.into_iter().map(without_source).collect()))
}

fn deepeval(row: &Row) -> Result<Vec<Entry>> {
    let texts = deepeval_contexts(row, &["retrieval_context", "retrievalcontext"])?;
    let gold = deepeval_contexts(row, &["context"])?.unwrap_or_default();
    Ok(vec![Entry {
        answer: reply(row, &["actual_output", "actualoutput"])?,
        reference: row.first(&["expected_output", "expectedoutput"])?,
        passages: retrieved(texts, &[], &gold),
        ..Entry::asking(row.required(&["input"])?)
    }])
}

/// A row for each passage, with the answer on the first.
fn open_rag_eval(row: &Row) -> Result<Vec<Entry>> {
    let passage = |text| -> Result<_> {
        let id = row.name("passage_id")?.trim_matches(['[', ']']).to_owned();
        Ok(Passage { id, text, relevant: None })
    };
    let answer: Option<String> = row.field("generated_answer")?;
    let asked = Entry::query(None, row.field("query")?);
    let passages = Passages::Given(Vec::from_iter(row.field("passage")?.map(passage).transpose()?));
    Ok(vec![Entry { passages, continues: answer.is_none(), answer, ..asked }])
}

fn batch_result(row: &Row) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Response {
        body: Option<Body>,
    }
    #[derive(Default, Deserialize)]
    struct Body {
        model: Option<String>,
        choices: Option<Vec<Choice>>,
    }
    #[derive(Deserialize)]
    struct Choice {
        message: Turn,
    }

    let response: Option<Response> = row.field("response")?;
    let Body { model, choices } = response.and_then(|response| response.body).unwrap_or_default();
    let answer = choices.and_then(|choices| choices.first()?.message.reply());
    Ok(vec![Entry::answer(row.id(&["custom_id"])?, model, answer)])
}

fn messages(row: &Row) -> Result<Vec<Entry>> {
    let chat = Chat::of(row, "messages")?;
    let asked = Entry::asking(chat.query(row)?);
    Ok(vec![Entry { system: row.field("model")?, answer: chat.last_reply(), ..asked }])
}
