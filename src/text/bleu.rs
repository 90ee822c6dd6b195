//! Sentence BLEU as sacreBLEU computes it: 4-grams, exponential smoothing, effective order.

use super::words::{clipped_matches, is_unspaced};

/// From 0 to 1. Tokens are characters where most of the reference is written without spaces, and
/// otherwise those of the WMT script `mteval-v13a`.
pub(crate) fn bleu(answer: &str, reference: &str) -> f64 {
    let letters = || reference.chars().filter(|c| c.is_alphabetic());
    // One such character weighs about as much as three Latin letters.
    let unspaced = 4 * letters().filter(|&c| is_unspaced(c)).count() > letters().count();
    let spaced = if unspaced { space_characters } else { space_as_13a };
    let (answer, reference) = (spaced(answer.trim_end()), spaced(reference.trim_end()));
    let answer: Vec<_> = answer.split_whitespace().collect();
    let reference: Vec<_> = reference.split_whitespace().collect();

    let orders = answer.len().min(4);
    let mut log_precision = 0.0;
    let mut smoothing = 1.0;
    for order in 1..=orders {
        let credit = match clipped_matches(&answer, &reference, order) {
            0 if order == 1 => return 0.0,
            0 => {
                smoothing /= 2.0;
                smoothing
            }
            count => count as f64,
        };
        log_precision += (credit / (answer.len() + 1 - order) as f64).ln() / orders as f64;
    }
    if answer.is_empty() {
        return 0.0;
    }
    let log_brevity = (1.0 - reference.len() as f64 / answer.len() as f64).min(0.0);
    (log_brevity + log_precision).exp()
}

fn space_characters(text: &str) -> String {
    text.chars().flat_map(|c| [c, ' ']).collect()
}

fn space_as_13a(text: &str) -> String {
    let entities = [("&quot;", "\""), ("&amp;", "&"), ("&lt;", "<"), ("&gt;", ">")];
    let text = text.replace("<skipped>", "").replace("-\n", "");
    let text = entities.iter().fold(text, |text, (entity, plain)| text.replace(entity, plain));
    let mut spaced = String::from(" ");
    for c in text.chars() {
        if c.is_ascii_punctuation() && !"'-.,".contains(c) {
            spaced.extend([' ', c, ' ']);
        } else {
            spaced.push(c);
        }
    }
    spaced.push(' ');
    let stop = |c| c == '.' || c == ',';
    let text =
        rewrite(&spaced, |a, b| (!a.is_ascii_digit() && stop(b)).then_some([a, ' ', b, ' ']));
    let text = rewrite(&text, |a, b| (stop(a) && !b.is_ascii_digit()).then_some([' ', a, ' ', b]));
    rewrite(&text, |a, b| (a.is_ascii_digit() && b == '-').then_some([a, ' ', b, ' ']))
}

/// Replaces pairs of characters from left to right without overlap, as a regular expression would.
fn rewrite(text: &str, rule: impl Fn(char, char) -> Option<[char; 4]>) -> String {
    let mut result = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(first) = characters.next() {
        match characters.peek().and_then(|&second| rule(first, second)) {
            Some(replacement) => {
                result.extend(replacement);
                characters.next();
            }
            None => result.push(first),
        }
    }
    result
}
