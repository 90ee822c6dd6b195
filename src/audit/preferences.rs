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
use super::cases::{Cases, Seen};
use super::grading::Unparsed;
use super::sources::{Fetch, Source, Sources};
use crate::error::{Error, Result};
use crate::input::{ReadContext, ReadPreference, Row, Shown, read_answers, stem};
use crate::ranking::align::read_aligned;
use crate::record::{
    Answer, OwnedExchange, Prediction, Preference, RowKey, Slices, Winner, part_id, shared_values,
};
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
    /// The cases' places.
    pub(super) slices: Slices<usize>,
    pub(super) columns: Vec<ModelResults>,
    /// Each response's length in characters as its score, where the texts are known.
    pub(super) longest: ModelResults,
    pub(super) benchmark: Benchmark,
    /// The verdicts came in LLMBar's layout, whose authors count a missing one as wrong.
    from_llmbar: bool,
    pub(super) files: Vec<PathBuf>,
    pub(super) warnings: Vec<String>,
    /// A JSON line for each case: its index, and its texts or why it has none.
    pub(super) texts: File,
    /// Some row gives a reference to show.
    pub(super) has_references: bool,
}

/// Where the rows' texts go while they are read.
struct Spool {
    texts: BufWriter<File>,
    seen: Seen,
}

pub(super) fn spool_failure(source: impl Into<std::io::Error>) -> Error {
    Error::io(&std::env::temp_dir())(source.into())
}

impl PreferenceSet {
    /// Reads and checks everything. With both kinds of file, the preferences give the baseline.
    /// With `labels`, the `preferences` are the answers that those compare.
    pub fn read(
        [preferences, labels, scores]: [&[PathBuf]; 3],
        shown: Shown,
        languages: &[String],
        benchmark: Option<Benchmark>,
        reading: &ReadContext,
        fetch: Fetch<'_>,
    ) -> Result<Self> {
        let answers = preferences;
        let preferences = Sources::find(preferences, reading, languages, fetch)?;
        let scores = Sources::find(scores, reading, languages, &|name, _| {
            Err(Error::Usage(format!("--scores needs recorded scores, and {name} holds texts")))
        })?;
        let mut set = Self {
            cases: Cases::of_languages(languages),
            slices: Slices::default(),
            columns: Vec::new(),
            longest: ModelResults::new("longest", Kind::Recorded, None),
            benchmark: Benchmark::Plain,
            from_llmbar: false,
            has_references: false,
            files: preferences
                .files
                .iter()
                .chain(&scores.files)
                .map(|file| file.path.clone())
                .collect(),
            warnings: [preferences.warnings, scores.warnings].concat(),
            texts: tempfile::tempfile().map_err(spool_failure)?,
        };
        let mut spool = Spool {
            texts: BufWriter::new(set.texts.try_clone().map_err(spool_failure)?),
            seen: Seen::default(),
        };
        match labels {
            [] => set.read_preferences(&preferences.files, shown, &mut spool, reading)?,
            _ => set.read_labelled([answers, labels], shown, &mut spool, reading)?,
        }
        spool.texts.flush().map_err(spool_failure)?;
        set.read_scores(
            &scores.files,
            (!preferences.files.is_empty()).then_some(&spool.seen),
            reading,
        )?;
        if let (0, [], Some(path)) = (set.rows(), languages, set.files.first()) {
            return Err(reading.nothing_in(path, "no row says which of two responses is better"));
        }
        set.benchmark =
            set.cases.benchmark(benchmark.or(preferences.benchmark), &mut set.warnings)?;
        set.slices = set.cases.slices(set.benchmark);
        Ok(set)
    }

    fn read_preferences(
        &mut self,
        files: &[Source],
        shown: Shown,
        spool: &mut Spool,
        reading: &ReadContext,
    ) -> Result<()> {
        for source in files {
            source.for_each_row(reading, |row| {
                let row_key = row.row_key(reading)?;
                if row.has("answer") && !row.is_preference() {
                    return Err(
                        row.error("these are answers; give the labels on them with --labels")
                    );
                }
                let Some(preference) = row.preference(shown, reading)? else { return Ok(()) };
                let Some(case) = self.cases.enter(source, row.place(), row_key, &mut spool.seen)?
                else {
                    return Ok(());
                };
                if let Ok(preference) = &preference {
                    if preference.responses.iter().any(|one| one.answer.trim().is_empty()) {
                        row.warn("a side is blank, and is taken for an empty response");
                    }
                    if preference.has_twins() {
                        row.warn("the chosen and the rejected response are the same");
                    }
                }
                self.add(case, preference, spool)
            })?;
        }
        Ok(())
    }

    /// A row for each label that prefers one of two answers.
    fn read_labelled(
        &mut self,
        [answers, labels]: [&[PathBuf]; 2],
        shown: Shown,
        spool: &mut Spool,
        reading: &ReadContext,
    ) -> Result<()> {
        let set = read_answers(answers, None, reading)?;
        let aligned =
            read_aligned(labels, &set.index, reading, &mut self.warnings)?.unwrap_or_default();
        let source = Source { path: labels[0].clone(), language: None, in_folder: false };
        let mut left_out = aligned.unscored;
        for of_query in aligned.verdicts.chunk_by(|a, b| a.query == b.query) {
            for (number, label) in (1..).zip(of_query) {
                let systems = match label.winner {
                    Winner::ModelA => Some([label.a, label.b]),
                    Winner::ModelB => Some([label.b, label.a]),
                    Winner::Tie => None,
                };
                let answer = |system| set.find(label.query, system).map(|at| &set.answers[at]);
                let Some([Some(chosen), Some(rejected)]) = systems.map(|pair| pair.map(answer))
                else {
                    left_out += 1;
                    continue;
                };
                let query = &set.index.queries[label.query];
                let (id, language) =
                    (Some(part_id(&query.id, "pair", number)), Some(query.language.clone()));
                let slices = shared_values(
                    [chosen, rejected].map(|it| set.slice_values(it, reading.columns_to_slice())),
                );
                let (place, row_key) = (
                    (source.path.as_path().into(), 1),
                    RowKey { id, subset: None, language, slices },
                );
                let response = |answer: &Answer| {
                    let exchange = answer.to_exchange();
                    OwnedExchange {
                        reference: exchange.reference.filter(|_| shown.reference),
                        ..exchange
                    }
                };
                if let Some(case) = self.cases.enter(&source, place, row_key, &mut spool.seen)? {
                    let responses = [chosen, rejected].map(response).into();
                    self.add(case, Ok(Preference { responses, correct: 1 }), spool)?;
                }
            }
        }
        self.warnings.extend((left_out > 0).then(|| {
            format!("Labels that are ties, are blank or lack an answer are left out: {left_out}.")
        }));
        Ok(())
    }

    fn add(&mut self, case: usize, preference: ReadPreference, spool: &mut Spool) -> Result<()> {
        if let Ok(Preference { responses, correct }) = &preference {
            self.cases.several_wrong |= responses.len() > 2;
            self.has_references |= responses.iter().any(|one| one.reference.is_some());
            let scores = responses.iter().map(|one| one.answer.chars().count() as f64).collect();
            let prediction = Prediction::Scores { scores, correct: *correct };
            self.longest.set(case, Entry { prediction, cut_tokens: 0 });
        }
        serde_json::to_writer(&mut spool.texts, &(case, preference)).map_err(spool_failure)?;
        writeln!(spool.texts).map_err(spool_failure)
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
                let entered = match (
                    self.cases.enter(source, row.place(), row.row_key(reading)?, seen),
                    position,
                ) {
                    // Most of RewardBench 2's published score files repeat ten ids.
                    (Err(duplicate), Some(position)) if with_texts.is_none() => {
                        self.warnings
                            .push(format!("{duplicate}; entry {position} is kept without its id"));
                        let row_key = RowKey { id: None, ..row.row_key(reading)? };
                        self.cases.enter(source, row.place(), row_key, seen)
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
            source.for_each_row(reading, |row| match row.score_file_rows()? {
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
