//! Leaderboards: ratings put in order, with what can and cannot be told apart.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::caveats;
use super::ratings::{Rating, Ratings, Source};
use super::separation::{Joint, LEAST_DIFFERENCE};
use crate::caveat::{Caveat, Caveats, Kind, Subject};
use crate::error::listed;
use crate::record::Index;
use crate::stats::power::MoreQueries;
use crate::stats::summary::Interval;

/// One system's line on a board.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub system: String,
    /// In natural log-odds. The well-measured systems of a group have mean 0.
    pub strength: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// From 1, within the group.
    pub rank: usize,
    /// The best and worst rank that its own comparisons leave open, each at 95%.
    pub rank_range: [usize; 2],
    /// The same at 95% for all the systems at once. Release 0.1.0 stored none, and no `answered`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joint_rank_range: Option<[usize; 2]>,
    /// The systems whose difference from this one has 0 in its interval.
    pub inseparable_from: Vec<String>,
    /// From 1. Groups never met, and cannot be compared.
    pub group: usize,
    pub verdicts: usize,
    /// Its share of the queries: by its answers, or by its verdicts where only those are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered: Option<f64>,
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
    /// Of the first group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader: Option<Leader>,
    #[serde(flatten)]
    pub caveats: Caveats,
}

/// The best of the judged and well-measured systems.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leader {
    pub system: String,
    /// Those of the others that it is not jointly separated from, best first.
    pub rivals: Vec<String>,
    /// To separate it from the first of them.
    pub more_queries: Option<MoreQueries>,
}

impl Leader {
    fn of(joint: &Joint, index: &Index) -> Option<Self> {
        let mut judged =
            (0..joint.ratings.len()).filter(|&at| joint.ratings[at].source == Source::Judged);
        let (best, name) = (judged.next()?, |at: usize| &index.systems[joint.ratings[at].system]);
        let rivals = Vec::from_iter(judged.filter(|&rival| !joint.is_ahead(best, rival)));
        let undecided = rivals.first().and_then(|&rival| joint.undecided(best, rival, 0.0));
        Some(Self {
            system: name(best).clone(),
            rivals: rivals.into_iter().map(name).cloned().collect(),
            more_queries: undecided.and_then(|it| it.more_queries(None, LEAST_DIFFERENCE)),
        })
    }
}

/// Rounded, so that equal systems are ordered by name and not by rounding error.
fn level(rating: &Rating) -> i64 {
    (rating.strength * 1e9).round() as i64
}

impl Standing {
    /// `group` has the rating in it, and `joint` the well-measured part of that.
    fn new(rating: &Rating, group: &[&Rating], joint: &Joint, index: &Index, of: usize) -> Self {
        let (mut rank, mut rank_range, mut inseparable_from) = (1, [1, 1], Vec::new());
        for rival in group.iter().filter(|rival| rival.system != rating.system) {
            let (ahead, behind) = (rating.is_ahead_of(rival), rival.is_ahead_of(rating));
            rank += usize::from(level(rival) > level(rating));
            rank_range[0] += usize::from(behind);
            rank_range[1] += usize::from(!ahead);
            if !ahead && !behind {
                inseparable_from.push(index.systems[rival.system].clone());
            }
        }
        let mut joint_rank_range = [1, group.len()];
        if let Some(own) = joint.ratings.iter().position(|it| it.system == rating.system) {
            for rival in 0..joint.ratings.len() {
                joint_rank_range[0] += usize::from(joint.is_ahead(rival, own));
                joint_rank_range[1] -= usize::from(joint.is_ahead(own, rival));
            }
        }
        let Interval { low, high, .. } = Interval::from_draws(rating.strength, &rating.draws);
        Self {
            system: index.systems[rating.system].clone(),
            strength: rating.strength,
            low,
            high,
            rank,
            rank_range,
            joint_rank_range: Some(joint_rank_range),
            inseparable_from,
            group: rating.group + 1,
            verdicts: rating.verdicts,
            answered: Some(rating.queries as f64 / of as f64),
            source: rating.source,
            too_little_data: rating.too_little_data,
            outside_training_range: rating.outside_training_range.clone(),
        }
    }
}

impl Board {
    pub fn new(ratings: &Ratings, index: &Index) -> Self {
        let &Ratings { verdicts, queries, first_position, .. } = ratings;
        let caveats = ratings.caveats.clone();
        let mut board = Self { verdicts, queries, first_position, caveats, ..Self::default() };
        let mut order: Vec<_> = ratings.systems.iter().collect();
        order.sort_by_key(|rating| (rating.group, -level(rating), rating.system));
        for group in order.chunk_by(|a, b| a.group == b.group) {
            let measured = group.iter().copied().filter(|rating| !rating.too_little_data);
            let joint = Joint::new(measured.collect(), queries);
            if board.systems.is_empty() {
                board.leader = Leader::of(&joint, index);
            }
            let standing = |rating: &&Rating| Standing::new(rating, group, &joint, index, queries);
            board.systems.par_extend(group.par_iter().map(standing));
        }
        let predicted = caveats::predicted(&board.names(|it| it.source == Source::Predicted));
        board.caveats.add(predicted);
        board
    }

    pub fn names(&self, holds: impl Fn(&Standing) -> bool) -> Vec<&str> {
        self.systems.iter().filter(|it| holds(it)).map(|it| it.system.as_str()).collect()
    }

    pub fn standing(&self, system: &str) -> Option<&Standing> {
        self.systems.iter().find(|standing| standing.system == system)
    }

    pub fn groups(&self) -> impl Iterator<Item = &[Standing]> {
        self.systems.chunk_by(|a, b| a.group == b.group)
    }

    /// The kinds of caveat that single out a system.
    pub fn notes(&self, system: &str) -> String {
        self.caveats.notes(Subject { systems: &[system], ..Subject::default() })
    }

    /// Takes on a whole run's caveats: all, or those that concern this board's `language`.
    pub fn inherit(&mut self, of_run: &[Caveat], language: Option<&str>) {
        let own = |caveat: &Caveat| match language {
            Some(code) if !caveat.languages.is_empty() => {
                (caveat.languages.iter().any(|it| it == code))
                    .then(|| Caveat { languages: Vec::new(), ..caveat.clone() })
            }
            _ => Some(caveat.clone()),
        };
        self.caveats.inherited = of_run.iter().filter_map(own).collect();
    }

    /// What the board shows, as far as its caveats allow.
    pub fn conclusion(&self) -> String {
        self.caveats.headline(self.finding())
    }

    /// The same without the rows that it is limited to.
    pub fn finding(&self) -> String {
        let is_counted = |it: &Standing| !it.too_little_data && it.source == Source::Judged;
        let (counted, groups) = (self.names(is_counted).len(), self.groups().count());
        let best = self.systems.iter().find(|it| is_counted(it)).filter(|_| counted > 1);
        let name = match (best, self.caveats.reasons(Subject::default())) {
            _ if groups == 0 => return "No system could be rated.".into(),
            _ if groups > 1 => {
                return format!(
                    "There is no overall winner: the systems fall into {groups} groups that never met."
                );
            }
            (Some(Standing { system, low: None, .. }), _) => {
                return format!(
                    "{system} rates highest, but without intervals that may be chance."
                );
            }
            (_, Some(reasons)) => return format!("No conclusion can be drawn, because {reasons}."),
            (None, _) => {
                return "No conclusion can be drawn, because there is too little data.".into();
            }
            (Some(best), None) => best.system.as_str(),
        };
        let left_out = self.names(|it| !is_counted(it));
        let which = if left_out.is_empty() { "systems" } else { "well-measured systems" };
        let subject = Subject { systems: &[name], ..Subject::default() };
        let own = self.caveats.blocks(subject).next();
        let mut finding = match (own, self.leader.as_ref().map(|leader| &leader.rivals[..])) {
            (Some(Caveat { kind: Kind::LabelsDisagree, message, .. }), _) => {
                format!("{name} rates highest, but no winner can be named. {message}")
            }
            (Some(_), _) => {
                let reasons = self.caveats.reasons(subject).unwrap_or_default();
                format!("{name} rates highest, but no winner can be named, because {reasons}.")
            }
            (_, Some([])) => {
                format!("{name} is the best of {counted} {which}, clearly ahead of every other.")
            }
            (_, Some(rivals)) => {
                format!("{name} rates highest, but cannot be separated from {}.", listed(rivals))
            }
            // Stored by release 0.1.0, which separated systems only two at a time.
            (_, None) => format!("{name} rates highest."),
        };
        if !left_out.is_empty() {
            let left_out = left_out.iter().map(|name| format!("{name} ({})", self.notes(name)));
            finding += &format!(" Not counted: {}.", listed(left_out));
        }
        finding
    }
}
