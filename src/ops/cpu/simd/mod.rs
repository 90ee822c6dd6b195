//! The instruction set, chosen at run time, and the micro-kernels that every product uses.
//!
//! All of the CPU backend's `unsafe` code is in this module.
#![allow(unsafe_code)]

mod int8;
mod lanes;
mod product;
mod rounding;
mod vector;

pub(super) use self::int8::{GROUP, GROUP_LINES, GROUP_WORDS};
pub(super) use self::product::{DEPTH, Product, Start, prefetch};
pub(super) use self::vector::PanelRow;

/// Columns in a panel, and numbers in a [`Line`].
pub(super) const LANES: usize = 16;
/// Adding this rounds to an integer and leaves it in the low bits.
pub(super) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// One cache line of numbers: a row of a packed panel.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Line(pub [f32; LANES]);

impl Line {
    /// A line made by vector instructions, inside [`Isa::vectorised`].
    #[inline(always)]
    pub fn each(lane: impl Fn(usize) -> f32) -> Self {
        // Opaque, or the compiler vectorises the caller's loop instead, with gathers.
        std::hint::black_box(());
        let mut line = Self::default();
        for (index, number) in line.0.iter_mut().enumerate() {
            *number = lane(index);
        }
        line
    }
}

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
pub(crate) struct Isa {
    kind: Kind,
    bytes: ByteDot,
    /// Whether bf16 is multiplied by AVX512-BF16.
    pairs: bool,
}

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

/// What multiplies bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
enum ByteDot {
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    DotProd,
    Portable,
}

impl Isa {
    /// Every set that this processor can run, the fullest first.
    pub fn available() -> Vec<Self> {
        let (mut sets, set) = (Vec::new(), |kind, bytes| Self { kind, bytes, pairs: false });
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            if is_x86_feature_detected!("avx512f") {
                let vnni = is_x86_feature_detected!("avx512vnni");
                let bytes = if vnni { ByteDot::Avx512Vnni } else { ByteDot::Avx2 };
                let pairs = is_x86_feature_detected!("avx512bf16");
                sets.push(Self { kind: Kind::Avx512, bytes, pairs });
            }
            sets.extend(
                is_x86_feature_detected!("avxvnni").then(|| set(Kind::Avx2, ByteDot::AvxVnni)),
            );
            sets.push(set(Kind::Avx2, ByteDot::Avx2));
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            let dots = std::arch::is_aarch64_feature_detected!("dotprod");
            sets.push(set(Kind::Neon, if dots { ByteDot::DotProd } else { ByteDot::Portable }));
        }
        sets.push(set(Kind::Portable, ByteDot::Portable));
        sets
    }

    /// Sets of one name give the same bits, whatever multiplies their bytes and pairs.
    pub fn name(self) -> String {
        format!("{:?}", self.kind).to_lowercase()
    }

    pub(super) fn byte_kernel(self) -> String {
        format!("{:?}", self.bytes).to_lowercase()
    }

    pub(super) fn has_pairs(self) -> bool {
        self.pairs
    }

    pub(super) fn without_pairs(self) -> Self {
        Self { pairs: false, ..self }
    }

    /// Runs `work` compiled for this set. Pass an `#[inline(always)]` closure that calls only
    /// such functions, so that its loops are vectorised with the set's instructions.
    #[inline(always)]
    pub(super) fn vectorised<R>(self, work: impl FnOnce() -> R) -> R {
        match self.kind {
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
