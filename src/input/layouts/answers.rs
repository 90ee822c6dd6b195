//! Files of answers.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Entries, Entry, MIRAGE, NATIVE, Passages, TREC, id_of_text, instruction, layout, logs, queries,
    reply,
};
use crate::error::Result;
use crate::input::Row;
use crate::input::conversation::{Side, is_system, joined, text_of};
use crate::input::literal::nested_in;
use crate::input::spelling::canonical_name;
use crate::record::{Conversation, Message, Passage};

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
    layout(TREC, "run_id topic_id answer", trec),
    layout(TREC, "metadata references|documents answer|responses", trec),
    layout("RAGAS", "user_input", ragas),
    layout("RAGAS", "question answer", ragas),
    layout("DeepEval", "input actual_output|actualoutput", deepeval),
    layout("open-rag-eval", "query_id passage generated_answer", open_rag_eval),
    layout("OpenAI batch", "custom_id response|error|result", logs::batch_result),
    layout("Inspect", "id epoch input target", logs::inspect),
    layout("promptfoo", "provider prompt vars|testcase", logs::promptfoo),
    layout("WildBench", "session_id chat_history output", logs::wildbench),
    layout("OpenAI messages", "messages", logs::messages),
    layout("ShareGPT", "conversations|conversation", logs::messages),
    layout("TRL", "prompt completion", logs::messages),
];

fn native(row: &Row) -> Result<Vec<Entry>> {
    row.name("query_id")?;
    let asked = row
        .side("query")?
        .filter(|side| !matches!(side, Side::Text(text) if text.trim().is_empty()));
    let reference = row.reference(&["reference"])?;
    let entry = |entry| Entry { reference: reference.clone(), ..entry };
    Ok(Entry::answers(row, asked, &["answer"])?.into_iter().map(entry).collect())
}

/// For layouts whose files are joined on the text of the query. `rest` has the other fields.
fn asked(row: &Row, query: String, fields: &[&str], rest: &Entry) -> Result<Vec<Entry>> {
    let query_id = Some(id_of_text(&query));
    let entry = |Entry { query, answer, conversation, sample, .. }| Entry {
        query_id: query_id.clone(),
        query,
        answer,
        conversation,
        sample,
        ..rest.clone()
    };
    Ok(Entry::answers(row, Some(Side::Text(query)), fields)?.into_iter().map(entry).collect())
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
    let query = instruction(row)?.ok_or_else(|| row.missing("instruction"))?;
    asked(row, query, &["output"], &Entry::answer(None, row.field("generator")?, None))
}

/// The two answers of a comparison. One of a system with itself cannot say which is its answer.
fn compared(row: &Row, asked: Entry, sides: [(String, Option<String>); 2]) -> Vec<Entry> {
    if sides[0].0 == sides[1].0 {
        row.note("the answers of a system against itself are left out");
        return Vec::new();
    }
    let entry =
        |(system, answer)| Entry { system: Some(system), answer, recurs: true, ..asked.clone() };
    sides.map(entry).into()
}

fn annotation(row: &Row) -> Result<Vec<Entry>> {
    let first = (row.required(&["generator_1", "generator"])?, reply(row, &["output_1"])?);
    let second = (row.required(&["generator_2"])?, reply(row, &["output_2"])?);
    let query = instruction(row)?.ok_or_else(|| row.missing("instruction"))?;
    Ok(compared(row, Entry::asking(query), [first, second]))
}

/// What FastChat and Arena-Hard write in place of an answer when a call fails.
fn unless_failed(answer: Option<String>) -> Option<String> {
    answer.filter(|text| !text.split("\n\n").any(|turn| turn == "$ERROR$"))
}

fn arena_hard(row: &Row) -> Result<Vec<Entry>> {
    let dialogue = row.dialogue(None, None)?;
    let entry =
        Entry::answer(row.id(&["uid"])?, row.field("model")?, unless_failed(dialogue.answer));
    Ok(vec![Entry { query: dialogue.question, conversation: dialogue.conversation, ..entry }])
}

/// All the turns make one answer, since the votes on either turn share the question's id.
fn fastchat(row: &Row) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Choice {
        turns: Vec<Value>,
    }

    let choices: Vec<Choice> = row.field("choices")?.unwrap_or_default();
    let missing = Entry::answer(row.id(&["question_id"])?, row.field("model_id")?, None);
    let entry = |choice: &Choice| {
        let turns = choice.turns.iter().map(|turn| row.said(&text_of(turn)?));
        let answer = unless_failed(turns.collect::<Option<Vec<_>>>().and_then(joined));
        Entry { answer, ..missing.clone() }
    };
    Ok(missing.sampled(choices.iter().map(entry).collect()))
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
    Ok(compared(row, asked, [(first, a), (row.required(&["model_b", "model_b_name"])?, b)]))
}

/// A vote is on the whole of each conversation, so all the replies make one answer.
fn battle(row: &Row) -> Result<Vec<Entry>> {
    let turns = |field| row.turns(field)?.ok_or_else(|| row.missing(field));
    let sides = [turns("conversation_a")?, turns("conversation_b")?];
    let by = |turns: &[Message], role| {
        let turns = turns.iter().filter(|turn| turn.role == role);
        Vec::from_iter(turns.map(|turn| turn.content.clone()))
    };
    let query = joined(by(&sides[0], "user")).filter(|text| !text.trim().is_empty());
    let query = query.ok_or_else(|| row.error("the conversation has no text from the user"))?;
    let answer =
        |turns: &Vec<_>| joined(by(turns, "assistant").iter().filter_map(|text| row.said(text)));
    let mut entries = battle_entries(row, query, sides.each_ref().map(answer))?;
    for (entry, turns) in entries.iter_mut().zip(sides) {
        let others = turns.into_iter().filter(|turn| !["user", "assistant"].contains(&&*turn.role));
        let (earlier, steps) = others.partition(is_system);
        entry.conversation = Conversation { earlier, steps };
    }
    Ok(entries)
}

/// Each text is a list of turns, written as JSON.
fn flat_battle(row: &Row) -> Result<Vec<Entry>> {
    let text = |field| {
        let written = row.get(field)?;
        let part = |text: String| if field == "prompt" { Some(text) } else { row.said(&text) };
        match written.as_str().and_then(nested_in).as_ref().unwrap_or(written) {
            Value::Array(turns) => joined(turns.iter().filter_map(|turn| part(text_of(turn)?))),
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
        narrative_id: Option<String>,
        topic_id: Option<String>,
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
        // NeuCLIR's runs give each cited id a weight.
        let cited = citations.iter().flatten().flat_map(|cited| match cited {
            Value::Object(weights) => weights.keys().map(|id| id.as_str().into()).collect(),
            one => vec![one.clone()],
        });
        let cited = cited.map(|cited| Ok(position(&cited)?.to_string()));
        sentences.push(match cited.collect::<Result<Vec<_>>>()?.join(", ") {
            none if none.is_empty() => text.trim().to_owned(),
            cited => format!("{} [{cited}]", text.trim()),
        });
    }
    let passages = match row.listed_passages("documents")? {
        Some(documents) if !documents.is_empty() => {
            let mut placed = Vec::from_iter(documents.into_iter().map(|document| {
                (position(&document.id.unwrap_or_default().into()), document.text)
            }));
            placed.sort_by_key(|(at, _)| at.as_ref().ok().copied());
            let passage = |(at, text): (Result<usize>, _)| {
                Ok(Passage { id: at?.to_string(), text, relevant: None })
            };
            Passages::Given(placed.into_iter().map(passage).collect::<Result<_>>()?)
        }
        _ => Passages::Named(
            references.into_iter().enumerate().map(|(at, id)| [at.to_string(), id]).collect(),
        ),
    };
    Ok(vec![Entry {
        query_id: row.id(&["topic_id"])?.or(metadata.narrative_id).or(metadata.topic_id),
        query: row.field("topic")?.or(metadata.narrative),
        system: row.field("run_id")?.or(metadata.run_id),
        answer: written.map(|_| sentences.join(" ")),
        passages,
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
    let texts = row.passage_texts(&["retrieved_contexts", "contexts"])?;
    let ids = list("retrieved_context_ids")?;
    let passages = match texts.as_ref().map(Vec::len) {
        None if !ids.is_empty() => {
            Passages::Named(ids.into_iter().map(|id| [id.clone(), id]).collect())
        }
        count => {
            row.check_ids(count.unwrap_or(0), ids.len())?;
            let gold_ids = if ids.is_empty() { Vec::new() } else { list("reference_context_ids")? };
            retrieved(texts, &ids, &[list("reference_contexts")?, gold_ids].concat())
        }
    };
    let reference =
        row.reference(&["reference", "ground_truth"])?.or(joined(list("ground_truths")?));
    let rest = Entry { reference, passages, ..Entry::default() };
    let Some(Side::Turns(turns)) = row.first_side(&["user_input", "question"])? else {
        return asked(
            row,
            row.required(&["user_input", "question"])?,
            &["response", "answer"],
            &rest,
        );
    };
    let entry = |entry| Entry {
        reference: rest.reference.clone(),
        passages: rest.passages.clone(),
        ..entry
    };
    Ok(logs::ragas(row, turns)?.into_iter().map(entry).collect())
}

/// A list, or one text with `|` between the passages.
fn deepeval_contexts(row: &Row, fields: &[&str]) -> Result<Option<Vec<String>>> {
    let text = fields.iter().find_map(|field| row.get(field)?.as_str());
    let listed = match text.filter(|text| !text.trim().is_empty() && nested_in(text).is_none()) {
        None => row.passage_texts(fields)?,
        Some(joined) => {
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
    let reference = row.reference(&["expected_output", "expectedoutput"])?;
    let rest = Entry { reference, passages: retrieved(texts, &[], &gold), ..Entry::default() };
    asked(row, row.required(&["input"])?, &["actual_output", "actualoutput"], &rest)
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
