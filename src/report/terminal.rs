//! Results for a terminal.

use super::format::{first_place, more_queries, percent, range, signed, with_range};
use super::tables::{self, Column, Table};
use super::{audit_tables, claims_tables, grade_tables, run_tables, slice_tables, why_tables};
use crate::arena::judge::VerdictDetail;
use crate::arena::leaderboard::{Corrected, Leaderboard};
use crate::arena::plan::Plan;
use crate::arena::run::compare::Comparison;
use crate::arena::run::show::Shown;
use crate::arena::run::verification::{Drift, Verification};
use crate::audit::Audit;
use crate::caveat::{Caveat, Caveats, reasons};
use crate::claims::results::Results;
use crate::grade;
use crate::progress::duration;
use crate::ranking::agree::Agreement;
use crate::ranking::board::Board;
use crate::ranking::boards::Boards;
use crate::record::Winner;
use crate::score::Work;
use crate::stats::gate::{Finding, Gate};
use crate::stats::power::MoreQueries;
use crate::surrogate::Evaluation;
use crate::surrogate::saved::Predictions;

/// An example answer is shown up to this many characters.
const EXCERPT: usize = 300;

/// Whether a character could drive a terminal, or turn the text after it around.
pub(crate) fn is_active(c: char) -> bool {
    let overrides_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    overrides_direction || c.is_control() && c != '\n' && c != '\t'
}

/// Users' text, with such characters made visible.
pub(crate) fn inert(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) {
            result.extend(c.escape_default());
        } else {
            result.push(c);
        }
    }
    result
}

fn draw(table: &Table) -> String {
    let table = table.without_empty_columns();
    let cells = |row: &[String]| Vec::from_iter(row.iter().map(|cell| inert(cell)));
    let mut drawn = comfy_table::Table::new();
    drawn.load_style(comfy_table::presets::NOTHING).set_header(cells(&table.header));
    drawn.add_rows(table.rows.iter().map(|row| cells(row)));
    drawn.trim_fmt()
}

/// Those that have rows.
fn draw_all(tables: Vec<Table>) -> impl Iterator<Item = String> {
    tables.into_iter().filter(|table| !table.rows.is_empty()).map(|table| draw(&table))
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    inert(&parts.into_iter().collect::<Vec<_>>().join("\n\n"))
}

/// A conclusion, and what stands in the way of a stronger one.
fn opening(conclusion: String, caveats: &Caveats) -> impl Iterator<Item = String> {
    [conclusion].into_iter().chain(caveats.blocking().map(Caveat::in_full))
}

fn board(board: &Board) -> Vec<String> {
    let several = board.groups().count() > 1;
    let mut parts = Vec::new();
    for group in board.groups() {
        let title = if several { format!("Group {}\n", group[0].group) } else { String::new() };
        parts.push(title + &draw(&tables::standings(group, board)));
    }
    if let Some(term) = board.first_position {
        parts.push(format!("Being shown first is worth {} in log-odds.", with_range(term)));
    }
    parts
}

fn all_boards(boards: &Boards) -> Vec<String> {
    let overall = &boards.overall;
    let mut parts = Vec::from_iter(first_place(overall).into_iter().chain(board(overall)));
    if boards.languages.len() > 1 {
        parts.push(draw(&tables::languages(boards)));
    }
    parts.extend(draw_all(slice_tables::boards(boards)));
    parts.extend(slice_tables::paragraph(boards.slice_differences.iter().flatten()));
    parts.push(format!(
        "Verdicts: {}. Queries: {}. Unscored: {}.",
        overall.verdicts, overall.queries, boards.unscored
    ));
    parts
}

pub(crate) fn boards(boards: &Boards) -> String {
    paragraphs(
        opening(boards.overall.conclusion(), &boards.overall.caveats).chain(all_boards(boards)),
    )
}

pub(crate) fn leaderboard(leaderboard: &Leaderboard) -> String {
    let Leaderboard { boards, style_control, since, surrogate, paper, .. } = leaderboard;
    let main = &boards.overall;
    let mut parts = Vec::from_iter(opening(leaderboard.conclusion.clone(), &main.caveats));
    parts.extend(all_boards(boards));
    parts.extend(style_control.iter().map(|control| run_tables::style_summary(control, main)));
    let corrected = |it: &Corrected| {
        let title =
            if it.by.is_some() { "Corrected by the second judge" } else { "Corrected by labels" };
        run_tables::beside(title, &it.board.systems, main)
    };
    let mut more = Vec::from_iter(leaderboard.corrections().map(corrected));
    more.push(run_tables::label_agreement(leaderboard));
    more.extend(since.iter().map(run_tables::changes));
    let (forest, predicts) = (surrogate.iter().map(tables::surrogate), leaderboard.predicts());
    more.extend(forest.clone().filter(|_| predicts));
    if let Some(why) = &leaderboard.why {
        more.push(why_tables::measures(why, main, &why_tables::names(why)[0]));
        more.extend([
            why_tables::losses(why, main),
            why_tables::differences(why.differences.first()),
        ]);
    }
    let of_judges =
        [run_tables::criteria, run_tables::judges, run_tables::jurors, run_tables::agreement];
    more.extend(of_judges.map(|table| table(leaderboard)));
    more.extend(forest.filter(|_| !predicts));
    more.extend(
        paper.iter().flat_map(|test| [run_tables::paper(test), run_tables::ablation(test)]),
    );
    more.push(run_tables::failures(leaderboard));
    parts.extend(draw_all(more));
    let kept = leaderboard.schedule.kept;
    let kept =
        if kept > 0 { format!(" {kept} pairs kept from an earlier run.") } else { String::new() };
    parts.push(work(&leaderboard.preset, leaderboard.work) + &kept);
    paragraphs(parts)
}

fn work(preset: &str, Work { computed, tokens, cached, .. }: Work) -> String {
    format!(
        "Preset {preset}. Model requests: {computed} computed ({tokens} tokens), {cached} cached."
    )
}

pub(crate) fn grades(results: &grade::results::Results) -> String {
    let mut tables = vec![grade_tables::means(results), grade_tables::corrected(results)];
    tables.extend(results.slices.iter().map(|(field, slices)| grade_tables::slices(field, slices)));
    tables.extend([grade_tables::judges(results), grade_tables::failures(results)]);
    let opening = opening(results.summary(), &results.caveats)
        .chain(slice_tables::paragraph(results.slice_differences.iter().flatten()));
    paragraphs(opening.chain(draw_all(tables)).chain([work(&results.preset, results.work)]))
}

pub(crate) fn plan(plan: &Plan) -> String {
    let (schedule, total) = (&plan.schedule, &plan.work);
    let mut parts = vec![format!(
        "Dry run, preset {}, judge {}: {} answers and {} pairs, {} of them from an earlier run; {} more are over the budget.",
        plan.preset, plan.judge, plan.answers, plan.pairs, schedule.kept, schedule.skipped
    )];
    parts.extend((!plan.models.is_empty()).then(|| draw(&run_tables::plan(plan))));
    parts.push(format!(
        "{} model requests are cached and {} remain: {} tokens, about {}.",
        total.cached,
        total.remaining,
        total.tokens,
        duration(plan.estimated_seconds)
    ));
    paragraphs(parts)
}

pub(crate) fn comparison(comparison: &Comparison) -> String {
    let Comparison { model_a: a, model_b: b, .. } = comparison;
    let finding = finding(comparison.low.zip(comparison.high), comparison.trusted);
    let (difference, interval) =
        (signed(comparison.difference), range(comparison.low, comparison.high));
    let basis =
        comparison.corrected_by.map_or(String::new(), |by| format!(", corrected by the {by}"));
    let found =
        format!("{a} {finding} {b}: {difference} in log-odds, 95% interval {interval}{basis}.");
    let mut parts = vec![qualified(found, &comparison.caveats)];
    if let Comparison { verdicts: verdicts @ 1.., wins: [ours, theirs], .. } = comparison {
        let losses = comparison.losses.iter().map(|(system, kinds)| {
            let kinds = kinds.iter().map(|(kind, count)| format!("{count} {}", kind.words()));
            format!(" The losses of {system}: {}.", Vec::from_iter(kinds).join(", "))
        });
        let losses = String::from_iter(losses);
        parts.push(format!(
            "Of their {verdicts} direct verdicts, {a} won {ours} and {b} {theirs}.{losses}"
        ));
    }
    parts.push(why_tables::in_words([a, b], &comparison.differences));
    for verdict in &comparison.examples {
        let winner = if verdict.p_a > 0.5 { a } else { b };
        let [query, ours, theirs] =
            [&verdict.query, &verdict.answer_a, &verdict.answer_b].map(excerpt);
        parts.push(format!(
            "{winner} wins query {} (p_a {:.2}): {query}\n  {a}: {ours}\n  {b}: {theirs}",
            verdict.query_id, verdict.p_a
        ));
    }
    let closing = closing(&comparison.caveats, comparison.more_queries, signed, &comparison.gate);
    paragraphs(parts.into_iter().chain(closing))
}

pub(crate) fn grade_comparison(comparison: &grade::compare::Comparison) -> String {
    let grade::compare::Comparison {
        criterion,
        system,
        old_system,
        mean,
        old_mean,
        difference,
        low,
        high,
        count,
        ..
    } = comparison;
    let found = format!(
        "On {criterion}, {system} {} the old run's {old_system}: {difference:+.3}, 95% interval {low:+.3} to {high:+.3}.",
        finding(Some((*low, *high)), comparison.trusted)
    );
    let mut parts = vec![
        qualified(found, &comparison.caveats),
        format!(
            "On the {count} queries that both runs graded, the mean was {old_mean:.3} and is {mean:.3}."
        ),
    ];
    for change in &comparison.examples {
        let [query, old, new] = [&change.query, &change.old_answer, &change.answer].map(excerpt);
        parts.push(format!(
            "Query {} went from {:.2} to {:.2}: {query}\n  old: {old}\n  new: {new}",
            change.query_id, change.old_grade, change.grade
        ));
    }
    let number = |difference| format!("{difference:+.3}");
    let closing = closing(&comparison.caveats, comparison.more_queries, number, &comparison.gate);
    paragraphs(parts.into_iter().chain(closing))
}

fn finding(interval: Option<(f64, f64)>, is_trusted: bool) -> &'static str {
    match (Finding::of(interval), is_trusted) {
        (Finding::Better, true) => "is better than",
        (Finding::Worse, true) => "is worse than",
        (Finding::Better, false) => "rates above",
        (Finding::Worse, false) => "rates below",
        (Finding::CannotBeSeparated, _) => "cannot be separated from",
    }
}

fn qualified(found: String, caveats: &Caveats) -> String {
    caveats.headline(match reasons(caveats.blocking()) {
        Some(reasons) => format!("{found} No conclusion can be drawn, because {reasons}."),
        None => found,
    })
}

/// What would settle a comparison, and how its gate ended.
fn closing(
    caveats: &Caveats,
    more: Option<MoreQueries>,
    number: fn(f64) -> String,
    gate: &Option<Gate>,
) -> impl Iterator<Item = String> {
    let aim = if gate.is_some() { "settle the gate" } else { "separate them" };
    let more = more.map(|more| more_queries(more, aim, number));
    let ending = gate.as_ref().map(|gate| match (gate.passed, gate.needs.is_empty()) {
        (true, _) => "The gate passed.".into(),
        (_, true) => "The gate FAILED.".into(),
        _ => "The gate FAILED, because it cannot decide.".into(),
    });
    caveats.blocking().map(Caveat::in_full).chain(more).chain(ending)
}

fn excerpt(text: &Option<String>) -> String {
    let text = Vec::from_iter(text.as_deref().unwrap_or("(no text)").split_whitespace()).join(" ");
    text.char_indices().nth(EXCERPT).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

pub(crate) fn shown(shown: &Shown) -> String {
    let verdict = &shown.verdict;
    let (names, both) = ([&verdict.model_a, &verdict.model_b], verdict.detail.both_orders());
    let outcome = match verdict.winner {
        Winner::ModelA => format!("{} wins", names[0]),
        Winner::ModelB => format!("{} wins", names[1]),
        Winner::Tie => "a tie".into(),
    };
    let p_a = verdict.p_a.map(|p_a| format!(", p_a {p_a:.6}")).unwrap_or_default();
    let mut parts = vec![format!(
        "{} against {} on query {}, by {}: {outcome}{p_a}.",
        names[0], names[1], verdict.query_id, verdict.judge
    )];
    if let VerdictDetail::Pointwise { scores: [a, b] } = verdict.detail {
        parts.push(format!("Scores: {} {a:.6}, {} {b:.6}.", names[0], names[1]));
    }
    let votes = verdict.detail.votes().iter();
    parts.extend(votes.map(|vote| format!("{} gives p_a {:.6}.", vote.judge, vote.p_a)));
    if shown.prompts.is_empty() {
        parts.extend(shown.query.as_ref().map(|query| format!("Query: {query}")));
        let answers = names.iter().zip(shown.answers.iter().flatten());
        parts.extend(answers.map(|(name, answer)| format!("{name}: {answer}")));
    }
    for (order, p) in both.iter().flat_map(|both| both.orders).enumerate() {
        parts.push(format!(
            "== With {} first: {} {:.6}, {} {:.6}, tie {:.6}",
            names[order], names[0], p.a, names[1], p.b, p.tie
        ));
        parts.extend(shown.prompts.get(order).map(|prompt| {
            format!("{}\n\n{} tokens: {:?}", prompt.text, prompt.tokens.len(), prompt.tokens)
        }));
        let reply = both.and_then(|both| both.replies.get(order));
        parts.extend(reply.map(|reply| format!("The judge wrote: {reply}")));
    }
    for claim in &shown.claims {
        let premise = claim.premise.as_deref().unwrap_or("(none)");
        parts.push(format!(
            "{} says: {}\n  Evidence ({} overlap): {premise}",
            claim.system,
            claim.hypothesis,
            percent(claim.overlap)
        ));
    }
    paragraphs(parts)
}

pub(crate) fn audit(audit: &Audit) -> String {
    let mut tables = vec![audit_tables::models(audit), audit_tables::comparisons(audit)];
    tables.extend([audit_tables::categories(audit), audit_tables::subsets(audit)]);
    tables.extend(audit.models.iter().map(audit_tables::languages));
    tables.extend(slice_tables::audit(audit));
    tables.extend([
        audit_tables::across(audit),
        audit_tables::groups(audit),
        audit_tables::translations(audit),
        audit_tables::stats(audit),
        audit_tables::counts(audit, false),
    ]);
    let opening = opening(audit.conclusion.clone(), &audit.caveats);
    let opening = opening.chain(audit_tables::overconfidence(audit));
    let opening = opening.chain(slice_tables::paragraph(&audit.slice_differences));
    paragraphs(opening.chain([audit_tables::weighting(audit)]).chain(draw_all(tables)))
}

pub(crate) fn claims(results: &Results) -> String {
    let mut tables = Vec::from(claims_tables::central(results));
    tables.extend(claims_tables::baselines(results));
    tables.push(claims_tables::calibration(results));
    tables.extend([claims_tables::counts(results), claims_tables::failures(results)]);
    let opening = opening(results.conclusion.clone(), &results.caveats);
    paragraphs(opening.chain([claims_tables::method(results)]).chain(draw_all(tables)))
}

pub(crate) fn agreement(agreement: &Agreement) -> String {
    draw(&claims_tables::agreement(agreement))
}

pub(crate) fn evaluation(evaluation: &Evaluation) -> String {
    paragraphs([draw(&tables::surrogate(evaluation)), draw(&tables::importance(evaluation))])
}

pub(crate) fn predictions(predictions: &Predictions) -> String {
    draw(&tables::predictions(predictions))
}

pub(crate) fn verification(found: &Verification) -> String {
    let columns: &[Column<(&String, &Drift)>] = &[
        ("Computed again", &|(name, _)| name.clone()),
        ("Values", &|(_, drift)| drift.compared.to_string()),
        ("Drifted", &|(_, drift)| drift.drifted.to_string()),
        ("Largest difference", &|(_, drift)| format!("{:.1e}", drift.largest)),
        ("For example", &|(_, drift)| drift.example.clone().unwrap_or_default()),
    ];
    let mut parts = Vec::from_iter(draw_all(vec![Table::of(&found.drift, columns)]));
    parts.extend((!found.changed.is_empty()).then(|| found.changed.join("\n")));
    let Verification { hashes, queries, tolerance, .. } = found;
    parts.push(match found.passed {
        true => format!("The run stands: {hashes} hashes match, and the scores of {queries} queries are within {tolerance}."),
        false => "The run does NOT stand: something has changed or drifted.".into(),
    });
    paragraphs(parts)
}
