//! Tells a long run on the CPU what a narrower arithmetic would save.

use crate::ops::cpu::{Arithmetic, Cpu};
use crate::progress::duration;

/// No processor takes long over fewer products, so the kernels are not even timed.
const FEWEST_PRODUCTS: f64 = 5e11;
const SHORTEST_SECONDS: f64 = 15.0;
/// A kernel must take at most this share of f32's time to be worth its error.
const MOST_SHARE: f64 = 0.75;

/// Advice on work in f32 whose projections take so many products, if it is long.
pub(super) fn advice(products: f64) -> Option<String> {
    let seconds = |arithmetic| {
        let each = Cpu::new(arithmetic).seconds_per_product().ok()?;
        Some(each * products / rayon::current_num_threads() as f64)
    };
    (products >= FEWEST_PRODUCTS).then(|| words(seconds)).flatten()
}

fn words(seconds: impl Fn(Arithmetic) -> Option<f64>) -> Option<String> {
    let full = seconds(Arithmetic::F32)?;
    let offer = |arithmetic: Arithmetic| {
        let worthwhile =
            |&narrow: &f64| narrow <= MOST_SHARE * full && full - narrow >= SHORTEST_SECONDS;
        let saved = duration(full - seconds(arithmetic).filter(worthwhile)?);
        Some(format!("--dtype {} would save up to {saved}", arithmetic.name()))
    };
    let offers = Vec::from_iter([Arithmetic::Int8, Arithmetic::Bf16].into_iter().filter_map(offer));
    (!offers.is_empty()).then(|| format!("{}; scores would move a little", offers.join(", and ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_that_save_real_time_are_named() {
        let advice = |seconds: [f64; 3]| words(|arithmetic| Some(seconds[arithmetic as usize]));
        assert_eq!(
            advice([600.0, 300.0, 180.0]).unwrap(),
            "--dtype int8 would save up to 7 min, and --dtype bf16 would save up to 5 min; scores would move a little"
        );
        assert!(!advice([600.0, 590.0, 180.0]).unwrap().contains("bf16"));
        assert_eq!(advice([600.0, 590.0, 580.0]), None);
        assert_eq!(advice([12.0, 6.0, 4.0]), None);
    }
}
