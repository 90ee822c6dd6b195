//! The page of an audit.

use std::collections::BTreeSet;
use std::slice::from_ref;

use maud::{Markup, html};

use super::explorer::{UNSCORED, of_audit, slice};
use super::frame::{Page, linked, section, shade, view};
use crate::audit::figures::Figures;
use crate::audit::job::Report;
use crate::audit::{Audit, ModelAudit};
use crate::record::LANGUAGE;
use crate::report::audit_tables::{self as tables, weakness};
use crate::report::format::{NONE, language};
use crate::report::methods;
use crate::report::tables::Table;

const TERMS: &str = "Each row has responses that are labelled better and worse. A model's score is how often \
    it agrees. “Longest” is the baseline that always picks the longer response.";

pub(crate) fn audit_page(Report { audit, provenance, rows }: &Report) -> String {
    let of_model =
        |_: &[String], at: usize| Some(worst_first(&audit.models.get(at - 1)?.model, ""));
    let merged = "The two Chinese scripts count as one language. The variance is in squared points. Kappa is 1 \
                  if a model is right on the same rows as in English, and 0 for agreement by chance.";
    let calibrated = "A calibrated model is right as often as it is sure, and has an error near 0. Brier is the mean \
                      squared error of its probabilities: 0 is perfect, and always saying 50% gets 0.25.";
    let (stats, counts) = (tables::stats(audit), tables::counts(audit, true));
    let of_stats = |row: &[String], at: usize| {
        let outcome = if stats.header[at].contains("rders") { "orders disagree" } else { "wrong" };
        Some(view(&[("system", &row[0]), ("outcome", outcome)]))
    };
    let of_counts = |row: &[String], at: usize| {
        let outcome = ["", "", "", "tie", "unparsed", "cut", UNSCORED][at];
        let slice = if row[1].is_empty() { String::new() } else { slice(LANGUAGE, &row[1]) };
        Some(view(&[("system", &row[0]), ("slice", &slice), ("outcome", outcome)]))
    };
    let (across, translations) = (tables::across(audit), tables::translations(audit));
    let left_out = "Unscored rows are left out of every figure.";
    let sections = vec![
        ("models", "Models", Some(models(audit))),
        ("languages", "By language", languages(audit)),
        (
            "across",
            "Across languages",
            section(&[across], &of_model, merged)
                .map(|it| html! { (it) (linked(&tables::groups(audit), &|_, at| (at > 1).then(|| view(&[])))) }),
        ),
        (
            "translations",
            "Two translations",
            section(&[translations], &of_model, "In points, on shared ids."),
        ),
        ("slices", "By slice", slices(audit)),
        ("subsets", "Categories and subsets", subsets(audit)),
        ("orders", "Order and calibration", section(from_ref(&stats), &of_stats, calibrated)),
        ("counts", "Ties, cuts and failures", section(&[counts], &of_counts, left_out)),
    ];
    let page = Page {
        job: "audit",
        decision: &audit.conclusion,
        caveats: &audit.caveats,
        slice_differences: &audit.slice_differences,
        gist: html! { @for text in tables::overconfidence(audit) { p.note { (text) } } p { (TERMS) } },
        sections,
        explore: &|room| of_audit(rows, room),
        provenance: tables::provenance(audit, provenance),
        methods: methods::audit(audit, provenance),
    };
    page.render()
}

/// A model's rows in a slice, the wrong ones first.
fn worst_first(model: &str, slice: &str) -> String {
    view(&[("system", model), ("slice", slice), ("lowest", "credit")])
}

fn models(audit: &Audit) -> Markup {
    let differing =
        |row: &[String], at| (at > 1).then(|| view(&[("system", &row[0]), ("rival", &row[1])]));
    html! {
        (linked(&tables::models(audit), &|row, _| Some(worst_first(&row[0], ""))))
        (linked(&tables::comparisons(audit), &differing))
        p.quiet { (tables::weighting(audit)) }
    }
}

/// Of a table that has a row for each value of `field`, and then a column for each model.
fn by_slice(audit: &Audit, field: &str, table: &Table) -> Markup {
    linked(table, &|row, at| {
        let model = audit.models.get(at - 1).map_or("", |audited| &audited.model);
        Some(worst_first(model, &slice(field, &row[0])))
    })
}

fn slices(audit: &Audit) -> Option<Markup> {
    let all = audit.models.iter().flat_map(|audited| {
        let fields = audited.slices.iter().filter(|(field, _)| *field != LANGUAGE);
        fields.map(|(field, slices)| (&audited.model, field, tables::slices(field, slices)))
    });
    let all = Vec::from_iter(all);
    (!all.is_empty()).then(|| {
        html! {
            @for (model, field, table) in &all {
                details {
                    summary { bdi { (model) } ", by " bdi { (field) } }
                    (linked(table, &|row, _| Some(worst_first(model, &slice(field, &row[0])))))
                }
            }
        }
    })
}

fn subsets(audit: &Audit) -> Option<Markup> {
    let parts = [("category", tables::categories(audit)), ("subset", tables::subsets(audit))];
    (parts.iter().any(|(_, table)| !table.rows.is_empty()))
        .then(|| html! { @for (field, table) in &parts { (by_slice(audit, field, table)) } })
}

fn cell(figures: &Figures, view: &str) -> Option<Markup> {
    let (overall, chance) = (figures.as_used().1?, figures.chance?);
    Some(html! {
        td style=(shade((overall.value - chance) / (1.0 - chance))) {
            a href=(view) { (format!("{:.0}", 100.0 * overall.value)) @if !weakness(figures).is_empty() { " ⚠" } }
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
        .scroll tabindex="0" { table.heat {
            thead { tr { td {} @for name in &names { th scope="col" { bdi { (language(name)) } } } } }
            tbody { @for audited in &audit.models {
                tr {
                    th scope="row" { bdi { (audited.model) } }
                    @for &name in &names {
                        @let view = worst_first(&audited.model, &slice(LANGUAGE, name));
                        (audited.languages.get(name).and_then(|language| cell(&language.figures, &view)).unwrap_or(html! { td { (NONE) } }))
                    }
                }
            } }
        } }
        p.quiet {
            "The overall score in percent, with a judge's orders averaged: blue above guessing and orange below."
            @if audit.models.iter().flat_map(|it| it.languages.values()).any(|it| !weakness(&it.figures).is_empty()) {
                " ⚠ marks a language in which a model is not clearly better than a baseline."
            }
        }
        @for audited in &audit.models { @for (baseline, languages) in weak(audited) {
            @if !languages.is_empty() {
                p { b { bdi { (audited.model) } } " is not shown to be better than " (baseline) " in " bdi { (languages) } "." }
            }
        } }
        @for audited in &audit.models {
            @let own = |row: &[String], _| Some(worst_first(&audited.model, &slice(LANGUAGE, &row[0])));
            details { summary { bdi { (audited.model) } } (linked(&tables::languages(audited), &own)) }
        }
    })
}
