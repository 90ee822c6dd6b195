//! How fast this processor really multiplies.

use std::sync::OnceLock;
use std::time::Instant;

use candle_core::{DType, Device, Tensor};

use super::{Arithmetic, BLOCK_ROWS, Cpu, Isa};
use crate::ops::{Load, Ops, Result, Weight};

/// Intel's cores have AVX512-BF16, but run it at half the speed of its twin. Both give the same
/// bits, so a timing may choose.
pub(super) fn fastest(arithmetic: Arithmetic) -> Isa {
    static NARROW: OnceLock<Isa> = OnceLock::new();
    let fullest = Isa::available()[0];
    if arithmetic == Arithmetic::F32 || !fullest.has_pairs() {
        return fullest;
    }
    *NARROW.get_or_init(|| {
        let seconds = |isa| Cpu::with(isa, Arithmetic::Bf16).seconds_per_product().ok();
        let twin = fullest.without_pairs();
        if seconds(twin) < seconds(fullest) { twin } else { fullest }
    })
}

impl Cpu {
    /// The seconds that one thread takes to multiply one weight of a projection by one number.
    /// Finding out takes a few milliseconds.
    pub fn seconds_per_product(&self) -> Result<f64> {
        const SIDE: usize = 512;
        let ones = Tensor::ones((SIDE, SIDE), DType::F32, &Device::Cpu)?;
        let matrix = self.load_projection(Weight::from(ones).unbiased())?;
        let mut x = self.rows_from(&vec![1.0; BLOCK_ROWS * SIDE], SIDE);
        x.in_task = true;
        let mut least = f64::INFINITY;
        for _ in 0..8 {
            let start = Instant::now();
            self.linear(&x, &matrix)?;
            least = least.min(start.elapsed().as_secs_f64());
        }
        Ok(least / (BLOCK_ROWS * SIDE * SIDE) as f64)
    }
}
