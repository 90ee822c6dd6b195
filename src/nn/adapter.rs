//! Low-rank adapters, and where they sit in a checkpoint.

use std::collections::BTreeMap;

use candle_core::Tensor;

use super::architecture::numbered_labels;
use super::builder::Builder;
use super::config::refusal;
use super::footprint::ByteCounter;
use super::head::HeadKind;
use super::lora::LowRank;
use super::model::ModelSpec;
use crate::ops::{Result, Weight};

/// The weight that makes a decoder a reward model.
pub(crate) const REWARD_HEAD: &str = "score.weight";
/// Each class, and each version of transformers, wraps the same body in a different few of these.
const WRAPPERS: [&str; 2] = ["model", "language_model"];

/// Its names are those of transformers' modules, which a checkpoint's need not be.
#[derive(Clone, Default)]
pub(crate) struct Adapter {
    pub layers: BTreeMap<String, LowRank>,
    /// Whole tensors, which take the place of the checkpoint's.
    pub replaced: BTreeMap<String, Tensor>,
}

/// A linear layer inside a decoder's layers.
#[derive(Clone)]
pub(crate) struct Projection {
    /// The name of its weight in the checkpoint.
    pub weight: String,
    /// The path of its module in transformers.
    pub module: String,
    pub outputs: usize,
    pub inputs: usize,
}

impl Projection {
    /// Such as `q_proj`.
    pub fn kind(&self) -> &str {
        self.module.rsplit('.').next().unwrap_or_default()
    }
}

fn unwrapped(name: &str) -> impl Iterator<Item = &str> {
    name.split('.').filter(|part| !WRAPPERS.contains(part))
}

impl ModelSpec {
    /// The checkpoint's name for a tensor that transformers calls `name`.
    pub fn tensor_named(&self, name: &str) -> Result<&String> {
        let mut alike = self.tensors.keys().filter(|stored| unwrapped(stored).eq(unwrapped(name)));
        let only = alike.next().filter(|_| alike.next().is_none());
        let found = self.tensors.get_key_value(name).map(|(stored, _)| stored).or(only);
        found.ok_or_else(|| refusal(format!("it changes `{name}`, which the model does not have")))
    }

    /// The linear layers of a decoder's text model.
    pub fn projections(&self) -> Result<Vec<Projection>> {
        let counter = ByteCounter::default();
        let root = Builder::new(&counter, &self.tensors);
        let body = root.holding("embed_tokens.weight")?.prefix;
        let nested = self.architecture.vision.is_some() || body.contains("language_model");
        let modules = match () {
            () if body.contains("text_model") => &body,
            () if nested => "model.language_model.",
            () => "model.",
        };
        let projection = |(name, weight): (&String, &Weight)| {
            let place = name.strip_prefix(&body)?.strip_suffix(".weight")?;
            let &[outputs, inputs] = weight.shape() else { return None };
            let module = format!("{modules}{place}");
            let weight = name.clone();
            place.starts_with("layers.").then_some(Projection { weight, module, outputs, inputs })
        };
        Ok(self.tensors.iter().filter_map(projection).collect())
    }

    /// The weights of a decoder's reward head, if it has one.
    pub fn reward_head(&self) -> Option<&Weight> {
        self.tensors.get(REWARD_HEAD).filter(|_| self.head == HeadKind::Classifier)
    }

    /// Puts `adapter` on top of the weights and of any earlier adapters.
    pub fn adapt(&mut self, adapter: &Adapter) -> Result<()> {
        for (name, tensor) in &adapter.replaced {
            let plain_head = matches!(
                self.head,
                HeadKind::LanguageModel | HeadKind::Absent | HeadKind::Classifier
            );

            if name == REWARD_HEAD && self.architecture.is_decoder() && plain_head {
                self.take_head(tensor)?;
            } else {
                self.replace(self.changing(name, tensor.dims())?, tensor);
            }
        }
        for (module, layer) in &adapter.layers {
            let shape = [layer.up.dim(0)?, layer.down.dim(1)?];
            let stored = self.changing(&format!("{module}.weight"), &shape)?;
            self.low_ranks.entry(stored).or_default().push(layer.clone());
        }
        self.head(&ByteCounter::default()).map(drop)
    }

    fn take_head(&mut self, weights: &Tensor) -> Result<()> {
        let labels = weights.dim(0)?;
        if self.reward_head().is_none_or(|head| head.shape()[0] != labels) {
            self.architecture.labels = numbered_labels(labels);
        }
        self.head = HeadKind::Classifier;
        self.replace(REWARD_HEAD.into(), weights);
        Ok(())
    }

    fn replace(&mut self, stored: String, tensor: &Tensor) {
        self.low_ranks.remove(&stored);
        self.tensors.insert(stored, tensor.clone().into());
    }

    /// The checkpoint's name for a tensor that an adapter changes, if it may.
    fn changing(&self, name: &str, shape: &[usize]) -> Result<String> {
        let is_table =
            ["embed_tokens.weight", "lm_head.weight"].iter().any(|end| name.ends_with(end));
        if is_table && self.is_tied()? {
            return Err(refusal(format!(
                "it changes `{name}` in a model whose input and output tables are tied, which is not supported"
            )));
        }
        let stored = self.tensor_named(name)?.clone();
        match self.tensors[&stored].shape() {
            found if found == shape => Ok(stored),
            found => Err(refusal(format!(
                "it was made for another model: its `{name}` has shape {shape:?}, and the model's {found:?}"
            ))),
        }
    }
}
