//! `tune lora` as a job: its settings, the starting weights, the held-out split and resuming.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::checkpoint::{self, History};
use super::dataset::{Dataset, Entry, Objective, TokenizedDataset};
use super::folder::{self, Role, TuneRun};
pub(crate) use super::training::Training;
use super::training::{failure, truth};
use super::{Files, check_rejects};
use crate::cache::KeyBuilder;
use crate::error::{Error, Result, listed};
use crate::input::ReadOptions;
use crate::job::{Context, Finished, Job, Setup};
use crate::media::Sampling;
use crate::nn::{Adapter, ModelSpec, Projection};
use crate::ops::describe;
use crate::score::{Model, Runtime, peft};
use crate::store::files::{bytes, json};
use crate::store::{Manifest, Output, Staging};
use crate::train::{self, AdamW, Parameters};

/// MIRAGE-Bench's limit on the tokens of one example.
pub(crate) const TRAINING_TOKENS: Option<NonZeroUsize> = NonZeroUsize::new(6144);

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub files: Files,
    pub hints: ReadOptions,
    pub model: String,
    /// An adapter to start from. It decides the ranks and targets.
    pub adapter: Option<String>,
    pub objective: Option<Objective>,
    #[serde(flatten)]
    pub hyperparameters: Hyperparameters,
    #[serde(flatten)]
    pub options: RunOptions,
}

/// All that decides the adapter, besides the model and the data.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hyperparameters {
    pub rank: usize,
    pub alpha: f64,
    /// Kinds of projection, such as `q_proj`. Empty for all.
    pub targets: Vec<String>,
    pub dropout: f64,
    pub learning_rate: f64,
    pub weight_decay: f64,
    /// The share of the steps over which the rate rises.
    pub warm_up: f64,
    pub batch_size: usize,
    pub epochs: usize,
    pub max_steps: Option<usize>,
    /// The share of the prompts or topics that is held out.
    pub validation: f64,
    pub template: Option<String>,
    pub sampling: Sampling,
    pub seed: u64,
}

/// What may change when a run is resumed.
#[derive(Serialize, Deserialize)]
pub(crate) struct RunOptions {
    pub pass_tokens: usize,
    pub recompute: bool,
    pub checkpoint_every: Option<usize>,
    pub stop_after: Option<usize>,
    pub max_unscored: f64,
}

#[derive(Clone, Serialize)]
pub(crate) struct Report {
    kind: &'static str,
    pub objective: Objective,
    pub rows: usize,
    pub validation_rows: usize,
    /// The prompts or topics that those rows belong to.
    pub validation_groups: usize,
    pub unscored: usize,
    pub parameters: usize,
    pub steps: usize,
    pub planned_steps: usize,
    pub finished: bool,
    #[serde(flatten)]
    pub history: History,
    /// Of each step since the run was started or resumed.
    pub step_seconds: Vec<f64>,
    pub warnings: Vec<String>,
}

fn fresh_adapter(spec: &ModelSpec, settings: &Hyperparameters) -> Result<Adapter> {
    let projections = spec.projections().map_err(failure)?;
    let named = |projection: &Projection, target: &String| {
        projection.kind() == target || projection.kind() == format!("{target}_proj")
    };
    if let Some(unknown) = settings
        .targets
        .iter()
        .find(|target| !projections.iter().any(|projection| named(projection, target)))
    {
        let known = listed(projections.iter().map(Projection::kind).collect::<BTreeSet<_>>());
        return Err(Error::Usage(format!(
            "--targets: the model has no `{unknown}`; it has {known}"
        )));
    }
    let wanted = |projection: &&Projection| {
        settings.targets.is_empty()
            || settings.targets.iter().any(|target| named(projection, target))
    };
    let chosen: Vec<_> = projections.iter().filter(wanted).collect();
    train::fresh_adapter(&chosen, settings.rank, settings.alpha, settings.seed).map_err(failure)
}

fn starting_parameters(
    runtime: &Runtime,
    model: &Model,
    rewards: bool,
    settings: &Hyperparameters,
    start: Option<&str>,
) -> Result<Parameters> {
    let spec = model.trainable()?;
    let refuse = |cause| Error::Model { model: start.unwrap_or(&model.info().name).into(), cause };
    let adapter = match start {
        Some(name) => peft::read(&runtime.adapter_folder(name)?).map_err(refuse)?.0,
        None => fresh_adapter(spec, settings)?,
    };
    Parameters::new(spec, &adapter, rewards).map_err(|cause| refuse(describe(&cause)))
}

/// The clusters that are held out: a `share` of them, but at least one and never all.
fn held_out_clusters(entries: &[Entry], share: f64) -> BTreeSet<u64> {
    let clusters: BTreeSet<u64> = entries.iter().map(|entry| entry.cluster).collect();
    let count = ((share * clusters.len() as f64).round() as usize).max(usize::from(share > 0.0));
    clusters.iter().copied().take(count.min(clusters.len() - 1)).collect()
}

fn fingerprint(
    model: &Model,
    settings: &Hyperparameters,
    entries: &[Entry],
    parameters: &Parameters,
) -> String {
    let key = KeyBuilder::default().bytes(&model.info().weights).bytes(&model.info().config);
    let key = key
        .bytes(serde_json::json!(settings).to_string())
        .words(parameters.numbers.iter().map(|x| x.to_bits()));
    let entry = |key: KeyBuilder, Entry { example, cluster, .. }: &Entry| {
        let key =
            key.bytes(cluster.to_le_bytes()).bytes(truth(example).unwrap_or(-1.0).to_le_bytes());
        example
            .requests
            .iter()
            .fold(key, |key, request| key.bytes(request.key(&KeyBuilder::default()).as_bytes()))
    };
    entries.iter().fold(key, entry).finish().to_string()
}

impl Job for Training {
    type Settings = Settings;
    /// With the warnings from reading it.
    type Data = (Settings, Dataset, Vec<String>);
    type Role = Role;
    type Kind = TuneRun;
    type Report = Report;

    fn read(mut settings: Settings, context: &Context) -> Result<(Self::Data, Manifest<TuneRun>)> {
        let (files, mut warnings) = (std::mem::take(&mut settings.files), Vec::new());
        let (reading, seed) = (&files.read_context(&settings.hints), settings.hyperparameters.seed);
        let dataset = Dataset::read(&files, settings.objective, seed, reading, &mut warnings)?;
        warnings.extend(context.finish_reading(reading)?);
        let manifest = folder::manifest(&files, &settings)?;
        Ok(((settings, dataset, warnings), manifest))
    }

    fn open(
        (settings, dataset, mut warnings): Self::Data,
        setup: &mut Setup<Self>,
    ) -> Result<Self> {
        let Setup { context, manifest, models, .. } = setup;
        let Settings { model, adapter, hyperparameters: settings, options, .. } = settings;
        let (runtime, objective) = (context.runtime()?, dataset.objective());
        let model = models.insert(Role::Base, runtime.open(&model)?);
        let rewards = objective == Objective::Reward;
        let parameters =
            starting_parameters(runtime, model, rewards, &settings, adapter.as_deref())?;
        let TokenizedDataset { entries, rejects, warnings: more } = dataset.tokenize(
            model,
            settings.template.as_deref(),
            settings.sampling,
            settings.seed,
        )?;
        let rejected = check_rejects(&rejects, entries.len(), options.max_unscored)?;
        warnings.extend([more, rejected, runtime.warnings()].concat());
        manifest.job.fingerprint = fingerprint(model, &settings, &entries, &parameters);

        let clusters = held_out_clusters(&entries, settings.validation);
        if clusters.is_empty() && settings.validation > 0.0 {
            warnings.push("All the rows have one prompt or topic, so none is held out.".into());
        }
        let (held_out, trained): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| clusters.contains(&entry.cluster));
        let labels: BTreeSet<_> =
            trained.iter().map(|entry| truth(&entry.example).map(f64::to_bits)).collect();
        if objective == Objective::Verify && labels.len() < 2 {
            return Err(Error::Usage("the claims to train on are all supported, or all unsupported; a verifier needs both".into()));
        }
        let starts: Vec<u64> = trained.iter().map(|entry| entry.start).collect();
        let mut batches =
            train::batches(&starts, settings.batch_size, settings.epochs, settings.seed);
        batches.truncate(settings.max_steps.unwrap_or(usize::MAX));

        let report = Report {
            kind: "lora",
            objective,
            rows: trained.len(),
            validation_rows: held_out.len(),
            validation_groups: clusters.len(),
            unscored: rejects.unscored,
            parameters: parameters.numbers.len(),
            steps: 0,
            planned_steps: batches.len(),
            finished: false,
            history: History::default(),
            step_seconds: Vec::new(),
            warnings,
        };
        let [examples, held_out] =
            [trained, held_out].map(|part| part.into_iter().map(|entry| entry.example).collect());
        let optimiser = AdamW::new(report.parameters);
        Ok(Self { report, settings, options, examples, held_out, batches, parameters, optimiser })
    }

    fn resume(
        &mut self,
        earlier: &Manifest<TuneRun>,
        output: &Output,
        _: &Setup<Self>,
    ) -> Result<()> {
        let checked = earlier.check_file(&output.path, checkpoint::FILE);
        if checked.is_err() && output.overwrite {
            return Ok(());
        }
        checked?;
        if let Some(saved) =
            checkpoint::read(&output.path, &earlier.job.fingerprint, self.report.parameters)?
        {
            (self.parameters.numbers, self.optimiser, self.report.history) = saved;
            self.report.steps = self.report.history.losses.len();
        }
        Ok(())
    }

    fn run(&mut self, setup: &Setup<Self>) -> Result<Finished<Report>> {
        setup.context.warn(&self.report.warnings);
        self.train(setup)?;
        let closing_note = (setup.folder.as_ref()).map(|folder| {
            format!("Use it with --adapter {0}, or as the model {0}", folder.path.display())
        });
        Ok(Finished { closing_note, ..Finished::ok(self.report.clone()) })
    }

    fn write(&self, report: &Report, setup: &Setup<Self>, files: &Staging) -> Result<()> {
        let (model, manifest) = (setup.models.require(Role::Base)?, &setup.manifest);
        let adapter = self.parameters.to_adapter().map_err(failure)?;
        let projections = model.trainable()?.projections().map_err(failure)?;
        let (name, commit) = folder::portable_name(model.info())?;
        let config = peft::config(&adapter, &projections, (&name, commit), self.settings.dropout);
        let weights = peft::weights(&adapter).map_err(|cause| Error::Run(cause.to_string()))?;
        checkpoint::write(
            files,
            &manifest.job.fingerprint,
            &self.parameters.numbers,
            &self.optimiser,
            &report.history,
        )?;
        files.write(peft::WEIGHT_FILES[0], bytes(weights))?;
        files.write(peft::CONFIG_FILE, json(config))?;
        folder::write_record(manifest, &self.settings, report, files)
    }
}
