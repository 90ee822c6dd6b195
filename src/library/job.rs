//! The jobs, as the command line runs them.

use std::sync::Arc;

use super::unless_cancelled;
use crate::cli::{self, Call, Caller, Keywords};
use crate::error::{Error, Result};
use crate::job::Finished;
use crate::progress::Progress;

/// What a job gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// What `--json` prints.
    pub json: String,
    /// What a terminal shows.
    pub text: String,
    /// The conclusion and the main tables, for a notebook. A dry run and a shard have none.
    pub html: Option<String>,
    /// What weakens the result.
    pub warnings: Vec<String>,
    /// Whether the gate of `compare` passed, if it had one.
    pub passed: Option<bool>,
    /// Why the command would fail all the same: too much went unscored, or the folder was not saved.
    pub error: Option<Error>,
}

/// Runs the job `arena`, `rank`, `grade`, `audit`, `claims` or `compare`. It prints nothing, reads
/// no `dikast.toml` unless `config` names one, and needs no `out`.
///
/// ```
/// use dikast::{Call, Keywords};
/// use serde_json::json;
///
/// let votes = ["q1", "q2", "q3"]
///     .map(|id| json!({"query_id": id, "model_a": "new", "model_b": "old", "winner": "model_a"}));
/// let keywords = Keywords::default().rows("verdicts", votes)?.set("bootstrap", 200);
/// let report = dikast::run("rank", keywords, &Call::default())?;
/// assert!(report.json.contains(r#""verdicts": 3"#));
/// # Ok::<(), dikast::Error>(())
/// ```
pub fn run(job: &str, mut keywords: Keywords, call: &Call) -> Result<Report> {
    let finished = cli::run_job(job, &mut keywords, &Caller::program(Arc::new(call.clone())));
    let Finished { report, error, closing_note } =
        unless_cancelled(finished, call).map_err(|error| keywords.reworded(error))?;
    report.warnings().iter().for_each(|warning| call.warn(warning));
    closing_note.inspect(|note| call.note(note));
    Ok(Report {
        json: report.json()?,
        text: report.text(),
        html: report.html(),
        warnings: report.warnings().into(),
        passed: report.passed(),
        error,
    })
}
