//! Slices: the parts of a run's rows that have one value in a field, such as a language.

use std::collections::{BTreeMap, BTreeSet};

/// The field by which every result is sliced, whether or not `--by` names it.
pub(crate) const LANGUAGE: &str = "language";

/// By field, and then by value.
pub(crate) type BySlice<T> = BTreeMap<String, BTreeMap<String, T>>;

/// One row's values, by field. It is in the slice of each.
pub(crate) type SliceValues = BTreeMap<String, BTreeSet<String>>;

/// Each slice's field, value and contents.
pub(crate) fn each_slice<T>(slices: &BySlice<T>) -> impl Iterator<Item = (&str, &str, &T)> {
    slices.iter().flat_map(|(field, of_field)| {
        of_field.iter().map(move |(value, slice)| (&**field, &**value, slice))
    })
}

/// The same slices, each as `change` makes it from its field, value and contents.
pub(crate) fn map_slices<T, U>(
    slices: &BySlice<T>,
    mut change: impl FnMut(&str, &str, &T) -> U,
) -> BySlice<U> {
    let of_field = |(field, all): (&String, &BTreeMap<String, T>)| {
        let changed = all.iter().map(|(value, slice)| (value.clone(), change(field, value, slice)));
        (field.clone(), changed.collect())
    };
    slices.iter().map(of_field).collect()
}

/// A result's `languages`, and its `slices`, which have the languages only if `by` asks for them.
pub(crate) fn split_languages<T: Clone>(
    mut slices: BySlice<T>,
    by: &[String],
) -> (BTreeMap<String, T>, BySlice<T>) {
    let is_asked = by.iter().any(|field| field == LANGUAGE);
    let languages = if is_asked { slices.get(LANGUAGE).cloned() } else { slices.remove(LANGUAGE) };
    (languages.unwrap_or_default(), slices)
}

/// The values of a pair of rows: those that both have.
pub(crate) fn shared_values([mut first, second]: [SliceValues; 2]) -> SliceValues {
    first.iter_mut().for_each(|(field, all)| all.retain(|value| second[field].contains(value)));
    first
}

/// Rows, sorted into slices in the order in which they come.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Slices<Row> {
    pub members: BySlice<Vec<Row>>,
    /// By field, how many rows have no value.
    pub outside: BTreeMap<String, usize>,
}

impl<Row> Default for Slices<Row> {
    fn default() -> Self {
        Self { members: BySlice::new(), outside: BTreeMap::new() }
    }
}

impl<Row: Copy> Slices<Row> {
    /// Whether some row has a value in `field`.
    pub fn has(&self, field: &str) -> bool {
        self.members.get(field).is_some_and(|slices| !slices.is_empty())
    }

    pub fn add(&mut self, row: Row, values: &SliceValues) {
        for (field, values) in values {
            *self.outside.entry(field.clone()).or_default() += usize::from(values.is_empty());
            let of_field = self.members.entry(field.clone()).or_default();
            values.iter().for_each(|value| of_field.entry(value.clone()).or_default().push(row));
        }
    }

    pub fn append(&mut self, other: Self) {
        for (field, value, rows) in each_slice(&other.members) {
            self.members
                .entry(field.into())
                .or_default()
                .entry(value.into())
                .or_default()
                .extend(rows);
        }
        for (field, count) in other.outside {
            *self.outside.entry(field).or_default() += count;
        }
    }
}
