//! Runs Whisper on one window of sound at a time, through the cache.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::generate::likeliest;
use super::runner::NOT_FINITE;
use super::session::{Session, lock};
use crate::cache::{Key, KeyBuilder};
use crate::error::{Error, Result};
use crate::nn::{Prompting, Whisper, WhisperBlueprint};
use crate::ops::device::WithOps;
use crate::ops::{self, Ops, Reverse, describe};

/// What was heard in one window. The cache holds it as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dictation {
    pub tokens: Vec<u32>,
    /// The model ended the text itself.
    pub finished: bool,
    /// The probability that nobody speaks.
    pub no_speech: f64,
    pub mean_log_prob: f64,
}

type Listener = Box<dyn Fn(&[f32]) -> ops::Result<Dictation> + Send>;

/// A Whisper model in a session. Its weights load when the cache first misses.
pub(crate) struct Ear {
    name: String,
    session: Arc<Session>,
    spec: WhisperBlueprint,
    prompting: Prompting,
    identity: KeyBuilder,
    listener: Mutex<Option<Listener>>,
}

impl WithOps for &Ear {
    type Output = ops::Result<Listener>;

    fn call<O: Reverse + 'static>(self, ops: O) -> Self::Output {
        let (whisper, prompting, context) =
            (self.spec.load(&ops)?, self.prompting.clone(), self.spec.context);
        Ok(Box::new(move |spectrogram| dictate(&ops, &whisper, &prompting, context, spectrogram)))
    }
}

impl Ear {
    pub fn new(
        name: &str,
        session: Arc<Session>,
        spec: WhisperBlueprint,
        prompting: Prompting,
        content: Key,
    ) -> Self {
        let identity = session.identity(content);
        Self {
            name: name.to_owned(),
            session,
            spec,
            prompting,
            identity,
            listener: Mutex::new(None),
        }
    }

    pub fn spec(&self) -> &WhisperBlueprint {
        &self.spec
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn unload(&self) {
        *lock(&self.listener) = None;
    }

    /// `spectrogram` is made from `samples`, and only if the cache lacks them.
    pub fn listen(
        &self,
        samples: &[f32],
        spectrogram: impl FnOnce() -> ops::Result<Vec<f32>>,
    ) -> Result<Dictation> {
        let session = &self.session;
        session.cancellation.check()?;
        let key =
            self.identity.clone().words(samples.iter().map(|sample| sample.to_bits())).finish();
        let stored = session.cache.as_ref().map(|cache| cache.get(&[key])).transpose()?;
        if let Some(dictation) =
            stored.and_then(|mut found| serde_json::from_slice(&found.remove(0)?).ok())
        {
            session.work().cached += 1;
            return Ok(dictation);
        }
        let failure =
            |cause| Error::Run(format!("model {} failed: {}", self.name, describe(&cause)));
        let mut slot = lock(&self.listener);
        let listener = match slot.take() {
            Some(listener) => listener,
            None => session.devices[0].open()?.run(self).map_err(failure)?,
        };
        let dictation =
            spectrogram().and_then(|frames| slot.insert(listener)(&frames)).map_err(failure)?;
        if let Some(cache) = &session.cache {
            cache.put([(key, serde_json::json!(dictation).to_string().into_bytes())])?;
        }
        let mut work = session.work();
        work.computed += 1;
        work.tokens += dictation.tokens.len() as u64;
        Ok(dictation)
    }
}

fn log_prob(logits: &[f32], token: u32) -> f64 {
    let most = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f64 = logits.iter().map(|logit| f64::from((logit - most).exp())).sum();
    f64::from(logits[token as usize] - most) - total.ln()
}

/// Greedy decoding, without timestamps, in the language that the model hears.
fn dictate<O: Ops>(
    ops: &O,
    whisper: &Whisper<O>,
    prompting: &Prompting,
    context: usize,
    spectrogram: &[f32],
) -> ops::Result<Dictation> {
    let mut state = whisper.hear(ops, spectrogram)?;
    let mut write = |token| {
        let logits = whisper.write(ops, &mut state, token)?;
        if logits.iter().all(|logit| logit.is_finite()) {
            Ok(logits)
        } else {
            Err(candle_core::Error::msg(NOT_FINITE))
        }
    };
    let mut logits = write(prompting.start)?;
    let no_speech = log_prob(&logits, prompting.no_speech).exp();
    let language = likeliest(&logits, prompting.languages.iter().copied());
    let prompt = [language.as_slice(), &prompting.task].concat();
    for &token in &prompt {
        logits = write(token)?;
    }

    let (mut tokens, mut total, mut finished) = (Vec::new(), 0.0, false);
    while 1 + prompt.len() + tokens.len() < context {
        let first = if tokens.is_empty() { prompting.never_first.as_slice() } else { &[] };
        for &token in prompting.never.iter().chain(first) {
            logits.get_mut(token as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY);
        }
        let token = likeliest(&logits, 0..=prompting.end).unwrap_or(prompting.end);
        total += log_prob(&logits, token);
        finished = token == prompting.end;
        if finished {
            break;
        }
        tokens.push(token);
        logits = write(token)?;
    }
    Ok(Dictation { mean_log_prob: total / (tokens.len() + 1) as f64, tokens, finished, no_speech })
}
