//! The part of a layer that treats each token alone: an MLP, a mixture of experts, or both.

use super::builder::Builder;
use super::layer::LayerSpec;
use super::mixer::evens_first;
use crate::ops::{Activation, Adapted, Affine, Experts, Load, Ops, Result, Routing};

#[derive(Clone, Copy)]
pub(super) struct MixtureSpec {
    pub routing: Routing,
    /// Of one expert.
    pub intermediate_size: usize,
    pub form: MixtureForm,
}

/// What stands beside the experts, and how they are stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MixtureForm {
    Qwen3,
    /// An expert of the layer's `intermediate_size` takes every row, behind a gate.
    Qwen3_5,
    /// The layer keeps its MLP. The experts and their router have norms of their own.
    Gemma4,
    /// With biases. In a tensor for all experts, each matrix is transposed, and gates and values
    /// come in turn.
    GptOss,
}

pub(super) struct Mlp<L: Load> {
    up_proj: Adapted<L::Matrix>,
    gated: bool,
    activation: Activation,
    down_proj: Adapted<L::Matrix>,
}

pub(super) enum FeedForward<L: Load> {
    Dense(Mlp<L>),
    Experts(Experts<L>),
    SharedExpert {
        experts: Experts<L>,
        shared: Mlp<L>,
        gate: L::Matrix,
    },
    /// The norms are before the router, before the experts, after them, and after the MLP.
    Beside {
        experts: Experts<L>,
        mlp: Mlp<L>,
        norms: [L::Norm; 4],
    },
}

impl<L: Load> Mlp<L> {
    fn load(spec: &LayerSpec, place: &Builder<'_, L>, up: &[&str], down: &str) -> Result<Self> {
        let &LayerSpec { hidden_size, intermediate_size, gated, activation, mlp_bias, .. } = spec;
        let outputs = vec![intermediate_size; if gated { 2 } else { 1 }];
        Ok(Self {
            up_proj: place.fused(place.parts(up, &outputs, hidden_size, &[mlp_bias; 2])?)?,
            down_proj: place.projection(down, [hidden_size, intermediate_size], mlp_bias)?,
            gated,
            activation,
        })
    }
}

impl MixtureSpec {
    /// Each expert's `up` and `down`. Checkpoints hold a tensor for each expert, or one for all.
    fn weights<L: Load>(
        self,
        place: &Builder<'_, L>,
        hidden_size: usize,
    ) -> Result<[Vec<Affine>; 2]> {
        let (count, inner) = (self.routing.experts, self.intermediate_size);
        let stacked = |name: &str, [outputs, inputs]: [usize; 2]| -> Result<Vec<Affine>> {
            if self.form != MixtureForm::GptOss {
                let all = place.tensor(name, &[count, outputs, inputs])?;
                return Ok((0..count).map(|expert| all.entry(expert).unbiased()).collect());
            }
            let all = place.tensor(name, &[count, inputs, outputs])?;
            let biases = place.tensor(&format!("{name}_bias"), &[count, outputs])?;
            let expert =
                |at| Affine { weight: all.entry(at).transposed(), bias: Some(biases.entry(at)) };
            Ok((0..count).map(expert).collect())
        };
        if place.shape_of("gate_up_proj").is_some() {
            let mut up = stacked("gate_up_proj", [2 * inner, hidden_size])?;
            for up in up.iter_mut().filter(|_| self.form == MixtureForm::GptOss) {
                *up = up.within_groups(2 * inner, evens_first(2 * inner));
            }
            return Ok([up, stacked("down_proj", [hidden_size, inner])?]);
        }
        let biased = self.form == MixtureForm::GptOss;
        let expert = |index: usize| {
            let place = place.at(index);
            let up =
                place.parts(&["gate_proj", "up_proj"], &[inner; 2], hidden_size, &[biased; 2])?;
            Ok((Affine::joined(up), place.part("down_proj", [hidden_size, inner], biased)?))
        };
        (0..count).map(expert).collect::<Result<(Vec<_>, Vec<_>)>>().map(Into::into)
    }

    fn load<L: Load>(self, spec: &LayerSpec, place: &Builder<'_, L>) -> Result<Experts<L>> {
        let (router, experts) = match self.form {
            MixtureForm::Qwen3 | MixtureForm::Qwen3_5 => ("mlp.gate", "mlp.experts"),
            MixtureForm::Gemma4 => ("router.proj", "experts"),
            MixtureForm::GptOss => ("mlp.router", "mlp.experts"),
        };
        let (routing, biased) = (self.routing, self.form == MixtureForm::GptOss);
        // The router comes first: its shape bounds the number of experts that a config can claim.
        let router = place.linear(router, [routing.experts, spec.hidden_size], biased)?;
        let scales = || place.vector("router.per_expert_scale", routing.experts);
        let [up, down] = self.weights(&place.at(experts), spec.hidden_size)?;
        Ok(Experts {
            routing,
            router,
            scales: (self.form == MixtureForm::Gemma4).then(scales).transpose()?,
            up: place.experts(up)?,
            activation: spec.activation,
            down: place.experts(down)?,
        })
    }
}

impl<L: Load> FeedForward<L> {
    pub fn load(spec: &LayerSpec, place: &Builder<'_, L>) -> Result<Self> {
        let dense = || Mlp::load(spec, place, spec.up_proj, spec.down_proj);
        let Some(mixture) = spec.mixture else { return dense().map(Self::Dense) };
        let (experts, hidden_size) = (mixture.load(spec, place)?, spec.hidden_size);
        Ok(match mixture.form {
            MixtureForm::Qwen3 | MixtureForm::GptOss => Self::Experts(experts),
            MixtureForm::Qwen3_5 => {
                let shared = place.at("mlp.shared_expert");
                let shared = Mlp::load(spec, &shared, &["gate_proj", "up_proj"], "down_proj")?;
                // Its one output is repeated, to multiply the expert's inner row number by number.
                let gate = place.tensor("mlp.shared_expert_gate.weight", &[1, hidden_size])?;
                let gate = gate.reordered(vec![0; spec.intermediate_size]).unbiased();
                Self::SharedExpert { experts, shared, gate: place.load.load_matrix(gate)? }
            }
            MixtureForm::Gemma4 => {
                let scale = place.tensor("router.scale", &[hidden_size])?;
                let scale = scale.affine((hidden_size as f64).powf(-0.5), 0.0).unbiased();
                let norm = |name| place.norm(name, hidden_size, spec.norm);
                let norms = [
                    place.load.load_norm(spec.norm.kind, spec.norm.epsilon, scale)?,
                    norm("pre_feedforward_layernorm_2")?,
                    norm("post_feedforward_layernorm_2")?,
                    norm("post_feedforward_layernorm_1")?,
                ];
                Self::Beside { experts, mlp: dense()?, norms }
            }
        })
    }
}

impl<O: Ops> Mlp<O> {
    fn inner(&self, ops: &O, x: &O::Activations) -> Result<O::Activations> {
        let up = ops.project(x, &self.up_proj)?;
        if self.gated { ops.gate(&up, self.activation) } else { ops.activate(up, self.activation) }
    }

    fn forward(&self, ops: &O, x: &O::Activations) -> Result<O::Activations> {
        ops.project(&self.inner(ops, x)?, &self.down_proj)
    }
}

impl<O: Ops> FeedForward<O> {
    /// `x` is `residual` after the layer's norm, where it has one.
    pub fn forward(
        &self,
        ops: &O,
        x: &O::Activations,
        residual: &O::Activations,
    ) -> Result<O::Activations> {
        match self {
            Self::Dense(mlp) => mlp.forward(ops, x),
            Self::Experts(experts) => ops.experts(x, x, experts),
            Self::SharedExpert { experts, shared, gate } => {
                let gates = ops.activate(ops.linear(x, gate)?, Activation::Sigmoid)?;
                let inner = ops.multiply(gates, &shared.inner(ops, x)?)?;
                ops.add(ops.project(&inner, &shared.down_proj)?, &ops.experts(x, x, experts)?)
            }
            Self::Beside { experts, mlp, norms: [router, before, after, after_mlp] } => {
                let dense = ops.norm(&mlp.forward(ops, x)?, after_mlp)?;
                let (x, routed_by) = (ops.norm(residual, before)?, ops.norm(residual, router)?);
                ops.add(dense, &ops.norm(&ops.experts(&x, &routed_by, experts)?, after)?)
            }
        }
    }
}
