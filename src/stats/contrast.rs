//! Differences of mean scores in standard errors, for tests far out in the tails, where those of
//! Student's t fail on scores that are mostly 0 or 1. The scores of a cluster must be neighbours.

use super::summary::mean;

/// The sum of the squares of the clusters' sums.
fn squares<T>(items: &[T], cluster: fn(&T) -> u64, term: impl Fn(&T) -> f64) -> f64 {
    let clusters = items.chunk_by(|a, b| cluster(a) == cluster(b));
    clusters.map(|items| items.iter().map(&term).sum::<f64>().powi(2)).sum()
}

/// The mean of paired differences, in standard errors and as it is. The error is the one that it
/// would have if each cluster's sign were random, as in McNemar's test. `None` if all are 0.
pub(crate) fn paired(leads: &[(u64, f64)]) -> Option<(f64, f64)> {
    let lead = mean(leads.iter().map(|it| it.1))?;
    let variance = squares(leads, |it| it.0, |it| it.1);
    (variance > 0.0).then(|| (lead * leads.len() as f64 / variance.sqrt(), lead))
}

/// How many standard errors the mean of the marked scores lies above the others', and their mean.
pub(crate) fn against_the_rest(scores: &[(u64, f64, bool)]) -> Option<(f64, f64)> {
    let elsewhere = mean(scores.iter().filter(|it| !it.2).map(|it| it.1))?;
    let centre = mean(scores.iter().map(|it| it.1))?;
    let share = mean(scores.iter().map(|it| f64::from(it.2)))?;
    let weight = |score: &(u64, f64, bool)| f64::from(score.2) - share;
    let term = |score: &(u64, f64, bool)| weight(score) * (score.1 - centre);
    let spread = mean(scores.iter().map(|it| (it.1 - centre).powi(2)))?;
    // The variance that was seen is too small where a slice missed a rare score, and the pooled one
    // where it drew several.
    let variance =
        squares(scores, |it| it.0, term).max(spread * squares(scores, |it| it.0, weight));
    (spread > 1e-12).then(|| (scores.iter().map(term).sum::<f64>() / variance.sqrt(), elsewhere))
}

#[test]
fn scores_of_0_and_1_give_mcnemars_and_pearsons_statistics() {
    // 12 wins, 3 losses and 5 ties: (12 - 3)² / (12 + 3).
    let leads = [[1.0; 12].as_slice(), &[-1.0; 3], &[0.0; 5]].concat();
    let (z, lead) = paired(&Vec::from_iter((0..).zip(leads))).unwrap();
    assert!((z * z - 5.4).abs() < 1e-12 && lead == 0.45);
    // 40 of 40 against 50 of 60: 100 (40 · 10)² / (40 · 60 · 90 · 10).
    let scores = (0..100).map(|at| (at, f64::from(at < 90), at < 40));
    let (z, elsewhere) = against_the_rest(&Vec::from_iter(scores)).unwrap();
    assert!((z * z - 200.0 / 27.0).abs() < 1e-9 && elsewhere == 50.0 / 60.0);
}
