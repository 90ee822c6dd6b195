//! Each instruction set's registers, behind one trait.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{LANES, Line};

/// Numbers in registers. Callers must have the type's instruction set, and pointers must reach
/// [`LEN`](Self::LEN) numbers, at any alignment.
pub(crate) trait Vector: Copy {
    const LEN: usize = size_of::<Self>() / size_of::<f32>();

    unsafe fn splat(value: f32) -> Self;
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    unsafe fn load_bf16(from: *const bf16) -> Self;
    unsafe fn load_f16(from: *const f16) -> Self;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the trait's terms; every implementor is plain f32s.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the trait's terms.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }
}

/// A row of a panel, as it is stored. Widening it to f32 is exact.
pub(crate) trait PanelRow: Copy {
    /// # Safety
    /// `V` must hold [`LANES`] numbers, and its instructions must be available.
    unsafe fn widened<V: Vector>(&self) -> V;
}

macro_rules! panel_row {
    ($row:ty, $load:ident) => {
        impl PanelRow for $row {
            #[inline(always)]
            unsafe fn widened<V: Vector>(&self) -> V {
                // SAFETY: the row is `LANES` numbers, as many as the caller says that `V` reads.
                unsafe { V::$load(std::ptr::from_ref(self).cast()) }
            }
        }
    };
}

panel_row!(Line, load);
panel_row!([bf16; LANES], load_bf16);
panel_row!([f16; LANES], load_f16);

macro_rules! register {
    (
        $arch:literal, $register:ty, $splat:ident,
        |$sum:ident, $a:ident, $b:ident| $fused:expr,
        |$from:ident| bf16: $bf16:expr, f16: $f16:expr
    ) => {
        #[cfg(target_arch = $arch)]
        impl Vector for $register {
            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                // SAFETY: the trait's terms.
                unsafe { $splat(value) }
            }

            #[inline(always)]
            unsafe fn add_product(self, $a: Self, $b: Self) -> Self {
                let $sum = self;
                // SAFETY: the trait's terms.
                unsafe { $fused }
            }

            #[inline(always)]
            unsafe fn load_bf16($from: *const bf16) -> Self {
                // SAFETY: the trait's terms.
                unsafe { $bf16 }
            }

            #[inline(always)]
            unsafe fn load_f16($from: *const f16) -> Self {
                // SAFETY: the trait's terms.
                unsafe { $f16 }
            }
        }
    };
}

register!(
    "x86_64", __m512, _mm512_set1_ps,
    |sum, a, b| _mm512_fmadd_ps(a, b, sum),
    |from| bf16: _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())))),
    f16: _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))
);
register!(
    "x86_64", __m256, _mm256_set1_ps,
    |sum, a, b| _mm256_fmadd_ps(a, b, sum),
    |from| bf16: _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())))),
    f16: _mm256_cvtph_ps(_mm_loadu_si128(from.cast()))
);
register!(
    "aarch64", float32x4_t, vdupq_n_f32,
    |sum, a, b| vfmaq_f32(sum, a, b),
    |from| bf16: vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from.cast()))),
    f16: vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from.cast())))
);

/// A register whose factors are pairs of bf16, and whose sums are f32. It needs AVX512-BF16.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Pairs(__m512);

#[cfg(target_arch = "x86_64")]
impl Vector for Pairs {
    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        // SAFETY: the trait's terms.
        Self(unsafe { Vector::splat(value) })
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        use std::mem::transmute;
        // SAFETY: the trait's terms, and any bits are bf16.
        unsafe {
            Self(_mm512_dpbf16_ps(
                self.0,
                transmute::<Self, __m512bh>(a),
                transmute::<Self, __m512bh>(b),
            ))
        }
    }

    unsafe fn load_bf16(_: *const bf16) -> Self {
        unreachable!("pairs are stored as lines")
    }

    unsafe fn load_f16(_: *const f16) -> Self {
        unreachable!("pairs are stored as lines")
    }
}

impl<V: Vector> Vector for [V; 2] {
    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        // SAFETY: the trait's terms.
        unsafe { [V::splat(value); 2] }
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        // SAFETY: the trait's terms.
        unsafe { [self[0].add_product(a[0], b[0]), self[1].add_product(a[1], b[1])] }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: the trait's terms.
        unsafe { [V::load_bf16(from), V::load_bf16(from.add(V::LEN))] }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the trait's terms.
        unsafe { [V::load_f16(from), V::load_f16(from.add(V::LEN))] }
    }
}

impl Vector for Line {
    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    // Not fused: a processor that lands here would emulate that in software.
    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] + a.0[lane] * b.0[lane]))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: the trait's terms.
        let narrow = unsafe { from.cast::<[bf16; LANES]>().read_unaligned() };
        Self(narrow.map(|number| f32::from_bits(u32::from(number.to_bits()) << 16)))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the trait's terms.
        Self(unsafe { from.cast::<[f16; LANES]>().read_unaligned() }.map(f16::to_f32_const))
    }
}
