//! Files of queries, which answers are joined to by id.

use serde::Deserialize;
use serde_json::Value;

use super::chat::{Chat, Turn, joined, text_of};
use super::{Entries, Entry, Layout, MIRAGE, OWN, Passages, required};
use crate::error::Result;
use crate::input::Row;
use crate::record::Passage;

pub const LAYOUTS: &[Entries] = &[
    Layout {
        name: MIRAGE,
        fields: "query_id prompt positive_ids",
        read: |row| Ok(vec![mirage(row)?]),
    },
    Layout { name: "Arena-Hard", fields: "uid prompt", read: plain },
    Layout { name: "Arena-Hard 2024", fields: "question_id turns cluster", read: turns },
    Layout { name: "MT-Bench", fields: "question_id turns", read: turns },
    Layout { name: "TREC RAG", fields: "query candidates", read: trec_request },
    Layout { name: "OpenAI batch", fields: "custom_id body", read: batch_request },
    Layout { name: "CrowdRAG-25", fields: "topic query references_texts", read: crowdrag },
    Layout { name: "Rakuda", fields: "question_id category text", read: plain },
];

/// For a file that was said to hold queries, so that the usual names can be trusted.
pub static PLAIN: Entries = Layout { name: OWN, fields: "query_id query|passages", read: plain };

fn plain(row: &Row) -> Result<Vec<Entry>> {
    let id = row.id(&["query_id", "question_id", "uid", "qid", "topic_id", "_id", "id"])?;
    let query = row.first(&["query", "question", "prompt", "instruction", "text"])?;
    if query.is_none() && !["passages", "passage_ids", "reference"].iter().any(|own| row.has(own)) {
        return Err(row.missing("query"));
    }
    let query_id = Some(id.ok_or_else(|| row.missing("query_id"))?);
    Ok(vec![Entry { query_id, query, ..Entry::default() }])
}

fn turns(row: &Row) -> Result<Vec<Entry>> {
    let text = |field| -> Result<_> {
        let turns: Vec<Value> = row.field(field)?.unwrap_or_default();
        Ok(joined(turns.iter().filter_map(text_of).filter(|text| !text.trim().is_empty())))
    };
    Ok(vec![Entry {
        query_id: row.id(&["question_id"])?,
        query: Some(text("turns")?.ok_or_else(|| row.missing("turns"))?),
        reference: text("reference")?,
        ..Entry::default()
    }])
}

/// The query and its passages exist only inside the prompt.
pub(super) fn mirage(row: &Row) -> Result<Entry> {
    let prompt = required(row, &["prompt"])?.replace("\r\n", "\n");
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
    Ok(Entry {
        query: Some(query.into()),
        passages: Passages::Given(passages.collect()),
        ..Entry::default()
    })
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
    let passage =
        |Candidate { docid, doc }| {
            let fields = ["segment", "text", "contents", "passage", "body"];
            match doc.as_str().or_else(|| fields.iter().find_map(|field| doc[field].as_str())) {
                Some(text) => Ok(Passage { id: docid, text: text.into(), relevant: None }),
                None => Err(row
                    .error(format!("the candidate `{docid}` has none of: {}", fields.join(", ")))),
            }
        };
    Ok(vec![Entry {
        query_id: Some(query.qid),
        query: Some(query.text),
        passages: Passages::Given(candidates.into_iter().map(passage).collect::<Result<_>>()?),
        ..Entry::default()
    }])
}

fn batch_request(row: &Row) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Body {
        messages: Vec<Turn>,
    }

    let Body { messages } = row.field("body")?.ok_or_else(|| row.missing("body"))?;
    let query = Some(Chat(messages).query(row)?);
    Ok(vec![Entry { query_id: row.id(&["custom_id"])?, query, ..Entry::default() }])
}

/// Its answers cite positions in the list, counted from 0.
fn crowdrag(row: &Row) -> Result<Vec<Entry>> {
    let texts: Vec<String> = row.field("references_texts")?.unwrap_or_default();
    let passage = |(at, text): (usize, _)| Passage { id: at.to_string(), text, relevant: None };
    Ok(vec![Entry {
        query_id: row.id(&["topic"])?,
        query: row.field("query")?,
        passages: Passages::Given(texts.into_iter().enumerate().map(passage).collect()),
        ..Entry::default()
    }])
}
