//! What a model has already said in this run. Several features, the judge and the probes ask
//! about the same sentences; each is asked once, with or without the cache on disk.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use crate::error::Result;
use crate::outcome::Outcome;

pub(super) struct Memo<T>(RefCell<HashMap<blake3::Hash, Outcome<T>>>);

impl<T: Clone> Memo<T> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    /// The outcomes of each group of text pairs. `score` is called once, on those not seen before.
    pub fn score(
        &self,
        groups: &[Vec<(&str, &str)>],
        score: impl FnOnce(&[(&str, &str)]) -> Result<Vec<Outcome<T>>>,
    ) -> Result<Vec<Vec<Outcome<T>>>> {
        let key = |&(first, second): &(&str, &str)| {
            let mut hasher = blake3::Hasher::new();
            hasher.update(&first.len().to_le_bytes()).update(first.as_bytes());
            hasher.update(second.as_bytes()).finalize()
        };
        let mut known = self.0.borrow_mut();
        let mut asked = HashSet::new();
        let is_new =
            |pair: &(&str, &str)| !known.contains_key(&key(pair)) && asked.insert(key(pair));
        let new: Vec<_> = groups.iter().flatten().copied().filter(is_new).collect();
        if !new.is_empty() {
            known.extend(new.iter().map(key).zip(score(&new)?));
        }
        Ok(groups
            .iter()
            .map(|group| group.iter().map(|pair| known[&key(pair)].clone()).collect())
            .collect())
    }
}
