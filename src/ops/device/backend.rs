//! Opening a device, and choosing its kernels by their checks.

use std::sync::{Mutex, PoisonError};

use candle_core::{DType, Device};

use super::{DeviceConfig, DeviceId, Gpu, gpus};
use crate::error::{Error, Result};
use crate::ops::cpu::{Arithmetic, Cpu};
use crate::ops::plain::{Kernel, Kernels, Plain};
use crate::ops::self_check::{self, Check, Path};
use crate::ops::{Backward, autoreleasing, describe};

/// An open device, with the kernels that passed their checks on it.
#[derive(Clone)]
pub(crate) struct Backend {
    id: DeviceId,
    gpu: Option<Gpu>,
    arithmetic: Arithmetic,
    /// Absent for the tuned CPU kernels.
    plain: Option<Plain>,
    checks: Vec<Check>,
}

/// Work that is written once for every backend.
pub(crate) trait WithOps {
    type Output;
    fn call<O: Backward + 'static>(self, ops: O) -> Self::Output;
}

/// Each device is opened once a process. That spares every later model the start-up, and means
/// that all of them run on the kernels that the cache key names.
static OPENED: Mutex<Vec<(DeviceConfig, Backend)>> = Mutex::new(Vec::new());

impl DeviceId {
    fn open(self) -> candle_core::Result<Device> {
        match self {
            Self::Cpu => Ok(Device::Cpu),
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => crate::ops::cuda::gpu::open(index),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda(index) => Device::new_cuda(index),
            Self::Metal => Device::new_metal(0),
        }
    }
}

fn kernels(plain: &Plain) -> candle_core::Result<Option<Box<dyn Kernels>>> {
    match plain.device {
        #[cfg(feature = "cuda")]
        Device::Cuda(_) if plain.dtype != DType::F32 => {
            Ok(Some(Box::new(crate::ops::cuda::Cuda::load(plain)?)))
        }
        #[cfg(feature = "metal")]
        Device::Metal(_) => Ok(Some(Box::new(crate::ops::metal::Metal(candle_nn::ops::sdpa)))),
        _ => Ok(None),
    }
}

impl DeviceConfig {
    /// The backend, unless not even its plain operations can be trusted.
    pub fn open(self) -> Result<Backend> {
        let backend = self.diagnose()?;
        // The plain operations cannot stand in for a narrow arithmetic.
        let lost_arithmetic = self.arithmetic != Arithmetic::F32 && backend.plain.is_some();
        if !lost_arithmetic && !backend.checks.iter().any(Check::rules_out_device) {
            return Ok(backend);
        }
        let crash = backend.checks.iter().filter(|check| check.is_fatal);
        let first = crash.chain(&backend.checks).find_map(Check::complaint).unwrap_or_default();
        Err(Error::Run(format!(
            "device {} cannot be used: {first}; see `dikast doctor`, and try DIKAST_KERNELS=plain \
            or another --dtype",
            self.id
        )))
    }

    /// The backend, however its checks went.
    pub fn diagnose(self) -> Result<Backend> {
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, backend)) = opened.iter().find(|(device, _)| *device == self) {
            return Ok(backend.clone());
        }
        let backend = self.open_and_check()?;
        opened.push((self, backend.clone()));
        Ok(backend)
    }

    fn open_and_check(self) -> Result<Backend> {
        let Self { id, dtype, arithmetic, .. } = self;
        let gpu = id.find(&gpus)?;
        let device = id.open().map_err(|cause| {
            Error::Usage(format!("device {id} cannot be opened: {}", describe(&cause)))
        })?;
        let mut plain = Plain::new(device, dtype);
        if id == DeviceId::Cpu {
            let tuned = Kernel::ALL.iter().filter(|_| !self.plain);
            let mut checks: Vec<_> = tuned
                .map(|&kernel| self_check::check(&Cpu::default(), dtype, kernel, Path::Tuned))
                .collect();
            if arithmetic != Arithmetic::F32 {
                // The experts' probe is the one that loads projections.
                let check = self_check::check(
                    &Cpu::new(arithmetic),
                    DType::BF16,
                    Kernel::Experts,
                    Path::Tuned,
                );
                checks.push(Check { operation: arithmetic.name(), ..check });
            }
            // The tuned kernels have layouts of their own, and so stand or fall together.
            let falls_back = self.plain || checks.iter().any(|check| check.fault.is_some());
            return Ok(Backend { id, gpu, arithmetic, plain: falls_back.then_some(plain), checks });
        }

        let mut checks = Vec::new();
        if !self.plain && gpu.as_ref().is_none_or(Gpu::is_ampere_or_later) {
            match kernels(&plain) {
                Ok(Some(kernels)) => plain = plain.with_kernels(kernels),
                Ok(None) => {}
                Err(cause) => checks.push(Check::not_loaded(&cause)),
            }
        }
        checks.extend(self_check::check_all(&mut plain));
        if plain.in_use.len() == Kernel::ALL.len() && !checks.iter().any(|check| check.is_fatal) {
            checks.push(self_check::check_candle(&plain));
        }
        Ok(Backend { id, gpu, arithmetic, plain: Some(plain), checks })
    }
}

impl Backend {
    /// Names the kernels in use. It is part of the cache key, so whatever can change a result's
    /// bits must change the name.
    pub fn name(&self) -> String {
        let Some(plain) = &self.plain else {
            return format!("cpu-{}", Cpu::default().isa().name());
        };
        let generation = self.gpu.as_ref().map(|gpu| format!("cuda-sm{}", gpu.capability));
        let device = generation.unwrap_or(self.id.to_string());
        if plain.in_use.is_empty() {
            return format!("{device}-plain");
        }
        let set_aside =
            self.checks.iter().filter(|check| check.path == Path::Fused && check.fault.is_some());
        set_aside.fold(format!("{device}-fused"), |name, check| {
            format!("{name}-without-{}", check.operation)
        })
    }

    /// The instructions that multiply a layer's projections, on the tuned CPU kernels.
    pub fn product_kernel(&self) -> Option<String> {
        self.plain.is_none().then(|| Cpu::new(self.arithmetic).product_kernel())
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()
    }

    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// What the user should hear about this backend, such as a kernel that failed its check.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |check: &Check| {
            let outcome = match check.path {
                Path::Plain => "models that need it will fail",
                Path::Tuned | Path::Fused => "the slower plain form is used",
            };
            Some(format!("on {}, {}; {outcome}", self.id, check.complaint()?))
        };
        self.checks.iter().filter_map(warning).collect()
    }

    /// Bytes that can still be allocated, where the system tells.
    pub fn free_memory(&self) -> Option<u64> {
        match self.plain.as_ref().map(|plain| &plain.device) {
            #[cfg(feature = "cuda")]
            Some(Device::Cuda(device)) => crate::ops::cuda::gpu::free_memory(device).ok(),
            // Memory is shared with the host, but the system lets the GPU have only part of it.
            #[cfg(feature = "metal")]
            Some(Device::Metal(device)) => {
                let device = device.device();
                let allowed = device.recommended_max_working_set_size();
                Some(allowed.saturating_sub(device.current_allocated_size()) as u64)
            }
            _ => free_host_memory(),
        }
    }

    pub fn run<W: WithOps>(self, work: W) -> W::Output {
        match self.plain {
            Some(plain) => autoreleasing(|| work.call(plain)),
            None => work.call(Cpu::new(self.arithmetic)),
        }
    }
}

fn free_host_memory() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    // A container's page cache can be reclaimed, so only its resident memory counts as taken.
    let allowed = system
        .cgroup_limits()
        .map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    Some(system.available_memory().min(allowed)).filter(|&bytes| bytes > 0)
}

/// Whether a smaller batch might succeed where this one failed. Candle hands on its libraries'
/// errors as boxes or as text, so their words are all there is to go by.
pub(crate) fn is_out_of_memory(error: &candle_core::Error) -> bool {
    let text = describe(error).to_lowercase().replace([' ', '_'], "");
    ["outofmemory", "allocfailed", "failedtocreatemetalresource:buffer"]
        .iter()
        .any(|sign| text.contains(sign))
}

/// The same, or how cuBLAS has been seen to fail on a full card. That has other causes too.
pub(crate) fn may_be_out_of_memory(error: &candle_core::Error) -> bool {
    is_out_of_memory(error) || describe(error).contains("CUBLAS_STATUS_EXECUTION_FAILED")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_librarys_words_for_running_out_are_known() {
        let said = |text: &'static str| is_out_of_memory(&candle_core::Error::msg(text));
        assert!(said("DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")"));
        assert!(said("CublasError(CUBLAS_STATUS_ALLOC_FAILED)"));
        assert!(said("Metal error Failed to create metal resource: Buffer"));
        assert!(said(
            "Command buffer had following error: Insufficient Memory (kIOGPUCommandBufferCallbackErrorOutOfMemory)"
        ));
        assert!(!said(
            "DriverError(CUDA_ERROR_ILLEGAL_ADDRESS, \"an illegal memory access was encountered\")"
        ));
    }
}
