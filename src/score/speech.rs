//! Transcripts of speech.

use std::sync::Arc;

use candle_transformers::models::whisper::{LOGPROB_THRESHOLD, NO_SPEECH_THRESHOLD};

use crate::engine::{Session, Transcript, WhisperEngine};
use crate::error::Result;
use crate::load::{ModelInfo, OpenedWhisper, Tokenizer};
use crate::media::spectrogram::{HOP_LENGTH, log_mel, pause_before_end};
use crate::media::{Media, Sound};
use crate::outcome::Outcome;

/// A window whose loudest sample is under -60 dB is skipped.
const SILENT_BELOW: f32 = 1e-3;

pub(crate) struct Transcriber {
    engine: WhisperEngine,
    tokenizer: Tokenizer,
    info: ModelInfo,
}

impl Transcriber {
    pub(super) fn new(opened: OpenedWhisper, session: Arc<Session>) -> Self {
        let OpenedWhisper { info, spec, tokenizer, special_tokens, content } = opened;
        Self {
            engine: WhisperEngine::new(&info.name, session, spec, special_tokens, content),
            tokenizer,
            info,
        }
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// Frees the weights. They load again if they are needed.
    pub fn unload(&self) {
        self.engine.unload();
    }

    /// All that is said in `media`, which may be nothing. A window in which the model repeats
    /// itself up to its limit is left out, and its tokens count as cut.
    pub fn transcribe(&self, media: &Media) -> Result<Outcome<String>> {
        let mut sound = match Sound::of(media) {
            Ok(sound) => sound,
            Err(reason) => return Ok(Outcome::Unscored(reason)),
        };
        let window = self.engine.spec().frames * HOP_LENGTH;
        let (mut samples, mut texts, mut cut_tokens) = (Vec::new(), Vec::new(), 0);
        loop {
            if let Err(reason) = sound.fill(&mut samples, window + 1) {
                return Ok(Outcome::Unscored(reason));
            }
            if samples.is_empty() {
                break;
            }
            let end = if samples.len() > window {
                pause_before_end(&samples[..window])
            } else {
                samples.len()
            };
            let chunk: Vec<f32> = samples.drain(..end).collect();
            if chunk.iter().all(|sample| sample.abs() < SILENT_BELOW) {
                continue;
            }
            let transcript = self.transcribe_window(&chunk)?;
            // Whisper invents words for silence and noise. Its makers' rule: a window has no speech
            // if the model thinks so, and is also unsure of what it wrote.
            if transcript.no_speech > NO_SPEECH_THRESHOLD
                && transcript.mean_log_prob < LOGPROB_THRESHOLD
            {
                continue;
            }
            match transcript.finished {
                true => texts.push(self.tokenizer.decode(&transcript.tokens)),
                false => cut_tokens += transcript.tokens.len(),
            }
        }
        if cut_tokens > 0 {
            let (name, path) = (&self.info.name, media.path.display());
            self.engine.session().warn(format!(
                "{name} kept repeating itself in a part of {path}, which is missing from the transcript"
            ));
        }
        Ok(match texts.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(texts) if texts.is_empty() && cut_tokens > 0 => {
                Outcome::Unscored("the speech could not be transcribed".into())
            }
            Ok(texts) => Outcome::Scored {
                value: texts.iter().map(|text| text.trim()).collect::<Vec<_>>().join(" "),
                cut_tokens,
            },
            Err(reason) => Outcome::Unscored(reason),
        })
    }

    pub(super) fn transcribe_window(&self, samples: &[f32]) -> Result<Transcript> {
        let spec = self.engine.spec();
        self.engine.transcribe_window(samples, || log_mel(samples, spec.frames, spec.mel_bands))
    }
}
