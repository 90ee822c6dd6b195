//! Attention in plain Candle, a span at a time, and the layouts that every Candle device shares.

use std::ops::Range;

use candle_core::{DType, Device, Tensor, bail};

use super::{Plain, soft_cap};
use crate::ops::layout::store_step;
use crate::ops::{Attention, Heads, RelativeWeights, Result, ScoreTerms, Span, Weight};

/// Queries scored at a time, which bounds the size of the score matrix.
pub(super) const QUERY_STEP: usize = 256;

/// Keys and values, each `[slots, key heads * head size]`.
#[derive(Default)]
pub(crate) struct KeyValues(Option<[Tensor; 2]>);

/// Spans that have been checked, since a GPU kernel trusts them with its addresses.
pub(crate) struct Spans {
    /// Each span, and where its keys start in `key_slots`.
    pub each: Vec<(Span, usize)>,
    /// For each span in turn, the slot at each position.
    pub key_slots: Tensor,
    /// One more than the highest slot.
    pub slot_count: usize,
}

pub(crate) struct Relative {
    /// `[heads, buckets, head size]`.
    pub keys: Tensor,
    pub queries: Tensor,
    pub buckets: Tensor,
}

/// What one call of attention reads.
#[derive(Clone, Copy)]
pub(crate) struct AttentionInputs<'a> {
    pub queries: &'a Tensor,
    /// The keys and the values, as [`Spans::stored`] gives them.
    pub stored: &'a [Tensor; 2],
    pub spans: &'a Spans,
    pub attention: &'a Attention,
    pub terms: Option<&'a ScoreTerms<Plain>>,
}

/// `[rows, count * size]` as `[count, rows, size]`, in f32.
pub(super) fn by_head(x: &Tensor, count: usize) -> Result<Tensor> {
    x.to_dtype(DType::F32)?.reshape((x.dim(0)?, count, ()))?.transpose(0, 1)?.contiguous()
}

/// For each query and each key that any of them sees: 0 if it is seen, else `hidden`.
pub(in crate::ops) fn additive_mask(
    seen: &[Range<usize>],
    hidden: f32,
    device: &Device,
) -> Result<Tensor> {
    let keys = Tensor::arange(seen[0].start as u32, seen[seen.len() - 1].end as u32, device)?;
    let starts =
        Tensor::from_iter(seen.iter().map(|range| range.start as u32), device)?.unsqueeze(1)?;
    let ends =
        Tensor::from_iter(seen.iter().map(|range| range.end as u32), device)?.unsqueeze(1)?;
    let shown = (keys.broadcast_ge(&starts)? * keys.broadcast_lt(&ends)?)?;
    let all = |value: f32| Tensor::new(value, device)?.broadcast_as(shown.shape());
    shown.where_cond(&all(0.0)?, &all(hidden)?)
}

impl KeyValues {
    /// The keys and values, grown to at least `slots` rows.
    pub fn reserve(&mut self, plain: &Plain, slots: usize, width: usize) -> Result<&[Tensor; 2]> {
        let held = self.0.as_ref().map_or(Ok(0), |[keys, _]| keys.dim(0))?;
        if held < slots {
            let size = slots.next_multiple_of(store_step(slots));
            let grown = |index: usize| -> Result<Tensor> {
                let tensor = Tensor::zeros((size, width), plain.dtype, &plain.device)?;
                if let Some(old) = &self.0 {
                    plain.copy_rows(&old[index], &tensor, 0)?;
                }
                Ok(tensor)
            };
            self.0 = Some([grown(0)?, grown(1)?]);
        }
        self.tensors()
    }

    fn tensors(&self) -> Result<&[Tensor; 2]> {
        self.0.as_ref().ok_or_else(|| candle_core::Error::msg("no keys are stored"))
    }
}

impl Spans {
    pub(super) fn new(spans: &[Span], device: &Device) -> Result<Self> {
        let (mut each, mut key_slots, mut next_row) = (Vec::new(), Vec::new(), 0);
        for span in spans {
            if span.rows.start != next_row
                || span.rows.is_empty()
                || span.position + span.rows.len() > span.key_count()
            {
                bail!("a span is out of order, empty or short of keys: {span:?}");
            }
            next_row = span.rows.end;
            each.push((span.clone(), key_slots.len()));
            span.keys
                .iter()
                .for_each(|run| key_slots.extend(run.slot as u32..(run.slot + run.len) as u32));
        }
        let ends = spans.iter().flat_map(|span| &span.keys).map(|run| run.slot + run.len);
        let (slot_count, count) = (ends.max().unwrap_or(0), key_slots.len());
        Ok(Self { each, key_slots: Tensor::from_vec(key_slots, count, device)?, slot_count })
    }

    /// The stored keys and values, provided that they and `queries` are what the spans cover.
    pub fn stored(&self, queries: &Tensor, store: &KeyValues) -> Result<[Tensor; 2]> {
        if self.each.last().map_or(0, |(span, _)| span.rows.end) != queries.dim(0)? {
            bail!("the spans do not cover the queries");
        }
        let [keys, values] = store.tensors()?;
        Ok([keys.narrow(0, 0, self.slot_count)?, values.narrow(0, 0, self.slot_count)?])
    }
}

impl Relative {
    pub(super) fn load(plain: &Plain, weights: RelativeWeights, heads: Heads) -> Result<Self> {
        let RelativeWeights { keys, queries, buckets } = weights;
        if buckets.len().is_multiple_of(2)
            || buckets.iter().any(|&bucket| bucket as usize >= keys.shape()[0])
        {
            bail!("the table of relative positions does not fit its weights");
        }
        let place = |weight: Weight| plain.place(&by_head(&weight.read()?, heads.query)?);
        Ok(Self {
            keys: place(keys)?,
            queries: place(queries)?,
            buckets: Tensor::new(buckets, &plain.device)?,
        })
    }

    /// The terms for queries from position `first_query` on and keys from `first_key` on.
    fn terms(
        &self,
        queries: &Tensor,
        first_query: usize,
        keys: &Tensor,
        first_key: usize,
    ) -> Result<Tensor> {
        let (heads, query_count, key_count) = (queries.dim(0)?, queries.dim(1)?, keys.dim(1)?);
        let max_distance = self.buckets.elem_count() / 2;
        // In f32, which holds positions exactly and can be clamped on every device.
        let positions = |first: usize, count: usize| {
            Tensor::arange(first as f32, (first + count) as f32, queries.device())
        };
        let places = positions(first_query + max_distance, query_count)?
            .unsqueeze(1)?
            .broadcast_sub(&positions(first_key, key_count)?)?;
        // `clamp` is generic, and would compile Candle's binary operations again in this crate.
        let [least, most] =
            [0.0, 2.0 * max_distance as f32].map(|x| Tensor::new(x, places.device()));
        let places = places.broadcast_maximum(&least?)?.broadcast_minimum(&most?)?;
        let places = places.to_dtype(DType::U32)?.flatten_all()?;
        let buckets = self
            .buckets
            .index_select(&places, 0)?
            .reshape((query_count, key_count))?
            .broadcast_left(heads)?;
        let against = |x: &Tensor, table: &Tensor| x.matmul(&table.to_dtype(DType::F32)?.t()?);
        let by_query = against(queries, &self.keys)?.gather(&buckets.contiguous()?, 2)?;
        let by_key = against(keys, &self.queries)?.gather(&buckets.t()?.contiguous()?, 2)?;
        by_query + by_key.t()?
    }
}

impl<'a> AttentionInputs<'a> {
    pub fn relative(self) -> Option<&'a Relative> {
        self.terms.and_then(ScoreTerms::relative)
    }

    /// The plain form. The scores and the softmax are in f32, whatever the type of the rows.
    pub fn attend(self) -> Result<Tensor> {
        let AttentionInputs { queries, stored: [keys, values], spans, attention, terms } = self;
        let outputs = spans.each.iter().map(|(span, first_key)| {
            let slots = spans.key_slots.narrow(0, *first_key, span.key_count())?;
            let path = |stored: &Tensor| {
                by_head(&stored.index_select(&slots, 0)?, attention.heads.key_value)
            };
            attend_span(queries, &[path(keys)?, path(values)?], span, attention, terms)?
                .to_dtype(queries.dtype())
        });
        Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)
    }
}

/// `keys` and `values` hold the span's whole sequence, by head.
pub(super) fn attend_span(
    queries: &Tensor,
    [keys, values]: &[Tensor; 2],
    span: &Span,
    attention: &Attention,
    terms: Option<&ScoreTerms<Plain>>,
) -> Result<Tensor> {
    let (heads, key_count) = (attention.heads, span.key_count());
    let mut outputs = Vec::new();
    for offset in (0..span.rows.len()).step_by(QUERY_STEP) {
        let (position, count) = (span.position + offset, QUERY_STEP.min(span.rows.len() - offset));
        let seen: Vec<_> =
            (position..position + count).map(|query| attention.visible(query, key_count)).collect();
        let (first, end) = (seen[0].start, seen[count - 1].end);
        let keys = keys.narrow(1, first, end - first)?.contiguous()?;
        let values = values.narrow(1, first, end - first)?.contiguous()?;
        let queries = by_head(&queries.narrow(0, span.rows.start + offset, count)?, heads.query)?;

        // The heads of a group become further queries of the key head that they share.
        let grouped = (heads.key_value, heads.group() * count, ());
        let mut scores =
            queries.reshape(grouped)?.matmul(&keys.t()?)?.reshape((heads.query, count, ()))?;
        if let Some(relative) = terms.and_then(ScoreTerms::relative) {
            scores = (scores + relative.terms(&queries, position, &keys, first)?)?;
        }
        scores = soft_cap((scores * f64::from(attention.scale))?, attention.soft_cap)?;
        if seen.iter().any(|range| range.len() < end - first) {
            let mask = additive_mask(&seen, f32::NEG_INFINITY, queries.device())?;
            scores = scores.broadcast_add(&mask)?;
        }
        if let Some(sinks) = terms.and_then(ScoreTerms::sinks) {
            let sinks = sinks.reshape(((), 1, 1))?.broadcast_as((heads.query, count, 1))?;
            scores = Tensor::cat(&[scores, sinks.contiguous()?], 2)?;
        }
        // The fused softmax has no backward pass, and would silently end the gradient.
        let weights = match scores.track_op() {
            true => candle_nn::ops::softmax(&scores, 2)?,
            false => candle_nn::ops::softmax_last_dim(&scores)?,
        };
        let mixed = weights.narrow(2, 0, end - first)?.reshape(grouped)?.matmul(&values)?;
        outputs
            .push(mixed.reshape((heads.query, count, ()))?.transpose(0, 1)?.reshape((count, ()))?);
    }
    Tensor::cat(&outputs, 0)
}
