//! The command line. This is the only module that prints.
//!
//! Each command is a file with its `Args` and a `run` function.

mod agree;
mod arena;
mod audit;
mod call;
mod claims;
mod compare;
mod completions;
mod config;
mod doctor;
mod flags;
mod generate;
mod grade;
mod input;
mod job_args;
mod judge_args;
mod keywords;
mod label;
mod loaded;
mod merge;
mod models;
mod output;
mod progress;
mod rank;
mod report;
mod runtime;
mod score;
mod show;
#[cfg(unix)]
mod signals;
mod surrogate;
mod tune;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

use clap::builder::Resettable;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

pub use self::call::Call;
use self::job_args::ShardArgs;
pub use self::keywords::Keywords;
pub(crate) use self::loaded::{AnswerRowArgs, OpenArgs, Wanted};
pub(crate) use self::runtime::Caller;
pub(crate) use self::score::TaskArgs;
use crate::cancel::Cancellation;
use crate::error::{Error, Result};
use crate::job::{Document, Finished, ShardMode};
use crate::progress::{Step, Unit};
use crate::store::shard::CommandLine;

/// Requested by Ctrl-C and SIGTERM.
static CANCELLATION: LazyLock<Arc<Cancellation>> = LazyLock::new(Arc::default);

/// Rank systems with judge, reward, reranker and NLI models that run on your own machine.
#[derive(Parser)]
#[command(name = "dikast", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    _config: config::ConfigArgs,
}

const AFTER_HELP: &str = "Examples:
  dikast arena answers.jsonl --out runs/first
  dikast rank votes.csv

Exit codes: 0 done; 1 the run failed, or too many items went unscored; 2 bad arguments or input.";

#[derive(Subcommand)]
enum Command {
    /// Rank systems from their answers: features, a judge, Bradley-Terry, a forest and a report
    Arena(Box<arena::Args>),
    /// Grade each answer from 0 to 1, on built-in criteria or your own
    Grade(Box<grade::Args>),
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
    /// Write a page on which people label blind pairs of a run's answers, for `arena --labels`
    Label(label::Args),
    /// Compare two systems of a run, or two runs' grades, with an exit code that can gate a release
    Compare(compare::Args),
    /// Print one verdict of a run, with the judge's exact prompts and probabilities
    Show(show::Args),
    /// Check a run's hashes, and score a sample of it again
    Verify(verify::Args),
    /// Join the shards of an arena, grade, audit or claims run into its results
    Merge(merge::Args),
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
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

/// The end of a job that a program may also call.
pub(crate) type Reported = Finished<Box<dyn Document>>;

impl Command {
    /// Runs a job that gives its report to the caller.
    fn report(self, line: CommandLine, caller: &Caller) -> Result<Reported> {
        let mode = |args: &ShardArgs| {
            args.shard.map_or(ShardMode::Whole, |shard| ShardMode::One(shard, line.clone()))
        };
        match self {
            Self::Arena(args) => arena::run(&mode(&args.shard), *args, caller),
            Self::Grade(args) => grade::run(&mode(&args.output.shard), *args, caller),
            Self::Audit(args) => audit::run(&mode(&args.output.shard), *args, caller),
            Self::Claims(args) => claims::run(&mode(&args.output.shard), *args, caller),
            Self::Rank(args) => rank::run(args, caller),
            Self::Compare(args) => compare::run(args, caller),
            Self::Merge(args) => merge::run(&args, line.flags, caller),
            _ => Err(Error::Usage(format!("`{}` runs only from the command line", line.command))),
        }
    }

    fn run(self, line: CommandLine) -> Result<ExitCode> {
        match self {
            Self::Surrogate(args) => surrogate::run(args)?,
            Self::Agree(args) => agree::run(args)?,
            Self::Report(args) => report::run(args)?,
            Self::Label(args) => label::run(args)?,
            Self::Show(args) => show::run(args)?,
            Self::Score(args) => score::run(*args)?,
            Self::Tune(args) => tune::run(*args)?,
            Self::Generate(args) => generate::run(*args)?,
            Self::Models(args) => models::run(args)?,
            Self::Completions(args) => completions::run(&args)?,
            // These exit with 1 on a finding, which is no error.
            Self::Verify(args) => return verify::run(args),
            Self::Doctor(args) => return doctor::run(args),
            job => {
                let json = line.flags.contains_key("json");
                let finished = job.report(line, &Caller::terminal())?;
                let failed_gate = finished.report.passed() == Some(false);
                output::report(finished, json)?;
                return Ok(ExitCode::from(u8::from(failed_gate)));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Every command and flag, with their defaults filled in.
fn definition() -> clap::Command {
    let mut root = Cli::command();
    root.build();
    root
}

fn command_of(root: &clap::Command, matches: &ArgMatches) -> Result<(Command, CommandLine)> {
    let (path, command, chosen) = flags::chosen(root, matches);
    let line = CommandLine {
        command: path.join(" "),
        flags: flags::typed(command, chosen),
        working_folder: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let cli = Cli::from_arg_matches(matches).map_err(|error| Error::Usage(error.to_string()))?;
    Ok((cli.command, line))
}

/// Runs a job for a program. It prints nothing, and watches no signal.
pub(crate) fn run_job(name: &str, keywords: &mut Keywords, caller: &Caller) -> Result<Reported> {
    let root = definition();
    // `merge` moves the process to the shards' working folder.
    let command = root.find_subcommand(name).filter(|_| name != "merge");
    let command = command.ok_or_else(|| Error::Usage(format!("there is no job `{name}`")))?;
    let words = [vec!["dikast".into(), name.into()], keywords.words(command)?].concat();
    // A program has the report, and may need no folder.
    let parser = Cli::command().mut_subcommand("arena", |arena| {
        arena.mut_arg("out", |out| out.required_unless_present(Resettable::Reset))
    });
    let matches = parser.try_get_matches_from(config::extended(&root, words, caller)?);
    let (command, line) = command_of(&root, &matches.map_err(|error| keywords::refusal(&error))?)?;
    let _step = Step::begin(Some(&caller.progress), name, 0, Unit::Parts);
    command.report(line, caller)
}

fn parse_and_run(words: Vec<OsString>) -> Result<ExitCode> {
    #[cfg(unix)]
    signals::watch().map_err(|cause| Error::Run(format!("signals cannot be watched: {cause}")))?;
    let (root, caller) = (definition(), Caller::terminal());
    let matches = Cli::command().get_matches_from(config::extended(&root, words, &caller)?);
    let (command, line) = command_of(&root, &matches)?;
    // With a step for the whole command, no long stretch of it is silent. `score` has its own steps,
    // and may be waiting for rows that somebody types.
    let _step = (line.command != "score")
        .then(|| Step::begin(Some(&caller.progress), &line.command, 0, Unit::Parts));
    command.run(line)
}

/// Runs the `dikast` command with this process's arguments. It handles Ctrl-C and SIGTERM itself.
pub fn main() -> ExitCode {
    main_with(std::env::args_os())
}

/// As [`main`], with other arguments. The first is the program's name.
pub fn main_with(arguments: impl IntoIterator<Item: Into<OsString>>) -> ExitCode {
    let outcome = parse_and_run(arguments.into_iter().map(Into::into).collect());
    // The thread that got the signal is about to end the process by it.
    while CANCELLATION.check().is_err() {
        std::thread::park();
    }
    outcome.unwrap_or_else(|error| {
        output::note(&format!("error: {error}"));
        ExitCode::from(error.exit_code())
    })
}

#[test]
fn every_command_has_examples_that_parse() {
    let mut commands = vec![Cli::command()];
    while let Some(command) = commands.pop() {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = help.lines().filter_map(|line| line.trim().strip_prefix("dikast "));
        let examples = Vec::from_iter(examples.filter_map(|line| line.split(" > ").next()));
        assert!(!examples.is_empty(), "`{command}` has no example");
        for example in examples {
            let parsed = Cli::try_parse_from(["dikast"].into_iter().chain(example.split(' ')));
            assert!(parsed.is_ok(), "{example}: {}", parsed.err().unwrap());
        }
        commands.extend(command.get_subcommands().cloned());
    }
}
