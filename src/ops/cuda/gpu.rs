//! Finding and opening GPUs, and their memory.
#![expect(unsafe_code, reason = "calls to the driver")]

use candle_core::cuda::WrapErr as _;
use candle_core::cuda::cudarc::cublas::sys::{cublasMath_t, cublasSetMathMode};
use candle_core::cuda::cudarc::driver::sys::{
    CUdevice_attribute, CUmemPool_attribute, CUmemoryPool,
};
use candle_core::cuda::cudarc::driver::{CudaContext, result};
use candle_core::{CudaDevice, Device};

use crate::ops::Result;
use crate::ops::device::Gpu;

/// The GPUs that the driver shows. No context is made, so this is quick and takes no memory.
pub(in crate::ops) fn list() -> Result<Vec<Gpu>> {
    let built_for = env!("DIKAST_COMPUTE_CAPABILITY").parse()?;
    let gpu = |index| {
        let device = result::device::get(index)?;
        // SAFETY: `device` came from `get`.
        let attribute = |name| unsafe { result::device::get_attribute(device, name) };
        let major = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Gpu {
            name: result::device::get_name(device)?,
            capability: (major * 10 + minor) as u32,
            built_for,
        })
    };
    (0..CudaContext::device_count().w()?)
        .map(gpu)
        .collect::<std::result::Result<_, result::DriverError>>()
        .w()
}

/// The pool that tensors come from, on GPUs that have one.
fn pool(context: &CudaContext) -> Result<Option<CUmemoryPool>> {
    // SAFETY: the device is that of a live context.
    let pool = || unsafe { result::device::get_mem_pool(context.cu_device()) }.w();
    context.has_async_alloc().then(pool).transpose()
}

pub(in crate::ops) fn open(index: usize) -> Result<Device> {
    // Candle's default stream differs from thread to thread; this one is the same for all.
    let device = CudaDevice::new_with_stream(index)?;
    // SAFETY: all work on this device's tensors goes to that one stream, which orders it.
    unsafe { device.disable_event_tracking() };
    // Left to itself, cuBLAS may add the parts of a split product in 16 bits.
    let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    // SAFETY: the handle lives as long as the device, and nothing else is using it yet.
    unsafe { cublasSetMathMode(*device.cublas_handle().handle(), mode) }.result().w()?;
    if let Some(pool) = pool(device.cuda_stream().context())? {
        // By default the pool gives its memory back whenever results are read, and each batch
        // would pay to map it again.
        let mut keep = u64::MAX;
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: this attribute is a u64.
        unsafe { result::mem_pool::set_attribute(pool, threshold, (&raw mut keep).cast()) }.w()?;
    }
    Ok(Device::Cuda(device))
}

/// What the driver has left, and what the pool holds idle.
pub(in crate::ops) fn free_memory(device: &CudaDevice) -> Result<u64> {
    let stream = device.cuda_stream();
    stream.synchronize().w()?;
    let free = stream.context().mem_get_info().w()?.0 as u64;
    let Some(pool) = pool(stream.context())? else { return Ok(free) };
    let bytes = |attribute| {
        let mut bytes = 0u64;
        // SAFETY: both attributes below are u64s.
        unsafe { result::mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast()) }
            .w()
            .map(|()| bytes)
    };
    let reserved = bytes(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
    Ok(free
        + reserved.saturating_sub(bytes(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?))
}
