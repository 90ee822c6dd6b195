//! What an adapter is trained on: rows that are read and checked, and then made into lessons.

use std::collections::BTreeMap;

use serde::Serialize;

use super::comparisons::{Comparisons, is_decided};
use super::{Rejects, place_of};
use crate::claims::labelled::{Evidence, LabelledClaim};
use crate::error::{Error, Result};
use crate::input::{Row, language_code, language_name};
use crate::media::Sampling;
use crate::outcome::Outcome;
use crate::record::{Message, Passage};
use crate::score::{AnswerInput, Model, RewardInput};
use crate::stats::random::stable_hash;
use crate::train::TrainingExample;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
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
            () if ["chosen", "output_1", "response_a"].iter().any(|field| row.has(field)) => {
                Self::Reward
            }
            () => Self::Answers,
        }
    }
}

/// A prompt and the reply to learn.
pub(crate) struct Demonstration {
    earlier: Vec<Message>,
    prompt: String,
    response: String,
    passages: Vec<Passage>,
    /// Set for an answer record, whose prompt is that of `generate`: its language's name, if known.
    as_answer: Option<Option<String>>,
    place: String,
}

impl Demonstration {
    pub fn read(row: &Row) -> Result<Self> {
        let text = |field: &str| match row.get(field) {
            Some(_) => Ok(row.field::<String>(field)?.unwrap_or_default()),
            None => Err(row.missing(field)),
        };
        let (mut earlier, mut as_answer) = (Vec::new(), None);
        let (prompt, response) = if row.has("query") {
            let language = row.field::<String>("language")?.unwrap_or_default();
            as_answer = Some(language_name(&language_code(&language)));
            (row.name("query")?, text("answer")?)
        } else if let Some(mut turns) = row.field::<Vec<Message>>("messages")? {
            let last_two = (turns.pop(), turns.pop());
            earlier = turns;
            match last_two {
                (Some(reply), Some(asked)) if reply.role == "assistant" && asked.role == "user" => (asked.content, reply.content),
                _ => return Err(row.error("field `messages`: it must end with a turn of the user and one of the assistant")),
            }
        } else {
            let prompt;
            (earlier, prompt) = row.conversation()?;
            (prompt, text(if row.has("completion") { "completion" } else { "response" })?)
        };
        Ok(Self {
            earlier,
            prompt,
            response,
            passages: row.passages()?,
            as_answer,
            place: place_of(row),
        })
    }
}

pub(crate) enum Dataset {
    Answers(Vec<Demonstration>),
    Reward(Comparisons),
    Verify(Vec<LabelledClaim>),
}

/// A lesson, and its kin.
pub(super) struct Entry {
    pub example: TrainingExample,
    /// Lessons with one lot, those of a prompt or a topic, are held out together.
    pub cluster: u64,
    /// The same for lessons whose prompts start alike.
    pub start: u64,
}

#[derive(Default)]
pub(super) struct TokenizedDataset {
    pub entries: Vec<Entry>,
    pub rejects: Rejects,
    pub warnings: Vec<String>,
}

impl TokenizedDataset {
    fn add(&mut self, outcome: Outcome<TrainingExample>, place: &str, cluster: u64, start: u64) {
        match outcome {
            Outcome::Scored { value, cut_tokens } => {
                self.entries.push(Entry { example: value, cluster, start });
                self.rejects.cut += usize::from(cut_tokens > 0);
            }
            Outcome::Unscored(reason) => self.rejects.add(&reason, place),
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
        let asked = answers.iter().map(|row| {
            let language = row.as_answer.as_ref().and_then(Option::as_deref);
            (AnswerInput { query: &row.prompt, passages: &row.passages, language }, &*row.response)
        });
        let given = exchanges.iter().map(
            |Demonstration { earlier, prompt, response, passages, .. }| RewardInput {
                earlier,
                prompt,
                response,
                passages,
            },
        );
        let examples = [
            model.answer_examples(&Vec::from_iter(asked), template)?,
            model.response_examples(&Vec::from_iter(given))?,
        ];
        let mut all = Self::default();
        for (row, outcome) in answers.iter().chain(&exchanges).zip(examples.into_iter().flatten()) {
            let cluster = stable_hash(seed, &[row.prompt.trim()]);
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
                Evidence::Absent(reason) => all.rejects.add(reason, &claim.place),
            }
        }
        let inputs: Vec<_> =
            read.iter().map(|(own, text)| (*text, &*own.claim, own.supported)).collect();
        for ((own, text), outcome) in read.iter().zip(model.claim_examples(&inputs, template)?) {
            all.add(
                outcome,
                &own.place,
                stable_hash(seed, &[&own.topic]),
                stable_hash(seed, &[text]),
            );
        }
        for (place, (media, claims)) in seen.into_values().enumerate() {
            let inputs: Vec<_> = claims.iter().map(|own| (&*own.claim, own.supported)).collect();
            for (own, outcome) in
                claims.iter().zip(model.vision_claim_examples(media, sampling, &inputs)?)
            {
                all.add(outcome, &own.place, stable_hash(seed, &[&own.topic]), place as u64);
            }
        }
        Ok(all)
    }
}

impl Dataset {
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
