//! ROUGE, with stemming where a stemmer exists.

use std::collections::HashMap;

use rust_stemmers::{Algorithm, Stemmer};

use super::porter;
use super::words::{clipped_matches, words};

/// The words of `text`, those of more than three letters stemmed as `language` requires.
pub(crate) fn stems(text: &str, language: &str) -> Vec<String> {
    let snowball = match language {
        "ar" => Some(Algorithm::Arabic),
        "de" => Some(Algorithm::German),
        "es" => Some(Algorithm::Spanish),
        "fi" => Some(Algorithm::Finnish),
        "fr" => Some(Algorithm::French),
        "ru" => Some(Algorithm::Russian),
        _ => None,
    }
    .map(Stemmer::create);
    let stem = |word: String| match &snowball {
        _ if word.chars().count() <= 3 => word,
        Some(stemmer) => stemmer.stem(&word).into_owned(),
        None if language == "en" && word.is_ascii() => porter::stem(&word),
        None => word,
    };
    words(text).into_iter().map(stem).collect()
}

/// The F1 of the longest common subsequence.
pub(crate) fn rouge_l(answer: &[String], reference: &[String]) -> f64 {
    2.0 * common_subsequence(answer, reference) as f64
        / (answer.len() + reference.len()).max(1) as f64
}

/// The words that `rouge-score` sees: anything but `a-z` and `0-9` separates them.
pub(crate) fn ascii_words(text: &str) -> Vec<String> {
    let lowered = text.to_lowercase();
    let pieces = lowered.split(|c: char| !c.is_ascii_alphanumeric());
    pieces.filter(|piece| !piece.is_empty()).map(str::to_owned).collect()
}

/// The precision and recall of ROUGE-1, ROUGE-2 and ROUGE-L.
pub(crate) fn rouge_1_2_l(answer: &[String], reference: &[String]) -> [[f64; 2]; 3] {
    let shares = |common: usize, n: usize| {
        [answer, reference].map(|words| common as f64 / words.windows(n).len().max(1) as f64)
    };
    let grams = |n: usize| shares(clipped_matches(answer, reference, n), n);
    [grams(1), grams(2), shares(common_subsequence(answer, reference), 1)]
}

/// The bit-parallel method of Crochemore and others (2001): 64 cells of the usual table a step.
/// It takes a strip of `b` at a time, or memory would grow with its length times its distinct words.
fn common_subsequence(a: &[String], b: &[String]) -> usize {
    const STRIP: usize = 8192;
    let (mut carries, mut common) = (vec![false; a.len()], 0);
    for strip in b.chunks(STRIP) {
        let blocks = strip.len().div_ceil(64);
        let mut places: HashMap<&str, Vec<u64>> = HashMap::new();
        for (index, word) in strip.iter().enumerate() {
            places.entry(word).or_insert_with(|| vec![0; blocks])[index / 64] |= 1 << (index % 64);
        }
        let (mut unmatched, none) = (vec![u64::MAX; blocks], vec![0; blocks]);
        for (word, carried) in a.iter().zip(&mut carries) {
            let Some(matches) = places.get(word.as_str()).or(carried.then_some(&none)) else {
                continue;
            };
            let mut carry = *carried;
            for (block, &matches) in unmatched.iter_mut().zip(matches) {
                let sum;
                (sum, carry) = block.carrying_add(*block & matches, carry);
                *block = sum | (*block & !matches);
            }
            *carried = carry;
        }
        common += unmatched.iter().map(|block| block.count_zeros() as usize).sum::<usize>();
    }
    common
}

#[test]
fn a_subsequence_over_several_strips_is_that_of_the_plain_table() {
    let words = |count: usize, step: usize| {
        Vec::from_iter((0..count).map(|at| (at * at * step / 7 % 3001).to_string()))
    };
    let (a, b) = (words(700, 3), words(20_000, 5));
    let mut row = vec![0; b.len() + 1];
    for word in &a {
        let above = row.clone();
        for (at, other) in b.iter().enumerate() {
            row[at + 1] = if word == other { above[at] + 1 } else { row[at].max(above[at + 1]) };
        }
    }
    assert_eq!([common_subsequence(&a, &b), common_subsequence(&b, &a)], [row[b.len()]; 2]);
}
