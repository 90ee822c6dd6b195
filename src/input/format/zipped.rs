//! What a zipped workbook would unpack to, found before it is opened.

use std::io::{BufRead, BufReader, Cursor};

use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use crate::limits::{CELLS, DOCUMENT_BYTES, RECORD_BYTES, too_large};

pub(super) fn workbook_too_large() -> String {
    too_large("the unpacked workbook", DOCUMENT_BYTES)
}

pub(super) fn too_many_cells() -> String {
    format!("the workbook has more than the limit of {CELLS} cells")
}

/// Gives the limit that the workbook goes past. Damage is left for its reader to name.
pub(super) fn check(bytes: &[u8]) -> Result<(), String> {
    let Ok(mut archive) = ZipArchive::new(Cursor::new(bytes)) else { return Ok(()) };
    if archive.decompressed_size().is_some_and(|stated| stated > DOCUMENT_BYTES as u128) {
        return Err(workbook_too_large());
    }
    // The stated sizes may be wrong.
    let mut total = 0;
    for index in 0..archive.len() {
        let Ok(part) = archive.by_index(index) else { continue };
        let (mut part, mut since_tag) = (BufReader::with_capacity(1 << 16, part), 0);
        while let Ok(piece @ [_, ..]) = part.fill_buf() {
            let length = piece.len();
            since_tag = if piece.contains(&b'<') { 0 } else { since_tag + length };
            total += length;
            if since_tag > RECORD_BYTES {
                return Err(too_large("a cell", RECORD_BYTES));
            } else if total > DOCUMENT_BYTES {
                return Err(workbook_too_large());
            }
            part.consume(length);
        }
    }
    archive.by_name("content.xml").map_or(Ok(()), |ods| check_repeats(BufReader::new(ods)))
}

fn number(tag: &BytesStart, name: &str) -> Option<f64> {
    let stated: u64 = tag.try_get_attribute(name).ok()??.value.parse().ok()?;
    Some(stated as f64)
}

/// An ods file says how often a row or a cell repeats. Its reader makes every copy, and every empty
/// cell above and to the left of a filled one. Counts are floats, which cannot overflow.
fn check_repeats(content: impl BufRead) -> Result<(), String> {
    let (mut xml, mut buffer) = (quick_xml::Reader::from_reader(content), Vec::new());
    // The end of the present row and cell, and of the sheet's filled part.
    let [mut row, mut column, mut height, mut width] = [0.0; 4];
    let [mut row_copies, mut copies, mut earlier_cells, mut bytes] = [0.0_f64; 4];
    loop {
        buffer.clear();
        let length = match xml.read_event_into(&mut buffer) {
            Ok(Event::Eof) | Err(_) => return Ok(()),
            Ok(Event::Start(tag) | Event::Empty(tag)) => match tag.name().0 {
                "table:table" => {
                    earlier_cells += height * width;
                    [row, height, width, copies] = [0.0; 4];
                    0.0
                }
                "table:table-row" => {
                    row_copies = number(&tag, "table:number-rows-repeated").unwrap_or(1.0);
                    (row, column) = (row + row_copies, 0.0);
                    0.0
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    let repeats = number(&tag, "table:number-columns-repeated").unwrap_or(1.0);
                    column += repeats;
                    let is_filled = tag.contains("value") || tag.contains("formula");
                    copies = if is_filled { repeats * row_copies } else { 0.0 };
                    if is_filled {
                        (height, width) = (row, column.max(width));
                    }
                    tag.len() as f64
                }
                "text:s" => number(&tag, "text:c").unwrap_or(1.0),
                _ => 1.0,
            },
            Ok(other) => other.len() as f64,
        };
        bytes += copies * length;
        if earlier_cells + height * width > CELLS as f64 {
            return Err(too_many_cells());
        } else if bytes > DOCUMENT_BYTES as f64 {
            return Err(workbook_too_large());
        }
    }
}
