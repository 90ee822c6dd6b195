//! The keywords of a model that a program keeps loaded.

use std::path::PathBuf;

use super::input::InputArgs;
use super::runtime::{Caller, ModelArgs, RuntimeArgs};
use crate::arena::settings::EVIDENCE;
use crate::error::{Error, Result};
use crate::input::ReadOptions;
use crate::score::{Preset, RuntimeOptions};

#[derive(clap::Args)]
pub(crate) struct OpenArgs {
    #[command(flatten)]
    model: ModelArgs,
    #[arg(long)]
    reference_model: Option<String>,
    #[arg(long, conflicts_with_all = ["adapter", "reference_model"])]
    preset: Option<String>,
    #[arg(long, conflicts_with_all = ["adapter", "reference_model"])]
    nli_model: Option<String>,
    #[arg(long, conflicts_with_all = ["adapter", "reference_model"])]
    reranker_model: Option<String>,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

/// What is to be opened.
pub(crate) enum Wanted {
    Model { name: String, reference: Option<String> },
    Evidence { nli: String, reranker: String },
}

impl OpenArgs {
    pub fn settings(self, caller: &Caller) -> Result<(Wanted, RuntimeOptions)> {
        let Self { reference_model: reference, preset, nli_model, reranker_model, .. } = self;
        let (name, context) = (self.model.name(), self.runtime.context_for(caller)?);
        let wanted = if name == EVIDENCE && reference.is_none() {
            let usual = if context.on_gpu()? { "standard" } else { "small" };
            let Preset { nli, reranker, .. } = Preset::named(preset.as_deref().unwrap_or(usual))?;
            Wanted::Evidence {
                nli: nli_model.unwrap_or(nli),
                reranker: reranker_model.unwrap_or(reranker),
            }
        } else if preset.or(nli_model).or(reranker_model).is_some() {
            return Err(Error::Usage(
                "--preset, --nli-model and --reranker-model apply only to `evidence`".into(),
            ));
        } else {
            Wanted::Model { name, reference }
        };
        Ok((wanted, context.options))
    }
}

/// For grades, and for the rewards of `evidence`.
#[derive(clap::Args)]
pub(crate) struct AnswerRowArgs {
    #[arg(long)]
    pub criteria: Option<PathBuf>,
    #[arg(long, value_delimiter = ',')]
    pub only: Vec<String>,
    #[arg(long)]
    pub language: Option<String>,
    #[command(flatten)]
    input: InputArgs,
}

impl AnswerRowArgs {
    pub fn hints(&self) -> ReadOptions {
        self.input.options()
    }
}
