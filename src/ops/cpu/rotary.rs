//! Rotary angles, which the CPU keeps as it is given them.

use super::math;
use crate::ops::{Angles, Heads};

impl Angles {
    /// The rows `positions`.
    pub(super) fn at(&self, positions: &[u32]) -> Self {
        let rows = |all: &[f32], width: usize| {
            Vec::from_iter(positions.iter().map(|&at| &all[at as usize * width..][..width]))
                .concat()
        };
        let (pairs, query_scales) = (self.pairs, self.query_scales.as_ref().map(|it| rows(it, 1)));
        Self { cos: rows(&self.cos, pairs), sin: rows(&self.sin, pairs), pairs, query_scales }
    }

    /// Rotates the query and key heads of one joined row. A gradient rotates the other way.
    #[inline(always)]
    pub(super) fn rotate<const BACKWARD: bool>(&self, row: &mut [f32], index: usize, heads: Heads) {
        let pairs = index * self.pairs..(index + 1) * self.pairs;
        for head in row.chunks_exact_mut(heads.size).take(heads.query + heads.key_value) {
            math::rotate::<BACKWARD>(head, [&self.cos[pairs.clone()], &self.sin[pairs.clone()]]);
        }
        if let Some(scales) = &self.query_scales {
            row[..heads.query_width()].iter_mut().for_each(|x| *x *= scales[index]);
        }
    }
}
