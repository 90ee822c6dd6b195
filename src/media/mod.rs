//! Pictures, video and sound, from local files. Pictures are decoded here, and the rest by the
//! user's ffmpeg.

mod ffmpeg;
mod frames;
mod sound;
pub(crate) mod spectrogram;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::frames::Frames;
pub(crate) use self::sound::Sound;
use crate::error::Result;
use crate::limits::PIXELS;

const PICTURES: [&str; 4] = ["png", "jpg", "jpeg", "webp"];
const RECORDINGS: [&str; 20] = [
    "mp4", "m4v", "mov", "mkv", "webm", "avi", "mpg", "mpeg", "ts", "flv", "wmv", "gif", "wav",
    "mp3", "m4a", "aac", "flac", "ogg", "oga", "opus",
];

fn has_extension(path: &Path, among: &[&str]) -> bool {
    path.extension()
        .is_some_and(|found| among.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

pub(crate) fn is_media_file(path: &Path) -> bool {
    has_extension(path, &PICTURES) || has_extension(path, &RECORDINGS)
}

fn check_size(width: u64, height: u64) -> Result<(), String> {
    match width.saturating_mul(height) {
        ..=PIXELS => Ok(()),
        _ => Err(format!(
            "it has {width} by {height} pixels, more than the limit of {} million",
            PIXELS / 1_000_000
        )),
    }
}

/// How many frames of a video are looked at.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sampling {
    pub fps: f64,
    pub max_frames: usize,
}

impl Default for Sampling {
    /// MiRAGE's settings.
    fn default() -> Self {
        Self { fps: 1.0, max_frames: 768 }
    }
}

impl Sampling {
    /// At least four, and even, as far as `max_frames` allows.
    fn frames_in(self, seconds: f64) -> usize {
        let count = ((seconds * self.fps) as usize).max(4).min(self.max_frames);
        (count - count % 2).max(1)
    }
}

/// A file whose header has been read.
#[derive(Debug, Clone)]
pub(crate) struct Media {
    pub path: PathBuf,
    pub has_picture: bool,
    pub has_sound: bool,
    /// Absent for a still picture.
    pub seconds: Option<f64>,
}

impl Media {
    /// The outer error is that ffmpeg is missing; the inner one says why this file is unreadable.
    pub fn open(path: &Path) -> Result<Result<Self, String>> {
        if !path.is_file() {
            return Ok(Err("there is no such file".into()));
        }
        if !has_extension(path, &PICTURES) {
            return ffmpeg::probe(path);
        }
        let still =
            Self { path: path.to_owned(), has_picture: true, has_sound: false, seconds: None };
        Ok(frames::check_picture(path).map(|()| still))
    }
}
