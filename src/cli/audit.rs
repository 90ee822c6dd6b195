//! `dikast audit`.

use std::path::PathBuf;

use super::Reported;
use super::input::AnswerArgs;
use super::job_args::{BootstrapArgs, OutputArgs};
use super::judge_args::JudgeArgs;
use super::rank::share;
use super::runtime::{Caller, RuntimeArgs, adapted};
use crate::audit::GradingOptions;
use crate::audit::benchmark::Benchmark;
use crate::audit::grading::Unparsed;
use crate::audit::job::{AuditJob, Files, NONE, ScoringOptions, Settings};
use crate::audit::preferences::Kind;
use crate::error::{Error, Result};
use crate::input::slice_field;
use crate::job::MAX_UNSCORED;
use crate::job::ShardMode;
use crate::score::Implicit;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast audit m-rewardbench --model skywork-reward-v2-qwen3-4b --languages he,ko,en --out runs/audit
  dikast audit our-pairs.jsonl --model qwen3-8b --model aya-expanse-8b
  dikast audit answers.jsonl --labels votes.csv --model qwen3-8b
  dikast audit --scores recorded.jsonl")]
pub(super) struct Args {
    /// Files or folders with prompt, chosen and rejected; or m-rewardbench, rewardbench or rewardbench-2
    #[arg(required_unless_present = "scores")]
    preferences: Vec<PathBuf>,
    /// People's verdicts, as `arena` takes them; the files are then the answers. May be repeated
    #[arg(long, value_name = "FILE", alias = "verdicts", requires = "preferences")]
    labels: Vec<PathBuf>,
    /// A judge or reward model; repeat it to compare several
    #[arg(long, value_name = "M", required_unless_present = "scores")]
    model: Vec<String>,
    /// A LoRA adapter, ours or PEFT's: one for each --model, or `none`
    #[arg(long, value_name = "DIR", requires = "model")]
    adapter: Vec<String>,
    /// Recorded scores or verdicts, instead of a model; the preferences then give the baseline
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = [
        "model", "reference_model", "kind", "label", "implicit", "upstream_limits", "JudgeArgs",
    ])]
    scores: Vec<PathBuf>,
    /// The same rows in another translation (or their scores, with --scores); may be repeated
    #[arg(long, value_name = "FILE")]
    other_translation: Vec<PathBuf>,
    /// Only these languages; `translation` stands for M-RewardBench's translation task
    #[arg(long, value_name = "CODE,...", value_delimiter = ',')]
    languages: Vec<String>,
    /// Also give the figures for each value of this column; may be repeated
    #[arg(long, value_name = "FIELD", value_parser = slice_field)]
    by: Vec<String>,
    /// Whose weighting gives the overall score [default: recognised by the subsets]
    #[arg(long)]
    benchmark: Option<Benchmark>,
    /// What a missing verdict earns [default: the benchmark's rule, or skip]
    #[arg(long)]
    unparsed: Option<Unparsed>,
    #[command(flatten)]
    resampling: BootstrapArgs,
    #[command(flatten)]
    pub output: OutputArgs,
    /// Keep prompts, responses and passages out of the report
    #[arg(long)]
    no_text: bool,
    /// Exit with 1 if more than this share of a model's rows or verdicts is missing
    #[arg(long, value_name = "SHARE", default_value_t = MAX_UNSCORED, value_parser = share)]
    max_unscored: f64,

    /// How to read a language model [default: generative, unless it has a reference or a reward card]
    #[arg(long, help_heading = "Models")]
    kind: Option<Kind>,
    /// The model that an implicit reward is measured against: one for each --model, or `none`
    #[arg(long, value_name = "M", help_heading = "Models")]
    reference_model: Vec<String>,
    /// Read implicit rewards with no reference model, in this way [default: mean]
    #[arg(long, num_args = 0..=1, default_missing_value = "mean", help_heading = "Models")]
    implicit: Option<Implicit>,
    /// The output to read, where a classifier has several
    #[arg(long, help_heading = "Models")]
    label: Option<String>,
    /// Cut inputs as the benchmark's own tool does, to compare with published figures
    #[arg(long, help_heading = "Models")]
    upstream_limits: bool,
    #[command(flatten)]
    input: AnswerArgs,
    #[command(flatten)]
    prompt: JudgeArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

pub(super) fn run(mode: &ShardMode, args: Args, caller: &Caller) -> Result<Reported> {
    for (flag, given) in
        [("--reference-model", &args.reference_model), ("--adapter", &args.adapter)]
    {
        if ![0, args.model.len()].contains(&given.len()) {
            return Err(Error::Usage(format!(
                "give one {flag} for each --model, in their order, or `{NONE}`"
            )));
        }
    }
    let adapter = |at: usize| args.adapter.get(at).map(String::as_str).filter(|&name| name != NONE);
    let Args { preferences, scores, other_translation, kind, label, implicit, unparsed, .. } = args;
    let BootstrapArgs { bootstrap, seed } = args.resampling;
    let (judge, upstream_limits) = (args.prompt.options(seed)?, args.upstream_limits);
    let settings = Settings {
        files: Files {
            preferences,
            labels: args.labels,
            queries: args.input.queries.clone(),
            passages: args.input.passages.clone(),
            scores,
            other_translation,
        },
        models: args
            .model
            .iter()
            .enumerate()
            .map(|(at, model)| adapted(model, adapter(at)))
            .collect(),
        reference_models: args.reference_model,
        scoring: ScoringOptions { kind, label, implicit, judge, upstream_limits },
        languages: args.languages,
        hints: args.input.options(),
        by: args.by,
        benchmark: args.benchmark,
        method: GradingOptions { unparsed, bootstrap, seed },
        no_text: args.no_text,
        max_unscored: args.max_unscored,
    };
    args.output.run::<AuditJob>(settings, mode, &args.runtime.context_for(caller)?)
}
