//! Citations, and the passages that they name.

mod marks;
mod style;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use self::marks::{Entry, Mark, MarkReader};
pub(crate) use self::style::{CitationCounts, CitationStyle};
use crate::record::Passage;

/// Recall and MAP look at this many distinct citations.
const DEPTH: usize = 10;

/// A text with its citations taken out.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Cited {
    pub text: String,
    /// In order of citing: an offset into `text`, and an index into the passages.
    pub citations: Vec<(usize, usize)>,
    /// Likewise, the cited ids that name no passage.
    pub dangling: Vec<(usize, String)>,
}

impl Cited {
    pub fn new(text: &str, passages: &[Passage]) -> Self {
        let (mut cited, mut copied) = (Self::default(), 0);
        for Mark { span, entries, .. } in marks(text, passages) {
            // The space before a citation goes with it, unless a word follows at once.
            let joins = entries.is_empty() || text[span.end..].starts_with(char::is_alphanumeric);
            let before = &text[copied..span.start];
            cited.text.push_str(if joins { before } else { before.trim_end_matches(' ') });
            for entry in entries {
                match entry {
                    Entry::Passage(at) => cited.citations.push((cited.text.len(), at)),
                    Entry::Dangling(id) => cited.dangling.push((cited.text.len(), id)),
                    Entry::Remark(_) => {}
                }
            }
            copied = span.end;
        }
        cited.text.push_str(&text[copied..]);
        cited
    }

    /// The distinct cited passages, each at its first mention.
    pub fn ranking(&self) -> Vec<usize> {
        distinct(self.citations.iter().map(|&(_, passage)| passage))
    }
}

pub(super) fn distinct<T: Clone + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}

fn marks(text: &str, passages: &[Passage]) -> Vec<Mark> {
    MarkReader::new(passages, None).marks(text).read
}

/// Recall and mean average precision of the first ten of `ranking`, as trec_eval defines them.
/// `None` unless some passage is labelled relevant.
pub(crate) fn recall_and_map(ranking: &[usize], passages: &[Passage]) -> Option<(f64, f64)> {
    let is_relevant = |passage: &Passage| passage.relevant == Some(true);
    let relevant = passages.iter().filter(|passage| is_relevant(passage)).count() as f64;
    let (mut found, mut precisions) = (0.0, 0.0);
    for (rank, &passage) in (1..).zip(ranking.iter().take(DEPTH)) {
        if is_relevant(&passages[passage]) {
            found += 1.0;
            precisions += found / f64::from(rank);
        }
    }
    (relevant > 0.0).then(|| (found / relevant, precisions / relevant))
}

/// Two answers that cite one list of passages.
#[derive(Debug, PartialEq)]
pub(crate) struct Pooled<'a> {
    pub answers: [Cow<'a, str>; 2],
    pub passages: Cow<'a, [Passage]>,
}

/// Gives two answers one list of passages, for a judge. Where their passages differ, they are
/// merged by text and given new ids, and the citations follow. Neither answer's passages come
/// first.
pub(crate) fn pool<'a>(sides: [(&'a str, &'a [Passage]); 2]) -> Pooled<'a> {
    let [(_, ours), (_, theirs)] = sides;
    let same = |(a, b): (&Passage, &Passage)| a.id == b.id && a.text == b.text;
    if ours.len() == theirs.len() && ours.iter().zip(theirs).all(same) {
        return Pooled { answers: sides.map(|(text, _)| text.into()), passages: ours.into() };
    }
    let mut best_place: BTreeMap<&str, usize> = BTreeMap::new();
    for (place, passage) in ours.iter().enumerate().chain(theirs.iter().enumerate()) {
        best_place
            .entry(&passage.text)
            .and_modify(|best| *best = place.min(*best))
            .or_insert(place);
    }
    let mut texts: Vec<_> = best_place.keys().copied().collect();
    texts.sort_by_key(|text| best_place[text]);
    // With a letter in each new id, a dangling `[7]` cannot come to name a passage.
    let ids: BTreeMap<_, _> =
        texts.iter().zip(1..).map(|(&text, n)| (text, format!("P{n}"))).collect();
    let remap = |(text, passages): (&str, &[Passage])| {
        let mut result = String::new();
        let mut copied = 0;
        for mark in marks(text, passages).iter().filter(|mark| !mark.entries.is_empty()) {
            let renamed = mark.listed(|at| &ids[passages[at].text.as_str()]);
            result.extend([&text[copied..mark.span.start], "[", &renamed, "]"]);
            copied = mark.span.end;
        }
        Cow::Owned(result + &text[copied..])
    };
    let passage =
        |&text: &&str| Passage { id: ids[text].clone(), text: text.to_owned(), relevant: None };
    Pooled { answers: sides.map(remap), passages: texts.iter().map(passage).collect() }
}
