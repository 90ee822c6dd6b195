//! Turns training rows into the same prompts that the scorers later show the tuned model.

use candle_core::DType;
use rayon::prelude::*;

use super::AnswerInput;
use super::identical::made_identical;
use super::labels::Labels;
use super::model::{ItemResult, Job, Model};
use crate::error::{Error, Result};
use crate::media::{Media, Sampling};
use crate::nn::{HeadKind, ModelSpec};
use crate::ops::cpu::Arithmetic;
use crate::ops::describe;
use crate::outcome::{MADE_IDENTICAL, Outcome};
use crate::record::Exchange;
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
        } else if let Some(part) = spec.architecture.untrainable() {
            Err(self.refuse(format!(
                "adapters cannot be trained through {part}; `tune head` takes any model"
            )))
        } else if devices.len() > 1 {
            Err(Error::Usage("training runs on one device, which must hold the whole model".into()))
        } else if devices[0].dtype == DType::F16 {
            Err(Error::Usage("gradients vanish in f16; train with --dtype bf16 or f32".into()))
        } else if devices[0].arithmetic != Arithmetic::F32 {
            Err(Error::Usage("the CPU trains adapters in f32; leave out --dtype".into()))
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
        let name = &self.info().name;
        let failed =
            |cause| Error::Run(format!("model {name} could not be loaded: {}", describe(&cause)));
        // The tuned CPU kernels hold a transposed copy for the backward pass.
        let copies = if self.engine.session.on_gpu() { 1 } else { 2 };
        let weights = copies * spec.footprint(device, 0..spec.depth).map_err(failed)?.total();
        let [projected, inner] = architecture.widths();
        let saved_per_layer = 6 * architecture.hidden_size + 2 * projected + 3 * inner;
        let saved_per_token = saved_per_layer * spec.depth * device.dtype.size_in_bytes();
        let spare = backend.free_memory().unwrap_or(0).saturating_sub(weights) as usize;
        let recompute_above = options.recompute_above.min(spare / 2 / saved_per_token);
        let options = TrainOptions { recompute_above, ..options };
        load_trainer(backend, spec, self.engine.rules, parameters, options).map_err(failed)
    }

    /// An example of the `jobs` of each input.
    fn examples<I: Sync, const N: usize>(
        &self,
        inputs: &[I],
        jobs: impl Fn(&I) -> ItemResult<([Job; N], Target)> + Sync,
    ) -> Vec<Outcome<TrainingExample>> {
        let example = |input| {
            let (jobs, target) = jobs(input)?;
            let cut_tokens = jobs.iter().map(|job| job.cut_tokens).sum();
            let requests: Vec<_> = jobs.into_iter().flat_map(|job| job.requests).collect();
            match requests.iter().find_map(|request| self.engine.fault(request)) {
                Some(fault) => ItemResult::Err(fault.into()),
                None => {
                    Ok(Outcome::Scored { value: TrainingExample { requests, target }, cut_tokens })
                }
            }
        };
        inputs.par_iter().map(|input| example(input).unwrap_or_else(Outcome::Unscored)).collect()
    }

    /// Examples that teach writing each response.
    pub fn response_examples(
        &self,
        inputs: &[Exchange<'_>],
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        self.require_language_model("training on answers")?;
        let chat = self.chat_with_replies()?;
        Ok(self
            .examples(inputs, |input| Ok(([self.response_job(input, chat, None)?], Target::Write))))
    }

    /// Examples that teach writing each answer, after the prompt that [`answer`](Self::answer)
    /// gives.
    pub fn answer_examples(
        &self,
        inputs: &[(AnswerInput<'_>, &str)],
        template: Option<&str>,
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        let answerer = self.answerer(template)?;
        Ok(self.examples(inputs, |(input, answer)| {
            Ok(([answerer.training_job(input, answer)?], Target::Write))
        }))
    }

    /// Examples from two responses, and the probability that the first is better.
    pub fn preference_examples(
        &self,
        pairs: &[([Exchange<'_>; 2], f64)],
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        let chat = Some(self.chat_with_replies()?);
        let job = |input: &Exchange<'_>| self.reward_job(input, chat, None);
        Ok(self.examples(pairs, |([a, b], first_wins)| {
            let (first, second) = (job(a)?, job(b)?);
            let tokens = [&first, &second].map(|job| &job.requests[0].tokens);
            if made_identical(first.cut_tokens + second.cut_tokens, [a.answer, b.answer], tokens) {
                return Err(MADE_IDENTICAL.into());
            }
            Ok(([first, second], Target::Prefer(*first_wins)))
        }))
    }

    /// The labels of a verifier, and its target for a claim that is or is not supported.
    fn verifier_target(&self) -> Result<(Labels<'_>, impl Fn(bool) -> Target + Sync + use<>)> {
        self.require_language_model("training a verifier")?;
        let labels = self.yes_and_no("verifying")?;
        let means_yes: Vec<bool> = labels.label_of.iter().map(|&label| label == 0).collect();
        Ok((labels, move |yes_is_right| Target::Answer {
            means_yes: means_yes.clone(),
            yes_is_right,
        }))
    }

    /// Examples from evidence, a claim, and whether the one supports the other.
    pub fn claim_examples(
        &self,
        claims: &[(&str, &str, bool)],
        template: Option<&str>,
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        let (labels, target) = self.verifier_target()?;
        let prompt = self.verifier_prompt(template, &labels)?;
        let limit = self.verifier_limit();
        Ok(self.examples(claims, |&(evidence, claim, supported)| {
            let request = prompt(&self.tokenizer().quote(evidence.trim()), claim)?;
            // Cutting could remove the very words that the label rests on.
            if request.tokens.len() > limit {
                return Err(format!("the evidence does not fit in one prompt of {limit} tokens"));
            }
            Ok(([Job::single(request, 0)], target(supported)))
        }))
    }

    /// Examples from claims about one picture or video.
    pub fn vision_claim_examples(
        &self,
        media: &Media,
        sampling: Sampling,
        claims: &[(&str, bool)],
    ) -> Result<Vec<Outcome<TrainingExample>>> {
        let (labels, target) = self.verifier_target()?;
        let texts: Vec<&str> = claims.iter().map(|claim| claim.0).collect();
        let requests = self.requests_on_one_window(media, sampling, &texts, &labels.ask)?;
        let labelled: Vec<_> = requests.into_iter().zip(claims).collect();
        Ok(self.examples(&labelled, |(request, claim)| {
            Ok(([Job::single(request.clone()?, 0)], target(claim.1)))
        }))
    }
}
