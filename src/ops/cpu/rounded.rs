//! Matrices that are quantised, or multiplied in a narrower arithmetic, or both.

use std::cell::Cell;
use std::ops::Range;

use candle_core::Tensor;
use rayon::prelude::*;

use super::arithmetic::{Arithmetic, unpair};
use super::packed::PackedPanel;
use super::simd::{GROUP, Isa, LANES, Line, Product, Start};
use crate::ops::{Result, Weight};

thread_local! {
    static PREPARED: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

/// Sixteen outputs.
pub(super) enum Panel {
    /// As the arithmetic's micro-kernel reads it.
    Ready(Vec<Line>),
    /// It is made ready a piece at a time, for each product.
    Packed(Box<PackedPanel>),
}

impl Arithmetic {
    /// Whether a band stays packed. Eight bits take no more room as int8, which is then faster.
    fn keeps_packed(self, band: &Weight) -> bool {
        band.packing().is_some_and(|(packing, _)| self != Self::Int8 || packing.levels.bits() < 8)
    }

    /// The bytes that one of a matrix's [bands](Weight::bands) takes.
    pub fn size(self, band: &Weight) -> usize {
        let (count, inputs): (usize, _) = (band.shape().iter().product(), band.shape().last());
        let inputs = inputs.map_or(1, |&inputs| inputs.max(1));
        let row_bytes = match band.packing() {
            Some((packing, _)) if self.keeps_packed(band) => packing.packed_bytes(inputs),
            _ if self == Self::F32 => inputs * band.dtype().size_in_bytes().min(4),
            _ => self.lines(inputs) * size_of::<f32>(),
        };
        count / inputs * row_bytes
    }

    /// Rounds `inputs` lines, which `fill` gives a group at a time, into `lines`.
    #[inline(always)]
    fn prepare(self, inputs: Range<usize>, lines: &mut [Line], fill: impl Fn(usize, &mut [Line])) {
        if self == Self::F32 {
            return fill(inputs.start, lines);
        }
        let mut group = [Line::default(); GROUP];
        for (first, lines) in inputs.clone().step_by(GROUP).zip(lines.chunks_mut(self.lines(GROUP)))
        {
            let (filled, rest) = group.split_at_mut(GROUP.min(inputs.end - first));
            fill(first, filled);
            rest.fill(Line::default());
            self.round_lines(&mut group, lines);
        }
    }
}

impl Panel {
    /// All of a weight's panels, each read on its own, so that little else is in memory.
    pub fn all(weight: &Weight, isa: Isa, arithmetic: Arithmetic) -> Result<Vec<Self>> {
        let &[outputs, inputs] = weight.shape() else {
            candle_core::bail!("a weight is no matrix")
        };
        let mut end = 0;
        let bands = weight.bands().iter().map(|band| {
            end += band.shape()[0];
            Ok((end - band.shape()[0]..end, band.seekable()?))
        });
        let bands: Vec<_> = bands.collect::<Result<_>>()?;
        let panel = |first: usize| {
            let shares = bands.iter().filter_map(|(rows, band)| {
                let (start, end) = (rows.start.max(first), rows.end.min(first + LANES));
                (start < end).then(|| band.rows(start - rows.start..end - rows.start))
            });
            let shares: Vec<_> = shares.collect();
            if let [only] = &shares[..]
                && let Some((packing, bytes)) = only.packing()
                && arithmetic.keeps_packed(only)
            {
                let bytes = bytes.read()?.flatten_all()?.to_vec1()?;
                return Ok(Self::Packed(Box::new(PackedPanel::new(packing, inputs, &bytes))));
            }
            let shares: Vec<_> = shares.iter().map(Weight::read_f32).collect::<Result<_>>()?;
            let rows: Vec<f32> = Tensor::cat(&shares, 0)?.flatten_all()?.to_vec1()?;
            let fill = |first: usize, lines: &mut [Line]| {
                lines.fill(Line::default());
                for (lane, row) in rows.chunks_exact(inputs).enumerate() {
                    lines.iter_mut().zip(&row[first..]).for_each(|(line, &x)| line.0[lane] = x);
                }
            };
            let mut lines = vec![Line::default(); arithmetic.lines(inputs)];
            isa.vectorised(
                #[inline(always)]
                || arithmetic.prepare(0..inputs, &mut lines, fill),
            );
            Ok(Self::Ready(lines))
        };
        (0..outputs).into_par_iter().step_by(LANES).map(panel).collect()
    }

    /// The [lines](Arithmetic::lines) of `inputs`, which must start a group unless it is f32.
    pub fn read(&self, isa: Isa, arithmetic: Arithmetic, inputs: Range<usize>, lines: &mut [Line]) {
        match self {
            Self::Ready(all) => {
                lines.copy_from_slice(&all[arithmetic.lines(inputs.start)..][..lines.len()])
            }
            Self::Packed(packed) => isa.vectorised(
                #[inline(always)]
                || {
                    arithmetic.prepare(
                        inputs,
                        lines,
                        #[inline(always)]
                        |first, lines| packed.decode(first, lines),
                    );
                },
            ),
        }
    }

    fn ready(&self) -> Option<&[Line]> {
        if let Self::Ready(lines) = self { Some(lines) } else { None }
    }
}

/// The f32 panels of the transpose of a matrix with these sides.
pub(super) fn transpose(isa: Isa, panels: &[Panel], [outputs, inputs]: [usize; 2]) -> Vec<Line> {
    let mut transposed = vec![Line::default(); inputs.div_ceil(LANES) * outputs];
    transposed.par_chunks_mut(outputs).enumerate().for_each(|(index, lines)| {
        let (inputs, mut square) =
            (index * LANES..inputs.min((index + 1) * LANES), [Line::default(); LANES]);
        for (panel, lines) in panels.iter().zip(lines.chunks_mut(LANES)) {
            panel.read(isa, Arithmetic::F32, inputs.clone(), &mut square[..inputs.len()]);
            for (output, line) in lines.iter_mut().enumerate() {
                *line = Line::each(|lane| square[lane].0[output]);
            }
        }
    });
    transposed
}

/// Runs a product over the `inputs` of `panels`. It comes with all else: its rows are
/// [rounded](Arithmetic::round_row) and start at those inputs.
pub(super) fn multiply(
    isa: Isa,
    arithmetic: Arithmetic,
    (panels, inputs): (&[Panel], Range<usize>),
    product: Product<'_, Line>,
) {
    let (skipped, depth) = (arithmetic.lines(inputs.start), arithmetic.lines(inputs.len()));
    let run = |product: Product<'_, Line>| match arithmetic {
        Arithmetic::F32 => isa.multiply(Product { depth, ..product }),
        Arithmetic::Bf16 if isa.has_pairs() => isa.multiply_pairs(Product { depth, ..product }),
        Arithmetic::Bf16 => multiply_unpaired(isa, Product { depth, ..product }),
        Arithmetic::Int8 => {
            isa.multiply_bytes(Product { depth: inputs.len().div_ceil(GROUP), ..product })
        }
    };
    if panels[..product.panels].iter().all(|panel| panel.ready().is_some()) {
        return run(Product { panel: &|at| panels.get(at)?.ready()?.get(skipped..), ..product });
    }
    let mut prepared = PREPARED.take();
    // As many as the widest tile takes.
    let width = if arithmetic == Arithmetic::Int8 { 4 } else { 3 };
    by_strips(product, width, |first, product| {
        prepared.resize(prepared.len().max(width * depth), Line::default());
        let prepared = &mut prepared[..product.panels * depth];
        for (panel, lines) in panels[first..].iter().zip(prepared.chunks_exact_mut(depth)) {
            panel.read(isa, arithmetic, inputs.clone(), lines);
        }
        run(Product { panel: &|at| prepared.chunks_exact(depth).nth(at), ..product });
    });
    PREPARED.set(prepared);
}

/// Cuts a product into strips of `width` panels, each behind the number of its first.
fn by_strips(
    product: Product<'_, Line>,
    width: usize,
    mut run: impl FnMut(usize, Product<'_, Line>),
) {
    for first in (0..product.panels).step_by(width) {
        let start = match product.start {
            Start::From(lines) => Start::From(&lines[first..]),
            other => other,
        };
        let (panels, output) =
            (width.min(product.panels - first), &mut product.output[first * LANES..]);
        let Product { left, left_strides, rows, depth, panel, output_stride, .. } = product;
        let panel = &|at| panel(first + at);
        run(first, Product { left, left_strides, rows, depth, panels, panel, output, output_stride, start });
    }
}

/// The portable twin of [`Isa::multiply_pairs`]: the same sums in the same order, in f32.
fn multiply_unpaired(isa: Isa, product: Product<'_, Line>) {
    const WIDTH: usize = 3;
    let Product { left, left_strides: [stride, _], rows, depth, .. } = product;
    let mut wide_left = Vec::with_capacity(2 * rows * depth);
    for row in left.chunks(stride).take(rows) {
        wide_left.extend(row[..depth].iter().flat_map(|&word| unpair(word)));
    }
    let mut wide = vec![[Line::default(); 2]; WIDTH * depth];
    by_strips(product, WIDTH, |_, product| {
        isa.vectorised(
            #[inline(always)]
            || {
                for (at, wide) in wide.chunks_exact_mut(depth).take(product.panels).enumerate() {
                    for (both, line) in wide.iter_mut().zip((product.panel)(at).unwrap_or_default()) {
                        *both = [
                            Line::each(|lane| unpair(line.0[lane])[0]),
                            Line::each(|lane| unpair(line.0[lane])[1]),
                        ];
                    }
                }
            },
        );
        isa.multiply(Product {
            left: &wide_left,
            left_strides: [2 * depth, 1],
            depth: 2 * depth,
            panel: &|at| wide.as_flattened().chunks_exact(2 * depth).nth(at),
            ..product
        });
    });
}
