//! A set of labelled rows, and what each model made of them.
//!
//! Texts wait in a temporary file and pass through a model some at a time, so memory does not
//! grow with the size of a benchmark, and standard input can serve several models.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::benchmark::Benchmark;
use super::cases::{Cases, Place, Seen};
use super::grading::Unparsed;
use super::sources::{Fetch, Source, Sources};
use crate::error::{Error, Result};
use crate::input::{ReadContext, ReadPreference, Row, for_each_row, stem};
use crate::record::{Prediction, Preference};
use crate::score::ModelInfo;

const ROWS_AT_A_TIME: usize = 2048;

/// How a model's preference is read.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// A reward head scores each response
    Classifier,
    /// A language model compares the responses, in both orders
    Generative,
    /// A language model's log-probabilities score each response
    Implicit,
    /// A language model rates each response, where a row has more than two.
    #[value(skip)]
    Rating,
    #[value(skip)]
    Recorded,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub prediction: Prediction,
    pub cut_tokens: usize,
}

/// One model's entries, by the index of the case.
pub(super) struct ModelResults {
    pub name: String,
    pub kind: Kind,
    pub model: Option<ModelInfo>,
    entries: Vec<Option<Entry>>,
}

impl ModelResults {
    pub fn new(name: &str, kind: Kind, model: Option<ModelInfo>) -> Self {
        Self { name: name.into(), kind, model, entries: Vec::new() }
    }

    pub fn get(&self, case: usize) -> Option<&Entry> {
        self.entries.get(case)?.as_ref()
    }

    pub fn set(&mut self, case: usize, entry: Entry) {
        self.entries.resize(self.entries.len().max(case + 1), None);
        self.entries[case] = Some(entry);
    }
}

pub(crate) struct PreferenceSet {
    pub(super) cases: Cases,
    pub(super) columns: Vec<ModelResults>,
    /// Each response's length in characters as its score, where the texts are known.
    pub(super) longest: ModelResults,
    pub(super) benchmark: Benchmark,
    /// The verdicts came in LLMBar's layout, whose authors count a missing one as wrong.
    from_llmbar: bool,
    pub(super) files: Vec<PathBuf>,
    pub(super) warnings: Vec<String>,
    /// A JSON line for each case: its index, and its texts or why it has none.
    texts: File,
}

/// The first row of some sort, and how many there are.
#[derive(Default)]
struct RowWarning(Option<(Place, usize)>);

impl RowWarning {
    fn note(&mut self, row: &Row) {
        self.0.get_or_insert_with(|| (row.place(), 0)).1 += 1;
    }

    fn warning(self, what: &str) -> Option<String> {
        let ((path, line), rows) = self.0?;
        Some(
            Error::input(&path, Some(line), format!("{what} (rows like this: {rows})")).to_string(),
        )
    }
}

fn spool_failure(source: impl Into<std::io::Error>) -> Error {
    Error::io(&std::env::temp_dir())(source.into())
}

impl PreferenceSet {
    /// Reads and checks everything. With both kinds of file, the preferences give the baseline.
    pub fn read(
        preferences: &[PathBuf],
        scores: &[PathBuf],
        languages: &[String],
        benchmark: Option<Benchmark>,
        reading: &ReadContext,
        fetch: Fetch<'_>,
    ) -> Result<Self> {
        let preferences = Sources::find(preferences, languages, fetch)?;
        let scores = Sources::find(scores, languages, &|name, _| {
            Err(Error::Usage(format!("--scores needs recorded scores, and {name} holds texts")))
        })?;
        let mut set = Self {
            cases: Cases::of_languages(languages),
            columns: Vec::new(),
            longest: ModelResults::new("longest", Kind::Recorded, None),
            benchmark: Benchmark::Plain,
            from_llmbar: false,
            files: preferences
                .files
                .iter()
                .chain(&scores.files)
                .map(|file| file.path.clone())
                .collect(),
            warnings: [preferences.warnings, scores.warnings].concat(),
            texts: tempfile::tempfile().map_err(spool_failure)?,
        };
        let with_texts = set.read_preferences(&preferences.files, reading)?;
        set.read_scores(
            &scores.files,
            (!preferences.files.is_empty()).then_some(&with_texts),
            reading,
        )?;
        set.benchmark =
            set.cases.benchmark(benchmark.or(preferences.benchmark), &mut set.warnings)?;
        Ok(set)
    }

    fn read_preferences(&mut self, files: &[Source], reading: &ReadContext) -> Result<Seen> {
        let (mut seen, mut spool) = (Seen::default(), BufWriter::new(&self.texts));
        let [mut guessed, mut blank, mut alike] = <[RowWarning; 3]>::default();
        for source in files {
            for_each_row(&source.path, reading, |row| {
                let ReadPreference { preference, prompt_guessed } = row.preference()?;
                let Some(case) = self.cases.enter(source, &row, row.row_key()?, &mut seen)? else {
                    return Ok(());
                };
                if let Ok(Preference { responses, correct, .. }) = &preference {
                    let (right, wrong) = responses.split_at(*correct);
                    for (row_warning, holds) in [
                        (&mut guessed, prompt_guessed),
                        (&mut blank, responses.iter().any(|text| text.trim().is_empty())),
                        (&mut alike, right.iter().any(|text| wrong.contains(text))),
                    ] {
                        if holds {
                            row_warning.note(&row);
                        }
                    }
                    self.cases.several_wrong |= responses.len() > 2;
                    let scores = responses.iter().map(|text| text.chars().count() as f64).collect();
                    let prediction = Prediction::Scores { scores, correct: *correct };
                    self.longest.set(case, Entry { prediction, cut_tokens: 0 });
                }
                serde_json::to_writer(&mut spool, &(case, preference)).map_err(spool_failure)?;
                writeln!(spool).map_err(spool_failure)
            })?;
        }
        spool.flush().map_err(spool_failure)?;
        let row_warnings = [
            guessed
                .warning("there is no prompt, so the common start of both sides is taken for it"),
            blank.warning("a side is blank, and is taken for an empty response"),
            alike.warning("the chosen and the rejected response are the same"),
        ];
        self.warnings.extend(row_warnings.into_iter().flatten());
        Ok(seen)
    }

    fn read_scores(
        &mut self,
        files: &[Source],
        with_texts: Option<&Seen>,
        reading: &ReadContext,
    ) -> Result<()> {
        let mut columns = BTreeMap::<String, (ModelResults, Seen)>::new();
        for source in files {
            let mut add = |row: &Row, position: Option<usize>| {
                let named = row.field::<String>("model")?.or(row.field("judge")?);
                let name = named.unwrap_or_else(|| model_in_name(&source.path));
                let (column, seen) = columns.entry(name).or_insert_with_key(|name| {
                    (ModelResults::new(name, Kind::Recorded, None), Seen::default())
                });
                let prediction = row.prediction()?;
                let entered = match (self.cases.enter(source, row, row.row_key()?, seen), position)
                {
                    // Most of RewardBench 2's published score files repeat ten ids.
                    (Err(duplicate), Some(position)) if with_texts.is_none() => {
                        self.warnings
                            .push(format!("{duplicate}; entry {position} is kept without its id"));
                        let row_key = crate::record::RowKey { id: None, ..row.row_key()? };
                        self.cases.enter(source, row, row_key, seen)
                    }
                    (entered, _) => entered,
                };
                let Some(case) = entered? else { return Ok(()) };
                if with_texts.is_some_and(|texts| !texts.has(case)) {
                    return Err(
                        row.error("the preferences have no row with this id, subset and language")
                    );
                }
                self.from_llmbar |= row.has("original") && row.has("label");
                self.cases.several_wrong |=
                    matches!(&prediction, Prediction::Scores { scores, .. } if scores.len() > 2);
                if let (Some(scores), None) =
                    (row.field::<Vec<f64>>("lengths")?, self.longest.get(case))
                {
                    let correct = if let Prediction::Scores { correct, .. } = prediction {
                        correct
                    } else {
                        1
                    };
                    if correct >= scores.len() {
                        return Err(row.error("`lengths` needs an entry for each response"));
                    }
                    self.longest.set(
                        case,
                        Entry { prediction: Prediction::Scores { scores, correct }, cut_tokens: 0 },
                    );
                }
                column.set(
                    case,
                    Entry { prediction, cut_tokens: row.field("cut_tokens")?.unwrap_or(0) },
                );
                Ok(())
            };
            for_each_row(&source.path, reading, |row| match row.score_file_rows()? {
                Some(rows) => {
                    (1..).zip(&rows).try_for_each(|(position, row)| add(row, Some(position)))
                }
                None => add(&row, None),
            })?;
        }
        self.columns = columns.into_values().map(|(column, _)| column).collect();
        Ok(())
    }

    /// Visits the rows a part at a time: each one's case, and its texts or why it has none.
    pub(super) fn in_parts(
        &self,
        mut visit: impl FnMut(Vec<(usize, Result<Preference, String>)>) -> Result<()>,
    ) -> Result<()> {
        (&self.texts).rewind().map_err(spool_failure)?;
        let mut lines = BufReader::new(&self.texts).lines().peekable();
        while lines.peek().is_some() {
            let part =
                lines.by_ref().take(ROWS_AT_A_TIME).map(|line| Ok(serde_json::from_str(&line?)?));
            visit(part.collect::<std::io::Result<_>>().map_err(spool_failure)?)?;
        }
        Ok(())
    }

    /// What a missing verdict earns, by the benchmark's own rule.
    pub fn usual_unparsed(&self) -> Unparsed {
        match self.benchmark {
            _ if self.from_llmbar => Unparsed::Wrong,
            Benchmark::Plain => Unparsed::Skip,
            _ => Unparsed::Half,
        }
    }

    pub fn rows(&self) -> usize {
        self.cases.list.len()
    }
}

/// A file's name, less any language in it, so that a file for each language makes one model.
fn model_in_name(path: &Path) -> String {
    let stem = stem(path);
    let name = match super::sources::language_in_name(path) {
        Some(code) => stem.trim_end_matches("-all").trim_end_matches(&code).trim_end_matches('-'),
        None => &stem,
    };
    let folder = || path.parent()?.file_name().map(|name| name.to_string_lossy().into_owned());
    match name {
        "" | "-" => folder().unwrap_or_else(|| "scores".into()),
        name => name.into(),
    }
}
