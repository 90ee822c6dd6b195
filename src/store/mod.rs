//! What jobs keep on disk. Every job's folder has a [`Manifest`], is guarded by an [`OutputDir`]
//! and is saved by one commit.

mod commit;
mod differences;
pub(crate) mod files;
mod format;
mod input_file;
mod manifest;
mod output;
pub(crate) mod shard;

pub(crate) use self::commit::{MANIFEST, Staging, locate};
pub(crate) use self::differences::{differences, model_differences};
pub(crate) use self::format::{Format, FormatTag};
pub(crate) use self::input_file::InputFile;
pub(crate) use self::manifest::{Manifest, Provenance, RunKind};
pub(crate) use self::output::{Output, OutputDir};

/// The report page of any job that has one.
pub(crate) const REPORT: &str = "report.html";
