//! The copies of a model, with a thread for each of their devices. Threads take whole groups of
//! requests from one queue, and a batch that runs out of memory is halved and tried again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread::JoinHandle;

use super::budget::Budget;
use super::pipeline::{Runner, Step};
use super::plan::BatchRules;
use super::request::{ReplyResult, Request};
use super::scheduler::Scheduler;
use super::session::lock;
use crate::error::{Error, Result};
use crate::ops::device::{is_out_of_memory, may_be_out_of_memory};
use crate::ops::{self, describe};

const TOO_LARGE: &str = "it does not fit in the device's memory, even alone";

pub(super) enum Event {
    Step(Step),
    /// Replies, each behind the index of its request.
    Replied(Vec<(usize, ReplyResult)>),
    /// A batch did not fit, and smaller ones are being tried.
    OutOfMemory,
}

/// Makes a runner, on its own thread.
pub(super) type Start = Box<dyn FnOnce() -> Result<Box<dyn Runner>> + Send>;

struct Job {
    requests: Arc<[Request]>,
    queue: Mutex<VecDeque<Range<usize>>>,
    stopped: AtomicBool,
}

type Assignment = (Arc<Job>, Sender<Result<Event>>);

/// Dropping this frees the weights.
pub(super) struct Replicas {
    inboxes: Vec<Sender<Assignment>>,
    threads: Vec<JoinHandle<()>>,
}

fn died() -> Error {
    Error::Run("a thread that runs the model stopped unexpectedly".into())
}

impl Replicas {
    /// `starts` has the lanes of each copy. Returns when all have loaded their weights.
    pub fn start(starts: Vec<Vec<Start>>, rules: BatchRules, budget: Budget) -> Result<Self> {
        let mut replicas = Self { inboxes: Vec::new(), threads: Vec::new() };
        let mut loading = Vec::new();
        let lanes = starts.into_iter().flat_map(|lanes| {
            let (budget, has_others) = (Arc::new(RwLock::new(budget)), lanes.len() > 1);
            lanes.into_iter().map(move |start| (start, Arc::clone(&budget), has_others))
        });
        for (start, budget, has_others) in lanes {
            let ((inbox, assignments), (loaded, outcome)) = (channel(), channel());
            replicas.inboxes.push(inbox);
            loading.push(outcome);
            replicas.threads.push(std::thread::spawn(move || match start() {
                Ok(runner) if loaded.send(Ok(())).is_ok() => {
                    Worker { runner, rules, budget, has_others }.serve(&assignments)
                }
                other => drop(loaded.send(other.map(drop))),
            }));
        }
        loading.iter().try_for_each(|outcome| outcome.recv().map_err(|_| died())?)?;
        Ok(replicas)
    }

    /// Runs the groups, and calls `handle` on this thread as things happen. After a failure no
    /// more passes start, but those under way are still handed over.
    pub fn run(
        &self,
        requests: Arc<[Request]>,
        groups: impl Iterator<Item = Range<usize>>,
        mut handle: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let mut pending = requests.len();
        let queue = Mutex::new(groups.collect());
        let job = Arc::new(Job { requests, queue, stopped: AtomicBool::new(false) });
        let (sender, events) = channel();
        self.inboxes
            .iter()
            .try_for_each(|inbox| inbox.send((Arc::clone(&job), sender.clone())))
            .map_err(|_| died())?;
        drop(sender);

        let mut outcome = Ok(());
        for event in events {
            if let Ok(Event::Replied(replies)) = &event {
                pending -= replies.len();
            }
            if let Err(failure) = event.and_then(&mut handle) {
                job.stopped.store(true, Ordering::Relaxed);
                outcome = outcome.and(Err(failure));
            }
        }
        outcome.and_then(|()| if pending == 0 { Ok(()) } else { Err(died()) })
    }
}

impl Drop for Replicas {
    fn drop(&mut self) {
        self.inboxes.clear();
        // Waiting means that the memory is free before the next model loads. A panic has
        // already been reported as `died`.
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

struct Worker {
    runner: Box<dyn Runner>,
    rules: BatchRules,
    /// Shrinks for good when memory runs out. A copy's lanes share it, and each reads it for as
    /// long as its group runs, so to write it is to wait until the pipeline has drained.
    budget: Arc<RwLock<Budget>>,
    /// Whether other lanes use the same devices.
    has_others: bool,
}

impl Worker {
    fn serve(mut self, assignments: &Receiver<Assignment>) {
        for (job, events) in assignments {
            let send = |event| drop(events.send(event));
            let next = || lock(&job.queue).pop_front();
            while let Some(group) = next().filter(|_| !job.stopped.load(Ordering::Relaxed)) {
                let outcome = match job.requests[group.start].generation() {
                    Some(_) => self.generate(&job, group, &|event| send(Ok(event))),
                    None => self.run_group(&job.requests, group, &|event| send(Ok(event))),
                };
                if let Err(cause) = outcome {
                    job.stopped.store(true, Ordering::Relaxed);
                    send(Err(Error::Run(format!("the model failed: {}", describe(&cause)))));
                }
            }
        }
    }

    /// Hands over each reply as it ends.
    fn generate(
        &mut self,
        job: &Job,
        group: Range<usize>,
        send: &dyn Fn(Event),
    ) -> ops::Result<()> {
        let running = self.budget.read().unwrap_or_else(PoisonError::into_inner);
        let mut scheduler = Scheduler::new(&job.requests[group.clone()], self.rules, *running);
        let (mut running, mut _alone, mut outcome) = (Some(running), None, Ok(()));
        let reply = |replies: Vec<(usize, ReplyResult)>| {
            let replies = replies.into_iter().map(|(at, reply)| (group.start + at, reply));
            send(Event::Replied(replies.collect()));
        };
        while outcome.is_ok()
            && !job.stopped.load(Ordering::Relaxed)
            && let Some(pass) = scheduler.plan()
        {
            match self.runner.choose(&pass, &mut |step| send(Event::Step(step))) {
                Ok(tokens) => {
                    let (generated, replies) = scheduler.advance(&tokens);
                    send(Event::Step(Step::Decode(generated)));
                    if !replies.is_empty() {
                        reply(replies);
                    }
                }
                Err(cause) if may_be_out_of_memory(&cause) => {
                    self.runner.forget();
                    self.runner.settle();
                    let shrunk = scheduler.shrink(&pass);
                    scheduler.restart();
                    if shrunk {
                        send(Event::OutOfMemory);
                    } else if self.has_others && running.take().is_some() {
                        _alone = Some(self.budget.write());
                    } else if !is_out_of_memory(&cause) {
                        outcome = Err(cause);
                    } else {
                        let lost = scheduler.abandon_next().map(|at| (at, Err(TOO_LARGE.into())));
                        reply(Vec::from_iter(lost));
                    }
                }
                Err(cause) => outcome = Err(cause),
            }
        }
        self.runner.forget();
        outcome
    }

    fn run_group(
        &mut self,
        all: &[Request],
        mut left: Range<usize>,
        send: &dyn Fn(Event),
    ) -> ops::Result<()> {
        while !left.is_empty() {
            let running = self.budget.read().unwrap_or_else(PoisonError::into_inner);
            let group = self.rules.groups(&all[left.clone()], *running, 1).swap_remove(0);
            let requests = &all[left.start..][..group.requests.len()];
            let mut run = || {
                let outcome = self.runner.run(requests, &mut |step| send(Event::Step(step)));
                outcome.inspect_err(|_| self.runner.settle())
            };
            let mut outcome = run();
            drop(running);
            if outcome.as_ref().is_err_and(may_be_out_of_memory) {
                let mut drained = self.budget.write().unwrap_or_else(PoisonError::into_inner);
                if requests.len() > 1 {
                    *drained = drained.halved(group.tokens, requests.len());
                    send(Event::OutOfMemory);
                    continue;
                } else if self.has_others {
                    outcome = run();
                }
            }
            let replies = match outcome {
                Err(cause) if is_out_of_memory(&cause) => vec![Err(TOO_LARGE.into())],
                outcome => outcome?,
            };
            send(Event::Replied(left.clone().zip(replies).collect()));
            left.start += requests.len();
        }
        Ok(())
    }
}
