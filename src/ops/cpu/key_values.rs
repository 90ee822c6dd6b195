//! Keys and values, stored as panels so that attention runs on the same micro-kernel as the
//! linear layers.

use rayon::prelude::*;

use super::activations::Activations;
use super::simd::{LANES, Line};
use crate::ops::{Heads, SLOT_ALIGNMENT, slot_count};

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

impl Head {
    fn grow(&mut self, size: usize, slot_count: usize) {
        let grow = |lines: &mut Vec<Line>, len: usize| {
            lines.resize(len.max(lines.len()), Line::default());
        };
        grow(&mut self.keys, slot_count.div_ceil(LANES) * size);
        self.values.resize_with(size.div_ceil(LANES), Vec::new);
        self.values.iter_mut().for_each(|panel| grow(panel, slot_count));
    }

    fn store(&mut self, slot: usize, key: &[f32], value: &[f32]) {
        for (line, &number) in self.keys[slot / LANES * key.len()..].iter_mut().zip(key) {
            line.0[slot % LANES] = number;
        }
        let (whole, rest) = value.as_chunks::<LANES>();
        self.values.iter_mut().zip(whole).for_each(|(panel, &numbers)| panel[slot].0 = numbers);
        if let Some(panel) = self.values.get_mut(whole.len()) {
            panel[slot].0[..rest.len()].copy_from_slice(rest);
        }
    }
}

impl KeyValues {
    /// Stores the keys and values of `joined`, each row at its slot. `swapped` stores each in
    /// the other's place, as the products of the backward pass need them.
    pub(super) fn store(
        &mut self,
        joined: &Activations,
        heads: Heads,
        slots: &[u32],
        swapped: bool,
    ) {
        let slot_count = slot_count(slots);
        self.0.resize_with(heads.key_value, Head::default);
        // A thread takes several heads from each row, since reading along a row is fastest.
        let share = heads.key_value.div_ceil(rayon::current_num_threads());
        self.0.par_chunks_mut(share).enumerate().for_each(|(part, assigned)| {
            assigned.iter_mut().for_each(|head| head.grow(heads.size, slot_count));
            let starts = [swapped, !swapped].map(|second| {
                heads.query_width()
                    + usize::from(second) * heads.key_width()
                    + part * share * heads.size
            });
            for (row, &slot) in joined.iter().zip(slots) {
                let [keys, values] = starts.map(|start| row[start..].chunks_exact(heads.size));
                for ((head, key), value) in assigned.iter_mut().zip(keys).zip(values) {
                    head.store(slot as usize, key, value);
                }
            }
        });
    }
}
