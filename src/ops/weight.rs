//! A tensor of a checkpoint that has not been read yet.

use std::sync::Arc;

use candle_core::{DType, Tensor};

use super::Result;

/// A weight whose shape is known and whose numbers are read on demand. A model can thus be
/// checked whole before anything is read, and loaded with one tensor in flight at a time.
#[derive(Clone)]
pub(crate) struct Weight {
    shape: Vec<usize>,
    dtype: DType,
    read: Arc<dyn Fn() -> Result<Tensor> + Send + Sync>,
    parts: Vec<Part>,
}

/// The weight and bias of a linear layer or a norm.
#[derive(Clone)]
pub(crate) struct Affine {
    pub weight: Weight,
    pub bias: Option<Weight>,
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

impl Weight {
    pub fn new(
        shape: Vec<usize>,
        dtype: DType,
        read: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self { shape, dtype, read: Arc::new(read), parts: Vec::new() }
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
        (self.read)()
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
        let alike = parts.iter().all(|part| part.dtype == parts[0].dtype);
        let dtype = if alike { parts[0].dtype } else { DType::F32 };
        let read = move || {
            let tensors: Result<Vec<_>> =
                parts.iter().map(|part| part.read()?.to_dtype(dtype)).collect();
            Tensor::cat(&tensors?, 0)
        };
        Self { parts: named, ..Self::new(shape, dtype, read) }
    }

    /// As a matrix, with all dimensions but the first joined.
    pub fn flattened(self) -> Self {
        let shape = vec![self.shape[0], self.shape[1..].iter().product()];
        Self::new(shape, self.dtype, move || self.read()?.flatten_from(1))
    }

    /// The rows of a single tensor in another order.
    pub fn reordered(self, rows: Vec<u32>) -> Self {
        let moved = |part: &Part| Part { order: Some(rows.clone()), ..part.clone() };
        let (shape, dtype) = (self.shape.clone(), self.dtype);
        let parts = self.parts.iter().map(moved).collect();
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
