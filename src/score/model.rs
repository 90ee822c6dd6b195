//! An open model, and the steps that all scorers share.

use std::sync::Arc;

use rayon::prelude::*;

use super::{JudgeOptions, RatingOptions, RerankOptions, RewardOptions};
use crate::engine::{Engine, Readout, Reply, Request, Session, Work};
use crate::error::{Error, Result};
use crate::load::{Card, Chat, FittedHead, ModelInfo, Opened, Role, TextSide, Tokenizer};
use crate::nn::{HeadKind, PixelScaling, Pooling};
use crate::outcome::Outcome;

/// Inputs that share batches and prefixes. More would delay the first score, and hold more tokens.
const WAVE: usize = 4096;

/// A kind of scoring.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Task {
    /// Which of two answers is better: query, answer_a, answer_b, passages?
    Judge,
    /// A reward for one response: prompt, response, passages?
    Reward,
    /// A passage's relevance, as a raw logit: query, passage
    Rerank,
    /// Entailment, neutral and contradiction: premise, hypothesis
    Nli,
    /// Mean log-probability and perplexity: text
    Fluency,
    /// Probabilities of continuations of a raw prompt: prompt, choices
    Choice,
    /// An expected rating from 1 to 5: query, answer, reference?, passages?
    Rate,
}

/// How a model takes part in an arena.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ModelKind {
    /// A language model, which compares two answers.
    Causal,
    /// A model that gives each answer a reward, by a head or implicitly.
    Classifier,
}

/// The requests for one input, and whatever reading their replies needs to know.
pub(super) struct Job<C = ()> {
    pub requests: Vec<Request>,
    pub cut_tokens: usize,
    pub context: C,
}

impl Job {
    pub fn single(request: Request, cut_tokens: usize) -> Self {
        Self { requests: vec![request], cut_tokens, context: () }
    }
}

/// A value for one input, or the reason that it goes unscored.
pub(super) type Item<T> = Result<T, String>;

/// A model that is ready to score. Dropping it frees its weights.
pub(crate) struct Model {
    pub(super) card: Card,
    pub(super) text: TextSide,
    pub(super) pixels: Option<PixelScaling>,
    pub(super) engine: Engine,
    pub(super) reference: Option<Box<Self>>,
    pub(super) fitted_head: Option<FittedHead>,
    /// Whether it is a checkpoint as it is, with no adapter or head on top.
    pub(super) is_plain: bool,
    info: ModelInfo,
}

impl Model {
    pub(super) fn new(opened: Opened, session: Arc<Session>) -> Result<Self> {
        let Opened { card, info, text, pixels, spec, content, fitted_head, is_plain } = opened;
        Ok(Self {
            engine: Engine::new(&info.name, session, spec, content)?,
            card,
            text,
            pixels,
            reference: None,
            fitted_head,
            is_plain,
            info,
        })
    }

    pub(super) fn with_reference(mut self, reference: Self) -> Result<Self> {
        self.require_language_model("an implicit reward")?;
        reference.require_language_model("an implicit reward")?;
        if !self.tokenizer().agrees_with(reference.tokenizer()) {
            return Err(reference.refuse(format!(
                "its vocabulary differs from that of {}, so it cannot be its reference",
                self.info.name
            )));
        }
        self.info.context = self.info.context.min(reference.info.context);
        self.info.reference = Some(Box::new(reference.info.clone()));
        Ok(Self { reference: Some(Box::new(reference)), ..self })
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    pub fn kind(&self) -> ModelKind {
        let rewards = self.card.role == Some(Role::Reward) || self.reference.is_some();
        if self.is_language_model() && !rewards { ModelKind::Causal } else { ModelKind::Classifier }
    }

    /// Refuses a task that the model cannot do with default options.
    pub fn check(&self, task: Task) -> Result<()> {
        match task {
            Task::Judge => self.judge(&[], &JudgeOptions::default()).map(drop),
            Task::Reward => self.reward(&[], &RewardOptions::default()).map(drop),
            Task::Rerank => self.rerank_with(&[], &RerankOptions::default()).map(drop),
            Task::Nli => self.nli(&[]).map(drop),
            Task::Fluency => self.fluency(&[]).map(drop),
            Task::Choice => self.choice(&[]).map(drop),
            Task::Rate => self.rate(&[], &RatingOptions::default()).map(drop),
        }
    }

    /// What it has been asked so far, and its reference model too.
    pub fn work(&self) -> impl Iterator<Item = Work> {
        [Some(self), self.reference.as_deref()]
            .into_iter()
            .flatten()
            .map(|model| model.engine.work())
    }

    /// Frees the weights. They load again if they are needed.
    pub fn unload(&self) {
        self.engine.unload();
    }

    /// How long `tokens` would take, from a short timed batch. It loads the weights.
    pub fn estimated_seconds(&self, tokens: u64) -> Result<f64> {
        if tokens == 0 { Ok(0.0) } else { Ok(tokens as f64 / self.engine.tokens_per_second()?) }
    }

    pub fn is_language_model(&self) -> bool {
        self.engine.spec().head == HeadKind::LanguageModel && self.fitted_head.is_none()
    }

    pub(super) fn tokenizer(&self) -> &Tokenizer {
        &self.text.tokenizer
    }

    pub(super) fn refuse(&self, cause: impl Into<String>) -> Error {
        Error::Model { model: self.info.name.clone(), cause: cause.into() }
    }

    pub(super) fn require_language_model(&self, purpose: &str) -> Result<()> {
        match self.is_language_model() {
            true => Ok(()),
            false => Err(self
                .refuse(format!("{purpose} needs a causal language model, and this is not one"))),
        }
    }

    pub(super) fn chat(&self) -> Result<&Chat> {
        let missing = || {
            self.refuse("it has no chat template; use an instruction-tuned model, or name a `chat_template` on a card")
        };
        self.text.chat.as_ref().ok_or_else(missing)
    }

    /// The index of the head's output that is the score.
    pub(super) fn score_index(&self, label: Option<&str>) -> Result<usize> {
        let spec = self.engine.spec();
        let labels = match spec.head {
            _ if self.fitted_head.is_some() => {
                return Err(
                    self.refuse("a fitted head gives one reward for a response, and nothing else")
                );
            }
            HeadKind::Absent | HeadKind::LanguageModel => {
                return Err(self.refuse("it has no scoring head"));
            }
            HeadKind::Classifier => spec.architecture.labels.as_slice(),
            HeadKind::ValueHead | HeadKind::Armo | HeadKind::Urm => &["score".to_owned()],
        };
        let listed = labels.join(", ");
        match label.or(self.card.label.as_deref()) {
            None if labels.len() == 1 => Ok(0),
            None => Err(self.refuse(format!(
                "it has several outputs ({listed}); say which to read with --label"
            ))),
            Some(wanted) => {
                let by_name = labels.iter().position(|label| label.eq_ignore_ascii_case(wanted));
                let index =
                    by_name.or_else(|| wanted.parse().ok().filter(|&index| index < labels.len()));
                index.ok_or_else(|| {
                    self.refuse(format!("it has no output `{wanted}`; its outputs are {listed}"))
                })
            }
        }
    }

    /// A request for the head's outputs on `tokens`.
    pub(super) fn head_request(&self, tokens: Vec<u32>) -> Item<Request> {
        let spec = self.engine.spec();
        let last = || {
            tokens
                .iter()
                .rposition(|&token| Some(token) != spec.architecture.pad_token)
                .unwrap_or(0)
        };
        let positions = match spec.head.pooling(&spec.architecture) {
            Pooling::First => vec![0],
            Pooling::Mean => (0..tokens.len()).collect(),
            Pooling::Last => vec![last()],
            Pooling::PromptEndAndLast => {
                // ArmoRM was trained on Llama 3's template, and its gate reads this marker's start.
                let marker = self
                    .tokenizer()
                    .encode("<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n")?;
                let found = tokens.windows(marker.len()).rposition(|window| window == marker);
                vec![
                    found.ok_or("the conversation lacks the marker that ArmoRM's gate reads")?,
                    last(),
                ]
            }
        };
        Ok(Request::new(tokens, Readout::Head(positions)))
    }

    /// The head's outputs on two texts, cut to `limit` tokens.
    pub(super) fn pair_job(&self, first: &str, second: &str, limit: usize) -> Item<Job> {
        let pair = self.tokenizer().encode_pair(first, second, limit)?;
        Ok(Job::single(
            Request { second_text: pair.second_text, ..self.head_request(pair.tokens)? },
            pair.cut_tokens,
        ))
    }

    /// Runs every input's job, a wave at a time. The next wave is tokenised while one runs.
    pub(super) fn score<I: Sync, C: Send, T>(
        &self,
        task: &str,
        inputs: &[I],
        prepare: impl Fn(&I) -> Item<Job<C>> + Sync,
        read: impl Fn(C, &[Reply]) -> Item<T>,
    ) -> Result<Vec<Outcome<T>>> {
        let prepare = |wave: &[I]| wave.par_iter().map(&prepare).collect::<Vec<_>>();
        if inputs.len() <= WAVE {
            return self.run_wave(task, prepare(inputs), &read);
        }
        std::thread::scope(|scope| {
            let (sender, waves) = std::sync::mpsc::sync_channel(0);
            scope.spawn(move || {
                inputs.chunks(WAVE).try_for_each(|wave| sender.send(prepare(wave)).ok())
            });
            let mut outcomes = Vec::with_capacity(inputs.len());
            for jobs in waves {
                let (first, last) = (outcomes.len() + 1, outcomes.len() + jobs.len());
                let task = format!("{task} ({first} to {last} of {})", inputs.len());
                outcomes.extend(self.run_wave(&task, jobs, &read)?);
            }
            Ok(outcomes)
        })
    }

    fn run_wave<C, T>(
        &self,
        task: &str,
        jobs: Vec<Item<Job<C>>>,
        read: impl Fn(C, &[Reply]) -> Item<T>,
    ) -> Result<Vec<Outcome<T>>> {
        let mut requests = Vec::new();
        let jobs: Vec<Item<_>> = (jobs.into_iter())
            .map(|job| {
                let Job { requests: own, cut_tokens, context } = job?;
                let count = own.len();
                requests.extend(own);
                Ok((count, cut_tokens, context))
            })
            .collect();

        let mut answers = self.engine.run(task, requests)?.into_iter();
        let outcomes = jobs.into_iter().map(|job| {
            let (count, cut_tokens, context) = job?;
            // All of a job's answers are taken, even if the first is a failure.
            let own: Vec<_> = answers.by_ref().take(count).collect();
            let value = read(context, &own.into_iter().collect::<Item<Vec<_>>>()?)?;
            Ok(Outcome::Scored { value, cut_tokens })
        });
        Ok(outcomes.map(|outcome: Item<_>| outcome.unwrap_or_else(Outcome::Unscored)).collect())
    }
}
