//! A model that stays loaded.

use std::path::PathBuf;
use std::sync::Arc;

use super::queue::{Queue, Turn};
use super::rows::{Rows, Scored};
use super::unless_cancelled;
use crate::arena::settings::EVIDENCE;
use crate::cache::Cache;
use crate::cli::{Call, Caller, Keywords, OpenArgs, Wanted};
use crate::error::{Error, Result};
use crate::features::scorers::Role;
use crate::job::ModelSet;
use crate::load::Sources;
use crate::outcome::Outcome;
use crate::progress::Progress;
use crate::record::Exchange;
use crate::score::{
    self, CacheLocation, JudgeOptions, Nli, RewardOptions, Runtime, RuntimeOptions, Task,
};

/// Where a model runs and where it comes from. The defaults are those of the command line's flags.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// `auto`, `cpu`, `cuda`, `cuda:N`, `cuda:N,M,...` or `metal`.
    pub device: String,
    /// `auto`, `f32`, `bf16`, `f16` (GPUs only) or `int8` (the CPU only).
    pub dtype: String,
    /// The folder of the result cache, or `None` for no cache.
    pub cache: Option<PathBuf>,
    /// Never download.
    pub offline: bool,
    /// A folder that `dikast models pull` filled.
    pub models_dir: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        let cache = Cache::default_folder().ok();
        Self {
            device: "auto".into(),
            dtype: "auto".into(),
            cache,
            offline: false,
            models_dir: None,
        }
    }
}

/// A judge, reward, reranker or NLI model. Each method scores a whole list at once, which is much
/// faster than one item at a time, and gives an outcome for each item, in order. A task that the
/// model cannot do is an [`Error::Model`]. Calls from several threads take turns.
pub struct Model {
    pub(super) name: String,
    pub(super) runtime: Runtime,
    /// One as the judge, or the two of `evidence`.
    pub(super) models: ModelSet<Role>,
    pub(super) has_reference_model: bool,
    pub(super) queue: Arc<Queue<Scored>>,
    pub(super) rows: Rows,
}

impl Model {
    /// Finds, downloads and checks a model: a Hub id, a folder or a card's name. Its weights load
    /// when the cache first misses.
    pub fn open(name: &str, options: &Options) -> Result<Self> {
        let Options { device, dtype, cache, offline, models_dir } = options.clone();
        let sources = Sources { offline, models_dir, progress: None };
        let cache = cache.map_or(CacheLocation::None, CacheLocation::Folder);
        let options = RuntimeOptions { device, dtype, cache, sources, ..RuntimeOptions::default() };
        let wanted = Wanted::Model { name: name.into(), reference: None };
        Self::start(|caller| Ok((wanted, caller.follow(options))), &Call::default())
    }

    /// As [`open`](Self::open), with the flags of `dikast score` that choose and run a model, such as
    /// `model`, `adapter`, `reference_model`, `device` and `max_memory`. The model `evidence` takes
    /// `preset`, `nli_model` and `reranker_model`.
    pub fn open_with(mut keywords: Keywords, call: &Call) -> Result<Self> {
        let opened = Self::start(|caller| keywords.parse::<OpenArgs>()?.settings(caller), call);
        unless_cancelled(opened, call)
    }

    fn start(
        settings: impl FnOnce(&Caller) -> Result<(Wanted, RuntimeOptions)>,
        call: &Call,
    ) -> Result<Self> {
        let (queue, _turn) = Queue::new(call);
        let (wanted, options) = settings(&Caller::program(Arc::clone(&queue) as _))?;
        let models_at_once = if let Wanted::Model { reference: None, .. } = wanted { 1 } else { 2 };
        let (runtime, mut models) =
            (Runtime::new(RuntimeOptions { models_at_once, ..options })?, ModelSet::new());
        let (name, has_reference_model) = match wanted {
            Wanted::Model { name, reference } => {
                models.insert(Role::Judge, runtime.open_against(&name, reference.as_deref())?);
                (name, reference.is_some())
            }
            Wanted::Evidence { nli, reranker } => {
                models.insert(Role::Nli, runtime.open(&nli)?).check(Task::Nli)?;
                models.insert(Role::Reranker, runtime.open(&reranker)?).check(Task::Rerank)?;
                (EVIDENCE.into(), false)
            }
        };
        runtime.take_warnings().iter().for_each(|warning| call.warn(warning));
        Ok(Self { name, runtime, models, has_reference_model, queue, rows: Rows::default() })
    }

    /// Anything but `evidence`.
    pub(super) fn single(&self) -> Result<&score::Model> {
        let cause = "it gives only rewards and grades, for rows";
        let refusal = || Error::Model { model: self.name.clone(), cause: cause.into() };
        self.models.get(Role::Judge).ok_or_else(refusal)
    }

    fn turn(&self) -> Result<(&score::Model, Turn<Scored>)> {
        Ok((self.single()?, self.queue.alone(&Call::default())?))
    }

    /// For a query and two answers, the chance that the first is better, over both orders.
    pub fn judge(&self, items: &[(&str, &str, &str)]) -> Result<Vec<Outcome<f64>>> {
        let inputs =
            items.iter().map(|&(query, a, b)| [a, b].map(|answer| Exchange::new(query, answer)));
        let outcomes = self.turn()?.0.judge(&Vec::from_iter(inputs), &JudgeOptions::default())?;
        Ok(outcomes.into_iter().map(|outcome| outcome.map(|orders| orders.p_a())).collect())
    }

    /// For a prompt and a response, the reward.
    pub fn reward(&self, items: &[(&str, &str)]) -> Result<Vec<Outcome<f64>>> {
        let inputs = items.iter().map(|&(prompt, response)| Exchange::new(prompt, response));
        self.turn()?.0.reward(&Vec::from_iter(inputs), &RewardOptions::default())
    }

    /// For a query and a passage, the reranker's logit.
    pub fn rerank(&self, items: &[(&str, &str)]) -> Result<Vec<Outcome<f64>>> {
        self.turn()?.0.rerank(items)
    }

    /// For a premise and a hypothesis, the chances of entailment, neutrality and contradiction.
    /// A model of two labels is refused; use [`entailment`](Self::entailment).
    pub fn nli(&self, items: &[(&str, &str)]) -> Result<Vec<Outcome<[f64; 3]>>> {
        self.single()?.require_three_labels("call `entailment`")?;
        let all = |p: Nli| {
            [Some(p.entailment), p.neutral, p.contradiction].map(Option::unwrap_or_default)
        };
        Ok(self.turn()?.0.nli(items)?.into_iter().map(|outcome| outcome.map(all)).collect())
    }

    /// The chance of entailment alone, from an NLI model of two labels or three.
    pub fn entailment(&self, items: &[(&str, &str)]) -> Result<Vec<Outcome<f64>>> {
        Ok(self
            .turn()?
            .0
            .nli(items)?
            .into_iter()
            .map(|outcome| outcome.map(|p| p.entailment))
            .collect())
    }
}
