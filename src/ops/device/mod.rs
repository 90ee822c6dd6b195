//! From what the user asked for to the devices and types that a run will use.

mod backend;

use candle_core::DType;

pub(crate) use self::backend::{Backend, WithOps, is_out_of_memory, may_be_out_of_memory};
use super::Weight;
use super::cpu::Arithmetic;
use crate::error::{Error, Result};

/// One processor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum DeviceId {
    Cpu,
    Cuda(usize),
    Metal,
}

impl std::fmt::Display for DeviceId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
            Self::Metal => f.write_str("metal"),
        }
    }
}

/// Where and how one replica of a model runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct DeviceConfig {
    pub id: DeviceId,
    /// Of the activations.
    pub dtype: DType,
    /// Of the projections, on the tuned CPU kernels.
    pub arithmetic: Arithmetic,
    /// Use plain Candle even where there are tuned kernels.
    pub plain: bool,
}

/// An NVIDIA GPU. Compute capabilities are written without the dot: 90 is an H100.
#[derive(Debug, Clone)]
pub(crate) struct Gpu {
    pub name: String,
    pub capability: u32,
    /// The capability that Candle's kernels in this binary were compiled for.
    pub built_for: u32,
}

impl Gpu {
    /// From Hopper on, Candle compiles for one generation alone.
    fn runs_this_build(&self) -> bool {
        match self.built_for {
            ..90 => self.capability >= self.built_for,
            90..=120 => self.capability == self.built_for,
            _ => self.capability >= self.built_for && self.capability / 10 == self.built_for / 10,
        }
    }

    /// Whether it has bf16, and the instructions that our kernels use.
    fn is_ampere_or_later(&self) -> bool {
        self.capability.min(self.built_for) >= 80
    }
}

fn not_built_in(feature: &str, needs: &str) -> String {
    format!(
        "this binary was built without it; on {needs}, run `cargo build --release --features {feature}`"
    )
}

/// The NVIDIA GPUs, or why there are none.
pub(crate) fn gpus() -> Result<Vec<Gpu>, String> {
    #[cfg(feature = "cuda")]
    return super::cuda::gpu::list().map_err(|cause| {
        let cause = super::describe(&cause);
        format!("the driver shows no GPU ({cause}); check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
    });
    #[cfg(not(feature = "cuda"))]
    Err(not_built_in("cuda", "a machine with the CUDA toolkit"))
}

/// A warning, if `auto` takes the CPU although this binary was built for GPUs.
pub(crate) fn fallback_warning(device: &str) -> Option<String> {
    let cause = match device.trim().eq_ignore_ascii_case("auto") {
        true if cfg!(feature = "cuda") => gpus().err(),
        true if cfg!(feature = "metal") => metal_absence(),
        _ => None,
    };
    cause.map(|cause| format!("running on the CPU, because {cause}"))
}

/// Why there is no Apple GPU that can be used, if there is none.
pub(crate) fn metal_absence() -> Option<String> {
    // Candle panics on a system without residency sets, and where there is no device, as in some
    // virtual machines.
    #[cfg(feature = "metal")]
    return if objc2::available!(macos = 15.0, ..) {
        let is_absent = candle_metal_kernels::metal::Device::all().is_empty();
        is_absent.then(|| "this Mac shows no GPU; use --device cpu".into())
    } else {
        Some("Metal needs macOS 15 or later; update this Mac, or use --device cpu".into())
    };
    #[cfg(not(feature = "metal"))]
    Some(not_built_in("metal", "a Mac with Apple silicon"))
}

/// The bytes that the user says each device has free, in place of what it reports.
pub(crate) fn stated_free_memory() -> Result<Option<u64>> {
    let stated = std::env::var("DIKAST_FREE_GB").ok().filter(|text| !text.is_empty());
    let parse = |text: String| match text.parse::<f64>() {
        Ok(gigabytes) if (0.0..1e6).contains(&gigabytes) => Ok((gigabytes * 1e9) as u64),
        _ => Err(Error::Usage(format!("DIKAST_FREE_GB is `{text}`; use a number, such as 100"))),
    };
    stated.map(parse).transpose()
}

impl DeviceId {
    /// Refuses a device that cannot be used. Gives the NVIDIA GPU, if it is one.
    fn find(self, gpus: &dyn Fn() -> Result<Vec<Gpu>, String>) -> Result<Option<Gpu>> {
        let refuse = |cause| Error::Usage(format!("device {self} cannot be used: {cause}"));
        match self {
            Self::Cpu => Ok(None),
            Self::Metal => metal_absence().map_or(Ok(None), |cause| Err(refuse(cause))),
            Self::Cuda(index) => {
                let gpus = gpus().map_err(refuse)?;
                match gpus.get(index) {
                    Some(gpu) if gpu.runs_this_build() => Ok(Some(gpu.clone())),
                    Some(Gpu { name, capability, built_for }) => Err(refuse(format!(
                        "this binary was built for compute capability {built_for}, and the {name} has {capability}; \
                        run `CUDA_COMPUTE_CAP={capability} cargo build --release --features cuda`"
                    ))),
                    None => Err(refuse(format!(
                        "the driver shows {} GPU(s), numbered from 0; check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
                        gpus.len()
                    ))),
                }
            }
        }
    }
}

fn device_ids(device: &str, gpus: &dyn Fn() -> Result<Vec<Gpu>, String>) -> Result<Vec<DeviceId>> {
    let unknown = || {
        Error::Usage(format!(
            "unknown device `{device}`; use auto, cpu, cuda, cuda:N, cuda:N,M,... or metal"
        ))
    };
    match device.trim().to_lowercase().as_str() {
        "auto" if gpus().is_ok_and(|gpus| !gpus.is_empty()) => Ok(vec![DeviceId::Cuda(0)]),
        "auto" if metal_absence().is_none() => Ok(vec![DeviceId::Metal]),
        "auto" | "cpu" => Ok(vec![DeviceId::Cpu]),
        "metal" => Ok(vec![DeviceId::Metal]),
        "cuda" => Ok(vec![DeviceId::Cuda(0)]),
        other => {
            let mut device_ids = Vec::new();
            for item in other.strip_prefix("cuda:").ok_or_else(unknown)?.split(',') {
                let index =
                    item.trim().trim_start_matches("cuda:").parse().map_err(|_| unknown())?;
                if device_ids.contains(&DeviceId::Cuda(index)) {
                    return Err(Error::Usage(format!("device `{device}` names GPU {index} twice")));
                }
                device_ids.push(DeviceId::Cuda(index));
            }
            Ok(device_ids)
        }
    }
}

impl DeviceConfig {
    /// One for each device named. `dtype` is `auto`, `f32`, `bf16`, `f16` or `int8`.
    pub fn parse(device: &str, dtype: &str) -> Result<Vec<Self>> {
        let plain = match std::env::var("DIKAST_KERNELS").as_deref() {
            Ok("plain") => true,
            Ok("tuned" | "") | Err(_) => false,
            Ok(other) => {
                return Err(Error::Usage(format!(
                    "DIKAST_KERNELS is `{other}`; use tuned or plain"
                )));
            }
        };
        Self::among(&gpus, device, dtype, plain)
    }

    fn among(
        gpus: &dyn Fn() -> Result<Vec<Gpu>, String>,
        device: &str,
        dtype: &str,
        plain: bool,
    ) -> Result<Vec<Self>> {
        let config = |id: DeviceId| {
            let older = id.find(gpus)?.filter(|gpu| !gpu.is_ampere_or_later());
            let arithmetic = match (dtype, id) {
                ("bf16", DeviceId::Cpu) => Arithmetic::Bf16,
                ("int8", DeviceId::Cpu) => Arithmetic::Int8,
                _ => Arithmetic::F32,
            };
            let dtype = match (dtype, id, older) {
                _ if plain && arithmetic != Arithmetic::F32 => {
                    return Err(Error::Usage(format!(
                        "the CPU's plain kernels compute in f32, not {dtype}; leave out --dtype, or unset DIKAST_KERNELS"
                    )));
                }
                ("f32", _, _) | ("auto" | "bf16" | "int8", DeviceId::Cpu, _) => DType::F32,
                ("f16", DeviceId::Cpu, _) => {
                    return Err(Error::Usage("the CPU computes in f32, bf16 or int8, not f16; 16-bit weights stay 16-bit in memory without --dtype".into()));
                }
                ("int8", _, _) => {
                    return Err(Error::Usage(format!(
                        "int8 is for the CPU, not {id}; add --device cpu, or save a GPU's memory with a quantised checkpoint"
                    )));
                }
                ("bf16" | "auto", _, None) => DType::BF16,
                ("bf16", _, Some(Gpu { name, capability, built_for })) => {
                    return Err(Error::Usage(format!(
                        "bf16 needs compute capability 80, but the {name} has {capability} and this binary was built for \
                        {built_for}; use --dtype f16 or f32"
                    )));
                }
                ("f16" | "auto", _, _) => DType::F16,
                _ => {
                    return Err(Error::Usage(format!(
                        "unknown dtype `{dtype}`; use auto, f32, bf16, f16 or int8"
                    )));
                }
            };
            Ok(Self { id, dtype, arithmetic, plain })
        };
        device_ids(device, gpus)?.into_iter().map(config).collect()
    }

    /// Bytes that one of a weight's [bands](Weight::bands) takes once it is loaded.
    pub fn weight_size(self, band: &Weight, is_projection: bool) -> usize {
        match self.id == DeviceId::Cpu && !self.plain {
            true if is_projection => self.arithmetic.size(band),
            false if band.packing().is_none() => {
                band.shape().iter().product::<usize>() * self.dtype.size_in_bytes()
            }
            _ => Arithmetic::F32.size(band),
        }
    }

    /// As `--dtype` names it.
    pub fn dtype_name(self) -> &'static str {
        if self.arithmetic == Arithmetic::F32 {
            self.dtype.as_str()
        } else {
            self.arithmetic.name()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a binary built for `built_for` makes of the request, on a machine with these GPUs.
    fn choose(built_for: u32, capabilities: &[u32], device: &str, dtype: &str) -> String {
        let gpu = |&capability| Gpu { name: "GPU".into(), capability, built_for };
        let show = |one: &DeviceConfig| format!("{} {}", one.id, one.dtype_name());
        let present = || Ok(capabilities.iter().map(gpu).collect());
        match DeviceConfig::among(&present, device, dtype, false) {
            Ok(chosen) => Vec::from_iter(chosen.iter().map(show)).join(", "),
            Err(Error::Usage(cause)) => cause,
            Err(other) => panic!("{other}"),
        }
    }

    #[test]
    fn the_default_type_follows_the_gpu() {
        assert_eq!(choose(90, &[90, 90], "auto", "auto"), "cuda:0 bf16");
        for capability in [80, 86, 89, 90, 100, 120] {
            assert_eq!(choose(80, &[capability], "cuda", "auto"), "cuda:0 bf16");
        }
        assert_eq!(choose(75, &[75], "auto", "auto"), "cuda:0 f16");
        assert_eq!(choose(75, &[80], "auto", "auto"), "cuda:0 f16");
        assert_eq!(choose(90, &[90], "cuda", "f32"), "cuda:0 f32");
        assert_eq!(choose(90, &[90], "cpu", "auto"), "cpu f32");
        assert_eq!(choose(90, &[90], "cpu", "int8"), "cpu int8");
        assert_eq!(choose(90, &[90], "cpu", "bf16"), "cpu bf16");
    }

    #[test]
    fn lists_of_gpus_are_read_as_people_write_them() {
        for device in ["cuda:2,0", "CUDA:2, 0", "cuda:2,cuda:0"] {
            assert_eq!(choose(90, &[90; 3], device, "auto"), "cuda:2 bf16, cuda:0 bf16");
        }
    }

    #[test]
    fn a_refusal_says_what_to_do() {
        let cases = [
            (choose(90, &[90], "cuda:1", "auto"), "shows 1 GPU(s)"),
            (choose(90, &[80], "auto", "auto"), "CUDA_COMPUTE_CAP=80"),
            (choose(90, &[100], "cuda", "auto"), "CUDA_COMPUTE_CAP=100"),
            (choose(75, &[75], "cuda", "bf16"), "--dtype f16"),
            (choose(90, &[90, 90], "cuda:1,1", "auto"), "twice"),
            (choose(90, &[90], "cuda:", "auto"), "unknown device"),
            (choose(90, &[90], "gpu", "auto"), "unknown device"),
            (choose(90, &[90], "cuda", "int8"), "--device cpu"),
            (choose(90, &[90], "cpu", "f16"), "f32, bf16 or int8"),
            (choose(90, &[90], "cuda", "int4"), "unknown dtype"),
        ];
        for (message, hint) in cases {
            assert!(message.contains(hint), "{message}");
        }
    }
}
