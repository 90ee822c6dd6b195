//! The launch of tree attention, and the division of a batch's queries into tiles.
#![expect(unsafe_code, reason = "launches a kernel")]

use std::cmp::Reverse;

use candle_core::{DType, Tensor};

use super::arguments::{
    ATTEND_THREADS, Arguments as _, Attend, CHUNK, MergeParts, NO_PART, PART_KEYS, ROW_THREADS,
    SplitRow, TILE_QUERIES, Tile, UNLIMITED, VALUE_COLUMNS,
};
use super::driver::{Cuda, count};
use super::kernels::{blocks_for, dense};
use crate::ops::plain::{AttentionInputs, Spans};
use crate::ops::{Attention, Result, ScoreTerms};

/// The tiles, and the rows whose keys they split into parts.
fn tiles(spans: &Spans, attention: &Attention) -> Result<(Vec<Tile>, Vec<SplitRow>)> {
    let (mut tiles, mut splits, mut first_part) = (Vec::new(), Vec::new(), 0);
    let group = attention.heads.group();
    for (span, first_key) in &spans.each {
        let (first_row, rows, position) =
            (count(span.rows.start)?, count(span.rows.len())?, count(span.position)?);
        let (first_key, key_count) = (count(*first_key)?, count(span.key_count())?);
        let tile = |first_query| Tile {
            first_row,
            rows,
            position,
            first_key,
            key_count,
            first_query,
            skipped_keys: 0,
            part: NO_PART,
        };
        let starts = (0..count(span.rows.len() * group)?).step_by(TILE_QUERIES as usize);
        let seen = attention.visible(span.position, key_count as usize);
        let parts = seen.start as u32 / PART_KEYS..(seen.end as u32).div_ceil(PART_KEYS);
        if rows > 1 || parts.len() == 1 {
            tiles.extend(starts.map(tile));
            continue;
        }
        splits.push(SplitRow { row: first_row, first_part, parts: parts.len() as u32 });
        for skipped_keys in parts.map(|part| part * PART_KEYS) {
            let (key_count, part) = (key_count.min(skipped_keys + PART_KEYS), first_part);
            tiles.extend(starts.clone().map(|at| Tile {
                key_count,
                skipped_keys,
                part,
                ..tile(at)
            }));
            first_part += 1;
        }
    }
    // Long tiles go first, so that the launch does not end waiting for one.
    let end = |tile: &Tile| tile.key_count.min(tile.position + tile.first_query / group as u32);
    tiles.sort_by_key(|tile| Reverse(end(tile) - tile.skipped_keys));
    Ok((tiles, splits))
}

impl Cuda {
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

        let (tiles, splits) = tiles(spans, attention)?;
        let blocks = [tiles.len(), heads.key_value * heads.size.div_ceil(VALUE_COLUMNS as usize)];
        let tiles = self.table(&tiles)?;
        let part_heads = splits.iter().map(|split| split.parts as usize * heads.query).sum();
        let for_parts = |width| (part_heads > 0).then(|| self.blank(part_heads, width, DType::F32));
        let (sums, totals) = (for_parts(heads.size).transpose()?, for_parts(2).transpose()?);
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
            part_sums: self.output(sums.as_ref(), part_heads * heads.size)?,
            part_totals: self.output(totals.as_ref(), part_heads * 2)?,
            key_heads: count(heads.key_value)?,
            group: count(heads.group())?,
            behind: window,
            ahead: if attention.causal { 0 } else { window },
            bucket_count: count(bucket_count)?,
            max_distance: count(max_distance)?,
            scale: attention.scale,
            soft_cap: attention.soft_cap.unwrap_or(0.0),
        };
        // SAFETY: the lengths are checked above, and the outputs are new. Rows, slots and buckets were
        // checked against their counts when `Spans` and `Relative` were made.
        unsafe { self.launch(&name, arguments, blocks, ATTEND_THREADS) }?;
        if splits.is_empty() {
            return Ok(Some(out));
        }

        let table = self.table(&splits)?;
        let arguments = MergeParts {
            rows: self.input(&table, 3 * splits.len())?,
            part_sums: self.input(sums.as_ref(), part_heads * heads.size)?,
            part_totals: self.input(totals.as_ref(), part_heads * 2)?,
            sinks: self.input(terms.and_then(ScoreTerms::sinks), heads.query)?,
            out: self.output(&out, rows * heads.query_width())?,
            count: count(splits.len())?,
            heads: count(heads.query)?,
            size: count(heads.size)?,
        };
        let blocks = blocks_for(splits.len() * heads.query_width() / CHUNK as usize)?;
        // SAFETY: likewise. The tiles have written every part that the rows name.
        unsafe { self.launch("merge_parts", arguments, blocks, ROW_THREADS) }?;
        Ok(Some(out))
    }
}
