//! From a GGUF file's vocabulary to the tokenizer files that it was made from.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::Result;
use super::header::Metadata;
use crate::limits::{MODEL_FILE_BYTES, read_within};
use crate::load::Tokenizer;
use crate::load::token_cache::WORD_PATTERNS;

// The values of `token_type` that matter here.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// Tokens that end a reply in the makers' generation configs. A file has room for only three ids.
const ENDS: [&str; 5] = ["<|endoftext|>", "<|end_of_text|>", "<|eom_id|>", "<|call|>", "<eos>"];

/// How byte-level BPE cuts a text into words. A file only names it.
#[derive(Clone, Copy)]
struct Splitter {
    /// `None` for GPT-2's.
    pattern: Option<&'static str>,
    single_digits: bool,
    composes: bool,
    /// Whether a word that is a token is taken whole, whatever the merges would make of it.
    whole_words: bool,
    adds_bos: bool,
}

const SPLITTERS: [(&[&str], Splitter); 9] = {
    const GPT2: Splitter = Splitter {
        pattern: None,
        single_digits: false,
        composes: false,
        whole_words: false,
        adds_bos: false,
    };
    const fn by(pattern: &'static str) -> Splitter {
        Splitter { pattern: Some(pattern), ..GPT2 }
    }
    let [llama3, qwen2, qwen3_5, gpt_oss, tekken] = WORD_PATTERNS;
    [
        (
            &["llama-bpe", "llama3", "llama-v3"],
            Splitter { whole_words: true, adds_bos: true, ..by(llama3) },
        ),
        (&["dbrx", "smaug-bpe"], by(llama3)),
        (&["qwen2", "deepseek-r1-qwen"], Splitter { composes: true, ..by(qwen2) }),
        (&["qwen35"], Splitter { composes: true, ..by(qwen3_5) }),
        (&["gpt-4o"], Splitter { whole_words: true, ..by(gpt_oss) }),
        (&["tekken", "pixtral"], Splitter { whole_words: true, adds_bos: true, ..by(tekken) }),
        (&["smollm", "refact", "starcoder"], Splitter { single_digits: true, ..GPT2 }),
        (&["command-r"], Splitter { single_digits: true, composes: true, ..GPT2 }),
        (&["gpt-2"], GPT2),
    ]
};

#[derive(Default)]
pub(in crate::load) struct Vocabulary {
    /// As tokenizer.json and tokenizer_config.json would hold them.
    pub tokenizer: Vec<u8>,
    pub config: Map<String, Value>,
    pub stop_tokens: Vec<u32>,
    /// It follows the model's name.
    pub warning: Option<String>,
}

struct Tokens<'a> {
    metadata: &'a Metadata,
    spellings: Vec<&'a str>,
    types: Vec<i32>,
    ids: HashMap<&'a str, usize>,
}

fn unsupported(what: String) -> String {
    format!("{what}. Put the model's tokenizer.json beside the file, and name the file by its path")
}

impl<'a> Tokens<'a> {
    fn read(metadata: &'a Metadata) -> Result<Self> {
        let spellings: Vec<&str> = metadata.get("tokenizer.ggml.tokens")?;
        let types: Vec<i32> = metadata.get("tokenizer.ggml.token_type")?;
        if types.len() != spellings.len() {
            return Err(format!(
                "it has {} tokens, and types for {}",
                spellings.len(),
                types.len()
            ));
        }
        let ids =
            spellings.iter().enumerate().rev().map(|(id, &spelling)| (spelling, id)).collect();
        Ok(Self { metadata, spellings, types, ids })
    }

    /// The id and spelling of the token whose key starts with `role`.
    fn named(&self, role: &str) -> Result<Option<(u32, &'a str)>> {
        let key = format!("tokenizer.ggml.{role}_token_id");
        let found = |id: u32| match self.spellings.get(id as usize) {
            Some(&spelling) => Ok((id, spelling)),
            None => {
                Err(format!("its metadata's `{key}` is {id}, of {} tokens", self.spellings.len()))
            }
        };
        // Some files write -1 for a token that they lack.
        self.metadata.optional(&key)?.filter(|&id| id != u32::MAX).map(found).transpose()
    }

    /// Whether `json` is a tokenizer that has every ordinary token of the file, under the same id.
    fn agree_with(&self, json: &[u8]) -> bool {
        Tokenizer::parse(json, &Map::new(), "").is_ok_and(|tokenizer| {
            let mut tokens = (0..).zip(&self.spellings).zip(&self.types);
            tokens.all(|((id, spelling), &kind)| {
                !matches!(kind, NORMAL | CONTROL)
                    || tokenizer.spelling_of(id).as_deref() == Some(spelling)
            })
        })
    }

    fn listed_merges(&self) -> Result<Vec<(&'a str, &'a str)>> {
        let is_token = |text: &str| self.ids.contains_key(text);
        let pair = |merge: &'a str| {
            let pair = merge.split_once(' ');
            pair.filter(|(left, right)| {
                is_token(left) && is_token(right) && is_token(&[*left, right].concat())
            })
            .ok_or_else(|| format!("its merge {merge:?} is not made of its tokens"))
        };
        self.metadata.get::<Vec<&str>>("tokenizer.ggml.merges")?.into_iter().map(pair).collect()
    }

    /// SentencePiece joins the neighbours that make the token of the highest score.
    fn scored_merges(&self) -> Result<Vec<(&'a str, &'a str)>> {
        const LONGEST_PIECE: usize = 256;
        let scores: Vec<f32> = self.metadata.get("tokenizer.ggml.scores")?;
        let pieces = self
            .spellings
            .iter()
            .zip(&self.types)
            .zip(scores)
            .filter(|((_, kind), _)| **kind == NORMAL);
        let mut pieces = Vec::from_iter(pieces.map(|((&piece, _), score)| (piece, score)));
        pieces.sort_by(|a, b| b.1.total_cmp(&a.1));
        if pieces.first().map(|piece| piece.1) == pieces.last().map(|piece| piece.1) {
            return Err(unsupported(
                "its tokens all have one score, so the order of their merges is lost".into(),
            ));
        }
        let mut merges = Vec::new();
        for (piece, _) in pieces.into_iter().filter(|(piece, _)| piece.len() <= LONGEST_PIECE) {
            let (first, splits) =
                (merges.len(), piece.char_indices().skip(1).map(|(at, _)| piece.split_at(at)));
            merges.extend(splits.filter(|(left, right)| {
                self.ids.contains_key(left) && self.ids.contains_key(right)
            }));
            merges[first..].sort_by_key(|(left, right)| (self.ids[left], self.ids[right]));
        }
        Ok(merges)
    }

    /// The parts of tokenizer.json for byte-level BPE, and whether a text starts with BOS by default.
    fn byte_level(&self) -> Result<(Value, bool)> {
        let name: &str = self.metadata.optional("tokenizer.ggml.pre")?.unwrap_or("default");
        let Some((_, splitter)) = SPLITTERS.iter().find(|(names, _)| names.contains(&name)) else {
            let known = SPLITTERS.map(|(names, _)| names).concat().join(", ");
            return Err(unsupported(format!(
                "its pre-tokenizer `{name}` is not known; known are {known}"
            )));
        };
        let bytes = json!({
            "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splitter.pattern.is_none(),
        });
        let words = splitter.pattern.map(|pattern| {
            json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
        });
        let digits =
            splitter.single_digits.then(|| json!({"type": "Digits", "individual_digits": true}));
        let steps = Vec::from_iter(words.into_iter().chain(digits).chain([bytes.clone()]));
        let composes =
            self.metadata.optional("tokenizer.ggml.normalizer.nfc")?.unwrap_or(splitter.composes);
        let parts = json!({
            "normalizer": composes.then(|| json!({"type": "NFC"})),
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "decoder": bytes,
            "model": {"type": "BPE", "ignore_merges": splitter.whole_words},
        });
        Ok((parts, splitter.adds_bos))
    }

    /// As [`byte_level`](Self::byte_level), for BPE on characters that falls back on bytes.
    fn sentence_piece(&self) -> Result<(Value, bool)> {
        let replace =
            |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let prefixes = self.metadata.optional("tokenizer.ggml.add_space_prefix")?.unwrap_or(true);
        // Without this key, the text after every control token gets a space, as in llama.cpp.
        let scheme = self
            .metadata
            .optional::<&str>("tokenizer.ggml.metaspace.prepend_scheme")?
            .filter(|_| prefixes);
        let prefix =
            (prefixes && scheme.is_none()).then(|| json!({"type": "Prepend", "prepend": "▁"}));
        let strip =
            prefixes.then(|| json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
        let decoders =
            [replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        let normalizers = Vec::from_iter(prefix.into_iter().chain([replace(" ", "▁")]));
        let parts = json!({
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer": scheme.map(|scheme| {
                json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false})
            }),
            "decoder": {"type": "Sequence", "decoders": Vec::from_iter(decoders.into_iter().chain(strip))},
            "model": {
                "type": "BPE", "byte_fallback": true, "fuse_unk": true,
                "unk_token": self.named("unknown")?.map(|(_, spelling)| spelling),
            },
        });
        Ok((parts, true))
    }

    fn tokenizer(&self) -> Result<Vec<u8>> {
        let model: &str = self.metadata.get("tokenizer.ggml.model")?;
        let ((mut parts, adds_bos), merges) = match model {
            "gpt2" => (self.byte_level()?, self.listed_merges()?),
            "gemma4" => (self.sentence_piece()?, self.listed_merges()?),
            "llama" => (self.sentence_piece()?, self.scored_merges()?),
            _ => {
                return Err(unsupported(format!(
                    "its tokenizer `{model}` is not known; known are gpt2, llama and gemma4"
                )));
            }
        };
        // The file does not say that Phi-3's control tokens swallow the white space after them.
        let is_phi3 =
            model == "llama" && self.metadata.get::<&str>("general.architecture")? == "phi3";
        let distinct = || {
            self.spellings.iter().enumerate().filter(|(id, spelling)| self.ids[*spelling] == *id)
        };
        let added = distinct().filter(|&(id, spelling)| {
            matches!(self.types[id], UNKNOWN | CONTROL | USER_DEFINED) && !spelling.is_empty()
        });
        parts["added_tokens"] = Value::from_iter(added.map(|(id, spelling)| {
            json!({
                "id": id, "content": spelling, "special": self.types[id] != USER_DEFINED, "normalized": false,
                "single_word": false, "lstrip": false,
                "rstrip": is_phi3 && !["<unk>", "<s>", "<|endoftext|>"].contains(spelling),
            })
        }));
        let adds_bos = self.metadata.optional("tokenizer.ggml.add_bos_token")?.unwrap_or(adds_bos);
        if let Some((id, spelling)) = self.named("bos")?.filter(|_| adds_bos) {
            let bos = json!({"SpecialToken": {"id": "bos", "type_id": 0}});
            let [first, second] = [("A", 0), ("B", 1)]
                .map(|(id, kind)| json!({"Sequence": {"id": id, "type_id": kind}}));
            parts["post_processor"] = json!({
                "type": "TemplateProcessing", "single": [bos, first], "pair": [bos, first, bos, second],
                "special_tokens": {"bos": {"id": "bos", "ids": [id], "tokens": [spelling]}},
            });
        }
        parts["model"]["vocab"] =
            Map::from_iter(distinct().map(|(id, &spelling)| (spelling.into(), id.into()))).into();
        parts["model"]["merges"] = json!(merges);
        Ok(parts.to_string().into_bytes())
    }
}

impl Vocabulary {
    /// A tokenizer.json `beside` the file says more than the file can, and is taken if it is this
    /// model's.
    pub(super) fn read(metadata: &Metadata, beside: Option<&Path>) -> Result<Self> {
        let tokens = Tokens::read(metadata)?;
        let mut config = Map::new();
        for (role, key) in [
            ("bos", "bos_token"),
            ("eos", "eos_token"),
            ("unknown", "unk_token"),
            ("padding", "pad_token"),
        ] {
            config.extend(tokens.named(role)?.map(|(_, spelling)| (key.into(), spelling.into())));
        }
        let template = metadata.optional::<&str>("tokenizer.chat_template")?;
        config.extend(template.map(|template| ("chat_template".into(), template.into())));
        let ends = ENDS
            .iter()
            .filter_map(|end| tokens.ids.get(end))
            .filter(|&&id| tokens.types[id] == CONTROL);
        let mut stop_tokens = Vec::from_iter(ends.map(|&id| id as u32));
        for role in ["eos", "eot", "eom"] {
            stop_tokens.extend(tokens.named(role)?.map(|(id, _)| id));
        }

        let beside = beside.and_then(|path| read_within(path, MODEL_FILE_BYTES).ok());
        let (tokenizer, is_passed_over) = match beside {
            Some(json) if tokens.agree_with(&json) => (json, false),
            other => (tokens.tokenizer()?, other.is_some()),
        };
        let warning =
            "has another vocabulary than the tokenizer.json beside it, so the file's own is used.";
        Ok(Self { tokenizer, config, stop_tokens, warning: is_passed_over.then(|| warning.into()) })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Gguf;
    use super::*;

    fn tokenizer_of(metadata: &Metadata) -> Result<Tokenizer> {
        let Vocabulary { tokenizer, config, .. } = Vocabulary::read(metadata, None)?;
        Tokenizer::parse(&tokenizer, &config, "")
    }

    #[test]
    fn sentence_piece_merges_by_score_and_falls_back_on_bytes() {
        let mut keys = json!({
            "general.architecture": "llama", "tokenizer.ggml.model": "llama", "tokenizer.ggml.bos_token_id": 0,
            "tokenizer.ggml.tokens": ["<s>", "<0x21>", "▁", "a", "b", "c", "ab", "bc", "▁a"],
            "tokenizer.ggml.token_type": [3, 6, 1, 1, 1, 1, 1, 1, 1],
            "tokenizer.ggml.scores": [0, 0, -9, -9, -9, -9, -2, -1, -3],
        });
        let with = |keys: &Value| tokenizer_of(&Metadata(keys.as_object().unwrap().clone()));
        let tokenizer = with(&keys).unwrap();
        assert_eq!(tokenizer.encode_text("abc ab!").unwrap(), [0, 8, 7, 2, 6, 1]);
        assert_eq!(tokenizer.decode(&[8, 7, 2, 6, 1]).unwrap(), "abc ab!");
        assert_eq!(tokenizer.encode("<s>a").unwrap(), [0, 8]);
        keys["tokenizer.ggml.metaspace.prepend_scheme"] = "first".into();
        assert_eq!(with(&keys).unwrap().encode("a<s>a").unwrap(), [8, 0, 3]);
        keys["tokenizer.ggml.scores"] = json!(vec![-1000; 9]);
        assert!(with(&keys).err().unwrap().contains("all have one score"));
    }

    /// llama.cpp ships real vocabularies, each with texts and their ids.
    #[test]
    #[ignore = "needs llama.cpp's source in $DIKAST_LLAMA_CPP"]
    fn real_vocabularies_give_the_recorded_ids() {
        let folder = Path::new(&std::env::var("DIKAST_LLAMA_CPP").unwrap()).join("models");
        let names =
            "llama-bpe llama-spm phi-3 qwen2 qwen35 gemma-4 command-r gpt-2 refact starcoder";
        for name in names.split(' ') {
            let path = |end: &str| folder.join(format!("ggml-vocab-{name}.gguf{end}"));
            let mut metadata = Gguf::open(&path("")).unwrap().0.metadata;
            if name == "qwen35" {
                // This sample tests combining marks, which its maker's tokenizer would compose first.
                metadata.0.insert("tokenizer.ggml.normalizer.nfc".into(), false.into());
            }
            let tokenizer = tokenizer_of(&metadata).unwrap();
            let [texts, ids] =
                [".inp", ".out"].map(|end| std::fs::read_to_string(path(end)).unwrap());
            let cases =
                Vec::from_iter(texts.split_terminator("\n__ggml_vocab_test__\n").zip(ids.lines()));
            assert!(cases.len() > 40, "{name}");
            for (text, ids) in cases {
                let ids =
                    Vec::from_iter(ids.split_whitespace().map(|id| id.parse::<u32>().unwrap()));
                assert_eq!(tokenizer.encode(text).unwrap(), ids, "{name}: {text:?}");
                assert_eq!(tokenizer.decode(&ids).unwrap(), text, "{name}");
            }
        }
    }
}
