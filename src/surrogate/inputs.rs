//! The features of a run, as a forest reads them.

use super::table::{SystemRow, Table};
use crate::features::{Feature, Features};
use crate::ranking::ratings::Ratings;
use crate::record::AnswerSet;
use crate::stats::bradley_terry::Count;

pub(crate) struct Inputs<'a> {
    pub set: &'a AnswerSet,
    /// Its overlap with itself is undefined, so it would be an odd row out; it is never trained on.
    reference_system: Option<usize>,
    pub features: Vec<Feature>,
    /// By feature, then by answer.
    pub columns: Vec<Vec<Option<f64>>>,
}

impl<'a> Inputs<'a> {
    /// Leaves out features that are the same for every answer.
    pub fn new(set: &'a AnswerSet, features: &Features, reference_system: Option<usize>) -> Self {
        let varies = |(_, column): &(&Feature, &Vec<Option<f64>>)| {
            column.iter().any(|value| *value != column[0])
        };
        let scaled = |(&feature, column): (&Feature, &Vec<Option<f64>>)| {
            // One runaway answer would otherwise dominate a mean of counts.
            let is_count = matches!(feature, Feature::Length | Feature::Lines | Feature::Markdown);
            (
                feature,
                column
                    .iter()
                    .map(|value| value.map(|x| if is_count { x.ln_1p() } else { x }))
                    .collect::<Vec<_>>(),
            )
        };
        let (features, columns) = features.0.iter().filter(varies).map(scaled).unzip();
        Self { set, reference_system, features, columns }
    }

    pub fn names(&self) -> Vec<String> {
        self.features.iter().map(|feature| feature.name()).collect()
    }

    /// A weight of 1 for each query in `language`, or for every query.
    pub fn scope(&self, language: Option<&str>) -> Vec<u16> {
        let queries = self.set.index.queries.iter();
        queries.map(|query| u16::from(language.is_none_or(|code| code == query.language))).collect()
    }

    /// Each system's mean features when query `q` is taken `weights[q]` times.
    pub fn system_means(&self, weights: &[u16]) -> Vec<Vec<Option<f64>>> {
        let mut sums =
            vec![vec![Count::default(); self.columns.len()]; self.set.index.systems.len()];
        for query in (0..weights.len()).filter(|&query| weights[query] > 0) {
            for index in self.set.answering(query) {
                for (sum, column) in
                    sums[self.set.answers[index].system].iter_mut().zip(&self.columns)
                {
                    column[index]
                        .into_iter()
                        .for_each(|value| sum.add(value, f64::from(weights[query])));
                }
            }
        }
        sums.iter().map(|sums| sums.iter().map(Count::mean).collect()).collect()
    }

    /// The judged systems that a forest can learn from, and their table.
    pub fn table(&self, means: &[Vec<Option<f64>>], ratings: &Ratings) -> (Vec<usize>, Table) {
        let usable = |system: usize| {
            Some(system) != self.reference_system && means[system].iter().any(Option::is_some)
        };
        let (systems, rows) = (ratings.main_group().filter(|rating| usable(rating.system)))
            .map(|rating| {
                let system = self.set.index.systems[rating.system].clone();
                (
                    rating.system,
                    SystemRow {
                        system,
                        values: means[rating.system].clone(),
                        target: rating.strength,
                    },
                )
            })
            .unzip();
        (systems, Table { features: self.names(), rows })
    }
}
