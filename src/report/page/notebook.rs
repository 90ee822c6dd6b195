//! A result as the output of a notebook's cell, which takes its style from the notebook.

use maud::html;

use super::frame::table;
use crate::caveat::Caveats;
use crate::report::tables::Table;

pub(in crate::report) fn excerpt(
    conclusion: &str,
    caveats: &Caveats,
    tables: impl IntoIterator<Item = Table>,
) -> Option<String> {
    // Without these classes, Jupyter reads a user's `$` as mathematics.
    let piece = html! {
        div class="tex2jax_ignore mathjax_ignore" {
            p { b { (conclusion) } }
            @for caveat in caveats.blocking() { p role="alert" { (caveat.in_full()) } }
            @for it in tables { (table(&it)) }
        }
    };
    Some(piece.into_string())
}
