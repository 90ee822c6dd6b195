//! How well a score separates two classes, and where to draw the line. Each row is a score and
//! whether it is positive. Every figure is `None` unless both classes occur.

/// Positives and negatives.
type Counts = [f64; 2];

/// Each distinct score with its counts, highest first, and the counts in all.
fn levels(rows: &[(f64, bool)]) -> Option<(Vec<(f64, Counts)>, Counts)> {
    let count = |rows: &[(f64, bool)]| {
        [true, false].map(|class| rows.iter().filter(|row| row.1 == class).count() as f64)
    };
    let mut sorted = rows.to_vec();
    sorted.sort_by(|a, b| b.0.total_cmp(&a.0));
    let levels = sorted.chunk_by(|a, b| a.0 == b.0).map(|tied| (tied[0].0, count(tied)));
    Some((levels.collect(), count(rows))).filter(|(_, totals)| !totals.contains(&0.0))
}

/// The chance that a positive outscores a negative, a tie counting half.
pub(crate) fn auc(rows: &[(f64, bool)]) -> Option<f64> {
    let (levels, [positives, negatives]) = levels(rows)?;
    let (mut above, mut wins) = (0.0, 0.0);
    for (_, [positive, negative]) in levels {
        wins += negative * (above + positive / 2.0);
        above += positive;
    }
    Some(wins / (positives * negatives))
}

/// The mean of the two classes' recalls, when a score of `threshold` or more counts as positive.
pub(crate) fn balanced_accuracy(rows: &[(f64, bool)], threshold: f64) -> Option<f64> {
    let recall = |class: bool| {
        let members = rows.iter().filter(|row| row.1 == class);
        super::summary::mean(members.map(|row| f64::from((row.0 >= threshold) == class)))
    };
    Some(f64::midpoint(recall(true)?, recall(false)?))
}

/// The highest threshold with the best balanced accuracy, halfway between two of the scores.
/// `None` also if all scores are equal.
pub(crate) fn best_threshold(rows: &[(f64, bool)]) -> Option<f64> {
    let (levels, [positives, negatives]) = levels(rows)?;
    let (mut gain, mut best) = (0.0, None);
    for [(score, [positive, negative]), (next, _)] in levels.array_windows() {
        gain += positive * negatives - negative * positives;
        if best.is_none_or(|(most, _)| gain > most) {
            best = Some((gain, f64::midpoint(*score, *next)));
        }
    }
    best.map(|(_, threshold)| threshold)
}
