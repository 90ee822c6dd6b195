//! How numbers and notes are written, in every kind of report.

use crate::arena::diagnostics::Rate;
use crate::ranking::board::Standing;
use crate::ranking::ratings::Source;
use crate::stats::summary::Interval;

/// Stands for a value that does not exist.
pub(super) const NONE: &str = "–";

pub(super) fn signed(value: f64) -> String {
    // Adding zero turns -0.00 into +0.00.
    format!("{:+.2}", (value * 100.0).round() / 100.0 + 0.0)
}

pub(super) fn decimal(value: Option<f64>) -> String {
    value.map_or(NONE.into(), |value| format!("{value:.2}"))
}

pub(super) fn percent(share: Option<f64>) -> String {
    share.map_or(NONE.into(), |share| format!("{:.0}%", 100.0 * share))
}

pub(super) fn rate(Rate { share, count }: Rate) -> String {
    format!("{} of {count}", percent(Some(share)))
}

pub(super) fn range(low: Option<f64>, high: Option<f64>) -> String {
    low.zip(high).map_or(NONE.into(), |(low, high)| format!("{} to {}", signed(low), signed(high)))
}

pub(super) fn with_range(interval: Interval) -> String {
    match interval.low {
        Some(_) => format!("{} ({})", signed(interval.value), range(interval.low, interval.high)),
        None => signed(interval.value),
    }
}

pub(super) fn rank_range(standing: &Standing) -> String {
    match standing.rank_range {
        [best, worst] if best == worst => best.to_string(),
        [best, worst] => format!("{best}–{worst}"),
    }
}

/// What a reader must know before quoting a standing.
pub(super) fn caveats(standing: &Standing) -> String {
    applying([
        (standing.source == Source::Predicted, "predicted"),
        (!standing.outside_training_range.is_empty(), "outside the training range"),
        (standing.too_little_data, "too little data"),
    ])
}

/// The notes that apply, as a list.
pub(super) fn applying<const N: usize>(notes: [(bool, &str); N]) -> String {
    Vec::from_iter(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)))
        .join(", ")
}

/// Enough of a hash to tell two apart by eye.
pub(super) fn short_hash(hash: &str) -> String {
    hash.chars().take(16).collect()
}

/// A UTC date and time, from seconds since 1970.
pub(super) fn timestamp(seconds: u64) -> String {
    // Hinnant's method: years start in March, so that a leap day comes last.
    let days = seconds / 86_400 + 719_468;
    let (era, day_of_era) = (days / 146_097, days % 146_097);
    let year = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year + year / 4 - year / 100);
    let from_march = (5 * day_of_year + 2) / 153;
    let (day, month) = (day_of_year - (153 * from_march + 2) / 5 + 1, (from_march + 2) % 12 + 1);
    let year = year + era * 400 + u64::from(month <= 2);
    format!("{year}-{month:02}-{day:02} {:02}:{:02} UTC", seconds / 3600 % 24, seconds / 60 % 60)
}

#[test]
fn timestamps_know_leap_days() {
    assert_eq!(timestamp(0), "1970-01-01 00:00 UTC");
    assert_eq!(timestamp(1_709_210_096), "2024-02-29 12:34 UTC");
}
