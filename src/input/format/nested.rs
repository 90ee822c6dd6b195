//! Rows that lie inside one JSON object, as test runners and evaluation tools write them.

use std::path::Path;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Map, Value};

use super::json::{Fields, invalid};
use super::lines::line_ends;
use crate::error::{Error, Result, listed};
use crate::input::ReadContext;
use crate::input::layouts::is_known_field;
use crate::input::row::{Row, Visit, field_name};
use crate::limits::{RECORD_BYTES, too_large};

/// Lists are sought under at most this many keys.
const DEPTH: usize = 4;
/// An object with this many known fields is taken for a row.
const ROW_FIELDS: usize = 2;
/// What an object says of all the rows inside it.
const INHERITED: [&str; 3] = ["system", "model", "language"];

/// The key or index, and the text, of each member of a well-formed object or list. The text is a
/// part of the file's, so it tells its line.
pub(in crate::input) fn members(text: &str) -> impl Iterator<Item = (String, &str)> {
    fn value<'a>(rest: &mut &'a str) -> Option<&'a str> {
        *rest = rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let first;
        (first, *rest) = rest.split_at(values.byte_offset());
        Some(first)
    }
    let is_object = text.starts_with('{');
    let mut rest = text.strip_prefix(['{', '[']).unwrap_or_default();
    (0_usize..).map_while(move |index| {
        let key = match is_object {
            true => serde_json::from_str(value(&mut rest)?).unwrap_or_default(),
            false => index.to_string(),
        };
        Some((key, value(&mut rest)?))
    })
}

/// Gives the lines of parts of `text`, which must come in their order.
pub(in crate::input) fn line_counter(text: &str) -> impl FnMut(&str) -> usize {
    let (mut counted, mut line) = (0, 1);
    move |part| {
        let offset = part.as_ptr().addr() - text.as_ptr().addr();
        line += line_ends(&text.as_bytes()[std::mem::replace(&mut counted, offset)..offset]);
        line
    }
}

fn known_fields(object: &str, reading: &ReadContext) -> usize {
    members(object).filter(|(key, _)| is_known_field(key, reading)).count()
}

/// The path of each list of objects, after the number of known fields in its first.
fn lists(object: &str, path: &[String], reading: &ReadContext) -> Vec<(usize, Vec<String>)> {
    let is_row = known_fields(object, reading) >= ROW_FIELDS;
    let mut found = Vec::new();
    for (key, value) in members(object) {
        // A row's own lists, such as its passages, are no rows. Any two of these signs show one.
        let signs = [is_row, !path.is_empty(), is_known_field(&key, reading)];
        if signs.iter().filter(|&&sign| sign).count() > 1 {
            continue;
        }
        let path = [path, &[key]].concat();
        if value.starts_with('[') {
            let first = members(value).next().filter(|(_, first)| first.starts_with('{'));
            found.extend(first.map(|(_, first)| (known_fields(first, reading), path)));
        } else if path.len() < DEPTH {
            found.extend(lists(value, &path, reading));
        }
    }
    found
}

/// Whether a well-formed object surely holds rows.
pub(in crate::input) fn holds_rows(object: &str, reading: &ReadContext) -> bool {
    let named = named_path(reading).is_some_and(|path| !along(object, &path).is_empty());
    named || lists(object, &[], reading).iter().any(|&(known, _)| known >= ROW_FIELDS)
}

/// Whether a well-formed object would be searched for rows, if it were a whole file.
pub(super) fn may_hold_rows(object: &str, reading: &ReadContext) -> bool {
    let own = known_fields(object, reading);
    let is_likelier = |&(known, _): &(usize, _)| own == 0 || known > own;
    reading.hints.rows.is_some() || lists(object, &[], reading).iter().any(is_likelier)
}

fn named_path(reading: &ReadContext) -> Option<Vec<String>> {
    Some(reading.hints.rows.as_ref()?.split('.').map(str::to_owned).collect())
}

/// The path of the list with the most known fields, unless the object is more like a row itself.
fn found_path(file: &Path, object: &str, reading: &ReadContext) -> Result<Option<Vec<String>>> {
    let (own, mut lists) = (known_fields(object, reading), lists(object, &[], reading));
    let most = lists.iter().map(|&(known, _)| known).max();
    let Some(most) = most.filter(|&most| own == 0 || most > own) else { return Ok(None) };
    let named =
        |lists: &[(usize, Vec<String>)]| listed(lists.iter().map(|(_, path)| path.join(".")));
    let best = Vec::from_iter(lists.extract_if(.., |(known, _)| *known == most));
    let [(_, path)] = &best[..] else {
        let cause =
            format!("several lists could be the rows: {}; choose with --rows", named(&best));
        return if most < ROW_FIELDS { Ok(None) } else { Err(Error::file(file, cause)) };
    };
    lists.retain(|&(known, _)| known >= ROW_FIELDS);
    let others = if lists.is_empty() { String::new() } else { format!(", not {}", named(&lists)) };
    reading.note(format!("In {}, the rows are {}{others}.", file.display(), named(&best)));
    Ok(Some(path.clone()))
}

/// The values at `path`, each with the fields that it inherits. A `*` stands for every key, which
/// becomes the field `key_1`, and so on.
fn along<'a>(object: &'a str, path: &[String]) -> Vec<(&'a str, Map<String, Value>)> {
    let (mut reached, mut stars) = (vec![(object, Map::new())], 0);
    for step in path {
        stars += usize::from(step == "*");
        let mut next = Vec::new();
        for (outer, mut inherited) in reached {
            for (key, value) in members(outer) {
                if INHERITED.contains(&field_name(&key).as_str()) && value.starts_with('"') {
                    inherited
                        .extend(serde_json::from_str(value).map(|text| (field_name(&key), text)));
                }
            }
            for (key, value) in members(outer).filter(|(key, _)| step == "*" || key == step) {
                let mut inherited = inherited.clone();
                inherited.extend((step == "*").then(|| (format!("key_{stars}"), key.into())));
                next.push((value, inherited));
            }
        }
        reached = next;
    }
    reached.retain(|(value, _)| value.starts_with(['{', '[']));
    reached
}

/// Visits the rows inside `text`. False if it is no single object, or is a row itself.
pub(super) fn read(
    file: &Arc<Path>,
    text: &str,
    reading: &ReadContext,
    visit: Visit<'_>,
) -> Result<bool> {
    if serde_json::from_str::<IgnoredAny>(text).is_err() {
        return Ok(false);
    }
    let object = text.trim();
    let mut reached = named_path(reading).map(|path| along(object, &path)).unwrap_or_default();
    if !reached.is_empty() {
        reading.met("--rows");
    } else if is_by_column(object) {
        let cause = "pandas wrote this table by columns; write it with to_json(orient=\"records\")";
        return Err(Error::file(file, cause));
    } else if let Some(path) = found_path(file, object, reading)? {
        reached = along(object, &path);
    }
    let mut line_of = line_counter(text);
    for (value, inherited) in &reached {
        let listed = value.starts_with('[').then(|| members(value).map(|(_, row)| row).collect());
        for row in listed.unwrap_or_else(|| vec![*value]) {
            let line = line_of(row);
            if row.len() > RECORD_BYTES {
                return Err(Error::input(file, Some(line), too_large("the row", RECORD_BYTES)));
            }
            let Fields(mut fields) =
                serde_json::from_str(row).map_err(|e| invalid(file, line, &e))?;
            for (name, value) in inherited {
                fields.entry(name).or_insert_with(|| value.clone());
            }
            visit(Row::new(file, line, fields))?;
        }
    }
    Ok(!reached.is_empty())
}

/// pandas' orientations `columns`, which is its default, and `split`.
fn is_by_column(object: &str) -> bool {
    let is_indexed = |(_, column): (String, &str)| {
        let first = members(column).next().filter(|_| column.starts_with('{'));
        first.is_some_and(|(index, _)| index.parse::<usize>().is_ok())
    };
    let has = |name| members(object).any(|(key, value)| key == name && value.starts_with('['));
    members(object).count() > 1 && members(object).all(is_indexed) || has("columns") && has("data")
}
