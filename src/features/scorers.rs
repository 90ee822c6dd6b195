//! The arena's models, and what each says about an answer.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::map_all;
use super::memo::Memo;
use super::text::reference_for;
use crate::error::Result;
use crate::job::ModelSet;
use crate::outcome::Outcome;
use crate::record::{Answer, AnswerSet, Exchange};
use crate::score::{Nli, RatingOptions, Runtime};
use crate::stats::summary::mean;
use crate::text::answer::{passages_for, prose, sentences_of};
use crate::text::citation::Cited;
use crate::text::evidence::{Claim, Evidence, Sources};
use crate::text::layout::Layout;
use crate::text::sentences::{Sentence, cited_sentences};

/// `None` where an answer gives the model nothing to read, which is no failure.
pub(crate) type Measured<T> = Option<Outcome<T>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) enum Role {
    Rater,
    Fluency,
    Reranker,
    Nli,
    Judge,
    /// A further member of a jury, counted from 2.
    Juror(usize),
    SecondJudge,
}

impl Role {
    pub fn name(self) -> String {
        match self {
            Self::Juror(number) => format!("juror_{number}"),
            Self::SecondJudge => "second_judge".into(),
            other => format!("{other:?}").to_lowercase(),
        }
    }
}

impl From<Role> for String {
    fn from(role: Role) -> Self {
        role.name()
    }
}

impl TryFrom<String> for Role {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        use Role::*;
        let juror = name.strip_prefix("juror_").and_then(|number| number.parse().ok()).map(Juror);
        let mut all = [Rater, Fluency, Reranker, Nli, Judge, SecondJudge].into_iter().chain(juror);
        all.find(|role| role.name() == name).ok_or_else(|| format!("unknown role `{name}`"))
    }
}

pub(crate) struct Scorers<'a> {
    pub set: &'a AnswerSet,
    pub reference_system: Option<usize>,
    pub models: &'a ModelSet<Role>,
    pub runtime: &'a Runtime,
    relevance: Memo<f64>,
    inference: Memo<Nli>,
}

pub(crate) fn claims(set: &AnswerSet, answer: &Answer) -> Vec<Claim> {
    let passages = passages_for(set, answer);
    let sources = Sources::new(&passages, set.query_of(answer).base_language());
    let sentences = sentences_of(set, answer).into_iter();
    sentences.map(|sentence| sources.claim(sentence, &answer.question)).collect()
}

/// All the values of one answer, or its first failure.
pub(super) fn together<T>(outcomes: Vec<Outcome<T>>) -> Measured<Vec<T>> {
    let (mut values, mut all_cut) = (Vec::new(), 0);
    for outcome in outcomes {
        match outcome {
            Outcome::Scored { value, cut_tokens } => {
                values.push(value);
                all_cut += cut_tokens;
            }
            Outcome::Unscored(reason) => return Some(Outcome::Unscored(reason)),
        }
    }
    (!values.is_empty()).then_some(Outcome::Scored { value: values, cut_tokens: all_cut })
}

impl<'a> Scorers<'a> {
    pub fn new(
        set: &'a AnswerSet,
        reference_system: Option<usize>,
        models: &'a ModelSet<Role>,
        runtime: &'a Runtime,
    ) -> Self {
        Self {
            set,
            reference_system,
            models,
            runtime,
            relevance: Memo::new(),
            inference: Memo::new(),
        }
    }

    fn mean_relevance(&self, groups: &[Vec<(&str, &str)>]) -> Result<Vec<Measured<f64>>> {
        let outcomes = self
            .relevance
            .score(groups, |pairs| self.models.require(Role::Reranker)?.rerank(pairs))?;
        Ok(map_all(outcomes.into_iter().map(together).collect(), |logits| {
            mean(logits).unwrap_or(0.0)
        }))
    }

    pub(super) fn inferences(
        &self,
        groups: &[Vec<(&str, &str)>],
    ) -> Result<Vec<Vec<Outcome<Nli>>>> {
        self.inference.score(groups, |pairs| self.models.require(Role::Nli)?.nli(pairs))
    }

    fn infer(&self, groups: &[Vec<(&str, &str)>]) -> Result<Vec<Measured<Vec<Nli>>>> {
        Ok(self.inferences(groups)?.into_iter().map(together).collect())
    }

    /// The reranker's mean logit for the distinct passages that each answer cites.
    pub fn cited_relevance(&self, answers: &[&Answer]) -> Result<Vec<Measured<f64>>> {
        let groups = answers.iter().map(|&answer| {
            let cited = prose(answer).ranking().into_iter();
            cited.map(|at| (&*answer.question, answer.passages[at].text.as_str())).collect()
        });
        self.mean_relevance(&Vec::from_iter(groups))
    }

    /// The reranker's logit for each answer itself.
    pub fn answer_relevance(&self, answers: &[&Answer]) -> Result<Vec<Measured<f64>>> {
        let texts: Vec<_> = answers.iter().map(|answer| prose(answer).text).collect();
        let groups = answers.iter().zip(&texts).map(|(answer, text)| {
            Vec::from_iter((!text.trim().is_empty()).then_some((&*answer.question, text.as_str())))
        });
        self.mean_relevance(&Vec::from_iter(groups))
    }

    /// MIRAGE-Bench's support: the mean of an NLI `label`, if the model has it, over each sentence
    /// of the reasoning and each whole passage that it cites.
    pub fn passage_support(
        &self,
        answers: &[&Answer],
        label: fn(&Nli) -> Option<f64>,
    ) -> Result<Vec<Measured<f64>>> {
        let set = self.set;
        let reasoning = |answer: &&Answer| {
            let cited = Cited::new(Layout::of(&answer.text).reason, &answer.passages);
            cited_sentences(&cited, set.query_of(answer).base_language())
        };
        let sentences: Vec<_> = answers.par_iter().map(reasoning).collect();
        let mut groups = vec![Vec::new(); answers.len()];
        for ((answer, sentences), group) in answers.iter().zip(&sentences).zip(&mut groups) {
            for Sentence { text, cites, .. } in sentences {
                group.extend(
                    cites.iter().map(|&p| (answer.passages[p].text.as_str(), text.as_str())),
                );
            }
        }
        let average = |measured: Measured<Vec<Nli>>| match measured? {
            Outcome::Scored { value, cut_tokens } => mean(value.iter().filter_map(label))
                .map(|value| Outcome::Scored { value, cut_tokens }),
            Outcome::Unscored(reason) => Some(Outcome::Unscored(reason)),
        };
        Ok(self.infer(&groups)?.into_iter().map(average).collect())
    }

    /// For each sentence, entailment from its evidence times its overlap with it.
    pub fn sentence_support(&self, answers: &[&Answer]) -> Result<Vec<Measured<Vec<f64>>>> {
        let set = self.set;
        let claims: Vec<_> = answers.par_iter().map(|answer| claims(set, answer)).collect();
        let groups = Vec::from_iter(claims.iter().map(|claims| {
            let backed = claims.iter().filter_map(|(s, evidence)| Some((evidence.as_ref()?, s)));
            backed.map(|(evidence, sentence)| (&*evidence.premise, &*sentence.text)).collect()
        }));
        let support = |(measured, claims): (Measured<Vec<Nli>>, &Vec<Claim>)| {
            Some(measured?.map(|inferences| {
                let mut entailments = inferences.iter().map(|inference| inference.entailment);
                let mut score =
                    |evidence: &Evidence| evidence.overlap * entailments.next().unwrap_or(0.0);
                // A sentence that cites only empty passages has no support.
                claims
                    .iter()
                    .map(|(_, evidence)| evidence.as_ref().map_or(0.0, &mut score))
                    .collect()
            }))
        };
        Ok(self.infer(&groups)?.into_iter().zip(&claims).map(support).collect())
    }

    /// The mean log-probability of each answer's tokens.
    pub fn fluency(&self, answers: &[&Answer]) -> Result<Vec<Measured<f64>>> {
        let texts: Vec<_> = answers.iter().map(|answer| prose(answer).text).collect();
        let inputs: Vec<_> =
            texts.iter().map(|text| Some(text.trim()).filter(|text| !text.is_empty())).collect();
        let outcomes =
            where_present(inputs, |texts| self.models.require(Role::Fluency)?.fluency(texts))?;
        Ok(map_all(outcomes, |fluency| fluency.mean_log_prob))
    }

    /// The rater's score from 1 to 5: of the final answer `against_reference`, or else of the whole
    /// answer beside its passages.
    pub fn rating(
        &self,
        answers: &[&Answer],
        options: &RatingOptions,
        against_reference: bool,
    ) -> Result<Vec<Measured<f64>>> {
        let reference = |answer: &&Answer| reference_for(self.set, answer, self.reference_system);
        let references = Vec::from_iter(answers.iter().map(reference));
        let finals: Vec<_> =
            answers.iter().map(|answer| super::text::final_answer(answer)).collect();
        let input = |index: usize| {
            let whole = Exchange { reference: None, ..answers[index].exchange() };
            if !against_reference {
                return Some(whole);
            }
            let (answer, reference) = (finals[index].as_deref()?, references[index].as_deref()?);
            Some(Exchange { answer, reference: Some(reference), passages: &[], ..whole })
        };
        let inputs = (0..answers.len()).map(input).collect();
        let outcomes = where_present(inputs, |inputs| {
            self.models.require(Role::Rater)?.rate(inputs, options)
        })?;
        Ok(map_all(outcomes, |rating| rating.score))
    }
}

fn where_present<I, T>(
    inputs: Vec<Option<I>>,
    score: impl FnOnce(&[I]) -> Result<Vec<Outcome<T>>>,
) -> Result<Vec<Measured<T>>> {
    let present: Vec<_> = inputs.iter().map(Option::is_some).collect();
    let mut outcomes = score(&inputs.into_iter().flatten().collect::<Vec<_>>())?.into_iter();
    Ok(present.into_iter().map(|present| if present { outcomes.next() } else { None }).collect())
}
