//! `dikast agree`.

use std::path::PathBuf;

use super::input::InputArgs;
use super::job_args::BootstrapArgs;
use super::output;
use super::runtime::context_without_models;
use crate::error::Result;
use crate::input::ReadContext;
use crate::ranking::agree::{Agreement, Scores};
use crate::report::terminal;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast agree metric.csv ratings.csv
  dikast agree runs/claims/scores.jsonl ratings.csv --column info_f1")]
pub(super) struct Args {
    /// A metric's scores: rows with topic, system and score
    metric: PathBuf,
    /// People's ratings, in the same layout
    human: PathBuf,
    /// The field of METRIC that holds the score
    #[arg(long, value_name = "NAME", default_value = "score")]
    column: String,
    /// The field of HUMAN that holds the score
    #[arg(long, value_name = "NAME", default_value = "score")]
    human_column: String,
    #[command(flatten)]
    resampling: BootstrapArgs,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
}

pub(super) fn run(args: Args) -> Result<()> {
    let reading = ReadContext::new(args.input.options(), Vec::new(), Vec::new());
    let metric = Scores::read(&args.metric, &args.column, &reading)?;
    let human = Scores::read(&args.human, &args.human_column, &reading)?;
    let warnings = context_without_models().finish_reading(&reading)?;
    let BootstrapArgs { bootstrap, seed } = args.resampling;
    let mut agreement = Agreement::new(&metric, &human, bootstrap, seed)?;
    agreement.warnings.extend(warnings);
    output::result(&agreement, &agreement.warnings, args.json, terminal::agreement)
}
