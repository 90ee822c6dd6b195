//! Choosing the next token from its logits.

use candle_core::{Device, Tensor};

use super::Result;

/// How one row's token is chosen.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Draw {
    /// 0 takes the likeliest token, and the rest then plays no part.
    pub temperature: f32,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    /// The next word of the row's own random stream.
    pub random: u32,
}

/// The first of equals, as in PyTorch.
pub(crate) fn argmax(logits: &[f32], among: impl Iterator<Item = u32>) -> Option<u32> {
    among.reduce(
        |best, token| if logits[token as usize] > logits[best as usize] { token } else { best },
    )
}

impl Draw {
    /// From 0 to below 1. The token is the first with which the weights, added up in the order of
    /// the vocabulary, pass this share of their total.
    pub(super) fn point(self) -> f32 {
        (self.random >> 9) as f32 * f32::EPSILON
    }

    /// `None` if a logit is not finite.
    pub(super) fn choose(self, logits: &[f32]) -> Result<Option<u32>> {
        // Folds, since loops that cannot end early are vectorised.
        if !logits.iter().fold(true, |all, logit| all & logit.is_finite()) {
            return Ok(None);
        } else if self.temperature == 0.0 {
            let most = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            return Ok(logits.iter().position(|&logit| logit == most).map(|token| token as u32));
        }
        let mut sums = chances(logits, self)?;
        let total = sums.iter_mut().fold(0.0, |sum, chance| {
            *chance += sum;
            *chance
        });
        let passed = sums[..sums.len() - 1].partition_point(|&sum| sum <= self.point() * total);
        Ok(total.is_finite().then_some(passed as u32))
    }
}

/// Each token's weight in the draw. As in transformers: the temperature, then top-k, then top-p.
fn chances(logits: &[f32], settings: Draw) -> Result<Vec<f32>> {
    // Stored replies were drawn with these very bits, which are those of candle-transformers.
    let scaled = (Tensor::new(logits, &Device::Cpu)? / f64::from(settings.temperature))?;
    let mut chances = candle_nn::ops::softmax_last_dim(&scaled)?.to_vec1::<f32>()?;
    if let Some(count) = settings.top_k.filter(|count| (1..chances.len()).contains(count)) {
        let least = *chances.clone().select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a)).1;
        drop_below(&mut chances, least);
    }
    if let Some(share) = settings.top_p {
        let total: f64 = chances.iter().copied().map(f64::from).sum();
        // Tokens under this floor cannot together hold what is dropped, and need no sorting.
        let floor = (total * f64::from(1.0 - share) / chances.len() as f64) as f32;
        let mut likely: Vec<f32> = chances.iter().copied().filter(|&it| it >= floor).collect();
        likely.sort_unstable_by(|a, b| b.total_cmp(a));
        let mut held = 0.0;
        let least = likely.into_iter().find(|&chance| {
            held += f64::from(chance);
            held >= total * f64::from(share)
        });
        drop_below(&mut chances, least.unwrap_or(0.0));
    }
    Ok(chances)
}

/// Tokens that tie with the last one kept stay too.
fn drop_below(chances: &mut [f32], least: f32) {
    chances.iter_mut().filter(|chance| **chance < least).for_each(|chance| *chance = 0.0);
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha12Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn samples_are_those_of_candles_logits_processor() {
        use candle_transformers::generation::LogitsProcessor;

        for (seed, temperature) in [(0, 0.3f32), (1, 1.0), (u64::MAX, 5.0)] {
            let mut theirs = LogitsProcessor::new(seed, Some(temperature.into()), None);
            let mut random = ChaCha12Rng::seed_from_u64(seed);
            for step in 0..200 {
                let logits = Vec::from_iter((0..999).map(|at| 4.0 * ((at * step) as f32).sin()));
                let expected = theirs.sample(&Tensor::new(&*logits, &Device::Cpu).unwrap());
                let draw = Draw { temperature, random: random.random(), ..Draw::default() };
                assert_eq!(draw.choose(&logits).unwrap(), Some(expected.unwrap()));
            }
        }
    }

    #[test]
    fn top_k_and_top_p_leave_the_chances_that_transformers_leaves() {
        #[derive(serde::Deserialize)]
        struct Case {
            logits: Vec<f32>,
            temperature: f32,
            top_k: Option<usize>,
            top_p: Option<f32>,
            chances: Vec<f32>,
        }
        let cases: Vec<Case> =
            serde_json::from_str(include_str!("../../tests/fixtures/sampling.json")).unwrap();
        assert!(cases.len() >= 8);
        for Case { logits, temperature, top_k, top_p, chances: expected } in cases {
            let settings = Draw { temperature, top_k, top_p, random: 0 };
            let ours = chances(&logits, settings).unwrap();
            let total: f32 = ours.iter().sum();
            for (ours, theirs) in ours.iter().zip(expected) {
                assert_eq!(*ours == 0.0, theirs == 0.0, "{settings:?}");
                assert!((ours / total - theirs).abs() < 1e-6, "{settings:?}");
            }
        }
    }
}
