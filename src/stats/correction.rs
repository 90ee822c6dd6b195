//! Prediction-powered Bradley-Terry: what people would have said on all queries, from their
//! labels on a few and the judge's verdicts on all.
//!
//! Each label is moved by how far the judge's verdict on that query lies from the judge's mean for
//! the same two systems. Over randomly chosen queries these moves average to nothing whatever the
//! judge's bias, and they cancel the part of the noise that the judge can see.

use std::collections::{BTreeSet, HashMap};

use super::bradley_terry::{Count, Design};
use super::tournament::Game;

/// A human verdict, with the judge's score for the same two answers if it has one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Label {
    pub game: Game,
    pub judged: Option<f64>,
}

/// A game in the cell of its two systems, scored for the lower-numbered one.
struct Entry {
    query: usize,
    cell: usize,
    score: f64,
    judged: Option<f64>,
}

pub(crate) struct Correction {
    pub design: Design,
    /// The number of queries with a label or a verdict.
    pub queries: usize,
    /// How much the judge is trusted: 0 ignores it. Tuned to minimise the variance.
    pub reliance: f64,
    labels: Vec<Entry>,
    verdicts: Vec<Entry>,
}

impl Correction {
    pub fn new(systems: usize, labels: &[Label], verdicts: &[Game]) -> Self {
        let unordered = |game: &Game| (game.first.min(game.second), game.first.max(game.second));
        let pairs: BTreeSet<_> = labels.iter().map(|label| unordered(&label.game)).collect();
        let cells: HashMap<_, _> = pairs.iter().copied().zip(0..).collect();
        let games = labels.iter().map(|label| &label.game).chain(verdicts);
        let queries: BTreeSet<_> = games.map(|game| game.query).collect();
        let places: HashMap<_, _> = queries.into_iter().zip(0..).collect();
        let entry = |game: &Game, judged: Option<f64>| {
            let turn = |score: f64| if game.first < game.second { score } else { 1.0 - score };
            let cell = *cells.get(&unordered(game))?;
            let (score, judged) = (turn(game.score), judged.map(turn));
            Some(Entry { query: places[&game.query], cell, score, judged })
        };
        let mut correction = Self {
            design: Design::new(systems, pairs.into_iter().collect(), 0, Vec::new()),
            queries: places.len(),
            reliance: 0.0,
            labels: labels.iter().filter_map(|label| entry(&label.game, label.judged)).collect(),
            verdicts: verdicts.iter().filter_map(|game| entry(game, None)).collect(),
        };
        correction.reliance = correction.best_reliance();
        correction
    }

    /// The corrected count of each cell when query `q` is taken `weights[q]` times.
    pub fn tally(&self, weights: &[u16]) -> Vec<Count> {
        let judge = self.count(&self.verdicts, weights);
        let mut counts = self.count(&self.labels, weights);
        for label in self.labels.iter().filter(|label| weights[label.query] > 0) {
            let shift = self.reliance * label.deviation(&judge);
            counts[label.cell].wins -= f64::from(weights[label.query]) * shift;
        }
        counts
    }

    fn count(&self, entries: &[Entry], weights: &[u16]) -> Vec<Count> {
        let mut counts = vec![Count::default(); self.design.pairs.len()];
        for entry in entries {
            counts[entry.cell].add(entry.score, f64::from(weights[entry.query]));
        }
        counts
    }

    /// The slope of the labels on the judge's deviations.
    fn best_reliance(&self) -> f64 {
        let judge = self.count(&self.verdicts, &vec![1; self.queries]);
        let (mut covariance, mut variance) = (0.0, 0.0);
        for label in &self.labels {
            let deviation = label.deviation(&judge);
            covariance += deviation * (label.score - 0.5);
            variance += deviation * deviation;
        }
        // An underconfident judge's probabilities need scaling up, but not without bound.
        if variance > 1e-12 { (covariance / variance).clamp(0.0, 2.0) } else { 0.0 }
    }
}

impl Entry {
    fn deviation(&self, judge: &[Count]) -> f64 {
        self.judged.zip(judge[self.cell].mean()).map_or(0.0, |(judged, usual)| judged - usual)
    }
}
