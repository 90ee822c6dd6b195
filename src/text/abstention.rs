//! Tells the clauses of an answer that decline to answer from those that state something.
//! The cues of every language are tried, since a system may abstain in another than the query's.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use serde::Deserialize;

use super::words::{is_unspaced, spaced};

static LANGUAGES: LazyLock<BTreeMap<String, Language>> = LazyLock::new(|| {
    toml::from_str(include_str!("abstention.toml")).expect("the cues are built in")
});

/// `abstention.toml` explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Language {
    refusal: Cues,
    negation: Cues,
    telling: Cues,
    source: Cues,
    attribution: Cues,
    aside: Cues,
    contrast: String,
    concession: Cues,
}

/// Each is folded, with a space where a word must start or end.
#[derive(Deserialize)]
#[serde(from = "String")]
struct Cues {
    alone: Vec<String>,
    within: Vec<String>,
}

impl From<String> for Cues {
    fn from(list: String) -> Self {
        let is_open = |c: char| c == '*' || is_unspaced(c);
        let pattern = |cue: &str| {
            let folded = fold(cue);
            let start = if cue.starts_with(is_open) { folded.trim_start() } else { &folded };
            if cue.ends_with(is_open) { start.trim_end() } else { start }.to_owned()
        };
        let (alone, within): (Vec<_>, Vec<_>) =
            list.split_terminator('|').partition(|cue| cue.ends_with('.'));
        Self {
            alone: alone.into_iter().map(fold).collect(),
            within: within.into_iter().map(pattern).collect(),
        }
    }
}

impl Cues {
    fn found_in(&self, folded: &str) -> bool {
        self.alone.iter().any(|cue| cue == folded)
            || self.within.iter().any(|cue| folded.contains(cue))
    }
}

/// Without the accents, vowel marks and joiners that writers often leave out.
fn fold(text: &str) -> String {
    let is_optional =
        |c: char| matches!(c, '\u{300}'..='\u{36f}' | '\u{64b}'..='\u{655}' | '\u{200c}');
    let apart = DecomposingNormalizerBorrowed::new_nfd().normalize(text).replace(is_optional, "");
    let apart = apart.replace(['،', '؟', '！', '？', '…'], " ");
    spaced(&ComposingNormalizerBorrowed::new_nfc().normalize(&apart))
}

/// Whether `text` says that the answer is not known, or not in the sources.
pub(crate) fn declines(text: &str) -> bool {
    let text = &fold(text);
    LANGUAGES.values().any(|language| {
        let of_sources = || language.source.found_in(text) && !language.attribution.found_in(text);
        language.refusal.found_in(text)
            || (language.negation.found_in(text)
                && (language.telling.found_in(text) || of_sources()))
    })
}

/// Whether `text` has a negation in `language` or in English.
pub(crate) fn negates(text: &str, language: &str) -> bool {
    let text = &fold(text);
    [language, "en"]
        .iter()
        .filter_map(|&code| LANGUAGES.get(code))
        .any(|cues| cues.negation.found_in(text))
}

/// Whether `text`, where it stands beside a clause that [`declines`], only apologises, advises or
/// says what the sources are about.
pub(crate) fn is_aside(text: &str) -> bool {
    let text = &fold(text);
    let has = |cues: fn(&Language) -> &Cues| {
        LANGUAGES.values().any(|language| cues(language).found_in(text))
    };
    (has(|language| &language.aside) || has(|language| &language.source))
        && !has(|language| &language.attribution)
}

/// The clauses that still state something, if `sentence` declines: "it opened in 1932" of "I am not
/// sure, but it opened in 1932".
pub(crate) fn beyond_hedge(sentence: &str) -> Option<Vec<String>> {
    let (mut stated, mut hedges, mut subject) = (Vec::new(), false, String::new());
    for clause in declines(sentence).then(|| clauses(sentence))? {
        // "The passages name its moons, but do not count them."
        if declines(&(std::mem::take(&mut subject) + &clause)) {
            hedges = true;
        } else if is_aside(&clause) {
            subject = clause + " ";
        } else {
            stated.push(clause);
        }
    }
    hedges.then_some(stated)
}

/// `sentence`, split where a hedge may give way to an answer: at "but", "although" and their like.
fn clauses(sentence: &str) -> Vec<String> {
    let contrasts = LANGUAGES.values().flat_map(|language| language.contrast.split('|'));
    let (inner, words): (Vec<_>, Vec<_>) =
        contrasts.partition(|cue| cue.starts_with('*') || cue.contains(is_unspaced));
    let text = inner
        .iter()
        .fold(sentence.to_owned(), |text, cue| text.replace(cue.trim_matches('*'), ";"));
    let (mut marked, mut concedes) = (String::new(), false);
    for token in text.split_inclusive(' ') {
        let opens = LANGUAGES.values().any(|language| language.concession.found_in(&fold(token)));
        if opens || words.contains(&spaced(token).trim()) {
            concedes = opens;
            marked.push(';');
        } else if let Some(last) = token.trim_end().strip_suffix([',', '،']).filter(|_| concedes) {
            concedes = false;
            marked.extend([last, ";"]);
        } else {
            marked.push_str(token);
        }
    }
    let pieces = marked.split([';', '；', '؛', '—']);
    let pieces = pieces.map(|piece| piece.trim_matches([' ', ',', '，', '،', '、']));
    pieces.filter(|piece| piece.contains(char::is_alphanumeric)).map(str::to_owned).collect()
}
