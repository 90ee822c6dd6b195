//! A small run of each operation, on the same inputs for every backend. Sizes are no multiple of
//! a tile, but are ones that the kernels accept: a probe left to the plain form checks nothing.

use candle_core::{DType, Device, Tensor};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt as _, SeedableRng as _};

use super::Kernel;
use crate::ops::plain::{DECODED_EXPERTS, DECODED_ROWS};
use crate::ops::{
    Activation, Adapted, Affine, Angles, Attention, Delta, DeltaHeads, Draw, Experts, HeadSteps,
    Heads, KeyRun, Levels, LogitScale, NormKind, Number, Offset, Ops, Packing, RelativeWeights,
    Result, Routing, ScoreTerms, Segments, Span, TAPS, Weight, append_span,
};

/// Each has an attention kernel of its own on a GPU.
const HEAD_SIZES: [usize; 7] = [32, 64, 80, 96, 128, 256, 512];
const ROWS: usize = 13;
/// More than one warp's share of a norm.
const WIDTH: usize = 1064;

/// The results of `kernel`'s probe. Each is compared on its own scale. `in_pieces` adds a matrix too
/// large for a GPU to decode at once, which would only slow the start of a CPU.
pub(super) fn run<O: Ops>(ops: &O, kernel: Kernel, in_pieces: bool) -> Result<Vec<Vec<f32>>> {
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
        Kernel::Choose => probe.choose(),
        Kernel::Delta => probe.gated_delta(),
        Kernel::Experts => probe.experts(),
        Kernel::Decode => probe.decode(in_pieces),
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

    fn affine(&mut self, rows: usize, width: usize, biased: bool) -> Result<Affine> {
        let weight = self.weight(&[rows, width])?;
        Ok(Affine { weight, bias: biased.then(|| self.weight(&[rows])).transpose()? })
    }

    fn matrix(&mut self, rows: usize, width: usize, biased: bool) -> Result<O::Matrix> {
        self.ops.load_matrix(self.affine(rows, width, biased)?)
    }

    /// Of numbers from `centre - 1.5` to `centre + 1.5`.
    fn vector(&mut self, len: usize, centre: f64) -> Result<O::Vector> {
        self.ops.load_vector(self.weight(&[len])?.affine(1.0, centre))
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
        self.results.push(self.ops.sum_rows(&rows, WIDTH, &[&[3], &[0, 1, 4]])?);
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
        self.keep(&sum)?;
        let product = self.ops.multiply(self.rows(3, WIDTH)?, &sum)?;
        self.keep(&self.ops.scale(product, -0.75)?)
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
        // Large enough to be clamped.
        let x = self.ops.embed(&self.matrix(ROWS, 48, false)?, &[0, 1, 2], 8.0)?;
        self.keep(&self.ops.gate(&x, Activation::ClampedSilu)?)?;
        self.keep(&self.ops.activate(x, Activation::Sigmoid)?)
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
        // A head's size, its rotary pairs, and the kind and widths of the norms.
        let forms = [
            (32, 0, NormKind::Rms, [0; 3]),
            (64, 32, NormKind::Rms, [0; 3]),
            (96, 24, NormKind::Layer, [96, 96, 0]),
            (128, 64, NormKind::Rms, [128, 128, 0]),
            (32, 16, NormKind::Rms, [128, 64, 0]),
            (512, 256, NormKind::Rms, [512; 3]),
        ];
        for (size, pairs, kind, widths) in forms {
            let (heads, (spans, slots)) =
                (Heads { query: 4, key_value: 2, size }, tree(&[(0, 3), (2, 2)]));
            let norms = widths.map(|width| (width > 0).then(|| self.norm(kind, width)).transpose());
            let norms = norms.into_iter().collect::<Result<Vec<_>>>()?;
            let (sin, cos) =
                self.numbers(slots.len() * pairs).iter().map(|angle| angle.sin_cos()).unzip();
            let query_scales = (size == 64).then(|| self.numbers(slots.len()));
            let angles = Angles { cos, sin, pairs, query_scales };
            let rotation = (pairs > 0).then(|| self.ops.rotation(angles)).transpose()?;
            // Some read a table of angles by position.
            let rotation = match rotation {
                Some(table) if size < 128 => Some(self.ops.rotation_at(&table, &[0, 1, 4, 4, 2])?),
                by_row => by_row,
            };
            let (norms, rotation) = ([0, 1, 2].map(|part| norms[part].as_ref()), rotation.as_ref());
            let (queries, store) = self.split(HeadSteps { heads, norms, rotation }, &slots)?;
            self.keep(&queries)?;
            // Keys and values can be seen only through attention.
            let spans = self.ops.spans(&spans)?;
            self.keep(&self.ops.attend(&queries, &store, &spans, &causal(heads), None)?)?;
            let (heads, norms) = (Heads { key_value: 0, ..heads }, [norms[0], None, None]);
            let (queries, _) = self.split(HeadSteps { heads, norms, rotation }, &slots)?;
            self.keep(&queries)?;
        }
        Ok(())
    }

    fn attend(
        &mut self,
        branches: &[(usize, usize)],
        attention: Attention,
        terms: Option<&ScoreTerms<O>>,
    ) -> Result<()> {
        let (heads, (spans, slots)) = (attention.heads, tree(branches));
        let (queries, store) = self.split(HeadSteps::none(heads), &slots)?;
        let spans = self.ops.spans(&spans)?;
        self.keep(&self.ops.attend(&queries, &store, &spans, &attention, terms)?)
    }

    fn attention(&mut self) -> Result<()> {
        // 24 queries after 40 keys is a case that Metal's causal kernel gets wrong unpadded.
        let (branches, apart) = ([(0, 45), (40, 24), (64, 1), (65, 3)], [(0, 70), (0, 5)]);
        for size in HEAD_SIZES {
            // The widest heads meet their keys 16 at a time, so a smaller tree does.
            let branches: &[_] = if size > 256 { &[(0, 18), (3, 2)] } else { &branches };
            self.attend(branches, causal(Heads { query: 2, key_value: 1, size }), None)?;
        }
        let usual = causal(Heads { query: 6, key_value: 2, size: 32 });
        self.attend(&branches, Attention { sliding_window: Some(9), ..usual }, None)?;
        self.attend(&branches, Attention { soft_cap: Some(2.0), ..usual }, None)?;
        let sinks = ScoreTerms::Sinks(self.vector(6, 2.0)?);
        self.attend(&[(0, 9), (4, 3)], usual, Some(&sinks))?;
        self.decoding(Attention {
            sliding_window: Some(1030),
            ..causal(Heads { query: 2, key_value: 1, size: 32 })
        })?;
        let encoder =
            Attention { causal: false, ..causal(Heads { query: 2, key_value: 2, size: 32 }) };
        self.attend(&apart, encoder, None)?;
        self.attend(&apart, Attention { sliding_window: Some(9), ..encoder }, None)
    }

    /// A step of generation: the store grows, and one query meets so many keys that CUDA splits them
    /// among blocks, and Metal takes other kernels.
    fn decoding(&mut self, attention: Attention) -> Result<()> {
        let (heads, ops) = (attention.heads, self.ops);
        let (_, mut store) = self.split(HeadSteps::none(heads), &Vec::from_iter(0..1040))?;
        let (joined, slots) =
            (self.rows(3, heads.joined_width())?, ops.slots(&[1280, 1216, 1152])?);
        let queries = ops.split_heads(joined, HeadSteps::none(heads), &slots, &mut store)?;
        let span = |row: usize, position, slot| {
            let keys = vec![KeyRun { slot: 0, len: position }, KeyRun { slot, len: 1 }];
            Span { rows: row..row + 1, position, keys }
        };
        let mut scattered = span(2, 1040, 1152);
        let blocks = (0..13).rev().map(|block| KeyRun { slot: 80 * block, len: 80 });
        scattered.keys.splice(..1, blocks);
        let spans = ops.spans(&[span(0, 1040, 1280), span(1, 7, 1216), scattered])?;
        let mixed = ops.attend(&queries, &store, &spans, &attention, None)?;
        (0..3).try_for_each(|row| self.keep(&ops.gather(&mixed, &[row])?))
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
            self.attend(&[(0, 41), (0, 5)], attention, Some(&ScoreTerms::Relative(relative)))?;
        }
        Ok(())
    }

    fn gated_delta(&mut self) -> Result<()> {
        let narrow = DeltaHeads { key: 2, value: 4, key_size: 24, value_size: 8 };
        let real = DeltaHeads { key: 1, value: 1, key_size: 128, value_size: 128 };
        for (heads, first) in [(narrow, 19), (real, 3)] {
            let delta = Delta {
                heads,
                convolution: self.vector(TAPS * heads.channels(), 0.0)?,
                // Slow to forget, so that a state that is lost shows.
                log_rates: self.vector(heads.value, -3.0)?,
                step_biases: self.vector(heads.value, 0.0)?,
                norm: self.vector(heads.value_size, 0.0)?,
                epsilon: 1e-3,
            };
            let (spans, slots) = tree(&[(0, first), (2, 2), (1, 1)]);
            let mut passes = [Segments::keeping(2), Segments::keeping(2)];
            passes[0].push(2, None, 1);
            passes[1].push(1, Some(1), 0);
            passes[1].push(1, Some(0), 0);
            let tree = (Segments::of_tree(&spans, &slots), slots.len());
            let passes = [tree].into_iter().chain(passes.map(|segments| (segments, 2)));
            let mut states = O::States::default();
            for (segments, rows) in passes {
                let width = heads.projected_width();
                let projected = self.ops.to_device(&self.numbers(rows * width), width)?;
                self.keep(&self.ops.gated_delta(
                    &projected,
                    Ok,
                    &delta,
                    &segments,
                    &mut states,
                )?)?;
            }
        }
        Ok(())
    }

    fn experts(&mut self) -> Result<()> {
        let (count, width, inner) = (5, 40, 16);
        for (rows, other_form) in [(ROWS, false), (3, true)] {
            let mut matrices = |rows, width| {
                let each = (0..count).map(|_| self.affine(rows, width, other_form));
                let each = each.collect::<Result<_>>()?;
                self.ops.load_matrices(each)
            };
            let experts = Experts {
                routing: Routing { experts: count, chosen: 2, renormalised: other_form },
                up: matrices(2 * inner, width)?.into(),
                down: matrices(width, inner)?.into(),
                // Its logits are exact in f32, so every backend chooses alike.
                router: self.matrix(count, 8, other_form)?,
                scales: other_form.then(|| self.vector(count, 0.0)).transpose()?,
                activation: Activation::Silu,
            };
            let (x, routed_by) = (self.rows(rows, width)?, self.rows(rows, 8)?);
            self.keep(&self.ops.experts(&x, &routed_by, &experts)?)?;
        }
        Ok(())
    }

    fn decode(&mut self, in_pieces: bool) -> Result<()> {
        use Number::{E8m0, F16, F32, I8, U8};
        let integer = |bits, zero| Levels::Integer { bits, zero };
        // Between them they have every plane, every size of number and every offset.
        let packings = [
            (integer(5, 0), 32, U8, Offset::Minimum(U8), Some((256, F16))),
            (integer(6, 32), 16, I8, Offset::None, Some((256, F16))),
            (integer(4, 0), 128, F16, Offset::Zero, None),
            (Levels::E4m3, 128, F32, Offset::None, None),
            (Levels::E2m1, 32, E8m0, Offset::None, None),
        ]
        .map(|(levels, group, scale, offset, block)| Packing {
            levels,
            group,
            scale,
            offset,
            block,
        });
        let mut seeds = 0..;
        let mut packed = |packing: usize, rows, width| {
            Weight::random_packed(packings[packing], rows, width, seeds.next().unwrap_or_default())
        };
        let width = 288;
        let mut bands =
            Vec::from_iter((0..packings.len()).map(|packing| packed(packing, 3, width)));
        for band in &bands {
            let table = self.ops.load_matrix(band.clone().unbiased())?;
            self.keep(&self.ops.embed(&table, &[2, 0], 1.5)?)?;
        }
        bands.insert(2, self.weight(&[9, width])?);
        let weights = Affine { weight: Weight::joined(bands), bias: Some(self.weight(&[24])?) };
        let x = self.rows(3, width)?;
        self.keep(&self.ops.linear(&x, &self.ops.load_matrix(weights)?)?)?;

        let (count, width) = (DECODED_EXPERTS + 3, 32);
        let mut matrices = |rows, width| {
            let bias = self.weight(&[rows])?;
            let expert = |_| Affine { weight: packed(4, rows, width), bias: Some(bias.clone()) };
            self.ops.load_matrices((0..count).map(expert).collect())
        };
        let identity = Weight::from(Tensor::eye(24, DType::F32, &Device::Cpu)?);
        let low_rank = Some([matrices(8, width)?, matrices(width, 8)?]);
        let experts = Experts {
            routing: Routing { experts: count, chosen: 2, renormalised: true },
            up: matrices(2 * width, width)?.into(),
            down: Adapted { frozen: matrices(width, width)?, low_rank },
            router: self.ops.load_matrix(identity.rows(0..count).unbiased())?,
            scales: None,
            activation: Activation::Silu,
        };
        // One row goes to the last expert of the first launch, and to one of the second.
        let logits = Vec::from_iter(
            (0..24).map(|expert| f32::from(expert + 1 == DECODED_EXPERTS || expert + 1 == count)),
        );
        let (x, routed_by) = (self.rows(1, width)?, self.ops.to_device(&logits, 24)?);
        self.keep(&self.ops.experts(&x, &routed_by, &experts)?)?;

        if in_pieces {
            let output = self.ops.load_matrix(packed(2, DECODED_ROWS + 5, 8).unbiased())?;
            let x = self.rows(2, 8)?;
            self.results.push(self.ops.logits(&x, &output, LogitScale::NONE)?);
        }
        Ok(())
    }

    fn choose(&mut self) -> Result<()> {
        // Each row picks a column of the weights, so its logits are exact in every type. Many tie.
        let picks = Vec::from_iter((0..3 * 8).map(|at| f32::from(at % 9 == 0)));
        let (x, output) = (self.ops.to_device(&picks, 8)?, self.matrix(1031, 8, false)?);
        let sampled = Draw { temperature: 0.25, random: 0x9e37_79b9, ..Draw::default() };
        let limited = Draw { top_k: Some(40), top_p: Some(0.6), ..sampled };
        for draws in [[Draw::default(); 3], [sampled, Draw::default(), limited]] {
            for token in self.ops.choose(&x, &output, LogitScale::NONE, &draws)? {
                // Bit by bit, since a neighbouring token is as wrong as any.
                let bit = |bit: u32| token.map_or(f32::NAN, |token| ((token >> bit) & 1) as f32);
                self.results.push((0..11).map(bit).chain([1.0]).collect());
            }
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
