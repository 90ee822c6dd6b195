//! Claim-level scores and agreement as tables. Scores are in percent.

use std::collections::BTreeMap;

use super::audit_tables::share;
use super::format::{NONE, short_hash, timestamp, with_range};
use super::tables::{self, Table};
use crate::claims::Report;
use crate::claims::results::{Results, SystemScores};
use crate::claims::settings::Against;
use crate::ranking::agree::Agreement;
use crate::record::article::Origin;
use crate::store::Provenance;

/// Keys of scores, with their titles.
type Columns = [(&'static str, &'static str)];

const INFO: &Columns =
    &[("info_f1", "InfoF1"), ("info_precision", "Precision"), ("info_recall", "Recall")];
const CITE: &Columns =
    &[("cite_f1", "CiteF1"), ("cite_precision", "Precision"), ("cite_recall", "Recall")];
const BASELINES: [&Columns; 4] = [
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

/// A row for each system, best first, or no rows if none has any of the scores.
fn by_system(results: &Results, columns: &Columns) -> Table {
    let mut systems: Vec<_> = results.systems.iter().collect();
    let lead = |own: &SystemScores| {
        columns.iter().find_map(|(key, _)| own.intervals.get(*key)).map_or(-1.0, |own| own.value)
    };
    systems.sort_by(|a, b| lead(b.1).total_cmp(&lead(a.1)));
    let has_any =
        systems.iter().any(|own| columns.iter().any(|(key, _)| own.1.intervals.contains_key(*key)));
    let row = |(name, own): (&String, &SystemScores)| {
        let cells = columns
            .iter()
            .map(|(key, _)| own.intervals.get(*key).map_or(NONE.into(), |&own| share(own)));
        std::iter::once(name.clone()).chain(cells).collect()
    };
    Table {
        header: std::iter::once("System")
            .chain(columns.iter().map(|own| own.1))
            .map(Into::into)
            .collect(),
        rows: systems.into_iter().filter(|_| has_any).map(row).collect(),
    }
}

pub(super) fn central(results: &Results) -> [Table; 2] {
    [INFO, CITE].map(|columns| by_system(results, columns))
}

pub(super) fn baselines(results: &Results) -> [Table; 4] {
    BASELINES.map(|columns| by_system(results, columns))
}

/// What a reader must know before quoting the scores.
pub(super) fn method(results: &Results) -> String {
    let mut text = "In percent: means over topics, with 95% intervals.".to_owned();
    if let Some(verifier) = &results.verifier {
        let against = if results.against == Against::Reference { "reference" } else { "sources" };
        let state =
            results.calibrated.map(|fitted| if fitted { ", calibrated" } else { ", uncalibrated" });
        text += &format!(
            " Precision is against the {against}. Verifier: {verifier}{}.",
            state.unwrap_or_default()
        );
    }
    if results.systems.values().any(|own| own.intervals.contains_key("cite_precision")) {
        text += " CiteF1 has not been validated against people.";
    }
    text
}

pub(super) fn calibration(results: &Results) -> Table {
    let fits = results.calibration.iter().flat_map(|own| &own.fits);
    let rows = fits.map(|(medium, fit)| {
        [
            format!("{medium:?}").to_lowercase(),
            format!("{} in {} topics", fit.labels, fit.topics),
            format!("{:.3}", fit.threshold),
            share(fit.auc),
            share(fit.balanced_accuracy),
            format!("{:.1}", 100.0 * fit.balanced_accuracy_at_half),
        ]
    });
    Table::new(
        ["Evidence", "Labels", "Threshold", "AUC", "Balanced accuracy, held out", "At 0.5"],
        rows,
    )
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
    let rows = results.systems.iter().map(|(name, own)| {
        let topics = match (own.topics.len(), own.missing_topics.len()) {
            (written, 0) => written.to_string(),
            (written, missing) => format!("{written} of {}", written + missing),
        };
        [
            name.clone(),
            topics,
            origins(&own.claims),
            origins(&own.reference_claims),
            own.unscored.to_string(),
        ]
    });
    Table::new(["System", "Topics", "Claims", "Reference claims", "Unscored"], rows)
}

pub(super) fn failures(results: &Results) -> Table {
    let rows = results.failures.iter().map(|own| {
        [
            own.system.clone(),
            own.score.clone(),
            format!("{} of {}", own.items, own.of),
            own.reason.clone(),
        ]
    });
    Table::new(["System", "Score", "Unscored", "Reason"], rows)
}

pub(super) fn provenance(Report { provenance, models, .. }: &Report) -> Table {
    let Provenance { created, dikast_version, runtime, work, inputs, .. } = provenance;
    let mut rows =
        vec![["Run".into(), format!("{}, dikast {dikast_version}", timestamp(*created))]];
    rows.extend(runtime.iter().flat_map(|runtime| tables::model_work(runtime, work)));
    rows.extend(models.iter().map(|(role, own)| {
        [format!("Model: {role}"), format!("{}, weights {}", own.name, short_hash(&own.weights))]
    }));
    rows.extend(inputs.iter().map(tables::input_file));
    Table::new(["What", "Value"], rows)
}

pub(super) fn agreement(agreement: &Agreement) -> Table {
    let over = |count: usize, what: &str, tied: usize| match tied {
        0 => format!("{count} {what}"),
        _ => format!("{count} {what}, with {tied} all tied and counted as 0"),
    };
    let Agreement { intervals, topics, systems, undefined_topics, undefined_systems, .. } =
        agreement;
    let rows = [
        (
            "Systems within a topic",
            intervals.tau_per_topic,
            over(topics.len(), "topics", *undefined_topics),
        ),
        (
            "Topics within a system",
            intervals.tau_within_system,
            over(systems.len(), "systems", *undefined_systems),
        ),
        ("All outputs, pooled", intervals.tau_pooled, over(agreement.pairs, "outputs", 0)),
    ];
    Table::new(
        ["Ordering", "Kendall's tau (95% interval)", "Over"],
        rows.map(|(name, tau, over)| [name.into(), tau.map_or(NONE.into(), with_range), over]),
    )
}
