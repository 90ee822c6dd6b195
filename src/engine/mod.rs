//! Runs requests on a model: removes duplicates, asks the cache, plans batches, runs them and
//! restores the order.

mod budget;
mod forecast;
mod pipeline;
mod placement;
mod plan;
mod replicas;
mod request;
mod scheduler;
mod session;
mod speech;
mod stage;

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rayon::prelude::*;

use self::budget::Budget;
pub(crate) use self::forecast::Cost;
use self::pipeline::{Pipeline, Step};
use self::placement::Placement;
pub(crate) use self::plan::{BatchRules, PrefixTree};
use self::replicas::{Event, Replicas, Start};
pub(crate) use self::request::{
    Generation, HashedVisionInput, Readout, Reply, ReplyResult, Request,
};
use self::session::lock;
pub(crate) use self::session::{Session, Work};
pub(crate) use self::speech::{Transcript, WhisperEngine};
use self::stage::Loader;
pub(crate) use self::stage::dot;
use crate::cache::{Key, KeyBuilder};
use crate::error::{Error, Result};
use crate::nn::ModelSpec;
use crate::ops::describe;
use crate::progress::Unit;

/// One model in a session. Its weights load when the cache first misses.
pub(crate) struct Engine {
    name: String,
    pub session: Arc<Session>,
    spec: Arc<ModelSpec>,
    /// Everything but the request that decides a reply.
    identity: KeyBuilder,
    pub rules: BatchRules,
    /// The stages of each copy of the model.
    copies: Vec<Vec<Placement>>,
    budget: Budget,
    replicas: Mutex<Option<Replicas>>,
    work: Mutex<Work>,
}

impl Engine {
    /// `content` is a hash of the weights and the config. A model that cannot fit is refused.
    pub fn new(name: &str, session: Arc<Session>, spec: ModelSpec, content: Key) -> Result<Self> {
        let copies = placement::place(&spec, &session.devices, &session.free_memory)
            .map_err(|cause| Error::Model { model: name.to_owned(), cause })?;
        let architecture = &spec.architecture;
        Ok(Self {
            name: name.to_owned(),
            identity: session.identity(content),
            rules: BatchRules {
                share_prefixes: architecture.is_decoder(),
                long_above: architecture.long_above(),
            },
            budget: Budget::new(architecture, &copies),
            copies,
            spec: Arc::new(spec),
            replicas: Mutex::new(None),
            work: Mutex::default(),
            session,
        })
    }

    pub fn spec(&self) -> &ModelSpec {
        &self.spec
    }

    /// This model's part of the session's work.
    pub fn work(&self) -> Work {
        *lock(&self.work)
    }

    fn count(&self, add: impl Fn(&mut Work)) {
        if self.session.forecast().rehearsed.is_none() {
            add(&mut lock(&self.work));
            add(&mut self.session.work());
        }
    }

    /// Frees the weights. They load again if they are needed.
    pub fn unload(&self) {
        *lock(&self.replicas) = None;
    }

    /// A reply for each request, in order. `task` names the work in the progress display.
    pub fn run(&self, task: &str, requests: Vec<Request>) -> Result<Vec<ReplyResult>> {
        let keys: Vec<Key> =
            requests.par_iter().map(|request| request.key(&self.identity)).collect();
        let mut seen = std::collections::HashSet::new();
        let (distinct_keys, distinct): (Vec<Key>, Vec<Request>) =
            keys.iter().copied().zip(requests).filter(|(key, _)| seen.insert(*key)).unzip();
        let stored = match &self.session.cache {
            Some(cache) => cache.get(&distinct_keys)?,
            None => vec![None; distinct.len()],
        };

        let (mut replies, mut missing) = (HashMap::new(), Vec::new());
        for ((key, request), stored) in distinct_keys.into_iter().zip(distinct).zip(stored) {
            if let Some(bytes) = stored {
                self.count(|work| work.cached += 1);
                replies.insert(key, Ok(Reply::from_bytes(&bytes, &request)));
            } else if let Some(fault) = self.fault(&request) {
                replies.insert(key, Err(fault.to_owned()));
            } else {
                missing.push((key, request));
            }
        }
        if !missing.is_empty() {
            missing.par_sort_by(|a, b| {
                self.rules.order(&a.1, &b.1).then_with(|| a.0.as_bytes().cmp(b.0.as_bytes()))
            });
            let (missing_keys, requests): (Vec<_>, Vec<_>) = missing.into_iter().unzip();
            self.compute(task, &missing_keys, requests.into(), &mut replies)?;
        }
        let not_run = || Err("not computed in a dry run".to_owned());
        Ok(keys.iter().map(|key| replies.get(key).cloned().unwrap_or_else(not_run)).collect())
    }

    /// Why the network cannot take a request, if it cannot.
    pub fn fault(&self, request: &Request) -> Option<&'static str> {
        let architecture = &self.spec.architecture;
        let labels =
            if let Readout::Logits(labels) = &request.readout { labels.as_slice() } else { &[] };
        let is_unknown = |&token: &u32| token as usize >= architecture.vocabulary;
        if request.tokens.is_empty() {
            Some("the text has no tokens")
        } else if request.tokens.len() > architecture.context {
            Some("the text is longer than the model's context")
        } else if request.tokens.iter().chain(labels).any(is_unknown) {
            Some("the tokenizer gave a token that the model's weights lack")
        } else {
            None
        }
    }

    /// Runs sorted requests that the cache lacks, storing each batch as it ends.
    fn compute(
        &self,
        task: &str,
        keys: &[Key],
        requests: Arc<[Request]>,
        replies: &mut HashMap<Key, ReplyResult>,
    ) -> Result<()> {
        let session = &self.session;
        let lanes = self.copies.iter().map(Vec::len).sum();
        let groups = self.rules.groups(&requests, self.budget, lanes);
        let prefill: usize = groups.iter().map(|group| group.tokens).sum();
        let total = (prefill + requests.iter().map(Request::max_new_tokens).sum::<usize>()) as u64;
        let products = self.products_per_token() * total as f64;
        let is_bound = total > prefill as u64;
        if let Some(cost) = &mut session.forecast().rehearsed {
            *cost =
                Cost { products: cost.products + products, is_bound: cost.is_bound || is_bound };
            return Ok(());
        } else if session.dry_run {
            self.count(|work| work.remaining += requests.len() as u64);
            self.count(|work| work.remaining_tokens += total);
            return Ok(());
        }
        self.foretell(task, Cost { products, is_bound })?;

        let handle = |event| {
            match event {
                Event::Step(Step::Prefill(tokens) | Step::Decode(tokens)) => {
                    self.count(|work| work.tokens += tokens as u64);
                    session.show(|progress| progress.advance(tokens as u64));
                }
                Event::OutOfMemory => session.warn(format!(
                    "{} ran out of memory, and went on with smaller batches",
                    self.name
                )),
                Event::Replied(batch) => {
                    if let Some(cache) = &session.cache {
                        cache.put(batch.iter().filter_map(|(at, reply)| {
                            Some((keys[*at], reply.as_ref().ok()?.to_bytes()))
                        }))?;
                    }
                    let unused = batch.iter().map(|(at, reply)| {
                        let written = reply.as_ref().map_or(0, |reply| reply.tokens().len());
                        requests[*at].max_new_tokens().saturating_sub(written) as u64
                    });
                    session.show(|progress| progress.shorten(unused.sum()));
                    self.count(|work| work.computed += batch.len() as u64);
                    replies.extend(batch.into_iter().map(|(at, reply)| (keys[at], reply)));
                }
            }
            session.cancellation.check()
        };
        self.with_replicas(|replicas| {
            let part = match *session.part() {
                (number, count @ 2..) => format!(", part {number} of {count}"),
                _ => String::new(),
            };
            session.show(|progress| {
                progress.begin(&format!("{task} with {}{part}", self.name), total, Unit::Tokens)
            });
            let (start, groups) = (Instant::now(), groups.into_iter().map(|group| group.requests));
            let outcome = replicas.run(Arc::clone(&requests), groups, handle);
            *session.model_time() += start.elapsed();
            session.show(|progress| progress.end());
            outcome
        })
    }

    fn products_per_token(&self) -> f64 {
        self.spec.architecture.products_per_token(self.spec.depth) as f64
    }

    /// Tells of the whole run, if it was rehearsed and is long. Otherwise it tells of this model's first
    /// long task, of which `cost` is the present part.
    fn foretell(&self, task: &str, cost: Cost) -> Result<()> {
        let (session, device) = (&self.session, self.session.devices[0]);
        let mut forecast = session.forecast();
        if session.progress.is_none()
            || forecast.told_of_run
            || forecast.told_of.contains(&self.name)
        {
            return Ok(());
        }
        // The last of a stage's parts is half full, on average.
        let (part, parts) = *session.part();
        let further_parts = (parts.saturating_sub(part) as f64 - 0.5).max(0.0);
        let cost = cost.times((1.0 + forecast.further_chunks) * (1.0 + further_parts));
        let run = std::mem::take(&mut forecast.run);
        let is_run = run.products > 0.0;
        let cost = if is_run { run } else { cost };
        if !cost.could_be_long(session.on_gpu()) {
            return Ok(());
        }
        let tuned =
            (!session.on_gpu() && !device.plain).then(|| forecast::on_cpu(cost, device.arithmetic));
        let (seconds, mut flags) = match tuned.flatten() {
            Some(timed) => timed,
            None => {
                (cost.products / self.products_per_token() / self.tokens_per_second()?, Vec::new())
            }
        };
        flags.extend(forecast.shortcuts.iter().map(|&flag| flag.to_owned()));
        let task = task.split(" (").next().unwrap_or(task);
        let work = if is_run { "This run".into() } else { format!("{task} with {}", self.name) };
        if let Some(words) = forecast::words(&work, cost, seconds, &flags) {
            session.show(|progress| progress.note(&words));
            forecast.told_of_run = is_run;
            forecast.told_of.insert(self.name.clone());
        }
        Ok(())
    }

    /// Times one batch of arbitrary tokens, outside the cache and the count of work.
    pub fn tokens_per_second(&self) -> Result<f64> {
        let architecture = &self.spec.architecture;
        let len = architecture.context.min(256);
        // A pipeline takes several rounds to fill.
        let batches = |copy: &Vec<_>| if copy.len() > 1 { 4 * copy.len() } else { 1 };
        let share = if self.session.on_gpu() { 16 } else { 2 };
        let count = share * self.copies.iter().map(batches).sum::<usize>();
        let prompt = |first: usize| {
            (first..first + len).map(|token| (token % architecture.vocabulary) as u32).collect()
        };
        let requests: Arc<[Request]> = (0..count)
            .map(|first| Request::new(prompt(first), Readout::States(vec![len - 1])))
            .collect();
        self.with_replicas(|replicas| {
            let mut seconds = 0.0;
            // The first pass pays for allocation and for compiling kernels.
            for _ in 0..2 {
                let start = Instant::now();
                let groups = (0..count).step_by(share).map(|first| first..first + share);
                replicas.run(Arc::clone(&requests), groups, |_| Ok(()))?;
                seconds = start.elapsed().as_secs_f64();
            }
            Ok((count * len) as f64 / seconds)
        })
    }

    fn with_replicas<T>(&self, work: impl FnOnce(&Replicas) -> Result<T>) -> Result<T> {
        let mut slot = lock(&self.replicas);
        let replicas = match slot.take() {
            Some(replicas) => replicas,
            None => {
                if let Some(summary) = placement::summary(&self.copies, &self.session.devices) {
                    self.session.show(|progress| {
                        progress.note(&format!("{} runs with {summary}", self.name))
                    });
                }
                Replicas::start(self.starts(), self.rules, self.budget)?
            }
        };
        work(slot.insert(replicas))
    }

    fn starts(&self) -> Vec<Vec<Start>> {
        let lanes = |stages: &Vec<Placement>| {
            let pipeline = Pipeline::new(stages.len(), self.spec.depth, self.rules);
            let start = |(index, Placement { device, layers, .. })| -> Start {
                let (name, spec, pipeline) =
                    (self.name.clone(), Arc::clone(&self.spec), Arc::clone(&pipeline));
                Box::new(move || {
                    let stage = device.open()?.run(Loader(&spec, layers)).map_err(|cause| {
                        Error::Run(format!(
                            "model {name} could not be loaded: {}",
                            describe(&cause)
                        ))
                    })?;
                    Ok(Box::new(pipeline.lane(index, stage)))
                })
            };
            stages.iter().cloned().enumerate().map(start).collect()
        };
        self.copies.iter().map(lanes).collect()
    }
}
