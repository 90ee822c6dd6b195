//! A grading run's folder: writing it, and reading it back. `docs/grade.md` describes the files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Report;
use super::criteria::Criteria;
use super::results::Results;
use super::settings::Settings;
use crate::arena::run::details::Details;
use crate::arena::run::manifest::system_hashes;
use crate::arena::run::{DETAILS, EXAMPLES, TEXTS, required};
use crate::error::Result;
use crate::input::column;
use crate::record::{AnswerSet, Meta, Query};
use crate::stats::random::stable_hash;
use crate::store::files::{joined, json, json_lines, read_json, read_json_lines, without};
use crate::store::{Format, InputFile, MANIFEST, Manifest, REPORT, RunKind, Staging, locate};

const RESULTS: &str = "results.json";
const GRADES: &str = "grades.jsonl";
pub(crate) const MARKDOWN: &str = "grades.md";
pub(crate) const CSV: &str = "grades.csv";

/// The fields of a [`GradeRow`], which no criterion may be named after.
pub(super) const ROW_KEYS: [&str; 7] =
    ["query_id", "query_language", "query_hash", "standard_hashes", "system", "unscored", "meta"];

/// A line of `grades.jsonl`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct GradeRow {
    pub query_id: String,
    /// `language` is a criterion.
    pub query_language: String,
    /// Of the query's text, so that no gate pairs two queries which only share an id.
    pub query_hash: String,
    /// By criterion, of the reference, checklist or rubric that the answer was held to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    standard_hashes: BTreeMap<String, String>,
    pub system: String,
    /// Null where a criterion does not apply, or went unscored.
    #[serde(flatten)]
    pub grades: BTreeMap<String, Option<f64>>,
    /// The reason, by criterion.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    unscored: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Meta::is_empty")]
    meta: Meta,
}

impl GradeRow {
    pub fn query(&self) -> Query {
        Query { id: self.query_id.clone(), language: self.query_language.clone() }
    }

    pub fn grade(&self, criterion: &str) -> Option<f64> {
        *self.grades.get(criterion)?
    }

    /// Whether both were asked the same, and held to the same. The earliest folders cannot say the latter.
    pub fn pairs_with(&self, other: &Self, criterion: &str) -> bool {
        let [ours, theirs] = [self, other].map(|row| row.standard_hashes.get(criterion));
        self.query_hash == other.query_hash && ours.zip(theirs).is_none_or(|(a, b)| a == b)
    }

    /// The place of its answer in `set`.
    pub fn find_in(&self, set: &AnswerSet) -> Option<usize> {
        set.find_named(&self.query(), &self.system)
    }
}

pub(crate) type GradeManifest = Manifest<GradeRun>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GradeRun {
    /// A hash of each system's answers, with their queries and passages.
    pub systems: BTreeMap<String, String>,
    pub criteria: Criteria,
    /// A hash of the prompt of each criterion that a judge grades.
    pub templates: BTreeMap<String, String>,
}

impl RunKind for GradeRun {
    const FORMAT: Format = Format { name: "dikast-grades", migrations: &[] };
    // Only earlier folders have examples, whose text a new run must not leave behind.
    const DATA_FILES: &[&str] = &[RESULTS, GRADES, DETAILS, TEXTS, EXAMPLES];
    const REPORTS: &[&str] = &[REPORT, MARKDOWN, CSV];

    /// Criteria, labels and slices may be added, as long as every grade keeps its meaning.
    fn conflict(new: &GradeManifest, earlier: &GradeManifest) -> Option<String> {
        let has_changed =
            |name: &&String| new.job.criteria.get(*name) != earlier.job.criteria.get(*name);
        if let Some(name) = earlier.job.criteria.keys().find(has_changed) {
            return Some(format!("grades on `{name}`, which this run lacks or words otherwise"));
        }
        let [new, earlier] = [new, earlier].map(|manifest| {
            let mut kept = manifest.clone();
            kept.settings =
                without(kept.settings, &["only", "by", "probes", "seed", "models", "preset"]);
            kept.settings["judge"] = manifest.settings["models"]["judge"].clone();
            kept.inputs.retain(|input| input.role != "criteria");
            kept
        });
        new.conflict_with(&earlier)
    }

    fn shard_settings(manifest: &GradeManifest) -> Value {
        joined([manifest.settings.clone(), json!({"prompts": manifest.job.templates})])
    }
}

impl GradeRun {
    pub(super) fn manifest(
        settings: &Settings,
        set: &AnswerSet,
        criteria: &Criteria,
    ) -> Result<GradeManifest> {
        let files = &settings.files;
        let inputs = InputFile::all(&[
            ("answers", &files.answers),
            ("criteria", files.criteria.as_slice()),
            ("labels", &files.labels),
            ("queries", &files.queries),
            ("passages", &files.passages),
        ])?;
        let templates = Self::templates(criteria, settings.has_judge());
        let job = Self { systems: system_hashes(set), criteria: criteria.clone(), templates };
        Ok(Manifest::new(inputs, json!(settings), job))
    }

    /// As this release writes them.
    pub(super) fn templates(criteria: &Criteria, has_judge: bool) -> BTreeMap<String, String> {
        let judged = criteria.iter().filter(|_| has_judge);
        judged.filter_map(|(name, definition)| Some((name.clone(), definition.prompt()?))).collect()
    }
}

pub(super) fn write(report: &Report, files: &Staging) -> Result<()> {
    let details @ Details { set, measures, .. } = &report.details;
    let hash = |text: &str| format!("{:016x}", stable_hash(0, &[text]));
    let standards = report.manifest.job.criteria.iter().map(|(name, it)| (name, it.standards()));
    let standards = Vec::from_iter(standards.filter(|(_, columns)| !columns.is_empty()));
    let rows = set.answers.iter().enumerate().map(|(at, answer)| {
        let standard = |(name, columns): &(&String, Vec<&str>)| {
            let cells = Value::from_iter(columns.iter().map(|it| column(set, answer, it)));
            (name.to_string(), hash(&cells.to_string()))
        };
        let query = set.query_of(answer);
        GradeRow {
            query_id: query.id.clone(),
            query_language: query.language.clone(),
            query_hash: hash(&answer.question),
            standard_hashes: standards.iter().map(standard).collect(),
            system: set.index.systems[answer.system].clone(),
            grades: measures.iter().map(|(name, column)| (name.clone(), column[at])).collect(),
            unscored: details.unscored.get(&at).cloned().unwrap_or_default(),
            meta: if details.has_text { answer.meta.clone() } else { Meta::new() },
        }
    });
    files.write(RESULTS, json(&report.results))?;
    files.write(GRADES, json_lines(rows))?;
    details.write(|_| true, files)
}

/// A finished run, whose files are as they were saved.
pub(crate) struct Run {
    pub folder: PathBuf,
    pub manifest: GradeManifest,
    pub results: Results,
}

impl Run {
    /// Whether `grade` wrote the folder.
    pub fn is_in(folder: &Path) -> bool {
        let manifest = locate(folder, MANIFEST).and_then(|path| read_json::<Value>(&path).ok());
        manifest.is_some_and(|manifest| manifest["format"] == GradeRun::FORMAT.name)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let manifest = GradeManifest::open(folder)?;
        GradeRun::DATA_FILES.iter().try_for_each(|name| manifest.check_file(folder, name))?;
        let mut results: Results = read_json(&required(folder, RESULTS)?)?;
        // The earliest folders hold only warnings.
        results.caveats.add_silently(results.shown_caveats());
        Ok(Self { folder: folder.to_owned(), manifest, results })
    }

    /// In the order of their queries.
    pub(super) fn rows(&self) -> Result<Vec<GradeRow>> {
        read_json_lines(&required(&self.folder, GRADES)?)
    }

    /// Its measures are the grades.
    pub fn details(&self, with_text: bool) -> Result<Details> {
        let row = |row: GradeRow| (row.query(), row.system, row.grades, row.unscored);
        Details::read(&self.folder, self.rows()?.into_iter().map(row).collect(), with_text)
    }
}
