//! A thread for each device, each with its own copy of the model. They take whole groups of
//! requests from one queue, and a group that runs out of memory is halved and tried again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::plan::{BatchRules, Budget};
use super::request::{ReplyResult, Request};
use super::runner::{Runner, Step};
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

/// Makes a replica's runner, on the replica's own thread.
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
    /// Returns when every replica has loaded its weights.
    pub fn start(starts: Vec<Start>, rules: BatchRules, budget: Budget) -> Result<Self> {
        let mut replicas = Self { inboxes: Vec::new(), threads: Vec::new() };
        let mut loading = Vec::new();
        for start in starts {
            let ((inbox, assignments), (loaded, outcome)) = (channel(), channel());
            replicas.inboxes.push(inbox);
            loading.push(outcome);
            replicas.threads.push(std::thread::spawn(move || match start() {
                Ok(runner) if loaded.send(Ok(())).is_ok() => {
                    Replica { runner, rules, budget }.serve(&assignments)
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

struct Replica {
    runner: Box<dyn Runner>,
    rules: BatchRules,
    /// Shrinks for good when memory runs out.
    budget: Budget,
}

impl Replica {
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
            let group = self.rules.groups(&all[left.clone()], self.budget).swap_remove(0);
            let requests = &all[left.start..][..group.requests.len()];
            let replies = match self.runner.run(requests, &mut |step| send(Event::Step(step))) {
                Ok(replies) => replies,
                Err(cause) if !is_out_of_memory(&cause) => {
                    return Err(Error::Run(format!("the model failed: {}", describe(&cause))));
                }
                Err(_) if requests.len() == 1 => {
                    vec![Err("it does not fit in the device's memory, even alone".to_owned())]
                }
                Err(_) => {
                    self.budget = self.budget.halved(group.tokens, requests.len());
                    send(Event::OutOfMemory);
                    continue;
                }
            };
            send(Event::Replied { first: left.start, replies });
            left.start += requests.len();
        }
        Ok(())
    }
}
