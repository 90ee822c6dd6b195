//! Gives the citations of all answers one form, and counts them by system.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::ReadOptions;
use super::context::ReadSummary;
use super::draft::Draft;
use super::row::Place;
use super::spelling::canonical_name;
use crate::error::{Error, Result, listed};
use crate::record::Passage;
use crate::text::citation::{CitationCounts, CitationStyle};

/// `--citations-from`: the number by which one system, or all, cite their first passage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FirstNumber {
    system: Option<String>,
    number: usize,
}

impl FromStr for FirstNumber {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (system, number) = text.rsplit_once('=').map_or((None, text), |(a, b)| (Some(a), b));
        let number = number.trim().parse().ok().filter(|&number| number <= 1);
        let number = number.ok_or("expected 0, 1, SYSTEM=0 or SYSTEM=1")?;
        Ok(Self { system: system.map(canonical_name), number })
    }
}

impl fmt::Display for FirstNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let system = self.system.as_ref().map(|name| format!("{name}=")).unwrap_or_default();
        write!(formatter, "{system}{}", self.number)
    }
}

/// Checks a `--citation-pattern`.
pub(crate) fn citation_pattern(source: &str) -> Result<String, String> {
    match Regex::new(source).map_err(|error| error.to_string())?.captures_len() {
        1 => Err(r"it needs a group around the ids, as in '<<(\d+)>>'".into()),
        _ => Ok(source.into()),
    }
}

#[derive(Debug, Default)]
pub(super) struct Citations {
    patterns: Vec<Regex>,
    matched: Vec<bool>,
    stated: Vec<FirstNumber>,
    /// The systems that were found to cite by position, and their first number.
    found: BTreeMap<String, usize>,
    /// Of the systems that have passages. Rows that name no system are under the empty name.
    pub counts: BTreeMap<String, CitationCounts>,
    /// The first mark that was not understood, and the first id that matched nothing.
    faults: [Option<Place>; 2],
}

impl Citations {
    pub fn new(hints: &ReadOptions) -> Self {
        let patterns = hints.citation_patterns.iter().filter_map(|source| Regex::new(source).ok());
        Self {
            patterns: patterns.collect(),
            matched: vec![false; hints.citation_patterns.len()],
            stated: hints.citations_from.clone(),
            ..Self::default()
        }
    }

    fn style(&self, system: &str) -> CitationStyle<'_> {
        let stated = |name| self.stated.iter().rfind(|first| first.system.as_deref() == name);
        let stated = stated(Some(system)).or_else(|| stated(None)).map(|first| first.number);
        CitationStyle {
            patterns: &self.patterns,
            first: stated.or(self.found.get(system).copied()),
        }
    }

    /// Looks first at all of each system's answers, for how it numbers its passages.
    pub fn restyle_all(&mut self, drafts: &mut [Draft]) {
        let mut by_system = BTreeMap::<&str, Vec<_>>::new();
        for Draft { system, answer, .. } in
            drafts.iter().filter(|one| !one.answer.passages.is_empty())
        {
            by_system.entry(system).or_default().push((answer.text.as_str(), &*answer.passages));
        }
        for (system, answers) in by_system {
            let style = self.style(system);
            let found = style.first.is_none().then(|| style.first_number(&answers)).flatten();
            self.found.extend(found.map(|first| (system.to_owned(), first)));
        }
        for Draft { system, answer, place, .. } in drafts {
            self.restyle(system, &mut answer.text, &answer.passages, place);
        }
    }

    pub fn restyle(
        &mut self,
        system: &str,
        text: &mut String,
        passages: &[Passage],
        place: &Place,
    ) {
        if passages.is_empty() {
            return;
        }
        for (pattern, matched) in self.patterns.iter().zip(&mut self.matched) {
            *matched = *matched || pattern.is_match(text);
        }
        let counts;
        (*text, counts) = self.style(system).restyled(text, passages);
        for (first, count) in self.faults.iter_mut().zip([counts.not_understood, counts.unmatched])
        {
            *first = first.take().or_else(|| (count > 0).then(|| place.clone()));
        }
        *self.counts.entry(system.into()).or_default() += counts;
    }

    /// The marks themselves are the user's text, so a warning gives only their place.
    pub fn summarise(&self, summary: &mut ReadSummary) -> Result<()> {
        if let Some((pattern, _)) = self.patterns.iter().zip(&self.matched).find(|(_, m)| !**m) {
            let cause = "no answer that has passages holds such a mark";
            return Err(Error::Usage(format!("--citation-pattern {pattern}: {cause}")));
        }
        let is_idle = |first: &&FirstNumber| match &first.system {
            Some(system) => !self.counts.contains_key(system),
            None => self.counts.is_empty(),
        };
        if let Some(idle) = self.stated.iter().find(is_idle) {
            return Err(Error::Usage(format!(
                "--citations-from {idle}: no such answer has passages"
            )));
        }
        let by_system = |count: fn(&CitationCounts) -> usize| {
            let counts = self.counts.iter().filter(|(_, counts)| count(counts) > 0);
            listed(counts.map(|(system, counts)| match system.as_str() {
                "" => count(counts).to_string(),
                system => format!("{system} {}", count(counts)),
            }))
        };
        let read = by_system(|counts| counts.read);
        summary.notes.extend((!read.is_empty()).then(|| format!("Citations read: {read}.")));
        let faults = [
            (
                "Marks that look like citations, and were not understood",
                by_system(|counts| counts.not_understood),
                "--citation-pattern reads any style",
            ),
            (
                "Cited ids that match no passage",
                by_system(|counts| counts.unmatched),
                "If they are positions in the list, pass --citations-from 0 or 1",
            ),
        ];
        for ((what, counts, remedy), first) in faults.into_iter().zip(&self.faults) {
            summary.warnings.extend(first.as_ref().map(|(path, line)| {
                format!(
                    "{what}: {counts}; the first is in {}, line {line}. {remedy}.",
                    path.display()
                )
            }));
        }
        for first in [0, 1] {
            let systems = listed(self.found.iter().filter(|(_, n)| **n == first).map(|(s, _)| s));
            summary.warnings.extend((!systems.is_empty()).then(|| {
                format!(
                    "These systems seem to cite passages by their position, counting from {first}, and \
                     are read so: {systems}. --citations-from states how a system counts."
                )
            }));
        }
        Ok(())
    }
}
