//! The passages of a row.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::Row;
use crate::error::Result;
use crate::limits::PASSAGES;
use crate::record::Passage;

/// Where an object holds a passage's text. The second is LangChain's.
pub(super) const TEXT_FIELDS: [&str; 7] =
    ["text", "page_content", "segment", "contents", "content", "passage", "body"];

/// A passage that may lack an id.
#[derive(Deserialize)]
pub(super) struct Listed {
    #[serde(alias = "docid", alias = "doc_id")]
    pub id: Option<String>,
    #[serde(skip)]
    pub text: String,
    pub relevant: Option<bool>,
}

impl Row {
    /// A list of texts or objects, one of either, or an object with one under each id.
    pub(super) fn listed_passages(&self, field: &str) -> Result<Option<Vec<Listed>>> {
        let Some(listed) = self.field::<Vec<Value>>(field)? else { return Ok(None) };
        let text_in = |value: &'_ Value| {
            let text = TEXT_FIELDS.iter().find_map(|key| value.get(key)).unwrap_or(value);
            self.parse_value::<String>(text).ok()
        };
        let keyed: Vec<(Option<&String>, &Value)> = match &listed[..] {
            [only @ Value::Object(by_id)] if text_in(only).is_none() && self.is_object(field) => {
                by_id.iter().map(|(id, passage)| (Some(id), passage)).collect()
            }
            _ => listed.iter().map(|passage| (None, passage)).collect(),
        };
        if keyed.len() > PASSAGES {
            let cause = format!("the row has more than the limit of {PASSAGES} passages");
            return Err(self.error(cause));
        }
        let passage = |(place, (key, value)): (usize, (Option<&String>, &Value))| {
            let fault = |cause: String| self.error(format!("passage {place}: {cause}"));
            // LangChain's `dumpd` puts a document under `kwargs`.
            let value = value.get("kwargs").unwrap_or(value);
            let text = text_in(value).ok_or_else(|| fault("missing field `text`".into()))?;
            let Listed { id, relevant, .. } = match value {
                Value::Object(_) => self.parse_value(value).map_err(|e| fault(e.to_string()))?,
                _ => Listed { id: None, text: String::new(), relevant: None },
            };
            Ok(Listed { id: key.cloned().or(id), text, relevant })
        };
        (1..).zip(keyed).map(passage).collect::<Result<_>>().map(Some)
    }

    fn is_object(&self, field: &str) -> bool {
        self.get(field).is_some_and(|value| {
            value.is_object() || value.as_str().is_some_and(|cell| cell.trim().starts_with('{'))
        })
    }

    /// The `passages` field. One that has no id takes it from `passage_ids`, or else is numbered
    /// by its place, from 1.
    pub fn passages(&self) -> Result<Vec<Passage>> {
        let listed = self.listed_passages("passages")?.unwrap_or_default();
        let lacks_ids = listed.iter().any(|passage| passage.id.is_none());
        let given: Option<Vec<String>> =
            lacks_ids.then(|| self.field("passage_ids")).transpose()?.flatten();
        self.check_ids(listed.len(), given.as_ref().map_or(0, Vec::len))?;
        let (mut given, mut ids) = (given.into_iter().flatten(), HashSet::new());
        let passage = |(place, Listed { id, text, relevant }): (usize, Listed)| {
            let id = id.or(given.next()).map_or_else(|| place.to_string(), |id| id.trim().into());
            if !ids.insert(id.clone()) {
                return Err(self.error(format!("the passage id `{id}` appears twice")));
            }
            Ok(Passage { id, text, relevant })
        };
        (1..).zip(listed).map(passage).collect()
    }

    /// A list of ids beside the passages is empty, or has one for each.
    pub(super) fn check_ids(&self, passages: usize, ids: usize) -> Result<()> {
        match [0, passages].contains(&ids) {
            true => Ok(()),
            false => {
                Err(self.error(format!("there are {passages} passages and {ids} ids for them")))
            }
        }
    }

    /// The texts alone of the first of `fields` that lists passages.
    pub(super) fn passage_texts(&self, fields: &[&str]) -> Result<Option<Vec<String>>> {
        let listed = fields.iter().find_map(|field| self.listed_passages(field).transpose());
        Ok(listed.transpose()?.map(|all| all.into_iter().map(|passage| passage.text).collect()))
    }
}
