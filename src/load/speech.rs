//! Finds and checks a Whisper model.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Map;

use super::locate::Located;
use super::weights::Checkpoint;
use super::{ModelInfo, Sources, Tokenizer, read_file, read_json};
use crate::cache::{Cache, Key, KeyBuilder};
use crate::error::{Error, Result};
use crate::nn::{WhisperSpec, WhisperTokens};
use crate::ops::describe;

const GENERATION: &str = "generation_config.json";

pub(crate) struct OpenedWhisper {
    pub info: ModelInfo,
    pub spec: WhisperSpec,
    pub tokenizer: Tokenizer,
    pub special_tokens: WhisperTokens,
    /// A hash of the weights and the settings.
    pub content: Key,
}

#[derive(Deserialize)]
struct GenerationConfig {
    decoder_start_token_id: u32,
    eos_token_id: u32,
    no_timestamps_token_id: u32,
    /// Absent from the English-only models.
    #[serde(default)]
    lang_to_id: BTreeMap<String, u32>,
    #[serde(default)]
    task_to_id: BTreeMap<String, u32>,
    suppress_tokens: Option<Vec<u32>>,
    begin_suppress_tokens: Option<Vec<u32>>,
}

fn special_tokens(generation: GenerationConfig) -> WhisperTokens {
    let no_timestamps = generation.no_timestamps_token_id;
    let transcribe = generation.task_to_id.get("transcribe").copied();
    WhisperTokens {
        start: generation.decoder_start_token_id,
        languages: generation.lang_to_id.into_values().collect(),
        task: transcribe.into_iter().chain([no_timestamps]).collect(),
        end: generation.eos_token_id,
        // No setting names it, but it has this place in every Whisper vocabulary.
        no_speech: no_timestamps.saturating_sub(1),
        suppress: generation.suppress_tokens.unwrap_or_default(),
        begin_suppress: generation.begin_suppress_tokens.unwrap_or_default(),
    }
}

pub(crate) fn open_whisper(
    model: &str,
    sources: &Sources,
    cache: Option<&Cache>,
) -> Result<OpenedWhisper> {
    let refuse = |cause: String| Error::Model { model: model.to_owned(), cause };
    let Located { folder, commit, file: None, .. } = sources.locate(model)? else {
        return Err(refuse("a Whisper model cannot be read from a GGUF file".into()));
    };
    let (checkpoint, tensors) = Checkpoint::open(&folder, None).map_err(refuse)?;
    let spec = WhisperSpec::new(read_json(&folder, "config.json").map_err(refuse)?, tensors)
        .map_err(|cause| refuse(describe(&cause)))?;
    let special_tokens = special_tokens(read_json(&folder, GENERATION).map_err(refuse)?);
    if !special_tokens.fits(spec.vocabulary) {
        return Err(refuse(format!("{GENERATION} names a token that the weights lack")));
    }
    let file = |name| read_file(&folder, name).map_err(refuse);
    let (tokenizer, weights) = (file("tokenizer.json")?, checkpoint.hash(cache)?);
    let config =
        KeyBuilder::default().bytes(file("config.json")?).bytes(file(GENERATION)?).finish();
    Ok(OpenedWhisper {
        info: ModelInfo {
            name: model.to_owned(),
            revision: commit,
            weights: weights.to_string(),
            quantisation: None,
            config: config.to_string(),
            tokenizer: blake3::hash(&tokenizer).to_string(),
            chat_template: None,
            card: String::new(),
            context: spec.context,
            reference: None,
        },
        tokenizer: Tokenizer::parse(&tokenizer, &Map::new(), "").map_err(refuse)?,
        content: KeyBuilder::default().bytes(weights.as_bytes()).bytes(config.as_bytes()).finish(),
        spec,
        special_tokens,
    })
}
