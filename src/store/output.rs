//! The folder that a job writes, and when it may replace what is there.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::commit::{INCOMPLETE_MANIFEST, names_in, recover};
use super::files::{bytes, hash_of, json, write_whole};
use super::{MANIFEST, Manifest, RunKind, Staging, locate};
use crate::error::{Error, Result};

/// Where results are to go: `--out` and `--overwrite`.
#[derive(Debug, Clone)]
pub(crate) struct Output {
    pub path: PathBuf,
    pub overwrite: bool,
}

fn file_names<K: RunKind>() -> impl Iterator<Item = &'static str> {
    [MANIFEST].iter().chain(K::DATA_FILES).chain(K::REPORTS).copied()
}

impl Output {
    /// Refuses a folder in which the run of `manifest` would destroy something. Gives the run
    /// there that it continues, if there is one. Nothing is written.
    pub fn check<K: RunKind>(&self, manifest: &Manifest<K>) -> Result<Option<Manifest<K>>> {
        let folder = &self.path;
        let refuse = |cause: &str| Err(Error::file(folder, cause));
        if folder.exists() && !folder.is_dir() {
            return refuse("this is a file, and --out needs a folder");
        } else if K::IS_MODEL && folder.join("config.json").exists() {
            return refuse("it holds a model; choose another folder");
        }
        let holds_input = |path: PathBuf| {
            manifest.inputs.iter().any(|input| Path::new(&input.path).starts_with(&path))
        };
        if let Some(name) =
            file_names::<K>().find(|name| folder.join(name).canonicalize().is_ok_and(holds_input))
        {
            let cause =
                format!("the run would replace its own input, {name}; choose another --out");
            return refuse(&cause);
        }
        let others = names_in(folder).into_iter().flatten();
        let mut others = others.filter(|name| K::IS_MODEL && !name.starts_with(".dikast-"));
        let ours = file_names::<K>().find(|name| locate(folder, name).is_some());
        let Some(present) = ours.map(str::to_owned).or_else(|| others.next()) else {
            return Ok(None);
        };
        let cause = match Manifest::read(folder) {
            Ok(earlier) => match K::conflict(manifest, &earlier) {
                None => return Ok(Some(earlier)),
                Some(conflict) => format!("this folder holds {conflict}"),
            },
            Err(Error::Input { cause, .. }) if present == MANIFEST => {
                format!("{MANIFEST}: {cause}")
            }
            Err(_) => format!("{present} is here, and is not part of a run that dikast can read"),
        };
        if self.overwrite {
            return Ok(None);
        }
        refuse(&format!("{cause}; choose another --out, or replace it with --overwrite"))
    }

    /// For a job that writes one file: refuses one that is there already, or cannot be written.
    pub fn check_as_file(&self) -> Result<()> {
        let Self { path, overwrite } = self;
        if path.is_dir() || (path.exists() && !overwrite) {
            return Err(Error::file(path, "it exists; choose another file, or pass --overwrite"));
        }
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let tried = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        tried.map(drop).map_err(|cause| Error::file(path, cause))
    }

    /// Writes a report of the run in `folder`, and never over its data.
    pub fn save_report<K: RunKind>(&self, folder: &Path, report: &str) -> Result<()> {
        let (path, target) = (&self.path, self.path.canonicalize().ok());
        let is_target = |name: &&str| folder.join(name).canonicalize().ok() == target;
        let cause = if target.is_some() && K::DATA_FILES.iter().chain([&MANIFEST]).any(is_target) {
            "this is part of the run; choose another --out"
        } else if !self.overwrite && holds_something_else(path, report) {
            "this file is not a report; choose another --out, or replace it with --overwrite"
        } else {
            return write_whole(path, bytes(report));
        };
        Err(Error::file(path, cause))
    }

    /// Makes the folder, keeps other runs out of it, recovers from a killed save, and tries a write.
    pub fn lock(&self) -> Result<OutputDir> {
        let lock = || {
            fs::create_dir_all(&self.path)?;
            // Not every file system can lock a folder.
            let _lock = File::open(&self.path).ok();
            if let Some(Err(TryLockError::WouldBlock)) = _lock.as_ref().map(File::try_lock) {
                return Err(io::Error::other("another dikast is writing to this folder"));
            }
            recover(&self.path)?;
            tempfile::tempfile_in(&self.path).map(|_| OutputDir { path: self.path.clone(), _lock })
        };
        lock().map_err(|error| {
            Error::file(&self.path, format!("the results cannot be saved here: {error}"))
        })
    }
}

/// Every report of one format opens with the same words.
fn holds_something_else(path: &Path, report: &str) -> bool {
    const OPENING: usize = 140;
    let first_line = report.lines().next().unwrap_or_default().as_bytes();
    let opening = &first_line[..first_line.len().min(OPENING)];
    let mut found = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(opening.len() as u64).read_to_end(&mut found));
    read.is_ok_and(|bytes| bytes > 0) && found != opening
}

/// A folder that no other dikast writes, until this is dropped or the process ends.
pub(crate) struct OutputDir {
    pub path: PathBuf,
    _lock: Option<File>,
}

impl OutputDir {
    /// Replaces the run's files with those that `write` gives, all at once.
    pub fn save<K: RunKind>(
        &self,
        manifest: &Manifest<K>,
        write: impl FnOnce(&Staging) -> Result<()>,
    ) -> Result<()> {
        let (files, mut manifest) = (Staging::new(&self.path)?, manifest.clone());
        write(&files)?;
        for &name in K::DATA_FILES {
            let Some(path) = files.written(name) else { continue };
            manifest.files.insert(name.into(), hash_of(&path).map_err(Error::io(&path))?);
        }
        files.write(MANIFEST, json(&manifest))?;
        manifest.complete = false;
        files.write(INCOMPLETE_MANIFEST, json(&manifest))?;
        files.commit(file_names::<K>())
    }
}
