//! The form of an answer, whatever it says.

use std::collections::HashSet;

use super::sentences::without_list_marker;
use super::words::words;

/// Markdown headings, list items and bold spans.
pub(crate) fn markdown_marks(text: &str) -> usize {
    let marked = |line: &&str| without_list_marker(line).len() < line.trim_start().len();
    text.lines().filter(marked).count() + text.matches("**").count() / 2
}

/// Whether the text stops at the end of a sentence, rather than breaking off.
pub(crate) fn ends_sentence(text: &str) -> bool {
    let text = text.trim_end().trim_end_matches(['"', '\'', ')', '*', '”', '“', '»', '」', '）']);
    text.ends_with(['.', '!', '?', '。', '！', '？', '।', '؟', '۔'])
}

/// The number of words in the line that a word stands in, on average.
pub(crate) fn paragraph_length(text: &str) -> f64 {
    let lengths = Vec::from_iter(text.lines().map(|line| words(line).len()));
    let squares: usize = lengths.iter().map(|length| length * length).sum();
    squares as f64 / lengths.iter().sum::<usize>().max(1) as f64
}

/// The share of the runs of `n` words that are not repeats. `None` with fewer than `n` words.
pub(crate) fn distinct_share(words: &[String], n: usize) -> Option<f64> {
    let grams = words.windows(n);
    (grams.len() > 0)
        .then(|| grams.clone().collect::<HashSet<_>>().len() as f64 / grams.len() as f64)
}

/// The share of the distinct words of `wanted` that `words` has. `None` if there are none.
pub(crate) fn recall(words: &[String], wanted: &[String]) -> Option<f64> {
    let (words, wanted): (HashSet<_>, HashSet<_>) =
        (words.iter().collect(), wanted.iter().collect());
    (!wanted.is_empty()).then(|| wanted.intersection(&words).count() as f64 / wanted.len() as f64)
}
