//! `dikast score`.

use std::io::{self, Seek, Write};
use std::path::PathBuf;

use super::input::InputArgs;
use super::judge_args::JudgeArgs;
use super::output;
use super::runtime::{ModelArgs, RuntimeArgs};
use crate::error::{Error, Result};
use crate::score::{Implicit, Task};
use crate::score_rows::{self, Options, Settings};

/// With `--json`, rows beyond this many bytes wait in a temporary file.
const ROWS_IN_MEMORY: usize = 16 << 20;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dikast score nli pairs.jsonl --model mdeberta-v3-base-xnli")]
pub(super) struct Args {
    /// What to score, and the fields of a row
    task: Task,
    /// A file or a folder of rows; - is standard input
    file: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
    /// Measure a language model's implicit (DPO) reward against the model that it was tuned from
    #[arg(long, value_name = "M")]
    reference_model: Option<String>,
    /// Exit with 1 if more than this share of the rows goes unscored
    #[arg(long, value_name = "SHARE", default_value_t = 0.5)]
    max_unscored: f64,
    /// Print one JSON document with the rows, the model's hashes and the work done
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    task_args: TaskArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

/// The flags that may differ from one call of a loaded model to the next.
#[derive(clap::Args)]
pub(crate) struct TaskArgs {
    /// The output to read, by name or index, where a classifier has several
    #[arg(long)]
    label: Option<String>,
    /// How the response's log-probabilities make a reward, with no reference model [default: mean]
    #[arg(long)]
    implicit: Option<Implicit>,
    /// A reward's row has only `text`, which is already in the model's template; no token is added
    #[arg(long)]
    rendered: bool,
    /// The seed for sampling
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    prompt: JudgeArgs,
}

impl TaskArgs {
    pub fn options(self, task: Task, has_reference_model: bool) -> Result<Options> {
        let Self { label, implicit, rendered, seed, input, prompt } = self;
        let (hints, prompt) = (input.options(), prompt.options(seed)?);
        Ok(Options { task, hints, label, has_reference_model, implicit, rendered, prompt })
    }
}

pub(super) fn run(args: Args) -> Result<()> {
    if !(0.0..=1.0).contains(&args.max_unscored) {
        return Err(Error::Usage("--max-unscored must be from 0 to 1".into()));
    }
    let Args { task, file, reference_model, max_unscored, json, .. } = args;
    let (model, options) =
        (args.model.name(), args.task_args.options(task, reference_model.is_some())?);
    let settings =
        Settings { file, model, reference_model, options, max_unscored, is_watched: !json };
    let mut held = tempfile::spooled_tempfile(ROWS_IN_MEMORY);
    let mut separator = "";
    let mut take = |rows: Vec<_>| {
        if !json {
            let lines = String::from_iter(rows.iter().map(|row| format!("{row}\n")));
            return output::offer(|stdout| stdout.write_all(output::inert_json(&lines).as_bytes()));
        }
        let list = output::pretty_json(&rows)?.replace('\n', "\n  ");
        let items = list[1..list.len() - 1].trim_end();
        write!(held, "{}{items}", std::mem::replace(&mut separator, ","))
            .map_err(Error::io(&std::env::temp_dir()))?;
        Ok(true)
    };
    let finished = score_rows::run(&settings, &args.runtime.context()?, &mut take)?;
    output::finish(finished, |report| {
        report.warnings.iter().for_each(|warning| output::warn(warning));
        let rest = output::pretty_json(report)?;
        let document = |stdout: &mut dyn Write| {
            write!(stdout, "{{\n  \"rows\": [")?;
            held.rewind().and_then(|()| io::copy(&mut held, stdout))?;
            writeln!(stdout, "\n  ],{}", &rest[1..])
        };
        if json { output::offer(document).map(drop) } else { Ok(()) }
    })
}
