//! The metrics that the MiRAGE paper compares with: ROUGE, BERTScore, ALCE, ARGUE and RAGAS.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::measures::{Measure, all_but};
use super::media_folder::MediaFolder;
use super::models::{Models, Role};
use super::scorecard::{Scorecard, Term};
use super::settings::{Metric, RougeWords, Settings};
use crate::error::Result;
use crate::outcome::Outcome;
use crate::record::article::{Article, EvidenceRef};
use crate::score::{HelperPrompt, Model};
use crate::stats::summary::mean;
use crate::text::rouge::{ascii_words, rouge_1_2_l};
use crate::text::sentences::sentences;
use crate::text::words::words;

/// A value, or why there is none.
type Fallible<T> = Result<T, String>;

pub(super) fn score(
    articles: &[Article],
    cards: &mut [Scorecard],
    media_folder: &MediaFolder,
    models: &Models,
    settings: &Settings,
) -> Result<()> {
    let scope = &settings.scope;
    for (article, card) in articles.iter().zip(&mut *cards) {
        if scope.has(Metric::Rouge) {
            rouge(article, card, settings.rouge_words);
        }
        if scope.has(Metric::Alce) {
            alce(article, card);
        }
    }
    let contexts = scope
        .has(Metric::Ragas)
        .then(|| contexts(articles, media_folder, models, settings))
        .transpose()?;
    if let Some(model) = models.get(Role::Bertscore) {
        models.keep_loaded(&[Role::Bertscore]);
        bert_score(articles, cards, model)?;
    }
    models.keep_loaded(&[]);
    let Some(writer) = models.get(Role::Writer) else { return Ok(()) };
    if scope.has(Metric::Argue) {
        nugget_coverage(articles, cards, writer)?;
        sentence_support(articles, cards, writer)?;
    }
    if let Some((contexts, embedder)) = contexts.zip(models.get(Role::Embedder)) {
        context_relevance(articles, cards, &contexts, writer)?;
        answer_relevance(articles, cards, writer, embedder, settings)?;
    }
    Ok(())
}

fn fallible<T>(outcome: Outcome<T>) -> Fallible<T> {
    match outcome {
        Outcome::Scored { value, .. } => Ok(value),
        Outcome::Unscored(reason) => Err(reason),
    }
}

fn counted(verdict: Fallible<bool>) -> Term {
    verdict.map(|holds| (1.0, holds.into()))
}

/// The writer's yes or no for each pair of context and text, which it reads once each.
fn affirmed<'a>(
    writer: &Model,
    helper: HelperPrompt,
    inputs: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<BTreeMap<(&'a str, &'a str), Fallible<bool>>> {
    let inputs = Vec::from_iter(inputs.collect::<BTreeSet<_>>());
    let answers = writer.affirm(helper, &inputs)?.into_iter();
    Ok(inputs.into_iter().zip(answers.map(|chance| Ok(fallible(chance)? >= 0.5))).collect())
}

fn reference_text(article: &Article) -> Option<&str> {
    Some(article.reference.as_ref()?.text.trim()).filter(|text| !text.is_empty())
}

fn rouge(article: &Article, card: &mut Scorecard, mode: RougeWords) {
    let split = if mode == RougeWords::Ascii { ascii_words } else { words };
    let Some(reference) = reference_text(article) else { return };
    let (reference, all_words) = (split(reference), words(reference).len());
    if 2 * reference.len() < all_words {
        let reason = "most of the reference's words are not ASCII; use --rouge-words unicode";
        return card.average("rouge_l_f1", vec![Err(reason.into())], None);
    }
    let shares = rouge_1_2_l(&split(&article.text), &reference);
    for (name, [precision, recall]) in ["rouge1", "rouge2", "rouge_l"].into_iter().zip(shares) {
        card.set(&format!("{name}_precision"), Some(precision));
        card.set(&format!("{name}_recall"), Some(recall));
        card.f1(name);
    }
    card.failures.entry("rouge_l_f1".into()).or_default().items += 1;
}

fn bert_score(articles: &[Article], cards: &mut [Scorecard], model: &Model) -> Result<()> {
    let pairs =
        articles.iter().map(|article| Some((article.text.trim(), reference_text(article)?)));
    let asked: Vec<_> = pairs.clone().flatten().filter(|pair| !pair.0.is_empty()).collect();
    let mut outcomes = model.bert_score(&asked)?.into_iter().map(fallible);
    for (pair, card) in pairs.zip(cards) {
        let Some((text, _)) = pair else { continue };
        let outcome = if text.is_empty() { None } else { outcomes.next() }.unwrap_or(Ok([0.0; 2]));
        card.set("bertscore_recall", outcome.as_ref().ok().map(|both| both[1]));
        card.average("bertscore_precision", vec![outcome.map(|both| (1.0, both[0]))], None);
        card.f1("bertscore");
    }
    Ok(())
}

pub(crate) fn alce(article: &Article, card: &mut Scorecard) {
    let (mut by_sentence, mut by_citation) = (Vec::new(), Vec::new());
    for (statement, item) in article.statements.iter().zip(card.items_of(Measure::Citations)) {
        let cites = &statement.cites;
        let jointly = match statement.dangling.is_empty() {
            true => item.verdict_on(&EvidenceRef::Sources(cites.clone())),
            false => Ok(false),
        };
        let counts = |id: &String| {
            Ok(jointly.clone()?
                && (item.verdict_on(&EvidenceRef::source(id))?
                    || !item.verdict_on(&all_but(cites, id))?))
        };
        by_citation.extend(cites.iter().chain(&statement.dangling).map(counts).map(counted));
        by_sentence.push(counted(jointly));
    }
    card.set("alce_claim_recall", card.score("info_recall"));
    card.average("alce_citation_recall", by_sentence, Some(0.0));
    card.average("alce_citation_precision", by_citation, Some(0.0));
    card.f1("alce_citation");
}

/// A nugget is a claim of the reference with a question that it answers.
fn nugget_coverage(articles: &[Article], cards: &mut [Scorecard], writer: &Model) -> Result<()> {
    let facts = articles.iter().flat_map(Article::facts).map(|fact| fact.claim.text.as_str());
    let facts = Vec::from_iter(facts.collect::<BTreeSet<_>>());
    let questions = writer.write(HelperPrompt::NuggetQuestion, &facts)?;
    let nuggets: BTreeMap<&str, Fallible<String>> = (facts.into_iter().zip(questions))
        .map(|(fact, question)| {
            (fact, fallible(question).map(|text| format!("Question: {text}\nAnswer: {fact}")))
        })
        .collect();
    let asked = articles.iter().flat_map(|article| {
        let wanted = article.facts().iter().flat_map(|fact| &nuggets[&*fact.claim.text]);
        wanted.flat_map(|nugget| {
            article.statements.iter().map(move |statement| (&*statement.text, nugget.as_str()))
        })
    });
    let answered = affirmed(writer, HelperPrompt::AnswersNugget, asked)?;
    for (article, card) in articles.iter().zip(cards) {
        let terms = article.facts().iter().map(|fact| {
            let nugget = nuggets[&*fact.claim.text].as_ref()?;
            let texts = article.statements.iter().map(|statement| &*statement.text);
            let verdicts = texts.map(|text| answered[&(text, nugget.as_str())].clone());
            let any = verdicts.collect::<Fallible<Vec<_>>>()?.contains(&true);
            Ok((fact.claim.weight, any.into()))
        });
        card.average("argue_nugget_coverage", terms.collect(), None);
    }
    Ok(())
}

fn sentence_support(articles: &[Article], cards: &mut [Scorecard], writer: &Model) -> Result<()> {
    let statements = articles.iter().flat_map(|article| &article.statements);
    let uncited =
        statements.filter(|statement| statement.cites.is_empty() && statement.dangling.is_empty());
    let uncited = uncited.map(|statement| ("", &*statement.text));
    let needs_citation = affirmed(writer, HelperPrompt::NeedsCitation, uncited)?;
    for (article, card) in articles.iter().zip(cards) {
        let (mut by_sentence, mut support, mut relevance) = (Vec::new(), Vec::new(), Vec::new());
        for (statement, item) in article.statements.iter().zip(card.items_of(Measure::Citations)) {
            let ids = statement.cites.iter().chain(&statement.dangling);
            let verdicts: Vec<_> =
                ids.clone().map(|id| item.verdict_on(&EvidenceRef::source(id))).collect();
            if verdicts.is_empty() {
                let needs = needs_citation[&("", &*statement.text)].clone();
                by_sentence.extend((needs != Ok(false)).then(|| needs.map(|_| (1.0, 0.0))));
            } else {
                let all = verdicts.iter().cloned().collect::<Fallible<Vec<_>>>();
                by_sentence.push(counted(all.map(|all| !all.contains(&false))));
            }
            support.extend(verdicts.into_iter().map(counted));
            let attests = |id| article.facts().iter().any(|fact| fact.sources.contains(id));
            relevance.extend(ids.map(|id| counted(Ok(attests(id)))));
        }
        card.average("argue_sentence_support", by_sentence, Some(0.0));
        card.average("argue_citation_support", support, Some(0.0));
        if article.reference.is_some() {
            card.average("argue_citation_relevance", relevance, Some(0.0));
        }
        card.harmonic("argue_f1", "argue_sentence_support", "argue_nugget_coverage");
    }
    Ok(())
}

/// The stated query, or else the topic's id read as words.
fn query(article: &Article) -> String {
    article.query.clone().unwrap_or_else(|| article.topic.replace('_', " "))
}

/// For each article and each source that it was given, the source's sentences: those of its text,
/// of its transcript, and of a description of its frames.
fn contexts(
    articles: &[Article],
    media_folder: &MediaFolder,
    models: &Models,
    settings: &Settings,
) -> Result<Vec<Vec<Fallible<Vec<String>>>>> {
    let mut descriptions = BTreeMap::<&Path, Fallible<String>>::new();
    let mut all = Vec::new();
    for article in articles {
        let mut sources = Vec::new();
        for id in &article.given {
            let contents = media_folder.contents(article, id);
            let mut texts: Vec<_> =
                contents.texts.iter().map(|text| Ok(text.1.to_owned())).collect();
            texts.extend(contents.failure.map(|reason| Err(reason.to_owned())));
            for (media, model) in
                contents.pictures.into_iter().zip(models.vision().into_iter().cycle())
            {
                if !descriptions.contains_key(&*media.path) {
                    descriptions
                        .insert(&media.path, fallible(model.describe(media, settings.sampling)?));
                }
                texts.push(descriptions[&*media.path].clone());
            }
            sources.push(texts.into_iter().collect::<Fallible<Vec<_>>>().map(|texts| {
                let text = texts.join("\n");
                let ranges = sentences(&text, &article.language).into_iter();
                ranges.map(|at| text[at].to_owned()).collect()
            }));
        }
        all.push(sources);
    }
    Ok(all)
}

fn context_relevance(
    articles: &[Article],
    cards: &mut [Scorecard],
    contexts: &[Vec<Fallible<Vec<String>>>],
    writer: &Model,
) -> Result<()> {
    let queries: Vec<_> = articles.iter().map(query).collect();
    let asked = queries.iter().zip(contexts).flat_map(|(query, sources)| {
        sources.iter().flatten().flatten().map(move |sentence| (query.as_str(), sentence.as_str()))
    });
    let relevant = affirmed(writer, HelperPrompt::Relevant, asked)?;
    for ((query, sources), card) in queries.iter().zip(contexts).zip(cards) {
        let terms = sources.iter().map(|sentences| {
            let verdict = |text: &String| relevant[&(query.as_str(), text.as_str())].clone();
            let verdicts = sentences.as_ref()?.iter().map(verdict).collect::<Fallible<Vec<_>>>()?;
            Ok((1.0, mean(verdicts.into_iter().map(f64::from)).unwrap_or(0.0)))
        });
        card.average("ragas_context_relevance", terms.collect(), None);
    }
    Ok(())
}

/// The cosine of the query and of the writer's guess at it. A blank or evasive answer gets 0.
fn answer_relevance(
    articles: &[Article],
    cards: &mut [Scorecard],
    writer: &Model,
    embedder: &Model,
    settings: &Settings,
) -> Result<()> {
    let texts = articles.iter().map(|article| article.text.trim()).filter(|text| !text.is_empty());
    let evasive = affirmed(writer, HelperPrompt::Evasive, texts.map(|text| ("", text)))?;
    let (mut terms, mut places, mut answers) = (Vec::<Term>::new(), Vec::new(), Vec::new());
    for (place, text) in articles.iter().map(|article| article.text.trim()).enumerate() {
        let is_evasive = evasive.get(&("", text)).cloned().unwrap_or(Ok(true));
        if is_evasive == Ok(false) {
            places.push(place);
            answers.push(text);
        }
        terms.push(is_evasive.map(|_| (1.0, 0.0)));
    }
    let mut guessed = Vec::new();
    for (place, guess) in places.into_iter().zip(writer.write(HelperPrompt::GuessQuery, &answers)?)
    {
        match fallible(guess) {
            Ok(guess) => guessed.push((place, query(&articles[place]), guess)),
            Err(reason) => terms[place] = Err(reason),
        }
    }
    writer.unload();
    let pairs: Vec<_> = guessed.iter().map(|(_, query, guess)| (&**query, &**guess)).collect();
    for ((place, ..), cosine) in guessed.iter().zip(embedder.cosines(&pairs, settings.pooling)?) {
        terms[*place] = fallible(cosine).map(|cosine| (1.0, cosine));
    }
    for (card, term) in cards.iter_mut().zip(terms) {
        card.average("ragas_answer_relevance", vec![term], None);
    }
    Ok(())
}
