//! The tuned kernels against the plain forms, on awkward sizes and every instruction set that
//! this processor has.

use candle_core::{DType, Device, Tensor};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rand::SeedableRng as _;
use rand::rngs::ChaCha8Rng;

use super::cpu::{Arithmetic, Cpu, Isa};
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

    fn vector<O: Ops>(&mut self, ops: &O, len: usize, centre: f64) -> Result<O::Vector> {
        ops.load_vector(self.weight(&[len], DType::F32).affine(1.0, centre))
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
            let actual = self.run(&Cpu::with(isa, Arithmetic::F32), &mut inputs()).unwrap();
            assert_eq!(actual.len(), expected.len());
            for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                assert!(
                    (actual - expected).abs() <= tolerance,
                    "{isa:?}, number {index}: {actual} against {expected}"
                );
            }
        }
    }

    /// The root mean square error is at most `share` of the numbers' own. Every instruction set that
    /// fuses its sums gives the same bits, so each kernel is also held against its portable twin.
    fn check_narrow(&self, seed: u64, arithmetic: Arithmetic, share: f32) {
        let inputs = || Inputs(ChaCha8Rng::seed_from_u64(seed));
        let expected = self.run(&Plain::reference(), &mut inputs()).unwrap();
        let length =
            |numbers: &mut dyn Iterator<Item = f32>| numbers.map(|x| x * x).sum::<f32>().sqrt();
        let mut fullest = None;
        for isa in Isa::available() {
            let actual = self.run(&Cpu::with(isa, arithmetic), &mut inputs()).unwrap();
            assert_eq!(actual.len(), expected.len());
            let error = length(&mut actual.iter().zip(&expected).map(|(a, b)| a - b));
            let allowed = share * length(&mut expected.iter().copied());
            assert!(error <= allowed, "{isa:?} in {arithmetic:?}: {error} is above {allowed}");
            let fullest = fullest.get_or_insert_with(|| actual.clone());
            assert!(isa.name() == "portable" || actual == *fullest, "{isa:?} in {arithmetic:?}");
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

/// A projection joined of bands, each packed or not.
struct Projection {
    rows: usize,
    width: usize,
    bands: Vec<(Option<Packing>, usize)>,
    /// Only f32 runs backwards.
    backward: bool,
}

impl Case for Projection {
    fn run<O: Backward>(&self, ops: &O, inputs: &mut Inputs) -> Result<Vec<f32>> {
        let band = |&(packing, rows): &(Option<Packing>, usize)| match packing {
            Some(packing) => Weight::random_packed(packing, rows, self.width, inputs.0.random()),
            None => inputs.weight(&[rows, self.width], DType::F32),
        };
        let weight = Weight::joined(self.bands.iter().map(band).collect());
        let outputs = weight.shape()[0];
        let matrix = ops.load_projection(Affine {
            weight,
            bias: Some(inputs.weight(&[outputs], DType::F32)),
        })?;
        let output = ops.linear(&inputs.rows(ops, self.rows, self.width)?, &matrix)?;
        let mut numbers = ops.to_host(&output)?;
        if self.backward {
            let gradient = inputs.rows(ops, 3, outputs)?;
            numbers.extend(ops.to_host(&ops.linear_backward(&gradient, &matrix)?)?);
        }
        Ok(numbers)
    }
}

#[test]
fn every_packing_is_decoded_to_the_bits_of_its_plain_statement() {
    for (packing, isa) in Packing::samples()
        .into_iter()
        .flat_map(|p| Isa::available().into_iter().map(move |isa| (p, isa)))
    {
        let (weight, cpu) =
            (Weight::random_packed(packing, 21, 555, 1), Cpu::with(isa, Arithmetic::F32));
        let expected: Vec<f32> = weight.read().unwrap().flatten_all().unwrap().to_vec1().unwrap();
        let table = cpu.load_matrix(weight.unbiased()).unwrap();
        let rows = cpu.embed(&table, &Vec::from_iter(0..21), 1.0).unwrap();
        assert!(cpu.to_host(&rows).unwrap() == expected, "{packing:?}, {isa:?}");
    }
}

/// Rows times the transpose of a weight, on this processor's fastest kernels.
fn projected(arithmetic: Arithmetic, rows: &[f32], weight: &Weight) -> Vec<f32> {
    let cpu = Cpu::new(arithmetic);
    let matrix = cpu.load_projection(weight.clone().unbiased()).unwrap();
    cpu.to_host(&cpu.linear(&cpu.rows_from(rows, weight.shape()[1]), &matrix).unwrap()).unwrap()
}

#[test]
fn bf16_is_the_f32_product_of_factors_that_the_half_crate_rounded() {
    let mut inputs = Inputs(ChaCha8Rng::seed_from_u64(0));
    let (rows, weight) = (inputs.numbers(9 * 2501), inputs.weight(&[50, 2501], DType::F32));
    let rounded_rows = Vec::from_iter(rows.iter().map(|&x| half::bf16::from_f32(x).to_f32()));
    let rounded_weight = weight.read().unwrap().to_dtype(DType::BF16).unwrap().into();
    assert!(
        projected(Arithmetic::Bf16, &rows, &weight)
            == projected(Arithmetic::F32, &rounded_rows, &rounded_weight)
    );
}

#[test]
fn in_int8_a_huge_input_leaves_its_neighbours_their_precision() {
    // Rounded as they stand, all the other inputs of the group would become 0.
    let mut inputs = Inputs(ChaCha8Rng::seed_from_u64(0));
    let mut row = inputs.numbers(64);
    row[5] = 400.0;
    let mut weight = inputs.numbers(200 * 64);
    weight.iter_mut().skip(5).step_by(64).for_each(|x| *x = 0.0);
    let weight = Tensor::from_vec(weight, (200, 64), &Device::Cpu).unwrap().into();
    let [exact, narrow] =
        [Arithmetic::F32, Arithmetic::Int8].map(|arithmetic| projected(arithmetic, &row, &weight));
    let error: f32 = exact.iter().zip(narrow).map(|(a, b)| (a - b).abs()).sum();
    assert!(error < 0.45 * exact.iter().map(|x| x.abs()).sum::<f32>(), "{error}");
}

#[test]
fn narrow_products_keep_zeros_and_never_hide_a_number_that_is_not_finite() {
    let weight = Inputs(ChaCha8Rng::seed_from_u64(0)).weight(&[20, 70], DType::F32);
    let mut rows = [[0.0; 70]; 3];
    (rows[1][69], rows[2][3]) = (f32::NAN, f32::NEG_INFINITY);
    for arithmetic in [Arithmetic::Bf16, Arithmetic::Int8] {
        let outputs = projected(arithmetic, rows.as_flattened(), &weight);
        assert_eq!(outputs[..20], [0.0; 20]);
        assert!(outputs[20..].iter().all(|x| !x.is_finite()), "{arithmetic:?}");
    }
}

struct Tree {
    /// For each sequence: how much of the one before it shares, in percent, and its own length.
    branches: Vec<(usize, usize)>,
    attention: Attention,
    rotary_pairs: usize,
    /// The heads that each of the norms of queries, keys and values spans; 0 for no norm.
    norm_spans: [usize; 3],
    scales_queries: bool,
    sinks: bool,
    relative: bool,
    backward: bool,
}

/// Spans and slots, for branches as in [`Tree`].
fn layout(branches: &[(usize, usize)], shares: bool) -> (Vec<Span>, Vec<u32>) {
    let (mut spans, mut slots) = (Vec::<Span>::new(), Vec::<u32>::new());
    for &(percent, len) in branches {
        let shared = spans.last().filter(|_| shares);
        let position = shared.map_or(0, |span| span.key_count() * percent / 100);
        let prefix = shared.map_or(Vec::new(), |span| KeyRun::first(&span.keys, position));
        spans.push(append_span(&mut slots, prefix, len));
    }
    (spans, slots)
}

impl Case for Tree {
    fn run<O: Backward>(&self, ops: &O, inputs: &mut Inputs) -> Result<Vec<f32>> {
        let (heads, (spans, slots)) =
            (self.attention.heads, layout(&self.branches, self.attention.causal));
        let joined = inputs.rows(ops, slots.len(), heads.joined_width())?;
        let norms = self.norm_spans.map(|span| {
            (span > 0).then(|| inputs.norm(ops, NormKind::Rms, span * heads.size).unwrap())
        });
        let pairs = self.rotary_pairs.min(heads.size / 2);
        let (sin, cos) =
            inputs.numbers(slots.len() * pairs).iter().map(|angle| angle.sin_cos()).unzip();
        let query_scales = self.scales_queries.then(|| inputs.numbers(slots.len()));
        let rotation = (pairs > 0)
            .then(|| ops.rotation(Angles { cos, sin, pairs, query_scales }))
            .transpose()?;
        let mut table = || inputs.weight(&[41, heads.query_width()], DType::F32);
        let weights = RelativeWeights {
            keys: table(),
            queries: table(),
            buckets: (0..61).map(|step| step * 2 / 3).collect(),
        };
        let terms = match (self.relative, self.sinks) {
            (true, _) => Some(ScoreTerms::Relative(ops.load_relative(weights, heads)?)),
            (_, true) => Some(ScoreTerms::Sinks(inputs.vector(ops, heads.query, 1.0)?)),
            _ => None,
        };

        let (slots, spans) = (&ops.slots(&slots)?, &ops.spans(&spans)?);
        let steps = || HeadSteps {
            heads,
            norms: norms.each_ref().map(Option::as_ref),
            rotation: rotation.as_ref(),
        };
        let (attention, mut store) = (&self.attention, O::KeyValues::default());
        let queries = ops.split_heads(ops.copy(&joined)?, steps(), slots, &mut store)?;
        let output = ops.attend(&queries, &store, spans, attention, terms.as_ref())?;
        let mut numbers = ops.to_host(&output)?;
        if terms.is_none() && self.backward {
            let attended = Attended { joined: &joined, steps: steps(), slots, spans, attention };
            numbers.extend(ops.to_host(&ops.attention_backward(&output, attended)?)?);
        }
        Ok(numbers)
    }
}

/// A tree, and then two passes of generation that go on from a kept state.
struct DeltaTree {
    branches: Vec<(usize, usize)>,
    heads: DeltaHeads,
    log_rate: f64,
}

impl Case for DeltaTree {
    fn run<O: Backward>(&self, ops: &O, inputs: &mut Inputs) -> Result<Vec<f32>> {
        let (heads, (spans, slots)) = (self.heads, layout(&self.branches, true));
        let delta = Delta {
            heads,
            convolution: inputs.vector(ops, TAPS * heads.channels(), 0.0)?,
            log_rates: inputs.vector(ops, heads.value, self.log_rate)?,
            step_biases: inputs.vector(ops, heads.value, 0.0)?,
            norm: inputs.vector(ops, heads.value_size, 0.0)?,
            epsilon: 1e-3,
        };
        let (mut first, mut second) = (Segments::keeping(3), Segments::keeping(3));
        for (len, from, to) in [(40, None, 2), (3, Some(2), 0), (1, Some(2), 1)] {
            first.push(len, from, to);
        }
        second.push(1, Some(1), 1);
        second.push(5, Some(2), 0);
        let passes = [(Segments::of_tree(&spans, &slots), slots.len()), (first, 44), (second, 6)];
        let (mut states, mut numbers) = (O::States::default(), Vec::new());
        for (segments, rows) in passes {
            let projected = inputs.rows(ops, rows, heads.projected_width())?;
            numbers.extend(ops.to_host(&ops.gated_delta(
                &projected,
                Ok,
                &delta,
                &segments,
                &mut states,
            )?)?);
        }
        Ok(numbers)
    }
}

#[test]
fn the_delta_rule_goes_on_from_one_piece_of_a_long_batch_to_the_next() {
    let heads = DeltaHeads { key: 1, value: 2, key_size: 5, value_size: 3 };
    DeltaTree { branches: vec![(0, 3100), (99, 3044), (10, 40)], heads, log_rate: -5.0 }.check(0);
}

struct Mixture {
    rows: usize,
    width: usize,
    inner: usize,
    routing: Routing,
    /// With gpt-oss's biases and gate, and Gemma's scales.
    extras: bool,
}

impl Case for Mixture {
    fn run<O: Backward>(&self, ops: &O, inputs: &mut Inputs) -> Result<Vec<f32>> {
        let Self { rows, width, inner, routing, extras } = *self;
        let mut matrices = |shape: [usize; 2]| {
            let expert = |_| Affine {
                weight: inputs.weight(&shape, DType::BF16),
                bias: extras.then(|| inputs.weight(&shape[..1], DType::BF16)),
            };
            ops.load_matrices((0..routing.experts).map(expert).collect())
        };
        let experts = Experts {
            routing,
            up: matrices([2 * inner, width])?.into(),
            down: matrices([width, inner])?.into(),
            router: inputs.matrix(ops, [routing.experts, 7], DType::BF16)?,
            scales: extras.then(|| inputs.vector(ops, routing.experts, 0.0)).transpose()?,
            activation: if extras { Activation::ClampedSilu } else { Activation::Silu },
        };
        let (x, routed_by) = (inputs.rows(ops, rows, width)?, inputs.rows(ops, rows, 7)?);
        let mixed = ops.scale(ops.experts(&x, &routed_by, &experts)?, 0.5)?;
        ops.to_host(&ops.multiply(ops.activate(x, Activation::Sigmoid)?, &mixed)?)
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
        let draws = [0.0, 0.7].map(|temperature| {
            let draw = |_| Draw { temperature, random: inputs.0.random(), ..Draw::default() };
            ops.choose(&last, &output, self.scale, &[0, 1].map(draw))
        });
        let tokens = draws.into_iter().collect::<Result<Vec<_>>>()?.concat();
        Ok([
            tokens.iter().map(|token| (token.unwrap() % 7) as f32).collect(),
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
    fn projections_match_packed_or_not_and_in_every_arithmetic(
        seed: u64,
        rows in prop_oneof![1usize..16, 60usize..110],
        width in prop_oneof![4 => 1usize..300, 1 => 1000usize..4400],
        bands in prop::collection::vec((prop::option::weighted(0.6, prop::sample::select(Packing::samples())), 12usize..70), 1..4),
    ) {
        let projection = Projection { rows, width, bands, backward: false };
        projection.check_narrow(seed, Arithmetic::Bf16, 0.005);
        projection.check_narrow(seed, Arithmetic::Int8, 0.015);
        Projection { backward: true, ..projection }.check(seed);
    }

    #[test]
    fn tree_attention_matches(
        seed: u64,
        causal: bool,
        (norm_form, scales_queries, sinks) in (0usize..4, any::<bool>(), prop::bool::weighted(0.3)),
        branches in prop::collection::vec((0usize..=100, prop_oneof![1usize..4, 1usize..70, 250usize..300]), 1..6),
        (key_value, group, size) in (1usize..3, 1usize..4, 2usize..40),
        rotary_pairs in 0usize..20,
        sliding_window in prop::option::of(0usize..60),
        soft_cap in prop::option::of(2f32..50.0),
    ) {
        let heads = Heads { query: key_value * group, key_value, size };
        let attention = Attention { heads, scale: 0.3, soft_cap, causal, sliding_window, biased: false };
        let norm_spans = [[0; 3], [1, 1, 0], [1; 3], [heads.query, key_value, 0]][norm_form];
        let tree = Tree { branches, attention, rotary_pairs, norm_spans, scales_queries, sinks, relative: false, backward: true };
        tree.check(seed);
        Tree { backward: false, ..tree }.check_narrow(seed, Arithmetic::Bf16, 0.01);
    }

    #[test]
    fn relative_attention_matches(
        seed: u64,
        branches in prop::collection::vec((0usize..1, 1usize..140), 1..4),
        (count, size) in (1usize..4, 1usize..40),
    ) {
        let heads = Heads { query: count, key_value: count, size };
        let attention = Attention { scale: 0.2, ..Attention::unmasked(heads) };
        let tree = Tree { branches, attention, rotary_pairs: 0, norm_spans: [0; 3], scales_queries: false, sinks: false, relative: true, backward: false };
        tree.check(seed);
        tree.check_narrow(seed, Arithmetic::Bf16, 0.01);
    }

    #[test]
    fn the_delta_rule_token_by_token_matches_its_chunked_form(
        seed: u64,
        branches in prop::collection::vec((0usize..=100, prop_oneof![1usize..4, 1usize..140]), 1..6),
        (key, group, key_size, value_size) in (1usize..3, 1usize..4, 1usize..40, 1usize..70),
        log_rate in -6f64..4.0,
    ) {
        let heads = DeltaHeads { key, value: key * group, key_size, value_size };
        DeltaTree { branches, heads, log_rate }.check(seed);
    }

    #[test]
    fn experts_match(
        seed: u64,
        renormalised: bool,
        extras: bool,
        rows in prop_oneof![1usize..4, 1usize..500],
        (width, inner) in (1usize..70, 1usize..60),
        (experts, chosen) in (1usize..40).prop_flat_map(|count| (Just(count), 1..=count.min(8))),
    ) {
        let routing = Routing { experts, chosen, renormalised };
        Mixture { rows, width, inner, routing, extras }.check(seed);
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
