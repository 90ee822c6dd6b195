//! Turns training rows into the very prompts that the scorers later show the tuned model.

use candle_core::DType;
use rayon::prelude::*;

use super::model::{Item, Job, Model};
use super::{AnswerInput, RewardInput};
use crate::engine::{Readout, Request};
use crate::error::{Error, Result};
use crate::media::{Media, Sampling};
use crate::nn::{Blueprint, HeadKind};
use crate::ops::describe;
use crate::outcome::Outcome;
use crate::train::{Goal, Lesson, Manner, Parameters, Pupil, load_pupil};

impl Model {
    /// The network, once it is known that an adapter can be trained on it.
    pub fn trainable(&self) -> Result<&Blueprint> {
        let (blueprint, placements) = (self.engine.blueprint(), &self.engine.session.placements);
        let plain_head = matches!(
            blueprint.head,
            HeadKind::LanguageModel | HeadKind::Classifier | HeadKind::Absent
        );
        if !self.is_plain {
            Err(self.refuse("it has an adapter or a head already; name the model itself, and go on from an adapter with --adapter"))
        } else if !blueprint.architecture.is_decoder() || !plain_head {
            Err(self.refuse("adapters are trained on decoders, with no head or a plain one; `tune head` takes any model"))
        } else if placements.len() > 1 {
            Err(Error::Usage("training runs on one device".into()))
        } else if placements[0].dtype == DType::F16 {
            Err(Error::Usage("gradients vanish in f16; train with --dtype bf16 or f32".into()))
        } else {
            Ok(blueprint)
        }
    }

    /// Loads the weights for training. Passes that would not fit in memory recompute.
    pub fn pupil(&self, parameters: &Parameters, manner: Manner) -> Result<Box<dyn Pupil>> {
        let (blueprint, placement) = (self.trainable()?, self.engine.session.placements[0]);
        let (architecture, backend) = (&blueprint.architecture, placement.open()?);
        let failed = |cause| {
            Error::Run(format!(
                "model {} could not be loaded: {}",
                self.info().name,
                describe(&cause)
            ))
        };
        // The tuned CPU kernels hold a transposed copy for the way back.
        let copies = if self.engine.session.on_gpu() { 1 } else { 2 };
        let weights =
            copies * blueprint.bytes(&|stored| placement.weight_size(stored)).map_err(failed)?;
        let kept_a_layer = 6 * architecture.width
            + 2 * architecture.heads.joined_width()
            + 3 * architecture.inner_width;
        let kept_a_token = kept_a_layer * blueprint.depth * placement.dtype.size_in_bytes();
        let spare = backend.free_memory().unwrap_or(0).saturating_sub(weights) as usize;
        let recompute_above = manner.recompute_above.min(spare / 2 / kept_a_token);
        load_pupil(
            backend,
            blueprint,
            self.engine.rules,
            parameters,
            Manner { recompute_above, ..manner },
        )
        .map_err(failed)
    }

    fn lesson(&self, jobs: impl IntoIterator<Item = Item<Job>>, goal: Goal) -> Outcome<Lesson> {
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
            None => Outcome::Scored { value: Lesson { requests, goal }, cut_tokens },
        }
    }

    /// Lessons in writing each response.
    pub fn response_lessons(&self, inputs: &[RewardInput<'_>]) -> Result<Vec<Outcome<Lesson>>> {
        self.require_language_model("training on answers")?;
        let chat = self.chat()?;
        Ok(inputs
            .par_iter()
            .map(|input| self.lesson([self.response_job(input, chat, None)], Goal::Write))
            .collect())
    }

    /// Lessons in writing each answer, after the prompt that [`answer`](Self::answer) gives.
    pub fn answer_lessons(
        &self,
        inputs: &[(AnswerInput<'_>, &str)],
        template: Option<&str>,
    ) -> Result<Vec<Outcome<Lesson>>> {
        let answerer = self.answerer(template)?;
        Ok(inputs
            .par_iter()
            .map(|(input, answer)| self.lesson([answerer.taught(input, answer)], Goal::Write))
            .collect())
    }

    /// Lessons from two responses, and the probability that the first is better.
    pub fn preference_lessons(
        &self,
        pairs: &[([RewardInput<'_>; 2], f64)],
    ) -> Result<Vec<Outcome<Lesson>>> {
        let chat = Some(self.chat()?);
        let lesson = |(pair, first_wins): &([RewardInput<'_>; 2], f64)| {
            self.lesson(
                pair.iter().map(|input| self.reward_job(input, chat, None)),
                Goal::Prefer(*first_wins),
            )
        };
        Ok(pairs.par_iter().map(lesson).collect())
    }

    /// The readout of a verifier, and its goal on a claim that is or is not supported.
    fn verifier_goal(&self) -> Result<(Readout, impl Fn(bool) -> Goal + Sync + use<>)> {
        self.require_language_model("training a verifier")?;
        let labels = self.yes_and_no()?;
        let means_yes: Vec<bool> = labels.owners.iter().map(|owner| owner % 2 == 0).collect();
        Ok((Readout::Logits(labels.tokens), move |yes_is_right| Goal::Answer {
            means_yes: means_yes.clone(),
            yes_is_right,
        }))
    }

    /// Lessons from evidence, a claim, and whether the one supports the other.
    pub fn claim_lessons(
        &self,
        claims: &[(&str, &str, bool)],
        template: Option<&str>,
    ) -> Result<Vec<Outcome<Lesson>>> {
        let ((readout, goal), prompt) = (self.verifier_goal()?, self.verifier_prompt(template)?);
        let lesson = |&(evidence, claim, supported): &(&str, &str, bool)| {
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
            self.lesson([job], goal(supported))
        };
        Ok(claims.par_iter().map(lesson).collect())
    }

    /// Lessons from claims about one picture or video.
    pub fn seen_claim_lessons(
        &self,
        media: &Media,
        sampling: Sampling,
        claims: &[(&str, bool)],
    ) -> Result<Vec<Outcome<Lesson>>> {
        let (readout, goal) = self.verifier_goal()?;
        let texts: Vec<&str> = claims.iter().map(|claim| claim.0).collect();
        let requests = self.requests_on_one_window(media, sampling, &texts, &readout)?;
        let lesson = |(request, claim): (Item<Request>, &(&str, bool))| {
            self.lesson([request.map(|request| Job::single(request, 0))], goal(claim.1))
        };
        Ok(requests.into_iter().zip(claims).map(lesson).collect())
    }
}
