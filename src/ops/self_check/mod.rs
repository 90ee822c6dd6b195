//! At start-up, each kernel is compared with the plain form, run in f32 on the CPU.
//!
//! Drivers, GPUs and processors differ in ways that no test of ours has seen. A kernel that is
//! wrong on this machine must cost speed, not correctness.

mod probes;
#[cfg(test)]
mod tests;

use candle_core::{DType, Tensor};
use serde::Serialize;

use super::plain::{Kernel, Plain};
use super::{Ops, Result, describe};

/// Which form of an operation runs.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Path {
    /// Our CPU kernel.
    Tuned,
    /// A GPU's own kernel.
    Fused,
    Plain,
}

impl Path {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tuned => "tuned",
            Self::Fused => "fused",
            Self::Plain => "plain",
        }
    }
}

/// How one form of one operation fared.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Check {
    pub operation: &'static str,
    pub path: Path,
    /// The largest difference from the reference, as a share of the largest value.
    pub error: Option<f32>,
    pub tolerance: f32,
    /// Absent if the check passed.
    pub fault: Option<String>,
    /// The fault took the device with it, so that nothing more can run or be checked.
    #[serde(skip)]
    pub is_fatal: bool,
}

impl Check {
    /// Stands for all the kernels, when the driver refuses their image.
    pub fn not_loaded(cause: &candle_core::Error) -> Self {
        Self::of("all", Path::Fused, 0.0, Err(describe(cause)))
    }

    fn of(
        operation: &'static str,
        path: Path,
        tolerance: f32,
        error: std::result::Result<f32, String>,
    ) -> Self {
        let fault = match &error {
            Ok(error) if *error <= tolerance => None,
            Ok(error) => Some(format!("it is off by {error:.1e}, above {tolerance:.0e}")),
            Err(cause) if cause.contains("UNSUPPORTED_PTX_VERSION") => Some(format!(
                "{cause}: the driver is older than the CUDA toolkit that built this binary"
            )),
            Err(cause) => Some(cause.clone()),
        };
        Self { operation, path, error: error.ok(), tolerance, fault, is_fatal: false }
    }

    /// What went wrong, if anything did.
    pub fn complaint(&self) -> Option<String> {
        let (path, operation, fault) = (self.path.name(), self.operation, self.fault.as_ref()?);
        Some(format!("the {path} form of `{operation}` failed its check ({fault})"))
    }

    /// Whether it crashed, or the last resort gave wrong numbers, which no run would notice, or cannot even
    /// gather, which every model must.
    pub fn rules_out_device(&self) -> bool {
        let wrong = self.error.is_some_and(|error| error > self.tolerance);
        let dead = self.operation == Kernel::Gather.name() && self.fault.is_some();
        self.is_fatal || (self.path == Path::Plain && (wrong || dead))
    }
}

/// Several roundings wide, yet far below what a misplaced element causes.
fn tolerance(dtype: DType) -> f32 {
    match dtype {
        DType::BF16 => 3e-2,
        DType::F16 => 4e-3,
        _ => 1e-4,
    }
}

fn largest_error(found: &[Vec<f32>], expected: &[Vec<f32>]) -> Result<f32> {
    let mut largest = 0f32;
    for (found, expected) in found.iter().zip(expected) {
        if found.len() != expected.len() {
            candle_core::bail!("it gave {} numbers, not {}", found.len(), expected.len());
        }
        if !found.iter().all(|x| x.is_finite()) {
            candle_core::bail!("it gave numbers that are not finite");
        }
        let size = expected.iter().fold(f32::MIN_POSITIVE, |most, x| most.max(x.abs()));
        largest =
            found.iter().zip(expected).fold(largest, |most, (a, b)| most.max((a - b).abs() / size));
    }
    Ok(largest)
}

/// Compares one operation of `ops`, which computes in `dtype`, with the reference.
pub(super) fn check(ops: &impl Ops, dtype: DType, kernel: Kernel, path: Path) -> Check {
    let reference = Plain::reference();
    let in_pieces = path != Path::Tuned;
    let compare = || {
        largest_error(
            &probes::run(ops, kernel, in_pieces)?,
            &probes::run(&reference, kernel, in_pieces)?,
        )
    };
    Check::of(kernel.name(), path, tolerance(dtype), compare().map_err(|cause| describe(&cause)))
}

/// Runs one of Candle's own kernels. Where ours do all that the probes ask, a driver that cannot
/// compile Candle's would otherwise go unnoticed until some model needed one.
pub(super) fn check_candle(backend: &Plain) -> Check {
    let copied = || {
        let from = backend.to_device(&[1.0, 2.0], 2)?;
        let to = Tensor::zeros((2, 2), backend.dtype, &backend.device)?;
        to.slice_set(&from, 0, 1)?;
        largest_error(&[backend.to_host(&to)?], &[vec![0.0, 0.0, 1.0, 2.0]])
    };
    let error = copied().map_err(|cause| describe(&cause));
    Check::of("candle", Path::Plain, tolerance(backend.dtype), error)
}

/// Checks every operation, and sets aside each kernel that fails. The plain form that takes its
/// place is then checked in turn. A crash ends the checks.
pub(super) fn check_all(backend: &mut Plain) -> Vec<Check> {
    let device = backend.device.clone();
    backend.set_blocking(true);
    let checks = check_until(backend, &|| device.synchronize().is_err());
    backend.set_blocking(false);
    checks
}

fn check_until(backend: &mut Plain, is_lost: &dyn Fn() -> bool) -> Vec<Check> {
    let mut checks = Vec::new();
    // Whether the check passed, or `None` if it crashed.
    let run = |backend: &Plain, kernel, checks: &mut Vec<Check>| {
        let check = check_as_it_stands(backend, kernel);
        let (passed, is_fatal) = (check.fault.is_none(), check.fault.is_some() && is_lost());
        checks.push(Check { is_fatal, ..check });
        (!is_fatal).then_some(passed)
    };
    let together = Kernel::ALL
        .into_iter()
        .try_fold(true, |all, kernel| Some(run(backend, kernel, &mut checks)? && all));
    if together != Some(false) {
        return checks;
    }
    // A probe needs other operations for its inputs, so one fault can fail many. Let the kernels
    // in one at a time, and judge each among those that passed.
    checks.clear();
    let offered = std::mem::take(&mut backend.in_use);
    Kernel::ALL.into_iter().try_for_each(|kernel| {
        backend.in_use.extend(offered.get(&kernel));
        if !run(backend, kernel, &mut checks)? && backend.in_use.remove(&kernel) {
            run(backend, kernel, &mut checks)?;
        }
        Some(())
    });
    checks
}

fn check_as_it_stands(backend: &Plain, kernel: Kernel) -> Check {
    let path = if backend.in_use.contains(&kernel) { Path::Fused } else { Path::Plain };
    check(backend, backend.dtype, kernel, path)
}
