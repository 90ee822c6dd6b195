//! `dikast tune`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::input::AnswerArgs;
use super::output;
use super::rank::share;
use super::runtime::{ModelArgs, RuntimeArgs};
use crate::error::Result;
use crate::input::read_whole;
use crate::job::MAX_UNSCORED;
use crate::job::{self, Job, Render, ShardMode};
use crate::media::Sampling;
use crate::store::Output;
use crate::tune::dataset::Objective;
use crate::tune::{Files, head, lora};

const ADAPTER: &str = "The adapter";
const LEARNING: &str = "Learning";
const CLAIMS: &str = "Labelled claims";

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  dikast tune head preferences.jsonl --model smollm2-135m-instruct --out heads/mine"
)]
pub(super) struct Args {
    #[command(subcommand)]
    method: Method,
}

#[derive(clap::Subcommand)]
enum Method {
    /// Fit a reward head on a frozen model, with one cached pass for each answer
    Head(Box<HeadArgs>),
    /// Train a LoRA adapter: to write answers, to give rewards or to verify claims
    Lora(Box<LoraArgs>),
}

#[derive(clap::Args)]
struct Common {
    /// Verdicts on the answers in FILE, from people or from a larger judge
    #[arg(long, value_name = "FILE", num_args = 1..)]
    verdicts: Vec<PathBuf>,
    /// The folder to write. It then works wherever a model is named
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Replace another run in that folder
    #[arg(long)]
    overwrite: bool,
    /// The seed for every random choice
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Refuse to train if more than this share of the rows cannot be learnt from
    #[arg(long, value_name = "SHARE", default_value_t = MAX_UNSCORED, value_parser = share)]
    max_unscored: f64,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: AnswerArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast tune head preferences.jsonl --model smollm2-135m-instruct --out heads/mine
  dikast tune head answers.jsonl --verdicts runs/big/verdicts.jsonl --model smollm2-135m-instruct --out heads/distilled
  dikast arena new-answers.jsonl --judge heads/distilled --out runs/small")]
struct HeadArgs {
    /// Preferences, or answers if --verdicts is given
    file: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
    /// The L2 penalty, against the mean loss [default: chosen by cross-validation]
    #[arg(long, value_name = "X", value_parser = positive)]
    penalty: Option<f64>,
    /// Prompts are held out in this many folds, for the reported accuracy
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(3..))]
    folds: u16,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast tune lora training.jsonl --model smollm2-135m-instruct --out adapters/answers
  dikast tune lora preferences.jsonl --model smollm2-135m-instruct --out adapters/reward
  dikast tune lora claims.jsonl --media videos --model HuggingFaceTB/SmolVLM-256M-Instruct --out adapters/verifier

The same command again goes on from the last checkpoint. --max-tokens is 6144 unless it is given.")]
struct LoraArgs {
    /// Answers or conversations, preferences, or labelled claims
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A decoder or a vision-language model: a Hub id, a folder or a card
    #[arg(long, value_name = "M")]
    model: String,
    /// What to learn [default: whichever the rows suit]
    #[arg(long)]
    objective: Option<Objective>,
    /// A Jinja template that replaces the prompt of `generate`, or of a chat verifier
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    #[command(flatten)]
    common: Common,

    /// Go on training this adapter, ours or PEFT's, instead of a new one
    #[arg(long, value_name = "DIR", conflicts_with_all = ["rank", "alpha", "targets"], help_heading = ADAPTER)]
    adapter: Option<String>,
    /// The rank of each update
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=1024), help_heading = ADAPTER)]
    rank: u16,
    /// Updates are scaled by alpha over the rank
    #[arg(long, value_name = "X", default_value_t = 16.0, value_parser = positive, help_heading = ADAPTER)]
    alpha: f64,
    /// The projections to adapt, such as q_proj,v_proj [default: all in the text model's layers]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = ADAPTER)]
    targets: Vec<String>,
    /// The share of the adapter's inputs that is dropped
    #[arg(long, value_name = "SHARE", default_value_t = 0.05, value_parser = up_to_most, help_heading = ADAPTER)]
    dropout: f64,

    /// AdamW's rate. It falls in a straight line to 0
    #[arg(long, alias = "lr", value_name = "X", default_value_t = 2e-4, value_parser = positive, help_heading = LEARNING)]
    learning_rate: f64,
    /// The share of the steps over which the rate first rises
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = up_to_most, help_heading = LEARNING)]
    warm_up: f64,
    /// AdamW's decay
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = share, help_heading = LEARNING)]
    weight_decay: f64,
    /// Rows in a step
    #[arg(long, value_name = "N", default_value = "32", help_heading = LEARNING)]
    batch_size: NonZeroUsize,
    /// Tokens in one pass; a step's gradient is added up over its passes
    #[arg(long, value_name = "N", default_value = "2048", help_heading = LEARNING)]
    pass_tokens: NonZeroUsize,
    /// Run each layer again on the way back, to save memory [default: where memory is short]
    #[arg(long, help_heading = LEARNING)]
    recompute: bool,
    /// Times through the rows
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..), help_heading = LEARNING)]
    epochs: u16,
    /// End the training after this many steps
    #[arg(long, value_name = "N", help_heading = LEARNING)]
    max_steps: Option<NonZeroUsize>,
    /// The share of the prompts or topics to hold out
    #[arg(long, value_name = "SHARE", default_value_t = 0.1, value_parser = up_to_most, help_heading = LEARNING)]
    validation: f64,
    /// Save a checkpoint every so many steps [default: every five minutes]
    #[arg(long, value_name = "N", help_heading = LEARNING)]
    checkpoint_every: Option<NonZeroUsize>,
    /// Save and pause after this many more steps
    #[arg(long, value_name = "N", help_heading = LEARNING)]
    stop_after: Option<NonZeroUsize>,

    /// The articles that the labels in FILE are about, as for `claims`
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "verdicts", help_heading = CLAIMS)]
    predictions: Vec<PathBuf>,
    /// Their references
    #[arg(long, value_name = "FILE", requires = "predictions", help_heading = CLAIMS)]
    references: Option<PathBuf>,
    /// The folder of the sources that labels name
    #[arg(long, value_name = "DIR", help_heading = CLAIMS)]
    media: Option<PathBuf>,
    /// The most frames of one video [default: as many as one prompt takes, at one a second]
    #[arg(long, value_name = "N", requires = "media", help_heading = CLAIMS)]
    max_frames: Option<NonZeroUsize>,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&x: &f64| x > 0.0 && x.is_finite()).ok_or("expected a number above 0")
}

fn up_to_most(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|x| (0.0..=0.9).contains(x)).ok_or("expected a number from 0 to 0.9")
}

impl Common {
    fn files(&self, rows: Vec<PathBuf>) -> Files {
        let (queries, passages) = (self.input.queries.clone(), self.input.passages.clone());
        Files { rows, verdicts: self.verdicts.clone(), queries, passages, ..Files::default() }
    }

    fn run<J: Job<Report: Render + 'static>>(
        self,
        settings: J::Settings,
        runtime: &RuntimeArgs,
    ) -> Result<()> {
        let out = Output { path: self.out, overwrite: self.overwrite };
        let finished = job::run::<J>(settings, Some(&out), &ShardMode::Whole, &runtime.context()?)?;
        output::report(finished.boxed(), self.json)
    }
}

fn run_head(HeadArgs { file, model, penalty, folds, common, runtime }: HeadArgs) -> Result<()> {
    let settings = head::Settings {
        files: common.files(vec![file]),
        hints: common.input.options(),
        model: model.name(),
        hyperparameters: head::Hyperparameters { penalty, folds: folds.into(), seed: common.seed },
        max_unscored: common.max_unscored,
    };
    common.run::<head::HeadJob>(settings, &runtime)
}

fn run_lora(args: LoraArgs) -> Result<()> {
    let LoraArgs { predictions, references, media, common, mut runtime, .. } = args;
    let max_frames = args.max_frames.map_or(Sampling::default().max_frames, NonZeroUsize::get);
    let settings = lora::Settings {
        files: Files { predictions, references, media, ..common.files(args.files) },
        hints: common.input.options(),
        model: args.model,
        adapter: args.adapter,
        objective: args.objective,
        hyperparameters: lora::Hyperparameters {
            rank: args.rank.into(),
            alpha: args.alpha,
            targets: args.targets.iter().map(|target| target.trim().to_lowercase()).collect(),
            dropout: args.dropout,
            learning_rate: args.learning_rate,
            weight_decay: args.weight_decay,
            warm_up: args.warm_up,
            batch_size: args.batch_size.get(),
            epochs: args.epochs.into(),
            max_steps: args.max_steps.map(NonZeroUsize::get),
            validation: args.validation,
            template: args.template.as_deref().map(read_whole).transpose()?,
            sampling: Sampling { max_frames, ..Sampling::default() },
            seed: common.seed,
        },
        options: lora::RunOptions {
            pass_tokens: args.pass_tokens.get(),
            recompute: args.recompute,
            checkpoint_every: args.checkpoint_every.map(NonZeroUsize::get),
            stop_after: args.stop_after.map(NonZeroUsize::get),
            max_unscored: common.max_unscored,
        },
    };
    runtime.max_tokens = runtime.max_tokens.or(lora::TRAINING_TOKENS);
    common.run::<lora::Training>(settings, &runtime)
}

pub(super) fn run(args: Args) -> Result<()> {
    match args.method {
        Method::Head(args) => run_head(*args),
        Method::Lora(args) => run_lora(*args),
    }
}
