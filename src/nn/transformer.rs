//! The one forward pass, for every family and every device.

use std::sync::Arc;

use super::architecture::Architecture;
use super::builder::Builder;
use super::layer::Layer;
use super::rotary::Rotary;
use super::tower::Tower;
use super::vision::VisionInput;
use crate::ops::{Load, LogitScale, Ops, Result, Span};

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
    /// Whether the sequences exceed [`Architecture::long_above`].
    pub long: bool,
    /// The frames in the prompts. They lie in a prefix that all of the batch shares.
    pub vision_input: Option<Arc<VisionInput>>,
}

/// The keys and values of a pass. The caller holds them, so a model has no state.
pub(crate) struct KvCache<O: Ops>(Vec<O::KeyValues>);

impl<O: Ops> KvCache<O> {
    /// One store that each layer overwrites, for passes that nothing follows.
    pub fn scratch() -> Self {
        Self::per_layer(1)
    }

    /// A store for each layer, so that later passes can continue the sequences.
    pub fn per_layer(layers: usize) -> Self {
        Self((0..layers).map(|_| O::KeyValues::default()).collect())
    }

    fn of_layer(&mut self, layer: usize) -> &mut O::KeyValues {
        let last = self.0.len() - 1;
        &mut self.0[layer.min(last)]
    }
}

struct Embedding<L: Load> {
    tokens: L::Matrix,
    scale: f32,
    /// A table, and its row for position 0.
    positions: Option<(L::Matrix, usize)>,
    /// A table, and its number of rows.
    token_types: Option<(L::Matrix, usize)>,
    norm: Option<L::Norm>,
}

pub(crate) struct Transformer<L: Load> {
    pub hidden_size: usize,
    pub logit_scale: LogitScale,
    embedding: Embedding<L>,
    rotaries: Vec<Rotary>,
    pub(super) layers: Vec<Layer<L>>,
    pub(super) final_norm: Option<L::Norm>,
    /// Absent if it is the embedding table, or the model has none.
    lm_head: Option<L::Matrix>,
    tower: Option<Tower<L>>,
}

impl<L: Load> Transformer<L> {
    pub(super) fn load(
        root: &Builder<'_, L>,
        architecture: &Architecture,
        with_lm_head: bool,
    ) -> Result<Self> {
        let Architecture { hidden_size, vocabulary, context, body: ref spec, .. } = *architecture;
        let body = root.holding(&format!("{}.weight", spec.tokens))?;
        let table = |name, rows| body.linear(name, [rows, hidden_size], false);
        let norm = |name| body.norm(name, hidden_size, architecture.norm);
        let positions = |(name, first)| Result::Ok((table(name, first + context)?, first));
        let token_types = |(name, rows)| Result::Ok((table(name, rows)?, rows));
        // The largest tensors come first, while their unpacked copies have the memory to themselves.
        let embedding = Embedding {
            tokens: table(spec.tokens, vocabulary)?,
            scale: spec.embedding_scale.unwrap_or(1.0),
            positions: spec.positions.map(positions).transpose()?,
            token_types: spec.token_types.map(token_types).transpose()?,
            norm: spec.embedding_norm.map(norm).transpose()?,
        };
        let untied = with_lm_head && !architecture.config.flag("tie_word_embeddings")?;
        let lm_head = untied
            .then(|| {
                root.holding("lm_head.weight")?.linear("lm_head", [vocabulary, hidden_size], false)
            })
            .transpose()?;
        let layers = body.list(spec.layers, architecture.layers.len())?;
        let layers = layers.iter().zip(&architecture.layers).map(|(place, spec)| spec.load(place));
        let tower = |vision| Tower::load(root, vision, hidden_size);
        Ok(Self {
            hidden_size,
            logit_scale: architecture.logit_scale,
            embedding,
            lm_head,
            rotaries: architecture.rotaries.clone(),
            layers: layers.collect::<Result<_>>()?,
            final_norm: spec.final_norm.map(norm).transpose()?,
            tower: architecture.vision.as_ref().map(tower).transpose()?,
        })
    }
}

impl<O: Ops> Embedding<O> {
    fn forward(&self, ops: &O, batch: &Batch) -> Result<O::Activations> {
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

/// Where the rows of a batch lie, in the form that a device computes with.
pub(crate) struct Layout<O: Ops> {
    rotations: Vec<O::Rotation>,
    slots: O::Slots,
    spans: O::Spans,
}

impl<O: Ops> Transformer<O> {
    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    /// The final states of `batch.read_rows`. `after_layer` is called once for each layer.
    pub fn forward(
        &self,
        ops: &O,
        batch: &Batch,
        kv_cache: &mut KvCache<O>,
        after_layer: &mut dyn FnMut(),
    ) -> Result<O::Activations> {
        let (layout, mut x) = self.begin(ops, batch)?;
        for index in 0..self.layers.len() {
            let narrows =
                index + 1 == self.layers.len() && batch.read_rows.len() < batch.tokens.len();
            x = self.layer(ops, index, &x, &layout, kv_cache, narrows.then_some(batch))?;
            after_layer();
        }
        self.end(ops, x)
    }

    /// The layout of a batch, and the first layer's input.
    pub fn begin(&self, ops: &O, batch: &Batch) -> Result<(Layout<O>, O::Activations)> {
        let vision = self.tower.as_ref().zip(batch.vision_input.as_deref());
        let mrope = |&position: &u32| match vision {
            Some((tower, input)) => input.mrope_position(&tower.vision, position as usize),
            None => [position as usize; 3],
        };
        let positions: Vec<_> = batch.positions.iter().map(mrope).collect();
        let rotations = self.rotaries.iter().map(|rope| rope.rotation(ops, &positions, batch.long));
        let layout = Layout {
            rotations: rotations.collect::<Result<_>>()?,
            slots: ops.slots(&batch.slots)?,
            spans: ops.spans(&batch.spans)?,
        };
        let mut x = self.embedding.forward(ops, batch)?;
        if let Some((tower, input)) = vision {
            x = self.with_image_tokens(ops, x, batch, tower, input)?;
        }
        Ok((layout, x))
    }

    /// One layer's output: for all the rows, or for those that `only_read_in` reads.
    pub fn layer(
        &self,
        ops: &O,
        index: usize,
        x: &O::Activations,
        layout: &Layout<O>,
        kv_cache: &mut KvCache<O>,
        only_read_in: Option<&Batch>,
    ) -> Result<O::Activations> {
        let (layer, store) = (&self.layers[index], kv_cache.of_layer(index));
        let rotation = layer.spec.rotary.map(|at| &layout.rotations[at]);
        let queries = layer.queries(ops, x, rotation, &layout.slots, store)?;
        let Some(Batch { read_rows, read_spans, .. }) = only_read_in else {
            return layer.finish(ops, x, queries, store, &layout.spans);
        };
        let (x, queries) = (ops.gather(x, read_rows)?, ops.gather(&queries, read_rows)?);
        layer.finish(ops, &x, queries, store, &ops.spans(read_spans)?)
    }

    /// The final states, from the last layer's output.
    pub fn end(&self, ops: &O, x: O::Activations) -> Result<O::Activations> {
        match &self.final_norm {
            Some(norm) => ops.norm(&x, norm),
            None => Ok(x),
        }
    }

    /// Replaces the image tokens' embeddings by the tower's output.
    fn with_image_tokens(
        &self,
        ops: &O,
        x: O::Activations,
        batch: &Batch,
        tower: &Tower<O>,
        input: &VisionInput,
    ) -> Result<O::Activations> {
        let is_image_token = |&row: &usize| {
            batch.tokens[row] == input.token
                && input.positions.contains(&(batch.positions[row] as usize))
        };
        let rows: Vec<usize> = (0..batch.tokens.len()).filter(is_image_token).collect();
        // A step of generation comes after the frames.
        if rows.is_empty() {
            return Ok(x);
        }
        let (embeddings, mut numbers) = (tower.forward(ops, input)?, ops.to_host(&x)?);
        if embeddings.len() != rows.len() {
            let (room, given) = (rows.len(), embeddings.len());
            candle_core::bail!("the prompts have room for {room} image tokens, not {given}");
        }
        for (row, embedding) in rows.into_iter().zip(embeddings) {
            numbers[row * self.hidden_size..][..self.hidden_size].copy_from_slice(&embedding);
        }
        ops.to_device(&numbers, self.hidden_size)
    }

    /// A language model's output layer: a row for each token.
    pub fn lm_head(&self) -> &O::Matrix {
        self.lm_head.as_ref().unwrap_or(&self.embedding.tokens)
    }
}
