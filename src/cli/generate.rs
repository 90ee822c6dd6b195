//! `dikast generate`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde_json::json;

use super::input::{self, InputArgs};
use super::output;
use super::rank::share;
use super::runtime::{ModelArgs, RuntimeArgs};
use crate::error::Result;
use crate::generate::{self, Product, Settings};
use crate::input::read_whole;
use crate::job::MAX_UNSCORED;
use crate::report::training;
use crate::score::AnswerOptions;
use crate::store::Output;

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
    #[arg(long, value_name = "SHARE", default_value_t = MAX_UNSCORED, value_parser = share)]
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

pub(super) fn run(args: Args) -> Result<()> {
    let settings = Settings {
        product: args.product,
        queries: args.file,
        passages: args.passages,
        hints: args.input.options(),
        language: args.language,
        model: args.model.name(),
        system: args.system,
        distractors: args.distractors.map(usize::from),
        options: AnswerOptions {
            template: args.template.as_deref().map(read_whole).transpose()?,
            max_new_tokens: args.max_new_tokens.get(),
            temperature: args.temperature,
            seed: args.seed,
        },
        max_unscored: args.max_unscored,
    };
    let out = args.out.map(|path| Output { path, overwrite: args.overwrite });
    let finished = generate::run(settings, out.as_ref(), &args.runtime.context()?)?;
    output::finish(finished, |report| {
        let (warnings, summary) = (&report.counts.warnings, training::generated(&report.counts));
        let Some(rows) = report.rows.as_ref().filter(|_| !args.json) else {
            return output::result(report, warnings, args.json, |_| summary);
        };
        warnings.iter().for_each(|warning| output::warn(warning));
        rows.iter()
            .try_for_each(|row| output::print(&output::inert_json(&json!(row).to_string())))?;
        output::note(&summary);
        Ok(())
    })
}
