//! Files that are joined to the answers, and supply the queries and passages that answers lack.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::layouts::{Entries, Entry, NATIVE, Passages, queries, recognise};
use super::row::Place;
use super::spelling::canonical_name;
use super::{ReadContext, Row, folder, format};
use crate::error::Result;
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
            for (path, _) in folder::expanded(paths)? {
                let (mut layout, mut count) = (None, 0);
                format::open(&path)?.rows(reading, &mut |row| {
                    count += 1;
                    let plain = || (of_queries || row.has("passages")).then_some(&queries::PLAIN);
                    let detect = || recognise(queries::LAYOUTS, &row).or_else(plain);
                    match *layout.get_or_insert_with(detect) {
                        Some(layout) => self.add_query(layout, &row, reading),
                        None => self.add_passage(&row, &wanted),
                    }
                })?;
                match layout.flatten() {
                    Some(layout) => reading.note_read(&path, "queries", layout.name, count),
                    None => reading.note_read(&path, "passages", NATIVE, count),
                }
            }
        }
        Ok(())
    }

    /// Two files may describe one query, as long as they agree on its text.
    pub fn add_query(&mut self, layout: &Entries, row: &Row, reading: &ReadContext) -> Result<()> {
        for mut new in layout.entries(row, reading)? {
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
        let text = row.first(&["passage", "text", "segment", "contents"])?;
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
            Passages::Given(passages) => passages.push(passage),
            other => *other = Passages::Given(vec![passage]),
        }
        Ok(())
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
