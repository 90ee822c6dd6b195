//! Lines of cells, from a text file or a sheet, read as a header and rows.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::input::ReadContext;
use crate::input::layouts::is_known_field;
use crate::input::number::Decimals;
use crate::input::row::{Row, Visit, field_name};
use crate::input::spelling::keyword;

/// The header is sought among this many lines.
pub(super) const OPENING_LINES: usize = 20;
/// What a spreadsheet calls the sums in its last row.
const TOTALS: [&str; 3] = ["total", "totals", "grand total"];

pub(super) struct Line {
    pub number: usize,
    pub cells: Vec<String>,
}

fn filled(line: &Line) -> usize {
    line.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

pub(super) fn is_blank(line: &Line) -> bool {
    line.cells.iter().all(|cell| cell.trim().is_empty())
}

/// The place of the header, and how many of its names are known. Titles may stand above it, as
/// long as each has fewer cells.
pub(super) fn find_header(lines: &[Line], reading: &ReadContext) -> Option<(usize, usize)> {
    let mut widest = 0;
    let wider = |(_, line): &(usize, &Line)| {
        let before = widest;
        widest = widest.max(filled(line));
        widest > before
    };
    let merit = |(at, line): (usize, &Line)| {
        let known = line.cells.iter().filter(|cell| is_known_field(cell, reading)).count();
        (known, known == 0 && filled(line) > 1, Reverse(at))
    };
    let (known, _, Reverse(at)) = lines.iter().enumerate().filter(wider).map(merit).max()?;
    Some((at, known))
}

/// Two columns under no known name have no header, if `unnamed` gives them their names.
pub(super) fn read(
    path: &Arc<Path>,
    delimiter: u8,
    lines: impl Iterator<Item = Result<Line>>,
    unnamed: Option<[&str; 2]>,
    reading: &ReadContext,
    visit: Visit<'_>,
) -> Result<()> {
    let mut lines = lines.filter(|line| !line.as_ref().is_ok_and(is_blank)).fuse();
    let opening: Vec<_> = lines.by_ref().take(OPENING_LINES).collect::<Result<_>>()?;
    let Some((at, known)) = find_header(&opening, reading) else { return Ok(()) };
    let decimals = Decimals::of(delimiter, opening.iter().flat_map(|line| &line.cells));
    let unnamed = unnamed.filter(|_| known == 0 && opening[at].cells.len() == 2);
    let names = unnamed.map(|names| Line { number: 1, cells: names.map(Into::into).into() });
    let header = Header::new(names.as_ref().unwrap_or(&opening[at]))
        .map_err(|cause| Error::input(path, Some(opening[at].number), cause))?;
    let mut lines =
        opening.into_iter().skip(at + usize::from(names.is_none())).map(Ok).chain(lines).peekable();
    while let Some(Line { number, cells }) = lines.next().transpose()? {
        let fault = |cause: String| Error::input(path, Some(number), cause);
        header.check_width(&cells).map_err(fault)?;
        if lines.peek().is_none() && TOTALS.contains(&keyword(&cells[0]).as_str()) {
            return Err(fault(format!("`{}` is a row of totals; remove it", cells[0])));
        }
        if !header.is_repeated_by(&cells) {
            visit(Row::new(path, number, header.fields(cells)).in_table(decimals))?;
        }
    }
    Ok(())
}

struct Header {
    line: usize,
    names: Vec<String>,
    /// Typed as `a, b, c`: the space belongs to the separator.
    spaced: bool,
}

impl Header {
    fn new(Line { number, cells }: &Line) -> Result<Self, String> {
        let mut names: Vec<String> = cells.iter().map(|cell| field_name(cell)).collect();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            return Err(format!("the column `{name}` appears twice"));
        }
        let spaced = cells.len() > 1 && cells[1..].iter().all(|name| name.starts_with(' '));
        Ok(Self { line: *number, names, spaced })
    }

    fn check_width(&self, cells: &[String]) -> Result<(), String> {
        let (found, expected, line) = (cells.len(), self.names.len(), self.line);
        let advice = if found < expected {
            "remove any notes, or end the row with empty cells"
        } else if cells[expected..].iter().any(|cell| !cell.is_empty()) {
            "name every column, and quote cells that hold the separator"
        } else {
            return Ok(());
        };
        Err(format!(
            "the row has {found} cells, but the header on line {line} has {expected}; {advice}"
        ))
    }

    /// As happens when files are joined with `cat`. In a lone column it could as well be a value.
    fn is_repeated_by(&self, cells: &[String]) -> bool {
        let is_name = |(name, cell): (&String, &String)| {
            cell.len() < 2 * name.len() + 8
                && field_name(cell.trim_start_matches('\u{feff}')) == *name
        };
        self.names.len() > 1 && self.names.iter().zip(cells).all(is_name)
    }

    fn fields(&self, cells: Vec<String>) -> serde_json::Map<String, Value> {
        let value = |cell: String| match cell.strip_prefix(' ') {
            Some(rest) if self.spaced => Value::from(rest),
            _ => Value::from(cell),
        };
        // Unnamed columns are pandas' index, or a spreadsheet's margin.
        let named = self.names.iter().zip(cells).filter(|(name, _)| !name.is_empty());
        named.map(|(name, cell)| (name.clone(), value(cell))).collect()
    }
}
