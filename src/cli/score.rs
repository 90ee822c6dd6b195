//! `dikast score`.

use std::io::{self, Seek, Write};
use std::path::PathBuf;

use super::input::InputArgs;
use super::judge_args::JudgeArgs;
use super::output;
use super::runtime::{ModelArgs, RuntimeArgs};
use crate::error::{Error, Result};
use crate::score::{Implicit, Task};
use crate::score_rows::{self, Settings};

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
    /// The output to read, by name or index, where a classifier has several
    #[arg(long)]
    label: Option<String>,
    /// Measure a language model's implicit (DPO) reward against the model that it was tuned from
    #[arg(long, value_name = "M")]
    reference_model: Option<String>,
    /// How the response's log-probabilities make a reward, with no reference model [default: mean]
    #[arg(long)]
    implicit: Option<Implicit>,
    /// The seed for sampling
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Exit with 1 if more than this share of the rows goes unscored
    #[arg(long, value_name = "SHARE", default_value_t = 0.5)]
    max_unscored: f64,
    /// Print one JSON document with the rows, the model's hashes and the work done
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    prompt: JudgeArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

pub(super) fn run(args: Args) -> Result<()> {
    if !(0.0..=1.0).contains(&args.max_unscored) {
        return Err(Error::Usage("--max-unscored must be from 0 to 1".into()));
    }
    let Args { task, file, label, reference_model, implicit, max_unscored, json, .. } = args;
    let (hints, model, prompt) =
        (args.input.options(), args.model.name(), args.prompt.options(args.seed)?);
    let settings = Settings {
        task,
        file,
        hints,
        model,
        label,
        reference_model,
        implicit,
        prompt,
        max_unscored,
        is_watched: !json,
    };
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
