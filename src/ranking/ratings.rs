//! From verdicts to each system's strength and its uncertainty.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::caveats::{self, is_too_little};
use crate::caveat::Caveats;
use crate::error::{Error, Result, listed};
use crate::progress::Step;
use crate::record::{Index, Verdict, Winner, cluster_id};
use crate::stats::bootstrap::{BootstrapFit, Resampling, Sample, estimate};
use crate::stats::bradley_terry::{Count, Design};
use crate::stats::correction::{Correction, Label};
use crate::stats::graph::has_cycle;
use crate::stats::summary::Interval;
use crate::stats::tournament::{Game, Tournament};

/// A standard deviation of about 3 logits: enough to keep an unbeaten system finite.
pub(crate) const DEFAULT_PRIOR: f64 = 0.1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ties {
    /// Half a win for each side
    Half,
    /// Leave ties out
    Drop,
}

/// How verdicts become strengths.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct FitOptions {
    pub ties: Ties,
    /// Count only the winner, ignoring `p_a`.
    pub hard: bool,
    /// Fit an advantage for the answer shown first.
    pub position: bool,
    /// The precision of the normal prior on every parameter.
    pub prior: f64,
    pub bootstrap: usize,
    pub seed: u64,
}

impl Default for FitOptions {
    fn default() -> Self {
        Self {
            ties: Ties::Half,
            hard: false,
            position: false,
            prior: DEFAULT_PRIOR,
            bootstrap: 1000,
            seed: 0,
        }
    }
}

impl FitOptions {
    /// A's share of the win, or `None` if the verdict is left out.
    pub fn score(&self, verdict: &Verdict) -> Option<f64> {
        let dropped = self.ties == Ties::Drop && verdict.winner == Winner::Tie;
        (!dropped).then(|| if self.hard { verdict.winner.score() } else { verdict.score() })
    }

    /// For side analyses, which must have an answer where the main fit has one.
    pub fn always_finite(&self) -> Self {
        Self { prior: self.prior.max(DEFAULT_PRIOR), ..*self }
    }

    /// For side analyses with covariates. Their cost grows with the verdicts and not the pairs of
    /// systems, so very many verdicts get fewer rounds.
    pub fn with_covariates(&self, verdicts: usize) -> Self {
        let affordable = (20_000_000 / verdicts.max(1)).max(200);
        Self { bootstrap: self.bootstrap.min(affordable), ..self.always_finite() }
    }

    fn resampling(&self) -> Resampling {
        Resampling { prior: self.prior, rounds: self.bootstrap, seed: self.seed }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Judged,
    Predicted,
}

#[derive(Debug, Clone)]
pub(crate) struct Rating {
    /// Its place in the `Index`.
    pub system: usize,
    pub strength: f64,
    /// The strength in each resample; the same rounds for every system.
    pub draws: Vec<f64>,
    /// 0 for the largest group of systems linked by verdicts.
    pub group: usize,
    pub verdicts: usize,
    /// Those on which it has a verdict; for a predicted system, the board's.
    pub queries: usize,
    pub source: Source,
    pub too_little_data: bool,
    pub outside_training_range: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Ratings {
    pub systems: Vec<Rating>,
    /// The coefficient of each covariate.
    pub coefficients: Vec<Interval>,
    pub first_position: Option<Interval>,
    pub verdicts: usize,
    pub queries: usize,
    pub caveats: Caveats,
}

/// Something about a pair of answers, besides their systems, that may sway the judge.
pub(crate) type Covariate<'a> = &'a dyn Fn(&Verdict) -> f64;

impl Ratings {
    /// Fits Bradley-Terry to `verdicts`, which are in [`Verdict::order`].
    pub fn fit(
        index: &Index,
        verdicts: &[Verdict],
        covariates: &[Covariate],
        method: &FitOptions,
    ) -> Result<Self> {
        Self::fit_showing(index, verdicts, covariates, method, &Step::default())
    }

    /// The same, counting its resamples in `progress`.
    pub(super) fn fit_showing(
        index: &Index,
        verdicts: &[Verdict],
        covariates: &[Covariate],
        method: &FitOptions,
        progress: &Step,
    ) -> Result<Self> {
        let rated = RatedSystems::of(index, verdicts, method)?;
        let games: Vec<_> = rated.games(verdicts).map(|(_, game)| game).collect();
        let values =
            |covariate: &Covariate| rated.games(verdicts).map(|(v, _)| covariate(v)).collect();
        let covariates: Vec<Vec<f64>> = covariates.iter().map(values).collect();
        let tournament = Tournament::new(rated.systems.len(), &games, &covariates, method.position);
        let design = &tournament.design;
        // Files that store each pair in a fixed order do not say which answer was shown first.
        if method.position && !has_cycle(design.systems, &design.pairs) {
            return Err(Error::Usage(
                "--position cannot tell an advantage for the first answer from strength, because the \
                 systems never change places in these verdicts"
                    .into(),
            ));
        }
        let one_sided = design.one_sided(&tournament.tally(&vec![1; tournament.queries]));
        let tally = |weights: &[u16]| tournament.tally(weights);
        let sample = Sample { units: tournament.queries, informative: tournament.queries };
        let estimate = estimate(design, sample, tally, method.resampling(), progress);
        let mut ratings = rated.ratings(design, &games, estimate, &one_sided)?;
        ratings.first_position = ratings.coefficients.pop_if(|_| method.position);
        Ok(ratings)
    }

    /// The strengths that people would give, from their `labels` and the judge's `verdicts`; and
    /// how much weight the judge earned. Only systems with labels are rated.
    pub fn corrected(
        index: &Index,
        labels: &[Verdict],
        verdicts: &[Verdict],
        method: &FitOptions,
    ) -> Result<(Self, f64)> {
        let method = method.always_finite();
        let rated = RatedSystems::of(index, labels, &method)?;
        let judge = Consensus::of(verdicts, &method);
        let label = |(verdict, game)| Label { game, judged: judge.score(verdict) };
        let labels: Vec<_> = rated.games(labels).map(label).collect();
        let verdicts: Vec<_> = rated.games(verdicts).map(|(_, game)| game).collect();
        let correction = Correction::new(rated.systems.len(), &labels, &verdicts);
        let games: Vec<_> = labels.iter().map(|label| label.game).collect();
        let tally = |weights: &[u16]| correction.tally(weights);
        let sample = Sample { units: correction.queries, informative: count_queries(&games) };
        let estimate =
            estimate(&correction.design, sample, tally, method.resampling(), &Step::default());
        Ok((rated.ratings(&correction.design, &games, estimate, &[])?, correction.reliance))
    }

    pub fn of(&self, system: usize) -> Option<&Rating> {
        self.systems.iter().find(|rating| rating.system == system)
    }

    /// The judged systems that can all be compared with each other.
    pub fn main_group(&self) -> impl Iterator<Item = &Rating> {
        self.systems.iter().filter(|rating| rating.group == 0 && rating.source == Source::Judged)
    }
}

/// The mean score of each pair on each query, however often and in whichever order it was judged.
pub(crate) struct Consensus(HashMap<(usize, usize, usize), Count>);

impl Consensus {
    pub fn of(verdicts: &[Verdict], method: &FitOptions) -> Self {
        let mut counts: HashMap<_, Count> = HashMap::new();
        for verdict in verdicts {
            if let Some(score) = method.score(verdict) {
                counts.entry((verdict.query, verdict.a, verdict.b)).or_default().add(score, 1.0);
            }
        }
        Self(counts)
    }

    /// A's share of the win on the query of `pair`.
    pub fn score(&self, pair: &Verdict) -> Option<f64> {
        let count = |a, b| self.0.get(&(pair.query, a, b)).copied().unwrap_or_default();
        let (forward, backward) = (count(pair.a, pair.b), count(pair.b, pair.a));
        let games = forward.games + backward.games;
        (games > 0.0).then(|| (forward.wins + backward.games - backward.wins) / games)
    }
}

fn count_queries(games: &[Game]) -> usize {
    games.chunk_by(|a, b| a.query == b.query).count()
}

/// The systems that have a game, numbered from 0.
struct RatedSystems<'a> {
    index: &'a Index,
    method: &'a FitOptions,
    systems: Vec<usize>,
}

impl<'a> RatedSystems<'a> {
    fn of(index: &'a Index, verdicts: &[Verdict], method: &'a FitOptions) -> Result<Self> {
        let mut plays = vec![false; index.systems.len()];
        for verdict in verdicts.iter().filter(|verdict| method.score(verdict).is_some()) {
            (plays[verdict.a], plays[verdict.b]) = (true, true);
        }
        let systems: Vec<_> = (0..plays.len()).filter(|&system| plays[system]).collect();
        if systems.is_empty() {
            let cause = if verdicts.is_empty() {
                "there are no verdicts to rank"
            } else {
                "every verdict is a tie, and ties are dropped"
            };
            return Err(Error::Usage(cause.into()));
        }
        Ok(Self { index, method, systems })
    }

    /// Queries that share an id are resampled together even across languages: they may be
    /// translations of one question, and if they are not, no harm is done.
    fn games<'v>(&self, verdicts: &'v [Verdict]) -> impl Iterator<Item = (&'v Verdict, Game)> {
        let queries = &self.index.queries;
        let mut units: Vec<usize> = (0..queries.len()).collect();
        for index in 1..units.len() {
            if cluster_id(&queries[index].id) == cluster_id(&queries[index - 1].id) {
                units[index] = units[index - 1];
            }
        }
        let mut places = vec![None; self.index.systems.len()];
        self.systems.iter().enumerate().for_each(|(place, &system)| places[system] = Some(place));
        verdicts.iter().enumerate().filter_map(move |(row, verdict)| {
            let query = if queries[verdict.query].id.is_empty() {
                queries.len() + row
            } else {
                units[verdict.query]
            };
            let (first, second) = (places[verdict.a]?, places[verdict.b]?);
            Some((verdict, Game { query, first, second, score: self.method.score(verdict)? }))
        })
    }

    fn names(&self, places: impl IntoIterator<Item = usize>) -> String {
        listed(places.into_iter().map(|place| self.index.systems[self.systems[place]].as_str()))
    }

    fn ratings(
        &self,
        design: &Design,
        games: &[Game],
        estimate: Option<BootstrapFit>,
        one_sided: &[usize],
    ) -> Result<Ratings> {
        let Some(BootstrapFit { mut values, mut draws, failed_rounds }) = estimate else {
            let cause = match one_sided {
                [] => "some term predicts the verdicts perfectly".to_owned(),
                _ => format!(
                    "these systems only won or only lost against the others: {}",
                    self.names(one_sided.iter().copied())
                ),
            };
            return Err(Error::Usage(format!(
                "no finite ratings exist, because {cause}. Use a --prior above 0"
            )));
        };
        let size = self.systems.len();
        let (mut verdicts, mut queries, mut last_query) =
            (vec![0; size], vec![0; size], vec![None; size]);
        for game in games {
            for side in [game.first, game.second] {
                verdicts[side] += 1;
                queries[side] +=
                    usize::from(last_query[side].replace(game.query) != Some(game.query));
            }
        }
        let mut two_most = vec![[0; 2]; size];
        for (&group, &own) in design.groups.iter().zip(&queries) {
            let [most, second] = two_most[group];
            two_most[group] = [most.max(own), most.min(own).max(second)];
        }
        let second_most = |place: usize| two_most[design.groups[place]][1];
        let is_thin = |place: usize| {
            is_too_little(
                queries[place],
                one_sided.binary_search(&place).is_ok(),
                second_most(place),
            )
        };
        // The zero is the mean of the well-measured systems, where a group has two. Else one system
        // with a single verdict would pass its uncertainty on to all.
        let mut measured = vec![0; size];
        (0..size).for_each(|place| measured[design.groups[place]] += usize::from(!is_thin(place)));
        let anchors = Vec::from_iter(
            (0..size).map(|place| !is_thin(place) || measured[design.groups[place]] < 2),
        );
        let is_anchor = |place: usize| anchors[place];
        if anchors.contains(&false) {
            design.centre_on(&mut values, is_anchor);
            for round in 0..draws[0].len() {
                let mut drawn = Vec::from_iter(draws.iter().map(|draws| draws[round]));
                design.centre_on(&mut drawn, is_anchor);
                draws.iter_mut().zip(drawn).for_each(|(draws, drawn)| draws[round] = drawn);
            }
        }
        let coefficients =
            (size..values.len()).map(|t| Interval::from_draws(values[t], &draws[t])).collect();
        let rating = |place: usize| Rating {
            system: self.systems[place],
            strength: values[place],
            draws: std::mem::take(&mut draws[place]),
            group: design.groups[place],
            verdicts: verdicts[place],
            queries: queries[place],
            source: Source::Judged,
            too_little_data: is_thin(place),
            outside_training_range: Vec::new(),
        };
        let mut ratings = Ratings {
            systems: (0..size).map(rating).collect(),
            coefficients,
            first_position: None,
            verdicts: games.len(),
            queries: count_queries(games),
            caveats: Caveats::default(),
        };
        ratings.caveats =
            caveats::of_fit(&ratings, self.index, self.method, one_sided, failed_rounds).collect();
        Ok(ratings)
    }
}
