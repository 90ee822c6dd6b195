//! Dropout that has the same effect on every device and in every run with one seed.
//!
//! A device's own random numbers cannot be replayed everywhere, and a fresh mask from the host
//! would cost more than the product that it feeds. So masks are drawn once, and each row of each
//! product takes one of them at random.

use crate::ops::{Backward, Result};
use crate::stats::random::Random;

const MASKS: usize = 1000;

/// The masks for rows of one width. Each column is dropped in the same share of them.
pub(super) struct Masks<B: Backward>(B::Activations);

impl<B: Backward> Masks<B> {
    /// `None` if `share` rounds to nothing.
    pub fn new(ops: &B, width: usize, share: f64, seed: u64) -> Result<Option<Self>> {
        let dropped = (share * MASKS as f64).round() as usize;
        if dropped == 0 {
            return Ok(None);
        }
        let mut numbers = vec![MASKS as f32 / (MASKS - dropped) as f32; MASKS * width];
        let (mut random, mut masks) = (Random::new(seed, "masks", width), Vec::from_iter(0..MASKS));
        for column in 0..width {
            random.shuffle(&mut masks);
            masks[..dropped].iter().for_each(|mask| numbers[mask * width + column] = 0.0);
        }
        Ok(Some(Self(ops.to_device(&numbers, width)?)))
    }

    /// `x` with the masks `picks`, one a row.
    pub fn apply(&self, ops: &B, x: &B::Activations, picks: &[u32]) -> Result<B::Activations> {
        ops.multiply(ops.gather(&self.0, picks)?, x)
    }
}

/// A mask for each of `rows` of one product.
pub(super) fn pick(seed: u64, product: usize, rows: usize) -> Vec<u32> {
    let mut random = Random::new(seed, "dropout", product);
    (0..rows).map(|_| random.below(MASKS) as u32).collect()
}
