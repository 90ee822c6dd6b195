//! One sheet of a workbook: xlsx, xls or ods.

use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use calamine::{CellErrorType, Data, Range, Reader, SheetType, SheetVisible, StyleRange};

use super::table::{self, Line, OPENING_LINES, find_header, is_blank};
use crate::error::{Error, Result};
use crate::input::ReadContext;
use crate::input::row::Visit;

pub(super) fn read(
    path: &Arc<Path>,
    bytes: &[u8],
    reading: &ReadContext,
    visit: Visit<'_>,
) -> Result<()> {
    let fault = |cause: String| Error::file(path, cause);
    let mut book = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(|_| {
        fault("this is a damaged or protected workbook, or an archive that must be unpacked".into())
    })?;
    let all = book.sheet_names().join(", ");
    let wanted = reading.sheet();
    let mut sheets = Vec::new();
    for sheet in book.sheets_metadata().to_vec() {
        let is_usual = sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet;
        if wanted.map_or(is_usual, |name| name.to_lowercase() == sheet.name.to_lowercase()) {
            let unreadable = |error| fault(format!("sheet `{}`: {error}", sheet.name));
            let mut cells = book.worksheet_range(&sheet.name).map_err(unreadable)?;
            book.worksheet_style(&sheet.name)
                .iter()
                .for_each(|styles| show_percents(&mut cells, styles));
            sheets.push(cells);
        }
    }
    if let (Some(name), []) = (wanted, sheets.as_slice()) {
        return Err(fault(format!("there is no sheet `{name}`; the sheets are {all}")));
    }
    sheets.retain(|sheet| !sheet.is_empty());
    // A sheet of notes beside the data needs no choice.
    if sheets.iter().any(|sheet| has_known_header(path, sheet, reading)) {
        sheets.retain(|sheet| has_known_header(path, sheet, reading));
    }
    match sheets.as_slice() {
        [] => Ok(()),
        [only] => table::read(path, b',', lines(path, only), None, reading, visit),
        _ => Err(fault(format!("several sheets hold rows; choose one of {all} with --sheet"))),
    }
}

/// What was typed as `45%` is stored as 0.45.
fn show_percents(cells: &mut Range<Data>, styles: &StyleRange) {
    let (top, left) = cells.start().unwrap_or_default();
    let percent = |(row, column, cell): (usize, usize, &Data)| {
        let place = (top + row as u32, left + column as u32);
        let Data::Float(share) = cell else { return None };
        styles
            .get(place)?
            .number_format
            .as_ref()
            .filter(|format| format.format_code.ends_with('%'))?;
        // Moving the point keeps the digits, which multiplying would not.
        let percent: f64 = format!("{share}e2").parse().ok()?;
        Some((place, Data::String(format!("{percent}%"))))
    };
    let shown = Vec::from_iter(cells.used_cells().filter_map(percent));
    shown.into_iter().for_each(|(place, cell)| cells.set_value(place, cell));
}

fn has_known_header(path: &Path, sheet: &Range<Data>, reading: &ReadContext) -> bool {
    let opening = lines(path, sheet).flatten().filter(|line| !is_blank(line)).take(OPENING_LINES);
    find_header(&opening.collect::<Vec<_>>(), reading).is_some_and(|(_, known)| known > 0)
}

fn lines(path: &Path, sheet: &Range<Data>) -> impl Iterator<Item = Result<Line>> {
    let first = sheet.start().map_or(0, |(row, _)| row as usize) + 1;
    (first..).zip(sheet.rows()).map(move |(number, cells)| {
        let text = |cell| text(cell).map_err(|cause| Error::input(path, Some(number), cause));
        Ok(Line { number, cells: cells.iter().map(text).collect::<Result<_>>()? })
    })
}

fn text(cell: &Data) -> Result<String, String> {
    match cell {
        Data::Error(CellErrorType::NA) => Ok(String::new()),
        Data::Error(error) => {
            Err(format!("a cell shows {error}; was its text taken for a formula?"))
        }
        Data::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64() * 86_400.0).round() as i64;
            let minutes = format!("{}:{:02}", seconds / 3600, seconds / 60 % 60);
            Ok(if seconds % 60 == 0 { minutes } else { format!("{minutes}:{:02}", seconds % 60) })
        }
        Data::DateTime(moment) => Ok(match moment.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => format!("{year}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        }),
        other => Ok(other.to_string()),
    }
}
