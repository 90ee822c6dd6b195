//! The launch that decodes quantised rows.
#![expect(unsafe_code, reason = "launches kernels")]

use std::marker::PhantomData;
use std::ops::Range;

use candle_core::{DType, Tensor, bail};

use super::arguments::{
    DecodeRows, In, NUMBER_BF16, NUMBER_BYTE, NUMBER_F16, NUMBER_F32, ROW_THREADS,
};
use super::driver::{Cuda, count};
use super::kernels::a_thread_a_chunk;
use crate::ops::plain::{Band, Packed};
use crate::ops::{Offset, Result};

impl Cuda {
    /// Fills `out`, which must be shared with nothing, from the rows `ids` or else from `first` on.
    pub(super) fn decode_rows(
        &self,
        packed: &Packed,
        (ids, first): (Option<&[u32]>, usize),
        scale: f32,
        out: &Tensor,
    ) -> Result<()> {
        let &Packed { packing, inputs, .. } = packed;
        let (height, rows) = (packed.planes[0].bytes.dim(0)?, out.dim(0)?);
        if ids.is_none() && first + rows > height {
            bail!("rows {first} to {} are out of range for {height}", first + rows);
        }
        let ids = ids.map(|ids| self.indices(ids, height)).transpose()?;
        let (first, ids) = ids.map_or((first, None), |(least, ids)| (least, Some(ids)));
        let plane = |bits: usize| {
            let plane = packed.planes.iter().find(|plane| plane.shares.dims() == [256, 8 / bits]);
            self.input(plane.map(|plane| &plane.bytes), height * inputs * bits / 8)
        };
        let (group, block) = (packing.group, packing.block.map_or(inputs, |(len, _)| len));
        let numbers = packed.numbers.each_ref().map(Option::as_ref);
        let values = |section: usize, len: usize| {
            let len = height * inputs.div_ceil(len);
            let values = numbers[section].map(|numbers| &numbers.values);
            let address = values.map_or(Ok(0), |values| self.address(values, values.dtype(), len));
            address.map(|address| In(address, PhantomData))
        };
        let table = |section: usize| {
            self.input(numbers[section].and_then(|numbers| numbers.table.as_ref()), 256)
        };
        let number = |section: usize| match numbers[section].map(|numbers| numbers.values.dtype()) {
            Some(DType::F32) => NUMBER_F32,
            Some(DType::F16) => NUMBER_F16,
            Some(DType::BF16) => NUMBER_BF16,
            _ => NUMBER_BYTE,
        };
        let arguments = DecodeRows {
            plane_8: plane(8)?,
            plane_4: plane(4)?,
            plane_2: plane(2)?,
            plane_1: plane(1)?,
            levels: self.input(&packed.levels, 1 << packing.levels.bits())?,
            scales: values(0, group)?,
            offsets: values(1, group)?,
            block_scales: values(2, block)?,
            block_minima: values(3, block)?,
            scale_table: table(0)?,
            offset_table: table(1)?,
            block_table: table(2)?,
            ids: self.input(ids.as_ref(), rows)?,
            out: self.output(out, rows * inputs)?,
            first_row: count(first)?,
            rows: count(rows)?,
            width: count(inputs)?,
            group: count(group.min(inputs))?,
            block: count(block.min(inputs))?,
            scale_number: number(0),
            offset_number: number(1),
            block_number: number(2),
            offsets_are_zeros: (packing.offset == Offset::Zero).into(),
            scale,
        };
        // SAFETY: the lengths and rows are checked above, and the planes hold as many bits as index
        // the levels. The caller has `out` to itself.
        unsafe { self.launch("decode_rows", arguments, a_thread_a_chunk(out)?, ROW_THREADS) }
    }

    pub(super) fn decode_runs(
        &self,
        runs: &[(&Band, Range<usize>)],
        inputs: usize,
    ) -> Result<Tensor> {
        let height = runs.iter().map(|(_, rows)| rows.len()).sum();
        let (out, mut next) = (self.blank(height, inputs, self.plain.dtype)?, 0);
        for (band, rows) in runs {
            match band {
                Band::Dense(weight) => {
                    let len = rows.len();
                    self.copy(&weight.narrow(0, rows.start, len)?, &out.narrow(0, next, len)?)?;
                }
                Band::Packed(packed) => {
                    self.decode_rows(
                        packed,
                        (None, rows.start),
                        1.0,
                        &out.narrow(0, next, rows.len())?,
                    )?;
                }
            }
            next += rows.len();
        }
        Ok(out)
    }
}
