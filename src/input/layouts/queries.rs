//! Files of queries, which answers are joined to by id.

use serde::Deserialize;
use serde_json::Value;

use super::{Entries, Entry, MIRAGE, NATIVE, Passages, TREC, layout, logs};
use crate::error::Result;
use crate::input::Row;
use crate::input::conversation::{Dialogue, joined, text_of};
use crate::input::passages::TEXT_FIELDS;
use crate::record::Passage;

pub const LAYOUTS: &[Entries] = &[
    layout(MIRAGE, "query_id prompt positive_ids", |row| Ok(vec![mirage(row)?])),
    layout("Arena-Hard", "uid prompt", plain),
    layout("Arena-Hard 2024", "question_id turns cluster", turns),
    layout("MT-Bench", "question_id turns", turns),
    layout(TREC, "query candidates", trec_request),
    layout(TREC, "request_id title", trec_topic),
    layout("OpenAI batch", "custom_id body|params", logs::batch_request),
    layout("WildBench", "session_id conversation_input", logs::wildbench),
    layout("CrowdRAG-25", "topic query references_texts", crowdrag),
    layout("Rakuda", "question_id category text", plain),
];

/// For a file that was said to hold queries, so that the usual names can be trusted.
pub static PLAIN: Entries = layout(NATIVE, "query_id query|passages", plain);

fn plain(row: &Row) -> Result<Vec<Entry>> {
    let id = row.id(&["query_id", "question_id", "uid", "qid", "topic_id", "_id", "id"])?;
    let asked = row.first_side(&["query", "question", "prompt", "instruction", "text"])?;
    let Dialogue { conversation, question, .. } = row.dialogue(asked, None)?;
    let query = question.filter(|text| !text.trim().is_empty());
    let supplies = ["passages", "passage_ids", "reference"].iter().any(|field| row.has(field));
    if query.is_none() && !supplies {
        return Err(row.missing("query"));
    }
    let id = id.ok_or_else(|| row.missing("query_id"))?;
    let reference = row.reference(&["reference"])?;
    Ok(vec![Entry { conversation, reference, ..Entry::query(Some(id), query) }])
}

fn turns(row: &Row) -> Result<Vec<Entry>> {
    let text = |field| -> Result<_> {
        let turns: Vec<Value> = row.field(field)?.unwrap_or_default();
        Ok(joined(turns.iter().filter_map(text_of).filter(|text| !text.trim().is_empty())))
    };
    let (id, query) =
        (row.id(&["question_id"])?, text("turns")?.ok_or_else(|| row.missing("turns"))?);
    Ok(vec![Entry { reference: text("reference")?, ..Entry::query(id, Some(query)) }])
}

/// The query and its passages exist only inside the prompt.
pub(super) fn mirage(row: &Row) -> Result<Entry> {
    let prompt = row.required::<String>(&["prompt"])?.replace("\r\n", "\n");
    let parts =
        prompt.split_once("Question:").and_then(|(_, rest)| rest.split_once("\n\nContexts:"));
    let Some((query, rest)) = parts else {
        return Err(row.error(
            "field `prompt`: expected `Question:`, and then `Contexts:` after a blank line",
        ));
    };
    let block = rest.rsplit_once("\n\nInstruction").map_or(rest, |(block, _)| block);
    let mut marks = Vec::new();
    for (field, relevant) in [("positive_ids", true), ("negative_ids", false)] {
        for id in row.field::<Vec<String>>(field)?.unwrap_or_default() {
            // Another passage may mention the id, but hardly at the start of a line.
            let mark = format!("[{id}]");
            let start =
                block.find(&format!("\n{mark}")).map(|at| at + 1).or_else(|| block.find(&mark));
            marks.extend(start.map(|start| (start, start + mark.len(), id, relevant)));
        }
    }
    marks.sort_by_key(|&(start, ..)| start);
    marks.dedup_by_key(|&mut (start, ..)| start);
    if marks.is_empty() && !block.trim().is_empty() {
        return Err(row.error("field `prompt`: it has none of `positive_ids` and `negative_ids`"));
    }
    let ends = marks.iter().skip(1).map(|&(start, ..)| start).chain([block.len()]);
    let passages = marks.iter().zip(ends).map(|((_, start, id, relevant), end)| Passage {
        id: id.clone(),
        text: block.get(*start..end).unwrap_or_default().trim().into(),
        relevant: Some(*relevant),
    });
    let passages = Passages::Given(passages.collect());
    Ok(Entry { passages, ..Entry::query(None, Some(query.into())) })
}

fn trec_request(row: &Row) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Request {
        query: Topic,
        candidates: Vec<Candidate>,
    }
    #[derive(Deserialize)]
    struct Topic {
        #[serde(alias = "id", alias = "narrative_id")]
        qid: String,
        #[serde(alias = "narrative")]
        text: String,
    }
    #[derive(Deserialize)]
    struct Candidate {
        docid: String,
        doc: Value,
    }

    let Request { query, candidates } = row.parse()?;
    let passage = |Candidate { docid, doc }| {
        // A segment is the part of the text that was retrieved.
        let fields = [&["segment"], &TEXT_FIELDS[..]].concat();
        let text = doc.as_str().or_else(|| fields.iter().find_map(|field| doc[field].as_str()));
        let no_text = || format!("the candidate `{docid}` has none of: {}", TEXT_FIELDS.join(", "));
        let text = text.ok_or_else(|| row.error(no_text()))?.into();
        Ok(Passage { id: docid, text, relevant: None })
    };
    let passages = Passages::Given(candidates.into_iter().map(passage).collect::<Result<_>>()?);
    Ok(vec![Entry { passages, ..Entry::query(Some(query.qid), Some(query.text)) }])
}

fn trec_topic(row: &Row) -> Result<Vec<Entry>> {
    let parts = ["title", "background", "problem_statement"].map(|field| row.field(field));
    let parts = parts.into_iter().collect::<Result<Vec<Option<String>>>>()?;
    Ok(vec![Entry::query(row.id(&["request_id"])?, joined(parts.into_iter().flatten()))])
}

/// Its answers cite positions in the list, counted from 0.
fn crowdrag(row: &Row) -> Result<Vec<Entry>> {
    let texts: Vec<String> = row.field("references_texts")?.unwrap_or_default();
    let passage = |(at, text): (usize, _)| Passage { id: at.to_string(), text, relevant: None };
    let passages = Passages::Given(texts.into_iter().enumerate().map(passage).collect());
    Ok(vec![Entry { passages, ..Entry::query(row.id(&["topic"])?, row.field("query")?) }])
}
