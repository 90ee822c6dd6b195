use std::process::Command;

use tempfile::TempDir;

use super::*;

#[test]
fn frames_are_counted_as_in_the_paper() {
    let counts = [0.5, 9.9, 80.0, 3600.0].map(|seconds| Sampling::default().frames_in(seconds));
    assert_eq!(counts, [4, 8, 80, 768]);
    assert_eq!(Sampling { fps: 1.0, max_frames: 1 }.frames_in(60.0), 1);
}

/// Eight seconds of a picture that grows brighter, with a tone.
const CLIP: &str = "-f lavfi -i color=black:64x48:10:8,geq=16+26*T:128:128 -f lavfi -i sine=d=8";

fn made(folder: &TempDir, name: &str, options: &str) -> PathBuf {
    let path = folder.path().join(name);
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args(["-loglevel", "error"]).args(options.split(' ')).arg(&path);
    assert!(ffmpeg.status().unwrap().success());
    path
}

fn frames_of(path: &Path, sampling: Sampling) -> Result<Vec<image::RgbImage>, String> {
    let mut frames = Frames::of(&Media::open(path).unwrap()?, sampling)?;
    std::iter::from_fn(|| frames.next().transpose()).collect()
}

fn samples_of(path: &Path) -> Result<usize, String> {
    let mut samples = Vec::new();
    Sound::of(&Media::open(path).unwrap()?)?.fill(&mut samples, 1 << 30)?;
    Ok(samples.len())
}

#[test]
#[ignore = "needs ffmpeg"]
fn frames_are_spread_over_the_whole_video_whatever_its_name_and_container() {
    let folder = TempDir::new().unwrap();
    for name in ["-y a;b'c.MP4", "http:clip.mkv", "clip.avi", "clip.mov"] {
        let path = made(&folder, name, CLIP);
        let frames = frames_of(&path, Sampling { fps: 0.5, max_frames: 10 }).unwrap();
        let seconds: Vec<_> =
            frames.iter().map(|frame| (f32::from(frame[(9, 9)][0]) / 30.0).round()).collect();
        assert_eq!(
            (seconds, frames[0].dimensions()),
            (vec![1.0, 3.0, 5.0, 7.0], (64, 48)),
            "{name}"
        );
        assert!(samples_of(&path).unwrap().abs_diff(8 * spectrogram::SAMPLE_RATE) < 2000);
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn sound_with_a_cover_has_no_picture() {
    let folder = TempDir::new().unwrap();
    let options = "-f lavfi -i sine=d=1 -f lavfi -i color=d=0.04 -map 0 -map 1 -c:v png -disposition:v attached_pic";
    let media = Media::open(&made(&folder, "song.flac", options)).unwrap().unwrap();
    assert!(media.has_sound && !media.has_picture);
}

#[test]
#[ignore = "needs ffmpeg"]
fn torn_files_and_playlists_are_failures() {
    let folder = TempDir::new().unwrap();
    for (name, options) in [("a.mp4", ""), ("b.mp4", " -movflags faststart"), ("c.mkv", "")] {
        let path = made(&folder, name, &format!("{CLIP}{options}"));
        let whole = std::fs::read(&path).unwrap();
        std::fs::write(&path, &whole[..whole.len() / 2]).unwrap();
        assert!(
            frames_of(&path, Sampling::default()).is_err() && samples_of(&path).is_err(),
            "{name}"
        );
    }
    made(&folder, "other.mp4", CLIP);
    let list = folder.path().join("list.mp4");
    std::fs::write(&list, "ffconcat version 1.0\nfile other.mp4\n").unwrap();
    assert!(Media::open(&list).unwrap().is_err());
}

#[test]
#[ignore = "needs ffmpeg"]
fn media_past_a_limit_are_refused_from_their_headers() {
    let folder = TempDir::new().unwrap();
    for (name, options, cause) in [
        (
            "wide.png",
            "-f lavfi -i color=black:16000x8100 -frames:v 1 -pix_fmt gray",
            "limit of 128 million",
        ),
        ("long.mkv", "-f lavfi -i color=black:16x16:1/1000:90000", "limit of 24 hours"),
    ] {
        let refusal = Media::open(&made(&folder, name, options)).unwrap().err().unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
