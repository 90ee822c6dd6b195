//! NVIDIA GPUs: cuBLAS for products, and the kernels of `kernels/` for all else.

mod arguments;
#[cfg(feature = "cuda")]
mod attention;
#[cfg(feature = "cuda")]
mod decode;
#[cfg(feature = "cuda")]
mod delta;
#[cfg(feature = "cuda")]
mod driver;
#[cfg(feature = "cuda")]
mod experts;
#[cfg(feature = "cuda")]
pub(super) mod gpu;
#[cfg(feature = "cuda")]
mod kernels;
#[cfg(feature = "cuda")]
mod logits;
#[cfg(feature = "cuda")]
mod product;
#[cfg(test)]
mod tests;

#[cfg(feature = "cuda")]
pub(super) use driver::Cuda;
