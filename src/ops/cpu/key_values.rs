//! Keys and values, stored as panels so that attention runs on the same micro-kernel as the
//! linear layers.

use rayon::prelude::*;

use super::Cpu;
use super::activations::Activations;
use super::arithmetic::{Form, pair, with_later};
use super::simd::{Isa, LANES, Line};
use crate::ops::{Heads, SLOT_ALIGNMENT, slot_count};

const _: () = assert!(SLOT_ALIGNMENT == LANES);

/// One key and value head. In [`Form::Pairs`], a line holds two of the lines described here.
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
    fn grow(&mut self, form: Form, size: usize, slot_count: usize) {
        let grow = |lines: &mut Vec<Line>, len: usize| {
            lines.resize(len.max(lines.len()), Line::default());
        };
        grow(&mut self.keys, slot_count.div_ceil(LANES) * form.lines(size));
        self.values.resize_with(size.div_ceil(LANES), Vec::new);
        self.values.iter_mut().for_each(|panel| grow(panel, form.lines(slot_count)));
    }

    /// `key` is in `form` already.
    #[inline(always)]
    fn store(&mut self, isa: Isa, form: Form, slot: usize, key: &[f32], value: &[f32]) {
        for (line, &number) in self.keys[slot / LANES * key.len()..].iter_mut().zip(key) {
            line.0[slot % LANES] = number;
        }
        let (whole, rest) = value.as_chunks::<LANES>();
        let mut last = [0.0; LANES];
        last.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
        for (panel, numbers) in self.values.iter_mut().zip(whole.iter().chain([&last])) {
            let line = &mut panel[form.lines(slot + 1) - 1];
            match (form, slot % 2) {
                (Form::Pairs, 0) => *line = Line::each(|lane| pair(numbers[lane], 0.0)),
                (Form::Pairs, _) => {
                    *line = Line::each(|lane| with_later(line.0[lane], numbers[lane]))
                }
                _ => form.round_row(isa, numbers, &mut line.0),
            }
        }
    }
}

impl KeyValues {
    /// Stores the keys and values of `joined`, each row at its slot. `swapped` stores each in
    /// the other's place, as the products of the backward pass need them.
    pub(super) fn store(
        &mut self,
        cpu: &Cpu,
        joined: &Activations,
        heads: Heads,
        slots: &[u32],
        swapped: bool,
    ) {
        let (slot_count, isa, form) = (slot_count(slots), cpu.isa, cpu.attention_form());
        self.0.resize_with(heads.key_value, Head::default);
        // A thread takes several heads from each row, since reading along a row is fastest.
        let share = heads.key_value.div_ceil(rayon::current_num_threads());
        self.0.par_chunks_mut(share).enumerate().for_each(|(part, assigned)| {
            assigned.iter_mut().for_each(|head| head.grow(form, heads.size, slot_count));
            let starts = [swapped, !swapped].map(|second| {
                heads.query_width()
                    + usize::from(second) * heads.key_width()
                    + part * share * heads.size
            });
            let mut words = vec![0.0; form.words(heads.size)];
            isa.vectorised(
                #[inline(always)]
                || {
                    for (row, &slot) in joined.iter().zip(slots) {
                        let [keys, values] =
                            starts.map(|start| row[start..].chunks_exact(heads.size));
                        for ((head, key), value) in assigned.iter_mut().zip(keys).zip(values) {
                            form.round_row(isa, key, &mut words);
                            head.store(isa, form, slot as usize, &words, value);
                        }
                    }
                },
            );
        });
    }
}
