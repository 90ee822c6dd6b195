//! The page's charts: tables with a little inline SVG, so that they wrap, print and grow to any
//! number of systems.

use std::collections::HashMap;

use maud::{Markup, html};

use super::frame::shade;
use crate::arena::leaderboard::Leaderboard;
use crate::caveat::Subject;
use crate::grade::results::Results;
use crate::ranking::board::{Board, Standing};
use crate::ranking::ratings::Source;
use crate::report::format::{NONE, answered, decimal, notes, percent, range, rank_range, signed};
use crate::report::grade_tables::{lines, span};
use crate::report::tables::by_importance;
use crate::surrogate::Evaluation;

/// With more systems than this, head-to-head cells are too small for numbers.
const MOST_SYSTEMS_WITH_NUMBERS: usize = 24;
/// The cells grow with the square of the systems, and nobody reads more than so many rows.
pub(super) const MOST_HEAD_TO_HEAD: usize = 60;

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
            th.plot scope="col" { svg aria-hidden="true" {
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

pub(super) fn board(board: &Board) -> Markup {
    let several = board.groups().count() > 1;
    html! {
        @for group in board.groups() {
            @if several { h3 { "Group " (group[0].group) } }
            (intervals(group, board))
        }
    }
}

fn intervals(standings: &[Standing], board: &Board) -> Markup {
    let is_short = !answered(&standings[0], standings).is_empty();
    let axis =
        Axis::over(standings.iter().flat_map(|s| [Some(s.strength), s.low, s.high]).flatten());
    html! {
        .scroll { table.board {
            thead { tr {
                th.number scope="col" { "Rank" } th scope="col" { "System" }
                (axis.heading())
                @for name in ["Strength", "95% interval", "Rank range", "Verdicts"] { th.number scope="col" { (name) } }
                @if is_short { th.number scope="col" { "Answered" } }
            } }
            tbody { @for s in standings {
                tr {
                    td.number { (s.rank) }
                    th scope="row" {
                        bdi { (s.system) }
                        @let notes = notes(s, board);
                        @if !notes.is_empty() { " " small title=(s.outside_training_range.join(", ")) { (notes) } }
                    }
                    (axis.cell(s.strength, s.low.zip(s.high), s.source == Source::Predicted))
                    td.number { (signed(s.strength)) }
                    td.number { (range(s.low, s.high)) }
                    td.number { (rank_range(s)) }
                    td.number { (s.verdicts) }
                    @if is_short { td.number { (answered(s, standings)) } }
                }
            } }
        } }
    }
}

pub(super) fn grades(results: &Results) -> Markup {
    let (axis, lines) = (Axis::over([1.0].into_iter()), lines(&results.systems));
    html! {
        .scroll { table.board {
            thead { tr {
                th scope="col" { "Criterion" } th scope="col" { "System" } (axis.heading())
                @for name in ["Mean", "95% interval", "Answers"] { th.number scope="col" { (name) } }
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
                    @for cell in [decimal(Some(mean.mean)), span(mean), mean.count.to_string()] { td.number { (cell) } }
                } }
            } }
        } }
    }
}

pub(super) fn languages(leaderboard: &Leaderboard) -> Markup {
    let boards = &leaderboard.boards;
    let all = boards.languages.values().flat_map(|board| &board.systems);
    let reach = all.map(|standing| standing.strength.abs()).fold(0.5, f64::max);
    let weak = |code: &str| boards.languages[code].caveats.reasons(Subject::default()).is_some();
    html! {
        .scroll { table.heat {
            thead { tr { td {} @for code in boards.languages.keys() { th scope="col" { bdi { (code) } @if weak(code) { " ⚠" } } } } }
            tbody { @for overall in &boards.overall.systems {
                tr {
                    th scope="row" { bdi { (overall.system) } }
                    @for board in boards.languages.values() {
                        @match board.standing(&overall.system) {
                            Some(s) if s.group > 1 => td title="not comparable with the others" { "group " (s.group) },
                            Some(s) => td.predicted[s.source == Source::Predicted] style=(shade(s.strength / reach))
                                title={ "rank " (s.rank) "; " (range(s.low, s.high)) } { (signed(s.strength)) },
                            None => td { (NONE) },
                        }
                    }
                }
            } }
        } }
    }
}

pub(super) fn head_to_head(leaderboard: &Leaderboard) -> Markup {
    let judged = leaderboard
        .boards
        .overall
        .systems
        .iter()
        .filter(|standing| standing.source == Source::Judged);
    let names: Vec<_> =
        judged.map(|standing| standing.system.as_str()).take(MOST_HEAD_TO_HEAD).collect();
    let mut results = HashMap::new();
    for pair in &leaderboard.head_to_head {
        let (a, b) = (pair.model_a.as_str(), pair.model_b.as_str());
        results.extend([
            ((a, b), (pair.win_rate, pair.verdicts)),
            ((b, a), (1.0 - pair.win_rate, pair.verdicts)),
        ]);
    }
    let small = names.len() > MOST_SYSTEMS_WITH_NUMBERS;
    html! {
        .scroll { table.heat.small[small] {
            thead { tr { td {} @for (place, name) in (1..).zip(&names) { th scope="col" title=(name) { (place) } } } }
            tbody { @for (place, &row) in (1..).zip(&names) {
                tr {
                    th scope="row" { span.quiet { (place) } " " bdi { (row) } }
                    @for &column in &names {
                        @if let Some(&(rate, verdicts)) = results.get(&(row, column)) {
                            td style=(shade(2.0 * rate - 1.0)) title={ (percent(Some(rate))) " of " (verdicts) " against " (column) } {
                                @if !small { (format!("{:.0}", 100.0 * rate)) }
                            }
                        } @else { td {} }
                    }
                }
            } }
        } }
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
                    th scope="row" { (name) }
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
