//! Runs ffprobe and ffmpeg, with no shell, on one local file and nothing that it may name.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::Deserialize;

use super::Media;
use crate::error::{Error, Result};
use crate::limits::RECORDING_HOURS;

/// Containers that hold their own data. Playlists, which lead to other files, are not among them.
const FORMATS: &str = "mov,matroska,avi,mpeg,mpegts,flv,asf,gif,wav,mp3,aac,flac,ogg";

fn command(program: &str, path: &Path) -> Command {
    // The prefix keeps a name such as `-y` or `http:x` a file's name.
    let mut input = OsString::from("file:");
    input.push(path);
    let mut command = Command::new(program);
    command.args(["-loglevel", "error"]);
    command.args(["-protocol_whitelist", "file", "-format_whitelist", FORMATS]);
    command.arg("-i").arg(input).stdin(Stdio::null());
    command
}

/// ffmpeg's last complaint, without the addresses and paths that would make like faults unlike.
fn complaint(log: impl BufRead) -> Option<String> {
    let line = log.split(b'\n').map_while(Result::ok).filter(|line| !line.is_empty()).last()?;
    let line = String::from_utf8_lossy(&line);
    let cause = line.rsplit_once("] ").map_or(&*line, |(_, cause)| cause).rsplit(": ").next()?;
    Some(format!("ffmpeg cannot read it: {}", cause.trim()))
}

#[derive(Deserialize)]
struct Probe {
    streams: Vec<Stream>,
    format: Timed,
}

#[derive(Deserialize)]
struct Stream {
    #[serde(default)]
    codec_type: String,
    #[serde(default)]
    disposition: serde_json::Value,
    #[serde(default)]
    width: u64,
    #[serde(default)]
    height: u64,
    #[serde(flatten)]
    timed: Timed,
}

#[derive(Deserialize)]
struct Timed {
    duration: Option<String>,
}

impl Timed {
    fn seconds(&self) -> Option<f64> {
        let seconds: f64 = self.duration.as_ref()?.parse().ok()?;
        (seconds > 0.0 && seconds.is_finite()).then_some(seconds)
    }
}

pub(super) fn probe(path: &Path) -> Result<Result<Media, String>> {
    let output =
        command("ffprobe", path).args(["-show_streams", "-show_format", "-of", "json"]).output();
    let output = output.map_err(|cause| {
        Error::Usage(format!(
            "{} needs ffmpeg, and its ffprobe cannot be run ({cause}); install ffmpeg and put it on PATH",
            path.display()
        ))
    })?;
    let Ok(Probe { streams, format }) = serde_json::from_slice(&output.stdout) else {
        return Ok(Err(
            complaint(output.stderr.as_slice()).unwrap_or("ffmpeg cannot read it".into())
        ));
    };
    // An album's cover is listed as video.
    let video = streams
        .iter()
        .find(|stream| stream.codec_type == "video" && stream.disposition["attached_pic"] != 1);
    let has_sound = streams.iter().any(|stream| stream.codec_type == "audio");
    let seconds = video.and_then(|stream| stream.timed.seconds()).or(format.seconds());
    Ok(match (video, seconds) {
        (None, _) if !has_sound => Err("it has neither video nor sound".into()),
        (Some(_), None) => {
            Err("its length is not recorded; copy it with `ffmpeg -i IN -c copy OUT`".into())
        }
        (_, Some(seconds)) if seconds > RECORDING_HOURS * 3600.0 => {
            Err(format!("it is longer than the limit of {RECORDING_HOURS} hours"))
        }
        _ => video.map_or(Ok(()), |stream| super::check_size(stream.width, stream.height)).map(
            |()| Media { path: path.to_owned(), has_picture: video.is_some(), has_sound, seconds },
        ),
    })
}

/// A running ffmpeg. Dropping this stops it.
pub(super) struct Decoder {
    process: Child,
    pub output: BufReader<ChildStdout>,
    /// A file, since a pipe that nobody reads would fill and stall the decoder.
    log: File,
}

impl Decoder {
    pub fn start(path: &Path, output_options: &[&str]) -> Result<Self, String> {
        let start = || {
            let log = tempfile::tempfile()?;
            let mut command = command("ffmpeg", path);
            command.args(output_options).arg("pipe:1");
            let mut process = command.stdout(Stdio::piped()).stderr(log.try_clone()?).spawn()?;
            let output = process.stdout.take().ok_or(std::io::ErrorKind::BrokenPipe)?;
            Ok(Self { process, output: BufReader::new(output), log })
        };
        start().map_err(|cause: std::io::Error| format!("ffmpeg cannot be run: {cause}"))
    }

    /// Call it when the output has ended, with the share that came of what the header promised.
    /// ffmpeg reports success on a torn file, and complains of harmless flaws in a whole one, so
    /// a failure is a complaint together with a shortfall.
    pub fn finish(&mut self, share: f64) -> Result<(), String> {
        const NEARLY_ALL: f64 = 0.95;
        let succeeded = self.process.wait().is_ok_and(|status| status.success());
        let complaint = self.log.rewind().ok().and_then(|()| complaint(BufReader::new(&self.log)));
        match complaint {
            Some(complaint) if !succeeded => Err(complaint),
            Some(_) if share < NEARLY_ALL => Err("it is damaged or cut short".into()),
            None if !succeeded || share == 0.0 => Err("ffmpeg could decode none of it".into()),
            _ => Ok(()),
        }
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        // Either fails only if the process has already ended.
        let _ = (self.process.kill(), self.process.wait());
    }
}
