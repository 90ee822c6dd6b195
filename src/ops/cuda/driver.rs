//! Loading the kernels, turning tensors into addresses, and launching.
//!
//! A device has one stream, on which memory is also freed. So a tensor may be dropped as soon as
//! the launch that uses it has been queued.
#![expect(unsafe_code, reason = "launches kernels")]

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Mutex;

use candle_core::cuda::cudarc::driver::{
    CudaFunction, DevicePtr as _, DeviceRepr, LaunchConfig, PushKernelArg as _,
};
use candle_core::cuda::cudarc::nvrtc::Ptx;
use candle_core::cuda::{CudaStorageSlice, WrapErr as _};
use candle_core::{CudaDevice, DType, Storage, Tensor, TensorId, bail};

use super::arguments::{
    Activate, AddNorm, Arguments, Attend, CombineRows, DecodeRows, ExpertProduct, GatedDelta,
    GatherRows, Half, In, Out, ReadLogits, RouteRows, Segment, SortRoutes, SplitHeads, SumRoutes,
    Tile,
};
use crate::ops::Result;
use crate::ops::plain::Plain;

const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));

/// Our kernels, loaded on one GPU for one 16-bit type.
pub(in crate::ops) struct Cuda {
    pub(super) plain: Plain,
    pub(super) device: CudaDevice,
    functions: HashMap<&'static str, CudaFunction>,
    /// The tiles last made, by their spans and group size. Every layer of a batch needs the same.
    pub(super) tiles: Mutex<Option<((TensorId, usize), Tensor)>>,
}

/// What a kernel can point at, and the type of the tensor that holds it.
pub(super) trait Element {
    /// `None` for the backend's own.
    const DTYPE: Option<DType>;
}

impl Element for Half {
    const DTYPE: Option<DType> = None;
}

impl Element for f32 {
    const DTYPE: Option<DType> = Some(DType::F32);
}

impl Element for u8 {
    const DTYPE: Option<DType> = Some(DType::U8);
}

impl Element for u32 {
    const DTYPE: Option<DType> = Some(DType::U32);
}

impl Element for Tile {
    const DTYPE: Option<DType> = Some(DType::U32);
}

impl Element for Segment {
    const DTYPE: Option<DType> = Some(DType::U32);
}

#[repr(transparent)]
struct ByValue<A>(A);

// SAFETY: every `Arguments` is a `repr(C)` structure of addresses and numbers.
unsafe impl<A: Arguments> DeviceRepr for ByValue<A> {}

/// A size as the kernels take it.
pub(super) fn count(size: usize) -> Result<u32> {
    match i32::try_from(size) {
        Ok(size) => Ok(size as u32),
        // In these words, because a smaller batch is the cure.
        Err(_) => bail!("out of memory: {size} is more than a kernel can count"),
    }
}

impl Cuda {
    pub fn load(plain: &Plain) -> Result<Self> {
        let device = plain.device.as_cuda_device()?.clone();
        let module =
            device.cuda_stream().context().load_module(Ptx::from_binary(IMAGE.to_vec())).w()?;
        let names = [
            GatherRows::KERNELS,
            CombineRows::KERNELS,
            Activate::KERNELS,
            AddNorm::KERNELS,
            SplitHeads::KERNELS,
            Attend::KERNELS,
            ReadLogits::KERNELS,
            GatedDelta::KERNELS,
            RouteRows::KERNELS,
            SortRoutes::KERNELS,
            ExpertProduct::KERNELS,
            SumRoutes::KERNELS,
            DecodeRows::KERNELS,
        ];
        let load = |name| {
            Ok((name, module.load_function(&format!("{name}_{}", plain.dtype.as_str())).w()?))
        };
        let functions = names.concat().into_iter().map(load).collect::<Result<_>>()?;
        Ok(Self { plain: plain.clone(), device, functions, tiles: Mutex::default() })
    }

    /// Uninitialised memory, for a kernel to fill.
    pub(super) fn blank(&self, rows: usize, width: usize, dtype: DType) -> Result<Tensor> {
        // SAFETY: any bits are a valid number, and the host reads them only through a copy.
        unsafe { Tensor::empty((rows, width), dtype, &self.plain.device) }
    }

    /// Where `tensor` starts, provided that it is `len` dense elements of `dtype` on this GPU.
    pub(super) fn address(&self, tensor: &Tensor, dtype: DType, len: usize) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let fits = tensor.dtype() == dtype && tensor.elem_count() == len && layout.is_contiguous();
        let stream = self.device.cuda_stream();
        let base = match &*storage {
            Storage::Cuda(storage) if fits && storage.device.id() == self.device.id() => {
                match &storage.slice {
                    CudaStorageSlice::BF16(slice) => slice.device_ptr(&stream).0,
                    CudaStorageSlice::F16(slice) => slice.device_ptr(&stream).0,
                    CudaStorageSlice::F32(slice) => slice.device_ptr(&stream).0,
                    CudaStorageSlice::U8(slice) => slice.device_ptr(&stream).0,
                    CudaStorageSlice::U32(slice) => slice.device_ptr(&stream).0,
                    _ => bail!("no kernel takes {dtype:?}"),
                }
            }
            _ => {
                bail!("a kernel needs {len} dense numbers of {dtype:?} on its GPU, not {tensor:?}")
            }
        };
        let address = base + (layout.start_offset() * dtype.size_in_bytes()) as u64;
        if !address.is_multiple_of(16) {
            bail!("a kernel needs a tensor that starts on 16 bytes");
        }
        Ok(address)
    }

    /// An argument of exactly `len` elements, or null for `None`.
    pub(super) fn input<'a, E: Element>(
        &self,
        tensor: impl Into<Option<&'a Tensor>>,
        len: usize,
    ) -> Result<In<'a, E>> {
        let dtype = E::DTYPE.unwrap_or(self.plain.dtype);
        Ok(In(tensor.into().map_or(Ok(0), |tensor| self.address(tensor, dtype, len))?, PhantomData))
    }

    pub(super) fn output<'a, E: Element>(
        &self,
        tensor: impl Into<Option<&'a Tensor>>,
        len: usize,
    ) -> Result<Out<'a, E>> {
        Ok(Out(self.input::<E>(tensor, len)?.0, PhantomData))
    }

    /// Queues the kernel `name` on a grid of `blocks`.
    ///
    /// # Safety
    ///
    /// The sizes and indices in `arguments` must keep the kernel within the tensors that it is
    /// given, as `kernels/arguments.cuh` lays them out. Nothing else may be using its outputs.
    pub(super) unsafe fn launch<A: Arguments>(
        &self,
        name: &str,
        arguments: A,
        blocks: [usize; 2],
        threads: u32,
    ) -> Result<()> {
        let Some(function) = self.functions.get(name).filter(|_| A::KERNELS.contains(&name)) else {
            bail!("no kernel {name} takes {}", std::any::type_name::<A>());
        };
        let grid_dim = (count(blocks[0])?, count(blocks[1])?, 1);
        let config = LaunchConfig { grid_dim, block_dim: (threads, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: `A` is this kernel's one parameter, and the caller answers for its contents.
        unsafe {
            self.device
                .cuda_stream()
                .launch_builder(function)
                .arg(&ByValue(arguments))
                .launch(config)
        }
        .w()?;
        Ok(())
    }
}
