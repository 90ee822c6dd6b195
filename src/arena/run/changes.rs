//! What changed between two runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::manifest::ArenaManifest;
use super::{Run, VERDICTS, verdict_set};
use crate::error::Result;
use crate::ranking::board::Board;
use crate::ranking::ratings::{FitOptions, Rating, Ratings};
use crate::record::{Index, Verdict};
use crate::stats::summary::{Interval, median};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Changes {
    /// The earlier run's folder.
    pub run: String,
    /// The systems of this run, best first, and then those that have gone.
    pub systems: Vec<Change>,
    /// Differences in judge, models or settings, which can move ratings by themselves.
    pub conditions: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub system: String,
    pub rank_before: Option<usize>,
    pub rank_now: Option<usize>,
    /// The change in strength against the systems that both runs have, and its 95% interval.
    pub shift: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// Whether the two runs' intervals, so aligned, do not overlap.
    pub beyond_intervals: bool,
    pub answers_changed: bool,
}

impl Changes {
    /// `board`, `manifest` and `verdicts` are those of the later run.
    pub fn new(
        earlier: &Run,
        board: &Board,
        manifest: &ArenaManifest,
        index: &Index,
        verdicts: &[Verdict],
    ) -> Result<Self> {
        let before = &earlier.leaderboard.boards.overall;
        let answers_changed = |name: &str| {
            let hashes = earlier.manifest.job.systems.get(name).zip(manifest.job.systems.get(name));
            hashes.is_some_and(|(old, new)| old != new)
        };
        let old = verdict_set(&earlier.folder, VERDICTS, None)?;
        let runs = [(&old.index, &old.verdicts[..]), (index, verdicts)];
        let shifts = shifts(runs, &manifest.job.method, answers_changed);
        let change = |name: &String| {
            let (shift, beyond_intervals) = shifts.get(name).copied().unzip();
            Change {
                system: name.clone(),
                rank_before: before.standing(name).map(|old| old.rank),
                rank_now: board.standing(name).map(|now| now.rank),
                shift: shift.map(|shift| shift.value),
                low: shift.and_then(|shift| shift.low),
                high: shift.and_then(|shift| shift.high),
                beyond_intervals: beyond_intervals.unwrap_or(false),
                answers_changed: answers_changed(name),
            }
        };
        let gone = before.systems.iter().filter(|old| board.standing(&old.system).is_none());
        let systems = board.systems.iter().chain(gone).map(|s| change(&s.system)).collect();
        let conditions = conditions(&earlier.manifest, manifest);
        Ok(Self { run: earlier.folder.display().to_string(), systems, conditions })
    }
}

impl Run {
    pub fn changes_since(&self, earlier: &Self) -> Result<Changes> {
        let own = verdict_set(&self.folder, VERDICTS, None)?;
        let board = &self.leaderboard.boards.overall;
        Changes::new(earlier, board, &self.manifest, &own.index, &own.verdicts)
    }
}

/// Each system's change in strength, and whether its two intervals lie apart.
///
/// A system that only one run has would move the others, so its verdicts are left out. The runs are
/// fitted as one tournament in which each system plays twice, so that a query is drawn for both.
fn shifts(
    runs: [(&Index, &[Verdict]); 2],
    method: &FitOptions,
    answers_changed: impl Fn(&str) -> bool,
) -> BTreeMap<String, (Interval, bool)> {
    let [(old, _), (new, _)] = runs;
    let shared = Vec::from_iter(old.systems.iter().filter(|it| new.system(it).is_some()).cloned());
    let queries = BTreeSet::from_iter(old.queries.iter().chain(&new.queries).cloned());
    let both = Index { systems: [&shared[..]; 2].concat(), queries: Vec::from_iter(queries) };
    let mut verdicts = Vec::new();
    for (offset, (index, own)) in [0, shared.len()].into_iter().zip(runs) {
        let place =
            |system: usize| Some(offset + shared.binary_search(&index.systems[system]).ok()?);
        verdicts.extend(own.iter().filter_map(|verdict| {
            let query = both.queries.binary_search(&index.queries[verdict.query]).ok()?;
            Some(Verdict { query, a: place(verdict.a)?, b: place(verdict.b)?, ..*verdict })
        }));
    }
    verdicts.sort_by(Verdict::order);
    let ratings = Ratings::fit(&both, &verdicts, &[], &method.always_finite()).unwrap_or_default();
    let twice = |(at, name)| Some((name, [ratings.of(at)?, ratings.of(shared.len() + at)?]));
    let mut systems: Vec<(&String, [&Rating; 2])> =
        shared.iter().enumerate().filter_map(twice).collect();
    let largest = [0, 1].map(|run| systems.iter().map(|it| it.1[run].group).min());
    systems.retain(|(_, both)| both.map(|rating| Some(rating.group)) == largest);

    // Only differences are measured, so the zero is the usual change of the systems that stayed put.
    let is_steady = |(name, both): &&(&String, [&Rating; 2])| {
        !answers_changed(name) && both.iter().all(|rating| !rating.too_little_data)
    };
    let has_steady = systems.iter().any(|it| is_steady(&it));
    let steady = Vec::from_iter(systems.iter().filter(|it| !has_steady || is_steady(it)));
    let zero = |of: &dyn Fn(&Rating) -> f64| {
        median(steady.iter().map(|(_, [old, new])| of(new) - of(old))).unwrap_or(0.0)
    };
    let rounds = ratings.systems.first().map_or(0, |rating| rating.draws.len());
    let zeros = Vec::from_iter((0..rounds).map(|round| zero(&|rating| rating.draws[round])));
    let zero = zero(&|rating| rating.strength);
    let shift = |&(name, [old, new]): &(&String, [&Rating; 2])| {
        let draws = (0..rounds).map(|at| new.draws[at] - old.draws[at] - zeros[at]);
        let shift =
            Interval::from_draws(new.strength - old.strength - zero, &Vec::from_iter(draws));
        let [old, new] = [old, new].map(|it| Interval::from_draws(it.strength, &it.draws).ends());
        let apart =
            old.zip(new).is_some_and(|(old, new)| new.0 > old.1 + zero || new.1 < old.0 + zero);
        (name.clone(), (shift, apart))
    };
    systems.iter().map(shift).collect()
}

fn conditions(old: &ArenaManifest, new: &ArenaManifest) -> Vec<String> {
    let mut conditions = Vec::new();
    let mut note = |differs: bool, what: String| conditions.extend(differs.then_some(what));
    let (was, now) = (&old.dikast_version, &new.dikast_version);
    note(was != now, format!("dikast {was} is now {now}"));
    note(old.job.templates != new.job.templates, "a prompt or its options changed".into());
    note(old.runtime != new.runtime, "the device, precision or kernels changed".into());
    for role in old.models.keys().chain(new.models.keys()).collect::<BTreeSet<_>>() {
        note(old.models.get(role) != new.models.get(role), format!("the {role} model changed"));
    }
    let shown = |value: &Value| if value.is_null() { "unset".into() } else { value.to_string() };
    for (key, now) in new.settings.as_object().into_iter().flatten() {
        let was = &old.settings[key];
        note(was != now, format!("`{key}` was {} and is now {}", shown(was), shown(now)));
    }
    conditions
}
