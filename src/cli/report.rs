//! `dikast report`.

use std::path::{Path, PathBuf};

use super::output;
use crate::arena::run::Run;
use crate::arena::run::changes::Changes;
use crate::error::{Error, Result};
use crate::report::{export, page::page};
use crate::store::REPORT;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast report runs/next --since runs/last
  dikast report runs/next --no-text --out shareable.html")]
pub(super) struct Args {
    /// A run folder
    run: PathBuf,
    /// Show what changed since this run
    #[arg(long, value_name = "RUN")]
    since: Option<PathBuf>,
    /// Leave out queries and answers
    #[arg(long)]
    no_text: bool,
    /// What to write [default: by the name of --out, else html]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Where to write; - is standard output [default: RUN/report.html for html, else -]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Replace that file even if it is not a report
    #[arg(long, requires = "out")]
    overwrite: bool,
    /// Also print the leaderboard as one JSON document
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
    Csv,
}

pub(super) fn run(args: Args) -> Result<()> {
    let mut run = Run::open(&args.run)?;
    if let Some(since) = &args.since {
        run.leaderboard.since =
            Some(Changes::new(&Run::open(since)?, &run.leaderboard.boards.overall, &run.manifest));
    }
    let by_name =
        |path: &PathBuf| clap::ValueEnum::from_str(path.extension()?.to_str()?, true).ok();
    let format =
        args.format.or_else(|| args.out.as_ref().and_then(by_name)).unwrap_or(Format::Html);
    let (leaderboard, manifest) = (&run.leaderboard, &run.manifest);
    let text = match format {
        Format::Html => {
            page(leaderboard, manifest, &if args.no_text { Vec::new() } else { run.examples()? })
        }
        Format::Markdown => export::markdown(leaderboard, manifest),
        Format::Csv => export::csv(leaderboard),
    };
    let out = args.out.or_else(|| (format == Format::Html).then(|| args.run.join(REPORT)));
    match out.filter(|out| out != Path::new("-")) {
        Some(out) => {
            run.save_report(&out, &text, args.overwrite)?;
            output::note(&format!("Report: {}", out.display()));
        }
        None if args.json => {
            return Err(Error::Usage("--json and --out - cannot share standard output".into()));
        }
        None => output::print(&text)?,
    }
    if args.json {
        output::print_json(leaderboard)?;
    }
    Ok(())
}
