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

/// `text` in lower case, with one space for each run of spaces and punctuation, and one at each end.
pub(super) fn spaced(text: &str) -> String {
    let separates =
        |c: char| c.is_whitespace() || c.is_ascii_punctuation() || "。、，।«»„“”’¿¡".contains(c);
    let lowered = text.to_lowercase();
    let words = lowered.split(separates).filter(|word| !word.is_empty());
    words.fold(" ".into(), |text: String, word| text + word + " ")
}

/// The value of a digit, in any script that writes numbers in one of the languages we know.
pub(super) fn digit(c: char) -> Option<u32> {
    let zeros = ['0', '٠', '۰', '०', '০', '౦', '๐', '０'];
    zeros
        .into_iter()
        .find_map(|zero| (c as u32).checked_sub(zero as u32).filter(|&value| value < 10))
}

/// Each number of `text`, as its groups of ASCII digits: `1,642.5` has three.
pub(super) fn numbers(text: &str) -> Vec<Vec<String>> {
    let text = ascii_digits(text);
    let joins = [',', '.', '٬', '٫', '\u{a0}', '\u{202f}'];
    let groups = |number: &str| {
        Vec::from_iter(number.split(joins).filter(|group| !group.is_empty()).map(str::to_owned))
    };
    let found = text.split(|c: char| !c.is_ascii_digit() && !joins.contains(&c)).map(groups);
    found.filter(|groups| !groups.is_empty()).collect()
}

/// How many n-grams of `answer` are in `reference`, each counted at most as often as it is there.
pub(super) fn clipped_matches<T: Eq + Hash>(answer: &[T], reference: &[T], n: usize) -> usize {
    let mut left = HashMap::<_, isize>::new();
    reference.windows(n).for_each(|gram| *left.entry(gram).or_default() += 1);
    let take = |count: &mut isize| std::mem::replace(count, *count - 1) > 0;
    answer.windows(n).filter(|gram| left.get_mut(gram).is_some_and(take)).count()
}

/// `text` with the digits of any script as ASCII.
pub(crate) fn ascii_digits(text: &str) -> String {
    let ascii = |c| char::from_digit(digit(c)?, 10);
    text.chars().map(|c| ascii(c).unwrap_or(c)).collect()
}
