//! How far this run's judge can be trusted. Thousands of verdicts from a useless judge still give
//! tight intervals, so the board alone cannot say.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::Arena;
use super::judge::{JudgeKind, VerdictDetail};
use super::probes::{Probe, ProbeResult, in_language};
use super::style::Style;
use crate::error::listed;
use crate::ranking::ratings::{Consensus, FitOptions};
use crate::record::{UNKNOWN_LANGUAGE, Verdict, Winner};
use crate::score::BothOrders;
use crate::stats::summary::{Interval, mean};

/// A judge is near chance below these shares of all probes, or of the off-topic ones, which are the
/// easiest; or below this agreement with human labels. Each needs enough cases to count.
pub(crate) const PROBES_BAR: (f64, usize) = (0.65, 8);
const OFF_TOPIC_BAR: (f64, usize) = (0.75, 6);
const AGREEMENT_BAR: (f64, usize) = (0.55, 30);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JudgeDiagnostics {
    pub name: String,
    pub kind: JudgeKind,
    #[serde(flatten)]
    pub overall: JudgeStats,
    pub languages: BTreeMap<String, JudgeStats>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rate {
    pub share: f64,
    pub count: usize,
}

impl Rate {
    pub fn of(scores: impl IntoIterator<Item = f64>) -> Option<Self> {
        let scores: Vec<_> = scores.into_iter().collect();
        Some(Self { count: scores.len(), share: mean(scores)? })
    }
}

/// From the shares of all probes passed, of the off-topic ones, and of agreement with people.
pub(crate) fn is_near_chance(
    probes: Option<Rate>,
    off_topic: Option<Rate>,
    agreement: Option<Rate>,
) -> bool {
    let bars = [(probes, PROBES_BAR), (off_topic, OFF_TOPIC_BAR), (agreement, AGREEMENT_BAR)];
    bars.iter()
        .any(|&(rate, (share, count))| rate.is_some_and(|it| it.count >= count && it.share < share))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JudgeStats {
    pub near_chance: bool,
    pub ties: Option<Rate>,
    /// Of pairs seen in both orders, those whose winner changed sides.
    pub order_flips: Option<Rate>,
    /// How often the answer shown first won.
    pub first_wins: Option<Rate>,
    pub longer_wins: Option<Rate>,
    /// The log-odds that twice the length earns, between answers of the same two systems.
    pub length_slope: Option<Interval>,
    /// How often the original beat its degraded copy; chance is a half.
    pub probes: BTreeMap<Probe, Rate>,
    pub all_probes: Option<Rate>,
    /// With human labels that are not ties, a tie by the judge counting half.
    pub agreement: Option<Rate>,
    /// The same for always choosing the longer answer.
    pub longest_agreement: Option<Rate>,
}

impl JudgeDiagnostics {
    pub(super) fn new(
        arena: &Arena,
        (name, kind): (&str, JudgeKind),
        detailed: &[Verdict<VerdictDetail>],
        probes: &[ProbeResult],
        style: &Style,
    ) -> Self {
        let stats = |language| stats(arena, kind, detailed, probes, style, language);
        let overall = stats(None);
        let codes = arena.set.index.languages();
        let languages = codes.iter().filter_map(|&code| match codes.len() {
            1 => (code != UNKNOWN_LANGUAGE).then(|| (code.to_owned(), overall.clone())),
            _ => Some((code.to_owned(), stats(Some(code)))),
        });
        let languages = languages.collect();
        Self { name: name.into(), kind, overall, languages }
    }

    /// A warning, if a judge that could be useless has been put to no test.
    pub fn untested(&self) -> Option<String> {
        let has_model = self.kind == JudgeKind::Jury || !self.kind.roles().is_empty();
        (has_model && self.overall.all_probes.or(self.overall.agreement).is_none()).then(|| {
            format!(
                "The judge ({}) was not tested, by probes or by --labels, so it may be guessing.",
                self.name
            )
        })
    }

    /// What must be said above the board, if the judge is near chance anywhere.
    pub fn alarm(&self) -> Option<String> {
        self.alarm_about("judge", "this ranking")
    }

    /// The same for a judge with another `title`, on which `result` rests.
    pub fn alarm_about(&self, title: &str, result: &str) -> Option<String> {
        let share = |rate: Rate| format!("{:.0}% of {}", 100.0 * rate.share, rate.count);
        if self.overall.near_chance {
            let JudgeStats { all_probes, probes, agreement, .. } = &self.overall;
            let evidence = [
                all_probes
                    .map(|rate| format!("it passed {} probes with a known winner", share(rate))),
                probes
                    .get(&Probe::OffTopic)
                    .map(|&rate| format!("it rejected {} off-topic answers", share(rate))),
                agreement.map(|rate| format!("it agreed with {} human labels", share(rate))),
            ];
            let evidence = evidence.into_iter().flatten().collect::<Vec<_>>().join("; ");
            return Some(format!(
                "The {title} ({}) is near chance, so do not trust {result}: {evidence}.",
                self.name
            ));
        }
        let weak = self.languages.iter().filter(|(_, stats)| stats.near_chance);
        let weak = listed(weak.map(|(code, _)| code.as_str()));
        (!weak.is_empty()).then(|| {
            format!(
                "The {title} ({}) is near chance in {weak}; do not trust {result} there.",
                self.name
            )
        })
    }
}

fn stats(
    arena: &Arena,
    kind: JudgeKind,
    detailed: &[Verdict<VerdictDetail>],
    probes: &[ProbeResult],
    style: &Style,
    language: Option<&str>,
) -> JudgeStats {
    let queries = &arena.set.index.queries;
    let in_scope = |query: usize| language.is_none_or(|code| queries[query].language == code);
    let detailed = detailed.iter().filter(|verdict| in_scope(verdict.query));
    let verdicts: Vec<_> = detailed.clone().map(|verdict| verdict.with_detail(())).collect();
    let (both_orders, first_wins) = match kind {
        JudgeKind::Recorded => {
            (recorded_orders(&verdicts), Rate::of(verdicts.iter().map(|v| v.winner.score())))
        }
        _ => {
            let lean = |both: &BothOrders| {
                both.orders.map(|p| Winner::favoured_by(0.5 + p.a - p.b).score())
            };
            let orders: Vec<_> =
                detailed.filter_map(|verdict| verdict.detail.both_orders()).map(lean).collect();
            let first_wins =
                Rate::of(orders.iter().flat_map(|&[first, second]| [first, 1.0 - second]));
            (orders, first_wins)
        }
    };
    let probed = || in_language(&arena.set, probes, language);
    let by_probe =
        |probe| Some((probe, Rate::of(probed().filter(|r| r.probe == probe).map(|r| r.score()))?));
    let unequal = verdicts.iter().filter(|verdict| style.longest(verdict) != 0.5);

    let is_decided = |label: &&Verdict| in_scope(label.query) && label.winner != Winner::Tie;
    let decided: Vec<_> = arena.labels.iter().filter(is_decided).collect();
    let judge =
        Consensus::of(if decided.is_empty() { &[] } else { &verdicts }, &FitOptions::default());
    let compared: Vec<_> =
        decided.into_iter().filter_map(|label| Some((label, judge.score(label)?))).collect();

    let flipped = |[first, second]: &[f64; 2]| f64::from((first - 0.5) * (second - 0.5) < 0.0);
    let mut stats = JudgeStats {
        near_chance: false,
        ties: Rate::of(verdicts.iter().map(|verdict| f64::from(verdict.winner == Winner::Tie))),
        order_flips: Rate::of(both_orders.iter().map(flipped)),
        first_wins,
        longer_wins: Rate::of(
            unequal.map(|verdict| agreement(verdict.score(), style.longest(verdict))),
        ),
        length_slope: style.length_slope(&verdicts, &arena.settings.method),
        probes: Probe::ALL.into_iter().filter_map(by_probe).collect(),
        all_probes: Rate::of(probed().map(|result| result.score())),
        agreement: Rate::of(
            compared.iter().map(|(label, judged)| agreement(*judged, label.winner.score())),
        ),
        longest_agreement: Rate::of(
            compared.iter().map(|(label, _)| agreement(style.longest(label), label.winner.score())),
        ),
    };
    let off_topic = stats.probes.get(&Probe::OffTopic).copied();
    stats.near_chance = is_near_chance(stats.all_probes, off_topic, stats.agreement);
    stats
}

/// 1 if `score` favours the side that won, 0 if the other, a half if neither.
pub(crate) fn agreement(score: f64, won: f64) -> f64 {
    1.0 - (Winner::favoured_by(score).score() - won).abs()
}

/// For pairs recorded in both orders, one system's mean score when shown first and second.
fn recorded_orders(verdicts: &[Verdict]) -> Vec<[f64; 2]> {
    let same_showing = |a: &Verdict, b: &Verdict| (a.query, a.a, a.b) == (b.query, b.a, b.b);
    let showings = || {
        verdicts
            .chunk_by(same_showing)
            .filter_map(|run| Some((run[0], mean(run.iter().map(Verdict::score))?)))
    };
    let scores: HashMap<_, _> = showings().map(|(v, score)| ((v.query, v.a, v.b), score)).collect();
    let reversed =
        |(v, score): (Verdict, f64)| Some([score, 1.0 - scores.get(&(v.query, v.b, v.a))?]);
    showings().filter(|(verdict, _)| verdict.a < verdict.b).filter_map(reversed).collect()
}
