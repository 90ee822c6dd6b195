//! What models read of an answer: its prose, its sentences and its passages.

use std::borrow::Cow;
use std::collections::HashSet;

use super::citation::Cited;
use super::detect::is_in;
use super::layout::Layout;
use super::sentences::{Sentence, cited_sentences};
use super::words::words;
use crate::record::{Answer, AnswerSet, Passage};

/// A name or a date is in no language in particular.
const FEWEST_WORDS: usize = 3;

/// An answer's text without layout markers and citations.
pub(crate) fn prose(answer: &Answer) -> Cited {
    Cited::new(&Layout::of(&answer.text).body, &answer.passages)
}

pub(crate) fn sentences_of(set: &AnswerSet, answer: &Answer) -> Vec<Sentence> {
    cited_sentences(&prose(answer), set.query_of(answer).base_language())
}

/// An answer's own passages. One that has none, such as a baseline without retrieval, is checked
/// against those that the other systems found for its query.
pub(crate) fn passages_for<'a>(set: &AnswerSet, answer: &'a Answer) -> Cow<'a, [Passage]> {
    if !answer.passages.is_empty() {
        return Cow::Borrowed(&answer.passages);
    }
    let mut seen = HashSet::new();
    let found =
        set.answers[set.answering(answer.query)].iter().flat_map(|other| other.passages.iter());
    found.filter(|passage| seen.insert(&passage.text)).cloned().collect()
}

/// Whether no language is likelier than the query's. `None` for an answer of very few words, and
/// in a language that the detector does not know.
pub(crate) fn is_in_language(set: &AnswerSet, answer: &Answer) -> Option<bool> {
    let text = prose(answer).text;
    words(&text).iter().filter(|word| word.contains(char::is_alphabetic)).nth(FEWEST_WORDS - 1)?;
    is_in(set.query_of(answer).base_language(), &text)
}
