//! How far this run's judge can be trusted. Thousands of verdicts from a useless judge still give
//! tight intervals, so the board alone cannot say.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Arena;
use super::judge::{JudgeKind, VerdictDetail};
use super::probes::{Probe, ProbeResult, Probed, in_language};
use super::style::Style;
use crate::caveat::{Caveat, Kind};
use crate::error::listed;
use crate::ranking::ratings::{Consensus, FitOptions};
use crate::record::{UNKNOWN_LANGUAGE, Verdict, Winner, cluster_id};
use crate::score::BothOrders;
use crate::stats::bounded::Mean;
use crate::stats::summary::{Interval, mean};

/// A judge is near chance below these shares of all probes, or of the off-topic ones, which are the
/// easiest; or below this agreement with human labels. Each needs enough cases to count.
pub(crate) const PROBES_BAR: (f64, usize) = (0.65, 8);
const OFF_TOPIC_BAR: (f64, usize) = (0.75, 6);
const AGREEMENT_BAR: (f64, usize) = (0.55, 30);
/// Labels whose interval reaches this agreement leave it open whether the judge is of use.
const USEFUL_AGREEMENT: f64 = 0.6;

pub(crate) const NEAR_CHANCE_REMEDY: &str = "Choose another judge.";
pub(crate) const UNTESTED_REMEDY: &str = "Give it more --probes or --labels.";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JudgeDiagnostics {
    pub name: String,
    pub kind: JudgeKind,
    #[serde(flatten)]
    pub overall: JudgeStats,
    pub languages: BTreeMap<String, JudgeStats>,
    #[serde(default)]
    pub unscored_probes: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nothing_to_probe: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rate {
    pub share: f64,
    pub count: usize,
    /// The 95% interval, of a rate that is held against human labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub low: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub high: Option<f64>,
}

impl Rate {
    pub fn new(share: f64, count: usize) -> Self {
        Self { share, count, low: None, high: None }
    }

    pub fn of(scores: impl IntoIterator<Item = f64>) -> Option<Self> {
        let scores: Vec<_> = scores.into_iter().collect();
        Some(Self::new(mean(scores.iter().copied())?, scores.len()))
    }
}

impl From<Mean> for Rate {
    fn from(Mean { mean, low, high, count }: Mean) -> Self {
        Self { share: mean, count, low: Some(low), high: Some(high) }
    }
}

/// As in "52% of 40 (37 to 67)".
impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let percent = |share: f64| (100.0 * share).round() + 0.0;
        write!(formatter, "{}% of {}", percent(self.share), self.count)?;
        self.low.zip(self.high).map_or(Ok(()), |(low, high)| {
            write!(formatter, " ({} to {})", percent(low), percent(high))
        })
    }
}

/// From the shares of all probes passed, of the off-topic ones, and of agreement with people.
pub(crate) fn is_near_chance(
    probes: Option<Rate>,
    off_topic: Option<Rate>,
    agreement: Option<Rate>,
) -> bool {
    let is_under = |rate: Rate, (share, count)| {
        let is_settled = rate.high.is_none_or(|high| high < USEFUL_AGREEMENT);
        rate.count >= count && rate.share < share && is_settled
            || rate.high.is_some_and(|high| high < 0.5)
    };
    let bars = [(probes, PROBES_BAR), (off_topic, OFF_TOPIC_BAR), (agreement, AGREEMENT_BAR)];
    bars.iter().any(|&(rate, bar)| rate.is_some_and(|rate| is_under(rate, bar)))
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
    /// The first less the second, label by label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lead_over_longest: Option<Rate>,
}

impl JudgeStats {
    /// Why a judge of this `kind` cannot be relied on, if so. Enough labels outweigh the probes.
    pub fn doubt(&self, kind: JudgeKind) -> Option<Kind> {
        let is_probed = self.all_probes.is_some_and(|rate| rate.count >= PROBES_BAR.1);
        let labels = self.agreement.map_or(0, |rate| rate.count);
        // Release 0.1.0 stored no interval.
        let beats_guessing = self
            .agreement
            .is_some_and(|rate| rate.low.map_or(labels >= AGREEMENT_BAR.1, |low| low > 0.5));
        let has_model = kind == JudgeKind::Jury || !kind.roles().is_empty();
        if self.near_chance {
            Some(Kind::JudgeNearChance)
        } else if self.lead_over_longest.and_then(|lead| lead.high).is_some_and(|high| high < 0.0) {
            Some(Kind::WeakJudge)
        } else {
            let needs_labels = labels >= AGREEMENT_BAR.1 || has_model && !is_probed;
            (needs_labels && !beats_guessing).then_some(Kind::UntestedJudge)
        }
    }

    fn evidence(&self) -> String {
        let evidence = [
            self.all_probes.map(|rate| format!("it passed {rate} probes with a known winner")),
            self.probes
                .get(&Probe::OffTopic)
                .map(|it| format!("it rejected {it} off-topic answers")),
            self.agreement.map(|rate| format!("its agreement with human labels is {rate}")),
            self.longest_agreement.map(|rate| format!("that of the longer answer is {rate}")),
        ];
        let evidence = Vec::from_iter(evidence.into_iter().flatten()).join("; ");
        if evidence.is_empty() {
            "it was not tested, by probes or by --labels".into()
        } else {
            evidence
        }
    }
}

impl JudgeDiagnostics {
    pub(super) fn new(
        arena: &Arena,
        (name, kind): (&str, JudgeKind),
        detailed: &[Verdict<VerdictDetail>],
        probes: &Probed,
        style: &Style,
    ) -> Self {
        let stats = |language| stats(arena, kind, detailed, &probes.results, style, language);
        let overall = stats(None);
        let codes = arena.set.index.languages();
        let languages = codes.iter().filter_map(|&code| match codes.len() {
            1 => (code != UNKNOWN_LANGUAGE).then(|| (code.to_owned(), overall.clone())),
            _ => Some((code.to_owned(), stats(Some(code)))),
        });
        let languages = languages.collect();
        let &Probed { unscored: unscored_probes, nothing_to_probe, .. } = probes;
        Self { name: name.into(), kind, overall, languages, unscored_probes, nothing_to_probe }
    }

    /// Of a judge with this `title`, on which `result` rests.
    pub fn caveats(&self, title: &str, result: &str) -> Vec<Caveat> {
        let (judge, overall) = (format!("The {title} ({})", self.name), &self.overall);
        let mut caveats = Vec::new();
        for (kind, fault, remedy) in [
            (Kind::JudgeNearChance, "is near chance", NEAR_CHANCE_REMEDY),
            (Kind::WeakJudge, "does worse than picking the longer answer", NEAR_CHANCE_REMEDY),
            (Kind::UntestedJudge, "is untested and may be guessing", UNTESTED_REMEDY),
        ] {
            let has_it = |stats: &JudgeStats| stats.doubt(self.kind) == Some(kind);
            let codes = self.languages.iter().filter(|(_, stats)| has_it(stats));
            let codes = Vec::from_iter(codes.map(|(code, _)| code));
            if has_it(overall) {
                let message =
                    format!("{judge} {fault}, so do not trust {result}: {}.", overall.evidence());
                // `evidence` decides on abstentions by a rule, which no probe could test.
                let is_by_rule = self.nothing_to_probe
                    && self.kind == JudgeKind::Evidence
                    && overall.agreement.is_none();
                caveats.push(Caveat::new(kind, message).blocking_if(!is_by_rule, remedy));
            } else if !codes.is_empty() && overall.doubt(self.kind).is_none() {
                let message =
                    format!("{judge} {fault} in {}; do not trust {result} there.", listed(&codes));
                caveats.push(Caveat::new(kind, message).blocking(remedy).within(codes));
            }
        }
        let is_no_better = |lead: &Rate| lead.count >= AGREEMENT_BAR.1 && lead.low <= Some(0.0);
        if overall.lead_over_longest.as_ref().is_some_and(is_no_better)
            && !matches!(overall.doubt(self.kind), Some(Kind::WeakJudge | Kind::JudgeNearChance))
            && self.kind != JudgeKind::Longest
        {
            let message = format!(
                "{judge} is not shown to be better than picking the longer answer: {}.",
                overall.evidence()
            );
            caveats.push(Caveat::new(Kind::WeakJudge, message));
        }
        caveats.extend((self.unscored_probes > 0).then(|| {
            let message = format!("{judge} gave no verdict on {} probes.", self.unscored_probes);
            Caveat::new(Kind::Unscored, message)
        }));
        caveats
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
        JudgeKind::Recorded => (recorded_orders(&verdicts), recorded_first_wins(&verdicts)),
        _ => {
            let orders = detailed.filter_map(|verdict| verdict.detail.both_orders());
            let orders = Vec::from_iter(orders.map(BothOrders::leanings));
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
    let right = |label: &Verdict| {
        let scores = [judge.score(label)?, style.longest(label)];
        let right = scores.map(|score| agreement(score, label.winner.score()));
        Some((cluster_id(&queries[label.query].id), right))
    };
    let compared = Vec::from_iter(decided.into_iter().filter_map(right));
    let on_labels = |least: f64, of: fn([f64; 2]) -> f64| {
        let values = compared.iter().map(|&(query, right)| (query, of(right)));
        Mean::between(least, 1.0, &Vec::from_iter(values)).map(Rate::from)
    };

    let mut stats = JudgeStats {
        near_chance: false,
        ties: Rate::of(verdicts.iter().map(|verdict| f64::from(verdict.winner == Winner::Tie))),
        order_flips: Rate::of(both_orders.into_iter().map(|both| f64::from(flips(both)))),
        first_wins,
        longer_wins: Rate::of(
            unequal.map(|verdict| agreement(verdict.score(), style.longest(verdict))),
        ),
        length_slope: style.length_slope(&verdicts, &arena.settings.method),
        probes: Probe::ALL.into_iter().filter_map(by_probe).collect(),
        all_probes: Rate::of(probed().map(|result| result.score())),
        agreement: on_labels(0.0, |[judge, _]| judge),
        longest_agreement: on_labels(0.0, |[_, longest]| longest),
        lead_over_longest: on_labels(-1.0, |[judge, longest]| judge - longest),
    };
    let off_topic = stats.probes.get(&Probe::OffTopic).copied();
    stats.near_chance = is_near_chance(stats.all_probes, off_topic, stats.agreement);
    stats
}

/// Whether the winner changes sides, from one system's share of the win in each order.
pub(crate) fn flips([first, second]: [f64; 2]) -> bool {
    (first - 0.5) * (second - 0.5) < 0.0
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

/// Many files store two systems in a fixed order, whichever was shown first, and there the first
/// one's wins are just its strength. So each two count only as often as they met in both orders.
fn recorded_first_wins(verdicts: &[Verdict]) -> Option<Rate> {
    let mut scores = BTreeMap::<_, Vec<f64>>::new();
    verdicts.iter().for_each(|v| scores.entry((v.a, v.b)).or_default().push(v.winner.score()));
    let balanced = scores.iter().flat_map(|(&(a, b), own)| {
        own.iter().copied().take(scores.get(&(b, a)).map_or(0, Vec::len))
    });
    Rate::of(balanced)
}
