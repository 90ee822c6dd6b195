//! Tables of plain text, which the terminal, Markdown and the page each draw in their own way.

use super::format::{NONE, caveats, decimal, percent, range, rank_range, short_hash, signed};
use crate::ranking::board::{Boards, Standing};
use crate::score::{RuntimeInfo, Work};
use crate::store::InputFile;
use crate::surrogate::saved::Predictions;
use crate::surrogate::{Evaluation, Rows};

pub(super) struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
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

pub(super) fn standings(standings: &[Standing]) -> Table {
    let row = |s: &Standing| {
        [
            s.rank.to_string(),
            s.system.clone(),
            signed(s.strength),
            range(s.low, s.high),
            rank_range(s),
            s.verdicts.to_string(),
            caveats(s),
        ]
    };
    Table::new(
        ["Rank", "System", "Strength", "95% interval", "Rank range", "Verdicts", "Notes"],
        standings.iter().map(row),
    )
}

/// Each system's strength in each language.
pub(super) fn languages(boards: &Boards) -> Table {
    let row = |standing: &Standing| {
        let cells = boards.languages.values().map(|board| match board.standing(&standing.system) {
            Some(found) if found.group > 1 => {
                format!("{} (group {})", signed(found.strength), found.group)
            }
            Some(found) => signed(found.strength),
            None => NONE.into(),
        });
        std::iter::once(standing.system.clone()).chain(cells).collect()
    };
    Table {
        header: std::iter::once("System".to_owned())
            .chain(boards.languages.keys().cloned())
            .collect(),
        rows: boards.overall.systems.iter().map(row).collect(),
    }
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
    rows.extend(
        evaluation
            .best_feature()
            .map(|(name, tau)| (format!("Best single feature: {name}"), Some(tau))),
    );
    Table::new(
        ["Forest against the judged ranking", "Kendall's tau"],
        rows.into_iter().map(|(name, tau)| [name, decimal(tau)]),
    )
}

/// The most important first.
pub(super) fn by_importance(evaluation: &Evaluation) -> Vec<(&str, f64)> {
    let mut features: Vec<_> =
        evaluation.importance.iter().map(|(name, &share)| (name.as_str(), share)).collect();
    features.sort_by(|a, b| b.1.total_cmp(&a.1));
    features
}

pub(super) fn importance(evaluation: &Evaluation) -> Table {
    let row = |(name, share): (&str, f64)| {
        [
            name.to_owned(),
            percent(Some(share)),
            decimal(evaluation.tau_by_feature.get(name).copied()),
        ]
    };
    Table::new(
        ["Feature", "Importance", "Tau alone"],
        by_importance(evaluation).into_iter().map(row),
    )
}

pub(super) fn predictions(predictions: &Predictions) -> Table {
    let rows = predictions.systems.iter().map(|p| {
        [
            p.system.clone(),
            signed(p.strength),
            range(p.low, p.high),
            p.outside_training_range.join(", "),
        ]
    });
    Table::new(["System", "Predicted", "95% interval", "Outside the training range"], rows)
}

/// Rows of a provenance table: where the models ran, and how much.
pub(super) fn model_work(runtime: &RuntimeInfo, work: &Work) -> [[String; 2]; 2] {
    let RuntimeInfo { device, dtype, backend, numerics_version, .. } = runtime;
    let Work { computed, tokens, cached, .. } = work;
    [
        [
            "Computed on".into(),
            format!("{device}, {dtype}, {backend}, numerics version {numerics_version}"),
        ],
        [
            "Model requests".into(),
            format!("{computed} computed ({tokens} tokens), {cached} cached"),
        ],
    ]
}

/// A row of a provenance table.
pub(super) fn input_file(input: &InputFile) -> [String; 2] {
    // A page gets passed around, and the folders on someone's disk are nobody's business.
    let name = input.path.rsplit(['/', '\\']).next().unwrap_or_default();
    let hash = short_hash(input.hash.as_deref().unwrap_or_default());
    [format!("Input: {}", input.role), format!("{name} {hash}")]
}
