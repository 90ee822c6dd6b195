//! The flags of every command that runs a model.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use super::progress::Display;
use crate::cancel::Cancellation;
use crate::error::{Error, Result};
use crate::job::Context;
use crate::limits::THREADS;
use crate::load::Sources;
use crate::progress::Progress;
use crate::score::{CacheLocation, RuntimeOptions, stacked};

#[derive(clap::Args, Debug, Clone)]
#[command(next_help_heading = "Running models")]
pub(super) struct RuntimeArgs {
    /// auto, cpu, cuda, cuda:N, cuda:N,M,... (a replica on each) or metal
    #[arg(long, default_value = "auto")]
    device: String,
    /// auto, f32, bf16, f16 or int8. On the CPU, auto is f32; bf16 and int8 are faster, and move scores a little
    #[arg(long, default_value = "auto")]
    dtype: String,
    /// CPU threads [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Cut every input to this many tokens, if that is below the model's own limit
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<NonZeroUsize>,
    /// Plan weights and batches to fit in this much of each device's memory, as in 8GB or 500MiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_memory: Option<u64>,
    /// The folder of the result cache [default: ~/.cache/dikast]
    #[arg(long, value_name = "DIR", env = "DIKAST_CACHE")]
    cache: Option<PathBuf>,
    /// Neither read nor write the result cache
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    sources: SourceArgs,
}

#[derive(clap::Args, Debug, Clone)]
pub(super) struct SourceArgs {
    /// Never download; a file that is missing is an error
    #[arg(long)]
    offline: bool,
    /// A folder that `dikast models pull` filled, searched before the Hub cache
    #[arg(long, value_name = "DIR", env = "DIKAST_MODELS")]
    models_dir: Option<PathBuf>,
}

/// The one model of a command.
#[derive(clap::Args, Debug, Clone)]
pub(super) struct ModelArgs {
    /// A Hub id (owner/name[@revision]), a folder, a GGUF file (a path, or owner/name:FILE.gguf), a card's name or a card's file
    #[arg(long, value_name = "M")]
    model: String,
    /// A LoRA adapter for the model, ours or PEFT's: a folder or a Hub id
    #[arg(long, value_name = "DIR")]
    adapter: Option<String>,
}

impl ModelArgs {
    pub fn name(&self) -> String {
        adapted(&self.model, self.adapter.as_deref())
    }
}

/// The name of `model` with `--adapter` on top, if that was given.
pub(super) fn adapted(model: &str, adapter: Option<&str>) -> String {
    adapter.map_or_else(|| model.to_owned(), |adapter| stacked(model, adapter))
}

impl SourceArgs {
    pub fn sources(&self, caller: &Caller) -> Sources {
        Sources {
            offline: self.offline,
            models_dir: self.models_dir.clone(),
            progress: Some(Arc::clone(&caller.progress)),
        }
    }
}

/// In bytes, which a number with no unit is too.
fn size(text: &str) -> Result<u64, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[number.len()..].to_lowercase().as_str() {
        "" | "b" => 1e0,
        "kb" => 1e3,
        "mb" => 1e6,
        "gb" => 1e9,
        "kib" => 1024_f64,
        "mib" => 1024_f64.powi(2),
        "gib" => 1024_f64.powi(3),
        _ => 0.0,
    };
    let bytes = number.trim().parse::<f64>().map(|number| number * unit).ok();
    let usable = bytes.filter(|bytes| (1.0..1e15).contains(bytes));
    usable.map(|bytes| bytes as u64).ok_or("expected a size such as 8GB or 500MiB")
}

pub(super) fn set_threads(threads: Option<NonZeroUsize>) -> Result<()> {
    let Some(threads) = threads.map(NonZeroUsize::get) else { return Ok(()) };
    if threads > THREADS {
        return Err(Error::Usage(format!("--threads is more than the limit of {THREADS}")));
    }
    match rayon::ThreadPoolBuilder::new().num_threads(threads).build_global() {
        // With no pool at all, asking for its size would panic.
        Err(cause) if std::error::Error::source(&cause).is_some() => {
            Err(Error::Run(format!("{threads} threads cannot be started: {cause}")))
        }
        Err(_) if rayon::current_num_threads() != threads => Err(Error::Usage(format!(
            "--threads: this process has started {} already, and only its first call can choose",
            rayon::current_num_threads()
        ))),
        _ => Ok(()),
    }
}

/// Who hears of a job's progress, and may stop it.
pub(crate) struct Caller {
    pub progress: Arc<dyn Progress>,
    pub cancellation: Arc<Cancellation>,
}

impl Caller {
    /// A program, which cancels through the one that hears of the `progress`.
    pub fn program(progress: Arc<dyn Progress>) -> Self {
        Self { cancellation: Cancellation::following(Arc::clone(&progress)).into(), progress }
    }

    pub(super) fn terminal() -> Self {
        Self { progress: Arc::new(Display), cancellation: Arc::clone(&super::CANCELLATION) }
    }

    /// `options` for work that this caller follows.
    pub fn follow(&self, mut options: RuntimeOptions) -> RuntimeOptions {
        options.sources.progress = Some(Arc::clone(&self.progress));
        RuntimeOptions { cancellation: Arc::clone(&self.cancellation), ..options }
    }

    pub(super) fn context_without_models(&self) -> Context {
        Context::new(self.follow(RuntimeOptions::default()))
    }
}

pub(super) fn context_without_models() -> Context {
    Caller::terminal().context_without_models()
}

impl RuntimeArgs {
    pub fn context(&self) -> Result<Context> {
        self.context_for(&Caller::terminal())
    }

    /// It also applies `--threads`, so call it before any parallel work.
    pub fn context_for(&self, caller: &Caller) -> Result<Context> {
        set_threads(self.threads)?;
        Ok(Context::new(RuntimeOptions {
            device: self.device.clone(),
            dtype: self.dtype.clone(),
            cache: match &self.cache {
                _ if self.no_cache => CacheLocation::None,
                Some(folder) => CacheLocation::Folder(folder.clone()),
                None => CacheLocation::Default,
            },
            max_memory: self.max_memory,
            models_at_once: 1,
            dry_run: false,
            cancellation: Arc::clone(&caller.cancellation),
            sources: self.sources.sources(caller),
            max_tokens: self.max_tokens.map(NonZeroUsize::get),
        }))
    }
}
