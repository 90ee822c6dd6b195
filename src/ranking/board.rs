//! Leaderboards: ratings put in order, with what can and cannot be told apart.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::ratings::{FitOptions, Rating, Ratings, Source};
use crate::error::{Result, listed};
use crate::input::lookalikes;
use crate::record::{Index, UNKNOWN_LANGUAGE, Verdict, VerdictSet};
use crate::stats::summary::Interval;

/// One system's line on a board.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub system: String,
    /// In natural log-odds. The judged systems of a group have mean 0.
    pub strength: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// From 1, within the group.
    pub rank: usize,
    /// The best and worst rank that the data leave open.
    pub rank_range: [usize; 2],
    /// The systems whose difference from this one has 0 in its interval.
    pub inseparable_from: Vec<String>,
    /// From 1. Groups never met, and cannot be compared.
    pub group: usize,
    pub verdicts: usize,
    pub source: Source,
    pub too_little_data: bool,
    /// For a predicted system, the features on which it is unlike every judged one.
    pub outside_training_range: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Board {
    /// Group by group, best first.
    pub systems: Vec<Standing>,
    pub verdicts: usize,
    pub queries: usize,
    /// The log-odds gained by being shown first, where that was fitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_position: Option<Interval>,
    pub warnings: Vec<String>,
}

impl Board {
    pub fn new(ratings: &Ratings, index: &Index) -> Self {
        // Rounded, so that equal systems are ordered by name and not by rounding error.
        let level = |rating: &Rating| (rating.strength * 1e9).round() as i64;
        let mut order: Vec<_> = ratings.systems.iter().collect();
        order.sort_by_key(|rating| (rating.group, -level(rating), rating.system));
        let standing = |&rating: &&Rating| {
            let rivals =
                order.iter().filter(|r| r.group == rating.group && r.system != rating.system);
            let (mut rank, mut rank_range, mut inseparable_from) = (1, [1, 1], Vec::new());
            for rival in rivals {
                let lead = rating.minus(rival);
                let ahead = lead.low.is_some_and(|low| low > 1e-9);
                let behind = lead.high.is_some_and(|high| high < -1e-9);
                rank += usize::from(level(rival) > level(rating));
                rank_range[0] += usize::from(behind);
                rank_range[1] += usize::from(!ahead);
                if !ahead && !behind {
                    inseparable_from.push(index.systems[rival.system].clone());
                }
            }
            let Interval { low, high, .. } = Interval::from_draws(rating.strength, &rating.draws);
            Standing {
                system: index.systems[rating.system].clone(),
                strength: rating.strength,
                low,
                high,
                rank,
                rank_range,
                inseparable_from,
                group: rating.group + 1,
                verdicts: rating.verdicts,
                source: rating.source,
                too_little_data: rating.too_little_data,
                outside_training_range: rating.outside_training_range.clone(),
            }
        };
        Self {
            systems: order.par_iter().map(standing).collect(),
            verdicts: ratings.verdicts,
            queries: ratings.queries,
            first_position: ratings.first_position,
            warnings: ratings.warnings.clone(),
        }
    }

    pub fn standing(&self, system: &str) -> Option<&Standing> {
        self.systems.iter().find(|standing| standing.system == system)
    }

    pub fn groups(&self) -> impl Iterator<Item = &[Standing]> {
        self.systems.chunk_by(|a, b| a.group == b.group)
    }

    /// What the board shows, in a sentence.
    pub fn conclusion(&self) -> String {
        let Some(best) = self.systems.first() else { return "No system could be rated.".into() };
        let (name, groups) = (&best.system, self.groups().count());
        let rivals = listed(best.inseparable_from.iter());
        let basis = if best.source == Source::Predicted { " by prediction" } else { "" };
        if groups > 1 {
            format!(
                "There is no overall winner: the systems fall into {groups} groups that never met."
            )
        } else if best.low.is_none() {
            format!("{name} rates highest{basis}, but without intervals that may be chance.")
        } else if best.inseparable_from.is_empty() {
            format!(
                "{name} is the best of {} systems{basis}, clearly ahead of every other.",
                self.systems.len()
            )
        } else {
            format!("{name} rates highest{basis}, but cannot be separated from {rivals}.")
        }
    }
}

/// One board overall and one for each language.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Boards {
    #[serde(flatten)]
    pub overall: Board,
    /// Systems that have no rating at all.
    pub unranked: Vec<String>,
    /// Items that could not be scored.
    pub unscored: usize,
    pub languages: BTreeMap<String, Board>,
}

/// The ratings behind [`Boards`].
pub(crate) struct RatingsByLanguage {
    pub overall: Ratings,
    pub languages: BTreeMap<String, Ratings>,
}

pub(crate) fn in_language(index: &Index, verdicts: &[Verdict], language: &str) -> Vec<Verdict> {
    verdicts.iter().copied().filter(|v| index.queries[v.query].language == language).collect()
}

impl RatingsByLanguage {
    pub fn fit(index: &Index, verdicts: &[Verdict], method: &FitOptions) -> Result<Self> {
        let mut overall = Ratings::fit(index, verdicts, &[], method)?;
        let mut languages = BTreeMap::new();
        let codes = index.languages();
        for &code in &codes {
            let fitted = match codes.len() {
                1 if code == UNKNOWN_LANGUAGE => continue,
                1 => Ok(overall.clone()),
                _ => Ratings::fit(index, &in_language(index, verdicts, code), &[], method),
            };
            match fitted {
                Ok(ratings) => drop(languages.insert(code.to_owned(), ratings)),
                Err(error) => {
                    overall.warnings.push(format!("There is no board for `{code}`: {error}."))
                }
            }
        }
        Ok(Self { overall, languages })
    }

    pub fn boards(&self, index: &Index, unscored: usize) -> Boards {
        let mut overall = Board::new(&self.overall, index);
        let unranked: Vec<_> =
            index.systems.iter().filter(|name| overall.standing(name).is_none()).cloned().collect();
        if !unranked.is_empty() {
            let names = listed(unranked.iter());
            overall.warnings.push(format!(
                "These systems have no verdict that counts, and are not ranked: {names}."
            ));
        }
        overall.warnings.extend(lookalikes("systems", index.systems.iter().map(String::as_str)));
        let board = |(code, ratings): (&String, _)| (code.clone(), Board::new(ratings, index));
        let languages = self.languages.iter().map(board).collect();
        Boards { overall, unranked, unscored, languages }
    }
}

/// The boards of recorded verdicts.
pub(crate) fn rank(set: &VerdictSet, method: &FitOptions) -> Result<Boards> {
    let mut boards =
        RatingsByLanguage::fit(&set.index, &set.verdicts, method)?.boards(&set.index, set.unscored);
    let warnings = &mut boards.overall.warnings;
    if set.index.queries.iter().any(|query| query.id.is_empty()) && method.bootstrap > 0 {
        warnings.push(
            "Rows without a query_id are treated as independent. If they share queries, the intervals are too narrow."
                .into(),
        );
    }
    if set.unscored > 0 {
        warnings.push(format!("{} rows have no winner, and are left out.", set.unscored));
    }
    Ok(boards)
}
