//! The flags that shape a judge's prompt.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::load::read_text;
use crate::score::JudgeOptions;

#[derive(clap::Args, Debug, Clone)]
#[command(next_help_heading = "Prompting")]
pub(super) struct JudgeArgs {
    /// Your own criteria: a text file, or the text itself
    #[arg(long, value_name = "FILE|TEXT")]
    rubric: Option<String>,
    /// A Jinja template that replaces the whole prompt
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// Show a pairwise judge each query's reference answer
    #[arg(long)]
    show_reference: bool,
    /// Let the judge write its reasons, and read its last verdict
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    reasoning: Option<bool>,
    /// The most tokens that a reasoning judge may write [default: its card's, or 1024]
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
    /// A reasoning judge's temperature; 0 is greedy [default: its card's, or 0]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
}

fn read_rubric(given: &str) -> Result<String> {
    let path = Path::new(given);
    // A mistyped file name must not become the rubric.
    let looks_like_a_file = !given.contains(char::is_whitespace)
        && path.extension().is_some_and(|end| !end.is_empty() && end.is_ascii());
    let rubric =
        if path.exists() || looks_like_a_file { read_text(path)? } else { given.to_owned() };
    if rubric.trim().is_empty() {
        Err(Error::Usage("the rubric is empty".into()))
    } else {
        Ok(rubric)
    }
}

impl JudgeArgs {
    pub fn options(&self, seed: u64) -> Result<JudgeOptions> {
        self.options_over(JudgeOptions::default(), seed)
    }

    /// What the flags leave open is as in `kept`.
    pub fn options_over(&self, kept: JudgeOptions, seed: u64) -> Result<JudgeOptions> {
        Ok(JudgeOptions {
            rubric: self.rubric.as_deref().map(read_rubric).transpose()?.or(kept.rubric),
            template: self.template.as_deref().map(read_text).transpose()?.or(kept.template),
            show_reference: self.show_reference || kept.show_reference,
            reasoning: self.reasoning.or(kept.reasoning),
            max_new_tokens: self.max_new_tokens.or(kept.max_new_tokens),
            temperature: self.temperature.or(kept.temperature),
            seed,
        })
    }
}
