//! The judges. A pairwise model reads each pair; the others score each answer once.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::features::focused_support;
use crate::features::scorers::{Role, Scorers};
use crate::outcome::Outcome;
use crate::record::{Answer, AnswerSet, Winner};
use crate::score::{JudgeInput, JudgeOptions, LabelProbabilities, RewardInput, RewardOptions};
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
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grounds {
    /// With `model_a` shown first, and then second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub orders: Option<[LabelProbabilities; 2]>,
    /// A pointwise judge's score for each answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scores: Option<[f64; 2]>,
    /// The answers differ only in text that was cut to fit the model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub made_identical: bool,
    /// What a reasoning judge wrote in each order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Decision {
    pub winner: Winner,
    pub p_a: f64,
    pub grounds: Grounds,
}

pub(crate) struct Judge<'a> {
    pub kind: JudgeKind,
    pub options: &'a JudgeOptions,
    pub scorers: &'a Scorers<'a>,
}

pub(crate) fn pooled<'a>(pair: [&'a Answer; 2]) -> Pooled<'a> {
    pool(pair.map(|answer| (answer.text.as_str(), &*answer.passages)))
}

pub(crate) fn judge_input<'a>(query: &'a str, pooled: &'a Pooled) -> JudgeInput<'a> {
    let [answer_a, answer_b] = &pooled.answers;
    JudgeInput { query, answer_a, answer_b, passages: &pooled.passages }
}

impl Judge<'_> {
    pub fn compare(&self, pairs: &[[&Answer; 2]]) -> Result<Vec<Outcome<Decision>>> {
        match self.kind {
            JudgeKind::Pairwise => self.pairwise(pairs),
            // A reward model is trained so that a difference of rewards is the log-odds.
            JudgeKind::Reward => pointwise(pairs, |answers| self.rewards(answers), sigmoid),
            JudgeKind::Grounding => pointwise(
                pairs,
                |answers| self.grounding(answers),
                |lead| sigmoid(GROUNDING_LOG_ODDS * lead),
            ),
            JudgeKind::Longest => {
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
            JudgeKind::Recorded => {
                Ok(vec![Outcome::Unscored("no verdict was recorded".into()); pairs.len()])
            }
        }
    }

    fn pairwise(&self, pairs: &[[&Answer; 2]]) -> Result<Vec<Outcome<Decision>>> {
        let pools: Vec<_> = pairs.iter().map(|&pair| pooled(pair)).collect();
        let inputs: Vec<_> = pairs
            .iter()
            .zip(&pools)
            .map(|([a, _], pooled)| judge_input(&a.question, pooled))
            .collect();
        let judgements =
            self.scorers.ask(Role::Judge, |model| model.judge(&inputs, self.options))?;
        let decisions = judgements.into_iter().map(|outcome| {
            outcome.map(|judgement| {
                let (winner, p_a) = (judgement.winner(), judgement.p_a());
                let grounds = Grounds {
                    orders: Some(judgement.orders),
                    scores: None,
                    made_identical: judgement.made_identical,
                    replies: judgement.replies,
                };
                Decision { winner, p_a, grounds }
            })
        });
        Ok(decisions.collect())
    }

    fn rewards(&self, answers: &[&Answer]) -> Result<Vec<Outcome<f64>>> {
        let inputs: Vec<_> = answers
            .iter()
            .map(|a| RewardInput {
                earlier: &[],
                prompt: &a.question,
                response: &a.text,
                passages: &a.passages,
            })
            .collect();
        self.scorers.ask(Role::Judge, |model| model.reward(&inputs, &RewardOptions::default()))
    }

    /// From 0 to 1: support, times relevance to the query, times the share that is the answer's own.
    fn grounding(&self, answers: &[&Answer]) -> Result<Vec<Outcome<f64>>> {
        let set = self.scorers.set;
        let relevance = self.scorers.answer_relevance(answers)?;
        let support = focused_support(answers, self.scorers)?;
        let quality = |(answer, measured): (&&Answer, _)| match measured {
            (Some(Outcome::Unscored(reason)), _) | (_, Some(Outcome::Unscored(reason))) => {
                Outcome::Unscored(reason)
            }
            (
                Some(Outcome::Scored { value: logit, cut_tokens }),
                Some(Outcome::Scored { value: support, cut_tokens: more }),
            ) => {
                let value =
                    support * sigmoid(logit / RELEVANCE_TEMPERATURE) * originality(set, answer);
                Outcome::Scored { value, cut_tokens: cut_tokens + more }
            }
            _ if words(&prose(answer).text).is_empty() => {
                Outcome::Scored { value: 0.0, cut_tokens: 0 }
            }
            _ => Outcome::Unscored("there are no passages to check the answer against".into()),
        };
        Ok(answers.iter().zip(relevance.into_iter().zip(support)).map(quality).collect())
    }
}

/// Repeating a supported sentence, or pasting a passage, would otherwise earn full support.
fn originality(set: &AnswerSet, answer: &Answer) -> f64 {
    let own = words(&prose(answer).text);
    let passages: Vec<_> =
        passages_for(set, answer).iter().map(|passage| words(&passage.text)).collect();
    let runs: HashSet<_> = passages.iter().flat_map(|words| words.windows(COPIED_RUN)).collect();
    let mut copied = vec![false; own.len()];
    for (start, _) in own.windows(COPIED_RUN).enumerate().filter(|(_, run)| runs.contains(run)) {
        copied[start..][..COPIED_RUN].fill(true);
    }
    let copied_share =
        copied.iter().filter(|&&copied| copied).count() as f64 / own.len().max(1) as f64;
    distinct_share(&own, 3).unwrap_or(1.0) * (1.0 - copied_share / 2.0)
}

/// Scores each distinct answer once. `chance` turns A's lead into the probability that it wins.
fn pointwise(
    pairs: &[[&Answer; 2]],
    score: impl FnOnce(&[&Answer]) -> Result<Vec<Outcome<f64>>>,
    chance: impl Fn(f64) -> f64,
) -> Result<Vec<Outcome<Decision>>> {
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
            let grounds = Grounds { scores: Some([*a, *b]), ..Grounds::default() };
            Outcome::Scored {
                value: Decision { winner: Winner::favoured_by(p_a), p_a, grounds },
                cut_tokens: cut_tokens + more,
            }
        }
    };
    Ok(pairs.iter().map(decide).collect())
}
