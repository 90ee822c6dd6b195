//! The sound of a recording, a stretch at a time.

use std::io::Read;

use super::Media;
use super::ffmpeg::Decoder;
use super::spectrogram::SAMPLE_RATE;

/// Mono, at [`SAMPLE_RATE`], from -1 to 1.
pub(crate) struct Sound {
    decoder: Decoder,
    given: usize,
    seconds: Option<f64>,
}

impl Sound {
    pub fn of(media: &Media) -> Result<Self, String> {
        if !media.has_sound {
            return Err("it has no sound".into());
        }
        let options = ["-map", "0:a:0", "-ac", "1", "-ar", &SAMPLE_RATE.to_string(), "-f", "s16le"];
        let decoder = Decoder::start(&media.path, &options)?;
        Ok(Self { decoder, given: 0, seconds: media.seconds })
    }

    /// Adds to `samples` until they are `wanted` many, or the sound has ended.
    pub fn fill(&mut self, samples: &mut Vec<f32>, wanted: usize) -> Result<(), String> {
        let (mut bytes, missing) = (Vec::new(), wanted.saturating_sub(samples.len()));
        let read = (&mut self.decoder.output).take(2 * missing as u64).read_to_end(&mut bytes);
        read.map_err(|cause| format!("ffmpeg's output cannot be read: {cause}"))?;
        samples.extend(
            bytes.as_chunks().0.iter().map(|&pair| f32::from(i16::from_le_bytes(pair)) / 32_768.0),
        );
        self.given += bytes.len() / 2;
        if samples.len() == wanted {
            return Ok(());
        }
        let decoded = self.given as f64 / SAMPLE_RATE as f64;
        self.decoder.finish(self.seconds.map_or(1.0, |seconds| decoded / seconds))
    }
}
