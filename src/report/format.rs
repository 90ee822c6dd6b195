//! How numbers and notes are written, in every kind of report.

use crate::caveat::Subject;
use crate::input::{language_code, language_name};
use crate::ranking::board::{Board, Standing};
use crate::stats::power::MoreQueries;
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
    let text = |[best, worst]: [usize; 2]| {
        if best == worst { best.to_string() } else { format!("{best}–{worst}") }
    };
    standing.joint_rank_range.map_or_else(|| text(standing.rank_range) + " (pairwise)", text)
}

/// Empty if all of `standings` answered every query.
pub(super) fn answered(standing: &Standing, standings: &[Standing]) -> String {
    let is_short = |it: &Standing| it.answered.is_some_and(|share| share < 1.0);
    // Rounded down, so that 100% means all.
    let share = standing.answered.map(|share| (100.0 * share + 1e-9).floor() / 100.0);
    if standings.iter().any(is_short) { percent(share) } else { String::new() }
}

/// What a reader must know before quoting a standing.
pub(super) fn notes(standing: &Standing, board: &Board) -> String {
    let is_outside = !standing.outside_training_range.is_empty();
    joined([board.notes(&standing.system), applying([(is_outside, "outside the training range")])])
}

/// `aim` is what the queries would do, and `number` writes a difference.
pub(super) fn more_queries(more: MoreQueries, aim: &str, number: fn(f64) -> String) -> String {
    let (queries, difference) = (more.queries, number(more.difference));
    match queries {
        0 => format!(
            "Were the true difference {difference}, these queries would be enough to {aim}."
        ),
        _ => format!(
            "If the true difference is {difference}, about {queries} more queries would {aim} four times in five."
        ),
    }
}

/// The same for a board's first place, where only the number of queries keeps it open.
pub(super) fn first_place(board: &Board) -> Option<String> {
    let leader = board.leader.as_ref()?;
    let aim = format!("separate {} from {}", leader.system, leader.rivals.first()?);
    let subject = Subject { systems: &[&leader.system], ..Subject::default() };
    let more = leader.more_queries.filter(|_| board.caveats.reasons(subject).is_none())?;
    Some(more_queries(more, &aim, signed))
}

/// The notes that apply, as a list.
pub(super) fn applying<const N: usize>(notes: [(bool, &str); N]) -> String {
    joined(notes.map(|(applies, note)| if applies { note.into() } else { String::new() }))
}

/// Those that are not empty, as a list.
pub(super) fn joined<const N: usize>(notes: [String; N]) -> String {
    Vec::from_iter(notes.into_iter().filter(|note| !note.is_empty())).join(", ")
}

/// As in "Spanish (es)", for a language that is known.
pub(super) fn language(written: &str) -> String {
    let name = language_name(&language_code(written)).filter(|name| name != written);
    name.map_or(written.into(), |name| format!("{name} ({written})"))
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
