//! A weight matrix on a Candle device. Quantised rows stay packed, and are decoded just before each
//! product, into memory that the device's pool then hands to the next.

use std::ops::Range;

use candle_core::{DType, Tensor, bail};
use rayon::prelude::*;

use super::packed::{Packed, pieces};
use super::{Kernel, Plain, gather};
use crate::ops::{Affine, Result, Weight};

/// The most rows of a matrix that are decoded, or widened to f32, at a time.
pub(crate) const DECODED_ROWS: usize = 16_384;
/// The most experts whose matrices are decoded at a time.
pub(crate) const DECODED_EXPERTS: usize = 16;

/// Neighbouring rows that are stored alike.
pub(crate) enum Band {
    Dense(Tensor),
    Packed(Box<Packed>),
}

pub(crate) struct Matrix {
    pub outputs: usize,
    pub inputs: usize,
    /// Each band, and its rows in the matrix.
    bands: Vec<(Band, Range<usize>)>,
    pub bias: Option<Tensor>,
}

impl Matrix {
    pub fn is_dense(&self) -> bool {
        matches!(self.bands[..], [(Band::Dense(_), _)])
    }

    /// The rows that each product takes: all, unless they must be decoded first.
    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        pieces(self.outputs, if self.is_dense() { self.outputs } else { DECODED_ROWS })
    }

    /// The bands that hold `rows`, and which of its own rows each gives.
    fn runs(&self, rows: &Range<usize>) -> Vec<(&Band, Range<usize>)> {
        let runs = self.bands.iter().filter_map(|(band, held)| {
            let (start, end) = (rows.start.max(held.start), rows.end.min(held.end));
            (start < end).then(|| (band, start - held.start..end - held.start))
        });
        runs.collect()
    }
}

impl Plain {
    pub(super) fn load_bands(&self, Affine { weight, bias }: Affine) -> Result<Matrix> {
        let &[outputs, inputs] = weight.shape() else {
            bail!("a matrix cannot have the shape {:?}", weight.shape())
        };
        let packing = |band: &Weight| band.packing().map(|(packing, _)| packing);
        let (mut bands, mut end) = (Vec::new(), 0);
        for alike in
            weight.bands().chunk_by(|a, b| packing(a).is_some() && packing(a) == packing(b))
        {
            let band = match packing(&alike[0]) {
                Some(packing) => {
                    let bytes =
                        Vec::from_iter(alike.iter().filter_map(|band| Some(band.packing()?.1)));
                    Band::Packed(Box::new(Packed::load(packing, inputs, &bytes, &self.device)?))
                }
                None => Band::Dense(self.place_matrix(&alike[0])?),
            };
            let start = end;
            end += alike.iter().map(|band| band.shape()[0]).sum::<usize>();
            bands.push((band, start..end));
        }
        let bias = bias.map(|bias| self.place(&bias.read()?)).transpose()?;
        Ok(Matrix { outputs, inputs, bands, bias })
    }

    /// All threads read pieces, which go straight to their place on the device.
    fn place_matrix(&self, weight: &Weight) -> Result<Tensor> {
        let all = Vec::from_iter(pieces(weight.shape()[0], weight.piece_rows()));
        // Metal would round an empty matrix up to a power of two.
        if all.len() <= 1 || !weight.seeks() || self.device.is_metal() {
            return self.place(&weight.read()?);
        }
        let matrix = Tensor::zeros(weight.shape(), self.dtype, &self.device)?;
        for some in all.chunks(rayon::current_num_threads()) {
            let read =
                some.par_iter().map(|rows| weight.rows(rows.clone()).read()?.to_dtype(self.dtype));
            for (piece, rows) in read.collect::<Result<Vec<_>>>()?.iter().zip(some) {
                self.copy_rows(&self.place(piece)?, &matrix, rows.start)?;
            }
        }
        Ok(matrix)
    }

    /// Some rows of a matrix, in the backend's type.
    pub fn decoded(&self, matrix: &Matrix, rows: &Range<usize>) -> Result<Tensor> {
        let runs = matrix.runs(rows);
        if let [(Band::Dense(weight), rows)] = &runs[..] {
            return weight.narrow(0, rows.start, rows.len());
        }
        if let Some(decoded) = self.kernel(Kernel::Decode).decode(&runs, matrix.inputs)? {
            return Ok(decoded);
        }
        let mut parts = Vec::new();
        for (band, rows) in &runs {
            match band {
                Band::Dense(weight) => parts.push(weight.narrow(0, rows.start, rows.len())?),
                Band::Packed(packed) => parts.extend(packed.decode_run(rows, self.dtype)?),
            }
        }
        Tensor::cat(&parts, 0)
    }

    pub(super) fn pick_rows(&self, table: &Matrix, ids: &[u32], scale: f32) -> Result<Tensor> {
        if let Some(id) = ids.iter().find(|&&id| id as usize >= table.outputs) {
            bail!("row {id} is outside an embedding table of {}", table.outputs);
        }
        match &table.bands[..] {
            [(Band::Dense(table), _)] => {
                let fused = self.kernel(Kernel::Gather).gather(table, ids, scale)?;
                fused.map_or_else(|| gather(table, ids)? * f64::from(scale), Ok)
            }
            [(Band::Packed(table), _)] => {
                let fused = self.kernel(Kernel::Decode).decode_picked(table, ids, scale)?;
                fused.map_or_else(|| table.decode_picked(ids, scale, self.dtype), Ok)
            }
            _ => bail!("an embedding table must be stored in one way"),
        }
    }

    /// `x` times the `pieces` of a matrix, with their bias, all in the type of `x`.
    pub(super) fn product(
        &self,
        x: &Tensor,
        matrix: &Matrix,
        pieces: impl Iterator<Item = Range<usize>>,
    ) -> Result<Tensor> {
        let product = |rows: Range<usize>| {
            let product = x.matmul(&self.decoded(matrix, &rows)?.to_dtype(x.dtype())?.t()?)?;
            let Some(bias) = &matrix.bias else { return Ok(product) };
            product.broadcast_add(&bias.narrow(0, rows.start, rows.len())?.to_dtype(x.dtype())?)
        };
        Tensor::cat(&pieces.map(product).collect::<Result<Vec<_>>>()?, 1)
    }

    pub(super) fn wide_products(&self, x: &Tensor, output: &Matrix) -> Result<Tensor> {
        self.product(&x.to_dtype(DType::F32)?, output, pieces(output.outputs, DECODED_ROWS))
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;
    use crate::ops::{Backward as _, Load as _, LogitScale, Ops as _, Packing};

    fn numbers(x: Result<Tensor>) -> Vec<f32> {
        Plain::reference().to_host(&x.unwrap()).unwrap()
    }

    #[test]
    fn every_packing_keeps_its_size_and_decodes_to_the_same_bits() {
        let plain = Plain::reference();
        for (packing, inputs) in Packing::samples().into_iter().flat_map(|p| [(p, 328), (p, 37)]) {
            let weight = Weight::random_packed(packing, 9, inputs, 1);
            let (expected, matrix) =
                (weight.read().unwrap(), plain.load_matrix(weight.unbiased()).unwrap());
            let found = plain.decoded(&matrix, &(2..9));
            assert_eq!(numbers(found), numbers(expected.narrow(0, 2, 7)), "{packing:?}");
            let picked = gather(&expected, &[8, 0, 8]).unwrap() * 1.5;
            assert_eq!(
                numbers(plain.embed(&matrix, &[8, 0, 8], 1.5)),
                numbers(picked),
                "{packing:?}"
            );
            assert!(plain.embed(&matrix, &[9], 1.0).is_err());

            let Band::Packed(packed) = &matrix.bands[0].0 else {
                panic!("{packing:?} is unpacked")
            };
            let held = packed.planes.iter().map(|plane| &plane.bytes);
            let held = held.chain(packed.numbers.iter().flatten().map(|numbers| &numbers.values));
            let bytes: usize =
                held.map(|held| held.elem_count() * held.dtype().size_in_bytes()).sum();
            let padding = if inputs % 8 == 0 { 0 } else { 2 };
            assert!(bytes / 9 - packing.packed_bytes(inputs) <= padding, "{packing:?}");
        }
    }

    #[test]
    fn mixed_bands_in_several_pieces_act_as_their_decoded_weights() {
        let (plain, samples, inputs) = (Plain::reference(), Packing::samples(), 264);
        let packed =
            |sample: usize, rows| Weight::random_packed(samples[sample], rows, inputs, rows as u64);
        let dense = Weight::from(packed(0, 5).read().unwrap());
        let weight =
            Weight::joined(vec![packed(6, 3), packed(6, 4), dense, packed(8, DECODED_ROWS)]);
        let outputs = weight.shape()[0];
        let bias = Weight::from(
            Tensor::arange(0f32, outputs as f32, &Device::Cpu).unwrap().sin().unwrap(),
        );
        let x = packed(1, 2).read().unwrap();
        let [found, expected] = [weight.clone(), weight.read().unwrap().into()].map(|weight| {
            let matrix = plain.load_matrix(Affine { weight, bias: Some(bias.clone()) }).unwrap();
            let product = plain.linear(&x, &matrix).unwrap();
            let targets = [1, outputs as u32 - 1];
            [
                numbers(plain.linear_backward(&product, &matrix)),
                numbers(Ok(product)),
                plain.log_probs(&x, &matrix, LogitScale::NONE, &targets).unwrap(),
            ]
        });
        for (found, expected) in found.iter().zip(&expected) {
            let size = expected.iter().fold(0f32, |most, x| most.max(x.abs()));
            assert_eq!(found.len(), expected.len());
            assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-5 * size));
        }
    }
}
