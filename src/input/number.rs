//! Numbers as people in any country write them.

use super::spelling::keyword;
use crate::text::words::ascii_digits;

/// `decimal_comma` says that the file is known to write one half as `0,5`.
pub(super) fn number_in(cell: &str, decimal_comma: bool) -> Result<f64, String> {
    let finite = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
    if let Some(number) = finite(cell.trim()) {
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
    if could_be_thousands && plain.contains(',') && !decimal_comma {
        return Err(format!(
            "{cell:?} could be {whole}.{fraction} or {whole}{fraction}; write it in one of those ways"
        ));
    }
    // In India, all groups but the last have two digits.
    let is_grouped = groups[1..].iter().all(|group| (2..=3).contains(&group.len()))
        && groups[1..].last().is_none_or(|last| last.len() == 3);
    finite(&format!("{}.{fraction}{scale}", groups.concat()))
        .filter(|_| is_grouped)
        .ok_or_else(|| format!("expected a number, found {cell:?}"))
}
