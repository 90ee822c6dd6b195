//! The page of a grading run.

use maud::{Markup, html};

use super::charts;
use super::explorer::{UNSCORED, of_grades, slice};
use super::frame::{Page, linked, section, view};
use crate::arena::run::details::Details;
use crate::grade::folder::GradeManifest;
use crate::grade::results::Results;
use crate::report::{grade_tables as tables, methods};

pub(crate) fn grade_page(results: &Results, manifest: &GradeManifest, details: &Details) -> String {
    let corrected = "An estimate of what people would say of all the answers. It holds whatever the \
                     judge's bias, if the labelled answers were chosen at random.";
    let probes = "A probe changes one of your answers, or the order of the options, so that the right \
                  result is known. Guessing passes 50% or less. The AUC is the chance that an answer which \
                  people pass gets a higher grade than one which they fail.";
    let lowest = |row: &[String], _| Some(view(&[("system", &row[1]), ("lowest", &row[0])]));
    let failed = |row: &[String], _| {
        let outcome = if row[4].starts_with(UNSCORED) { UNSCORED } else { "" };
        Some(view(&[("system", &row[1]), ("outcome", outcome)]))
    };
    let left_out = "Unscored answers are left out of the means.";
    let sections = vec![
        ("grades", "Grades", Some(grades(results))),
        (
            "corrected",
            "Corrected by human labels",
            section(&[tables::corrected(results)], &lowest, corrected),
        ),
        ("slices", "Slices", slices(results)),
        ("judges", "The judges", section(&[tables::judges(results)], &|_, _| None, probes)),
        ("failures", "Cut or failed", section(&[tables::failures(results)], &failed, left_out)),
    ];
    let page = Page {
        job: "grade",
        decision: &results.summary(),
        caveats: &results.caveats,
        slice_differences: results.slice_differences.as_deref().unwrap_or_default(),
        gist: html! { @for sentence in tables::gist(results) { p { (sentence) } } },
        sections,
        explore: &|room| of_grades(details, room),
        provenance: tables::provenance(results, manifest),
        methods: methods::grades(results, manifest),
    };
    page.render()
}

fn grades(results: &Results) -> Markup {
    let is_marked = results.criteria.keys().any(|name| !results.notes_on(name, None).is_empty());
    html! {
        (charts::grades(results))
        p.quiet {
            "Means from 0 to 1, with 95% intervals. They allow for the choice of queries, and not for the judge's mistakes. "
            @if is_marked { "⚠ marks a criterion whose judge is near chance or untested. " }
            span.interactive { "A mean leads to its answers, the lowest grade first." }
        }
        @for (name, record) in &results.criteria { @if let Some(own) = &record.own {
            p {
                b { bdi { (name) } } " " bdi { (own.question) }
                @if !own.levels.is_empty() { " " bdi.quiet { (own.levels.join(" < ")) } }
            }
        } }
        @for note in &results.notes { p.quiet { (note) } }
    }
}

fn slices(results: &Results) -> Option<Markup> {
    tables::slicings(results).next()?;
    Some(html! {
        @for (field, slices) in tables::slicings(results) {
            @let lowest = |row: &[String], _| {
                Some(view(&[("system", &row[1]), ("slice", &slice(field, &row[2])), ("lowest", &row[0])]))
            };
            details { summary { "By " bdi { (field) } } (linked(&tables::slices(field, slices), &lowest)) }
        }
    })
}
