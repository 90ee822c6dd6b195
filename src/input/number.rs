//! Numbers as people in any country write them.

use super::spelling::keyword;
use crate::text::words::ascii_digits;

/// What a table shows of how it writes one half.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Decimals {
    /// `1.234` has a decimal point, and `1,234` is unclear.
    #[default]
    Points,
    /// Spreadsheets that separate cells with `;` mostly write `0,5`, but programs may not.
    Either,
    /// `1,234` has a decimal comma, and `1.234` is unclear.
    Commas,
}

impl Decimals {
    /// From a table's separator, and its first cells.
    pub fn of<'a>(delimiter: u8, mut cells: impl Iterator<Item = &'a String>) -> Self {
        let has_comma = |cell: &String| {
            !cell.contains('.')
                && cell.matches(',').count() == 1
                && number_in(cell, Self::Points).is_ok()
        };
        match delimiter {
            b',' => Self::Points,
            _ if cells.any(has_comma) => Self::Commas,
            b';' => Self::Either,
            _ => Self::Points,
        }
    }
}

pub(super) fn number_in(cell: &str, decimals: Decimals) -> Result<f64, String> {
    let finite = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
    if let Some(number) =
        finite(cell.trim()).filter(|_| decimals != Decimals::Commas || !cell.contains('.'))
    {
        return Ok(number);
    }
    let plain = ascii_digits(&keyword(cell)).replace('−', "-").replace('٫', ".").replace('٬', " ");
    let (plain, scale) = match plain.strip_suffix(['%', '٪']) {
        Some(share) => (share.trim_end(), "e-2"),
        None => (plain.as_str(), ""),
    };
    // The decimal mark is the last, and comes once. The others stand between groups of digits.
    let mark = plain.rfind([',', '.']).filter(|&at| plain.matches(&plain[at..=at]).count() == 1);
    let (whole, fraction) = mark.map_or((plain, ""), |at| (&plain[..at], &plain[at + 1..]));
    let groups = Vec::from_iter(whole.split([',', '.', ' ', '\'', '’']));
    let digits = groups[0].trim_start_matches(['+', '-']);
    let could_be_thousands = groups.len() == 1
        && (1..=3).contains(&digits.len())
        && !digits.starts_with('0')
        && fraction.len() == 3
        && fraction.bytes().all(|byte| byte.is_ascii_digit());
    let unusual = if plain.contains(',') { Decimals::Points } else { Decimals::Commas };
    if could_be_thousands && decimals == unusual {
        return Err(format!(
            "{cell:?} could have decimals or thousands; write {whole}{fraction}, or {whole}.{fraction}0"
        ));
    }
    // In India, all groups but the last have two digits.
    let is_grouped = groups[1..].iter().all(|group| (2..=3).contains(&group.len()))
        && groups[1..].last().is_none_or(|last| last.len() == 3);
    finite(&format!("{}.{fraction}{scale}", groups.concat()))
        .filter(|_| is_grouped)
        .ok_or_else(|| format!("expected a number, found {cell:?}"))
}
