//! A lab's own criteria: their file, and their wording for one answer.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Map;
use toml::Spanned;

use crate::error::{Error, Result};
use crate::input::{column, read_whole};
use crate::load::Template;
use crate::record::{Answer, AnswerSet};

/// Each level needs a label of one token.
const MOST_LEVELS: usize = 26;

/// A question about an answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `question`")]
pub(crate) struct Criterion {
    pub question: String,
    /// The worst first. A question that has none is answered with yes or no.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<String>,
}

impl Criterion {
    pub fn yes_or_no(question: &str) -> Self {
        Self { question: question.into(), levels: Vec::new() }
    }

    pub fn check(&self) -> Result<(), String> {
        if self.levels.iter().chain([&self.question]).any(|text| text.trim().is_empty()) {
            Err("a question or a level is empty".into())
        } else if self.levels.len() == 1 || self.levels.len() > MOST_LEVELS {
            Err(format!("there must be 2 to {MOST_LEVELS} levels, the worst first"))
        } else {
            Ok(())
        }
    }

    /// The criteria of a TOML file. Each column that they name must be in some row of `set`, if
    /// that has any.
    pub fn read(path: &Path, set: &AnswerSet) -> Result<BTreeMap<String, Self>> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(default)]
            criteria: BTreeMap<Spanned<String>, Criterion>,
        }
        let text = read_whole(path)?;
        let refuse = |offset, cause: &str| Error::at_offset(path, &text, offset, cause);
        let File { criteria } = toml::from_str(&text)
            .map_err(|error| refuse(error.span().map_or(0, |span| span.start), error.message()))?;
        if criteria.is_empty() {
            return Err(Error::file(path, "it has no [criteria.NAME] table"));
        }
        let checked = |(name, criterion): (Spanned<String>, Self)| {
            let fault = |cause| refuse(name.span().start, &format!("`{name}`: {cause}"));
            criterion.check().and_then(|()| criterion.check_columns(set)).map_err(fault)?;
            Ok((name.into_inner(), criterion))
        };
        criteria.into_iter().map(checked).collect()
    }

    /// The columns that it names.
    pub fn columns(&self) -> impl Iterator<Item = String> {
        let templates =
            self.levels.iter().chain([&self.question]).flat_map(|text| Template::new(text));
        templates.flat_map(|template| template.variables())
    }

    fn check_columns(&self, set: &AnswerSet) -> Result<(), String> {
        let mut first_fault = None;
        for answer in &set.answers {
            match self.for_answer(set, answer) {
                Ok(_) => return Ok(()),
                Err(fault) => first_fault.get_or_insert(fault),
            };
        }
        first_fault.map_or(Ok(()), |fault| Err(format!("it fits no answer: {fault}")))
    }

    /// With the columns of the answer's row in the place of their names.
    pub fn for_answer(&self, set: &AnswerSet, answer: &Answer) -> Result<Self, String> {
        let fill = |text: &String| {
            if !text.contains('{') {
                return Ok(text.clone());
            }
            let fault = |cause| format!("the template cannot be filled: {cause}");
            let template = Template::new(text).map_err(fault)?;
            let mut names = Vec::from_iter(template.variables());
            names.sort();
            let value = |name: String| match column(set, answer, &name) {
                Some(value) => Ok((name, value)),
                None => Err(format!("the row has no `{name}`")),
            };
            let values: Map<_, _> = names.into_iter().map(value).collect::<Result<_, _>>()?;
            template.render(&values).map_err(fault)
        };
        let levels = self.levels.iter().map(fill).collect::<Result<_, _>>()?;
        Ok(Self { question: fill(&self.question)?, levels })
    }
}
