//! Where models run and where they come from.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::share::{LabelShare, ShareTally};
use super::{Model, Transcriber};
use crate::cache::{Cache, KeyBuilder};
use crate::cancel::Cancellation;
use crate::engine::{Cost, Session, Work};
use crate::error::{Error, Result};
use crate::load::{self, Opened, Sources};
use crate::ops::device::{DeviceConfig, fallback_warning};
use crate::progress::{Step, Unit};

/// Where the result cache is.
#[derive(Clone, PartialEq)]
pub(crate) enum CacheLocation {
    None,
    /// In the user's home folder.
    Default,
    /// It ends with the process.
    Temporary,
    Folder(PathBuf),
}

#[derive(Clone)]
pub(crate) struct RuntimeOptions {
    pub device: String,
    pub dtype: String,
    pub cache: CacheLocation,
    pub sources: Sources,
    /// Lowers every model's limit on the tokens of one input.
    pub max_tokens: Option<usize>,
    /// The most bytes of each device that weights and batches may take.
    pub max_memory: Option<u64>,
    /// The models that share that memory. With 1, each is unloaded to make room for the next.
    pub models_at_once: u64,
    /// What the cache lacks is only counted in [`Work`], and comes back unscored.
    pub dry_run: bool,
    pub cancellation: Arc<Cancellation>,
}

impl Default for RuntimeOptions {
    /// On the CPU, with no cache.
    fn default() -> Self {
        Self {
            device: "cpu".into(),
            dtype: "auto".into(),
            cache: CacheLocation::None,
            sources: Sources::default(),
            max_tokens: None,
            max_memory: None,
            models_at_once: 1,
            dry_run: false,
            cancellation: Arc::default(),
        }
    }
}

/// What a run records of its hardware and kernels.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RuntimeInfo {
    pub device: String,
    pub dtype: String,
    pub backend: String,
    pub numerics_version: u32,
}

/// Opens models that share devices, a cache and a count of work.
pub(crate) struct Runtime {
    session: Arc<Session>,
    shares: Arc<ShareTally>,
    sources: Sources,
    max_tokens: Option<usize>,
    max_memory: Option<u64>,
}

impl Runtime {
    pub fn new(options: RuntimeOptions) -> Result<Self> {
        if let Some(warning) = fallback_warning(&options.device) {
            options.sources.progress.iter().for_each(|progress| progress.warn(&warning));
        }
        Self::on(DeviceConfig::parse(&options.device, &options.dtype)?, options)
    }

    /// On `devices`, whatever device the options name.
    pub fn on(devices: Vec<DeviceConfig>, options: RuntimeOptions) -> Result<Self> {
        let RuntimeOptions {
            cache, sources, max_tokens, max_memory, dry_run, cancellation, ..
        } = options;
        let cache = match cache {
            CacheLocation::None => None,
            CacheLocation::Default => Some(Cache::open(&Cache::default_folder()?)?),
            CacheLocation::Temporary => Some(Cache::temporary()?),
            CacheLocation::Folder(folder) => Some(Cache::open(&folder)?),
        };
        let mut session = Session::new(devices, cache, sources.progress.clone())?;
        (session.dry_run, session.cancellation) = (dry_run, cancellation);
        session.share_memory(max_memory, options.models_at_once);
        Ok(Self {
            session: Arc::new(session),
            shares: Arc::default(),
            sources,
            max_tokens,
            max_memory,
        })
    }

    /// Finds, downloads and checks a model. Its weights load when the cache first misses.
    pub fn open(&self, model: &str) -> Result<Model> {
        self.open_against(model, None)
    }

    /// As [`open`](Self::open), with `reference` replacing the card's reference model.
    pub fn open_against(&self, model: &str, reference: Option<&str>) -> Result<Model> {
        let alone = |name| self.start(self.find(name)?);
        let model = alone(model)?;
        match reference.map(str::to_owned).or_else(|| model.card.reference_model.clone()) {
            Some(reference) => model.with_reference(alone(&reference)?),
            None => Ok(model),
        }
    }

    /// The model called `name` with the adapter that its decision files call for, if they do.
    pub fn open_to_decide(&self, name: &str, plain: &Model) -> Result<Option<Model>> {
        let open = |adapter: PathBuf| self.open(&load::stacked(name, &adapter.to_string_lossy()));
        plain.decision_adapter()?.map(open).transpose()
    }

    /// A model that ends after its first `layers` layers, for reading their hidden states.
    pub fn open_to_layer(&self, model: &str, layers: usize) -> Result<Model> {
        let mut opened = self.find(model)?;
        let all = opened.spec.depth;
        if !(1..=all).contains(&layers) {
            let cause = format!("it has layers 1 to {all}, and no layer {layers}");
            return Err(Error::Model { model: model.to_owned(), cause });
        }
        opened.spec.depth = layers;
        opened.content =
            KeyBuilder::default().bytes(opened.content.as_bytes()).words([layers as u32]).finish();
        self.start(opened)
    }

    /// Finds, downloads and checks a Whisper model.
    pub fn open_transcriber(&self, model: &str) -> Result<Transcriber> {
        let opened = load::open_whisper(model, &self.sources, self.session.cache.as_ref())?;
        Ok(Transcriber::new(opened, Arc::clone(&self.session)))
    }

    /// The folder of an adapter, which may have to be downloaded.
    pub fn adapter_folder(&self, name: &str) -> Result<PathBuf> {
        self.sources.tuning_folder(name).map_err(|cause| Error::Model { model: name.into(), cause })
    }

    fn find(&self, model: &str) -> Result<Opened> {
        let mut opened = load::open(model, &self.sources, self.session.cache.as_ref())?;
        opened.info.context = opened.info.context.min(self.max_tokens.unwrap_or(usize::MAX));
        Ok(opened)
    }

    fn start(&self, opened: Opened) -> Result<Model> {
        let model = Model::new(opened, Arc::clone(&self.session), Arc::clone(&self.shares));
        model.map_err(|error| match (error, self.max_memory) {
            (Error::Model { model, cause }, Some(cap)) => {
                let cause = format!("{cause}; --max-memory allows {} GB", cap as f64 / 1e9);
                Error::Model { model, cause }
            }
            (error, _) => error,
        })
    }

    pub fn cache(&self) -> Option<&Cache> {
        self.session.cache.as_ref()
    }

    pub fn on_gpu(&self) -> bool {
        self.session.on_gpu()
    }

    pub fn info(&self) -> RuntimeInfo {
        let devices = &self.session.devices;
        RuntimeInfo {
            device: devices
                .iter()
                .map(|device| device.id.to_string())
                .collect::<Vec<_>>()
                .join(","),
            dtype: devices[0].dtype_name().to_owned(),
            backend: self.session.backend.clone(),
            numerics_version: self.session.numerics_version(),
        }
    }

    pub fn work(&self) -> Work {
        *self.session.work()
    }

    /// The time spent running batches, without tokenising or loading.
    pub fn model_time(&self) -> Duration {
        *self.session.model_time()
    }

    /// Works through a stage that is too large to ask at once. The progress display names each
    /// part, since its time left is for that part alone.
    pub fn in_parts<T>(&self, parts: Vec<T>, mut work: impl FnMut(T) -> Result<()>) -> Result<()> {
        let count = parts.len();
        let step = (count > 1).then(|| {
            Step::begin(self.session.progress.as_ref(), "running the model", count, Unit::Parts)
        });
        let done = (1..).zip(parts).try_for_each(|(number, part)| {
            *self.session.part() = (number, count);
            work(part).map(|()| step.iter().for_each(|step| step.advance(1)))
        });
        *self.session.part() = (0, 0);
        done
    }

    /// What `work` would ask of the models, beyond the cache. Nothing is computed or counted. Call it
    /// before the real work, which also reports whatever fault `work` meets.
    pub fn rehearse(&self, work: impl FnOnce() -> Result<()>) -> Cost {
        self.session.forecast().rehearsed = Some(Cost::default());
        drop(work());
        self.shares.clear();
        self.session.forecast().rehearsed.take().unwrap_or_default()
    }

    /// Sets what the user hears when the first model starts: the cost of the `run`, and its `shortcuts`.
    pub fn expect(&self, run: Cost, shortcuts: Vec<&'static str>) {
        let mut forecast = self.session.forecast();
        (forecast.run, forecast.shortcuts) = (run, shortcuts);
    }

    /// For each model and task that has read labels so far.
    pub fn label_shares(&self) -> Vec<LabelShare> {
        self.shares.means()
    }

    /// Those since the last time, without any of label shares.
    pub fn take_warnings(&self) -> Vec<String> {
        self.session.take_warnings()
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.session.warnings();
        warnings.extend(self.label_shares().iter().filter_map(LabelShare::warning));
        warnings
    }
}
