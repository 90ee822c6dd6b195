//! `dikast rank`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::Reported;
use super::input::InputArgs;
use super::runtime::Caller;
use crate::error::Result;
use crate::input::{ReadOptions, slice_field};
use crate::job::MAX_UNSCORED;
use crate::ranking::ratings::{DEFAULT_PRIOR, FitOptions, Ties};
use crate::ranking::{self, Settings};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast rank votes.csv
  dikast rank battles.parquet --position --json
  dikast rank comparisons.csv --map query_id=prompt")]
pub(super) struct Args {
    /// Files or folders of verdicts, in our layout or another tool's; - is standard input
    #[arg(required = true)]
    verdicts: Vec<PathBuf>,
    /// The language of verdicts that state none
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Also give a board for each value of this column; may be repeated
    #[arg(long, value_name = "FIELD", value_parser = slice_field)]
    by: Vec<String>,
    /// The baseline, where Arena-Hard's judgments name none
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    /// Exit with 1 if more than this share of the rows have no winner
    #[arg(long, value_name = "SHARE", default_value_t = MAX_UNSCORED, value_parser = share)]
    max_unscored: f64,
    /// CPU threads [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Print one JSON document
    #[arg(long = "json", id = "json")]
    _json: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    method: FitArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Ranking")]
pub(super) struct FitArgs {
    /// What a tie counts as
    #[arg(long, value_enum, default_value_t = Ties::Half)]
    ties: Ties,
    /// Count only each verdict's winner, and ignore its p_a
    #[arg(long)]
    hard: bool,
    /// Fit an advantage for the answer shown first (model_a)
    #[arg(long)]
    position: bool,
    /// Precision of a normal prior on each strength; 0 is plain maximum likelihood
    #[arg(long, value_name = "X", default_value_t = DEFAULT_PRIOR, value_parser = prior)]
    prior: f64,
    /// Resamples of whole queries for the intervals; 0 gives none [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=100_000))]
    bootstrap: Option<u32>,
    /// Seed of every random choice
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl FitArgs {
    pub fn method(&self, default_bootstrap: usize) -> FitOptions {
        let Self { ties, hard, position, prior, seed, .. } = *self;
        let bootstrap = self.bootstrap.map_or(default_bootstrap, |rounds| rounds as usize);
        FitOptions { ties, hard, position, prior, bootstrap, seed }
    }
}

pub(super) fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("expected a number from 0 to 1")
}

fn prior(text: &str) -> Result<f64, &'static str> {
    // A weaker prior than this is lost in rounding.
    let usable = |&prior: &f64| prior == 0.0 || (1e-6..=1e6).contains(&prior);
    text.parse().ok().filter(usable).ok_or("expected 0, or a number from 1e-6 to 1e6")
}

pub(super) fn run(args: Args, caller: &Caller) -> Result<Reported> {
    super::runtime::set_threads(args.threads)?;
    let Args { verdicts, language, by, max_unscored, .. } = args;
    let hints = ReadOptions { systems: Vec::from_iter(args.system), ..args.input.options() };
    let method = args.method.method(FitOptions::default().bootstrap);
    let settings = Settings { verdicts, hints, language, by, method, max_unscored };
    Ok(ranking::run(settings, &caller.context_without_models())?.boxed())
}
