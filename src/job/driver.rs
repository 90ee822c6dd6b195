//! Takes a [`Job`] through its steps: as a whole, as one shard, or as the merge of its shards.

use std::path::PathBuf;

use serde::Serialize;

use super::{Context, Finished, Job, ModelSet, Render};
use crate::error::{Error, Result};
use crate::progress::Unit;
use crate::score::{CacheLocation, Work};
use crate::store::files::bytes;
use crate::store::shard::{CommandLine, Shard, ShardFile, Shards};
use crate::store::{Manifest, Output, OutputDir, REPORT};

/// A rehearsal starts on one item in so many, so that a run that is all cached pays little for it.
const SAMPLE: u32 = 16;

/// How much of a job this process does.
pub(crate) enum ShardMode {
    Whole,
    One(Shard, CommandLine),
    Merge(Shards),
}

/// What the driver holds for a job.
pub(crate) struct Setup<'a, J: Job> {
    pub context: &'a Context,
    pub manifest: Manifest<J::Kind>,
    pub models: ModelSet<J::Role>,
    pub folder: Option<OutputDir>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum JobReport<R> {
    Whole(R),
    Shard {
        shard: String,
        file: String,
        work: Work,
        warnings: Vec<String>,
        #[serde(skip)]
        folder: PathBuf,
    },
}

/// Every step before the long work. Unless the job `writes`, the folder is only checked and read.
pub(crate) fn prepare<'a, J: Job>(
    settings: J::Settings,
    output: Option<&Output>,
    writes: bool,
    context: &'a Context,
) -> Result<(J, Setup<'a, J>)> {
    let step = context.step("reading the input", 0, Unit::Bytes);
    let (data, manifest) = J::read(settings, context)?;
    drop(step);
    // Checked before any download, and again once the models are known and the folder is locked.
    output.map(|output| output.check(&manifest)).transpose()?;
    let mut setup = Setup { context, manifest, models: ModelSet::new(), folder: None };
    let mut job = J::open(data, &mut setup)?;
    (setup.manifest.models, setup.manifest.models_known) = (setup.models.infos(), true);
    if !setup.manifest.models.is_empty() {
        setup.manifest.runtime = Some(context.runtime()?.info());
    }
    setup.folder = output.filter(|_| writes).map(Output::lock).transpose()?;
    if let Some(output) = output
        && let Some(earlier) = output.check(&setup.manifest)?
    {
        job.resume(&earlier, output, &setup)?;
    }
    Ok((job, setup))
}

/// Finds out what the shard will cost, for the runtime to tell the user.
fn forecast<J: Job>(job: &mut J, shard: Shard, setup: &Setup<J>) -> Result<()> {
    if setup.manifest.models.is_empty() || setup.context.options.sources.progress.is_none() {
        return Ok(());
    }
    let runtime = setup.context.runtime()?;
    let mut cost = |shard| runtime.rehearse(|| job.rehearse(shard, setup));
    let could_be_long =
        cost(shard.sample(SAMPLE)).times(SAMPLE.into()).could_be_long(runtime.on_gpu());
    let run = if could_be_long { cost(shard) } else { Default::default() };
    runtime.expect(run, job.shortcuts());
    Ok(())
}

/// Runs a job, and saves its results if there is an `output`.
pub(crate) fn run<J: Job<Report: Render>>(
    settings: J::Settings,
    output: Option<&Output>,
    mode: &ShardMode,
    context: &Context,
) -> Result<Finished<JobReport<J::Report>>> {
    // A cluster's home folders are usually on a network file system, where the usual cache is not
    // safe. So shards and merges use a temporary one, unless one was named.
    let temporary = context.with(|options| options.cache = CacheLocation::Temporary);
    let context = match (mode, &context.options.cache) {
        (ShardMode::Whole, _) | (_, CacheLocation::Folder(_)) => context,
        _ => &temporary,
    };
    let cache = || context.runtime()?.cache().ok_or(Error::Run("shards need a cache".into()));

    let is_shard = matches!(mode, ShardMode::One(..));
    let (mut job, setup) = prepare::<J>(settings, output, !is_shard, context)?;
    match mode {
        ShardMode::Whole => forecast(&mut job, Shard::WHOLE, &setup)?,
        ShardMode::Merge(shards) => shards.load_into(&setup.manifest, cache()?)?,
        ShardMode::One(shard, command_line) => {
            let output = output.ok_or(Error::Usage("--shard needs --out".into()))?;
            let file = ShardFile::begin(output, *shard, command_line, &setup.manifest, cache()?)?;
            forecast(&mut job, *shard, &setup)?;
            job.run_shard(*shard, &setup)?;
            return Ok(Finished::ok(JobReport::Shard {
                shard: shard.to_string(),
                file: file.finish()?.to_string_lossy().into(),
                work: context.work(),
                warnings: context.warnings(),
                folder: output.path.clone(),
            }));
        }
    }

    let Finished { report, mut error, mut closing_note } = job.run(&setup)?;
    context.options.cancellation.check()?;
    if let Some(folder) = &setup.folder {
        let _guard = context.options.cancellation.guard();
        let _step = context.step("writing the results", 0, Unit::Bytes);
        let (pages, page) = (report.pages(), folder.path.join(REPORT));
        let saved = folder.save(&setup.manifest, |files| {
            job.write(&report, &setup, files)?;
            pages.iter().try_for_each(|(name, text)| files.write(name, bytes(text)))
        });
        match saved {
            // The report is still returned, so that a full disk does not take the results with it.
            Err(cause) => (error, closing_note) = (Some(cause), None),
            Ok(()) if pages.is_empty() => {}
            Ok(()) => closing_note = Some(format!("Report: {}", page.display())),
        }
    }
    Ok(Finished { report: JobReport::Whole(report), error, closing_note })
}
