//! Calls from several threads take turns at a model. The one whose turn it is also scores the rows
//! of the small calls that wait behind it, so no call is held back to fill a batch.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::cli::Call;
use crate::error::{Error, Result};
use crate::progress::{Progress, Unit};
use crate::score_rows::Input;

/// A larger call fills batches by itself, and would keep the small ones waiting.
const SMALL_CALL: usize = 256;
const MOST_ROWS: usize = 1024;
/// How often a call that waits looks whether it was cancelled.
const PATIENCE: Duration = Duration::from_millis(50);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives each call a `T`. As the model's [`Progress`], it speaks for the calls that are being scored.
pub(super) struct Queue<T> {
    /// `None` while the model is idle.
    waiting: Mutex<Option<VecDeque<Ticket<T>>>>,
    running: Mutex<Vec<Call>>,
}

struct Ticket<T> {
    /// Calls with the same key can be scored together.
    key: Option<String>,
    /// A `Vec` of the task's inputs.
    inputs: Arc<dyn Any + Send + Sync>,
    call: Call,
    /// Dropping it tells the call to try alone.
    signal: Sender<Signal<T>>,
}

enum Signal<T> {
    Lead(Turn<T>),
    Done(T),
}

/// The use of the model. Dropping it passes it on, even from a call that has left or panicked.
pub(super) struct Turn<T>(Arc<Queue<T>>);

impl<T> Drop for Turn<T> {
    fn drop(&mut self) {
        lock(&self.0.running).clear();
        let mut waiting = lock(&self.0.waiting);
        let Some(next) = waiting.as_mut().and_then(VecDeque::pop_front) else {
            *waiting = None;
            return;
        };
        drop(waiting);
        drop(next.signal.send(Signal::Lead(Self(Arc::clone(&self.0)))));
    }
}

impl<T> Queue<T> {
    /// It starts with the turn of the `call` that opens the model.
    pub fn new(call: &Call) -> (Arc<Self>, Turn<T>) {
        let queue = Arc::new(Self {
            waiting: Mutex::new(Some(VecDeque::new())),
            running: Mutex::new(vec![call.clone()]),
        });
        (Arc::clone(&queue), Turn(queue))
    }

    /// `None` if the batch that took the call in has failed.
    fn wait(
        self: &Arc<Self>,
        key: Option<String>,
        inputs: Arc<dyn Any + Send + Sync>,
        call: &Call,
    ) -> Result<Option<Signal<T>>> {
        let (signal, signals) = channel();
        match &mut *lock(&self.waiting) {
            Some(waiting) => waiting.push_back(Ticket { key, inputs, call: call.clone(), signal }),
            idle => {
                *idle = Some(VecDeque::new());
                return Ok(Some(Signal::Lead(Turn(Arc::clone(self)))));
            }
        }
        loop {
            match signals.recv_timeout(PATIENCE) {
                _ if call.is_cancelled() => return Err(Error::Cancelled),
                Err(RecvTimeoutError::Timeout) => {}
                signal => return Ok(signal.ok()),
            }
        }
    }

    /// Waits until `call` has the model to itself.
    pub fn alone(self: &Arc<Self>, call: &Call) -> Result<Turn<T>> {
        let Some(Signal::Lead(turn)) = self.wait(None, Arc::new(()), call)? else {
            unreachable!("no batch takes in a call that has no key")
        };
        *lock(&self.running) = vec![call.clone()];
        Ok(turn)
    }

    /// Has `inputs` scored, perhaps by another call with the same `key`. `score` gets the inputs of
    /// some calls, and gives a result for each. If a shared batch fails or one of its calls is
    /// cancelled, each tries alone, so that none gets another's error.
    pub fn run<R: Input>(
        self: &Arc<Self>,
        key: String,
        inputs: Vec<R>,
        call: &Call,
        score: impl Fn(&[&[R]]) -> Result<Vec<T>>,
    ) -> Result<T> {
        let (key, inputs) = ((inputs.len() <= SMALL_CALL).then_some(key), Arc::new(inputs));
        let _turn = match self.wait(key.clone(), Arc::clone(&inputs) as _, call)? {
            Some(Signal::Done(result)) => return Ok(result),
            Some(Signal::Lead(turn)) => turn,
            None => self.alone(call)?,
        };
        let mut others = Vec::new();
        if let Some(waiting) = lock(&self.waiting).as_mut().filter(|_| key.is_some()) {
            let mut rows = inputs.len();
            for ticket in std::mem::take(waiting) {
                match Arc::clone(&ticket.inputs).downcast::<Vec<R>>() {
                    _ if ticket.call.is_cancelled() => {}
                    Ok(more) if ticket.key == key && rows + more.len() <= MOST_ROWS => {
                        rows += more.len();
                        others.push((more, ticket));
                    }
                    _ => waiting.push_back(ticket),
                }
            }
        }
        let own_result = |others: Vec<(Arc<Vec<R>>, Ticket<T>)>| {
            let calls = others.iter().map(|(_, ticket)| &ticket.call).chain([call]);
            *lock(&self.running) = calls.cloned().collect();
            let parts = others.iter().map(|(more, _)| more).chain([&inputs]);
            let mut results = score(&Vec::from_iter(parts.map(|part| part.as_slice())))?;
            let own = results.pop().expect("a result for each call");
            for ((_, ticket), result) in others.into_iter().zip(results) {
                drop(ticket.signal.send(Signal::Done(result)));
            }
            Ok(own)
        };
        let is_shared = !others.is_empty();
        match own_result(others) {
            Err(_) if is_shared && !call.is_cancelled() => own_result(Vec::new()),
            result => result,
        }
    }

    fn tell(&self, update: impl Fn(&Call)) {
        lock(&self.running).iter().for_each(update);
    }
}

impl<T: Send> Progress for Queue<T> {
    fn note(&self, text: &str) {
        self.tell(|call| call.note(text));
    }

    fn warn(&self, text: &str) {
        self.tell(|call| call.warn(text));
    }

    fn begin(&self, label: &str, total: u64, unit: Unit) {
        self.tell(|call| call.begin(label, total, unit));
    }

    fn advance(&self, amount: u64) {
        self.tell(|call| call.advance(amount));
    }

    fn shorten(&self, amount: u64) {
        self.tell(|call| call.shorten(amount));
    }

    fn end(&self) {
        self.tell(Call::end);
    }

    fn is_cancelled(&self) -> bool {
        lock(&self.running).iter().any(Call::is_cancelled)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    /// Queues a call for each input behind a held turn. Gives their results, and the batches.
    fn queued(
        inputs: &[(&str, i32)],
        before: impl FnOnce(&[Call]),
    ) -> (Vec<Result<i32, String>>, Vec<Vec<i32>>) {
        let ((queue, turn), batches) = (Queue::new(&Call::default()), Mutex::new(Vec::new()));
        let calls = Vec::from_iter(inputs.iter().map(|_| Call::default()));
        let doubled = |parts: &[&[i32]]| {
            let batch = parts.concat();
            lock(&batches).push(batch.clone());
            match batch.iter().any(|&number| number < 0) {
                true => Err(Error::Run("negative".into())),
                false => Ok(batch.iter().map(|number| 2 * number).collect()),
            }
        };
        let results = thread::scope(|scope| {
            let (queue, doubled, mut threads) = (&queue, &doubled, Vec::new());
            for (&(key, number), call) in inputs.iter().zip(&calls) {
                threads
                    .push(scope.spawn(move || queue.run(key.into(), vec![number], call, doubled)));
                while lock(&queue.waiting).as_ref().unwrap().len() < threads.len() {
                    thread::yield_now();
                }
            }
            before(&calls);
            drop(turn);
            let ends = threads.into_iter().map(|thread| thread.join().unwrap());
            ends.map(|end| end.map_err(|error| error.to_string())).collect()
        });
        assert!(lock(&queue.waiting).is_none());
        (results, batches.into_inner().unwrap())
    }

    #[test]
    fn waiting_calls_with_one_key_share_a_batch() {
        let (results, batches) = queued(&[("a", 1), ("b", 2), ("a", 3), ("b", 4)], |_| ());
        assert_eq!(results, [Ok(2), Ok(4), Ok(6), Ok(8)]);
        assert_eq!(batches, [[3, 1], [4, 2]]);
    }

    #[test]
    fn an_error_and_a_cancellation_reach_only_their_own_calls() {
        let inputs = [("a", 1), ("a", 2), ("a", -3), ("a", 4), ("a", 5)];
        let (results, batches) =
            queued(&inputs, |calls| [0, 4].into_iter().for_each(|at| calls[at].cancel()));
        let cancelled = || Err(Error::Cancelled.to_string());
        assert_eq!(results, [cancelled(), Ok(4), Err("negative".into()), Ok(8), cancelled()]);
        assert_eq!(batches[0], [-3, 4, 2]);
    }
}
