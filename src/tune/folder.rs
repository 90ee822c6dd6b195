//! The folder that a tuning run writes, and its record of what was done.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::checkpoint;
use crate::error::{Error, Result};
use crate::score::{FittedHead, ModelInfo, RuntimeInfo, canonical_name, peft};
use crate::store::files::{Reservation, Staged, read_versioned, reserve};

const RECORD: &str = "tuning.json";
const FORMAT: &str = "dikast-tuning";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
struct Record<'a, T> {
    format: &'a str,
    format_version: u32,
    /// A hash of the model, the data and the settings.
    fingerprint: &'a str,
    model: &'a ModelInfo,
    runtime: &'a RuntimeInfo,
    #[serde(flatten)]
    outcome: T,
}

pub(super) struct Folder {
    pub path: PathBuf,
    pub fingerprint: String,
    model: ModelInfo,
    runtime: RuntimeInfo,
    /// It holds another run's files, which go when this run first has something to save.
    holds_another: bool,
    _reservation: Reservation,
}

impl Folder {
    /// Refuses a folder that holds anything but this very run, unless `overwrite` is set.
    pub fn claim(
        path: &Path,
        fingerprint: String,
        model: &ModelInfo,
        runtime: RuntimeInfo,
        overwrite: bool,
    ) -> Result<Self> {
        let _reservation = reserve(path)?;
        let earlier = path
            .join(RECORD)
            .is_file()
            .then(|| read_versioned::<Value>(&path.join(RECORD), FORMAT, FORMAT_VERSION));
        let is_ours = matches!(&earlier, Some(Ok(record)) if record["fingerprint"] == fingerprint);
        let holds_another = !is_ours && path.read_dir().map_err(Error::io(path))?.next().is_some();
        let cause = match earlier {
            _ if path.join("config.json").exists() => "it holds a model; choose another folder",
            _ if !holds_another || overwrite => {
                return Ok(Self {
                    path: path.to_owned(),
                    fingerprint,
                    model: model.clone(),
                    runtime,
                    holds_another,
                    _reservation,
                });
            }
            Some(Err(error)) => return Err(error),
            Some(Ok(_)) => {
                "it holds a run with another model, data or settings; choose another folder, or pass --overwrite"
            }
            None => "it is not empty; choose another folder, or pass --overwrite",
        };
        Err(Error::input(path, None, cause))
    }

    pub fn holds_another(&self) -> bool {
        self.holds_another
    }

    /// The model's name as another folder or machine can find it, and its commit on the Hub.
    pub fn model_name(&self) -> Result<(String, Option<&str>)> {
        let name = canonical_name(&self.model.name)?;
        let from_hub = !name.contains('+') && !Path::new(&name).exists();
        Ok(match self.model.revision.as_deref().filter(|_| from_hub) {
            Some(commit) => (name.split('@').next().unwrap_or_default().to_owned(), Some(commit)),
            None => (name, None),
        })
    }

    /// Puts `files` in place, with the record. All are written in full before any is moved.
    pub fn save(&mut self, files: Vec<Staged>, outcome: impl Serialize) -> Result<()> {
        let Self { fingerprint, model, runtime, .. } = &*self;
        let record = Record {
            format: FORMAT,
            format_version: FORMAT_VERSION,
            fingerprint,
            model,
            runtime,
            outcome,
        };
        let record = Staged::json(&self.path.join(RECORD), &record)?;
        if std::mem::take(&mut self.holds_another) {
            let names = [checkpoint::FILE, FittedHead::FILE, peft::CONFIG_FILE]
                .into_iter()
                .chain(peft::WEIGHT_FILES);
            for stale in names.map(|name| self.path.join(name)).filter(|path| path.exists()) {
                std::fs::remove_file(&stale).map_err(Error::io(&stale))?;
            }
        }
        // The record comes first, so that a run killed in between still knows its own folder.
        [record].into_iter().chain(files).try_for_each(Staged::commit)
    }
}
