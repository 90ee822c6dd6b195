//! The page of a grading run.

use maud::{Markup, html};

use super::charts;
use super::frame::{frame, section, table, warnings};
use crate::grade::folder::{Example, GradeManifest};
use crate::grade::results::Results;
use crate::report::format::decimal;
use crate::report::grade_tables as tables;

/// With no `examples`, the page holds none of the user's text but names and the criteria.
pub(crate) fn grade_page(
    results: &Results,
    manifest: &GradeManifest,
    examples: &[Example],
) -> String {
    let corrected = "An estimate of what people would say of all the answers. It holds whatever the \
                     judge's bias, if the labelled answers were chosen at random.";
    let probes = "A probe changes one of your answers, or the order of the options, so that the right \
                  result is known. Guessing scores 50% or less, and has an AUC of 0.5.";
    let sections = [
        ("grades", "Grades", Some(grades(results))),
        (
            "corrected",
            "Corrected by human labels",
            section(&[tables::corrected(results)], corrected),
        ),
        ("slices", "Slices", slices(results)),
        ("judges", "The judges", section(&[tables::judges(results)], probes)),
        ("examples", "The lowest grades", (!examples.is_empty()).then(|| answers(examples))),
        (
            "failures",
            "Cut or failed",
            section(&[tables::failures(results)], "Unscored answers are left out of the means."),
        ),
        ("provenance", "Provenance", Some(table(&tables::provenance(results, manifest)))),
    ];
    frame(&html! { h1 { (results.summary()) } (warnings(&results.caveats)) }, sections)
}

fn grades(results: &Results) -> Markup {
    html! {
        (charts::grades(results))
        p.quiet {
            "Means from 0 to 1, with 95% intervals. They allow for the choice of queries, and not for the judge's "
            "mistakes. ⚠ marks a criterion whose judge is near chance or untested."
        }
        ul {
            @for (name, record) in &results.criteria { @if let Some(own) = &record.own {
                li {
                    b { bdi { (name) } } " " bdi { (own.question) }
                    @if !own.levels.is_empty() { " " bdi.quiet { (own.levels.join(" < ")) } }
                }
            } }
            @for note in &results.notes { li { (note) } }
        }
    }
}

fn slices(results: &Results) -> Option<Markup> {
    tables::slicings(results).next()?;
    Some(html! {
        @for (field, slices) in tables::slicings(results) {
            details { summary { "By " bdi { (field) } } .dense { (table(&tables::slices(field, slices))) } }
        }
    })
}

fn answers(examples: &[Example]) -> Markup {
    html! {
        @for examples in examples.chunk_by(|a, b| a.criterion == b.criterion) {
            details {
                summary { bdi { (examples[0].criterion) } }
                @for example in examples {
                    article {
                        p.quiet { b { bdi { (example.system) } } " on query " bdi { (example.query_id) } ": " (decimal(Some(example.grade))) }
                        p.query dir="auto" lang=(example.language) { (example.query) }
                        p.answer dir="auto" lang=(example.language) { (example.answer) }
                    }
                }
            }
        }
    }
}
