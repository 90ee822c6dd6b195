//! A cache of tokens, so that the lines which prompts share are tokenised once. A prompt is cut into
//! segments, at boundaries where that cannot change its tokens.
//!
//! A boundary lies between an ASCII letter and the mark that ends its line. No token crosses it if
//!
//! 1. the normaliser treats its two sides apart,
//! 2. no added token holds both characters, or ends in the letter, and
//! 3. the pre-tokeniser always splits there, or else no BPE merge joins the two.
//!
//! Each is checked against the tokenizer's own settings. One that is not understood is never cut.

use std::collections::{HashMap, HashSet};
use std::sync::{PoisonError, RwLock};

use serde_json::{Value, json};
use tokenizers::{Model, ModelWrapper, NormalizedString, Normalizer, Tokenizer};

/// What may follow a boundary's letter: the line's end, or one of the others and then the line's end.
const MARKS: &[u8] = b"\n>.:?";
/// Patterns that never look behind, and in which a letter is followed within its piece only by letters,
/// combining marks and an apostrophe: those of Llama 3, Qwen2, Qwen3.5, gpt-oss and Mistral's Tekken.
pub(super) const WORD_PATTERNS: [&str; 5] = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
];
/// The cache is emptied beyond this many bytes of text. Prompts that share lines come together.
const MAX_CACHED_BYTES: usize = 4 << 20;

/// A letter, and the mark after it.
type Pair = [u8; 2];

/// A tokenizer's boundaries, and the tokens of the segments between them that it has met.
pub(super) struct SegmentCache {
    pairs: HashSet<Pair>,
    segments: RwLock<Segments>,
}

#[derive(Default)]
struct Segments {
    tokens: HashMap<Box<str>, Vec<u32>>,
    bytes: usize,
}

/// The steps of a normaliser or pre-tokeniser, whose sequences list theirs under `key`.
fn steps<'a>(settings: &'a Value, key: &str) -> Vec<&'a Value> {
    match (settings, settings[key].as_array()) {
        (Value::Null, _) => Vec::new(),
        (_, Some(inner)) => inner.iter().flat_map(|step| steps(step, key)).collect(),
        (single, None) => vec![single],
    }
}

/// Whether a step acts on each side of a boundary alone. A prefix does, since a segment is tokenised
/// behind its letter.
fn is_local(step: &Value) -> bool {
    match step["type"].as_str() {
        Some("NFC" | "Prepend" | "Digits" | "Metaspace") => true,
        Some("Replace") => step["pattern"]["String"] == " " && step["content"] == "▁",
        Some("Split") => {
            step["pattern"]["String"] == " " && step["behavior"] == "MergedWithPrevious"
        }
        _ => false,
    }
}

fn splits_words(step: &Value) -> bool {
    match step["type"].as_str() {
        Some("ByteLevel") => step["use_regex"] == true,
        Some("Split") => {
            step["behavior"] == "Isolated"
                && WORD_PATTERNS.iter().any(|&known| step["pattern"]["Regex"] == known)
        }
        _ => false,
    }
}

/// Keeps the pairs that no merge of a plain BPE model joins, and none under any other model.
fn keep_unmerged(pairs: &mut HashSet<Pair>, model: &ModelWrapper) {
    let ModelWrapper::BPE(bpe) = model else { return pairs.clear() };
    if bpe.ignore_merges
        || bpe.continuing_subword_prefix.is_some()
        || bpe.end_of_word_suffix.is_some()
    {
        return pairs.clear();
    }
    let is_token = |text: &str| bpe.token_to_id(text).is_some();
    pairs.retain(|pair| pair.iter().all(|&byte| is_token(&char::from(byte).to_string())));
    for token in bpe.get_vocab().keys() {
        for (at, pair) in token.as_bytes().windows(2).enumerate() {
            if MARKS.contains(&pair[1]) && is_token(&token[..at + 1]) && is_token(&token[at + 1..])
            {
                pairs.remove(pair);
            }
        }
    }
}

fn provable_pairs(tokenizer: &Tokenizer) -> Option<HashSet<Pair>> {
    let (normaliser, splitter) =
        (json!(tokenizer.get_normalizer()), json!(tokenizer.get_pre_tokenizer()));
    let splitter = steps(&splitter, "pretokenizers");
    // Once the words are apart, later steps see the same pieces either way.
    let splitting = splitter.iter().position(|step| splits_words(step));
    let before = &splitter[..splitting.unwrap_or(splitter.len())];
    if !steps(&normaliser, "normalizers").iter().chain(before).all(|step| is_local(step)) {
        return None;
    }

    let letters = (b'A'..=b'z').filter(u8::is_ascii_alphabetic);
    let mut pairs: HashSet<Pair> =
        letters.flat_map(|letter| MARKS.iter().map(move |&mark| [letter, mark])).collect();
    for added in tokenizer.get_added_tokens_decoder().into_values() {
        let mut spelling = NormalizedString::from(added.content);
        if let Some(normaliser) = tokenizer.get_normalizer().filter(|_| added.normalized) {
            normaliser.normalize(&mut spelling).ok()?;
        }
        let bytes = spelling.get().as_bytes();
        bytes.windows(2).for_each(|pair| _ = pairs.remove(pair));
        if let Some(&last) = bytes.last() {
            MARKS.iter().for_each(|&mark| _ = pairs.remove(&[last, mark]));
        }
    }
    if splitting.is_none() {
        keep_unmerged(&mut pairs, tokenizer.get_model());
    }
    Some(pairs)
}

impl SegmentCache {
    pub fn of(tokenizer: &Tokenizer) -> Self {
        Self { pairs: provable_pairs(tokenizer).unwrap_or_default(), segments: RwLock::default() }
    }

    /// The byte after each boundary's letter.
    fn boundaries(&self, text: &str) -> Vec<usize> {
        let is_boundary =
            |&at: &usize| at > 0 && self.pairs.contains(&text.as_bytes()[at - 1..=at]);
        text.match_indices('\n')
            .filter_map(|(end, _)| [end, end.saturating_sub(1)].into_iter().find(is_boundary))
            .collect()
    }

    /// What `encode` gives for `text`. It is called only for segments that are new.
    pub fn encode<E>(
        &self,
        text: &str,
        encode: impl Fn(&str) -> Result<Vec<u32>, E>,
    ) -> Result<Vec<u32>, E> {
        let boundaries = self.boundaries(text);
        let Some(&first) = boundaries.first() else { return encode(text) };
        let mut tokens = Vec::with_capacity(text.len() / 4);
        self.cached(&text[..first], &encode, |ids| tokens.extend(ids))?;
        for (&start, &end) in boundaries.iter().zip(boundaries[1..].iter().chain([&text.len()])) {
            // The letter goes in front, and takes whatever is added to the start of a text.
            let lead = self.cached(&text[start - 1..start], &encode, <[u32]>::len)?;
            self.cached(&text[start - 1..end], &encode, |ids| tokens.extend(&ids[lead..]))?;
        }
        Ok(tokens)
    }

    fn cached<T, E>(
        &self,
        segment: &str,
        encode: impl Fn(&str) -> Result<Vec<u32>, E>,
        read: impl FnOnce(&[u32]) -> T,
    ) -> Result<T, E> {
        if let Some(tokens) =
            self.segments.read().unwrap_or_else(PoisonError::into_inner).tokens.get(segment)
        {
            return Ok(read(tokens));
        }
        let tokens = encode(segment)?;
        let result = read(&tokens);
        let mut segments = self.segments.write().unwrap_or_else(PoisonError::into_inner);
        if segments.bytes > MAX_CACHED_BYTES {
            *segments = Segments::default();
        }
        segments.bytes += segment.len();
        segments.tokens.insert(segment.into(), tokens);
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Text is made of these, and so is each vocabulary.
    const BITS: [&str; 21] = [
        "a", "b", "A", "s", "k", "\n", "\n\n", " ", ">", "<", ".", "'", "1", "e\u{301}", "\u{338}",
        "語", "<k>", "<s", "b.\n", "A>\n", "/",
    ];

    /// A BPE tokenizer that merges `b.`, and whatever else could go wrong beside a boundary.
    fn tokenizer(normaliser: Value, splitter: Value) -> Tokenizer {
        let singles =
            "▁ĠĊ".chars().chain(BITS.concat().chars().collect::<Vec<_>>()).map(String::from);
        let merges = [
            ["b", "."],
            ["\n", "\n"],
            ["Ċ", "Ċ"],
            [">", "Ċ"],
            [".", "Ċ"],
            [">", "\n"],
            ["▁", "a"],
            ["▁", "A"],
            ["Ġ", "A"],
            ["▁", ">"],
            ["a", "b"],
            ["'", "s"],
            ["Ċ", "/"],
        ];
        let tokens: std::collections::BTreeSet<_> =
            singles.chain(merges.map(|halves| halves.concat())).chain(["?".into()]).collect();
        let vocab: HashMap<_, _> = tokens.iter().zip(0..).collect();
        let added = [("<k>", 100), ("<s", 101)].map(|(content, id)| {
            json!({"id": id, "content": content, "single_word": false, "lstrip": true, "rstrip": true, "normalized": false, "special": true})
        });
        let model = json!({"type": "BPE", "vocab": vocab, "merges": merges, "unk_token": "?", "fuse_unk": true});
        let settings = json!({"added_tokens": added, "normalizer": normaliser, "pre_tokenizer": splitter, "model": model});
        Tokenizer::from_bytes(settings.to_string()).unwrap()
    }

    /// The settings of GPT-2, SmolLM2, Llama 3, Qwen2, Qwen3.5, gpt-oss, Tekken, Gemma, Llama 2 and Mistral.
    fn families() -> Vec<Tokenizer> {
        let bytes = |regex, prefix| json!({"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": true, "use_regex": regex});
        let split = |pattern, behavior| json!({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": false});
        let both = |first, second| json!({"type": "Sequence", "pretokenizers": [first, second]});
        let words =
            |pattern| both(split(json!({"Regex": pattern}), "Isolated"), bytes(false, false));
        let spaces = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
        let prefixed = json!({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, spaces]});
        let settings = [
            (Value::Null, bytes(true, true)),
            (
                Value::Null,
                both(json!({"type": "Digits", "individual_digits": true}), bytes(true, false)),
            ),
            (Value::Null, words(WORD_PATTERNS[0])),
            (json!({"type": "NFC"}), words(WORD_PATTERNS[1])),
            (json!({"type": "NFC"}), words(WORD_PATTERNS[2])),
            (Value::Null, words(WORD_PATTERNS[3])),
            (Value::Null, words(WORD_PATTERNS[4])),
            (spaces, split(json!({"String": " "}), "MergedWithPrevious")),
            (prefixed, Value::Null),
            (
                Value::Null,
                json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}),
            ),
        ];
        settings.into_iter().map(|(normaliser, splitter)| tokenizer(normaliser, splitter)).collect()
    }

    fn whole(tokenizer: &Tokenizer, text: &str) -> tokenizers::Result<Vec<u32>> {
        Ok(tokenizer.encode(text, false)?.get_ids().to_vec())
    }

    #[test]
    fn cutting_at_boundaries_never_changes_the_tokens() {
        let config = Config {
            cases: 600,
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..Config::default()
        };
        for tokenizer in families() {
            let cache = SegmentCache::of(&tokenizer);
            assert_eq!(cache.boundaries("<A>\n<k>\na\n<s\n"), [2, 9]);
            proptest!(config.clone(), |(bits in prop::collection::vec(prop::sample::select(&BITS[..]), 0..24))| {
                let text = bits.concat();
                let cut = cache.encode(&text, |segment| whole(&tokenizer, segment)).unwrap();
                prop_assert_eq!(cut, whole(&tokenizer, &text).unwrap());
            });
        }
    }

    #[test]
    fn a_shared_line_is_tokenised_once() {
        let (tokenizer, read) = (&families()[0], Cell::new(0));
        let (cache, line) = (SegmentCache::of(tokenizer), "ab ".repeat(100) + "a.\n");
        for ending in ["a", "b", "s"] {
            let counted = |segment: &str| {
                whole(tokenizer, segment).inspect(|_| read.set(read.get() + segment.len()))
            };
            cache.encode(&format!("{line}{ending}"), counted).unwrap();
        }
        assert!(read.get() < line.len() + 20, "{}", read.get());
    }

    #[test]
    fn settings_that_are_not_understood_give_no_boundaries() {
        let pairs = json!({"type": "Split", "pattern": {"Regex": "(?s).."}, "behavior": "Isolated", "invert": false});
        for unknown in
            [tokenizer(json!({"type": "Lowercase"}), Value::Null), tokenizer(Value::Null, pairs)]
        {
            assert!(SegmentCache::of(&unknown).boundaries("a.\nA>\n").is_empty());
        }
    }
}
