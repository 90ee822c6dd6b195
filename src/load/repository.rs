//! Which of a repository's files dikast reads, and the order in which they are downloaded.

use std::path::{Path, PathBuf};

use super::download::Downloader;
use super::hub::{HubId, is_settled};
use super::quantised::{SETTINGS_FILES, Scheme};
use super::{gguf, peft, read_architecture, read_json, weights};
use crate::nn::WhisperSpec;

pub(super) const TOKENIZER: &str = "tokenizer.json";
pub(super) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

/// What a model or an adapter may have beside its weights.
const SHARED_FILES: [&str; 6] = [
    TOKENIZER_CONFIG,
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    weights::VALUE_HEADS[0],
    weights::VALUE_HEADS[1],
];
const MODEL_FILES: [&str; 17] = [
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    // sentence-transformers' modules
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    "1_LogitScore/config.json",
    // Decision models
    "decision.json",
    "decision_template.jinja",
    "decision_config.json",
    "readout.safetensors",
    "judge_config.json",
    "calibration.json",
    "head.safetensors",
    "adapter/adapter_config.json",
    "adapter/adapter_model.safetensors",
];

/// Says that `place` has no `file`, and what to do about it.
pub(super) fn lacks(place: &str, file: &str) -> String {
    let remedy = match file {
        TOKENIZER => {
            ". transformers makes one from the older tokenizer files: with the model in a folder, run \
             `AutoTokenizer.from_pretrained(folder).save_pretrained(folder)` in Python"
        }
        _ if place == "the Hub" => " for it; check the name and the revision",
        _ => "",
    };
    format!("{place} has no {file}{remedy}")
}

/// What a repository holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contents<'a> {
    Model,
    Adapter,
    /// A model in this file and its other parts. Nothing else is read.
    Gguf(&'a str),
}

impl HubId {
    pub(super) fn contents(&self) -> Contents<'_> {
        self.file.as_deref().map_or(Contents::Model, Contents::Gguf)
    }
}

impl<'a> Contents<'a> {
    pub fn config_file(self) -> &'a str {
        match self {
            Self::Model => "config.json",
            Self::Adapter => peft::CONFIG_FILE,
            Self::Gguf(file) => file,
        }
    }

    /// The files that are read where the repository has them.
    pub fn side_files(self) -> impl Iterator<Item = &'a str> {
        let own: &[&str] = if self == Self::Model { &MODEL_FILES } else { &[TOKENIZER] };
        SHARED_FILES.iter().chain(own).copied().filter(move |_| !matches!(self, Self::Gguf(_)))
    }

    /// The files that the weights may start from, the preferred first.
    fn entries(self) -> &'static [&'static str] {
        if self == Self::Model { &weights::ENTRIES } else { &peft::WEIGHT_FILES }
    }

    fn missing_weights(self, folder: &Path) -> Option<String> {
        let has_none = || !self.entries().iter().any(|file| folder.join(file).is_file());
        match self {
            Self::Model => weights::missing_file(folder),
            Self::Adapter => has_none().then(|| self.entries()[0].to_owned()),
            Self::Gguf(file) => {
                gguf::parts(file).into_iter().find(|part| !folder.join(part).is_file())
            }
        }
    }

    /// The first file that must be there and that `folder` lacks.
    pub fn missing_file(self, folder: &Path) -> Option<String> {
        let mut required =
            [self.config_file()].into_iter().chain((self == Self::Model).then_some(TOKENIZER));
        let missing = required.find(|file| !folder.join(file).is_file()).map(str::to_owned);
        missing.or_else(|| self.missing_weights(folder))
    }

    /// Every file in `folder` that dikast reads.
    pub fn files(self, folder: &Path) -> Result<Vec<String>, String> {
        if let Self::Gguf(file) = self {
            return Ok(gguf::parts(file));
        }
        let entry = self.entries().iter().copied().find(|file| folder.join(file).is_file());
        let known = [self.config_file(), TOKENIZER].into_iter().chain(self.side_files());
        let mut files: Vec<_> = known.chain(entry).map(str::to_owned).collect();
        if self == Self::Model {
            files.extend(weights::files(folder)?);
            files.extend(SETTINGS_FILES.map(str::to_owned));
        }
        files.retain(|file| folder.join(file).is_file());
        files.sort();
        files.dedup();
        Ok(files)
    }

    /// Fetches what the cache lacks, and gives the snapshot's folder.
    pub fn download(self, hub: &mut Downloader) -> Result<PathBuf, String> {
        let absent = |hub: &mut Downloader, cause: String| match self {
            Self::Model => hub.gguf_advice().unwrap_or(cause),
            Self::Gguf(_) => {
                hub.gguf_advice().map_or(cause.clone(), |advice| format!("{cause}; {advice}"))
            }
            Self::Adapter => cause,
        };
        let require = |hub: &mut Downloader, file: &str| {
            hub.fetch(file)?.ok_or_else(|| absent(hub, lacks("the Hub", file)))
        };
        let mut folder = require(hub, self.config_file())?;
        self.config_file().split('/').for_each(|_| _ = folder.pop());
        if let Self::Gguf(file) = self {
            return gguf::parts(file)
                .iter()
                .try_for_each(|part| require(hub, part).map(drop))
                .map(|()| folder);
        }
        let needs_weights = self.missing_weights(&folder).is_some();
        if self == Self::Model {
            // An unsupported model is refused before its weights are fetched.
            if needs_weights && !WhisperSpec::is_for(&read_json(&folder, self.config_file())?) {
                read_architecture(&folder)?;
                if Scheme::read(&folder)?.is_none() {
                    SETTINGS_FILES.iter().try_for_each(|file| hub.fetch(file).map(drop))?;
                    Scheme::read(&folder)?;
                }
            }
            require(hub, TOKENIZER)?;
        }
        for file in self.side_files().filter(|file| !is_settled(&folder, file)) {
            hub.fetch(file)?;
        }
        if !needs_weights {
            return Ok(folder);
        }
        // The weights come last: once they are whole, the copy can be used with no network.
        for entry in self.entries() {
            if hub.fetch(entry)?.is_some() {
                while let Some(shard) = self.missing_weights(&folder) {
                    require(hub, &shard)?;
                }
                return Ok(folder);
            }
        }
        Err(absent(hub, format!("the Hub has none of {} for it", self.entries().join(", "))))
    }
}
