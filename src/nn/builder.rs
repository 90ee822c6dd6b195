//! Finds a checkpoint's tensors by name, checks their shapes and hands them to a backend.

use std::cell::Cell;

use candle_core::DType;

use super::architecture::LayerPlan;
use super::{Architecture, Tensors, refusal};
use crate::ops::{Heads, Load, NormKind, RelativeWeights, Result, Weight};

/// A place in a checkpoint's tree of names.
pub(super) struct Builder<'a, L, A = Architecture> {
    pub load: &'a L,
    pub architecture: &'a A,
    tensors: &'a Tensors,
    pub prefix: String,
}

impl<'a, L: Load, A> Builder<'a, L, A> {
    pub fn new(load: &'a L, architecture: &'a A, tensors: &'a Tensors) -> Self {
        Self { load, architecture, tensors, prefix: String::new() }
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
        if weight.shape() != shape {
            return Err(refusal(format!(
                "tensor `{full}` has shape {:?}, but config.json implies {shape:?}",
                weight.shape()
            )));
        }
        if !matches!(weight.dtype(), DType::F32 | DType::BF16 | DType::F16 | DType::F64) {
            return Err(refusal(format!(
                "tensor `{full}` is {:?}; supported are f32, bf16 and f16",
                weight.dtype()
            )));
        }
        Ok(weight.clone().named(full))
    }

    /// The weight and bias of the linear layer `name`.
    pub fn parts(&self, name: &str, outputs: usize, inputs: usize, biased: bool) -> Result<Parts> {
        let layer = self.at(name);
        let bias = biased.then(|| layer.tensor("bias", &[outputs])).transpose()?;
        Ok(Parts { weight: layer.tensor("weight", &[outputs, inputs])?, bias })
    }

    pub fn linear(
        &self,
        name: &str,
        outputs: usize,
        inputs: usize,
        biased: bool,
    ) -> Result<L::Matrix> {
        let Parts { weight, bias } = self.parts(name, outputs, inputs, biased)?;
        self.load.load_matrix(weight, bias)
    }

    /// Layers that read the same input, as one product.
    pub fn joined<const N: usize>(&self, layers: [Parts; N]) -> Result<L::Matrix> {
        let (weights, biases): (Vec<_>, Vec<_>) =
            layers.into_iter().map(|parts| (parts.weight, parts.bias)).unzip();
        let bias = biases.into_iter().collect::<Option<Vec<_>>>().map(Weight::joined);
        self.load.load_matrix(Weight::joined(weights), bias)
    }

    /// A convolution, as a product with each flattened patch of its input.
    pub fn convolution(&self, name: &str, shape: &[usize], biased: bool) -> Result<L::Matrix> {
        let layer = self.at(name);
        let bias = biased.then(|| layer.tensor("bias", &shape[..1])).transpose()?;
        self.load.load_matrix(layer.tensor("weight", shape)?.flattened(), bias)
    }

    /// A norm outside the text model, whose form the architecture does not give.
    pub fn norm_of(
        &self,
        kind: NormKind,
        epsilon: f32,
        name: &str,
        width: usize,
    ) -> Result<L::Norm> {
        let norm = self.at(name);
        let bias = (kind == NormKind::Layer).then(|| norm.tensor("bias", &[width])).transpose()?;
        self.load.load_norm(kind, epsilon, norm.tensor("weight", &[width])?, bias)
    }
}

impl<L: Load> Builder<'_, L> {
    /// The place and plan of each layer of the text model.
    pub fn layers(&self, name: &str) -> Result<impl Iterator<Item = (Self, LayerPlan)>> {
        let plans = &self.architecture.layers;
        Ok(self.list(name, plans.len())?.into_iter().zip(plans.iter().copied()))
    }

    pub fn table(&self, name: &str, rows: usize) -> Result<L::Matrix> {
        self.linear(name, rows, self.architecture.width, false)
    }

    pub fn norm(&self, name: &str, width: usize, biased: bool) -> Result<L::Norm> {
        let norm = self.at(name);
        let mut weight = norm.tensor("weight", &[width])?;
        if self.architecture.family.is_gemma() {
            // Gemma stores each weight less one.
            weight = Weight::new(vec![width], DType::F32, move || weight.read_f32()? + 1.0);
        }
        let bias = biased.then(|| norm.tensor("bias", &[width])).transpose()?;
        self.load.load_norm(self.architecture.norm, self.architecture.epsilon, weight, bias)
    }
}

/// A linear layer that has not been loaded.
pub(super) struct Parts {
    pub weight: Weight,
    pub bias: Option<Weight>,
}

/// A backend that reads nothing and adds up what it would have held.
pub(super) struct Tally<'a> {
    size: &'a dyn Fn(DType) -> usize,
    bytes: Cell<u64>,
}

impl<'a> Tally<'a> {
    pub fn new(size: &'a dyn Fn(DType) -> usize) -> Self {
        Self { size, bytes: Cell::new(0) }
    }

    pub fn total(&self) -> u64 {
        self.bytes.get()
    }

    fn count(&self, weights: [Option<Weight>; 2]) -> Result<()> {
        for weight in weights.iter().flatten() {
            self.bytes.update(|bytes| {
                bytes
                    + (weight.shape().iter().product::<usize>() * (self.size)(weight.dtype()))
                        as u64
            });
        }
        Ok(())
    }
}

impl Load for Tally<'_> {
    type Matrix = ();
    type Norm = ();
    type Relative = ();

    fn load_matrix(&self, weight: Weight, bias: Option<Weight>) -> Result<()> {
        self.count([Some(weight), bias])
    }

    fn load_norm(&self, _: NormKind, _: f32, weight: Weight, bias: Option<Weight>) -> Result<()> {
        self.count([Some(weight), bias])
    }

    fn load_relative(&self, weights: RelativeWeights, _: Heads) -> Result<()> {
        self.count([Some(weights.keys), Some(weights.queries)])
    }
}
