use candle_core::{Device, Tensor};

use super::*;
use crate::ops::cpu::{Cpu, Isa};
use crate::ops::plain::{AttentionInputs, Kernels, Norm};
use crate::ops::{Activation, NormKind};

/// Kernels that are the plain forms, but for one with a fault of the kind that real ones have.
struct Planted(Kernel);

impl Kernels for Planted {
    fn offered(&self) -> &[Kernel] {
        &Kernel::ALL
    }

    fn gather(&self, _: &Tensor, _: &[u32], _: f32) -> Result<Option<Tensor>> {
        if self.0 == Kernel::Gather { candle_core::bail!("the launch failed") } else { Ok(None) }
    }

    fn add_norm(
        &self,
        x: &Tensor,
        _: Option<&Tensor>,
        norm: &Norm,
    ) -> Result<Option<(Tensor, Tensor)>> {
        let (weight, bias) = (norm.weight.clone(), norm.bias.clone());
        let uncentred = Norm { kind: NormKind::Rms, weight, bias, ..*norm };
        let both = || Ok((x.clone(), Plain::reference().norm(x, &uncentred)?));
        (self.0 == Kernel::Norm).then(both).transpose()
    }

    fn activate(&self, x: &Tensor, _: Activation, gated: bool) -> Result<Option<Tensor>> {
        (self.0 == Kernel::Activation && !gated).then(|| x * f64::NAN).transpose()
    }

    fn attend(&self, inputs: AttentionInputs<'_>) -> Result<Option<Tensor>> {
        let mut one_too_far = *inputs.attention;
        one_too_far.sliding_window = one_too_far.sliding_window.map(|window| window + 1);
        let inputs = AttentionInputs { attention: &one_too_far, ..inputs };
        (self.0 == Kernel::Attention).then(|| inputs.attend()).transpose()
    }
}

fn failures(checks: &[Check]) -> Vec<(&str, &str)> {
    checks
        .iter()
        .filter(|check| check.fault.is_some())
        .map(|check| (check.operation, check.path.name()))
        .collect()
}

#[test]
fn a_faulty_kernel_alone_is_set_aside_and_the_plain_form_takes_over() {
    for faulty in [Kernel::Gather, Kernel::Norm, Kernel::Activation, Kernel::Attention] {
        let mut backend = Plain::reference().with_kernels(Box::new(Planted(faulty)));
        let checks = check_all(&mut backend);
        assert_eq!(failures(&checks), [(faulty.name(), "fused")]);
        assert!(
            Kernel::ALL
                .iter()
                .all(|&kernel| backend.in_use.contains(&kernel) == (kernel != faulty))
        );
        assert_eq!(check(&backend, DType::F32, faulty, Path::Plain).error, Some(0.0));
        assert!(!checks.iter().any(Check::rules_out_device));
        // The fault would show even through the rounding that bf16 is allowed.
        let failed = checks.iter().find(|check| check.fault.is_some()).unwrap();
        assert!(
            failed.error.is_none_or(|error| error > 2.0 * tolerance(DType::BF16)),
            "{failed:?}"
        );
    }
}

#[test]
fn a_crash_is_the_last_check_and_rules_out_the_device() {
    let mut backend = Plain::reference().with_kernels(Box::new(Planted(Kernel::Activation)));
    let checks = check_until(&mut backend, &|| true);
    assert_eq!(failures(&checks), [("activation", "fused")]);
    assert!(checks.last().unwrap().rules_out_device());
}

#[test]
fn a_device_is_ruled_out_only_if_its_plain_form_is_wrong_or_dead() {
    for (faulty, ruled_out) in
        [(Kernel::Gather, true), (Kernel::Norm, true), (Kernel::Activation, false)]
    {
        let backend = Plain::reference().with_kernels(Box::new(Planted(faulty)));
        let check = check(&backend, DType::F32, faulty, Path::Plain);
        assert!(check.fault.is_some() && check.rules_out_device() == ruled_out, "{check:?}");
    }
}

#[test]
fn sound_16_bit_arithmetic_passes_with_room_to_spare() {
    for check in check_all(&mut Plain::new(Device::Cpu, DType::F16)) {
        assert!(check.error.is_some_and(|error| error < check.tolerance / 2.0), "{check:?}");
    }
}

#[test]
fn the_tuned_cpu_kernels_pass() {
    for isa in Isa::available() {
        let checks = Kernel::ALL.map(|kernel| {
            check(&Cpu::with(isa, Default::default()), DType::F32, kernel, Path::Tuned)
        });
        assert_eq!(failures(&checks), [], "{isa:?}: {checks:?}");
    }
}
