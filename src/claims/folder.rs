//! The folder that `claims --out` writes.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Report;
use super::measures::Measure;
use super::scorecard::Item;
use super::settings::{Files, Settings};
use super::verifier::Check;
use crate::error::Result;
use crate::record::article::{Article, EvidenceRef};
use crate::score::{HelperPrompt, verifier_fingerprint};
use crate::store::files::{joined, json, json_lines, without};
use crate::store::{Format, InputFile, Manifest, REPORT, RunKind, Staging};

const RESULTS: &str = "results.json";
const CLAIMS: &str = "claims.jsonl";
const SCORES: &str = "scores.jsonl";
const CALIBRATION: &str = "calibration.json";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClaimsRun {}

impl RunKind for ClaimsRun {
    const FORMAT: Format = Format { name: "dikast-claims", migrations: &[] };
    const DATA_FILES: &[&str] = &[RESULTS, CLAIMS, SCORES, CALIBRATION];
    const REPORTS: &[&str] = &[REPORT];
}

pub(super) fn manifest(settings: &Settings) -> Result<Manifest<ClaimsRun>> {
    let files = &settings.files;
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
    let recorded = json!(Settings { files: Files::default(), ..settings.clone() });
    let mut recorded = without(recorded, &["files", "template"]);
    recorded["prompts"] = json!({
        "verifier": verifier_fingerprint(settings.template.as_deref()),
        "writer": HelperPrompt::fingerprint(),
    });
    Ok(Manifest::new(inputs, recorded, ClaimsRun {}))
}

pub(super) fn write(report: &Report, files: &Staging) -> Result<()> {
    let private: &[_] = if report.has_text { &[] } else { &["claim", "passage"] };
    let claims = report.articles.iter().zip(&report.cards).flat_map(|(article, card)| {
        card.items.iter().flat_map(move |(&measure, items)| {
            items.iter().map(move |item| without(claim_row(article, measure, item), private))
        })
    });
    let scores = report.results.systems.iter().flat_map(|(system, results)| {
        results.topics.iter().map(move |(topic, scores)| {
            joined([json!({"topic": topic, "system": system}), json!(scores)])
        })
    });
    files.write(RESULTS, json(report))?;
    files.write(CLAIMS, json_lines(claims))?;
    files.write(SCORES, json_lines(scores))?;
    report.results.calibration.iter().try_for_each(|fitted| files.write(CALIBRATION, json(fitted)))
}

fn check_fields((basis, check): &(EvidenceRef, Check)) -> Value {
    let source = match basis.source_ids() {
        [] => Value::Null,
        [only] => json!(only),
        several => json!(several),
    };
    json!({
        "evidence": basis.kind(), "source": source, "channel": check.best.as_ref().map(|best| best.channel),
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
        let verdict =
            json!({"supported": item.verdict(), "failure": item.failure(), "passage": passage});
        row = joined([row, winner.map(check_fields).unwrap_or_default(), verdict]);
    }
    if !item.modalities.is_empty() {
        row["modalities"] = json!(item.modalities);
    }
    row["checks"] = item.checks.iter().map(check_fields).collect();
    row
}
