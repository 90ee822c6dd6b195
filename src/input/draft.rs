//! Answers that have been read, and their assembly into a numbered, checked set.

use std::collections::HashMap;
use std::sync::Arc;

use super::index::{Numbering, check_size};
use super::layouts::Passages;
use super::row::Place;
use crate::error::{Error, Result};
use crate::record::{Answer, AnswerSet, Index, Query, UNKNOWN_LANGUAGE};

/// An answer, before it is joined to other files and its query and system are numbered.
pub(super) struct Draft {
    pub query: Query,
    pub system: String,
    /// Its question is empty while unknown.
    pub answer: Answer,
    /// Passages that are not in `answer` yet.
    pub pending: Option<Passages>,
    pub recurs: bool,
    pub place: Place,
}

pub(super) fn assemble(mut drafts: Vec<Draft>) -> Result<AnswerSet> {
    fill_in_languages(&mut drafts);

    let (mut systems, mut queries) = (Numbering::default(), Numbering::default());
    let number = |Draft { query, system, answer, place, recurs, .. }| {
        let (query, system) = (queries.number(query), systems.number(system));
        (Answer { query, system, ..answer }, place, recurs)
    };
    let mut placed: Vec<_> = drafts.into_iter().map(number).collect();
    let ((systems, system_places), (queries, query_places)) = (systems.sorted(), queries.sorted());
    check_size(systems.len(), &queries)?;
    for (answer, ..) in &mut placed {
        (answer.query, answer.system) = (query_places[answer.query], system_places[answer.system]);
    }
    placed.sort_by_key(|(answer, _, recurs)| (answer.query, answer.system, *recurs));
    placed.dedup_by(|(again, _, recurs), (first, ..)| {
        *recurs
            && (again.query, again.system, &again.text) == (first.query, first.system, &first.text)
    });
    let index = Index { systems, queries };
    check_neighbours(&placed, &index)?;
    Ok(AnswerSet { index, answers: placed.into_iter().map(|(answer, ..)| answer).collect() })
}

/// A row without a language takes that of other rows with its query's id and text.
fn fill_in_languages(drafts: &mut [Draft]) {
    let key = |draft: &Draft| (draft.query.id.clone(), Arc::clone(&draft.answer.question));
    let mut stated: HashMap<_, String> = HashMap::new();
    for draft in drafts.iter().filter(|draft| draft.query.language != UNKNOWN_LANGUAGE) {
        let language = stated.entry(key(draft)).or_insert_with(|| draft.query.language.clone());
        if *language != draft.query.language {
            *language = UNKNOWN_LANGUAGE.to_owned();
        }
    }
    for draft in drafts.iter_mut().filter(|draft| draft.query.language == UNKNOWN_LANGUAGE) {
        if let Some(language) = stated.get(&key(draft)) {
            draft.query.language.clone_from(language);
        }
    }
}

fn check_neighbours(placed: &[(Answer, Place, bool)], index: &Index) -> Result<()> {
    for [(first, first_place, _), (second, (path, line), _)] in placed.array_windows() {
        let id = &index.queries[first.query].id;
        let cause = if first.query != second.query {
            continue;
        } else if first.system == second.system {
            format!("system `{}` answers query `{id}` twice", index.systems[first.system])
        } else if first.question != second.question {
            format!("query `{id}` has two different texts")
        } else {
            continue;
        };
        let other = format!("{}, line {}", first_place.0.display(), first_place.1);
        return Err(Error::input(path, Some(*line), format!("{cause}; the other is in {other}")));
    }
    Ok(())
}
