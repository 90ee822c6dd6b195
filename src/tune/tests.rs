//! Losses and gradients against PyTorch with PEFT. `scripts/fixtures/training.py` makes the
//! expected values.

use std::path::{Path, PathBuf};

use candle_core::Device;
use serde::Deserialize;

use super::Files;
use super::lora::{Hyperparameters, RunOptions, Settings, Training};
use crate::job::{self, Context};
use crate::media::Sampling;
use crate::ops::device::DeviceConfig;
use crate::score::{Runtime, RuntimeOptions, peft};
use crate::train::{Parameters, mean_loss};

#[derive(Deserialize)]
struct Case {
    name: String,
    model: String,
    rows: String,
    losses: Vec<f64>,
}

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

fn cases() -> Vec<Case> {
    serde_json::from_slice(&std::fs::read(fixture("training/expected.json")).unwrap()).unwrap()
}

/// How a case is run.
#[derive(Debug, Clone, Copy, Default)]
struct Way {
    plain: bool,
    /// A pass for each row, with each layer run again on the way back.
    sparing: bool,
    dropout: f64,
}

impl Case {
    /// The loss at the case's adapter, moved by `shift`, and the gradient in the adapter's place.
    fn forward_backward(&self, way: Way, shift: &[f32]) -> (f64, Parameters) {
        let devices = vec![DeviceConfig {
            plain: way.plain,
            ..DeviceConfig::parse("cpu", "auto").unwrap()[0]
        }];
        let context = Context::on(Runtime::on(devices, RuntimeOptions::default()).unwrap());
        let hyperparameters = Hyperparameters {
            rank: 1,
            alpha: 1.0,
            targets: Vec::new(),
            dropout: way.dropout,
            learning_rate: 1.0,
            weight_decay: 0.0,
            warm_up: 0.0,
            batch_size: 8,
            epochs: 1,
            max_steps: None,
            validation: 0.0,
            template: None,
            sampling: Sampling::default(),
            seed: 0,
        };
        let options = RunOptions {
            pass_tokens: if way.sparing { 1 } else { 2048 },
            recompute: way.sparing,
            checkpoint_every: None,
            stop_after: None,
            max_unscored: 0.0,
        };
        let name = |path: &str| fixture(path).to_str().unwrap().to_owned();
        let files = Files {
            rows: vec![fixture(&format!("training/{}.jsonl", self.rows))],
            media: (!["answers", "reward"].contains(&self.rows.as_str()))
                .then(|| fixture("training")),
            ..Files::default()
        };
        let (model, adapter) = (name(&self.model), Some(name(&format!("training/{}", self.name))));
        let settings = Settings {
            files,
            hints: Default::default(),
            model,
            adapter,
            objective: None,
            hyperparameters,
            options,
        };
        let (mut training, setup) =
            job::prepare::<Training>(settings, None, false, &context).unwrap();
        training
            .parameters
            .numbers
            .iter_mut()
            .zip(shift)
            .for_each(|(number, shift)| *number += shift);
        let examples = Vec::from_iter(&training.examples);
        let (losses, gradient) = training
            .trainer(&setup)
            .unwrap()
            .forward_backward(&training.parameters, &examples, 0)
            .unwrap();
        training.parameters.numbers = gradient;
        (mean_loss(&losses), training.parameters)
    }
}

#[test]
fn every_weight_gets_pefts_gradient() {
    for case in cases() {
        let expected = fixture(&format!("training/{}/gradients.safetensors", case.name));
        let expected = candle_core::safetensors::load(expected, &Device::Cpu).unwrap();
        for (plain, sparing) in [(false, false), (false, true), (true, false), (true, true)] {
            let way = Way { plain, sparing, dropout: 0.0 };
            let (loss, gradient) = case.forward_backward(way, &[]);
            let saved = peft::weights(&gradient.to_adapter().unwrap()).unwrap();
            let ours = candle_core::safetensors::load_buffer(&saved, &Device::Cpu).unwrap();
            assert_eq!(ours.len(), expected.len(), "{}", case.name);
            let mut worst = 0f32;
            for (name, theirs) in &expected {
                let largest = |x: candle_core::Tensor| {
                    x.abs().unwrap().max_all().unwrap().to_scalar::<f32>().unwrap()
                };
                let (size, gap) =
                    (largest(theirs.clone()), largest((&ours[name] - theirs).unwrap()));
                assert!(size > 1e-5, "{name} of {} has no gradient to compare", case.name);
                worst = worst.max(gap / size);
            }
            let gap = (loss - case.losses[0]).abs();
            println!(
                "{} {way:?}: loss within {gap:.0e}, gradients within {worst:.0e} of their size",
                case.name
            );
            assert!(gap < 1e-4 && worst < 1e-4, "{} {way:?}: {gap}, {worst}", case.name);
        }
    }
}

#[test]
fn with_dropout_the_gradient_is_still_the_slope_of_the_loss() {
    let case = &cases()[0];
    for sparing in [false, true] {
        let way = Way { plain: false, sparing, dropout: 0.3 };
        let (loss, gradient) = case.forward_backward(way, &[]);
        assert!((loss - case.losses[0]).abs() > 1e-3, "nothing was dropped");
        let length = gradient.numbers.iter().map(|x| x * x).sum::<f32>().sqrt();
        let moved = |by: f32| {
            case.forward_backward(
                way,
                &Vec::from_iter(gradient.numbers.iter().map(|x| by * x / length)),
            )
            .0
        };
        let slope = (moved(0.005) - moved(-0.005)) / 0.01;
        assert!((slope / f64::from(length) - 1.0).abs() < 2e-3, "{slope} against {length}");
    }
}
