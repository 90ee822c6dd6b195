//! Questions about pictures and video, for a vision-language model.
//!
//! The frames come first in every prompt, so all the questions about them share one pass through
//! the vision tower. A video that is too long for one prompt is read a window at a time.

use image::RgbImage;
use image::imageops::{FilterType, resize};
use serde_json::json;

use super::model::{Item, Job, Model};
use super::prompt::Form;
use crate::engine::{Generation, Readout, Reply, Request, Shown};
use crate::error::Result;
use crate::media::{Frames, Media, Sampling};
use crate::nn::{PixelScaling, Sight, Vision, VisionKind};
use crate::outcome::Outcome;

const VERIFY: Form = Form {
    built_in: include_str!("../../models/prompts/verify-frames.jinja"),
    required: &["claim"],
    optional: &["subject"],
};
const DESCRIBE: Form = Form {
    built_in: include_str!("../../models/prompts/describe-frames.jinja"),
    required: &[],
    optional: &["subject"],
};
const DESCRIPTION_TOKENS: usize = 256;
/// Tokens of the context that are kept for the question and the reply.
const ROOM_FOR_TEXT: usize = 512;
/// SmolVLM learnt from a few pictures at a time, far fewer than its context holds.
const IDEFICS_WINDOW: usize = 8;

/// Resized frames that are read together.
pub(super) struct Window {
    pub frames: Vec<Vec<u8>>,
    pub size: [usize; 2],
    /// Absent for a picture.
    pub seconds_per_frame: Option<f32>,
}

/// A window, ready to stand at the start of prompts.
pub(super) struct Scene<'a> {
    model: &'a Model,
    /// The chat template's parts, the token that each gives, and the text that replaces it.
    parts: Vec<&'static str>,
    marker: String,
    framed: String,
    token: u32,
    cells_per_part: usize,
    shown: Option<Shown>,
}

impl<'a> Scene<'a> {
    pub fn new(model: &'a Model, window: Window) -> Item<Self> {
        let (vision, scaling) = model.eyes().map_err(|cause| cause.to_string())?;
        let Window { frames, size, seconds_per_frame } = window;
        let cells: usize = vision.grid(size).iter().product();
        let (parts, token, cells_per_part) =
            match vision.video_token.filter(|_| seconds_per_frame.is_some()) {
                Some(token) => {
                    (vec!["video"], token, cells * frames.len().div_ceil(vision.frames_per_step))
                }
                None => (vec!["image"; frames.len()], vision.image_token, cells),
            };
        let marker =
            model.tokenizer().spelling_of(token).ok_or("the tokenizer has no token for frames")?;
        let framed = match vision.kind {
            VisionKind::Idefics3 { .. } => {
                format!("<fake_token_around_image><global-img>{marker}<fake_token_around_image>")
            }
            VisionKind::Qwen { .. } => marker.clone(),
        };
        let mut scene = Self { model, parts, marker, framed, token, cells_per_part, shown: None };
        let sample = scene.tokens("question")?;
        let ends = [
            sample.iter().position(|&own| own == token),
            sample.iter().rposition(|&own| own == token),
        ];
        let positions = ends[0].unwrap_or(0)..ends[1].map_or(0, |last| last + 1);
        let seconds_per_frame = seconds_per_frame.unwrap_or(0.0);
        scene.shown =
            Some(Shown::new(Sight { frames, size, scaling, seconds_per_frame, token, positions }));
        Ok(scene)
    }

    fn tokens(&self, question: &str) -> Item<Vec<u32>> {
        let chat = self.model.chat().map_err(|cause| cause.to_string())?;
        let prompt =
            chat.render_showing(&self.parts, question)?.replace(&self.marker, &self.framed);
        let tokens = self.model.tokenizer().encode(&prompt)?;
        if tokens.iter().filter(|&&token| token == self.token).count() != self.parts.len() {
            return Err("the chat template has no place for the frames".into());
        }
        let repeats = |token: u32| {
            std::iter::repeat_n(token, if token == self.token { self.cells_per_part } else { 1 })
        };
        Ok(tokens.into_iter().flat_map(repeats).collect())
    }

    /// Users' text in `question` must have been quoted.
    pub fn request(&self, question: &str, readout: Readout) -> Item<Request> {
        let (tokens, reply) = (
            self.tokens(question)?,
            if let Readout::Generate(own) = &readout { own.max_new_tokens } else { 0 },
        );
        if tokens.len() + reply > self.model.info().context {
            return Err("the frames and the text do not fit within the limit on tokens".into());
        }
        Ok(Request { shown: self.shown.clone(), ..Request::new(tokens, readout) })
    }
}

/// With the filter that the model's own processor uses.
pub(super) fn resized(vision: &Vision, frame: &RgbImage, [width, height]: [usize; 2]) -> Vec<u8> {
    let filter = match vision.kind {
        VisionKind::Idefics3 { .. } => FilterType::Lanczos3,
        VisionKind::Qwen { .. } => FilterType::CatmullRom,
    };
    resize(frame, width as u32, height as u32, filter).into_raw()
}

fn subject(frames: &Frames) -> &'static str {
    if frames.seconds_apart.is_some() { "video" } else { "image" }
}

impl Model {
    pub fn has_vision(&self) -> bool {
        self.pixels.is_some()
    }

    pub(super) fn eyes(&self) -> Result<(&Vision, PixelScaling)> {
        let vision = self.engine.spec().architecture.vision.as_ref();
        vision
            .zip(self.pixels)
            .ok_or_else(|| self.refuse("frames need a vision-language model, and this is not one"))
    }

    /// For each claim, the probability of "yes" in the window that supports it best.
    pub fn verify_frames(
        &self,
        media: &Media,
        sampling: Sampling,
        claims: &[&str],
    ) -> Result<Vec<Outcome<f64>>> {
        let (question, labels) = (self.question_about_claim()?, self.yes_and_no()?);
        let read = |reply: &Reply| {
            let [yes, _, capital_yes, _] = labels.probabilities(reply.numbers());
            yes + capital_yes
        };
        let replies = self.ask_about(
            media,
            sampling,
            claims,
            &question,
            &Readout::Logits(labels.tokens.clone()),
        )?;
        let best = |replies: Item<Vec<Reply>>| Ok(replies?.iter().map(read).fold(0.0, f64::max));
        Ok(replies.into_iter().map(best).map(whole).collect())
    }

    fn question_about_claim(&self) -> Result<impl Fn(&str, &str) -> Item<String> + Sync> {
        let filler = VERIFY.compile(None)?;
        Ok(move |claim: &str, subject: &str| {
            filler.fill(&json!({"claim": self.tokenizer().quote(claim.trim()), "subject": subject}))
        })
    }

    /// The requests of [`verify_frames`](Self::verify_frames), on a single window. A label does not
    /// say which window bears it out, so a longer video's frames are spread more thinly.
    pub(super) fn requests_on_one_window(
        &self,
        media: &Media,
        sampling: Sampling,
        claims: &[&str],
        readout: &Readout,
    ) -> Result<Vec<Item<Request>>> {
        let ((vision, _), question) = (self.eyes()?, self.question_about_claim()?);
        let scene = |mut sampling: Sampling| loop {
            let mut frames = Frames::of(media, sampling)?;
            let window = self.next_window(vision, &mut frames)?.ok_or("it has no frames")?;
            if window.frames.len() >= frames.count.min(sampling.max_frames)
                || frames.next()?.is_none()
            {
                return Item::Ok((Scene::new(self, window)?, subject(&frames)));
            }
            sampling.max_frames = window.frames.len();
        };
        let scene = scene(sampling);
        let request = |claim: &&str| {
            let (scene, subject) = scene.as_ref().map_err(String::clone)?;
            scene.request(&question(claim, subject)?, readout.clone())
        };
        Ok(claims.iter().map(request).collect())
    }

    /// What the model says that it sees, one window after another.
    pub fn describe(&self, media: &Media, sampling: Sampling) -> Result<Outcome<String>> {
        let (filler, stop_tokens) = (DESCRIBE.compile(None)?, &self.text.stop_tokens);
        let generation = Generation {
            max_new_tokens: DESCRIPTION_TOKENS,
            stop_tokens: stop_tokens.clone(),
            temperature: 0.0,
            seed: 0,
        };
        let question = |_: &str, subject: &str| filler.fill(&json!({"subject": subject}));
        let replies = self
            .ask_about(media, sampling, &[""], &question, &Readout::Generate(generation))?
            .remove(0);
        let text = |reply: &Reply| {
            let words: Vec<u32> = reply
                .tokens()
                .iter()
                .copied()
                .filter(|token| !stop_tokens.contains(token))
                .collect();
            Ok(self.tokenizer().decode(&words)?.trim().to_owned())
        };
        Ok(whole(replies.and_then(|replies| {
            Ok(replies.iter().map(text).collect::<Item<Vec<_>>>()?.join("\n"))
        })))
    }

    /// For each of `texts`, a reply from every window. A fault in any window spoils them all.
    fn ask_about(
        &self,
        media: &Media,
        sampling: Sampling,
        texts: &[&str],
        question: &(dyn Fn(&str, &str) -> Item<String> + Sync),
        readout: &Readout,
    ) -> Result<Vec<Item<Vec<Reply>>>> {
        let (vision, _) = self.eyes()?;
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        let failed = |reason: String| Ok(vec![Err(reason); texts.len()]);
        let mut frames = match Frames::of(media, sampling) {
            Ok(frames) => frames,
            Err(reason) => return failed(reason),
        };
        let (subject, task) = (subject(&frames), format!("looking at {}", media.path.display()));
        let mut all: Vec<Item<Vec<Reply>>> = vec![Ok(Vec::new()); texts.len()];
        loop {
            let scene = self
                .next_window(vision, &mut frames)
                .and_then(|window| window.map(|own| Scene::new(self, own)).transpose());
            let scene = match scene {
                Ok(Some(scene)) => scene,
                Ok(None) => return Ok(all),
                Err(reason) => return failed(reason),
            };
            let prepare = |text: &&str| {
                Ok(Job::single(scene.request(&question(text, subject)?, readout.clone())?, 0))
            };
            let outcomes =
                self.score(&task, texts, prepare, |(), replies| Ok(replies[0].clone()))?;
            for (replies, outcome) in all.iter_mut().zip(outcomes) {
                match outcome {
                    Outcome::Scored { value, .. } => {
                        replies.iter_mut().for_each(|replies| replies.push(value.clone()))
                    }
                    Outcome::Unscored(reason) => *replies = Err(reason),
                }
            }
        }
    }

    /// As many of the coming frames as one prompt takes.
    fn next_window(&self, vision: &Vision, frames: &mut Frames) -> Item<Option<Window>> {
        let Some(first) = frames.next()? else { return Ok(None) };
        let size = vision
            .frame_size([first.width(), first.height()].map(|side| side as usize), frames.count);
        // Each frame of SmolVLM's also has three markers round it.
        let tokens_per_step = vision.grid(size).iter().product::<usize>()
            + 3 * usize::from(vision.video_token.is_none());
        let fitting = (self.info().context.saturating_sub(ROOM_FOR_TEXT) / tokens_per_step).max(1);
        let steps =
            if vision.video_token.is_some() { fitting } else { fitting.min(IDEFICS_WINDOW) };
        let mut window = Window {
            frames: vec![resized(vision, &first, size)],
            size,
            seconds_per_frame: frames.seconds_apart,
        };
        while window.frames.len() < steps * vision.frames_per_step {
            let Some(frame) = frames.next()? else { break };
            window.frames.push(resized(vision, &frame, size));
        }
        Ok(Some(window))
    }
}

fn whole<T>(item: Item<T>) -> Outcome<T> {
    item.map_or_else(Outcome::Unscored, |value| Outcome::Scored { value, cut_tokens: 0 })
}
