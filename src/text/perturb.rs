//! Ways to make an answer plainly worse, for testing a judge.

use super::citation::Cited;
use super::words::digit;
use crate::record::Passage;

const INVENTED_NAMES: [&str; 4] = ["Varenko", "Telmark", "Ossiani", "Brundel"];

/// `text` with every number changed or, if it has none, its capitalised words. Citations stay as
/// they are. `None` if there is nothing to change.
pub(crate) fn change_facts(text: &str, passages: &[Passage]) -> Option<String> {
    let outside_citations = |change: &mut dyn FnMut(&str) -> String| {
        let mut result = String::new();
        for piece in text.split_inclusive([']', '］', '】']) {
            let cites = !Cited::new(piece, passages).citations.is_empty();
            let end = piece.rfind(['[', '［', '【']).filter(|_| cites).unwrap_or(piece.len());
            result.extend([change(&piece[..end]).as_str(), &piece[end..]]);
        }
        Some(result).filter(|changed| changed != text)
    };
    outside_citations(&mut change_numbers).or_else(|| outside_citations(&mut change_names))
}

fn change_numbers(text: &str) -> String {
    let shift = |c: char| {
        let value = digit(c)?;
        // Among 1 to 9, so that no number comes to start with 0.
        char::from_u32(c as u32 - value + (value + 3) % 9 + 1)
    };
    let change_line = |line: &str| {
        // The number of a list item is not a fact.
        let marker = line.len() - super::sentences::without_list_marker(line).len();
        line[..marker]
            .chars()
            .chain(line[marker..].chars().map(|c| shift(c).unwrap_or(c)))
            .collect::<String>()
    };
    text.split_inclusive('\n').map(change_line).collect()
}

fn change_names(text: &str) -> String {
    let mut names = INVENTED_NAMES.iter().cycle();
    let mut mid_sentence = false;
    let mut result = String::new();
    for token in text.split_inclusive(char::is_whitespace) {
        let tail = token.trim_start_matches(char::is_alphabetic);
        let is_name =
            mid_sentence && token.starts_with(char::is_uppercase) && token.len() - tail.len() > 2;
        match names.next().filter(|_| is_name) {
            Some(name) => result.extend([name, tail]),
            None => result.push_str(token),
        }
        mid_sentence = token.strip_suffix(' ').is_some_and(|t| t.ends_with(char::is_alphabetic));
    }
    result
}

/// The first quarter of `text`.
pub(crate) fn cut_short(text: &str) -> String {
    text.chars().take(text.chars().count() / 4).collect()
}

/// `text` three times over.
pub(crate) fn pad(text: &str) -> String {
    [text; 3].join("\n")
}
