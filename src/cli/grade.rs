//! `dikast grade`.

use std::path::PathBuf;

use super::Reported;
use super::input::AnswerArgs;
use super::job_args::OutputArgs;
use super::rank::share;
use super::runtime::{Caller, RuntimeArgs, adapted};
use crate::arena::settings::{EVIDENCE, GROUNDING, LONGEST};
use crate::error::{Error, Result};
use crate::features::scorers::Role;
use crate::grade::Grading;
use crate::grade::settings::{Files, Settings};
use crate::input::slice_field;
use crate::job::MAX_UNSCORED;
use crate::job::ShardMode;
use crate::score::Preset;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast grade examples/answers.jsonl --out runs/grades
  dikast grade answers.jsonl --criteria criteria.toml --judge qwen3-4b-instruct-2507 --by product --out runs/next
  dikast compare runs/next --against runs/last --criterion faithfulness --require no-regression")]
pub(super) struct Args {
    /// Files or folders of answers, in our layout or another tool's; - is standard input
    #[arg(required = true)]
    answers: Vec<PathBuf>,
    #[command(flatten)]
    pub output: OutputArgs,
    /// A TOML file of your own criteria, which need a judge
    #[arg(long, value_name = "FILE")]
    criteria: Option<PathBuf>,
    /// Grade only these criteria [default: yours, and every built-in one that the data allow]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Also give the means for each value of this column; may be repeated
    #[arg(long, value_name = "FIELD", value_parser = slice_field)]
    by: Vec<String>,
    /// The language of answers that state none
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Keep queries, answers, passages and other columns out of the run folder and the report
    #[arg(long)]
    no_text: bool,
    /// Exit with 1 if more than this share of a system's answers goes unscored on a criterion
    #[arg(long, value_name = "SHARE", default_value_t = MAX_UNSCORED, value_parser = share)]
    max_unscored: f64,
    #[command(flatten)]
    input: AnswerArgs,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Judging")]
struct Judging {
    /// small, compact, standard or large [default: standard on a GPU, else small]
    #[arg(long)]
    preset: Option<String>,
    /// A language model that grades every criterion, or `evidence` for none [default: the preset's]
    #[arg(long, value_name = "M")]
    judge: Option<String>,
    /// A LoRA adapter for that judge, ours or PEFT's: a folder or a Hub id
    #[arg(long, value_name = "DIR", requires = "judge")]
    adapter: Option<String>,
    /// Replaces the preset's NLI model, which grades where there is no judge
    #[arg(long, value_name = "M")]
    nli_model: Option<String>,
    /// Replaces the preset's reranker, likewise
    #[arg(long, value_name = "M")]
    reranker_model: Option<String>,
    /// People's grades for some answers, to test the judge and correct the means; may be repeated
    #[arg(long, value_name = "FILE")]
    labels: Vec<PathBuf>,
    /// Test each criterion's judge on changed copies of this many answers a language; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 12)]
    probes: usize,
    /// Chooses those answers
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

pub(super) fn run(mode: &ShardMode, args: Args, caller: &Caller) -> Result<Reported> {
    let Judging { preset, judge, adapter, nli_model, reranker_model, labels, probes, seed } =
        args.judging;
    let context = args.runtime.context_for(caller)?;
    let usual = if context.on_gpu()? { "standard" } else { "small" };
    let preset = Preset::named(preset.as_deref().unwrap_or(usual))?;
    let notes = if reranker_model.is_some() { Vec::new() } else { preset.notes };
    let models = match judge.or(preset.rater).filter(|name| name != EVIDENCE) {
        Some(name) if [GROUNDING, LONGEST].contains(&name.as_str()) => {
            return Err(Error::Usage(format!(
                "`{name}` only compares answers; give --judge a language model or `evidence`"
            )));
        }
        Some(_) if nli_model.is_some() || reranker_model.is_some() => {
            return Err(Error::Usage(
                "a judge grades every criterion, so --nli-model and --reranker-model need --judge evidence".into(),
            ));
        }
        None if adapter.is_some() => {
            return Err(Error::Usage("--adapter needs a model as --judge".into()));
        }
        Some(name) => [(Role::Judge, adapted(&name, adapter.as_deref()))].into(),
        None => [
            (Role::Nli, nli_model.unwrap_or(preset.nli)),
            (Role::Reranker, reranker_model.unwrap_or(preset.reranker)),
        ]
        .into(),
    };
    let (hints, AnswerArgs { queries, passages, .. }) = (args.input.options(), args.input);
    let settings = Settings {
        files: Files { answers: args.answers, criteria: args.criteria, labels, queries, passages },
        preset: preset.name,
        notes,
        models,
        only: args.only.iter().map(|name| name.trim().to_owned()).collect(),
        by: args.by,
        language: args.language,
        hints,
        probes,
        seed,
        no_text: args.no_text,
        max_unscored: args.max_unscored,
    };
    args.output.run::<Grading>(settings, mode, &context)
}
