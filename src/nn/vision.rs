//! What `config.json` says about a vision tower, and where its image tokens lie in a prompt.

use std::ops::Range;

use super::config::{Config, refusal};
use crate::ops::{Activation, Heads, Result};

/// Qwen2.5-VL's limits in MiRAGE, in image tokens: for one step of a video, and for all together.
const MIN_TOKENS: f64 = 128.0;
const MAX_TOKENS: f64 = 768.0;
const MAX_TOTAL_TOKENS: f64 = 24_576.0;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum VisionKind {
    /// SmolVLM's SigLIP tower, which takes squares of `side` pixels.
    Idefics3 { side: usize },
    /// Frames keep their shape. Outside `full_layers`, attention stays within squares of `window` tokens.
    Qwen { window: usize, full_layers: Vec<usize>, ticks_per_second: f32 },
}

/// A vision tower. It cuts a frame into patches, and merges each square of patches into one
/// image token. A *step* is the frames that it reads as one.
#[derive(Debug, Clone)]
pub(crate) struct Vision {
    pub kind: VisionKind,
    pub image_token: u32,
    pub video_token: Option<u32>,
    pub frames_per_step: usize,
    /// Pixels along a patch's side.
    pub(super) patch: usize,
    /// Patches along an image token's side.
    pub(super) merge: usize,
    pub(super) hidden_size: usize,
    pub(super) intermediate_size: usize,
    pub(super) depth: usize,
    pub(super) heads: Heads,
    pub(super) activation: Activation,
    pub(super) epsilon: f32,
}

impl Vision {
    /// Reads the keys that the towers share. They differ in those for the depth and the heads.
    pub(super) fn parse(
        outer: &Config,
        tower: &Config,
        kind: VisionKind,
        merge: usize,
        [depth_key, heads_key]: [&str; 2],
    ) -> Result<Self> {
        let (hidden_size, heads) = (tower.count("hidden_size")?, tower.count(heads_key)?);
        let vision = Self {
            kind,
            image_token: outer.get("image_token_id")?,
            video_token: None,
            frames_per_step: tower.optional_count("temporal_patch_size")?.unwrap_or(1),
            patch: tower.count("patch_size")?,
            merge,
            hidden_size,
            intermediate_size: tower.count("intermediate_size")?,
            depth: tower.count(depth_key)?,
            heads: Heads { query: heads, key_value: heads, size: hidden_size / heads },
            activation: tower.activation("hidden_act")?,
            epsilon: tower.optional("layer_norm_eps")?.unwrap_or(1e-6),
        };
        let fits = match vision.kind {
            VisionKind::Idefics3 { side } => {
                side >= vision.token_side() && (side / vision.patch).is_multiple_of(vision.merge)
            }
            VisionKind::Qwen { .. } => vision.heads.size.is_multiple_of(4),
        };
        if !fits || !hidden_size.is_multiple_of(heads) {
            return Err(refusal("config.json: the sizes in `vision_config` do not divide evenly"));
        }
        Ok(vision)
    }

    /// Pixels along an image token's side.
    fn token_side(&self) -> usize {
        self.patch * self.merge
    }

    /// The columns and rows of image tokens in a frame of `size`.
    pub fn grid(&self, size: [usize; 2]) -> [usize; 2] {
        size.map(|pixels| pixels / self.token_side())
    }

    /// The width and height to which each of `frames` frames of `size` is resized.
    pub fn frame_size(&self, size: [usize; 2], frames: usize) -> [usize; 2] {
        if let VisionKind::Idefics3 { side } = self.kind {
            return [side; 2];
        }
        let steps = frames.div_ceil(self.frames_per_step) as f64;
        let most = (MAX_TOTAL_TOKENS / steps).clamp(1.05 * MIN_TOKENS, MAX_TOKENS);
        let exact = size.map(|pixels| pixels as f64 / self.token_side() as f64);
        let (nearest, area) = (exact.map(f64::round_ties_even), exact[0] * exact[1]);
        let tokens = match nearest[0] * nearest[1] {
            tokens if tokens > most => exact.map(|side| (side / (area / most).sqrt()).floor()),
            tokens if tokens < MIN_TOKENS => {
                exact.map(|side| (side * (MIN_TOKENS / area).sqrt()).ceil())
            }
            _ => nearest,
        };
        tokens.map(|tokens| (tokens as usize).max(1) * self.token_side())
    }
}

/// Frames in a prompt. Each of their image tokens is written as `token`.
#[derive(Debug, PartialEq)]
pub(crate) struct VisionInput {
    /// Rows of RGB pixels.
    pub frames: Vec<Vec<u8>>,
    pub size: [usize; 2],
    pub scaling: PixelScaling,
    pub seconds_per_frame: f32,
    pub token: u32,
    /// From the first of those tokens to the last.
    pub positions: Range<usize>,
}

/// A channel's value, from 0 to 1, is read as `(value - mean) / deviation`.
#[derive(Debug, Clone, Copy, PartialEq, serde::Deserialize)]
pub(crate) struct PixelScaling {
    #[serde(rename = "image_mean")]
    pub mean: [f32; 3],
    #[serde(rename = "image_std")]
    pub deviation: [f32; 3],
}

impl VisionInput {
    /// Qwen2.5-VL's three rotary positions: an image token has its time, row and column, and the
    /// text that follows counts on from the greatest of them.
    pub(super) fn mrope_position(&self, vision: &Vision, position: usize) -> [usize; 3] {
        let Range { start, end } = self.positions;
        let VisionKind::Qwen { ticks_per_second, .. } = vision.kind else { return [position; 3] };
        let [columns, rows] = vision.grid(self.size);
        let ticks_per_step =
            ticks_per_second * (self.seconds_per_frame * vision.frames_per_step as f32);
        let of_token = |token: usize| {
            let time = ((token / (rows * columns)) as f32 * ticks_per_step) as usize;
            [time, token / columns % rows, token % columns].map(|offset| start + offset)
        };
        if position < start {
            [position; 3]
        } else if position < end {
            of_token(position - start)
        } else {
            let greatest = of_token(end - start - 1).into_iter().fold(0, usize::max);
            [greatest + 1 + position - end; 3]
        }
    }
}
