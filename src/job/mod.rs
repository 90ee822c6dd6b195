//! What all jobs share. A job is a function from its settings and a [`Context`] to a report.
//! Those that write a folder implement [`Job`], and [`run`] drives them.

mod context;
mod driver;
mod failures;
mod models;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::context::{Context, ModelUsage};
pub(crate) use self::driver::{JobReport, Setup, ShardMode, prepare, run};
pub(crate) use self::failures::{Failures, Finished, MAX_UNSCORED};
pub(crate) use self::models::ModelSet;
use crate::error::{Error, Result};
use crate::store::shard::Shard;
use crate::store::{Manifest, Output, RunKind, Staging};

/// The steps of a job, in the order in which the driver takes them. Whatever can be refused is
/// refused before the long work.
pub(crate) trait Job: Sized {
    /// Everything that can change the result, but for the runtime's options.
    type Settings: Serialize + DeserializeOwned;
    /// The input, read and checked.
    type Data;
    /// What each model is for.
    type Role: Ord + Serialize;
    type Kind: RunKind;
    /// What `--json` prints.
    type Report: Serialize;

    /// Reads and checks all that needs no model.
    fn read(
        settings: Self::Settings,
        context: &Context,
    ) -> Result<(Self::Data, Manifest<Self::Kind>)>;

    /// Finds, downloads and checks the models, and adds them to `setup`. No weights load yet.
    fn open(data: Self::Data, setup: &mut Setup<Self>) -> Result<Self>;

    /// Takes up the work of the `earlier` run in the output folder.
    fn resume(
        &mut self,
        _earlier: &Manifest<Self::Kind>,
        _output: &Output,
        _setup: &Setup<Self>,
    ) -> Result<()> {
        Ok(())
    }

    /// Asks the models about the shard's items, so that the cache has their replies.
    fn run_shard(&mut self, _shard: Shard, _setup: &Setup<Self>) -> Result<()> {
        Err(Error::Usage("this job cannot be split into shards".into()))
    }

    /// Asks the models what the shard would ask, and changes nothing. They give no replies, and the user
    /// hears how long the whole run will take. Without this, each long stage is foretold as it starts.
    fn rehearse(&mut self, _shard: Shard, _setup: &Setup<Self>) -> Result<()> {
        Ok(())
    }

    /// The job's own flags that would shorten this run.
    fn shortcuts(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn run(&mut self, setup: &Setup<Self>) -> Result<Finished<Self::Report>>;

    /// Writes the folder's files, but for the manifest and the [pages](Render::pages).
    fn write(&self, report: &Self::Report, setup: &Setup<Self>, files: &Staging) -> Result<()>;
}

/// How people see a report. The `report` module implements it.
pub(crate) trait Render {
    /// For a terminal.
    fn text(&self) -> String;

    fn warnings(&self) -> &[String];

    /// For a notebook: the conclusion and the main tables, as a piece of HTML.
    fn html(&self) -> Option<String> {
        None
    }

    /// Whether the gate passed, if one was asked for.
    fn passed(&self) -> Option<bool> {
        None
    }

    /// The names and contents of the reports in the job's folder.
    fn pages(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}

/// Any job's report, for people or for programs.
pub(crate) trait Document: Render {
    /// What `--json` prints.
    fn json(&self) -> Result<String>;
}

impl<R: Render + Serialize> Document for R {
    fn json(&self) -> Result<String> {
        serde_json::to_string_pretty(self).map_err(|error| Error::Run(error.to_string()))
    }
}
