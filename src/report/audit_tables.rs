//! An audit as tables. Shares are in percent, and differences in percentage points.

use std::collections::{BTreeMap, BTreeSet};

use super::format::{NONE, short_hash, timestamp};
use super::tables::Table;
use crate::audit::across::Gap;
use crate::audit::figures::Figures;
use crate::audit::{Audit, ModelAudit};
use crate::stats::summary::Interval;
use crate::store::Provenance;

fn bounded(interval: impl Into<Option<Interval>>, number: impl Fn(f64) -> String) -> String {
    match interval.into() {
        Some(Interval { value, low: Some(low), high: Some(high) }) => {
            format!("{} ({} to {})", number(value), number(low), number(high))
        }
        Some(Interval { value, .. }) => number(value),
        None => String::new(),
    }
}

pub(super) fn share(interval: impl Into<Option<Interval>>) -> String {
    bounded(interval, |x| format!("{:.1}", 100.0 * x))
}

pub(super) fn points(interval: impl Into<Option<Interval>>) -> String {
    bounded(interval, |x| format!("{:+.1}", (1000.0 * x).round() / 10.0 + 0.0))
}

fn plain(interval: impl Into<Option<Interval>>) -> String {
    bounded(interval, |x| format!("{x:.2}"))
}

/// What a reader must know before trusting a model on these rows.
pub(super) fn weakness(figures: &Figures) -> &'static str {
    match &figures.longest {
        _ if figures.intervals.accuracy.is_none_or(|accuracy| accuracy.low.is_none()) => "",
        _ if !figures.better_than_chance => "no better than guessing",
        Some(longest) if !longest.better => "no better than longest",
        _ => "",
    }
}

pub(super) fn models(audit: &Audit) -> Table {
    let row = |ModelAudit { model, kind, figures, .. }: &ModelAudit| {
        [
            model.clone(),
            format!("{kind:?}").to_lowercase(),
            Some(share(figures.intervals.overall))
                .filter(|cell| !cell.is_empty())
                .unwrap_or(NONE.into()),
            share(figures.intervals.accuracy),
            share(figures.intervals.translation),
            points(figures.longest.as_ref().map(|longest| longest.lead)),
            weakness(figures).into(),
        ]
    };
    Table::new(
        ["Model", "Kind", "Overall", "By row", "Translation", "Lead over longest", "Notes"],
        audit.models.iter().map(row),
    )
}

/// A column for each model, and a row for each name that any of them has.
fn by_model<'a>(
    audit: &'a Audit,
    title: &str,
    cells: impl Fn(&'a ModelAudit) -> BTreeMap<String, String>,
) -> Table {
    let columns: Vec<_> = audit.models.iter().map(cells).collect();
    let names: BTreeSet<&String> = columns.iter().flat_map(BTreeMap::keys).collect();
    let row = |name: &String| {
        let cells = columns.iter().map(|column| column.get(name).cloned().unwrap_or(NONE.into()));
        [name.clone()].into_iter().chain(cells).collect()
    };
    Table {
        header: [title.to_owned()]
            .into_iter()
            .chain(audit.models.iter().map(|own| own.model.clone()))
            .collect(),
        rows: names.into_iter().map(row).collect(),
    }
}

fn shares(named: &BTreeMap<String, Interval>) -> BTreeMap<String, String> {
    named.iter().map(|(name, &interval)| (name.clone(), share(interval))).collect()
}

pub(super) fn categories(audit: &Audit) -> Table {
    by_model(audit, "Category", |own| shares(&own.figures.intervals.categories))
}

pub(super) fn subsets(audit: &Audit) -> Table {
    by_model(audit, "Subset", |own| {
        let subsets = &own.figures.intervals.subsets;
        let says_more =
            subsets.len() > 1 && subsets.keys().ne(own.figures.intervals.categories.keys());
        if says_more { shares(subsets) } else { BTreeMap::new() }
    })
}

pub(super) fn languages(model: &ModelAudit) -> Table {
    let rows = model.languages.iter().filter(|_| model.languages.len() > 1).map(|(name, own)| {
        let figures = &own.figures;
        [
            name.clone(),
            share(figures.intervals.overall),
            points(own.english_gap.as_ref().map(|gap| gap.overall)),
            plain(own.kappa),
            points(figures.longest.as_ref().map(|longest| longest.lead)),
            weakness(figures).into(),
        ]
    });
    Table::new(
        [
            &model.model,
            "Overall",
            "Gap to English",
            "Kappa with English",
            "Lead over longest",
            "Notes",
        ],
        rows,
    )
}

fn gap_cells(title: &str, gap: &Gap) -> Vec<(String, String)> {
    let categories =
        gap.categories.iter().map(|(name, &gap)| (format!("{title}: {name}"), points(gap)));
    [(title.to_owned(), points(gap.overall))].into_iter().chain(categories).collect()
}

pub(super) fn across(audit: &Audit) -> Table {
    by_model(audit, "Without English", |own| {
        let Some(across) = &own.across_languages else { return BTreeMap::new() };
        let cells = [
            ("Average", share(across.mean)),
            ("Variance", plain(across.variance)),
            (
                "Gap to English on shared ids",
                points(across.english_gap_shared.as_ref().map(|gap| gap.overall)),
            ),
            ("Kappa with English, mean", plain(across.kappa_mean)),
            ("Kappa with English, standard deviation", plain(across.kappa_deviation)),
        ];
        let cells = cells
            .into_iter()
            .filter(|(_, cell)| !cell.is_empty())
            .map(|(name, cell)| (name.to_owned(), cell));
        cells
            .chain(across.english_gap.iter().flat_map(|gap| gap_cells("Gap to English", gap)))
            .collect()
    })
}

pub(super) fn groups(audit: &Audit) -> Table {
    let groups = &audit.groups;
    let kinds = [
        ("Resource class", &groups.resource_class),
        ("Family", &groups.family),
        ("Script", &groups.script),
    ];
    let rows =
        kinds.into_iter().filter(|(_, groups)| groups.len() > 1).flat_map(|(kind, groups)| {
            groups.iter().map(move |(name, &mean)| [kind.to_owned(), name.clone(), share(mean)])
        });
    Table::new(["Grouped by", "Group", "Mean of the models"], rows)
}

pub(super) fn translations(audit: &Audit) -> Table {
    by_model(audit, "This translation less the other", |own| {
        let cells = own.other_translation.iter().flat_map(|other| {
            let languages = other.languages.iter().map(|(name, &gap)| (name.clone(), points(gap)));
            gap_cells("Average", &other.mean).into_iter().chain(languages)
        });
        cells.collect()
    })
}

/// Each model against the best and against the next, since all pairs would fill pages.
pub(super) fn comparisons(audit: &Audit) -> Table {
    let rank = |name: &str| audit.models.iter().position(|own| own.model == name).unwrap_or(0);
    let shown = audit
        .comparisons
        .iter()
        .filter(|pair| [0, rank(&pair.model_b) - 1].contains(&rank(&pair.model_a)));
    let rows = shown.map(|pair| {
        let contrast = &pair.contrast;
        [
            pair.model_a.clone(),
            pair.model_b.clone(),
            points(contrast.lead),
            format!("{} : {}", contrast.wins, contrast.losses),
            if contrast.p_value < 0.001 {
                "< 0.001".into()
            } else {
                format!("{:.3}", contrast.p_value)
            },
            if contrast.better { "" } else { "cannot be separated" }.into(),
        ]
    });
    Table::new(["Model", "Against", "Lead", "Wins : losses", "Sign test p", "Notes"], rows)
}

pub(super) fn stats(audit: &Audit) -> Table {
    let row = |ModelAudit { model, figures, .. }: &ModelAudit| {
        let (orders, calibration) = (figures.orders.as_ref(), figures.calibration.as_ref());
        (orders.is_some() || calibration.is_some()).then(|| {
            [
                model.clone(),
                share(orders.map(|orders| orders.agreement)),
                plain(orders.and_then(|orders| orders.kappa)),
                share(calibration.map(|own| own.confidence)),
                share(calibration.map(|own| own.expected_error)),
                plain(calibration.map(|own| own.brier)),
            ]
        })
    };
    Table::new(
        ["Model", "Orders agree", "Kappa of orders", "Confidence", "Calibration error", "Brier"],
        audit.models.iter().filter_map(row),
    )
}

/// With `by_language`, also each language in which something was lost.
pub(super) fn counts(audit: &Audit, by_language: bool) -> Table {
    let rows = audit.models.iter().flat_map(|own| {
        let several = by_language && own.languages.len() > 1;
        let languages = own.languages.iter().map(|(name, own)| (name.as_str(), &own.figures));
        let troubled = languages.filter(move |(_, own)| {
            several && own.ties + own.unparsed + own.cut + own.unscored > 0
        });
        [("", &own.figures)].into_iter().chain(troubled).map(|(language, figures)| {
            let [rows, ties, unparsed, cut, unscored] =
                [figures.rows, figures.ties, figures.unparsed, figures.cut, figures.unscored]
                    .map(|count| count.to_string());
            [own.model.clone(), language.into(), rows, ties, unparsed, cut, unscored]
        })
    });
    Table::new(["Model", "Language", "Rows", "Ties", "Unparsed", "Cut", "Unscored"], rows)
}

pub(super) fn weighting(audit: &Audit) -> String {
    format!("Overall: {}. In percent, with 95% intervals.", audit.weighting)
}

pub(super) fn provenance(audit: &Audit, provenance: &Provenance) -> Table {
    let method = &audit.method;
    let mut rows = vec![
        [
            "Run".into(),
            format!("{}, dikast {}", timestamp(provenance.created), provenance.dikast_version),
        ],
        [
            "Intervals".into(),
            format!("{} resamples of whole questions, seed {}", method.bootstrap, method.seed),
        ],
    ];
    rows.extend(
        method
            .unparsed
            .map(|rule| ["An unparsed verdict".into(), format!("{rule:?}").to_lowercase()]),
    );
    rows.extend(
        provenance
            .runtime
            .iter()
            .flat_map(|runtime| super::tables::model_work(runtime, &provenance.work)),
    );
    let checkpoints = audit.models.iter().filter_map(|own| own.checkpoint.as_ref());
    let checkpoints = checkpoints.flat_map(|own| [Some(own), own.reference.as_deref()]).flatten();
    rows.extend(checkpoints.map(|own| {
        ["Model".into(), format!("{}, weights {}", own.name, short_hash(&own.weights))]
    }));
    rows.extend(provenance.inputs.iter().map(super::tables::input_file));
    Table::new(["What", "Value"], rows)
}
