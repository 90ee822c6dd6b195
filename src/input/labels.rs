//! Recorded judgements of claims: our own rows, and the two layouts of the MiRAGE release.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::folder::expanded;
use super::keyed::{Contents, in_topic, read_contents};
use super::spelling::{canonical_name, canonical_text, keyword};
use super::{ReadContext, Row, source_id};
use crate::error::{Error, Result};
use crate::record::article::{Article, EvidenceRef, Label};

const CHANNELS: [&str; 3] = ["audio", "video", "ocr"];

#[derive(Deserialize)]
struct Judged {
    claim: String,
    judgment: Option<bool>,
}

struct Reader<'a> {
    articles: &'a [Article],
    by_topic: HashMap<&'a str, Vec<usize>>,
    /// The system whose name starts the file's name.
    system: Option<&'a str>,
    labels: Vec<Label>,
    unmatched: usize,
}

/// The labels that concern `articles`, and how many records concern some other topic or system.
pub(crate) fn read_labels(
    path: &Path,
    articles: &[Article],
    reading: &ReadContext,
) -> Result<(Vec<Label>, usize)> {
    let mut by_topic = HashMap::<_, Vec<_>>::new();
    for (place, article) in articles.iter().enumerate() {
        by_topic.entry(article.topic.as_str()).or_default().push(place);
    }
    let mut reader = Reader { articles, by_topic, system: None, labels: Vec::new(), unmatched: 0 };
    for (file, in_folder) in expanded(&[path.to_owned()], reading)? {
        let name = canonical_name(&file.file_name().unwrap_or_default().to_string_lossy());
        let systems = articles.iter().map(|article| article.system.as_str());
        let starts_name =
            |system: &&str| name.strip_prefix(system).is_some_and(|rest| rest.starts_with('.'));
        reader.system = systems.filter(starts_name).max_by_key(|system| system.len());
        match read_contents(&file, reading)? {
            Contents::Keyed(topics) => topics.iter().try_for_each(|(topic, row)| {
                reader.judgments(topic, row).map_err(in_topic(topic))
            })?,
            Contents::Rows(source) => drop(source.rows(in_folder, reading, &mut |row| {
                if row.has("video_id") { reader.grounding(&row) } else { reader.native(&row) }
            })?),
        }
    }
    if reader.labels.is_empty() {
        return Err(Error::file(path, "no label matches a topic and system of this run"));
    }
    Ok((reader.labels, reader.unmatched))
}

impl Reader<'_> {
    fn matching(&mut self, topic: &str, system: Option<&str>) -> Vec<usize> {
        let on_topic = self.by_topic.get(topic).into_iter().flatten().copied();
        let by_system =
            |&place: &usize| system.is_none_or(|name| self.articles[place].system == name);
        let found: Vec<_> = on_topic.filter(by_system).collect();
        self.unmatched += usize::from(found.is_empty());
        found
    }

    /// The article that a record of the release is about.
    fn named(&mut self, topic: &str, row: &Row) -> Result<Option<usize>> {
        let unnamed = "labels in this layout belong to the system that starts the file's name, as \
                       in SYSTEM.prediction.json, and this run has no such system";
        let system = self.system.ok_or_else(|| row.error(unnamed))?;
        Ok(self.matching(topic, Some(system)).pop())
    }

    fn judgments(&mut self, topic: &str, row: &Row) -> Result<()> {
        let Some(article) = self.named(topic, row)? else { return Ok(()) };
        let mut add = |list: Vec<Judged>, sentence, basis: EvidenceRef| {
            self.labels.extend(list.into_iter().map(|Judged { claim, judgment }| Label {
                article,
                claim: canonical_name(&claim),
                sentence,
                basis: basis.clone(),
                supported: judgment,
            }));
        };
        let Some(Value::Object(by_sentence)) = row.get("claims") else {
            add(row.required(&["claims"])?, None, EvidenceRef::Prediction);
            return Ok(());
        };
        for (sentence, list) in by_sentence {
            let (sentence, statements) =
                (canonical_name(sentence), &self.articles[article].statements);
            let mut places = (0..statements.len()).filter(|&at| statements[at].text == sentence);
            let only_place = places.next().filter(|_| places.next().is_none());
            let list = row.with_fields(Map::from_iter([("claims".into(), list.clone())]));
            add(list.field("claims")?.unwrap_or_default(), only_place, EvidenceRef::Reference);
        }
        Ok(())
    }

    /// One sentence against one video, with a list for each channel beside the sentence's claims.
    fn grounding(&mut self, row: &Row) -> Result<()> {
        let Some(article) = self.named(&row.name("topic")?, row)? else { return Ok(()) };
        let sentence = self.sentence(row, article)?.ok_or_else(|| row.missing("sentence"))?;
        let claims = &self.articles[article].statements[sentence].claims;
        let mut supported = vec![None; claims.len()];
        for channel in CHANNELS {
            let Some(marks) = row.field::<Vec<Option<bool>>>(channel)? else { continue };
            if marks.len() != claims.len() {
                let (found, expected) = (marks.len(), claims.len());
                return Err(row.error(format!(
                    "`{channel}` has {found} entries, and the sentence has {expected} claims"
                )));
            }
            supported.iter_mut().zip(marks).for_each(|(any, mark)| *any = mark.max(*any));
        }
        let basis = EvidenceRef::source(&source_id(&row.name("video_id")?));
        self.labels.extend(claims.iter().zip(supported).map(|(claim, supported)| Label {
            article,
            claim: claim.text.clone(),
            sentence: Some(sentence),
            basis: basis.clone(),
            supported,
        }));
        Ok(())
    }

    fn sentence(&self, row: &Row, article: usize) -> Result<Option<usize>> {
        let count = self.articles[article].statements.len();
        match row.field::<usize>("sentence")? {
            Some(place) if place >= count => Err(row.error(format!(
                "there is no sentence {place}: the article has {count}, counted from 0"
            ))),
            place => Ok(place),
        }
    }

    /// A row in our own layout.
    fn native(&mut self, row: &Row) -> Result<()> {
        let (claim, topic) = (row.name("claim")?, row.topic()?);
        if !row.has("supported") {
            return Err(row.missing("supported"));
        }
        let system = row.field::<String>("system")?.map(|name| canonical_name(&name));
        for article in self.matching(&topic, system.as_deref()) {
            self.labels.push(Label {
                article,
                claim: claim.clone(),
                sentence: self.sentence(row, article)?,
                basis: evidence(row, &self.articles[article], system.is_some())?,
                supported: row.field("supported")?,
            });
        }
        Ok(())
    }
}

fn evidence(row: &Row, article: &Article, names_system: bool) -> Result<EvidenceRef> {
    let source = || {
        let name = row.name("source")?;
        Ok(if article.passage(&name).is_some() { name } else { source_id(&name) })
    };
    let implied = match (row.field::<String>("text")?, row.field::<String>("source")?) {
        (Some(_), _) => "text",
        (_, Some(_)) => "source",
        _ => "reference",
    };
    match row.field::<String>("evidence")?.map_or(implied.into(), |kind| keyword(&kind)).as_str() {
        "prediction" | "citing" if !names_system => Err(row.missing("system")),
        "reference" => Ok(EvidenceRef::Reference),
        "prediction" => Ok(EvidenceRef::Prediction),
        "source" => source().map(|id| EvidenceRef::source(&id)),
        "proxy" => source().map(EvidenceRef::Proxy),
        "citing" => source().map(EvidenceRef::Citing),
        "text" => Ok(EvidenceRef::Text(canonical_text(&row.name("text")?))),
        other => Err(row.error(format!(
            "field `evidence`: `{other}` is none of reference, prediction, source, proxy, citing and text"
        ))),
    }
}

impl Row {
    /// The `topic` field, for which `query_id` may stand.
    pub fn topic(&self) -> Result<String> {
        self.name(if self.has("query_id") && !self.has("topic") { "query_id" } else { "topic" })
    }
}
