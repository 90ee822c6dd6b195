//! What every page has: the document round its sections, tables and shades.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::caveat::Caveats;
use crate::report::tables::Table;

/// A second line of defence: the browser itself refuses any request or script.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// Each section is an anchor, a title and a body. One with no body is left out.
pub(super) fn frame<const N: usize>(
    header: &Markup,
    sections: [(&str, &str, Option<Markup>); N],
) -> String {
    let sections: Vec<_> =
        sections.into_iter().filter_map(|(id, title, body)| Some((id, title, body?))).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "dikast report" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header { (header) }
                nav { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
                main { @for (id, title, body) in &sections { section id=(id) { h2 { (title) } (body) } } }
            }
        }
    };
    page.into_string()
}

pub(super) fn warnings(caveats: &Caveats) -> Markup {
    let others = caveats.other_warnings();
    html! {
        @for caveat in caveats.blocking() { p.alarm role="alert" { (caveat.in_full()) } }
        @if !others.is_empty() { ul.warnings { @for warning in others { li { (warning) } } } }
    }
}

pub(super) fn table(table: &Table) -> Markup {
    html! {
        .scroll { table {
            thead { tr { @for name in &table.header { th scope="col" { (name) } } } }
            tbody { @for row in &table.rows { tr { @for cell in row { td { bdi { (cell) } } } } } }
        } }
    }
}

/// The tables that have rows, and a note on them.
pub(super) fn section(parts: &[Table], note: &str) -> Option<Markup> {
    let filled: Vec<_> = parts.iter().filter(|part| !part.rows.is_empty()).collect();
    (!filled.is_empty())
        .then(|| html! { @for part in filled { .dense { (table(part)) } } p.quiet { (note) } })
}

/// A cell's colour, for a `level` from -1 to 1.
pub(super) fn shade(level: f64) -> String {
    let colour = if level < 0.0 { "worse" } else { "better" };
    format!(
        "background:color-mix(in srgb,var(--{colour}) {:.0}%,transparent)",
        60.0 * level.abs().min(1.0)
    )
}
