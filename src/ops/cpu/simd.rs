//! The instruction set, chosen at run time, and the one micro-kernel that every product uses.
//!
//! All of the CPU backend's `unsafe` code is in this file.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::f16;
use half::slice::HalfFloatSliceExt;

/// Columns in a panel, and numbers in a [`Line`].
pub(super) const LANES: usize = 16;

/// One cache line of numbers: a row of a packed panel.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Line(pub [f32; LANES]);

pub(super) fn flat(lines: &[Line]) -> &[f32] {
    // SAFETY: a `Line` is exactly `LANES` initialised f32s, with no padding.
    unsafe { std::slice::from_raw_parts(lines.as_ptr().cast(), lines.len() * LANES) }
}

pub(super) fn flat_mut(lines: &mut [Line]) -> &mut [f32] {
    // SAFETY: as in `flat`, and the borrow is exclusive.
    unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), lines.len() * LANES) }
}

/// An instruction set that this processor has. Only [`Isa::available`] makes one, which is what
/// makes the methods safe.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Isa(Kind);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

/// What the sums of a product start from.
#[derive(Clone, Copy)]
pub(super) enum Start<'a> {
    /// This line, in every row.
    From(&'a Line),
    /// What the output holds.
    Output,
}

pub(super) const FROM_ZERO: Start<'static> = Start::From(&Line([0.0; LANES]));

/// `output[rows, 16] = start + left[rows, panel.len()] · panel`.
///
/// Each sum runs over the panel in order, whatever the number of rows and however a long panel
/// is cut. That is why a row's result does not depend on what else is in the batch.
pub(super) struct Product<'a> {
    pub left: &'a [f32],
    /// From one row of `left` to the next, and from one number of a row to the next.
    pub left_strides: [usize; 2],
    pub rows: usize,
    pub panel: &'a [Line],
    pub output: &'a mut [f32],
    pub output_stride: usize,
    pub start: Start<'a>,
}

/// Memory that the next product will read, to be fetched while this one runs.
#[derive(Clone, Copy)]
pub(super) struct Upcoming {
    start: *const u8,
    lines: usize,
}

impl Upcoming {
    pub const NOTHING: Self = Self { start: std::ptr::null(), lines: 0 };

    pub fn of<T>(items: &[T]) -> Self {
        Self { start: items.as_ptr().cast(), lines: size_of_val(items) / size_of::<Line>() }
    }

    #[inline(always)]
    fn fetch(&mut self, lines: usize) {
        for _ in 0..lines.min(self.lines) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch is a hint that never faults, and every x86-64 has SSE.
            unsafe {
                _mm_prefetch::<_MM_HINT_T1>(self.start.cast());
            }
            self.start = self.start.wrapping_add(size_of::<Line>());
            self.lines -= 1;
        }
    }
}

impl Isa {
    /// Every set that this processor can run, the fastest first.
    pub fn available() -> Vec<Self> {
        let mut kinds = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            kinds.extend(is_x86_feature_detected!("avx512f").then_some(Kind::Avx512));
            kinds.push(Kind::Avx2);
        }
        #[cfg(target_arch = "aarch64")]
        kinds.extend(std::arch::is_aarch64_feature_detected!("neon").then_some(Kind::Neon));
        kinds.into_iter().chain([Kind::Portable]).map(Self).collect()
    }

    pub fn name(self) -> String {
        format!("{:?}", self.0).to_lowercase()
    }

    /// Runs `work` compiled for this set. Pass an `#[inline(always)]` closure that calls only
    /// such functions, so that its loops are vectorised with the set's instructions.
    #[inline(always)]
    pub(super) fn vectorised<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` saw the features.
            Kind::Avx512 => unsafe { with_avx512(work) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` saw the features.
            Kind::Avx2 => unsafe { with_avx2(work) },
            _ => work(),
        }
    }

    pub(super) fn multiply(self, product: Product<'_>, upcoming: Upcoming) {
        let Some(last_row) = product.rows.checked_sub(1) else { return };
        let [row_step, step] = product.left_strides;
        assert!(
            last_row * row_step + product.panel.len().saturating_sub(1) * step < product.left.len()
        );
        assert!(last_row * product.output_stride + LANES <= product.output.len());
        // SAFETY: the asserts keep every row inside its slice, and `available` saw the features.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Kind::Avx512 => with_avx512(
                    #[inline(always)]
                    || multiply::<__m512, 12>(product, upcoming),
                ),
                #[cfg(target_arch = "x86_64")]
                Kind::Avx2 => with_avx2(
                    #[inline(always)]
                    || multiply::<[__m256; 2], 6>(product, upcoming),
                ),
                #[cfg(target_arch = "aarch64")]
                Kind::Neon => multiply::<[[float32x4_t; 2]; 2], 6>(product, upcoming),
                Kind::Portable => multiply::<Line, 2>(product, upcoming),
            }
        }
    }

    pub(super) fn widen_f16(self, narrow: &[[f16; LANES]], wide: &mut [Line]) {
        #[cfg(target_arch = "x86_64")]
        if self.0 != Kind::Portable {
            // `half` detects F16C too, but calls out for every eight numbers.
            return self.vectorised(
                #[inline(always)]
                || {
                    let eights = narrow.as_flattened().as_chunks::<8>().0;
                    for (from, to) in eights.iter().zip(flat_mut(wide).as_chunks_mut::<8>().0) {
                        // SAFETY: both hold eight numbers, and both x86 sets include F16C.
                        unsafe {
                            _mm256_storeu_ps(
                                to.as_mut_ptr(),
                                _mm256_cvtph_ps(_mm_loadu_si128(from.as_ptr().cast())),
                            )
                        }
                    }
                },
            );
        }
        narrow.as_flattened().convert_to_f32_slice(flat_mut(wide));
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx2,fma,f16c")]
fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Covers the rows with tiles of `HEIGHT`, the most that the registers hold, then smaller ones.
///
/// # Safety
/// `V` must hold [`LANES`] numbers, its instructions must be available, and every row of the
/// product must lie inside its slices.
#[inline(always)]
unsafe fn multiply<V: Vector, const HEIGHT: usize>(
    mut product: Product<'_>,
    mut upcoming: Upcoming,
) {
    let fetch_per_tile = upcoming.lines.div_ceil(product.rows.div_ceil(HEIGHT));
    let mut row = 0;
    while row < product.rows {
        upcoming.fetch(fetch_per_tile);
        // SAFETY: no tile is taller than the rows that remain; the rest is the caller's promise.
        row += unsafe {
            match product.rows - row {
                left if left >= HEIGHT => tile::<V, HEIGHT>(&mut product, row),
                6.. => tile::<V, 6>(&mut product, row),
                5 => tile::<V, 5>(&mut product, row),
                4 => tile::<V, 4>(&mut product, row),
                3 => tile::<V, 3>(&mut product, row),
                2 => tile::<V, 2>(&mut product, row),
                _ => tile::<V, 1>(&mut product, row),
            }
        };
    }
}

/// Computes `ROWS` rows from `first` on, with the sums held in registers, and returns `ROWS`.
///
/// # Safety
/// As for [`multiply`], and the product must have those rows.
#[inline(always)]
unsafe fn tile<V: Vector, const ROWS: usize>(product: &mut Product<'_>, first: usize) -> usize {
    // SAFETY: row `r` reads `panel.len()` numbers of `left` and touches `LANES` of `output`,
    // which the caller has checked.
    unsafe {
        let [row_step, step] = product.left_strides;
        let left = product.left.as_ptr().add(first * row_step);
        let output = product.output.as_mut_ptr().add(first * product.output_stride);
        let mut sums = [V::splat(0.0); ROWS];
        for (r, sum) in sums.iter_mut().enumerate() {
            *sum = V::load(match product.start {
                Start::From(line) => line.0.as_ptr(),
                Start::Output => output.add(r * product.output_stride),
            });
        }
        for (k, line) in product.panel.iter().enumerate() {
            let weights = V::load(line.0.as_ptr());
            for (r, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add_product(V::splat(*left.add(r * row_step + k * step)), weights);
            }
        }
        for (r, sum) in sums.into_iter().enumerate() {
            sum.store(output.add(r * product.output_stride));
        }
    }
    ROWS
}

/// Numbers in registers. Callers must have the type's instruction set, and pointers must reach
/// `size_of::<Self>()` bytes, at any alignment.
trait Vector: Copy {
    unsafe fn splat(value: f32) -> Self;
    unsafe fn add_product(self, a: Self, b: Self) -> Self;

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

macro_rules! register {
    ($arch:literal, $register:ty, $splat:ident, |$sum:ident, $a:ident, $b:ident| $fused:expr) => {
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
        }
    };
}

register!("x86_64", __m512, _mm512_set1_ps, |sum, a, b| _mm512_fmadd_ps(a, b, sum));
register!("x86_64", __m256, _mm256_set1_ps, |sum, a, b| _mm256_fmadd_ps(a, b, sum));
register!("aarch64", float32x4_t, vdupq_n_f32, |sum, a, b| vfmaq_f32(sum, a, b));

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
}
