//! The mean of values that lie between known bounds, with an interval that stays between them.
//!
//! The interval is that of a Bayesian bootstrap with half an observation added on each side, in
//! its Beta approximation. For values of 0 or 1 this is Jeffreys' interval, and for many values
//! that vary smoothly it is Student's.
//!
//! Each value comes with its cluster, such as a question in several languages. The values of a
//! cluster must be neighbours.

use serde::{Deserialize, Serialize};
use statrs::distribution::{Beta, ContinuousCDF};

use super::summary::{TAIL, Z_95, mean, widening};

/// With both parameters above this a Beta distribution is all but normal, and slow to evaluate.
const NEARLY_NORMAL: f64 = 1000.0;
/// Values that differ by less than this are equal but for rounding.
const ALIKE: f64 = 1e-6;

/// A mean, its 95% interval, and the number of values behind it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mean {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
    pub count: usize,
}

impl Mean {
    /// Of values from 0 to 1.
    pub fn of<C: PartialEq>(values: &[(C, f64)]) -> Option<Self> {
        Self::between(0.0, 1.0, values)
    }

    pub fn between<C: PartialEq>(least: f64, most: f64, values: &[(C, f64)]) -> Option<Self> {
        let (centre, span) = (mean(values.iter().map(|value| value.1))?, most - least);
        let clusters = values.chunk_by(|a, b| a.0 == b.0).map(|cluster| {
            let size = cluster.len() as f64;
            (size, cluster.iter().map(|value| value.1 - centre).sum::<f64>() / size / span)
        });
        let [low, high] = interval((centre - least) / span, &Vec::from_iter(clusters));
        let (low, high) = (least + span * low, least + span * high);
        Some(Self {
            mean: centre,
            low: low.min(centre),
            high: high.max(centre),
            count: values.len(),
        })
    }

    /// Prediction-powered inference: the mean label, had every item one. Each item has a judge's
    /// grade, and a random few have a label. The count is that of the labels.
    pub fn corrected<C: PartialEq + Copy>(items: &[(C, f64, Option<f64>)]) -> Option<Self> {
        let labelled = || items.iter().filter_map(|&(at, grade, label)| Some((at, grade, label?)));
        let errors = |reliance: f64| {
            let errors = labelled().map(|(at, grade, label)| (at, label - reliance * grade));
            Self::between(-reliance, 1.0, &Vec::from_iter(errors))
        };
        let (alone, usual) = (errors(0.0)?, mean(labelled().map(|item| item.1))?);
        // The slope of the labels on the grades gives the least variance.
        let (covariance, variance) = labelled().fold((0.0, 0.0), |(xy, xx), (_, grade, label)| {
            (xy + (grade - usual) * (label - alone.mean), xx + (grade - usual).powi(2))
        });
        let reliance = if variance > 1e-12 { (covariance / variance).clamp(0.0, 1.0) } else { 0.0 };
        let errors = errors(reliance)?;
        let centre = errors.mean + reliance * mean(items.iter().map(|item| item.1))?;
        // The variance is Var(label) / N + Var(error) (1 / n - 1 / N), with n of N items labelled.
        let share = alone.count as f64 / items.len() as f64;
        let margin = |end: fn(&Self) -> f64| {
            let square = |of: &Self| (end(of) - of.mean).powi(2);
            (share * square(&alone) + (1.0 - share) * square(&errors)).sqrt()
        };
        let [low, mean, high] = [-margin(|of| of.low), 0.0, margin(|of| of.high)]
            .map(|offset| (centre.clamp(0.0, 1.0) + offset).clamp(0.0, 1.0));
        Some(Self { mean, low, high, count: alone.count })
    }
}

/// For a mean from 0 to 1, and each cluster's size and distance from that mean.
fn interval(centre: f64, clusters: &[(f64, f64)]) -> [f64; 2] {
    let sum = |term: fn(f64, f64) -> f64| -> f64 {
        clusters.iter().map(|&(size, distance)| term(size, distance)).sum()
    };
    // Kish's effective count, since clusters of unequal size say less than as many equal ones.
    let weight = sum(|size, _| size) / sum(|size, _| size * size);
    let count = weight * sum(|size, _| size);
    let farthest = clusters.iter().map(|cluster| cluster.1.abs()).fold(0.0, f64::max);
    if farthest < ALIKE {
        // Exact: any more of the population at a bound would have shown in the sample.
        let kept = TAIL.powf(count.recip());
        return [centre * kept, 1.0 - (1.0 - centre) * kept];
    }
    // The added halves lie as far out as the farthest value, and farther where values are few.
    let reach = farthest * widening(clusters.len()).powi(2);
    let squares = weight * weight * sum(|size, distance| (size * distance).powi(2));
    let added = [(centre - reach).max(0.0), (centre + reach).min(1.0)];
    let seen = posterior(centre, count, squares, added);
    // However close the values are, a rare one at a bound may have been missed.
    let unseen = posterior(centre, count, 0.0, [0.0, 1.0]);
    [seen[0].min(unseen[0]), seen[1].max(unseen[1])]
}

/// The central 95% of the bootstrap's means, with half an observation at each of `added`.
fn posterior(centre: f64, count: f64, squares: f64, added: [f64; 2]) -> [f64; 2] {
    let mean = (count * centre + f64::midpoint(added[0], added[1])) / (count + 1.0);
    let [below, above] = added.map(|at| (at - mean).powi(2));
    let squares = squares + count * (centre - mean).powi(2) + f64::midpoint(below, above);
    let variance = squares / (count + 1.0) / (count + 2.0);
    let size = mean * (1.0 - mean) / variance - 1.0;
    let is_skewed = size * mean.min(1.0 - mean) < NEARLY_NORMAL;
    match Beta::new(size * mean, size * (1.0 - mean)).ok().filter(|_| is_skewed) {
        Some(beta) => [TAIL, 1.0 - TAIL].map(|share| {
            let step =
                |at: f64, halvings: i32| at + 0.5_f64.powi(halvings).copysign(share - beta.cdf(at));
            (2..36).fold(0.5, step)
        }),
        None => [-Z_95, Z_95].map(|z| (mean + z * variance.sqrt()).clamp(0.0, 1.0)),
    }
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;
    use crate::stats::random::Random;
    use crate::stats::summary::sigmoid;

    const TRIALS: usize = 2000;

    fn apart(values: impl IntoIterator<Item = f64>) -> Vec<(usize, f64)> {
        values.into_iter().enumerate().collect()
    }

    #[track_caller]
    fn assert_ends(found: Option<Mean>, [low, high]: [f64; 2], tolerance: f64) {
        let found = found.unwrap();
        assert!((found.low - low).abs().max((found.high - high).abs()) < tolerance, "{found:?}");
    }

    #[test]
    fn the_intervals_are_scipys() {
        let share = |yes, of| Mean::of(&apart((0..of).map(|at| f64::from(at < yes))));
        // beta.ppf([0.025, 0.975], yes + 0.5, no + 0.5)
        assert_ends(share(8, 10), [0.497_226, 0.955_941], 1e-6);
        assert_ends(share(3, 50_000), [0.000_016_899, 0.000_160_119], 1e-8);
        // binomtest(10, 10).proportion_ci()
        assert_ends(share(10, 10), [0.691_503, 1.000_000], 1e-6);
        // ttest_1samp(values, 0).confidence_interval()
        let values = (0..200).map(|at| 0.2 + 0.7 * (f64::from(at) / 199.0).powi(2));
        assert_ends(Mean::of(&apart(values)), [0.404_590, 0.463_249], 1e-3);
    }

    #[test]
    fn copies_within_a_cluster_add_nothing() {
        let once = apart([0.1, 0.9, 0.4, 0.7, 0.75]);
        let copied = Vec::from_iter(once.iter().flat_map(|&value| [value; 6]));
        let Mean { low, high, .. } = Mean::of(&once).unwrap();
        assert_ends(Mean::of(&copied), [low, high], 1e-9);
    }

    #[test]
    fn few_or_nearly_equal_values_are_not_certainty() {
        assert_ends(Mean::of(&apart([1.0])), [0.025, 1.0], 1e-9);
        assert!(Mean::of(&apart([0.999, 0.998, 0.999, 0.997])).unwrap().low < 0.6);
        let rounding = Mean::between(-1.0, 1.0, &apart([0.0, 1e-4, 0.0, 0.0, -1e-4])).unwrap();
        assert!(rounding.low < -0.25 && rounding.high > 0.25);
        assert_eq!(Mean::of::<usize>(&[]), None);
    }

    /// The share of trials whose interval holds `truth`, and the intervals' mean width.
    fn coverage(truth: f64, trial: impl Fn(&mut Random) -> Option<Mean> + Sync) -> (f64, f64) {
        let found = (0..TRIALS).into_par_iter().map(|at| trial(&mut Random::new(0, "trial", at)));
        let found: Vec<_> = found.map(Option::unwrap).collect();
        let covered = found.iter().map(|it| f64::from((it.low..=it.high).contains(&truth)));
        (mean(covered).unwrap(), mean(found.iter().map(|it| it.high - it.low)).unwrap())
    }

    fn expectation(draw: impl Fn(&mut Random) -> f64) -> f64 {
        let mut random = Random::new(0, "truth", 0);
        mean((0..400_000).map(|_| draw(&mut random))).unwrap()
    }

    /// From an answer's quality in standard deviations.
    type Grade = fn(f64) -> f64;
    const GRADES: [(&str, Grade); 3] = [
        ("yes or no", |quality| f64::from(quality > -0.6)),
        ("a sure judge", |quality| sigmoid(3.0 + 5.0 * quality)),
        ("an unsure judge", |quality| sigmoid(0.7 + quality)),
    ];

    #[track_caller]
    fn assert_covers(what: &str, covered: f64) {
        println!("{what}: {:.1}% covered", 100.0 * covered);
        assert!((0.93..=0.97).contains(&covered), "{what}: {covered}");
    }

    #[test]
    fn means_are_covered() {
        for (name, grade) in GRADES {
            let truth = expectation(|random| grade(random.normal()));
            for (queries, languages) in [(30, 1), (100, 1), (500, 1), (50, 4)] {
                let (covered, _) = coverage(truth, |random| {
                    let mut values = Vec::new();
                    for query in 0..queries {
                        let ease = 0.8 * random.normal();
                        let translation = |_| (query, grade(ease + 0.6 * random.normal()));
                        values.extend((0..languages).map(translation));
                    }
                    Mean::of(&values)
                });
                assert_covers(&format!("{name}, {queries} queries in {languages}"), covered);
            }
        }
    }

    #[test]
    fn paired_differences_are_covered() {
        for (name, grade) in GRADES {
            for (queries, gain) in [(50, 0.0), (50, -0.3), (200, 0.0), (200, 0.3)] {
                let difference = |random: &mut Random| {
                    let ease = 0.8 * random.normal();
                    grade(ease + gain + 0.6 * random.normal()) - grade(ease + 0.6 * random.normal())
                };
                let (covered, _) = coverage(expectation(difference), |random| {
                    Mean::between(-1.0, 1.0, &apart((0..queries).map(|_| difference(random))))
                });
                assert_covers(&format!("{name}, {queries} pairs, gain {gain}"), covered);
            }
        }
    }

    #[test]
    fn a_corrected_mean_is_covered_under_a_lenient_judge_and_a_useless_one() {
        let truth = expectation(|random| f64::from(random.normal() > -0.3));
        let with = |insight: f64, labels: usize| {
            coverage(truth, |random| {
                let item = |at| {
                    let quality = random.normal();
                    let grade = sigmoid(2.0 + insight * quality + random.normal());
                    (at, grade, (at < labels).then_some(f64::from(quality > -0.3)))
                };
                Mean::corrected(&Vec::from_iter((0..400).map(item)))
            })
        };
        for labels in [40, 100] {
            let [(lenient, narrow), (useless, wide)] = [4.0, 0.0].map(|it| with(it, labels));
            assert_covers(&format!("lenient, {labels} labels, {narrow:.3} wide"), lenient);
            assert_covers(&format!("useless, {labels} labels, {wide:.3} wide"), useless);
            assert!(narrow < 0.85 * wide);
        }
    }
}
