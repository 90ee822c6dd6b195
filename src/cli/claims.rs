//! `dikast claims`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::ValueEnum;

use super::Reported;
use super::input::AnswerArgs;
use super::job_args::{BootstrapArgs, OutputArgs};
use super::rank::share;
use super::runtime::{Caller, RuntimeArgs, adapted};
use crate::claims::ClaimsJob;
use crate::claims::settings::{
    Against, Files, Metric, ModelNames, Reading, RougeWords, Scope, Settings, Unlabelled,
};
use crate::error::{Error, Result};
use crate::input::{language_code, read_whole};
use crate::job::MAX_UNSCORED;
use crate::job::ShardMode;
use crate::media::Sampling;
use crate::score::Pooling;

const VERIFYING: &str = "Verifying";
const BASELINES: &str = "Baselines";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// InfoF1 and CiteF1 against the reference, ROUGE and BERTScore
    Quick,
    /// Every metric, with InfoF1 and CiteF1 against the collection
    Full,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast claims --predictions examples/answers.jsonl --out runs/claims
  dikast claims --predictions a.json b.json --references refs.json --suite quick
  dikast claims --predictions a.json --references refs.json --against collection --media videos")]
pub(super) struct Args {
    /// A file in MiRAGE's layout for each system, or answer records
    #[arg(long, value_name = "FILE", num_args = 1.., required = true)]
    predictions: Vec<PathBuf>,
    /// Each topic's reference and sources, in MiRAGE's layout; answer records can bring their own
    #[arg(long, value_name = "FILE")]
    references: Option<PathBuf>,
    /// What the predicted claims are held against [default: reference]
    #[arg(long)]
    against: Option<Against>,
    /// The folder of the sources: video, image, audio and text files named after their ids
    #[arg(long, value_name = "DIR")]
    media: Option<PathBuf>,
    /// What to compute
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        ignore_case = true,
        default_value = "info,cite"
    )]
    metrics: Vec<Metric>,
    /// A ready choice of metrics
    #[arg(long, conflicts_with = "metrics")]
    suite: Option<Suite>,
    /// A chat model that splits sentences into claims, where none are supplied [default: one claim a sentence]
    #[arg(long, value_name = "M")]
    decomposer: Option<String>,
    /// The importance of claims: rows with topic, claim and weight
    #[arg(long, value_name = "FILE", conflicts_with = "decomposer")]
    weights: Option<PathBuf>,
    /// Count a claim that an article repeats once in information precision
    #[arg(long)]
    distinct_claims: bool,
    /// The language of articles that state none, for splitting sentences
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    #[command(flatten)]
    resampling: BootstrapArgs,
    #[command(flatten)]
    pub output: OutputArgs,
    /// Keep articles, claims and evidence out of the folder and the report
    #[arg(long)]
    no_text: bool,
    /// Exit with 1 if more than this share of the items of a system's score goes unscored
    #[arg(long, value_name = "SHARE", default_value_t = MAX_UNSCORED, value_parser = share)]
    max_unscored: f64,

    /// An NLI, chat or vision-language model [default: mDeBERTa]
    #[arg(long, value_name = "M", help_heading = VERIFYING)]
    verifier: Option<String>,
    /// A LoRA adapter for that verifier, ours or PEFT's: a folder or a Hub id
    #[arg(long, value_name = "DIR", requires = "verifier", help_heading = VERIFYING)]
    adapter: Option<String>,
    /// How text is read [default: search with an NLI model, else whole]
    #[arg(long, help_heading = VERIFYING)]
    reading: Option<Reading>,
    /// A Jinja template with `evidence` and `claim`, which replaces a chat verifier's prompt for text
    #[arg(long, value_name = "FILE", help_heading = VERIFYING)]
    template: Option<PathBuf>,
    /// The model that looks at frames [default: the verifier if it sees, else SmolVLM-256M, or Qwen2.5-VL-7B on a GPU]
    #[arg(long, value_name = "M", help_heading = VERIFYING)]
    vision_model: Option<String>,
    /// The model that transcribes speech, or `none` [default: whisper-base, or whisper-large-v3-turbo on a GPU]
    #[arg(long, value_name = "M", help_heading = VERIFYING)]
    speech_model: Option<String>,
    /// Frames a second to take from a video
    #[arg(long, value_name = "X", default_value_t = Sampling::default().fps, value_parser = rate, help_heading = VERIFYING)]
    fps: f64,
    /// The most frames of one video; they are spread evenly over it
    #[arg(long, value_name = "N", help_heading = VERIFYING)]
    max_frames: Option<NonZeroUsize>,
    /// The least probability that counts as support, where no calibration gives one
    #[arg(long, value_name = "P", default_value_t = 0.5, value_parser = share, help_heading = VERIFYING)]
    threshold: f64,
    /// Fit the threshold on these labelled claims, and test it on topics left out of the fit
    #[arg(long, value_name = "FILE", num_args = 1.., help_heading = VERIFYING)]
    calibrate: Vec<PathBuf>,
    /// Use the calibration.json of an earlier run
    #[arg(long, value_name = "FILE", conflicts_with = "calibrate", help_heading = VERIFYING)]
    calibration: Option<PathBuf>,
    /// Recorded judgements, instead of a model
    #[arg(long, value_name = "FILE", num_args = 1.., help_heading = VERIFYING, conflicts_with_all = [
        "verifier", "reading", "template", "vision_model", "speech_model", "fps", "max_frames", "threshold",
        "calibrate", "calibration", "decomposer",
    ])]
    labels: Vec<PathBuf>,
    /// What a claim earns that the labels do not judge
    #[arg(long, default_value = "skip", requires = "labels", help_heading = VERIFYING)]
    unlabelled: Unlabelled,

    /// What ROUGE takes for words
    #[arg(long, default_value = "ascii", help_heading = BASELINES)]
    rouge_words: RougeWords,
    /// BERTScore's encoder [default: roberta-base, or roberta-large on a GPU]
    #[arg(long, value_name = "M", help_heading = BASELINES)]
    bertscore_model: Option<String>,
    /// The layer whose states BERTScore compares [default: the bert-score package's]
    #[arg(long, value_name = "N", help_heading = BASELINES)]
    bertscore_layer: Option<NonZeroUsize>,
    /// The chat model behind ARGUE and RAGAS [default: SmolLM2-135M, or Qwen3-4B on a GPU]
    #[arg(long, value_name = "M", help_heading = BASELINES)]
    writer: Option<String>,
    /// The embedding model of RAGAS's answer relevance [default: all-MiniLM-L6-v2]
    #[arg(long, value_name = "M", help_heading = BASELINES)]
    embedder: Option<String>,
    /// Which of the embedder's states stand for a text [default: as its files say, or else mean for an encoder and last for a decoder]
    #[arg(long, help_heading = BASELINES)]
    pooling: Option<Pooling>,
    #[command(flatten)]
    input: AnswerArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&fps| fps > 0.0 && fps <= 120.0)
        .ok_or("expected a number above 0, up to 120")
}

impl Args {
    fn scope(&self) -> Result<Scope> {
        let (metrics, against) = match self.suite {
            None => (self.metrics.as_slice(), Against::Reference),
            Some(Suite::Quick) => (
                &[Metric::Info, Metric::Cite, Metric::Rouge, Metric::Bertscore][..],
                Against::Reference,
            ),
            Some(Suite::Full) => (Metric::value_variants(), Against::Collection),
        };
        let scope = Scope {
            metrics: metrics.iter().copied().collect(),
            against: self.against.unwrap_or(against),
            distinct_claims: self.distinct_claims,
        };
        let (bertscore, ragas) = (scope.has(Metric::Bertscore), scope.has(Metric::Ragas));
        let flags = [
            ("--verifier", self.verifier.is_some(), scope.verifies()),
            ("--decomposer", self.decomposer.is_some(), scope.verifies()),
            ("--calibrate", !self.calibrate.is_empty(), scope.verifies()),
            ("--calibration", self.calibration.is_some(), scope.verifies()),
            ("--rouge-words", self.rouge_words != RougeWords::Ascii, scope.has(Metric::Rouge)),
            ("--bertscore-model", self.bertscore_model.is_some(), bertscore),
            ("--bertscore-layer", self.bertscore_layer.is_some(), bertscore),
            ("--writer", self.writer.is_some(), ragas || scope.has(Metric::Argue)),
            ("--embedder", self.embedder.is_some(), ragas),
            ("--pooling", self.pooling.is_some(), ragas),
        ];
        match flags.into_iter().find(|&(_, given, used)| given && !used) {
            Some((flag, ..)) => Err(Error::Usage(format!(
                "none of the chosen metrics uses {flag}; add one with --metrics or --suite"
            ))),
            None => Ok(scope),
        }
    }
}

pub(super) fn run(mode: &ShardMode, args: Args, caller: &Caller) -> Result<Reported> {
    let (scope, hints) = (args.scope()?, args.input.options());
    let max_frames = args.max_frames.map_or(Sampling::default().max_frames, NonZeroUsize::get);
    let settings = Settings {
        files: Files {
            predictions: args.predictions,
            references: args.references,
            media: args.media,
            weights: args.weights,
            labels: args.labels,
            calibrate: args.calibrate,
            calibration: args.calibration,
            queries: args.input.queries,
            passages: args.input.passages,
        },
        scope,
        language: language_code(args.language.as_deref().unwrap_or_default()),
        hints,
        models: ModelNames {
            verifier: args.verifier.map(|model| adapted(&model, args.adapter.as_deref())),
            vision: args.vision_model,
            speech: args.speech_model,
            decomposer: args.decomposer,
            writer: args.writer,
            embedder: args.embedder,
            bertscore: args.bertscore_model,
        },
        template: args.template.as_deref().map(read_whole).transpose()?,
        reading: args.reading,
        sampling: Sampling { fps: args.fps, max_frames },
        threshold: args.threshold,
        unlabelled: args.unlabelled,
        rouge_words: args.rouge_words,
        bertscore_layer: args.bertscore_layer.map(NonZeroUsize::get),
        pooling: args.pooling,
        bootstrap: args.resampling.bootstrap,
        seed: args.resampling.seed,
        no_text: args.no_text,
        max_unscored: args.max_unscored,
    };
    args.output.run::<ClaimsJob>(settings, mode, &args.runtime.context_for(caller)?)
}
