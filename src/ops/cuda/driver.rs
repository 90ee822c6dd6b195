//! Loading the kernels, turning tensors into addresses, and launching.
//!
//! A device has one stream, on which memory is also freed. So a tensor may be dropped as soon as
//! the launch that uses it has been queued.
#![expect(unsafe_code, reason = "launches kernels")]

use std::collections::{HashMap, VecDeque};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use candle_core::cuda::cudarc::driver::{
    CudaFunction, DevicePtr as _, DeviceRepr, LaunchConfig, PushKernelArg as _, result,
};
use candle_core::cuda::cudarc::nvrtc::Ptx;
use candle_core::cuda::{CudaStorageSlice, WrapErr as _};
use candle_core::{CudaDevice, DType, Storage, Tensor, bail};

use super::arguments::{Arguments, Draw, Half, In, KERNELS, Out, Segment, SplitRow, Tile};
use crate::ops::Result;
use crate::ops::plain::Plain;

const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));

/// More than the tables that the layers of any one pass read.
const TABLES_KEPT: usize = 8;

/// Our kernels, loaded on one GPU for one 16-bit type.
pub(in crate::ops) struct Cuda {
    pub(super) plain: Plain,
    pub(super) device: CudaDevice,
    functions: HashMap<&'static str, CudaFunction>,
    /// The tables that were last asked for, the latest first.
    tables: Mutex<VecDeque<(Vec<u32>, Tensor)>>,
    /// Whether each launch is waited for.
    pub(super) blocking: AtomicBool,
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

/// An entry of a table that the host makes.
///
/// # Safety
///
/// It must be a `repr(C)` structure of 32-bit numbers, or one such number.
pub(super) unsafe trait Words {}

// SAFETY: a test holds the fields of each structure against the kernels' header.
unsafe impl Words for Tile {}
// SAFETY: likewise.
unsafe impl Words for SplitRow {}
// SAFETY: likewise.
unsafe impl Words for Segment {}
// SAFETY: likewise.
unsafe impl Words for Draw {}
// SAFETY: it is one.
unsafe impl Words for u32 {}

impl<W: Words> Element for W {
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
        let load = |name| {
            Ok((name, module.load_function(&format!("{name}_{}", plain.dtype.as_str())).w()?))
        };
        let functions = KERNELS.concat().into_iter().map(load).collect::<Result<_>>()?;
        Ok(Self {
            plain: plain.clone(),
            device,
            functions,
            tables: Mutex::default(),
            blocking: false.into(),
        })
    }

    /// `entries` on the GPU, for kernels to read. The layers of a pass ask for the same tables, so
    /// only the first of them makes a copy.
    pub(super) fn table<W: Words>(&self, entries: &[W]) -> Result<Tensor> {
        // SAFETY: by the terms of `Words`, these are aligned words with no padding.
        let words: &[u32] = unsafe {
            std::slice::from_raw_parts(entries.as_ptr().cast(), size_of_val(entries) / 4)
        };
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        let known = tables.iter().position(|(known, _)| known == words);
        let table = match known.and_then(|at| tables.remove(at)) {
            Some(table) => table,
            None => (words.to_vec(), Tensor::new(words, &self.plain.device)?),
        };
        tables.truncate(TABLES_KEPT - 1);
        tables.push_front(table);
        Ok(tables[0].1.clone())
    }

    /// Queues a copy between two tensors of one size. It needs no kernel, and so none of Candle's.
    pub(super) fn copy(&self, from: &Tensor, to: &Tensor) -> Result<()> {
        let (dtype, len, stream) = (to.dtype(), to.elem_count(), self.device.cuda_stream());
        let (from, to) = (self.address(from, dtype, len)?, self.address(to, dtype, len)?);
        stream.context().bind_to_thread().w()?;
        let bytes = len * dtype.size_in_bytes();
        // SAFETY: `address` checked that each holds so many bytes on this GPU.
        unsafe { result::memcpy_dtod_async(to, from, bytes, stream.cu_stream()) }.w()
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
        self.finish(name)
    }

    /// If launches are being waited for, waits for that of `name`.
    pub(super) fn finish(&self, name: &str) -> Result<()> {
        if self.blocking.load(Ordering::Relaxed)
            && let Err(cause) = self.device.cuda_stream().synchronize()
        {
            bail!("the kernel {name} crashed: {cause}");
        }
        Ok(())
    }
}
