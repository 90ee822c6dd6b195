//! Models with something trained on top: an adapter, or a fitted reward head.
//!
//! `MODEL+FOLDER` names such a model, and so does the folder alone, which knows its model. Since
//! it is one name, a run's records need no second one.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::card::Role;
use super::repository::TOKENIZER_CONFIG;
use super::{Opened, Sources, chat, peft, read_json, read_settings, weights};
use crate::cache::{Key, KeyBuilder};
use crate::nn::REWARD_HEAD;
use crate::ops::describe;

/// Folders may name each other as their models; this ends a circle of them.
const MOST_STACKED: usize = 8;

/// A reward that is linear in a frozen model's final state.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FittedHead {
    format: String,
    format_version: u32,
    /// The model that it was fitted on, and the hash of that model's weights.
    model: String,
    model_weights: String,
    pub bias: f64,
    pub weights: Vec<f64>,
}

impl FittedHead {
    pub const FILE: &str = "dikast-head.json";
    const FORMAT: &str = "dikast-head";
    const FORMAT_VERSION: u32 = 1;

    pub fn new(model: String, model_weights: String, weights: Vec<f64>, bias: f64) -> Self {
        let (format, format_version) = (Self::FORMAT.into(), Self::FORMAT_VERSION);
        Self { format, format_version, model, model_weights, bias, weights }
    }

    fn read(folder: &Path) -> Result<Self, String> {
        let document: Value = read_json(folder, Self::FILE)?;
        if document["format"] != Self::FORMAT || document["format_version"] != Self::FORMAT_VERSION
        {
            return Err(format!(
                "{} has format version {}, and this dikast reads version {}; upgrade dikast",
                Self::FILE,
                document["format_version"],
                Self::FORMAT_VERSION
            ));
        }
        serde_json::from_value(document).map_err(|cause| format!("{}: {cause}", Self::FILE))
    }
}

/// The name of `model` with `tuning` on top.
pub(crate) fn stacked(model: &str, tuning: &str) -> String {
    format!("{model}+{tuning}")
}

/// Undoes [`stacked`]. A `+` may also be part of a folder's name.
pub(super) fn split(name: &str) -> Option<(&str, &str)> {
    let mut splits = name.match_indices('+').map(|(at, _)| (&name[..at], &name[at + 1..]));
    let last = splits.clone().next_back();
    splits
        .find(|(_, tuning)| Path::new(tuning).is_dir())
        .or(last)
        .filter(|_| !Path::new(name).exists())
}

/// The model that `folder` was trained on, if it holds an adapter or a head.
pub(super) fn stated_model(folder: &Path) -> Result<Option<String>, String> {
    let has = |file| folder.join(file).is_file();
    // Some trainers save the model's config beside an adapter.
    if has("config.json") && weights::missing_file(folder).is_none() {
        Ok(None)
    } else if has(FittedHead::FILE) {
        Ok(Some(FittedHead::read(folder)?.model))
    } else if has(peft::CONFIG_FILE) {
        let unnamed =
            "the adapter does not name its model; give that, with the adapter as --adapter";
        peft::Config::read(folder)?.base().map(Some).ok_or(unnamed.into())
    } else {
        Ok(None)
    }
}

/// The plain model in `name`, and the folders of what lies on it, the lowest first.
pub(super) fn unstack(name: &str, sources: &Sources) -> Result<(String, Vec<PathBuf>), String> {
    let (mut name, mut tunings) = (name.to_owned(), Vec::new());
    while tunings.len() <= MOST_STACKED {
        let (below, tuning) = match split(&name) {
            Some((below, tuning)) => (below.to_owned(), sources.tuning_folder(tuning)?),
            None => {
                let on_hub = if tunings.is_empty() { sources.hub_adapter(&name)? } else { None };
                let folder = on_hub.map_or_else(|| PathBuf::from(&name), |(_, folder)| folder);
                let Some(below) = stated_model(&folder)? else { return Ok((name, tunings)) };
                (below, folder)
            }
        };
        tunings.insert(0, tuning);
        name = below;
    }
    Err("its adapters name each other as their models".into())
}

impl Opened {
    /// Puts the adapter or head in `folder` on top.
    pub(super) fn tune(&mut self, folder: &Path) -> Result<(), String> {
        let chained = |below: &[u8], above: Key| {
            KeyBuilder::default().bytes(below).bytes(above.as_bytes()).finish()
        };
        if self.fitted_head.is_some() {
            return Err("nothing can be put on top of a fitted head".into());
        }
        let (hash, rewards) = if folder.join(FittedHead::FILE).is_file() {
            let head = FittedHead::read(folder)?;
            if head.model_weights != self.info.weights
                || head.weights.len() != self.spec.architecture.hidden_size
            {
                return Err(format!(
                    "the head was fitted on other weights, those of {} at the time",
                    head.model
                ));
            }
            // The states are the frozen model's, so its cached passes serve every head.
            let numbers = head.weights.iter().chain([&head.bias]);
            let hash = numbers.fold(KeyBuilder::default(), |key, x| key.bytes(x.to_le_bytes()));
            self.fitted_head = Some(head);
            (hash.finish(), true)
        } else {
            let (adapter, hash) = peft::read(folder)?;
            self.spec.adapt(&adapter).map_err(|cause| describe(&cause))?;
            // Earlier releases merged adapters, and what they cached differs in its last bits.
            let unmerged = KeyBuilder::default().bytes(self.content.as_bytes()).bytes("unmerged");
            self.content = chained(unmerged.finish().as_bytes(), hash);
            let has_head = adapter.replaced.contains_key(REWARD_HEAD);
            if has_head {
                self.take_pad_token(folder)?;
            }
            (hash, has_head || weights::value_head(folder).is_some())
        };
        if rewards && self.card.role != Some(Role::Reranker) {
            self.card.role = Some(Role::Reward);
        }
        if rewards {
            (self.card.label, self.card.reference_model) = (None, None);
        }
        self.info.weights = chained(self.info.weights.as_bytes(), hash).to_string();
        Ok(())
    }

    /// A reward head is trained on the last token that is not the pad token. TRL may have made that
    /// the end of a turn, which only the tokenizer that it saves beside the adapter records.
    fn take_pad_token(&mut self, folder: &Path) -> Result<(), String> {
        for file in ["special_tokens_map.json", TOKENIZER_CONFIG] {
            let named: Map<_, _> = chat::named_tokens(&read_settings(folder, file)?).collect();
            if let Some(pad) = named.get("pad_token").and_then(Value::as_str) {
                let unknown =
                    format!("{file} names the pad token `{pad}`, which the tokenizer lacks");
                self.spec.architecture.pad_token =
                    Some(self.text.tokenizer.id_of(pad).ok_or(unknown)?);
            }
        }
        Ok(())
    }
}
