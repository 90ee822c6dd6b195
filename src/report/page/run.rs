//! The page of an arena run.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::charts;
use super::explorer::{
    AGAINST_LABELS, FLIPPED, LABELS, SECOND_JUDGE, UNSCORED, criterion_board, of_arena, slice,
};
use super::frame::{Page, linked, section, table, view};
use crate::arena::criteria::CriterionBoard;
use crate::arena::judge::JudgeKind;
use crate::arena::leaderboard::Leaderboard;
use crate::arena::run::manifest::ArenaManifest;
use crate::arena::run::records::Records;
use crate::arena::why::Why;
use crate::features::failures::JUDGE_STAGE;
use crate::ranking::board::Board;
use crate::ranking::boards::Boards;
use crate::ranking::ratings::Source;
use crate::record::LANGUAGE;
use crate::report::format::{first_place, with_range};
use crate::report::run_tables::{self, AGREES, FLIPS, PROBED, TIES};
use crate::report::slice_tables;
use crate::report::{methods, tables, why_tables};

/// A field with more values gets only a line for each.
const MOST_SLICES_DRAWN: usize = 30;

pub(crate) fn page(
    leaderboard: &Leaderboard,
    manifest: &ArenaManifest,
    records: &Records,
) -> String {
    let (main, predicts) = (&leaderboard.boards.overall, leaderboard.predicts());
    let forest =
        |is_here: bool| ("forest", "The forest", is_here.then(|| forest(leaderboard)).flatten());
    let languages = &leaderboard.boards.languages;
    let sections = vec![
        ("ratings", "Ratings", Some(ratings(main))),
        ("corrected", "Corrected by human labels", corrected(leaderboard, false)),
        ("second-judge", "Corrected by the second judge", corrected(leaderboard, true)),
        ("changes", "What changed", changes(leaderboard)),
        forest(predicts),
        ("why", "Why", leaderboard.why.as_ref().map(|it| why(it, main))),
        (
            "languages",
            "By language",
            (languages.len() > 1).then(|| slices(main, LANGUAGE, languages)),
        ),
        ("slices", "By slice", fields(leaderboard)),
        ("criteria", "By criterion", criteria(leaderboard)),
        ("head-to-head", "Head to head", Some(charts::head_to_head(leaderboard))),
        ("judge", "The judge", Some(judge(leaderboard))),
        ("style", "Length and Markdown", style(leaderboard)),
        forest(!predicts),
        ("failures", "Cut or failed", failures(leaderboard)),
    ];
    let page = Page {
        job: "arena",
        decision: &leaderboard.conclusion,
        caveats: &main.caveats,
        slice_differences: leaderboard.boards.slice_differences.as_deref().unwrap_or_default(),
        gist: gist(leaderboard),
        sections,
        explore: &|room| of_arena(records, room),
        provenance: run_tables::provenance(leaderboard, manifest),
        methods: methods::arena(leaderboard, manifest),
    };
    page.render()
}

/// For a table whose column `at` names the system.
fn of_system(at: usize) -> impl Fn(&[String], usize) -> Option<String> {
    move |row, column| (column != at).then(|| view(&[("system", &row[at])]))
}

fn gist(leaderboard: &Leaderboard) -> Markup {
    let main = &leaderboard.boards.overall;
    html! {
        @if let Some(text) = first_place(main) { p { (text) } }
        p {
            (main.systems.len()) " systems were compared on " (main.queries) " queries, in " (main.verdicts)
            " verdicts. The judge is " b { bdi { (leaderboard.judge_name()) } } ": " (methods::judging(leaderboard.judge.kind)) ". "
            span.interactive { "The figures lead to the queries behind them." }
        }
    }
}

fn ratings(main: &Board) -> Markup {
    html! {
        (charts::board(main, ("", "")))
        p.quiet {
            "Strength is in log-odds: a lead of 1 wins 73% of the time."
            @if main.systems.iter().any(|it| it.low.is_some()) {
                " The intervals allow for the choice of queries. With 95% confidence, every system's true rank lies in its "
                "rank range. The ranges come from paired differences, which can separate two systems whose intervals overlap."
            }
            @if main.systems.iter().any(|it| it.source == Source::Predicted) { " A hollow dot was predicted, not judged." }
        }
        @if let Some(term) = main.first_position { p { "Being shown first is worth " (with_range(term)) " in log-odds." } }
    }
}

/// A board within the run, with its own warnings.
fn board(board: &Board, filter: (&str, &str)) -> Markup {
    html! { (charts::board(board, filter)) @for warning in &board.caveats.warnings { p.quiet { (warning) } } }
}

fn why(why: &Why, main: &Board) -> Markup {
    let [first, others] = why_tables::names(why);
    let measures = |names: &[&str]| {
        let highest = |row: &[String], at: usize| {
            Some(view(&[("system", &row[0]), ("highest", names[at - 1])]))
        };
        linked(&why_tables::measures(why, main, names), &highest)
    };
    let losses = why_tables::losses(why, main);
    let lost = |row: &[String], at: usize| {
        let outcome = if at == 1 { "lost".into() } else { format!("lost: {}", losses.header[at]) };
        (row[at] != "0").then(|| view(&[("system", &row[0]), ("outcome", &outcome)]))
    };
    let met =
        |row: &[String], at| (at == 3).then(|| view(&[("system", &row[0]), ("rival", &row[1])]));
    html! {
        @if let Some(it) = why.differences.first() { p { (why_tables::in_words([&it.model_a, &it.model_b], &it.measures)) } }
        h3 { "How each system lost" }
        (linked(&losses, &lost))
        p.quiet {
            "Each verdict that it lost, under the first fault in which it was clearly worse than the winner. The faults "
            "are found by rules and small models, and need not be the judge's reasons."
        }
        h3 { "What the answers are like" }
        (measures(&first))
        p.quiet { "Means with 95% intervals. Those with no unit are shares, from 0 to 1." }
        @if !others.is_empty() { details { summary { "The other measures" } (measures(&others)) } }
        @if why.differences.iter().any(|it| !it.measures.is_empty()) {
            details {
                summary { "What differs most between the best system and each other, and between neighbours" }
                (linked(&why_tables::differences(&why.differences), &met))
                p.quiet { "On the queries that both answered. Only clear differences are listed, allowing for the number of measures." }
            }
        }
    }
}

fn changes(leaderboard: &Leaderboard) -> Option<Markup> {
    let changes = leaderboard.since.as_ref()?;
    Some(html! {
        p { "Since " bdi { (changes.run) } ". Changes are against the systems that both runs have, and the middle one of those with unchanged answers counts as 0." }
        (linked(&run_tables::changes(changes), &of_system(0)))
        @if !changes.conditions.is_empty() {
            p { "The conditions differ, which can move ratings by itself:" }
            ul { @for condition in &changes.conditions { li { (condition) } } }
        }
    })
}

/// Those of `--by`, but for the language, which has a section of its own.
fn fields(leaderboard: &Leaderboard) -> Option<Markup> {
    let Boards { overall, slices: all, .. } = &leaderboard.boards;
    let fields = Vec::from_iter(all.iter().filter(|(field, _)| *field != LANGUAGE));
    (!fields.is_empty()).then(|| {
        html! { @for (field, boards) in fields { h3 { bdi { (field) } } (slices(overall, field, boards)) } }
    })
}

fn slices(main: &Board, field: &str, boards: &BTreeMap<String, Board>) -> Markup {
    if boards.len() > MOST_SLICES_DRAWN {
        let own = |row: &[String], _| Some(view(&[("slice", &slice(field, &row[0]))]));
        let findings = linked(&slice_tables::findings(field, boards), &own);
        return html! { details { summary { (boards.len()) " slices" } (findings) } };
    }
    html! {
        (charts::slices(main, field, boards))
        @for (value, own) in boards {
            details {
                summary { b { bdi { (charts::slice_title(field, value)) } } " " (own.conclusion()) }
                (board(own, ("slice", &slice(field, value))))
            }
        }
    }
}

fn criteria(leaderboard: &Leaderboard) -> Option<Markup> {
    (!leaderboard.criteria.is_empty()).then(|| {
        html! {
            @for (name, CriterionBoard { question, board: own }) in &leaderboard.criteria {
                h3 { bdi { (name) } }
                p { bdi.quiet { (question) } " " (own.conclusion()) }
                (board(own, ("board", &criterion_board(name))))
            }
        }
    })
}

fn corrected(leaderboard: &Leaderboard, by_judge: bool) -> Option<Markup> {
    let corrected = leaderboard.corrections().find(|it| it.by.is_some() == by_judge)?;
    let own = &corrected.board;
    Some(html! {
        p {
            (own.conclusion()) " This is an estimate of what " bdi { (corrected.by.as_deref().unwrap_or("people")) }
            " would say, from " (own.verdicts) " " (corrected.basis()) " on "
            (own.queries) " queries, with the judge's verdicts at a weight of " (format!("{:.2}", corrected.reliance))
            ". It holds whatever the judge's bias, " (if by_judge { "since" } else { "if" }) " those queries were chosen at random."
        }
        (board(own, ("board", if by_judge { SECOND_JUDGE } else { LABELS })))
    })
}

fn judge(leaderboard: &Leaderboard) -> Markup {
    let diagnostics = &leaderboard.judge;
    let behind = |measure: &str, slice: &str| {
        let outcome = match measure {
            AGREES => AGAINST_LABELS,
            // In a file, the two orders are two verdicts.
            FLIPS if diagnostics.kind == JudgeKind::Pairwise => FLIPPED,
            TIES => "tied",
            _ if measure.starts_with(PROBED) => return None,
            _ => "",
        };
        Some(view(&[("outcome", outcome), ("slice", slice)]))
    };
    let agreement = "On the pairs that both decided. Kappa is 1 for full agreement, and 0 for agreement by chance. \
                     Tau is 1 if the two would put the systems in one order, and -1 for the reverse.";
    let by_language = run_tables::judge_by_language(diagnostics);
    html! {
        (linked(&run_tables::judges(leaderboard), &|row, at| behind(&row[0], "").filter(|_| at == 1)))
        @if diagnostics.overall.all_probes.is_some() {
            p.quiet { "The “rejects” rows are probes: one of your answers against a degraded copy. Guessing scores 50%." }
        } @else if diagnostics.overall.agreement.is_none() {
            p { "This judge was not tested: there were no probes and no human labels." }
        }
        @if leaderboard.jury.is_some() { h3 { "Each juror alone" } (linked(&run_tables::jurors(leaderboard), &of_system(0))) }
        @let second = if leaderboard.second_judge.is_some() { SECOND_JUDGE } else { "" };
        @let tables = [(run_tables::agreement(leaderboard), second), (run_tables::label_agreement(leaderboard), LABELS)];
        @for (table, board) in &tables { (linked(table, &|_, at| (at > 1).then(|| view(&[("board", board)])))) }
        @if tables.iter().any(|(table, _)| !table.rows.is_empty()) { p.quiet { (agreement) } }
        @if diagnostics.languages.len() > 1 {
            details {
                summary { "In each language" }
                (linked(&by_language, &|row, at| behind(&by_language.header[at], &slice(LANGUAGE, &row[0]))))
            }
        }
        @if !leaderboard.notes.is_empty() { ul { @for note in &leaderboard.notes { li { (note) } } } }
    }
}

fn style(leaderboard: &Leaderboard) -> Option<Markup> {
    let (control, main) = (leaderboard.style_control.as_ref()?, &leaderboard.boards.overall);
    Some(html! {
        p { (run_tables::style_summary(control, main)) " Longer answers may be truly better, so read both boards." }
        (linked(&run_tables::beside("Style held equal", &control.systems, main), &of_system(1)))
    })
}

fn forest(leaderboard: &Leaderboard) -> Option<Markup> {
    let evaluation = leaderboard.surrogate.as_ref()?;
    let is_used = leaderboard.predicts() || leaderboard.paper.is_some();
    Some(html! {
        p {
            "A random forest predicts strength from the answers' features, so that a new system can be placed without the judge."
            @if !leaderboard.predicts() { " No rating on this page rests on it." }
        }
        details open[is_used] {
            summary { "How well it does" }
            p.quiet { "Kendall's tau compares two rankings. It is 1 if they agree on every pair of systems, and 0 if on half." }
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
        }
    })
}

fn failures(leaderboard: &Leaderboard) -> Option<Markup> {
    let failed = |row: &[String], _| {
        let is_of_pairs = row[0] == JUDGE_STAGE && row[4].starts_with(UNSCORED);
        Some(view(&[("system", &row[1]), ("outcome", if is_of_pairs { UNSCORED } else { "" })]))
    };
    section(&[run_tables::failures(leaderboard)], &failed, "A pair counts for both its systems.")
}
