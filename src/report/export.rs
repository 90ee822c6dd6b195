//! A run's boards or grades for spreadsheets and documents. Users' text stays text in both.

use super::format::first_place;
use super::tables::{self, Table};
use super::terminal::{inert, is_active};
use super::{grade_tables, methods, run_tables, slice_tables, why_tables};
use crate::arena::leaderboard::Leaderboard;
use crate::arena::run::manifest::ArenaManifest;
use crate::caveat::{Caveat, Caveats};
use crate::grade::folder::GradeManifest;
use crate::grade::results::Results;
use crate::ranking::board::Standing;
use crate::ranking::differences::SliceDifference;
use crate::ranking::ratings::Source;
use crate::record::{LANGUAGE, each_slice};
use crate::stats::bounded::Mean;

/// One row for each system on each board.
pub(crate) fn csv(leaderboard: &Leaderboard) -> String {
    let Leaderboard { boards, style_control, corrected, second_judge, .. } = leaderboard;
    let criteria =
        leaderboard.criteria.iter().map(|(name, it)| (format!("criterion:{name}"), &it.board));
    let slices = each_slice(&boards.slices).filter(|(field, ..)| *field != LANGUAGE);
    let slices = slices.map(|(field, value, board)| (format!("slice:{field}={value}"), board));
    let named =
        Vec::from_iter(criteria.chain(slices).map(|(name, board)| (text_cell(&name), board)));
    let mut all = vec![("main", "all", &boards.overall.systems)];
    all.extend(boards.languages.iter().map(|(code, board)| ("main", &**code, &board.systems)));
    all.extend(style_control.iter().map(|control| ("style_control", "all", &control.systems)));
    all.extend(corrected.iter().map(|corrected| ("corrected", "all", &corrected.board.systems)));
    let by_second = second_judge.iter().flat_map(|second| &second.corrected);
    all.extend(by_second.map(|corrected| ("second_judge", "all", &corrected.board.systems)));
    all.extend(named.iter().map(|(name, board)| (&**name, "all", &board.systems)));
    let mut csv = String::from(
        "board,language,group,rank,system,strength,low,high,rank_best,rank_worst,verdicts,source,too_little_data,outside_training_range,joint_rank_best,joint_rank_worst,answered\n",
    );
    for (board, language, standings) in all {
        for standing in standings {
            let Standing { group, rank, strength, verdicts, too_little_data, .. } = standing;
            let [best, worst] = standing.rank_range;
            let (language, system) = (text_cell(language), text_cell(&standing.system));
            let [low, high] = [standing.low, standing.high]
                .map(|bound| bound.map(|x| format!("{x:.6}")).unwrap_or_default());
            let source = if standing.source == Source::Judged { "judged" } else { "predicted" };
            let outside = standing.outside_training_range.join(" ");
            let joint = standing.joint_rank_range.map_or(",".into(), |[a, b]| format!("{a},{b}"));
            let answered = standing.answered.map_or(String::new(), |share| format!("{share:.6}"));
            csv += &format!(
                "{board},{language},{group},{rank},{system},{strength:.6},{low},{high},{best},{worst},{verdicts},{source},{too_little_data},{outside},{joint},{answered}\n"
            );
        }
    }
    csv
}

/// One row for each mean.
pub(crate) fn grades_csv(results: &Results) -> String {
    let mut all = vec![("main", "", "", &results.systems)];
    for (field, slices) in grade_tables::slicings(results) {
        all.extend(slices.iter().map(|(value, slice)| ("main", field, &**value, &slice.systems)));
    }
    all.extend(results.corrected.iter().map(|corrected| ("corrected", "", "", &corrected.systems)));
    let mut csv = String::from("means,field,value,criterion,system,mean,low,high,count\n");
    for (kind, field, value, means) in all {
        for (criterion, system, Mean { mean, low, high, count }) in grade_tables::lines(means) {
            let names = [field, value, criterion, system].map(text_cell).join(",");
            csv += &format!("{kind},{names},{mean:.6},{low:.6},{high:.6},{count}\n");
        }
    }
    csv
}

/// A spreadsheet runs a cell that starts like a formula, even in quotes; an apostrophe stops it.
fn text_cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let guard = if is_formula { "'" } else { "" };
    // A spreadsheet that splits at semicolons or tabs heeds no quote that opened after a comma.
    let mut text = inert(text);
    for (at, _) in text.clone().rmatch_indices([';', '\t', '\n']) {
        if text[at + 1..].trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']) {
            text.insert(at + 1, '\'');
        }
    }
    if text.contains([',', ';', '"', '\t', '\n']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

pub(crate) fn markdown(leaderboard: &Leaderboard, manifest: &ArenaManifest) -> String {
    let (boards, main) = (&leaderboard.boards, &leaderboard.boards.overall);
    let mut parts = opening("Leaderboard", &leaderboard.conclusion, &main.caveats);
    parts.extend(first_place(main).as_deref().map(escaped));
    parts.extend(differences(&boards.slice_differences));
    parts.extend(
        main.groups()
            .map(|group| pipe_table(&tables::standings(group, main).without_empty_columns())),
    );
    parts.extend(leaderboard.notes.iter().map(|note| escaped(note)));
    let several = boards.languages.len() > 1;
    let Leaderboard { since, style_control, judge, .. } = leaderboard;
    let why = leaderboard.why.as_ref();
    let beside = |systems| run_tables::beside("Strength", systems, main);
    let corrected = |by_judge| {
        Some(beside(
            &leaderboard.corrections().find(|it| it.by.is_some() == by_judge)?.board.systems,
        ))
    };
    let sections = [
        ("Changes", since.as_ref().map(run_tables::changes)),
        (
            "What the answers are like",
            why.map(|it| why_tables::measures(it, main, &why_tables::names(it)[0])),
        ),
        ("How they lost", why.map(|why| why_tables::losses(why, main))),
        ("What differs most", why.map(|why| why_tables::differences(&why.differences))),
        ("By language", several.then(|| tables::languages(boards))),
        ("By criterion", Some(run_tables::criteria(leaderboard))),
        ("Corrected by human labels", corrected(false)),
        ("Agreement between people", Some(run_tables::label_agreement(leaderboard))),
        ("Corrected by the second judge", corrected(true)),
        ("With length and Markdown held equal", style_control.as_ref().map(|c| beside(&c.systems))),
        ("The judge", Some(run_tables::judges(leaderboard))),
        ("Each juror alone", Some(run_tables::jurors(leaderboard))),
        ("Agreement between judges", Some(run_tables::agreement(leaderboard))),
        ("The judge, by language", several.then(|| run_tables::judge_by_language(judge))),
        ("The forest", leaderboard.surrogate.as_ref().map(tables::surrogate)),
        ("MIRAGE-Bench's test of the forest", leaderboard.paper.as_ref().map(run_tables::paper)),
        ("Cut or failed", Some(run_tables::failures(leaderboard))),
        ("Provenance", Some(run_tables::provenance(leaderboard, manifest))),
    ];
    let slices = slice_tables::boards(boards).into_iter().map(|table| ("By slice", Some(table)));
    let mut sections = Vec::from(sections);
    let at = sections.iter().take_while(|section| section.0 != "By criterion").count();
    sections.splice(at..at, slices);
    with_sections(parts, sections, &methods::arena(leaderboard, manifest))
}

pub(crate) fn grades_markdown(results: &Results, manifest: &GradeManifest) -> String {
    let mut parts = opening("Grades", &results.summary(), &results.caveats);
    parts.extend(differences(&results.slice_differences));
    parts.push(pipe_table(&grade_tables::means(results)));
    parts.extend(results.notes.iter().map(|note| escaped(note)));
    let mut sections = vec![("Corrected by human labels".into(), grade_tables::corrected(results))];
    for (field, slices) in grade_tables::slicings(results) {
        sections.push((format!("By {}", escaped(field)), grade_tables::slices(field, slices)));
    }
    sections.extend([
        ("The judges".into(), grade_tables::judges(results)),
        ("Cut or failed".into(), grade_tables::failures(results)),
        ("Provenance".into(), grade_tables::provenance(results, manifest)),
    ]);
    let sections = sections.into_iter().map(|(title, table)| (title, Some(table)));
    with_sections(parts, sections, &methods::grades(results, manifest))
}

fn differences(all: &Option<Vec<SliceDifference>>) -> Option<String> {
    slice_tables::paragraph(all.iter().flatten()).as_deref().map(escaped)
}

fn opening(title: &str, conclusion: &str, caveats: &Caveats) -> Vec<String> {
    let warnings = caveats.blocking().map(Caveat::in_full).chain(caveats.other_warnings());
    let warnings = warnings.map(|warning| format!("> Warning: {}", escaped(&warning)));
    [format!("# {title}"), format!("**{}**", escaped(conclusion))]
        .into_iter()
        .chain(warnings)
        .collect()
}

/// The document, with a section for each table that has rows.
fn with_sections(
    mut parts: Vec<String>,
    sections: impl IntoIterator<Item = (impl std::fmt::Display, Option<Table>)>,
    methods: &str,
) -> String {
    for (title, table) in sections {
        if let Some(table) = table.filter(|table| !table.rows.is_empty()) {
            parts.push(format!("## {title}\n\n{}", pipe_table(&table)));
        }
    }
    format!("{}\n\n## Methods\n\n{}\n", parts.join("\n\n"), escaped(methods))
}

fn pipe_table(table: &Table) -> String {
    let line = |cells: &Vec<String>| {
        format!("| {} |", cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "))
    };
    let head = [line(&table.header), "|---".repeat(table.header.len()) + "|"];
    head.into_iter().chain(table.rows.iter().map(line)).collect::<Vec<_>>().join("\n")
}

fn escaped(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        match c {
            // A bare address would become a link.
            ':' | '.' if text[at..].starts_with("://") || text[..at].ends_with("www") => {
                result.extend(['\\', c])
            }

            '<' => result.push_str("&lt;"),
            '&' => result.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => result.extend(['\\', c]),
            _ => result.push(if c.is_control() || is_active(c) { ' ' } else { c }),
        }
    }
    result
}
