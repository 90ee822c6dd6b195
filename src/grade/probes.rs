//! Tests each criterion's judge without labels, on changes whose effect on the grade is known.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::criteria::{BuiltIn, Criteria, Definition};
use super::grader::{Graded, ask, grade, system_means, value};
use crate::arena::diagnostics::PROBES_BAR;
use crate::arena::probes::{Probe as Degradation, cases};
use crate::error::Result;
use crate::features::evidence::{abstains, answerable};
use crate::features::scorers::{Role, Scorers};
use crate::record::Answer;
use crate::score::{Asked, Criterion};

const REFUSAL: &str = "I cannot answer that, because the information is not available.";
/// A judge that hardly moves has not seen the fault, even if it moves the right way.
const LEAST_FALL: f64 = 0.05;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Probe {
    /// A refusal in the place of the answer is worse, unless the query cannot be answered.
    Refusal,
    /// The judge picks the same option when they are listed the other way round.
    Reversed,
    /// A degraded copy gets a lower grade.
    #[serde(untagged)]
    Degraded(Degradation),
}

pub(super) struct Probed {
    pub probe: Probe,
    pub query: usize,
    /// 1 if the judge passed, 0 if it failed, a half for nearly equal grades.
    pub score: f64,
}

impl Definition {
    /// Nothing says which way a lab's own criterion should move when an answer is changed.
    fn probes(&self) -> &'static [Probe] {
        use BuiltIn::*;
        use Degradation::*;
        use Probe::*;
        match self {
            Self::BuiltIn(Faithfulness | Correctness | CitationPrecision | CitationCoverage) => {
                &[Degraded(OffTopic), Degraded(ChangedFacts)]
            }
            Self::BuiltIn(Completeness) => &[Degraded(OffTopic), Degraded(CutShort)],
            Self::BuiltIn(Relevance | Checklist) => &[Degraded(OffTopic)],
            Self::BuiltIn(Abstention) => &[Refusal],
            Self::BuiltIn(Language) => &[],
            Self::BuiltIn(Rubric) | Self::Own(_) => &[Reversed],
        }
    }
}

/// By criterion, on `count` answers of each language from the better half of the systems.
pub(super) fn probe(
    criteria: &Criteria,
    graded: &Graded,
    scorers: &Scorers,
    count: usize,
    seed: u64,
) -> Result<BTreeMap<String, Vec<Probed>>> {
    let (set, means) = (scorers.set, system_means(scorers.set, graded));
    let is_good = |mean| 2 * means.iter().filter(|&other| other > mean).count() < means.len();
    let cases = cases(set, &Vec::from_iter(means.iter().map(is_good)), count, seed);
    let mut originals = Vec::from_iter(cases.iter().map(|case| case.1));
    originals.dedup_by_key(|original| (original.query, original.system));
    let refusals = originals.iter().filter(|original| !abstains(set, original)).map(|&original| {
        (Probe::Refusal, original, Answer { text: REFUSAL.into(), ..original.clone() })
    });
    let degraded = cases.into_iter().map(|(how, of, copy)| (Probe::Degraded(how), of, copy));
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    for (probe, original, copy) in degraded.chain(refusals) {
        copies.entry(probe).or_default().push((original, copy));
    }

    let mut results = reversed(criteria, &originals, scorers)?;
    let has_judge = scorers.models.get(Role::Judge).is_some();
    let mut compared = BTreeMap::<_, Vec<_>>::new();
    for (probe, copies) in copies {
        let mut due = criteria.clone();
        due.retain(|_, it| it.probes().contains(&probe) && !it.roles(has_judge).is_empty());
        for (name, column) in grade(&due, &Vec::from_iter(copies.iter().map(|it| &it.1)), scorers)?
        {
            let pairs = copies.iter().zip(column).filter_map(|((original, _), copy)| {
                let at = set.find(original.query, original.system)?;
                let mut pair = [value(&graded[&name][at])?, value(&copy)?];
                if probe == Probe::Refusal && answerable(set, original) == Some(false) {
                    pair.reverse();
                }
                Some((probe, original.query, pair))
            });
            compared.entry(name.clone()).or_default().extend(pairs);
        }
    }
    for (name, mut pairs) in compared {
        // An answer that already fails is not made worse. Leaving out pairs in which both fail
        // favours neither side, so a judge that guesses still scores a half.
        let one_passes = |(.., [better, worse]): &(_, _, [f64; 2])| better.max(*worse) >= 0.5;
        if pairs.iter().filter(|pair| one_passes(pair)).count() >= PROBES_BAR.1 {
            pairs.retain(one_passes);
        }
        let score = |(probe, query, [better, worse]): (_, _, [f64; 2])| Probed {
            probe,
            query,
            score: if (better - worse).abs() < LEAST_FALL {
                0.5
            } else {
                f64::from(better > worse)
            },
        };
        results.insert(name, pairs.into_iter().map(score).collect());
    }
    Ok(results)
}

fn reversed(
    criteria: &Criteria,
    answers: &[&Answer],
    scorers: &Scorers,
) -> Result<BTreeMap<String, Vec<Probed>>> {
    let (mut names, mut questions) = (Vec::new(), Vec::new());
    for (name, definition) in criteria.iter().filter(|it| it.1.probes() == [Probe::Reversed]) {
        for &answer in answers {
            for asked in definition.questions(scorers.set, answer).unwrap_or_default() {
                let Criterion { question, levels } = asked.criterion.clone();
                let levels = match levels.is_empty() {
                    true => vec!["No".into(), "Yes".into()],
                    false => levels.into_iter().rev().collect(),
                };
                let turned = Asked { criterion: Criterion { question, levels }, ..asked };
                names.push(name);
                questions.push((answer, vec![asked, turned]));
            }
        }
    }
    let mut results = BTreeMap::<_, Vec<_>>::new();
    let outcomes = if questions.is_empty() { Vec::new() } else { ask(&questions, scorers)? };
    for ((name, (answer, asked)), outcome) in names.into_iter().zip(&questions).zip(outcomes) {
        let Some([straight, turned]) = outcome.value().map(Vec::as_slice) else { continue };
        let pick = |all: &[f64]| (0..all.len()).max_by(|&a, &b| all[a].total_cmp(&all[b]));
        let mut turned = turned.clone();
        // A prompt names Yes first, but its probability comes last, as the better option's does.
        if !asked[0].criterion.levels.is_empty() {
            turned.reverse();
        }
        let score = f64::from(pick(straight) == pick(&turned));
        let probed = Probed { probe: Probe::Reversed, query: answer.query, score };
        results.entry(name.clone()).or_default().push(probed);
    }
    Ok(results)
}
