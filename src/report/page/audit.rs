//! The page of an audit.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::frame::{frame, section, shade, table, warnings};
use crate::audit::figures::Figures;
use crate::audit::{Audit, ModelAudit};
use crate::report::audit_tables::{self as tables, points, share, weakness};
use crate::report::format::NONE;
use crate::store::Provenance;

/// It holds none of the user's text but names.
pub(crate) fn audit_page(audit: &Audit, provenance: &Provenance) -> String {
    let models = [tables::models(audit), tables::comparisons(audit)];
    let across = [tables::across(audit), tables::groups(audit)];
    let merged =
        "The two Chinese scripts count as one language. The variance is in squared points.";
    let calibrated = "A calibrated model is right as often as it is sure, and has an error near 0.";
    let left_out = "Unscored rows are left out of every figure.";
    let sections = [
        ("models", "Models", section(&models, &tables::weighting(audit))),
        ("languages", "By language", languages(audit)),
        ("across", "Across languages", section(&across, merged)),
        (
            "translations",
            "Two translations",
            section(&[tables::translations(audit)], "In points, on shared ids."),
        ),
        (
            "subsets",
            "Categories and subsets",
            section(&[tables::categories(audit), tables::subsets(audit)], ""),
        ),
        ("orders", "Order and calibration", section(&[tables::stats(audit)], calibrated)),
        ("counts", "Ties, cuts and failures", section(&[tables::counts(audit, true)], left_out)),
        ("provenance", "Provenance", Some(table(&tables::provenance(audit, provenance)))),
    ];
    frame(&html! { h1 { (audit.conclusion) } (warnings(&audit.caveats)) }, sections)
}

fn cell(figures: &Figures) -> Option<Markup> {
    let (_, overall, longest) = figures.as_used();
    let (overall, chance) = (overall?, figures.chance?);
    let lead = longest.map(|longest| format!("; {} against longest", points(longest.lead)));
    Some(html! {
        td style=(shade((overall.value - chance) / (1.0 - chance)))
            title={ (share(overall)) (lead.unwrap_or_default()) } {
            (format!("{:.0}", 100.0 * overall.value)) @if !weakness(figures).is_empty() { " ⚠" }
        }
    })
}

fn languages(audit: &Audit) -> Option<Markup> {
    let names: BTreeSet<&String> =
        audit.models.iter().flat_map(|audited| audited.languages.keys()).collect();
    let weak = |audited: &ModelAudit| {
        [
            ("picking the longest response", audited.no_better_than_longest.join(", ")),
            ("guessing", audited.no_better_than_chance.join(", ")),
        ]
    };
    (names.len() > 1).then(|| html! {
        .scroll { table.heat {
            thead { tr { td {} @for name in &names { th scope="col" { bdi { (name) } } } } }
            tbody { @for audited in &audit.models {
                tr {
                    th scope="row" { bdi { (audited.model) } }
                    @for &name in &names {
                        (audited.languages.get(name).and_then(|language| cell(&language.figures)).unwrap_or(html! { td { (NONE) } }))
                    }
                }
            } }
        } }
        p.quiet {
            "The overall score in percent, with a judge's orders averaged: blue above guessing and orange below. ⚠ marks a language "
            "in which a model is not clearly better than a baseline."
        }
        ul { @for audited in &audit.models { @for (baseline, languages) in weak(audited) {
            @if !languages.is_empty() {
                li { b { bdi { (audited.model) } } " is not shown to be better than " (baseline) " in " bdi { (languages) } "." }
            }
        } } }
        @for audited in &audit.models {
            details { summary { bdi { (audited.model) } } .dense { (table(&tables::languages(audited))) } }
        }
    })
}
