//! Rounds rows to pairs of bf16, and rows and panels to the bytes of the [int8 kernel](super::int8).
//!
//! For bytes, each group first goes through a Hadamard transform, on both sides. That leaves the product as it
//! was, and spreads a row's few huge numbers over their whole group, where they would otherwise
//! leave the rest with hardly a bit. Word `k` then holds numbers `k`, `k + 16`, `k + 32` and `k + 48`.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::float32x4_t;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::int8::{GROUP, GROUP_LINES, GROUP_WORDS, WORDS};
use super::lanes::Lanes;
use super::vector::{PanelRow, Vector};
use super::{Isa, Kind, LANES, Line, ROUNDER};

const _: () = assert!(WORDS == LANES);

/// Stands in for the largest magnitude of a group of zeros, which cannot be divided by.
const TINY: f32 = 1e-20;

/// Arbitrary signs. Without them, the transform would gather a group's mean in one number.
const SIGNS: [f32; GROUP] = {
    let (mut signs, mut at) = ([1.0; GROUP], 0);
    while at < GROUP {
        signs[at] = if 0x9E37_79B9_7F4A_7C15_u64 >> at & 1 == 0 { 1.0 } else { -1.0 };
        at += 1;
    }
    signs
};

/// Calls a function of [`Lanes`] with this set's registers.
macro_rules! with_vector {
    ($isa:ident, $function:ident $arguments:tt) => {
        // SAFETY: each type holds `LANES` numbers, and `available` saw its features.
        unsafe {
            match $isa.kind {
                #[cfg(target_arch = "x86_64")]
                Kind::Avx512 => super::with_avx512(#[inline(always)] || $function::<__m512> $arguments),
                #[cfg(target_arch = "x86_64")]
                Kind::Avx2 => super::with_avx2(#[inline(always)] || $function::<[__m256; 2]> $arguments),
                #[cfg(target_arch = "aarch64")]
                Kind::Neon => $function::<[[float32x4_t; 2]; 2]> $arguments,
                Kind::Portable => $function::<Line> $arguments,
            }
        }
    };
}

impl Isa {
    /// Rounds each two numbers into a word, the earlier in its high half. A last one alone gets a 0.
    pub(in crate::ops::cpu) fn pair_row(self, row: &[f32], words: &mut [f32]) {
        assert!(self.pairs && words.len() == row.len().div_ceil(2));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `available` saw the features.
        unsafe {
            pair_row(row, words);
        }
    }

    /// Fills [`GROUP_WORDS`] words for each group of `row`, of which the last may be short.
    pub(in crate::ops::cpu) fn round_row(self, row: &[f32], words: &mut [f32]) {
        let ((groups, rest), places) = (row.as_chunks(), words.as_chunks_mut().0);
        with_vector!(self, round_groups(groups, places));
        if !rest.is_empty() {
            let mut last = [0.0; GROUP];
            last[..rest.len()].copy_from_slice(rest);
            self.round_row(&last, &mut places[groups.len()]);
        }
    }

    /// Rounds one group of a panel, and spoils it.
    pub(in crate::ops::cpu) fn round_lines(self, group: &mut [Line; GROUP], lines: &mut [Line]) {
        with_vector!(self, round_lines(group, &mut lines[..GROUP_LINES]));
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bf16")]
fn pair_row(row: &[f32], words: &mut [f32]) {
    let paired = |low, high| {
        // SAFETY: the types have one size, and any bits are words.
        let pairs =
            unsafe { std::mem::transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high, low)) };
        _mm512_castsi512_ps(_mm512_rol_epi32::<16>(pairs))
    };
    let (whole, rest) = row.as_chunks::<{ 2 * LANES }>();
    for (words, numbers) in words.as_chunks_mut::<LANES>().0.iter_mut().zip(whole) {
        let (low, high) = numbers.split_at(LANES);
        // SAFETY: each of the three slices has `LANES` numbers.
        unsafe {
            paired(Vector::load(low.as_ptr()), Vector::load(high.as_ptr()))
                .store(words.as_mut_ptr())
        };
    }
    if !rest.is_empty() {
        let mask = |len: usize| ((1_u32 << len) - 1) as u16;
        let ((low, high), words) =
            (rest.split_at(rest.len().min(LANES)), &mut words[whole.len() * LANES..]);
        // SAFETY: each mask reaches as far as its slice, which has at most `LANES` numbers.
        unsafe {
            let load =
                |numbers: &[f32]| _mm512_maskz_loadu_ps(mask(numbers.len()), numbers.as_ptr());
            _mm512_mask_storeu_ps(
                words.as_mut_ptr(),
                mask(words.len()),
                paired(load(low), load(high)),
            );
        }
    }
}

/// The Hadamard transform of each lane.
///
/// # Safety
/// `V`'s instructions must be available.
#[inline(always)]
unsafe fn transform<V: Vector, const N: usize>(vectors: &mut [V; N]) {
    for stage in 0..N.ilog2() {
        for pair in 0..N / 2 {
            let low = pair + (pair >> stage << stage);
            let (a, b) = (vectors[low], vectors[low + (1 << stage)]);
            // SAFETY: the caller's promise.
            unsafe {
                vectors[low] = a.add_product(b, V::splat(1.0));
                vectors[low + (1 << stage)] = a.add_product(b, V::splat(-1.0));
            }
        }
    }
}

/// # Safety
/// `V` must hold [`LANES`] numbers, and its instructions must be available.
#[inline(always)]
unsafe fn round_groups<V: Lanes>(groups: &[[f32; GROUP]], places: &mut [[f32; GROUP_WORDS]]) {
    const DISTANCES: [usize; 4] = [1, 2, 4, 8];
    // SAFETY: the caller's promise; each load and store is of `LANES` numbers of an array.
    unsafe {
        let (zero, one) = (V::splat(0.0), V::splat(1.0));
        let mut signs = [zero; 4];
        for (signs, distance) in signs.iter_mut().zip(DISTANCES) {
            *signs = Line::each(|lane| if lane & distance == 0 { 1.0 } else { -1.0 }).widened();
        }
        for (group, words) in groups.iter().zip(places) {
            let mut vectors = [zero; GROUP / LANES];
            for (at, x) in vectors.iter_mut().enumerate() {
                *x = zero.add_product(
                    V::load(group[at * LANES..].as_ptr()),
                    V::load(SIGNS[at * LANES..].as_ptr()),
                );
                for (&signs, distance) in signs.iter().zip(DISTANCES) {
                    *x = x.exchanged(distance).add_product(*x, signs);
                }
            }
            transform(&mut vectors);
            let mut largest = V::splat(TINY);
            for x in vectors {
                largest = largest.larger_magnitude(x);
            }
            for distance in DISTANCES {
                largest = largest.larger_magnitude(largest.exchanged(distance));
            }
            let factor = V::splat(127.0 / largest.first());
            let (mut bytes, mut sum) = (zero, zero);
            for x in vectors {
                let rounded = V::splat(ROUNDER).add_product(x, factor);
                bytes = bytes.with_top_byte(rounded);
                sum =
                    sum.add_product(rounded.add_product(V::splat(-ROUNDER), one), V::splat(-128.0));
            }
            for distance in DISTANCES {
                sum = sum.add_product(sum.exchanged(distance), one);
            }
            bytes.store(words.as_mut_ptr());
            words[WORDS] = largest.first();
            words[WORDS + 1] = f32::from_bits((sum.first() as i32).cast_unsigned());
        }
    }
}

/// # Safety
/// As for [`round_groups`].
#[inline(always)]
unsafe fn round_lines<V: Lanes>(group: &mut [Line; GROUP], lines: &mut [Line]) {
    const SIDE: usize = GROUP.isqrt();
    // SAFETY: the caller's promise; each store is of `LANES` numbers to a line.
    unsafe {
        // The transform of a square of lines is that of its rows, and then that of its columns.
        let (zero, mut largest) = (V::splat(0.0), V::splat(TINY));
        let mut vectors = [zero; SIDE];
        for row in (0..GROUP).step_by(SIDE) {
            for (at, x) in vectors.iter_mut().enumerate() {
                *x = zero.add_product(group[row + at].widened(), V::splat(SIGNS[row + at]));
            }
            transform(&mut vectors);
            for (at, x) in vectors.iter().enumerate() {
                x.store(group[row + at].0.as_mut_ptr());
            }
        }
        for column in 0..SIDE {
            for (at, x) in vectors.iter_mut().enumerate() {
                *x = group[at * SIDE + column].widened();
            }
            transform(&mut vectors);
            for (at, x) in vectors.iter().enumerate() {
                largest = largest.larger_magnitude(*x);
                x.store(group[at * SIDE + column].0.as_mut_ptr());
            }
        }
        largest.store(lines[WORDS].0.as_mut_ptr());
        let largest = lines[WORDS];
        let factors: V = Line::each(|lane| 127.0 / largest.0[lane]).widened();
        // The two transforms together multiply the product by the size of the group.
        lines[WORDS] =
            Line::each(|lane| largest.0[lane] * const { 1.0 / (127 * 127 * GROUP) as f32 });
        for (word, line) in lines[..WORDS].iter_mut().enumerate() {
            let mut bytes = zero;
            for at in 0..GROUP / WORDS {
                let x = group[at * WORDS + word].widened();
                bytes = bytes.with_top_byte(V::splat(ROUNDER + 128.0).add_product(x, factors));
            }
            bytes.store(line.0.as_mut_ptr());
        }
    }
}
