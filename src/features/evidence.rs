//! What an answer states, how far its passages back that, and whether it abstains or should.

use rayon::prelude::*;

use super::map_all;
use super::scorers::{Measured, Scorers, together};
use crate::error::Result;
use crate::outcome::Outcome;
use crate::record::{Answer, AnswerSet};
use crate::score::Nli;
use crate::stats::summary::{mean, sigmoid};
use crate::text::abstention::{beyond_hedge, declines, is_aside};
use crate::text::answer::{passages_for, sentences_of};
use crate::text::evidence::{Claim, Evidence, Sources, Wording, grams};
use crate::text::sentences::Sentence;
use crate::text::words::words;

/// A sentence that seems to decline is a statement after all, if it has this many words and takes this
/// much from a passage that seems to decline too: "The treaty does not mention fishing."
const QUOTED_WORDS: usize = 5;
const QUOTED_OVERLAP: f64 = 0.6;
/// Overlap adds this many log-odds to entailment, counted from that of a usual paraphrase.
const OVERLAP_LOG_ODDS: f64 = 12.0;
const USUAL_OVERLAP: f64 = 0.35;
/// NLI models are overconfident.
const TEMPERATURE: f64 = 2.0;
const MOST_ENTAILMENT: f64 = 0.999;
/// NLI models often miss a changed number. One that no passage has may also be a sum or a rounding.
const NEW_NUMBER_DISCOUNT: f64 = 0.5;
/// A capitalised word that no passage has may be no name at all, as in German or in a heading.
const NEW_NAME_DISCOUNT: f64 = 0.75;
/// With less overlap than the first, a sentence is about something else; with the second, it is
/// about what a passage is about.
const RELATED_OVERLAP: [f64; 2] = [0.1, 0.2];

/// How far the passages back one statement.
pub(super) struct Backing {
    pub text: String,
    pub evidence: Option<Evidence>,
    /// Less where its evidence is about another subject, which NLI models overlook.
    pub entailment: f64,
    /// From 0 to 1: entailment and overlap together.
    pub support: f64,
    /// From 0 to 1: its support, or the benefit of the doubt. NLI models miss half of the true
    /// sentences that draw on several passages.
    pub credit: f64,
}

impl Backing {
    fn new((Sentence { text, .. }, evidence): &Claim, inference: &Nli, wording: &Wording) -> Self {
        let discount = if wording.has_numbers_of(text) { 1.0 } else { NEW_NUMBER_DISCOUNT };
        let (overlap, contradiction) =
            (wording.overlap(text), inference.contradiction.unwrap_or(0.0));
        let entailment = inference.entailment.clamp(1.0 - MOST_ENTAILMENT, MOST_ENTAILMENT);
        let log_odds = (entailment / (1.0 - entailment)).ln()
            + OVERLAP_LOG_ODDS * (overlap * (1.0 - contradiction) - USUAL_OVERLAP);
        let support = sigmoid(log_odds / TEMPERATURE);
        let [unrelated, related] = RELATED_OVERLAP;
        // A contradiction is the more credible, the closer the sentence keeps to a passage.
        let plausible = ((overlap - unrelated) / (related - unrelated)).clamp(0.0, 1.0)
            * (1.0 - contradiction * overlap);
        let same_subject = evidence.as_ref().map_or(0.0, |evidence| evidence.same_subject);
        let named = if wording.has_names_of(text) { 1.0 } else { NEW_NAME_DISCOUNT };
        Self {
            text: text.into(),
            evidence: evidence.clone(),
            entailment: entailment * discount * same_subject.sqrt(),
            support: support * discount,
            credit: support.max(plausible) * discount * named,
        }
    }
}

/// The sentences of an answer with their evidence, less the clauses that decline to answer.
pub(crate) fn statements(set: &AnswerSet, answer: &Answer) -> Vec<Claim> {
    let passages = passages_for(set, answer);
    let sources = Sources::with_grams(&passages, set.query_of(answer).base_language(), grams);
    let (mut statements, mut hedges) = (Vec::new(), false);
    for sentence in sentences_of(set, answer) {
        let (sentence, evidence) = sources.claim(sentence, &answer.question);
        let is_quoted = |evidence: &Evidence| {
            declines(&evidence.premise)
                && words(&sentence.text).len() >= QUOTED_WORDS
                && Wording::new(&passages, &answer.question).overlap(&sentence.text)
                    >= QUOTED_OVERLAP
        };
        let rest =
            beyond_hedge(&sentence.text).filter(|_| !evidence.as_ref().is_some_and(is_quoted));
        let Some(rest) = rest else {
            statements.push((sentence, evidence));
            continue;
        };
        hedges = true;
        for text in rest {
            let rest = Sentence { text, ..sentence.clone() };
            statements.push(sources.claim(rest, &answer.question));
        }
    }
    if hedges && statements.iter().all(|(sentence, _)| is_aside(&sentence.text)) {
        statements.clear();
    }
    statements
}

/// Whether it declines to answer, and states nothing. A blank answer does not.
pub(crate) fn abstains(set: &AnswerSet, answer: &Answer) -> bool {
    sentences_of(set, answer).iter().any(|sentence| declines(&sentence.text))
        && statements(set, answer).is_empty()
}

/// Whether its passages answer the query, where the data say: by `answerable`, else by the
/// passages' `relevant`, else by a reference that abstains.
pub(crate) fn answerable(set: &AnswerSet, answer: &Answer) -> Option<bool> {
    let labels = || answer.passages.iter().map(|passage| passage.relevant);
    if answer.answerable.is_some() {
        answer.answerable
    } else if labels().any(|label| label == Some(true)) {
        Some(true)
    } else if !answer.passages.is_empty() && labels().all(|label| label == Some(false)) {
        Some(false)
    } else {
        let reference = Answer { text: answer.reference.as_deref()?.into(), ..answer.clone() };
        abstains(set, &reference).then_some(false)
    }
}

/// For each statement. `None` for an answer that states nothing, or has no passages.
pub(super) fn backing(
    answers: &[&Answer],
    scorers: &Scorers,
) -> Result<Vec<Measured<Vec<Backing>>>> {
    let set = scorers.set;
    let claims: Vec<_> = answers.par_iter().map(|answer| statements(set, answer)).collect();
    let groups = Vec::from_iter(
        claims.iter().map(|claims| Vec::from_iter(claims.iter().filter_map(to_infer))),
    );
    let certain = |entailment| Outcome::Scored {
        value: Nli { entailment, neutral: None, contradiction: None },
        cut_tokens: 0,
    };
    let back = |((answer, claims), inferences): ((&&Answer, &Vec<Claim>), Vec<Outcome<Nli>>)| {
        let passages = passages_for(set, answer);
        passages.iter().find(|passage| passage.text.contains(char::is_alphanumeric))?;
        let (wording, mut inferences) =
            (Wording::new(&passages, &answer.question), inferences.into_iter());
        let backed = claims.iter().map(|claim @ (_, evidence)| {
            // A sentence that cites only empty passages has no evidence.
            let unasked = || certain(f64::from(evidence.is_some()));
            let inference = to_infer(claim).and_then(|_| inferences.next()).unwrap_or_else(unasked);
            inference.map(|inference| Backing::new(claim, &inference, &wording))
        });
        together(backed.collect())
    };
    Ok(answers.par_iter().zip(&claims).zip(scorers.inferences(&groups)?).map(back).collect())
}

/// The premise and the hypothesis, unless the one is a copy of the other.
fn to_infer((sentence, evidence): &Claim) -> Option<(&str, &str)> {
    Some((&*evidence.as_ref()?.premise, &*sentence.text)).filter(|(premise, text)| premise != text)
}

/// The mean support of each answer's statements. An abstention says only that the passages lack the
/// answer, so it has full support unless the labels say that they have it.
pub(crate) fn support(answers: &[&Answer], scorers: &Scorers) -> Result<Vec<Measured<f64>>> {
    let set = scorers.set;
    let or_abstention = |(answer, measured): (&&Answer, Measured<f64>)| {
        measured.or_else(|| {
            let value = f64::from(answerable(set, answer) != Some(true));
            let is_one = !passages_for(set, answer).is_empty() && abstains(set, answer);
            is_one.then_some(Outcome::Scored { value, cut_tokens: 0 })
        })
    };
    let means = map_all(backing(answers, scorers)?, |statements| mean_support(&statements));
    Ok(answers.iter().zip(means).map(or_abstention).collect())
}

pub(super) fn mean_support(statements: &[Backing]) -> f64 {
    mean(statements.iter().map(|statement| statement.support)).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Index, Passage, Query};

    fn set_of(language: &str, text: &str, passage: &str) -> AnswerSet {
        let passages = [Passage { id: "1".into(), text: passage.into(), relevant: None }].into();
        let queries = vec![Query { id: "1".into(), language: language.into() }];
        AnswerSet {
            index: Index { systems: vec!["a".into()], queries },
            answers: vec![Answer { text: text.into(), passages, ..Answer::default() }],
        }
    }

    #[test]
    fn abstentions_are_told_from_hedges_and_denials_in_every_language() {
        let mut wrong = Vec::new();
        for line in include_str!("../../tests/fixtures/evidence/wordings.tsv").lines() {
            let [language, kind, text] = line.split('\t').collect::<Vec<_>>()[..] else {
                panic!("three columns: {line}")
            };
            let set = set_of(language, text, "Owls hunt at night.");
            wrong.extend((abstains(&set, &set.answers[0]) != (kind == "abstains")).then_some(line));
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }

    #[test]
    fn a_hedge_is_dropped_and_a_denial_from_the_passages_is_kept() {
        let denial = "The treaty does not mention fishing rights in the Baltic.";
        let stated = |text, passage| {
            let set = set_of("en", text, passage);
            let claims = statements(&set, &set.answers[0]).into_iter();
            Vec::from_iter(claims.map(|(sentence, _)| (sentence.text, sentence.cites)))
        };
        assert_eq!(stated(denial, denial), [(denial.into(), vec![])]);
        assert_eq!(
            stated("Sorry, I am not sure, but it opened in 1932 [1].", denial),
            [("it opened in 1932.".into(), vec![0])]
        );
    }

    #[test]
    fn labels_say_whether_a_query_is_answerable() {
        let set = set_of("en", "", "Owls hunt at night.");
        let of = |label, relevant: [Option<bool>; 2], reference: &str| {
            let passage = |relevant| Passage { relevant, ..set.answers[0].passages[0].clone() };
            let (passages, reference) = (relevant.map(passage).into(), Some(reference.into()));
            answerable(
                &set,
                &Answer { answerable: label, passages, reference, ..Answer::default() },
            )
        };
        assert_eq!(of(Some(false), [Some(true); 2], "In 1802."), Some(false));
        assert_eq!(of(None, [Some(false), Some(true)], "I don't know."), Some(true));
        assert_eq!(of(None, [Some(false); 2], "In 1802."), Some(false));
        assert_eq!(of(None, [Some(false), None], "In 1802."), None);
        assert_eq!(of(None, [None; 2], "The passages do not say."), Some(false));
    }
}
