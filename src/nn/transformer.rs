//! The one forward pass, for every family and every device.

use std::sync::Arc;

use super::architecture::LayerPlan;
use super::builder::Builder;
use super::rotary::Rotary;
use super::tower::Tower;
use super::vision::Sight;
use crate::ops::{Activation, HeadSteps, Load, Ops, Result, Span};

/// Tokens packed with no padding: one row each, however many prompts share it.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub tokens: Vec<u32>,
    /// 1 for the second text of a pair, else 0.
    pub token_types: Vec<u32>,
    pub positions: Vec<u32>,
    pub slots: Vec<u32>,
    pub spans: Vec<Span>,
    /// The rows whose final state is wanted, in order. The last layer computes no others.
    pub read_rows: Vec<u32>,
    /// Spans over `read_rows`.
    pub read_spans: Vec<Span>,
    /// Whether the sequences exceed [`Architecture::long_above`](super::Architecture::long_above).
    pub long: bool,
    /// The frames in the prompts. They lie in a prefix that all of the batch shares.
    pub sight: Option<Arc<Sight>>,
}

/// The keys and values of a pass. The caller holds them, so a model has no state.
pub(crate) struct Memory<O: Ops>(Vec<O::KeyValues>);

impl<O: Ops> Memory<O> {
    /// One store that each layer overwrites, for passes that nothing follows.
    pub fn scratch() -> Self {
        Self::lasting(1)
    }

    /// A store for each layer, so that later passes can continue the sequences.
    pub fn lasting(layers: usize) -> Self {
        Self((0..layers).map(|_| O::KeyValues::default()).collect())
    }

    fn of_layer(&mut self, layer: usize) -> &mut O::KeyValues {
        let last = self.0.len() - 1;
        &mut self.0[layer.min(last)]
    }
}

pub(super) struct Embedding<L: Load> {
    pub tokens: L::Matrix,
    pub scale: f32,
    /// A table, and its row for position 0.
    pub positions: Option<(L::Matrix, usize)>,
    /// A table, and its number of rows.
    pub token_types: Option<(L::Matrix, usize)>,
    pub norm: Option<L::Norm>,
}

/// Where a layer's norms stand.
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

pub(super) struct Mlp<L: Load> {
    /// Gates, then values, if `gated`.
    pub up: L::Matrix,
    pub gated: bool,
    pub activation: Activation,
    pub down: L::Matrix,
}

pub(super) struct Layer<L: Load> {
    pub plan: LayerPlan,
    pub norms: Norms<L::Norm>,
    /// Queries, keys and values, joined.
    pub project: L::Matrix,
    pub head_norms: Option<[L::Norm; 2]>,
    pub relative: Option<L::Relative>,
    pub output: L::Matrix,
    pub mlp: Mlp<L>,
}

pub(crate) struct Transformer<L: Load> {
    pub(super) width: usize,
    pub(super) embedding: Embedding<L>,
    pub(super) rotaries: Vec<Rotary>,
    pub(super) layers: Vec<Layer<L>>,
    pub(super) final_norm: Option<L::Norm>,
    /// The output layer, unless it is the embedding table or the model has none.
    pub(super) untied_output: Option<L::Matrix>,
    pub(super) tower: Option<Tower<L>>,
}

impl<O: Ops> Embedding<O> {
    fn forward(&self, ops: &O, batch: &Batch) -> Result<O::Rows> {
        let mut x = ops.embed(&self.tokens, &batch.tokens, self.scale)?;
        if let Some((table, count)) = &self.token_types {
            // RoBERTa's table has a single row, for both texts.
            let types: Vec<u32> =
                batch.token_types.iter().map(|&id| id.min(*count as u32 - 1)).collect();
            x = ops.add(x, &ops.embed(table, &types, 1.0)?)?;
        }
        if let Some((table, first)) = &self.positions {
            let rows: Vec<u32> =
                batch.positions.iter().map(|position| position + *first as u32).collect();
            x = ops.add(x, &ops.embed(table, &rows, 1.0)?)?;
        }
        match &self.norm {
            Some(norm) => ops.norm(&x, norm),
            None => Ok(x),
        }
    }
}

impl<L: Load> Mlp<L> {
    /// The layers `fc1` and `fc2`, with no gate.
    pub fn plain<A>(
        place: &Builder<'_, L, A>,
        width: usize,
        inner: usize,
        activation: Activation,
    ) -> Result<Self> {
        let (up, down) =
            (place.linear("fc1", inner, width, true)?, place.linear("fc2", width, inner, true)?);
        Ok(Self { up, gated: false, activation, down })
    }
}

impl<O: Ops> Mlp<O> {
    fn forward(&self, ops: &O, x: &O::Rows) -> Result<O::Rows> {
        let up = ops.linear(x, &self.up)?;
        let inner = if self.gated {
            ops.gate(&up, self.activation)?
        } else {
            ops.activate(up, self.activation)?
        };
        ops.linear(&inner, &self.down)
    }
}

impl<O: Ops> Layer<O> {
    /// The row-wise steps before attention.
    fn before_attention(&self, ops: &O, x: &O::Rows) -> Result<O::Rows> {
        match &self.norms {
            Norms::Before { attention: Some(norm), .. }
            | Norms::Around { attention: [norm, _], .. }
            | Norms::Shared(norm) => ops.linear(&ops.norm(x, norm)?, &self.project),
            Norms::Before { attention: None, .. } | Norms::After { .. } => {
                ops.linear(x, &self.project)
            }
        }
    }

    /// The first half of the layer: stores the keys and values of `x`, and gives its queries.
    pub fn queries(
        &self,
        ops: &O,
        x: &O::Rows,
        rotation: Option<&O::Rotation>,
        slots: &O::Slots,
        store: &mut O::KeyValues,
    ) -> Result<O::Rows> {
        let heads = self.plan.attention.heads;
        let joined =
            ops.by_blocks([x], heads.joined_width(), |[x]| self.before_attention(ops, &x))?;
        let norms = self.head_norms.as_ref().map(<[_; 2]>::each_ref);
        let steps = HeadSteps { heads, norms, rotation };
        ops.split_heads(joined, steps, slots, store)
    }

    /// The second half, for rows `x` of `width` and their queries.
    pub fn finish(
        &self,
        ops: &O,
        x: &O::Rows,
        queries: O::Rows,
        store: &O::KeyValues,
        spans: &O::Spans,
        width: usize,
    ) -> Result<O::Rows> {
        let attended =
            ops.attend(&queries, store, spans, &self.plan.attention, self.relative.as_ref())?;
        drop(queries);
        ops.by_blocks([x, &attended], width, |[x, attended]| {
            self.after_attention(ops, x, ops.linear(&attended, &self.output)?)
        })
    }

    /// The row-wise steps after attention and its output projection.
    pub fn after_attention(&self, ops: &O, x: O::Rows, attended: O::Rows) -> Result<O::Rows> {
        match &self.norms {
            Norms::Before { mlp, .. } => {
                let (x, normed) = ops.add_norm(x, &attended, mlp)?;
                ops.add(x, &self.mlp.forward(ops, &normed)?)
            }
            Norms::Around { attention: [_, after_attention], mlp: [before_mlp, after_mlp] } => {
                let (x, normed) =
                    ops.add_norm(x, &ops.norm(&attended, after_attention)?, before_mlp)?;
                ops.add(x, &ops.norm(&self.mlp.forward(ops, &normed)?, after_mlp)?)
            }
            Norms::Shared(norm) => {
                let beside = self.mlp.forward(ops, &ops.norm(&x, norm)?)?;
                ops.add(ops.add(x, &attended)?, &beside)
            }
            Norms::After { attention, mlp } => {
                let (_, x) = ops.add_norm(x, &attended, attention)?;
                let branch = self.mlp.forward(ops, &x)?;
                Ok(ops.add_norm(x, &branch, mlp)?.1)
            }
        }
    }
}

/// Where the rows of a batch lie, in the form that a device computes with.
pub(crate) struct Layout<O: Ops> {
    rotations: Vec<O::Rotation>,
    slots: O::Slots,
    spans: O::Spans,
}

impl<O: Ops> Transformer<O> {
    /// The final states of `batch.read_rows`. `after_layer` is called once for each layer.
    pub fn forward(
        &self,
        ops: &O,
        batch: &Batch,
        memory: &mut Memory<O>,
        after_layer: &mut dyn FnMut(),
    ) -> Result<O::Rows> {
        let (layout, mut x) = self.begin(ops, batch)?;
        for index in 0..self.layers.len() {
            let narrows =
                index + 1 == self.layers.len() && batch.read_rows.len() < batch.tokens.len();
            x = self.layer(ops, index, &x, &layout, memory, narrows.then_some(batch))?;
            after_layer();
        }
        self.end(ops, x)
    }

    /// The layout of a batch, and the first layer's input.
    pub fn begin(&self, ops: &O, batch: &Batch) -> Result<(Layout<O>, O::Rows)> {
        let eyes = self.tower.as_ref().zip(batch.sight.as_deref());
        let place = |&position: &u32| match eyes {
            Some((tower, sight)) => sight.place(&tower.vision, position as usize),
            None => [position as usize; 3],
        };
        let places: Vec<_> = batch.positions.iter().map(place).collect();
        let rotations = self.rotaries.iter().map(|own| own.rotation(ops, &places, batch.long));
        let layout = Layout {
            rotations: rotations.collect::<Result<_>>()?,
            slots: ops.slots(&batch.slots)?,
            spans: ops.spans(&batch.spans)?,
        };
        let mut x = self.embedding.forward(ops, batch)?;
        if let Some((tower, sight)) = eyes {
            x = self.with_cells(ops, x, batch, tower, sight)?;
        }
        Ok((layout, x))
    }

    /// One layer's output: for all the rows, or for those that `only_read_in` reads.
    pub fn layer(
        &self,
        ops: &O,
        index: usize,
        x: &O::Rows,
        layout: &Layout<O>,
        memory: &mut Memory<O>,
        only_read_in: Option<&Batch>,
    ) -> Result<O::Rows> {
        let (layer, store) = (&self.layers[index], memory.of_layer(index));
        let rotation = layer.plan.rotary.map(|at| &layout.rotations[at]);
        let queries = layer.queries(ops, x, rotation, &layout.slots, store)?;
        let Some(Batch { read_rows, read_spans, .. }) = only_read_in else {
            return layer.finish(ops, x, queries, store, &layout.spans, self.width);
        };
        let (x, queries) = (ops.gather(x, read_rows)?, ops.gather(&queries, read_rows)?);
        layer.finish(ops, &x, queries, store, &ops.spans(read_spans)?, self.width)
    }

    /// The final states, from the last layer's output.
    pub fn end(&self, ops: &O, x: O::Rows) -> Result<O::Rows> {
        match &self.final_norm {
            Some(norm) => ops.norm(&x, norm),
            None => Ok(x),
        }
    }

    /// Puts what the tower sees in the place of the tokens that stand for it.
    fn with_cells(
        &self,
        ops: &O,
        x: O::Rows,
        batch: &Batch,
        tower: &Tower<O>,
        sight: &Sight,
    ) -> Result<O::Rows> {
        let stands_in = |&row: &usize| {
            batch.tokens[row] == sight.token
                && sight.positions.contains(&(batch.positions[row] as usize))
        };
        let rows: Vec<usize> = (0..batch.tokens.len()).filter(stands_in).collect();
        // A step of generation comes after the frames.
        if rows.is_empty() {
            return Ok(x);
        }
        let (cells, mut numbers) = (tower.forward(ops, sight)?, ops.to_host(&x)?);
        if cells.len() != rows.len() {
            candle_core::bail!(
                "the prompts have room for {} cells, not {}",
                rows.len(),
                cells.len()
            );
        }
        for (row, cell) in rows.into_iter().zip(cells) {
            numbers[row * self.width..][..self.width].copy_from_slice(&cell);
        }
        ops.to_device(&numbers, self.width)
    }

    /// A language model's output layer: a row for each token.
    pub fn output(&self) -> &O::Matrix {
        self.untied_output.as_ref().unwrap_or(&self.embedding.tokens)
    }
}
