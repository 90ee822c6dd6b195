//! `dikast report`.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::output;
use super::runtime::context_without_models;
use crate::arena::export::Export;
use crate::arena::run::Run;
use crate::arena::run::manifest::ArenaRun;
use crate::error::{Error, Result};
use crate::grade::folder::{self as grades, GradeRun};
use crate::progress::Unit;
use crate::report::export;
use crate::report::page::{grade_page, page};
use crate::store::{Output, REPORT, RunKind};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dikast report runs/next --since runs/last
  dikast report runs/next --no-text --out shareable.html
  dikast report runs/next --format dpo --out pairs.jsonl")]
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
    /// Also print the results as one JSON document
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
    Csv,
    /// Training data: each query's best answer
    BestOfN,
    /// Training data: each query's best answer, and the worst one that it beat
    Dpo,
}

pub(super) fn run(args: Args) -> Result<()> {
    if grades::Run::is_in(&args.run) {
        if args.since.is_some() {
            return Err(Error::Usage(
                "--since applies to an arena; for grades, use `compare --against`".into(),
            ));
        }
        let run @ grades::Run { results, manifest, .. } = &grades::Run::open(&args.run)?;
        let text = match args.format() {
            Format::Html => grade_page(results, manifest, &run.details(!args.no_text)?),
            Format::Markdown => export::grades_markdown(results, manifest),
            Format::Csv => export::grades_csv(results),
            Format::BestOfN | Format::Dpo => {
                return Err(Error::Usage("training data comes from an arena's verdicts".into()));
            }
        };
        return args.deliver::<GradeRun>(&text, results);
    }
    let mut run = Run::open(&args.run)?;
    if let Some(since) = &args.since {
        let _step = context_without_models().step("comparing the runs", 0, Unit::Resamples);
        run.leaderboard.since = Some(run.changes_since(&Run::open(since)?)?);
    }
    let Run { leaderboard, manifest, .. } = &run;
    let training_data = |export: Export| {
        let records = run.records(!args.no_text)?;
        if !records.details.has_text {
            return Err(Error::Usage("training data needs the answers' text".into()));
        }
        leaderboard.boards.overall.caveats.blocking().for_each(|it| output::warn(&it.message));
        Ok(export.rows(&records, &manifest.job.method))
    };
    let text = match args.format() {
        Format::Html => page(leaderboard, manifest, &run.records(!args.no_text)?),
        Format::Markdown => export::markdown(leaderboard, manifest),
        Format::Csv => export::csv(leaderboard),
        Format::BestOfN => training_data(Export::BestOfN)?,
        Format::Dpo => training_data(Export::Dpo)?,
    };
    args.deliver::<ArenaRun>(&text, leaderboard)
}

impl Args {
    fn format(&self) -> Format {
        let by_name =
            |path: &PathBuf| clap::ValueEnum::from_str(path.extension()?.to_str()?, true).ok();
        self.format.or_else(|| self.out.as_ref().and_then(by_name)).unwrap_or(Format::Html)
    }

    fn deliver<K: RunKind>(&self, report: &str, results: &impl Serialize) -> Result<()> {
        let usual = || (self.format() == Format::Html).then(|| self.run.join(REPORT));
        match self.out.clone().or_else(usual).filter(|out| out != Path::new("-")) {
            Some(path) => {
                let out = Output { path, overwrite: self.overwrite };
                out.save_report::<K>(&self.run, report)?;
                output::note(&format!("Report: {}", out.path.display()));
            }
            None if self.json => {
                return Err(Error::Usage("--json and --out - cannot share standard output".into()));
            }
            None => output::print(report)?,
        }
        if self.json { output::print_json(results) } else { Ok(()) }
    }
}
