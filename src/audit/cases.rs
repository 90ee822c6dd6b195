//! The rows of an audit, without their texts: what each is called and where it belongs.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use super::benchmark::{Benchmark, TIES, is_translation};
use super::languages::is_foreign;
use super::sources::{Source, TRANSLATION, language_in_name};
use crate::error::{Error, Result};
use crate::input::{language_code, lookalikes};
use crate::record::{LANGUAGE, RowKey, SliceValues, Slices, UNKNOWN_LANGUAGE, cluster_id};
use crate::stats::random::stable_hash;

/// The subset of rows that name none.
const NO_SUBSET: &str = "all";

pub(super) type Place = (Arc<Path>, usize);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Case {
    /// As [`language_code`] gives it.
    pub language: Arc<str>,
    pub subset: Arc<str>,
    pub id: Id,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Id {
    Given(Arc<str>),
    /// The row's place among those of its language and subset that have no id.
    Counted(usize),
}

impl Case {
    pub fn given_id(&self) -> Option<&str> {
        match &self.id {
            Id::Given(id) => Some(id),
            Id::Counted(_) => None,
        }
    }

    /// Of a row of RewardBench 2's Ties: whether it has several right answers, and its question.
    pub fn ties_part(&self) -> Option<(bool, &str)> {
        let (kind, question) =
            self.given_id().filter(|_| &*self.subset == TIES)?.split_once(':')?;
        ["ref", "tied"].contains(&kind).then_some((kind == "tied", question))
    }

    /// Alike for the rows that ask one question, in whatever language.
    pub fn cluster(&self) -> u64 {
        match (&self.id, self.ties_part()) {
            (_, Some((_, question))) => stable_hash(0, &[TIES, question]),
            (Id::Given(id), _) => stable_hash(0, &[&self.subset, cluster_id(id)]),
            (Id::Counted(place), _) => {
                stable_hash(0, &[&self.subset, &self.language, &place.to_string()])
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Cases {
    pub list: Vec<Case>,
    /// Of each case, from all the files that name it.
    pub slice_values: Vec<SliceValues>,
    /// Some row has more than two responses.
    pub several_wrong: bool,
    index: HashMap<Case, usize>,
    /// Each language's spelling in the files, or its code if they have several.
    spellings: BTreeMap<Arc<str>, String>,
    /// Where each subset first appears.
    subsets: BTreeMap<Arc<str>, Place>,
    /// Language codes; when there are any, other rows are left out.
    wanted: Vec<String>,
}

/// The cases that one model, or the preference files, have named so far.
#[derive(Default)]
pub(super) struct Seen {
    places: HashMap<usize, Place>,
    without_id: HashMap<(Arc<str>, Arc<str>), usize>,
}

impl Seen {
    pub fn has(&self, case: usize) -> bool {
        self.places.contains_key(&case)
    }
}

fn shared<V>(names: &BTreeMap<Arc<str>, V>, name: &str) -> Arc<str> {
    names.get_key_value(name).map_or_else(|| name.into(), |(known, _)| Arc::clone(known))
}

impl Cases {
    pub fn of_languages(wanted: &[String]) -> Self {
        Self { wanted: wanted.to_vec(), ..Self::default() }
    }

    /// The index of the row's case, or `None` if its language is not wanted.
    pub fn enter(
        &mut self,
        source: &Source,
        place: Place,
        row_key: RowKey,
        seen: &mut Seen,
    ) -> Result<Option<usize>> {
        let subset = shared(&self.subsets, row_key.subset.as_deref().unwrap_or(NO_SUBSET));
        let written = (source.language.clone().or(row_key.language))
            .or_else(|| language_in_name(&source.path))
            .unwrap_or_else(|| UNKNOWN_LANGUAGE.into());
        let language = shared(&self.spellings, &language_code(&written));
        let is_wanted =
            |code: &String| **code == *language || code == TRANSLATION && is_translation(&subset);
        if !self.wanted.is_empty() && !self.wanted.iter().any(is_wanted) {
            return Ok(None);
        }
        let spelling =
            self.spellings.entry(Arc::clone(&language)).or_insert_with(|| written.clone());
        if *spelling != written {
            *spelling = language.to_string();
        }
        self.subsets.entry(Arc::clone(&subset)).or_insert_with(|| place.clone());
        let id = row_key.id.map(|id| Id::Given(id.into())).unwrap_or_else(|| {
            let count = seen.without_id.entry((language.clone(), subset.clone())).or_default();
            *count += 1;
            Id::Counted(*count)
        });
        let case = Case { language, subset, id };
        let index = *self.index.entry(case.clone()).or_insert_with(|| {
            self.list.push(case);
            self.slice_values.push(SliceValues::new());
            self.list.len() - 1
        });
        for (field, values) in row_key.slices {
            self.slice_values[index].entry(field).or_default().extend(values);
        }
        match seen.places.entry(index) {
            Entry::Vacant(free) => drop(free.insert(place)),
            Entry::Occupied(taken) => {
                let (path, line) = taken.get();
                return Err(Error::input(
                    &place.0,
                    Some(place.1),
                    format!(
                        "duplicate id `{}`: {}, line {line} has it too, in the same subset and language",
                        self.list[index].given_id().unwrap_or_default(),
                        path.display(),
                    ),
                ));
            }
        }
        Ok(Some(index))
    }

    /// The cases' places, by the fields of `--by` and by language.
    pub fn slices(&self, benchmark: Benchmark) -> Slices<usize> {
        let mut slices = Slices::default();
        for (at, (case, values)) in self.list.iter().zip(&self.slice_values).enumerate() {
            slices.add(at, values);
            if benchmark.has_language(&case.subset) {
                let language = [self.spelling(&case.language).into()];
                slices.add(at, &[(LANGUAGE.into(), language.into())].into());
            }
        }
        slices
    }

    /// The cluster that each case at `places` would have if there were no others.
    pub fn clusters_among(&self, places: &[usize]) -> HashMap<usize, u64> {
        let mut counts = HashMap::<_, usize>::new();
        let cluster = |&at: &usize| {
            let mut case = self.list[at].clone();
            if let Id::Counted(place) = &mut case.id {
                let count = counts.entry((case.language.clone(), case.subset.clone())).or_default();
                *count += 1;
                *place = *count;
            }
            (at, case.cluster())
        };
        places.iter().map(cluster).collect()
    }

    pub fn spelling<'a>(&'a self, code: &'a str) -> &'a str {
        self.spellings.get(code).map_or(code, String::as_str)
    }

    /// The benchmark that was `named`, in which an unknown subset is an error, or else the one
    /// that the subsets suggest.
    pub fn benchmark(
        &self,
        named: Option<Benchmark>,
        warnings: &mut Vec<String>,
    ) -> Result<Benchmark> {
        let missing =
            |code: &&String| *code != TRANSLATION && !self.spellings.contains_key(code.as_str());
        let first = self.wanted.first().filter(|_| self.list.is_empty());
        if let Some(code) = self.wanted.iter().find(missing).or(first) {
            return Err(Error::Usage(format!("--languages: no row is in `{code}`")));
        }
        let subsets: Vec<&str> = self.subsets.keys().map(AsRef::as_ref).collect();
        warnings.extend(lookalikes("subsets", subsets.iter().copied()));
        let translated = self.spellings.keys().any(|code| is_foreign(code));
        let benchmark =
            named.unwrap_or_else(|| Benchmark::recognise(&subsets, translated, self.several_wrong));
        for (subset, (path, line)) in
            self.subsets.iter().filter(|(subset, _)| !benchmark.knows(subset))
        {
            let fault = |rest: &str| {
                let title = benchmark.title();
                let cause =
                    format!("unknown subset `{subset}`: {title} has none of that name; {rest}");
                Error::input(path, Some(*line), cause)
            };
            if named.is_some() {
                return Err(fault("mend it, or pass --benchmark none"));
            }
            warnings.push(fault("it counts in `accuracy`, but not in `overall`").to_string());
        }
        let misnamed = |case: &&Case| &*case.subset == TIES && case.ties_part().is_none();
        if let Some(case) =
            self.list.iter().find(misnamed).filter(|_| benchmark == Benchmark::Second)
        {
            let (path, line) = &self.subsets[TIES];
            let id = case.given_id().unwrap_or_default();
            let cause = format!(
                "the rows of Ties, which start here, need ids such as ref:1 and tied:1, not `{id}`"
            );
            return Err(Error::input(path, Some(*line), cause));
        }
        Ok(benchmark)
    }
}
