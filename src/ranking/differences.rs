//! The slices that really differ from the whole. `docs/slices.md` gives the tests.
//!
//! Every comparison that could have been reported counts towards Bonferroni's correction, so that
//! with 95% confidence none at all is reported by chance.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::caveats::MIN_QUERIES;
use super::ratings::{Rating, Ratings};
use crate::caveat::{Caveats, Subject};
use crate::record::{BySlice, Index, LANGUAGE, each_slice};
use crate::stats::contrast::{against_the_rest, paired};
use crate::stats::simultaneous::least_of_tests;
use crate::stats::summary::{Z_95, mean};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SliceDifference {
    pub field: String,
    pub value: String,
    /// Absent for a ranking.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub criterion: Option<String>,
    #[serde(flatten)]
    pub contrast: Contrast,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Contrast {
    /// Two systems change places. Both leads are those of the first, so the overall one is negative.
    Order { ahead: String, behind: String, lead: f64, overall_lead: f64 },
    /// The only system has another mean than on the other rows.
    Level { system: String, mean: f64, elsewhere: f64 },
}

impl SliceDifference {
    pub fn sentence(&self) -> String {
        let on = String::from_iter(self.criterion.iter().map(|name| format!(" on {name}")));
        let finding = match &self.contrast {
            Contrast::Order { ahead, behind, .. } => {
                format!("{ahead} is clearly ahead of {behind}{on}, though behind it overall")
            }
            Contrast::Level { system, mean, elsewhere } => {
                let how = if mean > elsewhere { "higher" } else { "lower" };
                format!(
                    "{system} scores clearly {how}{on} than elsewhere: {mean:.2} against {elsewhere:.2}"
                )
            }
        };
        format!("Where {} is {}, {finding}.", self.field, self.value)
    }

    /// Whether none of `caveats` forbids this conclusion.
    pub fn stands(&self, caveats: &Caveats) -> bool {
        let systems: &[&str] = match &self.contrast {
            Contrast::Order { ahead, behind, .. } => &[ahead, behind],
            Contrast::Level { system, .. } => &[system],
        };
        let language = (self.field == LANGUAGE).then_some(&*self.value);
        caveats
            .reasons(Subject { systems, language, criterion: self.criterion.as_deref() })
            .is_none()
    }

    fn size(&self) -> f64 {
        match self.contrast {
            Contrast::Order { lead, overall_lead, .. } => lead - overall_lead,
            Contrast::Level { mean, elsewhere, .. } => (mean - elsewhere).abs(),
        }
    }
}

fn largest_first(mut found: Vec<SliceDifference>) -> Vec<SliceDifference> {
    found.sort_by(|a, b| b.size().total_cmp(&a.size()));
    found
}

fn pairs(count: usize) -> usize {
    count * count.saturating_sub(1) / 2
}

/// The pairs of systems whose order in a slice is clearly not their `overall` one.
pub(super) fn of_ratings(
    overall: &Ratings,
    slices: &BySlice<Ratings>,
    index: &Index,
) -> Vec<SliceDifference> {
    let is_measured = |it: &&Rating| it.verdicts > 0 && !it.too_little_data;
    let parts = each_slice(slices).filter(|(.., slice)| slice.verdicts < overall.verdicts);
    let parts = Vec::from_iter(parts.map(|(field, value, slice)| {
        let systems = slice.systems.iter().filter(is_measured);
        let both = systems.filter_map(|it| Some((it, overall.of(it.system).filter(is_measured)?)));
        (field, value, slice.queries, Vec::from_iter(both))
    }));
    let least = least_of_tests(parts.iter().map(|(.., systems)| pairs(systems.len())).sum());
    let found = parts.par_iter().flat_map_iter(|(field, value, queries, systems)| {
        let all = systems.iter().flat_map(|a| systems.iter().map(move |b| (*a, *b)));
        all.filter_map(move |((ahead, overall_ahead), (behind, overall_behind))| {
            let is_reversed = overall_behind.rates_above(overall_ahead)
                && ahead.rates_above(behind)
                && ahead.resampled().exceeds(&behind.resampled(), least, *queries);
            is_reversed.then(|| SliceDifference {
                field: field.to_string(),
                value: value.to_string(),
                criterion: None,
                contrast: Contrast::Order {
                    ahead: index.systems[ahead.system].clone(),
                    behind: index.systems[behind.system].clone(),
                    lead: ahead.strength - behind.strength,
                    overall_lead: overall_ahead.strength - overall_behind.strength,
                },
            })
        })
    });
    largest_first(found.collect())
}

/// One system's score on one item, from 0 to 1.
#[derive(Clone, Copy)]
pub(crate) struct Score {
    /// Alike for the items that are not independent, such as one question's translations.
    pub cluster: u64,
    /// Alike for the systems.
    pub item: usize,
    /// Its number in the slices.
    pub row: usize,
    pub value: f64,
}

impl Score {
    fn key(&self) -> (u64, usize) {
        (self.cluster, self.item)
    }
}

/// By criterion, and then by system.
pub(crate) type Scores<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Vec<Score>>>;

/// The same for mean scores. A system that is alone on a criterion is compared with itself.
/// `slices` hold numbers below `rows`.
pub(crate) fn of_scores(
    mut scores: Scores,
    slices: &BySlice<Vec<usize>>,
    rows: usize,
) -> Vec<SliceDifference> {
    let all = scores.values_mut().flat_map(BTreeMap::values_mut);
    all.for_each(|scores| scores.sort_unstable_by_key(Score::key));
    let parts = Vec::from_iter(each_slice(slices).filter(|(.., members)| members.len() < rows));
    let tested = parts.par_iter().map(|&(field, value, members)| {
        let mut is_member = vec![false; rows];
        members.iter().for_each(|&row| is_member[row] = true);
        let (mut tests, mut candidates) = (0, Vec::new());
        for (criterion, systems) in &scores {
            let (count, contrasts) = contrasts(systems, &is_member);
            tests += count;
            candidates.extend(contrasts.into_iter().map(|(z, contrast)| {
                let (field, value) = (field.into(), value.into());
                (
                    z,
                    SliceDifference {
                        field,
                        value,
                        criterion: Some(criterion.to_string()),
                        contrast,
                    },
                )
            }));
        }
        (tests, candidates)
    });
    let (tests, candidates): (Vec<usize>, Vec<_>) = tested.unzip();
    let least = least_of_tests(tests.into_iter().sum());
    let found = candidates.into_iter().flatten().filter(|(z, _)| *z > least);
    largest_first(found.map(|(_, difference)| difference).collect())
}

/// The one-sided tests that a slice allows, and the contrasts that might pass, in standard errors.
fn contrasts(
    systems: &BTreeMap<&str, Vec<Score>>,
    is_member: &[bool],
) -> (usize, Vec<(f64, Contrast)>) {
    let mean_of = |scores: &[Score]| mean(scores.iter().map(|it| it.value));
    let measured = systems.iter().filter_map(|(&name, all)| {
        let own = Vec::from_iter(all.iter().copied().filter(|it| is_member[it.row]));
        let clusters = own.chunk_by(|a, b| a.cluster == b.cluster).count();
        let means = [mean_of(&own)?, mean_of(all)?];
        (clusters >= MIN_QUERIES).then_some((name, own, all, means))
    });
    let measured = Vec::from_iter(measured);
    if let (1, [(name, _, all, [mean, _])]) = (systems.len(), &measured[..]) {
        let marked = all.iter().map(|it| (it.cluster, it.value, is_member[it.row]));
        let level = against_the_rest(&Vec::from_iter(marked)).map(|(z, elsewhere)| {
            (z.abs(), Contrast::Level { system: name.to_string(), mean: *mean, elsewhere })
        });
        return (2, Vec::from_iter(level));
    }
    let all = measured.iter().flat_map(|a| measured.iter().map(move |b| (a, b)));
    let reversed = all.filter(|((.., a), (.., b))| a[0] > b[0] && a[1] < b[1]);
    let orders =
        reversed.filter_map(|((ahead, own, all, _), (behind, their_own, their_all, _))| {
            let (z, lead) = paired(&leads(own, their_own)).filter(|it| it.0 > Z_95)?;
            let (_, overall_lead) = paired(&leads(all, their_all)).filter(|it| it.1 < 0.0)?;
            let (ahead, behind) = (ahead.to_string(), behind.to_string());
            Some((z, Contrast::Order { ahead, behind, lead, overall_lead }))
        });
    (pairs(measured.len()), orders.collect())
}

/// Our score less theirs, on each item that both have, behind its cluster.
fn leads(ours: &[Score], theirs: &[Score]) -> Vec<(u64, f64)> {
    let mut theirs = theirs.iter().peekable();
    let lead = |score: &Score| {
        while theirs.next_if(|it| it.key() < score.key()).is_some() {}
        Some((score.cluster, score.value - theirs.next_if(|it| it.item == score.item)?.value))
    };
    ours.iter().filter_map(lead).collect()
}

#[cfg(test)]
mod tests;
