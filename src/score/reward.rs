//! Rewards: from a scoring head, or implicit in a language model's probabilities.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::fit::fit_conversations;
use super::identical::{WithReadings, without_readings};
use super::model::{ItemResult, Job, Model};
use super::widened;
use crate::engine::{Readout, Reply, Request};
use crate::error::{Error, Result};
use crate::load::{Chat, Tokenizer, Turn};
use crate::outcome::Outcome;
use crate::record::{Conversation, Exchange, Message, transcript};
use crate::text::reasoning::after_reasoning;

/// How a response's log-probabilities make an implicit reward when there is no reference model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Implicit {
    /// Their mean
    #[default]
    Mean,
    /// Their sum
    Sum,
    /// Minus their Euclidean norm
    Norm,
}

/// Truncation of the finished prompt, special tokens included, as the benchmarks' own tools do it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Clip {
    KeepFirst(usize),
    KeepLast(usize),
}

impl Clip {
    /// Whatever the clip, those tools give an implicit reward this many tokens.
    const IMPLICIT_TOKENS: usize = 2048;
    /// Of a longer exchange, they keep this share for the end of the prompt.
    const PROMPT_SHARE: usize = 16;

    fn tokens(self) -> usize {
        let (Self::KeepFirst(tokens) | Self::KeepLast(tokens)) = self;
        tokens
    }

    /// The part of `len` tokens that is kept, within a model's `context`.
    fn range(self, len: usize, context: usize) -> Range<usize> {
        let kept = self.tokens().min(context).min(len);
        match self {
            Self::KeepFirst(_) => 0..kept,
            Self::KeepLast(_) => len - kept..len,
        }
    }

    /// The same for an implicit reward, whose response starts at `first`.
    fn implicit_range(first: usize, len: usize, context: usize) -> Range<usize> {
        let limit = Self::IMPLICIT_TOKENS.min(context);
        let prompt = (limit / Self::PROMPT_SHARE).max(1);
        match len <= limit {
            true => 0..len,
            false => first.saturating_sub(prompt)..len.min(first + limit - prompt),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct RewardOptions {
    /// The output to read, where a classifier has several.
    pub label: Option<String>,
    pub implicit: Option<Implicit>,
    /// Replaces our own way of cutting.
    pub clip: Option<Clip>,
}

/// An exchange with its texts quoted, and cut to fit.
struct Fitted<'a> {
    conversation: Conversation,
    /// The passages, and then the question.
    prompt: String,
    response: &'a str,
}

impl Fitted<'_> {
    /// Turns that the template has no place for travel in the user's turn.
    fn render(&self, chat: &Chat, turn: Turn<'_>) -> ItemResult<String> {
        let turns = self.conversation.around(&self.prompt);
        if self.conversation.is_empty() || chat.shows(&turns) {
            return chat.render_turns(&turns, turn);
        }
        chat.render(&transcript(&turns), turn)
    }
}

/// The tokens of the chat that `render` ends with `response`, and the first that belongs to that.
pub(super) fn answered(
    model: &Model,
    response: &str,
    render: impl Fn(Turn<'_>) -> ItemResult<String>,
) -> ItemResult<(Vec<u32>, usize)> {
    if response.trim().is_empty() {
        return Err("the response is empty".into());
    }
    let opening = model.tokenizer().encode(&render(Turn::Open { thinking: false })?)?;
    let tokens = model.tokenizer().encode(&render(Turn::Answered(response))?)?;
    // A token in which the two merge belongs to the response.
    let first = opening.iter().zip(&tokens).take_while(|(a, b)| a == b).count();
    if first == 0 || first == tokens.len() {
        return Err("the chat template does not write the response after the prompt".into());
    }
    Ok((tokens, first))
}

impl Model {
    pub fn reward(
        &self,
        inputs: &[Exchange<'_>],
        options: &RewardOptions,
    ) -> Result<Vec<Outcome<f64>>> {
        self.reward_with_readings(inputs, options).map(without_readings)
    }

    pub fn reward_with_readings(
        &self,
        inputs: &[Exchange<'_>],
        options: &RewardOptions,
    ) -> Result<WithReadings<f64>> {
        if options.implicit.is_some() && (!self.is_language_model() || self.reference.is_some()) {
            return Err(Error::Usage(
                "--implicit applies only to a language model with no reference model".into(),
            ));
        }
        if inputs.iter().any(|input| input.rubric.is_some()) {
            self.warn("Some rows have a `rubric`, which a reward model is not shown.");
        }
        if inputs.iter().any(|input| after_reasoning(input.answer) != Some(input.answer)) {
            self.warn(
                "Some responses hold a model's reasoning, which a reward model reads unless its \
                 chat template drops it.",
            );
        }
        if self.is_language_model() && options.label.is_none() {
            return self.implicit_reward(inputs, options);
        }
        let label = options.label.as_deref();
        // A model that lacks the output is refused for that, whatever its template.
        self.reward_of_rendered(&[], label)?;
        let chat = self.reward_chat()?;
        self.by_head(inputs, label, |input| self.reward_job(input, chat, options.clip))
    }

    /// The rewards of whole inputs that a trainer has rendered. Their special tokens are honoured,
    /// and none is added.
    pub fn reward_of_rendered(
        &self,
        texts: &[&str],
        label: Option<&str>,
    ) -> Result<Vec<Outcome<f64>>> {
        self.by_head(texts, label, |text| {
            let request = self.head_request(self.tokenizer().encode(text)?)?;
            let too_long = "the text is over the limit on tokens, and a rendered one is never cut";
            Ok(Job::single(self.whole_request(request, too_long)?, 0))
        })
        .map(without_readings)
    }

    /// The output of the model's own head or of a fitted one, for jobs that ask for the former.
    fn by_head<I: Sync>(
        &self,
        inputs: &[I],
        label: Option<&str>,
        prepare: impl Fn(&I) -> ItemResult<Job> + Sync,
    ) -> Result<WithReadings<f64>> {
        if let Some(head) = self.fitted_head.as_ref().filter(|_| label.is_none()) {
            let reward = |state: &[f32]| {
                head.bias
                    + widened(state).zip(&head.weights).map(|(x, weight)| x * weight).sum::<f64>()
            };
            return self.read_states(inputs, prepare, reward);
        }
        let index = self.score_index(label)?;
        self.score_with_readings("rewards", inputs, prepare, |reply| {
            f64::from(reply.numbers()[index])
        })
    }

    /// The one final state of each exchange that a fitted head reads.
    pub fn final_states(&self, inputs: &[Exchange<'_>]) -> Result<WithReadings<Vec<f32>>> {
        if self.fitted_head.is_some() {
            return Err(self.refuse("it is a fitted head already; name the model beneath it"));
        }
        let chat = self.reward_chat()?;
        self.read_states(inputs, |input| self.reward_job(input, chat, None), <[f32]>::to_vec)
    }

    fn read_states<I: Sync, T>(
        &self,
        inputs: &[I],
        prepare: impl Fn(&I) -> ItemResult<Job> + Sync,
        read: impl Fn(&[f32]) -> T,
    ) -> Result<WithReadings<T>> {
        let is_decoder = self.engine.spec().architecture.is_decoder();
        let prepare = |input: &I| {
            let mut job = prepare(input)?;
            let readout = &mut job.requests[0].readout;
            *readout = Readout::States(match &*readout {
                Readout::Head(positions) if is_decoder => Vec::from_iter(positions.last().copied()),
                _ => vec![0],
            });
            Ok(job)
        };
        self.score_with_readings("reading answers", inputs, prepare, |reply| read(reply.numbers()))
    }

    /// A decoder reads a conversation. An encoder has no template, and reads a text pair.
    fn reward_chat(&self) -> Result<Option<&Chat>> {
        self.engine.spec().architecture.is_decoder().then(|| self.chat_with_replies()).transpose()
    }

    /// A request for the head's outputs on an exchange.
    pub(super) fn reward_job(
        &self,
        input: &Exchange<'_>,
        chat: Option<&Chat>,
        clip: Option<Clip>,
    ) -> ItemResult<Job> {
        let context = self.info().context;
        self.exchange_job(input, clip, |exchange| {
            let Some(chat) = chat else {
                let turns = exchange.conversation.around(&exchange.prompt);
                let prompt = Vec::from_iter(turns.iter().map(|turn| &*turn.content)).join("\n\n");
                let limit = clip.map_or(usize::MAX, |clip| clip.tokens().min(context));
                return self.pair_job(&prompt, exchange.response, limit);
            };
            let tokens = self
                .tokenizer()
                .encode(&exchange.render(chat, Turn::Answered(exchange.response))?)?;
            let kept = clip.map_or(0..tokens.len(), |clip| clip.range(tokens.len(), context));
            let cut_tokens = tokens.len() - kept.len();
            Ok(Job::single(self.head_request(tokens[kept].to_vec())?, cut_tokens))
        })
    }

    /// A request for the log-probabilities of the response: with the tokens that close its turn,
    /// and without the header that opens it.
    pub(super) fn response_job(
        &self,
        input: &Exchange<'_>,
        chat: &Chat,
        clip: Option<Clip>,
    ) -> ItemResult<Job> {
        self.exchange_job(input, clip, |exchange| {
            let (tokens, first) =
                answered(self, exchange.response, |turn| exchange.render(chat, turn))?;
            let kept = match clip {
                Some(_) => Clip::implicit_range(first, tokens.len(), self.info().context),
                None => 0..tokens.len(),
            };
            let (readout, cut) = (Readout::LogProbs(first - kept.start), tokens.len() - kept.len());
            Ok(Job::single(Request::new(tokens[kept].to_vec(), readout), cut))
        })
    }

    /// The job that `build` makes of as much of `input` as fits. With a clip, `build` does the cutting.
    fn exchange_job(
        &self,
        input: &Exchange<'_>,
        clip: Option<Clip>,
        build: impl Fn(Fitted<'_>) -> ItemResult<Job>,
    ) -> ItemResult<Job> {
        let Exchange { conversation, question, answer, passages, .. } = *input;
        let limit = clip.map_or(self.info().context, |_| usize::MAX);
        let with_thoughts = |turn: &Message| match &*turn.role {
            "assistant" => Message::new(&turn.role, Tokenizer::with_thoughts(&turn.content)),
            _ => turn.clone(),
        };
        let fitted = |[conversation]: [Conversation; 1], passages: &str, texts: [&str; 2]| {
            let gap = if passages.is_empty() { "" } else { "\n\n" };
            build(Fitted {
                conversation: conversation.map(with_thoughts),
                prompt: format!("{passages}{gap}{}", texts[0]),
                response: &Tokenizer::with_thoughts(texts[1]),
            })
        };
        let texts = [question, answer];
        fit_conversations(self.tokenizer(), limit, [conversation], passages, texts, fitted)
    }

    fn implicit_reward(
        &self,
        inputs: &[Exchange<'_>],
        options: &RewardOptions,
    ) -> Result<WithReadings<f64>> {
        let (chat, implicit) = (self.chat_with_replies()?, options.implicit.unwrap_or_default());
        let prepare = |input: &Exchange<'_>| self.response_job(input, chat, options.clip);
        let total = |implicit: Implicit| {
            move |reply: &Reply| {
                let log_probs = reply.numbers();
                match implicit {
                    Implicit::Mean => widened(log_probs).sum::<f64>() / log_probs.len() as f64,
                    Implicit::Sum => widened(log_probs).sum(),
                    Implicit::Norm => -widened(log_probs).map(|x| x * x).sum::<f64>().sqrt(),
                }
            }
        };
        let Some(reference) = &self.reference else {
            return self.score_with_readings("implicit rewards", inputs, prepare, total(implicit));
        };

        // One at a time, so that only one of the two need fit in memory.
        let policy =
            self.score_with_readings("implicit rewards", inputs, prepare, total(Implicit::Sum))?;
        self.unload();
        let base = reference.score_with_readings(
            "reference probabilities",
            inputs,
            prepare,
            total(Implicit::Sum),
        )?;
        reference.unload();
        let differences = policy.into_iter().zip(base).map(|pair| match pair {
            (policy, Outcome::Scored { value: (base, _), .. }) => {
                policy.map(|(it, reading)| (it - base, reading))
            }
            (unscored @ Outcome::Unscored(_), _) | (_, unscored) => unscored,
        });
        Ok(differences.collect())
    }
}
