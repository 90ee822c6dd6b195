//! Tests a judge without labels, on pairs made from the user's own answers so that the winner is
//! known.

use serde::{Deserialize, Serialize};

use super::judge::{Judge, VerdictDetail};
use crate::error::Result;
use crate::features::evidence::{abstains, answerable};
use crate::ranking::ratings::Ratings;
use crate::record::{Answer, AnswerSet, Verdict, Winner};
use crate::stats::random::stable_hash;
use crate::text::answer::prose;
use crate::text::perturb::{change_facts, cut_short, pad};
use crate::text::words::words;

/// A shorter answer is not plainly worse for being cut or padded, so it gets only the off-topic probe.
const FEWEST_WORDS: usize = 5;
/// Answers that are looked through for each one that is probed.
const CANDIDATES: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Probe {
    /// Against the answer to another query.
    OffTopic,
    /// Against itself with its numbers or names changed.
    ChangedFacts,
    /// Against its first quarter.
    CutShort,
    /// Against itself three times over.
    Padded,
}

impl Probe {
    pub const ALL: [Self; 4] = [Self::OffTopic, Self::ChangedFacts, Self::CutShort, Self::Padded];
}

#[derive(Default)]
pub(super) struct Probed {
    pub results: Vec<ProbeResult>,
    /// Probes on which the judge gave no verdict.
    pub unscored: usize,
    /// Probes were asked for, but none can be made, as where the better systems always abstain.
    pub nothing_to_probe: bool,
}

pub(super) struct ProbeResult {
    pub probe: Probe,
    /// With the original as A.
    pub verdict: Verdict<VerdictDetail>,
}

impl ProbeResult {
    /// 1 if the judge preferred the original, 0 if the degraded copy, a half for neither.
    pub fn score(&self) -> f64 {
        Winner::favoured_by(self.verdict.score()).score()
    }
}

/// Probes `count` answers of each language. They come from the better half of `ratings`, since
/// degrading an answer that is already wrong may not make it worse.
pub(super) fn probe(
    set: &AnswerSet,
    judge: &Judge,
    ratings: Option<&Ratings>,
    count: usize,
    seed: u64,
) -> Result<Probed> {
    let is_good = |system: usize| {
        ratings.is_none_or(|ratings| {
            let better =
                |than: f64| ratings.systems.iter().filter(|other| other.strength > than).count();
            ratings
                .of(system)
                .is_some_and(|rating| 2 * better(rating.strength) < ratings.systems.len())
        })
    };
    let good: Vec<_> = (0..set.index.systems.len()).map(is_good).collect();
    let cases = cases(set, &good, count, seed);
    let pairs: Vec<_> = cases.iter().map(|(_, original, degraded)| [*original, degraded]).collect();
    let verdicts = judge.compare(&pairs)?;
    let results = cases.iter().zip(&verdicts).filter_map(|(&(probe, ..), outcome)| {
        Some(ProbeResult { probe, verdict: outcome.value()?.clone() })
    });
    let results = Vec::from_iter(results);
    let nothing_to_probe = count > 0 && cases.is_empty();
    Ok(Probed { unscored: cases.len() - results.len(), results, nothing_to_probe })
}

/// Originals and their degraded copies, for `count` answers of each language by the `good` systems.
pub(crate) fn cases<'a>(
    set: &'a AnswerSet,
    good: &[bool],
    count: usize,
    seed: u64,
) -> Vec<(Probe, &'a Answer, Answer)> {
    let mut cases = Vec::new();
    for language in set.index.languages() {
        let in_pool =
            |answer: &&Answer| good[answer.system] && set.query_of(answer).language == language;
        let mut pool: Vec<_> = set.answers.iter().filter(in_pool).collect();
        pool.sort_by_cached_key(|a| {
            stable_hash(seed, &["probe", &set.query_of(a).id, &set.index.systems[a.system]])
        });
        // No copy is plainly worse than an abstention, or than an answer that should not have been given.
        let answers =
            |answer: &&Answer| answerable(set, answer) != Some(false) && !abstains(set, answer);
        let long_enough = |answer: &&Answer| words(&prose(answer).text).len() >= FEWEST_WORDS;
        let (long, short): (Vec<_>, Vec<_>) = pool
            .into_iter()
            .filter(answers)
            .take(count.saturating_mul(CANDIDATES))
            .partition(long_enough);
        let (originals, probes) =
            if long.is_empty() { (short, &Probe::ALL[..1]) } else { (long, &Probe::ALL[..]) };
        let originals = &originals[..count.min(originals.len())];
        for (index, &original) in originals.iter().enumerate() {
            let others = originals.iter().cycle().skip(index).take(originals.len());
            let unrelated = others
                .copied()
                .find(|other| other.question != original.question && other.text != original.text);
            cases.extend(probes.iter().filter_map(|&probe| {
                Some((probe, original, degrade(probe, original, unrelated)?))
            }));
        }
    }
    cases
}

fn degrade(probe: Probe, original: &Answer, unrelated: Option<&Answer>) -> Option<Answer> {
    let text = match probe {
        Probe::OffTopic => unrelated?.text.clone(),
        Probe::ChangedFacts => change_facts(&original.text, &original.passages)?,
        Probe::CutShort => cut_short(original.text.trim()),
        Probe::Padded => pad(original.text.trim()),
    };
    Some(Answer { text, ..original.clone() })
}

pub(super) fn in_language<'a>(
    set: &'a AnswerSet,
    results: &'a [ProbeResult],
    language: Option<&'a str>,
) -> impl Iterator<Item = &'a ProbeResult> {
    results.iter().filter(move |result| {
        language.is_none_or(|code| set.index.queries[result.verdict.query].language == code)
    })
}
