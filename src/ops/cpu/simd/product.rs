//! The micro-kernel: some rows times one panel of 16 columns.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::float32x4_t;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m512, _MM_HINT_T1, _mm_prefetch};

use super::vector::{PanelRow, Vector};
use super::{Isa, Kind, LANES, Line};

/// So many lines of an f32 panel fill half of the first-level cache.
pub(crate) const DEPTH: usize = 256;

/// What the sums of a product start from.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// This line, in every row.
    From(&'a Line),
    /// What the output holds.
    Output,
}

pub(crate) const FROM_ZERO: Start<'static> = Start::From(&Line([0.0; LANES]));

/// `output[rows, 16] = start + left[rows, panel.len()] · panel`.
///
/// Each sum runs over the panel in order, whatever the number of rows and however a long panel
/// is cut. That is why a row's result does not depend on what else is in the batch.
pub(crate) struct Product<'a, P> {
    pub left: &'a [f32],
    /// From one row of `left` to the next, and from one number of a row to the next.
    pub left_strides: [usize; 2],
    pub rows: usize,
    pub panel: &'a [P],
    pub output: &'a mut [f32],
    pub output_stride: usize,
    pub start: Start<'a>,
}

/// Memory that the next product will read, to be fetched while this one runs.
#[derive(Clone, Copy)]
pub(crate) struct Upcoming {
    start: *const u8,
    bytes: usize,
}

impl Upcoming {
    pub fn of<T>(items: &[T]) -> Self {
        Self { start: items.as_ptr().cast(), bytes: size_of_val(items) }
    }
}

/// Walks evenly through upcoming memory. Asking for it all at once would stall the sums.
struct Fetcher {
    next: *const u8,
    step: usize,
}

impl Fetcher {
    #[inline(always)]
    fn advance(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch is a hint that never faults, and every x86-64 has SSE.
        unsafe {
            _mm_prefetch::<_MM_HINT_T1>(self.next.cast());
        }
        self.next = self.next.wrapping_add(self.step);
    }
}

impl Isa {
    pub(in crate::ops::cpu) fn multiply<P: PanelRow>(
        self,
        product: Product<'_, P>,
        upcoming: Option<Upcoming>,
    ) {
        let Some(last_row) = product.rows.checked_sub(1) else { return };
        let [row_step, step] = product.left_strides;
        assert!(
            last_row * row_step + product.panel.len().saturating_sub(1) * step < product.left.len()
        );
        assert!(last_row * product.output_stride + LANES <= product.output.len());
        // Fetching what is there already costs less than a branch in the loop.
        let upcoming = upcoming.unwrap_or(Upcoming::of(product.panel));
        // SAFETY: the asserts keep every row inside its slice, and `available` saw the features.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Kind::Avx512 => super::with_avx512(
                    #[inline(always)]
                    || multiply::<__m512, P, 24>(product, upcoming),
                ),
                #[cfg(target_arch = "x86_64")]
                Kind::Avx2 => super::with_avx2(
                    #[inline(always)]
                    || multiply::<[__m256; 2], P, 6>(product, upcoming),
                ),
                #[cfg(target_arch = "aarch64")]
                Kind::Neon => multiply::<[[float32x4_t; 2]; 2], P, 6>(product, upcoming),
                Kind::Portable => multiply::<Line, P, 2>(product, upcoming),
            }
        }
    }
}

/// Covers the rows with tiles of `HEIGHT`, the most that the registers hold, then smaller ones.
///
/// # Safety
/// `V` must hold [`LANES`] numbers, its instructions must be available, and every row of the
/// product must lie inside its slices.
#[inline(always)]
unsafe fn multiply<V: Vector, P: PanelRow, const HEIGHT: usize>(
    mut product: Product<'_, P>,
    upcoming: Upcoming,
) {
    let turns = product.rows.div_ceil(HEIGHT) * product.panel.len();
    let mut fetcher = Fetcher { next: upcoming.start, step: upcoming.bytes.div_ceil(turns.max(1)) };
    let mut row = 0;
    while row < product.rows {
        let (product, fetcher) = (&mut product, &mut fetcher);
        // SAFETY: no tile is taller than the rows that remain; the rest is the caller's promise.
        row += unsafe {
            match product.rows - row {
                left if left >= HEIGHT => tile::<V, P, HEIGHT>(product, row, fetcher),
                16.. if HEIGHT > 16 => tile::<V, P, 16>(product, row, fetcher),
                12.. if HEIGHT > 12 => tile::<V, P, 12>(product, row, fetcher),
                8.. if HEIGHT > 8 => tile::<V, P, 8>(product, row, fetcher),
                5.. if HEIGHT > 5 => tile::<V, P, 5>(product, row, fetcher),
                4.. if HEIGHT > 4 => tile::<V, P, 4>(product, row, fetcher),
                3.. if HEIGHT > 3 => tile::<V, P, 3>(product, row, fetcher),
                2.. => tile::<V, P, 2>(product, row, fetcher),
                _ => tile::<V, P, 1>(product, row, fetcher),
            }
        };
    }
}

/// Computes `ROWS` rows from `first` on, with the sums held in registers, and returns `ROWS`.
///
/// # Safety
/// As for [`multiply`], and the product must have those rows.
#[inline(always)]
unsafe fn tile<V: Vector, P: PanelRow, const ROWS: usize>(
    product: &mut Product<'_, P>,
    first: usize,
    fetcher: &mut Fetcher,
) -> usize {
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
            fetcher.advance();
            let weights: V = line.widened();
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
