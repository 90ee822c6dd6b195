//! The cards and presets in `models/`, built into the binary.

use serde::Deserialize;

use crate::error::{Error, Result};

macro_rules! cards {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../../models/cards/", $name, ".toml")))),*] };
}

/// Each card's name and text. A test holds this list against the folder.
pub(super) const CARDS: &[(&str, &str)] = cards![
    "armorm-llama3-8b-v0.1",
    "aya-expanse-32b",
    "aya-expanse-8b",
    "bart-large-mnli",
    "bge-reranker-v2-m3",
    "btrm_qwen2_7b_0613",
    "gemma-2-9b-it",
    "gemma-3-1b-it",
    "gemma-3-4b-it",
    "gemma-4-12b-it",
    "gemma-4-26b-a4b-it",
    "gemma-4-31b-it",
    "gemma-4-e2b-it",
    "gemma-4-e4b-it",
    "gpt-oss-20b",
    "granite-4.1-8b",
    "granite-guardian-4.1-8b",
    "grm-gemma2-2b-rewardmodel-ft",
    "grm-llama3-8b-rewardmodel-ft",
    "grm-llama3-8b-sftreg",
    "gte-reranker-modernbert-base",
    "llama-3.1-8b-instruct",
    "llama-3.1-8b-instruct-rm-rb2",
    "llama-3.1-tulu-3-8b-rm",
    "llama-3.2-3b-instruct",
    "m-prometheus-14b",
    "m-prometheus-3b",
    "m-prometheus-7b",
    "mdeberta-v3-base-xnli",
    "minicheck-deberta-v3-large",
    "ministral-3-8b-instruct-2512-bf16",
    "mistral-7b-instruct-v0.3",
    "mr3-qwen3-14b",
    "mr3-qwen3-4b",
    "mr3-qwen3-8b",
    "ms-marco-minilm-l6-v2",
    "mxbai-rerank-base-v1",
    "mxbai-rerank-base-v2",
    "mxbai-rerank-large-v2",
    "olmo-3-7b-instruct",
    "phi-3.5-mini-instruct",
    "prometheus-7b-v2.0",
    "qwen2.5-7b-instruct",
    "qwen3-30b-a3b-instruct-2507",
    "qwen3-4b-instruct-2507",
    "qwen3-8b",
    "qwen3-reranker-0.6b",
    "qwen3-reranker-4b",
    "qwen3-reranker-8b",
    "qwen3.5-0.8b",
    "qwen3.5-27b",
    "qwen3.5-4b",
    "qwen3.5-9b",
    "qwen3.6-35b-a3b",
    "qwen3.8-27b",
    "reward-model-deberta-v3-large-v2",
    "selene-1-mini-llama-3.1-8b",
    "skywork-reward-gemma-2-27b-v0.2",
    "skywork-reward-v2-llama-3.1-8b",
    "skywork-reward-v2-llama-3.2-1b",
    "skywork-reward-v2-llama-3.2-3b",
    "skywork-reward-v2-qwen3-0.6b",
    "skywork-reward-v2-qwen3-1.7b",
    "skywork-reward-v2-qwen3-4b",
    "skywork-reward-v2-qwen3-8b",
    "smollm2-135m-instruct",
    "smollm3-3b",
    "urm-llama-3.1-8b",
    "zephyr-7b-beta",
];

/// The models of a whole arena run.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Preset {
    pub name: String,
    /// A model, or `evidence`.
    pub judge: String,
    pub nli: String,
    pub reranker: String,
    pub fluency: String,
    /// The model that gives ratings from 1 to 5, if the preset has one that is up to it.
    pub rater: Option<String>,
    /// Limits that the user should hear of.
    pub notes: Vec<String>,
}

impl Preset {
    pub fn all() -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        struct File {
            preset: Vec<Preset>,
        }
        let file: File = toml::from_str(include_str!("../../models/presets.toml"))
            .map_err(|cause| Error::Run(cause.to_string()))?;
        Ok(file.preset)
    }

    pub fn named(name: &str) -> Result<Self> {
        let all = Self::all()?;
        all.iter().find(|preset| preset.name == name).cloned().ok_or_else(|| {
            let names = Vec::from_iter(all.iter().map(|preset| &*preset.name)).join(", ");
            Error::Usage(format!("unknown preset `{name}`; use one of {names}"))
        })
    }

    /// Each model that the preset needs, once.
    pub fn models(&self) -> Vec<&str> {
        let all =
            [&self.judge, &self.nli, &self.reranker, &self.fluency].into_iter().chain(&self.rater);
        let models: std::collections::BTreeSet<&str> =
            all.map(String::as_str).filter(|&name| name != "evidence").collect();
        models.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Card;

    #[test]
    fn every_card_in_the_folder_is_built_in_and_in_the_manual() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        let files = std::fs::read_dir(root.join("models/cards")).unwrap();
        let mut names: Vec<_> = files
            .map(|file| file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned())
            .collect();
        names.sort();
        assert_eq!(
            Card::built_in().unwrap().iter().map(|card| card.name.clone()).collect::<Vec<_>>(),
            names
        );
        let manual = std::fs::read_to_string(root.join("docs/models.md")).unwrap();
        assert_eq!(names.iter().find(|name| !manual.contains(&format!("`{name}`"))), None);
    }

    #[test]
    fn presets_name_models_that_have_cards() {
        let cards = Card::built_in().unwrap();
        for preset in Preset::all().unwrap() {
            assert!(
                preset
                    .models()
                    .iter()
                    .all(|&model| cards.iter().any(|card| card.repository == model)),
                "{preset:?}"
            );
        }
    }
}
