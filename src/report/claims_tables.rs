//! Claim-level scores and agreement as tables. Scores are in percent.

use std::collections::BTreeMap;

use super::audit_tables::share;
use super::format::{NONE, with_range};
use super::tables::{Column, Table};
use crate::claims::calibration::Fit;
use crate::claims::results::{Failure, Results, SystemScores};
use crate::claims::settings::Against;
use crate::claims::verifier::Medium;
use crate::ranking::agree::Agreement;
use crate::record::article::Origin;

/// Keys of scores, with their titles.
pub(super) type Columns = [(&'static str, &'static str)];

pub(super) const INFO: &Columns =
    &[("info_f1", "InfoF1"), ("info_precision", "Precision"), ("info_recall", "Recall")];
pub(super) const CITE: &Columns =
    &[("cite_f1", "CiteF1"), ("cite_precision", "Precision"), ("cite_recall", "Recall")];
pub(super) const BASELINES: [&Columns; 4] = [
    &[
        ("rouge1_f1", "ROUGE-1"),
        ("rouge2_f1", "ROUGE-2"),
        ("rouge_l_f1", "ROUGE-L"),
        ("bertscore_f1", "BERTScore"),
    ],
    &[
        ("alce_citation_f1", "ALCE citation F1"),
        ("alce_citation_precision", "Citation precision"),
        ("alce_citation_recall", "Citation recall"),
        ("alce_claim_recall", "Claim recall"),
    ],
    &[
        ("argue_f1", "ARGUE F1"),
        ("argue_nugget_coverage", "Nugget coverage"),
        ("argue_sentence_support", "Sentence support"),
        ("argue_citation_support", "Citation support"),
        ("argue_citation_relevance", "Citation relevance"),
    ],
    &[
        ("ragas_faithfulness", "RAGAS faithfulness"),
        ("ragas_answer_relevance", "Answer relevance"),
        ("ragas_context_relevance", "Context relevance"),
    ],
];

/// Every score's key, and a title that no other has.
pub(super) fn score_titles() -> impl Iterator<Item = (&'static str, String)> {
    [INFO, CITE].into_iter().chain(BASELINES).flatten().map(|&(key, title)| match key {
        "info_precision" | "info_recall" => (key, format!("Information {}", title.to_lowercase())),
        "cite_precision" | "cite_recall" => (key, format!("CiteF1's {}", title.to_lowercase())),
        _ => (key, title.into()),
    })
}

/// A row for each system, best first, or no rows if none has any of the scores.
pub(super) fn by_system(results: &Results, columns: &Columns) -> Table {
    let lead =
        |system: &SystemScores| columns.iter().find_map(|(key, _)| *system.scores.get(*key)?);
    let mut systems = Vec::from_iter(&results.systems);
    systems.sort_by(|a, b| lead(b.1).unwrap_or(-1.0).total_cmp(&lead(a.1).unwrap_or(-1.0)));
    if systems.iter().all(|(_, system)| lead(system).is_none()) {
        systems.clear();
    }
    let cell = |system: &SystemScores, key: &str| match system.intervals.get(key) {
        Some(&score) => format!("{}, n = {}", share(score), system.counts[key]),
        None => NONE.into(),
    };
    let rows = systems
        .into_iter()
        .map(|(name, system)| (name, columns.iter().map(move |(key, _)| cell(system, key))));
    Table::grid("System", columns.iter().map(|(_, title)| title), rows)
}

pub(super) fn central(results: &Results) -> [Table; 2] {
    [INFO, CITE].map(|columns| by_system(results, columns))
}

pub(super) fn baselines(results: &Results) -> [Table; 4] {
    BASELINES.map(|columns| by_system(results, columns))
}

/// What a reader must know before quoting the scores.
pub(super) fn method(results: &Results) -> String {
    let mut text =
        "In percent: means over the n topics that have a value, with 95% intervals.".to_owned();
    if let Some(verifier) = &results.verifier {
        let against = if results.against == Against::Reference { "reference" } else { "sources" };
        let state =
            results.calibrated.map(|fitted| if fitted { ", calibrated" } else { ", uncalibrated" });
        text += &format!(
            " Precision is against the {against}. Verifier: {verifier}{}.",
            state.unwrap_or_default()
        );
        text.extend(results.media_models.iter().map(|(of, name)| format!(" For {of}: {name}.")));
    }
    if results.systems.values().any(|system| system.intervals.contains_key("cite_precision")) {
        text += " CiteF1 has not been validated against people.";
    }
    text
}

pub(super) fn calibration(results: &Results) -> Table {
    let columns: &[Column<(&Medium, &Fit)>] = &[
        ("Evidence", &|(medium, _)| format!("{medium:?}").to_lowercase()),
        ("Labels", &|(_, fit)| format!("{} in {} topics", fit.labels, fit.topics)),
        ("Threshold", &|(_, fit)| format!("{:.3}", fit.threshold)),
        ("AUC", &|(_, fit)| share(fit.auc)),
        ("Balanced accuracy, held out", &|(_, fit)| share(fit.balanced_accuracy)),
        ("At 0.5", &|(_, fit)| format!("{:.1}", 100.0 * fit.balanced_accuracy_at_half)),
    ];
    Table::of(results.calibration.iter().flat_map(|calibration| &calibration.fits), columns)
}

pub(super) fn counts(results: &Results) -> Table {
    let origins = |counts: &BTreeMap<Origin, usize>| {
        let parts = counts.iter().map(|(origin, count)| match origin {
            Origin::Supplied => format!("{count} supplied"),
            Origin::Model => format!("{count} model-written"),
            Origin::Sentence => format!("{count} whole sentences"),
        });
        parts.collect::<Vec<_>>().join(", ")
    };
    let columns: &[Column<(&String, &SystemScores)>] = &[
        ("System", &|(name, _)| name.clone()),
        ("Topics", &|(_, system)| match (system.topics.len(), system.missing_topics.len()) {
            (written, 0) => written.to_string(),
            (written, missing) => format!("{written} of {}", written + missing),
        }),
        ("Claims", &|(_, system)| origins(&system.claims)),
        ("Reference claims", &|(_, system)| origins(&system.reference_claims)),
        ("Unscored", &|(_, system)| system.unscored.to_string()),
    ];
    Table::of(&results.systems, columns)
}

pub(super) fn failures(results: &Results) -> Table {
    let rows = results.failures.iter().map(|Failure { system, score, reason, items, of }| {
        [system.clone(), score.clone(), format!("{items} of {of}"), reason.clone()]
    });
    Table::new(["System", "Score", "Unscored", "Reason"], rows)
}

pub(super) fn agreement(agreement: &Agreement) -> Table {
    let over = |count: usize, what: &str, tied: usize| match tied {
        0 => format!("{count} {what}"),
        _ => format!("{count} {what}, with {tied} all tied and counted as 0"),
    };
    let Agreement { intervals, topics, systems, undefined_topics, undefined_systems, .. } =
        agreement;
    let row =
        |name: &str, tau: Option<_>, over| [name.into(), tau.map_or(NONE.into(), with_range), over];
    let (topics, systems) = (
        over(topics.len(), "topics", *undefined_topics),
        over(systems.len(), "systems", *undefined_systems),
    );
    let rows = [
        row("Systems within a topic", intervals.tau_per_topic, topics),
        row("Topics within a system", intervals.tau_within_system, systems),
        row("All outputs, pooled", intervals.tau_pooled, over(agreement.pairs, "outputs", 0)),
    ];
    Table::new(["Ordering", "Kendall's tau (95% interval)", "Over"], rows)
}
