//! The launches of the gated delta rule: one for each depth of the tree.
#![expect(unsafe_code, reason = "launches a kernel")]

use candle_core::{DType, Tensor, bail};

use super::arguments::{DELTA_SIZE, GatedDelta, NO_STATE, ROW_THREADS, Segment};
use super::driver::{Cuda, count};
use crate::ops::plain::Plain;
use crate::ops::{Delta, Result, Segments, TAPS};

/// Each segment behind the number of those that must run before it, the shallowest first.
fn by_depth(segments: &Segments) -> Result<Vec<(usize, Segment)>> {
    let (mut depths, mut placed) = (vec![0; segments.kept() + segments.forks()], Vec::new());
    for segment in segments.list() {
        let depth = segment.from.map_or(0, |from| depths[from]);
        segment.to.into_iter().for_each(|to| depths[to] = depth + 1);
        let [from, to] = [segment.from, segment.to].map(|state| state.map_or(Ok(NO_STATE), count));
        let (first_row, rows) = (count(segment.rows.start)?, count(segment.rows.len())?);
        placed.push((depth, Segment { first_row, rows, from: from?, to: to? }));
    }
    // Long segments go first, so that a launch does not end waiting for one.
    placed.sort_by_key(|(depth, segment)| (*depth, std::cmp::Reverse(segment.rows)));
    Ok(placed)
}

impl Cuda {
    pub(super) fn run_delta(
        &self,
        projected: &Tensor,
        delta: &Delta<Plain>,
        segments: &Segments,
        kept: Option<&Tensor>,
    ) -> Result<Option<Tensor>> {
        let (heads, rows) = (delta.heads, projected.dim(0)?);
        if heads.key_size.max(heads.value_size) > DELTA_SIZE as usize || !projected.is_contiguous()
        {
            return Ok(None);
        }
        let covered = segments.list().iter().map(|segment| segment.rows.end).max();
        if covered != Some(rows) || kept.is_some() != (segments.kept() > 0) {
            bail!("the segments do not fit the rows and the states");
        }
        let (depths, placed): (Vec<_>, Vec<_>) = by_depth(segments)?.into_iter().unzip();
        let words = self.table(&placed)?;
        let state_size = heads.value * heads.state_size();
        let forks =
            (segments.forks() > 0).then(|| self.blank(segments.forks(), state_size, DType::F32));
        let (forks, out) =
            (forks.transpose()?, self.blank(rows, heads.value_width(), self.plain.dtype)?);
        let mut first_segment = 0;
        for level in depths.chunk_by(|a, b| a == b) {
            let arguments = GatedDelta {
                projected: self.input(projected, rows * heads.projected_width())?,
                segments: self.input(&words, 4 * placed.len())?,
                convolution: self.input(&delta.convolution, TAPS * heads.channels())?,
                log_rates: self.input(&delta.log_rates, heads.value)?,
                step_biases: self.input(&delta.step_biases, heads.value)?,
                norm: self.input(&delta.norm, heads.value_size)?,
                kept: self.output(kept, segments.kept() * state_size)?,
                forks: self.output(forks.as_ref(), segments.forks() * state_size)?,
                out: self.output(&out, rows * heads.value_width())?,
                first_segment: count(first_segment)?,
                kept_count: count(segments.kept())?,
                key_heads: count(heads.key)?,
                value_heads: count(heads.value)?,
                key_size: count(heads.key_size)?,
                value_size: count(heads.value_size)?,
                epsilon: delta.epsilon,
            };
            // SAFETY: the lengths and rows are checked above, and `by_depth` indexed every state.
            // `forks` and `out` are new, and the caller has `kept` to itself.
            unsafe {
                self.launch("gated_delta", arguments, [level.len(), heads.value], ROW_THREADS)
            }?;
            first_segment += level.len();
        }
        Ok(Some(out))
    }
}
