//! What [rounding](super::rounding) needs of a register, beyond its products.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::mem::{transmute, transmute_copy};

use super::Line;
use super::vector::Vector;

/// Callers must have the type's instruction set.
pub(super) trait Lanes: Vector {
    /// Each lane takes the number of the lane whose index differs by the bit `distance`.
    unsafe fn exchanged(self, distance: usize) -> Self;
    /// `self` must not be negative. Bits are compared, so a NaN wins, and spoils a product as it
    /// would in f32.
    unsafe fn larger_magnitude(self, other: Self) -> Self;
    /// Each word moves down a byte, and takes the low byte of `other` as its top one.
    unsafe fn with_top_byte(self, other: Self) -> Self;

    #[inline(always)]
    fn first(self) -> f32 {
        // SAFETY: every implementor is plain f32s.
        unsafe { transmute_copy(&self) }
    }
}

macro_rules! lanes {
    (
        $arch:literal, $register:ty as $words:ty, |$a:ident, $distance:ident| $exchanged:expr,
        |$b:ident| larger: $larger:expr, top: $top:expr
    ) => {
        #[cfg(target_arch = $arch)]
        impl Lanes for $register {
            #[inline(always)]
            unsafe fn exchanged(self, $distance: usize) -> Self {
                let $a = self;
                // SAFETY: the trait's terms.
                unsafe { $exchanged }
            }

            #[inline(always)]
            unsafe fn larger_magnitude(self, other: Self) -> Self {
                // SAFETY: the trait's terms, and any bits are both words and floats.
                unsafe {
                    let [$a, $b] = transmute::<[Self; 2], [$words; 2]>([self, other]);
                    transmute::<$words, Self>($larger)
                }
            }

            #[inline(always)]
            unsafe fn with_top_byte(self, other: Self) -> Self {
                // SAFETY: as above.
                unsafe {
                    let [$a, $b] = transmute::<[Self; 2], [$words; 2]>([self, other]);
                    transmute::<$words, Self>($top)
                }
            }
        }
    };
}

lanes!(
    "x86_64", __m512 as __m512i,
    |a, distance| {
        let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        _mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(distance as i32)), a)
    },
    |b| larger: _mm512_max_epu32(a, _mm512_and_si512(b, _mm512_set1_epi32(i32::MAX))),
    top: _mm512_or_si512(_mm512_srli_epi32::<8>(a), _mm512_slli_epi32::<24>(b))
);
lanes!(
    "x86_64", __m256 as __m256i,
    |a, distance| {
        let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        _mm256_permutevar8x32_ps(a, _mm256_xor_si256(lanes, _mm256_set1_epi32(distance as i32)))
    },
    |b| larger: _mm256_max_epu32(a, _mm256_and_si256(b, _mm256_set1_epi32(i32::MAX))),
    top: _mm256_or_si256(_mm256_srli_epi32::<8>(a), _mm256_slli_epi32::<24>(b))
);
lanes!(
    "aarch64", float32x4_t as uint32x4_t,
    |a, distance| if distance == 1 { vrev64q_f32(a) } else { vextq_f32::<2>(a, a) },
    |b| larger: vmaxq_u32(a, vandq_u32(b, vdupq_n_u32(u32::MAX >> 1))),
    top: vorrq_u32(vshrq_n_u32::<8>(a), vshlq_n_u32::<24>(b))
);

impl<V: Lanes> Lanes for [V; 2] {
    #[inline(always)]
    unsafe fn exchanged(self, distance: usize) -> Self {
        let [low, high] = self;
        // SAFETY: the trait's terms.
        unsafe {
            if distance == V::LEN {
                [high, low]
            } else {
                [low.exchanged(distance), high.exchanged(distance)]
            }
        }
    }

    #[inline(always)]
    unsafe fn larger_magnitude(self, other: Self) -> Self {
        // SAFETY: the trait's terms.
        unsafe { [self[0].larger_magnitude(other[0]), self[1].larger_magnitude(other[1])] }
    }

    #[inline(always)]
    unsafe fn with_top_byte(self, other: Self) -> Self {
        // SAFETY: the trait's terms.
        unsafe { [self[0].with_top_byte(other[0]), self[1].with_top_byte(other[1])] }
    }
}

impl Lanes for Line {
    #[inline(always)]
    unsafe fn exchanged(self, distance: usize) -> Self {
        Self::each(|lane| self.0[lane ^ distance])
    }

    #[inline(always)]
    unsafe fn larger_magnitude(self, other: Self) -> Self {
        Self::each(|lane| f32::from_bits(self.0[lane].to_bits().max(other.0[lane].abs().to_bits())))
    }

    #[inline(always)]
    unsafe fn with_top_byte(self, other: Self) -> Self {
        Self::each(|lane| {
            f32::from_bits(self.0[lane].to_bits() >> 8 | other.0[lane].to_bits() << 24)
        })
    }
}
