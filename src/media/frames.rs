//! The frames of a picture or a video, one at a time.

use std::io::BufRead;
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, Rgb, RgbImage};

use super::ffmpeg::Decoder;
use super::{Media, Sampling};

/// ffmpeg shrinks wider frames to this, which is more than any model here is shown.
const WIDEST: usize = 1920;

fn unreadable(cause: ImageError) -> String {
    format!("the picture cannot be read: {cause}")
}

fn picture_decoder(path: &Path) -> Result<impl ImageDecoder, ImageError> {
    ImageReader::open(path)?.with_guessed_format()?.into_decoder()
}

pub(super) fn check_picture(path: &Path) -> Result<(), String> {
    let (width, height) = picture_decoder(path).map_err(unreadable)?.dimensions();
    super::check_size(width.into(), height.into())
}

/// As a viewer shows it: turned upright, and on white where it is transparent.
fn picture(path: &Path) -> Result<RgbImage, ImageError> {
    let mut decoder = picture_decoder(path)?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let picture = picture.into_rgba8();
    Ok(RgbImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [red, green, blue, alpha] = picture[(x, y)].0.map(u32::from);
        Rgb([red, green, blue]
            .map(|value| ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    }))
}

/// The next of the PPM pictures that ffmpeg writes one after another.
fn next_ppm(stream: &mut impl BufRead) -> Option<RgbImage> {
    let mut header = String::new();
    for _ in 0..3 {
        stream.read_line(&mut header).ok()?;
    }
    let mut sides = header.split_whitespace().skip(1).map(str::parse);
    let mut frame = RgbImage::new(sides.next()?.ok()?, sides.next()?.ok()?);
    stream.read_exact(&mut frame).ok()?;
    Some(frame)
}

enum Origin {
    Picture(Option<RgbImage>),
    Video { decoder: Decoder, given: usize },
}

pub(crate) struct Frames {
    origin: Origin,
    /// How many there should be.
    pub count: usize,
    /// Absent for a picture.
    pub seconds_apart: Option<f32>,
}

impl Frames {
    /// A video is divided into equal parts, and the frame in the middle of each is taken.
    pub fn of(media: &Media, sampling: Sampling) -> Result<Self, String> {
        let seconds = match media.seconds {
            _ if !media.has_picture => return Err("it has no picture".into()),
            Some(seconds) => seconds,
            None => {
                let origin = Origin::Picture(Some(picture(&media.path).map_err(unreadable)?));
                return Ok(Self { origin, count: 1, seconds_apart: None });
            }
        };
        let count = sampling.frames_in(seconds);
        let filter = format!(
            "fps={}:eof_action=pass,scale=w='min({WIDEST},iw*sar)':h='max(1,round(ow/dar))':flags=bicubic+bitexact",
            count as f64 / seconds
        );
        let options =
            ["-map", "0:V:0", "-vf", &filter, "-frames:v", &count.to_string(), "-pix_fmt", "rgb24"];
        let options = [&options[..], &["-c:v", "ppm", "-f", "image2pipe"]].concat();
        let decoder = Decoder::start(&media.path, &options)?;
        let seconds_apart = Some((seconds / count as f64) as f32);
        Ok(Self { origin: Origin::Video { decoder, given: 0 }, count, seconds_apart })
    }

    pub fn next(&mut self) -> Result<Option<RgbImage>, String> {
        match &mut self.origin {
            Origin::Picture(picture) => Ok(picture.take()),
            Origin::Video { decoder, given } => {
                let frame = next_ppm(&mut decoder.output);
                match frame {
                    Some(_) => *given += 1,
                    None => decoder.finish(*given as f64 / self.count as f64)?,
                }
                Ok(frame)
            }
        }
    }
}
