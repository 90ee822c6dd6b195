//! Reading a verdict from what a judge wrote.

use super::model::ItemResult;
use crate::record::Winner;

/// What judges write just before their verdict, in lower case, and what must follow it.
const MARKERS: [(&str, &str); 4] =
    [("[[", "]]"), ("[result]", ""), ("result:", ""), ("\"score\":", "")];

/// The verdict at the start of `text`, if `closing` follows it.
fn verdict_at(text: &str, closing: &str) -> Option<Winner> {
    let decoration = |c: char| c.is_whitespace() || "*\"'`(<:".contains(c);
    let mut words = text.trim_start_matches(decoration);
    for noun in ["assistant", "response", "answer"] {
        if words.get(..noun.len()).is_some_and(|start| start.eq_ignore_ascii_case(noun)) {
            words = words[noun.len()..].trim_start();
        }
    }
    let (label, rest) =
        words.split_at(words.find(|c: char| !c.is_alphanumeric()).unwrap_or(words.len()));
    // "Result: A clear win for B" is prose, not a verdict.
    let rest = rest.trim_start_matches([' ', '\t']);
    if !rest.starts_with(closing) || rest.starts_with(char::is_alphanumeric) {
        return None;
    }
    match label {
        "A" | "a" => Some(Winner::ModelA),
        "B" | "b" => Some(Winner::ModelB),
        _ if label.eq_ignore_ascii_case("c") || label.eq_ignore_ascii_case("tie") => {
            Some(Winner::Tie)
        }
        _ => None,
    }
}

/// The last verdict in a whole reply, after any thinking. `thinking` says that the prompt has
/// already opened a thinking block. `ModelA` is the answer shown first.
pub(crate) fn last_verdict(reply: &str, thinking: bool) -> ItemResult<Winner> {
    let text = match reply.rsplit_once("</think>") {
        Some((_, after)) => after,
        None if thinking || reply.contains("<think>") => {
            return Err("the judge never finished thinking".into());
        }
        None => reply,
    };
    let lower = text.to_ascii_lowercase();
    let found = MARKERS.iter().flat_map(|&(marker, closing)| {
        lower
            .rmatch_indices(marker)
            .find_map(|(at, _)| Some((at, verdict_at(&text[at + marker.len()..], closing)?)))
    });
    found
        .max_by_key(|&(at, _)| at)
        .map(|(_, winner)| winner)
        .ok_or_else(|| "the judge's reply has no verdict".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_verdict_counts_in_each_judges_format() {
        for (reply, winner) in [
            ("At first [[A]] looked better. Final: [[B]]", Winner::ModelB),
            ("Both cite [[1]]. [[A]] See also [[2]].", Winner::ModelA),
            ("Même niveau. [[C]]", Winner::Tie),
            ("[[ tie ]]", Winner::Tie),
            ("Feedback: the second is fuller. [RESULT] B", Winner::ModelB),
            ("[RESULT] (A)", Winner::ModelA),
            ("**Reasoning:** B errs.\n\n**Result:** A\n", Winner::ModelA),
            (
                "<think>[[A]], I guess</think>\n{\"explanation\": \"x\", \"score\": \"Assistant B\"}",
                Winner::ModelB,
            ),
            ("[[A]] was my guess. [RESULT] Response B.", Winner::ModelB),
        ] {
            assert_eq!(last_verdict(reply, false), Ok(winner), "{reply}");
        }
    }

    #[test]
    fn no_verdict_is_never_a_tie() {
        for reply in [
            "",
            "A is better",
            "[[A",
            "[[AB]]",
            "[RESULT] 4",
            "Result: A clear win for B",
            "<think>[[A]]",
            "<think>[[A]]</think>Hm.",
        ] {
            assert!(last_verdict(reply, false).is_err(), "{reply}");
        }
        assert!(last_verdict("so [[A]] maybe", true).is_err());
    }
}
