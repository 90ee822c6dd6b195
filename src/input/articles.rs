//! MiRAGE's predictions and references.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::answers::Reader;
use super::keyed::{Contents, in_topic, read_contents};
use super::spelling::{canonical_name, composed};
use super::{ReadContext, Row, folder};
use crate::error::{Error, Result};
use crate::media::is_media_file;
use crate::record::article::{Article, Claim, Fact, Origin, Reference, Statement};
use crate::record::{AnswerSet, Passage, UNKNOWN_LANGUAGE};

pub(crate) fn is_text_file(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["txt", "md"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// The id in a path or a YouTube address. `videos/a1.mp4` and `watch?v=a1&t=4s` are both `a1`.
pub(crate) fn source_id(written: &str) -> String {
    let written = canonical_name(written);
    let name = written.rsplit(['/', '\\']).next().unwrap_or_default();
    let name = name.strip_prefix("watch?v=").map_or(name, |id| id.split('&').next().unwrap_or(id));
    // Any other dot may be part of the id.
    let is_file = is_media_file(Path::new(name)) || is_text_file(Path::new(name));
    name.rsplit_once('.').filter(|_| is_file).map_or(name, |(stem, _)| stem).to_owned()
}

fn source_ids(row: &Row, written: &Value) -> Result<Vec<String>> {
    let listed = match written {
        Value::Null => Vec::new(),
        Value::Array(items) => items.clone(),
        Value::Object(fields) => fields.keys().map(|id| id.as_str().into()).collect(),
        single => vec![single.clone()],
    };
    let (mut ids, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for item in listed {
        let id = match &item {
            Value::String(text) => source_id(text),
            Value::Number(number) => number.to_string(),
            other => return Err(row.error(format!("expected a source's id, found {other}"))),
        };
        if !id.is_empty() && seen.insert(id.clone()) {
            ids.push(id);
        }
    }
    Ok(ids)
}

/// Articles as far as MiRAGE's files state them, and whatever came as answer records.
pub(crate) fn read_predictions(
    paths: &[PathBuf],
    language: &str,
    reading: &ReadContext,
) -> Result<(Vec<Article>, AnswerSet)> {
    let files = folder::expanded(paths, reading)?;
    let language = Some(language).filter(|&code| code != UNKNOWN_LANGUAGE);
    let (mut articles, mut answers) = (Vec::new(), Reader::new(reading, language, files.len()));
    for (path, in_folder) in &files {
        match read_contents(path, reading)? {
            Contents::Rows(source) => answers.read(source, *in_folder)?,
            Contents::Keyed(topics) => {
                let system = reading.system_of(path).unwrap_or_else(|| folder::stem(path));
                let system = canonical_name(&system);
                reading.note_read(path, "articles", "MiRAGE", topics.len());
                for (topic, row) in topics {
                    let article = prediction(&row).map_err(in_topic(&topic))?;
                    articles.push(Article { system: system.clone(), topic, ..article });
                }
            }
        }
    }
    let answers = answers.finish()?;
    match paths.first().filter(|_| articles.is_empty() && answers.answers.is_empty()) {
        Some(path) => Err(reading.nothing_in(path, "no row holds an answer")),
        None => Ok((articles, answers)),
    }
}

fn prediction(row: &Row) -> Result<Article> {
    let sentences: Option<Vec<String>> = row.field("sentences")?;
    let text = match (row.get("prediction"), &sentences) {
        (Some(_), _) => row.field("prediction")?.unwrap_or_default(),
        (None, Some(sentences)) => sentences.join(" "),
        (None, None) => return Err(row.missing("prediction")),
    };
    let sentences = sentences.unwrap_or_default();
    let parallel = |field| match row.field::<Vec<Value>>(field)? {
        Some(lists) if lists.len() != sentences.len() => {
            let (found, expected) = (lists.len(), sentences.len());
            Err(row.error(format!(
                "`{field}` has {found} entries and `sentences` has {expected}; give a list for each \
                 sentence, or leave `{field}` out"
            )))
        }
        lists => Ok(lists),
    };
    let (claims, citations) = (parallel("claims")?, parallel("citations")?);
    let mut statements = Vec::new();
    for (place, sentence) in sentences.iter().enumerate() {
        let cites = citations.as_ref().map(|lists| source_ids(row, &lists[place])).transpose()?;
        let mut statement = Statement::whole(canonical_name(sentence), cites.unwrap_or_default());
        statement.claims.retain(|claim| !claim.text.is_empty());
        if let Some(lists) = &claims {
            let not_a_list = || row.error("`claims` must hold a list for each sentence");
            let list = lists[place].as_array().ok_or_else(not_a_list)?;
            statement.claims = list.iter().map(|item| claim(row, item)).collect::<Result<_>>()?;
        }
        statements.push(statement);
    }
    check_total(row, statements.iter().flat_map(|statement| &statement.claims))?;
    let (given, passages) = sources(row)?;
    Ok(Article { text: composed(&text), statements, given, ..setting(row, passages)? })
}

/// What either file may say of a topic.
fn setting(row: &Row, passages: Vec<Passage>) -> Result<Article> {
    Ok(Article {
        language: row.language()?.unwrap_or_else(|| UNKNOWN_LANGUAGE.into()),
        query: row.field::<String>("query")?.map(|query| canonical_name(&query)),
        passages: passages.into(),
        ..Article::default()
    })
}

/// The listed sources' ids, and the text of those that come with one.
fn sources(row: &Row) -> Result<(Vec<String>, Vec<Passage>)> {
    let listed = row.get("sources").or(row.get("videos")).unwrap_or(&Value::Null);
    let with_text = listed.as_object().into_iter().flatten().filter_map(|(id, details)| {
        let text = composed(details.get("text")?.as_str()?);
        Some(Passage { id: source_id(id), text, relevant: None })
    });
    Ok((source_ids(row, listed)?, with_text.collect()))
}

/// A string, or an object with `claim` and `weight`.
fn claim(row: &Row, written: &Value) -> Result<Claim> {
    let Value::Object(fields) = written else {
        let text = written.as_str().map(canonical_name).filter(|text| !text.is_empty());
        let text = text.ok_or_else(|| row.error(format!("expected a claim, found {written}")))?;
        return Ok(Claim::new(&text, Origin::Supplied));
    };
    let details = row.with_fields(fields.clone());
    Ok(Claim { weight: details.weight()?, ..Claim::new(&details.name("claim")?, Origin::Supplied) })
}

fn check_total<'a>(row: &Row, claims: impl Iterator<Item = &'a Claim>) -> Result<()> {
    match claims.map(|claim| claim.weight).reduce(|sum, weight| sum + weight) {
        Some(0.0) => Err(row.error("the claims' weights add up to 0")),
        _ => Ok(()),
    }
}

impl Row {
    /// A claim's importance, which is 1 unless stated.
    pub fn weight(&self) -> Result<f64> {
        match self.field::<f64>("weight")?.or(self.field("importance")?).unwrap_or(1.0) {
            weight if (0.0..=1e100).contains(&weight) => Ok(weight),
            weight => Err(self.error(format!("a weight must be from 0 to 1e100, not {weight}"))),
        }
    }
}

/// By topic, the part of an article that the references file states.
pub(crate) fn read_references(
    path: &Path,
    reading: &ReadContext,
) -> Result<BTreeMap<String, Article>> {
    let Contents::Keyed(topics) = read_contents(path, reading)? else {
        let cause = "expected one JSON object with each topic's `article` under the topic's id";
        return Err(Error::file(path, cause));
    };
    let read = |(topic, row): (String, Row)| {
        let article = reference(&row).map_err(in_topic(&topic))?;
        Ok((topic, article))
    };
    topics.into_iter().map(read).collect()
}

fn reference(row: &Row) -> Result<Article> {
    let claims: Option<Map<String, Value>> = row.field("claims_to_supporting_videos")?;
    let mut facts = Vec::new();
    for (text, details) in claims.iter().flatten() {
        let fault = || row.error(format!("the claim `{text}` has no `supporting_videos`"));
        let details = row.with_fields(details.as_object().ok_or_else(fault)?.clone());
        if !details.has("supporting_videos") {
            return Err(fault());
        }
        let sources = source_ids(row, details.get("supporting_videos").unwrap_or(&Value::Null))?;
        let claim = Claim { weight: details.weight()?, ..claim(row, &text.as_str().into())? };
        if !sources.is_empty() {
            let modalities = details.get("videos_modalities").map(modalities).unwrap_or_default();
            facts.push(Fact { claim, sources, modalities });
        }
    }
    check_total(row, facts.iter().map(|fact| &fact.claim))?;

    let (mut relevant, passages) = sources(row)?;
    if relevant.is_empty() {
        let attesting: BTreeSet<_> = facts.iter().flat_map(|fact| fact.sources.clone()).collect();
        relevant.extend(attesting);
    }
    let text = composed(&row.field::<String>("article")?.unwrap_or_default());
    let stated = !text.is_empty() || claims.is_some();
    if !stated && relevant.is_empty() {
        return Err(row.missing("article"));
    }
    let reference = stated.then_some(Reference { text, facts, attested: claims.is_some() });
    Ok(Article { reference, relevant, ..setting(row, passages)? })
}

/// The names that are listed or set to true, for any source.
fn modalities(written: &Value) -> BTreeSet<String> {
    match written {
        Value::String(name) => [name.to_lowercase()].into(),
        Value::Array(names) => names.iter().flat_map(modalities).collect(),
        Value::Object(fields) => (fields.iter())
            .flat_map(|(key, value)| match value {
                Value::Bool(true) => [key.to_lowercase()].into(),
                nested => modalities(nested),
            })
            .collect(),
        _ => BTreeSet::new(),
    }
}
