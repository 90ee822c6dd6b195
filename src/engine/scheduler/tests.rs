//! The scheduler against a stand-in for the model, which holds hashes in place of keys and states.

use std::collections::HashMap;

use candle_core::DType;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rand::rngs::ChaCha8Rng;

use super::*;
use crate::engine::Readout;
use crate::engine::placement::Placement;
use crate::nn::Architecture;
use crate::ops::device::{DeviceConfig, DeviceId};

const RULES: BatchRules = BatchRules { share_prefixes: true, long_above: None };

fn sorted(prompts: impl IntoIterator<Item = (Vec<u32>, usize)>) -> Vec<Request> {
    let request = |(tokens, max_new_tokens)| {
        Request::new(tokens, Readout::Generate(Generation { max_new_tokens, ..Default::default() }))
    };
    let mut requests = Vec::from_iter(prompts.into_iter().map(request));
    requests.sort_by(|a, b| RULES.order(a, b));
    requests
}

fn mix(hash: u32, token: u32) -> u32 {
    (hash.rotate_left(5) ^ token).wrapping_mul(0x9e37_79b9).wrapping_add(1)
}

/// Its next token is a hash of all that precedes it, read through the slots and through the states.
#[derive(Default)]
struct Model {
    slots: HashMap<usize, u32>,
    states: HashMap<usize, u32>,
}

impl Model {
    fn run(&mut self, batch: &Batch, recurrent: bool) -> Vec<Option<u32>> {
        let slots = batch.slots.iter().map(|&slot| slot as usize);
        self.slots.extend(slots.zip(batch.tokens.iter().copied()));
        let mut after_rows = Vec::new();
        for segment in batch.segments.list().iter().filter(|_| recurrent) {
            let mut state = segment.from.map_or(0, |from| self.states[&from]);
            for &token in &batch.tokens[segment.rows.clone()] {
                state = mix(state, token);
                after_rows.push(state);
            }
            self.states.insert(segment.to.unwrap(), state);
        }
        let next = |span: &Span| {
            assert!(span.keys.iter().all(|run| run.slot % SLOT_ALIGNMENT == 0));
            let slots = span.keys.iter().flat_map(|run| run.slot..run.slot + run.len);
            let hash = slots.map(|slot| self.slots[&slot]).fold(0, mix);
            assert!(!recurrent || after_rows[span.rows.end - 1] == hash);
            Some(hash >> 30)
        };
        batch.spans.iter().map(next).collect()
    }
}

/// Every reply, and the rows that went through the model. Passes whose numbers are `failing` fail.
fn generate(requests: &[Request], budget: Budget, failing: &[usize]) -> (Vec<Vec<u32>>, usize) {
    let (mut scheduler, mut model) = (Scheduler::new(requests, RULES, budget), Model::default());
    let (mut replies, mut rows) = (vec![Vec::new(); requests.len()], 0);
    let longest = requests.iter().map(|it| it.tokens.len() + it.max_new_tokens()).max().unwrap();
    for number in 0.. {
        let Some(pass) = scheduler.plan() else { break };
        assert!(pass.draws.len() <= budget.sequences);
        assert!(pass.batch.tokens.len() < budget.piece() + pass.draws.len());
        // A sequence that is alone may need more, and a block for each fork on its path.
        let most = if pass.draws.len() > 1 { budget.slots } else { 0 };
        let alone = longest + (requests.len() + 1) * BLOCK;
        assert!(scheduler.blocks_in_use().count * BLOCK <= if most > 0 { most } else { alone });
        if failing.contains(&number) {
            scheduler.shrink(&pass);
            scheduler.restart();
            model = Model::default();
            continue;
        }
        rows += pass.batch.tokens.len();
        for (index, reply) in scheduler.advance(&model.run(&pass.batch, budget.recurrent)).1 {
            replies[index] = reply.unwrap().tokens().to_vec();
        }
    }
    (replies, rows)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_sequence_reads_its_own_tokens_however_little_room_there_is(
        prompts in prop::collection::vec((prop::collection::vec((0u32..2, 0usize..3), 1..5), 1usize..150), 1..14),
        piece in 1usize..200,
        blocks in 1usize..24,
        sequences in 1usize..9,
        recurrent: bool,
        failing in prop::collection::vec(0usize..200, 0..3),
    ) {
        let spelled = |parts: Vec<(u32, usize)>| {
            parts.into_iter().flat_map(|(token, len)| vec![token; [1, 37, 64][len]]).collect()
        };
        let requests = sorted(prompts.into_iter().map(|(parts, new)| (spelled(parts), new)));
        let budget = Budget { enough: piece, most: 800, slots: blocks * BLOCK, sequences, recurrent };
        for (request, reply) in requests.iter().zip(generate(&requests, budget, &failing).0) {
            let mut hash = request.tokens.iter().copied().fold(0, mix);
            let expected = (0..request.max_new_tokens()).map(|_| {
                let token = hash >> 30;
                hash = mix(hash, token);
                token
            });
            prop_assert_eq!(reply, Vec::from_iter(expected));
        }
    }
}

#[test]
fn a_shared_prefix_is_computed_once_though_its_prompts_join_one_by_one() {
    let pairs = |query: u32| {
        (1..6).flat_map(move |a| {
            (1..6).map(move |b| {
                let tokens = [vec![0; 30], vec![query; 200], vec![a; 50], vec![b; 50]].concat();
                (tokens, 1 + (7 * a * b % 40) as usize)
            })
        })
    };
    let requests = sorted((7..10).flat_map(pairs));
    let decoded: usize = requests.iter().map(|request| request.max_new_tokens() - 1).sum();
    for recurrent in [false, true] {
        let budget = Budget { enough: 120, most: 800, slots: 4096, sequences: 6, recurrent };
        let rows = generate(&requests, budget, &[]).1;
        assert_eq!(rows, 30 + 3 * (200 + 5 * 50 + 25 * 50) + decoded, "recurrent: {recurrent}");
    }
}

/// Qwen3-8B in bf16, whose weights take 16.4 GB, on a GPU with 80 GB free.
fn budget_of_8b_on_80_gb() -> Budget {
    let config = serde_json::json!({
        "model_type": "qwen3", "hidden_size": 4096, "intermediate_size": 12_288, "head_dim": 128,
        "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 151_936, "max_position_embeddings": 40_960, "rope_theta": 1e6,
    });
    let architecture = Architecture::parse(config.as_object().unwrap().clone()).unwrap();
    let cpu = DeviceConfig::parse("cpu", "auto").unwrap()[0];
    let device = DeviceConfig { id: DeviceId::Cuda(0), dtype: DType::BF16, ..cpu };
    Budget::new(&architecture, &[vec![Placement { device, layers: 0..36, spare: 63_600_000_000 }]])
}

/// Runs 4,096 prompts that share nothing, with replies of 16 to 1,024 tokens. Gives the most
/// sequences at a time, and the mean shares of the sequences and of the key slots that were busy,
/// up to the pass in which the last prompt joins.
fn simulate(budget: Budget, prompt_len: usize) -> (usize, [f64; 2]) {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut reply_len = || 2f64.powf(random.random_range(4.0..10.0)) as usize;
    let requests = sorted((0..4096).map(|first| (vec![first; prompt_len], reply_len())));
    let mut scheduler = Scheduler::new(&requests, RULES, budget);
    let (mut most, mut sums, mut passes, mut rows) = (0, [0; 2], 0, 0);
    while let Some(pass) = scheduler.plan() {
        most = most.max(pass.draws.len());
        rows += pass.batch.tokens.len();
        assert!(pass.batch.slots.iter().all(|&slot| (slot as usize) < budget.slots));
        if !scheduler.waiting.is_empty() {
            sums[0] += pass.draws.len();
            sums[1] += pass.batch.spans.iter().map(Span::key_count).sum::<usize>();
            passes += 1;
        }
        scheduler.advance(&vec![Some(0); pass.draws.len()]);
    }
    let needed: usize = requests.iter().map(|it| it.tokens.len() + it.max_new_tokens() - 1).sum();
    assert!(rows <= needed + needed / 100, "{rows} rows for {needed}");
    let share = |sum: usize, room: usize| sum as f64 / (passes * room) as f64;
    (most, [share(sums[0], budget.sequences), share(sums[1], budget.slots)])
}

#[test]
fn an_80_gb_gpu_holds_120_long_sequences_of_an_8b_model_and_stays_nine_tenths_full() {
    let budget = budget_of_8b_on_80_gb();
    let ((long, [_, slots]), (short, [sequences, _])) =
        (simulate(budget, 2000), simulate(budget, 200));
    println!(
        "{budget:?}: {long} long sequences fill {slots:.3}; {short} short ones {sequences:.3}"
    );
    assert!(long >= 120 && slots >= 0.9);
    assert!(short == budget.sequences && sequences >= 0.9);
}
