//! Each sentence's support, and where it and its evidence stand in the user's text.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::ANSWERS_A_CALL;
use super::evidence::backing;
use super::scorers::{Measured, Scorers, claims};
use crate::error::Result;
use crate::record::{Answer, AnswerSet};
use crate::text::answer::passages_for;
use crate::text::evidence::Evidence;
use crate::text::span::{Span, locate, span_of};

/// Which feature's support it is.
#[derive(Clone, Copy)]
pub(crate) enum Scale {
    Evidence,
    Focused,
}

/// It holds no text, so it may be kept where the text is not.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentenceSupport {
    pub span: Span,
    pub support: f64,
    pub supported: bool,
    /// The place of a passage among the answer's, and a span of its text.
    pub evidence: Vec<(usize, Span)>,
}

/// A sentence's text, its support, and its evidence.
pub(crate) type Scored<'a> = (&'a str, f64, Option<&'a Evidence>);

impl Scale {
    /// A sentence with less support counts as unsupported. `focused_support` is a product of two
    /// shares, and so runs lower.
    fn threshold(self) -> f64 {
        match self {
            Self::Evidence => 0.5,
            Self::Focused => 0.3,
        }
    }

    /// For each answer; none for those that are not `scored`. The NLI model must have read the
    /// others already, since it would otherwise run again.
    pub fn sentences(
        self,
        scorers: &Scorers,
        scored: impl Fn(usize) -> bool,
    ) -> Result<Vec<Vec<SentenceSupport>>> {
        fn values<T>(measured: &Measured<Vec<T>>) -> &[T] {
            measured.as_ref().and_then(|outcome| outcome.value()).map_or(&[], Vec::as_slice)
        }
        let (set, mut all) = (scorers.set, vec![Vec::new(); scorers.set.answers.len()]);
        for places in Vec::from_iter((0..all.len()).filter(|&at| scored(at))).chunks(ANSWERS_A_CALL)
        {
            let answers = Vec::from_iter(places.iter().map(|&at| &set.answers[at]));
            let found: Vec<_> = match self {
                Self::Evidence => (backing(&answers, scorers)?.par_iter().zip(&answers))
                    .map(|(backing, answer)| {
                        let all = values(backing).iter();
                        let all = all.map(|it| (&*it.text, it.support, it.evidence.as_ref()));
                        self.located(set, answer, &Vec::from_iter(all))
                    })
                    .collect(),
                Self::Focused => (scorers.sentence_support(&answers)?.par_iter().zip(&answers))
                    .map(|(support, answer)| {
                        let claims = claims(set, answer);
                        let all = claims.iter().zip(values(support));
                        let all = all.map(|(it, &support)| (&*it.0.text, support, it.1.as_ref()));
                        self.located(set, answer, &Vec::from_iter(all))
                    })
                    .collect(),
            };
            places.iter().zip(found).for_each(|(&at, sentences)| all[at] = sentences);
        }
        Ok(all)
    }

    pub fn located(self, set: &AnswerSet, answer: &Answer, all: &[Scored]) -> Vec<SentenceSupport> {
        let passages = passages_for(set, answer);
        let sentence = |(&(_, support, evidence), span): (&Scored, Option<Span>)| {
            let picked = evidence.iter().flat_map(|evidence| &evidence.picked);
            Some(SentenceSupport {
                span: span?,
                support,
                supported: support >= self.threshold(),
                evidence: picked.map(|(at, it)| (*at, span_of(&passages[*at].text, it))).collect(),
            })
        };
        let spans = locate(&answer.text, all.iter().map(|sentence| sentence.0));
        all.iter().zip(spans).filter_map(sentence).collect()
    }
}
