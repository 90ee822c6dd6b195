//! Tokenising in which users' text stays text.
//!
//! A prompt mixes a template's control tokens with text that may spell the same tokens.
//! [`Tokenizer::quote`] breaks each such spelling with a character that no text has a use for.
//! Encoding removes it again after control tokens have been picked out. The prompt is still
//! tokenised whole, so ordinary text gets exactly the ids that transformers gives.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::str::FromStr;
use std::sync::OnceLock;

use serde_json::{Map, Value};
use tokenizers::utils::truncation::truncate_encodings;
use tokenizers::{
    AddedToken, Encoding, Model, OffsetType, PostProcessor, PreTokenizer, Token, TruncationParams,
};

use super::chat::named_tokens;
use super::token_cache::SegmentCache;
use crate::limits::{PROMPT_BYTES, too_large};
use crate::text::reasoning::TEMPLATE_MARKS;

/// A Unicode noncharacter, reserved for a program's own use.
const BREAK: char = '\u{fdd0}';

/// A failure's text is the reason that an item goes unscored.
type Result<T> = std::result::Result<T, String>;

fn reason(cause: tokenizers::Error) -> String {
    format!("the tokenizer failed: {cause}")
}

pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The control tokens, by spelling.
    controls: HashMap<String, u32>,
    /// Whether a control token starts with each byte, and the lengths that they have.
    first_bytes: [bool; 256],
    lengths: BTreeSet<usize>,
    segments: OnceLock<SegmentCache>,
}

/// Two texts as one input, with the model's separators.
pub(crate) struct Pair {
    pub tokens: Vec<u32>,
    pub second_text: Option<usize>,
    pub cut_tokens: usize,
}

/// The tokens that `tokenizer_config.json` adds or redefines, in the order in which transformers
/// gives them ids. `present` are those that `tokenizer.json` adds.
fn configured_tokens(config: &Map<String, Value>, present: Vec<AddedToken>) -> Vec<AddedToken> {
    let mut known: HashMap<_, _> =
        present.into_iter().map(|token| (token.content.clone(), token)).collect();
    let entries = config.get("added_tokens_decoder").and_then(Value::as_object);
    let described = entries.into_iter().flatten().filter_map(|(id, entry)| {
        let flag = |name: &str| entry[name].as_bool();
        let special = flag("special") == Some(true);
        let token = AddedToken::from(entry["content"].as_str()?, special)
            .single_word(flag("single_word") == Some(true))
            .lstrip(flag("lstrip") == Some(true))
            .rstrip(flag("rstrip") == Some(true));
        Some((id.parse::<u32>().ok()?, token.normalized(flag("normalized").unwrap_or(!special))))
    });
    let mut tokens: Vec<_> = described.collect::<BTreeMap<_, _>>().into_values().collect();
    tokens
        .retain(|token| known.insert(token.content.clone(), token.clone()).as_ref() != Some(token));

    let listed =
        ["additional_special_tokens", "extra_special_tokens"].map(|key| match config.get(key) {
            Some(Value::Array(list)) => list.clone(),
            Some(Value::Object(named)) => named.values().cloned().collect(),
            _ => Vec::new(),
        });
    for entry in named_tokens(config).map(|(_, token)| token).chain(listed.concat()) {
        let content = entry.as_str().or(entry["content"].as_str());
        let new = content.filter(|&content| !known.contains_key(content));
        tokens.extend(new.map(|content| AddedToken::from(content, true)));
    }
    tokens
}

impl Tokenizer {
    /// Control tokens are the special ones, and those such as `<think>` that the chat template
    /// uses without their being marked special.
    pub(super) fn parse(
        json: &[u8],
        config: &Map<String, Value>,
        chat_template: &str,
    ) -> Result<Self> {
        // `from_bytes` is generic, and would compile the whole deserialiser again in this crate.
        let parsed =
            str::from_utf8(json).map_err(Into::into).and_then(tokenizers::Tokenizer::from_str);
        let mut inner = parsed.map_err(|cause| format!("tokenizer.json: {cause}"))?;
        // Some files have these baked in, and would cut silently.
        inner.with_padding(None).with_truncation(None).map_err(reason)?;
        let configured =
            configured_tokens(config, inner.get_added_tokens_decoder().into_values().collect());
        if !configured.is_empty() {
            inner.add_tokens(configured).map_err(reason)?;
        }
        let added = inner.get_added_tokens_decoder().into_iter();
        let controls: HashMap<String, u32> = added
            .filter(|(_, token)| {
                !token.content.trim().is_empty()
                    && (token.special || chat_template.contains(&token.content))
            })
            .map(|(id, token)| (token.content, id))
            .collect();
        let mut first_bytes = [false; 256];
        controls
            .keys()
            .for_each(|spelling| first_bytes[usize::from(spelling.as_bytes()[0])] = true);
        let lengths = controls.keys().map(String::len).collect();
        Ok(Self { inner, controls, first_bytes, lengths, segments: OnceLock::new() })
    }

    /// `text`, made safe to place in a prompt.
    pub fn quote<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let starts_control = |at: usize| {
            self.lengths.iter().any(|len| {
                text.get(at..at + len).is_some_and(|part| self.controls.contains_key(part))
            })
        };
        let (mut quoted, mut copied) = (String::new(), 0);
        for (at, byte) in text.bytes().enumerate() {
            if self.first_bytes[usize::from(byte)] && starts_control(at) {
                let after_first = text.ceil_char_boundary(at + 1);
                quoted.push_str(&text[copied..after_first]);
                quoted.push(BREAK);
                copied = after_first;
            }
        }
        if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(quoted + &text[copied..]) }
    }

    /// A [quoted](Self::quote) reply of a model, with the marks around its thoughts restored. A chat
    /// template looks for them, to drop the thoughts or to set them apart.
    pub fn with_thoughts(quoted: &str) -> String {
        let restored = |reply: String, mark: &&str| {
            reply.replace(&format!("{}{BREAK}{}", &mark[..1], &mark[1..]), mark)
        };
        TEMPLATE_MARKS.as_flattened().iter().fold(quoted.into(), restored)
    }

    /// A prompt as the model reads it, for showing.
    pub fn unquote(prompt: &str) -> String {
        prompt.replace(BREAK, "")
    }

    fn encoding(
        &self,
        prompt: &str,
        text_index: u32,
        offsets: OffsetType,
    ) -> tokenizers::Result<Encoding> {
        if prompt.len() > PROMPT_BYTES {
            return Err(too_large("the text", PROMPT_BYTES).into());
        }
        let added = self.inner.get_added_vocabulary();
        let mut pieces = added.extract_and_normalize(self.inner.get_normalizer(), prompt);
        let quoted = prompt.contains(BREAK);
        if quoted {
            pieces.normalize(|piece| {
                piece.filter(|c| c != BREAK);
                Ok(())
            })?;
        }
        if let Some(splitter) = self.inner.get_pre_tokenizer() {
            splitter.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|piece| {
            if quoted {
                self.without_controls(piece.get())
            } else {
                self.inner.get_model().tokenize(piece.get())
            }
        })?;
        pieces.into_encoding(None, text_index, offsets)
    }

    /// SentencePiece vocabularies also hold the control tokens as ordinary pieces. Those are
    /// spelled out a character at a time.
    fn without_controls(&self, piece: &str) -> tokenizers::Result<Vec<Token>> {
        let (model, mut tokens) = (self.inner.get_model(), Vec::new());
        for token in model.tokenize(piece)? {
            let source = piece.get(token.offsets.0..token.offsets.1).unwrap_or_default();
            if self.controls.get(source) != Some(&token.id) {
                tokens.push(token);
                continue;
            }
            for (at, c) in source.char_indices() {
                let offsets = (token.offsets.0 + at, token.offsets.0 + at + c.len_utf8());
                let parts = model.tokenize(&c.to_string())?;
                tokens.extend(parts.into_iter().map(|part| Token { offsets, ..part }));
            }
        }
        Ok(tokens)
    }

    /// Control tokens are honoured unless quoted, and none is added: a chat template writes its own.
    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let whole = |text: &str| {
            Ok(self.encoding(text, 0, OffsetType::None).map_err(reason)?.get_ids().to_vec())
        };
        if prompt.contains(BREAK) {
            return whole(prompt);
        }
        self.segments.get_or_init(|| SegmentCache::of(&self.inner)).encode(prompt, whole)
    }

    /// A user's text, behind whatever the tokenizer starts a text with (usually BOS, or nothing).
    pub fn encode_text(&self, text: &str) -> Result<Vec<u32>> {
        let bare = self.encoding(&self.quote(text), 0, OffsetType::None).map_err(reason)?;
        let framed = self.inner.post_process(bare, None, true).map_err(reason)?;
        let closing =
            framed.get_special_tokens_mask().iter().rev().take_while(|&&added| added == 1).count();
        Ok(framed.get_ids()[..framed.len() - closing].to_vec())
    }

    /// Two users' texts in at most `limit` tokens. The longer loses its end first.
    pub fn encode_pair(&self, first: &str, second: &str, limit: usize) -> Result<Pair> {
        let [first, second] = [(first, 0), (second, 1)]
            .map(|(text, index)| self.encoding(&self.quote(text), index, OffsetType::None));
        let (first, second) = (first.map_err(reason)?, second.map_err(reason)?);
        let separators =
            self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(true));
        let (whole, room) = (first.len() + second.len(), limit.saturating_sub(separators));
        if room < 2 {
            return Err("the limit on tokens leaves no room for the texts".into());
        }
        let settings = TruncationParams { max_length: room, ..TruncationParams::default() };
        let (mut first, mut second) =
            truncate_encodings(first, Some(second), &settings).map_err(reason)?;
        first.set_overflowing(Vec::new());
        second.iter_mut().for_each(|second| second.set_overflowing(Vec::new()));
        let joined = self.inner.post_process(first, second, true).map_err(reason)?;
        Ok(Pair {
            tokens: joined.get_ids().to_vec(),
            second_text: joined.get_type_ids().iter().position(|&index| index == 1),
            cut_tokens: whole.saturating_sub(room),
        })
    }

    /// The byte at which each token of `text` starts.
    pub fn token_starts(&self, text: &str) -> Result<Vec<usize>> {
        let encoding = self.encoding(text, 0, OffsetType::Byte).map_err(reason)?;
        Ok(encoding.get_offsets().iter().map(|offsets| offsets.0).collect())
    }

    /// The tokens of `text` when it follows `prompt`, whose tokens are `prompt_tokens`. `None`
    /// if the two merge where they meet.
    pub fn continuation(
        &self,
        prompt: &str,
        prompt_tokens: &[u32],
        text: &str,
    ) -> Result<Option<Vec<u32>>> {
        let both = self.encode(&format!("{prompt}{text}"))?;
        Ok(both.strip_prefix(prompt_tokens).map(<[u32]>::to_vec))
    }

    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, false).map_err(reason)
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    pub fn spelling_of(&self, token: u32) -> Option<String> {
        self.inner.id_to_token(token)
    }

    pub fn is_control(&self, token: u32) -> bool {
        self.controls.values().any(|&id| id == token)
    }

    /// Whether `other` means the same by every id that both have.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agrees =
            |(token, id): (String, u32)| other.spelling_of(id).is_none_or(|theirs| theirs == token);
        self.inner.get_vocab(false).into_iter().all(agrees)
    }
}
