//! Which of a run's answers and verdicts are in each slice.

use std::collections::BTreeSet;

use super::Arena;
use crate::error::{Error, Result};
use crate::input::ReadContext;
use crate::record::{AnswerSet, BySlice, Slices, Verdict, map_slices};

/// The `verdicts` between the answers at `places`. A recorded verdict's answer may not be at hand,
/// and then only its query must be in the slice.
pub(super) fn between(set: &AnswerSet, places: &[usize], verdicts: &[Verdict]) -> Vec<Verdict> {
    let query_of = |&at: &usize| set.answers[at].query;
    let of_query = places.chunk_by(|a, b| query_of(a) == query_of(b)).flat_map(|places| {
        let query = query_of(&places[0]);
        let is_in = move |system| {
            set.find(query, system).is_none_or(|at| places.binary_search(&at).is_ok())
        };
        let from = &verdicts[verdicts.partition_point(|it| it.query < query)..];
        from.iter()
            .take_while(move |it| it.query == query)
            .filter(move |it| is_in(it.a) && is_in(it.b))
    });
    of_query.copied().collect()
}

impl Arena {
    /// Where no answer has the column `field`, and the recorded verdicts do.
    fn recorded_slices(&self, field: &str) -> Option<&Slices<Verdict>> {
        let recorded = self.recorded.as_ref().map(|recorded| &recorded.slices);
        recorded.filter(|slices| slices.has(field) && !self.slices.has(field))
    }

    pub(super) fn check_slices(&self, reading: &ReadContext) -> Result<()> {
        for field in &self.settings.by {
            if let Some(recorded) = self.recorded_slices(field) {
                reading.check_slices(field, recorded, "verdict")?;
                continue;
            }
            reading.check_slices(field, &self.slices, "answer")?;
            let mut neighbours =
                self.slices.members[field].values().flat_map(|it| it.array_windows());
            if !neighbours.any(|&[a, b]| self.set.answers[a].query == self.set.answers[b].query) {
                return Err(Error::Usage(format!(
                    "--by {field}: no two answers to a query have the same value, so no slice has a \
                     pair to compare; --queries gives a query's columns to all its answers"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn verdicts_by_slice(&self, verdicts: &[Verdict]) -> BySlice<Vec<Verdict>> {
        let mut slices =
            map_slices(&self.slices.members, |_, _, places| between(&self.set, places, verdicts));
        // The schedule may have left some out.
        let is_used = |one: &&Verdict| verdicts.binary_search_by(|it| it.order(one)).is_ok();
        for field in &self.settings.by {
            for (value, own) in self.recorded_slices(field).iter().flat_map(|it| &it.members[field])
            {
                let mut own = Vec::from_iter(own.iter().filter(is_used).copied());
                own.sort_by(Verdict::order);
                slices.entry(field.clone()).or_default().insert(value.clone(), own);
            }
        }
        slices
    }

    /// The places of a slice's answers. For a column of the verdicts, all those to its queries.
    pub(super) fn answers_in(&self, field: &str, value: &str) -> Vec<usize> {
        let Some(recorded) = self.recorded_slices(field) else {
            return self.slices.members[field][value].clone();
        };
        let queries = BTreeSet::from_iter(recorded.members[field][value].iter().map(|it| it.query));
        queries.into_iter().flat_map(|query| self.set.answering(query)).collect()
    }
}
