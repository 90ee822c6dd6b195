//! The features that need no model.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::{Feature, Features};
use crate::record::{Answer, AnswerSet};
use crate::text::answer::prose;
use crate::text::bleu::bleu;
use crate::text::citation::{Cited, recall_and_map};
use crate::text::detect::language_probabilities;
use crate::text::layout::Layout;
use crate::text::rouge::{rouge_l, stems};
use crate::text::shape::{distinct_share, ends_sentence, markdown_marks, recall};
use crate::text::words::words;

/// Fills in the columns of `features` that need no model.
pub(super) fn measure(features: &mut Features, set: &AnswerSet, reference_system: Option<usize>) {
    let wanted: Vec<_> =
        features.0.keys().copied().filter(|feature| feature.role().is_none()).collect();
    if wanted.is_empty() {
        return;
    }
    let of_query = |answers: &[Answer]| {
        let readings: Vec<_> =
            answers.iter().map(|answer| Reading::new(set, answer, reference_system)).collect();
        let usage = Usage::of(&readings);
        let row = |reading: &Reading| {
            wanted.iter().map(|&feature| reading.value(feature, &usage)).collect()
        };
        readings.iter().map(row).collect::<Vec<Vec<_>>>()
    };
    let rows: Vec<_> =
        set.answers.par_chunk_by(|a, b| a.query == b.query).flat_map_iter(of_query).collect();
    for (index, feature) in wanted.into_iter().enumerate() {
        features.0.insert(feature, rows.iter().map(|row| row[index]).collect());
    }
}

/// The answer part, without citations.
pub(super) fn final_answer(answer: &Answer) -> Option<String> {
    Some(Cited::new(Layout::of(&answer.text).answer?, &answer.passages).text)
}

/// What an answer is compared with. The reference system has none: it would match itself perfectly.
pub(super) fn reference_for(
    set: &AnswerSet,
    answer: &Answer,
    system: Option<usize>,
) -> Option<String> {
    let reference = match system {
        Some(system) if system == answer.system => None,
        Some(system) => final_answer(&set.answers[set.find(answer.query, system)?]),
        None => {
            Some(Cited::new(Layout::of(answer.reference.as_ref()?).answer?, &answer.passages).text)
        }
    };
    reference.filter(|text| !text.trim().is_empty())
}

/// An answer, parsed once for all its features.
struct Reading<'a> {
    answer: &'a Answer,
    language: &'a str,
    prose: Cited,
    words: Vec<String>,
    /// The answer part and its reference.
    compared: Option<(String, String)>,
    detected: std::cell::OnceCell<Vec<(String, f64)>>,
}

impl<'a> Reading<'a> {
    fn new(set: &'a AnswerSet, answer: &'a Answer, reference_system: Option<usize>) -> Self {
        let prose = prose(answer);
        Self {
            answer,
            language: set.query_of(answer).base_language(),
            words: words(&prose.text),
            prose,
            compared: final_answer(answer).zip(reference_for(set, answer, reference_system)),
            detected: std::cell::OnceCell::new(),
        }
    }

    fn value(&self, feature: Feature, usage: &Usage) -> Option<f64> {
        let Answer { text, passages, question, .. } = self.answer;
        let retrieval = || recall_and_map(&self.prose.ranking(), passages);
        let compared = self.compared.as_ref();
        match feature {
            Feature::Length => Some(self.answer.length() as f64),
            Feature::Lines => {
                Some(text.lines().filter(|line| !line.trim().is_empty()).count() as f64)
            }
            Feature::Markdown => Some(markdown_marks(&self.prose.text) as f64),
            Feature::EndsSentence => Some(ends_sentence(&self.prose.text).into()),
            Feature::DistinctRatio => distinct_share(&self.words, 1),
            Feature::RepeatedTrigrams => distinct_share(&self.words, 3).map(|share| 1.0 - share),
            Feature::Unparsed => Some((!Layout::of(text).marked).into()),
            Feature::QueryRecall => recall(&self.words, &words(question)),
            Feature::Consensus => usage.consensus(&self.words),
            Feature::ReferenceRecall => {
                compared.and_then(|(ours, theirs)| recall(&words(ours), &words(theirs)))
            }
            Feature::AnswerRougeL => compared.map(|(ours, theirs)| {
                rouge_l(&stems(ours, self.language), &stems(theirs, self.language))
            }),
            Feature::AnswerBleu => compared.map(|(ours, theirs)| bleu(ours, theirs)),
            Feature::TargetLanguage => self.probability_of(self.language),
            Feature::EnglishLanguage => self.probability_of("en"),
            Feature::OtherLanguage => {
                let english = if self.language == "en" { 0.0 } else { self.probability_of("en")? };
                Some((1.0 - self.probability_of(self.language)? - english).max(0.0))
            }
            Feature::Uncited => {
                (!passages.is_empty()).then(|| self.prose.citations.is_empty().into())
            }
            Feature::CitationRecall => retrieval().map(|(recall, _)| recall),
            Feature::CitationMap => retrieval().map(|(_, map)| map),
            _ => None,
        }
    }

    fn probability_of(&self, language: &str) -> Option<f64> {
        let detected = self.detected.get_or_init(|| language_probabilities(&self.prose.text));
        detected.iter().find(|(code, _)| code == language).map(|&(_, probability)| probability)
    }
}

/// How many of a query's answers use each word.
struct Usage<'a> {
    users: HashMap<&'a str, usize>,
    answers: usize,
    total: usize,
}

impl<'a> Usage<'a> {
    fn of(readings: &'a [Reading]) -> Self {
        let mut users = HashMap::new();
        for reading in readings {
            for word in reading.words.iter().collect::<HashSet<_>>() {
                *users.entry(word.as_str()).or_default() += 1;
            }
        }
        Self { total: users.values().sum(), users, answers: readings.len() }
    }

    /// The F1 of one answer's distinct words against those of all the others.
    fn consensus(&self, words: &[String]) -> Option<f64> {
        let distinct: HashSet<_> = words.iter().collect();
        let shared: usize = distinct.iter().map(|word| self.users[word.as_str()] - 1).sum();
        let others = self.total - distinct.len();
        (others > 0)
            .then(|| 2.0 * shared as f64 / (distinct.len() * (self.answers - 1) + others) as f64)
    }
}
