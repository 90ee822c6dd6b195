//! Answers that have been read, and their assembly into a numbered, checked set.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::ReadContext;
use super::conversation::is_system;
use super::index::{Numbering, check_size};
use super::layouts::{Passages, SAMPLE_FIELDS, id_of_text};
use super::literal::plain;
use super::row::Place;
use crate::error::{Error, Result, listed};
use crate::record::{Answer, AnswerSet, Index, Query, UNKNOWN_LANGUAGE, part_id, transcript};

/// An answer, before it is joined to other files and its query and system are numbered.
pub(super) struct Draft {
    pub query: Query,
    pub system: String,
    /// Its question is empty while unknown.
    pub answer: Answer,
    /// Passages that are not in `answer` yet.
    pub pending: Option<Passages>,
    /// Other systems may have been asked the query in other words.
    pub has_own_wording: bool,
    // These are as in an `Entry`.
    pub recurs: bool,
    pub has_id_of_turns: bool,
    pub log_id: Option<String>,
    pub sample: Vec<String>,
    pub variant: Option<String>,
    pub place: Place,
}

/// Settles what the rows alone could not: which id joins the logs, and each system's whole name.
pub(super) fn choose_ids(drafts: &mut [Draft]) {
    let mut variants = HashMap::<String, HashSet<String>>::new();
    for Draft { system, variant, .. } in drafts.iter().filter(|draft| draft.variant.is_some()) {
        variants.entry(system.clone()).or_default().extend(variant.clone());
    }
    for Draft { system, variant, .. } in &mut *drafts {
        if let Some(variant) = variant.as_ref().filter(|_| variants[system.as_str()].len() > 1) {
            *system = format!("{system} #{variant}");
        }
    }

    // One question under two system prompts is two queries, if one system was asked both.
    let mut logs = Vec::from_iter(drafts.iter_mut().filter(|draft| draft.has_id_of_turns));
    let prompt = |draft: &Draft| {
        let turns = draft.answer.conversation.earlier.iter().filter(|turn| is_system(turn));
        transcript(&Vec::from_iter(turns.cloned()))
    };
    let (mut prompts, mut shared) = (HashMap::new(), HashSet::new());
    for draft in &logs {
        let key = (draft.system.clone(), draft.query.clone());
        if *prompts.entry(key).or_insert_with(|| prompt(draft)) != prompt(draft) {
            shared.insert(draft.query.id.clone());
        }
    }
    for draft in logs.iter_mut().filter(|draft| shared.contains(&draft.query.id)) {
        draft.query.id = id_of_text(&format!("{}{}", draft.query.id, prompt(draft)));
    }

    // The logs' own ids count, unless the texts join better: ids may be those of calls, or row numbers.
    let Some(ids) = logs.iter().map(|draft| draft.log_id.clone()).collect::<Option<Vec<_>>>()
    else {
        return;
    };
    let texts = Vec::from_iter(logs.iter().map(|draft| draft.query.id.clone()));
    let merit = |keys: &[String]| {
        let answers = logs.iter().zip(keys).map(|(draft, key)| (&draft.system, &draft.sample, key));
        let repeats = keys.len() - answers.collect::<HashSet<_>>().len();
        (repeats, keys.iter().collect::<HashSet<_>>().len())
    };
    let (by_id, by_text) = (merit(&ids), merit(&texts));
    let agree = ids.iter().zip(&texts).collect::<HashSet<_>>().len() == by_id.1;
    if by_id < by_text || by_id == by_text && agree {
        logs.into_iter().zip(ids).for_each(|(draft, id)| draft.query.id = id);
    }
}

pub(super) fn assemble(mut drafts: Vec<Draft>, reading: &ReadContext) -> Result<AnswerSet> {
    fill_in_languages(&mut drafts);
    // Shorter labels first, so that numbers come in their order.
    let labels =
        |draft: &Draft| Vec::from_iter(draft.sample.iter().map(|one| (one.len(), one.clone())));
    drafts.sort_by(|a, b| {
        let order = (&a.query, &a.system, a.recurs).cmp(&(&b.query, &b.system, b.recurs));
        order.then_with(|| labels(a).cmp(&labels(b)))
    });
    drafts.dedup_by(|again, first| {
        again.recurs && again.has_slot_of(first) && again.answer.text == first.answer.text
    });
    check_neighbours(&drafts, reading)?;
    number_samples(&mut drafts, reading);

    let (mut systems, mut queries) = (Numbering::default(), Numbering::default());
    let number = |Draft { query, system, answer, .. }| Answer {
        query: queries.number(query),
        system: systems.number(system),
        ..answer
    };
    let mut answers: Vec<_> = drafts.into_iter().map(number).collect();
    let ((systems, system_places), (queries, query_places)) = (systems.sorted(), queries.sorted());
    check_size(systems.len(), &queries)?;
    for answer in &mut answers {
        (answer.query, answer.system) = (query_places[answer.query], system_places[answer.system]);
    }
    answers.sort_by_key(|answer| (answer.query, answer.system));
    if let Some([twin, _]) =
        answers.array_windows().find(|[a, b]| (a.query, a.system) == (b.query, b.system))
    {
        let id = &queries[twin.query].id;
        return Err(Error::Usage(format!(
            "`{id}` is the id of a query, and that of another's sample"
        )));
    }
    Ok(AnswerSet { index: Index { systems, queries }, answers })
}

impl Draft {
    fn has_slot_of(&self, other: &Self) -> bool {
        (&self.query, &self.system) == (&other.query, &other.system)
    }
}

/// A system's second sample answers a query of its own, and meets the others' second samples.
fn number_samples(drafts: &mut [Draft], reading: &ReadContext) {
    let mut sampled = BTreeSet::new();
    for samples in drafts.chunk_by_mut(Draft::has_slot_of) {
        for (draft, number) in samples.iter_mut().zip(1..).skip(1) {
            draft.query.id = part_id(&draft.query.id, "sample", number);
            sampled.insert(draft.system.clone());
        }
    }
    if !sampled.is_empty() {
        reading.uses(SAMPLE_FIELDS);
        reading.warn(format!(
            "These systems have several samples for a query: {}. Each sample meets those of the same \
             number, and intervals count their query once.",
            listed(sampled)
        ));
    }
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

fn check_neighbours(drafts: &[Draft], reading: &ReadContext) -> Result<()> {
    let mut reworded = BTreeSet::new();
    for [first, second] in drafts.array_windows().filter(|[a, b]| a.query == b.query) {
        let (id, system) = (&first.query.id, &first.system);
        let is_repeat =
            *system == second.system && (first.sample == second.sample || second.recurs);
        let (cause, remedy) = if is_repeat {
            (
                format!("system `{system}` answers query `{id}` twice"),
                remedy_for_repeat(first, second),
            )
        } else if first.answer.question == second.answer.question {
            continue;
        } else if first.has_own_wording || second.has_own_wording {
            reworded.insert(id);
            continue;
        } else {
            (format!("query `{id}` has two different texts"), String::new())
        };
        let ((other, other_line), (path, line)) = (&first.place, &second.place);
        let other = format!("the other is in {}, line {other_line}", other.display());
        return Err(Error::input(path, Some(*line), format!("{cause}; {other}{remedy}")));
    }
    if !reworded.is_empty() {
        reading.warn(format!(
            "The systems were asked these queries in different words, and each answer is judged \
             with its own: {}. Check that their ids mean the same in every file.",
            listed(reworded)
        ));
    }
    Ok(())
}

fn remedy_for_repeat(first: &Draft, second: &Draft) -> String {
    let mut fields = first.answer.meta.iter();
    let differing = fields.find(|&(name, value)| {
        let is_short = !value.is_array() && !value.is_object() && value.to_string().len() < 40;
        is_short && second.answer.meta.get(name).is_some_and(|other| other != value)
    });
    match differing {
        Some((name, value)) => {
            let value = plain(value);
            format!(
                ". The rows differ in `{name}`: keep one with --where {name}={value}, or read them \
                 as samples with --map sample={name}"
            )
        }
        None if first.recurs || second.recurs => String::new(),
        None => ". If they are samples, pass --map sample={file}-{line}".into(),
    }
}
