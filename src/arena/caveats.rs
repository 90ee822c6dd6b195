//! What a reader must be told beside a run's numbers.

use std::collections::BTreeSet;

use super::Arena;
use super::diagnostics::JudgeDiagnostics;
use super::judge::{JudgeKind, VerdictDetail};
use super::judging::Judged;
use super::leaderboard::Leaderboard;
use crate::caveat::{Caveat, Caveats, Kind};
use crate::error::listed;
use crate::features::failures::FailureCount;
use crate::features::scorers::Scorers;
use crate::features::{Feature, Features};
use crate::input::ReadOptions;
use crate::ranking::board::{Board, Standing};
use crate::ranking::boards::Boards;
use crate::ranking::caveats::{Coverage, pooled_judges, predicted, too_little_data};
use crate::ranking::ratings::Source;
use crate::record::{Answer, Verdict};
use crate::surrogate::{MIN_SYSTEMS, range_warning};

impl Leaderboard {
    /// Returns the caveats of the whole run, and gives them to the boards within it. `of_judging`
    /// are those on the judge's verdicts that the stored figures do not show.
    fn share_caveats(&mut self, hints: &ReadOptions, of_judging: Vec<Caveat>) -> Vec<Caveat> {
        let of_data = self.data_caveats(hints);
        let all =
            [self.judge.caveats("judge", "this ranking"), of_judging, of_data.clone()].concat();
        self.boards.share(&all);
        // Labels are not about any one criterion.
        let of_criteria =
            Vec::from_iter(all.iter().filter(|it| it.kind != Kind::LabelsDisagree).cloned());
        self.criteria.values_mut().for_each(|it| it.board.inherit(&of_criteria, None));
        // A corrected board holds whatever the first judge's faults.
        let mut of_second = Vec::new();
        let by_second = self.second_judge.as_mut().and_then(|second| {
            of_second = second.judge.caveats("second judge", "the board that it corrects");
            second.corrected.as_mut()
        });
        for corrected in self.corrected.iter_mut().chain(by_second) {
            let of_basis = if corrected.by.is_some() { &of_second[..] } else { &[] };
            corrected.board.inherit(&[of_basis, &of_data].concat(), None);
        }
        let jurors = self.jury.iter().flat_map(|jury| &jury.members);
        let of_jurors = jurors.flat_map(|juror| juror.judge.caveats("juror", "its votes"));
        let of_jurors = of_jurors.filter(|caveat| caveat.kind == Kind::JudgeNearChance);
        all.into_iter().chain(of_jurors.chain(of_second).map(Caveat::advisory)).collect()
    }

    fn data_caveats(&self, hints: &ReadOptions) -> Vec<Caveat> {
        let distinct = |counts: &[FailureCount], of: fn(&FailureCount) -> &str| {
            listed(counts.iter().map(of).collect::<BTreeSet<_>>())
        };
        let (failures, cuts, unscored) = (&self.failures, &self.cuts, self.boards.unscored);
        let reasons = match failures.as_slice() {
            [] => "rows without a winner".into(),
            _ => distinct(failures, |count| count.reason.as_deref().unwrap_or_default()),
        };
        let left_out = format!("{unscored} items went unscored and are left out: {reasons}.");
        let (stages, systems) =
            (distinct(cuts, |cut| &cut.stage), distinct(cuts, |cut| &cut.system));
        let cut = format!("Some inputs were cut to fit a model, in {stages}, for {systems}.");
        let caveats = [
            self.too_many_unscored.as_deref().map(Caveat::of_failed_run),
            (unscored > 0).then(|| Caveat::new(Kind::Unscored, left_out)),
            (!cuts.is_empty()).then(|| Caveat::new(Kind::Cuts, cut)),
            hints.filter(),
        ];
        caveats.into_iter().flatten().collect()
    }

    /// What could change the decision without blocking it. The tables say it too, so these are
    /// no warnings.
    fn reservations(&self) -> Vec<Caveat> {
        let JudgeDiagnostics { kind, overall, .. } = &self.judge;
        let untested = (*kind == JudgeKind::Recorded && overall.agreement.is_none()).then(|| {
            let whose = match &self.recorded_by[..] {
                [] => "their judge".into(),
                names => listed(names),
            };
            let message =
                format!("The verdicts were recorded elsewhere, and {whose} was not tested here.");
            Caveat::new(Kind::UntestedJudge, message)
        });
        let leader = self.boards.overall.leader.as_ref().filter(|it| it.rivals.is_empty());
        let by_style = leader.zip(self.style_control.as_ref()).and_then(|(leader, control)| {
            let name = &leader.system;
            let own = control.systems.iter().find(|it| it.system == *name)?;
            let [best, worst] = own.joint_rank_range.filter(|&[_, worst]| worst > 1)?;
            let range = if best == worst { best.to_string() } else { format!("{best} to {worst}") };
            let message = format!(
                "With length and Markdown held equal, {name} is not clearly ahead: it ranks {range}."
            );
            Some(Caveat::new(Kind::Style, message).about([name]))
        });
        untested.into_iter().chain(by_style).collect()
    }

    /// For a run that has just been read from its folder.
    pub(super) fn restore_caveats(&mut self, hints: &ReadOptions) {
        let mut of_judging = self.boards.overall.caveats.list.clone();
        of_judging
            .retain(|it| matches!(it.kind, Kind::LabelsDisagree | Kind::PooledJudges | Kind::Cuts));
        let (of_run, reservations) = (self.share_caveats(hints, of_judging), self.reservations());
        self.boards.overall.caveats.add_silently(reservations);
        if self.boards.overall.systems.iter().any(|it| it.joint_rank_range.is_some()) {
            return;
        }
        // Release 0.1.0 stored only warnings.
        self.boards.overall.caveats.add_silently(of_run);
        let boards = self.boards.languages.values_mut().chain([&mut self.boards.overall]);
        for board in boards.chain(self.corrected.iter_mut().map(|it| &mut it.board)) {
            let thin = too_little_data(&board.names(|it| it.too_little_data));
            let predicted = predicted(&board.names(|it| it.source == Source::Predicted));
            board.caveats.add_silently(thin.into_iter().chain(predicted));
        }
    }
}

impl Arena {
    /// Gives the boards their caveats, and then draws the conclusion.
    pub(super) fn conclude(
        &self,
        leaderboard: &mut Leaderboard,
        scorers: &Scorers,
        features: &Features,
        judged: &Judged,
    ) {
        self.count_answers(leaderboard);
        let pooled = self.recorded.as_ref().and_then(|recorded| pooled_judges(&recorded.judges));
        let identical = made_identical(&judged.detailed, self.settings.max_unscored);
        let overruled = leaderboard.boards.overall.leader.as_ref().and_then(|leader| {
            leaderboard.corrections().find_map(|by| {
                by.board.systems.iter().find_map(|it| by.puts_ahead([&it.system, &leader.system]))
            })
        });
        let of_judging = [overruled, pooled, identical].into_iter().flatten().collect();
        let mut caveats =
            Caveats::from_iter(leaderboard.share_caveats(&self.settings.hints, of_judging));
        self.limit_slices(&mut leaderboard.boards);
        caveats.append(std::mem::take(&mut leaderboard.boards.overall.caveats));
        caveats.add_silently(leaderboard.reservations());
        let skipped = judged.skipped;
        caveats.remark(self.warnings.clone());
        caveats.remark(about_answers(self, features));
        caveats.remark(
            (skipped > 0).then(|| format!("The budget left {skipped} scheduled pairs unjudged.")),
        );
        caveats.remark(about_forest(leaderboard));
        caveats.remark(scorers.runtime.warnings());
        leaderboard.boards.overall.caveats = caveats;
        leaderboard.conclusion = leaderboard.boards.overall.conclusion();
    }

    /// A caveat on some languages holds for a slice that has no others.
    fn limit_slices(&self, boards: &mut Boards) {
        for (field, value, board) in boards.each_slice_mut() {
            let language = |at: usize| &self.set.query_of(&self.set.answers[at]).language;
            let covers = |it: &&Caveat| {
                !it.languages.is_empty()
                    && self
                        .answers_in(field, value)
                        .into_iter()
                        .all(|at| it.languages.contains(language(at)))
            };
            let own = board.caveats.inherited.iter().filter(covers);
            let own = Vec::from_iter(own.map(|it| Caveat { languages: Vec::new(), ..it.clone() }));
            board.caveats.add(own);
        }
        boards.drop_blocked_differences();
    }

    /// Sets each system's share of the queries on every board, and notes those that lack some.
    fn count_answers(&self, leaderboard: &mut Leaderboard) {
        let set = &self.set;
        let key = |answer: &Answer| (answer.query, set.index.systems[answer.system].as_str());
        let share = |systems: &mut [Standing], coverage: &Coverage| {
            systems
                .iter_mut()
                .for_each(|it| it.answered = coverage.share(&it.system).or(Some(0.0)));
        };
        let count = |board: &mut Board, coverage: &Coverage| {
            share(&mut board.systems, coverage);
            board.caveats.add(coverage.caveats(self.settings.max_unscored));
        };
        let Leaderboard { boards, criteria, corrected, second_judge, style_control, jury, .. } =
            leaderboard;
        for (field, value, board) in boards.each_slice_mut() {
            let own = self.answers_in(field, value).into_iter().map(|at| key(&set.answers[at]));
            count(board, &Coverage::of(own));
        }
        let overall = Coverage::of(set.answers.iter().map(key));
        let by_second = second_judge.iter_mut().flat_map(|second| &mut second.corrected);
        let corrected = corrected.iter_mut().chain(by_second).map(|it| &mut it.board);
        let others = criteria.values_mut().map(|it| &mut it.board).chain(corrected);
        others.chain([&mut boards.overall]).for_each(|board| count(board, &overall));
        let jurors = jury.iter_mut().flat_map(|jury| &mut jury.members).map(|it| &mut it.systems);
        let others = jurors.chain(style_control.iter_mut().map(|it| &mut it.systems));
        others.for_each(|systems| share(systems, &overall));
    }
}

/// Such pairs are ties, and enough of them would pass any gate that asks only for no loss.
fn made_identical(verdicts: &[Verdict<VerdictDetail>], allowed: f64) -> Option<Caveat> {
    let is_identical = |detail: &VerdictDetail| {
        let all = [detail].into_iter().chain(detail.votes().iter().map(|vote| &vote.detail));
        all.filter_map(VerdictDetail::both_orders).any(|both| both.made_identical)
    };
    let count = verdicts.iter().filter(|verdict| is_identical(&verdict.detail)).count();
    let message = format!(
        "In {count} pairs the answers differ only in text that was cut, so the judge saw no difference."
    );
    let is_grave = count as f64 > allowed * verdicts.len() as f64;
    let remedy = "Raise --max-tokens, or choose a judge with a longer context.";
    (count > 0).then(|| Caveat::new(Kind::Cuts, message).blocking_if(is_grave, remedy))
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

fn about_answers(arena: &Arena, features: &Features) -> impl Iterator<Item = String> {
    let set = &arena.set;
    let blank = set.answers.iter().filter(|answer| answer.length() == 0).count();
    // Most data give some text feature nothing to measure; that matters only if it was singled out.
    let asked = &arena.settings.features;
    let empty = features.0.iter().filter(|(feature, column)| {
        asked.named.contains(feature) && column.iter().all(Option::is_none)
    });
    let empty: Vec<_> = empty.map(|(feature, _)| feature.name()).collect();
    let empty = listed(empty.iter());
    [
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

/// The forest's faults matter to the board only where it predicted something.
fn about_forest(leaderboard: &Leaderboard) -> Vec<String> {
    let boards = &leaderboard.boards;
    let mut warnings = Vec::new();
    match &leaderboard.surrogate {
        Some(forest) if leaderboard.predicts() => {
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
