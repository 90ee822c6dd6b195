//! Finds a model's files and checks them. Everything that can be refused is refused here, before
//! any weights are read.

mod card;
mod catalogue;
mod chat;
mod decision;
#[cfg_attr(not(feature = "hub"), path = "no_download.rs")]
mod download;
mod embedding;
mod gguf;
#[cfg(feature = "hub")]
mod http;
mod hub;
mod jinja;
mod locate;
pub(crate) mod peft;
mod pull;
mod quantised;
mod repository;
mod reranker;
mod speech;
mod thought;
mod token_cache;
mod tokenizer;
mod tuned;
mod weights;

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::card::{Card, PromptSettings, Role, read_text};
pub(crate) use self::catalogue::Preset;
pub(crate) use self::chat::{Chat, Turn};
pub(crate) use self::decision::DecisionFiles;
pub(crate) use self::embedding::Pooling;
use self::gguf::Vocabulary;
pub(crate) use self::jinja::Template;
use self::locate::Located;
pub(crate) use self::locate::{Sources, canonical_name};
use self::quantised::{Formats, Scheme};
use self::repository::{TOKENIZER, TOKENIZER_CONFIG};
pub(crate) use self::reranker::RerankerFiles;
pub(crate) use self::speech::{OpenedWhisper, open_whisper};
pub(crate) use self::tokenizer::Tokenizer;
pub(crate) use self::tuned::{FittedHead, stacked};
use self::weights::Checkpoint;
use crate::cache::{Cache, Key, KeyBuilder};
use crate::error::{Error, Result};
use crate::limits::{MODEL_FILE_BYTES, read_within};
use crate::nn::{Architecture, HeadKind, ModelSpec, PixelScaling, Tensors};
use crate::ops::describe;

/// What a run records of a model. The hashes are BLAKE3.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ModelInfo {
    /// As the user named it.
    pub name: String,
    /// The Hub commit, where it is known.
    pub revision: Option<String>,
    /// With any adapter or fitted head.
    pub weights: String,
    /// The formats of its weights, such as `GGUF (Q4_K, Q6_K)`, if they are quantised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantisation: Option<String>,
    pub config: String,
    pub tokenizer: String,
    pub chat_template: Option<String>,
    /// Of the card's settings that bear on scores.
    pub card: String,
    /// The most tokens that an input may have.
    pub context: usize,
    /// The model that an implicit reward is measured against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<Box<Self>>,
}

/// How a model turns text into tokens and back.
pub(crate) struct TextSide {
    pub tokenizer: Tokenizer,
    pub chat: Option<Chat>,
    /// The tokens that end a reply.
    pub stop_tokens: Vec<u32>,
    named_tokens: Map<String, Value>,
}

/// A model that has passed every check that needs no weights in memory.
pub(crate) struct Opened {
    pub card: Card,
    /// The plain model's files. For a GGUF model it is the file, so that nothing beside it is taken
    /// for one of them.
    pub folder: PathBuf,
    pub info: ModelInfo,
    pub text: TextSide,
    /// Present for a vision-language model.
    pub pixels: Option<PixelScaling>,
    pub spec: ModelSpec,
    /// A hash of the weights, any adapter and the config.
    pub content: Key,
    pub fitted_head: Option<FittedHead>,
    /// Whether it is a checkpoint as it is, with no adapter or head on top.
    pub is_plain: bool,
    /// Each follows the model's name.
    pub warnings: Vec<String>,
}

/// A plain model's config and weights, from a folder or a GGUF file.
struct Base {
    architecture: Architecture,
    config: Key,
    checkpoint: Checkpoint,
    tensors: Tensors,
    formats: Option<Formats>,
    /// What a GGUF file has in place of tokenizer files.
    vocabulary: Option<Vocabulary>,
}

impl Base {
    fn in_folder(folder: &Path, value_head: Option<PathBuf>) -> Result<Self, String> {
        let (architecture, scheme) = (read_architecture(folder)?, Scheme::read(folder)?);
        let (checkpoint, mut tensors) = Checkpoint::open(folder, value_head)?;
        let formats =
            scheme.as_ref().map(|scheme| scheme.assemble(&checkpoint.stored, &mut tensors));
        let (formats, mut config) = (formats.transpose()?, read_file(folder, "config.json")?);
        if let Some(scheme) = scheme.filter(|_| formats.as_ref().and_then(Formats::name).is_some())
        {
            config.extend(scheme.settings.to_string().into_bytes());
        }
        Ok(Self {
            architecture,
            config: blake3::hash(&config),
            checkpoint,
            tensors,
            formats,
            vocabulary: None,
        })
    }
}

fn read_file(folder: &Path, name: &str) -> Result<Vec<u8>, String> {
    read_within(&folder.join(name), MODEL_FILE_BYTES).map_err(|cause| format!("{name}: {cause}"))
}

fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<T, String> {
    serde_json::from_slice(&read_file(folder, name)?).map_err(|cause| format!("{name}: {cause}"))
}

/// Settings from a file that a model need not have.
fn read_settings(folder: &Path, name: &str) -> Result<Map<String, Value>, String> {
    if folder.join(name).is_file() { read_json(folder, name) } else { Ok(Map::new()) }
}

fn read_architecture(folder: &Path) -> Result<Architecture, String> {
    Architecture::parse(read_json(folder, "config.json")?).map_err(|cause| describe(&cause))
}

/// transformers 5 writes these settings inside the processor's file, and earlier versions beside it.
fn read_pixel_scaling(folder: &Path) -> Result<PixelScaling, String> {
    let Some(nested) = read_settings(folder, "processor_config.json")?.remove("image_processor")
    else {
        return read_json(folder, "preprocessor_config.json");
    };
    serde_json::from_value(nested).map_err(|cause| format!("processor_config.json: {cause}"))
}

/// Makes the folders above `path`.
fn make_room(path: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(path.with_file_name(""))
}

fn chat_source(folder: &Path) -> Result<Option<String>, String> {
    let file = folder.join("chat_template.jinja");
    if file.is_file() {
        return read_text(&file).map(Some).map_err(|cause| cause.to_string());
    }
    Ok(chat::template_in(&read_settings(folder, TOKENIZER_CONFIG)?)
        .or(chat::template_in(&read_settings(folder, "chat_template.json")?)))
}

impl TextSide {
    fn read(
        folder: &Path,
        json: &[u8],
        config: &Map<String, Value>,
        chat_source: Option<&str>,
        has_vision: bool,
        mut stop_tokens: Vec<u32>,
    ) -> Result<Self, String> {
        let tokenizer = Tokenizer::parse(json, config, chat_source.unwrap_or_default())?;
        let older = read_settings(folder, "special_tokens_map.json")?;
        let named: Map<_, _> =
            chat::named_tokens(&older).chain(chat::named_tokens(config)).collect();

        let eos = named.get("eos_token").and_then(|token| tokenizer.id_of(token.as_str()?));
        stop_tokens.extend(eos);
        for file in ["config.json", "generation_config.json"] {
            let ids = read_settings(folder, file)?.remove("eos_token_id").unwrap_or_default();
            let ids = ids.as_array().map_or(std::slice::from_ref(&ids), Vec::as_slice);
            stop_tokens.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
        }
        let chat =
            chat_source.map(|source| Chat::new(source, named.clone(), has_vision)).transpose()?;
        // Some configs omit the token with which their own template closes a reply.
        stop_tokens.extend(chat.as_ref().and_then(|chat| {
            let conversation = chat.render("question", Turn::Answered("REPLY")).ok()?;
            let closing = tokenizer.encode(conversation.rsplit_once("REPLY")?.1).ok()?;
            closing.into_iter().find(|&token| tokenizer.is_control(token))
        }));
        stop_tokens.sort_unstable();
        stop_tokens.dedup();
        Ok(Self { tokenizer, chat, stop_tokens, named_tokens: named })
    }
}

/// Opens `model`: a Hub id, a folder, a card's name or a card's file, perhaps with an adapter or a
/// fitted head on top.
pub(crate) fn open(model: &str, sources: &Sources, cache: Option<&Cache>) -> Result<Opened> {
    let refuse = |cause: String| Error::Model { model: model.to_owned(), cause };
    let (plain, tunings) = tuned::unstack(model, sources).map_err(refuse)?;
    let mut opened = open_plain(&plain, &tunings, sources, cache).map_err(|error| match error {
        Error::Model { cause, .. } if !model.starts_with(&plain) => refuse(format!(
            "it was trained on {plain}, which cannot be opened: {cause}. Where that model has moved, write MODEL+{model}"
        )),
        other => other,
    })?;
    for folder in &tunings {
        opened.tune(folder).map_err(|cause| refuse(format!("{}: {cause}", folder.display())))?;
    }
    (opened.info.name, opened.is_plain) = (model.to_owned(), tunings.is_empty());
    Ok(opened)
}

/// The model below `tunings`, whose weights are not applied yet. Their tokenizer files and value
/// head are what they were trained with, and take the place of the model's.
fn open_plain(
    model: &str,
    tunings: &[PathBuf],
    sources: &Sources,
    cache: Option<&Cache>,
) -> Result<Opened> {
    let refuse = |cause: String| Error::Model { model: model.to_owned(), cause };
    let Located { folder, file, card, id, commit } = sources.locate(model)?;
    // What else the Hub cache happens to hold must not change a score.
    let beside = id.is_none().then(|| folder.join(TOKENIZER));
    let is_gguf = file.is_some();
    let folder = file.map_or(folder.clone(), |file| folder.join(file));
    let refuse = |cause: String| match is_gguf {
        true => refuse(cause.replace("config.json", "its metadata")),
        false => refuse(cause),
    };
    let layers = || tunings.iter().rev().chain([&folder]);
    let topmost = |file| layers().find(|layer| layer.join(file).is_file()).unwrap_or(&folder);
    // A policy that PPO trained has a value head too. Its card may say which of the two is meant.
    let tuned_head = tunings.iter().rev().find_map(|tuning| weights::value_head(tuning));
    let own_head =
        weights::value_head(&folder).filter(|_| card.head != Some(HeadKind::LanguageModel));
    let expected_head = card.head.filter(|_| tuned_head.is_none());
    let base = match is_gguf {
        true => gguf::open(&folder, beside.as_deref(), tuned_head),
        false => Base::in_folder(&folder, tuned_head.or(own_head)),
    };
    let Base { architecture, config, checkpoint, tensors, formats, vocabulary } =
        base.map_err(refuse)?;
    let spec = ModelSpec::new(architecture, tensors).map_err(|cause| refuse(describe(&cause)))?;
    if let Some(expected) = expected_head.filter(|&head| head != spec.head) {
        let [expected, found] = [expected, spec.head].map(|head| serde_json::json!(head));
        return Err(refuse(format!(
            "its card says that its head is {expected}, but the checkpoint's is {found}"
        )));
    }

    let Vocabulary { tokenizer, config: own_config, stop_tokens, warning } =
        vocabulary.unwrap_or_default();
    let tokenizer_json = match topmost(TOKENIZER) {
        place if is_gguf && *place == folder => tokenizer,
        place => read_file(place, TOKENIZER).map_err(refuse)?,
    };
    let stored = layers().find_map(|layer| chat_source(layer).transpose()).transpose();
    let stored = stored.map(|stored| stored.or(chat::template_in(&own_config)));
    let tokenizer_config = match topmost(TOKENIZER_CONFIG) {
        place if is_gguf && *place == folder => own_config,
        place => read_settings(place, TOKENIZER_CONFIG).map_err(refuse)?,
    };
    let chat_source = card.chat_template.clone().or(stored.map_err(refuse)?);
    let has_vision = spec.architecture.vision.is_some();
    let pixels = has_vision.then(|| read_pixel_scaling(&folder)).transpose().map_err(refuse)?;
    let template = chat_source.as_deref();
    let text = || {
        TextSide::read(
            &folder,
            &tokenizer_json,
            &tokenizer_config,
            template,
            has_vision,
            stop_tokens,
        )
    };
    let (text, weights) = rayon::join(text, || checkpoint.hash(cache));
    let (text, weights) = (text.map_err(refuse)?, weights?);

    // A decoder's tokenizer often states the length that it was tuned on, not a limit.
    let stated = tokenizer_config.get("model_max_length").and_then(Value::as_u64);
    let stated = stated.filter(|_| !spec.architecture.is_decoder());
    let limits = stated.map(|limit| limit as usize).into_iter().chain(card.context_limit);
    let settings =
        serde_json::json!([card.role, card.label, card.reference_model, card.prompt]).to_string();
    let info = ModelInfo {
        name: model.to_owned(),
        revision: commit,
        weights: weights.to_string(),
        quantisation: formats.as_ref().and_then(Formats::name),
        config: config.to_string(),
        tokenizer: blake3::hash(&tokenizer_json).to_string(),
        chat_template: chat_source.map(|source| blake3::hash(source.as_bytes()).to_string()),
        card: blake3::hash(settings.as_bytes()).to_string(),
        context: limits.fold(spec.architecture.context, usize::min),
        reference: None,
    };
    let content = KeyBuilder::default().bytes(weights.as_bytes()).bytes(config.as_bytes());
    let content = info.quantisation.iter().fold(content, KeyBuilder::bytes);
    // Earlier releases ran such a model tied, and what they cached is wrong.
    let content =
        if spec.untied_by_checkpoint { content.bytes("untied") } else { content }.finish();
    Ok(Opened {
        card,
        folder,
        info,
        text,
        pixels,
        spec,
        content,
        fitted_head: None,
        is_plain: true,
        warnings: formats.iter().flat_map(Formats::warnings).chain(warning).collect(),
    })
}
