//! Where a sentence stands in the text as it was written.

use std::ops::Range;

/// The first character and the one after the last, counted in code points.
pub(crate) type Span = [usize; 2];

pub(crate) fn span_of(text: &str, bytes: &Range<usize>) -> Span {
    let start = text[..bytes.start].chars().count();
    [start, start + text[bytes.clone()].chars().count()]
}

/// Finds `sentences` in `written`, one after another. They may have lost citations, Markdown and
/// space on the way, which their spans then take in.
pub(crate) fn locate<'a>(
    written: &str,
    sentences: impl IntoIterator<Item = &'a str>,
) -> Vec<Option<Span>> {
    let (mut rest, mut before) = (written, 0);
    let next = |sentence: &str| {
        let bytes = find(rest, sentence)?;
        let span = span_of(rest, &bytes).map(|at| before + at);
        (rest, before) = (&rest[bytes.end..], span[1]);
        Some(span)
    };
    sentences.into_iter().map(next).collect()
}

fn find(text: &str, sentence: &str) -> Option<Range<usize>> {
    let wanted = || sentence.chars().filter(|c| !c.is_whitespace());
    let mut forwards = text.char_indices();
    let mut after = |c: char| forwards.find(|it| it.1 == c).map(|(at, _)| at + c.len_utf8());
    let end = wanted().try_fold(0, |_, c| after(c)).filter(|&end| end > 0)?;
    // The earliest match may have begun in a heading, so the latest start for its end is taken.
    let mut backwards = text[..end].char_indices().rev();
    let start = wanted().rev().try_fold(end, |_, c| Some(backwards.find(|it| it.1 == c)?.0))?;
    let exact = text.find(sentence).filter(|&at| at < end);
    Some(exact.map_or(start..end, |at| at..at + sentence.len()))
}

#[test]
fn sentences_are_found_with_what_was_taken_out_of_them() {
    let written = "##Reason: Really **old** [1].\n- 水車は古い[2]。 Old. Old.";
    let sentences = ["Really old.", "水車は古い。", "Not there", "Old.", "Old."];
    let quote = |[start, end]: Span| String::from_iter(written.chars().take(end).skip(start));
    let spans = locate(written, sentences);
    let quoted = Vec::from_iter(spans.iter().map(|span| span.map(quote).unwrap_or_default()));
    assert_eq!(quoted, ["Really **old** [1].", "水車は古い[2]。", "", "Old.", "Old."]);
    assert_ne!(spans[3], spans[4]);
}
