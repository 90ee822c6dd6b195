//! `--shard`: how `arena`, `audit` and `claims` run as one of many tasks, or as their merge.

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::output;
use super::runtime::RuntimeArgs;
use crate::error::Result;
use crate::score::{CacheLocation, Runtime, RuntimeOptions};
use crate::store::provenance::Target;
use crate::store::shard::fingerprint::Terms;
use crate::store::shard::{Recipe, Shard, ShardFile, Shards};

#[derive(clap::Args)]
pub(super) struct ShardArgs {
    /// Run the models on one part of the queries, for `dikast merge`; `slurm` is this task of a job array
    #[arg(long, value_name = "I/N|slurm", requires = "out")]
    shard: Option<Shard>,
}

/// How much of a job this process does.
pub(super) enum Part {
    Whole,
    One(Shard, Recipe),
    Merge(Shards),
}

impl ShardArgs {
    pub fn part(&self, recipe: Recipe) -> Part {
        self.shard.map_or(Part::Whole, |shard| Part::One(shard, recipe))
    }
}

impl Part {
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Whole)
    }

    pub fn target<'a>(&self, output: Output<'a>) -> Option<Target<'a>> {
        let reserves = !matches!(self, Self::One(..));
        Some(Target { path: output.folder?, overwrite: output.overwrite, reserves })
    }

    /// A cluster's home folders are usually on a network file system, where the usual cache is not
    /// safe. So shards and merges use a temporary one, unless one was named.
    pub fn start(&self, args: &RuntimeArgs) -> Result<Runtime> {
        let options = args.options()?;
        if self.is_whole() || (args.names_cache() && options.cache != CacheLocation::None) {
            return Runtime::new(options);
        }
        Runtime::new(RuntimeOptions { cache: CacheLocation::Temporary, ..options })
    }

    /// Call it once the models are open. A merge takes in the shards' replies. A shard does its
    /// `work`, and gives the exit code with which the command ends.
    pub fn run(
        &self,
        runtime: &Runtime,
        Output { folder, overwrite, json }: Output<'_>,
        terms: impl FnOnce() -> Result<Terms>,
        work: impl FnOnce(Shard) -> Result<()>,
    ) -> Result<Option<ExitCode>> {
        let (shard, recipe, folder, cache) = match (self, folder, runtime.cache()) {
            (Self::One(shard, recipe), Some(folder), Some(cache)) => {
                (*shard, recipe, folder, cache)
            }
            (Self::Merge(shards), _, Some(cache)) => {
                return shards.pour(&terms()?, cache).map(|()| None);
            }
            _ => return Ok(None),
        };
        let file = ShardFile::begin(folder, shard, recipe, terms()?, overwrite, cache)?;
        work(shard)?;
        let (path, warnings) = (file.finish()?, runtime.warnings());
        let summary = json!({
            "shard": shard.to_string(), "file": path.to_string_lossy(), "work": runtime.work(), "warnings": warnings,
        });
        output::result(&summary, &warnings, json, |_| {
            format!(
                "Shard {shard} is finished. When all are, run: dikast merge {}",
                folder.display()
            )
        })?;
        Ok(Some(ExitCode::SUCCESS))
    }
}

/// The flags `--out`, `--overwrite` and `--json`.
#[derive(Clone, Copy)]
pub(super) struct Output<'a> {
    pub folder: Option<&'a Path>,
    pub overwrite: bool,
    pub json: bool,
}
