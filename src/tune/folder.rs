//! The folder that a tuning run writes, and its record of what was done.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Files, checkpoint};
use crate::error::Result;
use crate::score::{FittedHead, ModelInfo, canonical_name, peft};
use crate::store::files::{joined, json, without};
use crate::store::{Format, InputFile, Manifest, RunKind, Staging};

const RECORD: &str = "tuning.json";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Base,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TuneRun {
    /// A hash of the model, the data and the settings, once the model is open.
    pub fingerprint: String,
}

impl RunKind for TuneRun {
    const FORMAT: Format = Format { name: "dikast-tuning", migrations: &[] };
    const DATA_FILES: &[&str] = &[
        RECORD,
        checkpoint::FILE,
        FittedHead::FILE,
        peft::CONFIG_FILE,
        peft::WEIGHT_FILES[0],
        peft::WEIGHT_FILES[1],
    ];
    const REPORTS: &[&str] = &[];
    const IS_MODEL: bool = true;

    fn conflict(new: &Manifest<Self>, earlier: &Manifest<Self>) -> Option<String> {
        (new.models_known && new.job.fingerprint != earlier.job.fingerprint)
            .then(|| "a run with another model, data or settings".into())
    }

    fn from_results(results: &mut Value) {
        results["models"] = json!({"base": results["model"]});
    }
}

/// `files` have been taken out of `settings`.
pub(super) fn manifest(files: &Files, settings: &impl Serialize) -> Result<Manifest<TuneRun>> {
    let mut inputs = InputFile::all(&[
        ("rows", &files.rows),
        ("verdicts", &files.verdicts),
        ("predictions", &files.predictions),
        ("references", files.references.as_slice()),
        ("queries", &files.queries),
        ("passages", &files.passages),
    ])?;
    inputs.extend(files.media.as_deref().map(|path| InputFile::new("media", path)).transpose()?);
    let settings = without(json!(settings), &["files"]);
    Ok(Manifest::new(inputs, settings, TuneRun { fingerprint: String::new() }))
}

pub(super) fn write_record(
    manifest: &Manifest<TuneRun>,
    settings: impl Serialize,
    results: impl Serialize,
    files: &Staging,
) -> Result<()> {
    let record = json!({
        "fingerprint": manifest.job.fingerprint, "model": manifest.models.values().next(),
        "runtime": manifest.runtime, "settings": settings, "results": results,
    });
    files.write(RECORD, json(joined([json!(TuneRun::FORMAT.tag()), record])))
}

/// The model's name as another folder or machine can find it, and its commit on the Hub.
pub(super) fn portable_name(model: &ModelInfo) -> Result<(String, Option<&str>)> {
    let name = canonical_name(&model.name)?;
    let from_hub = !name.contains('+') && !Path::new(&name).exists();
    Ok(match model.revision.as_deref().filter(|_| from_hub) {
        Some(commit) => (name.split('@').next().unwrap_or_default().to_owned(), Some(commit)),
        None => (name, None),
    })
}
