//! Lower-case words, in any script.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::LazyLock;

use icu_segmenter::options::WordBreakInvariantOptions;
use icu_segmenter::{WordSegmenter, WordSegmenterBorrowed};

static SEGMENTER: LazyLock<WordSegmenterBorrowed<'static>> =
    LazyLock::new(|| WordSegmenter::new_dictionary(WordBreakInvariantOptions::default()));

/// Whether `c` belongs to a script that puts no spaces between words: Thai, Lao, Burmese, Khmer,
/// kana or Chinese characters.
pub(super) fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'
        | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{2fa1f}')
}

/// The words of `text`. ASCII punctuation always separates, as in `rouge-score`; beyond that
/// Unicode's rules apply, with dictionaries for unspaced scripts.
pub(crate) fn words(text: &str) -> Vec<String> {
    let separates =
        |c: char| c.is_whitespace() || c == '’' || (c.is_ascii() && !c.is_alphanumeric());
    let mut words = Vec::new();
    for chunk in text.split(separates).filter(|chunk| !chunk.is_empty()) {
        if chunk.chars().all(|c| c.is_alphanumeric() && !is_unspaced(c)) {
            words.push(chunk.to_lowercase());
            continue;
        }
        let mut start = 0;
        for end in SEGMENTER.segment_str(chunk) {
            let segment = &chunk[std::mem::replace(&mut start, end)..end];
            if segment.chars().any(char::is_alphanumeric) {
                words.push(segment.to_lowercase());
            }
        }
    }
    words
}

/// How many n-grams of `answer` are in `reference`, each counted at most as often as it is there.
pub(super) fn clipped_matches<T: Eq + Hash>(answer: &[T], reference: &[T], n: usize) -> usize {
    let mut left = HashMap::<_, isize>::new();
    reference.windows(n).for_each(|gram| *left.entry(gram).or_default() += 1);
    let take = |count: &mut isize| std::mem::replace(count, *count - 1) > 0;
    answer.windows(n).filter(|gram| left.get_mut(gram).is_some_and(take)).count()
}
