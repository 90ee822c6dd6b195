//! Sixteen rows of a quantised weight, kept packed and laid out to be decoded side by side.

use std::ops::Range;

use super::simd::{LANES, Line};
use crate::ops::{Levels, Number, Offset, Packing};

pub(super) struct PackedPanel {
    packing: Packing,
    inputs: usize,
    /// Each lane is one row's codes as a stream of bits, low bits first. The last line is spare.
    codes: Vec<[u32; LANES]>,
    /// What follows the codes in a row, with each number's sixteen values side by side.
    factors: Vec<u8>,
}

impl PackedPanel {
    /// `rows` holds up to sixteen rows in the form of [`Packing::sections`].
    pub fn new(packing: Packing, inputs: usize, rows: &[u8]) -> Self {
        let (at, bits) = (packing.sections(inputs), packing.levels.bits());
        let mut codes = vec![[0; LANES]; (inputs * bits).div_ceil(32) + 1];
        let mut factors = vec![0; (at.row_bytes() - inputs) * LANES];
        let of_block = packing.block.map_or(1, |(_, number)| number.size());
        let of_offset =
            if let Offset::Minimum(number) = packing.offset { number.size() } else { 1 };
        let sections = [
            (&at.scales, packing.scale.size()),
            (&at.offsets, of_offset),
            (&(at.block_scales.start..at.block_minima.end), of_block),
        ];
        for (lane, row) in rows.chunks_exact(at.row_bytes()).enumerate() {
            let (fours, rest) = row[..inputs].as_chunks::<4>();
            let mut last = [0; 4];
            last[..rest.len()].copy_from_slice(rest);
            let (mut pending, mut filled, mut line) = (0_u64, 0, 0);
            for four in fours.iter().chain([&last]) {
                let joined = four.iter().rfold(0, |high, &code| high << bits | u64::from(code));
                (pending, filled) = (pending | joined << filled, filled + 4 * bits);
                codes[line][lane] = pending as u32;
                (pending, line, filled) =
                    (pending >> (filled & 32), line + filled / 32, filled % 32);
            }
            if filled > 0 {
                codes[line][lane] = pending as u32;
            }
            for (section, size) in sections {
                let places =
                    factors[(section.start - inputs) * LANES..].chunks_exact_mut(size * LANES);
                for (place, number) in places.zip(row[section.clone()].chunks_exact(size)) {
                    place[lane * size..].iter_mut().zip(number).for_each(|(to, from)| *to = *from);
                }
            }
        }
        Self { packing, inputs, codes, factors }
    }

    #[inline(always)]
    fn factor(&self, section: &Range<usize>, number: Number, index: usize) -> Line {
        let bytes = &self.factors[(section.start - self.inputs + index * number.size()) * LANES..];
        // A loop for each kind leaves none with a branch inside.
        macro_rules! each_kind {
            ($($kind:ident),*) => {
                match number {
                    $(Number::$kind => {
                        let bytes = &bytes[..LANES * Number::$kind.size()];
                        Line::each(|lane| Number::$kind.read(bytes, lane))
                    })*
                }
            };
        }
        each_kind!(F32, F16, Bf16, I8, U8, E4m3, E8m0)
    }

    /// The weights of the inputs from `first` on, with the bits of [`Packing::decode`].
    #[inline(always)]
    pub fn decode(&self, first: usize, lines: &mut [Line]) {
        match self.packing.levels {
            Levels::Integer { zero, .. } => {
                self.decode_by(first, lines, |code| (code.cast_signed() - i32::from(zero)) as f32);
            }
            Levels::E4m3 => self.decode_by(first, lines, |code| Levels::E4m3.level(code as u8)),
            levels @ (Levels::Iq4 | Levels::E2m1) => {
                // In these units, the sixteen levels are bytes that four words hold. Choosing among
                // words vectorises, where a table in memory would not.
                let unit = if levels == Levels::E2m1 { 0.5 } else { 1.0 };
                let [a, b, c, d] = [0, 4, 8, 12].map(|first: u8| {
                    let byte = |at: u8| ((levels.level(first + at) / unit) as i8).cast_unsigned();
                    i32::from_be_bytes([byte(0), byte(1), byte(2), byte(3)])
                });
                self.decode_by(first, lines, move |code| {
                    let choose = |bit: u32, unset: i32, set: i32| {
                        unset ^ (unset ^ set) & (code.cast_signed() << (31 - bit) >> 31)
                    };
                    let word = choose(3, choose(2, a, b), choose(2, c, d));
                    (word << (code % 4 * 8) >> 24) as f32 * unit
                });
            }
        }
    }

    #[inline(always)]
    fn decode_by(&self, mut input: usize, mut lines: &mut [Line], level: impl Fn(u32) -> f32) {
        let Packing { levels, group, scale, offset, block } = self.packing;
        let (at, bits) = (self.packing.sections(self.inputs), levels.bits());
        let (mut index, mask) = (input / group, (1 << bits) - 1);
        while !lines.is_empty() {
            let mut scales = self.factor(&at.scales, scale, index);
            let (zeros, mut minima) = match offset {
                Offset::None => Default::default(),
                Offset::Zero => (self.factor(&at.offsets, Number::U8, index), Line::default()),
                Offset::Minimum(number) => {
                    (Line::default(), self.factor(&at.offsets, number, index))
                }
            };
            if let Some((len, number)) = block {
                for (line, section) in
                    [(&mut scales, &at.block_scales), (&mut minima, &at.block_minima)]
                {
                    if !section.is_empty() {
                        let factors = self.factor(section, number, input / len);
                        *line = Line::each(|lane| line.0[lane] * factors.0[lane]);
                    }
                }
            }
            index += 1;
            let these;
            (these, lines) = lines.split_at_mut(lines.len().min(index * group - input));
            for line in these {
                let (word, shift) = (input * bits / 32, input * bits % 32);
                let (low, high) = (self.codes[word], self.codes[word + 1]);
                *line = Line::each(|lane| {
                    let code = (low[lane] >> shift | high[lane] << 1 << (31 - shift)) & mask;
                    (level(code) - zeros.0[lane]) * scales.0[lane] - minima.0[lane]
                });
                input += 1;
            }
        }
    }
}
