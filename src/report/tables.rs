//! Tables of plain text, which the terminal, Markdown and the page each draw in their own way.

use std::collections::BTreeMap;
use std::iter::once;

use super::format::{
    NONE, answered, decimal, notes, percent, range, rank_range, short_hash, signed, timestamp,
};
use crate::features::failures::FailureCount;
use crate::ranking::board::{Board, Standing};
use crate::ranking::boards::Boards;
use crate::score::{LabelShare, ModelInfo, RuntimeInfo, Work};
use crate::store::Provenance;
use crate::surrogate::saved::{Prediction, Predictions};
use crate::surrogate::{Evaluation, Rows};

pub(super) struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// A column's title, and its cell for one item.
pub(super) type Column<'a, T> = (&'a str, &'a dyn Fn(T) -> String);

impl Table {
    /// A row for each item.
    pub fn of<T: Copy>(items: impl IntoIterator<Item = T>, columns: &[Column<T>]) -> Self {
        let row = |item| columns.iter().map(|(_, cell)| cell(item)).collect();
        let header = columns.iter().map(|&(title, _)| title.into()).collect();
        Self { header, rows: items.into_iter().map(row).collect() }
    }

    /// A column of names under `corner`, and a column for each of `titles`.
    pub fn grid(
        corner: &str,
        titles: impl IntoIterator<Item = impl ToString>,
        rows: impl IntoIterator<Item = (impl ToString, impl IntoIterator<Item = String>)>,
    ) -> Self {
        let titles = titles.into_iter().map(|title| title.to_string());
        let rows =
            rows.into_iter().map(|(name, cells)| once(name.to_string()).chain(cells).collect());
        Self { header: once(corner.into()).chain(titles).collect(), rows: rows.collect() }
    }

    pub fn used_columns(&self) -> Vec<usize> {
        let used = |&column: &usize| self.rows.iter().any(|row| !row[column].is_empty());
        (0..self.header.len()).filter(used).collect()
    }

    pub fn without_empty_columns(&self) -> Self {
        let columns = self.used_columns();
        let cells = |row: &Vec<String>| columns.iter().map(|&column| row[column].clone()).collect();
        Self { header: cells(&self.header), rows: self.rows.iter().map(cells).collect() }
    }

    pub fn new<const N: usize>(
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        Self {
            header: header.map(str::to_owned).into(),
            rows: rows.into_iter().map(Vec::from).collect(),
        }
    }
}

/// Of one of the groups of `board`.
pub(super) fn standings(standings: &[Standing], board: &Board) -> Table {
    let columns: &[Column<&Standing>] = &[
        ("Rank", &|s| s.rank.to_string()),
        ("System", &|s| s.system.clone()),
        ("Strength", &|s| signed(s.strength)),
        ("95% interval", &|s| range(s.low, s.high)),
        ("Rank range", &rank_range),
        ("Verdicts", &|s| s.verdicts.to_string()),
        ("Answered", &|s| answered(s, standings)),
        ("Notes", &|s| notes(s, board)),
    ];
    Table::of(standings, columns)
}

/// Each system's strength in each language.
pub(super) fn languages(boards: &Boards) -> Table {
    strengths(&boards.overall, &boards.languages)
}

/// The same in any slices.
pub(super) fn strengths(overall: &Board, slices: &BTreeMap<String, Board>) -> Table {
    let row = |standing: &Standing| {
        let cells = slices.values().map(|board| match board.standing(&standing.system) {
            Some(found) if found.group > 1 => {
                format!("{} (group {})", signed(found.strength), found.group)
            }
            Some(found) => signed(found.strength),
            None => NONE.into(),
        });
        (standing.system.clone(), Vec::from_iter(cells))
    };
    Table::grid("System", slices.keys(), overall.systems.iter().map(row))
}

/// The forest's tau beside the figures that put it in proportion.
pub(super) fn surrogate(evaluation: &Evaluation) -> Table {
    let mut rows = vec![
        ("Leaving one system out".to_owned(), evaluation.tau_held_out),
        ("In sample (flatters)".into(), evaluation.tau_in_sample),
        ("In sample, on random features".into(), evaluation.tau_noise),
    ];
    if evaluation.rows == Rows::Answers {
        rows.push(("Leaving one out, one row a system".into(), evaluation.tau_per_system));
    }
    rows.extend(evaluation.length_tau().map(|tau| ("Length alone".into(), Some(tau))));
    if let Some((name, tau)) = evaluation.best_feature() {
        rows.push((format!("Best single feature: {name}"), Some(tau)));
    }
    let rows = rows.into_iter().map(|(name, tau)| [name, decimal(tau)]);
    Table::new(["Forest against the judged ranking", "Kendall's tau"], rows)
}

/// The most important first.
pub(super) fn by_importance(evaluation: &Evaluation) -> Vec<(&str, f64)> {
    let mut features: Vec<_> =
        evaluation.importance.iter().map(|(name, &share)| (name.as_str(), share)).collect();
    features.sort_by(|a, b| b.1.total_cmp(&a.1));
    features
}

pub(super) fn importance(evaluation: &Evaluation) -> Table {
    let columns: &[Column<(&str, f64)>] = &[
        ("Feature", &|(name, _)| name.into()),
        ("Importance", &|(_, share)| percent(Some(share))),
        ("Tau alone", &|(name, _)| decimal(evaluation.tau_by_feature.get(name).copied())),
    ];
    Table::of(by_importance(evaluation), columns)
}

pub(super) fn predictions(predictions: &Predictions) -> Table {
    let columns: &[Column<&Prediction>] = &[
        ("System", &|p| p.system.clone()),
        ("Predicted", &|p| signed(p.strength)),
        ("95% interval", &|p| range(p.low, p.high)),
        ("Outside the training range", &|p| p.outside_training_range.join(", ")),
    ];
    Table::of(&predictions.systems, columns)
}

/// `stage` is the title of the first column.
pub(super) fn failures(stage: &str, unscored: &[FailureCount], cuts: &[FailureCount]) -> Table {
    let columns: &[Column<&FailureCount>] = &[
        (stage, &|count| count.stage.clone()),
        ("System", &|count| count.system.clone()),
        ("Language", &|count| count.language.clone()),
        ("Items", &|count| count.items.to_string()),
        ("What happened", &|count| match &count.reason {
            Some(reason) => format!("unscored: {reason}"),
            None => format!("cut by {} tokens in all", count.tokens.unwrap_or(0)),
        }),
    ];
    Table::of(unscored.iter().chain(cuts), columns)
}

/// `method` has the rows that are particular to the job.
pub(super) fn provenance(run: &Provenance, method: Vec<(&str, String)>) -> Table {
    let made = format!("{}, dikast {}", timestamp(run.created), run.dikast_version);
    let mut rows =
        Vec::from_iter(once(("Run", made)).chain(method).map(|(what, value)| [what.into(), value]));
    if let Some(RuntimeInfo { device, dtype, backend, numerics_version }) = &run.runtime {
        let Work { computed, tokens, cached, .. } = run.work;
        let kernels = format!("{device}, {dtype}, {backend}, numerics version {numerics_version}");
        let requests = format!("{computed} computed ({tokens} tokens), {cached} cached");
        rows.extend([["Computed on".into(), kernels], ["Model requests".into(), requests]]);
    }
    for (role, model) in &run.models {
        for ModelInfo { name, revision, weights, quantisation, .. } in
            once(model).chain(model.reference.as_deref())
        {
            let revision =
                String::from_iter(revision.iter().map(|id| format!("@{}", short_hash(id))));
            let formats =
                String::from_iter(quantisation.iter().map(|formats| format!(", {formats}")));
            let model = format!("{name}{revision}{formats}, weights {}", short_hash(weights));
            rows.push([format!("Model: {role}"), model]);
        }
    }
    for LabelShare { model, task, share } in &run.label_shares {
        let held = format!("{} with {model}", percent(Some(*share)));
        rows.push([format!("Probability on the labels: {task}"), held]);
    }
    for input in &run.inputs {
        // A page gets passed around, and the folders on someone's disk are nobody's business.
        let name = input.path.rsplit(['/', '\\']).next().unwrap_or_default();
        let hash = short_hash(input.hash.as_deref().unwrap_or_default());
        rows.push([format!("Input: {}", input.role), format!("{name} {hash}")]);
    }
    Table::new(["What", "Value (hashes are BLAKE3)"], rows)
}
