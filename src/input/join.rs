//! Files that are joined to the answers, and supply the queries and passages that answers lack.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::format::Source;
use super::layouts::{Entries, Entry, NATIVE, Passages, queries, recognise};
use super::passages::TEXT_FIELDS;
use super::row::Place;
use super::spelling::canonical_name;
use super::{ReadContext, Row, folder, format};
use crate::error::Result;
use crate::limits::PASSAGES;
use crate::record::Passage;

#[derive(Default)]
pub(super) struct JoinedFiles {
    /// By id; one for each language.
    queries: HashMap<String, Vec<(Entry, Place)>>,
    /// The passages of a collection that some answer names, by id.
    collection: HashMap<String, (Passage, Place)>,
    /// Whether any file gave passages.
    pub has_passages: bool,
}

fn twice(row: &Row, what: &str, id: &str, (path, line): &Place) -> crate::error::Error {
    let path = path.display();
    row.error(format!("the {what} `{id}` appears twice; the other is in {path}, line {line}"))
}

impl JoinedFiles {
    /// Reads `--queries` and `--passages`. Of a collection, only the passages are kept that
    /// `answers` or the queries name.
    pub fn read<'a>(
        &mut self,
        reading: &ReadContext,
        answers: impl Iterator<Item = &'a Passages>,
    ) -> Result<()> {
        let mut wanted: HashSet<String> = answers.flat_map(named).collect();
        for (paths, of_queries) in reading.joined_files().into_iter().zip([true, false]) {
            let queries = self.queries.values().flatten();
            wanted.extend(queries.flat_map(|(query, _)| named(&query.passages)));
            for (path, in_folder) in folder::expanded(paths, reading)? {
                let (mut layout, mut count) = (None, 0);
                let unnamed =
                    Some(if of_queries { ["query_id", "query"] } else { ["passage_id", "text"] });
                Source { unnamed, ..format::open(&path)? }.rows(
                    in_folder,
                    reading,
                    &mut |row| {
                        count += 1;
                        let plain =
                            || (of_queries || row.has("passages")).then_some(&queries::PLAIN);
                        let detect = || recognise(queries::LAYOUTS, &row).or_else(plain);
                        match *layout.get_or_insert_with(detect) {
                            Some(layout) => self.add_query(layout, &row, reading),
                            None => self.add_passage(&row, &wanted),
                        }
                    },
                )?;
                match layout.flatten() {
                    Some(layout) => reading.note_read(&path, "queries", layout.name, count),
                    None => reading.note_read(&path, "passages", NATIVE, count),
                }
            }
        }
        Ok(())
    }

    pub fn add_query(&mut self, layout: &Entries, row: &Row, reading: &ReadContext) -> Result<()> {
        self.add_entries(layout, row, layout.entries(row, reading)?)
    }

    /// A row of answers, as the reference of its query.
    pub fn add_reference(
        &mut self,
        layout: &Entries,
        row: &Row,
        reading: &ReadContext,
    ) -> Result<()> {
        let reference = |Entry { query_id, language, answer, .. }| Entry {
            query_id,
            language,
            reference: answer,
            ..Entry::default()
        };
        let first = layout.entries(row, reading)?.into_iter().take(1);
        self.add_entries(layout, row, first.map(reference).collect())
    }

    /// Two files may describe one query, as long as they agree on its text.
    fn add_entries(&mut self, layout: &Entries, row: &Row, entries: Vec<Entry>) -> Result<()> {
        for mut new in entries {
            let (place, id) = (row.place(), new.query_id.take());
            let id = canonical_name(&id.ok_or_else(|| row.missing("query_id"))?);
            new.language = new.language.or_else(|| layout.language_in(&place.0));
            new.query = new.query.as_deref().map(canonical_name);
            self.has_passages |= matches!(new.passages, Passages::Given(_));
            let known = self.queries.entry(id.clone()).or_default();
            let Some(at) = position(known, new.language.as_deref()) else {
                known.push((new, place));
                continue;
            };
            let (old, other) = &mut known[at];
            let differs = old.query.is_some() && new.query.is_some() && old.query != new.query;
            if differs || Arc::ptr_eq(&other.0, &place.0) {
                return Err(twice(row, "query", &id, other));
            }
            if old.is_logged && new.is_logged && old.conversation != new.conversation {
                row.warn("two requests have one id and other system messages or turns; those that differ are dropped");
                old.conversation.earlier.retain(|turn| new.conversation.earlier.contains(turn));
                old.conversation.steps.retain(|turn| new.conversation.steps.contains(turn));
            } else if !old.is_logged && old.conversation.is_empty() {
                (old.conversation, old.is_logged) = (new.conversation, new.is_logged);
            }
            if old.reference.is_some() && new.reference.is_some() && old.reference != new.reference
            {
                row.note("another file gave the query a reference, and that one is used");
            }
            old.answerable = old.answerable.or(new.answerable);
            new.meta.extend(std::mem::take(&mut old.meta));
            old.meta = new.meta;
            old.query = old.query.take().or(new.query);
            old.language = old.language.take().or(new.language);
            old.reference = old.reference.take().or(new.reference);
            if matches!(old.passages, Passages::Unstated) {
                old.passages = new.passages;
            }
        }
        Ok(())
    }

    /// A passage of the query that the row names, or else of the collection.
    fn add_passage(&mut self, row: &Row, wanted: &HashSet<String>) -> Result<()> {
        self.has_passages = true;
        let id = row.id(&["passage_id", "docid", "doc_id", "_id", "id"])?;
        let id = id.ok_or_else(|| row.missing("passage_id"))?;
        let text = row.first(&[&["passage"], &TEXT_FIELDS[..]].concat())?;
        let text = text.ok_or_else(|| row.missing("text"))?;
        let passage = Passage { id: id.clone(), text, relevant: row.field("relevant")? };
        let Some(query) = row.id(&["query_id"])? else {
            let kept = wanted.contains(id.as_str());
            return match kept.then(|| self.collection.insert(id.clone(), (passage, row.place()))) {
                Some(Some((_, other))) => Err(twice(row, "passage", &id, &other)),
                _ => Ok(()),
            };
        };
        let language = row.language()?;
        let known = self.queries.entry(query.clone()).or_default();
        let at = position(known, language.as_deref()).unwrap_or_else(|| {
            known.push((Entry { language, ..Entry::default() }, row.place()));
            known.len() - 1
        });
        match &mut known[at].0.passages {
            Passages::Given(passages) if passages.iter().any(|known| known.id == id) => {
                return Err(row.error(format!("query `{query}` has the passage `{id}` twice")));
            }
            Passages::Given(passages) if passages.len() == PASSAGES => {
                let cause =
                    format!("query `{query}` has more than the limit of {PASSAGES} passages");
                return Err(row.error(cause));
            }
            Passages::Given(passages) => passages.push(passage),
            other => *other = Passages::Given(vec![passage]),
        }
        Ok(())
    }

    pub fn has_query(&self, id: &str) -> bool {
        self.queries.contains_key(id)
    }

    /// The language may go unstated on either side, as long as the id alone is enough.
    pub fn query(&self, id: &str, language: Option<&str>) -> Result<Option<&Entry>, String> {
        let known = self.queries.get(id).into_iter().flatten().map(|(entry, _)| entry);
        let mut fitting = known.filter(|entry| goes_with(entry, language));
        match (fitting.next(), fitting.next()) {
            (_, Some(_)) => Err(format!(
                "the query `{id}` exists in several languages, so its answers need a `language`"
            )),
            (found, None) => Ok(found),
        }
    }

    /// A passage of the query, or else of the collection.
    pub fn passage<'a>(&'a self, query: Option<&'a Entry>, id: &str) -> Option<&'a Passage> {
        let of_query = match query.map(|query| &query.passages) {
            Some(Passages::Given(passages)) => passages.iter().find(|passage| passage.id == id),
            _ => None,
        };
        of_query.or_else(|| Some(&self.collection.get(id)?.0))
    }
}

fn goes_with(query: &Entry, language: Option<&str>) -> bool {
    query.language.as_deref().zip(language).is_none_or(|(stated, wanted)| stated == wanted)
}

fn position(known: &[(Entry, Place)], language: Option<&str>) -> Option<usize> {
    known.iter().position(|(query, _)| goes_with(query, language))
}

fn named(passages: &Passages) -> impl Iterator<Item = String> {
    let ids = if let Passages::Named(ids) = passages { ids.as_slice() } else { &[] };
    ids.iter().map(|[_, id]| id.clone())
}
