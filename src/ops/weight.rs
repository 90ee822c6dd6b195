//! A tensor of a checkpoint that has not been read yet.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;

use super::{Packing, Result};

/// A weight whose shape is known and whose numbers are read on demand. A model can thus be
/// checked whole before anything is read, and loaded with one tensor in flight at a time.
#[derive(Clone)]
pub(crate) struct Weight {
    shape: Vec<usize>,
    dtype: DType,
    /// Reads a range of the first dimension.
    read: Arc<dyn Fn(Range<usize>) -> Result<Tensor> + Send + Sync>,
    /// Whether reading a few rows costs less than reading all.
    seeks: bool,
    parts: Vec<Part>,
    storage: Storage,
}

/// What lies behind the numbers that a weight reads as.
#[derive(Clone)]
enum Storage {
    Numbers,
    /// The bytes of each row, in place of the last dimension.
    Packed(Packing, Arc<Weight>),
    /// Weights one below another, of which some are packed, perhaps in different ways.
    Bands(Vec<Weight>),
}

/// The weight and bias of a linear layer or a norm.
#[derive(Clone)]
pub(crate) struct Affine {
    pub weight: Weight,
    pub bias: Option<Weight>,
}

impl Affine {
    /// Layers that read the same input, as one. If any has a bias, the others get zeros.
    pub fn joined(parts: Vec<Self>) -> Self {
        let bias = |part: &Self| {
            part.bias.clone().unwrap_or_else(|| Weight::filled(part.weight.shape[0], 0.0))
        };
        let biased = parts.iter().any(|part| part.bias.is_some());
        let bias = biased.then(|| Weight::joined(parts.iter().map(bias).collect()));
        Self { weight: Weight::joined(parts.into_iter().map(|part| part.weight).collect()), bias }
    }
}

/// A named tensor among those that a weight was made of. Adapters find their place by it.
#[derive(Clone)]
pub(crate) struct Part {
    pub name: String,
    /// The row of the weight at which it starts.
    pub first_row: usize,
    /// Its own row for each of the weight's, if their order was changed.
    pub order: Option<Vec<u32>>,
}

fn row_count(shape: &[usize]) -> usize {
    shape.first().copied().unwrap_or(1)
}

impl Weight {
    pub fn new(
        shape: Vec<usize>,
        dtype: DType,
        read: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let count = row_count(&shape);
        let rows = move |rows: Range<usize>| match rows.len() == count {
            true => read(),
            false => read()?.narrow(0, rows.start, rows.len()),
        };
        Self { seeks: false, ..Self::by_rows(shape, dtype, rows) }
    }

    /// A weight of which any range of the first dimension can be read alone.
    pub fn by_rows(
        shape: Vec<usize>,
        dtype: DType,
        read: impl Fn(Range<usize>) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let (read, storage) = (Arc::new(read), Storage::Numbers);
        Self { shape, dtype, read, seeks: true, parts: Vec::new(), storage }
    }

    /// A quantised weight with rows of `inputs`. The last dimension of `bytes` holds a row's
    /// [sections](Packing::sections). It reads as f32, and a device that knows better keeps it packed.
    pub fn packed(packing: Packing, inputs: usize, bytes: Self) -> Self {
        let (bytes, mut shape) = (Arc::new(bytes.clone()), bytes.shape);
        let row_bytes = shape.pop().unwrap_or(1);
        shape.push(inputs);
        let source = Arc::clone(&bytes);
        let read = move |rows: Range<usize>| {
            let stored = (source.read)(rows)?;
            let shape = [&stored.dims()[..stored.rank() - 1], &[inputs]].concat();
            let stored: Vec<u8> = stored.flatten_all()?.to_vec1()?;
            let mut numbers = vec![0.0; shape.iter().product()];
            let rows = stored.par_chunks(row_bytes).zip(numbers.par_chunks_mut(inputs));
            rows.for_each(|(row, numbers)| packing.decode(row, numbers));
            Tensor::from_vec(numbers, shape, &Device::Cpu)
        };
        let (seeks, storage) = (bytes.seeks, Storage::Packed(packing, bytes));
        Self { seeks, storage, ..Self::by_rows(shape, DType::F32, read) }
    }

    /// The packing and the bytes that [`packed`](Self::packed) was given.
    pub fn packing(&self) -> Option<(Packing, &Self)> {
        if let Storage::Packed(packing, bytes) = &self.storage {
            Some((*packing, bytes))
        } else {
            None
        }
    }

    /// Its runs of rows, each of which is either packed in one way or not at all.
    pub fn bands(&self) -> &[Self] {
        if let Storage::Bands(bands) = &self.storage { bands } else { std::slice::from_ref(self) }
    }

    /// The same choice of rows, made among the bytes, so that a packed weight stays packed.
    fn repacked(&self, choose: impl FnOnce(Self) -> Self) -> Option<Self> {
        let (packing, bytes) = self.packing()?;
        Some(Self::packed(packing, *self.shape.last()?, choose(bytes.clone())))
    }

    pub fn seeks(&self) -> bool {
        self.seeks
    }

    /// The same weight, read now unless a few rows can be read alone.
    pub fn seekable(&self) -> Result<Self> {
        Ok(match self.packing() {
            _ if self.seeks => self.clone(),
            Some((_, bytes)) => {
                let bytes = bytes.read()?.into();
                self.repacked(|_| bytes).unwrap_or_else(|| self.clone())
            }
            None => self.read()?.into(),
        })
    }

    pub fn filled(len: usize, value: f32) -> Self {
        Self::new(vec![len], DType::F32, move || Tensor::new(vec![value; len], &Device::Cpu))
    }

    pub fn named(self, name: String) -> Self {
        Self { parts: vec![Part { name, first_row: 0, order: None }], ..self }
    }

    pub fn unbiased(self) -> Affine {
        Affine { weight: self, bias: None }
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type that the numbers are stored in.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The numbers as stored, in host memory.
    pub fn read(&self) -> Result<Tensor> {
        (self.read)(0..row_count(&self.shape))
    }

    pub fn read_f32(&self) -> Result<Tensor> {
        self.read()?.to_dtype(DType::F32)
    }

    /// The parts one below another. Parts of different types are widened to f32.
    pub fn joined(parts: Vec<Self>) -> Self {
        let mut shape = parts[0].shape.clone();
        shape[0] = 0;
        let mut named = Vec::new();
        for weight in &parts {
            let moved = |part: &Part| Part { first_row: shape[0] + part.first_row, ..part.clone() };
            named.extend(weight.parts.iter().map(moved));
            shape[0] += weight.shape[0];
        }
        let bands: Vec<Self> = parts.iter().flat_map(Self::bands).cloned().collect();
        let packed = bands.iter().any(|band| band.packing().is_some());
        let storage = if packed { Storage::Bands(bands) } else { Storage::Numbers };
        let alike = parts.iter().all(|part| part.dtype == parts[0].dtype);
        let dtype = if alike { parts[0].dtype } else { DType::F32 };
        let seeks = parts.iter().all(|part| part.seeks);
        let read = move |rows: Range<usize>| {
            let (mut tensors, mut first) = (Vec::new(), 0);
            for part in &parts {
                let own = rows.start.saturating_sub(first)
                    ..part.shape[0].min(rows.end.saturating_sub(first));
                if !own.is_empty() {
                    tensors.push((part.read)(own)?.to_dtype(dtype)?);
                }
                first += part.shape[0];
            }
            Tensor::cat(&tensors, 0)
        };
        Self { parts: named, storage, seeks, ..Self::by_rows(shape, dtype, read) }
    }

    /// How many rows of a matrix a thread should read at a time: some megabytes, which the allocator
    /// hands out again and again, so that only their last place is new memory.
    pub(super) fn piece_rows(&self) -> usize {
        ((1 << 20) / self.shape[1].max(1)).max(1)
    }

    /// Whether both hold the same numbers. It stops at the first piece that differs.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        const PIECE: usize = 1 << 20;
        if self.shape != other.shape {
            return Ok(false);
        }
        let (count, width) = (row_count(&self.shape), self.shape.iter().skip(1).product::<usize>());
        let step = if self.seeks && other.seeks { PIECE / width.max(1) } else { count }.max(1);
        let same = |start: usize| {
            let piece = |weight: &Self| {
                let rows = (weight.read)(start..count.min(start + step))?;
                rows.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>()
            };
            Ok(piece(self)? == piece(other)?)
        };
        let pieces = (0..count).into_par_iter().step_by(step);
        pieces.map(same).find_any(|same| !matches!(same, Ok(true))).unwrap_or(Ok(true))
    }

    /// The same numbers in the same order.
    pub fn reshaped(self, shape: Vec<usize>) -> Self {
        let of_bytes = |bytes: Self| {
            let shape = [&shape[..shape.len() - 1], &bytes.shape[bytes.shape.len() - 1..]].concat();
            bytes.reshaped(shape)
        };
        let keeps_rows = shape.last() == self.shape.last();
        keeps_rows.then(|| self.repacked(of_bytes)).flatten().unwrap_or_else(|| {
            Self::new(shape.clone(), self.dtype, move || self.read()?.reshape(shape.as_slice()))
        })
    }

    pub fn transposed(self) -> Self {
        Self::new(vec![self.shape[1], self.shape[0]], self.dtype, move || self.read()?.t())
    }

    /// A range of the first dimension.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        let (read, shape) = (Arc::clone(&self.read), [&[rows.len()], &self.shape[1..]].concat());
        let first = rows.start;
        self.repacked(|bytes| bytes.rows(rows)).unwrap_or_else(|| {
            let read = move |rows: Range<usize>| read(first + rows.start..first + rows.end);
            Self { seeks: self.seeks, ..Self::by_rows(shape, self.dtype, read) }
        })
    }

    /// One entry of the first dimension.
    pub fn entry(&self, index: usize) -> Self {
        self.rows(index..index + 1).reshaped(self.shape[1..].to_vec())
    }

    /// Each number times `scale`, plus `shift`, in f32.
    pub fn affine(self, scale: f64, shift: f64) -> Self {
        Self::new(self.shape.clone(), DType::F32, move || self.read_f32()?.affine(scale, shift))
    }

    /// Any rows of a single tensor, in any order.
    pub fn reordered(self, rows: Vec<u32>) -> Self {
        let moved = |part: &Part| Part { order: Some(rows.clone()), ..part.clone() };
        let (shape, dtype) = ([&[rows.len()], &self.shape[1..]].concat(), self.dtype);
        let parts = self.parts.iter().map(moved).collect();
        if let Some(packed) = self.repacked(|bytes| bytes.reordered(rows.clone())) {
            return Self { parts, ..packed };
        }
        let read = move || {
            let tensor = self.read()?.contiguous()?;
            tensor.index_select(&Tensor::new(rows.as_slice(), tensor.device())?, 0)
        };
        Self { parts, ..Self::new(shape, dtype, read) }
    }
}

impl From<Tensor> for Weight {
    fn from(tensor: Tensor) -> Self {
        Self::new(tensor.dims().to_vec(), tensor.dtype(), move || Ok(tensor.clone()))
    }
}
