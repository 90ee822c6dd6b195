//! `dikast doctor`: what this binary can run on, and whether each kernel works there.

use std::process::ExitCode;

use serde::Serialize;

use super::output;
use crate::error::Result;
use crate::ops::device::{self, DeviceConfig};
use crate::ops::self_check::Check;

#[derive(clap::Args)]
#[command(after_help = "Example:
  dikast doctor --device cuda --dtype bf16")]
pub(super) struct Args {
    /// Check only this: auto, cpu, cuda, cuda:N, cuda:N,M,... or metal [default: every device]
    #[arg(long)]
    device: Option<String>,
    /// The type to check GPUs in: auto, bf16, f16 or f32
    #[arg(long, default_value = "auto")]
    dtype: String,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    features: Vec<&'static str>,
    threads: usize,
    /// What `--device auto` takes, unless it is refused.
    default_device: Option<String>,
    devices: Vec<Device>,
    unavailable: Vec<Unavailable>,
    passed: bool,
}

#[derive(Serialize)]
struct Device {
    device: String,
    name: Option<String>,
    dtype: &'static str,
    backend: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    product_kernel: Option<String>,
    free_memory: Option<u64>,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Unavailable {
    device: String,
    reason: String,
}

fn diagnose(device: &str, dtype: &str) -> Result<Vec<Device>> {
    let one = |device: DeviceConfig| {
        let backend = device.diagnose()?;
        Ok(Device {
            device: device.id.to_string(),
            name: backend.gpu().map(|gpu| gpu.name.clone()),
            dtype: device.dtype_name(),
            backend: backend.name(),
            product_kernel: backend.product_kernel(),
            free_memory: backend.free_memory(),
            checks: backend.checks().to_vec(),
        })
    };
    DeviceConfig::parse(device, dtype)?.into_iter().map(one).collect()
}

impl Device {
    fn text(&self) -> String {
        let Self { device, dtype, backend, .. } = self;
        let name = self.name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
        let memory = self.free_memory.map_or("free memory unknown".into(), |bytes| {
            format!("{:.1} GB free", bytes as f64 / 1e9)
        });
        let line = |Check { operation, path, error, tolerance, fault, .. }: &Check| {
            let verdict = match (fault, error.unwrap_or_default()) {
                (Some(fault), _) => format!("FAILED: {fault}"),
                (None, error) => format!("ok, off by {error:.1e} of {tolerance:.0e} allowed"),
            };
            format!("\n  {operation:<20}{:<7}{verdict}", path.name())
        };
        let checks: String = self.checks.iter().map(line).collect();
        let kernel = self.product_kernel.as_ref().filter(|&kernel| !backend.ends_with(kernel));
        let kernel = kernel.map_or(String::new(), |kernel| format!(" by {kernel}"));
        format!("\n{device}{name}: {dtype}{kernel}, {backend}, {memory}{checks}")
    }
}

impl Report {
    fn new(args: &Args) -> Result<Self> {
        let features = [
            ("cuda", cfg!(feature = "cuda")),
            ("metal", cfg!(feature = "metal")),
            ("hub", cfg!(feature = "hub")),
            ("languages", cfg!(feature = "languages")),
        ];
        let default = DeviceConfig::parse("auto", "auto").ok();
        let mut report = Self {
            version: env!("CARGO_PKG_VERSION"),
            features: features.into_iter().filter_map(|(name, has)| has.then_some(name)).collect(),
            threads: rayon::current_num_threads(),
            default_device: default.map(|chosen| chosen[0].id.to_string()),
            devices: Vec::new(),
            unavailable: Vec::new(),
            passed: true,
        };
        match &args.device {
            Some(device) => report.devices = diagnose(device, &args.dtype)?,
            None => report.survey(&args.dtype)?,
        }
        let mut checks = report.devices.iter().flat_map(|device| &device.checks);
        report.passed &= checks.all(|check| check.fault.is_none());
        Ok(report)
    }

    fn survey(&mut self, dtype: &str) -> Result<()> {
        self.devices =
            diagnose("cpu", if ["bf16", "f16"].contains(&dtype) { "auto" } else { dtype })?;
        let mut present = Vec::new();
        match device::gpus() {
            Ok(gpus) => present.extend((0..gpus.len()).map(|index| format!("cuda:{index}"))),
            Err(reason) => self.unavailable.push(Unavailable { device: "cuda".into(), reason }),
        }
        match device::metal_absence() {
            None => present.push("metal".into()),
            Some(reason) => self.unavailable.push(Unavailable { device: "metal".into(), reason }),
        }
        for device in present {
            match diagnose(&device, dtype) {
                Ok(examined) => self.devices.extend(examined),
                // A GPU that is there but cannot be used is a fault; one that is absent is not.
                Err(cause) => {
                    self.passed = false;
                    self.unavailable.push(Unavailable { device, reason: cause.to_string() });
                }
            }
        }
        Ok(())
    }

    fn text(&self) -> String {
        let features =
            if self.features.is_empty() { "none".into() } else { self.features.join(", ") };
        let default = self.default_device.as_deref().unwrap_or("none that can be used");
        let mut lines = vec![
            format!("dikast {} with {} threads; features: {features}", self.version, self.threads),
            format!("Default device: {default}"),
        ];
        lines.extend(self.devices.iter().map(Device::text));
        lines.push(String::new());
        for Unavailable { device, reason } in &self.unavailable {
            lines.push(format!("No {device}: {reason}"));
        }
        lines.push(if self.passed { "All checks passed." } else { "Some checks FAILED." }.into());
        lines.join("\n")
    }
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let report = Report::new(&args)?;
    if args.json { output::print_json(&report) } else { output::print(&report.text()) }?;
    Ok(if report.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
