//! A small run of each operation, on the same inputs for every backend. Sizes are no multiple of
//! a tile, but are ones that the kernels accept: a probe left to the plain form checks nothing.

use candle_core::{Device, Tensor};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt as _, SeedableRng as _};

use super::Kernel;
use crate::ops::{
    Activation, Affine, Attention, HeadSteps, Heads, KeyRun, LogitScale, NormKind, Ops,
    RelativeWeights, Result, Span, Weight, append_span,
};

/// Each has an attention kernel of its own on a GPU.
const HEAD_SIZES: [usize; 5] = [32, 64, 96, 128, 256];
const ROWS: usize = 13;
/// More than one warp's share of a norm.
const WIDTH: usize = 1064;

/// The results of `kernel`'s probe. Each is compared on its own scale.
pub(super) fn run<O: Ops>(ops: &O, kernel: Kernel) -> Result<Vec<Vec<f32>>> {
    let mut probe =
        Probe { ops, random: ChaCha8Rng::seed_from_u64(kernel as u64), results: Vec::new() };
    match kernel {
        Kernel::Gather => probe.gather(),
        Kernel::Linear => probe.linear(),
        Kernel::Add => probe.add(),
        Kernel::Norm => probe.norms(),
        Kernel::Activation => probe.activations(),
        Kernel::SplitHeads => probe.split_heads(),
        Kernel::Attention => probe.attention(),
        Kernel::RelativeAttention => probe.relative_attention(),
        Kernel::Logits => probe.logits(),
    }?;
    Ok(probe.results)
}

/// Spans, and the slot of each row. A branch is how many keys of the last it shares, and its length.
fn tree(branches: &[(usize, usize)]) -> (Vec<Span>, Vec<u32>) {
    let (mut spans, mut slots) = (Vec::<Span>::new(), Vec::<u32>::new());
    for &(position, len) in branches {
        let prefix = spans.last().map_or(Vec::new(), |span| KeyRun::first(&span.keys, position));
        spans.push(append_span(&mut slots, prefix, len));
    }
    (spans, slots)
}

fn causal(heads: Heads) -> Attention {
    let scale = 2.0 / (heads.size as f32).sqrt();
    Attention { scale, causal: true, ..Attention::unmasked(heads) }
}

struct Probe<'a, O> {
    ops: &'a O,
    random: ChaCha8Rng,
    results: Vec<Vec<f32>>,
}

impl<O: Ops> Probe<'_, O> {
    /// Numbers that every 16-bit type holds exactly.
    fn numbers(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.random.random_range(-96..=96) as f32 / 64.0).collect()
    }

    fn weight(&mut self, shape: &[usize]) -> Result<Weight> {
        Ok(Tensor::from_vec(self.numbers(shape.iter().product()), shape, &Device::Cpu)?.into())
    }

    fn matrix(&mut self, rows: usize, width: usize, biased: bool) -> Result<O::Matrix> {
        let weight = self.weight(&[rows, width])?;
        let bias = biased.then(|| self.weight(&[rows])).transpose()?;
        self.ops.load_matrix(Affine { weight, bias })
    }

    fn rows(&mut self, count: usize, width: usize) -> Result<O::Activations> {
        self.ops.embed(&self.matrix(count, width, false)?, &Vec::from_iter(0..count as u32), 1.0)
    }

    fn norm(&mut self, kind: NormKind, width: usize) -> Result<O::Norm> {
        let bias = (kind == NormKind::Layer).then(|| self.weight(&[width])).transpose()?;
        self.ops.load_norm(kind, 0.25, Affine { weight: self.weight(&[width])?, bias })
    }

    fn keep(&mut self, rows: &O::Activations) -> Result<()> {
        self.results.push(self.ops.to_host(rows)?);
        Ok(())
    }

    fn gather(&mut self) -> Result<()> {
        let rows = self.ops.embed(&self.matrix(ROWS, WIDTH, false)?, &[12, 0, 5, 5, 7], 1.5)?;
        self.keep(&rows)?;
        self.keep(&self.ops.gather(&rows, &[4, 1, 2])?)
    }

    fn linear(&mut self) -> Result<()> {
        let x = self.rows(ROWS, 24)?;
        for biased in [false, true] {
            let matrix = self.matrix(72, 24, biased)?;
            self.keep(&self.ops.linear(&x, &matrix)?)?;
        }
        Ok(())
    }

    fn add(&mut self) -> Result<()> {
        let sum = self.ops.add(self.rows(3, WIDTH)?, &self.rows(3, WIDTH)?)?;
        self.keep(&sum)
    }

    fn norms(&mut self) -> Result<()> {
        // Narrow rows have a mean that matters.
        let kinds = |width| [(NormKind::Rms, width), (NormKind::Layer, width)];
        for (kind, width) in [WIDTH, 8].into_iter().flat_map(kinds) {
            let (x, y, norm) =
                (self.rows(3, width)?, self.rows(3, width)?, self.norm(kind, width)?);
            self.keep(&self.ops.norm(&x, &norm)?)?;
            let (sum, normed) = self.ops.add_norm(x, &y, &norm)?;
            self.keep(&sum)?;
            self.keep(&normed)?;
        }
        Ok(())
    }

    fn activations(&mut self) -> Result<()> {
        for activation in
            [Activation::Silu, Activation::Gelu, Activation::GeluTanh, Activation::Relu]
        {
            let x = self.rows(ROWS, 48)?;
            self.keep(&self.ops.gate(&x, activation)?)?;
            self.keep(&self.ops.activate(x, activation)?)?;
        }
        Ok(())
    }

    /// Queries, and the store of their keys and values.
    fn split(
        &mut self,
        steps: HeadSteps<'_, O>,
        slots: &[u32],
    ) -> Result<(O::Activations, O::KeyValues)> {
        let (joined, mut store) =
            (self.rows(slots.len(), steps.heads.joined_width())?, Default::default());
        Ok((self.ops.split_heads(joined, steps, &self.ops.slots(slots)?, &mut store)?, store))
    }

    fn split_heads(&mut self) -> Result<()> {
        let forms = [
            (32, 0, None),
            (64, 32, None),
            (96, 24, Some(NormKind::Layer)),
            (128, 64, Some(NormKind::Rms)),
        ];
        for (size, pairs, kind) in forms {
            let (heads, (spans, slots)) =
                (Heads { query: 4, key_value: 2, size }, tree(&[(0, 3), (2, 2)]));
            let norms = match kind {
                Some(kind) => Some([self.norm(kind, size)?, self.norm(kind, size)?]),
                None => None,
            };
            let (sin, cos) =
                self.numbers(slots.len() * pairs).iter().map(|angle| angle.sin_cos()).unzip();
            let rotation = (pairs > 0).then(|| self.ops.rotation(cos, sin, pairs)).transpose()?;
            let norms = norms.as_ref().map(<[_; 2]>::each_ref);
            let steps = HeadSteps { heads, norms, rotation: rotation.as_ref() };
            let (queries, store) = self.split(steps, &slots)?;
            self.keep(&queries)?;
            // Keys and values can be seen only through attention.
            let spans = self.ops.spans(&spans)?;
            self.keep(&self.ops.attend(&queries, &store, &spans, &causal(heads), None)?)?;
        }
        Ok(())
    }

    fn attend(
        &mut self,
        branches: &[(usize, usize)],
        attention: Attention,
        relative: Option<&O::Relative>,
    ) -> Result<()> {
        let (heads, (spans, slots)) = (attention.heads, tree(branches));
        let (queries, store) =
            self.split(HeadSteps { heads, norms: None, rotation: None }, &slots)?;
        let spans = self.ops.spans(&spans)?;
        self.keep(&self.ops.attend(&queries, &store, &spans, &attention, relative)?)
    }

    fn attention(&mut self) -> Result<()> {
        // 24 queries after 40 keys is a case that Metal's causal kernel gets wrong unpadded.
        let (branches, apart) = ([(0, 45), (40, 24), (64, 1), (65, 3)], [(0, 70), (0, 5)]);
        for size in HEAD_SIZES {
            self.attend(&branches, causal(Heads { query: 2, key_value: 1, size }), None)?;
        }
        let usual = causal(Heads { query: 6, key_value: 2, size: 32 });
        self.attend(&branches, Attention { sliding_window: Some(9), ..usual }, None)?;
        self.attend(&branches, Attention { soft_cap: Some(2.0), ..usual }, None)?;
        let encoder =
            Attention { causal: false, ..causal(Heads { query: 2, key_value: 2, size: 32 }) };
        self.attend(&apart, encoder, None)?;
        self.attend(&apart, Attention { sliding_window: Some(9), ..encoder }, None)
    }

    fn relative_attention(&mut self) -> Result<()> {
        for size in [32, 64] {
            let heads = Heads { query: 2, key_value: 2, size };
            let (keys, queries) = (self.weight(&[16, 2 * size])?, self.weight(&[16, 2 * size])?);
            let buckets = (0..31).map(|step| step / 2).collect();
            let relative =
                self.ops.load_relative(RelativeWeights { keys, queries, buckets }, heads)?;
            let attention =
                Attention { causal: false, scale: 1.0 / (size as f32).sqrt(), ..causal(heads) };
            self.attend(&[(0, 41), (0, 5)], attention, Some(&relative))?;
        }
        Ok(())
    }

    fn logits(&mut self) -> Result<()> {
        let (x, output) = (self.rows(3, 16)?, self.matrix(1031, 16, false)?);
        for soft_cap in [None, Some(3.0)] {
            let scale = LogitScale { scale: 0.5, soft_cap };
            self.results.push(self.ops.logits(&x, &output, scale)?);
            self.results.push(self.ops.log_probs(&x, &output, scale, &[1030, 0, 77])?);
        }
        Ok(())
    }
}
