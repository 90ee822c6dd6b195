//! Keys and values, stored as panels so that attention runs on the same micro-kernel as the
//! linear layers.

use rayon::prelude::*;

use super::rows::Rows;
use super::simd::{LANES, Line};
use crate::ops::{Heads, SLOT_ALIGNMENT};

const _: () = assert!(SLOT_ALIGNMENT == LANES);

/// One key and value head.
#[derive(Default)]
pub(super) struct Head {
    /// `[slots / 16][head size][16]`: each panel scores 16 keys.
    pub keys: Vec<Line>,
    /// `[head size / 16][slots][16]`: each panel gives 16 numbers of the output.
    pub values: Vec<Vec<Line>>,
}

/// One layer's keys and values.
#[derive(Default)]
pub(crate) struct KeyValues(pub(super) Vec<Head>);

fn grow(lines: &mut Vec<Line>, len: usize) {
    lines.resize(len.max(lines.len()), Line::default());
}

impl KeyValues {
    /// Stores the keys and values of `joined`, each row at its slot. `swapped` stores each in
    /// the other's place, as the products of the backward pass need them.
    pub(super) fn store(&mut self, joined: &Rows, heads: Heads, slots: &[u32], swapped: bool) {
        let slot_count = slots.last().map_or(0, |&last| last as usize + 1);
        self.0.resize_with(heads.key_value, Head::default);
        self.0.par_iter_mut().enumerate().for_each(|(index, head)| {
            grow(&mut head.keys, slot_count.div_ceil(LANES) * heads.size);
            head.values.resize_with(heads.size.div_ceil(LANES), Vec::new);
            head.values.iter_mut().for_each(|panel| grow(panel, slot_count));

            let [key_start, value_start] = [swapped, !swapped].map(|second| {
                heads.query_width() + usize::from(second) * heads.key_width() + index * heads.size
            });
            for (row, &slot) in joined.iter().zip(slots) {
                let slot = slot as usize;
                let key = &row[key_start..][..heads.size];
                for (line, &number) in head.keys[slot / LANES * heads.size..].iter_mut().zip(key) {
                    line.0[slot % LANES] = number;
                }
                let value = &row[value_start..][..heads.size];
                for (panel, numbers) in head.values.iter_mut().zip(value.chunks(LANES)) {
                    panel[slot].0[..numbers.len()].copy_from_slice(numbers);
                }
            }
        });
    }
}
