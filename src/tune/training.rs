//! The training loop of an adapter: steps, validation and checkpoints.

use std::time::{Duration, Instant};

use super::checkpoint::Validation;
use super::dataset::Objective;
use super::folder::Role;
use super::lora::{Hyperparameters, Report, RunOptions};
use crate::error::{Error, Result};
use crate::job::{Job, Setup};
use crate::ops::describe;
use crate::ops::device::is_out_of_memory;
use crate::progress::duration;
use crate::stats::summary::mean;
use crate::stats::threshold::auc;
use crate::store::Staging;
use crate::train::{
    AdamW, Parameters, Schedule, Target, TrainOptions, Trainer, TrainingExample, mean_loss,
};

/// Between checkpoints, unless a number of steps is given.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(300);
/// Faster steps do not each get a line of progress.
const NOTE_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Training {
    pub(super) report: Report,
    pub(super) settings: Hyperparameters,
    pub(super) options: RunOptions,
    pub(super) examples: Vec<TrainingExample>,
    pub(super) held_out: Vec<TrainingExample>,
    pub(super) batches: Vec<Vec<usize>>,
    pub(super) parameters: Parameters,
    pub(super) optimiser: AdamW,
}

pub(super) fn failure(cause: candle_core::Error) -> Error {
    let hint = "; try --recompute, or fewer --pass-tokens or --max-tokens";
    let hint = if is_out_of_memory(&cause) { hint } else { "" };
    Error::Run(format!("training failed: {}{hint}", describe(&cause)))
}

/// The probability that the first response, or yes, is right.
pub(super) fn truth(example: &TrainingExample) -> Option<f64> {
    match example.target {
        Target::Write => None,
        Target::Prefer(first_wins) => Some(first_wins),
        Target::Answer { yes_is_right, .. } => Some(yes_is_right.into()),
    }
}

impl Training {
    pub(super) fn trainer(&self, setup: &Setup<Self>) -> Result<Box<dyn Trainer>> {
        let options = TrainOptions {
            pass_tokens: self.options.pass_tokens,
            recompute_above: if self.options.recompute { 0 } else { usize::MAX },
            dropout: self.settings.dropout,
            seed: self.settings.seed,
        };
        setup.models.require(Role::Base)?.trainer(&self.parameters, options)
    }

    /// The last step is left for the driver to save.
    pub(super) fn train(&mut self, setup: &Setup<Self>) -> Result<()> {
        let (context, trainer) = (setup.context, &*self.trainer(setup)?);
        let (planned, first) = (self.batches.len(), self.report.steps);
        let warm_up = (self.settings.warm_up * planned as f64).ceil() as usize;
        let schedule = Schedule { peak: self.settings.learning_rate, warm_up, steps: planned };
        let end = planned.min(first.saturating_add(self.options.stop_after.unwrap_or(usize::MAX)));
        let steps_an_epoch = self.examples.len().div_ceil(self.settings.batch_size);
        let (mut saved_step, mut saved_at, mut noted_at) = (first, Instant::now(), None::<Instant>);
        match first {
            0 => self.validate(trainer, 0, setup)?,
            _ => context.note(&format!("Going on from the checkpoint of step {first}")),
        }
        // A cancellation waits for the step, and for its checkpoint.
        let _guard = context.options.cancellation.guard();
        for step in first..end {
            let started = Instant::now();
            let batch: Vec<_> = self.batches[step].iter().map(|&at| &self.examples[at]).collect();
            let (losses, gradient) =
                trainer.forward_backward(&self.parameters, &batch, step).map_err(failure)?;
            let (loss, done) = (mean_loss(&losses), step + 1);
            if !loss.is_finite() || !gradient.iter().all(|x| x.is_finite()) {
                return Err(self.diverged(saved_step, setup));
            }
            let (rate, decay) = (schedule.rate(step), self.settings.weight_decay);
            self.optimiser.step(&mut self.parameters.numbers, &gradient, rate, decay);
            self.report.history.losses.push(loss);
            self.report.step_seconds.push(started.elapsed().as_secs_f64());
            self.report.steps = done;
            if done == planned || noted_at.is_none_or(|at| at.elapsed() >= NOTE_INTERVAL) {
                noted_at = Some(Instant::now());
                let pace = self.report.step_seconds.iter().sum::<f64>() / (done - first) as f64;
                let left = duration(pace * (planned - done) as f64);
                context.note(&format!(
                    "Step {done} of {planned}: loss {loss:.4}, {pace:.1} s a step, {left} left"
                ));
            }

            if done.is_multiple_of(steps_an_epoch) || done == planned {
                self.validate(trainer, saved_step, setup)?;
            }
            let is_due = match self.options.checkpoint_every {
                Some(every) => done.is_multiple_of(every),
                None => saved_at.elapsed() >= CHECKPOINT_INTERVAL,
            };
            if context.options.cancellation.check().is_err() {
                break;
            } else if is_due && done < end {
                self.check_weights(trainer, saved_step, setup)?;
                self.save(setup)?;
                (saved_step, saved_at) = (done, Instant::now());
            }
        }
        self.report.finished = self.report.steps == planned;
        if let [before, .., after] = self.report.history.validation.as_slice()
            && after.loss >= before.loss
        {
            self.report.warnings.push("The loss on the held-out rows did not fall, so the adapter is no better on unseen data.".into());
        }
        self.check_weights(trainer, saved_step, setup)?;
        context
            .options
            .cancellation
            .check()
            .or_else(|cancelled| self.save(setup).and(Err(cancelled)))
    }

    fn save(&self, setup: &Setup<Self>) -> Result<()> {
        let write = |files: &Staging| self.write(&self.report, setup, files);
        setup.folder.iter().try_for_each(|folder| folder.save(&setup.manifest, write))
    }

    /// Weights that the last step has ruined must not be saved.
    fn check_weights(
        &self,
        trainer: &dyn Trainer,
        saved_step: usize,
        setup: &Setup<Self>,
    ) -> Result<()> {
        let losses = trainer.evaluate(&self.parameters, &[&self.examples[0]]).map_err(failure)?;
        let are_finite = self.parameters.numbers.iter().all(|x| x.is_finite());
        if are_finite && mean_loss(&losses).is_finite() {
            Ok(())
        } else {
            Err(self.diverged(saved_step, setup))
        }
    }

    fn diverged(&self, saved_step: usize, setup: &Setup<Self>) -> Error {
        let kept = match (saved_step, &setup.folder) {
            (step @ 1.., Some(folder)) => {
                format!(
                    "{} keeps the checkpoint and the adapter of step {step}",
                    folder.path.display()
                )
            }
            _ => "No checkpoint had been saved".into(),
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
        setup: &Setup<Self>,
    ) -> Result<()> {
        if self.held_out.is_empty() {
            return Ok(());
        }
        let losses =
            trainer.evaluate(&self.parameters, &Vec::from_iter(&self.held_out)).map_err(failure)?;
        let loss = mean_loss(&losses);
        if !loss.is_finite() {
            return Err(self.diverged(saved_step, setup));
        }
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
        setup.context.note(&validation.to_string());
        self.report.history.validation.push(validation);
        Ok(())
    }
}
