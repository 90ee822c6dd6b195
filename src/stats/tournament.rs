//! Games, laid out so that they can be counted again quickly under new weights for the queries.

use std::collections::HashMap;

use super::bradley_terry::{Count, Design};

/// One verdict, as numbers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Game {
    /// Games with the same number are resampled together.
    pub query: usize,
    pub first: usize,
    pub second: usize,
    /// The first system's share of the win: 1, 0, a half for a tie, or a probability.
    pub score: f64,
}

struct Entry {
    query: u32,
    cell: u32,
    score: f64,
}

pub(crate) struct Tournament {
    pub design: Design,
    /// The number of queries that have a game.
    pub queries: usize,
    entries: Vec<Entry>,
}

impl Tournament {
    /// `games` come sorted by query. Each of `covariates` holds a value for every game, and gets
    /// a term in the model; so does `position`, last.
    pub fn new(systems: usize, games: &[Game], covariates: &[Vec<f64>], position: bool) -> Self {
        let mut pairs = Vec::new();
        let mut values = Vec::new();
        let mut cell_of_pair = HashMap::new();
        let mut entries = Vec::with_capacity(games.len());
        let mut queries = 0;
        for (index, game) in games.iter().enumerate() {
            queries += usize::from(index == 0 || games[index - 1].query != game.query);
            let pair = (game.first, game.second);
            let mut new_cell = || {
                values.extend(covariates.iter().map(|covariate| covariate[index]));
                values.extend(position.then_some(1.0));
                pairs.push(pair);
                pairs.len() as u32 - 1
            };
            // Without covariates all games of a pair have the same odds, so they share a cell.
            let cell = if covariates.is_empty() {
                *cell_of_pair.entry(pair).or_insert_with(new_cell)
            } else {
                new_cell()
            };
            entries.push(Entry { query: queries as u32 - 1, cell, score: game.score });
        }
        let terms = covariates.len() + usize::from(position);
        Self { design: Design::new(systems, pairs, terms, values), queries, entries }
    }

    /// The count of each cell when query `q` is taken `weights[q]` times.
    pub fn tally(&self, weights: &[u16]) -> Vec<Count> {
        let mut counts = vec![Count::default(); self.design.pairs.len()];
        for entry in &self.entries {
            let weight = f64::from(weights[entry.query as usize]);
            counts[entry.cell as usize].add(entry.score, weight);
        }
        counts
    }
}
