//! What a job gets from its caller: a runtime, somewhere to report progress, and cancellation.

use std::cell::OnceCell;

use serde::Serialize;

use crate::error::Result;
use crate::input::ReadContext;
use crate::ops::device::{DeviceConfig, DeviceId};
use crate::progress::{Step, Unit};
use crate::score::{LabelShare, Model, ModelInfo, Runtime, RuntimeInfo, RuntimeOptions, Work};

pub(crate) struct Context {
    pub options: RuntimeOptions,
    /// Started on first use, so that a job with no model opens no device and no cache.
    runtime: OnceCell<Runtime>,
}

/// What a job with one model reports of it.
#[derive(Serialize)]
pub(crate) struct ModelUsage {
    model: ModelInfo,
    runtime: RuntimeInfo,
    work: Work,
    model_seconds: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    label_shares: Vec<LabelShare>,
}

impl Context {
    pub fn new(options: RuntimeOptions) -> Self {
        Self { options, runtime: OnceCell::new() }
    }

    #[cfg(test)]
    pub fn on(runtime: Runtime) -> Self {
        Self { options: RuntimeOptions::default(), runtime: runtime.into() }
    }

    /// One whose runtime has other options.
    pub fn with(&self, change: impl FnOnce(&mut RuntimeOptions)) -> Self {
        let mut options = self.options.clone();
        change(&mut options);
        Self::new(options)
    }

    pub fn runtime(&self) -> Result<&Runtime> {
        match self.runtime.get() {
            Some(runtime) => Ok(runtime),
            None => Runtime::new(self.options.clone()).map(|new| self.runtime.get_or_init(|| new)),
        }
    }

    /// Whether models would run on a GPU. It starts nothing.
    pub fn on_gpu(&self) -> Result<bool> {
        let devices = DeviceConfig::parse(&self.options.device, &self.options.dtype)?;
        Ok(devices.iter().any(|device| device.id != DeviceId::Cpu))
    }

    pub fn work(&self) -> Work {
        self.runtime.get().map(Runtime::work).unwrap_or_default()
    }

    pub fn label_shares(&self) -> Vec<LabelShare> {
        self.runtime.get().map(Runtime::label_shares).unwrap_or_default()
    }

    /// Those of the models and their kernels.
    pub fn warnings(&self) -> Vec<String> {
        self.runtime.get().map(Runtime::warnings).unwrap_or_default()
    }

    pub fn usage(&self, model: &Model) -> Result<ModelUsage> {
        let runtime = self.runtime()?;
        Ok(ModelUsage {
            model: model.info().clone(),
            runtime: runtime.info(),
            work: runtime.work(),
            model_seconds: runtime.model_time().as_secs_f64(),
            label_shares: runtime.label_shares(),
        })
    }

    pub fn note(&self, text: &str) {
        self.options.sources.progress.iter().for_each(|progress| progress.note(text));
    }

    /// Starts a step, which is shown if it takes long.
    pub fn step(&self, label: &str, total: usize, unit: Unit) -> Step {
        Step::begin(self.options.sources.progress.as_ref(), label, total, unit)
    }

    /// Gives warnings before the long work, while the user can still stop it.
    pub fn warn(&self, warnings: &[String]) {
        if let Some(progress) = &self.options.sources.progress {
            warnings.iter().for_each(|warning| progress.warn(warning));
        }
    }

    /// Call it once every file is read. It says which layouts were found, and returns the warnings.
    pub fn finish_reading(&self, reading: &ReadContext) -> Result<Vec<String>> {
        let summary = reading.finish()?;
        summary.notes.iter().for_each(|note| self.note(note));
        Ok(summary.warnings)
    }
}
