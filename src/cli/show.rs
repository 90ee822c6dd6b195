//! `dikast show`.

use std::path::PathBuf;

use super::output;
use super::runtime::RuntimeArgs;
use crate::arena::run::Run;
use crate::arena::run::show::Wanted;
use crate::error::Result;
use crate::input::language_code;
use crate::report::terminal;

#[derive(clap::Args)]
#[command(after_help = "Example:
  dikast show runs/sample q1 thorough concise")]
pub(super) struct Args {
    /// A run folder
    run: PathBuf,
    /// The id of the query [default: the first]
    query_id: Option<String>,
    /// The two systems, in either order [default: the first pair]
    #[arg(num_args = 0..=2, value_name = "SYSTEM")]
    systems: Vec<String>,
    /// The query's language, if its id exists in several
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Where the run's judge is now, if it has moved
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

pub(super) fn run(args: Args) -> Result<()> {
    let language = args.language.as_deref().map(language_code);

    let wanted = Wanted {
        query_id: args.query_id.as_deref(),
        systems: &args.systems,
        language: language.as_deref(),
    };
    let shown =
        Run::open(&args.run)?.show(&wanted, args.model.as_deref(), &args.runtime.context()?)?;
    output::result(&shown, &shown.warnings, args.json, terminal::shown)
}
