//! A second judge on a random share of the queries. Its verdicts correct the board as labels do.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::diagnostics::JudgeDiagnostics;
use super::judging::plain;
use super::jury::Agreement;
use super::leaderboard::Corrected;
use super::style::Style;
use super::{Arena, Scored};
use crate::record::{Index, Verdict};
use crate::stats::random::stable_hash;

/// One query cannot be resampled.
const FEWEST_QUERIES: usize = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SecondJudge {
    #[serde(flatten)]
    pub judge: JudgeDiagnostics,
    pub queries: usize,
    pub against_first: Agreement,
    /// The board that it corrects, where that of human labels is the run's `corrected`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corrected: Option<Corrected>,
}

impl Arena {
    /// `first` are the first judge's verdicts.
    pub(super) fn second_record(
        &self,
        scored: &Scored,
        first: &[Verdict],
        style: &Style,
    ) -> Option<SecondJudge> {
        let (member, detailed) = (self.panel.second.as_ref()?, &scored.judged.second);
        let (name, own) = (member.name.as_str(), plain(detailed));
        Some(SecondJudge {
            judge: JudgeDiagnostics::new(
                self,
                (name, member.kind),
                detailed,
                &scored.second_probes,
                style,
            ),
            queries: own.chunk_by(|a, b| a.query == b.query).count(),
            against_first: Agreement::new(
                [(&self.panel.name(), first), (name, &own)],
                &self.set.index,
                &self.settings.method,
            ),
            corrected: self.corrected(&own, first, Some(name.into())).ok(),
        })
    }
}

/// A `share` of the `queries`. It does not depend on any verdict, and a larger share includes a
/// smaller one.
pub(super) fn sample(
    index: &Index,
    queries: &BTreeSet<usize>,
    share: f64,
    seed: u64,
) -> BTreeSet<usize> {
    let mut order = Vec::from_iter(queries.iter().copied());
    order.sort_by_cached_key(|&at| {
        stable_hash(seed, &["second", &index.queries[at].id, &index.queries[at].language])
    });
    order
        .into_iter()
        .take(FEWEST_QUERIES.max((share * queries.len() as f64).round() as usize))
        .collect()
}

#[test]
fn the_board_that_a_second_judge_corrects_covers() {
    use super::schedule::{Pair, Pairing, SystemsByQuery, candidate_pairs};
    use crate::ranking::ratings::{FitOptions, Ratings};
    use crate::ranking::simulation::{World, coverage};

    const QUERIES: usize = 150;
    for (pairing, share) in [(Pairing::All, 0.1), (Pairing::Sparse, 0.2), (Pairing::All, 0.6)] {
        // The world's people stand for the second judge, and its biased judge for the first.
        let (covered, width) =
            coverage(QUERIES, |World { index, human, judge }, method: &FitOptions| {
                let answering: SystemsByQuery = (0..QUERIES)
                    .map(|query| (query, Vec::from_iter(0..index.systems.len())))
                    .collect();
                let queries = Vec::from_iter(0..QUERIES);
                let pairs = candidate_pairs(index, &answering, &queries, pairing, method.seed);
                let pairs = BTreeSet::from_iter(pairs);
                let drawn = sample(index, &queries.into_iter().collect(), share, method.seed);
                let scheduled = |all: &[Verdict]| {
                    Vec::from_iter(all.iter().copied().filter(|it| pairs.contains(&Pair::of(it))))
                };
                let mut second = scheduled(human);
                second.retain(|verdict| drawn.contains(&verdict.query));
                Ratings::corrected(index, &second, &scheduled(judge), method).unwrap().0
            });
        println!(
            "{pairing:?} pairs, a second judge on {share}: {covered:.3} covered, {width:.3} wide"
        );
        assert!((0.93..=0.97).contains(&covered));
    }
}
