//! InfoF1 and CiteF1 as features: each sentence is a claim, held against the reference.

use super::scorers::{Measured, Role, Scorers};
use super::text::reference_for;
use crate::claims::articles::{from_answer, reference_from};
use crate::claims::measures;
use crate::claims::media_folder::MediaFolder;
use crate::claims::model_verifier::ModelVerifier;
use crate::claims::scorecard::Scorecard;
use crate::claims::settings::{Against, Metric, Scope};
use crate::error::Result;
use crate::outcome::Outcome;
use crate::record::Answer;

/// `score` names the F1 of `metric`.
pub(super) fn f1(
    metric: Metric,
    score: &str,
    answers: &[&Answer],
    scorers: &Scorers,
) -> Result<Vec<Measured<f64>>> {
    let article = |answer: &&Answer| {
        let mut article = from_answer(scorers.set, answer);
        if scorers.reference_system.is_some() {
            let text = reference_for(scorers.set, answer, scorers.reference_system);
            article.reference = text.map(|text| reference_from(&text, &article.language, &[]));
        }
        article
    };
    let mut articles: Vec<_> = answers.iter().map(article).collect();
    let scope =
        Scope { metrics: [metric].into(), against: Against::Reference, distinct_claims: false };
    let media_folder = MediaFolder::default();
    let verifier = ModelVerifier::of_text(scorers.models.require(Role::Nli)?, &media_folder);
    let cards = measures::score(&mut articles, &scope, &verifier)?;
    let measured = |card: Scorecard| match card
        .failures
        .values()
        .find_map(|failures| failures.reasons.keys().next())
    {
        Some(reason) => Some(Outcome::Unscored(reason.clone())),
        None => card.score(score).map(|value| Outcome::Scored { value, cut_tokens: 0 }),
    };
    Ok(cards.into_iter().map(measured).collect())
}
