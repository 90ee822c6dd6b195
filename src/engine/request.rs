//! What the engine is asked, and what it answers. Every scorer reduces to these.

use std::sync::Arc;

use half::f16;

use crate::cache::{Key, KeyBuilder};
use crate::nn::VisionInput;

/// Tokens, and what to read from the model's pass over them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Request {
    pub tokens: Vec<u32>,
    /// Where the second text of a pair begins, for models that have token types.
    pub second_text: Option<usize>,
    pub vision_input: Option<HashedVisionInput>,
    pub readout: Readout,
}

/// Frames that several prompts share, with their hash. The prompts must be alike up to the last
/// image token.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct HashedVisionInput {
    pub(super) input: Arc<VisionInput>,
    pub(super) key: Key,
}

impl HashedVisionInput {
    /// Stored caches depend on these fields and their order.
    pub fn new(input: VisionInput) -> Self {
        let VisionInput { frames, size, scaling, seconds_per_frame, token, .. } = &input;
        let numbers = scaling.mean.iter().chain(&scaling.deviation).chain([seconds_per_frame]);
        let key = KeyBuilder::default()
            .words([size[0] as u32, size[1] as u32, *token])
            .words(numbers.map(|number| number.to_bits()));
        Self { key: frames.iter().fold(key, KeyBuilder::bytes).finish(), input: Arc::new(input) }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Readout {
    /// The scoring head's outputs, from the states at these positions.
    Head(Vec<usize>),
    /// The final states at these positions, one after another.
    States(Vec<usize>),
    /// The sum of the final states at all positions.
    Sum,
    /// The logits of these tokens, as the next one, and the probability that they hold together.
    Logits(Vec<u32>),
    /// The log-probability of each token from this position on, which must be at least 1.
    LogProbs(usize),
    /// New tokens, with the stop token if one was reached.
    Generate(Generation),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Generation {
    pub max_new_tokens: usize,
    pub stop_tokens: Vec<u32>,
    /// 0 takes the likeliest token.
    pub temperature: f32,
    pub seed: u64,
    /// Draws from only this many of the likeliest tokens.
    pub top_k: Option<usize>,
    /// Draws from only the likeliest tokens that together hold this share.
    pub top_p: Option<f32>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Reply {
    Numbers(Vec<f32>),
    /// The share of the probability is unknown where release 0.1.0 stored the reply.
    Logits {
        logits: Vec<f32>,
        share: Option<f16>,
    },
    Tokens(Vec<u32>),
}

/// A reply, or why this request alone has none.
pub(crate) type ReplyResult = Result<Reply, String>;

impl Request {
    pub fn new(tokens: Vec<u32>, readout: Readout) -> Self {
        Self { tokens, second_text: None, vision_input: None, readout }
    }

    /// The positions whose final states the readout needs.
    pub(super) fn read_positions(&self) -> Vec<usize> {
        match &self.readout {
            Readout::Head(positions) | Readout::States(positions) => positions.clone(),
            Readout::Sum => (0..self.tokens.len()).collect(),
            Readout::Logits(_) | Readout::Generate(_) => vec![self.tokens.len() - 1],
            Readout::LogProbs(first) => (first - 1..self.tokens.len() - 1).collect(),
        }
    }

    pub(super) fn generation(&self) -> Option<&Generation> {
        match &self.readout {
            Readout::Generate(generation) => Some(generation),
            _ => None,
        }
    }

    pub(super) fn max_new_tokens(&self) -> usize {
        self.generation().map_or(0, |generation| generation.max_new_tokens)
    }

    /// Stored caches depend on these fields and their order.
    pub fn key(&self, model: &KeyBuilder) -> Key {
        let key = model
            .clone()
            .words(self.tokens.iter().copied())
            .words(self.second_text.map(|at| at as u32));
        let key = self
            .vision_input
            .iter()
            .fold(key, |key, vision_input| key.bytes(vision_input.key.as_bytes()));
        let positions =
            |positions: &[usize]| positions.iter().map(|&at| at as u32).collect::<Vec<_>>();
        match &self.readout {
            Readout::Head(at) => key.bytes("head").words(positions(at)),
            Readout::States(at) => key.bytes("states").words(positions(at)),
            Readout::Sum => key.bytes("sum"),
            Readout::Logits(tokens) => key.bytes("logits").words(tokens.iter().copied()),
            Readout::LogProbs(first) => key.bytes("log-probs").words([*first as u32]),
            Readout::Generate(settings) => {
                let key = key
                    .bytes("generate")
                    .words([settings.max_new_tokens as u32, settings.temperature.to_bits()])
                    .words(settings.stop_tokens.iter().copied())
                    .bytes(settings.seed.to_le_bytes());
                let top_k = settings.top_k.map(|count| ("top-k", count as u32));
                let top_p = settings.top_p.map(|share| ("top-p", share.to_bits()));
                (top_k.into_iter().chain(top_p))
                    .fold(key, |key, (name, value)| key.bytes(name).words([value]))
            }
        }
        .finish()
    }
}

impl Reply {
    /// After the logits of some tokens, `numbers` has the log-probability of the first of them.
    pub(super) fn of_numbers(request: &Request, mut numbers: Vec<f32>) -> Self {
        let Readout::Logits(_) = request.readout else { return Self::Numbers(numbers) };
        let share = numbers.pop().map(|first| {
            let each = numbers.iter().map(|logit| (logit - numbers[0] + first).exp());
            f16::from_f32(each.sum::<f32>().min(1.0))
        });
        Self::Logits { logits: numbers, share }
    }

    pub fn numbers(&self) -> &[f32] {
        match self {
            Self::Numbers(numbers) | Self::Logits { logits: numbers, .. } => numbers,
            Self::Tokens(_) => &[],
        }
    }

    pub fn tokens(&self) -> &[u32] {
        if let Self::Tokens(tokens) = self { tokens } else { &[] }
    }

    fn share(&self) -> Option<f16> {
        if let Self::Logits { share, .. } = self { *share } else { None }
    }

    /// The probability that the tokens whose logits these are hold together.
    pub fn label_share(&self) -> Option<f64> {
        self.share().map(f16::to_f64)
    }

    /// Little-endian 32-bit words, as the cache holds them. A share follows as half a word, which
    /// release 0.1.0 skips, so the two releases can use one cache.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let numbers = self.numbers().iter().map(|number| number.to_bits());
        let words = numbers.chain(self.tokens().iter().copied()).flat_map(u32::to_le_bytes);
        words.chain(self.share().into_iter().flat_map(f16::to_le_bytes)).collect()
    }

    pub(super) fn from_bytes(bytes: &[u8], request: &Request) -> Self {
        let (words, rest) = bytes.as_chunks();
        let words = words.iter().map(|&word| u32::from_le_bytes(word));
        match request.readout {
            Readout::Generate(_) => Self::Tokens(words.collect()),
            Readout::Logits(_) => Self::Logits {
                logits: words.map(f32::from_bits).collect(),
                share: rest.try_into().ok().map(f16::from_le_bytes),
            },
            _ => Self::Numbers(words.map(f32::from_bits).collect()),
        }
    }
}
