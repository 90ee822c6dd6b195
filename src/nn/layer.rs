//! One transformer layer: how it is described, loaded and run. Text models, vision towers and
//! Whisper are all made of it.

use super::builder::{Builder, NormSpec};
use super::relative::RelativeSpec;
use crate::ops::{Activation, Affine, Attention, HeadSteps, Load, Ops, Result};

/// The usual names of the norms over each query and key head.
pub(super) const QK_NORMS: Option<[&str; 2]> = Some(["self_attn.q_norm", "self_attn.k_norm"]);

/// A layer's sizes, options and tensor names.
#[derive(Clone, Copy)]
pub(super) struct LayerSpec {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub attention: Attention,
    /// An index into the model's rotary frequencies.
    pub rotary: Option<usize>,
    /// Whether rotary pairs are neighbours in a head. It needs three names in `qkv_proj`.
    pub interleaved: bool,
    pub relative: Option<RelativeSpec>,
    pub norm: NormSpec,
    pub norms: Norms<&'static str>,
    pub qk_norms: Option<[&'static str; 2]>,
    /// Queries, keys and values: three names, or one if they are stored together.
    pub qkv_proj: &'static [&'static str],
    pub qkv_bias: [bool; 3],
    pub o_proj: &'static str,
    pub o_bias: bool,
    /// If `gated`, gates and values: two names, or one if they are stored together.
    pub up_proj: &'static [&'static str],
    pub gated: bool,
    pub activation: Activation,
    pub down_proj: &'static str,
    pub mlp_bias: bool,
}

/// Where a layer's norms stand.
#[derive(Clone, Copy)]
pub(super) enum Norms<N> {
    /// Before each branch. ModernBERT's first layer has none before attention.
    Before { attention: Option<N>, mlp: N },
    /// Before and after each branch, as in Gemma.
    Around { attention: [N; 2], mlp: [N; 2] },
    /// One, whose output feeds both branches side by side, as in Cohere.
    Shared(N),
    /// On the sum after each branch, as in BERT.
    After { attention: N, mlp: N },
}

impl Norms<&'static str> {
    pub fn before(attention: &'static str, mlp: &'static str) -> Self {
        Self::Before { attention: Some(attention), mlp }
    }

    fn load<N>(self, load: impl Fn(&str) -> Result<N>) -> Result<Norms<N>> {
        Ok(match self {
            Self::Before { attention, mlp } => {
                Norms::Before { attention: attention.map(&load).transpose()?, mlp: load(mlp)? }
            }
            Self::Around { attention: [a, b], mlp: [c, d] } => {
                Norms::Around { attention: [load(a)?, load(b)?], mlp: [load(c)?, load(d)?] }
            }
            Self::Shared(name) => Norms::Shared(load(name)?),
            Self::After { attention, mlp } => {
                Norms::After { attention: load(attention)?, mlp: load(mlp)? }
            }
        })
    }
}

impl LayerSpec {
    /// With Llama's wiring and names, and no biases.
    pub fn new(
        hidden_size: usize,
        intermediate_size: usize,
        attention: Attention,
        norm: NormSpec,
        activation: Activation,
    ) -> Self {
        Self {
            hidden_size,
            intermediate_size,
            attention,
            rotary: None,
            interleaved: false,
            relative: None,
            norm,
            norms: Norms::before("input_layernorm", "post_attention_layernorm"),
            qk_norms: None,
            qkv_proj: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            qkv_bias: [false; 3],
            o_proj: "self_attn.o_proj",
            o_bias: false,
            up_proj: &["mlp.gate_proj", "mlp.up_proj"],
            gated: true,
            activation,
            down_proj: "mlp.down_proj",
            mlp_bias: false,
        }
    }

    pub fn biased(self, attention: bool, mlp: bool) -> Self {
        Self { qkv_bias: [attention; 3], o_bias: attention, mlp_bias: mlp, ..self }
    }

    /// Training seeds each product's dropout by the order in which the matrices load.
    pub fn load<L: Load>(&self, place: &Builder<'_, L>) -> Result<Layer<L>> {
        let Self { hidden_size, intermediate_size, attention: Attention { heads, .. }, .. } = *self;
        let outputs = [heads.query_width(), heads.key_width(), heads.key_width()];
        let mut qkv = place.parts(self.qkv_proj, &outputs, hidden_size, &self.qkv_bias)?;
        if self.interleaved {
            qkv[..2].iter_mut().for_each(|part| *part = split_pairs(part.clone(), heads.size));
        }
        let norm = |name: &str, size| place.norm(name, size, self.norm);
        let qk_norms = |[q, k]: [&str; 2]| Result::Ok([norm(q, heads.size)?, norm(k, heads.size)?]);
        let relative = |spec: RelativeSpec| spec.load(place, hidden_size, heads, self.norm.epsilon);
        let up = vec![intermediate_size; if self.gated { 2 } else { 1 }];
        Ok(Layer {
            spec: *self,
            qkv_proj: place.fused(qkv)?,
            qk_norms: self.qk_norms.map(qk_norms).transpose()?,
            norms: self.norms.load(|name| norm(name, hidden_size))?,
            relative: self.relative.map(relative).transpose()?,
            o_proj: place.linear(self.o_proj, [hidden_size, heads.query_width()], self.o_bias)?,
            up_proj: place.fused(place.parts(
                self.up_proj,
                &up,
                hidden_size,
                &[self.mlp_bias; 2],
            )?)?,
            down_proj: place.linear(
                self.down_proj,
                [hidden_size, intermediate_size],
                self.mlp_bias,
            )?,
        })
    }
}

/// Putting a head's even numbers first, in queries and keys alike, leaves every score as it was
/// and lets one rotary kernel serve all models.
fn split_pairs(Affine { weight, bias }: Affine, head_size: usize) -> Affine {
    let heads = (0..weight.shape()[0] as u32).step_by(head_size);
    let within = (0..head_size as u32).step_by(2).chain((1..head_size as u32).step_by(2));
    let order: Vec<u32> =
        heads.flat_map(|head| within.clone().map(move |index| head + index)).collect();
    Affine { bias: bias.map(|bias| bias.reordered(order.clone())), weight: weight.reordered(order) }
}

pub(super) struct Layer<L: Load> {
    pub spec: LayerSpec,
    norms: Norms<L::Norm>,
    qkv_proj: L::Matrix,
    qk_norms: Option<[L::Norm; 2]>,
    relative: Option<L::Relative>,
    pub o_proj: L::Matrix,
    up_proj: L::Matrix,
    down_proj: L::Matrix,
}

impl<O: Ops> Layer<O> {
    /// The row-wise steps before attention.
    fn before_attention(&self, ops: &O, x: &O::Activations) -> Result<O::Activations> {
        match &self.norms {
            Norms::Before { attention: Some(norm), .. }
            | Norms::Around { attention: [norm, _], .. }
            | Norms::Shared(norm) => ops.linear(&ops.norm(x, norm)?, &self.qkv_proj),
            Norms::Before { attention: None, .. } | Norms::After { .. } => {
                ops.linear(x, &self.qkv_proj)
            }
        }
    }

    /// The first half of the layer: stores the keys and values of `x`, and gives its queries.
    pub fn queries(
        &self,
        ops: &O,
        x: &O::Activations,
        rotation: Option<&O::Rotation>,
        slots: &O::Slots,
        store: &mut O::KeyValues,
    ) -> Result<O::Activations> {
        let heads = self.spec.attention.heads;
        let joined =
            ops.by_blocks([x], heads.joined_width(), |[x]| self.before_attention(ops, &x))?;
        let norms = self.qk_norms.as_ref().map(<[_; 2]>::each_ref);
        let steps = HeadSteps { heads, norms, rotation };
        ops.split_heads(joined, steps, slots, store)
    }

    /// The second half, for the rows `x` and their queries.
    pub fn finish(
        &self,
        ops: &O,
        x: &O::Activations,
        queries: O::Activations,
        store: &O::KeyValues,
        spans: &O::Spans,
    ) -> Result<O::Activations> {
        let attended =
            ops.attend(&queries, store, spans, &self.spec.attention, self.relative.as_ref())?;
        drop(queries);
        ops.by_blocks([x, &attended], self.spec.hidden_size, |[x, attended]| {
            self.after_attention(ops, x, ops.linear(&attended, &self.o_proj)?)
        })
    }

    fn mlp(&self, ops: &O, x: &O::Activations) -> Result<O::Activations> {
        let up = ops.linear(x, &self.up_proj)?;
        let inner = match self.spec.gated {
            true => ops.gate(&up, self.spec.activation)?,
            false => ops.activate(up, self.spec.activation)?,
        };
        ops.linear(&inner, &self.down_proj)
    }

    /// The row-wise steps after attention and its output projection.
    pub fn after_attention(
        &self,
        ops: &O,
        x: O::Activations,
        attended: O::Activations,
    ) -> Result<O::Activations> {
        match &self.norms {
            Norms::Before { mlp, .. } => {
                let (x, normed) = ops.add_norm(x, &attended, mlp)?;
                ops.add(x, &self.mlp(ops, &normed)?)
            }
            Norms::Around { attention: [_, after_attention], mlp: [before_mlp, after_mlp] } => {
                let (x, normed) =
                    ops.add_norm(x, &ops.norm(&attended, after_attention)?, before_mlp)?;
                ops.add(x, &ops.norm(&self.mlp(ops, &normed)?, after_mlp)?)
            }
            Norms::Shared(norm) => {
                let beside = self.mlp(ops, &ops.norm(&x, norm)?)?;
                ops.add(ops.add(x, &attended)?, &beside)
            }
            Norms::After { attention, mlp } => {
                let (_, x) = ops.add_norm(x, &attended, attention)?;
                let branch = self.mlp(ops, &x)?;
                Ok(ops.add_norm(x, &branch, mlp)?.1)
            }
        }
    }
}
