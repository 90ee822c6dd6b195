//! An open model, and the steps that all scorers share.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use super::share::ShareTally;
use super::{JudgeOptions, RatingOptions, RerankOptions, RewardOptions};
use crate::engine::{Engine, Generation, Readout, Reply, Request, Session, Work};
use crate::error::{Error, Result};
use crate::load::{Card, Chat, FittedHead, ModelInfo, Opened, Role, Template, TextSide, Tokenizer};
use crate::nn::{HeadKind, PixelScaling, Pooling};
use crate::outcome::Outcome;

/// Inputs that share batches and prefixes. More would delay the first score, and hold more tokens.
const CHUNK: usize = 4096;

/// In the shared pool, a running chunk's own work would wait behind all of the next chunk's.
static TOKENISING: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> =
    LazyLock::new(|| ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build());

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
    /// Answers to typed questions about one text: state, questions
    Decide,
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
pub(super) type ItemResult<T> = Result<T, String>;

/// The outcome for an input that was read whole.
pub(super) fn uncut<T>(result: ItemResult<T>) -> Outcome<T> {
    result.map_or_else(Outcome::Unscored, |value| Outcome::Scored { value, cut_tokens: 0 })
}

/// A reply that the model generated.
#[derive(Debug, Clone)]
pub(crate) struct Written {
    pub text: String,
    /// Whether the model ended it, and not the limit on new tokens.
    pub finished: bool,
}

/// A model that is ready to score. Dropping it frees its weights.
pub(crate) struct Model {
    pub(super) card: Card,
    pub(super) folder: PathBuf,
    pub(super) text: TextSide,
    pub(super) pixels: Option<PixelScaling>,
    pub(super) engine: Engine,
    pub(super) reference: Option<Box<Self>>,
    pub(super) fitted_head: Option<FittedHead>,
    /// Whether it is a checkpoint as it is, with no adapter or head on top.
    pub(super) is_plain: bool,
    pub(super) shares: Arc<ShareTally>,
    info: ModelInfo,
}

impl Model {
    pub(super) fn new(
        mut opened: Opened,
        session: Arc<Session>,
        shares: Arc<ShareTally>,
    ) -> Result<Self> {
        opened.text.chat.iter_mut().for_each(|chat| chat.follow(&opened.card.prompt));
        let Opened {
            card,
            folder,
            info,
            text,
            pixels,
            spec,
            content,
            fitted_head,
            is_plain,
            warnings,
        } = opened;
        if let Some(formats) = &info.quantisation {
            session
                .show(|progress| progress.note(&format!("{} is quantised: {formats}.", info.name)));
        }
        warnings.iter().for_each(|warning| session.warn(format!("{} {warning}", info.name)));
        Ok(Self {
            engine: Engine::new(&info.name, session, spec, content)?,
            card,
            folder,
            text,
            pixels,
            reference: None,
            fitted_head,
            is_plain,
            shares,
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
            Task::Decide => self.decide(&[], None).map(drop),
        }
    }

    /// What it has been asked so far, and its reference model too.
    pub fn work(&self) -> impl Iterator<Item = Work> {
        std::iter::once(self).chain(self.reference.as_deref()).map(|model| model.engine.work())
    }

    /// Frees the weights. They load again if they are needed.
    pub fn unload(&self) {
        if !self.engine.session.keeps_weights {
            self.engine.unload();
        }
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
        let chat = self.text.chat.as_ref().ok_or_else(missing)?;
        chat.fault.map_or(Ok(chat), |fault| Err(self.refuse(fault)))
    }

    /// The chat template, for reading a reply that is given.
    pub(super) fn chat_with_replies(&self) -> Result<&Chat> {
        let chat = self.chat()?;
        match chat.drops_replies() {
            true => Err(self.refuse("its chat template drops the assistant's text, so every response would get the same score")),
            false => Ok(chat),
        }
    }

    /// At temperature 0 the settings for sampling are dropped, so that they do not split the cache.
    pub(super) fn generation(&self, max_new_tokens: usize, temperature: f32, seed: u64) -> Readout {
        let stop_tokens = self.text.stop_tokens.clone();
        let greedy = Generation { max_new_tokens, stop_tokens, ..Generation::default() };
        let (top_k, top_p) = (self.card.prompt.top_k, self.card.prompt.top_p);
        Readout::Generate(match temperature > 0.0 {
            true => Generation { temperature, seed, top_k, top_p, ..greedy },
            false => greedy,
        })
    }

    pub(super) fn decode(&self, reply: &Reply) -> ItemResult<Written> {
        let tokens = reply.tokens();
        let finished = tokens.last().is_some_and(|last| self.text.stop_tokens.contains(last));
        let text = self.tokenizer().decode(&tokens[..tokens.len() - usize::from(finished)])?;
        Ok(Written { text, finished })
    }

    /// What the model wrote after any thoughts.
    pub(super) fn decode_answer(&self, chat: &Chat, reply: &Reply) -> ItemResult<Written> {
        let Written { text, finished } = self.decode(reply)?;
        let answer = chat.thought.answer_in(&text, false).unwrap_or(&text);
        Ok(Written { text: answer.trim().into(), finished })
    }

    /// The most tokens that a prompt may have, leaving room for any reply that `readout` asks for.
    pub(super) fn prompt_limit(&self, readout: &Readout) -> usize {
        match readout {
            Readout::Generate(reply) => self.info.context.saturating_sub(reply.max_new_tokens),
            _ => self.info.context,
        }
    }

    /// A request whose prompt cannot be cut. If it is over the limit, `too_long` is the reason.
    pub(super) fn whole_request(&self, request: Request, too_long: &str) -> ItemResult<Request> {
        let fits = request.tokens.len() <= self.prompt_limit(&request.readout);
        if fits { Ok(request) } else { Err(too_long.into()) }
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
    pub(super) fn head_request(&self, tokens: Vec<u32>) -> ItemResult<Request> {
        let spec = self.engine.spec();
        let pad = spec.architecture.pad_token;
        let last = tokens.iter().rposition(|&token| Some(token) != pad).unwrap_or(0);
        let positions = match spec.head.pooling(&spec.architecture) {
            Pooling::First => vec![0],
            Pooling::Mean => (0..tokens.len()).collect(),
            Pooling::Last => vec![last],
            Pooling::End => vec![tokens.len().saturating_sub(1)],
            Pooling::PromptEndAndLast => {
                // ArmoRM was trained on Llama 3's template, and its gate reads this marker's start.
                let marker = "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n";
                let marker = self.tokenizer().encode(marker)?;
                let found = tokens.windows(marker.len()).rposition(|window| window == marker);
                vec![
                    found.ok_or("the conversation lacks the marker that ArmoRM's gate reads")?,
                    last,
                ]
            }
        };
        Ok(Request::new(tokens, Readout::Head(positions)))
    }

    /// The head's outputs on two texts, cut to `limit` tokens.
    pub(super) fn pair_job(&self, first: &str, second: &str, limit: usize) -> ItemResult<Job> {
        let pair = self.tokenizer().encode_pair(first, second, limit)?;
        let request = Request { second_text: pair.second_text, ..self.head_request(pair.tokens)? };
        Ok(Job::single(request, pair.cut_tokens))
    }

    /// Runs every input's job, a chunk at a time. The next chunk is tokenised while one runs.
    pub(super) fn score<I: Sync, C: Send, T>(
        &self,
        task: &str,
        inputs: &[I],
        prepare: impl Fn(&I) -> ItemResult<Job<C>> + Sync,
        read: impl Fn(C, &[Reply]) -> ItemResult<T>,
    ) -> Result<Vec<Outcome<T>>> {
        let prepare = |input| match prepare(input) {
            Err(reason) if Template::is_past_a_limit(&reason) => Err(self.refuse(reason)),
            job => Ok(job),
        };
        let prepare = |chunk| <[I]>::par_iter(chunk).map(prepare).collect::<Result<Vec<_>>>();
        if inputs.len() <= CHUNK {
            return self.run_chunk(task, prepare(inputs)?, &read);
        }
        let tokenising = TOKENISING.as_ref().map_err(|cause| Error::Run(cause.to_string()))?;
        std::thread::scope(|scope| {
            let (sender, chunks) = std::sync::mpsc::sync_channel(0);
            scope.spawn(move || {
                inputs
                    .chunks(CHUNK)
                    .try_for_each(|chunk| sender.send(tokenising.install(|| prepare(chunk))).ok())
            });
            let mut outcomes = Vec::with_capacity(inputs.len());
            for jobs in chunks {
                let jobs = jobs?;
                let (first, last) = (outcomes.len() + 1, outcomes.len() + jobs.len());
                let task = format!("{task} ({first} to {last} of {})", inputs.len());
                self.engine.session.forecast().further_chunks =
                    (inputs.len() - last) as f64 / jobs.len() as f64;
                outcomes.extend(self.run_chunk(&task, jobs, &read)?);
            }
            Ok(outcomes)
        })
    }

    fn run_chunk<C, T>(
        &self,
        task: &str,
        mut jobs: Vec<ItemResult<Job<C>>>,
        read: impl Fn(C, &[Reply]) -> ItemResult<T>,
    ) -> Result<Vec<Outcome<T>>> {
        let counts: Vec<_> =
            jobs.iter().map(|job| job.as_ref().map_or(0, |job| job.requests.len())).collect();
        let requests = jobs.iter_mut().flatten().flat_map(|job| std::mem::take(&mut job.requests));
        let mut results = self.engine.run(task, requests.collect())?.into_iter();
        let outcomes = jobs.into_iter().zip(counts).map(|(job, count)| {
            let Job { cut_tokens, context, .. } = job?;
            // All of a job's results are taken, even if the first is a failure.
            let replies: Vec<_> = results.by_ref().take(count).collect();
            let value = read(context, &replies.into_iter().collect::<ItemResult<Vec<_>>>()?)?;
            Ok(Outcome::Scored { value, cut_tokens })
        });
        Ok(outcomes
            .map(|outcome: ItemResult<_>| outcome.unwrap_or_else(Outcome::Unscored))
            .collect())
    }
}
