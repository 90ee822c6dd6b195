//! How long work tells of its progress, without printing anything itself.

use std::sync::Arc;

/// Receives the progress of long work.
pub(crate) trait Progress: Send + Sync {
    /// Says what is going on.
    fn note(&self, text: &str);
    /// Gives a warning early, so that the user can stop before the long work.
    fn warn(&self, text: &str);
    /// A step starts, as a part of any that has not ended. A `total` of 0 is one not known.
    fn begin(&self, label: &str, total: u64, unit: Unit);
    /// This and the next two concern the step that began last.
    fn advance(&self, amount: u64);
    /// Less work remains than was expected, as when generation stops before its limit.
    fn shorten(&self, amount: u64);
    fn end(&self);
    /// Whether the caller has given up on the work, in a process that lives on.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// What a step counts. The display prints its name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Tokens,
    Bytes,
    Parts,
    Rows,
    Resamples,
}

/// Work that is shown until this is dropped. Any thread may advance it, while no part of it runs.
#[derive(Default)]
pub(crate) struct Step(Option<Arc<dyn Progress>>);

impl Step {
    pub fn begin(
        progress: Option<&Arc<dyn Progress>>,
        label: &str,
        total: usize,
        unit: Unit,
    ) -> Self {
        progress.inspect(|progress| progress.begin(label, total as u64, unit));
        Self(progress.cloned())
    }

    pub fn advance(&self, amount: usize) {
        self.0.iter().for_each(|progress| progress.advance(amount as u64));
    }

    /// If so, the rest of the step may be skipped: its result is never saved or returned.
    pub fn is_cancelled(&self) -> bool {
        self.0.as_ref().is_some_and(|progress| progress.is_cancelled())
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.0.iter().for_each(|progress| progress.end());
    }
}

/// An estimated time, in a unit that suits it.
pub(crate) fn duration(seconds: f64) -> String {
    match seconds {
        s if s < 100.0 => format!("{s:.0} s"),
        s if s < 6000.0 => format!("{:.0} min", s / 60.0),
        s => format!("{:.1} h", s / 3600.0),
    }
}
