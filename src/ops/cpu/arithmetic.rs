//! How rows and weights are rounded for the narrower products. Each row is rounded on its own, so
//! its bits do not depend on the batch. The narrow numbers lie in words that are held as f32.
//!
//! For int8, each group of inputs first goes through a Hadamard transform, on both sides. That
//! leaves the product as it was, and spreads a row's few huge numbers over their whole group,
//! where they would otherwise leave the rest with hardly a bit.

use super::simd::{GROUP, GROUP_LINES, GROUP_WORDS, LANES, Line, WORDS};

/// The numbers in which a layer's projections are multiplied. Sums are f32 in all.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Arithmetic {
    #[default]
    F32,
    Bf16,
    Int8,
}

/// Adding this rounds to an integer and leaves it in the low bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// Arbitrary signs. Without them, the transform would gather a group's mean in one number.
const SIGNS: [f32; GROUP] = {
    let (mut signs, mut at, mut bits) = ([1.0; GROUP], 0, 0x9E37_79B9_7F4A_7C15_u64);
    while at < GROUP {
        bits ^= bits << 13;
        bits ^= bits >> 7;
        bits ^= bits << 17;
        signs[at] = if bits >> 63 == 0 { 1.0 } else { -1.0 };
        at += 1;
    }
    signs
};

impl Arithmetic {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::Int8 => "int8",
        }
    }

    /// The lines of a panel with so many inputs.
    pub(super) fn lines(self, inputs: usize) -> usize {
        match self {
            Self::F32 => inputs,
            Self::Bf16 => inputs.div_ceil(2),
            Self::Int8 => inputs.div_ceil(GROUP) * GROUP_LINES,
        }
    }

    /// The words of a row with so many inputs.
    pub(super) fn words(self, inputs: usize) -> usize {
        if self == Self::Int8 { inputs.div_ceil(GROUP) * GROUP_WORDS } else { self.lines(inputs) }
    }

    /// Fills [`words`](Self::words).
    #[inline(always)]
    pub(super) fn round_row(self, row: &[f32], words: &mut [f32]) {
        match self {
            Self::F32 => words.copy_from_slice(row),
            Self::Bf16 => {
                let (pairs, rest) = row.as_chunks();
                for (word, &[even, odd]) in words.iter_mut().zip(pairs) {
                    *word = pair(even, odd);
                }
                if let &[last] = rest {
                    words[pairs.len()] = pair(last, 0.0);
                }
            }
            Self::Int8 => {
                let ((groups, rest), places) = (row.as_chunks(), words.as_chunks_mut().0);
                let mut last = [0.0; GROUP];
                if !rest.is_empty() {
                    last[..rest.len()].copy_from_slice(rest);
                }
                for (index, words) in places.iter_mut().enumerate() {
                    round_group(groups.get(index).unwrap_or(&last), words);
                }
            }
        }
    }

    /// Fills the [`lines`](Self::lines) of at most one group of a panel, which has zeros after its end.
    #[inline(always)]
    pub(super) fn round_lines(self, group: &mut [Line; GROUP], lines: &mut [Line]) {
        match self {
            Self::F32 => lines.copy_from_slice(&group[..lines.len()]),
            Self::Bf16 => {
                for (line, [even, odd]) in lines.iter_mut().zip(group.as_chunks().0) {
                    *line = Line::each(|lane| pair(even.0[lane], odd.0[lane]));
                }
            }
            Self::Int8 => {
                for (line, sign) in group.iter_mut().zip(SIGNS) {
                    *line = Line::each(|lane| line.0[lane] * sign);
                }
                transform_lines(group);
                let largest = largest_in_lanes(group);
                let factors = Line::each(|lane| 127.0 / largest.0[lane]);
                for (line, four) in lines.iter_mut().zip(group.as_chunks::<4>().0) {
                    *line = Line::each(|lane| {
                        let byte =
                            |at: usize| integer(four[at].0[lane], factors.0[lane]) << (8 * at);
                        let word = 0x8080_8080_u32
                            .cast_signed()
                            .wrapping_add(byte(0) + byte(1) + byte(2) + byte(3));
                        f32::from_bits(word.cast_unsigned())
                    });
                }
                // The two transforms together multiply the product by the size of the group.
                lines[WORDS] = Line::each(|lane| largest.0[lane] / (127 * 127 * GROUP) as f32);
            }
        }
    }
}

/// Two numbers in bf16, each the nearest with ties to even. NaN stays NaN.
#[inline(always)]
fn pair(even: f32, odd: f32) -> f32 {
    let rounded = |x: f32| {
        let bits = x.to_bits();
        if x.is_nan() { 0x7FC0 } else { bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16 }
    };
    f32::from_bits(rounded(odd) << 16 | rounded(even))
}

/// The two numbers of a [`pair`], in the order in which AVX512-BF16 adds their products.
#[inline(always)]
pub(super) fn unpair(word: f32) -> [f32; 2] {
    [f32::from_bits(word.to_bits() & 0xFFFF_0000), f32::from_bits(word.to_bits() << 16)]
}

#[inline(always)]
fn integer(x: f32, factor: f32) -> i32 {
    x.mul_add(factor, ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed()
}

/// The largest magnitude in each lane, but enough to divide by. Bits are compared, so that a NaN
/// wins and spoils the product as it would in f32.
#[inline(always)]
fn largest_in_lanes(lines: &[Line]) -> Line {
    let mut largest = [1e-20_f32.to_bits(); LANES];
    for line in lines {
        for (most, x) in largest.iter_mut().zip(line.0) {
            *most = x.abs().to_bits().max(*most);
        }
    }
    Line::each(|lane| f32::from_bits(largest[lane]))
}

/// The Hadamard transform of each lane.
#[inline(always)]
fn transform_lines<const N: usize>(lines: &mut [Line; N]) {
    for stage in 0..N.ilog2() {
        for pair in 0..N / 2 {
            let low = pair + (pair >> stage << stage);
            let (a, b) = (lines[low], lines[low + (1 << stage)]);
            lines[low] = Line::each(|lane| a.0[lane] + b.0[lane]);
            lines[low + (1 << stage)] = Line::each(|lane| a.0[lane] - b.0[lane]);
        }
    }
}

/// One stage of the Hadamard transform along a line.
#[inline(always)]
fn transform_across<const DISTANCE: usize>(line: Line) -> Line {
    let sign = |lane: usize| if lane & DISTANCE == 0 { 1.0 } else { -1.0 };
    Line::each(|lane| line.0[lane].mul_add(sign(lane), line.0[lane ^ DISTANCE]))
}

#[inline(always)]
fn round_group(group: &[f32; GROUP], words: &mut [f32; GROUP_WORDS]) {
    let mut lines = [Line::default(); GROUP / LANES];
    for (index, line) in lines.iter_mut().enumerate() {
        let signed = Line::each(|lane| group[index * LANES + lane] * SIGNS[index * LANES + lane]);
        *line = transform_across::<8>(transform_across::<4>(transform_across::<2>(
            transform_across::<1>(signed),
        )));
    }
    transform_lines(&mut lines);
    let largest =
        f32::from_bits(largest_in_lanes(&lines).0.iter().fold(0, |most, x| x.to_bits().max(most)));
    let (factor, mut sum, mut bytes) = (127.0 / largest, 0_i32, [0; GROUP]);
    for (byte, &x) in bytes.iter_mut().zip(super::simd::flat(&lines)) {
        let integer = integer(x, factor);
        (*byte, sum) = (integer as u8, sum.wrapping_add(integer));
    }
    for (word, &four) in words.iter_mut().zip(bytes.as_chunks().0) {
        *word = f32::from_le_bytes(four);
    }
    words[WORDS] = largest;
    words[WORDS + 1] = f32::from_bits(sum.wrapping_mul(-128).cast_unsigned());
}
