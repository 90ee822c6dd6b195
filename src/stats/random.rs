//! Reproducible randomness. Only ChaCha8's raw words are taken from the `rand` crate, whose
//! distributions may change between versions.

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

pub(crate) struct Random(ChaCha8Rng);

impl Random {
    /// The `index`th independent stream that `seed` gives for `purpose`.
    pub fn new(seed: u64, purpose: &str, index: usize) -> Self {
        let mut generator = ChaCha8Rng::from_seed(digest(seed, &[purpose]));
        generator.set_stream(index as u64);
        Self(generator)
    }

    /// A whole number from 0 to `bound - 1`. The bias is below `bound / 2^32`.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u64::from(self.0.next_u32()) * bound as u64) >> 32) as usize
    }

    /// Strictly between 0 and 1.
    pub fn uniform(&mut self) -> f64 {
        ((self.0.next_u64() >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
    }

    /// Standard normal, by Box and Muller's method.
    pub fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }

    /// How often each of `items` things comes up in `draws` draws with replacement.
    pub fn resample(&mut self, items: usize, draws: usize) -> Vec<u16> {
        let mut counts = vec![0_u16; items];
        for _ in 0..draws {
            let count = &mut counts[self.below(items)];
            *count = count.saturating_add(1);
        }
        counts
    }
}

/// A pseudo-random number for the thing that `names` identifies. Sorting by it shuffles, and keeps
/// the order of the other things when one is added.
pub(crate) fn stable_hash(seed: u64, names: &[&str]) -> u64 {
    digest(seed, names)[..8].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}

fn digest(seed: u64, names: &[&str]) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&seed.to_le_bytes());
    for name in names {
        hasher.update(&(name.len() as u64).to_le_bytes()).update(name.as_bytes());
    }
    hasher.finalize().into()
}
