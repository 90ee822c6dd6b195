//! Tables with a column of answers for each system.

use super::layouts::id_of_text;
use super::literal::plain;
use super::vocabulary::OURS;
use super::{ReadContext, Row, field_name};

/// The system and the field of each column that one of `--answer-columns` names. A `*` stands for
/// the system's name.
fn named<'a>(row: &'a Row, column: &str) -> Vec<(String, &'a str)> {
    let wanted = field_name(column);
    let system = |name: &str| match wanted.split_once('*') {
        Some(_) if wanted == "*" && (OURS.contains(&name) || name == "question") => None,
        Some((start, end)) => Some(name.strip_prefix(start)?.strip_suffix(end)?.to_owned()),
        None => (name == wanted).then(|| column.trim().to_owned()),
    };
    let found = row.names().filter_map(|name| Some((system(name)?, name)));
    found.filter(|(system, _)| !system.is_empty()).collect()
}

/// A row for each of its answer columns, or else the row itself.
pub(super) fn by_system(row: Row, reading: &ReadContext) -> Vec<Row> {
    let mut columns = Vec::new();
    for column in &reading.hints.answer_columns {
        let found = named(&row, column);
        if !found.is_empty() {
            reading.met(&format!("--answer-columns {column}"));
        }
        columns.extend(found);
    }
    if columns.is_empty() {
        return vec![row];
    }
    let mut asked = row.clone();
    asked.retain(|name| columns.iter().all(|&(_, field)| field != name));
    let first = |fields: [&str; 3]| fields.iter().find_map(|field| row.get(field)).cloned();
    let query = first(["query", "question", "prompt"]);
    let of_text = || query.as_ref().map(|query| id_of_text(&plain(query)).into());
    let id = first(["query_id", "question_id", "id"]).or_else(of_text);
    for (field, value) in [("query_id", id), ("query", query)] {
        value.into_iter().for_each(|value| asked.set(field, value));
    }
    let answer = |(system, field): &(String, &str)| {
        let mut one = asked.clone();
        one.set("system", system.as_str().into());
        one.set("answer", row.get(field).cloned().unwrap_or_default());
        one
    };
    columns.iter().map(answer).collect()
}
