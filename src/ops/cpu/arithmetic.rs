//! The narrower arithmetics, and how rows and weights are rounded for them. Each row is rounded on
//! its own, so its bits do not depend on the batch.

use super::simd::{GROUP, GROUP_LINES, GROUP_WORDS, Isa, Line, Product};

/// The numbers in which a layer's projections are multiplied. In the two narrow ones, attention
/// multiplies in bf16. Sums are f32 in all.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Arithmetic {
    #[default]
    F32,
    Bf16,
    Int8,
}

/// How the factors of a product lie in 32-bit words, which are held as f32.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Form {
    F32,
    /// Two numbers in bf16. The earlier is in the high half, whose product AVX512-BF16 adds first.
    Pairs,
    /// The portable twin of `Pairs`, which gives the same bits: one number, rounded to bf16.
    Widened,
    Bytes,
}

impl Arithmetic {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::Int8 => "int8",
        }
    }

    pub(super) fn of_projections(self, isa: Isa) -> Form {
        if self == Self::Int8 { Form::Bytes } else { self.of_attention(isa) }
    }

    pub(super) fn of_attention(self, isa: Isa) -> Form {
        match self {
            Self::F32 => Form::F32,
            _ if isa.has_pairs() => Form::Pairs,
            _ => Form::Widened,
        }
    }
}

impl Form {
    /// The lines of a panel with so many inputs.
    pub fn lines(self, inputs: usize) -> usize {
        match self {
            Self::F32 | Self::Widened => inputs,
            Self::Pairs => inputs.div_ceil(2),
            Self::Bytes => inputs.div_ceil(GROUP) * GROUP_LINES,
        }
    }

    /// The words of a row with so many inputs.
    pub fn words(self, inputs: usize) -> usize {
        if self == Self::Bytes { inputs.div_ceil(GROUP) * GROUP_WORDS } else { self.lines(inputs) }
    }

    /// Fills [`words`](Self::words).
    #[inline(always)]
    pub fn round_row(self, isa: Isa, row: &[f32], words: &mut [f32]) {
        match self {
            Self::F32 => words.copy_from_slice(row),
            Self::Pairs => isa.pair_row(row, words),
            Self::Widened => words.iter_mut().zip(row).for_each(|(word, &x)| *word = to_bf16(x)),
            Self::Bytes => isa.round_row(row, words),
        }
    }

    /// Fills the [`lines`](Self::lines) of at most one group of a panel, which has zeros after its end.
    #[inline(always)]
    pub fn round_lines(self, isa: Isa, group: &mut [Line; GROUP], lines: &mut [Line]) {
        match self {
            Self::F32 | Self::Widened => {
                for (line, from) in lines.iter_mut().zip(group) {
                    self.round_row(isa, &from.0, &mut line.0);
                }
            }
            Self::Pairs => {
                for (line, [earlier, later]) in lines.iter_mut().zip(group.as_chunks().0) {
                    *line = Line::each(|lane| pair(earlier.0[lane], later.0[lane]));
                }
            }
            Self::Bytes => isa.round_lines(group, lines),
        }
    }

    /// A product whose `depth` counts inputs, and whose factors are in this form.
    pub fn multiply(self, isa: Isa, product: Product<'_, Line>) {
        match self {
            Self::F32 | Self::Widened => isa.multiply(product),
            Self::Pairs => {
                isa.multiply_pairs(Product { depth: product.depth.div_ceil(2), ..product })
            }
            Self::Bytes => {
                isa.multiply_bytes(Product { depth: product.depth.div_ceil(GROUP), ..product })
            }
        }
    }
}

/// The nearest bf16, with ties to even. NaN stays NaN, and subnormals become 0, as in AVX512-BF16.
#[inline(always)]
fn to_bf16(x: f32) -> f32 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) & 0xFFFF_0000;
    let special = if x.is_nan() { f32::NAN } else { 0.0 };
    if x.abs() >= f32::MIN_POSITIVE { f32::from_bits(rounded) } else { special }
}

/// A word of [`Form::Pairs`].
#[inline(always)]
pub(super) fn pair(earlier: f32, later: f32) -> f32 {
    f32::from_bits(to_bf16(earlier).to_bits() | to_bf16(later).to_bits() >> 16)
}

/// A word of [`Form::Pairs`] with another later number.
#[inline(always)]
pub(super) fn with_later(word: f32, later: f32) -> f32 {
    f32::from_bits(word.to_bits() & 0xFFFF_0000 | to_bf16(later).to_bits() >> 16)
}
