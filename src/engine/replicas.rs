//! The copies of a model, with a thread for each of their devices. Threads take whole groups of
//! requests from one queue, and a group that runs out of memory is halved and tried again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread::JoinHandle;

use super::pipeline::{Runner, Step};
use super::plan::{BatchRules, Budget};
use super::request::{ReplyResult, Request};
use super::session::lock;
use crate::error::{Error, Result};
use crate::ops::describe;
use crate::ops::device::is_out_of_memory;

pub(super) enum Event {
    Step(Step),
    /// The replies to the requests from `first` on.
    Replied {
        first: usize,
        replies: Vec<ReplyResult>,
    },
    /// A batch did not fit, and smaller ones are being tried.
    OutOfMemory,
}

/// Makes a runner, on its own thread.
pub(super) type Start = Box<dyn FnOnce() -> Result<Box<dyn Runner>> + Send>;

struct Job {
    requests: Arc<[Request]>,
    queue: Mutex<VecDeque<Range<usize>>>,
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
    /// more groups start, but those under way are still handed over.
    pub fn run(
        &self,
        requests: Arc<[Request]>,
        groups: impl Iterator<Item = Range<usize>>,
        mut handle: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let mut pending = requests.len();
        let job = Arc::new(Job { requests, queue: Mutex::new(groups.collect()) });
        let (sender, events) = channel();
        self.inboxes
            .iter()
            .try_for_each(|inbox| inbox.send((Arc::clone(&job), sender.clone())))
            .map_err(|_| died())?;
        drop(sender);

        let mut outcome = Ok(());
        for event in events {
            if let Ok(Event::Replied { replies, .. }) = &event {
                pending -= replies.len();
            }
            if let Err(failure) = event.and_then(&mut handle) {
                lock(&job.queue).clear();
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
    /// long as its batch runs, so to write it is to wait until the pipeline has drained.
    budget: Arc<RwLock<Budget>>,
    /// Whether other lanes use the same devices.
    has_others: bool,
}

impl Worker {
    fn serve(mut self, assignments: &Receiver<Assignment>) {
        for (job, events) in assignments {
            let send = |event| drop(events.send(event));
            let next = || lock(&job.queue).pop_front();
            while let Some(group) = next() {
                if let Err(failure) = self.run_group(&job.requests, group, &|event| send(Ok(event)))
                {
                    lock(&job.queue).clear();
                    send(Err(failure));
                }
            }
        }
    }

    fn run_group(
        &mut self,
        all: &[Request],
        mut left: Range<usize>,
        send: &dyn Fn(Event),
    ) -> Result<()> {
        while !left.is_empty() {
            let running = self.budget.read().unwrap_or_else(PoisonError::into_inner);
            let group = self.rules.groups(&all[left.clone()], *running).swap_remove(0);
            let requests = &all[left.start..][..group.requests.len()];
            let mut run = || self.runner.run(requests, &mut |step| send(Event::Step(step)));
            let mut outcome = run();
            drop(running);
            if outcome.as_ref().is_err_and(is_out_of_memory) {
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
                Ok(replies) => replies,
                Err(cause) if !is_out_of_memory(&cause) => {
                    return Err(Error::Run(format!("the model failed: {}", describe(&cause))));
                }
                Err(_) => {
                    vec![Err("it does not fit in the device's memory, even alone".to_owned())]
                }
            };
            send(Event::Replied { first: left.start, replies });
            left.start += requests.len();
        }
        Ok(())
    }
}
