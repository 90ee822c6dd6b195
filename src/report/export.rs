//! A run's boards for spreadsheets and documents. Users' text stays text in both.

use super::run_tables;
use super::tables::{self, Table};
use crate::arena::leaderboard::Leaderboard;
use crate::arena::run::manifest::ArenaManifest;
use crate::ranking::board::Standing;
use crate::ranking::ratings::Source;

/// One row for each system on each board.
pub(crate) fn csv(leaderboard: &Leaderboard) -> String {
    let Leaderboard { boards, style_control, corrected, .. } = leaderboard;
    let mut all = vec![("main", "all", &boards.overall.systems)];
    all.extend(boards.languages.iter().map(|(code, board)| ("main", &**code, &board.systems)));
    all.extend(style_control.iter().map(|control| ("style_control", "all", &control.systems)));
    all.extend(corrected.iter().map(|corrected| ("corrected", "all", &corrected.board.systems)));
    let mut csv = String::from(
        "board,language,group,rank,system,strength,low,high,rank_best,rank_worst,verdicts,source,too_little_data,outside_training_range\n",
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
            csv += &format!(
                "{board},{language},{group},{rank},{system},{strength:.6},{low},{high},{best},{worst},{verdicts},{source},{too_little_data},{outside}\n"
            );
        }
    }
    csv
}

/// A spreadsheet runs a cell that starts like a formula, even in quotes; an apostrophe stops it.
fn text_cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let guard = if is_formula { "'" } else { "" };
    // A spreadsheet that splits at semicolons or tabs heeds no quote that opened after a comma.
    let mut text = text.to_owned();
    for (at, _) in text.clone().rmatch_indices([';', '\t', '\r', '\n']) {
        if text[at + 1..].trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']) {
            text.insert(at + 1, '\'');
        }
    }
    if text.contains([',', ';', '"', '\t', '\r', '\n']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

pub(crate) fn markdown(leaderboard: &Leaderboard, manifest: &ArenaManifest) -> String {
    let (boards, main) = (&leaderboard.boards, &leaderboard.boards.overall);
    let mut parts =
        vec!["# Leaderboard".to_owned(), format!("**{}**", escaped(&leaderboard.conclusion))];
    parts.extend(main.warnings.iter().map(|warning| format!("> Warning: {}", escaped(warning))));
    parts.extend(main.groups().map(|group| pipe_table(&tables::standings(group))));
    parts.extend(leaderboard.notes.iter().map(|note| escaped(note)));
    let several = boards.languages.len() > 1;
    let Leaderboard { since, corrected, style_control, judge, .. } = leaderboard;
    let beside = |systems| run_tables::beside("Strength", systems, main);
    let sections = [
        ("Changes", since.as_ref().map(run_tables::changes)),
        ("By language", several.then(|| tables::languages(boards))),
        ("Corrected by human labels", corrected.as_ref().map(|c| beside(&c.board.systems))),
        ("With length and Markdown held equal", style_control.as_ref().map(|c| beside(&c.systems))),
        ("The judge", Some(run_tables::judge_overall(judge))),
        ("The judge, by language", several.then(|| run_tables::judge_by_language(judge))),
        ("The forest", leaderboard.surrogate.as_ref().map(tables::surrogate)),
        ("MIRAGE-Bench's test of the forest", leaderboard.paper.as_ref().map(run_tables::paper)),
        ("Cut or failed", Some(run_tables::failures(leaderboard))),
        ("Provenance", Some(run_tables::provenance(leaderboard, manifest))),
    ];
    for (title, table) in sections {
        if let Some(table) = table.filter(|table| !table.rows.is_empty()) {
            parts.push(format!("## {title}\n\n{}", pipe_table(&table)));
        }
    }
    parts.join("\n\n") + "\n"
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
    for c in text.chars() {
        match c {
            '<' => result.push_str("&lt;"),
            '&' => result.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => result.extend(['\\', c]),
            _ => result.push(if c.is_control() { ' ' } else { c }),
        }
    }
    result
}
