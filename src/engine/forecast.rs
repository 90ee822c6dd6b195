//! Says before long work how long it will take, and which flags would shorten it.

use std::collections::HashSet;

use crate::ops::cpu::{Arithmetic, Cpu};
use crate::progress::duration;

/// Fewer products than these never take long, so nothing is even timed.
const FEWEST_ON_A_CPU: f64 = 5e11;
const FEWEST_ON_A_GPU: f64 = 1e14;
const LONG_SECONDS: f64 = 30.0;
/// The share of a pass on the CPU that goes to its projections, in f32. The rest, such as
/// attention, takes as long in any arithmetic.
const PROJECTIONS_SHARE: f64 = 0.75;
/// An arithmetic is worth its error if it saves this share of the time, and so many seconds.
const LEAST_SAVED_SHARE: f64 = 0.2;
const LEAST_SAVED_SECONDS: f64 = 15.0;

/// An amount of model work.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cost {
    /// Multiplications in the projections.
    pub products: f64,
    /// It counts generation up to its limit, which few replies reach.
    pub is_bound: bool,
}

impl Cost {
    pub fn times(self, factor: f64) -> Self {
        Self { products: self.products * factor, ..self }
    }

    pub fn could_be_long(self, on_gpu: bool) -> bool {
        self.products >= if on_gpu { FEWEST_ON_A_GPU } else { FEWEST_ON_A_CPU }
    }
}

/// What a session knows of the work ahead, and what it has said of it.
#[derive(Default)]
pub(crate) struct Forecast {
    /// During a rehearsal, what the cache lacks is added here, and comes back unscored.
    pub rehearsed: Option<Cost>,
    /// The cost of the whole run, if it was rehearsed.
    pub run: Cost,
    /// The job's own flags that would shorten it.
    pub shortcuts: Vec<&'static str>,
    /// How many more batches of inputs like the present one its task has.
    pub further_chunks: f64,
    /// The models whose work was foretold, where the whole run's was not.
    pub(super) told_of: HashSet<String>,
    pub(super) told_of_run: bool,
}

/// From a few milliseconds of each kernel: the seconds in `arithmetic`, and the flags that save some.
pub(super) fn on_cpu(cost: Cost, arithmetic: Arithmetic) -> Option<(f64, Vec<String>)> {
    with_kernels(arithmetic, |arithmetic| {
        let each = Cpu::new(arithmetic).seconds_per_product().ok()?;
        Some(each * cost.products / rayon::current_num_threads() as f64)
    })
}

fn with_kernels(
    arithmetic: Arithmetic,
    projections: impl Fn(Arithmetic) -> Option<f64>,
) -> Option<(f64, Vec<String>)> {
    let full = projections(Arithmetic::F32)?;
    let seconds = projections(arithmetic)? + full * (1.0 / PROJECTIONS_SHARE - 1.0);
    let offer = |narrow: Arithmetic| {
        let saved = full - projections(narrow)?;
        (saved >= LEAST_SAVED_SECONDS.max(LEAST_SAVED_SHARE * seconds)).then(|| {
            format!(
                "--dtype {} (about {} less; scores move a little)",
                narrow.name(),
                duration(saved)
            )
        })
    };
    let narrower =
        [Arithmetic::Int8, Arithmetic::Bf16].into_iter().filter(|_| arithmetic == Arithmetic::F32);
    Some((seconds, narrower.filter_map(offer).take(1).collect()))
}

/// `None` if the work is short.
pub(super) fn words(work: &str, cost: Cost, seconds: f64, flags: &[String]) -> Option<String> {
    let roughly = if cost.is_bound { "up to" } else { "about" };
    let advice = match flags {
        [] => String::new(),
        _ => format!(" To shorten it: {}.", flags.join(", ")),
    };
    (seconds >= LONG_SECONDS)
        .then(|| format!("{work} will take {roughly} {}.{advice}", duration(seconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_work_and_flags_that_save_real_time_are_named() {
        let said = |arithmetic, kernels: [f64; 3]| {
            let (seconds, flags) =
                with_kernels(arithmetic, |kernel| Some(kernels[kernel as usize]))?;
            words("It", Cost::default(), seconds, &flags)
        };
        assert_eq!(
            said(Arithmetic::F32, [900.0, 450.0, 300.0]).unwrap(),
            "It will take about 20 min. To shorten it: --dtype int8 (about 10 min less; scores move a little)."
        );
        assert!(said(Arithmetic::F32, [900.0, 450.0, 890.0]).unwrap().contains("bf16"));
        assert_eq!(
            said(Arithmetic::F32, [900.0, 890.0, 880.0]).unwrap(),
            "It will take about 20 min."
        );
        assert_eq!(
            said(Arithmetic::Int8, [900.0, 450.0, 300.0]).unwrap(),
            "It will take about 10 min."
        );
        assert_eq!(said(Arithmetic::F32, [12.0, 6.0, 4.0]), None);
    }
}
