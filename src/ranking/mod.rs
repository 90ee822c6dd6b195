//! From verdicts to leaderboards, with Bradley-Terry.

pub(crate) mod agree;
pub(crate) mod align;
pub(crate) mod board;
pub(crate) mod boards;
pub(crate) mod caveats;
pub(crate) mod differences;
pub(crate) mod ratings;
pub(crate) mod separation;
#[cfg(test)]
pub(crate) mod simulation;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use self::boards::{Boards, SlicedRatings};
use self::ratings::FitOptions;
use crate::caveat::Caveat;
use crate::error::Result;
use crate::input::{ReadContext, ReadOptions, read_verdicts};
use crate::job::{Context, Failures, Finished};

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub verdicts: Vec<PathBuf>,
    pub hints: ReadOptions,
    /// Of verdicts that state none.
    pub language: Option<String>,
    /// The fields by whose values there are also boards.
    pub by: Vec<String>,
    pub method: FitOptions,
    pub max_unscored: f64,
}

/// The `rank` job.
pub(crate) fn run(settings: Settings, context: &Context) -> Result<Finished<Boards>> {
    let reading = ReadContext::new(settings.hints, Vec::new(), Vec::new()).sliced_by(&settings.by);
    let mut set = read_verdicts(&settings.verdicts, settings.language.as_deref(), &reading)?;
    set.slice_by_language();
    settings.by.iter().try_for_each(|field| reading.check_slices(field, &set.slices, "verdict"))?;
    let warnings = context.finish_reading(&reading)?;
    let rows = Failures::of(set.unscored, set.unscored + set.verdicts.len());
    let excess = Failures::excess([(rows, "rows have no winner".into())], settings.max_unscored);
    let of_job = [excess.as_deref().map(Caveat::of_failed_run), reading.hints.filter()];
    let of_job = of_job.into_iter().flatten().collect();
    let step = SlicedRatings::step(&set.verdicts, &set.slices.members, &settings.method, context);
    let mut boards =
        boards::rank(&set, &settings.by, &settings.method, of_job, settings.max_unscored, &step)?;
    boards.overall.caveats.remark(warnings);
    Ok(Finished::new(boards, excess, settings.max_unscored))
}
