//! The micro-kernel: some rows times panels of 16 columns.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::float32x4_t;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m512, _MM_HINT_T1, _mm_prefetch};
use std::cell::Cell;

#[cfg(target_arch = "x86_64")]
use super::vector::Pairs;
use super::vector::{PanelRow, Vector};
use super::{Isa, Kind, LANES, Line};

/// So many lines of an f32 panel fill half of the first-level cache.
pub(crate) const DEPTH: usize = 256;
/// With fewer tiles, widening 16-bit panels again costs less than storing them.
const FEWEST_TILES_TO_KEEP: usize = 4;

thread_local! {
    static WIDENED: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

/// What the sums of a product start from.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    Zero,
    /// A line for each panel, in every row.
    From(&'a [Line]),
    /// What the output holds.
    Output,
}

/// `output[rows, 16 * panels] = start + left[rows, depth] · panels[depth, 16 * panels]`.
///
/// Each sum runs over its panel in order, whatever the shape of the product and however a long
/// panel is cut. That is why a row's result does not depend on what else is in the batch.
pub(crate) struct Product<'a, P> {
    pub left: &'a [f32],
    /// From one row of `left` to the next, and from one number of a row to the next.
    pub left_strides: [usize; 2],
    pub rows: usize,
    pub depth: usize,
    pub panels: usize,
    /// Where each panel starts. Any past `panels` are only fetched, for a later product.
    pub panel: &'a dyn Fn(usize) -> Option<&'a [P]>,
    pub output: &'a mut [f32],
    pub output_stride: usize,
    pub start: Start<'a>,
}

/// Walks evenly through an upcoming panel. Asking for it all at once would stall the sums.
#[derive(Clone, Copy)]
pub(super) struct Fetcher {
    pub next: *const u8,
    pub step: usize,
}

impl Fetcher {
    /// Asks for so many neighbouring cache lines, and takes one step.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn advance(&mut self, lines: usize) {
        #[cfg(target_arch = "x86_64")]
        for line in 0..lines {
            let address = self.next.wrapping_add(line * size_of::<Line>());
            // SAFETY: a prefetch is a hint that never faults, and every x86-64 has SSE.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) };
        }
        self.next = self.next.wrapping_add(self.step);
    }
}

/// Asks for numbers that will soon be needed, and that lie where the processor would not guess.
#[inline(always)]
pub(crate) fn prefetch(numbers: &[f32]) {
    let mut fetcher = Fetcher { next: numbers.as_ptr().cast(), step: size_of::<Line>() };
    numbers.chunks(LANES).for_each(|_| fetcher.advance(1));
}

impl<P> Product<'_, P> {
    /// Panics unless every row lies inside its slices, given that it reads so many numbers of `left`.
    pub(super) fn check(&self, numbers: usize) {
        let Some(last_row) = self.rows.checked_sub(1) else { return };
        let [row_step, step] = self.left_strides;
        assert!(last_row * row_step + numbers.saturating_sub(1) * step < self.left.len());
        assert!(last_row * self.output_stride + self.panels * LANES <= self.output.len());
    }
}

/// The next strip of a product on AVX-512. Intel's cores multiply faster than they load, so each
/// number of `left` must serve several panels. Four go as two and two.
#[cfg(target_arch = "x86_64")]
macro_rules! wide_strip {
    ($with:path, $vector:ty, $product:ident, $first:ident) => {
        match $product.panels - $first {
            1 => $with(
                #[inline(always)]
                || strip::<$vector, _, 12, 1>($product, $first),
            ),
            2 | 4 => $with(
                #[inline(always)]
                || strip::<$vector, _, 12, 2>($product, $first),
            ),
            _ => $with(
                #[inline(always)]
                || strip::<$vector, _, 8, 3>($product, $first),
            ),
        }
    };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bf16")]
fn with_bf16<R>(work: impl FnOnce() -> R) -> R {
    work()
}

impl Isa {
    /// A product in which each number of `left` and of the panels holds two in bf16.
    pub(in crate::ops::cpu) fn multiply_pairs(self, product: Product<'_, Line>) {
        assert!(self.pairs);
        product.check(product.depth);
        #[cfg(target_arch = "x86_64")]
        {
            let (product, mut first) = (&mut { product }, 0);
            while first < product.panels && product.rows > 0 {
                // SAFETY: as in `multiply`.
                first += unsafe { wide_strip!(with_bf16, Pairs, product, first) };
            }
        }
    }

    pub(in crate::ops::cpu) fn multiply<P: PanelRow>(self, mut product: Product<'_, P>) {
        product.check(product.depth);
        let mut first = 0;
        while first < product.panels && product.rows > 0 {
            let product = &mut product;
            // SAFETY: the check keeps every row inside its slice, no strip is wider than the
            // panels that remain, and `available` saw the features.
            first += unsafe {
                match self.kind {
                    #[cfg(target_arch = "x86_64")]
                    Kind::Avx512 => wide_strip!(super::with_avx512, __m512, product, first),
                    #[cfg(target_arch = "x86_64")]
                    Kind::Avx2 => super::with_avx2(
                        #[inline(always)]
                        || strip::<[__m256; 2], P, 6, 1>(product, first),
                    ),
                    #[cfg(target_arch = "aarch64")]
                    Kind::Neon => strip::<[[float32x4_t; 2]; 2], P, 6, 1>(product, first),
                    Kind::Portable => strip::<Line, P, 2, 1>(product, first),
                }
            };
        }
    }
}

/// Neighbouring panels that are multiplied together.
struct Strip<'a, P, const WIDTH: usize> {
    first: usize,
    panels: [&'a [P]; WIDTH],
    fetchers: [Fetcher; WIDTH],
}

/// Computes `WIDTH` panels from `first` on, and returns `WIDTH`.
///
/// # Safety
/// `V` must hold [`LANES`] numbers, and its instructions must be available. The product must have
/// those panels, and its every row must lie inside its slices.
#[inline(always)]
unsafe fn strip<V: Vector, P: PanelRow, const HEIGHT: usize, const WIDTH: usize>(
    product: &mut Product<'_, P>,
    first: usize,
) -> usize {
    let Product { rows, depth, panel, .. } = *product;
    let panels = std::array::from_fn(|at| &panel(first + at).unwrap_or_default()[..depth]);
    // Fetching what is there already costs less than a branch in the loop.
    let fetchers = std::array::from_fn(|at| Fetcher {
        next: panel(first + WIDTH + at).unwrap_or(panels[at]).as_ptr().cast(),
        step: (WIDTH * size_of::<P>()).div_ceil(rows.div_ceil(HEIGHT)),
    });
    let mut strip = Strip { first, panels, fetchers };
    if size_of::<P>() == size_of::<Line>() || rows < FEWEST_TILES_TO_KEEP * HEIGHT {
        // SAFETY: the caller's promise.
        unsafe { tiles::<V, P, HEIGHT, WIDTH>(product, &mut strip, 0) };
        return WIDTH;
    }
    // Widening competes with the sums for Intel's ports, so the first tile does it for all.
    let mut kept = WIDENED.take();
    kept.resize(kept.len().max(WIDTH * depth), Line::default());
    let place = kept.as_mut_ptr();
    // SAFETY: the product has more than `HEIGHT` rows, and `kept` has `depth` lines for each
    // panel. The rest is the caller's promise.
    unsafe {
        let keep = |at: usize, k: usize, weight: V| weight.store(place.add(at * depth + k).cast());
        let done = tile::<V, P, HEIGHT, WIDTH>(product, &mut strip, 0, keep);
        let panels = std::array::from_fn(|at| &kept[at * depth..][..depth]);
        let mut widened = Strip { first, panels, fetchers: strip.fetchers };
        tiles::<V, Line, HEIGHT, WIDTH>(product, &mut widened, done);
    }
    WIDENED.set(kept);
    WIDTH
}

/// Covers the rows from `row` on with tiles of `HEIGHT`, the most that the registers hold, and
/// then with lower ones.
///
/// # Safety
/// As for [`tile`].
#[inline(always)]
unsafe fn tiles<V: Vector, P: PanelRow, const HEIGHT: usize, const WIDTH: usize>(
    product: &mut Product<'_, impl Sized>,
    strip: &mut Strip<'_, P, WIDTH>,
    mut row: usize,
) {
    let forget = |_, _, _| ();
    while row < product.rows {
        // SAFETY: no tile is taller than the rows that remain; the rest is the caller's promise.
        row += unsafe {
            match product.rows - row {
                left if left >= HEIGHT => tile::<V, P, HEIGHT, WIDTH>(product, strip, row, forget),
                8.. if HEIGHT > 8 => tile::<V, P, 8, WIDTH>(product, strip, row, forget),
                5.. if HEIGHT > 5 => tile::<V, P, 5, WIDTH>(product, strip, row, forget),
                4.. if HEIGHT > 4 => tile::<V, P, 4, WIDTH>(product, strip, row, forget),
                3.. if HEIGHT > 3 => tile::<V, P, 3, WIDTH>(product, strip, row, forget),
                2.. => tile::<V, P, 2, WIDTH>(product, strip, row, forget),
                _ => tile::<V, P, 1, WIDTH>(product, strip, row, forget),
            }
        };
    }
}

/// Computes `ROWS` rows from `first` on, with the sums held in registers, and returns `ROWS`.
/// `keep` is shown each line that is read, behind its panel and its index.
///
/// # Safety
/// As for [`strip`]. The product must have those rows, and each panel `depth` lines.
#[inline(always)]
unsafe fn tile<V: Vector, P: PanelRow, const ROWS: usize, const WIDTH: usize>(
    product: &mut Product<'_, impl Sized>,
    strip: &mut Strip<'_, P, WIDTH>,
    first: usize,
    keep: impl Fn(usize, usize, V),
) -> usize {
    let Product { left_strides: [row_step, step], depth, output_stride, start, .. } = *product;
    // SAFETY: row `r` reads `depth` numbers of `left` and of each panel, and touches `LANES` of
    // `output` for each panel, all of which the caller has checked.
    unsafe {
        let left = product.left.as_ptr().add(first * row_step);
        let output = product.output.as_mut_ptr().add(first * output_stride + strip.first * LANES);
        let mut weights = [V::splat(0.0); WIDTH];
        if let Start::From(lines) = start {
            for (weight, line) in weights.iter_mut().zip(&lines[strip.first..][..WIDTH]) {
                *weight = line.widened();
            }
        }
        let mut sums = [weights; ROWS];
        if let Start::Output = start {
            for (r, row) in sums.iter_mut().enumerate() {
                for (at, sum) in row.iter_mut().enumerate() {
                    *sum = V::load(output.add(r * output_stride + at * LANES));
                }
            }
        }
        // The fetchers take turns, since the registers have room for only one.
        let (panels, turn) = (strip.panels, depth.div_ceil(WIDTH));
        // A low tile may be its strip's only one, and must then fetch all of the next strip. It
        // has the loads to spare, which a full tile lacks.
        let lines_to_fetch =
            if ROWS < 8 { (WIDTH * size_of::<P>()).div_ceil(size_of::<Line>()) } else { 1 };
        for (index, waiting) in strip.fetchers.iter_mut().enumerate() {
            let mut fetcher = *waiting;
            for k in index * turn..depth.min((index + 1) * turn) {
                fetcher.advance(lines_to_fetch);
                for (at, weight) in weights.iter_mut().enumerate() {
                    *weight = panels[at].get_unchecked(k).widened();
                    keep(at, k, *weight);
                }
                for (r, row) in sums.iter_mut().enumerate() {
                    let number = V::splat(*left.add(r * row_step + k * step));
                    for (sum, &weight) in row.iter_mut().zip(&weights) {
                        *sum = sum.add_product(number, weight);
                    }
                }
            }
            *waiting = fetcher;
        }
        for (r, row) in sums.iter().enumerate() {
            for (at, sum) in row.iter().enumerate() {
                sum.store(output.add(r * output_stride + at * LANES));
            }
        }
    }
    ROWS
}
