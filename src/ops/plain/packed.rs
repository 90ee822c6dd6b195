//! Quantised rows as a Candle device holds them, and their decoding in plain Candle.
//!
//! A code's bits are divided among planes of 8, 4, 2 and 1 bits, the lowest bits in the widest. No
//! part of a code then crosses a byte, and a table of 256 rows unpacks each plane.

use std::ops::Range;

use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;

use crate::ops::{Number, Offset, Packing, Result, Weight};

/// Weights that are packed, or decoded in plain Candle, at a time.
const STEP: usize = 1 << 22;

pub(crate) struct Plane {
    /// `[rows, bytes]`, the first code in the lowest bits.
    pub bytes: Tensor,
    /// `[256, codes in a byte]`: each byte's share in the level of each of its codes.
    pub shares: Tensor,
}

/// One of a packing's sections of numbers, for all rows.
pub(crate) struct Numbers {
    pub values: Tensor,
    /// What each byte stands for, where a number is one byte.
    pub table: Option<Tensor>,
}

pub(crate) struct Packed {
    pub packing: Packing,
    pub inputs: usize,
    pub planes: Vec<Plane>,
    /// The level of each code.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only CUDA's kernel reads it"))]
    pub levels: Tensor,
    /// The scales, the offsets, and the scales and minima of the blocks.
    pub numbers: [Option<Numbers>; 4],
}

/// The bits of each plane, and the bits of a code that lie below it.
fn planes(packing: Packing) -> Vec<(usize, usize)> {
    let bits = packing.levels.bits();
    let widths = [8, 4, 2, 1].into_iter().filter(|width| bits & width != 0);
    widths.map(|width| (width, bits & !(2 * width - 1))).collect()
}

/// `0..len` in pieces of `step`.
pub(super) fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// For the rows of `bytes`: each plane, and then each section of numbers.
fn repack(packing: Packing, inputs: usize, bytes: &Weight) -> Result<Vec<Vec<u8>>> {
    let (at, stored) = (packing.sections(inputs), bytes.read()?.flatten_all()?.to_vec1::<u8>()?);
    let rows = || stored.chunks_exact(at.row_bytes());
    let plane = |(bits, below): (usize, usize)| {
        let push =
            |byte: u32, &code: &u8| byte << bits | u32::from(code) >> below & ((1 << bits) - 1);
        let bytes = rows().flat_map(|row| row[..inputs].chunks(8 / bits));
        bytes.map(|codes| codes.iter().rfold(0, push) as u8).collect()
    };
    let numbers = [&at.scales, &at.offsets, &at.block_scales, &at.block_minima]
        .map(|section| rows().flat_map(|row| &row[section.clone()]).copied().collect());
    Ok(planes(packing).into_iter().map(plane).chain(numbers).collect())
}

impl Numbers {
    fn load(number: Number, bytes: &[u8], rows: usize, device: &Device) -> Result<Self> {
        let dtype = match number {
            Number::F32 => DType::F32,
            Number::F16 => DType::F16,
            Number::Bf16 => DType::BF16,
            Number::I8 | Number::U8 | Number::E4m3 | Number::E8m0 => DType::U8,
        };
        let shape = [rows, bytes.len() / number.size() / rows];
        let table = || Tensor::from_iter((0..=u8::MAX).map(|byte| number.read(&[byte], 0)), device);
        Ok(Self {
            values: Tensor::from_raw_buffer(bytes, dtype, &shape, device)?,
            table: (dtype == DType::U8).then(table).transpose()?,
        })
    }
}

/// The rows of `table` for each row of `bytes`, side by side.
fn look_up(table: &Tensor, bytes: &Tensor) -> Result<Tensor> {
    // As an index of its own type, the byte 255 would give zeros.
    let ids = bytes.flatten_all()?.to_dtype(DType::U32)?;
    table.index_select(&ids, 0)?.reshape((bytes.dim(0)?, ()))
}

impl Packed {
    /// `bands` are the bytes of weights in one packing, which come one below another.
    pub fn load(
        packing: Packing,
        inputs: usize,
        bands: &[&Weight],
        device: &Device,
    ) -> Result<Self> {
        let split = |band: &&Weight| {
            let rows = band.shape()[0];
            let step = if band.seeks() { STEP.div_ceil(inputs) } else { rows };
            Vec::from_iter(pieces(rows, step).map(|rows| band.rows(rows)))
        };
        let runs: Vec<Weight> = bands.iter().flat_map(split).collect();
        let rows = runs.iter().map(|run| run.shape()[0]).sum();
        let repacked = runs.par_iter().map(|run| repack(packing, inputs, run));
        let mut repacked: Vec<_> = repacked.collect::<Result<_>>()?;
        let mut next = || Vec::from_iter(repacked.iter_mut().map(|run| run.remove(0))).concat();

        let level = |code: usize| packing.levels.level(code as u8);
        let plane = |(bits, below): (usize, usize)| {
            // Only integers have several planes, so the later ones simply add their bits.
            let share = |part: usize| if below == 0 { level(part) } else { (part << below) as f32 };
            let parts =
                |byte: usize| (0..8).step_by(bits).map(move |at| byte >> at & ((1 << bits) - 1));
            let shares = (0..256).flat_map(parts).map(share).collect();
            Ok(Plane {
                bytes: Tensor::from_vec(next(), (rows, (inputs * bits).div_ceil(8)), device)?,
                shares: Tensor::from_vec(shares, (256, 8 / bits), device)?,
            })
        };
        let planes = planes(packing).into_iter().map(plane).collect::<Result<_>>()?;
        let offset = if let Offset::Minimum(number) = packing.offset { number } else { Number::U8 };
        let block = packing.block.map_or(Number::F32, |(_, number)| number);
        let [scales, offsets, block_scales, block_minima] = [packing.scale, offset, block, block]
            .map(|number| {
                let bytes = Some(next()).filter(|bytes| !bytes.is_empty());
                bytes.map(|bytes| Numbers::load(number, &bytes, rows, device)).transpose()
            });
        let levels = Tensor::from_iter((0..1 << packing.levels.bits()).map(level), device)?;
        let numbers = [scales?, offsets?, block_scales?, block_minima?];
        Ok(Self { packing, inputs, planes, levels, numbers })
    }

    /// The rows that `pick` takes from each tensor, in f32.
    fn decode(&self, pick: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let (Packing { group, offset, block, .. }, inputs) = (self.packing, self.inputs);
        let shares =
            |plane: &Plane| look_up(&plane.shares, &pick(&plane.bytes)?)?.narrow(1, 0, inputs);
        let first = shares(&self.planes[0])?;
        let mut weights =
            self.planes[1..].iter().try_fold(first, |sum, plane| sum + shares(plane)?)?;

        let widened = |Numbers { values, table }: &Numbers| match table {
            Some(table) => look_up(table, &pick(values)?),
            None => pick(values)?.to_dtype(DType::F32),
        };
        // A number for each `step` inputs, from one for each `len`.
        let spread = |numbers: Tensor, step: usize, len: usize| {
            let ids = (0..inputs).step_by(step).map(|input| (input / len) as u32);
            numbers.index_select(&Tensor::from_iter(ids, numbers.device())?, 1)
        };
        let of_inputs = |own: &Option<Numbers>, of_blocks: &Option<Numbers>| {
            let Some(mut own) = own.as_ref().map(widened).transpose()? else { return Ok(None) };
            if let Some((numbers, (len, _))) = of_blocks.as_ref().zip(block) {
                own = (own * spread(widened(numbers)?, group, len)?)?;
            }
            spread(own, 1, group).map(Some)
        };
        let [scales, offsets, block_scales, block_minima] = &self.numbers;
        let mut offsets = of_inputs(offsets, block_minima)?;
        if let Some(zeros) = offsets.take_if(|_| offset == Offset::Zero) {
            weights = (weights - zeros)?;
        }
        if let Some(scales) = of_inputs(scales, block_scales)? {
            weights = (weights * scales)?;
        }
        offsets.into_iter().try_fold(weights, |weights, minima| weights - minima)
    }

    /// `rows`, in pieces that keep the wide steps small.
    pub(super) fn decode_run(&self, rows: &Range<usize>, dtype: DType) -> Result<Vec<Tensor>> {
        let piece = |piece: Range<usize>| {
            self.decode(|all| all.narrow(0, rows.start + piece.start, piece.len()))?.to_dtype(dtype)
        };
        pieces(rows.len(), STEP.div_ceil(self.inputs)).map(piece).collect()
    }

    /// The rows `ids`, times `scale`.
    pub(super) fn decode_picked(&self, ids: &[u32], scale: f32, dtype: DType) -> Result<Tensor> {
        let piece = |ids: &[u32]| {
            let ids = Tensor::new(ids, self.planes[0].bytes.device())?;
            (self.decode(|all| all.index_select(&ids, 0))? * f64::from(scale))?.to_dtype(dtype)
        };
        let pieces = ids.chunks(STEP.div_ceil(self.inputs)).map(piece);
        Tensor::cat(&pieces.collect::<Result<Vec<_>>>()?, 0)
    }
}
