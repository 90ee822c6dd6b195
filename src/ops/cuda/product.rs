//! Matrix products on cuBLAS, summed in f32. Candle's own cannot add to a bias, write f32 from
//! 16-bit inputs, or take heads where they lie.
#![expect(unsafe_code, reason = "calls cuBLAS")]

use std::ffi::c_void;

use candle_core::cuda::WrapErr as _;
use candle_core::cuda::cudarc::cublas::result::{gemm_ex, gemm_strided_batched_ex};
use candle_core::cuda::cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType,
};
use candle_core::{DType, Tensor, bail};

use super::driver::{Cuda, count};
use crate::ops::Result;
use crate::ops::plain::{Matrix, Plain};

fn data_type(dtype: DType) -> cudaDataType {
    match dtype {
        DType::BF16 => cudaDataType::CUDA_R_16BF,
        DType::F16 => cudaDataType::CUDA_R_16F,
        _ => cudaDataType::CUDA_R_32F,
    }
}

impl Cuda {
    /// [`multiply`](Self::multiply) by all of a matrix, which `plain` decodes where it is packed.
    pub(super) fn product(
        &self,
        plain: &Plain,
        x: &Tensor,
        matrix: &Matrix,
        out: &Tensor,
        accumulate: bool,
    ) -> Result<()> {
        matrix.pieces().try_for_each(|rows| {
            self.multiply(x, &plain.decoded(matrix, &rows)?, (out, rows.start), accumulate)
        })
    }

    /// Writes `x` times the transpose of `weight` to `out` from column `first` on, or adds it there
    /// if `accumulate`.
    ///
    /// `weight` is `[outputs, inputs]`, or `[heads, outputs, inputs]` to multiply each head of
    /// `x`'s rows by a matrix of its own. `out` must be shared with nothing.
    pub(super) fn multiply(
        &self,
        x: &Tensor,
        weight: &Tensor,
        (out, first): (&Tensor, usize),
        accumulate: bool,
    ) -> Result<()> {
        let (heads, outputs, inputs) = match *weight.dims() {
            [outputs, inputs] => (1, outputs, inputs),
            _ => weight.dims3()?,
        };
        let (rows, dtype) = (x.dim(0)?, self.plain.dtype);
        let a = self.address(weight, dtype, heads * outputs * inputs)? as *const c_void;
        let b = self.address(x, dtype, rows * heads * inputs)? as *const c_void;
        let width = out.dim(1)?;
        if first + heads * outputs > width {
            bail!(
                "a product of {} columns does not fit in {width} from {first} on",
                heads * outputs
            );
        }
        let offset = (first * out.dtype().size_in_bytes()) as u64;
        let c = (self.address(out, out.dtype(), rows * width)? + offset) as *mut c_void;

        // cuBLAS is column-major, and so sees out' = weight * x'.
        let size = |size| count(size).map(|size| size as i32);
        let (m, n, k) = (size(outputs)?, size(rows)?, size(inputs)?);
        let (x_stride, out_stride) = (size(heads * inputs)?, size(width)?);
        let (transposed, as_is) = (cublasOperation_t::CUBLAS_OP_T, cublasOperation_t::CUBLAS_OP_N);
        let factors = [1f32, f32::from(accumulate)];
        let (alpha, beta) = ((&raw const factors[0]).cast(), (&raw const factors[1]).cast());
        let (from, to) = (data_type(dtype), data_type(out.dtype()));
        let (sums, algorithm) =
            (cublasComputeType_t::CUBLAS_COMPUTE_32F, cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT);
        self.device.cuda_stream().context().bind_to_thread().w()?;
        let handle = *self.device.cublas_handle().handle();
        // SAFETY: `address` checked the length and type of all three, and the handle lives as
        // long as the device.
        #[rustfmt::skip]
        let status = unsafe {
            if heads == 1 {
                gemm_ex(
                    handle, transposed, as_is, m, n, k,
                    alpha, a, from, k, b, from, x_stride,
                    beta, c, to, out_stride, sums, algorithm,
                )
            } else {
                gemm_strided_batched_ex(
                    handle, transposed, as_is, m, n, k,
                    alpha, a, from, k, i64::from(m) * i64::from(k), b, from, x_stride, k.into(),
                    beta, c, to, out_stride, m.into(), size(heads)?, sums, algorithm,
                )
            }
        };
        status.w()?;
        self.finish("of cuBLAS")
    }
}
