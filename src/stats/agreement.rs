//! How far two raters agree, whether one is better, and how far a confidence can be believed.

use std::collections::BTreeMap;

use statrs::distribution::{Binomial, DiscreteCDF};

use super::estimate::{Estimate, Resampler};

/// Equal parts of the confidences from one half to 1.
const CALIBRATION_BINS: usize = 10;

/// Cohen's kappa between two columns of classes, given with each row's cluster. `None` if both
/// columns hold one and the same class throughout.
pub(crate) fn kappa<C: PartialEq + Copy>(
    resampler: &Resampler,
    rows: &[(u64, [C; 2])],
) -> Option<Estimate> {
    let share = |holds: &dyn Fn([C; 2]) -> bool| {
        resampler.mean(rows.iter().map(|&(cluster, pair)| (cluster, f64::from(holds(pair)))))
    };
    let (mut classes, mut parts) = (Vec::new(), vec![share(&|[a, b]| a == b)?]);
    for &(_, [class, _]) in rows {
        if !classes.contains(&class) {
            classes.push(class);
            parts.extend([share(&|[a, _]| a == class)?, share(&|[_, b]| b == class)?]);
        }
    }
    Estimate::of(&parts.iter().collect::<Vec<_>>(), |shares| {
        let by_chance: f64 = shares[1..].chunks(2).map(|both| both[0] * both[1]).sum();
        (shares[0] - by_chance) / (1.0 - by_chance)
    })
}

/// How many items add up to more than zero, and how many to less.
pub(crate) fn wins_and_losses(differences: impl IntoIterator<Item = (u64, f64)>) -> (usize, usize) {
    let mut sums = BTreeMap::<u64, f64>::new();
    differences
        .into_iter()
        .for_each(|(cluster, difference)| *sums.entry(cluster).or_default() += difference);
    let beyond = |sign: f64| sums.values().filter(|&&sum| sign * sum > 1e-9).count();
    (beyond(1.0), beyond(-1.0))
}

/// The two-sided p-value of the exact sign test, which on right-or-wrong rows is McNemar's.
pub(crate) fn sign_test(wins: usize, losses: usize) -> f64 {
    let tail =
        Binomial::new(0.5, (wins + losses) as u64).map(|coin| coin.cdf(wins.min(losses) as u64));
    tail.map_or(1.0, |tail| (2.0 * tail).min(1.0))
}

/// The expected calibration error of probabilities that were given to the right one of two answers.
pub(crate) fn calibration_error(resampler: &Resampler, rows: &[(u64, f64)]) -> Option<Estimate> {
    let bin_of = |p: f64| {
        (((2.0 * p - 1.0).abs() * CALIBRATION_BINS as f64) as usize).min(CALIBRATION_BINS - 1)
    };
    let excess = |p: f64| match p {
        _ if p > 0.5 => p - 1.0,
        _ if p < 0.5 => 1.0 - p,
        _ => 0.0,
    };
    let bins = (0..CALIBRATION_BINS).map(|bin| {
        let in_bin = |p: f64| if bin_of(p) == bin { excess(p) } else { 0.0 };
        resampler.mean(rows.iter().map(|&(cluster, p)| (cluster, in_bin(p))))
    });
    let bins: Vec<Estimate> = bins.collect::<Option<_>>()?;
    Estimate::of(&bins.iter().collect::<Vec<_>>(), |excesses| {
        excesses.iter().map(|x| x.abs()).sum()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kappa_matches_the_example_in_scikit_learns_manual() {
        let rows = [[0, 0], [2, 2], [0, 0], [1, 1], [2, 0]].map(|pair| (0, pair));
        let resampler = Resampler::new(0, 0);
        assert!((kappa(&resampler, &rows).unwrap().value - 0.6875).abs() < 1e-12);
        assert!(kappa(&resampler, &[(0, [1, 1]), (1, [1, 1])]).is_none());
    }

    #[test]
    fn the_sign_test_is_twice_a_binomial_tail() {
        assert!((sign_test(8, 2) - 2.0 * (1.0 + 10.0 + 45.0) / 1024.0).abs() < 1e-12);
        assert_eq!([sign_test(0, 0), sign_test(4, 4)], [1.0; 2]);
    }

    #[test]
    fn a_judge_that_is_90_percent_sure_and_70_percent_right_is_off_by_a_fifth() {
        let rows: Vec<_> = (0..10).map(|row| (row, if row < 7 { 0.91 } else { 0.09 })).collect();
        let error = calibration_error(&Resampler::new(0, 0), &rows).unwrap();
        assert!((error.value - 0.21).abs() < 1e-12);
    }
}
