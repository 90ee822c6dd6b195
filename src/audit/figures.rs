//! What is said of one model on one set of rows: a language, or all of them.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::benchmark::Benchmark;
use super::grading::{Graded, Grader, Scores, gap_and_spread, grouped};
use super::preferences::Kind;
use crate::record::{Pick, Prediction, Winner};
use crate::stats::agreement::{calibration_error, kappa, sign_test, wins_and_losses};
use crate::stats::estimate::Estimate;
use crate::stats::summary::{Interval, mean, sigmoid};

/// With fewer wins than this, not even winning every time is significant at 5%.
const FEWEST_WINS: usize = 6;

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Figures {
    #[serde(flatten)]
    pub scores: Scores<f64>,
    pub intervals: Scores<Interval>,
    pub rows: usize,
    pub ties: usize,
    /// Orders in which the judge gave no verdict.
    pub unparsed: usize,
    /// Rows that were cut to fit the model.
    pub cut: usize,
    pub unscored: usize,
    /// The accuracy of guessing.
    pub chance: Option<f64>,
    pub subset_sizes: BTreeMap<String, SubsetSize>,
    /// Of a judge that saw both orders, this goes by `averaged`.
    pub better_than_chance: bool,
    /// Against always choosing the longest response; absent without the texts.
    pub longest: Option<Contrast>,
    pub orders: Option<Orders>,
    pub averaged: Option<Averaged>,
    /// Where some rows have several right responses: the share of a row's pairs of a right and a
    /// wrong one in which the right one scores higher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pairwise: Option<Interval>,
    pub calibration: Option<Calibration>,
}

/// Of the rows that were scored.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct SubsetSize {
    pub rows: usize,
    pub chance: Option<f64>,
}

impl SubsetSize {
    fn of(rows: &[Graded<'_>]) -> Self {
        let scored = rows.iter().filter(|row| row.credit.is_some());
        let chances = scored.clone().map(|row| match &row.entry.prediction {
            // One order in so many has all the right responses on top.
            Prediction::Scores { scores, correct } => {
                (0..*correct).map(|k| (k + 1) as f64 / (scores.len() - k) as f64).product()
            }
            _ => 0.5,
        });
        Self { rows: scored.count(), chance: mean(chances) }
    }
}

/// A judge as the arena uses it: one verdict a row, from the mean of both orders. One that always
/// leans to a position scores 50% order by order, however well it tells the answers apart.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Averaged {
    pub accuracy: Option<Interval>,
    pub overall: Option<Interval>,
    pub longest: Option<Contrast>,
}

impl Figures {
    /// The figures by which a model is held to be of use or not.
    pub fn as_used(&self) -> (Option<Interval>, Option<Interval>, Option<&Contrast>) {
        match &self.averaged {
            Some(it) => (it.accuracy, it.overall, it.longest.as_ref()),
            None => (self.intervals.accuracy, self.intervals.overall, self.longest.as_ref()),
        }
    }
}

/// Whether a right and a wrong response got the same score, or a verdict was a tie.
pub(crate) fn is_tie(prediction: &Prediction) -> bool {
    match prediction {
        Prediction::Scores { scores, correct } => gap_and_spread(scores, *correct).0 == 0.0,
        Prediction::Verdicts { picks, .. } => picks.contains(&Pick::Tie),
        _ => false,
    }
}

/// The rows with the credit of [`Averaged`], if any was judged in both orders.
pub(super) fn averaged<'a>(rows: &[Graded<'a>]) -> Option<Vec<Graded<'a>>> {
    let share = |pick: &Pick| match pick {
        Pick::Chosen => Some(1.0),
        Pick::Rejected => Some(0.0),
        Pick::Tie => Some(0.5),
        Pick::Unparsed => None,
    };
    let credit = |row: &Graded<'_>| match &row.entry.prediction {
        Prediction::Verdicts { picks, p_chosen, .. } if picks.len() == 2 => {
            let by_picks = || Some(f64::midpoint(share(&picks[0])?, share(&picks[1])?));
            Some(Winner::favoured_by(p_chosen.or_else(by_picks)?).score())
        }
        _ => None,
    };
    let regraded = rows.iter().map(|row| Graded { credit: credit(row).or(row.credit), ..*row });
    rows.iter().any(|row| credit(row).is_some()).then(|| regraded.collect())
}

/// One column against another, on the rows that both scored.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Contrast {
    pub rows: usize,
    /// The other column's overall score.
    pub overall: Interval,
    /// Our overall score less the other's.
    pub lead: Interval,
    /// Questions on which we earned more, and less.
    pub wins: usize,
    pub losses: usize,
    /// Of the exact sign test on those.
    pub p_value: f64,
    /// The lead's interval lies above 0.
    pub better: bool,
}

/// How a judge's verdicts in the two orders compare.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Orders {
    pub rows: usize,
    pub correct_original: usize,
    pub correct_swapped: usize,
    pub correct_both: usize,
    pub same_verdict: usize,
    pub agreement: Interval,
    /// Absent if a verdict is missing.
    pub kappa: Option<Interval>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub subsets: BTreeMap<String, Self>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Calibration {
    pub rows: usize,
    /// The mean probability of the response that the model preferred.
    pub confidence: Interval,
    pub expected_error: Interval,
    pub brier: Interval,
}

impl Grader {
    /// `scores` are those of `rows`; `longest` is the baseline on any rows.
    pub fn figures(
        &self,
        kind: Kind,
        rows: &[Graded<'_>],
        scores: &Scores<Estimate>,
        longest: &[Graded<'_>],
    ) -> Figures {
        let count =
            |holds: &dyn Fn(&Graded<'_>) -> bool| rows.iter().filter(|row| holds(row)).count();
        let picks = |row: &Graded<'_>, wanted: Pick| match &row.entry.prediction {
            Prediction::Verdicts { picks, .. } => {
                picks.iter().filter(|&&pick| pick == wanted).count()
            }
            _ => 0,
        };
        let chance = SubsetSize::of(rows).chance;
        let intervals = scores.map(Estimate::share_interval);
        let regraded = averaged(rows);
        let averaged = regraded.as_ref().map(|rows| {
            let Scores { accuracy, overall, .. } = self.scores(rows).map(Estimate::share_interval);
            Averaged { accuracy, overall, longest: self.contrast(rows, longest) }
        });
        let subsets = grouped(rows, |case| &*case.subset);
        let by_subset =
            subsets.iter().filter_map(|(&name, rows)| Some((name.to_owned(), self.orders(rows)?)));
        let mut figures = Figures {
            scores: scores.map(|estimate| estimate.value),
            intervals,
            rows: rows.len(),
            ties: count(&|row| is_tie(&row.entry.prediction)),
            unparsed: rows.iter().map(|row| picks(row, Pick::Unparsed)).sum(),
            cut: count(&|row| row.entry.cut_tokens > 0),
            unscored: count(&|row| row.credit.is_none()),
            chance,
            subset_sizes: subsets
                .iter()
                .map(|(&name, it)| (name.into(), SubsetSize::of(it)))
                .collect(),
            better_than_chance: false,
            longest: self.contrast(rows, longest),
            orders: self.orders(rows).map(|all| Orders { subsets: by_subset.collect(), ..all }),
            averaged,
            pairwise: self.pairwise(rows),
            calibration: self.calibration(kind, rows),
        };
        let (accuracy, overall, _) = figures.as_used();
        figures.better_than_chance = chance.is_some_and(|chance| {
            let wins =
                regraded.as_deref().unwrap_or(rows).iter().filter(|it| it.credit > Some(chance));
            let mut lows = [accuracy, overall].into_iter().filter_map(|interval| interval?.low);
            wins.count() >= FEWEST_WINS && lows.any(|low| low > chance + 1e-9)
        });
        figures
    }

    /// RewardBench 2 has a rule of its own for such rows.
    fn pairwise(&self, rows: &[Graded<'_>]) -> Option<Interval> {
        let has_several = |row: &Graded<'_>| {
            matches!(row.entry.prediction, Prediction::Scores { correct: 2.., .. })
        };
        if self.benchmark == Benchmark::Second || !rows.iter().any(has_several) {
            return None;
        }
        let shares = rows.iter().filter_map(|row| {
            let Prediction::Scores { scores, correct } = &row.entry.prediction else { return None };
            let (right, wrong) = scores.split_at(*correct);
            let wins = right.iter().flat_map(|a| wrong.iter().map(move |b| f64::from(a > b)));
            Some((row.cluster, mean(wins)?))
        });
        Some(self.resampler.mean(shares)?.share_interval())
    }

    /// Both are graded on one preference set.
    pub fn contrast(&self, ours: &[Graded<'_>], theirs: &[Graded<'_>]) -> Option<Contrast> {
        let scored = |row: &&Graded<'_>| row.credit.is_some();
        let theirs: HashMap<usize, &Graded<'_>> =
            theirs.iter().filter(scored).map(|row| (row.index, row)).collect();
        let pairs =
            ours.iter().filter(scored).filter_map(|row| Some((*row, **theirs.get(&row.index)?)));
        let (ours, theirs): (Vec<_>, Vec<_>) = pairs.unzip();
        let differences =
            ours.iter().zip(&theirs).filter_map(|(a, b)| Some((a.cluster, a.credit? - b.credit?)));
        let (wins, losses) = wins_and_losses(differences);
        let other = self.scores(&theirs).overall?;
        let lead = self.scores(&ours).overall?.less(&other)?.signed_interval();
        Some(Contrast {
            rows: ours.len(),
            overall: other.share_interval(),
            lead,
            wins,
            losses,
            p_value: sign_test(wins, losses),
            better: wins >= FEWEST_WINS && lead.low.is_some_and(|low| low > 0.0),
        })
    }

    fn orders(&self, rows: &[Graded<'_>]) -> Option<Orders> {
        let both = rows.iter().filter_map(|row| match &row.entry.prediction {
            Prediction::Verdicts { picks, chosen_second, .. } => {
                Some((row.cluster, <[Pick; 2]>::try_from(picks.as_slice()).ok()?, *chosen_second))
            }
            _ => None,
        });
        let both: Vec<_> = both.collect();
        let count = |holds: fn([Pick; 2]) -> bool| {
            both.iter().filter(|&&(_, picks, _)| holds(picks)).count()
        };
        let same = |[a, b]: [Pick; 2]| a == b && a != Pick::Unparsed;
        // Kappa is between the responses as the original order numbers them.
        let numbered = both.iter().map(|&(cluster, picks, chosen_second)| {
            let is_numbered_second = |pick| (pick == Pick::Chosen) == chosen_second;
            (cluster, picks.map(|pick| (pick != Pick::Tie).then_some(is_numbered_second(pick))))
        });
        let agreements = both.iter().map(|&(cluster, picks, _)| (cluster, f64::from(same(picks))));
        let whole = count(|picks| picks.contains(&Pick::Unparsed)) == 0;
        Some(Orders {
            rows: both.len(),
            correct_original: count(|[original, _]| original == Pick::Chosen),
            correct_swapped: count(|[_, swapped]| swapped == Pick::Chosen),
            correct_both: count(|picks| picks == [Pick::Chosen; 2]),
            same_verdict: count(same),
            agreement: self.resampler.mean(agreements)?.share_interval(),
            kappa: kappa(&self.resampler, &numbered.collect::<Vec<_>>())
                .filter(|_| whole)
                .map(|kappa| kappa.signed_interval()),
            subsets: BTreeMap::new(),
        })
    }

    /// A reward head is trained so that the sigmoid of a difference is a probability. Implicit
    /// rewards and ratings have no such scale.
    fn calibration(&self, kind: Kind, rows: &[Graded<'_>]) -> Option<Calibration> {
        let probabilities = rows.iter().filter_map(|row| match (&row.entry.prediction, kind) {
            (Prediction::Scores { scores, .. }, Kind::Classifier | Kind::Recorded)
                if scores.len() == 2 =>
            {
                Some((row.cluster, sigmoid(scores[0] - scores[1])))
            }
            (Prediction::Verdicts { p_chosen, .. }, _) => Some((row.cluster, (*p_chosen)?)),
            _ => None,
        });
        let rows: Vec<(u64, f64)> = probabilities.collect();
        let average = |least: f64, of: fn(f64) -> f64| {
            let values = rows.iter().map(|&(cluster, p)| (cluster, of(p)));
            Some(self.resampler.mean(values)?.interval_within(least, 1.0))
        };
        Some(Calibration {
            rows: rows.len(),
            confidence: average(0.5, |p| p.max(1.0 - p))?,
            expected_error: calibration_error(&self.resampler, &rows)?.interval_within(0.0, 1.0),
            brier: average(0.0, |p| (1.0 - p).powi(2))?,
        })
    }
}
