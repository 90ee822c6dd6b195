//! The vision towers of SmolVLM (Idefics3) and Qwen2.5-VL: from pixels to image tokens.

use rayon::prelude::*;

use super::builder::{Builder, NormSpec};
use super::layer::{Layer, LayerSpec, Memory, Norms, Positions};
use super::vision::{Vision, VisionInput, VisionKind};
use crate::ops::{
    Activation, Angles, Attention, Load, Ops, Result, Span, append_span, autoreleasing,
};

const CHANNELS: usize = 3;

pub(super) struct Tower<L: Load> {
    vision: Vision,
    patches: L::Matrix,
    /// A row for each patch of the square, where positions are not rotary.
    positions: Option<L::Matrix>,
    layers: Vec<Layer<L>>,
    norm: L::Norm,
    /// From an image token's patches to the decoder's width, with GELU between.
    projections: Vec<L::Matrix>,
}

impl<L: Load> Tower<L> {
    pub fn load(root: &Builder<'_, L>, vision: &Vision, text_width: usize) -> Result<Self> {
        let &Vision { hidden_size, intermediate_size, patch, heads, activation, epsilon, .. } =
            vision;
        let (merged, attention) = (hidden_size * vision.merge.pow(2), Attention::unmasked(heads));
        let layer = |norm| {
            LayerSpec::new(hidden_size, intermediate_size, attention, norm, activation)
                .biased(true, true)
        };
        let layers = |body: &Builder<'_, L>, name, spec: LayerSpec| -> Result<Vec<_>> {
            body.list(name, vision.depth)?.iter().map(|place| spec.load(place)).collect()
        };
        let VisionKind::Idefics3 { side } = vision.kind else {
            let body = root.holding("patch_embed.proj.weight")?;
            let spec = LayerSpec {
                norms: Norms::before("norm1", "norm2"),
                qkv_proj: &["attn.qkv"],
                o_proj: "attn.proj",
                ..layer(NormSpec::rms(epsilon))
            };
            let kernel = [hidden_size, CHANNELS, vision.frames_per_step, patch, patch];
            return Ok(Self {
                vision: vision.clone(),
                patches: body.convolution("patch_embed.proj", &kernel, false)?,
                positions: None,
                layers: layers(&body, "blocks", spec)?,
                norm: body.norm("merger.ln_q", hidden_size, spec.norm)?,
                projections: vec![
                    body.linear("merger.mlp.0", [merged, merged], true)?,
                    body.linear("merger.mlp.2", [text_width, merged], true)?,
                ],
            });
        };

        let body = root.holding("embeddings.patch_embedding.weight")?;
        let spec = LayerSpec {
            norms: Norms::before("layer_norm1", "layer_norm2"),
            o_proj: "self_attn.out_proj",
            up_proj: &["mlp.fc1"],
            gated: false,
            down_proj: "mlp.fc2",
            ..layer(NormSpec::layer(epsilon, true))
        };
        let connector = root.holding("modality_projection.proj.weight")?.at("modality_projection");
        let (kernel, table) =
            ([hidden_size, CHANNELS, patch, patch], [(side / patch).pow(2), hidden_size]);
        Ok(Self {
            vision: vision.clone(),
            patches: body.convolution("embeddings.patch_embedding", &kernel, true)?,
            positions: Some(body.linear("embeddings.position_embedding", table, false)?),
            layers: layers(&body, "encoder.layers", spec)?,
            norm: body.norm("post_layernorm", hidden_size, spec.norm)?,
            projections: vec![connector.linear("proj", [text_width, merged], false)?],
        })
    }
}

/// The order of a frame's patches: by window, then by image token. Attention does not mind the order,
/// and this one makes each window and each token a run of rows.
#[derive(Default)]
struct Order {
    /// Each image token's index in reading order.
    tokens: Vec<usize>,
    /// Each patch's row and column.
    patches: Vec<[usize; 2]>,
    slots: Vec<u32>,
    windows: Vec<Span>,
}

impl Order {
    fn new([columns, rows]: [usize; 2], window: usize, merge: usize) -> Self {
        let mut order = Self::default();
        for top in (0..rows).step_by(window) {
            for left in (0..columns).step_by(window) {
                for row in top..rows.min(top + window) {
                    for column in left..columns.min(left + window) {
                        order.tokens.push(row * columns + column);
                        let patch = |at| [row * merge + at / merge, column * merge + at % merge];
                        order.patches.extend((0..merge * merge).map(patch));
                    }
                }
                let len = order.patches.len() - order.slots.len();
                order.windows.push(append_span(&mut order.slots, Vec::new(), len));
            }
        }
        order
    }

    fn whole(&self) -> Span {
        let keys = self.windows.iter().map(|window| window.keys[0]).collect();
        Span { rows: 0..self.patches.len(), position: 0, keys }
    }

    /// Half of a head's pairs rotate with the patch's row, and half with its column.
    fn rotation<O: Ops>(&self, ops: &O, head_size: usize) -> Result<O::Rotation> {
        let count = head_size / 4;
        let frequency = move |pair: usize| 1e4_f32.powf(pair as f32 / count as f32).recip();
        let angles = (self.patches.as_flattened().iter())
            .flat_map(|&place| (0..count).map(move |pair| place as f32 * frequency(pair)));
        let (sin, cos) = angles.map(f32::sin_cos).unzip();
        ops.rotation(Angles { cos, sin, pairs: 2 * count, query_scales: None })
    }
}

/// A row for each patch of one step, as the convolution reads it. A step that lacks frames repeats
/// its last.
fn pixels(vision: &Vision, input: &VisionInput, step: &[Vec<u8>], order: &Order) -> Vec<f32> {
    let (patch, area) = (vision.patch, vision.patch * vision.patch);
    let mut numbers = vec![0.0; order.patches.len() * CHANNELS * vision.frames_per_step * area];
    let rows = numbers.par_chunks_mut(CHANNELS * vision.frames_per_step * area);
    rows.zip(&order.patches).for_each(|(row, [down, across])| {
        for (plane, numbers) in row.chunks_mut(area).enumerate() {
            let (channel, time) = (plane / vision.frames_per_step, plane % vision.frames_per_step);
            let frame = &step[time.min(step.len() - 1)];
            for (at, number) in numbers.iter_mut().enumerate() {
                let pixel =
                    (down * patch + at / patch) * input.size[0] + across * patch + at % patch;
                let value = f32::from(frame[pixel * CHANNELS + channel]) / 255.0;
                *number = (value - input.scaling.mean[channel]) / input.scaling.deviation[channel];
            }
        }
    });
    numbers
}

impl<O: Ops> Tower<O> {
    /// A vector for each image token of each step, in reading order. Steps run one at a time, so a long
    /// video needs no more working memory than a short one.
    pub fn forward(&self, ops: &O, input: &VisionInput) -> Result<Vec<Vec<f32>>> {
        let vision = &self.vision;
        let grid = vision.grid(input.size);
        let (window, full_layers) = match &vision.kind {
            VisionKind::Qwen { window, full_layers, .. } => (*window, full_layers.as_slice()),
            VisionKind::Idefics3 { .. } => (grid[0], &[][..]),
        };
        let order = Order::new(grid, window, vision.merge);
        let (slots, windows, whole) =
            (ops.slots(&order.slots)?, ops.spans(&order.windows)?, ops.spans(&[order.whole()])?);
        let rotation =
            self.positions.is_none().then(|| order.rotation(ops, vision.heads.size)).transpose()?;
        let place = |[row, column]: &[usize; 2]| (row * grid[0] * vision.merge + column) as u32;
        let places: Vec<u32> = order.patches.iter().map(place).collect();

        let (mut memory, mut embeddings) = (Memory::default(), Vec::new());
        for step in input.frames.chunks(vision.frames_per_step) {
            let pixels = pixels(vision, input, step, &order);
            let mut x =
                ops.linear(&ops.to_device(&pixels, pixels.len() / places.len())?, &self.patches)?;
            if let Some(table) = &self.positions {
                x = ops.add(x, &ops.embed(table, &places, 1.0)?)?;
            }
            for (index, layer) in self.layers.iter().enumerate() {
                let queries = layer.begin(
                    ops,
                    &x,
                    Positions::of_keys(rotation.as_ref(), &slots),
                    &mut memory,
                )?;
                let spans = if full_layers.contains(&index) { &whole } else { &windows };
                x = autoreleasing(|| layer.finish(ops, &x, queries, &memory, spans))?;
            }
            let patches = ops.to_host(&ops.norm(&x, &self.norm)?)?;
            let merged = ops.to_device(&patches, patches.len() / order.tokens.len())?;
            let mut tokens = ops.linear(&merged, &self.projections[0])?;
            for projection in &self.projections[1..] {
                tokens = ops.linear(&ops.activate(tokens, Activation::Gelu)?, projection)?;
            }
            let (tokens, first) = (ops.to_host(&tokens)?, embeddings.len());
            embeddings.resize(first + order.tokens.len(), Vec::new());
            let vectors = tokens.chunks(tokens.len() / order.tokens.len());
            for (&token, vector) in order.tokens.iter().zip(vectors) {
                embeddings[first + token] = vector.to_vec();
            }
        }
        Ok(embeddings)
    }
}
