//! The input of its own that each layer of Gemma 4 E2B and E4B adds to its output.

use std::f32::consts::FRAC_1_SQRT_2;
use std::ops::Range;

use super::architecture::Architecture;
use super::builder::{Builder, NormSpec};
use crate::ops::{Activation, Load, Ops, Result};

/// The sizes of the inputs by layer.
#[derive(Clone, Copy)]
pub(super) struct PerLayerSpec {
    pub size: usize,
    pub vocabulary: usize,
}

pub(super) struct PerLayerInputs<L: Load> {
    size: usize,
    activation: Activation,
    /// A row for each token and each of these layers.
    table: L::Matrix,
    /// Of the projected embedding.
    norm: L::Norm,
    layers: Vec<PerLayerInput<L>>,
}

struct PerLayerInput<L: Load> {
    /// Applied to the token's embedding.
    projection: L::Matrix,
    gate: L::Matrix,
    out_proj: L::Matrix,
    norm: L::Norm,
}

impl PerLayerSpec {
    pub fn load<L: Load>(
        self,
        body: &Builder<'_, L>,
        places: &[Builder<'_, L>],
        layers: Range<usize>,
        architecture: &Architecture,
    ) -> Result<PerLayerInputs<L>> {
        let (Self { size, vocabulary }, depth) = (self, places.len());
        let &Architecture { hidden_size, norm, .. } = architecture;
        let (name, shape) = ("embed_tokens_per_layer.weight", [vocabulary * depth, size]);
        // A GGUF file's table comes in this shape, since reshaping it would decode it.
        let table = match body.shape_of(name) == Some(&shape) {
            true => body.tensor(name, &shape)?,
            false => body.tensor(name, &[vocabulary, depth * size])?.reshaped(shape.into()),
        };
        let mut table = table.unbiased();
        if layers.len() < depth {
            table = table.within_groups(depth, layers.clone());
        }
        let table = body.load.load_matrix(table)?;
        let projections =
            body.tensor("per_layer_model_projection.weight", &[depth * size, hidden_size])?;
        let layer = |index: usize| {
            let place = &places[index];
            let projection = projections.rows(index * size..(index + 1) * size);
            Ok(PerLayerInput {
                projection: body.load.load_matrix(projection.unbiased())?,
                gate: place.linear("per_layer_input_gate", [size, hidden_size], false)?,
                out_proj: place.linear("per_layer_projection", [hidden_size, size], false)?,
                norm: place.norm("post_per_layer_input_norm", hidden_size, norm)?,
            })
        };
        // The projection should be divided by the root of the width. Under the norm, that is all one
        // with this.
        let wider = NormSpec { epsilon: norm.epsilon * hidden_size as f32, ..norm };
        Ok(PerLayerInputs {
            size,
            activation: architecture.layers[0].activation,
            table,
            norm: body.norm("per_layer_projection_norm", size, wider)?,
            layers: layers.map(layer).collect::<Result<_>>()?,
        })
    }
}

impl<O: Ops> PerLayerInputs<O> {
    /// `x`, the output of the stage's layer `index`, with its input for `tokens` and their `embeddings`.
    pub fn add(
        &self,
        ops: &O,
        index: usize,
        x: O::Activations,
        (tokens, embeddings): &(Vec<u32>, O::Activations),
    ) -> Result<O::Activations> {
        let (layer, depth) = (&self.layers[index], self.layers.len() as u32);
        let rows: Vec<u32> = tokens.iter().map(|token| token * depth + index as u32).collect();
        let own = ops.embed(&self.table, &rows, (self.size as f32).sqrt())?;
        let projected = ops.norm(&ops.linear(embeddings, &layer.projection)?, &self.norm)?;
        let input = ops.scale(ops.add(own, &projected)?, FRAC_1_SQRT_2)?;
        let gates = ops.activate(ops.linear(&x, &layer.gate)?, self.activation)?;
        let branch = ops.linear(&ops.multiply(gates, &input)?, &layer.out_proj)?;
        ops.add(x, &ops.norm(&branch, &layer.norm)?)
    }
}
