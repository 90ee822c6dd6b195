//! What all the models of a run share: devices, the cache, progress and the count of work.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::forecast::Forecast;
use crate::cache::{Cache, Key, KeyBuilder};
use crate::cancel::Cancellation;
use crate::error::{Error, Result};
use crate::ops::device::{DeviceConfig, DeviceId, stated_free_memory};
use crate::progress::Progress;

/// Raised whenever a change to the kernels or the networks can change a result's bits, so that
/// older cached results are no longer mixed with new ones. Each kind of device has its own, so that a
/// new GPU kernel does not empty the caches of those who work on a CPU.
const CPU_NUMERICS_VERSION: u32 = 1;
const GPU_NUMERICS_VERSION: u32 = 2;

/// Running totals of model work. A request is one pass over one prompt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Work {
    /// Requests that a model ran.
    pub computed: u64,
    /// Requests that the cache answered.
    pub cached: u64,
    /// Tokens that went through a model; a shared prefix counts once.
    pub tokens: u64,
    /// Requests that a dry run left undone.
    #[serde(skip)]
    pub remaining: u64,
    /// Their tokens, with generation counted up to its limit.
    #[serde(skip)]
    pub remaining_tokens: u64,
}

pub(crate) struct Session {
    pub devices: Vec<DeviceConfig>,
    /// The name of the kernels in use, the same on every device.
    pub backend: String,
    pub cache: Option<Cache>,
    pub progress: Option<Arc<dyn Progress>>,
    /// What each device had free at the start.
    pub(super) free_memory: Vec<Option<u64>>,
    /// Its models have room side by side, so none is unloaded for another.
    pub keeps_weights: bool,
    /// What the cache lacks is only counted in [`Work`], and comes back unscored.
    pub dry_run: bool,
    pub cancellation: Arc<Cancellation>,
    /// Which part of a long stage is running, and how many it has.
    part: Mutex<(usize, usize)>,
    forecast: Mutex<Forecast>,
    work: Mutex<Work>,
    model_time: Mutex<Duration>,
    warnings: Mutex<Vec<String>>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    /// Opens each device once, so that one that is absent is refused before any work.
    pub fn new(
        devices: Vec<DeviceConfig>,
        cache: Option<Cache>,
        progress: Option<Arc<dyn Progress>>,
    ) -> Result<Self> {
        let backends = devices.iter().map(|device| device.open()).collect::<Result<Vec<_>>>()?;
        let backend = backends[0].name();
        let alike = backends.iter().all(|other| other.name() == backend);
        if !alike || devices.iter().any(|device| device.dtype != devices[0].dtype) {
            return Err(Error::Usage("these devices need different kernels, so their scores would differ; use devices of one kind".into()));
        }
        let stated = stated_free_memory()?;
        Ok(Self {
            free_memory: backends.iter().map(|backend| stated.or(backend.free_memory())).collect(),
            warnings: Mutex::new(backends.iter().flat_map(|backend| backend.warnings()).collect()),
            keeps_weights: false,
            dry_run: false,
            cancellation: Arc::default(),
            part: Mutex::default(),
            forecast: Mutex::default(),
            work: Mutex::default(),
            model_time: Mutex::default(),
            devices,
            backend,
            cache,
            progress,
        })
    }

    /// Plans for at most `cap` bytes of each device, in equal parts for so many `models` at once.
    pub fn share_memory(&mut self, cap: Option<u64>, models: u64) {
        for free in &mut self.free_memory {
            *free = free.iter().chain(&cap).min().map(|bytes| bytes / models);
        }
        self.keeps_weights = models > 1;
    }

    pub fn numerics_version(&self) -> u32 {
        match self.devices[0].id {
            DeviceId::Cpu => CPU_NUMERICS_VERSION,
            _ => GPU_NUMERICS_VERSION,
        }
    }

    /// Everything but the request that decides a reply of the model whose hash is `content`.
    /// Stored caches depend on these fields and their order.
    pub(super) fn identity(&self, content: Key) -> KeyBuilder {
        let identity =
            KeyBuilder::default().words([self.numerics_version()]).bytes(content.as_bytes());
        identity.bytes(&self.backend).bytes(self.devices[0].dtype_name())
    }

    pub fn on_gpu(&self) -> bool {
        self.devices[0].id != DeviceId::Cpu
    }

    pub fn part(&self) -> MutexGuard<'_, (usize, usize)> {
        lock(&self.part)
    }

    pub fn forecast(&self) -> MutexGuard<'_, Forecast> {
        lock(&self.forecast)
    }

    pub fn work(&self) -> MutexGuard<'_, Work> {
        lock(&self.work)
    }

    /// The time spent running batches, without tokenising or loading.
    pub fn model_time(&self) -> MutexGuard<'_, Duration> {
        lock(&self.model_time)
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    /// Notes a warning, once however often it comes.
    pub fn warn(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn show(&self, update: impl FnOnce(&dyn Progress)) {
        self.progress.as_deref().map(update);
    }
}
