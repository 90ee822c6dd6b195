//! An answer's quality from 0 to 1, by the two judges that check it against its passages.
//! `docs/judges.md` gives the formulas.

use std::collections::HashSet;

use super::evidence::{Backing, abstains, answerable, backing, mean_support};
use super::focused_support;
use super::scorers::{Measured, Scorers};
use crate::error::Result;
use crate::outcome::Outcome;
use crate::record::{Answer, AnswerSet, Passage};
use crate::stats::summary::{mean, sigmoid};
use crate::text::abstention::negates;
use crate::text::answer::{passages_for, prose};
use crate::text::evidence::coverage;
use crate::text::shape::{distinct_share, paragraph_length};
use crate::text::words::words;

/// Reranker logits run from about -10 to 10; this spreads them over the sigmoid's slope.
pub(crate) const RELEVANCE_TEMPERATURE: f64 = 3.0;
/// Backed answers score above an abstention, and the others below.
const ABSTENTION: f64 = 0.5;
/// An unbacked denial that cites nothing may be an abstention in words that the cues miss.
const DENIAL: f64 = 0.45;
/// An answer is backed if one of its statements has this much entailment.
const ENTAILED: f64 = 0.65;
/// For `evidence`, runs of this many words are copied, but so many words in all are a fair quotation.
const COPIED_PHRASE: usize = 8;
const QUOTED_WORDS: usize = 30;
/// For `grounding`, a run of this many words, longer than most sentences, is copied.
const COPIED_RUN: usize = 25;
/// People mark down paragraphs of more words than this, by about this power of their length.
const SHORT_PARAGRAPH: f64 = 30.0;
const PARAGRAPH_POWER: f64 = 1.0 / 3.0;

pub(crate) fn evidence(answers: &[&Answer], scorers: &Scorers) -> Result<Vec<Outcome<f64>>> {
    let set = scorers.set;
    let abstaining = Vec::from_iter(answers.iter().map(|answer| abstains(set, answer)));
    let stating = answers.iter().zip(&abstaining).filter(|&(_, abstains)| !abstains);
    let stating = Vec::from_iter(stating.map(|(&answer, _)| answer));
    let quality = |answer: &Answer, relevance: f64, statements: Vec<Backing>| {
        let prose = prose(answer);
        let written = words(&prose.text);
        let unrepeated = distinct_share(&written, 3).unwrap_or(1.0);
        if statements.iter().all(|statement| statement.entailment < ENTAILED) {
            let is_denial = prose.citations.is_empty()
                && negates(&statements[0].text, set.query_of(answer).base_language());
            return unrepeated
                * if is_denial { DENIAL } else { DENIAL * mean_support(&statements) };
        }
        let merit = substance(set, answer, &statements)
            * relevance
            * unrepeated
            * style(set, answer, &prose.text, &written);
        // The root spreads out the small shares that answers cover of long passages.
        ABSTENTION + (1.0 - ABSTENTION) * merit.sqrt()
    };
    let mut stated = with_relevance(&stating, scorers, backing, quality)?.into_iter();
    let score = |(answer, abstains): (&&Answer, bool)| {
        if !abstains {
            return stated.next();
        }
        let value = if answerable(set, answer) == Some(false) { 1.0 } else { ABSTENTION };
        Some(Outcome::Scored { value, cut_tokens: 0 })
    };
    Ok(answers.iter().zip(abstaining).filter_map(score).collect())
}

/// The share of the query's facts that it covers, times the share of it that earns credit. No other
/// answer has a part in those facts, so that adding a system changes no verdict.
fn substance(set: &AnswerSet, answer: &Answer, statements: &[Backing]) -> f64 {
    let passages = passages_for(set, answer);
    let is_labelled = passages.iter().any(|passage| passage.relevant == Some(true));
    let counts = |passage: &&Passage| !is_labelled || passage.relevant == Some(true);
    let of_passages = Vec::from_iter(passages.iter().filter(counts).map(|passage| &*passage.text));
    let credited = Vec::from_iter(statements.iter().map(|s| (s.text.as_str(), s.credit)));
    let facts = [of_passages, Vec::from_iter(answer.reference.as_deref())];
    let covered =
        mean(facts.iter().filter_map(|texts| coverage(&credited, texts, &answer.question)));
    let length = |text: &str| text.chars().count() as f64;
    let earned: f64 = credited.iter().map(|(text, credit)| credit * length(text)).sum();
    covered.unwrap_or(1.0) * earned / credited.iter().map(|(text, _)| length(text)).sum::<f64>()
}

/// People prefer an answer in its own words, and in short paragraphs.
fn style(set: &AnswerSet, answer: &Answer, prose: &str, written: &[String]) -> f64 {
    let copied = copied_words(set, answer, written, COPIED_PHRASE).saturating_sub(QUOTED_WORDS);
    let readable = (SHORT_PARAGRAPH / paragraph_length(prose)).min(1.0);
    originality(share_of(copied, written).sqrt()) * readable.powf(PARAGRAPH_POWER)
}

/// Support, times relevance to the query, times the share that is not repeated or copied.
pub(crate) fn grounding(answers: &[&Answer], scorers: &Scorers) -> Result<Vec<Outcome<f64>>> {
    with_relevance(answers, scorers, focused_support, |answer, relevance, support| {
        let written = words(&prose(answer).text);
        let copied = copied_words(scorers.set, answer, &written, COPIED_RUN);
        support
            * relevance
            * (distinct_share(&written, 3).unwrap_or(1.0) * originality(share_of(copied, &written)))
    })
}

/// The `quality` of each answer, given its relevance from 0 to 1 and what `check` finds.
fn with_relevance<T>(
    answers: &[&Answer],
    scorers: &Scorers,
    check: impl Fn(&[&Answer], &Scorers) -> Result<Vec<Measured<T>>>,
    quality: impl Fn(&Answer, f64, T) -> f64,
) -> Result<Vec<Outcome<f64>>> {
    let measured = scorers.answer_relevance(answers)?.into_iter().zip(check(answers, scorers)?);
    let score = |(answer, measured): (&&Answer, _)| match measured {
        (Some(Outcome::Unscored(reason)), _) | (_, Some(Outcome::Unscored(reason))) => {
            Outcome::Unscored(reason)
        }
        (
            Some(Outcome::Scored { value: logit, cut_tokens }),
            Some(Outcome::Scored { value: found, cut_tokens: more }),
        ) => Outcome::Scored {
            value: quality(answer, sigmoid(logit / RELEVANCE_TEMPERATURE), found),
            cut_tokens: cut_tokens + more,
        },
        _ if words(&prose(answer).text).is_empty() => Outcome::Scored { value: 0.0, cut_tokens: 0 },
        _ => Outcome::Unscored("there are no passages to check the answer against".into()),
    };
    Ok(answers.iter().zip(measured).map(score).collect())
}

/// How many of the `written` words stand in a `run` of words that a passage has.
fn copied_words(set: &AnswerSet, answer: &Answer, written: &[String], run: usize) -> usize {
    let passages: Vec<_> =
        passages_for(set, answer).iter().map(|passage| words(&passage.text)).collect();
    let runs: HashSet<_> = passages.iter().flat_map(|words| words.windows(run)).collect();
    let mut copied = vec![false; written.len()];
    for (start, _) in written.windows(run).enumerate().filter(|(_, words)| runs.contains(words)) {
        copied[start..][..run].fill(true);
    }
    copied.iter().filter(|&&copied| copied).count()
}

fn share_of(count: usize, written: &[String]) -> f64 {
    count as f64 / written.len().max(1) as f64
}

/// Pasting a passage would otherwise earn full marks.
fn originality(copied: f64) -> f64 {
    1.0 - copied / 2.0
}
