//! The tables that only an arena run has.

use std::collections::BTreeMap;

use super::format::{NONE, decimal, percent, range, short_hash, signed, timestamp, with_range};
use super::tables::{Table, input_file, model_work};
use crate::arena::diagnostics::{JudgeDiagnostics, JudgeStats, Rate};
use crate::arena::leaderboard::Leaderboard;
use crate::arena::plan::Plan;
use crate::arena::probes::Probe;
use crate::arena::run::changes::{Change, Changes};
use crate::arena::run::manifest::ArenaManifest;
use crate::arena::style::StyleControl;
use crate::features::failures::FailureCount;
use crate::progress::duration;
use crate::ranking::board::{Board, Standing};
use crate::surrogate::paper::PaperTest;

/// Each measure's name, and its value where it has one.
fn measures(stats: &JudgeStats) -> Vec<(&'static str, Option<String>)> {
    let rate = |rate: Option<Rate>| {
        rate.map(|rate| format!("{} of {}", percent(Some(rate.share)), rate.count))
    };
    let probe = |probe| rate(stats.probes.get(&probe).copied());
    let tested = stats.all_probes.or(stats.agreement).is_some();
    vec![
        ("Near chance", tested.then(|| if stats.near_chance { "YES" } else { "no" }.to_owned())),
        ("Rejects another query's answer", probe(Probe::OffTopic)),
        ("Rejects changed numbers or names", probe(Probe::ChangedFacts)),
        ("Rejects an answer cut short", probe(Probe::CutShort)),
        ("Rejects padding", probe(Probe::Padded)),
        ("Agrees with human labels", rate(stats.agreement)),
        ("\"Longest wins\" agrees with them", rate(stats.longest_agreement)),
        ("Flips when the order is swapped", rate(stats.order_flips)),
        ("Prefers the answer shown first", rate(stats.first_wins)),
        ("Prefers the longer answer", rate(stats.longer_wins)),
        ("Log-odds for twice the length", stats.length_slope.map(with_range)),
        ("Calls a tie", rate(stats.ties)),
    ]
}

pub(super) fn judge_overall(card: &JudgeDiagnostics) -> Table {
    let rows = measures(&card.overall)
        .into_iter()
        .filter_map(|(name, value)| Some([name.to_owned(), value?]));
    Table::new([&format!("The judge: {}", card.name), ""], rows)
}

/// One row a language, since there may be many.
pub(super) fn judge_by_language(card: &JudgeDiagnostics) -> Table {
    let overall = measures(&card.overall);
    let row = |(code, stats): (&String, &JudgeStats)| {
        let cells =
            measures(stats).into_iter().zip(&overall).filter(|(_, (_, overall))| overall.is_some());
        std::iter::once(code.clone())
            .chain(cells.map(|((_, value), _)| value.unwrap_or(NONE.into())))
            .collect()
    };
    let names = overall.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| *name);
    Table {
        header: ["Language"].into_iter().chain(names).map(str::to_owned).collect(),
        rows: card.languages.iter().map(row).collect(),
    }
}

/// Another board of the same systems, beside the main one.
pub(super) fn beside(title: &str, standings: &[Standing], main: &Board) -> Table {
    let row = |s: &Standing| {
        let judged = main
            .standing(&s.system)
            .map_or(NONE.into(), |main| format!("{} ({})", main.rank, signed(main.strength)));
        let rank = if s.group > 1 {
            format!("{} in group {}", s.rank, s.group)
        } else {
            s.rank.to_string()
        };
        [rank, s.system.clone(), signed(s.strength), range(s.low, s.high), judged]
    };
    Table::new(
        ["Rank", "System", title, "95% interval", "On the main board"],
        standings.iter().map(row),
    )
}

pub(super) fn style_summary(control: &StyleControl, main: &Board) -> String {
    let worth = |name, term: Option<_>| {
        term.map(|term| format!("Twice the {name} is worth {} in log-odds. ", with_range(term)))
    };
    let moved = control
        .systems
        .iter()
        .filter(|s| main.standing(&s.system).is_some_and(|main| main.rank != s.rank))
        .count();
    let terms: String = [worth("length", control.length), worth("Markdown", control.markdown)]
        .into_iter()
        .flatten()
        .collect();
    let leader = control.systems.first().map_or("", |standing| &standing.system);
    format!("{terms}With style held equal, {leader} leads and {moved} systems change rank.")
}

pub(super) fn changes(changes: &Changes) -> Table {
    let rank = |rank: Option<usize>| rank.map_or(NONE.into(), |rank| rank.to_string());
    let row = |c: &Change| {
        let notes = [
            (c.rank_before.is_none(), "new"),
            (c.rank_now.is_none(), "gone"),
            (c.answers_changed, "answers changed"),
            (c.beyond_intervals, "moved beyond its intervals"),
        ];
        let notes: Vec<_> =
            notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| *note).collect();
        [
            c.system.clone(),
            rank(c.rank_before),
            rank(c.rank_now),
            c.shift.map_or(NONE.into(), signed),
            notes.join(", "),
        ]
    };
    Table::new(
        ["System", "Rank before", "Rank now", "Change in strength", "Notes"],
        changes.systems.iter().map(row),
    )
}

pub(super) fn incidents(leaderboard: &Leaderboard) -> Table {
    let row = |incident: &FailureCount| {
        let what = match &incident.reason {
            Some(reason) => format!("unscored: {reason}"),
            None => format!("cut by {} tokens in all", incident.tokens.unwrap_or(0)),
        };
        [
            incident.stage.clone(),
            incident.system.clone(),
            incident.language.clone(),
            incident.items.to_string(),
            what,
        ]
    };
    Table::new(
        ["Stage", "System", "Language", "Items", "What happened"],
        leaderboard.failures.iter().chain(&leaderboard.cuts).map(row),
    )
}

pub(super) fn paper(tests: &BTreeMap<String, PaperTest>) -> Table {
    let row = |(code, test): (&String, &PaperTest)| {
        let r2 = test.r2_held_out.map_or(NONE.into(), with_range);
        [
            code.clone(),
            test.queries.to_string(),
            r2,
            decimal(test.tau_held_out),
            decimal(test.tau_in_sample),
        ]
    };
    Table::new(
        [
            "Language",
            "Queries",
            "R² on held-out systems",
            "Tau, leaving one out",
            "Tau, mostly in sample",
        ],
        tests.iter().map(row),
    )
}

/// The mean over the languages.
pub(super) fn ablation(tests: &BTreeMap<String, PaperTest>) -> Table {
    let families: std::collections::BTreeSet<_> =
        tests.values().flat_map(|test| test.ablation.keys()).collect();
    let row = |family: &String| {
        let results = || tests.values().filter_map(|test| test.ablation.get(family));
        let mean = |taus: Vec<Option<f64>>| {
            decimal(crate::stats::summary::mean(taus.into_iter().flatten()))
        };
        [
            family.clone(),
            mean(results().map(|r| r.without).collect()),
            mean(results().map(|r| r.only).collect()),
        ]
    };
    Table::new(
        ["Features", "Held-out tau without them", "With only them"],
        families.into_iter().map(row),
    )
}

pub(super) fn plan(plan: &Plan) -> Table {
    let rows = plan.models.iter().map(|m| {
        [
            m.role.name(),
            m.model.clone(),
            m.usage.cached.to_string(),
            m.usage.remaining.to_string(),
            m.usage.tokens.to_string(),
            duration(m.estimated_seconds),
        ]
    });
    Table::new(["Role", "Model", "Cached", "Remaining", "Tokens", "Time"], rows)
}

pub(super) fn provenance(leaderboard: &Leaderboard, manifest: &ArenaManifest) -> Table {
    let (runtime, method, work) = (&manifest.runtime, &manifest.job.method, &leaderboard.work);
    let options =
        format!("{:?} pairs, ties: {:?}", leaderboard.schedule.pairs, method.ties).to_lowercase();
    let mut rows = vec![
        [
            "Run".into(),
            format!(
                "{}, dikast {}, preset {}",
                timestamp(manifest.created),
                manifest.dikast_version,
                leaderboard.preset
            ),
        ],
        [
            "Ranking".into(),
            format!(
                "Bradley-Terry with {options}, prior {}, {} resamples of whole queries, seed {}",
                method.prior, method.bootstrap, method.seed
            ),
        ],
    ];
    rows.extend(runtime.iter().flat_map(|runtime| model_work(runtime, work)));
    for (role, model) in &manifest.models {
        let revision = model
            .revision
            .as_ref()
            .map(|revision| format!("@{}", short_hash(revision)))
            .unwrap_or_default();
        rows.push([
            format!("Model: {role}"),
            format!("{}{revision}, weights {}", model.name, short_hash(&model.weights)),
        ]);
    }
    rows.extend(
        manifest
            .job
            .templates
            .iter()
            .map(|(name, hash)| [format!("Prompt: {name}"), short_hash(hash)]),
    );
    rows.extend(manifest.inputs.iter().map(input_file));
    Table::new(["What", "Value (hashes are BLAKE3)"], rows)
}
