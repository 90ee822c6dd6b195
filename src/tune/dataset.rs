//! What an adapter is trained on: rows that are read and checked, and then tokenized.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::comparisons::{Comparisons, is_decided};
use super::{Files, place_of};
use crate::claims::labelled::{self, Evidence, LabelledClaim};
use crate::claims::settings as claims;
use crate::error::{Error, Result};
use crate::input::{
    ReadContext, Row, Shown, as_answers, is_foreign_answer, language_code, language_name,
};
use crate::job::Failures;
use crate::media::Sampling;
use crate::outcome::Outcome;
use crate::record::OwnedExchange;
use crate::score::{AnswerInput, Model};
use crate::stats::random::stable_hash;
use crate::train::TrainingExample;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Objective {
    /// Write each answer; only its tokens count in the loss
    #[value(alias = "sft", alias = "supervised")]
    Answers,
    /// Reward the better of two responses, with a Bradley-Terry loss
    Reward,
    /// Say yes to a claim that its evidence supports, and no to any other
    #[value(alias = "verification")]
    Verify,
}

impl Objective {
    /// The one that a row's fields point to.
    pub fn suiting(row: &Row) -> Self {
        match () {
            () if row.has("claim") => Self::Verify,
            () if row.is_preference() => Self::Reward,
            () => Self::Answers,
        }
    }
}

/// A prompt and the reply to learn.
pub(crate) struct Demonstration {
    exchange: OwnedExchange,
    /// Set for an answer record, whose prompt is that of `generate`: its language's name, if known.
    as_answer: Option<Option<String>>,
    place: String,
}

impl Demonstration {
    pub fn read(row: &Row, reading: &ReadContext) -> Result<Self> {
        let (mut fields, mut as_answer) = ([&["prompt"][..], &["completion", "response"]], None);
        if row.has("query") {
            let language = row.field::<String>("language")?.unwrap_or_default();
            (fields, as_answer) =
                ([&["query"][..], &["answer"]], Some(language_name(&language_code(&language))));
        }
        let mut exchange = row.exchange(fields, Shown::default(), reading)?;
        // A tool's steps have no place in the prompt of `generate`.
        as_answer = as_answer.filter(|_| exchange.conversation.steps.is_empty());
        if as_answer.is_some()
            && exchange.conversation.is_empty()
            && !row.get("query").is_some_and(|query| query.is_array())
        {
            exchange.question = row.name("query")?;
        }
        Ok(Self { exchange, as_answer, place: place_of(row) })
    }
}

pub(crate) enum Dataset {
    Answers(Vec<Demonstration>),
    Reward(Comparisons),
    Verify(Vec<LabelledClaim>),
}

/// A training example, and the groups that it belongs to.
pub(super) struct Entry {
    pub example: TrainingExample,
    /// Examples of one prompt or topic have one cluster, and are held out together.
    pub cluster: u64,
    /// The same for examples whose prompts start alike.
    pub start: u64,
}

#[derive(Default)]
pub(super) struct TokenizedDataset {
    pub entries: Vec<Entry>,
    pub rejects: Failures,
    pub warnings: Vec<String>,
}

impl TokenizedDataset {
    fn add(&mut self, outcome: Outcome<TrainingExample>, place: &str, cluster: u64, start: u64) {
        self.rejects.record(&outcome, place);
        if let Outcome::Scored { value, .. } = outcome {
            self.entries.push(Entry { example: value, cluster, start });
        }
    }

    fn of_answers(
        rows: &[Demonstration],
        model: &Model,
        template: Option<&str>,
        seed: u64,
    ) -> Result<Self> {
        let (answers, exchanges): (Vec<_>, Vec<_>) =
            rows.iter().partition(|row| row.as_answer.is_some());
        if template.is_some() && answers.is_empty() {
            return Err(Error::Usage("--template applies to rows with `query` and `answer`, and these bring their own prompts".into()));
        }
        let queries =
            answers.iter().map(|row| row.exchange.conversation.asking(&row.exchange.question));
        let queries = Vec::from_iter(queries);
        let asked = answers.iter().zip(&queries).map(
            |(Demonstration { exchange, as_answer, .. }, query)| {
                let language = as_answer.as_ref().and_then(Option::as_deref);
                (AnswerInput { query, passages: &exchange.passages, language }, &*exchange.answer)
            },
        );
        let given = exchanges.iter().map(|row| row.exchange.borrowed());
        let examples = [
            model.answer_examples(&Vec::from_iter(asked), template)?,
            model.response_examples(&Vec::from_iter(given))?,
        ];
        let mut all = Self::default();
        for (row, outcome) in answers.iter().chain(&exchanges).zip(examples.into_iter().flatten()) {
            let cluster = stable_hash(seed, &[row.exchange.question.trim()]);
            all.add(outcome, &row.place, cluster, cluster);
        }
        Ok(all)
    }

    fn of_comparisons(data: Comparisons, model: &Model) -> Result<Self> {
        let Comparisons { responses, mut pairs, rejects, mut warnings, .. } = data;
        let ties = pairs.extract_if(.., |pair| !is_decided(pair)).count();
        warnings.extend((ties > 0).then(|| format!("{ties} ties are not learnt from.")));
        let inputs = pairs
            .iter()
            .map(|pair| (pair.items.map(|item| responses[item].input()), pair.first_wins));
        let mut all = Self { rejects, warnings, entries: Vec::new() };
        for (pair, outcome) in pairs.iter().zip(model.preference_examples(&Vec::from_iter(inputs))?)
        {
            all.add(outcome, &responses[pair.items[0]].place, pair.cluster, pair.cluster);
        }
        Ok(all)
    }

    fn of_claims(
        claims: &[LabelledClaim],
        model: &Model,
        template: Option<&str>,
        sampling: Sampling,
        seed: u64,
    ) -> Result<Self> {
        let (mut all, mut read, mut seen) = (Self::default(), Vec::new(), BTreeMap::new());
        for claim in claims {
            match &claim.evidence {
                Evidence::Text(text) => read.push((claim, text.as_str())),
                Evidence::Frames(media) => {
                    seen.entry(&media.path).or_insert((media, Vec::new())).1.push(claim)
                }
                Evidence::Absent(reason) => all.rejects.fail(reason, &claim.place),
            }
        }
        let inputs: Vec<_> = read
            .iter()
            .map(|(labelled, text)| (*text, &*labelled.claim, labelled.supported))
            .collect();
        for ((labelled, text), outcome) in read.iter().zip(model.claim_examples(&inputs, template)?)
        {
            all.add(
                outcome,
                &labelled.place,
                stable_hash(seed, &[&labelled.topic]),
                stable_hash(seed, &[text]),
            );
        }
        for (place, (media, claims)) in seen.into_values().enumerate() {
            let inputs: Vec<_> =
                claims.iter().map(|labelled| (&*labelled.claim, labelled.supported)).collect();
            for (labelled, outcome) in
                claims.iter().zip(model.vision_claim_examples(media, sampling, &inputs)?)
            {
                all.add(
                    outcome,
                    &labelled.place,
                    stable_hash(seed, &[&labelled.topic]),
                    place as u64,
                );
            }
        }
        Ok(all)
    }
}

impl Dataset {
    /// Without an `objective`, the rows decide what is learnt.
    pub(super) fn read(
        files: &Files,
        objective: Option<Objective>,
        seed: u64,
        reading: &ReadContext,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let dataset = if !files.predictions.is_empty() {
            let (predictions, labels) = (files.predictions.clone(), files.rows.clone());
            let (references, media) = (files.references.clone(), files.media.clone());
            let files =
                claims::Files { predictions, references, media, labels, ..Default::default() };
            Self::Verify(labelled::of_labels(&files, reading, warnings)?)
        } else if !files.verdicts.is_empty() {
            Self::Reward(Comparisons::of_verdicts(&files.rows, &files.verdicts, seed, reading)?)
        } else {
            let mut rows = files.read_rows(reading)?;
            match objective.or(rows.first().map(Objective::suiting)).unwrap_or(Objective::Answers) {
                Objective::Answers => {
                    // A conversation is learnt as it stands.
                    let is_foreign = |row| is_foreign_answer(row) && !row.is_conversation();
                    if rows.iter().any(is_foreign) || reading.has_joined_files() {
                        rows = as_answers(rows, reading)?;
                    }
                    Self::Answers(
                        rows.iter()
                            .map(|row| Demonstration::read(row, reading))
                            .collect::<Result<_>>()?,
                    )
                }
                Objective::Reward => {
                    Self::Reward(Comparisons::of_preferences(&rows, seed, reading)?)
                }
                Objective::Verify => {
                    Self::Verify(labelled::of_rows(&rows, files.media.as_deref(), warnings)?)
                }
            }
        };
        let found = dataset.objective();
        if objective.is_some_and(|asked| asked != found)
            || (files.media.is_some() && found != Objective::Verify)
        {
            let cause = "--verdicts goes with --objective reward, and --predictions and --media with --objective verify";
            return Err(Error::Usage(cause.into()));
        }
        Ok(dataset)
    }

    pub fn objective(&self) -> Objective {
        match self {
            Self::Answers(_) => Objective::Answers,
            Self::Reward(_) => Objective::Reward,
            Self::Verify(_) => Objective::Verify,
        }
    }

    pub(super) fn tokenize(
        self,
        model: &Model,
        template: Option<&str>,
        sampling: Sampling,
        seed: u64,
    ) -> Result<TokenizedDataset> {
        match self {
            Self::Answers(rows) => TokenizedDataset::of_answers(&rows, model, template, seed),
            Self::Reward(_) if template.is_some() => {
                Err(Error::Usage("--template does not apply to a reward".into()))
            }
            Self::Reward(data) => TokenizedDataset::of_comparisons(data, model),
            Self::Verify(claims) => {
                TokenizedDataset::of_claims(&claims, model, template, sampling, seed)
            }
        }
    }
}
