//! Picks the few sentences of the passages that a claim rests on. NLI models are near chance on
//! whole passages and much better, and faster, on these.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::sentences::{Sentence, sentences};
use super::words::{numbers, spaced, words};
use crate::record::Passage;

const MAX_SENTENCES: usize = 3;
/// A further sentence must cover at least this share of the claim.
const MIN_GAIN: f64 = 0.05;

type Grams<const N: usize = 4> = HashSet<[char; N]>;

/// A sentence of an answer, with the evidence for it if its passages have any text.
pub(crate) type Claim = (Sentence, Option<Evidence>);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Evidence {
    /// The picked sentences, in the passages' order.
    pub premise: String,
    /// The passage of each, and its bytes there.
    pub picked: Vec<(usize, Range<usize>)>,
    /// The share that they cover of the character 4-grams that the claim adds to its question.
    pub overlap: f64,
    /// The share that their passages have of the 4-grams that the claim takes from its question. It is
    /// low where the evidence is about someone or something else.
    pub same_subject: f64,
}

/// The sentences of a list of passages, ready to be searched.
pub(crate) struct Sources<'a> {
    sentences: Vec<Source<'a>>,
    /// Each 4-gram with each sentence that has it, sorted.
    index: Vec<([char; 4], u32)>,
    grams: fn(&str) -> Grams,
}

struct Source<'a> {
    passage: usize,
    range: Range<usize>,
    text: &'a str,
}

impl<'a> Sources<'a> {
    pub fn new(passages: &'a [Passage], language: &str) -> Self {
        Self::with_grams(passages, language, plain_grams)
    }

    pub fn with_grams(passages: &'a [Passage], language: &str, grams: fn(&str) -> Grams) -> Self {
        let mut sources = Vec::new();
        for (passage, Passage { text, .. }) in passages.iter().enumerate() {
            let source =
                |range: Range<usize>| Source { passage, text: &text[range.clone()], range };
            sources.extend(sentences(text, language).into_iter().map(source));
        }
        let entries = |(at, source): (u32, &Source)| {
            grams(source.text).into_iter().map(move |gram| (gram, at))
        };
        let mut index = Vec::from_iter((0..).zip(&sources).flat_map(entries));
        index.sort_unstable();
        Self { sentences: sources, index, grams }
    }

    /// The entries of the index for one 4-gram.
    fn having(&self, gram: &[char; 4]) -> &[([char; 4], u32)] {
        let rest = &self.index[self.index.partition_point(|(other, _)| other < gram)..];
        &rest[..rest.partition_point(|(other, _)| other == gram)]
    }

    pub fn claim(&self, sentence: Sentence, question: &str) -> Claim {
        let evidence = self.pick(&sentence.text, question, &sentence.cites);
        (sentence, evidence)
    }

    /// Greedily covers `claim` from the passages that it cites, or from all if it cites none.
    /// `None` where those passages have no text.
    pub fn pick(&self, claim: &str, question: &str, cites: &[usize]) -> Option<Evidence> {
        let Self { sentences, grams, .. } = self;
        let whole = grams(claim);
        let mut uncovered = Vec::from_iter(whole.iter().map(|gram| (gram, self.having(gram))));
        let mut gains = vec![0_u32; sentences.len()];
        for (_, entries) in &uncovered {
            entries.iter().for_each(|&(_, at)| gains[at as usize] += 1);
        }
        let allowed =
            |&index: &usize| cites.is_empty() || cites.contains(&sentences[index].passage);
        let mut picked: Vec<usize> = Vec::new();
        while picked.len() < MAX_SENTENCES {
            // Of equal sentences, `max_by_key` keeps the last that it sees: the earliest.
            let best = (0..sentences.len()).rev().filter(allowed).max_by_key(|&at| gains[at])?;
            if !picked.is_empty() && f64::from(gains[best]) < MIN_GAIN * whole.len().max(1) as f64 {
                break;
            }
            let is_covered = |(_, entries): &mut (_, &[(_, u32)])| {
                entries.binary_search_by_key(&best, |&(_, at)| at as usize).is_ok()
            };
            for (_, entries) in uncovered.extract_if(.., is_covered) {
                entries.iter().for_each(|&(_, at)| gains[at as usize] -= 1);
            }
            picked.push(best);
        }
        let uncovered = Grams::from_iter(uncovered.into_iter().map(|(&gram, _)| gram));
        picked.sort_unstable();
        let premise =
            picked.iter().map(|&index| sentences[index].text).collect::<Vec<_>>().join(" ");
        let question = grams(question);
        let is_beside = |&(_, at): &(_, u32)| {
            picked.iter().any(|&index| sentences[index].passage == sentences[at as usize].passage)
        };
        let subject = &whole & &question;
        let found = subject.iter().filter(|&gram| self.having(gram).iter().any(is_beside));
        let same_subject = (found.count() + 1) as f64 / (subject.len() + 1) as f64;
        let added = added(whole, &question);
        let covered = added.difference(&uncovered).count();
        let place = |&index: &usize| (sentences[index].passage, sentences[index].range.clone());
        Some(Evidence {
            premise,
            picked: picked.iter().map(place).collect(),
            overlap: covered as f64 / added.len().max(1) as f64,
            same_subject,
        })
    }
}

/// Retrieved passages share the question's words whatever the answer, so echoing them shows
/// nothing. A claim that adds nothing is taken whole.
fn added<const N: usize>(claim: Grams<N>, question: &Grams<N>) -> Grams<N> {
    Some(&claim - question).filter(|added| !added.is_empty()).unwrap_or(claim)
}

/// The phrases, words and numbers of a question and its passages. Any two texts in one language share many
/// 4-grams, so phrases are 6-grams.
pub(crate) struct Wording {
    question: Grams<6>,
    passages: Vec<Grams<6>>,
    stems: HashSet<String>,
    numbers: HashSet<String>,
}

impl Wording {
    pub fn new(passages: &[Passage], question: &str) -> Self {
        let texts = || passages.iter().map(|passage| passage.text.as_str());
        let found = texts().chain([question]).flat_map(numbers);
        Self {
            question: grams(question),
            passages: texts().map(grams).collect(),
            stems: texts().chain([question]).flat_map(words).map(|word| stem(&word)).collect(),
            numbers: found.flat_map(|groups| [vec![groups.concat()], groups].concat()).collect(),
        }
    }

    /// The largest share that one passage has of what `claim` adds to the question.
    pub fn overlap(&self, claim: &str) -> f64 {
        let added = added(grams(claim), &self.question);
        let shared = self.passages.iter().map(|passage| added.intersection(passage).count());
        shared.max().unwrap_or(0) as f64 / added.len().max(1) as f64
    }

    /// Whether it has every word that is capitalised in the midst of `claim`.
    pub fn has_names_of(&self, claim: &str) -> bool {
        let tokens = Vec::from_iter(claim.split(' '));
        let is_name = |[before, token]: &&[&str; 2]| {
            before.ends_with(char::is_alphabetic) && token.starts_with(char::is_uppercase)
        };
        let mut names = tokens
            .array_windows()
            .filter(is_name)
            .flat_map(|[_, token]| words(token).into_iter().take(1));
        names.all(|name| self.stems.contains(&stem(&name)))
    }

    /// Whether it has every number of `claim`, however their digits are grouped.
    pub fn has_numbers_of(&self, claim: &str) -> bool {
        let has = |digits: &String| self.numbers.contains(digits);
        numbers(claim).iter().all(|groups| has(&groups.concat()) || groups.iter().all(has))
    }
}

/// Enough of a word to know it in another inflection.
fn stem(word: &str) -> String {
    word.chars().take(5).collect()
}

/// The share of what `facts` add to `question` that is in `claims`. Each 4-gram counts once, with the
/// best credit of a claim that has it. `None` if there are no facts.
pub(crate) fn coverage(claims: &[(&str, f64)], facts: &[&str], question: &str) -> Option<f64> {
    let facts = added::<4>(facts.iter().flat_map(|text| grams(text)).collect(), &grams(question));
    let mut earned = BTreeMap::new();
    for &(text, credit) in claims {
        for &gram in grams(text).intersection(&facts) {
            earned.entry(gram).and_modify(|best| *best = credit.max(*best)).or_insert(credit);
        }
    }
    (!facts.is_empty()).then(|| earned.values().sum::<f64>() / facts.len() as f64)
}

/// Character n-grams need no word boundaries and forgive inflection, so they suit every language.
/// A Chinese character, a kana or a Hangul syllable counts as three letters.
pub(crate) fn grams<const N: usize>(text: &str) -> Grams<N> {
    let is_syllable = |c| matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}');
    let letters = |c| std::iter::repeat_n(c, if is_syllable(c) { 3 } else { 1 });
    Vec::from_iter(spaced(text).chars().flat_map(letters)).array_windows().copied().collect()
}

/// With every character as one letter, as `focused_support` is defined.
fn plain_grams(text: &str) -> Grams {
    Vec::from_iter(spaced(text).chars()).array_windows().copied().collect()
}
