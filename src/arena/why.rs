//! Why a system wins: what its answers are like, and how it loses. `docs/why.md` has the rules.

use std::collections::{BTreeMap, BTreeSet};

use clap::ValueEnum;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::run::details::{Details, Measures};
use super::run::records::Records;
use crate::features::evidence::{abstains, answerable};
use crate::features::quality::RELEVANCE_TEMPERATURE;
use crate::features::sentences::SentenceSupport;
use crate::features::{Feature, Features};
use crate::ranking::board::Board;
use crate::record::{AnswerSet, Verdict, Winner, cluster_id};
use crate::stats::bounded::Mean;
use crate::stats::summary::{TAIL, mean, sigmoid, student_quantile, variance};
use crate::text::answer::{is_in_language, prose};

/// The measures that are not features.
pub(crate) const UNSUPPORTED: &str = "unsupported_sentences";
pub(crate) const WRONG_LANGUAGE: &str = "wrong_language";
pub(crate) const ABSTAINS: &str = "abstains";
pub(crate) const BAD_CITATION: &str = "bad_citation";
/// Features that tell the kinds of loss apart.
pub(crate) const RELEVANCE: &str = "answer_relevance";
pub(crate) const COVERAGE: &str = "reference_recall";
pub(crate) const LENGTH: &str = "length";

/// On a scale from 0 to 1, the loser must trail by this much for a loss to be of that kind.
const CLEAR_GAP: f64 = 0.25;
const MOST_DIFFERENCES: usize = 5;

/// A loss is of the first kind that fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Loss {
    WronglyAbstained,
    WrongLanguage,
    OffTopic,
    Unsupported,
    Incomplete,
    BadCitation,
    Other,
}

impl Loss {
    /// Each with the measure that it needs.
    const ALL: [(Self, &str); 7] = [
        (Self::WronglyAbstained, ABSTAINS),
        (Self::WrongLanguage, WRONG_LANGUAGE),
        (Self::OffTopic, RELEVANCE),
        (Self::Unsupported, UNSUPPORTED),
        (Self::Incomplete, LENGTH),
        (Self::BadCitation, BAD_CITATION),
        (Self::Other, LENGTH),
    ];

    pub fn words(self) -> &'static str {
        match self {
            Self::WronglyAbstained => "wrongly abstained",
            Self::WrongLanguage => "wrong language",
            Self::OffTopic => "off topic",
            Self::Unsupported => "unsupported",
            Self::Incomplete => "incomplete",
            Self::BadCitation => "bad citation",
            Self::Other => "other",
        }
    }

    /// `None` for a tie.
    pub(super) fn of<D>(verdict: &Verdict<D>, details: &Details) -> Option<Self> {
        let set = &details.set;
        let sides = sides(verdict)?.map(|system| set.find(verdict.query, system));
        let [Some(winner), Some(loser)] = sides else { return Some(Self::Other) };
        let both = |name| details.value(name, winner).zip(details.value(name, loser));
        let has_more = |name| both(name).is_some_and(|(won, lost)| lost - won >= CLEAR_GAP);
        if details.value(ABSTAINS, loser) == Some(1.0) {
            let is_wrong =
                has_more(ABSTAINS) && answerable(set, &set.answers[loser]) != Some(false);
            return Some(if is_wrong { Self::WronglyAbstained } else { Self::Other });
        }
        let is_off_topic = |(won, lost): (f64, f64)| {
            let [won, lost] = [won, lost].map(|logit| sigmoid(logit / RELEVANCE_TEMPERATURE));
            lost < 0.5 && won - lost >= CLEAR_GAP
        };
        let is_short = both(LENGTH).is_some_and(|(won, lost)| lost < won / 2.0);
        // An abstention states nothing, and so nothing unsupported.
        let unsupported = |at| details.value(UNSUPPORTED, at).unwrap_or(0.0);
        Some(if has_more(WRONG_LANGUAGE) {
            Self::WrongLanguage
        } else if both(RELEVANCE).is_some_and(is_off_topic) {
            Self::OffTopic
        } else if unsupported(loser) - unsupported(winner) >= CLEAR_GAP {
            Self::Unsupported
        } else if both(COVERAGE).map_or(is_short, |(won, lost)| won - lost >= CLEAR_GAP) {
            Self::Incomplete
        } else if has_more(BAD_CITATION) {
            Self::BadCitation
        } else {
            Self::Other
        })
    }
}

/// The winner and the loser.
pub(crate) fn sides<D>(verdict: &Verdict<D>) -> Option<[usize; 2]> {
    match verdict.winner {
        Winner::ModelA => Some([verdict.a, verdict.b]),
        Winner::ModelB => Some([verdict.b, verdict.a]),
        Winner::Tie => None,
    }
}

/// The features and the measures that follow from them, less those that no answer has.
pub(super) fn measures(
    set: &AnswerSet,
    features: &Features,
    sentences: &[Vec<SentenceSupport>],
) -> Measures {
    let proses: Vec<_> = (set.answers.par_iter().map(|answer| (answer, prose(answer))))
        .map(|(answer, cited)| {
            let is_wrong = |&(_, at): &(_, usize)| answer.passages[at].relevant == Some(false);
            let is_bad = !cited.dangling.is_empty() || cited.citations.iter().any(is_wrong);
            (is_bad, cited.citations.is_empty(), abstains(set, answer))
        })
        .collect();
    // Systems that were never asked to cite are not at fault.
    let are_citing = proses.iter().any(|&(_, is_uncited, _)| !is_uncited);
    let measure = |name: &str, at: usize| {
        let (answer, (is_bad, is_uncited, abstains)) = (&set.answers[at], proses[at]);
        match name {
            LENGTH => Some(answer.length() as f64),
            ABSTAINS => Some(abstains.into()),
            UNSUPPORTED => mean(sentences[at].iter().map(|it| f64::from(!it.supported))),
            BAD_CITATION => (are_citing && !abstains && !answer.passages.is_empty())
                .then(|| f64::from(is_bad || is_uncited)),
            // With more than a half, no other language can be likelier.
            _ if features.0.get(&Feature::TargetLanguage)?[at]? > 0.5 => Some(0.0),
            _ => is_in_language(set, answer).map(|is_in| f64::from(!is_in)),
        }
    };
    let column = |name: &str| {
        let values = (0..set.answers.len()).into_par_iter().map(|at| measure(name, at));
        (name.to_owned(), values.collect::<Vec<_>>())
    };
    let own = [LENGTH, ABSTAINS, UNSUPPORTED, BAD_CITATION, WRONG_LANGUAGE].map(column);
    let all =
        features.0.iter().map(|(feature, values)| (feature.name(), values.clone())).chain(own);
    all.filter(|(_, values)| values.iter().any(Option::is_some)).collect()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Why {
    pub systems: BTreeMap<String, Profile>,
    /// The best system against each other, and each against the next.
    pub differences: Vec<Contrast>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub measures: BTreeMap<String, Mean>,
    /// Verdicts lost. A kind that the run could not measure is absent.
    pub losses: BTreeMap<Loss, usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contrast {
    pub model_a: String,
    pub model_b: String,
    /// Those that clearly differ, the largest difference first.
    pub measures: Vec<Difference>,
}

/// A's measure less B's, on the queries that both have it for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Difference {
    pub measure: String,
    #[serde(flatten)]
    pub difference: Mean,
}

/// One measure of every answer.
struct Column<'a> {
    name: &'a str,
    values: &'a [Option<f64>],
    /// 0 and 1, or the extremes of the run where it goes beyond them.
    bounds: (f64, f64),
    deviation: f64,
}

/// Holds systems' answers against each other.
pub(crate) struct Explainer<'a> {
    records: &'a Records,
    columns: Vec<Column<'a>>,
    /// The places of each system's answers.
    answers: Vec<Vec<usize>>,
}

impl<'a> Explainer<'a> {
    /// On the answers to the queries that are `in_scope`.
    pub fn new(records: &'a Records, in_scope: impl Fn(usize) -> bool) -> Self {
        let Details { set, measures, .. } = &records.details;
        let column = |(name, values): (&'a String, &'a Vec<Option<f64>>)| {
            let known = Vec::from_iter(values.iter().flatten().copied());
            let bounds = known.iter().fold((0.0, 1.0), |(low, high), x| (x.min(low), x.max(high)));
            Column { name, values, bounds, deviation: variance(&known).unwrap_or(0.0).sqrt() }
        };
        let mut answers = vec![Vec::new(); set.index.systems.len()];
        for (at, answer) in set.answers.iter().enumerate().filter(|it| in_scope(it.1.query)) {
            answers[answer.system].push(at);
        }
        Self { records, columns: measures.iter().map(column).collect(), answers }
    }

    fn cluster(&self, answer: usize) -> &'a str {
        let set = &self.records.details.set;
        cluster_id(&set.query_of(&set.answers[answer]).id)
    }

    pub(super) fn why(&self, board: &Board) -> Why {
        let details = &self.records.details;
        let index = &details.set.index;
        let kinds =
            Loss::ALL.into_iter().filter(|(_, needs)| details.measures.contains_key(*needs));
        let none = BTreeMap::from_iter(kinds.map(|(kind, _)| (kind, 0)));
        let mut counts = vec![none; index.systems.len()];
        for ([_, loser], loss) in self.records.losses(|_| true) {
            *counts[loser].entry(loss).or_default() += 1;
        }
        let profile = |(system, losses): (usize, _)| {
            let of_column = |&Column { name, values, bounds: (least, most), .. }: &Column| {
                let own = self.answers[system].iter();
                let own = own.filter_map(|&at| Some((self.cluster(at), values[at]?)));
                Some((name.to_owned(), Mean::between(least, most, &Vec::from_iter(own))?))
            };
            let measures = self.columns.iter().filter_map(of_column).collect();
            (index.systems[system].clone(), Profile { measures, losses })
        };
        let first = board.groups().next().unwrap_or_default().iter();
        let order = Vec::from_iter(first.filter_map(|it| index.system(&it.system)));
        let pairs = BTreeSet::from_iter((1..order.len()).flat_map(|at| [[0, at], [at - 1, at]]));
        let contrast = |places: &[usize; 2]| {
            let pair = places.map(|at| order[at]);
            let [model_a, model_b] = pair.map(|system| index.systems[system].clone());
            Contrast { model_a, model_b, measures: self.differences(pair) }
        };
        Why {
            systems: counts.into_par_iter().enumerate().map(profile).collect(),
            differences: pairs.par_iter().map(contrast).collect(),
        }
    }

    pub fn differences(&self, [a, b]: [usize; 2]) -> Vec<Difference> {
        let set = &self.records.details.set;
        let shared = self.answers[a].iter().filter_map(|&ours| {
            Some((self.cluster(ours), ours, set.find(set.answers[ours].query, b)?))
        });
        let shared = Vec::from_iter(shared);
        let varying = Vec::from_iter(self.columns.iter().filter(|it| it.deviation > 0.0));
        let clear = |&&Column { name, values, bounds: (least, most), deviation }: &&Column<'a>| {
            let leads = shared.iter().filter_map(|&(id, a, b)| Some((id, values[a]? - values[b]?)));
            let lead = Mean::between(least - most, most - least, &Vec::from_iter(leads))?;
            // Bonferroni: the interval must leave out 0 even when stretched for all the measures.
            let quantile = |tail| student_quantile(tail, lead.count as f64 - 1.0);
            let stretch = quantile(TAIL / varying.len() as f64)? / quantile(TAIL)?;
            let margin = if lead.mean > 0.0 { lead.mean - lead.low } else { lead.high - lead.mean };
            (lead.mean.abs() > stretch * margin).then(|| (lead.mean.abs() / deviation, name, lead))
        };
        let mut found = Vec::from_iter(varying.iter().filter_map(clear));
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut families = BTreeSet::new();
        let measures = (found.into_iter().filter(|it| families.insert(family(it.1))))
            .map(|(_, name, difference)| Difference { measure: name.into(), difference });
        measures.take(MOST_DIFFERENCES).collect()
    }
}

/// Measures of one family say much the same, so only the one that differs most is named.
fn family(measure: &str) -> &str {
    match measure {
        UNSUPPORTED => Feature::FocusedSupport.family(),
        WRONG_LANGUAGE => Feature::TargetLanguage.family(),
        BAD_CITATION => Feature::Uncited.family(),
        _ => Feature::from_str(measure, false).map_or(measure, |feature| feature.family()),
    }
}
