//! The flags that several jobs share.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;

use super::Reported;
use crate::error::Result;
use crate::job::{self, Context, Job, Render, ShardMode};
use crate::store::Output;
use crate::store::shard::Shard;

#[derive(clap::Args)]
pub(super) struct ShardArgs {
    /// Run the models on one part of the queries, for `dikast merge`; `slurm` is this task of a job array
    #[arg(long, value_name = "I/N|slurm", requires = "out")]
    pub shard: Option<Shard>,
}

/// For a job that need not write a folder.
#[derive(clap::Args)]
pub(super) struct OutputArgs {
    /// Write the results, each item's scores and the report to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace other results in that folder
    #[arg(long, requires = "out")]
    overwrite: bool,
    #[command(flatten)]
    pub shard: ShardArgs,
    /// Print one JSON document
    #[arg(long = "json", id = "json")]
    _json: bool,
}

impl OutputArgs {
    pub fn run<J: Job<Report: Render + 'static>>(
        self,
        settings: J::Settings,
        mode: &ShardMode,
        context: &Context,
    ) -> Result<Reported> {
        let out = self.out.map(|path| Output { path, overwrite: self.overwrite });
        Ok(job::run::<J>(settings, out.as_ref(), mode, context)?.boxed())
    }
}

#[derive(clap::Args)]
pub(super) struct BootstrapArgs {
    /// Resamples for the intervals; 0 gives none
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = RangedU64ValueParser::<usize>::new().range(..=100_000))]
    pub bootstrap: usize,
    /// The seed for every random choice
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}
