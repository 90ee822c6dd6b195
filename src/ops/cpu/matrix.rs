//! Weights packed once, at load, into the order in which the micro-kernel reads them.

use std::ops::Range;
use std::sync::OnceLock;

use candle_core::{DType, Storage, Tensor, WithDType};
use half::{bf16, f16};
use rayon::prelude::*;

use super::activations::Activations;
use super::simd::{Isa, LANES, Line, PanelRow, Product, Start, flat_mut};
use crate::ops::Result;

/// The most inputs that one product takes.
const MOST_INPUTS: usize = 1024;

/// `[outputs / 16][inputs][16]`. Sixteen-bit weights stay so and are widened in registers,
/// which is exact and halves their memory.
enum Panels {
    F32(Vec<Line>),
    Bf16(Vec<[bf16; LANES]>),
    F16(Vec<[f16; LANES]>),
}

/// A packed weight matrix, with its bias.
pub(crate) struct Matrix {
    panels: Panels,
    bias: Vec<Line>,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    /// Packed when training first needs it.
    transposed: OnceLock<Box<Self>>,
}

/// Transposes each 16 rows of `weight` into one panel.
fn pack<T: WithDType, L: Default + Clone + Send>(
    weight: &Tensor,
    lanes: impl Fn(&mut L) -> &mut [T; LANES] + Sync,
) -> Result<Vec<L>> {
    let (outputs, inputs) = weight.dims2()?;
    let weight = weight.contiguous()?;
    // Borrowed, since a copy of an embedding table can be a large part of the model.
    let (storage, layout) = weight.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else {
        candle_core::bail!("a weight is not in host memory")
    };
    let numbers = &storage.as_slice::<T>()?[layout.start_offset()..][..outputs * inputs];
    let mut packed = vec![L::default(); outputs.div_ceil(LANES) * inputs];
    let panels = packed.par_chunks_mut(inputs).zip(numbers.par_chunks(LANES * inputs));
    panels.for_each(|(panel, rows)| {
        for (lane, row) in rows.chunks_exact(inputs).enumerate() {
            for (line, &number) in panel.iter_mut().zip(row) {
                lanes(line)[lane] = number;
            }
        }
    });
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
    pub(super) fn pack(weight: &Tensor, bias: &[f32]) -> Result<Self> {
        let (outputs, inputs) = weight.dims2()?;
        let panels = match weight.dtype() {
            DType::BF16 => Panels::Bf16(pack(weight, |line| line)?),
            DType::F16 => Panels::F16(pack(weight, |line| line)?),
            _ => Panels::F32(pack(&weight.to_dtype(DType::F32)?, |line: &mut Line| &mut line.0)?),
        };
        Ok(Self::new(panels, bias, [outputs, inputs]))
    }

    fn new(panels: Panels, bias: &[f32], [outputs, inputs]: [usize; 2]) -> Self {
        let mut bias_lines = vec![Line::default(); outputs.div_ceil(LANES)];
        flat_mut(&mut bias_lines)[..bias.len()].copy_from_slice(bias);
        Self { panels, bias: bias_lines, inputs, outputs, transposed: OnceLock::new() }
    }

    /// The matrix that leads from the outputs back to the inputs. It has no bias.
    pub(super) fn transposed(&self) -> &Self {
        let sides = [self.outputs, self.inputs];
        self.transposed.get_or_init(|| {
            let panels = match &self.panels {
                Panels::F32(lines) => Panels::F32(transpose(lines, sides, |l| &l.0, |l| &mut l.0)),
                Panels::Bf16(lines) => Panels::Bf16(transpose(lines, sides, |l| l, |l| l)),
                Panels::F16(lines) => Panels::F16(transpose(lines, sides, |l| l, |l| l)),
            };
            Box::new(Self::new(panels, &[], [self.inputs, self.outputs]))
        })
    }

    /// Reads back row `index` of the weight, times `scale`.
    pub(super) fn unpack_row(&self, index: usize, scale: f32, row: &mut [f32]) {
        let (panel, lane) = (index / LANES * self.inputs.., index % LANES);
        let row = row.iter_mut();
        match &self.panels {
            Panels::F32(lines) => row.zip(&lines[panel]).for_each(|(x, l)| *x = l.0[lane] * scale),
            Panels::Bf16(lines) => {
                row.zip(&lines[panel]).for_each(|(x, l)| *x = widen_bf16(l[lane]) * scale)
            }
            Panels::F16(lines) => {
                row.zip(&lines[panel]).for_each(|(x, l)| *x = l[lane].to_f32_const() * scale)
            }
        }
    }

    /// The outputs `columns`, which must start a panel, for the rows `rows` of `x`. They go to
    /// the start of each row of `output`.
    pub(super) fn multiply(
        &self,
        isa: Isa,
        x: &Activations,
        rows: Range<usize>,
        columns: Range<usize>,
        place: (&mut [f32], usize),
    ) {
        match &self.panels {
            Panels::F32(lines) => self.multiply_by(lines, isa, x, rows, columns, place),
            Panels::Bf16(lines) => self.multiply_by(lines, isa, x, rows, columns, place),
            Panels::F16(lines) => self.multiply_by(lines, isa, x, rows, columns, place),
        }
    }

    fn multiply_by<P: PanelRow>(
        &self,
        lines: &[P],
        isa: Isa,
        x: &Activations,
        rows: Range<usize>,
        columns: Range<usize>,
        (output, output_stride): (&mut [f32], usize),
    ) {
        let depth = self.inputs.div_ceil(self.inputs.div_ceil(MOST_INPUTS)).next_multiple_of(LANES);
        let first = columns.start / LANES;
        // Inputs outermost, so that the part of `x` in use stays in the second-level cache.
        for input in (0..self.inputs).step_by(depth) {
            isa.multiply(Product {
                left: &x.data()[rows.start * x.stride + input..],
                left_strides: [x.stride, 1],
                rows: rows.len(),
                depth: depth.min(self.inputs - input),
                panels: columns.len().div_ceil(LANES),
                panel: &|at| lines.get((first + at) * self.inputs + input..),
                output,
                output_stride,
                start: if input == 0 { Start::From(&self.bias[first..]) } else { Start::Output },
            });
        }
    }
}
