//! One transformer layer: how it is described, loaded and run. Text models, vision towers and
//! Whisper are all made of it.

use super::builder::{Builder, NormSpec};
use super::mixer::{DeltaSpec, HeadNorms, Mixer, Rule};
use super::mlp::{FeedForward, MixtureSpec};
use super::relative::RelativeSpec;
use crate::ops::{Activation, Adapted, Attention, HeadSteps, Heads, Load, Ops, Result, Segments};

/// A layer's sizes, options and tensor names.
#[derive(Clone, Copy)]
pub(super) struct LayerSpec {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub attention: Attention,
    /// It takes the place of attention.
    pub delta: Option<DeltaSpec>,
    /// An earlier layer whose keys and values this one reads, having none of its own.
    pub keys_of: Option<usize>,
    /// Whether the queries' projection also gives a gate for attention's output.
    pub gated_attention: bool,
    pub sinks: bool,
    /// An index into the model's rotary frequencies.
    pub rotary: Option<usize>,
    /// Whether rotary pairs are neighbours in a head. It needs three names in `qkv_proj`.
    pub interleaved: bool,
    pub relative: Option<RelativeSpec>,
    pub norm: NormSpec,
    pub norms: Norms<&'static str>,
    pub head_norms: HeadNorms,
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
    pub mixture: Option<MixtureSpec>,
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
    /// On the output of each branch, as in OLMo.
    Behind { attention: N, mlp: N },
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
            Self::Behind { attention, mlp } => {
                Norms::Behind { attention: load(attention)?, mlp: load(mlp)? }
            }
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
            delta: None,
            keys_of: None,
            gated_attention: false,
            sinks: false,
            rotary: None,
            interleaved: false,
            relative: None,
            norm,
            norms: Norms::before("input_layernorm", "post_attention_layernorm"),
            head_norms: HeadNorms::None,
            qkv_proj: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            qkv_bias: [false; 3],
            o_proj: "self_attn.o_proj",
            o_bias: false,
            up_proj: &["mlp.gate_proj", "mlp.up_proj"],
            gated: true,
            activation,
            down_proj: "mlp.down_proj",
            mlp_bias: false,
            mixture: None,
        }
    }

    pub fn biased(self, attention: bool, mlp: bool) -> Self {
        Self { qkv_bias: [attention; 3], o_bias: attention, mlp_bias: mlp, ..self }
    }

    /// The heads that the layer itself projects.
    pub fn own_heads(&self) -> Heads {
        let heads = self.attention.heads;
        if self.keys_of.is_some() { Heads { key_value: 0, ..heads } } else { heads }
    }

    /// The width of the rows that attention or the delta rule takes.
    pub fn projected_width(&self) -> usize {
        self.delta.map_or(self.own_heads().joined_width(), |delta| delta.heads.projected_width())
    }

    /// Training seeds each product's dropout by the order in which the matrices load.
    pub fn load<L: Load>(&self, place: &Builder<'_, L>) -> Result<Layer<L>> {
        Ok(Layer {
            spec: *self,
            mixer: Mixer::load(self, place)?,
            norms: self.norms.load(|name| place.norm(name, self.hidden_size, self.norm))?,
            feed_forward: FeedForward::load(self, place)?,
        })
    }
}

pub(super) struct Layer<L: Load> {
    pub spec: LayerSpec,
    pub norms: Norms<L::Norm>,
    mixer: Mixer<L>,
    feed_forward: FeedForward<L>,
}

impl<O: Ops> Layer<O> {
    /// One of the mixer's projections of the layer's input.
    fn project(
        &self,
        ops: &O,
        x: &O::Activations,
        matrix: &Adapted<O::Matrix>,
    ) -> Result<O::Activations> {
        match &self.norms {
            Norms::Before { attention: Some(norm), .. }
            | Norms::Around { attention: [norm, _], .. }
            | Norms::Shared(norm) => ops.project(&ops.norm(x, norm)?, matrix),
            Norms::Before { attention: None, .. } | Norms::Behind { .. } | Norms::After { .. } => {
                ops.project(x, matrix)
            }
        }
    }

    /// The part of the layer that must see every row. Attention stores the keys and values of `x`,
    /// and gives its queries. The delta rule gives its output.
    pub fn begin(
        &self,
        ops: &O,
        x: &O::Activations,
        positions: Positions<'_, O>,
        memory: &mut Memory<O>,
    ) -> Result<O::Activations> {
        let project = |x| self.project(ops, &x, &self.mixer.in_proj);
        let Positions { rotation, slots, segments } = positions;
        match &self.mixer.rule {
            Rule::Attention { norms, .. } => {
                let projected =
                    ops.by_blocks([x], self.spec.projected_width(), |[x]| project(x))?;
                let norms = norms.each_ref().map(Option::as_ref);
                let steps = HeadSteps { heads: self.spec.own_heads(), norms, rotation };
                ops.split_heads(projected, steps, slots, &mut memory.keys)
            }
            Rule::Delta(delta) => ops.gated_delta(x, project, delta, segments, &mut memory.states),
        }
    }

    /// The mixer's heads, for any of the rows that [`begin`](Self::begin) gave.
    pub fn mix(
        &self,
        ops: &O,
        begun: O::Activations,
        memory: &Memory<O>,
        spans: &O::Spans,
    ) -> Result<O::Activations> {
        match &self.mixer.rule {
            Rule::Attention { terms, .. } => {
                let attention = Attention { biased: self.spec.qkv_bias[1], ..self.spec.attention };
                ops.attend(&begun, &memory.keys, spans, &attention, terms.as_ref())
            }
            Rule::Delta(_) => Ok(begun),
        }
    }

    /// The mixer's output, from its heads.
    pub fn project_out(
        &self,
        ops: &O,
        x: &O::Activations,
        mixed: &O::Activations,
    ) -> Result<O::Activations> {
        let Some((gate, activation)) = &self.mixer.gate else {
            return ops.project(mixed, &self.mixer.out_proj);
        };
        let gates = ops.activate(self.project(ops, x, gate)?, *activation)?;
        ops.project(&ops.multiply(gates, mixed)?, &self.mixer.out_proj)
    }

    /// The rest of the layer, for the rows `x` and what [`begin`](Self::begin) gave for them.
    pub fn finish(
        &self,
        ops: &O,
        x: &O::Activations,
        begun: O::Activations,
        memory: &Memory<O>,
        spans: &O::Spans,
    ) -> Result<O::Activations> {
        let mixed = self.mix(ops, begun, memory, spans)?;
        let steps = |x: &_, mixed: &_| self.after_mixer(ops, x, self.project_out(ops, x, mixed)?);
        match self.feed_forward {
            FeedForward::Dense(_) => {
                ops.by_blocks([x, &mixed], self.spec.hidden_size, |[x, mixed]| steps(&x, &mixed))
            }
            _ => steps(x, &mixed),
        }
    }

    /// The row-wise steps that follow the mixer's output, `branch`.
    pub fn after_mixer(
        &self,
        ops: &O,
        x: &O::Activations,
        branch: O::Activations,
    ) -> Result<O::Activations> {
        let feed_forward = |x: &_, residual: &_| self.feed_forward.forward(ops, x, residual);
        match &self.norms {
            Norms::Before { mlp, .. } => {
                let (x, normed) = ops.add_norm(branch, x, mlp)?;
                ops.add(feed_forward(&normed, &x)?, &x)
            }
            Norms::Around { attention: [_, after_attention], mlp: [before_mlp, after_mlp] } => {
                let (x, normed) =
                    ops.add_norm(ops.norm(&branch, after_attention)?, x, before_mlp)?;
                ops.add(ops.norm(&feed_forward(&normed, &x)?, after_mlp)?, &x)
            }
            Norms::Shared(norm) => {
                let beside = feed_forward(&ops.norm(x, norm)?, x)?;
                ops.add(ops.add(branch, x)?, &beside)
            }
            Norms::Behind { attention, mlp } => {
                let x = ops.add(ops.norm(&branch, attention)?, x)?;
                ops.add(ops.norm(&feed_forward(&x, &x)?, mlp)?, &x)
            }
            Norms::After { attention, mlp } => {
                let (_, x) = ops.add_norm(branch, x, attention)?;
                Ok(ops.add_norm(feed_forward(&x, &x)?, &x, mlp)?.1)
            }
        }
    }
}

/// Where each row stands in its sequence, in the forms that mixers need.
pub(super) struct Positions<'a, O: Ops> {
    pub rotation: Option<&'a O::Rotation>,
    pub slots: &'a O::Slots,
    pub segments: &'a Segments,
}

impl<'a, O: Ops> Positions<'a, O> {
    /// For a layer that has attention.
    pub fn of_keys(rotation: Option<&'a O::Rotation>, slots: &'a O::Slots) -> Self {
        Self { rotation, slots, segments: const { &Segments::NONE } }
    }
}

/// What a layer keeps of earlier tokens. Each kind of mixer leaves the other's part empty.
pub(super) struct Memory<O: Ops> {
    pub keys: O::KeyValues,
    states: O::States,
}

impl<O: Ops> Default for Memory<O> {
    fn default() -> Self {
        Self { keys: O::KeyValues::default(), states: O::States::default() }
    }
}
