//! The tuned kernels against the plain forms, on awkward sizes and every instruction set that
//! this processor has.

use candle_core::{DType, Device, Tensor};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rand::SeedableRng as _;
use rand::rngs::ChaCha8Rng;

use super::cpu::{Cpu, Isa};
use super::plain::Plain;
use super::*;

/// Makes the same random inputs for each backend.
struct Inputs(ChaCha8Rng);

impl Inputs {
    fn numbers(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.0.random_range(-1.5..1.5)).collect()
    }

    fn weight(&mut self, shape: &[usize], dtype: DType) -> Weight {
        let tensor =
            Tensor::from_vec(self.numbers(shape.iter().product()), shape, &Device::Cpu).unwrap();
        tensor.to_dtype(dtype).unwrap().into()
    }

    fn matrix<O: Ops>(&mut self, ops: &O, shape: [usize; 2], dtype: DType) -> Result<O::Matrix> {
        ops.load_matrix(self.weight(&shape, dtype).unbiased())
    }

    fn rows<O: Ops>(&mut self, ops: &O, count: usize, width: usize) -> Result<O::Activations> {
        let table = self.matrix(ops, [count, width], DType::F32)?;
        ops.embed(&table, &(0..count as u32).collect::<Vec<_>>(), 0.75)
    }

    fn norm<O: Ops>(&mut self, ops: &O, kind: NormKind, width: usize) -> Result<O::Norm> {
        let bias = (kind == NormKind::Layer).then(|| self.weight(&[width], DType::F32));
        ops.load_norm(kind, 1e-5, Affine { weight: self.weight(&[width], DType::BF16), bias })
    }
}

trait Case {
    fn run<O: Backward>(&self, ops: &O, inputs: &mut Inputs) -> Result<Vec<f32>>;

    fn check(&self, seed: u64) {
        let inputs = || Inputs(ChaCha8Rng::seed_from_u64(seed));
        let expected = self.run(&Plain::reference(), &mut inputs()).unwrap();
        let tolerance = 2e-5 * expected.iter().fold(1.0f32, |most, x| most.max(x.abs()));
        for isa in Isa::available() {
            let actual = self.run(&Cpu::with(isa), &mut inputs()).unwrap();
            assert_eq!(actual.len(), expected.len());
            for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                assert!(
                    (actual - expected).abs() <= tolerance,
                    "{isa:?}, number {index}: {actual} against {expected}"
                );
            }
        }
    }
}

struct Mlp {
    rows: usize,
    width: usize,
    inner: usize,
    dtype: DType,
    kind: NormKind,
    activation: Activation,
    gated: bool,
}

impl Case for Mlp {
    fn run<O: Backward>(&self, ops: &O, inputs: &mut Inputs) -> Result<Vec<f32>> {
        let Self { rows, width, inner, dtype, kind, .. } = *self;
        let up_width = inner * if self.gated { 2 } else { 1 };
        let weight = inputs.weight(&[up_width, width], dtype);
        let up =
            ops.load_matrix(Affine { weight, bias: Some(inputs.weight(&[up_width], dtype)) })?;
        let down = inputs.matrix(ops, [width, inner], dtype)?;
        let norm = inputs.norm(ops, kind, width)?;
        let (x, y) = (inputs.rows(ops, rows, width)?, inputs.rows(ops, rows, width)?);
        let output = ops.by_blocks([&x, &y], width, |[x, y]| {
            let (sum, normed) = ops.add_norm(x, &y, &norm)?;
            let inner = ops.linear(&normed, &up)?;
            let inner = if self.gated {
                ops.gate(&inner, self.activation)?
            } else {
                ops.activate(inner, self.activation)?
            };
            ops.add(sum, &ops.linear(&inner, &down)?)
        })?;
        ops.to_host(&output)
    }
}

struct MlpBackward(Mlp);

impl Case for MlpBackward {
    fn run<O: Backward>(&self, ops: &O, inputs: &mut Inputs) -> Result<Vec<f32>> {
        let Mlp { rows, width, inner, dtype, kind, activation, .. } = self.0;
        let up = inputs.matrix(ops, [2 * inner, width], dtype)?;
        let norm = inputs.norm(ops, kind, width)?;
        let (x, gates) = (inputs.rows(ops, rows, width)?, inputs.rows(ops, rows, 2 * inner)?);
        let of_gates = ops.gate_backward(&inputs.rows(ops, rows, inner)?, &gates, activation)?;
        let of_up = ops.add_outer(Some(ops.add_outer(None, &of_gates, &x)?), &gates, &x)?;
        let masked = ops.multiply(ops.linear_backward(&of_gates, &up)?, &ops.copy(&x)?)?;
        let of_x = ops.norm_backward(masked, &x, &norm)?;
        Ok([ops.to_host(&of_gates)?, ops.to_host(&of_up)?, ops.to_host(&of_x)?].concat())
    }
}

struct Tree {
    /// For each sequence: how much of the one before it shares, in percent, and its own length.
    branches: Vec<(usize, usize)>,
    attention: Attention,
    rotary_pairs: usize,
    head_norms: bool,
    relative: bool,
}

impl Tree {
    fn layout(&self) -> (Vec<Span>, Vec<u32>) {
        let (mut spans, mut slots) = (Vec::<Span>::new(), Vec::<u32>::new());
        for &(percent, len) in &self.branches {
            let shared = spans.last().filter(|_| self.attention.causal);
            let position = shared.map_or(0, |span| span.key_count() * percent / 100);
            let prefix = shared.map_or(Vec::new(), |span| KeyRun::first(&span.keys, position));
            spans.push(append_span(&mut slots, prefix, len));
        }
        (spans, slots)
    }
}

impl Case for Tree {
    fn run<O: Backward>(&self, ops: &O, inputs: &mut Inputs) -> Result<Vec<f32>> {
        let (heads, (spans, slots)) = (self.attention.heads, self.layout());
        let joined = inputs.rows(ops, slots.len(), heads.joined_width())?;
        let mut norm = || inputs.norm(ops, NormKind::Rms, heads.size);
        let norms = [norm()?, norm()?];
        let pairs = self.rotary_pairs.min(heads.size / 2);
        let (sin, cos) =
            inputs.numbers(slots.len() * pairs).iter().map(|angle| angle.sin_cos()).unzip();
        let rotation = (pairs > 0).then(|| ops.rotation(cos, sin, pairs)).transpose()?;
        let mut table = || inputs.weight(&[41, heads.query_width()], DType::F32);
        let weights = RelativeWeights {
            keys: table(),
            queries: table(),
            buckets: (0..61).map(|step| step * 2 / 3).collect(),
        };
        let relative = self.relative.then(|| ops.load_relative(weights, heads)).transpose()?;

        let (slots, spans) = (&ops.slots(&slots)?, &ops.spans(&spans)?);
        let steps = || HeadSteps {
            heads,
            norms: self.head_norms.then_some(norms.each_ref()),
            rotation: rotation.as_ref(),
        };
        let (attention, mut store) = (&self.attention, O::KeyValues::default());
        let queries = ops.split_heads(ops.copy(&joined)?, steps(), slots, &mut store)?;
        let output = ops.attend(&queries, &store, spans, attention, relative.as_ref())?;
        let mut numbers = ops.to_host(&output)?;
        if !self.relative {
            let attended = Attended { joined: &joined, steps: steps(), slots, spans, attention };
            numbers.extend(ops.to_host(&ops.attention_backward(&output, attended)?)?);
        }
        Ok(numbers)
    }
}

struct Output {
    rows: usize,
    vocabulary: usize,
    scale: LogitScale,
}

impl Case for Output {
    fn run<O: Backward>(&self, ops: &O, inputs: &mut Inputs) -> Result<Vec<f32>> {
        let x = inputs.rows(ops, self.rows, 19)?;
        let output = inputs.matrix(ops, [self.vocabulary, 19], DType::BF16)?;
        let targets: Vec<u32> =
            (0..self.rows).map(|_| inputs.0.random_range(0..self.vocabulary as u32)).collect();
        let last = ops.gather(&x, &[self.rows as u32 - 1, 0])?;
        Ok([
            ops.log_probs(&x, &output, self.scale, &targets)?,
            ops.logits(&last, &output, self.scale)?,
            ops.log_probs_with_gradients(&x, &output, self.scale, &targets)?.concat(),
        ]
        .concat())
    }
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn mlp_matches(
        seed: u64,
        gated: bool,
        rows in 1usize..230,
        width in 2usize..70,
        inner in 1usize..600,
        dtype in prop::sample::select(vec![DType::F32, DType::BF16, DType::F16]),
        kind in prop::sample::select(vec![NormKind::Rms, NormKind::Layer]),
        activation in prop::sample::select(vec![Activation::Silu, Activation::Gelu, Activation::GeluTanh, Activation::Relu]),
    ) {
        let mlp = Mlp { rows, width, inner, dtype, kind, activation, gated };
        mlp.check(seed);
        MlpBackward(mlp).check(seed);
    }

    #[test]
    fn tree_attention_matches(
        seed: u64,
        causal: bool,
        head_norms: bool,
        branches in prop::collection::vec((0usize..=100, prop_oneof![1usize..4, 1usize..70, 250usize..300]), 1..6),
        (key_value, group, size) in (1usize..3, 1usize..4, 2usize..40),
        rotary_pairs in 0usize..20,
        sliding_window in prop::option::of(0usize..60),
        soft_cap in prop::option::of(2f32..50.0),
    ) {
        let heads = Heads { query: key_value * group, key_value, size };
        let attention = Attention { heads, scale: 0.3, soft_cap, causal, sliding_window };
        Tree { branches, attention, rotary_pairs, head_norms, relative: false }.check(seed);
    }

    #[test]
    fn relative_attention_matches(
        seed: u64,
        branches in prop::collection::vec((0usize..1, 1usize..140), 1..4),
        (count, size) in (1usize..4, 1usize..40),
    ) {
        let heads = Heads { query: count, key_value: count, size };
        let attention = Attention { heads, scale: 0.2, soft_cap: None, causal: false, sliding_window: None };
        Tree { branches, attention, rotary_pairs: 0, head_norms: false, relative: true }.check(seed);
    }

    #[test]
    fn logits_and_log_probs_match(
        seed: u64,
        rows in 1usize..120,
        vocabulary in 1usize..2500,
        scale in 0.1f32..2.0,
        soft_cap in prop::option::of(2f32..30.0),
    ) {
        Output { rows, vocabulary, scale: LogitScale { scale, soft_cap } }.check(seed);
    }
}
