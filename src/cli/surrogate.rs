//! `dikast surrogate`.

use std::path::PathBuf;

use super::input::InputArgs;
use super::output;
use super::runtime::context_without_models;
use crate::error::{Error, Result};
use crate::input::ReadContext;
use crate::limits::FOREST_LEAVES;
use crate::report::terminal;
use crate::stats::forest::Settings;
use crate::surrogate::saved::Surrogate;
use crate::surrogate::table::Table;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast surrogate fit systems.csv --save forest.json
  dikast surrogate predict forest.json new-systems.csv")]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Train a forest, and measure how well it ranks systems that it has not seen
    #[command(
        after_help = "Example:\n  dikast surrogate fit systems.csv --map target=elo --save forest.json"
    )]
    Fit {
        /// One row a system: `system`, feature columns and `target`
        table: PathBuf,
        /// Keep the forest in this file
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
        /// The number of trees
        #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..))]
        trees: u16,
        /// Seed of every random choice
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[command(flatten)]
        input: InputArgs,
    },
    /// Predict strengths with a saved forest
    #[command(after_help = "Example:\n  dikast surrogate predict forest.json new-systems.csv")]
    Predict {
        /// A file written by `surrogate fit --save`
        forest: PathBuf,
        /// One row a system: `system` and the forest's feature columns
        table: PathBuf,
        #[command(flatten)]
        input: InputArgs,
    },
}

pub(super) fn run(args: Args) -> Result<()> {
    match args.action {
        Action::Fit { table, save, trees, seed, input } => {
            let reading = ReadContext::new(input.options(), Vec::new(), Vec::new());
            let table = Table::read(&table, &reading)?;
            let warnings = context_without_models().finish_reading(&reading)?;
            if usize::from(trees) * table.rows.len() > FOREST_LEAVES {
                return Err(Error::Usage(format!(
                    "--trees times the number of systems is more than the limit of {FOREST_LEAVES}"
                )));
            }
            save.as_deref().map(Surrogate::check_destination).transpose()?;
            let mut surrogate = Surrogate::fit(
                table,
                &Settings { trees: trees.into(), ..Settings::unpruned(seed) },
            );
            surrogate.evaluation.warnings.extend(warnings);
            save.map(|path| surrogate.save(&path)).transpose()?;
            let evaluation = &surrogate.evaluation;
            output::result(evaluation, &evaluation.warnings, args.json, terminal::evaluation)?;
        }
        Action::Predict { forest, table, input } => {
            let reading = ReadContext::new(input.options(), Vec::new(), Vec::new());
            let mut predictions = Surrogate::load(&forest)?.predict(&table, &reading)?;
            predictions.warnings.extend(context_without_models().finish_reading(&reading)?);
            output::result(&predictions, &predictions.warnings, args.json, terminal::predictions)?;
        }
    }
    Ok(())
}
