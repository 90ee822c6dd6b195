//! What a program hears of its call, where a terminal would show it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::progress::State;
use crate::progress::{Progress, Unit};

/// Follows one call of a job or a model from another thread, and can stop it. Clones share it.
#[derive(Clone, Default)]
pub struct Call(Arc<Shared>);

#[derive(Default)]
struct Shared {
    is_cancelled: AtomicBool,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    steps: State,
    notes: Vec<String>,
    warnings: Vec<String>,
    /// A report repeats the warnings that its job gave early, so those that were taken are kept.
    warnings_taken: usize,
}

impl Call {
    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.0.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The call then ends with [`Error::Cancelled`](crate::Error::Cancelled), once the batch or
    /// the save that is under way has.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// What it has been doing for some seconds and, where that is known, the share that is done.
    pub fn progress(&self) -> Option<(String, Option<f64>)> {
        self.heard().steps.status(Instant::now())
    }

    /// What it has said since the last time, such as how long the run will take.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.heard().notes)
    }

    /// What it has found to weaken the result since the last time.
    pub fn take_warnings(&self) -> Vec<String> {
        let Heard { warnings, warnings_taken, .. } = &mut *self.heard();
        warnings[std::mem::replace(warnings_taken, warnings.len())..].to_vec()
    }
}

impl Progress for Call {
    fn note(&self, text: &str) {
        self.heard().notes.push(text.into());
    }

    fn warn(&self, text: &str) {
        let warnings = &mut self.heard().warnings;
        if !warnings.iter().any(|given| given == text) {
            warnings.push(text.into());
        }
    }

    fn begin(&self, label: &str, total: u64, unit: Unit) {
        self.heard().steps.begin(label, total, unit);
    }

    fn advance(&self, amount: u64) {
        self.heard().steps.advance(amount);
    }

    fn shorten(&self, amount: u64) {
        self.heard().steps.shorten(amount);
    }

    fn end(&self) {
        let Heard { steps, notes, .. } = &mut *self.heard();
        notes.extend(steps.end(Instant::now()));
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::Relaxed)
    }
}
