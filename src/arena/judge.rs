//! The judges. A pairwise model reads each pair; the others score each answer once.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::criteria::Rubrics;
use super::jury::{Vote, combine};
use super::panel::Member;
use super::settings::{EVIDENCE, GROUNDING, LONGEST, RECORDED};
use crate::error::{Error, Result};
use crate::features::quality;
use crate::features::scorers::{Role, Scorers};
use crate::outcome::{MADE_IDENTICAL, Outcome};
use crate::record::{Answer, Exchange, Verdict, Winner};
use crate::score::{BothOrders, JudgeOptions, Model, RatingOptions, Reading, RewardOptions};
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
    Jury,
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

    pub fn is_language_model(self) -> bool {
        matches!(self, Self::Pairwise | Self::Pointwise)
    }

    /// The models that it uses. Those of a jury are its members'.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Pairwise | Self::Pointwise | Self::Reward => &[Role::Judge],
            Self::Evidence | Self::Grounding => &[Role::Reranker, Role::Nli],
            Self::Longest | Self::Recorded | Self::Jury => &[],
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
    Jury {
        votes: Vec<Vote>,
    },
    /// The verdict came from a file.
    Recorded {},
}

impl VerdictDetail {
    pub fn both_orders(&self) -> Option<&BothOrders> {
        if let Self::Pairwise(orders) = self { Some(orders) } else { None }
    }

    /// None, but for a jury.
    pub fn votes(&self) -> &[Vote] {
        if let Self::Jury { votes } = self { votes } else { &[] }
    }

    pub fn swap_sides(&mut self) {
        match self {
            Self::Pairwise(both) => {
                both.orders.reverse();
                both.replies.reverse();
                both.orders.iter_mut().for_each(|p| std::mem::swap(&mut p.a, &mut p.b));
            }
            Self::Pointwise { scores } => scores.reverse(),
            Self::Jury { votes } => votes.iter_mut().for_each(|vote| {
                (vote.winner, vote.p_a) = (vote.winner.swapped(), 1.0 - vote.p_a);
                vote.detail.swap_sides();
            }),
            Self::Recorded {} => {}
        }
    }

    /// Drops what a reasoning judge wrote, which may quote the answers.
    pub fn drop_replies(&mut self) {
        match self {
            Self::Pairwise(both) => both.replies.clear(),
            Self::Jury { votes } => votes.iter_mut().for_each(|vote| vote.detail.drop_replies()),
            _ => {}
        }
    }
}

/// One judge, or a jury.
pub(crate) struct Judge<'a> {
    members: Vec<&'a Member>,
    options: JudgeOptions,
    scorers: &'a Scorers<'a>,
    rubrics: Option<&'a Rubrics>,
}

impl<'a> Judge<'a> {
    /// Recorded verdicts have no judge.
    pub fn new(
        members: &'a [Member],
        options: &JudgeOptions,
        scorers: &'a Scorers<'a>,
    ) -> Option<Self> {
        let members = Vec::from_iter(members.iter().filter(|it| it.kind != JudgeKind::Recorded));
        (!members.is_empty()).then(|| Self {
            members,
            options: options.clone(),
            scorers,
            rubrics: None,
        })
    }

    /// Its language models, with a criterion in the place of their rubric.
    pub fn on<'b>(&'b self, rubrics: &'b Rubrics) -> Judge<'b> {
        Judge {
            members: self
                .members
                .iter()
                .copied()
                .filter(|it| it.kind.is_language_model())
                .collect(),
            options: JudgeOptions { rubric: None, ..self.options.clone() },
            scorers: self.scorers,
            rubrics: Some(rubrics),
        }
    }

    pub fn compare(&self, pairs: &[[&Answer; 2]]) -> Result<Vec<Outcome<Verdict<VerdictDetail>>>> {
        if let [only] = self.members[..] {
            return self.ask(only, pairs);
        }
        let all = self
            .members
            .iter()
            .map(|member| self.ask(member, pairs))
            .collect::<Result<Vec<_>>>()?;
        let names = || self.members.iter().map(|member| member.name.as_str());
        Ok((0..pairs.len())
            .map(|at| combine(names().zip(all.iter().map(|own| &own[at]))))
            .collect())
    }

    fn ask(
        &self,
        member: &Member,
        pairs: &[[&Answer; 2]],
    ) -> Result<Vec<Outcome<Verdict<VerdictDetail>>>> {
        let (scorers, options) = (self.scorers, &self.options);
        scorers.models.keep_loaded(&member.roles());
        let model = || scorers.models.require(member.role);
        let bounded = |lead: f64| sigmoid(MOST_LOG_ODDS * lead);
        match member.kind {
            JudgeKind::Pairwise => self.pairwise(pairs, model()?),
            JudgeKind::Pointwise => pointwise(
                pairs,
                |answers| {
                    ratings(answers.iter().map(|answer| self.exchange(answer)), model()?, options)
                },
                |lead| bounded(lead / RATING_RANGE),
            ),
            // A reward model is trained so that a difference of rewards is the log-odds.
            JudgeKind::Reward => pointwise(pairs, |answers| rewards(answers, model()?), sigmoid),
            JudgeKind::Evidence => pointwise(
                pairs,
                |answers| quality::evidence(answers, scorers).map(by_formula),
                bounded,
            ),
            JudgeKind::Grounding => pointwise(
                pairs,
                |answers| quality::grounding(answers, scorers).map(by_formula),
                bounded,
            ),
            JudgeKind::Longest => {
                let length = |answer: &&Answer| Outcome::Scored {
                    value: (answer.length() as f64, None),
                    cut_tokens: 0,
                };
                pointwise(
                    pairs,
                    |answers| Ok(answers.iter().map(length).collect()),
                    |lead| 0.5 + lead.clamp(-0.5, 0.5),
                )
            }
            JudgeKind::Recorded | JudgeKind::Jury => {
                Err(Error::Usage(format!("`{}` cannot judge a pair", member.name)))
            }
        }
    }

    fn exchange<'b>(&'b self, answer: &'b Answer) -> Exchange<'b> {
        let rubric = self.rubrics.and_then(|rubrics| rubrics.get(&answer.query));
        Exchange { rubric: rubric.map(String::as_str), ..answer.exchange() }
    }

    fn pairwise(
        &self,
        pairs: &[[&Answer; 2]],
        model: &Model,
    ) -> Result<Vec<Outcome<Verdict<VerdictDetail>>>> {
        let inputs =
            Vec::from_iter(pairs.iter().map(|pair| pair.map(|answer| self.exchange(answer))));
        let decide = |(&pair, outcome): (_, Outcome<BothOrders>)| {
            outcome.map(|orders| {
                verdict(pair, orders.winner(), orders.p_a(), VerdictDetail::Pairwise(orders))
            })
        };
        Ok(pairs.iter().zip(model.judge(&inputs, &self.options)?).map(decide).collect())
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

/// Each answer's score, and what was read of it if one model gave that.
type Scores = Vec<Outcome<(f64, Option<Reading>)>>;

fn by_formula(scores: Vec<Outcome<f64>>) -> Scores {
    scores.into_iter().map(|outcome| outcome.map(|score| (score, None))).collect()
}

fn rewards(answers: &[&Answer], model: &Model) -> Result<Scores> {
    let inputs = answers.iter().map(|answer| answer.exchange());
    let outcomes =
        model.reward_with_readings(&Vec::from_iter(inputs), &RewardOptions::default())?;
    Ok(outcomes.into_iter().map(|outcome| outcome.map(|(it, read)| (it, Some(read)))).collect())
}

pub(crate) fn rating_options(options: &JudgeOptions) -> RatingOptions {
    RatingOptions { rubric: options.rubric.clone(), template: options.template.clone() }
}

pub(super) fn ratings<'a>(
    answers: impl Iterator<Item = Exchange<'a>>,
    model: &Model,
    options: &JudgeOptions,
) -> Result<Scores> {
    let shows_reference = options.shows_reference();
    let inputs = answers
        .map(|whole| Exchange { reference: whole.reference.filter(|_| shows_reference), ..whole });
    let outcomes = model.rate_with_readings(&Vec::from_iter(inputs), &rating_options(options))?;
    Ok(outcomes
        .into_iter()
        .map(|outcome| outcome.map(|(it, read)| (it.score, Some(read))))
        .collect())
}

/// Scores each distinct answer once. `chance` turns A's lead into the probability that it wins.
fn pointwise(
    pairs: &[[&Answer; 2]],
    score: impl FnOnce(&[&Answer]) -> Result<Scores>,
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
            Outcome::Scored { value: (a, of_a), cut_tokens },
            Outcome::Scored { value: (b, of_b), cut_tokens: more },
        ] => {
            if let (&Some(of_a), &Some(of_b)) = (of_a, of_b)
                && Reading::are_made_identical([(of_a, &pair[0].text), (of_b, &pair[1].text)])
            {
                return Outcome::Unscored(MADE_IDENTICAL.into());
            }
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
