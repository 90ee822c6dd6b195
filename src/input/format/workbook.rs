//! One sheet of a workbook: xlsx, xls or ods.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use calamine::{CellErrorType, Data, DataType, Reader, SheetType, SheetVisible, Sheets, Style};

use super::table::{self, Line, OPENING_LINES, find_header, is_blank};
use super::zipped::{self, too_many_cells, workbook_too_large};
use crate::error::{Error, Result};
use crate::input::ReadContext;
use crate::input::row::Visit;
use crate::limits::{CELLS, DOCUMENT_BYTES};

/// The filled cells of each row, after their columns. One stray cell can lie far from the rest.
#[derive(Default)]
struct Sheet(BTreeMap<u32, Vec<(u32, Data)>>);

/// What the sheets that are read have taken so far. Many cells can share one long text in the file.
#[derive(Default)]
struct Taken {
    cells: usize,
    bytes: usize,
}

impl Sheet {
    fn read(
        book: &mut Sheets<Cursor<&[u8]>>,
        name: &str,
        taken: &mut Taken,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let mut sheet = Self::default();
        let mut add = |(row, column), cell: Data| {
            taken.cells += 1;
            taken.bytes += cell.get_string().map_or(0, str::len);
            if taken.cells > CELLS {
                return Err(too_many_cells());
            } else if taken.bytes > DOCUMENT_BYTES {
                return Err(workbook_too_large());
            }
            sheet.0.entry(row).or_default().push((column, cell));
            Ok(())
        };
        if let Sheets::Xlsx(book) = book {
            let mut cells = book.worksheet_cells_reader(name)?;
            while let Some((cell, style)) = cells.next_cell_with_style_id()? {
                if !cell.get_value().is_empty() {
                    let value = cell.get_value().clone().into();
                    add(cell.get_position(), as_typed(value, cells.styles().get(style)))?;
                }
            }
        } else {
            let (cells, styles) = (book.worksheet_range(name)?, book.worksheet_style(name).ok());
            let (top, left) = cells.start().unwrap_or_default();
            for (row, column, cell) in cells.used_cells() {
                let place = (top + row as u32, left + column as u32);
                add(place, as_typed(cell.clone(), styles.as_ref().and_then(|all| all.get(place))))?;
            }
        }
        let is_space =
            |(_, cell): &(_, Data)| cell.get_string().is_some_and(|text| text.trim().is_empty());
        sheet.0.retain(|_, cells| !cells.iter().all(is_space));
        match sheet.0.len().saturating_mul(sheet.columns().len()) {
            ..=CELLS => Ok(sheet),
            _ => Err(too_many_cells().into()),
        }
    }

    fn columns(&self) -> std::ops::Range<usize> {
        let columns = || self.0.values().flatten().map(|&(column, _)| column as usize);
        columns().min().unwrap_or(0)..columns().max().map_or(0, |last| last + 1)
    }
}

pub(super) fn read(
    path: &Arc<Path>,
    bytes: &[u8],
    reading: &ReadContext,
    visit: Visit<'_>,
) -> Result<()> {
    let fault = |cause: String| Error::file(path, cause);
    zipped::check(bytes).map_err(fault)?;
    let mut book = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(|_| {
        fault("this is a damaged or protected workbook, or an archive that must be unpacked".into())
    })?;
    let all = book.sheet_names().join(", ");
    let wanted = reading.sheet();
    let (mut sheets, mut taken) = (Vec::new(), Taken::default());
    for sheet in book.sheets_metadata().to_vec() {
        let is_usual = sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet;
        if wanted.map_or(is_usual, |name| name.to_lowercase() == sheet.name.to_lowercase()) {
            let unreadable = |error| fault(format!("sheet `{}`: {error}", sheet.name));
            sheets.push(Sheet::read(&mut book, &sheet.name, &mut taken).map_err(unreadable)?);
        }
    }
    if let (Some(name), []) = (wanted, sheets.as_slice()) {
        return Err(fault(format!("there is no sheet `{name}`; the sheets are {all}")));
    }
    sheets.retain(|sheet| !sheet.0.is_empty());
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
fn as_typed(cell: Data, style: Option<&Style>) -> Data {
    let percent = || {
        let Data::Float(share) = cell else { return None };
        style?.number_format.as_ref().filter(|format| format.format_code.ends_with('%'))?;
        // Moving the point keeps the digits, which multiplying would not.
        let percent: f64 = format!("{share}e2").parse().ok()?;
        Some(Data::String(format!("{percent}%")))
    };
    percent().unwrap_or(cell)
}

fn has_known_header(path: &Path, sheet: &Sheet, reading: &ReadContext) -> bool {
    let opening = lines(path, sheet).flatten().filter(|line| !is_blank(line)).take(OPENING_LINES);
    find_header(&opening.collect::<Vec<_>>(), reading).is_some_and(|(_, known)| known > 0)
}

fn lines(path: &Path, sheet: &Sheet) -> impl Iterator<Item = Result<Line>> {
    let columns = sheet.columns();
    sheet.0.iter().map(move |(&row, filled)| {
        let (number, mut cells) = (row as usize + 1, vec![String::new(); columns.len()]);
        for (column, cell) in filled {
            cells[*column as usize - columns.start] =
                text(cell).map_err(|cause| Error::input(path, Some(number), cause))?;
        }
        Ok(Line { number, cells })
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
