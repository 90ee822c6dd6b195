//! Writes citations of any style as `[id]` or `[id, id]`, and counts them.

use std::ops::AddAssign;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::marks::{Entry, Mark, MarkReader, Marks};
use crate::record::Passage;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CitationCounts {
    /// Cited ids that name a passage.
    pub read: usize,
    /// Marks that look like citations, and were left as text.
    pub not_understood: usize,
    /// Cited ids that name no passage.
    pub unmatched: usize,
}

impl AddAssign for CitationCounts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.not_understood += other.not_understood;
        self.unmatched += other.unmatched;
    }
}

/// How a system writes its citations.
#[derive(Clone, Copy, Default)]
pub(crate) struct CitationStyle<'a> {
    /// A user's own marks. The first group of each holds the ids.
    pub patterns: &'a [Regex],
    /// If set, a number is a position in the list of passages, and this is the first.
    pub first: Option<usize>,
}

impl CitationStyle<'_> {
    fn marks(&self, text: &str, passages: &[Passage]) -> Marks {
        let reader = MarkReader::new(passages, self.first);
        let mut own = Vec::new();
        for found in self.patterns.iter().flat_map(|pattern| pattern.captures_iter(text)) {
            let ids = found.iter().skip(1).flatten().next();
            let entries = ids.map(|ids| reader.entries(ids.as_str())).unwrap_or_default();
            if !entries.is_empty() && !passages.is_empty() {
                own.push(Mark { span: found.get_match().range(), entries, is_plain: false });
            }
        }
        own.sort_by_key(|mark| mark.span.start);
        own.dedup_by(|next, mark| next.span.start < mark.span.end);
        // The usual styles are read in what is left.
        let mut rest = text.to_owned();
        own.iter()
            .for_each(|mark| rest.replace_range(mark.span.clone(), &" ".repeat(mark.span.len())));
        let mut marks = reader.marks(&rest);
        marks.read.extend(own);
        marks.read.sort_by_key(|mark| mark.span.start);
        marks.read.dedup_by(|next, mark| next.span.start < mark.span.end);
        marks
    }

    /// Marks that are in our form already stay as they are spaced, so that prompts do not change.
    pub fn restyled(&self, text: &str, passages: &[Passage]) -> (String, CitationCounts) {
        let Marks { read, not_understood } = self.marks(text, passages);
        let mut counts = CitationCounts { not_understood, ..CitationCounts::default() };
        let (mut result, mut copied) = (String::new(), 0);
        for mark in read {
            for entry in &mark.entries {
                counts.read += usize::from(matches!(entry, Entry::Passage(_)));
                counts.unmatched += usize::from(matches!(entry, Entry::Dangling(_)));
            }
            let (gap, ids) = (&text[copied..mark.span.start], mark.listed(|at| &passages[at].id));
            if mark.is_plain && self.first.is_none() {
                result += &text[copied..mark.span.end];
            } else if mark.entries.is_empty() {
                result += gap;
            } else {
                result += gap;
                // Chinese and Japanese put no space before a mark.
                let is_attached =
                    |c: char| !c.is_whitespace() && !['(', ']'].contains(&c) && !is_wide(c);
                let space = if !mark.is_plain && result.ends_with(is_attached) { " " } else { "" };
                result.extend([space, "[", &ids, "]"]);
            }
            copied = mark.span.end;
        }
        (result + &text[copied..], counts)
    }

    /// The number of the first passage, if one system's answers cite by position and not by id.
    /// A system that counts from 0 cites 0 about as often as 1, and never the last number.
    pub fn first_number(&self, answers: &[(&str, &[Passage])]) -> Option<usize> {
        let entries = |first, &(text, passages): &(&str, &[Passage])| {
            let marks = Self { first, ..*self }.marks(text, passages).read;
            marks.into_iter().flat_map(|mark| mark.entries)
        };
        let ids = || answers.iter().flat_map(|(_, passages)| passages.iter().zip(1..));
        let is_numbered = ids().all(|(passage, n)| passage.id.parse() == Ok(n));
        let is_named = ids().all(|(passage, _)| passage.id.parse::<u8>().is_err())
            && !answers
                .iter()
                .flat_map(|one| entries(None, one))
                .any(|e| matches!(e, Entry::Passage(_)));
        let (mut zeros, mut ones, mut lasts, mut any) = (0, 0, 0, false);
        for answer in answers.iter().filter(|_| is_numbered || is_named) {
            for entry in entries(Some(1), answer) {
                zeros += usize::from(matches!(&entry, Entry::Dangling(id) if id == "0"));
                if let Entry::Passage(at) = entry {
                    (ones, any) = (ones + usize::from(at == 0), true);
                    lasts += usize::from(at + 1 == answer.1.len());
                }
            }
        }
        if zeros > 10 * lasts && 4 * zeros >= ones {
            Some(0)
        } else {
            (is_named && any).then_some(1)
        }
    }
}

fn is_wide(c: char) -> bool {
    matches!(c, '\u{3000}'..='\u{9fff}' | '\u{ff00}'..='\u{ffef}')
}

impl Mark {
    /// The entries, with commas between them. An invented id stays, for the judge to see.
    pub(super) fn listed<'a>(&'a self, id_of: impl Fn(usize) -> &'a str) -> String {
        let written = |entry: &'a Entry| match entry {
            Entry::Passage(at) => id_of(*at),
            Entry::Dangling(text) | Entry::Remark(text) => text,
        };
        Vec::from_iter(self.entries.iter().map(written)).join(", ")
    }
}
