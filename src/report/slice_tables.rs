//! The results of slices, and the ways in which they really differ from the whole.

use std::collections::BTreeMap;

use super::audit_tables;
use super::tables::{self, Column, Table};
use crate::audit::Audit;
use crate::ranking::board::Board;
use crate::ranking::boards::Boards;
use crate::ranking::differences::SliceDifference;
use crate::record::LANGUAGE;

/// A table with a column for each of more slices than this is too wide to read.
const MOST_COLUMNS: usize = 12;
const MOST_SENTENCES: usize = 10;

/// What the board of each value of `field` shows, as far as its caveats allow.
pub(super) fn findings(field: &str, slices: &BTreeMap<String, Board>) -> Table {
    let columns: &[Column<(&String, &Board)>] = &[
        (field, &|(value, _)| value.clone()),
        ("Queries", &|(_, board)| board.queries.to_string()),
        ("Finding", &|(_, board)| board.finding()),
    ];
    Table::of(slices, columns)
}

/// For each field of `--by`: the findings, and each system's strengths.
pub(super) fn boards(boards: &Boards) -> Vec<Table> {
    let of_field = |(field, slices): (&String, &BTreeMap<String, Board>)| {
        // The languages' strengths are shown without being asked for.
        let is_shown = slices.len() <= MOST_COLUMNS && *slices != boards.languages;
        let strengths = is_shown.then(|| tables::strengths(&boards.overall, slices));
        [findings(field, slices)].into_iter().chain(strengths)
    };
    boards.slices.iter().flat_map(of_field).collect()
}

/// For each model and each field of `--by` but the language, which has tables of its own.
pub(super) fn audit(audit: &Audit) -> Vec<Table> {
    let tables = audit.models.iter().flat_map(|audited| {
        let fields = audited.slices.iter().filter(|(field, _)| *field != LANGUAGE);
        fields.map(|(field, slices)| {
            audit_tables::slices(&format!("{}, by {field}", audited.model), slices)
        })
    });
    tables.collect()
}

/// A line for each of the largest differences, and one that counts the rest.
pub(super) fn paragraph<'a>(
    differences: impl IntoIterator<Item = &'a SliceDifference>,
) -> Option<String> {
    let mut differences = differences.into_iter();
    let mut lines =
        Vec::from_iter(differences.by_ref().take(MOST_SENTENCES).map(SliceDifference::sentence));
    let rest = differences.count();
    lines.extend((rest > 0).then(|| format!("The JSON's `slice_differences` has {rest} more.")));
    (!lines.is_empty()).then(|| lines.join("\n"))
}
