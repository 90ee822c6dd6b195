//! Bradley-Terry on verdicts in memory.

use crate::error::{Error, Result};
use crate::input::verdicts_of;
use crate::job::MAX_UNSCORED;
use crate::progress::Step;
use crate::ranking::ratings::FitOptions;
use crate::ranking::{board, boards};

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
    let boards = boards::rank(
        &set,
        &[],
        &FitOptions::default(),
        Vec::new(),
        MAX_UNSCORED,
        &Step::default(),
    )?;
    let (systems, warnings) = (boards.overall.systems, boards.overall.caveats.warnings);
    let standing = |board::Standing { system, strength, low, high, group, .. }| Standing {
        system,
        strength,
        interval: Option::zip(low, high).map(Into::into),
        group,
    };
    Ok(Ranking { systems: systems.into_iter().map(standing).collect(), warnings })
}
