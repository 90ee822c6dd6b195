//! What a Rust program can call without the command line: one model, and Bradley-Terry.

use std::path::PathBuf;

use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::input::verdicts_of;
use crate::job::MAX_UNSCORED;
use crate::load::Sources;
use crate::outcome::Outcome;
use crate::progress::Step;
use crate::ranking::board;
use crate::ranking::ratings::FitOptions;
use crate::record::Exchange;
use crate::score::{
    self, CacheLocation, JudgeOptions, Nli, RewardOptions, Runtime, RuntimeOptions,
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
/// model cannot do is an [`Error::Model`].
pub struct Model(score::Model);

impl Model {
    /// Finds, downloads and checks a model: a Hub id, a folder or a card's name. Its weights load
    /// when the cache first misses.
    pub fn open(name: &str, options: &Options) -> Result<Self> {
        let Options { device, dtype, cache, offline, models_dir } = options.clone();
        let sources = Sources { offline, models_dir, progress: None };
        let cache = cache.map_or(CacheLocation::None, CacheLocation::Folder);
        Runtime::new(RuntimeOptions { device, dtype, cache, sources, ..RuntimeOptions::default() })?
            .open(name)
            .map(Self)
    }

    /// For a query and two answers, the chance that the first is better, over both orders.
    pub fn judge(&self, items: &[(&str, &str, &str)]) -> Result<Vec<Outcome<f64>>> {
        let inputs =
            items.iter().map(|&(query, a, b)| [a, b].map(|answer| Exchange::new(query, answer)));
        let outcomes = self.0.judge(&Vec::from_iter(inputs), &JudgeOptions::default())?;
        Ok(outcomes.into_iter().map(|outcome| outcome.map(|orders| orders.p_a())).collect())
    }

    /// For a prompt and a response, the reward.
    pub fn reward(&self, items: &[(&str, &str)]) -> Result<Vec<Outcome<f64>>> {
        let inputs = items.iter().map(|&(prompt, response)| Exchange::new(prompt, response));
        self.0.reward(&Vec::from_iter(inputs), &RewardOptions::default())
    }

    /// For a query and a passage, the reranker's logit.
    pub fn rerank(&self, items: &[(&str, &str)]) -> Result<Vec<Outcome<f64>>> {
        self.0.rerank(items)
    }

    /// For a premise and a hypothesis, the chances of entailment, neutrality and contradiction.
    /// A model of two labels is refused; use [`entailment`](Self::entailment).
    pub fn nli(&self, items: &[(&str, &str)]) -> Result<Vec<Outcome<[f64; 3]>>> {
        self.0.require_three_labels("call `entailment`")?;
        let all = |p: Nli| {
            [Some(p.entailment), p.neutral, p.contradiction].map(Option::unwrap_or_default)
        };
        Ok(self.0.nli(items)?.into_iter().map(|outcome| outcome.map(all)).collect())
    }

    /// The chance of entailment alone, from an NLI model of two labels or three.
    pub fn entailment(&self, items: &[(&str, &str)]) -> Result<Vec<Outcome<f64>>> {
        Ok(self.0.nli(items)?.into_iter().map(|outcome| outcome.map(|p| p.entailment)).collect())
    }
}

/// A comparison of two systems on one query.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Verdict<'a> {
    /// The intervals resample whole queries.
    pub query_id: &'a str,
    /// One system.
    pub model_a: &'a str,
    /// The other.
    pub model_b: &'a str,
    /// The chance that `model_a` is better: 1 for a win, 0.5 for a tie, 0 for a loss.
    pub p_a: f64,
}

/// One system's place in a [`Ranking`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Standing {
    /// Its name.
    pub system: String,
    /// In natural log-odds, with mean 0 among each group's well-measured systems.
    pub strength: f64,
    /// The 95% interval of the strength, where the data allow one.
    pub interval: Option<[f64; 2]>,
    /// From 1. Groups never met, and cannot be compared.
    pub group: usize,
}

/// What [`rank`] gives.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Ranking {
    /// Group by group, best first.
    pub systems: Vec<Standing>,
    /// What weakens the result.
    pub warnings: Vec<String>,
}

/// Fits Bradley-Terry strengths, as `dikast rank` does with its defaults.
///
/// ```
/// let verdicts = [("q1", 0.9), ("q2", 0.6), ("q3", 0.7)]
///     .map(|(query_id, p_a)| dikast::Verdict { query_id, model_a: "new", model_b: "old", p_a });
/// assert_eq!(dikast::rank(&verdicts)?.systems[0].system, "new");
/// # Ok::<(), dikast::Error>(())
/// ```
pub fn rank(verdicts: &[Verdict<'_>]) -> Result<Ranking> {
    let is_sound = |verdict: &Verdict| {
        verdict.model_a != verdict.model_b && (0.0..=1.0).contains(&verdict.p_a)
    };
    if let Some(at) = verdicts.iter().position(|verdict| !is_sound(verdict)) {
        return Err(Error::Usage(format!(
            "verdict {at} needs two different systems, and a `p_a` from 0 to 1"
        )));
    }
    let set = verdicts_of(
        verdicts
            .iter()
            .map(|verdict| (verdict.query_id, [verdict.model_a, verdict.model_b], verdict.p_a)),
    )?;
    let boards =
        board::rank(&set, &FitOptions::default(), Vec::new(), MAX_UNSCORED, &Step::default())?;
    let (systems, warnings) = (boards.overall.systems, boards.overall.caveats.warnings);
    let standing = |board::Standing { system, strength, low, high, group, .. }| Standing {
        system,
        strength,
        interval: Option::zip(low, high).map(Into::into),
        group,
    };
    Ok(Ranking { systems: systems.into_iter().map(standing).collect(), warnings })
}
