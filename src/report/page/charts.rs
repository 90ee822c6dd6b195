//! The page's charts: tables with a little inline SVG, so that they wrap, print and grow to any
//! number of systems.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};

use super::explorer::slice;
use super::frame::{shade, view};
use crate::arena::leaderboard::Leaderboard;
use crate::caveat::Subject;
use crate::grade::results::Results;
use crate::ranking::board::{Board, Standing};
use crate::ranking::ratings::Source;
use crate::record::LANGUAGE;
use crate::report::format::{
    NONE, answered, decimal, language, notes, percent, range, rank_range, signed,
};
use crate::report::grade_tables::{lines, span};
use crate::report::tables::by_importance;
use crate::report::why_tables::title;
use crate::surrogate::Evaluation;

/// Head to head is drawn in blocks of so many columns, which fit a screen and a printed page.
const COLUMNS_A_BLOCK: usize = 20;
/// The cells grow with the square of the systems, and nobody reads more than so many rows.
const MOST_HEAD_TO_HEAD: usize = 60;

/// Maps values onto 0 to 1, with a margin.
struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64>) -> Self {
        let (low, high) =
            values.fold((0.0_f64, 0.0_f64), |(low, high), x| (low.min(x), high.max(x)));
        let margin = ((high - low) * 0.06).max(0.05);
        Self { low: low - margin, high: high + margin }
    }

    fn place(&self, value: f64) -> f64 {
        (value - self.low) / (self.high - self.low)
    }

    fn percent(&self, value: f64) -> String {
        format!("{:.2}%", 100.0 * self.place(value))
    }

    /// Three to seven round values.
    fn ticks(&self) -> Vec<f64> {
        let rough = (self.high - self.low) / 7.0;
        let unit = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|n| n * unit)
            .into_iter()
            .find(|&step| step >= rough)
            .unwrap_or(10.0 * unit);
        let multiples = (self.low / step).ceil() as i32..=(self.high / step).floor() as i32;
        multiples.map(|n| (f64::from(n) * step * 1e6).round() / 1e6).collect()
    }

    /// The head of a column of [`cell`](Self::cell)s.
    fn heading(&self) -> Markup {
        html! {
            td.plot { svg aria-hidden="true" {
                @for tick in self.ticks() { text x=(self.percent(tick)) y="80%" { (tick) } }
            } }
        }
    }

    /// A dot on its interval.
    fn cell(&self, value: f64, interval: Option<(f64, f64)>, is_hollow: bool) -> Markup {
        html! {
            td.plot { svg.predicted[is_hollow] aria-hidden="true" {
                @for tick in self.ticks() {
                    line.grid.zero[tick == 0.0] x1=(self.percent(tick)) x2=(self.percent(tick)) y1="0" y2="100%" {}
                }
                @if let Some((low, high)) = interval {
                    line.bar x1=(self.percent(low)) x2=(self.percent(high)) y1="50%" y2="50%" {}
                }
                circle cx=(self.percent(value)) cy="50%" r="5" {}
            } }
        }
    }
}

/// `filter` narrows the explorer to the board's verdicts.
pub(super) fn board(board: &Board, filter: (&str, &str)) -> Markup {
    let several = board.groups().count() > 1;
    html! {
        @for group in board.groups() {
            @if several { h3 { "Group " (group[0].group) } }
            (intervals(group, board, filter))
        }
    }
}

fn intervals(standings: &[Standing], board: &Board, filter: (&str, &str)) -> Markup {
    let is_short = !answered(&standings[0], standings).is_empty();
    let axis =
        Axis::over(standings.iter().flat_map(|s| [Some(s.strength), s.low, s.high]).flatten());
    html! {
        .scroll tabindex="0" { table.board {
            thead { tr {
                th.number scope="col" { "Rank" } th scope="col" { "System" }
                (axis.heading())
                @for name in ["Strength", "95% interval", "Rank range"] { th.number scope="col" { (name) } }
                th.number.minor scope="col" { "Verdicts" }
                @if is_short { th.number scope="col" { "Answered" } }
            } }
            tbody { @for s in standings {
                tr {
                    @let own = view(&[("system", &s.system), filter]);
                    td.number { (s.rank) }
                    th scope="row" {
                        bdi { (s.system) }
                        @let notes = notes(s, board);
                        @if !notes.is_empty() { " " small { (notes) } }
                        @if !s.outside_training_range.is_empty() { small { ": " (s.outside_training_range.join(", ")) } }
                    }
                    (axis.cell(s.strength, s.low.zip(s.high), s.source == Source::Predicted))
                    td.number { a href=(own) { (signed(s.strength)) } }
                    td.number { (range(s.low, s.high)) }
                    td.number { (rank_range(s)) }
                    td.number.minor { (s.verdicts) }
                    @if is_short { td.number { (answered(s, standings)) } }
                }
            } }
        } }
    }
}

pub(super) fn grades(results: &Results) -> Markup {
    let (axis, lines) = (Axis::over([1.0].into_iter()), lines(&results.systems));
    html! {
        .scroll tabindex="0" { table.board {
            thead { tr {
                th scope="col" { "Criterion" } th scope="col" { "System" } (axis.heading())
                @for name in ["Mean", "95% interval"] { th.number scope="col" { (name) } }
                th.number.minor scope="col" { "Answers" }
            } }
            @for lines in lines.chunk_by(|a, b| a.0 == b.0) { tbody {
                @for (at, &(criterion, system, mean)) in lines.iter().enumerate() { tr {
                    @if at == 0 {
                        th scope="rowgroup" rowspan=(lines.len()) {
                            bdi { (criterion) } @if !results.notes_on(criterion, None).is_empty() { " ⚠" }
                        }
                    }
                    td { bdi { (system) } }
                    (axis.cell(mean.mean, Some((mean.low, mean.high)), false))
                    td.number { a href=(view(&[("system", system), ("lowest", criterion)])) { (decimal(Some(mean.mean))) } }
                    td.number { (span(mean)) }
                    td.number.minor { (mean.count) }
                } }
            } }
        } }
    }
}

pub(super) fn slice_title(field: &str, value: &str) -> String {
    if field == LANGUAGE { language(value) } else { value.into() }
}

/// Each system's strength in each slice of a `field`.
pub(super) fn slices(main: &Board, field: &str, boards: &BTreeMap<String, Board>) -> Markup {
    let all = || boards.values().flat_map(|board| &board.systems);
    let reach = all().map(|standing| standing.strength.abs()).fold(0.5, f64::max);
    let is_weak = |board: &Board| {
        board.names(|it| !it.too_little_data).len() < 2
            || board.caveats.reasons(Subject::default()).is_some()
    };
    html! {
        .scroll tabindex="0" { table.heat {
            thead { tr { td {} @for (value, board) in boards { th scope="col" { bdi { (slice_title(field, value)) } @if is_weak(board) { " ⚠" } } } } }
            tbody { @for Standing { system, .. } in &main.systems {
                tr {
                    th scope="row" { bdi { (system) } }
                    @for (value, board) in boards {
                        @match board.standing(system) {
                            Some(s) if s.group > 1 => td { "group " (s.group) },
                            Some(s) => td.predicted[s.source == Source::Predicted] style=(shade(s.strength / reach)) {
                                a href=(view(&[("system", system), ("slice", &slice(field, value))])) { (signed(s.strength)) }
                            },
                            None => td { (NONE) },
                        }
                    }
                }
            } }
        } }
        p.quiet {
            "Strengths, with a fit of its own and a mean of 0 in each column."
            @if all().any(|it| it.source == Source::Predicted) { " Italics are predicted." }
            @if all().any(|it| it.group > 1) { " Other groups never met the first, and cannot be compared with it." }
            @if boards.values().any(is_weak) { " ⚠ marks a column in which nothing can be concluded." }
        }
    }
}

pub(super) fn head_to_head(leaderboard: &Leaderboard) -> Markup {
    let judged = leaderboard.boards.overall.names(|it| it.source == Source::Judged);
    let names = Vec::from_iter((1..).zip(judged.iter().copied()).take(MOST_HEAD_TO_HEAD));
    let mut rates = HashMap::new();
    for pair in &leaderboard.head_to_head {
        let lead = |[a, b]: [usize; 2]| (a as f64 - b as f64) / pair.verdicts as f64;
        let rate = pair.wins.map_or(pair.win_rate, |wins| 0.5 + lead(wins) / 2.0);
        let (a, b) = (pair.model_a.as_str(), pair.model_b.as_str());
        rates.extend([((a, b), rate), ((b, a), 1.0 - rate)]);
    }
    let has_met = |a, b| a == b || rates.contains_key(&(a, b));
    html! {
        p.quiet {
            @if leaderboard.head_to_head.iter().all(|pair| pair.wins.is_some()) {
                "The percentage of their verdicts that the row's system won against the column's, a tie counting half."
            } @else { "The judge's mean probability, in percent, that the row's system is better than the column's." }
            " A column has the number of its system's row."
            @if names.iter().any(|a| names.iter().any(|b| !has_met(a.1, b.1))) { " " (NONE) " means that they never met." }
            @if judged.len() > names.len() { " Only the best " (names.len()) " systems are here; leaderboard.json has all." }
        }
        @for columns in names.chunks(COLUMNS_A_BLOCK) { .scroll tabindex="0" { table.heat {
            thead { tr { td {} @for (place, name) in columns { th scope="col" title=(name) { (place) } } } }
            tbody { @for &(place, row) in &names {
                tr {
                    th scope="row" { span.quiet { (place) } " " bdi { (row) } }
                    @for &(_, column) in columns {
                        @if let Some(&rate) = rates.get(&(row, column)) {
                            td style=(shade(2.0 * rate - 1.0)) {
                                a href=(view(&[("system", row), ("rival", column)])) { (format!("{:.0}", 100.0 * rate)) }
                            }
                        } @else { td.quiet { @if row != column { (NONE) } } }
                    }
                }
            } }
        } } }
    }
}

pub(super) fn importance(evaluation: &Evaluation) -> Markup {
    let features = by_importance(evaluation);
    let most = features.first().map_or(0.0, |&(_, share)| share).max(1e-9);
    html! {
        table.importance {
            thead { tr { th scope="col" { "Feature" } th scope="col" colspan="2" { "Importance" } th.number scope="col" { "Tau alone" } } }
            tbody { @for (name, share) in features {
                tr {
                    th scope="row" { (title(name)) }
                    td.number { (percent(Some(share))) }
                    td.plot { .fill style=(format!("width:{:.1}%", 100.0 * share / most)) {} }
                    td.number { (decimal(evaluation.tau_by_feature.get(name).copied())) }
                }
            } }
        }
    }
}

pub(super) fn predicted_against_judged(evaluation: &Evaluation) -> Markup {
    let axis =
        Axis::over(evaluation.held_out.iter().flat_map(|point| [point.judged, point.predicted]));
    let (x, y) = (
        |v| format!("{:.1}", 50.0 + 300.0 * axis.place(v)),
        |v| format!("{:.1}", 310.0 - 300.0 * axis.place(v)),
    );
    html! {
        svg.scatter viewBox="0 0 360 355" role="img" aria-label="Each system's predicted strength against its judged one" {
            @for tick in axis.ticks() {
                line.grid x1=(x(tick)) x2=(x(tick)) y1="10" y2="310" {}
                line.grid x1="50" x2="350" y1=(y(tick)) y2=(y(tick)) {}
                text x=(x(tick)) y="326" { (tick) }
                text x="36" y=(y(tick)) dy="4" { (tick) }
            }
            line.grid.zero x1="50" y1="310" x2="350" y2="10" {}
            text x="200" y="348" { "Judged" }
            text transform="translate(12 160) rotate(-90)" { "Predicted by a forest that never saw the system" }
            @for point in &evaluation.held_out {
                circle cx=(x(point.judged)) cy=(y(point.predicted)) r="4" { title { (point.system) } }
            }
        }
    }
}
