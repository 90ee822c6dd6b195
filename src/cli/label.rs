//! `dikast label`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::output;
use crate::arena::run::Run;
use crate::arena::run::manifest::ArenaRun;
use crate::arena::sheet::draw_pairs;
use crate::error::{Error, Result};
use crate::ranking::ratings::Source;
use crate::report::page::sheet;
use crate::store::Output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast label runs/sample --pairs 100 --out sheet.html
  dikast label runs/sample --systems thorough,concise --seed 2 --out second.html

Give the file that the page saves to the same arena command, with --labels.")]
pub(super) struct Args {
    /// An arena's run folder
    run: PathBuf,
    /// How many pairs of answers to ask about
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000))]
    pairs: usize,
    /// The page to write
    #[arg(long, value_name = "SHEET.html")]
    out: PathBuf,
    /// Replace that file even if it is not a page of dikast's
    #[arg(long)]
    overwrite: bool,
    /// Only these systems' answers [default: all that were judged]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    systems: Vec<String>,
    /// The same seed gives the same pairs, on which people's agreement can be measured
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<()> {
    let run = Run::open(&args.run)?;
    let no_text = "this run kept no text, so there is nothing to show; run it without --no-text";
    let set = run.answers()?.ok_or_else(|| Error::file(&args.run, no_text))?;
    let names = match &args.systems[..] {
        [] => run.leaderboard.boards.overall.names(|it| it.source == Source::Judged),
        named => named.iter().map(String::as_str).collect(),
    };
    let systems = names.into_iter().map(|name| set.index.named_system("--systems", name));
    let pairs = draw_pairs(&set, &systems.collect::<Result<Vec<_>>>()?, args.pairs, args.seed);
    let count = pairs.len();
    if count == 0 {
        return Err(Error::Usage("--systems: no query is answered by two of them".into()));
    }
    let out = Output { path: args.out, overwrite: args.overwrite };
    out.save_report::<ArenaRun>(&args.run, &sheet(&set, &pairs))?;
    let queries = BTreeSet::from_iter(pairs.iter().map(|pair| pair[0].query)).len();
    let fewer = (count < args.pairs).then(|| format!("The run has only {count} pairs."));
    let (path, warnings) = (out.path.display().to_string(), Vec::from_iter(fewer));
    let written = json!({"sheet": path, "pairs": count, "queries": queries, "warnings": warnings});
    output::result(&written, &warnings, args.json, |_| {
        format!(
            "{path} has {count} pairs from {queries} queries. Open it in a browser, and give the file \
             that it saves to the same arena command, with --labels."
        )
    })
}
