//! Cheap measurements of each answer. A value that cannot be measured stays missing.

mod claims;
pub(crate) mod evidence;
pub(crate) mod failures;
mod memo;
pub(crate) mod quality;
pub(crate) mod scorers;
pub(crate) mod sentences;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::failures::StageFailures;
use crate::claims::settings::Metric;
use crate::error::Result;
use crate::outcome::Outcome;
use crate::record::{Answer, AnswerSet};
use crate::score::RatingOptions;
use crate::stats::summary::mean;
use scorers::{Measured, Role, Scorers};

/// Models get this many answers at a time, which bounds the memory that their inputs take.
pub(crate) const ANSWERS_A_CALL: usize = 10_000;

/// `docs/features.md` defines each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum Feature {
    Length,
    Lines,
    Markdown,
    EndsSentence,
    DistinctRatio,
    RepeatedTrigrams,
    Unparsed,
    QueryRecall,
    Consensus,
    ReferenceRecall,
    AnswerRougeL,
    AnswerBleu,
    TargetLanguage,
    EnglishLanguage,
    OtherLanguage,
    Uncited,
    CitationRecall,
    CitationMap,
    RerankerScore,
    AnswerRelevance,
    SupportEntailment,
    SupportNeutral,
    SupportContradiction,
    FocusedSupport,
    EvidenceSupport,
    InfoF1,
    CiteF1,
    Fluency,
    AnswerOverlapScore,
    FluencyScore,
}

impl Feature {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// The model that it needs, if any.
    pub fn role(self) -> Option<Role> {
        use Feature::*;
        match self {
            RerankerScore | AnswerRelevance => Some(Role::Reranker),
            SupportEntailment | SupportNeutral | SupportContradiction | FocusedSupport
            | EvidenceSupport | InfoF1 | CiteF1 => Some(Role::Nli),
            Fluency => Some(Role::Fluency),
            AnswerOverlapScore | FluencyScore => Some(Role::Rater),
            _ => None,
        }
    }

    /// Whether `all` leaves it out, unless the judge measures it anyway.
    pub fn is_opt_in(self) -> bool {
        matches!(self, Self::EvidenceSupport | Self::InfoF1 | Self::CiteF1)
    }

    /// Features of one family are left out together in an ablation.
    pub fn family(self) -> &'static str {
        use Feature::*;
        match self {
            Length | Lines | Markdown | EndsSentence | DistinctRatio | RepeatedTrigrams
            | Unparsed | Fluency => "form",
            QueryRecall | Consensus | ReferenceRecall | AnswerRougeL | AnswerBleu => "overlap",
            TargetLanguage | EnglishLanguage | OtherLanguage => "language",
            Uncited | CitationRecall | CitationMap => "citation",
            RerankerScore | AnswerRelevance => "reranker",
            SupportEntailment | SupportNeutral | SupportContradiction | FocusedSupport
            | EvidenceSupport => "support",
            InfoF1 | CiteF1 => "claims",
            AnswerOverlapScore | FluencyScore => "rated",
        }
    }

    /// Whether the data give its model anything to read.
    pub fn has_input(self, set: &AnswerSet, reference_system: Option<usize>) -> bool {
        let has_reference =
            || reference_system.is_some() || set.answers.iter().any(|a| a.reference.is_some());
        match self {
            Self::AnswerOverlapScore | Self::InfoF1 => has_reference(),
            Self::CiteF1 => has_reference() && set.has_passages(),
            _ if self == Self::RerankerScore || self.role() == Some(Role::Nli) => {
                set.has_passages()
            }
            _ => true,
        }
    }
}

/// What `--features` asks for.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Selection {
    /// Also every feature for which there is a model, but the opt-in ones.
    pub all: bool,
    /// Also every feature that needs no model.
    pub text: bool,
    pub named: BTreeSet<Feature>,
}

impl std::str::FromStr for Selection {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut selection = Self::default();
        for name in list.split(',').map(str::trim) {
            match (name, Feature::from_str(name, true)) {
                ("all", _) => selection.all = true,
                ("none", _) => {}
                ("text", _) => selection.text = true,
                (_, Ok(feature)) => selection.named.extend([feature]),
                _ => {
                    let known = Feature::value_variants().iter().map(|feature| feature.name());
                    let known = Vec::from_iter(known).join(", ");
                    return Err(format!(
                        "unknown feature `{name}`; use all, text, none, or some of: {known}"
                    ));
                }
            }
        }
        Ok(selection)
    }
}

/// For each feature, a value for each answer.
#[derive(Debug, Default)]
pub(crate) struct Features(pub BTreeMap<Feature, Vec<Option<f64>>>);

impl Features {
    /// Runs the models one after another. Each is freed after its stage unless `still_needed`.
    pub fn measure(
        selected: &BTreeSet<Feature>,
        scorers: &Scorers,
        still_needed: &[Role],
        failures: &mut StageFailures,
    ) -> Result<Self> {
        let set = scorers.set;
        let mut features =
            Self(selected.iter().map(|&f| (f, vec![None; set.answers.len()])).collect());
        text::measure(&mut features, set, scorers.reference_system);
        let answers = Vec::from_iter(&set.answers);
        features.0.extend(Self::by_models(selected, &answers, scorers, still_needed, failures)?.0);
        Ok(features)
    }

    /// Only the features that need a model, and only of `answers`.
    pub fn by_models(
        selected: &BTreeSet<Feature>,
        answers: &[&Answer],
        scorers: &Scorers,
        still_needed: &[Role],
        failures: &mut StageFailures,
    ) -> Result<Self> {
        let (set, mut features) = (scorers.set, Self::default());
        for role in [Role::Rater, Role::Fluency, Role::Reranker, Role::Nli] {
            scorers.models.keep_loaded(&[still_needed, &[role]].concat());
            let due = |feature: &&Feature| {
                feature.role() == Some(role) && feature.has_input(set, scorers.reference_system)
            };
            for &feature in selected.iter().filter(due) {
                let mut column = Vec::with_capacity(answers.len());
                scorers.runtime.in_parts(answers.chunks(ANSWERS_A_CALL).collect(), |chunk| {
                    for (answer, outcome) in chunk.iter().zip(by_model(feature, chunk, scorers)?) {
                        outcome.iter().for_each(|outcome| {
                            failures.record(&feature.name(), &[answer], outcome)
                        });
                        column.push(outcome.and_then(|outcome| outcome.value().copied()));
                    }
                    Ok(())
                })?;
                features.0.insert(feature, column);
            }
        }
        scorers.models.keep_loaded(still_needed);
        Ok(features)
    }
}

fn by_model(
    feature: Feature,
    answers: &[&Answer],
    scorers: &Scorers,
) -> Result<Vec<Measured<f64>>> {
    match feature {
        Feature::RerankerScore => scorers.cited_relevance(answers),
        Feature::AnswerRelevance => scorers.answer_relevance(answers),
        Feature::SupportEntailment => scorers.passage_support(answers, |p| Some(p.entailment)),
        Feature::SupportNeutral => scorers.passage_support(answers, |p| p.neutral),
        Feature::SupportContradiction => scorers.passage_support(answers, |p| p.contradiction),
        Feature::FocusedSupport => focused_support(answers, scorers),
        Feature::EvidenceSupport => evidence::support(answers, scorers),
        Feature::InfoF1 => claims::f1(Metric::Info, &feature.name(), answers, scorers),
        Feature::CiteF1 => claims::f1(Metric::Cite, &feature.name(), answers, scorers),
        Feature::Fluency => scorers.fluency(answers),
        Feature::AnswerOverlapScore => {
            scorers.rating(answers, &RatingOptions::answer_overlap(), true)
        }
        Feature::FluencyScore => scorers.rating(answers, &RatingOptions::fluency(), false),
        _ => Ok(vec![None; answers.len()]),
    }
}

/// The mean support of each answer's sentences.
fn focused_support(answers: &[&Answer], scorers: &Scorers) -> Result<Vec<Measured<f64>>> {
    Ok(map_all(scorers.sentence_support(answers)?, |sentences| mean(sentences).unwrap_or(0.0)))
}

fn map_all<T, U>(measured: Vec<Measured<T>>, change: impl Fn(T) -> U) -> Vec<Measured<U>> {
    measured.into_iter().map(|outcome: Option<Outcome<T>>| Some(outcome?.map(&change))).collect()
}
