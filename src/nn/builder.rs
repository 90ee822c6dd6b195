//! Finds a checkpoint's tensors by name, checks their shapes and hands them to a backend.

use std::cell::Cell;
use std::collections::BTreeMap;

use candle_core::{DType, Device, Tensor};

use super::config::refusal;
use crate::ops::{Affine, Heads, Load, NormKind, RelativeWeights, Result, Weight};

/// A checkpoint's tensors by name.
pub(crate) type Tensors = BTreeMap<String, Weight>;

#[derive(Clone, Copy)]
pub(super) struct NormSpec {
    pub kind: NormKind,
    pub epsilon: f32,
    pub biased: bool,
    /// Whether each weight is stored less one, as in Gemma.
    pub unit_offset: bool,
}

impl NormSpec {
    pub fn rms(epsilon: f32) -> Self {
        Self { kind: NormKind::Rms, ..Self::layer(epsilon, false) }
    }

    pub fn layer(epsilon: f32, biased: bool) -> Self {
        Self { kind: NormKind::Layer, epsilon, biased, unit_offset: false }
    }
}

/// A place in a checkpoint's tree of names.
pub(super) struct Builder<'a, L> {
    pub load: &'a L,
    tensors: &'a Tensors,
    pub prefix: String,
}

impl<'a, L: Load> Builder<'a, L> {
    pub fn new(load: &'a L, tensors: &'a Tensors) -> Self {
        Self { load, tensors, prefix: String::new() }
    }

    pub fn at(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..*self }
    }

    /// The place that holds the tensor `name`. Each class, and each version of transformers,
    /// nests the same body under a prefix of its own.
    pub fn holding(&self, name: &str) -> Result<Self> {
        let prefixes = self.tensors.keys().filter_map(|full| full.strip_suffix(name));
        let prefix = prefixes
            .filter(|prefix| prefix.is_empty() || prefix.ends_with('.'))
            .min_by_key(|prefix| prefix.len());
        let prefix =
            prefix.ok_or_else(|| refusal(format!("the checkpoint has no tensor `{name}`")))?;
        Ok(Self { prefix: prefix.to_owned(), ..*self })
    }

    /// The place of each of the `count` layers in the list `name`. Any more would be left out
    /// silently, so they are refused.
    pub fn list(&self, name: &str, count: usize) -> Result<Vec<Self>> {
        let list = self.at(name);
        let exists = |index: usize| {
            let prefix = list.at(index).prefix;
            self.tensors.keys().any(|name| name.starts_with(&prefix))
        };
        if exists(count) {
            return Err(refusal(format!(
                "the checkpoint has more layers than the {count} in config.json"
            )));
        } else if count > self.tensors.len() {
            return Err(refusal(format!(
                "the checkpoint has fewer layers than the {count} in config.json"
            )));
        }
        Ok((0..count).map(|index| list.at(index)).collect())
    }

    pub fn shape_of(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(&format!("{}{name}", self.prefix)).map(Weight::shape)
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Weight> {
        let full = format!("{}{name}", self.prefix);
        // The first BERT checkpoints have TensorFlow's names for a norm's parameters.
        let older = full
            .replace("LayerNorm.weight", "LayerNorm.gamma")
            .replace("LayerNorm.bias", "LayerNorm.beta");
        let found = self.tensors.get(&full).or_else(|| self.tensors.get(&older));
        let weight =
            found.ok_or_else(|| refusal(format!("the checkpoint has no tensor `{full}`")))?;
        let (found, dtype) = (weight.shape(), weight.dtype());
        if found != shape {
            return Err(refusal(format!(
                "tensor `{full}` has shape {found:?}, but config.json implies {shape:?}"
            )));
        }
        if !matches!(dtype, DType::F32 | DType::BF16 | DType::F16 | DType::F64) {
            return Err(refusal(format!(
                "tensor `{full}` is {dtype:?}; supported are f32, bf16 and f16"
            )));
        }
        Ok(weight.clone().named(full))
    }

    /// The weight and bias of the module `name`.
    pub fn weights(&self, name: &str, shape: &[usize], biased: bool) -> Result<Affine> {
        let module = self.at(name);
        let bias = biased.then(|| module.tensor("bias", &shape[..1])).transpose()?;
        Ok(Affine { weight: module.tensor("weight", shape)?, bias })
    }

    /// `shape` is `[outputs, inputs]`.
    pub fn linear(&self, name: &str, shape: [usize; 2], biased: bool) -> Result<L::Matrix> {
        self.load.load_matrix(self.weights(name, &shape, biased)?)
    }

    /// Linear layers that read the same input. With one name, they are stored as one.
    pub fn parts(
        &self,
        names: &[&str],
        outputs: &[usize],
        inputs: usize,
        biased: &[bool],
    ) -> Result<Vec<Affine>> {
        let total = [outputs.iter().sum()];
        let each = names.iter().zip(if names.len() == 1 { &total } else { outputs }).zip(biased);
        each.map(|((name, &rows), &biased)| self.weights(name, &[rows, inputs], biased)).collect()
    }

    /// [`parts`](Self::parts) as one product. If any has a bias, the others get zeros.
    pub fn fused(&self, parts: Vec<Affine>) -> Result<L::Matrix> {
        let bias = |part: &Affine| match part.bias.clone() {
            Some(bias) => Ok(bias),
            None => {
                Tensor::zeros(part.weight.shape()[0], DType::F32, &Device::Cpu).map(Weight::from)
            }
        };
        let biased = parts.iter().any(|part| part.bias.is_some());
        let biases = biased.then(|| parts.iter().map(bias).collect()).transpose()?;
        let weight = Weight::joined(parts.into_iter().map(|part| part.weight).collect());
        self.load.load_matrix(Affine { weight, bias: biases.map(Weight::joined) })
    }

    /// A convolution, as a product with each flattened patch of its input.
    pub fn convolution(&self, name: &str, shape: &[usize], biased: bool) -> Result<L::Matrix> {
        let Affine { weight, bias } = self.weights(name, shape, biased)?;
        self.load.load_matrix(Affine { weight: weight.flattened(), bias })
    }

    pub fn norm(&self, name: &str, size: usize, spec: NormSpec) -> Result<L::Norm> {
        let Affine { mut weight, bias } = self.weights(name, &[size], spec.biased)?;
        if spec.unit_offset {
            weight = Weight::new(vec![size], DType::F32, move || weight.read_f32()? + 1.0);
        }
        self.load.load_norm(spec.kind, spec.epsilon, Affine { weight, bias })
    }
}

/// A backend that reads nothing and adds up what it would have held.
pub(super) struct ByteCounter<'a> {
    size: &'a dyn Fn(DType) -> usize,
    bytes: Cell<u64>,
}

impl<'a> ByteCounter<'a> {
    pub fn new(size: &'a dyn Fn(DType) -> usize) -> Self {
        Self { size, bytes: Cell::new(0) }
    }

    pub fn total(&self) -> u64 {
        self.bytes.get()
    }

    fn count(&self, first: Weight, second: Option<Weight>) -> Result<()> {
        for weight in [first].into_iter().chain(second) {
            let count: usize = weight.shape().iter().product();
            self.bytes.update(|bytes| bytes + (count * (self.size)(weight.dtype())) as u64);
        }
        Ok(())
    }
}

impl Load for ByteCounter<'_> {
    type Matrix = ();
    type Norm = ();
    type Relative = ();

    fn load_matrix(&self, weights: Affine) -> Result<()> {
        self.count(weights.weight, weights.bias)
    }

    fn load_norm(&self, _: NormKind, _: f32, weights: Affine) -> Result<()> {
        self.load_matrix(weights)
    }

    fn load_relative(&self, weights: RelativeWeights, _: Heads) -> Result<()> {
        self.count(weights.keys, Some(weights.queries))
    }
}
