//! The page of a claims run.

use maud::{Markup, html};

use super::explorer::{UNSCORED, of_claims};
use super::frame::{Page, linked, section, view};
use crate::claims::Report;
use crate::claims::results::Results;
use crate::report::claims_tables::{self as tables, BASELINES, CITE, Columns, INFO};
use crate::report::methods;
use crate::report::tables::provenance;

const TERMS: &str = "A claim is one fact that an article states. InfoF1 joins two shares: the article's \
    claims that are supported (precision), and the reference's claims that the article has (recall). \
    CiteF1 asks the same of the sources that each sentence cites.";

pub(crate) fn claims_page(report: &Report) -> String {
    let results = &report.results;
    let held_out = "Each topic is judged by a threshold that was fitted on the other topics. The AUC is the \
                    chance that a supported claim gets a higher probability than an unsupported one.";
    let baselines = "In percent. ROUGE counts the words shared with the reference, and BERTScore their \
                     likeness in meaning. ALCE, ARGUE and RAGAS are other tools' checks of claims and citations.";
    let (counts, failures) = (tables::counts(results), tables::failures(results));
    let own = |row: &[String], column: usize| {
        let outcome = if counts.header[column] == "Unscored" { UNSCORED } else { "" };
        Some(view(&[("system", &row[0]), ("outcome", outcome)]))
    };
    let failed = |row: &[String], _| Some(view(&[("system", &row[0]), ("outcome", UNSCORED)]));
    let sections = vec![
        ("scores", "Scores", scores(results, &[INFO, CITE], &tables::method(results))),
        ("baselines", "Baselines", scores(results, &BASELINES, baselines)),
        (
            "calibration",
            "Calibration",
            section(&[tables::calibration(results)], &|_, _| None, held_out),
        ),
        ("counts", "Claims", Some(linked(&counts, &own))),
        (
            "failures",
            "Failures",
            section(&[failures], &failed, "These are left out of the scores."),
        ),
    ];
    let page = Page {
        job: "claims",
        decision: &results.conclusion,
        caveats: &results.caveats,
        slice_differences: &[],
        gist: html! { @if results.verifier.is_some() { p { (TERMS) } } },
        sections,
        explore: &|room| of_claims(report, room),
        provenance: provenance(&report.provenance, Vec::new()),
        methods: methods::claims(report),
    };
    page.render()
}

/// Each score leads to the system's articles, the lowest first.
fn scores(results: &Results, groups: &[&Columns], note: &str) -> Option<Markup> {
    let parts = Vec::from_iter(groups.iter().map(|it| (it, tables::by_system(results, it))));
    parts.iter().any(|(_, table)| !table.rows.is_empty()).then(|| {
        html! {
            @for (columns, table) in &parts {
                (linked(table, &|row, at| Some(view(&[("system", &row[0]), ("lowest", columns[at - 1].0)]))))
            }
            p.quiet { (note) }
        }
    })
}
