//! The judges. A pairwise model reads each pair; the others score each answer once.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::settings::{EVIDENCE, GROUNDING, LONGEST, RECORDED};
use crate::error::Result;
use crate::features::quality;
use crate::features::scorers::{Role, Scorers};
use crate::outcome::Outcome;
use crate::record::{Answer, Exchange, Verdict, Winner};
use crate::score::{BothOrders, JudgeOptions, Model, RatingOptions, RewardOptions};
use crate::stats::summary::sigmoid;

/// The log-odds of a perfect answer against a worthless one, where scores have such bounds.
const MOST_LOG_ODDS: f64 = 6.0;
/// Ratings run from 1 to 5.
const RATING_RANGE: f64 = 4.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JudgeKind {
    Pairwise,
    Pointwise,
    Reward,
    Evidence,
    Grounding,
    Longest,
    Recorded,
}

impl JudgeKind {
    /// A model counts as pairwise until it is open.
    pub fn named(judge: &str) -> Self {
        match judge {
            EVIDENCE => Self::Evidence,
            GROUNDING => Self::Grounding,
            LONGEST => Self::Longest,
            RECORDED => Self::Recorded,
            _ => Self::Pairwise,
        }
    }

    pub fn needs_passages(self) -> bool {
        matches!(self, Self::Evidence | Self::Grounding)
    }

    /// The models that it uses.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Pairwise | Self::Pointwise | Self::Reward => &[Role::Judge],
            Self::Evidence | Self::Grounding => &[Role::Reranker, Role::Nli],
            Self::Longest | Self::Recorded => &[],
        }
    }
}

/// What a verdict rests on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum VerdictDetail {
    Pairwise(BothOrders),
    /// The score of each answer.
    Pointwise {
        scores: [f64; 2],
    },
    /// The verdict came from a file.
    Recorded {},
}

impl VerdictDetail {
    pub fn both_orders(&self) -> Option<&BothOrders> {
        if let Self::Pairwise(orders) = self { Some(orders) } else { None }
    }
}

pub(crate) enum Judge<'a> {
    Pairwise(&'a Model, &'a JudgeOptions),
    Pointwise(&'a Model, &'a JudgeOptions),
    Reward(&'a Model),
    Evidence(&'a Scorers<'a>),
    Grounding(&'a Scorers<'a>),
    Longest,
}

impl<'a> Judge<'a> {
    /// Recorded verdicts have no judge.
    pub fn new(
        kind: JudgeKind,
        options: &'a JudgeOptions,
        scorers: &'a Scorers<'a>,
    ) -> Result<Option<Self>> {
        Ok(Some(match kind {
            JudgeKind::Pairwise => Self::Pairwise(scorers.models.require(Role::Judge)?, options),
            JudgeKind::Pointwise => Self::Pointwise(scorers.models.require(Role::Judge)?, options),
            JudgeKind::Reward => Self::Reward(scorers.models.require(Role::Judge)?),
            JudgeKind::Evidence => Self::Evidence(scorers),
            JudgeKind::Grounding => Self::Grounding(scorers),
            JudgeKind::Longest => Self::Longest,
            JudgeKind::Recorded => return Ok(None),
        }))
    }

    pub fn compare(&self, pairs: &[[&Answer; 2]]) -> Result<Vec<Outcome<Verdict<VerdictDetail>>>> {
        let bounded = |lead: f64| sigmoid(MOST_LOG_ODDS * lead);
        match *self {
            Self::Pairwise(model, options) => pairwise(pairs, model, options),
            Self::Pointwise(model, options) => pointwise(
                pairs,
                |answers| ratings(answers, model, options),
                |lead| bounded(lead / RATING_RANGE),
            ),
            // A reward model is trained so that a difference of rewards is the log-odds.
            Self::Reward(model) => pointwise(pairs, |answers| rewards(answers, model), sigmoid),
            Self::Evidence(scorers) => {
                pointwise(pairs, |answers| quality::evidence(answers, scorers), bounded)
            }
            Self::Grounding(scorers) => {
                pointwise(pairs, |answers| quality::grounding(answers, scorers), bounded)
            }
            Self::Longest => {
                let length = |answer: &&Answer| Outcome::Scored {
                    value: answer.length() as f64,
                    cut_tokens: 0,
                };
                pointwise(
                    pairs,
                    |answers| Ok(answers.iter().map(length).collect()),
                    |lead| 0.5 + lead.clamp(-0.5, 0.5),
                )
            }
        }
    }
}

fn verdict(
    [a, b]: [&Answer; 2],
    winner: Winner,
    p_a: f64,
    detail: VerdictDetail,
) -> Verdict<VerdictDetail> {
    Verdict { query: a.query, a: a.system, b: b.system, winner, p_a: Some(p_a), detail }
}

fn pairwise(
    pairs: &[[&Answer; 2]],
    model: &Model,
    options: &JudgeOptions,
) -> Result<Vec<Outcome<Verdict<VerdictDetail>>>> {
    let inputs = pairs.iter().map(|pair| pair.map(Answer::exchange));
    let decide = |(&pair, outcome): (_, Outcome<BothOrders>)| {
        outcome.map(|orders| {
            verdict(pair, orders.winner(), orders.p_a(), VerdictDetail::Pairwise(orders))
        })
    };
    Ok(pairs.iter().zip(model.judge(&Vec::from_iter(inputs), options)?).map(decide).collect())
}

fn rewards(answers: &[&Answer], model: &Model) -> Result<Vec<Outcome<f64>>> {
    let inputs = answers.iter().map(|answer| answer.exchange());
    model.reward(&Vec::from_iter(inputs), &RewardOptions::default())
}

pub(crate) fn rating_options(options: &JudgeOptions) -> RatingOptions {
    RatingOptions { rubric: options.rubric.clone(), template: options.template.clone() }
}

pub(super) fn ratings(
    answers: &[&Answer],
    model: &Model,
    options: &JudgeOptions,
) -> Result<Vec<Outcome<f64>>> {
    let inputs = answers.iter().map(|answer| answer.exchange()).map(|whole| Exchange {
        reference: whole.reference.filter(|_| options.show_reference),
        ..whole
    });
    let outcomes = model.rate(&Vec::from_iter(inputs), &rating_options(options))?;
    Ok(outcomes.into_iter().map(|outcome| outcome.map(|rating| rating.score)).collect())
}

/// Scores each distinct answer once. `chance` turns A's lead into the probability that it wins.
fn pointwise(
    pairs: &[[&Answer; 2]],
    score: impl FnOnce(&[&Answer]) -> Result<Vec<Outcome<f64>>>,
    chance: impl Fn(f64) -> f64,
) -> Result<Vec<Outcome<Verdict<VerdictDetail>>>> {
    let mut answers = Vec::new();
    let mut places = HashMap::new();
    for &answer in pairs.as_flattened() {
        places.entry(std::ptr::from_ref(answer)).or_insert_with(|| {
            answers.push(answer);
            answers.len() - 1
        });
    }
    let scores = score(&answers)?;
    let decide = |pair: &[&Answer; 2]| match pair
        .map(|answer| &scores[places[&std::ptr::from_ref(answer)]])
    {
        [Outcome::Unscored(reason), _] | [_, Outcome::Unscored(reason)] => {
            Outcome::Unscored(reason.clone())
        }
        [
            Outcome::Scored { value: a, cut_tokens },
            Outcome::Scored { value: b, cut_tokens: more },
        ] => {
            let p_a = chance(a - b);
            let detail = VerdictDetail::Pointwise { scores: [*a, *b] };
            Outcome::Scored {
                value: verdict(*pair, Winner::favoured_by(p_a), p_a, detail),
                cut_tokens: cut_tokens + more,
            }
        }
    };
    Ok(pairs.iter().map(decide).collect())
}
