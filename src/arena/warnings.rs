//! What a reader must be told beside a run's numbers.

use std::collections::BTreeSet;

use super::Arena;
use super::diagnostics::JudgeDiagnostics;
use super::judge::JudgeKind;
use super::judging::Judged;
use super::leaderboard::{Corrected, Leaderboard};
use crate::error::listed;
use crate::features::failures::FailureCount;
use crate::features::scorers::Scorers;
use crate::features::{Feature, Features};
use crate::ranking::board::Board;
use crate::ranking::ratings::Source;
use crate::surrogate::{MIN_SYSTEMS, range_warning};

pub(super) fn conclusion(
    board: &Board,
    judge: &JudgeDiagnostics,
    corrected: Option<&Corrected>,
) -> String {
    if judge.overall.near_chance {
        return "No conclusion can be drawn, because the judge is near chance.".into();
    }
    let leader = board.systems.first().map_or("", |standing| &standing.system);
    match corrected.and_then(|by| Some((by.basis(), by.clearly_ahead_of(leader).next()?))) {
        Some((basis, rival)) => format!(
            "The judge rates {leader} highest, but the {basis} put {rival} clearly ahead of it."
        ),
        None => board.conclusion(),
    }
}

/// Limits that come with the method, whatever the data.
pub(super) fn notes(arena: &Arena, scorers: &Scorers, has_forest: bool) -> Vec<String> {
    let mut notes = Vec::new();
    for member in arena.panel.first.iter().filter(|member| member.kind.needs_passages()) {
        notes.push(match member.kind {
            JudgeKind::Evidence => "The evidence judge rewards what the passages back, and cannot tell whether they are right.",
            _ => "The grounding judge detects off-topic and invented text, but agrees with people's preferences only at chance.",
        }.into());
        let inputs = [Feature::EvidenceSupport, Feature::FocusedSupport, Feature::AnswerRelevance];
        if has_forest && inputs.iter().any(|input| arena.features.contains(input)) {
            notes.push(
                "Its inputs are also features of the forest, which flatters the forest's tau."
                    .into(),
            );
        }
    }
    if scorers.models.iter().any(|(role, _)| arena.settings.models.contains_key(role)) {
        notes.extend_from_slice(&arena.settings.notes);
    }
    let is_hidden = arena.set.has_references() && !arena.settings.judge_options.shows_reference();
    if arena.panel.members().any(|member| member.kind.is_language_model()) && is_hidden {
        notes.push(
            "The judge is not shown each query's `reference`; --show-reference shows it.".into(),
        );
    }
    if let Some(name) = &arena.settings.reference_system {
        notes.push(format!("{name} is the reference, so it has no overlap features and the forest does not learn from it."));
    }
    notes
}

/// What weakens this particular result, the gravest first.
pub(super) fn warnings(
    arena: &Arena,
    scorers: &Scorers,
    leaderboard: &Leaderboard,
    features: &Features,
    judged: &Judged,
) -> Vec<String> {
    let mut warnings: Vec<_> = leaderboard.judge.alarm().into_iter().collect();
    warnings.extend(leaderboard.judge.untested());
    let jurors = leaderboard.jury.iter().flat_map(|jury| &jury.members);
    warnings.extend(jurors.filter_map(|juror| juror.judge.alarm_about("juror", "its votes")));
    let second = leaderboard.second_judge.iter();
    warnings.extend(
        second.filter_map(|it| it.judge.alarm_about("second judge", "the board that it corrects")),
    );
    warnings.extend_from_slice(&leaderboard.boards.overall.warnings);
    warnings.extend_from_slice(&arena.warnings);
    warnings.extend(about_answers(arena, features));
    warnings.extend(about_judging(leaderboard, judged));
    warnings.extend(about_forest(leaderboard));
    warnings.extend(scorers.runtime.warnings());
    warnings
}

fn about_answers(arena: &Arena, features: &Features) -> impl Iterator<Item = String> {
    let (set, index) = (&arena.set, &arena.set.index);
    let mut answered = vec![0; index.systems.len()];
    set.answers.iter().for_each(|answer| answered[answer.system] += 1);
    let short =
        index.systems.iter().zip(answered).filter(|&(_, count)| count < index.queries.len());
    let short = listed(short.map(|(name, _)| name.as_str()));
    let blank = set.answers.iter().filter(|answer| answer.length() == 0).count();
    // Most data give some text feature nothing to measure; that matters only if it was singled out.
    let asked = &arena.settings.features;
    let empty = features.0.iter().filter(|(feature, column)| {
        asked.named.contains(feature) && column.iter().all(Option::is_none)
    });
    let empty: Vec<_> = empty.map(|(feature, _)| feature.name()).collect();
    let empty = listed(empty.iter());
    [
        (!short.is_empty()).then(|| {
            format!(
                "These systems lack answers to some queries, and are rated on the rest: {short}."
            )
        }),
        (arena
            .panel
            .members()
            .find(|it| it.kind.needs_passages() || it.kind == JudgeKind::Longest))
        .and_then(|member| set.unseen_turns(&format!("the judge `{}`", member.name))),
        (blank > 0).then(|| format!("Blank answers are judged like any other; there are {blank}.")),
        (!empty.is_empty())
            .then(|| format!("These features have no value for any answer: {empty}.")),
    ]
    .into_iter()
    .flatten()
}

fn about_judging(leaderboard: &Leaderboard, judged: &Judged) -> impl Iterator<Item = String> {
    let distinct = |counts: &[FailureCount], of: fn(&FailureCount) -> &str| {
        listed(counts.iter().map(of).collect::<BTreeSet<_>>())
    };
    let (failures, cuts, unscored) =
        (&leaderboard.failures, &leaderboard.cuts, leaderboard.boards.unscored);
    let reasons = match failures.as_slice() {
        [] => "rows without a winner".into(),
        _ => distinct(failures, |count| count.reason.as_deref().unwrap_or_default()),
    };
    let identical = judged
        .detailed
        .iter()
        .filter_map(|verdict| verdict.detail.both_orders())
        .filter(|both| both.made_identical)
        .count();
    let skipped = judged.skipped;
    [
        (unscored > 0).then(|| format!("{unscored} items went unscored and are left out: {reasons}.")),
        (!cuts.is_empty()).then(|| {
            let (stages, systems) = (distinct(cuts, |cut| &cut.stage), distinct(cuts, |cut| &cut.system));
            format!("Some inputs were cut to fit a model, in {stages}, for {systems}.")
        }),
        (identical > 0).then(|| format!("In {identical} pairs the answers differ only in text that was cut, so the judge saw no difference.")),
        (skipped > 0).then(|| format!("The budget left {skipped} scheduled pairs unjudged.")),
    ]
    .into_iter()
    .flatten()
}

/// The forest's faults matter to the board only where it predicted something.
fn about_forest(leaderboard: &Leaderboard) -> Vec<String> {
    let boards = &leaderboard.boards;
    let standings =
        || boards.languages.values().chain([&boards.overall]).flat_map(|board| &board.systems);
    let mut warnings = Vec::new();
    match &leaderboard.surrogate {
        Some(forest) if standings().any(|standing| standing.source == Source::Predicted) => {
            warnings.extend_from_slice(&forest.warnings);
            let systems = boards.overall.systems.iter();
            let outside = systems.filter(|standing| !standing.outside_training_range.is_empty());
            warnings.extend(range_warning(outside.map(|standing| standing.system.as_str())));
        }
        None if !boards.unranked.is_empty() => {
            warnings.push(format!("To predict a system, the forest needs features and at least {MIN_SYSTEMS} judged systems."));
        }
        _ => {}
    }
    if leaderboard.paper.as_ref().is_some_and(|tests| tests.len() < boards.languages.len().max(1)) {
        warnings.push(format!("The paper's test is left out for languages with fewer than {MIN_SYSTEMS} judged systems besides those held out."));
    }
    warnings
}
