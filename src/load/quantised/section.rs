//! How one stored tensor fills one section of a packed weight's rows.

use std::ops::Range;

use rayon::prelude::*;

use crate::load::weights::Stored;
use crate::ops::Result;

/// The nibble of a word in which AWQ keeps each of eight neighbours.
const AWQ_NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// From a stored row to a section. Packed fields lie low bits first.
#[derive(Clone, Copy)]
pub(super) enum Spread {
    /// Each byte plus this.
    Bytes(u8),
    /// Two codes a byte.
    Nibbles,
    /// The stored row is of 32-bit words, each with a field for several of the weight's rows. `plus`
    /// is added to the whole word.
    Words { bits: usize, is_awq: bool, plus: u32 },
    /// One f32, inverted.
    Reciprocal,
}

pub(super) struct Section {
    pub stored: Stored,
    /// Whether the stored matrix has a column, and not a row, for the weight's rows.
    pub transposed: bool,
    /// The neighbouring rows of a weight that one stored row serves.
    pub shared: usize,
    pub spread: Spread,
}

fn transposed<const SIZE: usize>(bytes: &[u8], columns: usize) -> Vec<u8> {
    // The columns that one pass over the rows takes: a cache line of them or more.
    const TILE: usize = 32;
    let items = bytes.as_chunks::<SIZE>().0;
    let (rows, mut turned) = (items.len() / columns, vec![[0; SIZE]; items.len()]);
    turned.par_chunks_mut(TILE * rows).enumerate().for_each(|(tile, turned)| {
        for (at, row) in items.chunks(columns).enumerate() {
            for (column, item) in turned.chunks_exact_mut(rows).zip(&row[tile * TILE..]) {
                column[at] = *item;
            }
        }
    });
    turned.into_flattened()
}

impl Spread {
    /// `row` counts within one matrix.
    fn write(self, stored: &[u8], row: usize, section: &mut [u8]) {
        match self {
            Self::Bytes(plus) => {
                section.iter_mut().zip(stored).for_each(|(to, from)| *to = from.wrapping_add(plus));
            }
            Self::Nibbles => {
                let (pairs, last) = section.as_chunks_mut();
                last.iter_mut().for_each(|code| *code = stored[pairs.len()] & 15);
                pairs
                    .iter_mut()
                    .zip(stored)
                    .for_each(|(pair, byte)| *pair = [byte & 15, byte >> 4]);
            }
            Self::Words { bits, is_awq, plus } => {
                let field = row % (32 / bits);
                let shift = bits * if is_awq { AWQ_NIBBLES[field] } else { field };
                for (to, word) in section.iter_mut().zip(stored.as_chunks().0) {
                    *to = (u32::from_le_bytes(*word).wrapping_add(plus) >> shift) as u8
                        & (255 >> (8 - bits));
                }
            }
            Self::Reciprocal => {
                let value = f32::from_le_bytes(stored.as_chunks().0[0]);
                let inverse = if value.is_finite() { value.recip() } else { value };
                section.copy_from_slice(&inverse.to_le_bytes());
            }
        }
    }
}

impl Section {
    /// A stored row for each of the weight's.
    pub fn new(stored: Stored, spread: Spread) -> Self {
        Self { stored, transposed: false, shared: 1, spread }
    }

    /// Writes the bytes `at` of each of `rows`, which are counted through `matrices` of `outputs`.
    pub fn fill(
        &self,
        [matrices, outputs]: [usize; 2],
        rows: Range<usize>,
        at: Range<usize>,
        bytes: &mut [u8],
    ) -> Result<()> {
        let each = outputs.div_ceil(self.shared);
        let source = |row: usize| row / outputs * each + row % outputs / self.shared;
        let Some(last) = rows.clone().next_back() else { return Ok(()) };
        let count = matrices * each;
        let (held, stored) = match (self.transposed, self.stored.dtype.bitsize()) {
            (true, 16) => (0..count, transposed::<2>(&self.stored.all()?, count)),
            (true, _) => (0..count, transposed::<4>(&self.stored.all()?, count)),
            (false, _) => {
                let held = source(rows.start)..source(last) + 1;
                (held.clone(), self.stored.parts(held, count)?)
            }
        };
        let (width, row_bytes) = (stored.len() / held.len(), bytes.len() / rows.len());
        bytes.par_chunks_mut(row_bytes).zip(rows).for_each(|(bytes, row)| {
            let stored = &stored[(source(row) - held.start) * width..][..width];
            self.spread.write(stored, row % outputs, &mut bytes[at.clone()]);
        });
        Ok(())
    }
}
