//! The micro-kernel for bytes. A group of inputs is summed in integers, which is exact, and the
//! groups' scaled sums are added in order. So every instruction gives the same sums.
//!
//! A word holds four inputs. A panel has, for each group, [`WORDS`] lines of weights
//! plus 128 and then a line of scales. A row has, for each group, [`WORDS`] words of signed bytes,
//! its scale, and -128 times the sum of its bytes, which takes the weights' 128 out again.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::product::{Fetcher, Product, Start};
use super::vector::{PanelRow, Vector};
use super::{ByteDot, Isa, LANES, Line};

/// Inputs that share a scale.
pub(crate) const GROUP: usize = 64;
pub(super) const WORDS: usize = GROUP / 4;
pub(crate) const GROUP_LINES: usize = WORDS + 1;
pub(crate) const GROUP_WORDS: usize = WORDS + 2;

/// Integer sums in registers. Callers must have the type's instruction set, and pointers must
/// reach a word for each sum.
trait Sums: Copy {
    type Floats: Vector;
    type Weights: Copy;

    /// `correction` is for instructions that take the weights as they are stored.
    unsafe fn start(correction: i32) -> Self;
    unsafe fn weights(from: *const f32) -> Self::Weights;
    /// Adds to each sum the four products of its weights with the bytes of `word`.
    unsafe fn add_dots(self, word: i32, weights: Self::Weights) -> Self;
    unsafe fn floats(self) -> Self::Floats;
}

macro_rules! sums {
    (
        $arch:literal, $name:ident($register:ty), $floats:ty: $convert:expr, |$correction:pat_param| $start:expr,
        |$stored:ident| -> $weights:ty $load:block, |$sum:ident, $word:ident, $w:pat_param| $add:expr
    ) => {
        #[cfg(target_arch = $arch)]
        #[derive(Clone, Copy)]
        struct $name($register);

        #[cfg(target_arch = $arch)]
        impl Sums for $name {
            type Floats = $floats;
            type Weights = $weights;

            #[inline(always)]
            unsafe fn start($correction: i32) -> Self {
                // SAFETY: the trait's terms.
                Self(unsafe { $start })
            }

            #[inline(always)]
            unsafe fn weights(from: *const f32) -> $weights {
                // SAFETY: the trait's terms.
                unsafe {
                    let $stored = from.cast::<$register>().read_unaligned();
                    $load
                }
            }

            #[inline(always)]
            unsafe fn add_dots(self, $word: i32, $w: $weights) -> Self {
                let $sum = self.0;
                // SAFETY: the trait's terms.
                Self(unsafe { $add })
            }

            #[inline(always)]
            unsafe fn floats(self) -> $floats {
                // SAFETY: the trait's terms.
                unsafe { $convert(self.0) }
            }
        }
    };
}

sums!(
    "x86_64", Vnni512(__m512i), __m512: _mm512_cvtepi32_ps, |correction| _mm512_set1_epi32(correction),
    |stored| -> __m512i { stored },
    |sum, word, weights| _mm512_dpbusd_epi32(sum, weights, _mm512_set1_epi32(word))
);
sums!(
    "x86_64", Vnni256(__m256i), __m256: _mm256_cvtepi32_ps, |correction| _mm256_set1_epi32(correction),
    |stored| -> __m256i { stored },
    |sum, word, weights| _mm256_dpbusd_avx_epi32(sum, weights, _mm256_set1_epi32(word))
);
// Pairs of products are added in 16 bits, which hold them only if no factor is above 127. So the
// weights lose their 128, and hand their signs to the other side.
sums!(
    "x86_64", Avx2(__m256i), __m256: _mm256_cvtepi32_ps, |_| _mm256_setzero_si256(),
    |stored| -> [__m256i; 2] {
        let signed = _mm256_xor_si256(stored, _mm256_set1_epi8(i8::MIN));
        [signed, _mm256_abs_epi8(signed)]
    },
    |sum, word, [signed, magnitudes]| {
        let pairs = _mm256_maddubs_epi16(magnitudes, _mm256_sign_epi8(_mm256_set1_epi32(word), signed));
        _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
    }
);
sums!(
    "aarch64", Sdot(int32x4_t), float32x4_t: vcvtq_f32_s32, |_| vdupq_n_s32(0),
    |stored| -> int32x4_t { veorq_s32(stored, vreinterpretq_s32_s8(vdupq_n_s8(i8::MIN))) },
    |sum, word, weights| sdot(sum, weights, vdupq_n_s32(word))
);

/// Its intrinsic is not stable.
#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "dotprod")]
#[inline]
fn sdot(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers, and the function has the feature.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sum
}

impl<S: Sums> Sums for [S; 2] {
    type Floats = [S::Floats; 2];
    type Weights = [S::Weights; 2];

    #[inline(always)]
    unsafe fn start(correction: i32) -> Self {
        // SAFETY: the trait's terms.
        unsafe { [S::start(correction); 2] }
    }

    #[inline(always)]
    unsafe fn weights(from: *const f32) -> Self::Weights {
        // SAFETY: the trait's terms.
        unsafe { [S::weights(from), S::weights(from.add(S::Floats::LEN))] }
    }

    #[inline(always)]
    unsafe fn add_dots(self, word: i32, weights: Self::Weights) -> Self {
        // SAFETY: the trait's terms.
        unsafe { [self[0].add_dots(word, weights[0]), self[1].add_dots(word, weights[1])] }
    }

    #[inline(always)]
    unsafe fn floats(self) -> Self::Floats {
        // SAFETY: the trait's terms.
        unsafe { [self[0].floats(), self[1].floats()] }
    }
}

/// The twin for processors with none of these. A group's sum is small enough to be exact in f32.
/// `V` holds [`LANES`] numbers.
#[derive(Clone, Copy)]
struct Portable<V>(V);

impl<V: Vector> Sums for Portable<V> {
    type Floats = V;
    type Weights = [V; 4];

    #[inline(always)]
    unsafe fn start(correction: i32) -> Self {
        // SAFETY: the trait's terms.
        Self(unsafe { V::splat(correction as f32) })
    }

    #[inline(always)]
    unsafe fn weights(from: *const f32) -> [V; 4] {
        // SAFETY: the trait's terms.
        unsafe {
            let (words, mut weights) = (from.cast::<Line>().read_unaligned(), [V::splat(0.0); 4]);
            for (at, weight) in weights.iter_mut().enumerate() {
                *weight = Line::each(|lane| ((words.0[lane].to_bits() >> (8 * at)) as u8).into())
                    .widened();
            }
            weights
        }
    }

    #[inline(always)]
    unsafe fn add_dots(mut self, word: i32, weights: [V; 4]) -> Self {
        for (weight, byte) in weights.into_iter().zip(word.to_le_bytes()) {
            // SAFETY: the trait's terms.
            self.0 = unsafe { self.0.add_product(V::splat(byte.cast_signed().into()), weight) };
        }
        self
    }

    #[inline(always)]
    unsafe fn floats(self) -> V {
        self.0
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512vnni")]
fn with_vnni_512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avxvnni,fma")]
fn with_vnni_256<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "dotprod")]
fn with_dotprod<R>(work: impl FnOnce() -> R) -> R {
    work()
}

impl Isa {
    /// A product whose `depth` counts groups, and whose rows are contiguous.
    pub(in crate::ops::cpu) fn multiply_bytes(self, mut product: Product<'_, Line>) {
        assert_eq!(product.left_strides[1], 1);
        product.check(product.depth * GROUP_WORDS);
        let mut first = 0;
        while first < product.panels && product.rows > 0 {
            let product = &mut product;
            macro_rules! run {
                ($with:path, $sums:ty, $height:literal, $width:literal) => {
                    $with(
                        #[inline(always)]
                        || strip::<$sums, $height, $width>(product, first),
                    )
                };
            }
            // SAFETY: the check keeps every row inside its slice, no strip is wider than the
            // panels that remain, and `available` saw the features.
            first += unsafe {
                match (self.bytes, self.kind) {
                    #[cfg(target_arch = "x86_64")]
                    (ByteDot::Avx512Vnni, _) => match product.panels - first {
                        1 => run!(with_vnni_512, Vnni512, 6, 1),
                        2 | 3 => run!(with_vnni_512, Vnni512, 6, 2),
                        _ => run!(with_vnni_512, Vnni512, 6, 4),
                    },
                    #[cfg(target_arch = "x86_64")]
                    (ByteDot::AvxVnni, _) => run!(with_vnni_256, [Vnni256; 2], 6, 1),
                    #[cfg(target_arch = "x86_64")]
                    (ByteDot::Avx2, _) => run!(super::with_avx2, [Avx2; 2], 4, 1),
                    #[cfg(target_arch = "aarch64")]
                    (ByteDot::DotProd, _) => run!(with_dotprod, [[Sdot; 2]; 2], 6, 1),
                    #[cfg(target_arch = "aarch64")]
                    (_, super::Kind::Neon) => {
                        strip::<Portable<[[float32x4_t; 2]; 2]>, 4, 1>(product, first)
                    }
                    _ => strip::<Portable<Line>, 6, 1>(product, first),
                }
            };
        }
    }
}

/// Computes `WIDTH` panels from `first` on, and returns `WIDTH`.
///
/// # Safety
/// `S` must hold [`LANES`] sums, and its instructions must be available. The product must have
/// those panels, and its every row must lie inside its slices.
#[inline(always)]
unsafe fn strip<S: Sums, const HEIGHT: usize, const WIDTH: usize>(
    product: &mut Product<'_, Line>,
    first: usize,
) -> usize {
    let Product { rows, depth, panel, .. } = *product;
    let panels: [_; WIDTH] =
        std::array::from_fn(|at| &panel(first + at).unwrap_or_default()[..depth * GROUP_LINES]);
    let mut fetchers: [_; WIDTH] = std::array::from_fn(|at| Fetcher {
        next: panel(first + WIDTH + at).unwrap_or(panels[at]).as_ptr().cast(),
        step: (GROUP_LINES * size_of::<Line>()).div_ceil(FETCHES * rows.div_ceil(HEIGHT)),
    });
    let mut row = 0;
    while row < rows {
        // SAFETY: no tile is taller than the rows that remain; the rest is the caller's promise.
        row += unsafe {
            match rows - row {
                left if left >= HEIGHT => {
                    tile::<S, HEIGHT, WIDTH>(product, [row, first], panels, &mut fetchers)
                }
                4.. if HEIGHT > 4 => {
                    tile::<S, 4, WIDTH>(product, [row, first], panels, &mut fetchers)
                }
                2.. => tile::<S, 2, WIDTH>(product, [row, first], panels, &mut fetchers),
                _ => tile::<S, 1, WIDTH>(product, [row, first], panels, &mut fetchers),
            }
        };
    }
    WIDTH
}

/// Of each upcoming panel, for each group of a tile.
const FETCHES: usize = 2;

/// Computes `ROWS` rows from `first_row` on, and returns `ROWS`.
///
/// # Safety
/// As for [`strip`]. The product must have those rows, and each panel `depth` groups.
#[inline(always)]
unsafe fn tile<S: Sums, const ROWS: usize, const WIDTH: usize>(
    product: &mut Product<'_, Line>,
    [first_row, first_panel]: [usize; 2],
    panels: [&[Line]; WIDTH],
    fetchers: &mut [Fetcher; WIDTH],
) -> usize {
    let Product { left_strides: [row_step, _], depth, output_stride, start, .. } = *product;
    // SAFETY: row `r` reads `depth` groups of `left` and of each panel, and touches `LANES` of
    // `output` for each panel, all of which the caller has checked.
    unsafe {
        let mut left = product.left.as_ptr().add(first_row * row_step);
        let output =
            product.output.as_mut_ptr().add(first_row * output_stride + first_panel * LANES);
        let zero = S::Floats::splat(0.0);
        // The registers hold the integer sums, so the totals stay in the output.
        let total = |r: usize, at: usize| output.add(r * output_stride + at * LANES);
        for at in 0..WIDTH {
            let first = match start {
                Start::Zero => zero,
                Start::From(lines) => lines[first_panel + at].widened(),
                Start::Output => break,
            };
            for r in 0..ROWS {
                first.store(total(r, at));
            }
        }
        for group in 0..depth {
            let word = |r: usize, index: usize| left.add(r * row_step + index).cast::<i32>().read();
            let line =
                |at: usize, index: usize| panels[at].get_unchecked(group * GROUP_LINES + index);
            for fetcher in fetchers.iter_mut() {
                (0..FETCHES).for_each(|_| fetcher.advance(1));
            }
            let mut sums = [[S::start(0); WIDTH]; ROWS];
            for (r, row) in sums.iter_mut().enumerate() {
                *row = [S::start(word(r, WORDS + 1)); WIDTH];
            }
            let mut weights = [S::weights(line(0, 0).0.as_ptr()); WIDTH];
            for k in 0..WORDS {
                for (at, weights) in weights.iter_mut().enumerate() {
                    *weights = S::weights(line(at, k).0.as_ptr());
                }
                for (r, row) in sums.iter_mut().enumerate() {
                    for (sum, &weights) in row.iter_mut().zip(&weights) {
                        *sum = sum.add_dots(word(r, k), weights);
                    }
                }
            }
            let mut scales = [zero; WIDTH];
            for (at, scale) in scales.iter_mut().enumerate() {
                *scale = line(at, WORDS).widened();
            }
            for (r, row) in sums.iter().enumerate() {
                let of_row = S::Floats::splat(*left.add(r * row_step + WORDS));
                for (at, (sum, &scale)) in row.iter().zip(&scales).enumerate() {
                    let scaled = zero.add_product(sum.floats(), scale);
                    S::Floats::load(total(r, at)).add_product(scaled, of_row).store(total(r, at));
                }
            }
            left = left.add(GROUP_WORDS);
        }
    }
    ROWS
}
