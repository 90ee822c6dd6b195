//! The answers of an arena or a grading run, for the explorer.

use super::{Detail, Entry, Explored, Explorer, Sets, UNSCORED, rounded, slice};
use crate::arena::run::details::Details;
use crate::features::sentences::SentenceSupport;
use crate::record::{Exchange, LANGUAGE};
use crate::report::page::texts::{Check, Quote, Sentence, Texts};
use crate::text::answer::{passages_for, prose};

/// With no verdicts yet. `outcomes` are those of the answer at a place.
pub(super) fn explorer<'a>(
    details: &'a Details,
    measures: Vec<(&'a str, String, usize)>,
    outcomes: impl Fn(usize) -> Vec<String>,
) -> Explorer<'a> {
    let (set, mut sets) = (&details.set, Sets::default());
    let is_multilingual = set.index.languages().len() > 1;
    let mut entries = Vec::new();
    for (at, query) in set.index.queries.iter().enumerate() {
        let answer = |at: usize| {
            let slices = &details.slices[at];
            let own = slices.iter().flat_map(|(field, all)| all.iter().map(|it| slice(field, it)));
            let language = (is_multilingual && !slices.contains_key(LANGUAGE))
                .then(|| slice(LANGUAGE, &query.language));
            let values = measures
                .iter()
                .map(|&(name, _, decimals)| Some(rounded(details.value(name, at)?, decimals)));
            let outcomes = sets.of(outcomes(at));
            (set.answers[at].system, outcomes, sets.of(own.chain(language)), values.collect())
        };
        let answers = set.answering(at).map(answer).collect();
        entries.push(Entry { id: &query.id, language: &query.language, answers, verdicts: vec![] });
    }
    Explorer {
        words: ["The queries", "query", "queries"],
        role: "System",
        systems: &set.index.systems,
        boards: Vec::new(),
        measures,
        sets,
        entries,
        has_text: details.has_text,
    }
}

pub(super) fn texts(details: &Details, query: usize) -> Option<Texts> {
    let set = Some(&details.set).filter(|_| details.has_text)?;
    let answers = &set.answers[set.answering(query)];
    let sentences = &details.sentences[set.answering(query)];
    let passages = answers.iter().zip(sentences).map(|(answer, sentences)| match sentences[..] {
        [] => (&*answer.passages).into(),
        _ => passages_for(set, answer),
    });
    let passages = Vec::from_iter(passages);
    let exchanges = answers.iter().zip(&passages);
    let mut texts =
        Texts::new(exchanges.map(|(answer, passages)| Exchange { passages, ..answer.exchange() }));
    for ((card, answer), sentences) in texts.cards.iter_mut().zip(answers).zip(sentences) {
        let sentence = |SentenceSupport { span, support, supported, evidence }: &_| {
            let quote = |&(at, span): &(usize, _)| Some(Quote::Of(*card.passages.get(at)?, span));
            let (holds, p) = (Some(*supported), Some(rounded(*support, 2)));
            let quotes = evidence.iter().filter_map(quote).collect();
            let checks = vec![Check { holds, p, quotes, ..Check::default() }];
            Sentence { span: Some(*span), checks, ..Sentence::default() }
        };
        card.sentences = sentences.iter().map(sentence).collect();
        card.cited = prose(answer).ranking().into_iter().map(|at| card.passages[at]).collect();
        card.borrowed = answer.passages.len() < card.passages.len();
        card.system = Some(answer.system);
    }
    Some(texts)
}

pub(in crate::report::page) fn of_grades(details: &Details, room: usize) -> Explored {
    let outcomes = |at: usize| {
        let low = details.measures.iter().filter(|(_, all)| all[at].is_some_and(|it| it < 0.5));
        let low = low.map(|(name, _)| format!("under 0.5 on {name}"));
        low.chain(details.unscored.get(&at).map(|_| UNSCORED.into())).collect()
    };
    let criteria = details.measures.keys().map(|name| (name.as_str(), name.clone(), 2));
    explorer(details, criteria.collect(), outcomes).finish(room, |query| {
        let note = |at| {
            let reasons = details.unscored.get(&at).into_iter().flatten();
            Vec::from_iter(reasons.map(|(name, why)| format!("No grade on {name}: {why}.")))
                .join(" ")
        };
        let notes = details.set.answering(query).map(note).collect();
        Detail { texts: texts(details, query), notes, ..Detail::default() }
    })
}
