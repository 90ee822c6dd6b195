//! `dikast merge`: runs the shards' given command again, with their replies at hand.

use std::path::{Path, PathBuf};

use clap::Parser;

use super::flags::{self, Flags};
use super::runtime::{Caller, RuntimeArgs};
use super::{Cli, Command, Reported, arena, audit, claims, definition, grade};
use crate::error::{Error, Result};
use crate::job::ShardMode;
use crate::store::shard::Shards;

/// These concern one task, and not the job.
const OF_A_TASK: [&str; 6] = ["shard", "json", "threads", "max-memory", "cache", "no-cache"];
const PATHS: [&str; 3] = ["out", "cache", "models-dir"];

/// The flags are passed on by name, and replace those of the shards.
#[derive(clap::Args)]
#[command(after_help = "Example:
  for i in 0 1 2 3; do dikast arena answers.jsonl --out runs/big --shard $i/4; done
  dikast merge runs/big")]
pub(super) struct Args {
    /// The --out of the shards
    run: PathBuf,
    /// Where the results go [default: RUN]
    #[arg(long = "out", value_name = "DIR")]
    _out: Option<PathBuf>,
    /// Replace other results in that folder
    #[arg(long = "overwrite")]
    _overwrite: bool,
    /// Print one JSON document
    #[arg(long = "json")]
    _json: bool,
    #[command(flatten)]
    _runtime: RuntimeArgs,
}

pub(super) fn run(args: &Args, mut given: Flags, caller: &Caller) -> Result<Reported> {
    let absolute = |path: &Path| std::path::absolute(path).map_err(Error::io(path));
    let shards = Shards::gather(&absolute(&args.run)?)?;
    let run = given.remove("run").unwrap_or_default();
    given.entry("out".into()).or_insert(run);
    for (_, values) in given.iter_mut().filter(|(name, _)| PATHS.contains(&name.as_str())) {
        for value in values {
            *value = absolute(value.as_ref())?.to_string_lossy().into_owned();
        }
    }
    let original = shards.command_line.clone();
    let mut all = original.flags;
    all.retain(|name, _| !OF_A_TASK.contains(&name.as_str()));
    all.extend(given);

    let unknown =
        |cause: &str| Error::file(&args.run, format!("the shards' command cannot be run: {cause}"));
    let root = definition();
    let command =
        root.find_subcommand(&original.command).ok_or_else(|| unknown(&original.command))?;
    let [options, positional] = flags::words(command, &all);
    let line =
        [vec!["dikast".into(), original.command.clone()], options, vec!["--".into()], positional];
    let cli = Cli::try_parse_from(line.concat()).map_err(|error| unknown(&error.to_string()))?;
    // Where that folder is gone, paths start here, and the hashes show whether they are right.
    drop(std::env::set_current_dir(&original.working_folder));
    match cli.command {
        Command::Arena(args) => arena::run(&ShardMode::Merge(shards), *args, caller),
        Command::Grade(args) => grade::run(&ShardMode::Merge(shards), *args, caller),
        Command::Audit(args) => audit::run(&ShardMode::Merge(shards), *args, caller),
        Command::Claims(args) => claims::run(&ShardMode::Merge(shards), *args, caller),
        _ => Err(unknown(&original.command)),
    }
}
