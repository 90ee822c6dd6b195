//! What changed between two runs.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Run;
use super::manifest::ArenaManifest;
use crate::ranking::board::{Board, Standing};
use crate::stats::summary::mean;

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
    /// The change in strength, relative to the systems that both runs have.
    pub shift: Option<f64>,
    /// Whether the two runs' intervals, so aligned, do not overlap.
    pub beyond_intervals: bool,
    pub answers_changed: bool,
}

impl Changes {
    pub fn new(earlier: &Run, board: &Board, manifest: &ArenaManifest) -> Self {
        let before = &earlier.leaderboard.boards.overall;
        let comparable = |now: &Standing| {
            before.standing(&now.system).filter(|old| old.group == 1 && now.group == 1)
        };
        // Strengths have mean 0, so adding a strong system lowers all the others.
        let offset = mean(
            board.systems.iter().filter_map(|now| Some(now.strength - comparable(now)?.strength)),
        )
        .unwrap_or(0.0);
        let change = |name: &String| {
            let hashes = earlier.manifest.job.systems.get(name).zip(manifest.job.systems.get(name));
            let now = board.standing(name);
            let both = now.and_then(|now| Some((comparable(now)?, now)));
            let apart = |(old, now): (&Standing, &Standing)| {
                Some(now.low? > old.high? + offset || now.high? < old.low? + offset)
            };
            Change {
                system: name.clone(),
                rank_before: before.standing(name).map(|old| old.rank),
                rank_now: now.map(|now| now.rank),
                shift: both.map(|(old, now)| now.strength - old.strength - offset),
                beyond_intervals: both.and_then(apart).unwrap_or(false),
                answers_changed: hashes.is_some_and(|(old, new)| old != new),
            }
        };
        let gone = before.systems.iter().filter(|old| board.standing(&old.system).is_none());
        let systems = board.systems.iter().chain(gone).map(|s| change(&s.system)).collect();
        let conditions = conditions(&earlier.manifest, manifest);
        Self { run: earlier.folder.display().to_string(), systems, conditions }
    }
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
