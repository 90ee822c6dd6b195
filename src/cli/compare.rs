//! `dikast compare`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output;
use crate::arena::run::Run;
use crate::arena::run::compare::{Question, Requirement};
use crate::error::{Error, Result};
use crate::input::language_code;
use crate::report::terminal;

#[derive(clap::Args)]
#[command(
    after_help = "Example, as a release gate:\n  dikast compare runs/next candidate production --require non-inferior --margin 0.2"
)]
pub(super) struct Args {
    /// A run folder
    run: PathBuf,
    /// The system in question
    a: String,
    /// The system to compare it with
    b: String,
    /// Exit with 1 unless A is this, against B
    #[arg(long, value_enum)]
    require: Option<Requirement>,
    /// The difference in log-odds that matters to --require
    #[arg(long, value_name = "X", default_value_t = 0.0, requires = "require")]
    margin: f64,
    /// Use only this language's verdicts
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Hold length and Markdown equal
    #[arg(long)]
    style_control: bool,
    /// How many of each side's clearest wins to show
    #[arg(long, value_name = "N", default_value_t = 2)]
    examples: usize,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    if !(0.0..f64::INFINITY).contains(&args.margin) {
        return Err(Error::Usage("--margin must be 0 or more".into()));
    }
    let language = args.language.as_deref().map(language_code);
    let question = Question {
        systems: [&args.a, &args.b],
        language: language.as_deref(),
        style_control: args.style_control,
        examples: args.examples,
    };
    let mut comparison = Run::open(&args.run)?.compare(&question)?;
    if let Some(requirement) = args.require {
        comparison.apply_gate(requirement, args.margin);
    }
    output::result(&comparison, &comparison.warnings, args.json, terminal::comparison)?;
    Ok(if comparison.gate.is_none_or(|gate| gate.passed) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
