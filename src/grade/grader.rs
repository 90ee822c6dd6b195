//! Each answer's grade on each criterion, from 0 to 1.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::criteria::{BuiltIn, Criteria, Definition};
use crate::claims::articles::from_answer;
use crate::claims::baselines::alce;
use crate::claims::measures;
use crate::claims::media_folder::MediaFolder;
use crate::claims::model_verifier::ModelVerifier;
use crate::claims::scorecard::Scorecard;
use crate::claims::settings::{Against, Metric, Scope};
use crate::error::Result;
use crate::features::ANSWERS_A_CALL;
use crate::features::evidence::{abstains, answerable, support};
use crate::features::quality::RELEVANCE_TEMPERATURE;
use crate::features::scorers::{Measured, Role, Scorers};
use crate::outcome::Outcome;
use crate::record::{Answer, AnswerSet, Exchange};
use crate::score::{Asked, AssessInput};
use crate::stats::summary::{mean, sigmoid};
use crate::text::answer::{is_in_language, passages_for};

/// By criterion, an outcome for each answer to which it applies.
pub(super) type Graded = BTreeMap<String, Vec<Measured<f64>>>;

pub(super) fn grade(criteria: &Criteria, answers: &[&Answer], scorers: &Scorers) -> Result<Graded> {
    let has_judge = scorers.models.get(Role::Judge).is_some();
    let (asked, measured): (Vec<_>, Vec<_>) =
        criteria.iter().partition(|(_, definition)| has_judge && definition.is_asked());
    let built_in = |&(_, definition): &(_, &Definition)| match *definition {
        Definition::BuiltIn(it) => Some(it),
        Definition::Own(_) => None,
    };
    let definitions = Vec::from_iter(asked.iter().map(|&(_, definition)| definition));
    let built_in = Vec::from_iter(measured.iter().filter_map(built_in));
    let mut graded: Graded = criteria.keys().map(|name| (name.clone(), Vec::new())).collect();
    scorers.runtime.in_parts(answers.chunks(ANSWERS_A_CALL).collect(), |answers| {
        let mut columns = by_judge(&definitions, answers, scorers)?;
        columns.extend(by_measures(&built_in, answers, scorers)?);
        for ((name, _), column) in asked.iter().chain(&measured).zip(columns) {
            graded.entry(name.to_string()).or_default().extend(column);
        }
        Ok(())
    })?;
    Ok(graded)
}

/// The probabilities of each question's options, the worst first.
pub(super) fn ask(
    questions: &[(&Answer, Vec<Asked>)],
    scorers: &Scorers,
) -> Result<Vec<Outcome<Vec<Vec<f64>>>>> {
    let passages =
        Vec::from_iter(questions.iter().map(|(answer, _)| passages_for(scorers.set, answer)));
    let inputs = questions.iter().zip(&passages).map(|((answer, questions), passages)| {
        AssessInput { exchange: Exchange { passages, ..answer.exchange() }, questions }
    });
    scorers.models.require(Role::Judge)?.assess(&Vec::from_iter(inputs))
}

/// A column for each of `definitions`. All the questions about an answer are asked together.
fn by_judge(
    definitions: &[&Definition],
    answers: &[&Answer],
    scorers: &Scorers,
) -> Result<Vec<Vec<Measured<f64>>>> {
    if definitions.is_empty() {
        return Ok(Vec::new());
    }
    let set = scorers.set;
    let of_answer = |answer: &&Answer| -> Vec<_> {
        definitions.iter().map(|definition| definition.questions(set, answer)).collect()
    };
    let questions: Vec<_> = answers.par_iter().map(of_answer).collect();
    let together = questions.iter().map(|all| all.iter().flatten().flatten().cloned().collect());
    let outcomes = ask(&Vec::from_iter(answers.iter().copied().zip(together)), scorers)?;

    let mut columns = vec![Vec::new(); definitions.len()];
    for ((answer, questions), outcome) in answers.iter().zip(questions).zip(outcomes) {
        let outcome = outcome.map(|all| Vec::from_iter(all.iter().map(|it| expected_level(it))));
        let mut next = 0;
        for ((definition, questions), column) in definitions.iter().zip(questions).zip(&mut columns)
        {
            let own = next..next + questions.as_ref().map_or(0, Vec::len);
            next = own.end;
            column.push(match questions {
                Err(reason) => Some(Outcome::Unscored(reason)),
                Ok(_) if own.is_empty() => None,
                Ok(_) => Some(outcome.clone().map(|all| {
                    let grade = all[own.clone()].iter().sum::<f64>() / own.len() as f64;
                    let is_abstention = **definition == Definition::BuiltIn(BuiltIn::Abstention);
                    if is_abstention { abstention(set, answer, grade) } else { grade }
                })),
            });
        }
    }
    Ok(columns)
}

/// The worst level is 0 and the best 1, so for yes or no this is the probability of yes.
fn expected_level(probabilities: &[f64]) -> f64 {
    let sum: f64 = probabilities.iter().zip(0..).map(|(p, level)| p * f64::from(level)).sum();
    (sum / (probabilities.len() - 1) as f64).min(1.0)
}

/// Its grade, given the chance that an answer abstains.
fn abstention(set: &AnswerSet, answer: &Answer, abstains: f64) -> f64 {
    if answerable(set, answer) == Some(true) { 1.0 - abstains } else { abstains }
}

/// A column for each of `criteria`, from the scorers of the arena and of `claims`.
fn by_measures(
    criteria: &[BuiltIn],
    answers: &[&Answer],
    scorers: &Scorers,
) -> Result<Vec<Vec<Measured<f64>>>> {
    use BuiltIn::*;
    let set = scorers.set;
    let wants = |pair: [BuiltIn; 2]| pair.iter().any(|it| criteria.contains(it));
    let (facts, citations) =
        (wants([Correctness, Completeness]), wants([CitationPrecision, CitationCoverage]));
    let cards = scorecards(facts, citations, answers, scorers)?;
    let from_cards = |scores: &[&str]| cards.iter().map(|card| best_of(scores, card)).collect();
    let column = |&criterion: &BuiltIn| {
        let column: Vec<_> = match criterion {
            Faithfulness => support(answers, scorers)?,
            Relevance => {
                // The reranker does not read a blank answer.
                let grade = |logit: Measured<f64>| {
                    Some(logit.map_or(whole(0.0), |logit| {
                        logit.map(|it| sigmoid(it / RELEVANCE_TEMPERATURE))
                    }))
                };
                scorers.answer_relevance(answers)?.into_iter().map(grade).collect()
            }
            // A correct answer may say less than the reference, or more.
            Correctness => from_cards(&["info_precision", "info_recall"]),
            Completeness => from_cards(&["info_recall"]),
            CitationPrecision => from_cards(&["alce_citation_precision"]),
            CitationCoverage => from_cards(&["alce_citation_recall"]),
            Language => {
                let grade = |answer: &&Answer| Some(whole(is_in_language(set, answer)?.into()));
                answers.par_iter().map(grade).collect()
            }
            Abstention => {
                let grade =
                    |answer: &&Answer| abstention(set, answer, abstains(set, answer).into());
                answers.par_iter().map(|answer| Some(whole(grade(answer)))).collect()
            }
            Checklist | Rubric => vec![None; answers.len()],
        };
        let applying = answers.iter().zip(column);
        Ok(applying.map(|(answer, it)| it.filter(|_| criterion.applies(set, answer))).collect())
    };
    criteria.iter().map(column).collect()
}

/// Each sentence is a claim. The judge checks it if there is one, and else the NLI model.
fn scorecards(
    facts: bool,
    citations: bool,
    answers: &[&Answer],
    scorers: &Scorers,
) -> Result<Vec<Scorecard>> {
    if !facts && !citations {
        return Ok(Vec::new());
    }
    let mut articles =
        Vec::from_iter(answers.iter().map(|answer| from_answer(scorers.set, answer)));
    for (article, answer) in articles.iter_mut().zip(answers) {
        article.reference = article.reference.take().filter(|_| facts);
        // A reference such as "In 1914." entails nothing without its query.
        if let Some(reference) = &mut article.reference {
            reference.text = format!("{} {}", answer.question, reference.text);
        }
    }
    let metrics = [Metric::Info].into_iter().chain(citations.then_some(Metric::Alce)).collect();
    let scope = Scope { metrics, against: Against::Reference, distinct_claims: false };
    let model =
        scorers.models.get(Role::Judge).map_or_else(|| scorers.models.require(Role::Nli), Ok)?;
    let no_media = MediaFolder::default();
    let mut cards =
        measures::score(&mut articles, &scope, &ModelVerifier::of_text(model, &no_media))?;
    articles.iter().zip(&mut cards).for_each(|(article, card)| alce(article, card));
    Ok(cards)
}

/// A grade for which nothing was cut.
fn whole(value: f64) -> Outcome<f64> {
    Outcome::Scored { value, cut_tokens: 0 }
}

fn best_of(scores: &[&str], card: &Scorecard) -> Measured<f64> {
    let mut failures = scores.iter().filter_map(|&score| card.failures.get(score));
    if let Some(reason) = failures.find_map(|failures| failures.reasons.keys().next()) {
        return Some(Outcome::Unscored(reason.clone()));
    }
    scores.iter().filter_map(|score| card.score(score)).reduce(f64::max).map(whole)
}

/// The mean of all a system's grades, for each system.
pub(super) fn system_means(set: &AnswerSet, graded: &Graded) -> Vec<Option<f64>> {
    let mut grades = vec![Vec::new(); set.index.systems.len()];
    for (answer, outcome) in graded.values().flat_map(|column| set.answers.iter().zip(column)) {
        grades[answer.system].extend(value(outcome));
    }
    grades.into_iter().map(mean).collect()
}

pub(super) fn value(outcome: &Measured<f64>) -> Option<f64> {
    outcome.as_ref()?.value().copied()
}
