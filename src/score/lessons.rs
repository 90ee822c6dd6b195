//! Turns training rows into the very prompts that the scorers later show the tuned model.

use candle_core::DType;
use rayon::prelude::*;

use super::model::{Item, Job, Model};
use super::{AnswerInput, RewardInput};
use crate::engine::{Readout, Request};
use crate::error::{Error, Result};
use crate::media::{Media, Sampling};
use crate::nn::{HeadKind, ModelSpec};
use crate::ops::describe;
use crate::outcome::Outcome;
use crate::train::{Parameters, Target, TrainOptions, Trainer, TrainingExample, load_trainer};

impl Model {
    /// The network, once it is known that an adapter can be trained on it.
    pub fn trainable(&self) -> Result<&ModelSpec> {
        let (spec, devices) = (self.engine.spec(), &self.engine.session.devices);
        let plain_head =
            matches!(spec.head, HeadKind::LanguageModel | HeadKind::Classifier | HeadKind::Absent);
        if !self.is_plain {
            Err(self.refuse("it has an adapter or a head already; name the model itself, and go on from an adapter with --adapter"))
        } else if !spec.architecture.is_decoder() || !plain_head {
            Err(self.refuse("adapters are trained on decoders, with no head or a plain one; `tune head` takes any model"))
        } else if devices.len() > 1 {
            Err(Error::Usage("training runs on one device".into()))
        } else if devices[0].dtype == DType::F16 {
            Err(Error::Usage("gradients vanish in f16; train with --dtype bf16 or f32".into()))
        } else {
            Ok(spec)
        }
    }

    /// Loads the weights for training. Passes that would not fit in memory recompute.
    pub fn trainer(
        &self,
        parameters: &Parameters,
        options: TrainOptions,
    ) -> Result<Box<dyn Trainer>> {
        let (spec, device) = (self.trainable()?, self.engine.session.devices[0]);
        let (architecture, backend) = (&spec.architecture, device.open()?);
        let failed = |cause| {
            Error::Run(format!(
                "model {} could not be loaded: {}",
                self.info().name,
                describe(&cause)
            ))
        };
        // The tuned CPU kernels hold a transposed copy for the way back.
        let copies = if self.engine.session.on_gpu() { 1 } else { 2 };
        let weights = copies * spec.bytes(&|stored| device.weight_size(stored)).map_err(failed)?;
        let kept_a_layer = 6 * architecture.width
            + 2 * architecture.heads.joined_width()
            + 3 * architecture.inner_width;
        let kept_a_token = kept_a_layer * spec.depth * device.dtype.size_in_bytes();
        let spare = backend.free_memory().unwrap_or(0).saturating_sub(weights) as usize;
        let recompute_above = options.recompute_above.min(spare / 2 / kept_a_token);
        load_trainer(
            backend,
            spec,
            self.engine.rules,
            parameters,
            TrainOptions { recompute_above, ..options },
        )
        .map_err(failed)
    }

    fn example(
        &self,
        jobs: impl IntoIterator<Item = Item<Job>>,
        target: Target,
    ) -> Outcome<TrainingExample> {
        let (mut requests, mut cut_tokens) = (Vec::new(), 0);
        for job in jobs {
            match job {
                Ok(job) => {
                    requests.extend(job.requests);
                    cut_tokens += job.cut_tokens;
                }
                Err(reason) => return Outcome::Unscored(reason),
            }
        }
        match requests.iter().find_map(|request| self.engine.fault(request)) {
            Some(fault) => Outcome::Unscored(fault.into()),
            None => Outcome::Scored { value: TrainingExample { requests, target }, cut_tokens },
        }
    }

    /// Lessons in writing each response.
    pub fn response_examples(
        &self,
        inputs: &[RewardInput<'_>],
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        self.require_language_model("training on answers")?;
        let chat = self.chat()?;
        Ok(inputs
            .par_iter()
            .map(|input| self.example([self.response_job(input, chat, None)], Target::Write))
            .collect())
    }

    /// Lessons in writing each answer, after the prompt that [`answer`](Self::answer) gives.
    pub fn answer_examples(
        &self,
        inputs: &[(AnswerInput<'_>, &str)],
        template: Option<&str>,
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        let answerer = self.answerer(template)?;
        Ok(inputs
            .par_iter()
            .map(|(input, answer)| self.example([answerer.taught(input, answer)], Target::Write))
            .collect())
    }

    /// Lessons from two responses, and the probability that the first is better.
    pub fn preference_examples(
        &self,
        pairs: &[([RewardInput<'_>; 2], f64)],
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        let chat = Some(self.chat()?);
        let example = |(pair, first_wins): &([RewardInput<'_>; 2], f64)| {
            self.example(
                pair.iter().map(|input| self.reward_job(input, chat, None)),
                Target::Prefer(*first_wins),
            )
        };
        Ok(pairs.par_iter().map(example).collect())
    }

    /// The readout of a verifier, and its goal on a claim that is or is not supported.
    fn verifier_goal(&self) -> Result<(Readout, impl Fn(bool) -> Target + Sync + use<>)> {
        self.require_language_model("training a verifier")?;
        let labels = self.yes_and_no()?;
        let means_yes: Vec<bool> = labels.owners.iter().map(|owner| owner % 2 == 0).collect();
        Ok((Readout::Logits(labels.tokens), move |yes_is_right| Target::Answer {
            means_yes: means_yes.clone(),
            yes_is_right,
        }))
    }

    /// Lessons from evidence, a claim, and whether the one supports the other.
    pub fn claim_examples(
        &self,
        claims: &[(&str, &str, bool)],
        template: Option<&str>,
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        let ((readout, target), prompt) = (self.verifier_goal()?, self.verifier_prompt(template)?);
        let example = |&(evidence, claim, supported): &(&str, &str, bool)| {
            let job = prompt(&self.tokenizer().quote(evidence.trim()), claim).and_then(|tokens| {
                // Cutting could remove the very words that the label rests on.
                match tokens.len() <= self.verifier_limit() {
                    true => Ok(Job::single(Request::new(tokens, readout.clone()), 0)),
                    false => Err(format!(
                        "the evidence does not fit in one prompt of {} tokens",
                        self.verifier_limit()
                    )),
                }
            });
            self.example([job], target(supported))
        };
        Ok(claims.par_iter().map(example).collect())
    }

    /// Lessons from claims about one picture or video.
    pub fn vision_claim_examples(
        &self,
        media: &Media,
        sampling: Sampling,
        claims: &[(&str, bool)],
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        let (readout, target) = self.verifier_goal()?;
        let texts: Vec<&str> = claims.iter().map(|claim| claim.0).collect();
        let requests = self.requests_on_one_window(media, sampling, &texts, &readout)?;
        let example = |(request, claim): (Item<Request>, &(&str, bool))| {
            self.example([request.map(|request| Job::single(request, 0))], target(claim.1))
        };
        Ok(requests.into_iter().zip(claims).map(example).collect())
    }
}
