//! Trains an adapter: the split, the steps, validation, checkpoints and resuming.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::checkpoint::{self, History, Validation};
use super::dataset::{Dataset, Entry, Objective, TokenizedDataset};
use super::folder::Folder;
use crate::cache::KeyBuilder;
use crate::error::listed;
use crate::error::{Error, Result};
use crate::media::Sampling;
use crate::nn::{Adapter, ModelSpec, Projection};
use crate::ops::describe;
use crate::ops::device::is_out_of_memory;
use crate::score::{Model, Runtime, peft};
use crate::stats::summary::mean;
use crate::stats::threshold::auc;
use crate::store::files::Staged;
use crate::train::{
    self, AdamW, Parameters, Schedule, Target, TrainOptions, Trainer, TrainingExample, mean_loss,
};

/// Between checkpoints, unless a number of steps is given.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(300);

/// All that decides the adapter, besides the model and the data.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Settings {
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

/// What may change from one sitting to the next.
pub(crate) struct Sitting {
    pub out: PathBuf,
    pub overwrite: bool,
    /// An adapter to start from. It decides the ranks and targets.
    pub start: Option<String>,
    pub pass_tokens: usize,
    pub recompute: bool,
    pub checkpoint_every: Option<usize>,
    pub stop_after: Option<usize>,
    pub max_unscored: f64,
}

#[derive(Serialize)]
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
    /// Of each step of this sitting.
    pub step_seconds: Vec<f64>,
    pub warnings: Vec<String>,
}

pub(crate) enum Event<'a> {
    Resumed(&'a Report),
    Stepped(&'a Report),
    Validated(&'a Validation),
}

/// A run for which everything has been checked. No weights have been loaded.
pub(crate) struct Training<'a> {
    pub report: Report,
    model: &'a Model,
    settings: Settings,
    sitting: Sitting,
    pub(super) examples: Vec<TrainingExample>,
    held_out: Vec<TrainingExample>,
    batches: Vec<Vec<usize>>,
    pub(super) parameters: Parameters,
    optimiser: AdamW,
    folder: Folder,
    cancellation: std::sync::Arc<crate::cancel::Cancellation>,
}

fn failure(cause: candle_core::Error) -> Error {
    let hint = if is_out_of_memory(&cause) {
        "; try --recompute, or fewer --pass-tokens or --max-tokens"
    } else {
        ""
    };
    Error::Run(format!("training failed: {}{hint}", describe(&cause)))
}

fn fresh_adapter(spec: &ModelSpec, settings: &Settings) -> Result<Adapter> {
    let projections = spec.projections().map_err(failure)?;
    let named = |own: &Projection, target: &String| {
        own.kind() == target || own.kind() == format!("{target}_proj")
    };
    if let Some(unknown) =
        settings.targets.iter().find(|target| !projections.iter().any(|own| named(own, target)))
    {
        let known = listed(projections.iter().map(Projection::kind).collect::<BTreeSet<_>>());
        return Err(Error::Usage(format!(
            "--targets: the model has no `{unknown}`; it has {known}"
        )));
    }
    let wanted = |own: &&Projection| {
        settings.targets.is_empty() || settings.targets.iter().any(|target| named(own, target))
    };
    let chosen: Vec<_> = projections.iter().filter(wanted).collect();
    train::fresh_adapter(&chosen, settings.rank, settings.alpha, settings.seed).map_err(failure)
}

fn starting_parameters(
    runtime: &Runtime,
    model: &Model,
    rewards: bool,
    settings: &Settings,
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

/// The lots that are held out: a `share` of them, but at least one and never all.
fn held_out_clusters(entries: &[Entry], share: f64) -> BTreeSet<u64> {
    let clusters: BTreeSet<u64> = entries.iter().map(|entry| entry.cluster).collect();
    let count = ((share * clusters.len() as f64).round() as usize).max(usize::from(share > 0.0));
    clusters.iter().copied().take(count.min(clusters.len() - 1)).collect()
}

fn fingerprint(
    model: &Model,
    settings: &Settings,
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
            .fold(key, |key, own| key.bytes(own.key(&KeyBuilder::default()).as_bytes()))
    };
    entries.iter().fold(key, entry).finish().to_string()
}

/// The probability that the first response, or yes, is right.
fn truth(example: &TrainingExample) -> Option<f64> {
    match example.target {
        Target::Write => None,
        Target::Prefer(first_wins) => Some(first_wins),
        Target::Answer { yes_is_right, .. } => Some(yes_is_right.into()),
    }
}

impl<'a> Training<'a> {
    pub fn prepare(
        dataset: Dataset,
        runtime: &Runtime,
        model: &'a Model,
        settings: Settings,
        sitting: Sitting,
    ) -> Result<Self> {
        let objective = dataset.objective();
        let mut parameters = starting_parameters(
            runtime,
            model,
            objective == Objective::Reward,
            &settings,
            sitting.start.as_deref(),
        )?;
        let TokenizedDataset { entries, rejects, mut warnings } = dataset.tokenize(
            model,
            settings.template.as_deref(),
            settings.sampling,
            settings.seed,
        )?;
        warnings.extend(rejects.settle(entries.len(), sitting.max_unscored)?);
        warnings.extend(runtime.warnings());
        let fingerprint = fingerprint(model, &settings, &entries, &parameters);

        let clusters = held_out_clusters(&entries, settings.validation);
        if clusters.is_empty() && settings.validation > 0.0 {
            warnings.push("All the rows have one prompt or topic, so none is held out.".into());
        }
        let (held_out, taught): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| clusters.contains(&entry.cluster));
        let labels: BTreeSet<_> =
            taught.iter().map(|entry| truth(&entry.example).map(f64::to_bits)).collect();
        if objective == Objective::Verify && labels.len() < 2 {
            return Err(Error::Usage("the claims to train on are all supported, or all unsupported; a verifier needs both".into()));
        }
        let starts: Vec<u64> = taught.iter().map(|entry| entry.start).collect();
        let mut batches =
            train::batches(&starts, settings.batch_size, settings.epochs, settings.seed);
        batches.truncate(settings.max_steps.unwrap_or(usize::MAX));

        let folder = Folder::claim(
            &sitting.out,
            fingerprint,
            model.info(),
            runtime.info(),
            sitting.overwrite,
        )?;
        let len = parameters.numbers.len();
        let (mut optimiser, mut history) = (AdamW::new(len), History::default());
        if !folder.holds_another()
            && let Some(saved) = checkpoint::read(&folder.path, &folder.fingerprint, len)?
        {
            (parameters.numbers, optimiser, history) = saved;
        }
        let report = Report {
            kind: "lora",
            objective,
            rows: taught.len(),
            validation_rows: held_out.len(),
            validation_groups: clusters.len(),
            unscored: rejects.count(),
            parameters: len,
            steps: history.losses.len(),
            planned_steps: batches.len(),
            finished: false,
            history,
            step_seconds: Vec::new(),
            warnings,
        };
        let [examples, held_out] =
            [taught, held_out].map(|own| own.into_iter().map(|entry| entry.example).collect());
        Ok(Self {
            report,
            model,
            settings,
            sitting,
            examples,
            held_out,
            batches,
            parameters,
            optimiser,
            folder,
            cancellation: runtime.cancellation(),
        })
    }

    pub(super) fn trainer(&self) -> Result<Box<dyn Trainer>> {
        let options = TrainOptions {
            pass_tokens: self.sitting.pass_tokens,
            recompute_above: if self.sitting.recompute { 0 } else { usize::MAX },
            dropout: self.settings.dropout,
            seed: self.settings.seed,
        };
        self.model.trainer(&self.parameters, options)
    }

    pub fn run(mut self, tell: &mut dyn FnMut(Event<'_>)) -> Result<Report> {
        let (trainer, planned, first) = (self.trainer()?, self.batches.len(), self.report.steps);
        let warm_up = (self.settings.warm_up * planned as f64).ceil() as usize;
        let schedule = Schedule { peak: self.settings.learning_rate, warm_up, steps: planned };
        let end = planned.min(first.saturating_add(self.sitting.stop_after.unwrap_or(usize::MAX)));
        let steps_an_epoch = self.examples.len().div_ceil(self.settings.batch_size);
        let mut saved = (first, Instant::now());
        match first {
            0 => self.validate(&*trainer, 0, tell)?,
            _ => tell(Event::Resumed(&self.report)),
        }
        // Ctrl-C or SIGTERM waits for the step, and for its checkpoint.
        let cancellation = self.cancellation.clone();
        let _guard = cancellation.guard();
        for step in (first..end).take_while(|&step| step == first || cancellation.check().is_ok()) {
            let started = Instant::now();
            let batch: Vec<_> = self.batches[step].iter().map(|&at| &self.examples[at]).collect();
            let (losses, gradient) =
                trainer.forward_backward(&self.parameters, &batch, step).map_err(failure)?;
            let loss = mean_loss(&losses);
            if !loss.is_finite() || !gradient.iter().all(|x| x.is_finite()) {
                return Err(self.diverged(saved.0));
            }
            let (rate, decay) = (schedule.rate(step), self.settings.weight_decay);
            self.optimiser.step(&mut self.parameters.numbers, &gradient, rate, decay);
            self.report.history.losses.push(loss);
            self.report.step_seconds.push(started.elapsed().as_secs_f64());
            self.report.steps = step + 1;
            tell(Event::Stepped(&self.report));

            if (step + 1).is_multiple_of(steps_an_epoch) || step + 1 == planned {
                self.validate(&*trainer, saved.0, tell)?;
            }
            let is_due = match self.sitting.checkpoint_every {
                Some(every) => (step + 1).is_multiple_of(every),
                None => saved.1.elapsed() >= CHECKPOINT_INTERVAL,
            };
            if is_due && step + 1 < end {
                self.save(&*trainer, saved.0)?;
                saved = (step + 1, Instant::now());
            }
        }
        self.report.finished = self.report.steps == planned;
        if let [before, .., after] = self.report.history.validation.as_slice()
            && after.loss >= before.loss
        {
            self.report.warnings.push("The loss on the held-out rows did not fall, so the adapter is no better on unseen data.".into());
        }
        self.save(&*trainer, saved.0)?;
        Ok(self.report)
    }

    fn diverged(&self, saved_step: usize) -> Error {
        let kept = match saved_step {
            0 => "No checkpoint had been saved".into(),
            step => format!(
                "{} keeps the checkpoint and the adapter of step {step}",
                self.folder.path.display()
            ),
        };
        Error::Run(format!(
            "after {} steps, the loss or its gradient is not a finite number. {kept}. Try a lower --learning-rate, in another folder",
            self.report.steps
        ))
    }

    fn validate(
        &mut self,
        trainer: &dyn Trainer,
        saved_step: usize,
        tell: &mut dyn FnMut(Event<'_>),
    ) -> Result<()> {
        if self.held_out.is_empty() {
            return Ok(());
        }
        let losses =
            trainer.evaluate(&self.parameters, &Vec::from_iter(&self.held_out)).map_err(failure)?;
        let loss = Some(mean_loss(&losses))
            .filter(|loss| loss.is_finite())
            .ok_or_else(|| self.diverged(saved_step))?;
        let calls = losses
            .iter()
            .zip(&self.held_out)
            .filter_map(|(loss, example)| Some((loss.log_odds?, truth(example)? > 0.5)));
        let calls: Vec<(f64, bool)> = calls.collect();
        let credit = |&(log_odds, first): &(f64, bool)| {
            if log_odds == 0.0 { 0.5 } else { f64::from((log_odds > 0.0) == first) }
        };
        let validation = Validation {
            step: self.report.steps,
            loss,
            accuracy: mean(calls.iter().map(credit)),
            auc: auc(&calls).filter(|_| self.report.objective == Objective::Verify),
        };
        tell(Event::Validated(&validation));
        self.report.history.validation.push(validation);
        Ok(())
    }

    /// Saves the weights, unless the step that made them has ruined them.
    fn save(&mut self, trainer: &dyn Trainer, saved_step: usize) -> Result<()> {
        let losses = trainer.evaluate(&self.parameters, &[&self.examples[0]]).map_err(failure)?;
        if !mean_loss(&losses).is_finite() || !self.parameters.numbers.iter().all(|x| x.is_finite())
        {
            return Err(self.diverged(saved_step));
        }
        let Self { folder, parameters, optimiser, report, settings, .. } = self;
        let adapter = parameters.to_adapter().map_err(failure)?;
        let projections = self.model.trainable()?.projections().map_err(failure)?;
        let (name, commit) = folder.model_name()?;
        let files = vec![
            checkpoint::stage(
                &folder.path,
                &folder.fingerprint,
                &parameters.numbers,
                optimiser,
                &report.history,
            )?,
            Staged::new(&folder.path.join(peft::WEIGHT_FILES[0]), |writer| {
                writer.write_all(&peft::weights(&adapter).map_err(std::io::Error::other)?)
            })?,
            Staged::json(
                &folder.path.join(peft::CONFIG_FILE),
                &peft::config(&adapter, &projections, (&name, commit), settings.dropout),
            )?,
        ];
        folder.save(files, serde_json::json!({"settings": settings, "results": report}))
    }
}
