//! The judges. A pairwise model reads each pair; the others score each answer once.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::features::focused_support;
use crate::features::scorers::{Role, Scorers};
use crate::outcome::Outcome;
use crate::record::{Answer, AnswerSet, Verdict, Winner};
use crate::score::{BothOrders, JudgeInput, JudgeOptions, Model, RewardInput, RewardOptions};
use crate::stats::summary::sigmoid;
use crate::text::answer::{passages_for, prose};
use crate::text::citation::{Pooled, pool};
use crate::text::shape::distinct_share;
use crate::text::words::words;

/// Reranker logits run from about -10 to 10; this spreads them over the sigmoid's slope.
const RELEVANCE_TEMPERATURE: f64 = 3.0;
/// The log-odds that `grounding` gives a perfect answer against a worthless one.
const GROUNDING_LOG_ODDS: f64 = 6.0;
/// A run of this many words, longer than most sentences, is copied and not just quoted.
const COPIED_RUN: usize = 25;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JudgeKind {
    Pairwise,
    Reward,
    Grounding,
    Longest,
    Recorded,
}

impl JudgeKind {
    /// The models that it uses.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Pairwise | Self::Reward => &[Role::Judge],
            Self::Grounding => &[Role::Reranker, Role::Nli],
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
    Reward(&'a Model),
    Grounding(&'a Scorers<'a>),
    Longest,
}

pub(crate) fn pooled<'a>(pair: [&'a Answer; 2]) -> Pooled<'a> {
    pool(pair.map(|answer| (answer.text.as_str(), &*answer.passages)))
}

pub(crate) fn judge_input<'a>(query: &'a str, pooled: &'a Pooled) -> JudgeInput<'a> {
    let [answer_a, answer_b] = &pooled.answers;
    JudgeInput { query, answer_a, answer_b, passages: &pooled.passages }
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
            JudgeKind::Reward => Self::Reward(scorers.models.require(Role::Judge)?),
            JudgeKind::Grounding => Self::Grounding(scorers),
            JudgeKind::Longest => Self::Longest,
            JudgeKind::Recorded => return Ok(None),
        }))
    }

    pub fn compare(&self, pairs: &[[&Answer; 2]]) -> Result<Vec<Outcome<Verdict<VerdictDetail>>>> {
        match *self {
            Self::Pairwise(model, options) => pairwise(pairs, model, options),
            // A reward model is trained so that a difference of rewards is the log-odds.
            Self::Reward(model) => pointwise(pairs, |answers| rewards(answers, model), sigmoid),
            Self::Grounding(scorers) => pointwise(
                pairs,
                |answers| grounding(answers, scorers),
                |lead| sigmoid(GROUNDING_LOG_ODDS * lead),
            ),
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
    let pools: Vec<_> = pairs.iter().map(|&pair| pooled(pair)).collect();
    let inputs = pairs.iter().zip(&pools).map(|([a, _], pooled)| judge_input(&a.question, pooled));
    let decide = |(&pair, outcome): (_, Outcome<BothOrders>)| {
        outcome.map(|orders| {
            verdict(pair, orders.winner(), orders.p_a(), VerdictDetail::Pairwise(orders))
        })
    };
    Ok(pairs.iter().zip(model.judge(&Vec::from_iter(inputs), options)?).map(decide).collect())
}

fn rewards(answers: &[&Answer], model: &Model) -> Result<Vec<Outcome<f64>>> {
    let inputs = answers.iter().map(|Answer { question, text, passages, .. }| RewardInput {
        earlier: &[],
        prompt: question,
        response: text,
        passages,
    });
    model.reward(&Vec::from_iter(inputs), &RewardOptions::default())
}

/// From 0 to 1: support, times relevance to the query, times the share that is not copied.
fn grounding(answers: &[&Answer], scorers: &Scorers) -> Result<Vec<Outcome<f64>>> {
    let relevance = scorers.answer_relevance(answers)?;
    let support = focused_support(answers, scorers)?;
    let quality = |(answer, measured): (&&Answer, _)| match measured {
        (Some(Outcome::Unscored(reason)), _) | (_, Some(Outcome::Unscored(reason))) => {
            Outcome::Unscored(reason)
        }
        (
            Some(Outcome::Scored { value: logit, cut_tokens }),
            Some(Outcome::Scored { value: support, cut_tokens: more }),
        ) => {
            let value =
                support * sigmoid(logit / RELEVANCE_TEMPERATURE) * originality(scorers.set, answer);
            Outcome::Scored { value, cut_tokens: cut_tokens + more }
        }
        _ if words(&prose(answer).text).is_empty() => Outcome::Scored { value: 0.0, cut_tokens: 0 },
        _ => Outcome::Unscored("there are no passages to check the answer against".into()),
    };
    Ok(answers.iter().zip(relevance.into_iter().zip(support)).map(quality).collect())
}

/// Repeating a supported sentence, or pasting a passage, would otherwise earn full support.
fn originality(set: &AnswerSet, answer: &Answer) -> f64 {
    let written = words(&prose(answer).text);
    let passages: Vec<_> =
        passages_for(set, answer).iter().map(|passage| words(&passage.text)).collect();
    let runs: HashSet<_> = passages.iter().flat_map(|words| words.windows(COPIED_RUN)).collect();
    let mut copied = vec![false; written.len()];
    for (start, _) in written.windows(COPIED_RUN).enumerate().filter(|(_, run)| runs.contains(run))
    {
        copied[start..][..COPIED_RUN].fill(true);
    }
    let copied_share =
        copied.iter().filter(|&&copied| copied).count() as f64 / written.len().max(1) as f64;
    distinct_share(&written, 3).unwrap_or(1.0) * (1.0 - copied_share / 2.0)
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
