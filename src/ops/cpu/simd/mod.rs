//! The instruction set, chosen at run time, and the one micro-kernel that every product uses.
//!
//! All of the CPU backend's `unsafe` code is in this module.
#![allow(unsafe_code)]

mod product;
mod vector;

pub(super) use self::product::{DEPTH, Product, Start};
pub(super) use self::vector::PanelRow;

/// Columns in a panel, and numbers in a [`Line`].
pub(super) const LANES: usize = 16;

/// One cache line of numbers: a row of a packed panel.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Line(pub [f32; LANES]);

pub(super) fn flat(lines: &[Line]) -> &[f32] {
    // SAFETY: a `Line` is exactly `LANES` initialised f32s, with no padding.
    unsafe { std::slice::from_raw_parts(lines.as_ptr().cast(), lines.len() * LANES) }
}

pub(super) fn flat_mut(lines: &mut [Line]) -> &mut [f32] {
    // SAFETY: as in `flat`, and the borrow is exclusive.
    unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), lines.len() * LANES) }
}

/// An instruction set that this processor has. Only [`Isa::available`] makes one, which is what
/// makes the methods safe.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Isa(Kind);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

impl Isa {
    /// Every set that this processor can run, the fastest first.
    pub fn available() -> Vec<Self> {
        let mut kinds = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            kinds.extend(is_x86_feature_detected!("avx512f").then_some(Kind::Avx512));
            kinds.push(Kind::Avx2);
        }
        #[cfg(target_arch = "aarch64")]
        kinds.extend(std::arch::is_aarch64_feature_detected!("neon").then_some(Kind::Neon));
        kinds.into_iter().chain([Kind::Portable]).map(Self).collect()
    }

    pub fn name(self) -> String {
        format!("{:?}", self.0).to_lowercase()
    }

    /// Runs `work` compiled for this set. Pass an `#[inline(always)]` closure that calls only
    /// such functions, so that its loops are vectorised with the set's instructions.
    #[inline(always)]
    pub(super) fn vectorised<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` saw the features.
            Kind::Avx512 => unsafe { with_avx512(work) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` saw the features.
            Kind::Avx2 => unsafe { with_avx2(work) },
            _ => work(),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx2,fma,f16c")]
fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}
