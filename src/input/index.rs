//! Numbers systems and queries as they are met, and again in sorted order once all are known.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use crate::error::{Error, Result};
use crate::limits::{LANGUAGES, SYSTEMS};
use crate::record::Query;

pub(super) struct Numbering<T>(HashMap<T, usize>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Ord + Hash> Numbering<T> {
    pub fn number(&mut self, item: T) -> usize {
        let next = self.0.len();
        *self.0.entry(item).or_insert(next)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The items in order, and the place there of each number that was given out.
    pub fn sorted(self) -> (Vec<T>, Vec<usize>) {
        let mut numbered: Vec<_> = self.0.into_iter().collect();
        numbered.sort_unstable();
        let mut places = vec![0; numbered.len()];
        numbered.iter().enumerate().for_each(|(place, (_, number))| places[*number] = place);
        (numbered.into_iter().map(|(item, _)| item).collect(), places)
    }
}

/// Refuses more systems or languages than a run can have, which points to a wrong column.
pub(super) fn check_size(systems: usize, queries: &[Query]) -> Result<()> {
    let languages = queries.iter().map(|query| &query.language).collect::<HashSet<_>>().len();
    let counts = [("systems", systems, SYSTEMS), ("languages", languages, LANGUAGES)];
    match counts.into_iter().find(|&(_, count, limit)| count > limit) {
        Some((what, _, limit)) => Err(Error::Usage(format!(
            "the files name more than the limit of {limit} {what}; check the field that holds them"
        ))),
        None => Ok(()),
    }
}
