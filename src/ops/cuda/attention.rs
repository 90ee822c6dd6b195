//! The launch of tree attention, and the division of a batch's queries into tiles.
#![expect(unsafe_code, reason = "launches a kernel")]

use std::cmp::Reverse;
use std::sync::PoisonError;

use candle_core::Tensor;

use super::arguments::{
    ATTEND_THREADS, Arguments as _, Attend, TILE_QUERIES, Tile, UNLIMITED, VALUE_COLUMNS,
};
use super::driver::{Cuda, count};
use super::kernels::dense;
use crate::ops::plain::{AttentionInputs, Spans};
use crate::ops::{Result, ScoreTerms};

fn tiles(spans: &Spans, group: usize) -> Result<Vec<Tile>> {
    let mut tiles = Vec::new();
    for (span, first_key) in &spans.each {
        let (first_row, rows, position) =
            (count(span.rows.start)?, count(span.rows.len())?, count(span.position)?);
        let (first_key, key_count) = (count(*first_key)?, count(span.key_count())?);
        let starts = (0..count(span.rows.len() * group)?).step_by(TILE_QUERIES as usize);
        let tile =
            |first_query| Tile { first_row, rows, position, first_key, key_count, first_query };
        tiles.extend(starts.map(tile));
    }
    // Long tiles go first, so that the launch does not end waiting for one.
    tiles.sort_by_key(|tile| Reverse(tile.position + tile.first_query / group as u32));
    Ok(tiles)
}

impl Cuda {
    /// The tiles on the GPU, one a row.
    fn placed_tiles(&self, spans: &Spans, group: usize) -> Result<Tensor> {
        let key = (spans.key_slots.id(), group);
        let mut last = self.tiles.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, tiles)) = last.as_ref().filter(|(made_for, _)| *made_for == key) {
            return Ok(tiles.clone());
        }
        // SAFETY: a `Tile` is six u32s.
        let words = |tile| unsafe { std::mem::transmute::<Tile, [u32; 6]>(tile) };
        let rows: Vec<_> = tiles(spans, group)?.into_iter().map(words).collect();
        let placed = Tensor::from_slice(rows.as_flattened(), (rows.len(), 6), &self.plain.device)?;
        *last = Some((key, placed.clone()));
        Ok(placed)
    }

    /// Each head of each row of `x`, against every bucket of `table`.
    fn relative_terms(&self, x: &Tensor, table: &Tensor) -> Result<Tensor> {
        let terms = self.blank(x.dim(0)?, table.dim(0)? * table.dim(1)?, self.plain.dtype)?;
        self.multiply(x, table, (&terms, 0), false)?;
        Ok(terms)
    }

    pub(super) fn attend_tree(&self, inputs: AttentionInputs<'_>) -> Result<Option<Tensor>> {
        let AttentionInputs { queries, stored: [keys, values], spans, attention, terms } = inputs;
        let (heads, relative) = (attention.heads, inputs.relative());
        let name =
            format!("attend_{}{}", if relative.is_some() { "relative_" } else { "" }, heads.size);
        let suits = Attend::KERNELS.contains(&name.as_str())
            && attention.scale > 0.0
            && (relative.is_none() || heads.group() == 1);
        if !suits || dense(queries).is_none() {
            return Ok(None);
        }

        let (rows, slots) = (queries.dim(0)?, spans.slot_count);

        let tiles = self.placed_tiles(spans, heads.group())?;
        let query_terms =
            relative.map(|relative| self.relative_terms(queries, &relative.keys)).transpose()?;
        let key_terms =
            relative.map(|relative| self.relative_terms(keys, &relative.queries)).transpose()?;
        let bucket_count = relative.map_or(Ok(0), |relative| relative.keys.dim(1))?;
        let max_distance = relative.map_or(0, |relative| relative.buckets.elem_count() / 2);
        let window =
            attention.sliding_window.map_or(UNLIMITED, |len| len.min(UNLIMITED as usize) as u32);
        let out = self.blank(rows, heads.query_width(), self.plain.dtype)?;
        let arguments = Attend {
            queries: self.input(queries, rows * heads.query_width())?,
            keys: self.input(keys, slots * heads.key_width())?,
            values: self.input(values, slots * heads.key_width())?,
            tiles: self.input(&tiles, tiles.elem_count())?,
            key_slots: self.input(&spans.key_slots, spans.key_slots.elem_count())?,
            query_terms: self.input(query_terms.as_ref(), rows * heads.query * bucket_count)?,
            key_terms: self.input(key_terms.as_ref(), slots * heads.query * bucket_count)?,
            buckets: self
                .input(relative.map(|relative| &relative.buckets), 2 * max_distance + 1)?,
            sinks: self.input(terms.and_then(ScoreTerms::sinks), heads.query)?,
            out: self.output(&out, rows * heads.query_width())?,
            key_heads: count(heads.key_value)?,
            group: count(heads.group())?,
            behind: window,
            ahead: if attention.causal { 0 } else { window },
            bucket_count: count(bucket_count)?,
            max_distance: count(max_distance)?,
            scale: attention.scale,
            soft_cap: attention.soft_cap.unwrap_or(0.0),
        };
        let blocks = [tiles.dim(0)?, heads.key_value * heads.size.div_ceil(VALUE_COLUMNS as usize)];
        // SAFETY: the lengths are checked above, and `out` is new. Rows, slots and buckets were
        // checked against their counts when `Spans` and `Relative` were made.
        unsafe { self.launch(&name, arguments, blocks, ATTEND_THREADS) }?;
        Ok(Some(out))
    }
}
