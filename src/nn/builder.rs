//! Finds a checkpoint's tensors by name, checks their shapes and hands them to a backend.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use candle_core::DType;

use super::config::refusal;
use super::lora::{LowRanks, halves};
use crate::ops::{Adapted, Affine, Load, NormKind, Result, Weight};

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
    low_ranks: &'a LowRanks,
    /// The tensors that have been asked for, from any place.
    used: Rc<RefCell<BTreeSet<&'a str>>>,
    pub prefix: String,
}

impl<'a, L: Load> Builder<'a, L> {
    pub fn new(load: &'a L, tensors: &'a Tensors) -> Self {
        static NONE: LowRanks = LowRanks::new();
        Self { load, tensors, low_ranks: &NONE, used: Rc::default(), prefix: String::new() }
    }

    pub fn adapted(self, low_ranks: &'a LowRanks) -> Self {
        Self { low_ranks, ..self }
    }

    /// Runs `load`, and refuses a checkpoint with a tensor that it did not ask for: leaving one out
    /// would change the numbers in silence. A tensor with one of `spare` in its path may be left.
    pub fn using_all<T>(
        &self,
        spare: &[&str],
        load: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<()> {
        load(self)?;
        let used = self.used.borrow();
        let unused = |name: &&String| {
            !used.contains(name.as_str()) && !name.split('.').any(|part| spare.contains(&part))
        };
        let unused: Vec<_> = self.tensors.keys().filter(unused).collect();
        let Some(first) = unused.first() else { return Ok(()) };
        let others = match unused.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Err(refusal(format!(
            "the checkpoint has the tensor `{first}`{others}, which the model of its config.json does not use"
        )))
    }

    fn below(&self) -> impl Iterator<Item = &'a str> {
        let from = self.tensors.range(self.prefix.clone()..).map(|(name, _)| name.as_str());
        from.take_while(|name| name.starts_with(&self.prefix))
    }

    /// Lets any tensors at this place go unused.
    pub fn pass_over(&self) {
        self.used.borrow_mut().extend(self.below());
    }

    fn with_prefix(&self, prefix: String) -> Self {
        Self { prefix, used: Rc::clone(&self.used), ..*self }
    }

    pub fn at(&self, name: impl std::fmt::Display) -> Self {
        self.with_prefix(format!("{}{name}.", self.prefix))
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
        Ok(self.with_prefix(prefix.to_owned()))
    }

    /// The place of each of the `count` layers in the list `name`. Any more would be left out
    /// silently, so they are refused.
    pub fn list(&self, name: &str, count: usize) -> Result<Vec<Self>> {
        let list = self.at(name);
        if list.at(count).below().next().is_some() {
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

    /// With any adapters merged in, which suits all but a layer's projections.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Weight> {
        let frozen = self.frozen(name, shape)?;
        let low_ranks = self.low_ranks.get(&frozen.parts()[0].name).into_iter().flatten();
        Ok(low_ranks.fold(frozen, |weight, low_rank| low_rank.merged(weight)))
    }

    fn frozen(&self, name: &str, shape: &[usize]) -> Result<Weight> {
        let full = format!("{}{name}", self.prefix);
        // The first BERT checkpoints have TensorFlow's names for a norm's parameters.
        let older = full
            .replace("LayerNorm.weight", "LayerNorm.gamma")
            .replace("LayerNorm.bias", "LayerNorm.beta");
        let found =
            self.tensors.get_key_value(&full).or_else(|| self.tensors.get_key_value(&older));
        let (stored, weight) =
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
        self.used.borrow_mut().insert(stored);
        Ok(weight.clone().named(full))
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<L::Vector> {
        self.load.load_vector(self.tensor(name, &[len])?)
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

    /// A [`linear`](Self::linear) layer that is [part of a layer](Load::load_projection).
    pub fn projection(
        &self,
        name: &str,
        shape: [usize; 2],
        biased: bool,
    ) -> Result<Adapted<L::Matrix>> {
        self.fused(vec![self.part(name, shape, biased)?])
    }

    /// A projection without its adapters, which [`fused`](Self::fused) or
    /// [`experts`](Self::experts) then finds by the weight's [parts](Weight::parts).
    pub fn part(&self, name: &str, shape: [usize; 2], biased: bool) -> Result<Affine> {
        let Affine { bias, .. } = self.weights(name, &shape, biased)?;
        Ok(Affine { weight: self.at(name).frozen("weight", &shape)?, bias })
    }

    /// [Projections](Self::part) that read the same input. With one name, they are stored as one.
    pub fn parts(
        &self,
        names: &[&str],
        outputs: &[usize],
        inputs: usize,
        biased: &[bool],
    ) -> Result<Vec<Affine>> {
        let total = [outputs.iter().sum()];
        let each = names.iter().zip(if names.len() == 1 { &total } else { outputs }).zip(biased);
        each.map(|((name, &rows), &biased)| self.part(name, [rows, inputs], biased)).collect()
    }

    /// [`parts`](Self::parts) as one product.
    pub fn fused(&self, mut parts: Vec<Affine>) -> Result<Adapted<L::Matrix>> {
        let weights = if parts.len() == 1 { parts.remove(0) } else { Affine::joined(parts) };
        let low_rank =
            self.low_rank(&[&weights.weight], |mut half| self.load.load_matrix(half.remove(0)))?;
        Ok(Adapted { frozen: self.load.load_projection(weights)?, low_rank })
    }

    /// A projection for each expert.
    pub fn experts(&self, each: Vec<Affine>) -> Result<Adapted<L::Matrices>> {
        let weights = Vec::from_iter(each.iter().map(|expert| &expert.weight));
        let low_rank = self.low_rank(&weights, |halves| self.load.load_matrices(halves))?;
        Ok(Adapted { frozen: self.load.load_matrices(each)?, low_rank })
    }

    fn low_rank<M>(
        &self,
        weights: &[&Weight],
        load: impl Fn(Vec<Affine>) -> Result<M>,
    ) -> Result<Option<[M; 2]>> {
        let load = |half: Vec<Weight>| load(half.into_iter().map(Weight::unbiased).collect());
        halves(weights, self.low_ranks).map(|[down, up]| Ok([load(down)?, load(up)?])).transpose()
    }

    /// A convolution, as a product with each flattened patch of its input.
    pub fn convolution(&self, name: &str, shape: &[usize], biased: bool) -> Result<L::Matrix> {
        let Affine { weight, bias } = self.weights(name, shape, biased)?;
        let weight = weight.reshaped(vec![shape[0], shape[1..].iter().product()]);
        self.load.load_matrix(Affine { weight, bias })
    }

    pub fn norm(&self, name: &str, size: usize, spec: NormSpec) -> Result<L::Norm> {
        let Affine { mut weight, bias } = self.weights(name, &[size], spec.biased)?;
        if spec.unit_offset {
            weight = weight.affine(1.0, 1.0);
        }
        self.load.load_norm(spec.kind, spec.epsilon, Affine { weight, bias })
    }

    pub fn weightless_norm(&self, size: usize, spec: NormSpec) -> Result<L::Norm> {
        self.load.load_norm(spec.kind, spec.epsilon, Weight::filled(size, 1.0).unbiased())
    }
}
