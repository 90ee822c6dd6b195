//! A run's boards: one overall, and one for each language and each other slice.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::board::Board;
use super::caveats::{self, Coverage};
use super::differences::{self, SliceDifference};
use super::ratings::{FitOptions, Ratings};
use crate::caveat::{Caveat, Kind};
use crate::error::{Result, listed};
use crate::input::lookalikes;
use crate::job::Context;
use crate::progress::{Step, Unit};
use crate::record::{
    BySlice, Index, LANGUAGE, Slices, Verdict, VerdictSet, each_slice, map_slices, split_languages,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Boards {
    #[serde(flatten)]
    pub overall: Board,
    /// Systems that have no rating at all.
    pub unranked: Vec<String>,
    /// Items that could not be scored.
    pub unscored: usize,
    pub languages: BTreeMap<String, Board>,
    /// For the fields of `--by`.
    #[serde(default, skip_serializing_if = "BySlice::is_empty")]
    pub slices: BySlice<Board>,
    /// Absent where a release that did not look for them stored the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice_differences: Option<Vec<SliceDifference>>,
}

impl Boards {
    /// The board of each language and other slice, behind its field and value.
    pub fn each_slice(&self) -> impl Iterator<Item = (&str, &str, &Board)> {
        let languages = self.languages.iter().map(|(code, board)| (LANGUAGE, &**code, board));
        languages.chain(each_slice(&self.slices))
    }

    pub fn each_slice_mut(&mut self) -> impl Iterator<Item = (&str, &str, &mut Board)> {
        let fields = self.slices.iter_mut().map(|(field, boards)| (&**field, boards));
        [(LANGUAGE, &mut self.languages)].into_iter().chain(fields).flat_map(|(field, boards)| {
            boards.iter_mut().map(move |(value, board)| (field, &**value, board))
        })
    }

    /// Gives a whole run's caveats to its slices.
    pub fn share(&mut self, of_run: &[Caveat]) {
        for (field, value, board) in self.each_slice_mut() {
            board.inherit(of_run, (field == LANGUAGE).then_some(value));
        }
    }

    /// Once the slices have all their caveats, drops the differences that those forbid.
    pub fn drop_blocked_differences(&mut self) {
        let Self { languages, slices, slice_differences, .. } = self;
        slice_differences
            .get_or_insert_default()
            .retain(|it| it.stands(&slices.get(&it.field).unwrap_or(languages)[&it.value].caveats));
    }
}

/// The ratings behind [`Boards`].
pub(crate) struct SlicedRatings {
    pub overall: Ratings,
    pub slices: BySlice<Ratings>,
}

pub(crate) fn in_language(index: &Index, verdicts: &[Verdict], language: &str) -> Vec<Verdict> {
    verdicts.iter().copied().filter(|v| index.queries[v.query].language == language).collect()
}

impl VerdictSet {
    /// Adds the slice of each language, if any is known.
    pub(super) fn slice_by_language(&mut self) {
        let Self { index, verdicts, slices, .. } = self;
        for code in Some(index.languages()).filter(|_| index.has_languages()).unwrap_or_default() {
            let languages = slices.members.entry(LANGUAGE.into()).or_default();
            languages.insert(code.into(), in_language(index, verdicts, code));
        }
    }
}

impl SlicedRatings {
    /// The step that [`fit`](Self::fit) advances.
    pub fn step(
        verdicts: &[Verdict],
        slices: &BySlice<Vec<Verdict>>,
        method: &FitOptions,
        context: &Context,
    ) -> Step {
        let parts = each_slice(slices).filter(|(.., own)| (1..verdicts.len()).contains(&own.len()));
        context.step("ranking", (1 + parts.count()) * method.bootstrap, Unit::Resamples)
    }

    /// Each of `slices` is fitted as if its verdicts were all that there is.
    pub fn fit(
        index: &Index,
        verdicts: &[Verdict],
        slices: &BySlice<Vec<Verdict>>,
        method: &FitOptions,
        progress: &Step,
    ) -> Result<Self> {
        let fit =
            |verdicts: &[Verdict]| Ratings::fit_showing(index, verdicts, &[], method, progress);
        let mut overall = fit(verdicts)?;
        let mut fitted = BySlice::from_iter(slices.keys().map(|it| (it.clone(), BTreeMap::new())));
        let mut unfitted = BTreeMap::<_, Vec<_>>::new();
        for (field, value, own) in each_slice(slices) {
            match if own.len() == verdicts.len() { Ok(overall.clone()) } else { fit(own) } {
                Ok(ratings) => {
                    drop(fitted.entry(field.into()).or_default().insert(value.into(), ratings))
                }
                Err(error) => unfitted
                    .entry((field, error.to_string()))
                    .or_default()
                    .push(format!("`{value}`")),
            }
        }
        overall.caveats.remark(unfitted.into_iter().map(|((field, error), values)| {
            format!("There is no board for the {field} {}: {error}.", listed(values))
        }));
        Ok(Self { overall, slices: fitted })
    }

    /// `by` has the fields that were asked for.
    pub fn boards(&self, index: &Index, by: &[String], unscored: usize) -> Boards {
        let mut overall = Board::new(&self.overall, index);
        let unranked: Vec<_> =
            index.systems.iter().filter(|name| overall.standing(name).is_none()).cloned().collect();
        if !unranked.is_empty() {
            let names = listed(unranked.iter());
            overall.caveats.remark([format!(
                "These systems have no verdict that counts, and are not ranked: {names}."
            )]);
        }
        overall.caveats.remark(lookalikes("systems", index.systems.iter().map(String::as_str)));
        let boards = map_slices(&self.slices, |_, _, ratings| Board::new(ratings, index));
        let (languages, slices) = split_languages(boards, by);
        let slice_differences = Some(differences::of_ratings(&self.overall, &self.slices, index));
        Boards { overall, unranked, unscored, languages, slices, slice_differences }
    }
}

/// The boards of recorded verdicts. `of_job` are the caveats that the verdicts do not show, and
/// a system may lack the share `allowed` of the queries.
pub(crate) fn rank(
    set: &VerdictSet,
    by: &[String],
    method: &FitOptions,
    of_job: Vec<Caveat>,
    allowed: f64,
    progress: &Step,
) -> Result<Boards> {
    let VerdictSet { index, verdicts, unscored, judges, slices: Slices { members: slices, .. } } =
        set;
    let mut boards =
        SlicedRatings::fit(index, verdicts, slices, method, progress)?.boards(index, by, *unscored);
    let lacks_ids = index.queries.iter().any(|query| query.id.is_empty());
    let independent = "Rows without a query_id are treated as independent. If they share queries, \
                       the intervals are too narrow.";
    let left_out = format!("{unscored} rows have no winner, and are left out.");
    let more = [
        caveats::pooled_judges(judges),
        (lacks_ids && method.bootstrap > 0).then(|| Caveat::new(Kind::Intervals, independent)),
        (*unscored > 0).then(|| Caveat::new(Kind::Unscored, left_out)),
    ];
    let of_run = Vec::from_iter(of_job.into_iter().chain(more.into_iter().flatten()));
    boards.share(&of_run);
    boards.overall.caveats.add(of_run);
    let count_answers = |board: &mut Board, verdicts: &[Verdict]| {
        // Where no system has every query, the pairs were sampled, and no answer need be missing.
        if !lacks_ids && board.systems.iter().any(|standing| standing.answered == Some(1.0)) {
            let sides = verdicts.iter().flat_map(|verdict| {
                [verdict.a, verdict.b].map(|side| (verdict.query, index.systems[side].as_str()))
            });
            let measured = HashSet::<_>::from_iter(board.names(|it| !it.too_little_data));
            let coverage = Coverage::of(sides.filter(|(_, system)| measured.contains(system)));
            board.caveats.add(coverage.caveats(allowed).filter(|it| it.blocking));
        }
    };
    count_answers(&mut boards.overall, verdicts);
    boards.each_slice_mut().for_each(|(field, value, it)| count_answers(it, &slices[field][value]));
    boards.drop_blocked_differences();
    Ok(boards)
}
