//! The command line. This is the only module that prints.
//!
//! Each command is a file with its `Args` and a `run` function.

mod agree;
mod arena;
mod audit;
mod claims;
mod compare;
mod doctor;
mod generate;
mod input;
mod judge_args;
mod models;
mod output;
mod progress;
mod rank;
mod report;
mod runtime;
mod score;
mod show;
mod surrogate;
mod tune;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::Result;

/// Rank systems with judge, reward, reranker and NLI models that run on your own machine.
#[derive(Parser)]
#[command(name = "dikast", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes: 0 done; 1 the run failed, or too many items went unscored; \
    2 bad arguments or input.";

#[derive(Subcommand)]
enum Command {
    /// Rank systems from their answers: features, a judge, Bradley-Terry, a forest and a report
    Arena(Box<arena::Args>),
    /// Rank systems from recorded verdicts, with Bradley-Terry
    Rank(rank::Args),
    /// Train a forest that predicts strength from a table of features, or use one
    Surrogate(surrogate::Args),
    /// Measure how far judges and reward models can be trusted, by language
    Audit(Box<audit::Args>),
    /// Check articles claim by claim, against a reference or against text, images, video and audio
    Claims(Box<claims::Args>),
    /// Measure how far a metric orders outputs as people do, with Kendall's tau
    Agree(agree::Args),
    /// Write a run's report again, as HTML, Markdown or CSV
    Report(report::Args),
    /// Compare two systems of a run, with an exit code that can gate a release
    Compare(compare::Args),
    /// Print one verdict of a run, with the judge's exact prompts and probabilities
    Show(show::Args),
    /// Score each row of a file with one model, and print JSON Lines
    Score(Box<score::Args>),
    /// Train a reward head or a LoRA adapter on your own labels
    Tune(Box<tune::Args>),
    /// Let a local model answer queries from passages, or write training data
    Generate(Box<generate::Args>),
    /// List the models that have cards, or fetch models for offline use
    Models(models::Args),
    /// Show the devices that this binary can use, and check every kernel on them
    Doctor(doctor::Args),
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Arena(args) => arena::run(*args),
            Self::Rank(args) => rank::run(args),
            Self::Surrogate(args) => surrogate::run(args),
            Self::Audit(args) => audit::run(*args),
            Self::Claims(args) => claims::run(*args),
            Self::Agree(args) => agree::run(args),
            Self::Report(args) => report::run(args),
            Self::Compare(args) => compare::run(args),
            Self::Show(args) => show::run(args),
            Self::Score(args) => score::run(*args),
            Self::Tune(args) => tune::run(*args),
            Self::Generate(args) => generate::run(*args),
            Self::Models(args) => models::run(args),
            Self::Doctor(args) => doctor::run(args),
        }
    }
}

/// Runs the `dikast` command with this process's arguments.
pub fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        output::note(&format!("error: {error}"));
        ExitCode::from(error.exit_code())
    })
}
