//! Model cards: what a checkpoint's own files do not say about how to use it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::catalogue::CARDS;
use crate::error::{Error, Result};
use crate::limits::{SETTINGS_BYTES, read_within};
use crate::nn::HeadKind;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    Judge,
    Reward,
    Reranker,
    Nli,
    LanguageModel,
}

/// Every key is optional, so the default card is the one that a model without a card has.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Card {
    #[serde(skip_deserializing)]
    pub name: String,
    /// The card's text.
    #[serde(skip)]
    pub(super) source: String,
    format_version: Option<u32>,
    /// A Hub id, or a folder or GGUF file relative to the card.
    pub repository: String,
    /// The Hub ids of its siblings, to which a built-in card also applies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    variants: Vec<String>,
    pub role: Option<Role>,
    /// The checkpoint is refused if it turns out to have another.
    pub head: Option<HeadKind>,
    pub context_limit: Option<usize>,
    pub languages: Option<String>,
    pub licence: Option<String>,
    pub gated: bool,
    /// What its architecture and head were compared with transformers on.
    pub checked: Option<String>,
    pub notes: Option<String>,
    /// The output to read, where a classifier has several.
    pub label: Option<String>,
    /// The model that an implicit reward is measured against.
    pub reference_model: Option<String>,
    /// Replaces the model's own. Written as a file's name; holds the file's text once read.
    pub chat_template: Option<String>,
    pub prompt: PromptSettings,
}

/// Defaults for the model's role, each of which a flag overrides.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PromptSettings {
    /// Written as a file's name; holds the file's text once read.
    pub template: Option<String>,
    /// The built-in prompt would give misleading scores, so running without a template is refused.
    pub needs_template: bool,
    pub reasoning: bool,
    pub max_new_tokens: Option<usize>,
    pub temperature: Option<f32>,
    /// The words whose logits a yes/no reranker subtracts.
    pub yes: Option<String>,
    pub no: Option<String>,
    // Stored runs hold a hash of these settings, so those below are written only when they are set.
    /// The text of a system message that opens every chat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// What a reply starts with before its label, in place of what the chat template implies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer_prefix: Option<String>,
    /// The mark between a model's thoughts and its answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_of_thought: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<usize>,
}

/// A text file as people save it: without its byte-order mark, and with Unix line ends.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = read_within(path, SETTINGS_BYTES).map_err(|cause| Error::file(path, cause))?;
    let text = String::from_utf8(bytes).map_err(|cause| Error::file(path, cause))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

impl Card {
    fn parse(path: &Path, source: &str) -> Result<Self> {
        let located = |cause: toml::de::Error| match cause.span() {
            Some(span) => Error::at_offset(path, source, span.start, cause.message()),
            None => Error::file(path, cause.message()),
        };
        // The version comes first: a newer card's unknown keys are not the user's mistake.
        let table = source.parse::<toml::Table>().map_err(located)?;
        let version = table.get("format_version").and_then(toml::Value::as_integer);
        if let Some(version) = version.filter(|&version| version > FORMAT_VERSION.into()) {
            let cause = format!(
                "this card has format {version}, and this release reads up to {FORMAT_VERSION}"
            );
            return Err(Error::file(path, cause));
        }
        let card: Self = toml::from_str(source).map_err(located)?;
        let PromptSettings { top_p, top_k, end_of_thought, .. } = &card.prompt;
        for (key, is_wrong, rule) in [
            ("top_p", top_p.is_some_and(|p| !(p > 0.0 && p <= 1.0)), "be above 0 and at most 1"),
            ("top_k", *top_k == Some(0), "be at least 1"),
            ("end_of_thought", end_of_thought.as_deref() == Some(""), "not be empty"),
        ] {
            if is_wrong {
                let line = source.lines().position(|line| line.trim_start().starts_with(key));
                return Err(Error::input(
                    path,
                    line.map(|at| at + 1),
                    format!("{key} must {rule}"),
                ));
            }
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, source: source.to_owned(), ..card })
    }

    pub fn built_in() -> Result<Vec<Self>> {
        let parse =
            |(name, source): &(&str, &str)| Self::parse(Path::new(&format!("{name}.toml")), source);
        CARDS.iter().map(parse).collect()
    }

    /// The card for the model that `name` stands for, if this one covers it.
    pub(super) fn named(self, name: &str) -> Option<Self> {
        let is_meant = |known: &&String| known.eq_ignore_ascii_case(name);
        match self.variants.iter().find(is_meant) {
            Some(variant) => Some(Self { repository: variant.clone(), ..self }),
            None => [&self.name, &self.repository].iter().any(is_meant).then_some(self),
        }
    }

    /// A user's card, with the files that it names read in.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut card = Self::parse(path, &read_text(path)?)?;
        for field in [&mut card.chat_template, &mut card.prompt.template].into_iter().flatten() {
            *field = read_text(&path.parent().unwrap_or(path).join(&*field))?;
        }
        Ok(card)
    }
}
