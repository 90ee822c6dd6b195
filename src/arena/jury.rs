//! Several judges as one, each member's record, and how far two judges agree.

use serde::{Deserialize, Serialize};

use super::Arena;
use super::diagnostics::{JudgeDiagnostics, Rate};
use super::judge::VerdictDetail;
use super::judging::plain;
use super::probes::{ProbeResult, Probed};
use super::style::Style;
use crate::outcome::Outcome;
use crate::ranking::board::{Board, Standing};
use crate::ranking::ratings::{Consensus, FitOptions, Ratings};
use crate::record::{Index, Verdict, Winner};
use crate::stats::agreement::kappa;
use crate::stats::estimate::Resampler;
use crate::stats::summary::kendall_tau;

/// What one member said of a pair.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub judge: String,
    pub winner: Winner,
    pub p_a: f64,
    #[serde(flatten)]
    pub detail: VerdictDetail,
}

/// The mean of the members' probabilities. A pair that one of them fails on is unscored, so that
/// every verdict is the whole jury's.
pub(super) fn combine<'a>(
    outcomes: impl Iterator<Item = (&'a str, &'a Outcome<Verdict<VerdictDetail>>)>,
) -> Outcome<Verdict<VerdictDetail>> {
    let (mut votes, mut all_cut, mut pair) = (Vec::new(), 0, None);
    for (name, outcome) in outcomes {
        match outcome {
            Outcome::Unscored(reason) => return Outcome::Unscored(format!("{name}: {reason}")),
            Outcome::Scored { value, cut_tokens } => {
                let (winner, p_a, detail) = (value.winner, value.score(), value.detail.clone());
                votes.push(Vote { judge: name.into(), winner, p_a, detail });
                (all_cut, pair) = (all_cut + cut_tokens, Some(value));
            }
        }
    }
    let Some(pair) = pair else { return Outcome::Unscored("the jury has no member".into()) };
    let p_a = votes.iter().map(|vote| vote.p_a).sum::<f64>() / votes.len() as f64;
    let (winner, detail) = (Winner::favoured_by(p_a), VerdictDetail::Jury { votes });
    Outcome::Scored {
        value: Verdict { winner, p_a: Some(p_a), ..pair.with_detail(detail) },
        cut_tokens: all_cut,
    }
}

/// One member's part in a jury's verdict.
fn vote_of(member: usize, verdict: &Verdict<VerdictDetail>) -> Option<Verdict<VerdictDetail>> {
    let Vote { winner, p_a, detail, .. } = verdict.detail.votes().get(member)?.clone();
    Some(Verdict { winner, p_a: Some(p_a), ..verdict.with_detail(detail) })
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Jury {
    pub members: Vec<MemberRecord>,
    /// Of each two members.
    pub agreement: Vec<Agreement>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct MemberRecord {
    #[serde(flatten)]
    pub judge: JudgeDiagnostics,
    /// The board that it would give alone.
    pub systems: Vec<Standing>,
}

impl Jury {
    /// `None` for a single judge.
    pub(super) fn new(
        arena: &Arena,
        detailed: &[Verdict<VerdictDetail>],
        probes: &Probed,
        style: &Style,
    ) -> Option<Self> {
        let panel = Some(&arena.panel.first).filter(|members| members.len() > 1)?;
        let (index, method) = (&arena.set.index, &arena.settings.method.always_finite());
        let (mut members, mut votes) = (Vec::new(), Vec::new());
        for (at, member) in panel.iter().enumerate() {
            let own = Vec::from_iter(detailed.iter().filter_map(|verdict| vote_of(at, verdict)));
            let probed = |result: &ProbeResult| {
                Some(ProbeResult { verdict: vote_of(at, &result.verdict)?, ..*result })
            };
            let results = probes.results.iter().filter_map(probed).collect();
            let probes = Probed { results, ..*probes };
            let verdicts = plain(&own);
            let ratings = Ratings::fit(index, &verdicts, &[], method).unwrap_or_default();
            members.push(MemberRecord {
                judge: JudgeDiagnostics::new(
                    arena,
                    (&member.name, member.kind),
                    &own,
                    &probes,
                    style,
                ),
                systems: Board::new(&ratings, index).systems,
            });
            votes.push((member.name.clone(), verdicts));
        }
        Some(Self { members, agreement: Agreement::of_each_two(&votes, index, method) })
    }
}

/// Between two judges, on the pairs that both decided.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Agreement {
    pub judges: [String; 2],
    /// How often they favour the same answer, or both neither.
    pub same_winner: Option<Rate>,
    /// Cohen's.
    pub kappa: Option<f64>,
    /// Kendall's, between the strengths that each would give from those pairs.
    pub tau: Option<f64>,
}

impl Agreement {
    /// Of those that share a pair.
    pub(super) fn of_each_two(
        judges: &[(String, Vec<Verdict>)],
        index: &Index,
        method: &FitOptions,
    ) -> Vec<Self> {
        let pairs = (0..judges.len()).flat_map(|b| (0..b).map(move |a| [&judges[a], &judges[b]]));
        let all = pairs.map(|pair| Self::new(pair.map(|it| (&*it.0, &*it.1)), index, method));
        all.filter(|it| it.same_winner.is_some()).collect()
    }

    pub(super) fn new(judges: [(&str, &[Verdict]); 2], index: &Index, method: &FitOptions) -> Self {
        let first = Consensus::of(judges[0].1, &FitOptions::default());
        let both = judges[1].1.iter().filter_map(|second| {
            let p_a = first.score(second)?;
            Some((Verdict { winner: Winner::favoured_by(p_a), p_a: Some(p_a), ..*second }, *second))
        });
        let (first, second): (Vec<_>, Vec<_>) = both.unzip();
        let sides = first
            .iter()
            .zip(&second)
            .map(|(a, b)| (0, [a, b].map(|it| Winner::favoured_by(it.score()))));
        let sides = Vec::from_iter(sides);
        let rough = FitOptions { bootstrap: 0, ..method.always_finite() };
        let [first, second] =
            [first, second].map(|it| Ratings::fit(index, &it, &[], &rough).unwrap_or_default());
        let strengths =
            first.main_group().filter_map(|it| Some((it.strength, second.of(it.system)?.strength)));
        let (first, second): (Vec<_>, Vec<_>) = strengths.unzip();
        Self {
            judges: judges.map(|(name, _)| name.into()),
            same_winner: Rate::of(sides.iter().map(|(_, [a, b])| f64::from(a == b))),
            kappa: kappa(&Resampler::new(0, 0), &sides).map(|kappa| kappa.value),
            // Of two systems it could only be 1 or -1.
            tau: kendall_tau(&first, &second).filter(|_| first.len() > 2),
        }
    }
}
