//! Counts what went unscored, and decides when that fails a job.

use std::collections::BTreeMap;

use super::Document;
use crate::error::Error;
use crate::outcome::Outcome;

/// The share of its items that a job may lose, unless `--max-unscored` says otherwise.
pub(crate) const MAX_UNSCORED: f64 = 0.1;

/// Of some items, those that went unscored and those that were cut to fit a model.
#[derive(Debug, Clone, Default)]
pub(crate) struct Failures {
    pub items: usize,
    pub unscored: usize,
    pub cut: usize,
    pub cut_tokens: usize,
    /// For each reason, a name for each unscored item. It is empty where no message names items.
    pub reasons: BTreeMap<String, Vec<String>>,
}

impl Failures {
    /// Where only the counts are known.
    pub fn of(unscored: usize, items: usize) -> Self {
        Self { items, unscored, ..Self::default() }
    }

    /// Counts the item called `name`.
    pub fn record<T>(&mut self, outcome: &Outcome<T>, name: &str) {
        match outcome {
            &Outcome::Scored { cut_tokens, .. } => {
                self.items += 1;
                self.cut += usize::from(cut_tokens > 0);
                self.cut_tokens += cut_tokens;
            }
            Outcome::Unscored(reason) => self.fail(reason, name),
        }
    }

    pub fn fail(&mut self, reason: &str, name: &str) {
        self.items += 1;
        self.unscored += 1;
        self.reasons.entry(reason.into()).or_default().push(name.into());
    }

    pub fn add(&mut self, other: &Self) {
        self.items += other.items;
        self.unscored += other.unscored;
        self.cut += other.cut;
        self.cut_tokens += other.cut_tokens;
        for (reason, names) in &other.reasons {
            self.reasons.entry(reason.clone()).or_default().extend_from_slice(names);
        }
    }

    pub fn share(&self) -> f64 {
        self.unscored as f64 / self.items.max(1) as f64
    }

    /// "3 of 10 rows went unscored", for the group that lost most, if it lost more than `allowed`.
    /// Each group comes with the words that follow its counts.
    pub fn excess(
        groups: impl IntoIterator<Item = (Self, String)>,
        allowed: f64,
    ) -> Option<String> {
        let (worst, what) =
            groups.into_iter().max_by(|a, b| a.0.share().total_cmp(&b.0.share()))?;
        (worst.share() > allowed).then(|| format!("{} of {} {what}", worst.unscored, worst.items))
    }
}

/// The end of a job that has results to show.
pub(crate) struct Finished<R> {
    pub report: R,
    /// Why the job failed all the same. It decides the exit code.
    pub error: Option<Error>,
    /// Where the results are, or what to do with them.
    pub closing_note: Option<String>,
}

impl<R> Finished<R> {
    pub fn ok(report: R) -> Self {
        Self { report, error: None, closing_note: None }
    }

    /// With a report that is known only by how it is shown.
    pub fn boxed(self) -> Finished<Box<dyn Document>>
    where
        R: Document + 'static,
    {
        let Self { report, error, closing_note } = self;
        Finished { report: Box::new(report), error, closing_note }
    }

    /// Failed if there is an [`excess`](Failures::excess) over the share `allowed`.
    pub fn new(report: R, excess: Option<String>, allowed: f64) -> Self {
        let error =
            |excess| Error::Run(format!("{excess}, more than --max-unscored {allowed} allows"));
        Self { error: excess.map(error), ..Self::ok(report) }
    }
}
