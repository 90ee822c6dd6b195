//! How far a metric orders outputs as people do.

use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;

use crate::error::{Error, Result, listed};
use crate::input::{ReadContext, for_each_row};
use crate::stats::concordance::Concordance;
use crate::stats::random::Random;
use crate::stats::summary::{Interval, kendall_tau, mean};

/// By topic and system. A row may have no score.
pub(crate) struct Scores(BTreeMap<(String, String), Option<f64>>);

impl Scores {
    pub fn read(path: &Path, column: &str, reading: &ReadContext) -> Result<Self> {
        let column = column.trim().to_lowercase().replace(' ', "_");
        let mut scores = BTreeMap::new();
        for_each_row(path, reading, |row| {
            let (topic, system) = (row.topic()?, row.name("system")?);
            if !row.has(&column) {
                return Err(row.missing(&column));
            }
            match scores.insert((topic.clone(), system.clone()), row.field(&column)?) {
                Some(_) => {
                    Err(row.error(format!("system `{system}` has two rows for topic `{topic}`")))
                }
                None => Ok(()),
            }
        })?;
        Ok(Self(scores))
    }

    fn get(&self, key: &(String, String)) -> Option<f64> {
        self.0.get(key).copied().flatten()
    }
}

/// Kendall's tau-b, three ways.
#[derive(Debug, Serialize)]
pub(crate) struct Taus<T> {
    /// Across systems within a topic, averaged over topics.
    pub tau_per_topic: Option<T>,
    /// Across topics within a system, averaged over systems.
    pub tau_within_system: Option<T>,
    pub tau_pooled: Option<T>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Agreement {
    #[serde(flatten)]
    taus: Taus<f64>,
    pub intervals: Taus<Interval>,
    /// Outputs that both files score.
    pub pairs: usize,
    /// Outputs that only one file scores.
    pub unmatched: usize,
    /// Those in which one side is all tied. They count as 0, as in the MiRAGE paper.
    pub undefined_topics: usize,
    pub undefined_systems: usize,
    pub topics: BTreeMap<String, Option<f64>>,
    pub systems: BTreeMap<String, Option<f64>>,
    pub warnings: Vec<String>,
}

impl Agreement {
    /// The intervals come from `rounds` resamples of whole topics.
    pub fn new(metric: &Scores, human: &Scores, rounds: usize, seed: u64) -> Result<Self> {
        let mut topics = Vec::<&str>::new();
        let (mut rows, mut by_system) = (Vec::new(), BTreeMap::<&str, Vec<_>>::new());
        for key @ (topic, system) in metric.0.keys() {
            let Some((x, y)) = metric.get(key).zip(human.get(key)) else { continue };
            if topics.last() != Some(&topic.as_str()) {
                topics.push(topic);
            }
            rows.push((topics.len() - 1, x, y));
            by_system.entry(system).or_default().push((topics.len() - 1, x, y));
        }
        if rows.len() < 2 {
            return Err(Error::Usage(
                "the files have scores for fewer than two outputs in common; check their `topic` and `system` fields".into(),
            ));
        }

        // A topic or a system with one output has nothing to order, and is no tie.
        let ordered = |rows: &[(usize, f64, f64)]| {
            let (x, y): (Vec<_>, Vec<_>) = rows.iter().map(|row| (row.1, row.2)).unzip();
            (rows.len() > 1).then(|| kendall_tau(&x, &y))
        };
        let per_topic: Vec<_> = rows.chunk_by(|a, b| a.0 == b.0).map(ordered).collect();
        by_system.retain(|_, rows| rows.len() > 1);
        let within: Vec<_> = by_system.values().map(|rows| Concordance::new(rows)).collect();
        let pooled = Concordance::new(&rows);
        let taus = |copies: &[u16]| {
            let repeated = per_topic.iter().zip(copies).flat_map(|(tau, &count)| {
                tau.iter().cycle().take(count.into()).map(|tau| tau.unwrap_or(0.0))
            });
            let systems = within.iter().map(|system| system.tau(copies).unwrap_or(0.0));
            [mean(repeated), mean(systems), pooled.tau(copies)]
        };

        let once = vec![1; topics.len()];
        let resample = |round| Random::new(seed, "agree", round).resample(once.len(), once.len());
        let rounds = if topics.len() > 1 { rounds } else { 0 };
        let draws: Vec<_> =
            (0..rounds).into_par_iter().map(|round| taus(&resample(round))).collect();
        let values = taus(&once);
        let interval = |kind: usize| {
            let taus: Vec<f64> = draws.iter().filter_map(|draw| draw[kind]).collect();
            Some(Interval::from_draws(values[kind]?, &taus))
        };

        let topics: BTreeMap<_, _> = (topics.iter().zip(&per_topic))
            .filter_map(|(&topic, &tau)| Some((topic.to_owned(), tau?)))
            .collect();
        let systems: BTreeMap<_, _> = (by_system.keys().zip(&within))
            .map(|(&system, ranks)| (system.to_owned(), ranks.tau(&once)))
            .collect();
        let mut unmatched: Vec<_> = (metric.0.keys().chain(human.0.keys()))
            .filter(|key| metric.get(key).is_none() || human.get(key).is_none())
            .map(|(topic, system)| format!("{system} on {topic}"))
            .collect();
        unmatched.sort();
        unmatched.dedup();
        let left_out = (!unmatched.is_empty()).then(|| {
            let names = listed(unmatched.iter());
            format!("Left out, for lack of a score in one of the files: {names}.")
        });
        let [tau_per_topic, tau_within_system, tau_pooled] = values;
        Ok(Self {
            taus: Taus { tau_per_topic, tau_within_system, tau_pooled },
            intervals: Taus {
                tau_per_topic: interval(0),
                tau_within_system: interval(1),
                tau_pooled: interval(2),
            },
            pairs: rows.len(),
            unmatched: unmatched.len(),
            undefined_topics: topics.values().filter(|tau| tau.is_none()).count(),
            undefined_systems: systems.values().filter(|tau| tau.is_none()).count(),
            topics,
            systems,
            warnings: left_out.into_iter().collect(),
        })
    }
}
