//! The verifier that runs models: one reads text and transcripts, and one looks at frames.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rayon::prelude::*;

use super::media_folder::MediaFolder;
use super::settings::Reading;
use super::verifier::{Channel, Check, Finding, Question, Verifier, text_of};
use crate::error::Result;
use crate::media::{Media, Sampling};
use crate::outcome::Outcome;
use crate::record::Passage;
use crate::record::article::{Article, EvidenceRef};
use crate::score::Model;
use crate::text::evidence::{self, Sources};

/// A text up to this many characters is read whole: searching it would save next to nothing.
const SHORT_TEXT: usize = 300;
/// With less of a claim found than this, it may be in another language, and the search is blind.
const LEAST_OVERLAP: f64 = 0.15;
/// A longer passage is recorded by its sentences closest to the claim.
const LONGEST_PASSAGE: usize = 600;

pub(crate) struct ModelVerifier<'a> {
    pub text: &'a Model,
    pub template: Option<&'a str>,
    pub reading: Reading,
    /// Present if any source has a picture.
    pub vision: Option<(&'a Model, Sampling)>,
    pub media_folder: &'a MediaFolder,
    /// The least probability that counts as support, for text and for media.
    pub thresholds: [f64; 2],
}

/// The channels of one piece of evidence, and the questions about it.
struct Evidence<'a> {
    questions: Vec<usize>,
    language: &'a str,
    texts: Vec<(Channel, Cow<'a, str>)>,
    pictures: Vec<&'a Media>,
    failure: Option<&'a str>,
}

fn whole(text: &str) -> [Passage; 1] {
    [Passage { id: String::new(), text: text.to_owned(), relevant: None }]
}

impl Evidence<'_> {
    /// For each question and text: the question, the channel, and what is to be read.
    fn premises(
        &self,
        questions: &[Question<'_>],
        reading: Reading,
    ) -> Vec<(usize, Channel, Cow<'_, str>)> {
        let mut premises = Vec::new();
        for (channel, text) in &self.texts {
            let searched = reading == Reading::Search && text.chars().nth(SHORT_TEXT).is_some();
            let passages = searched.then(|| whole(text));
            let index = passages.as_ref().map(|passages| Sources::new(passages, self.language));
            premises.extend(self.questions.iter().map(|&at| {
                let found =
                    index.as_ref().and_then(|index| index.pick(questions[at].claim, "", &[]));
                match found {
                    Some(evidence::Evidence { premise, overlap, .. })
                        if overlap >= LEAST_OVERLAP =>
                    {
                        (at, *channel, premise.into())
                    }
                    _ => (at, *channel, text.trim().into()),
                }
            }));
        }
        premises
    }
}

fn note(check: &mut Check, outcome: Outcome<Finding>) {
    match outcome {
        Outcome::Unscored(reason) => check.failure = Some(reason),
        Outcome::Scored { value, .. } if check.probability() < Some(value.probability) => {
            check.best = Some(value)
        }
        Outcome::Scored { .. } => {}
    }
}

impl<'a> ModelVerifier<'a> {
    /// For evidence that is all text.
    pub fn of_text(text: &'a Model, media_folder: &'a MediaFolder) -> Self {
        let reading = if text.is_language_model() { Reading::Whole } else { Reading::Search };
        Self { text, template: None, reading, vision: None, media_folder, thresholds: [0.5; 2] }
    }

    fn evidence(
        &self,
        article: &'a Article,
        basis: &'a EvidenceRef,
        questions: Vec<usize>,
    ) -> Evidence<'a> {
        let (mut texts, mut pictures, mut failure) = (Vec::new(), Vec::new(), None);
        match text_of(article, basis) {
            Some(text) => texts.push((Channel::Text, text)),
            None => {
                for id in basis.source_ids() {
                    let contents = self.media_folder.contents(article, id);
                    texts.extend(
                        contents.texts.into_iter().map(|(channel, text)| (channel, text.into())),
                    );
                    pictures.extend(contents.pictures);
                    failure = failure.or(contents.failure);
                }
            }
        }
        texts.retain(|(_, text)| !text.trim().is_empty());
        // Several sources are read as one text, so that a claim can rest on two of them.
        if basis.source_ids().len() > 1 && texts.len() > 1 {
            let joined = texts.iter().map(|(_, text)| text.trim()).collect::<Vec<_>>().join("\n");
            texts = vec![(Channel::Text, joined.into())];
        }
        Evidence { questions, language: &article.language, texts, pictures, failure }
    }

    fn read(
        &self,
        articles: &[Article],
        evidence_list: &[Evidence<'_>],
        questions: &[Question<'_>],
        checks: &mut [Check],
    ) -> Result<()> {
        let reading = self.reading;
        let premises: Vec<_> = evidence_list
            .par_iter()
            .flat_map_iter(|evidence| evidence.premises(questions, reading))
            .collect();
        let mut pairs: Vec<_> =
            premises.iter().map(|(at, _, text)| (&**text, questions[*at].claim)).collect();
        pairs.sort_unstable();
        pairs.dedup();
        let outcomes = self.text.verify(&pairs, self.template)?;
        let findings = premises.par_iter().map(|(at, channel, text)| {
            let Question { claim, article, .. } = questions[*at];
            let outcome = outcomes[pairs.partition_point(|&pair| pair < (&**text, claim))].clone();
            outcome.map(|support| {
                let window = support.window.as_deref().unwrap_or(text);
                let passage = Some(excerpt(window, claim, &articles[article].language));
                Finding { probability: support.probability, channel: *channel, passage }
            })
        });
        for ((at, ..), finding) in premises.iter().zip(findings.collect::<Vec<_>>()) {
            note(&mut checks[*at], finding);
        }
        Ok(())
    }

    fn look(
        &self,
        evidence_list: &[Evidence<'_>],
        questions: &[Question<'_>],
        checks: &mut [Check],
    ) -> Result<()> {
        let Some((model, sampling)) = self.vision else { return Ok(()) };
        if !std::ptr::eq(model, self.text) {
            self.text.unload();
        }
        let mut by_file = BTreeMap::<&Path, (&Media, Vec<usize>)>::new();
        for evidence in evidence_list {
            for media in &evidence.pictures {
                let (_, asked) = by_file.entry(&media.path).or_insert((media, Vec::new()));
                asked.extend(&evidence.questions);
            }
        }
        for (media, asked) in by_file.into_values() {
            let claims = BTreeSet::from_iter(asked.iter().map(|&at| questions[at].claim));
            let claims = Vec::from_iter(claims);
            let outcomes = model.verify_frames(media, sampling, &claims)?;
            for at in asked {
                let outcome =
                    outcomes[claims.partition_point(|&claim| claim < questions[at].claim)].clone();
                let finding =
                    |probability| Finding { probability, channel: Channel::Frames, passage: None };
                note(&mut checks[at], outcome.map(finding));
            }
        }
        Ok(())
    }
}

fn excerpt(text: &str, claim: &str, language: &str) -> String {
    if text.chars().nth(LONGEST_PASSAGE).is_none() {
        return text.to_owned();
    }
    let closest = Sources::new(&whole(text), language).pick(claim, "", &[]);
    format!("… {} …", closest.as_ref().map_or(text, |found| &found.premise))
}

impl Verifier for ModelVerifier<'_> {
    fn verify(&self, articles: &[Article], questions: &[Question<'_>]) -> Result<Vec<Check>> {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (at, question) in questions.iter().enumerate() {
            groups.entry((question.article, question.basis)).or_default().push(at);
        }
        let evidence = |((article, basis), asked): ((usize, _), _)| {
            self.evidence(&articles[article], basis, asked)
        };
        let evidence_list: Vec<_> = groups.into_iter().map(evidence).collect();

        let mut checks = vec![Check::default(); questions.len()];
        for Evidence { questions, failure, .. } in &evidence_list {
            questions.iter().for_each(|&at| checks[at].failure = failure.map(Into::into));
        }
        self.read(articles, &evidence_list, questions, &mut checks)?;
        self.look(&evidence_list, questions, &mut checks)?;
        for (check, question) in checks.iter_mut().zip(questions) {
            let medium = self.media_folder.medium(&articles[question.article], question.basis);
            check.supported = check.probability() >= Some(self.thresholds[medium as usize]);
            check.medium = check.best.as_ref().map(|_| medium);
        }
        Ok(checks)
    }
}
