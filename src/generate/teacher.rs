//! Training data by MIRAGE-Bench's recipe: a teacher answers from the relevant passages alone,
//! and the student will see them among distractors.

use std::collections::HashMap;

use serde::Serialize;

use super::{Counts, Query, Record, answer};
use crate::error::Result;
use crate::record::Passage;
use crate::score::{AnswerOptions, Model, Runtime, Written};
use crate::stats::random::{Random, stable_hash};
use crate::text::citation::Cited;
use crate::text::detect::is_in;
use crate::text::layout::Layout;

/// Draws for each distractor, after which a query makes do with fewer.
const DRAWS: usize = 20;

/// Why a query gave no training row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Flaw {
    NoRelevantPassage,
    Unfinished,
    Empty,
    WrongLanguage,
    NoCitation,
    BadCitation,
}

impl Flaw {
    pub fn words(self) -> &'static str {
        match self {
            Self::NoRelevantPassage => "no passage is relevant",
            Self::Unfinished => "the answer never ended",
            Self::Empty => "the answer has no words",
            Self::WrongLanguage => "the answer is in another language",
            Self::NoCitation => "the answer cites nothing",
            Self::BadCitation => "the answer cites something that it was not given",
        }
    }
}

/// Gives each query the passages that the student will see, shuffled and all labelled. Where no
/// passage has a label, all are relevant. `wanted` distractors are the query's own as far as they
/// go, then other queries' in its language; without a number they are just its own.
pub(super) fn add_distractors(queries: &mut [Query], wanted: Option<usize>, seed: u64) {
    let mut pools = HashMap::<String, Vec<String>>::new();
    for query in queries.iter().filter(|_| wanted.is_some()) {
        pools
            .entry(query.language.clone())
            .or_default()
            .extend(query.passages.iter().map(|passage| passage.text.clone()));
    }
    pools.values_mut().for_each(|pool| pool.sort_unstable());
    for Query { query_id, language, passages, .. } in queries {
        let mut random = Random::new(stable_hash(seed, &[query_id, language]), "distractors", 0);
        let labelled = passages.iter().any(|passage| passage.relevant.is_some());
        passages
            .iter_mut()
            .for_each(|passage| passage.relevant = Some(passage.relevant.unwrap_or(!labelled)));
        random.shuffle(passages);
        let (Some(mut missing), Some(pool)) =
            (wanted, pools.get(language).filter(|pool| !pool.is_empty()))
        else {
            continue;
        };
        passages.retain(|passage| {
            let distracts = passage.relevant == Some(false) && missing > 0;
            missing -= usize::from(distracts);
            distracts || passage.relevant == Some(true)
        });
        let given = passages.len();
        for _ in 0..missing * DRAWS {
            let text = &pool[random.below(pool.len())];
            if passages.len() < given + missing && passages.iter().all(|held| held.text != *text) {
                passages.push(Passage {
                    id: String::new(),
                    text: text.clone(),
                    relevant: Some(false),
                });
            }
        }
        if passages.len() > given {
            // New ids for all, or the student could tell a borrowed passage by its id.
            random.shuffle(passages);
            passages.iter_mut().zip(1..).for_each(|(passage, id)| passage.id = format!("{id}"));
        }
    }
}

/// What is wrong with an answer from the passages `shown`, or else whether its language was checked.
fn inspect(written: &Written, language: &str, shown: &[Passage]) -> Result<bool, Flaw> {
    let body = Layout::of(&written.text).body;
    let cited = Cited::new(&body, shown);
    let is_bracketed = |c: char| "[［【".contains(c);
    // What stands in brackets and names no passage, alone or beside a real citation.
    let stray = body
        .split(is_bracketed)
        .skip(1)
        .filter_map(|rest| Some(rest.split_once([']', '］', '】'])?.0))
        .any(|inside| {
            let is_id = |item: &str| {
                item.trim().is_empty() || shown.iter().any(|passage| passage.id == item.trim())
            };
            !is_id(inside) && !inside.split([',', ';', '，', '、', '،']).all(is_id)
        });
    let in_language = is_in(language, &cited.text);
    match () {
        () if !written.finished => Err(Flaw::Unfinished),
        () if !cited.text.chars().any(char::is_alphanumeric) => Err(Flaw::Empty),
        () if in_language == Some(false) => Err(Flaw::WrongLanguage),
        () if stray => Err(Flaw::BadCitation),
        () if cited.citations.is_empty() => Err(Flaw::NoCitation),
        () => Ok(in_language.is_some()),
    }
}

/// Answer records that `tune lora` reads. `queries` have been through [`add_distractors`].
pub(super) fn training_data(
    models: (&Runtime, &Model),
    queries: &[Query],
    system: &str,
    options: &AnswerOptions,
) -> Result<(Vec<Record>, Counts)> {
    let mut counts = Counts { queries: queries.len(), ..Counts::default() };
    let relevant = |query: &Query| {
        query.passages.iter().filter(|passage| passage.relevant == Some(true)).cloned().collect()
    };
    let shown: Vec<Vec<Passage>> = queries.iter().map(relevant).collect();
    let asked: Vec<_> = queries
        .iter()
        .zip(shown.iter().map(Vec::as_slice))
        .filter(|(_, shown)| !shown.is_empty())
        .collect();
    let written = answer(models, &asked, options, &mut counts)?;

    let (mut records, mut unchecked) = (Vec::new(), 0);
    let mut flaws = vec![Flaw::NoRelevantPassage; queries.len() - asked.len()];
    for (&(query, shown), written) in asked.iter().zip(written) {
        let Some(written) = written else { continue };
        match inspect(&written, &query.language, shown) {
            Ok(checked) => {
                unchecked += usize::from(!checked);
                records.push(Record {
                    system: system.into(),
                    answer: written.text,
                    unfinished: false,
                    query: query.clone(),
                });
            }
            Err(flaw) => flaws.push(flaw),
        }
    }
    flaws.into_iter().for_each(|flaw| *counts.dropped.entry(flaw).or_default() += 1);
    counts.warnings.extend((unchecked > 0).then(|| {
        format!("The language of {unchecked} answers was not checked: their query states none (see --language), or one that the detector lacks.")
    }));
    let bare = records
        .iter()
        .filter(|record| record.query.passages.iter().all(|passage| passage.relevant == Some(true)))
        .count();
    counts.warnings.extend((bare > 0).then(|| {
        format!("{bare} rows have no distractor; --distractors N borrows some from other queries.")
    }));
    counts.written = records.len();
    Ok((records, counts))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passage(id: &str, text: &str, relevant: Option<bool>) -> Passage {
        Passage { id: id.into(), text: text.into(), relevant }
    }

    #[test]
    fn each_flaw_is_found() {
        let shown = [passage("7#1", "", None), passage("b", "", None)];
        let flaw = |text: &str, language, finished| {
            inspect(&Written { text: text.into(), finished }, language, &shown)
        };
        let sound = "The canal opened to ships in August 1914 [7#1, b].";
        assert_eq!(flaw(sound, "und", true), Ok(false));
        assert_eq!(flaw(sound, "en", false), Err(Flaw::Unfinished));
        assert_eq!(flaw("[b].", "en", true), Err(Flaw::Empty));
        assert_eq!(flaw("The canal opened in August.", "en", true), Err(Flaw::NoCitation));
        for bad in ["[3]", "[b, 3]", "[b][c]"] {
            assert_eq!(
                flaw(&format!("The canal opened in August {bad}."), "en", true),
                Err(Flaw::BadCitation)
            );
        }
        if cfg!(feature = "languages") {
            assert_eq!(flaw(sound, "en", true), Ok(true));
            assert_eq!(flaw(sound, "de", true), Err(Flaw::WrongLanguage));
        }
    }

    #[test]
    fn distractors_are_a_querys_own_first_and_then_borrowed_in_its_language() {
        let query = |id: &str, language: &str, passages| Query {
            query_id: id.into(),
            language: language.into(),
            passages,
            ..Query::default()
        };
        let given = vec![
            query(
                "1",
                "en",
                vec![passage("x", "one", Some(true)), passage("y", "two", Some(false))],
            ),
            query("2", "en", vec![passage("x", "three", None)]),
            query("3", "de", vec![passage("x", "vier", None)]),
        ];
        let after = |wanted| {
            let mut queries = given.clone();
            add_distractors(&mut queries, wanted, 0);
            let spell = |passage: &Passage| {
                format!(
                    "{}{}",
                    passage.text,
                    if passage.relevant == Some(true) { "+" } else { "-" }
                )
            };
            let texts = |query: &Query| {
                query.passages.iter().map(spell).collect::<std::collections::BTreeSet<_>>()
            };
            (
                queries
                    .iter()
                    .map(|query| Vec::from_iter(texts(query)).concat())
                    .collect::<Vec<_>>(),
                queries,
            )
        };
        assert_eq!(after(None).0, ["one+two-", "three+", "vier+"]);
        assert_eq!(after(Some(0)).0, ["one+", "three+", "vier+"]);
        let (texts, queries) = after(Some(2));
        assert_eq!(texts, ["one+three-two-", "one-three+two-", "vier+"]);
        assert!(queries[0].passages.iter().map(|passage| &passage.id).eq(["1", "2", "3"]));
    }
}
