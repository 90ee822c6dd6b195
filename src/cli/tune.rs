//! `dikast tune`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::input::{self, AnswerArgs};
use super::output;
use super::rank::share;
use super::runtime::{ModelArgs, RuntimeArgs};
use crate::claims::labelled;
use crate::claims::settings::Files;
use crate::error::{Error, Result};
use crate::input::{ReadContext, as_answers, is_foreign_answer, read_rows, read_whole};
use crate::media::Sampling;
use crate::report::training;
use crate::tune::comparisons::Comparisons;
use crate::tune::dataset::{Dataset, Demonstration, Objective};
use crate::tune::lora::{Event, Sitting, Training};
use crate::tune::{head, lora};

const ADAPTER: &str = "The adapter";
const LEARNING: &str = "Learning";
const CLAIMS: &str = "Labelled claims";
/// MIRAGE-Bench's limit.
const TRAINING_TOKENS: Option<NonZeroUsize> = NonZeroUsize::new(6144);
/// Faster steps do not each get a line.
const LINE_INTERVAL: Duration = Duration::from_secs(2);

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
    #[arg(long, value_name = "SHARE", default_value_t = 0.1, value_parser = share)]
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
  dikast tune head answers.jsonl --verdicts runs/big/verdicts.jsonl --model smollm2-135m-instruct --out heads/pupil
  dikast arena new-answers.jsonl --judge heads/pupil --out runs/small")]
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

fn comparisons(file: &Path, common: &Common) -> Result<Comparisons> {
    let reading = common.input.reading();
    let mut data = match common.verdicts.as_slice() {
        [] => Comparisons::of_preferences(&read_rows(file, &reading)?, common.seed),
        verdicts => Comparisons::of_verdicts(&[file.to_owned()], verdicts, common.seed, &reading),
    }?;
    data.warnings.extend(input::finish(&reading)?);
    Ok(data)
}

fn run_head(args: HeadArgs) -> Result<ExitCode> {
    let HeadArgs { file, model, penalty, folds, common, runtime } = args;
    runtime.set_threads()?;
    let settings = head::Settings {
        penalty,
        folds: folds.into(),
        seed: common.seed,
        max_unscored: common.max_unscored,
    };
    let data = comparisons(&file, &common)?;
    let told = data.check_for_head(&settings)?;
    told.iter().for_each(|warning| output::warn(warning));
    let runtime = runtime.start()?;
    let model = runtime.open(&model.name())?;
    let report = head::run(data, &settings, (&runtime, &model), (&common.out, common.overwrite))?;
    let news: Vec<_> = report.warnings.iter().filter(|own| !told.contains(own)).cloned().collect();
    output::result(&report, &news, common.json, training::head)?;
    output::note(&format!("Use it with --model {0} or --judge {0}", common.out.display()));
    Ok(ExitCode::SUCCESS)
}

impl LoraArgs {
    fn dataset(&self, reading: &ReadContext, warnings: &mut Vec<String>) -> Result<Dataset> {
        let Common { verdicts, seed, .. } = &self.common;
        let dataset = if !self.predictions.is_empty() {
            let (predictions, labels) = (self.predictions.clone(), self.files.clone());
            let (references, media) = (self.references.clone(), self.media.clone());
            let files = Files { predictions, references, media, labels, ..Files::default() };
            Dataset::Verify(labelled::of_labels(&files, reading, warnings)?)
        } else if !verdicts.is_empty() {
            Dataset::Reward(Comparisons::of_verdicts(&self.files, verdicts, *seed, reading)?)
        } else {
            let rows = self.files.iter().map(|file| read_rows(file, reading));
            let mut rows = rows.collect::<Result<Vec<_>>>()?.concat();
            match self
                .objective
                .or(rows.first().map(Objective::suiting))
                .unwrap_or(Objective::Answers)
            {
                Objective::Answers => {
                    // A conversation is learnt as it stands.
                    let is_foreign = |row| is_foreign_answer(row) && !row.has("messages");
                    if rows.iter().any(is_foreign) || reading.has_joined_files() {
                        rows = as_answers(rows, reading)?;
                    }
                    Dataset::Answers(rows.iter().map(Demonstration::read).collect::<Result<_>>()?)
                }
                Objective::Reward => Dataset::Reward(Comparisons::of_preferences(&rows, *seed)?),
                Objective::Verify => {
                    Dataset::Verify(labelled::of_rows(&rows, self.media.as_deref(), warnings)?)
                }
            }
        };
        let own = dataset.objective();
        if self.objective.is_some_and(|asked| asked != own)
            || (self.media.is_some() && own != Objective::Verify)
        {
            let cause = "--verdicts goes with --objective reward, and --predictions and --media with --objective verify";
            return Err(Error::Usage(cause.into()));
        }
        Ok(dataset)
    }

    fn settings(&self) -> Result<lora::Settings> {
        let usual = Sampling::default();
        Ok(lora::Settings {
            rank: self.rank.into(),
            alpha: self.alpha,
            targets: self.targets.iter().map(|target| target.trim().to_lowercase()).collect(),
            dropout: self.dropout,
            learning_rate: self.learning_rate,
            weight_decay: self.weight_decay,
            warm_up: self.warm_up,
            batch_size: self.batch_size.get(),
            epochs: self.epochs.into(),
            max_steps: self.max_steps.map(NonZeroUsize::get),
            validation: self.validation,
            template: self.template.as_deref().map(read_whole).transpose()?,
            sampling: Sampling {
                max_frames: self.max_frames.map_or(usual.max_frames, NonZeroUsize::get),
                ..usual
            },
            seed: self.common.seed,
        })
    }

    fn sitting(&self) -> Sitting {
        Sitting {
            out: self.common.out.clone(),
            overwrite: self.common.overwrite,
            start: self.adapter.clone(),
            pass_tokens: self.pass_tokens.get(),
            recompute: self.recompute,
            checkpoint_every: self.checkpoint_every.map(NonZeroUsize::get),
            stop_after: self.stop_after.map(NonZeroUsize::get),
            max_unscored: self.common.max_unscored,
        }
    }
}

fn run_lora(mut args: LoraArgs) -> Result<ExitCode> {
    args.runtime.set_threads()?;
    args.runtime.max_tokens = args.runtime.max_tokens.or(TRAINING_TOKENS);
    let (mut warnings, settings) = (Vec::new(), args.settings()?);
    let reading = args.common.input.reading();
    let dataset = args.dataset(&reading, &mut warnings)?;
    warnings.extend(input::finish(&reading)?);
    let runtime = args.runtime.start()?;
    let model = runtime.open(&args.model)?;
    let mut training = Training::prepare(dataset, &runtime, &model, settings, args.sitting())?;
    training.report.warnings.splice(..0, warnings);
    let told = training.report.warnings.len();
    training.report.warnings.iter().for_each(|warning| output::warn(warning));

    let mut last_line = None::<Instant>;
    let report = training.run(&mut |event| match event {
        Event::Resumed(report) => {
            output::note(&format!("Going on from the checkpoint of step {}", report.steps))
        }
        Event::Validated(validation) => output::note(&training::validation(validation)),
        Event::Stepped(report) => {
            if report.steps == report.planned_steps
                || last_line.is_none_or(|at| at.elapsed() >= LINE_INTERVAL)
            {
                last_line = Some(Instant::now());
                output::note(&training::step(report));
            }
        }
    })?;
    output::result(&report, &report.warnings[told..], args.common.json, training::lora)?;
    output::note(&format!(
        "Use it with --adapter {0}, or as the model {0}",
        args.common.out.display()
    ));
    Ok(ExitCode::SUCCESS)
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    match args.method {
        Method::Head(args) => run_head(*args),
        Method::Lora(args) => run_lora(*args),
    }
}
