//! The one forward pass, for every family and every device.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::architecture::Architecture;
use super::builder::Builder;
use super::decoder::Decoder;
use super::head::HeadKind;
use super::layer::{Layer, LayerSpec, Memory, Positions};
use super::model::ModelSpec;
use super::per_layer::PerLayerInputs;
use super::rotary::RotaryTable;
use super::tower::Tower;
use super::vision::{Vision, VisionInput};
use crate::ops::{Load, LogitScale, Ops, Result, Segments, Span};

/// Tokens packed with no padding: one row each, however many prompts share it.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub tokens: Vec<u32>,
    /// 1 for the second text of a pair, else 0.
    pub token_types: Vec<u32>,
    pub positions: Vec<u32>,
    pub slots: Vec<u32>,
    pub spans: Vec<Span>,
    pub segments: Segments,
    /// The rows whose final state is wanted, in order. Once the last keys or states have been made,
    /// no others are computed.
    pub read_rows: Vec<u32>,
    /// Spans over `read_rows`.
    pub read_spans: Vec<Span>,
    /// Whether the sequences exceed [`Architecture::long_above`].
    pub long: bool,
    /// The frames in the prompts. They lie in a prefix that all of the batch shares.
    pub vision_input: Option<Arc<VisionInput>>,
}

impl Batch {
    /// The rows that are read, for layers that store nothing.
    fn only_read(&self) -> Self {
        let read = |all: &[u32]| self.read_rows.iter().map(|&row| all[row as usize]).collect();
        Self {
            tokens: read(&self.tokens),
            positions: read(&self.positions),
            slots: read(&self.slots),
            spans: self.read_spans.clone(),
            long: self.long,
            ..Self::default()
        }
    }
}

/// The keys, values and states of a pass. The caller holds them, so a model has none.
pub(crate) struct KvCache<O: Ops> {
    memories: BTreeMap<usize, Memory<O>>,
    keeps_every_layer: bool,
}

impl<O: Ops> KvCache<O> {
    /// Each layer overwrites the last of its kind. That suits passes that nothing follows.
    pub fn scratch() -> Self {
        Self { memories: BTreeMap::new(), keeps_every_layer: false }
    }

    /// Later passes can continue the sequences.
    pub fn per_layer() -> Self {
        Self { keeps_every_layer: true, ..Self::scratch() }
    }

    /// `layers` are those of the model from `first` on.
    fn of_layer(&mut self, layers: &[Layer<O>], first: usize, index: usize) -> &mut Memory<O> {
        let kind = |spec: &LayerSpec| (spec.attention.heads, spec.attention.sliding_window);
        let spec = &layers[index].spec;
        // A layer that reads another's keys reads those of the last of its kind, which are still there.
        let owner = match self.keeps_every_layer {
            true => spec.keys_of.map(|owner| owner - first),
            false => layers.iter().position(|layer| kind(&layer.spec) == kind(spec)),
        };
        self.memories.entry(owner.unwrap_or(index)).or_default()
    }
}

/// What turns rows of the token table into the first layer's input.
pub(super) struct Embedding<L: Load> {
    scale: f32,
    /// A table, and its row for position 0.
    positions: Option<(L::Matrix, usize)>,
    /// A table, and its number of rows.
    token_types: Option<(L::Matrix, usize)>,
    norm: Option<L::Norm>,
}

/// A stage of a model: a run of its layers. The first stage also has what comes before the layers,
/// and the last what follows them.
pub(crate) struct Transformer<L: Load> {
    pub hidden_size: usize,
    pub logit_scale: LogitScale,
    /// Absent from a stage that has no use for it, as is the embedding.
    tokens: Option<L::Matrix>,
    embedding: Option<Embedding<L>>,
    rotaries: Vec<RotaryTable<L>>,
    first_layer: usize,
    is_last: bool,
    layers: Vec<Layer<L>>,
    per_layer_inputs: Option<PerLayerInputs<L>>,
    /// What multiplies each layer's output, in a model that has such numbers.
    layer_scalars: Vec<f32>,
    final_norm: Option<L::Norm>,
    decoder: Option<Decoder<L>>,
    /// Absent if it is the token table, or the model has none.
    lm_head: Option<L::Matrix>,
    vision: Option<Vision>,
    tower: Option<Tower<L>>,
}

impl<L: Load> Embedding<L> {
    pub fn load(
        body: &Builder<'_, L>,
        architecture: &Architecture,
        positions: Option<(&str, usize)>,
        norm: Option<&str>,
    ) -> Result<Self> {
        let Architecture { hidden_size, context, body: ref spec, .. } = *architecture;
        let table = |name, rows| body.linear(name, [rows, hidden_size], false);
        let of_positions = |(name, first)| Result::Ok((table(name, first + context)?, first));
        let of_types = |(name, rows)| Result::Ok((table(name, rows)?, rows));
        Ok(Self {
            scale: spec.embedding_scale.unwrap_or(1.0),
            positions: positions.map(of_positions).transpose()?,
            token_types: spec.token_types.map(of_types).transpose()?,
            norm: norm.map(|name| body.norm(name, hidden_size, architecture.norm)).transpose()?,
        })
    }
}

impl<L: Load> Transformer<L> {
    pub(super) fn load(
        root: &Builder<'_, L>,
        model: &ModelSpec,
        layers: Range<usize>,
    ) -> Result<Self> {
        let architecture = &model.architecture;
        let Architecture { hidden_size, vocabulary, body: ref spec, .. } = *architecture;
        let (body, table) = architecture.token_table(root)?;
        let places = body.list(spec.layers, architecture.layers.len())?;
        let (is_first, is_last) = (layers.start == 0, layers.end == model.depth);
        let (is_complete, predicts) =
            (layers.end == places.len(), is_last && model.head == HeadKind::LanguageModel);
        let (embeds, is_tied) =
            (is_first || spec.per_layer_inputs.is_some(), predicts && model.is_tied()?);
        let decoder = spec.decoder.filter(|_| is_complete);

        // The largest tensors come first, while their unpacked copies have the memory to themselves.
        let per_layer_inputs = spec
            .per_layer_inputs
            .map(|spec| spec.load(&body, &places, layers.clone(), architecture));
        let per_layer_inputs = per_layer_inputs.transpose()?;
        let tokens = (embeds || is_tied || decoder.is_some())
            .then(|| root.load.load_matrix(table.unbiased()))
            .transpose()?;
        let lm_head = (predicts && !is_tied)
            .then(|| {
                root.holding("lm_head.weight")?.linear("lm_head", [vocabulary, hidden_size], false)
            })
            .transpose()?;
        let (places, specs) = (&places[layers.clone()], &architecture.layers[layers.clone()]);
        let scalars = places.iter().filter(|_| spec.layer_scalars).map(|place| {
            place.tensor("layer_scalar", &[1])?.read_f32()?.get(0)?.to_scalar::<f32>()
        });
        let embedding =
            || Embedding::load(&body, architecture, spec.positions, spec.embedding_norm);
        let norm = |name| body.norm(name, hidden_size, architecture.norm);
        let tower = |vision| Tower::load(root, vision, hidden_size);
        Ok(Self {
            hidden_size,
            logit_scale: architecture.logit_scale,
            tokens,
            embedding: embeds.then(embedding).transpose()?,
            lm_head,
            rotaries: architecture.rotaries.iter().cloned().map(RotaryTable::new).collect(),
            first_layer: layers.start,
            is_last,
            layers: places
                .iter()
                .zip(specs)
                .map(|(place, spec)| spec.load(place))
                .collect::<Result<_>>()?,
            per_layer_inputs,
            layer_scalars: scalars.collect::<Result<_>>()?,
            final_norm: spec.final_norm.filter(|_| is_complete).map(norm).transpose()?,
            decoder: decoder.map(|spec| spec.load(&body, architecture)).transpose()?,
            vision: architecture.vision.clone(),
            tower: architecture.vision.as_ref().filter(|_| is_first).map(tower).transpose()?,
        })
    }
}

impl<O: Ops> Embedding<O> {
    /// `tokens` stand in the rows of `batch`.
    pub fn forward(
        &self,
        ops: &O,
        table: &O::Matrix,
        tokens: &[u32],
        batch: &Batch,
    ) -> Result<O::Activations> {
        let mut x = ops.embed(table, tokens, self.scale)?;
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

/// The rows of a batch as every layer needs them, in the form that a device computes with.
pub(crate) struct Layout<O: Ops> {
    rotations: Vec<O::Rotation>,
    slots: O::Slots,
    spans: O::Spans,
    segments: Segments,
    /// The tokens and their embeddings, if the model has inputs by layer.
    inputs: Option<(Vec<u32>, O::Activations)>,
}

fn held<T>(part: &Option<T>) -> Result<&T> {
    part.as_ref()
        .ok_or_else(|| candle_core::Error::msg("this stage of the model has no token table"))
}

/// Some of a batch's rows, and their layout.
type Narrowed<'a, O> = (&'a [u32], &'a Layout<O>);

impl<O: Ops> Transformer<O> {
    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    /// From the last stage, the final states of `batch.read_rows`. From any other, the next one's
    /// `residual`. `after_layer` is called once for each layer.
    pub fn forward(
        &self,
        ops: &O,
        batch: &Batch,
        residual: Option<O::Activations>,
        kv_cache: &mut KvCache<O>,
        after_layer: &mut dyn FnMut(),
    ) -> Result<O::Activations> {
        let (mut layout, mut x) = match residual {
            Some(x) => (self.layout(ops, batch, true)?, x),
            None => self.begin(ops, batch)?,
        };
        let narrows =
            self.is_last && self.decoder.is_none() && batch.read_rows.len() < batch.tokens.len();
        let last_to_store = self.layers.iter().rposition(|layer| layer.spec.keys_of.is_none());
        for index in 0..self.layers.len() {
            let read = (narrows && Some(index) == last_to_store)
                .then(|| self.layout(ops, &batch.only_read(), index + 1 < self.layers.len()))
                .transpose()?;
            let narrowed = read.as_ref().map(|read| (batch.read_rows.as_slice(), read));
            x = ops.in_layer(|| self.layer(ops, index, &x, &layout, kv_cache, narrowed))?;
            layout = read.unwrap_or(layout);
            after_layer();
        }
        if let Some(decoder) = &self.decoder {
            let all = decoder.forward(
                ops,
                held(&self.tokens)?,
                batch,
                &x,
                (&layout.slots, &layout.spans),
            )?;
            x = ops.gather(&all, &batch.read_rows)?;
        }
        self.end(ops, x)
    }

    fn embed(&self, ops: &O, batch: &Batch) -> Result<O::Activations> {
        held(&self.embedding)?.forward(ops, held(&self.tokens)?, &batch.tokens, batch)
    }

    fn layout(&self, ops: &O, batch: &Batch, with_rotations: bool) -> Result<Layout<O>> {
        let vision = self.vision.as_ref().zip(batch.vision_input.as_deref());
        let rotation = |table: &RotaryTable<O>| {
            let Some((vision, input)) = vision else {
                return table.rotation(ops, &batch.positions, batch.long);
            };
            let positions =
                batch.positions.iter().map(|&at| input.mrope_position(vision, at as usize));
            table.rotary.rotation(ops, &Vec::from_iter(positions), batch.long)
        };
        let rotations = self.rotaries.iter().filter(|_| with_rotations).map(rotation);
        let inputs = |_| Result::Ok((batch.tokens.clone(), self.embed(ops, batch)?));
        Ok(Layout {
            rotations: rotations.collect::<Result<_>>()?,
            slots: ops.slots(&batch.slots)?,
            spans: ops.spans(&batch.spans)?,
            segments: batch.segments.clone(),
            inputs: self.per_layer_inputs.as_ref().map(inputs).transpose()?,
        })
    }

    /// The layout of a batch, and the first layer's input.
    pub fn begin(&self, ops: &O, batch: &Batch) -> Result<(Layout<O>, O::Activations)> {
        let mut x = self.embed(ops, batch)?;
        if let Some((tower, input)) = self.tower.as_ref().zip(batch.vision_input.as_deref()) {
            x = self.with_image_tokens(ops, x, batch, tower, input)?;
        }
        Ok((self.layout(ops, batch, true)?, x))
    }

    /// One layer's output: for all the rows, or for those of `narrowed`.
    pub fn layer(
        &self,
        ops: &O,
        index: usize,
        x: &O::Activations,
        layout: &Layout<O>,
        kv_cache: &mut KvCache<O>,
        narrowed: Option<Narrowed<'_, O>>,
    ) -> Result<O::Activations> {
        let (layer, memory) =
            (&self.layers[index], kv_cache.of_layer(&self.layers, self.first_layer, index));
        let rotation = layer.spec.rotary.map(|at| &layout.rotations[at]);
        let positions = Positions { rotation, slots: &layout.slots, segments: &layout.segments };
        let begun = layer.begin(ops, x, positions, memory)?;
        let (mut x, layout) = match narrowed {
            None => (layer.finish(ops, x, begun, memory, &layout.spans)?, layout),
            Some((rows, layout)) => {
                let (x, begun) = (ops.gather(x, rows)?, ops.gather(&begun, rows)?);
                (layer.finish(ops, &x, begun, memory, &layout.spans)?, layout)
            }
        };
        if let Some((per_layer, inputs)) =
            self.per_layer_inputs.as_ref().zip(layout.inputs.as_ref())
        {
            x = per_layer.add(ops, index, x, inputs)?;
        }
        match self.layer_scalars.get(index) {
            Some(&scalar) => ops.scale(x, scalar),
            None => Ok(x),
        }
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
    pub fn lm_head(&self) -> Result<&O::Matrix> {
        self.lm_head.as_ref().map_or_else(|| held(&self.tokens), Ok)
    }
}
