//! Sentences, and the passages that each cites.

use std::ops::Range;

use super::citation::{Cited, distinct};

/// Thai marks the end of a sentence with a space, but uses spaces within sentences too. Shorter
/// pieces than this are joined to the next.
const THAI_SENTENCE_CHARACTERS: usize = 60;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Sentence {
    pub text: String,
    /// Indices of the distinct passages that it cites.
    pub cites: Vec<usize>,
    /// The distinct ids that it cites, and that name no passage.
    pub dangling: Vec<String>,
}

/// Where the sentences of `text` lie, without list markers and surrounding space. The end of a
/// line ends a sentence.
pub(crate) fn sentences(text: &str, language: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut cursor = 0;
    for line in text.lines().map(without_list_marker) {
        let pieces =
            sentencex::segment(language, line).into_iter().flat_map(split_thai).map(str::trim);
        for piece in pieces.filter(|piece| piece.chars().any(char::is_alphanumeric)) {
            if let Some(offset) = text[cursor..].find(piece) {
                let start = cursor + offset;
                cursor = start + piece.len();
                ranges.push(start..cursor);
            }
        }
    }
    ranges
}

/// A citation belongs to the sentence that it stands in or follows; at the start of a line, to
/// the sentence that it precedes.
pub(crate) fn cited_sentences(cited: &Cited, language: &str) -> Vec<Sentence> {
    let ranges = sentences(&cited.text, language);
    let owner = |offset: usize| {
        let next = ranges.partition_point(|range| range.start < offset);
        let leads = ranges.get(next).is_some_and(|range| {
            let gap = next.checked_sub(1).map(|last| ranges[last].end.min(offset)..offset);
            gap.is_none_or(|gap| cited.text[gap].contains('\n'))
                && !cited.text[offset..range.start].contains('\n')
        });
        if leads { next } else { next.saturating_sub(1) }
    };
    let sentence = |range: &Range<usize>| Sentence {
        text: cited.text[range.clone()].replace("**", ""),
        ..Sentence::default()
    };
    let mut sentences = Vec::from_iter(ranges.iter().map(sentence));
    if !sentences.is_empty() {
        cited.citations.iter().for_each(|&(at, passage)| sentences[owner(at)].cites.push(passage));
        cited.dangling.iter().for_each(|(at, id)| sentences[owner(*at)].dangling.push(id.clone()));
    }
    for Sentence { cites, dangling, .. } in &mut sentences {
        (*cites, *dangling) = (distinct(cites.drain(..)), distinct(dangling.drain(..)));
    }
    sentences
}

/// `line` without its Markdown heading, bullet or item number.
pub(crate) fn without_list_marker(line: &str) -> &str {
    let line = line.trim_start();
    let Some((first, rest)) = line.split_once([' ', '\t']) else { return line };
    let numbered =
        first.strip_suffix(['.', ')']).is_some_and(|n| n.len() < 3 && n.parse::<u8>().is_ok());
    let marked = matches!(first, "-" | "*" | "+" | "•") || first.bytes().all(|b| b == b'#');
    if numbered || marked { rest.trim_start() } else { line }
}

fn split_thai(text: &str) -> Vec<&str> {
    let thai = |c| ('\u{e00}'..='\u{e7f}').contains(&c);
    let mut pieces = Vec::new();
    let mut start = 0;
    for (at, _) in text.match_indices(' ') {
        if text[..at].ends_with(thai)
            && text[at + 1..].starts_with(thai)
            && text[start..at].chars().count() >= THAI_SENTENCE_CHARACTERS
        {
            pieces.push(&text[std::mem::replace(&mut start, at)..at]);
        }
    }
    pieces.push(&text[start..]);
    pieces
}
