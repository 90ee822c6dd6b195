//! Joins predictions, references and answer records into articles.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::settings::Files;
use super::{naming, usage};
use crate::error::{Error, Result};
use crate::input::{ReadContext, for_each_row, read_predictions, read_references};
use crate::record::article::{Article, Claim, Fact, Origin, Reference, Statement};
use crate::record::{Answer, AnswerSet, Passage, UNKNOWN_LANGUAGE, cluster_id};
use crate::text::answer::{passages_for, prose};
use crate::text::citation::Cited;
use crate::text::layout::Layout;
use crate::text::sentences::{Sentence, cited_sentences};

/// By system, the topics on which it wrote nothing.
type Missing = BTreeMap<String, Vec<String>>;

/// The articles, sorted by system and topic. Those that state no language are in `language`.
pub(super) fn read(
    files: &Files,
    language: &str,
    reading: &ReadContext,
    warnings: &mut Vec<String>,
) -> Result<(Vec<Article>, Missing)> {
    let (mut articles, set) = read_predictions(&files.predictions, language, reading)?;
    warnings.extend(set.unseen_turns("a verifier of claims"));
    let unsplit = articles.len();
    let queries = &set.index.queries;
    let ids_repeat =
        queries.iter().map(|query| &query.id).collect::<HashSet<_>>().len() < queries.len();
    articles.extend(set.answers.iter().map(|answer| {
        let (article, query) = (from_answer(&set, answer), set.query_of(answer));
        let (id, sample) = query.id.split_at(cluster_id(&query.id).len());
        let topic =
            if ids_repeat { format!("{id}/{}{sample}", query.language) } else { article.topic };
        Article { topic, ..article }
    }));

    let references =
        files.references.as_deref().map(|path| read_references(path, reading)).transpose()?;
    for (place, article) in articles.iter_mut().enumerate() {
        if let Some(stated) =
            references.as_ref().and_then(|all| all.get(cluster_id(&article.topic)))
        {
            join(article, stated);
        }
        if article.language == UNKNOWN_LANGUAGE {
            article.language = language.to_owned();
        }
        article.language.truncate(article.language.find('-').unwrap_or(usize::MAX));
        split(article, place < unsplit);
    }
    articles.sort_by(|a, b| (&a.system, &a.topic).cmp(&(&b.system, &b.topic)));
    if let Some([twin, _]) =
        articles.array_windows().find(|[a, b]| (&a.system, &a.topic) == (&b.system, &b.topic))
    {
        let Article { system, topic, .. } = twin;
        return usage(&format!(
            "system `{system}` has two articles on topic `{topic}`; a system takes the name of its file, so rename one"
        ));
    }

    let systems: BTreeSet<String> = articles.iter().map(|article| article.system.clone()).collect();
    let mut topics: BTreeSet<String> =
        articles.iter().map(|article| article.topic.clone()).collect();
    if let Some((references, path)) = references.zip(files.references.as_ref()) {
        let unknown = topics.iter().filter(|&topic| !references.contains_key(cluster_id(topic)));
        warnings.extend(naming("Topics left out, since the references lack them", unknown));
        articles.retain(|article| references.contains_key(cluster_id(&article.topic)));
        if let Some(system) =
            systems.iter().find(|&name| articles.iter().all(|a| a.system != *name))
        {
            return Err(Error::file(
                path,
                format!("it has none of the topics of system `{system}`"),
            ));
        }
        topics = references.into_keys().collect();
    }
    let mut missing = Missing::new();
    for written in articles.chunk_by(|a, b| a.system == b.system) {
        let lacks = |topic: &&String| written.binary_search_by(|a| a.topic.cmp(topic)).is_err();
        let (system, lacking) = (&written[0].system, topics.iter().filter(lacks));
        let what = format!("Topics on which {system} wrote nothing, and which its means leave out");
        warnings.extend(naming(&what, lacking.clone()));
        missing.insert(system.clone(), lacking.cloned().collect());
    }
    if let Some(path) = &files.weights {
        weigh(&mut articles, path, reading)?;
    }
    Ok((articles, missing))
}

pub(crate) fn from_answer(set: &AnswerSet, answer: &Answer) -> Article {
    let query = set.query_of(answer);
    let language = query.base_language();
    let (mut passages, mut ids) = (passages_for(set, answer).into_owned(), HashSet::new());
    // Passages borrowed from several other answers can share an id.
    for passage in &mut passages {
        while !ids.insert(passage.id.clone()) {
            passage.id.push('\'');
        }
    }
    let labelled = passages.iter().any(|passage| passage.relevant == Some(true));
    let relevant = passages.iter().filter(|passage| passage.relevant.unwrap_or(!labelled));
    let cited = prose(answer);
    let reference = |text: &str| reference_from(text, language, &answer.passages);
    Article {
        system: set.index.systems[answer.system].clone(),
        topic: query.id.clone(),
        language: language.to_owned(),
        query: Some(answer.question.to_string()),
        statements: statements(&cited, language, &answer.passages),
        written: (cited.text != answer.text).then(|| answer.text.clone()),
        text: cited.text,
        reference: answer.reference.as_deref().map(reference),
        relevant: relevant.map(|passage| passage.id.clone()).collect(),
        given: answer.passages.iter().map(|passage| passage.id.clone()).collect(),
        passages: passages.into(),
    }
}

fn statements(cited: &Cited, language: &str, passages: &[Passage]) -> Vec<Statement> {
    let ids = |cites: Vec<usize>| cites.into_iter().map(|at| passages[at].id.clone()).collect();
    let sentences = cited_sentences(cited, language).into_iter();
    let statement = |Sentence { text, cites, dangling }| Statement {
        dangling,
        ..Statement::whole(text, ids(cites))
    };
    sentences.map(statement).collect()
}

/// A claim for each sentence. If the text cites passages, those are what attests its claims.
pub(crate) fn reference_from(text: &str, language: &str, passages: &[Passage]) -> Reference {
    let cited = Cited::new(&Layout::of(text).body, passages);
    let fact = |Statement { text, cites, .. }| Fact {
        claim: Claim::new(&text, Origin::Sentence),
        sources: cites,
        modalities: BTreeSet::new(),
    };
    let facts = statements(&cited, language, passages).into_iter().map(fact).collect();
    Reference { facts, attested: !cited.citations.is_empty(), text: cited.text }
}

/// Adds what the references file says of the article's topic.
fn join(article: &mut Article, stated: &Article) {
    article.reference = stated.reference.clone().or(article.reference.take());
    article.query = article.query.take().or(stated.query.clone());
    if article.language == UNKNOWN_LANGUAGE {
        article.language.clone_from(&stated.language);
    }
    if !stated.relevant.is_empty() {
        article.relevant.clone_from(&stated.relevant);
    }
    article.passages = match article.passages.is_empty() {
        true => stated.passages.clone(),
        false => article.passages.iter().chain(stated.passages.iter()).cloned().collect(),
    };
}

/// Splits the texts that came whole. In MiRAGE's layout, `[id]` then cites a listed source.
fn split(article: &mut Article, in_mirage_layout: bool) {
    let listed = article.relevant.iter().chain(&article.given);
    let listed: Vec<_> =
        listed.map(|id| Passage { id: id.clone(), text: String::new(), relevant: None }).collect();
    if in_mirage_layout && article.statements.is_empty() {
        let cited = Cited::new(&article.text, &listed);
        article.statements = statements(&cited, &article.language, &listed);
        article.text = cited.text;
    }
    if let Some(whole) = &mut article.reference
        && !whole.attested
        && whole.facts.is_empty()
    {
        *whole = reference_from(&whole.text, &article.language, &listed);
    }
}

/// Sets aside the citations that match no source, and fills in the sources that no file stated.
pub(super) fn settle_citations(
    articles: &mut [Article],
    has_file: &dyn Fn(&str) -> bool,
    warnings: &mut Vec<String>,
) {
    // A file can serve any topic, but a text in the records belongs to its own.
    let in_files = |article: &Article, ids: &[String]| -> Vec<String> {
        ids.iter().filter(|id| article.passage(id).is_none()).cloned().collect()
    };
    let (mut listed, mut unlisted) = (HashSet::new(), Vec::new());
    for article in &*articles {
        listed.extend(
            [&article.relevant, &article.given].into_iter().flat_map(|ids| in_files(article, ids)),
        );
        unlisted.extend(article.facts().iter().flat_map(|fact| in_files(article, &fact.sources)));
    }
    unlisted.retain(|id| !listed.contains(id));
    let what = "Sources that attest a reference claim, but that no topic lists";
    warnings.extend(naming(what, &unlisted));
    listed.extend(unlisted);

    for article in &mut *articles {
        for statement in &mut article.statements {
            let exists = |id: &String| {
                listed.contains(id)
                    || has_file(id)
                    || article.passages.iter().any(|passage| passage.id == *id)
            };
            statement.dangling.extend(statement.cites.extract_if(.., |id| !exists(id)));
        }
        if article.given.is_empty() {
            article.given = article.cited().into_iter().cloned().collect();
        }
        if article.relevant.is_empty()
            && article.passages.iter().all(|passage| passage.relevant.is_none())
        {
            article.relevant.clone_from(&article.given);
        }
    }
    let statements = articles.iter().flat_map(|article| &article.statements);
    let what = "Cited ids that match no source, and so support nothing";
    warnings.extend(naming(what, statements.flat_map(|statement| &statement.dangling)));
}

/// Applies rows of `topic`, `claim` and `weight` to every claim with that text.
fn weigh(articles: &mut [Article], path: &Path, reading: &ReadContext) -> Result<()> {
    let mut weights = HashMap::new();
    for_each_row(path, reading, |row| {
        if !row.has("weight") && !row.has("importance") {
            return Err(row.missing("weight"));
        }
        match weights.insert((row.topic()?, row.name("claim")?), (row.weight()?, row.place().1)) {
            Some((_, line)) => Err(row.error(format!("line {line} already weighs this claim"))),
            None => Ok(()),
        }
    })?;
    let mut used = HashSet::new();
    for Article { topic, statements, reference, .. } in articles {
        let predicted = statements.iter_mut().flat_map(|statement| &mut statement.claims);
        let facts = reference.iter_mut().flat_map(|reference| &mut reference.facts);
        let facts = facts.map(|fact| &mut fact.claim);
        for mut claims in [predicted.collect::<Vec<_>>(), facts.collect()] {
            for claim in &mut claims {
                if let Some(&(weight, line)) = weights.get(&(topic.clone(), claim.text.clone())) {
                    claim.weight = weight;
                    used.insert(line);
                }
            }
            if !claims.is_empty() && claims.iter().all(|claim| claim.weight == 0.0) {
                return Err(Error::file(
                    path,
                    format!("topic `{topic}`: the claims' weights add up to 0"),
                ));
            }
        }
    }
    match weights.values().map(|&(_, line)| line).filter(|line| !used.contains(line)).min() {
        Some(line) => Err(Error::input(
            path,
            Some(line),
            "no article or reference on this topic has this claim",
        )),
        None => Ok(()),
    }
}
