//! An audit's figures on each slice of `--by`, and the slices that really differ.

use std::collections::HashMap;

use super::figures::averaged;
use super::grading::{Graded, Grader};
use super::preferences::PreferenceSet;
use super::{LanguageAudit, ModelAudit};
use crate::ranking::differences::{self, Score, SliceDifference};
use crate::record::{BySlice, LANGUAGE};

impl Grader {
    /// A model's figures on the cases of each slice of the fields `by`, as if there were no others.
    /// `audited` has those of the languages already.
    pub(super) fn slices(
        &self,
        set: &PreferenceSet,
        by: &[String],
        audited: &ModelAudit,
        [rows, longest]: [&[Graded<'_>]; 2],
    ) -> BySlice<LanguageAudit> {
        let of_slice = |(value, places): (&String, &Vec<usize>)| {
            let clusters = set.cases.clusters_among(places);
            let [rows, longest] = [rows, longest].map(|all| within(all, &clusters));
            let figures = self.figures(audited.kind, &rows, &self.scores(&rows), &longest);
            let audit =
                LanguageAudit { code: value.clone(), figures, english_gap: None, kappa: None };
            (!rows.is_empty()).then(|| (value.clone(), audit))
        };
        let of_field = |field: &String| match field.as_str() {
            LANGUAGE => audited.languages.clone(),
            _ => set.slices.members[field].iter().filter_map(of_slice).collect(),
        };
        by.iter().map(|field| (field.clone(), of_field(field))).collect()
    }
}

fn within<'a>(rows: &[Graded<'a>], clusters: &HashMap<usize, u64>) -> Vec<Graded<'a>> {
    let own = |row: &Graded<'a>| Some(Graded { cluster: *clusters.get(&row.index)?, ..*row });
    rows.iter().filter_map(own).collect()
}

/// By the accuracy of each model as the arena would use it.
pub(super) fn differences<'a>(
    set: &PreferenceSet,
    models: impl Iterator<Item = (&'a str, &'a [Graded<'a>])>,
) -> Vec<SliceDifference> {
    let scores = models.map(|(name, rows)| {
        let score = |&Graded { index, cluster, credit, .. }: &Graded<'_>| {
            Some(Score { cluster, item: index, row: index, value: credit? })
        };
        (name, averaged(rows).as_deref().unwrap_or(rows).iter().filter_map(score).collect())
    });
    differences::of_scores([("accuracy", scores.collect())].into(), &set.slices.members, set.rows())
}
