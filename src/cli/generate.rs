//! `dikast generate`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::input::{self, InputArgs};
use super::output;
use super::rank::share;
use super::runtime::{ModelArgs, RuntimeArgs};
use crate::error::{Error, Result};
use crate::generate::{self, teacher};
use crate::input::{as_queries, read_rows, read_whole};
use crate::report::training;
use crate::score::AnswerOptions;
use crate::store::files::Staged;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Product {
    /// Answers from all of a query's passages, as records that `arena` reads
    Answers,
    /// A teacher's sound answers from the relevant passages, with distractors added, for `tune lora`
    TrainingData,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast generate training-data queries.jsonl --model qwen3-8b --distractors 4 --out training.jsonl
  dikast generate answers queries.jsonl --model smollm2-135m-instruct --adapter adapters/mine --system tuned --out tuned.jsonl")]
pub(super) struct Args {
    /// What to write
    product: Product,
    /// Rows with query_id, query and passages, and perhaps language and reference
    file: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
    /// The JSON Lines file to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Replace that file
    #[arg(long, requires = "out")]
    overwrite: bool,
    /// The name of the system in the records [default: the model's]
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    /// The language of queries that state none
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Distractors for each training row, borrowed from other queries if need be [default: the query's own irrelevant passages]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=1000))]
    distractors: Option<u16>,
    /// A Jinja template with `query`, `passages` and `language`, which replaces the prompt
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// The most tokens of one answer
    #[arg(long, value_name = "N", default_value = "512")]
    max_new_tokens: NonZeroUsize,
    /// 0 takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = 0.0, value_parser = temperature)]
    temperature: f32,
    /// The seed for sampling, and for distractors
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Exit with 1 if the model fails on more than this share of the queries
    #[arg(long, value_name = "SHARE", default_value_t = 0.1, value_parser = share)]
    max_unscored: f64,
    /// Print one JSON document with the counts, and with the rows if there is no --out
    #[arg(long)]
    json: bool,
    /// A file of passages, by query or by id; may be repeated
    #[arg(long, value_name = "FILE", help_heading = input::HEADING)]
    passages: Vec<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|x| (0.0..=10.0).contains(x)).ok_or("expected a number from 0 to 10")
}

/// Refuses, before the long work, a file that is there already or cannot be written.
fn check_destination(path: &Path, overwrite: bool) -> Result<()> {
    if path.is_dir() || (path.exists() && !overwrite) {
        return Err(Error::input(
            path,
            None,
            "it exists; choose another file, or pass --overwrite",
        ));
    }
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(Error::io(path));
    folder
        .and_then(|()| Staged::text(path, "").map(drop))
        .map_err(|error| Error::Usage(error.to_string()))
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    args.runtime.set_threads()?;
    if args.distractors.is_some() && args.product == Product::Answers {
        return Err(Error::Usage("--distractors applies only to training-data".into()));
    }
    let options = AnswerOptions {
        template: args.template.as_deref().map(read_whole).transpose()?,
        max_new_tokens: args.max_new_tokens.get(),
        temperature: args.temperature,
        seed: args.seed,
    };
    let mut reading = args.input.reading();
    reading.passages.clone_from(&args.passages);
    let rows = as_queries(read_rows(&args.file, &reading)?, &reading)?;
    let mut queries = generate::read_queries(&rows, args.language.as_deref())?;
    input::finish(&reading)?.iter().for_each(|warning| output::warn(warning));
    args.out.iter().try_for_each(|path| check_destination(path, args.overwrite))?;
    let (runtime, name) = (args.runtime.start()?, args.model.name());
    let (model, system) = (runtime.open(&name)?, args.system.as_ref().unwrap_or(&name));
    let (records, tally) = match args.product {
        Product::Answers => generate::answers((&runtime, &model), &queries, system, &options)?,
        Product::TrainingData => {
            teacher::add_distractors(&mut queries, args.distractors.map(usize::from), args.seed);
            teacher::training_data((&runtime, &model), &queries, system, &options)?
        }
    };

    if let Some(path) = args.out.as_ref().filter(|_| !records.is_empty()) {
        Staged::json_lines(path, &records)?.commit()?;
    }
    tally.warnings.iter().for_each(|warning| output::warn(warning));
    if args.json {
        let mut document = json!(tally);
        document["rows"] = json!(args.out.is_none().then_some(&records));
        document["model"] = json!(model.info());
        document["runtime"] = json!(runtime.info());
        document["work"] = json!(runtime.work());
        document["model_seconds"] = json!(runtime.model_time().as_secs_f64());
        output::print_json(&document)?;
    } else if args.out.is_some() {
        output::print(&training::generated(&tally))?;
    } else {
        records.iter().try_for_each(|record| output::print(&json!(record).to_string()))?;
        output::note(&training::generated(&tally));
    }
    if records.is_empty() {
        Err(Error::Run("no answer is left to write".into()))
    } else if tally.unscored as f64 > args.max_unscored * tally.queries as f64 {
        Err(Error::Run(format!(
            "{} of {} queries have no answer, more than --max-unscored {} allows",
            tally.unscored, tally.queries, args.max_unscored
        )))
    } else {
        Ok(ExitCode::SUCCESS)
    }
}
