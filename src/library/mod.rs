//! What a program can call: the jobs, a model that stays loaded, and Bradley-Terry.

mod job;
mod model;
mod queue;
mod rank;
mod rows;

pub use self::job::{Report, run};
pub use self::model::{Model, Options};
pub use self::rank::{Ranking, Standing, Verdict, rank};

use crate::cli::Call;
use crate::error::{Error, Result};
use crate::progress::Progress;

/// Work that was cancelled may have skipped a part, or failed for that reason alone.
fn unless_cancelled<T>(result: Result<T>, call: &Call) -> Result<T> {
    if call.is_cancelled() { Err(Error::Cancelled) } else { result }
}
