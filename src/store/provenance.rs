//! What an audit or a study of claims was made from, and the folder that its results go to.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::{InputFile, Reservation, now, read_versioned, reserve};
use super::shard::fingerprint::Terms;
use crate::error::{Error, Result};
use crate::score::{RuntimeInfo, Work};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Provenance {
    format: String,
    format_version: u32,
    pub dikast_version: String,
    /// Seconds since 1970, UTC.
    pub created: u64,
    pub inputs: Vec<InputFile>,
    /// The flags that bear on the results, and a hash of each prompt.
    pub settings: Value,
    pub runtime: Option<RuntimeInfo>,
    pub work: Work,
}

/// Where a command is told to save its results.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub path: &'a Path,
    pub overwrite: bool,
    /// False for a shard, which only checks the folder for its merge.
    pub reserves: bool,
}

/// A folder in which results may be saved.
pub(crate) struct Folder {
    pub path: PathBuf,
    _reservation: Option<Reservation>,
}

#[derive(Deserialize)]
struct Earlier<T> {
    #[serde(flatten)]
    provenance: Provenance,
    #[serde(flatten)]
    results: T,
}

impl Provenance {
    pub(crate) fn new(format: &str, version: u32, inputs: Vec<InputFile>, settings: Value) -> Self {
        Self {
            format: format.into(),
            format_version: version,
            dikast_version: env!("CARGO_PKG_VERSION").into(),
            created: now(),
            inputs,
            settings,
            runtime: None,
            work: Work::default(),
        }
    }

    pub fn terms(&self, models: Value, runtime: &RuntimeInfo) -> Result<Terms> {
        Terms::new(&self.inputs, self.settings.clone(), models, runtime)
    }

    /// Refuses, before the long work, a folder in which the files `names` could not be saved or
    /// would destroy something. The first of them records the provenance. Earlier results may be
    /// replaced if they had these settings and no other input, and `are_repeated` agrees.
    pub(crate) fn reserve<T: DeserializeOwned>(
        &self,
        Target { path, overwrite, reserves }: Target<'_>,
        names: &[&str],
        are_repeated: impl FnOnce(T) -> bool,
    ) -> Result<Folder> {
        let _reservation = reserves.then(|| reserve(path)).transpose()?;
        let present: Vec<_> =
            names.iter().filter_map(|name| path.join(name).canonicalize().ok()).collect();
        let is_input =
            |own: &PathBuf| self.inputs.iter().any(|input| Path::new(&input.path).starts_with(own));
        let is_kept = |old: &InputFile| self.inputs.iter().any(|new| new.continues(old));
        let is_extended = |Earlier { provenance, results }| {
            provenance.settings == self.settings
                && provenance.inputs.iter().all(is_kept)
                && are_repeated(results)
        };
        let earlier = || read_versioned(&path.join(names[0]), &self.format, self.format_version);
        let cause = if present.iter().any(is_input) {
            "the command would replace its own input; choose another --out"
        } else if overwrite || present.is_empty() || earlier().is_ok_and(is_extended) {
            return Ok(Folder { path: path.to_owned(), _reservation });
        } else {
            "this folder holds other results; choose another --out, or replace them with --overwrite"
        };
        Err(Error::input(path, None, cause))
    }
}
