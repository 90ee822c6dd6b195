//! Which claims each score checks against which evidence, and InfoF1 and CiteF1 from the verdicts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::scorecard::{Item, Scorecard, Term};
use super::settings::{Against, Metric, Scope};
use super::verifier::{Check, Question, Verifier, is_blank};
use crate::error::Result;
use crate::record::article::{Article, Claim, EvidenceRef, Fact, Origin};

/// A set of claims, each with the evidence that may support it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Measure {
    InfoPrecision,
    InfoRecall,
    CitePrecision,
    CiteRecall,
    Faithfulness,
    /// Whole sentences against the sources that they cite, for ALCE and ARGUE.
    Citations,
}

/// By article and source, why it is not known which of the reference's claims the source attests.
type Doubts = HashMap<(usize, String), String>;

impl Measure {
    pub(super) const ALL: [Self; 6] = [
        Self::InfoPrecision,
        Self::InfoRecall,
        Self::CitePrecision,
        Self::CiteRecall,
        Self::Faithfulness,
        Self::Citations,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::InfoPrecision => "info_precision",
            Self::InfoRecall => "info_recall",
            Self::CitePrecision => "cite_precision",
            Self::CiteRecall => "cite_recall",
            Self::Faithfulness => "ragas_faithfulness",
            Self::Citations => "citations",
        }
    }

    pub(super) fn is_wanted(self, scope: &Scope) -> bool {
        match self {
            Self::InfoPrecision => scope.has(Metric::Info),
            Self::InfoRecall => scope.has(Metric::Info) || scope.has(Metric::Alce),
            Self::CitePrecision | Self::CiteRecall => scope.has(Metric::Cite),
            Self::Faithfulness => scope.has(Metric::Ragas),
            Self::Citations => scope.has(Metric::Alce) || scope.has(Metric::Argue),
        }
    }

    /// The [kind](EvidenceRef::kind) of its evidence.
    pub(super) fn evidence(self, against: Against) -> &'static str {
        match (self, against) {
            (Self::InfoPrecision, Against::Reference) => "reference",
            (Self::CitePrecision, Against::Reference) => "proxy",
            (Self::InfoRecall, _) => "prediction",
            (Self::CiteRecall, _) => "citing",
            _ => "source",
        }
    }

    /// `None` where the article lacks what the score is defined by.
    fn items(self, article: &Article, scope: &Scope) -> Option<Vec<Item>> {
        let sources =
            |ids: &[String]| ids.iter().map(|id| EvidenceRef::source(id)).collect::<Vec<_>>();
        let of_facts = |bases: &dyn Fn(&Fact) -> Vec<EvidenceRef>| {
            let items = article.facts().iter().map(|fact| Item {
                modalities: fact.modalities.clone(),
                ..item(&fact.claim, None, bases(fact))
            });
            Some(items.filter(|item| !item.checks.is_empty()).collect())
        };
        let is_attested = || article.facts().iter().any(|fact| !fact.sources.is_empty());
        let has_sources = !article.relevant.is_empty() || !article.given.is_empty();
        let (reference, distinct) = (article.reference.as_ref(), scope.distinct_claims);
        match (self, scope.against) {
            (Self::InfoPrecision, Against::Reference) => (!reference?.text.trim().is_empty())
                .then(|| predicted(article, distinct, &|_| vec![EvidenceRef::Reference])),
            (Self::InfoPrecision, Against::Collection) => {
                has_sources.then(|| predicted(article, distinct, &|_| sources(&article.relevant)))
            }
            (Self::CitePrecision, Against::Reference) => is_attested().then(|| {
                predicted(article, true, &|cites| {
                    cites.iter().cloned().map(EvidenceRef::Proxy).collect()
                })
            }),
            (Self::CitePrecision, Against::Collection) => {
                has_sources.then(|| predicted(article, true, &sources))
            }
            (Self::InfoRecall, _) => of_facts(&|_| vec![EvidenceRef::Prediction]),
            (Self::CiteRecall, _) => {
                of_facts(&|fact| fact.sources.iter().cloned().map(EvidenceRef::Citing).collect())
            }
            (Self::Faithfulness, _) => (!article.given.is_empty())
                .then(|| predicted(article, distinct, &|_| sources(&article.given))),
            (Self::Citations, _) => Some(sentences(article, scope.has(Metric::Alce))),
        }
    }
}

fn item(
    claim: &Claim,
    sentence: Option<usize>,
    bases: impl IntoIterator<Item = EvidenceRef>,
) -> Item {
    let checks = bases.into_iter().map(|basis| (basis, Check::default())).collect();
    Item { claim: claim.clone(), sentence, modalities: BTreeSet::new(), checks }
}

/// The article's claims, with the evidence that `bases` gives for their citations. Merged
/// mentions unite their citations and keep the highest weight.
fn predicted(
    article: &Article,
    merge: bool,
    bases: &dyn Fn(&[String]) -> Vec<EvidenceRef>,
) -> Vec<Item> {
    let (mut items, mut places) = (Vec::<Item>::new(), HashMap::new());
    for (sentence, statement) in article.statements.iter().enumerate() {
        for claim in &statement.claims {
            let new = item(claim, (!merge).then_some(sentence), bases(&statement.cites));
            let place = *places.entry(&claim.text).or_insert(items.len());
            match items.get_mut(place).filter(|_| merge) {
                Some(first) => {
                    first.claim.weight = first.claim.weight.max(claim.weight);
                    let known = Vec::from_iter(first.checks.iter().map(|(id, _)| id.clone()));
                    first
                        .checks
                        .extend(new.checks.into_iter().filter(|(id, _)| !known.contains(id)));
                }
                None => items.push(new),
            }
        }
    }
    items
}

/// The sources in `cites` but `id`, taken together.
pub(super) fn all_but(cites: &[String], id: &str) -> EvidenceRef {
    EvidenceRef::Sources(cites.iter().filter(|&other| other != id).cloned().collect())
}

/// Each sentence against each source that it cites and, if `jointly`, against all of them and
/// against all but each.
fn sentences(article: &Article, jointly: bool) -> Vec<Item> {
    let statements = article.statements.iter().enumerate();
    let items = statements.map(|(sentence, statement)| {
        let cites = &statement.cites;
        let mut bases: BTreeSet<_> = cites.iter().map(|id| EvidenceRef::source(id)).collect();
        if jointly && cites.len() > 1 {
            bases.insert(EvidenceRef::Sources(cites.clone()));
            bases.extend(cites.iter().map(|id| all_but(cites, id)));
        }
        item(&Claim::new(&statement.text, Origin::Sentence), Some(sentence), bases)
    });
    items.collect()
}

/// Finds the sources that attest each claim of a reference which does not say.
fn attest(articles: &mut [Article], scope: &Scope, verifier: &dyn Verifier) -> Result<Doubts> {
    let mut asked = Vec::new();
    for (place, article) in articles.iter().enumerate().filter(|entry| scope.must_attest(entry.1)) {
        for fact in 0..article.facts().len() {
            asked.extend(article.relevant.iter().map(|id| (place, fact, EvidenceRef::source(id))));
        }
    }
    let mut doubts = Doubts::new();
    if asked.is_empty() || !verifier.covers("source") {
        return Ok(doubts);
    }
    let questions: Vec<_> = (asked.iter())
        .map(|(article, fact, basis)| {
            let claim = &articles[*article].facts()[*fact].claim.text;
            Question { article: *article, claim, sentence: None, basis }
        })
        .collect();
    let checks = verifier.verify(articles, &questions)?;
    for ((article, fact, basis), check) in asked.iter().zip(checks) {
        let (id, verdict) = (&basis.source_ids()[0], check.verdict());
        if let Some(reference) =
            articles[*article].reference.as_mut().filter(|_| verdict != Ok(false))
        {
            reference.facts[*fact].sources.push(id.clone());
        }
        doubts.extend(verdict.err().map(|reason| ((*article, id.clone()), reason)));
    }
    Ok(doubts)
}

/// A scorecard for each article, with every score that rests on the verifier alone.
pub(crate) fn score(
    articles: &mut [Article],
    scope: &Scope,
    verifier: &dyn Verifier,
) -> Result<Vec<Scorecard>> {
    let doubts = attest(articles, scope, verifier)?;
    let is_due = |measure: &Measure| {
        measure.is_wanted(scope) && verifier.covers(measure.evidence(scope.against))
    };
    let plan = |article| {
        let due = Measure::ALL.into_iter().filter(is_due);
        let items = due.filter_map(|measure| Some((measure, measure.items(article, scope)?)));
        Scorecard { items: items.collect(), ..Scorecard::default() }
    };
    let mut cards: Vec<_> = articles.iter().map(plan).collect();

    let (mut questions, mut slots) = (Vec::new(), Vec::new());
    for (article, card) in cards.iter_mut().enumerate() {
        let doubt = |basis: &EvidenceRef| match basis {
            EvidenceRef::Proxy(id) | EvidenceRef::Citing(id) => doubts.get(&(article, id.clone())),
            _ => None,
        };
        // Finding out can take a pass over the article.
        let mut blank = BTreeMap::new();
        for Item { claim, sentence, checks, .. } in card.items.values_mut().flatten() {
            checks.retain(|(basis, _)| {
                let find_out = || is_blank(&articles[article], basis);
                doubt(basis).is_some() || !*blank.entry(basis.clone()).or_insert_with(find_out)
            });
            for (basis, check) in checks {
                if let Some(reason) = doubt(basis) {
                    *check = Check::failed(reason);
                } else {
                    let (claim, sentence) = (&claim.text, *sentence);
                    questions.push(Question { article, claim, sentence, basis });
                    slots.push(check);
                }
            }
        }
    }
    for (slot, check) in slots.into_iter().zip(verifier.verify(articles, &questions)?) {
        *slot = check;
    }

    for card in &mut cards {
        for measure in Measure::ALL.into_iter().filter(|&measure| measure != Measure::Citations) {
            let is_recall = matches!(measure, Measure::InfoRecall | Measure::CiteRecall);
            if let Some(items) = card.items.get(&measure) {
                card.average(measure.name(), terms(items), (!is_recall).then_some(0.0));
            }
        }
        card.f1("info");
        card.f1("cite");
    }
    Ok(cards)
}

/// Once a failure leaves one claim undecided, every claim that met a failure is left out. Keeping
/// those that other evidence supports would let a missing file raise the score.
fn terms(items: &[Item]) -> Vec<Term> {
    let decided = items.iter().all(|item| item.verdict().is_some());
    let term = |item: &Item| match item.failure().filter(|_| !decided) {
        Some(reason) => Err(reason.to_owned()),
        None => Ok((item.claim.weight, item.is_supported().into())),
    };
    items.iter().map(term).collect()
}
