//! The audit as a job: its settings, its steps and its report.

use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::benchmark::Benchmark;
use super::folder::{self, AuditRun};
use super::model::AuditedModel;
pub(crate) use super::model::ScoringOptions;
use super::preferences::PreferenceSet;
use super::rows::Rows;
use super::{Audit, GradingOptions};
use crate::caveat::Caveat;
use crate::error::{Error, Result};
use crate::input::{ReadContext, ReadOptions, Shown, language_code};
use crate::job::{Context, Finished, Job, ModelSet, Setup};
use crate::progress::Unit;
use crate::store::files::{joined, without};
use crate::store::shard::Shard;
use crate::store::{InputFile, Manifest, Provenance, Staging};

/// In a list with an entry for each model, for a model that has none.
pub(crate) const NONE: &str = "none";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Files {
    /// Files, folders, or a benchmark's name.
    pub preferences: Vec<PathBuf>,
    /// Verdicts, if the `preferences` are answers; and the files that are joined to those.
    pub labels: Vec<PathBuf>,
    pub queries: Vec<PathBuf>,
    pub passages: Vec<PathBuf>,
    pub scores: Vec<PathBuf>,
    /// Of the scores if there are any, and else of the preferences.
    pub other_translation: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub files: Files,
    pub models: Vec<String>,
    /// Empty, or one for each model.
    pub reference_models: Vec<String>,
    #[serde(flatten)]
    pub scoring: ScoringOptions,
    /// Empty for all.
    pub languages: Vec<String>,
    #[serde(default, skip_serializing_if = "ReadOptions::is_empty")]
    pub hints: ReadOptions,
    /// The fields by whose values there are also figures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<String>,
    /// Unset, it is recognised by the subsets.
    pub benchmark: Option<Benchmark>,
    pub method: GradingOptions,
    /// Keep the user's text out of the page.
    #[serde(default)]
    pub no_text: bool,
    pub max_unscored: f64,
}

pub(crate) struct AuditJob {
    settings: Settings,
    set: PreferenceSet,
    other_translation: Option<PreferenceSet>,
}

pub(crate) struct Report {
    pub audit: Audit,
    pub provenance: Provenance,
    /// None, unless a page is to be written.
    pub rows: Rows,
}

/// The best model's figures also stand at the top.
impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { audit, provenance, .. } = self;
        joined([json!(audit.models[0]), json!(audit), json!(provenance)]).serialize(serializer)
    }
}

impl Job for AuditJob {
    type Settings = Settings;
    type Data = Self;
    /// The model's place in the settings, from 1.
    type Role = usize;
    type Kind = AuditRun;
    type Report = Report;

    fn read(mut settings: Settings, context: &Context) -> Result<(Self, Manifest<AuditRun>)> {
        let files = std::mem::take(&mut settings.files);
        let Settings { models, scoring, benchmark, method, .. } = &settings;
        if let Some(again) = (1..models.len()).find(|&at| models[..at].contains(&models[at])) {
            return Err(Error::Usage(format!("--model {} is given twice", models[again])));
        }
        let languages = Vec::from_iter(settings.languages.iter().map(|code| language_code(code)));
        let reading =
            ReadContext::new(settings.hints.clone(), files.queries.clone(), files.passages.clone())
                .sliced_by(&settings.by);
        let fetch = |set: &str, file: &str| context.options.sources.dataset_file(set, file);
        let shown = Shown { rubric: true, reference: scoring.judge.shows_reference() };
        let read = |preferences, labels, scores| {
            PreferenceSet::read(
                [preferences, labels, scores],
                shown,
                &languages,
                *benchmark,
                &reading,
                &fetch,
            )
        };
        let other_translation = match (files.other_translation.as_slice(), files.scores.is_empty())
        {
            ([], _) => None,
            (other, true) => Some(read(other, &files.labels, &[])?),
            (other, false) => Some(read(&[], &[], other)?),
        };
        let mut set = read(&files.preferences, &files.labels, &files.scores)?;
        settings.by.iter().try_for_each(|field| reading.check_slices(field, &set.slices, "row"))?;
        set.warnings.extend(context.finish_reading(&reading)?);
        scoring.judge.check_references(set.has_references)?;

        let other = other_translation.as_ref().map_or(&[][..], |other| &other.files);
        let inputs = InputFile::all(&[
            ("rows", &set.files),
            ("other translation", other),
            ("labels", &files.labels),
            ("queries", &files.queries),
            ("passages", &files.passages),
        ])?;
        // A rubric may be private, so only the prompt's hash is recorded.
        let mut recorded = without(json!(settings), &["files", "models", "judge"]);
        recorded["prompt"] = json!(scoring.judge.fingerprint());
        let run = AuditRun {
            audited: models
                .iter()
                .chain(set.columns.iter().map(|column| &column.name))
                .cloned()
                .collect(),
            benchmark: set.benchmark,
            method: GradingOptions {
                unparsed: method.unparsed.or(Some(set.usual_unparsed())),
                ..*method
            },
        };
        Ok((Self { settings, set, other_translation }, Manifest::new(inputs, recorded, run)))
    }

    fn open(job: Self, Setup { context, models, .. }: &mut Setup<Self>) -> Result<Self> {
        let Settings { models: names, reference_models, scoring, .. } = &job.settings;
        for (at, name) in names.iter().enumerate() {
            let reference =
                reference_models.get(at).map(String::as_str).filter(|&name| name != NONE);
            models.insert(at + 1, context.runtime()?.open_against(name, reference)?);
        }
        if !names.is_empty() {
            scoring.check_used(&job.audited(models)?)?;
        }
        Ok(job)
    }

    fn run_shard(&mut self, shard: Shard, setup: &Setup<Self>) -> Result<()> {
        for (role, model) in (1..).zip(self.audited(&setup.models)?) {
            setup.models.keep_loaded(&[role]);
            [&self.set]
                .into_iter()
                .chain(&self.other_translation)
                .try_for_each(|set| model.run_shard(set, shard))?;
        }
        Ok(())
    }

    fn rehearse(&mut self, shard: Shard, setup: &Setup<Self>) -> Result<()> {
        self.run_shard(shard, setup)
    }

    fn shortcuts(&self) -> Vec<&'static str> {
        vec!["--languages CODE,...", "--shard I/N on several machines"]
    }

    fn run(&mut self, setup: &Setup<Self>) -> Result<Finished<Report>> {
        let Setup { context, manifest, models, .. } = setup;
        for ((role, model), name) in (1..).zip(self.audited(models)?).zip(&self.settings.models) {
            models.keep_loaded(&[role]);
            for set in [&mut self.set].into_iter().chain(&mut self.other_translation) {
                let rows = set.rows();
                model.fill(set, &|done| context.note(&format!("{name}: {done} of {rows} rows")))?;
            }
        }
        models.keep_loaded(&[]);
        let Settings { method, max_unscored, .. } = self.settings;
        let _step = context.step("working out the intervals", 0, Unit::Resamples);
        let mut audit =
            Audit::new(&self.set, self.other_translation.as_ref(), &self.settings.by, method);
        let excess = audit.excess(max_unscored);
        let of_job = excess.as_deref().map(Caveat::of_failed_run).into_iter();
        let of_job = of_job.chain(self.settings.hints.filter());
        audit.conclude(&self.set, self.other_translation.is_some(), of_job, max_unscored);
        audit.caveats.remark(context.warnings());
        let provenance = manifest.provenance(context.work(), context.label_shares());
        let rows =
            setup.folder.as_ref().map(|_| Rows::new(&self.set, &audit, !self.settings.no_text));
        let rows = rows.transpose()?.unwrap_or_default();
        Ok(Finished::new(Report { audit, provenance, rows }, excess, max_unscored))
    }

    fn write(&self, report: &Report, _: &Setup<Self>, files: &Staging) -> Result<()> {
        folder::write(&self.set, report, files)
    }
}

impl AuditJob {
    fn audited<'a>(&self, models: &'a ModelSet<usize>) -> Result<Vec<AuditedModel<'a>>> {
        let audited = |(_, model)| AuditedModel::new(model, &self.settings.scoring, &self.set);
        models.iter().map(audited).collect()
    }
}
