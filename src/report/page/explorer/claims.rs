//! A claims run's articles, for the explorer: each claim with what it was held against.

use std::collections::{BTreeMap, BTreeSet};

use super::{Detail, Entry, Explored, Explorer, Sets, UNSCORED, rounded};
use crate::claims::Report;
use crate::claims::measures::Measure;
use crate::claims::scorecard::{Item, Scorecard};
use crate::claims::verifier::{Channel, text_of};
use crate::record::article::{Article, EvidenceRef, Origin, Statement};
use crate::record::{Exchange, Passage};
use crate::report::claims_tables::score_titles;
use crate::report::page::texts::{Check, Quote, Sentence, Source, Texts};
use crate::text::span::locate;

/// The tests of the article's claims, and of the reference's, with the outcome of failing each.
type Tests = [(Measure, &'static str, &'static str)];
const PRECISION: &Tests = &[
    (Measure::InfoPrecision, "Information", "has an unsupported claim"),
    (Measure::CitePrecision, "Citation", "has a claim that its citations do not support"),
    (Measure::Faithfulness, "Faithfulness", "has a claim that its sources do not support"),
];
const RECALL: &Tests = &[
    (Measure::InfoRecall, "Information", "misses a claim of the reference"),
    (Measure::CiteRecall, "Citation", "cites no source for a claim of the reference"),
];

fn unlabelled(card: &Scorecard) -> usize {
    let checks = card.items.values().flatten().flat_map(|item| &item.checks);
    checks.filter(|(_, check)| check.unlabelled).count()
}

fn outcomes(card: &Scorecard) -> Vec<&'static str> {
    let has = |measure, verdict| card.items_of(measure).iter().any(|it| it.verdict() == verdict);
    let tests = || PRECISION.iter().chain(RECALL);
    let failed = tests().filter(|test| has(test.0, Some(false))).map(|test| test.2);
    let unscored = tests().any(|test| has(test.0, None)).then_some(UNSCORED);
    failed.chain(unscored).chain((unlabelled(card) > 0).then_some("lacks labels")).collect()
}

/// Writes one article's checks, and gathers the passages that they lead to.
struct Writer<'a> {
    article: &'a Article,
    card: &'a Scorecard,
    texts: &'a mut Texts,
    passages: BTreeSet<usize>,
}

impl Writer<'_> {
    fn passage(&mut self, passage: &Passage) -> Source {
        let place = self.texts.place(passage);
        self.passages.insert(place);
        Source::Passage(place)
    }

    fn source(&mut self, id: &str) -> Source {
        match self.article.passages.iter().find(|passage| passage.id == id) {
            Some(passage) => self.passage(passage),
            None => Source::Named(id.into()),
        }
    }

    fn basis(&mut self, basis: &EvidenceRef) -> Vec<Source> {
        let id = match basis {
            EvidenceRef::Sources(ids) => return ids.iter().map(|id| self.source(id)).collect(),
            EvidenceRef::Prediction => return vec![Source::Named("the article".into())],
            EvidenceRef::Reference => "the reference".into(),
            EvidenceRef::Text(_) => "a label's text".into(),
            EvidenceRef::Proxy(id) => format!("the reference's claims from {id}"),
            EvidenceRef::Citing(id) => format!("the sentences that cite {id}"),
        };
        vec![match text_of(self.article, basis).filter(|text| !text.trim().is_empty()) {
            Some(text) => self.passage(&Passage { id, text: text.into(), relevant: None }),
            None => Source::Named(format!("{id} (none)")),
        }]
    }

    fn check(&mut self, item: &Item, test: &'static str) -> Check {
        let winner = item.winner();
        let finding = winner.and_then(|(_, check)| check.best.as_ref());
        let bases = item.checks.iter().filter(|_| !item.is_supported());
        let bases = bases.chain(winner.filter(|_| item.is_supported()));
        let note = match (item.failure(), finding.map(|it| it.channel)) {
            (Some(reason), _) => Some(reason),
            (_, Some(Channel::Speech)) => Some("in speech"),
            (_, Some(Channel::Frames)) => Some("in frames"),
            (_, Some(Channel::Label)) => Some("labelled"),
            (_, Some(Channel::Text)) => None,
            _ if item.checks.iter().any(|(_, check)| check.unlabelled) => Some("no label"),
            _ => Some("no evidence"),
        };
        Check {
            holds: item.verdict(),
            claim: None,
            test: Some(test),
            p: finding
                .filter(|it| it.channel != Channel::Label)
                .map(|it| rounded(it.probability, 2)),
            note: note.map(Into::into),
            against: bases.flat_map(|(basis, _)| self.basis(basis)).collect(),
            quotes: Vec::from_iter(finding.and_then(|it| it.passage.clone()).map(Quote::Text)),
        }
    }

    fn checks(&mut self, claim: &str, sentence: Option<usize>, tests: &Tests) -> Vec<Check> {
        let is_it = |item: &&Item| {
            item.claim.text == claim && item.sentence.is_none_or(|place| Some(place) == sentence)
        };
        let card = self.card;
        let found =
            tests.iter().filter_map(|it| Some((card.items_of(it.0).iter().find(is_it)?, it.1)));
        found.map(|(item, test)| self.check(item, test)).collect()
    }

    fn sentence(&mut self, place: usize, statement: &Statement) -> Sentence {
        let mut cites = Vec::from_iter(statement.cites.iter().map(|id| self.source(id)));
        cites.extend(
            statement.dangling.iter().map(|id| Source::Named(format!("{id} (no such source)"))),
        );
        let checks = statement.claims.iter().flat_map(|claim| {
            let own = (claim.origin != Origin::Sentence).then_some(&claim.text);
            let checks = self.checks(&claim.text, Some(place), PRECISION).into_iter();
            checks.map(move |check| Check { claim: own.cloned(), ..check })
        });
        Sentence { checks: checks.collect(), cites, ..Sentence::default() }
    }
}

fn texts(written: &[(usize, &Article, &Scorecard)]) -> Texts {
    let mut texts = Texts::new(written.iter().map(|(_, article, _)| {
        Exchange::new(article.query.as_deref().unwrap_or_default(), article.as_written())
    }));
    for (at, &(system, article, card)) in written.iter().enumerate() {
        let mut writer = Writer { article, card, texts: &mut texts, passages: BTreeSet::new() };
        article.passages.iter().for_each(|passage| drop(writer.passage(passage)));
        article.reference.iter().for_each(|_| drop(writer.basis(&EvidenceRef::Reference)));
        let spans = locate(article.as_written(), article.statements.iter().map(|it| &*it.text));
        let sentences =
            article.statements.iter().zip(spans).enumerate().map(|(place, (it, span))| {
                let text = span.is_none().then(|| it.text.clone());
                Sentence { span, text, ..writer.sentence(place, it) }
            });
        let sentences = sentences.collect();
        let facts = article.facts().iter().map(|fact| Sentence {
            text: Some(fact.claim.text.clone()),
            checks: writer.checks(&fact.claim.text, None, RECALL),
            ..Sentence::default()
        });
        let facts = facts.filter(|fact| !fact.checks.is_empty()).collect();
        let passages = Vec::from_iter(writer.passages);
        let own = &mut texts.cards[at];
        (own.system, own.sentences, own.facts, own.passages) =
            (Some(system), sentences, facts, passages);
    }
    texts
}

pub(in crate::report::page) fn of_claims(report: &Report, room: usize) -> Explored {
    let Report { results, articles, cards, has_text, .. } = report;
    let systems = Vec::from_iter(results.systems.keys().cloned());
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (article, card) in articles.iter().zip(cards) {
        let system = systems.partition_point(|name| *name < article.system);
        topics.entry(&article.topic).or_default().push((system, article, card));
    }
    let topics = Vec::from_iter(topics.into_values());
    let is_measured = |name: &str| cards.iter().any(|card| card.score(name).is_some());
    let measures = score_titles().filter(|(name, _)| is_measured(name));
    let measures = Vec::from_iter(measures.map(|(name, title)| (name, format!("{title}, %"), 1)));
    let (mut sets, mut entries) = (Sets::default(), Vec::new());
    for written in &topics {
        let answer = |&(system, _, card): &(_, _, &Scorecard)| {
            let values = measures.iter().map(|it| Some(rounded(100.0 * card.score(it.0)?, 1)));
            (system, sets.of(outcomes(card)), sets.of([""; 0]), values.collect())
        };
        let (Article { topic: id, language, .. }, answers) =
            (written[0].1, written.iter().map(answer));
        entries.push(Entry { id, language, answers: answers.collect(), verdicts: Vec::new() });
    }
    let explorer = Explorer {
        words: ["The articles", "topic", "topics"],
        role: "System",
        systems: &systems,
        boards: Vec::new(),
        measures,
        sets,
        entries,
        has_text: *has_text,
    };
    explorer.finish(room, |at| {
        let note = |(_, _, card): &(_, _, &Scorecard)| match unlabelled(card) {
            0 => String::new(),
            count => {
                format!("{count} of this article's checks have no label, and count as unsupported.")
            }
        };
        let notes = topics[at].iter().map(note).collect();
        Detail { texts: has_text.then(|| texts(&topics[at])), notes, ..Detail::default() }
    })
}
