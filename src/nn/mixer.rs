//! The part of a layer in which tokens meet: attention, or Qwen3.5's gated delta rule.

use super::builder::Builder;
use super::layer::LayerSpec;
use crate::ops::{
    Activation, Adapted, Affine, Delta, DeltaHeads, Load, Result, ScoreTerms, TAPS, Weight,
};

/// The norms between the projections and attention.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeadNorms {
    None,
    /// Over each query head and each key head.
    EachHead,
    /// Likewise, and over each value head with no weights, as in Gemma 4.
    WithValues,
    /// Over all of a row's queries, and over all its keys, as in OLMo.
    AllHeads,
}

#[derive(Clone, Copy)]
pub(super) struct DeltaSpec {
    pub heads: DeltaHeads,
    /// The length of the convolution, at most [`TAPS`].
    pub taps: usize,
    pub gate: Activation,
}

pub(super) enum Rule<L: Load> {
    Attention { norms: [Option<L::Norm>; 3], terms: Option<ScoreTerms<L>> },
    Delta(Delta<L>),
}

pub(super) struct Mixer<L: Load> {
    /// Gives the rows that the rule takes.
    pub in_proj: Adapted<L::Matrix>,
    pub rule: Rule<L>,
    /// Its activation multiplies the rule's output.
    pub gate: Option<(Adapted<L::Matrix>, Activation)>,
    pub out_proj: Adapted<L::Matrix>,
}

impl<L: Load> Mixer<L> {
    pub fn load(spec: &LayerSpec, place: &Builder<'_, L>) -> Result<Self> {
        match spec.delta {
            Some(delta) => Self::delta(spec, delta, &place.at("linear_attn")),
            None => Self::attention(spec, place),
        }
    }

    fn attention(spec: &LayerSpec, place: &Builder<'_, L>) -> Result<Self> {
        let (hidden_size, heads) = (spec.hidden_size, spec.attention.heads);
        let (query_width, key_width) = (heads.query_width(), heads.key_width());
        let queries = query_width * if spec.gated_attention { 2 } else { 1 };
        let own = if spec.keys_of.is_some() { 1 } else { 3 };
        let (names, outputs) = (spec.qkv_proj, [queries, key_width, key_width]);
        let names = &names[..own.min(names.len())];
        let mut qkv = place.parts(names, &outputs[..own], hidden_size, &spec.qkv_bias)?;
        if spec.keys_of.is_some() {
            // The first checkpoints hold these, though no layer reads them.
            for name in ["k_proj", "v_proj", "k_norm"] {
                place.at("self_attn").at(name).pass_over();
            }
        }
        if spec.interleaved {
            // Putting a head's even numbers first, in queries and keys alike, leaves every score as
            // it was and lets one rotary kernel serve all models.
            for part in &mut qkv[..2] {
                *part = part.within_groups(heads.size, evens_first(heads.size));
            }
        }
        // Each head's gate lies behind its query.
        let half = |first: usize| qkv[0].within_groups(2 * heads.size, first..first + heads.size);
        let gate = spec.gated_attention.then(|| half(heads.size));
        if spec.gated_attention {
            qkv[0] = half(0);
        }

        let norm = |name, size| place.at("self_attn").norm(name, size, spec.norm);
        let [query_size, key_size] = match spec.head_norms {
            HeadNorms::AllHeads => [query_width, key_width],
            _ => [heads.size; 2],
        };
        let (normed, has_keys) = (spec.head_norms != HeadNorms::None, spec.keys_of.is_none());
        let norms_values = has_keys && spec.head_norms == HeadNorms::WithValues;
        let norms = [
            normed.then(|| norm("q_norm", query_size)).transpose()?,
            (normed && has_keys).then(|| norm("k_norm", key_size)).transpose()?,
            norms_values.then(|| place.weightless_norm(heads.size, spec.norm)).transpose()?,
        ];
        let terms = match spec.relative {
            Some(relative) => Some(ScoreTerms::Relative(relative.load(
                place,
                hidden_size,
                heads,
                spec.norm.epsilon,
            )?)),
            None if spec.sinks => {
                Some(ScoreTerms::Sinks(place.vector("self_attn.sinks", heads.query)?))
            }
            None => None,
        };
        let gate = gate.map(|gate| place.fused(vec![gate])).transpose()?;
        Ok(Self {
            in_proj: place.fused(qkv)?,
            rule: Rule::Attention { norms, terms },
            gate: gate.map(|gate| (gate, Activation::Sigmoid)),
            out_proj: place.projection(spec.o_proj, [hidden_size, query_width], spec.o_bias)?,
        })
    }

    fn delta(spec: &LayerSpec, delta: DeltaSpec, place: &Builder<'_, L>) -> Result<Self> {
        let (hidden_size, DeltaSpec { heads, taps, gate }) = (spec.hidden_size, delta);
        let (channels, width) = (heads.channels(), heads.value_width());
        let names = ["in_proj_qkv", "in_proj_a", "in_proj_b"];
        let parts =
            place.parts(&names, &[channels, heads.value, heads.value], hidden_size, &[false; 3]);
        let stored = place.tensor("conv1d.weight", &[channels, 1, taps])?;
        let convolution = Weight::new(vec![TAPS, channels], stored.dtype(), move || {
            stored.read()?.squeeze(1)?.t()?.pad_with_zeros(0, TAPS - taps, 0)
        });
        let rule = Delta {
            heads,
            convolution: place.load.load_vector(convolution)?,
            log_rates: place.vector("A_log", heads.value)?,
            step_biases: place.vector("dt_bias", heads.value)?,
            norm: place.vector("norm.weight", heads.value_size)?,
            epsilon: spec.norm.epsilon,
        };
        Ok(Self {
            in_proj: place.fused(parts?)?,
            rule: Rule::Delta(rule),
            gate: Some((place.projection("in_proj_z", [width, hidden_size], false)?, gate)),
            out_proj: place.projection("out_proj", [hidden_size, width], false)?,
        })
    }
}

pub(super) fn evens_first(count: usize) -> impl Iterator<Item = usize> + Clone {
    (0..count).step_by(2).chain((1..count).step_by(2))
}

impl Affine {
    /// The outputs `picked` of each group of `size`.
    pub(super) fn within_groups(
        &self,
        size: usize,
        picked: impl Iterator<Item = usize> + Clone,
    ) -> Self {
        let groups = (0..self.weight.shape()[0]).step_by(size);
        let rows = groups.flat_map(|first| picked.clone().map(move |at| (first + at) as u32));
        let pick = |weight: &Weight| weight.clone().reordered(rows.clone().collect());
        Self { weight: pick(&self.weight), bias: self.bias.as_ref().map(pick) }
    }
}
