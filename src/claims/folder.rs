//! The folder that `claims --out` writes.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::measures::Measure;
use super::results::Results;
use super::scorecard::{Item, Scorecard};
use super::settings::{Files, Settings};
use super::verifier::Check;
use crate::error::{Error, Result};
use crate::record::article::{Article, EvidenceRef};
use crate::score::{HelperPrompt, ModelInfo, verifier_fingerprint};
use crate::store::files::{InputFile, Staged};
use crate::store::provenance::{Folder, Provenance, Target};

const FORMAT: &str = "dikast-claims";
/// Covers `results.json`, `claims.jsonl` and `scores.jsonl`.
const FORMAT_VERSION: u32 = 1;
const RESULTS: &str = "results.json";
const CLAIMS: &str = "claims.jsonl";
const SCORES: &str = "scores.jsonl";
const CALIBRATION: &str = "calibration.json";
pub(crate) const REPORT: &str = "report.html";

/// What `--json` prints.
#[derive(Serialize)]
pub(crate) struct Document<'a> {
    #[serde(flatten)]
    pub results: &'a Results,
    #[serde(flatten)]
    pub provenance: &'a Provenance,
    /// By role.
    pub models: BTreeMap<String, ModelInfo>,
}

pub(crate) fn provenance(files: &Files, settings: &Settings) -> Result<Provenance> {
    let mut inputs = InputFile::all(&[
        ("predictions", files.predictions.as_slice()),
        ("references", files.references.as_slice()),
        ("weights", files.weights.as_slice()),
        ("labels", &files.labels),
        ("labels to calibrate on", &files.calibrate),
        ("calibration", files.calibration.as_slice()),
        ("queries", &files.queries),
        ("passages", &files.passages),
    ])?;
    inputs.extend(files.media.as_deref().map(|path| InputFile::new("media", path)).transpose()?);
    let mut recorded = json!(settings);
    recorded["prompts"] = json!({
        "verifier": verifier_fingerprint(settings.template.as_deref()),
        "writer": HelperPrompt::fingerprint(),
    });
    Ok(Provenance::new(FORMAT, FORMAT_VERSION, inputs, recorded))
}

/// The same settings may be run again on the same files, or on more.
pub(crate) fn reserve(target: Target<'_>, provenance: &Provenance) -> Result<Folder> {
    let names = [RESULTS, CLAIMS, SCORES, CALIBRATION, REPORT];
    provenance.reserve(target, &names, |_: Map<String, Value>| true)
}

/// Every file is written in full before any is put in place.
pub(crate) fn save(
    folder: &Folder,
    articles: &[Article],
    cards: &[Scorecard],
    document: &Document<'_>,
    page: &str,
) -> Result<()> {
    let claims = articles.iter().zip(cards).flat_map(|(article, card)| {
        let items = card
            .items
            .iter()
            .flat_map(|(&measure, own)| own.iter().map(move |item| (measure, item)));
        items.map(move |(measure, item)| claim_row(article, measure, item))
    });
    let scores = document.results.systems.iter().flat_map(|(system, own)| {
        own.topics.iter().map(move |(topic, scores)| {
            joined(json!({"topic": topic, "system": system}), json!(scores))
        })
    });
    // The record comes first, so that a run killed in between still knows its own folder.
    let mut files = vec![
        Staged::json(&folder.path.join(RESULTS), document)?,
        Staged::json_lines(&folder.path.join(CLAIMS), claims)?,
        Staged::json_lines(&folder.path.join(SCORES), scores)?,
        Staged::text(&folder.path.join(REPORT), page)?,
    ];
    let path = folder.path.join(CALIBRATION);
    match &document.results.calibration {
        Some(calibration) => files.push(Staged::json(&path, calibration)?),
        None if path.exists() => std::fs::remove_file(&path).map_err(Error::io(&path))?,
        None => {}
    }
    files.into_iter().try_for_each(Staged::commit)
}

fn joined(first: Value, second: Value) -> Value {
    let fields = |value| if let Value::Object(fields) = value { fields } else { Map::new() };
    Value::Object(fields(first).into_iter().chain(fields(second)).collect())
}

fn check_fields((basis, check): &(EvidenceRef, Check)) -> Value {
    let source = match basis.source_ids() {
        [] => Value::Null,
        [only] => json!(only),
        several => json!(several),
    };
    json!({
        "evidence": basis.kind(), "source": source, "channel": check.best.as_ref().map(|own| own.channel),
        "probability": check.probability(), "supported": check.verdict().ok(), "failure": check.failure,
    })
}

/// The claim, the evidence that won, and every check.
fn claim_row(article: &Article, measure: Measure, item: &Item) -> Value {
    let mut row = json!({
        "topic": article.topic, "system": article.system, "score": measure.name(), "sentence": item.sentence,
        "claim": item.claim.text, "origin": item.claim.origin, "weight": item.claim.weight,
    });
    // ALCE and ARGUE each combine a sentence's checks in their own way.
    if measure != Measure::Citations {
        let winner = item.winner();
        let passage = winner.and_then(|(_, check)| check.best.as_ref()?.passage.as_ref());
        row = joined(row, winner.map(check_fields).unwrap_or_default());
        row = joined(
            row,
            json!({"supported": item.verdict(), "failure": item.failure(), "passage": passage}),
        );
    }
    if !item.modalities.is_empty() {
        row["modalities"] = json!(item.modalities);
    }
    row["checks"] = item.checks.iter().map(check_fields).collect();
    row
}
