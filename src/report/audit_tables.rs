//! An audit as tables. Shares are in percent, and differences in percentage points.

use std::collections::{BTreeMap, BTreeSet};

use super::format::{NONE, joined};
use super::tables::{self, Column, Table};
use crate::audit::across::Gap;
use crate::audit::conclusion::Baseline;
use crate::audit::figures::Figures;
use crate::audit::{Audit, Comparison, GradingOptions, LanguageAudit, ModelAudit};
use crate::caveat::Subject;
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
pub(super) fn weakness(figures: &Figures) -> String {
    Baseline::ALL.iter().find_map(|baseline| baseline.shortfall(figures)).unwrap_or_default()
}

fn averaged(figures: &Figures) -> String {
    share(figures.averaged.as_ref().and_then(|averaged| averaged.overall))
}

fn lead_over_longest(figures: &Figures) -> String {
    points(figures.as_used().2.map(|longest| longest.lead))
}

pub(super) fn models(audit: &Audit) -> Table {
    let columns: &[Column<&ModelAudit>] = &[
        ("Model", &|m| m.model.clone()),
        ("Overall", &|m| m.figures.intervals.overall.map_or(NONE.into(), share)),
        ("By row", &|m| share(m.figures.intervals.accuracy)),
        ("Orders averaged", &|m| averaged(&m.figures)),
        ("By pair", &|m| share(m.figures.pairwise)),
        ("Translation", &|m| share(m.figures.intervals.translation)),
        ("Guessing", &|m| {
            m.figures.chance.map_or(String::new(), |it| format!("{:.1}", 100.0 * it))
        }),
        ("Lead over longest", &|m| lead_over_longest(&m.figures)),
        ("Rows", &|m| (m.figures.rows - m.figures.unscored).to_string()),
        ("Kind", &|m| format!("{:?}", m.kind).to_lowercase()),
        ("Notes", &|m| {
            let own = audit.caveats.notes(Subject { systems: &[&m.model], ..Subject::default() });
            joined([own, weakness(&m.figures)])
        }),
    ];
    Table::of(&audit.models, columns)
}

/// A column for each model, and a row for each name that any of them has.
fn by_model<'a>(
    audit: &'a Audit,
    title: &str,
    cells: impl Fn(&'a ModelAudit) -> BTreeMap<String, String>,
) -> Table {
    let columns: Vec<_> = audit.models.iter().map(cells).collect();
    let names: BTreeSet<&String> = columns.iter().flat_map(BTreeMap::keys).collect();
    let rows = names.into_iter().map(|name| {
        (name, columns.iter().map(move |column| column.get(name).cloned().unwrap_or(NONE.into())))
    });
    Table::grid(title, audit.models.iter().map(|audited| &audited.model), rows)
}

fn shares(named: &BTreeMap<String, Interval>) -> BTreeMap<String, String> {
    named.iter().map(|(name, &interval)| (name.clone(), share(interval))).collect()
}

pub(super) fn categories(audit: &Audit) -> Table {
    by_model(audit, "Category", |audited| shares(&audited.figures.intervals.categories))
        .sized(audit)
}

pub(super) fn subsets(audit: &Audit) -> Table {
    by_model(audit, "Subset", |audited| {
        let subsets = &audited.figures.intervals.subsets;
        let says_more =
            subsets.len() > 1 && subsets.keys().ne(audited.figures.intervals.categories.keys());
        if says_more { shares(subsets) } else { BTreeMap::new() }
    })
    .sized(audit)
}

impl Table {
    /// Gives each row that names a subset its size, and the score of guessing on it.
    fn sized(mut self, audit: &Audit) -> Self {
        self.header.extend(["Rows".into(), "Guessing".into()]);
        for row in &mut self.rows {
            let sizes = audit.models.iter().filter_map(|it| it.figures.subset_sizes.get(&row[0]));
            let cells = sizes.max_by_key(|size| size.rows).map(|size| {
                [
                    size.rows.to_string(),
                    size.chance.map_or(String::new(), |it| format!("{:.1}", 100.0 * it)),
                ]
            });
            row.extend(cells.unwrap_or_default());
        }
        self
    }
}

/// For each model whose confidence clearly exceeds its accuracy by more than 10 points.
pub(super) fn overconfidence(audit: &Audit) -> impl Iterator<Item = String> {
    audit.models.iter().filter_map(|ModelAudit { model, figures, .. }| {
        let (sure, right) = (figures.calibration.as_ref()?.confidence, figures.as_used().0?);
        (sure.low? > right.high? && sure.value - right.value > 0.1).then(|| {
            let [sure, right] = [sure, right].map(|it| format!("{:.1}%", 100.0 * it.value));
            format!("{model} is overconfident: it is {sure} sure on average, and right in {right} of the rows.")
        })
    })
}

pub(super) fn languages(model: &ModelAudit) -> Table {
    slices(&model.model, model.languages.iter().filter(|_| model.languages.len() > 1))
}

pub(super) fn slices<'a>(
    title: &str,
    slices: impl IntoIterator<Item = (&'a String, &'a LanguageAudit)>,
) -> Table {
    let columns: &[Column<(&String, &LanguageAudit)>] = &[
        (title, &|(name, _)| name.clone()),
        ("Overall", &|(_, l)| share(l.figures.intervals.overall)),
        ("Orders averaged", &|(_, l)| averaged(&l.figures)),
        ("Gap to English", &|(_, l)| points(l.english_gap.as_ref().map(|gap| gap.overall))),
        ("Kappa with English", &|(_, l)| plain(l.kappa)),
        ("Lead over longest", &|(_, l)| lead_over_longest(&l.figures)),
        ("Rows", &|(_, l)| (l.figures.rows - l.figures.unscored).to_string()),
        ("Notes", &|(_, l)| weakness(&l.figures)),
    ];
    Table::of(slices, columns)
}

fn gap_cells(title: &str, gap: &Gap) -> Vec<(String, String)> {
    let categories =
        gap.categories.iter().map(|(name, &gap)| (format!("{title}: {name}"), points(gap)));
    [(title.to_owned(), points(gap.overall))].into_iter().chain(categories).collect()
}

pub(super) fn across(audit: &Audit) -> Table {
    by_model(audit, "Without English", |audited| {
        let Some(across) = &audited.across_languages else { return BTreeMap::new() };
        let shared = across.english_gap_shared.as_ref().map(|gap| gap.overall);
        let cells = [
            ("Average", share(across.mean)),
            ("Variance", plain(across.variance)),
            ("Gap to English on shared ids", points(shared)),
            ("Kappa with English, mean", plain(across.kappa_mean)),
            ("Kappa with English, standard deviation", plain(across.kappa_deviation)),
        ];
        let filled = cells.into_iter().filter(|(_, cell)| !cell.is_empty());
        let gaps = across.english_gap.iter().flat_map(|gap| gap_cells("Gap to English", gap));
        filled.map(|(name, cell)| (name.to_owned(), cell)).chain(gaps).collect()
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
    by_model(audit, "This translation less the other", |audited| {
        let cells = audited.other_translation.iter().flat_map(|other| {
            let languages = other.languages.iter().map(|(name, &gap)| (name.clone(), points(gap)));
            gap_cells("Average", &other.mean).into_iter().chain(languages)
        });
        cells.collect()
    })
}

/// Each model against the best and against the next, since all pairs would fill pages.
pub(super) fn comparisons(audit: &Audit) -> Table {
    let rank =
        |name: &str| audit.models.iter().position(|audited| audited.model == name).unwrap_or(0);
    let is_shown = |pair: &&Comparison| [0, rank(&pair.model_b) - 1].contains(&rank(&pair.model_a));
    let columns: &[Column<&Comparison>] = &[
        ("Model", &|pair| pair.model_a.clone()),
        ("Against", &|pair| pair.model_b.clone()),
        ("Lead", &|pair| points(pair.contrast.lead)),
        ("Wins : losses", &|pair| format!("{} : {}", pair.contrast.wins, pair.contrast.losses)),
        ("Sign test p", &|pair| match pair.contrast.p_value {
            ..0.001 => "< 0.001".into(),
            p => format!("{p:.3}"),
        }),
        ("Notes", &|pair| if pair.contrast.better { "" } else { "cannot be separated" }.into()),
    ];
    Table::of(audit.comparisons.iter().filter(is_shown), columns)
}

pub(super) fn stats(audit: &Audit) -> Table {
    let row = |ModelAudit { model, figures, .. }: &ModelAudit| {
        let (orders, calibration) = (figures.orders.as_ref(), figures.calibration.as_ref());
        (orders.is_some() || calibration.is_some()).then(|| {
            [
                model.clone(),
                share(orders.map(|orders| orders.agreement)),
                plain(orders.and_then(|orders| orders.kappa)),
                share(calibration.map(|fit| fit.confidence)),
                share(calibration.map(|fit| fit.expected_error)),
                plain(calibration.map(|fit| fit.brier)),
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
    let rows = audit.models.iter().flat_map(|audited| {
        let several = by_language && audited.languages.len() > 1;
        let languages = audited.languages.iter().map(|(name, one)| (name.as_str(), &one.figures));
        let troubled = languages.filter(move |(_, figures)| {
            several && figures.ties + figures.unparsed + figures.cut + figures.unscored > 0
        });
        [("", &audited.figures)].into_iter().chain(troubled).map(|(language, figures)| {
            let [rows, ties, unparsed, cut, unscored] =
                [figures.rows, figures.ties, figures.unparsed, figures.cut, figures.unscored]
                    .map(|count| count.to_string());
            [audited.model.clone(), language.into(), rows, ties, unparsed, cut, unscored]
        })
    });
    Table::new(["Model", "Language", "Rows", "Ties", "Unparsed", "Cut", "Unscored"], rows)
}

pub(super) fn weighting(audit: &Audit) -> String {
    let mut text = format!("Overall: {}. In percent, with 95% intervals.", audit.weighting);
    let all = || audit.models.iter().map(|audited| &audited.figures);
    if all().any(|figures| figures.averaged.is_some()) {
        text += " A judge's overall score counts each order alone; its lead and notes go by both averaged.";
    }
    if let Some(chance) = all().find_map(|figures| figures.pairwise.and(figures.chance)) {
        text += &format!(
            " A row counts only if every right response beats every wrong one, which guessing does in \
             {:.1}% of the rows. By pair is the share of such pairs won, where chance is 50%.",
            100.0 * chance
        );
    }
    text
}

pub(super) fn provenance(audit: &Audit, provenance: &Provenance) -> Table {
    let GradingOptions { unparsed, bootstrap, seed } = audit.method;
    let mut method =
        vec![("Intervals", format!("{bootstrap} resamples of whole questions, seed {seed}"))];
    method.extend(unparsed.map(|rule| ("An unparsed verdict", format!("{rule:?}").to_lowercase())));
    tables::provenance(provenance, method)
}
