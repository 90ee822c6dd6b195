//! What a folder's results were made from, and the hashes of its files.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::files::{hash_of, joined, without};
use super::{Format, FormatTag, InputFile, MANIFEST, differences, locate, model_differences};
use crate::error::{Error, Result};
use crate::score::{LabelShare, ModelInfo, RuntimeInfo, Work};

/// Settings that are recorded, but change no score. Runs that differ only in these are one run.
const OPTIONS: [&str; 4] = ["export", "max_unscored", "no_text", "since"];

/// The layout of one job's folder. The type holds what only that job's manifest has.
pub(crate) trait RunKind: Clone + Serialize + DeserializeOwned {
    /// Covers the manifest and the data files.
    const FORMAT: Format;
    /// The files that have a hash. The first holds the results.
    const DATA_FILES: &[&str];
    /// Files and folders that are made from the data files, and may be made again.
    const REPORTS: &[&str];
    /// The folder is loaded as a model, so any other file in it matters.
    const IS_MODEL: bool = false;

    /// What the folder holds, if `new` may not replace `earlier` unasked.
    fn conflict(new: &Manifest<Self>, earlier: &Manifest<Self>) -> Option<String> {
        new.conflict_with(earlier)
    }

    /// The settings in which a job's shards must agree.
    fn shard_settings(manifest: &Manifest<Self>) -> Value {
        manifest.settings.clone()
    }

    /// Release 0.1.0 wrote a manifest only for the arena, and kept the other jobs' provenance in
    /// their results. This completes a manifest that is made from those.
    fn from_results(_results: &mut Value) {}
}

/// All hashes are BLAKE3.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Manifest<K> {
    #[serde(flatten)]
    tag: FormatTag,
    /// False while the other files are being moved into place.
    pub complete: bool,
    pub dikast_version: String,
    /// Seconds since 1970, UTC.
    pub created: u64,
    pub inputs: Vec<InputFile>,
    #[serde(flatten)]
    pub job: K,
    /// By role.
    pub models: BTreeMap<String, ModelInfo>,
    /// False until the job's models are open.
    #[serde(skip)]
    pub models_known: bool,
    #[serde(flatten)]
    pub runtime: Option<RuntimeInfo>,
    pub settings: Value,
    /// The [`OPTIONS`] among the job's settings.
    #[serde(default)]
    options: Value,
    /// The hash of each data file, by its name. Early runs have none.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
}

/// The part of a manifest that reports show, and that the results of an audit or a claims run repeat.
#[derive(Serialize)]
pub(crate) struct Provenance {
    #[serde(flatten)]
    tag: FormatTag,
    pub dikast_version: String,
    pub created: u64,
    pub inputs: Vec<InputFile>,
    settings: Value,
    pub runtime: Option<RuntimeInfo>,
    pub work: Work,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub label_shares: Vec<LabelShare>,
    #[serde(skip)]
    pub models: BTreeMap<String, ModelInfo>,
}

impl<K> Manifest<K> {
    /// The settings of the run in `folder`, but for its [`OPTIONS`].
    pub fn settings_as<S: DeserializeOwned>(&self, folder: &Path) -> Result<S> {
        S::deserialize(&self.settings)
            .map_err(|cause| Error::file(folder, format!("the manifest is damaged: {cause}")))
    }

    /// The share of its items that the run was allowed to lose.
    pub fn max_unscored(&self) -> f64 {
        self.options["max_unscored"].as_f64().unwrap_or_default()
    }
}

impl<K: RunKind> Manifest<K> {
    pub fn new(inputs: Vec<InputFile>, settings: Value, job: K) -> Self {
        Self {
            tag: K::FORMAT.tag(),
            complete: true,
            dikast_version: env!("CARGO_PKG_VERSION").into(),
            created: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
            inputs,
            job,
            models: BTreeMap::new(),
            models_known: false,
            runtime: None,
            options: OPTIONS
                .iter()
                .filter_map(|&key| Some((key, settings.get(key)?.clone())))
                .collect(),
            settings: without(settings, &OPTIONS),
            files: BTreeMap::new(),
        }
    }

    /// Whether or not the folder's files are sound.
    pub fn read(folder: &Path) -> Result<Self> {
        if let Some(path) = locate(folder, MANIFEST) {
            return K::FORMAT.read(&path);
        }
        let path = folder.join(K::DATA_FILES[0]);
        let Ok(results) = K::FORMAT.read::<Value>(&path) else {
            let cause = format!("this is not a run folder: it has no {MANIFEST}");
            return Err(Error::file(folder, cause));
        };
        let absent =
            json!({"complete": true, "dikast_version": "0.1.0", "created": 0, "inputs": []});
        let mut manifest = joined([absent, results["runtime"].clone(), results]);
        K::from_results(&mut manifest);
        K::FORMAT.parse(manifest, &path)
    }

    /// The manifest of a finished run.
    pub fn open(folder: &Path) -> Result<Self> {
        let cause = "the run was stopped while saving; run its command again";
        Some(Self::read(folder)?)
            .filter(|manifest| manifest.complete)
            .ok_or_else(|| Error::file(folder, cause))
    }

    /// Refuses a data file that is not as it was saved. One that is gone is left to its reader,
    /// since users may delete the files that hold their text.
    pub fn check_file(&self, folder: &Path, name: &str) -> Result<()> {
        let Some(path) = locate(folder, name).filter(|_| !self.files.is_empty()) else {
            return Ok(());
        };
        if self.files.get(name) == Some(&hash_of(&path).map_err(Error::io(&path))?) {
            return Ok(());
        }
        let cause = format!(
            "{name} has changed since the run was saved; restore it, or make the run again with --overwrite"
        );
        Err(Error::file(folder, cause))
    }

    /// The usual rule: results may be replaced by a run with the same settings, precision and
    /// models, which reads all the same files, edited or not.
    pub fn conflict_with(&self, earlier: &Self) -> Option<String> {
        let is_kept = |old: &&InputFile| self.inputs.iter().any(|new| new.continues(old));
        if let Some(dropped) = earlier.inputs.iter().find(|old| !is_kept(old)) {
            return Some(format!("other results, made from {}", dropped.path));
        }
        let mut found = differences("", &earlier.settings, &self.settings);
        if let Some((was, now)) = earlier.runtime.as_ref().zip(self.runtime.as_ref()) {
            found.extend(differences("dtype", &json!(was.dtype), &json!(now.dtype)));
        }
        for (role, was) in earlier.models.iter().filter(|_| self.models_known) {
            let by_name = self.models.values().find(|now| now.name == was.name);
            let changes = by_name.or(self.models.get(role)).map(|now| model_differences(was, now));
            let named = |(key, old, new)| (format!("{key} of {}", was.name), old, new);
            found.extend(changes.into_iter().flatten().map(named));
            if self.models.is_empty() {
                return Some(format!("other results, made with {}", was.name));
            }
        }
        let (key, was, now) = found.into_iter().next()?;
        Some(format!("other results, in which `{key}` was {was} and not {now}"))
    }

    pub fn provenance(&self, work: Work, label_shares: Vec<LabelShare>) -> Provenance {
        let Self { tag, dikast_version, created, inputs, settings, runtime, models, .. } =
            self.clone();
        Provenance {
            tag,
            dikast_version,
            created,
            inputs,
            settings,
            runtime,
            work,
            label_shares,
            models,
        }
    }
}
