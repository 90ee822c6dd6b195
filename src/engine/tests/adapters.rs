//! An adapter that applies at run time must act as the sum of it and the weights does.

use candle_core::{DType, Device, Tensor};

use super::*;
use crate::nn::{Adapter, HeadKind, LowRank, ModelSpec, Tensors};
use crate::ops::{Packing, Weight};

fn random(shape: (usize, usize), random: &mut ChaCha8Rng) -> Tensor {
    let numbers = (0..shape.0 * shape.1).map(|_| random.random_range(-0.15f32..0.15));
    Tensor::from_vec(numbers.collect(), shape, &Device::Cpu).unwrap()
}

fn tensors(name: &str) -> Tensors {
    let file = fixture(&format!("models/{name}/model.safetensors"));
    let tensors = candle_core::safetensors::load(file, &Device::Cpu).unwrap();
    tensors.into_iter().map(|(name, tensor)| (name, tensor.into())).collect()
}

fn with_tensors(name: &str, tensors: Tensors) -> load::Opened {
    let opened = open(&fixture(&format!("models/{name}")));
    load::Opened { spec: ModelSpec::new(opened.spec.architecture, tensors).unwrap(), ..opened }
}

/// An adapter of `rank` on every `step`th matrix, which is also added to `merged`.
fn adapter(merged: &mut Tensors, rank: usize, step: usize) -> Adapter {
    let (seeded, mut adapter) = (&mut ChaCha8Rng::seed_from_u64(rank as u64), Adapter::default());
    let untied = merged.contains_key("lm_head.weight");
    for (name, weight) in merged.iter_mut().step_by(step) {
        let (Some(module), &[outputs, inputs]) = (name.strip_suffix(".weight"), weight.shape())
        else {
            continue;
        };
        if untied || !module.ends_with("embed_tokens") {
            let (down, up) = (random((rank, inputs), seeded), random((outputs, rank), seeded));
            let sum = weight.read_f32().unwrap() + (up.matmul(&down).unwrap() * 0.5).unwrap();
            *weight = sum.unwrap().into();
            adapter.layers.insert(module.into(), LowRank { down, up, alpha: rank as f64 / 2.0 });
        }
    }
    adapter
}

fn check(name: &str, frozen: &Tensors) {
    let mut merged = frozen.clone();
    let adapters = [adapter(&mut merged, 3, 1), adapter(&mut merged, 2, 5)];
    for plain in [false, true] {
        let run = |tensors: &Tensors, adapters: &[Adapter]| {
            let mut opened = with_tensors(name, tensors.clone());
            adapters.iter().for_each(|adapter| opened.spec.adapt(adapter).unwrap());
            let mut requests = branching(3, opened.spec.head == HeadKind::LanguageModel);
            if opened.spec.head == HeadKind::Classifier {
                requests[0].readout = Readout::Head(vec![1]);
            }
            let replies = start(opened, session(plain, 1, None)).run("test", requests).unwrap();
            Vec::from_iter(
                replies.iter().flat_map(|reply| reply.as_ref().unwrap().numbers().to_vec()),
            )
        };
        let expected = run(&merged, &[]);
        let gap = |found: Vec<f32>| {
            found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
        };
        let [both, first] =
            [&adapters[..], &adapters[..1]].map(|adapters| gap(run(frozen, adapters)));
        println!("{name}: within {both:.0e}, and {first:.0e} without the second adapter");
        assert!(both < 1e-3 && first > 3e-3, "{name}, plain: {plain}");
    }
}

#[test]
fn stacked_adapters_on_every_matrix_equal_their_sum_with_the_weights() {
    let decoders =
        ["llama-untied", "cohere", "phi3", "qwen3_5", "qwen3_5-moe", "qwen3-moe", "gemma4-e2b"];
    for name in
        decoders.into_iter().chain(["qwen3-reward", "bert", "bart", "deberta-v3", "modernbert"])
    {
        check(name, &tensors(name));
    }
}

/// With random quantised projections, in several packings.
fn packed(name: &str) -> Tensors {
    let (mut tensors, mut packings) =
        (tensors(name), Packing::samples().into_iter().cycle().zip(0..));
    for (_, weight) in tensors.iter_mut().filter(|(name, _)| name.ends_with("_proj.weight")) {
        let (packing, seed) = packings.next().unwrap();
        *weight = Weight::random_packed(packing, weight.shape()[0], weight.shape()[1], seed);
    }
    tensors
}

#[test]
fn adapters_apply_to_quantised_projections_and_experts() {
    for name in ["cohere", "qwen3-moe"] {
        check(name, &packed(name));
    }
}

#[test]
fn an_adapter_adds_only_its_own_weights_to_a_layer() {
    let device = DeviceConfig {
        dtype: DType::BF16,
        plain: true,
        ..DeviceConfig::parse("cpu", "auto").unwrap()[0]
    };
    let frozen = packed("qwen3-moe");
    let mut spec = with_tensors("qwen3-moe", frozen.clone()).spec;
    let before = spec.footprint(device, 0..1).unwrap();
    let name = "model.layers.0.self_attn.o_proj";
    let &[outputs, inputs] = frozen[&format!("{name}.weight")].shape() else { panic!() };
    let mut adapter = adapter(&mut frozen.clone(), 8, 1);
    adapter.layers.retain(|module, _| module == name);
    spec.adapt(&adapter).unwrap();
    let after = spec.footprint(device, 0..1).unwrap();
    assert_eq!(after.weights - before.weights, 2 * 8 * (outputs + inputs) as u64);
    assert!(after.decoded == before.decoded && before.decoded >= 2 * (outputs * inputs) as u64);
}
