//! At start-up, each kernel is compared with the plain form, run in f32 on the CPU.
//!
//! Drivers, GPUs and processors differ in ways that no test of ours has seen. A kernel that is
//! wrong on this machine must cost speed, not correctness.

mod probes;
#[cfg(test)]
mod tests;

use candle_core::DType;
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
}

impl Check {
    /// Stands for all the kernels, when the driver refuses their image.
    pub fn not_loaded(cause: &candle_core::Error) -> Self {
        let fault = Some(describe(cause));
        Self { operation: "all", path: Path::Fused, error: None, tolerance: 0.0, fault }
    }

    /// What went wrong, if anything did.
    pub fn complaint(&self) -> Option<String> {
        let (path, operation, fault) = (self.path.name(), self.operation, self.fault.as_ref()?);
        Some(format!("the {path} form of `{operation}` failed its check ({fault})"))
    }

    /// Whether the last resort gave wrong numbers, which no run would notice, or cannot even
    /// gather, which every model must.
    pub fn rules_out_device(&self) -> bool {
        let wrong = self.error.is_some_and(|error| error > self.tolerance);
        let dead = self.operation == Kernel::Gather.name() && self.fault.is_some();
        self.path == Path::Plain && (wrong || dead)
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
    let tolerance = tolerance(dtype);
    let (error, fault) = match compare() {
        Ok(error) => (
            Some(error),
            (error > tolerance).then(|| format!("it is off by {error:.1e}, above {tolerance:.0e}")),
        ),
        Err(cause) => (None, Some(describe(&cause))),
    };
    Check { operation: kernel.name(), path, error, tolerance, fault }
}

/// Checks every operation, and sets aside each kernel that fails. The plain form that takes its
/// place is then checked in turn.
pub(super) fn check_all(backend: &mut Plain) -> Vec<Check> {
    let together = Kernel::ALL.map(|kernel| check_as_it_stands(backend, kernel));
    if together.iter().all(|check| check.fault.is_none()) {
        return together.into();
    }
    // A probe needs other operations for its inputs, so one fault can fail many. Let the kernels
    // in one at a time, and judge each among those that passed.
    let offered = std::mem::take(&mut backend.in_use);
    let mut checks = Vec::new();
    for kernel in Kernel::ALL {
        backend.in_use.extend(offered.get(&kernel));
        let check = check_as_it_stands(backend, kernel);
        let set_aside = check.fault.is_some() && backend.in_use.remove(&kernel);
        checks.push(check);
        checks.extend(set_aside.then(|| check_as_it_stands(backend, kernel)));
    }
    checks
}

fn check_as_it_stands(backend: &Plain, kernel: Kernel) -> Check {
    let path = if backend.in_use.contains(&kernel) { Path::Fused } else { Path::Plain };
    check(backend, backend.dtype, kernel, path)
}
