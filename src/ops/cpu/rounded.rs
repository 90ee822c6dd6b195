//! Matrices that are quantised, or multiplied in a narrower arithmetic, or both.

use std::cell::Cell;
use std::ops::Range;

use candle_core::Tensor;
use rayon::prelude::*;

use super::arithmetic::{Arithmetic, Form};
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
    /// The bytes that one of a matrix's [bands](Weight::bands) takes.
    pub fn size(self, band: &Weight) -> usize {
        let (count, inputs): (usize, _) = (band.shape().iter().product(), band.shape().last());
        let inputs = inputs.map_or(1, |&inputs| inputs.max(1));
        let form = if self == Self::Int8 { Form::Bytes } else { Form::Pairs };
        let row_bytes = match band.packing() {
            Some((packing, _)) if form.keeps_packed(band) => packing.packed_bytes(inputs),
            _ if self == Self::F32 => inputs * band.dtype().size_in_bytes().min(4),
            _ => form.lines(inputs) * size_of::<f32>(),
        };
        count / inputs * row_bytes
    }
}

impl Form {
    /// Whether a band stays packed. Eight bits take no more room as int8, which is then faster.
    fn keeps_packed(self, band: &Weight) -> bool {
        band.packing().is_some_and(|(packing, _)| self != Self::Bytes || packing.levels.bits() < 8)
    }

    /// Rounds `inputs` lines, which `fill` gives a group at a time, into `lines`.
    #[inline(always)]
    fn prepare(
        self,
        isa: Isa,
        inputs: Range<usize>,
        lines: &mut [Line],
        fill: impl Fn(usize, &mut [Line]),
    ) {
        if self == Self::F32 {
            return fill(inputs.start, lines);
        }
        let mut group = [Line::default(); GROUP];
        for (first, lines) in inputs.clone().step_by(GROUP).zip(lines.chunks_mut(self.lines(GROUP)))
        {
            let (filled, rest) = group.split_at_mut(GROUP.min(inputs.end - first));
            fill(first, filled);
            rest.fill(Line::default());
            self.round_lines(isa, &mut group, lines);
        }
    }
}

impl Panel {
    /// All of a weight's panels, each read on its own, so that little else is in memory.
    pub fn all(weight: &Weight, isa: Isa, form: Form) -> Result<Vec<Self>> {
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
                && form.keeps_packed(only)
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
            let mut lines = vec![Line::default(); form.lines(inputs)];
            isa.vectorised(
                #[inline(always)]
                || form.prepare(isa, 0..inputs, &mut lines, fill),
            );
            Ok(Self::Ready(lines))
        };
        (0..outputs).into_par_iter().step_by(LANES).map(panel).collect()
    }

    /// The [lines](Form::lines) of `inputs`, which must start a group unless it is f32.
    pub fn read(&self, isa: Isa, form: Form, inputs: Range<usize>, lines: &mut [Line]) {
        match self {
            Self::Ready(all) => {
                lines.copy_from_slice(&all[form.lines(inputs.start)..][..lines.len()])
            }
            Self::Packed(packed) => isa.vectorised(
                #[inline(always)]
                || {
                    form.prepare(
                        isa,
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
            panel.read(isa, Form::F32, inputs.clone(), &mut square[..inputs.len()]);
            for (output, line) in lines.iter_mut().enumerate() {
                *line = Line::each(|lane| square[lane].0[output]);
            }
        }
    });
    transposed
}

/// Runs a product over the inputs of `panels` from `first_input` on, where its rows start too.
pub(super) fn multiply(
    isa: Isa,
    form: Form,
    panels: &[Panel],
    first_input: usize,
    product: Product<'_, Line>,
) {
    let (skipped, len) = (form.lines(first_input), form.lines(product.depth));
    if panels[..product.panels].iter().all(|panel| panel.ready().is_some()) {
        let panel = &|at| Panel::ready(panels.get(at)?)?.get(skipped..);
        return form.multiply(isa, Product { panel, ..product });
    }
    // As many as the widest tile takes.
    let width = if form == Form::Bytes { 4 } else { 3 };
    let mut prepared = PREPARED.take();
    prepared.resize(prepared.len().max(width * len), Line::default());
    let Product { left, left_strides, rows, depth, output_stride, .. } = product;
    for (first, strip) in (0..).step_by(width).zip(panels[..product.panels].chunks(width)) {
        for (panel, lines) in strip.iter().zip(prepared.chunks_exact_mut(len)) {
            panel.read(isa, form, first_input..first_input + depth, lines);
        }
        form.multiply(
            isa,
            Product {
                left,
                left_strides,
                rows,
                depth,
                panels: strip.len(),
                panel: &|at| prepared.chunks_exact(len).nth(at),
                output: &mut product.output[first * LANES..],
                output_stride,
                start: match product.start {
                    Start::From(lines) => Start::From(&lines[first..]),
                    other => other,
                },
            },
        );
    }
    PREPARED.set(prepared);
}
