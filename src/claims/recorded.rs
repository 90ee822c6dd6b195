//! The verifier that looks its answers up in recorded labels.

use std::collections::{BTreeMap, BTreeSet};

use super::measures::Measure;
use super::settings::{Metric, Scope, Unlabelled};
use super::verifier::{Channel, Check, Finding, Question, Verifier};
use super::{naming, usage};
use crate::error::Result;
use crate::record::article::{Article, EvidenceRef, Label};

/// The votes against and for, by the sentence that was judged.
type Votes = BTreeMap<Option<usize>, [usize; 2]>;
/// An article, a claim and its evidence.
type Key<'a> = (usize, &'a str, &'a EvidenceRef);

pub(super) struct Recorded<'a> {
    votes: BTreeMap<Key<'a>, Votes>,
    kinds: BTreeSet<&'static str>,
    unlabelled: Unlabelled,
}

impl<'a> Recorded<'a> {
    pub fn new(labels: &'a [Label], unlabelled: Unlabelled) -> Self {
        let mut votes = BTreeMap::<_, Votes>::new();
        for Label { article, claim, sentence, basis, supported } in labels {
            if let Some(supported) = *supported {
                let by_sentence = votes.entry((*article, claim.as_str(), basis)).or_default();
                by_sentence.entry(*sentence).or_default()[usize::from(supported)] += 1;
            }
        }
        Self { votes, kinds: labels.iter().map(|label| label.basis.kind()).collect(), unlabelled }
    }

    /// Refuses labels that give none of the wanted scores, and warns of those that they lack.
    pub fn check(&self, scope: &Scope) -> Result<Option<String>> {
        if [Metric::Alce, Metric::Argue, Metric::Ragas].into_iter().any(|metric| scope.has(metric))
        {
            return usage("ALCE, ARGUE and RAGAS need a model as the verifier, and not --labels");
        }
        let wanted = Measure::ALL.into_iter().filter(|measure| measure.is_wanted(scope));
        let (given, lacking): (Vec<_>, Vec<_>) =
            wanted.partition(|measure| self.covers(measure.evidence(scope.against)));
        if given.is_empty() {
            return usage(
                "the labels give none of these scores; labels on sources need --against collection",
            );
        }
        Ok(naming(
            "Scores for which there are no labels",
            lacking.into_iter().map(|measure| measure.name()),
        ))
    }

    /// Each claim and evidence once, with its verdict. Those with an even split are left out.
    pub fn verdicts(&self) -> impl Iterator<Item = (Key<'a>, bool)> {
        self.votes.iter().filter_map(|(key, votes)| {
            share(votes, None).filter(|&share| share != 0.5).map(|share| (*key, share > 0.5))
        })
    }
}

/// The share of votes for one mention, or else for the best mention.
fn share(votes: &Votes, sentence: Option<usize>) -> Option<f64> {
    let of = |&[no, yes]: &[usize; 2]| yes as f64 / (yes + no) as f64;
    match sentence {
        Some(_) => votes.get(&sentence).or(votes.get(&None)).map(of),
        None => votes.values().map(of).reduce(f64::max),
    }
}

impl Verifier for Recorded<'_> {
    fn covers(&self, kind: &str) -> bool {
        self.kinds.contains(kind)
    }

    fn verify(&self, _: &[Article], questions: &[Question<'_>]) -> Result<Vec<Check>> {
        let check = |question: &Question<'_>| {
            let votes = self.votes.get(&(question.article, question.claim, question.basis));
            match (votes.and_then(|votes| share(votes, question.sentence)), self.unlabelled) {
                (Some(0.5), _) => Check::failed("the labels are evenly split"),
                (Some(probability), _) => Check {
                    supported: probability > 0.5,
                    best: Some(Finding { probability, channel: Channel::Label, passage: None }),
                    ..Check::default()
                },
                (None, Unlabelled::Skip) => Check::failed("no label judges it"),
                (None, Unlabelled::Unsupported) => Check { unlabelled: true, ..Check::default() },
            }
        };
        Ok(questions.iter().map(check).collect())
    }
}

/// A source that was judged for a topic belongs to its collection, unless it was only cited or
/// given.
pub(super) fn widen_collections(
    articles: &mut [Article],
    labels: &[Label],
    warnings: &mut Vec<String>,
) {
    let mut added = Vec::new();
    for label in labels.iter().filter(|label| matches!(label.basis, EvidenceRef::Sources(_))) {
        let article = &mut articles[label.article];
        for id in label.basis.source_ids() {
            if !(article.relevant.contains(id)
                || article.given.contains(id)
                || article.cited().contains(id))
            {
                article.relevant.push(id.clone());
                added.push(id.as_str());
            }
        }
    }
    warnings.extend(naming("Sources that only the labels list, and that count as relevant", added));
}
