//! The tables that only an arena run has.

use std::collections::{BTreeMap, BTreeSet};

use super::audit_tables::points;
use super::format::{NONE, applying, decimal, range, rank_range, short_hash, signed, with_range};
use super::tables::{self, Column, Table};
use crate::arena::diagnostics::{JudgeDiagnostics, JudgeStats, Rate};
use crate::arena::judge::JudgeKind;
use crate::arena::jury::Agreement;
use crate::arena::leaderboard::Leaderboard;
use crate::arena::plan::{ModelPlan, Plan};
use crate::arena::probes::Probe;
use crate::arena::run::changes::{Change, Changes};
use crate::arena::run::manifest::ArenaManifest;
use crate::arena::style::StyleControl;
use crate::caveat::Kind;
use crate::progress::duration;
use crate::ranking::board::{Board, Standing};
use crate::ranking::ratings::FitOptions;
use crate::stats::summary::{Interval, mean};
use crate::surrogate::paper::PaperTest;

/// Those of the judge's measures that a kind of verdict stands behind.
pub(super) const AGREES: &str = "Agrees with human labels";
pub(super) const FLIPS: &str = "Flips when the order is swapped";
pub(super) const TIES: &str = "Calls a tie";
/// How the measures from probes start.
pub(super) const PROBED: &str = "Rejects";

/// Each measure's name, and its value where it has one.
fn measures(stats: &JudgeStats, kind: JudgeKind) -> Vec<(&'static str, Option<String>)> {
    let rate = |rate: Option<Rate>| rate.as_ref().map(Rate::to_string);
    let probe = |probe| rate(stats.probes.get(&probe).copied());
    let near_chance = match stats.doubt(kind) {
        Some(Kind::JudgeNearChance) => Some("YES"),
        Some(Kind::UntestedJudge) => Some("untested"),
        _ => stats.all_probes.or(stats.agreement).map(|_| "no"),
    };
    let lead = |lead: Rate| points(Interval { value: lead.share, low: lead.low, high: lead.high });
    vec![
        ("Near chance", near_chance.map(str::to_owned)),
        ("Rejects another query's answer", probe(Probe::OffTopic)),
        ("Rejects changed numbers or names", probe(Probe::ChangedFacts)),
        ("Rejects an answer cut short", probe(Probe::CutShort)),
        ("Rejects padding", probe(Probe::Padded)),
        (AGREES, rate(stats.agreement)),
        ("\"Longest wins\" agrees with them", rate(stats.longest_agreement)),
        ("Lead over \"longest wins\", in points", stats.lead_over_longest.map(lead)),
        (FLIPS, rate(stats.order_flips)),
        ("Prefers the answer shown first", rate(stats.first_wins)),
        ("Prefers the longer answer", rate(stats.longer_wins)),
        ("Log-odds for twice the length, Markdown and all", stats.length_slope.map(with_range)),
        (TIES, rate(stats.ties)),
    ]
}

/// The judge's record, beside those of a jury's members and of a second judge.
pub(super) fn judges(leaderboard: &Leaderboard) -> Table {
    let Leaderboard { judge, jury, second_judge, .. } = leaderboard;
    let jurors =
        jury.iter().flat_map(|jury| &jury.members).map(|it| (it.judge.name.clone(), &it.judge));
    let second = second_judge.iter().map(|it| (format!("Second: {}", it.judge.name), &it.judge));
    let title = match (jury, second_judge) {
        (Some(_), _) => "Jury",
        (_, Some(_)) => "First",
        _ => "",
    };
    let all = [(title.into(), judge)].into_iter().chain(jurors).chain(second);
    let (titles, columns): (Vec<String>, Vec<_>) =
        all.map(|(title, it)| (title, measures(&it.overall, it.kind))).unzip();
    let row = |at: usize| {
        let cells = columns.iter().map(|column| column[at].1.clone());
        let is_used = cells.clone().any(|cell| cell.is_some());
        is_used.then(|| {
            (columns[0][at].0, Vec::from_iter(cells.map(|cell| cell.unwrap_or(NONE.into()))))
        })
    };
    let name = leaderboard.judge_name();
    let corner = if jury.is_some() { "The judges".into() } else { format!("The judge: {name}") };
    Table::grid(&corner, titles, (0..columns[0].len()).filter_map(row))
}

pub(super) fn agreement(leaderboard: &Leaderboard) -> Table {
    let of_jury = leaderboard.jury.iter().flat_map(|jury| &jury.agreement);
    let of_second = leaderboard.second_judge.iter().map(|it| &it.against_first);
    agreements("Judge", of_jury.chain(of_second))
}

pub(super) fn label_agreement(leaderboard: &Leaderboard) -> Table {
    agreements("Labels of", leaderboard.label_agreement.iter())
}

fn agreements<'a>(first: &str, all: impl Iterator<Item = &'a Agreement>) -> Table {
    let columns: &[Column<&Agreement>] = &[
        (first, &|it| it.judges[0].clone()),
        ("Against", &|it| it.judges[1].clone()),
        ("Same winner", &|it| it.same_winner.map_or(NONE.into(), |rate| rate.to_string())),
        ("Kappa", &|it| decimal(it.kappa)),
        ("Tau of their boards", &|it| decimal(it.tau)),
    ];
    Table::of(all, columns)
}

/// Each system's strength by each member of the jury alone.
pub(super) fn jurors(leaderboard: &Leaderboard) -> Table {
    let members = leaderboard.jury.iter().flat_map(|jury| &jury.members);
    side_by_side(
        &leaderboard.boards.overall,
        members.map(|it| (&it.judge.name, &*it.systems)).collect(),
    )
}

pub(super) fn criteria(leaderboard: &Leaderboard) -> Table {
    let boards = leaderboard.criteria.iter().map(|(name, it)| (name, &*it.board.systems));
    side_by_side(&leaderboard.boards.overall, boards.collect())
}

/// A column for each of `boards`, and no row if there are none.
fn side_by_side(main: &Board, boards: Vec<(&String, &[Standing])>) -> Table {
    let row = |system: &Standing| {
        let cell = |(_, standings): &(_, &[Standing])| match standings
            .iter()
            .find(|it| it.system == system.system)
        {
            Some(it) if it.group > 1 => format!("{} (group {})", signed(it.strength), it.group),
            Some(it) => with_range(Interval { value: it.strength, low: it.low, high: it.high }),
            None => NONE.into(),
        };
        (system.system.clone(), Vec::from_iter(boards.iter().map(cell)))
    };
    let rows = main.systems.iter().filter(|_| !boards.is_empty()).map(row);
    Table::grid("System", boards.iter().map(|board| board.0), rows)
}

/// One row a language, since there may be many.
pub(super) fn judge_by_language(judge: &JudgeDiagnostics) -> Table {
    let overall = measures(&judge.overall, judge.kind);
    let cells = |stats| {
        let shown = measures(stats, judge.kind)
            .into_iter()
            .zip(&overall)
            .filter(|(_, all)| all.1.is_some());
        shown.map(|((_, value), _)| value.unwrap_or(NONE.into()))
    };
    let names = overall.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name);
    Table::grid("Language", names, judge.languages.iter().map(|(code, stats)| (code, cells(stats))))
}

/// Another board of the same systems, beside the main one.
pub(super) fn beside(title: &str, standings: &[Standing], main: &Board) -> Table {
    let place = |s: &Standing| format!("{} ({})", s.rank, signed(s.strength));
    let columns: &[Column<&Standing>] = &[
        ("Rank", &|s| match s.group {
            1 => s.rank.to_string(),
            group => format!("{} in group {group}", s.rank),
        }),
        ("System", &|s| s.system.clone()),
        (title, &|s| signed(s.strength)),
        ("95% interval", &|s| range(s.low, s.high)),
        ("Rank range", &rank_range),
        ("On the main board", &|s| main.standing(&s.system).map_or(NONE.into(), place)),
    ];
    Table::of(standings, columns)
}

pub(super) fn style_summary(control: &StyleControl, main: &Board) -> String {
    let worth = |name, term: Option<_>| {
        term.map(|term| {
            format!("Twice the {name} alone is worth {} in log-odds. ", with_range(term))
        })
    };
    let has_moved =
        |s: &&Standing| main.standing(&s.system).is_some_and(|main| main.rank != s.rank);
    let moved = control.systems.iter().filter(has_moved).count();
    let terms = [worth("length", control.length), worth("Markdown", control.markdown)];
    let terms = String::from_iter(terms.into_iter().flatten());
    let leader = control.systems.iter().min_by_key(|standing| standing.too_little_data);
    let leader = leader.map_or("", |standing| &standing.system);
    format!("{terms}With style held equal, {leader} rates highest and {moved} systems change rank.")
}

pub(super) fn changes(changes: &Changes) -> Table {
    let rank = |rank: Option<usize>| rank.map_or(NONE.into(), |rank| rank.to_string());
    let columns: &[Column<&Change>] = &[
        ("System", &|c| c.system.clone()),
        ("Rank before", &|c| rank(c.rank_before)),
        ("Rank now", &|c| rank(c.rank_now)),
        ("Change in strength", &|c| c.shift.map_or(NONE.into(), signed)),
        ("95% interval", &|c| range(c.low, c.high)),
        ("Notes", &|c| {
            applying([
                (c.rank_before.is_none(), "new"),
                (c.rank_now.is_none(), "gone"),
                (c.answers_changed, "answers changed"),
                (c.beyond_intervals, "moved beyond its intervals"),
            ])
        }),
    ];
    Table::of(&changes.systems, columns)
}

pub(super) fn failures(leaderboard: &Leaderboard) -> Table {
    tables::failures("Stage", &leaderboard.failures, &leaderboard.cuts)
}

pub(super) fn paper(tests: &BTreeMap<String, PaperTest>) -> Table {
    let columns: &[Column<(&String, &PaperTest)>] = &[
        ("Language", &|(code, _)| code.clone()),
        ("Queries", &|(_, test)| test.queries.to_string()),
        ("R² on held-out systems", &|(_, test)| test.r2_held_out.map_or(NONE.into(), with_range)),
        ("Tau, leaving one out", &|(_, test)| decimal(test.tau_held_out)),
        ("Tau, mostly in sample", &|(_, test)| decimal(test.tau_in_sample)),
    ];
    Table::of(tests, columns)
}

/// The mean over the languages.
pub(super) fn ablation(tests: &BTreeMap<String, PaperTest>) -> Table {
    let of = |family| tests.values().filter_map(move |test| test.ablation.get::<String>(family));
    let columns: &[Column<&String>] = &[
        ("Features", &String::clone),
        ("Held-out tau without them", &|name| decimal(mean(of(name).filter_map(|r| r.without)))),
        ("With only them", &|name| decimal(mean(of(name).filter_map(|r| r.only)))),
    ];
    Table::of(BTreeSet::from_iter(tests.values().flat_map(|test| test.ablation.keys())), columns)
}

pub(super) fn plan(plan: &Plan) -> Table {
    let columns: &[Column<&ModelPlan>] = &[
        ("Role", &|m| m.role.name()),
        ("Model", &|m| m.model.clone()),
        ("Cached", &|m| m.usage.cached.to_string()),
        ("Remaining", &|m| m.usage.remaining.to_string()),
        ("Tokens", &|m| m.usage.tokens.to_string()),
        ("Time", &|m| duration(m.estimated_seconds)),
    ];
    Table::of(&plan.models, columns)
}

pub(super) fn provenance(leaderboard: &Leaderboard, manifest: &ArenaManifest) -> Table {
    let FitOptions { ties, prior, bootstrap, seed, .. } = manifest.job.method;
    let options = format!("{:?} pairs, ties: {ties:?}", leaderboard.schedule.pairs).to_lowercase();
    let ranking = format!(
        "Bradley-Terry with {options}, prior {prior}, {bootstrap} resamples of whole queries, seed {seed}"
    );
    let mut method = vec![("Preset", leaderboard.preset.clone()), ("Ranking", ranking)];
    for (name, hash) in &manifest.job.templates {
        method.push(("Prompt", format!("{name} {}", short_hash(hash))));
    }
    tables::provenance(
        &manifest.provenance(leaderboard.work, leaderboard.label_shares.clone()),
        method,
    )
}
