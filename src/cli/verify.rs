//! `dikast verify`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output;
use super::rank::share;
use super::runtime::RuntimeArgs;
use crate::arena::run::verification::Asked;
use crate::error::Result;
use crate::report::terminal;
use crate::{arena, grade};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast verify runs/sample
  dikast verify runs/from-a-gpu --device cpu --sample 50 --tolerance 0.05

The exit code is 1 if anything has changed or drifted. The result cache is never used.")]
pub(super) struct Args {
    /// A run folder
    run: PathBuf,
    /// How many queries to score again; 0 checks only the hashes, and the boards or means
    #[arg(long, value_name = "N", default_value_t = 10)]
    sample: usize,
    /// The largest difference that does not count as drift
    #[arg(long, value_name = "X", default_value_t = 1e-3, value_parser = share)]
    tolerance: f64,
    /// Chooses the sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let Args { sample, tolerance, seed, .. } = args;
    let verify = match grade::folder::Run::is_in(&args.run) {
        true => grade::verify::verify,
        false => arena::run::verify::verify,
    };
    let found = verify(&args.run, &Asked { sample, tolerance, seed }, &args.runtime.context()?)?;
    output::result(&found, &found.warnings, args.json, terminal::verification)?;
    Ok(if found.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
