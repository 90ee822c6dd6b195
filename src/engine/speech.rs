//! Runs Whisper on one window of audio at a time, through the cache.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::pipeline::NOT_FINITE;
use super::session::{Session, lock};
use crate::cache::{Key, KeyBuilder};
use crate::error::{Error, Result};
use crate::nn::{Whisper, WhisperSpec, WhisperTokens};
use crate::ops::device::WithOps;
use crate::ops::{self, Backward, Ops, argmax, autoreleasing, describe};

/// The text of one window. The cache holds it as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Transcript {
    pub tokens: Vec<u32>,
    /// The model ended the text itself.
    pub finished: bool,
    /// The probability that nobody speaks.
    pub no_speech: f64,
    pub mean_log_prob: f64,
}

type Decode = Box<dyn Fn(&[f32]) -> ops::Result<Transcript> + Send>;

/// A Whisper model in a session. Its weights load when the cache first misses.
pub(crate) struct WhisperEngine {
    name: String,
    session: Arc<Session>,
    spec: WhisperSpec,
    special_tokens: WhisperTokens,
    identity: KeyBuilder,
    loaded: Mutex<Option<Decode>>,
}

impl WithOps for &WhisperEngine {
    type Output = ops::Result<Decode>;

    fn call<O: Backward + 'static>(self, ops: O) -> Self::Output {
        let (whisper, special_tokens, context) =
            (self.spec.load(&ops)?, self.special_tokens.clone(), self.spec.context);
        Ok(Box::new(move |spectrogram| {
            autoreleasing(|| decode_greedily(&ops, &whisper, &special_tokens, context, spectrogram))
        }))
    }
}

impl WhisperEngine {
    pub fn new(
        name: &str,
        session: Arc<Session>,
        spec: WhisperSpec,
        special_tokens: WhisperTokens,
        content: Key,
    ) -> Self {
        let (name, identity) = (name.to_owned(), session.identity(content));
        Self { name, session, spec, special_tokens, identity, loaded: Mutex::new(None) }
    }

    pub fn spec(&self) -> &WhisperSpec {
        &self.spec
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn unload(&self) {
        *lock(&self.loaded) = None;
    }

    /// `spectrogram` is made from `samples`, and only if the cache lacks them.
    pub fn transcribe_window(
        &self,
        samples: &[f32],
        spectrogram: impl FnOnce() -> ops::Result<Vec<f32>>,
    ) -> Result<Transcript> {
        let session = &self.session;
        session.cancellation.check()?;
        let key =
            self.identity.clone().words(samples.iter().map(|sample| sample.to_bits())).finish();
        let stored = session.cache.as_ref().map(|cache| cache.get(&[key])).transpose()?;
        if let Some(transcript) =
            stored.and_then(|mut found| serde_json::from_slice(&found.remove(0)?).ok())
        {
            session.work().cached += 1;
            return Ok(transcript);
        }
        let failure =
            |cause| Error::Run(format!("model {} failed: {}", self.name, describe(&cause)));
        let mut slot = lock(&self.loaded);
        let loaded = match slot.take() {
            Some(loaded) => loaded,
            None => session.devices[0].open()?.run(self).map_err(failure)?,
        };
        let transcript =
            spectrogram().and_then(|frames| slot.insert(loaded)(&frames)).map_err(failure)?;
        if let Some(cache) = &session.cache {
            cache.put([(key, serde_json::json!(transcript).to_string().into_bytes())])?;
        }
        let mut work = session.work();
        work.computed += 1;
        work.tokens += transcript.tokens.len() as u64;
        Ok(transcript)
    }
}

fn log_prob(logits: &[f32], token: u32) -> f64 {
    let most = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f64 = logits.iter().map(|logit| f64::from((logit - most).exp())).sum();
    f64::from(logits[token as usize] - most) - total.ln()
}

/// Greedy decoding, without timestamps, in the language that the model detects.
fn decode_greedily<O: Ops>(
    ops: &O,
    whisper: &Whisper<O>,
    special_tokens: &WhisperTokens,
    context: usize,
    spectrogram: &[f32],
) -> ops::Result<Transcript> {
    let mut state = whisper.encode(ops, spectrogram)?;
    let mut decode = |token| {
        let logits = whisper.decode(ops, &mut state, token)?;
        let is_finite = logits.iter().all(|logit| logit.is_finite());
        is_finite.then_some(logits).ok_or_else(|| candle_core::Error::msg(NOT_FINITE))
    };
    let mut logits = decode(special_tokens.start)?;
    let no_speech = log_prob(&logits, special_tokens.no_speech).exp();
    let language = argmax(&logits, special_tokens.languages.iter().copied());
    let prompt = [language.as_slice(), &special_tokens.task].concat();
    for &token in &prompt {
        logits = decode(token)?;
    }

    let (mut tokens, mut total, mut finished) = (Vec::new(), 0.0, false);
    while 1 + prompt.len() + tokens.len() < context {
        let first = if tokens.is_empty() { special_tokens.begin_suppress.as_slice() } else { &[] };
        for &token in special_tokens.suppress.iter().chain(first) {
            logits.get_mut(token as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY);
        }
        let token = argmax(&logits, 0..=special_tokens.end).unwrap_or(special_tokens.end);
        total += log_prob(&logits, token);
        finished = token == special_tokens.end;
        if finished {
            break;
        }
        tokens.push(token);
        logits = decode(token)?;
    }
    Ok(Transcript { mean_log_prob: total / (tokens.len() + 1) as f64, tokens, finished, no_speech })
}
