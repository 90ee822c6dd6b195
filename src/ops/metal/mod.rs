//! Apple GPUs, through the fused operations that Candle has for them. We write no shaders.

#[cfg(test)]
mod tests;

use std::ops::Range;

use candle_core::{DType, Device, Tensor};

use super::plain::{AttentionInputs, Kernel, Kernels, Norm, additive_mask};
use super::{NormKind, Result, Span};

/// The queries in one tile of `sdpa`. Asked to be causal, it leaves some future keys unmasked and
/// reads past the last key, unless the number of queries is a multiple of this.
const TILE: usize = 32;
/// Queries in one call that needs a mask, which bounds the mask's size.
const MASKED_STEP: usize = 512;
/// Added to hidden scores. A window can hide a whole tile of keys, and minus infinity would then
/// be subtracted from itself.
const HIDDEN: f32 = -30_000.0;
/// A lone query reads a run of so many keys where it lies. Shorter ones cost less to gather.
const LONG_RUN: usize = 256;

/// The signature of [`candle_nn::ops::sdpa`].
type Sdpa = fn(&Tensor, &Tensor, &Tensor, Option<&Tensor>, bool, f32, f32) -> Result<Tensor>;

/// It holds the function so that tests can put a replay of it on the CPU.
pub(super) struct Metal(pub Sdpa);

/// `[rows, count * size]` as `[1, count, rows + padding, size]`.
fn by_head(x: &Tensor, count: usize, padding: usize) -> Result<Tensor> {
    let x = x.pad_with_zeros(0, 0, padding)?;
    x.reshape((1, x.dim(0)?, count, ()))?.transpose(1, 2)?.contiguous()
}

/// Attention for a span of one row, whose keys lie in `slots`, if it has a long run of them. `sdpa`
/// would need a copy of them all, at every layer and step.
///
/// A stored row has every key head. So each query is padded with zeros to that width, and of each
/// weighted row only the query's own head is kept.
fn attend_in_place(
    inputs: AttentionInputs<'_>,
    span: &Span,
    slots: &Tensor,
) -> Result<Option<Tensor>> {
    let AttentionInputs { queries, stored: [keys, values], attention, .. } = inputs;
    let (heads, seen) = (attention.heads, attention.visible(span.position, span.key_count()));
    // The positions of each long run and its first slot, and those of each stretch between them.
    let (mut pieces, mut next) = (Vec::<(Range<usize>, Option<usize>)>::new(), 0);
    for run in &span.keys {
        let positions = seen.start.max(next)..seen.end.min(next + run.len);
        let slot = (positions.len() >= LONG_RUN).then_some(run.slot + positions.start - next);
        next += run.len;
        match pieces.last_mut() {
            _ if positions.is_empty() => {}
            Some((last, None)) if slot.is_none() => last.end = positions.end,
            _ => pieces.push((positions, slot)),
        }
    }
    // The scores are rounded to the backend's type, as in transformers' eager attention.
    let may_round = !attention.biased && queries.dtype() != DType::F16;
    if span.rows.len() > 1 || !may_round || pieces.iter().all(|(_, slot)| slot.is_none()) {
        return Ok(None);
    }
    let read = |stored: &Tensor, (positions, slot): &(Range<usize>, Option<usize>)| match *slot {
        Some(slot) => stored.narrow(0, slot, positions.len()),
        None => stored.index_select(&slots.narrow(0, positions.start, positions.len())?, 0),
    };

    let (count, dtype) = (heads.key_value, queries.dtype());
    let own = Tensor::eye(count, dtype, &Device::Cpu)?.reshape((count, 1, count, 1))?;
    let own = own.to_device(queries.device())?;
    let query = queries.narrow(0, span.rows.start, 1)?.reshape((count, (), 1, heads.size))?;
    let query = query.broadcast_mul(&own)?.reshape((heads.query, ()))?;
    let scores = pieces.iter().map(|piece| query.matmul(&read(keys, piece)?.t()?));
    let scores = Tensor::cat(&scores.collect::<Result<Vec<_>>>()?, 1)?.to_dtype(DType::F32)?;
    let weights = candle_nn::ops::softmax_last_dim(&(scores * f64::from(attention.scale))?)?;
    let mixed = pieces.iter().map(|piece| {
        let weights = weights.narrow(1, piece.0.start - seen.start, piece.0.len())?;
        weights.to_dtype(dtype)?.contiguous()?.matmul(&read(values, piece)?)
    });
    let Some(mixed) = mixed.reduce(|sum, part| sum? + part?) else { return Ok(None) };
    let mixed = mixed?.reshape((count, (), count, heads.size))?.broadcast_mul(&own)?;
    mixed.sum(2)?.reshape((1, heads.query_width())).map(Some)
}

impl Metal {
    /// Attention for the queries at `positions` of a span, whose keys lie in `slots`.
    fn attend_part(
        &self,
        inputs: AttentionInputs<'_>,
        span: &Span,
        slots: &Tensor,
        positions: Range<usize>,
    ) -> Result<Tensor> {
        let AttentionInputs { queries, stored: [stored_keys, stored_values], attention, .. } =
            inputs;
        let (heads, count, key_count) = (attention.heads, positions.len(), span.key_count());
        let seen: Vec<_> =
            positions.clone().map(|query| attention.visible(query, key_count)).collect();
        let keys = seen[0].start..seen[count - 1].end;
        // One query sees every key that it is given, which is as well: `sdpa` ignores its mask.
        let all_seen = seen.iter().all(|range| *range == keys);
        let causal = !all_seen && attention.causal && seen[count - 1].start == keys.start;
        // Padding goes last on all three, so that it lies in every true query's future.
        let padding = if causal { count.next_multiple_of(TILE) - count } else { 0 };

        let queries =
            queries.narrow(0, span.rows.start + positions.start - span.position, count)?;
        let slots = slots.narrow(0, keys.start, keys.len())?;

        let path =
            |stored: &Tensor| by_head(&stored.index_select(&slots, 0)?, heads.key_value, padding);
        let mask = (!all_seen && !causal).then(|| {
            let mask = additive_mask(&seen, HIDDEN, queries.device())?.to_dtype(queries.dtype())?;
            mask.broadcast_as((1, heads.query, count, keys.len()))
        });
        let (queries, mask) = (by_head(&queries, heads.query, padding)?, mask.transpose()?);
        let (keys, values, no_cap) = (path(stored_keys)?, path(stored_values)?, 1.0);
        let mixed =
            self.0(&queries, &keys, &values, mask.as_ref(), causal, attention.scale, no_cap)?;
        mixed.narrow(2, 0, count)?.transpose(1, 2)?.reshape((count, heads.query_width()))
    }
}

impl Kernels for Metal {
    fn offered(&self) -> &[Kernel] {
        &[Kernel::Norm, Kernel::Attention]
    }

    fn add_norm(
        &self,
        x: &Tensor,
        y: Option<&Tensor>,
        norm: &Norm,
    ) -> Result<Option<(Tensor, Tensor)>> {
        if norm.bias.is_some() != (norm.kind == NormKind::Layer) {
            return Ok(None);
        }
        let sum = y.map_or_else(|| Ok(x.clone()), |y| x + y)?;
        let wide = sum.to_dtype(DType::F32)?.contiguous()?;
        let normed = match &norm.bias {
            Some(bias) => candle_nn::ops::layer_norm(&wide, &norm.weight, bias, norm.epsilon)?,
            None => candle_nn::ops::rms_norm(&wide, &norm.weight, norm.epsilon)?,
        };
        Ok(Some((sum, normed.to_dtype(x.dtype())?)))
    }

    fn attend(&self, inputs: AttentionInputs<'_>) -> Result<Option<Tensor>> {
        let AttentionInputs { queries, spans, attention, terms, .. } = inputs;
        let size = attention.heads.size;
        // A tile of the widest heads in f32 is more than a threadgroup's memory.
        let size_suits =
            [32, 64, 96, 128].contains(&size) || (size == 256 && queries.dtype() != DType::F32);
        if !size_suits || attention.soft_cap.is_some() || terms.is_some() {
            return Ok(None);
        }
        let mut outputs = Vec::new();
        for (span, first_key) in &spans.each {
            let slots = spans.key_slots.narrow(0, *first_key, span.key_count())?;
            if let Some(output) = attend_in_place(inputs, span, &slots)? {
                outputs.push(output);
                continue;
            }
            let end = span.position + span.rows.len();
            let step = if attention.sliding_window.is_some() { MASKED_STEP } else { end };
            for start in (span.position..end).step_by(step) {
                let positions = start..end.min(start + step);
                outputs.push(self.attend_part(inputs, span, &slots, positions)?);
            }
        }
        Tensor::cat(&outputs, 0).map(Some)
    }
}
