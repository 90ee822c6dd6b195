//! Weights packed once, at load, into the order in which the micro-kernel reads them.

use std::ops::Range;
use std::sync::OnceLock;

use candle_core::{DType, Storage, WithDType};
use half::{bf16, f16};
use rayon::prelude::*;

use super::activations::Activations;
use super::arithmetic::Form;
use super::rounded::{self, Panel};
use super::simd::{GROUP, Isa, LANES, Line, PanelRow, Product, Start, flat_mut};
use crate::ops::{Result, Weight};

/// The most words of a row that one product takes.
const MOST_WORDS: usize = 1024;

/// `[outputs / 16][inputs][16]`. Sixteen-bit weights stay so and are widened in registers,
/// which is exact and halves their memory.
enum Panels {
    F32(Vec<Line>),
    Bf16(Vec<[bf16; LANES]>),
    F16(Vec<[f16; LANES]>),
    Rounded(Vec<Panel>),
}

/// A packed weight matrix, with its bias.
pub(crate) struct Matrix {
    panels: Panels,
    bias: Vec<Line>,
    /// That of the rows which it multiplies.
    pub(super) form: Form,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    /// Packed when training first needs it.
    transposed: OnceLock<Box<Self>>,
}

/// Transposes each 16 rows of `weight` into one panel.
fn pack<T: WithDType, L: Default + Clone + Send>(
    weight: &Weight,
    lanes: impl Fn(&mut L) -> &mut [T; LANES] + Sync,
) -> Result<Vec<L>> {
    let (weight, outputs, inputs) = (weight.seekable()?, weight.shape()[0], weight.shape()[1]);
    let step = weight.piece_rows().next_multiple_of(LANES);
    let mut packed = vec![L::default(); outputs.div_ceil(LANES) * inputs];
    packed.par_chunks_mut(step / LANES * inputs).enumerate().try_for_each(|(at, panels)| {
        let piece = weight.rows(at * step..outputs.min((at + 1) * step)).read()?;
        let piece = piece.to_dtype(T::DTYPE)?.contiguous()?;
        let (storage, layout) = piece.storage_and_layout();
        let Storage::Cpu(storage) = &*storage else {
            candle_core::bail!("a weight is not in host memory")
        };
        let numbers = &storage.as_slice::<T>()?[layout.start_offset()..][..piece.elem_count()];
        for (panel, rows) in panels.chunks_mut(inputs).zip(numbers.chunks(LANES * inputs)) {
            for (lane, row) in rows.chunks_exact(inputs).enumerate() {
                for (line, &number) in panel.iter_mut().zip(row) {
                    lanes(line)[lane] = number;
                }
            }
        }
        Ok(())
    })?;
    Ok(packed)
}

/// The panels of the transpose of a matrix with these sides.
fn transpose<T: Copy, L: Default + Clone + Send + Sync>(
    packed: &[L],
    [outputs, inputs]: [usize; 2],
    read: impl Fn(&L) -> &[T; LANES] + Sync,
    write: impl Fn(&mut L) -> &mut [T; LANES] + Sync,
) -> Vec<L> {
    let mut transposed = vec![L::default(); inputs.div_ceil(LANES) * outputs];
    transposed.par_chunks_mut(outputs).enumerate().for_each(|(panel, lines)| {
        for (output, line) in lines.iter_mut().enumerate() {
            let source = &packed[output / LANES * inputs..][panel * LANES..inputs];
            for (to, from) in write(line).iter_mut().zip(source) {
                *to = read(from)[output % LANES];
            }
        }
    });
    transposed
}

#[inline(always)]
fn widen_bf16(number: bf16) -> f32 {
    f32::from_bits(u32::from(number.to_bits()) << 16)
}

impl Matrix {
    pub(super) fn load(weight: &Weight, bias: &[f32], isa: Isa, form: Form) -> Result<Self> {
        let is_packed = weight.bands().iter().any(|band| band.packing().is_some());
        let panels = match (form, weight.dtype()) {
            (Form::F32, DType::BF16) | (Form::Widened, _) if !is_packed => {
                Panels::Bf16(pack(weight, |line| line)?)
            }
            (Form::F32, DType::F16) if !is_packed => Panels::F16(pack(weight, |line| line)?),
            (Form::F32, _) if !is_packed => {
                Panels::F32(pack(weight, |line: &mut Line| &mut line.0)?)
            }
            _ => Panels::Rounded(Panel::all(weight, isa, form)?),
        };
        Ok(Self { form, ..Self::new(panels, bias, [weight.shape()[0], weight.shape()[1]]) })
    }

    fn new(panels: Panels, bias: &[f32], [outputs, inputs]: [usize; 2]) -> Self {
        let mut bias_lines = vec![Line::default(); outputs.div_ceil(LANES)];
        flat_mut(&mut bias_lines)[..bias.len()].copy_from_slice(bias);
        Self {
            panels,
            bias: bias_lines,
            form: Form::F32,
            inputs,
            outputs,
            transposed: OnceLock::new(),
        }
    }

    /// Calls `work` with the matrix that leads from the outputs back to the inputs. It has no bias.
    pub(super) fn with_transposed<R>(&self, isa: Isa, work: impl FnOnce(&Self) -> R) -> R {
        let sides = [self.outputs, self.inputs];
        let transposed = || {
            let panels = match &self.panels {
                Panels::F32(lines) => Panels::F32(transpose(lines, sides, |l| &l.0, |l| &mut l.0)),
                Panels::Bf16(lines) => Panels::Bf16(transpose(lines, sides, |l| l, |l| l)),
                Panels::F16(lines) => Panels::F16(transpose(lines, sides, |l| l, |l| l)),
                Panels::Rounded(panels) => Panels::F32(rounded::transpose(isa, panels, sides)),
            };
            Box::new(Self::new(panels, &[], [self.inputs, self.outputs]))
        };
        assert_eq!(self.form, Form::F32, "training loads no projections");
        match self.panels {
            // A quantised model would not fit if it were kept decoded.
            Panels::Rounded(_) => work(&transposed()),
            _ => work(self.transposed.get_or_init(transposed)),
        }
    }

    /// Reads back row `index` of a table, times `scale`.
    pub(super) fn unpack_row(&self, isa: Isa, index: usize, scale: f32, row: &mut [f32]) {
        let (panel, lane) = (index / LANES * self.inputs.., index % LANES);
        let mut row = row.iter_mut();
        match &self.panels {
            Panels::F32(lines) => row.zip(&lines[panel]).for_each(|(x, l)| *x = l.0[lane] * scale),
            Panels::Bf16(lines) => {
                row.zip(&lines[panel]).for_each(|(x, l)| *x = widen_bf16(l[lane]) * scale)
            }
            Panels::F16(lines) => {
                row.zip(&lines[panel]).for_each(|(x, l)| *x = l[lane].to_f32_const() * scale)
            }
            Panels::Rounded(panels) => {
                let mut lines = [Line::default(); GROUP];
                for first in (0..self.inputs).step_by(GROUP) {
                    let lines = &mut lines[..GROUP.min(self.inputs - first)];
                    panels[index / LANES].read(isa, Form::F32, first..first + lines.len(), lines);
                    lines.iter().zip(&mut row).for_each(|(l, x)| *x = l.0[lane] * scale);
                }
            }
        }
    }

    /// The outputs `columns`, which must start a panel, for the rows `rows` of `x`, which are
    /// [rounded](Form::round_row). They go to the start of each row of `output`.
    pub(super) fn multiply(
        &self,
        isa: Isa,
        x: &Activations,
        rows: Range<usize>,
        columns: Range<usize>,
        (output, output_stride): (&mut [f32], usize),
    ) {
        let (form, first) = (self.form, columns.start / LANES);
        let pieces = form.words(self.inputs).div_ceil(MOST_WORDS);
        let unit = if let Panels::Rounded(_) = self.panels { GROUP } else { LANES };
        let depth = self.inputs.div_ceil(pieces).next_multiple_of(unit);
        // Inputs outermost, so that the part of `x` in use stays in the second-level cache.
        for input in (0..self.inputs).step_by(depth) {
            let product = Product {
                left: &x.data()[rows.start * x.stride + form.words(input)..],
                left_strides: [x.stride, 1],
                rows: rows.len(),
                depth: depth.min(self.inputs - input),
                panels: columns.len().div_ceil(LANES),
                panel: &|_| None,
                output,
                output_stride,
                start: if input == 0 { Start::From(&self.bias[first..]) } else { Start::Output },
            };
            let skipped = first * self.inputs + input;
            match &self.panels {
                Panels::F32(lines) => self.multiply_by(&lines[skipped..], isa, product),
                Panels::Bf16(lines) => self.multiply_by(&lines[skipped..], isa, product),
                Panels::F16(lines) => self.multiply_by(&lines[skipped..], isa, product),
                Panels::Rounded(panels) => {
                    rounded::multiply(isa, form, &panels[first..], input, product);
                }
            }
        }
    }

    fn multiply_by<P: PanelRow>(&self, lines: &[P], isa: Isa, product: Product<'_, Line>) {
        let Product {
            left, left_strides, rows, depth, panels, output, output_stride, start, ..
        } = product;
        let panel = &|at| lines.get(at * self.inputs..);
        isa.multiply(Product {
            left,
            left_strides,
            rows,
            depth,
            panels,
            panel,
            output,
            output_stride,
            start,
        });
    }
}
