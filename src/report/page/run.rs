//! The page of an arena run.

use maud::{Markup, html};

use super::charts;
use super::frame::{frame, section, table, warnings};
use crate::arena::criteria::CriterionBoard;
use crate::arena::examples::{Example, UNSUPPORTED_BELOW};
use crate::arena::leaderboard::Leaderboard;
use crate::arena::run::manifest::ArenaManifest;
use crate::report::format::{first_place, with_range};
use crate::report::{run_tables, tables};

/// With no `examples`, the page holds none of the user's text but names.
pub(crate) fn page(
    leaderboard: &Leaderboard,
    manifest: &ArenaManifest,
    examples: &[Example],
) -> String {
    let sections = [
        ("ratings", "Ratings", Some(ratings(leaderboard))),
        ("changes", "What changed", changes(leaderboard)),
        ("languages", "By language", languages(leaderboard)),
        ("criteria", "By criterion", criteria(leaderboard)),
        ("corrected", "Corrected by human labels", corrected(leaderboard, false)),
        ("second-judge", "Corrected by the second judge", corrected(leaderboard, true)),
        ("head-to-head", "Head to head", Some(head_to_head(leaderboard))),
        ("judge", "The judge", Some(judge(leaderboard))),
        ("style", "Length and Markdown", style(leaderboard)),
        ("forest", "The forest", forest(leaderboard)),
        ("examples", "Examples", (!examples.is_empty()).then(|| answers(examples))),
        ("failures", "Cut or failed", Some(failures(leaderboard))),
        ("provenance", "Provenance", Some(table(&run_tables::provenance(leaderboard, manifest)))),
    ];
    frame(&header(leaderboard), sections)
}

fn header(leaderboard: &Leaderboard) -> Markup {
    let main = &leaderboard.boards.overall;
    html! {
        h1 { (leaderboard.conclusion) }
        p.quiet {
            (main.systems.len()) " systems · " (main.queries) " queries · " (main.verdicts) " verdicts · judge: "
            bdi { (leaderboard.judge.name) }
        }
        (warnings(&main.caveats))
        @if let Some(text) = first_place(main) { p { (text) } }
    }
}

fn ratings(leaderboard: &Leaderboard) -> Markup {
    let main = &leaderboard.boards.overall;
    html! {
        (charts::board(main))
        p.quiet {
            "Strength is in log-odds: a lead of 1 wins 73% of the time. Bars are 95% intervals, from resampling whole "
            "queries. With 95% confidence, every system's true rank lies in its rank range. The ranges come from paired "
            "differences, which can separate two systems whose bars overlap. A hollow dot was predicted, not judged."
        }
        @if let Some(term) = main.first_position { p { "Being shown first is worth " (with_range(term)) " in log-odds." } }
    }
}

fn changes(leaderboard: &Leaderboard) -> Option<Markup> {
    let changes = leaderboard.since.as_ref()?;
    Some(html! {
        p { "Since " bdi { (changes.run) } ". Changes are against the systems that both runs have, and the middle one of those with unchanged answers counts as 0." }
        (table(&run_tables::changes(changes)))
        @if !changes.conditions.is_empty() {
            p { "The conditions differ, which can move ratings by itself:" }
            ul { @for condition in &changes.conditions { li { (condition) } } }
        }
    })
}

fn languages(leaderboard: &Leaderboard) -> Option<Markup> {
    let boards = &leaderboard.boards;
    (boards.languages.len() > 1).then(|| {
        html! {
            (charts::languages(leaderboard))
            p.quiet { "Each language has its own fit, with mean 0. Italics are predicted; ⚠ marks a language in which nothing can be concluded." }
            @for (code, board) in &boards.languages {
                details {
                    summary { b { bdi { (code) } } " " (board.conclusion()) }
                    (charts::board(board))
                    @for warning in &board.caveats.warnings { p.quiet { (warning) } }
                }
            }
        }
    })
}

fn criteria(leaderboard: &Leaderboard) -> Option<Markup> {
    (!leaderboard.criteria.is_empty()).then(|| {
        html! {
            @for (name, CriterionBoard { question, board }) in &leaderboard.criteria {
                h3 { bdi { (name) } }
                p { bdi.quiet { (question) } " " (board.conclusion()) }
                (charts::board(board))
                @for warning in &board.caveats.warnings { p.quiet { (warning) } }
            }
        }
    })
}

fn corrected(leaderboard: &Leaderboard, by_judge: bool) -> Option<Markup> {
    let corrected = leaderboard.corrections().find(|it| it.by.is_some() == by_judge)?;
    let board = &corrected.board;
    Some(html! {
        p {
            (board.conclusion()) " This is an estimate of what " bdi { (corrected.by.as_deref().unwrap_or("people")) }
            " would say, from " (board.verdicts) " " (corrected.basis()) " on "
            (board.queries) " queries, with the judge's verdicts at a weight of " (format!("{:.2}", corrected.reliance))
            ". It holds whatever the judge's bias, " (if by_judge { "since" } else { "if" }) " those queries were chosen at random."
        }
        (charts::board(board))
        @for warning in &board.caveats.warnings { p.quiet { (warning) } }
    })
}

fn head_to_head(leaderboard: &Leaderboard) -> Markup {
    html! {
        (charts::head_to_head(leaderboard))
        p.quiet { "The percentage that the row's system won against the column's, a tie counting half. Blank: they never met."
            @if leaderboard.boards.overall.systems.len() > charts::MOST_HEAD_TO_HEAD {
                " Only the best " (charts::MOST_HEAD_TO_HEAD) " systems are here; leaderboard.json has all."
            }
        }
    }
}

fn judge(leaderboard: &Leaderboard) -> Markup {
    let diagnostics = &leaderboard.judge;
    html! {
        (table(&run_tables::judges(leaderboard)))
        @if diagnostics.overall.all_probes.is_some() {
            p.quiet { "The “rejects” rows are probes: one of your answers against a degraded copy. Guessing scores 50%." }
        } @else if diagnostics.overall.agreement.is_none() {
            p { "This judge was not tested: there were no probes and no human labels." }
        }
        @if leaderboard.jury.is_some() { h3 { "Each juror alone" } .dense { (table(&run_tables::jurors(leaderboard))) } }
        @if let Some(agreement) = section(&[run_tables::agreement(leaderboard)], "On the pairs that both decided. Kappa is 0 for agreement by chance.") { (agreement) }
        @if diagnostics.languages.len() > 1 { .dense { (table(&run_tables::judge_by_language(diagnostics))) } }
        @if !leaderboard.notes.is_empty() { ul { @for note in &leaderboard.notes { li { (note) } } } }
    }
}

fn style(leaderboard: &Leaderboard) -> Option<Markup> {
    let (control, main) = (leaderboard.style_control.as_ref()?, &leaderboard.boards.overall);
    Some(html! {
        p { (run_tables::style_summary(control, main)) " Longer answers may be truly better, so read both boards." }
        (table(&run_tables::beside("Style held equal", &control.systems, main)))
    })
}

fn forest(leaderboard: &Leaderboard) -> Option<Markup> {
    let evaluation = leaderboard.surrogate.as_ref()?;
    Some(html! {
        p { "A random forest predicts strength from the answers' features, so that a new system can be placed without the judge." }
        @for warning in &evaluation.warnings { p.quiet { (warning) } }
        .columns {
            div { (table(&tables::surrogate(evaluation))) (charts::predicted_against_judged(evaluation)) }
            (charts::importance(evaluation))
        }
        @if let Some(tests) = leaderboard.paper.as_ref().filter(|tests| !tests.is_empty()) {
            h3 { "MIRAGE-Bench's test" }
            (table(&run_tables::paper(tests)))
            (table(&run_tables::ablation(tests)))
        }
    })
}

fn answers(examples: &[Example]) -> Markup {
    let measured = examples
        .iter()
        .flat_map(|example| &example.sentences)
        .any(|sentence| sentence.support.is_some());
    html! {
        p.quiet {
            "From the best and the worst systems. "
            @if measured {
                "Each shows a middling answer and its least supported one. " mark { "Marked sentences" }
                " have a support below " (UNSUPPORTED_BELOW) "; the model that scores them makes mistakes."
            } @else { "Support was not measured, so nothing is marked." }
        }
        @for example in examples {
            article {
                p.quiet { b { bdi { (example.system) } } " on query " bdi { (example.query_id) } }
                p.query dir="auto" lang=(example.language) { (example.query) }
                p.answer dir="auto" lang=(example.language) {
                    @for sentence in &example.sentences {
                        @let title = sentence.support.map(|support| format!("support {support:.2}"));
                        @if sentence.support.is_some_and(|support| support < UNSUPPORTED_BELOW) {
                            mark title=[title] { (sentence.text) }
                        } @else {
                            span title=[title] { (sentence.text) }
                        }
                        " "
                    }
                    @if example.sentences.is_empty() { i { "(blank)" } }
                }
            }
        }
    }
}

fn failures(leaderboard: &Leaderboard) -> Markup {
    let (failures, unscored) = (run_tables::failures(leaderboard), leaderboard.boards.unscored);
    html! {
        @if unscored > 0 { p { (unscored) " items went unscored, and are left out." } }
        @if !failures.rows.is_empty() {
            (table(&failures))
            p.quiet { "A pair counts for both its systems." }
        } @else if unscored == 0 {
            p { "Nothing was cut, and nothing failed." }
        }
    }
}
