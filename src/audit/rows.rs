//! Each row of an audit with what every model made of it, for the page.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};

use serde::de::IgnoredAny;

use super::benchmark::{Benchmark, CATEGORIES};
use super::cases::{Case, Id};
use super::grading::Grader;
use super::preferences::{PreferenceSet, spool_failure};
use super::{Audit, GradingOptions};
use crate::error::Result;
use crate::record::{LANGUAGE, Prediction, Preference};

#[derive(Default)]
pub(crate) struct Rows {
    pub models: Vec<String>,
    pub list: Vec<Row>,
    /// The set's own file, from which only the rows that a page has room for are read.
    texts: Option<File>,
}

pub(crate) struct Row {
    /// No other row of its language has it.
    pub id: String,
    pub language: String,
    /// Each a field and a value.
    pub slices: Vec<(String, String)>,
    pub marked: Vec<Marked>,
    offset: Option<u64>,
}

/// A row under one model.
pub(crate) struct Marked {
    pub model: usize,
    pub prediction: Prediction,
    pub credit: Option<f64>,
    pub is_cut: bool,
}

impl Rows {
    pub(super) fn new(set: &PreferenceSet, audit: &Audit, with_text: bool) -> Result<Self> {
        let grader = Grader::new(set, GradingOptions { bootstrap: 0, ..audit.method });
        let offsets =
            if with_text { offsets(&set.texts).map_err(spool_failure)? } else { BTreeMap::new() };
        let cases = &set.cases.list;
        let has_subsets = cases.iter().any(|case| case.subset != cases[0].subset);
        let has_languages = cases.iter().any(|case| case.language != cases[0].language);
        let row = |index: usize| {
            let Case { language, subset, id, .. } = &cases[index];
            let id = match id {
                Id::Given(id) => id.to_string(),
                Id::Counted(place) => format!("row {place}"),
            };
            let category =
                CATEGORIES.iter().find(|it| it.1.iter().any(|known| known.0 == &**subset));
            let category = category.filter(|_| set.benchmark != Benchmark::Plain).map(|it| it.0);
            let slices = [
                (LANGUAGE, has_languages.then(|| set.cases.spelling(language))),
                ("category", category.or((set.benchmark == Benchmark::Second).then_some(subset))),
                ("subset", has_subsets.then_some(subset)),
            ];
            let slices =
                slices.into_iter().filter_map(|(field, it)| Some((field.into(), it?.into())));
            // A column of the user's comes before what the benchmark calls by that name.
            let own = &set.cases.slice_values[index];
            let slices = slices.filter(|(field, _): &(String, _)| !own.contains_key(field));
            let own = own
                .iter()
                .flat_map(|(field, all)| all.iter().map(|it| (field.clone(), it.clone())));
            Row {
                id: if has_subsets { format!("{subset}: {id}") } else { id },
                language: language.to_string(),
                slices: slices.chain(own).collect(),
                marked: Vec::new(),
                offset: offsets.get(&index).copied(),
            }
        };
        let mut rows = BTreeMap::new();
        for (model, column) in set.columns.iter().enumerate() {
            for graded in grader.grade(set, column) {
                let (prediction, is_cut) =
                    (graded.entry.prediction.clone(), graded.entry.cut_tokens > 0);
                let row = rows.entry(graded.case).or_insert_with(|| row(graded.index));
                row.marked.push(Marked { model, prediction, credit: graded.credit, is_cut });
            }
        }
        Ok(Self {
            models: set.columns.iter().map(|column| column.name.clone()).collect(),
            list: rows.into_values().collect(),
            texts: (!offsets.is_empty())
                .then(|| set.texts.try_clone())
                .transpose()
                .map_err(spool_failure)?,
        })
    }

    pub fn has_text(&self) -> bool {
        self.texts.is_some()
    }

    pub fn preference(&self, row: &Row) -> Option<Preference> {
        let mut file = self.texts.as_ref()?;
        file.seek(SeekFrom::Start(row.offset?)).ok()?;
        let line = BufReader::new(file).lines().next()?.ok()?;
        serde_json::from_str::<(usize, Result<_, String>)>(&line).ok()?.1.ok()
    }
}

/// Where each case's line starts.
fn offsets(mut file: &File) -> io::Result<BTreeMap<usize, u64>> {
    file.rewind()?;
    let (mut offsets, mut offset) = (BTreeMap::new(), 0);
    for line in BufReader::new(file).lines() {
        let line = line?;
        offsets.insert(serde_json::from_str::<(usize, IgnoredAny)>(&line)?.0, offset);
        offset += line.len() as u64 + 1;
    }
    Ok(offsets)
}
