//! Replaces several files of a folder at once.
//!
//! They are written to a hidden folder, and one rename of that folder commits them. They are then
//! moved into place one by one. Readers look in the hidden folder first, and the next writer
//! finishes the move, so a kill at any moment leaves either all the old files or all the new.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::files::{Contents, UNFINISHED_PREFIX, fill};
use crate::error::{Error, Result};

pub(crate) const MANIFEST: &str = "manifest.json";
/// Stands in for the manifest during the move, for programs that read the folder themselves.
pub(super) const INCOMPLETE_MANIFEST: &str = "manifest.incomplete";
/// The hidden folder, once it is committed.
const COMMITTED: &str = ".dikast-commit";
/// An empty file with this suffix says that the commit deletes the file of that name.
const REMOVED: &str = ".removed";

/// Where the committed version of a folder's file is, if it has one.
pub(crate) fn locate(folder: &Path, name: &str) -> Option<PathBuf> {
    let committed = folder.join(COMMITTED);
    let is_removed = committed.join(format!("{name}{REMOVED}")).exists();
    [committed.join(name), folder.join(name)].into_iter().find(|path| !is_removed && path.exists())
}

/// The new files of a folder. Dropping it leaves the folder untouched.
pub(crate) struct Staging<'a> {
    folder: &'a Path,
    hidden: TempDir,
}

impl<'a> Staging<'a> {
    pub(super) fn new(folder: &'a Path) -> Result<Self> {
        let hidden = tempfile::Builder::new().prefix(UNFINISHED_PREFIX).tempdir_in(folder);
        Ok(Self { folder, hidden: hidden.map_err(Error::io(folder))? })
    }

    /// `name` may be a path. Its first folder is then replaced as a whole.
    pub fn write(&self, name: &str, contents: impl Contents) -> Result<()> {
        let path = self.hidden.path().join(name);
        let write = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            fill(&File::create(&path)?, contents)
        };
        write().map_err(Error::io(&self.folder.join(name)))
    }

    pub(super) fn written(&self, name: &str) -> Option<PathBuf> {
        Some(self.hidden.path().join(name)).filter(|path| path.exists())
    }

    /// Those of the folder's files in `replaced` that have no new version are deleted.
    pub(super) fn commit<'n>(self, replaced: impl Iterator<Item = &'n str>) -> Result<()> {
        for name in replaced {
            if self.written(name).is_none() && self.folder.join(name).exists() {
                self.write(&format!("{name}{REMOVED}"), |_: &mut dyn io::Write| Ok(()))?;
            }
        }
        sync(self.hidden.path());
        fs::rename(self.hidden.path(), self.folder.join(COMMITTED))
            .and_then(|()| finish_commit(self.folder))
            .map_err(Error::io(self.folder))
    }
}

/// Finishes a save that was killed after its commit, and discards any that was killed before.
pub(super) fn recover(folder: &Path) -> io::Result<()> {
    for name in names_in(folder)? {
        if name.starts_with(UNFINISHED_PREFIX) {
            remove(&folder.join(name))?;
        } else if name == COMMITTED {
            finish_commit(folder)?;
        }
    }
    Ok(())
}

/// Every step may be taken again after a kill.
fn finish_commit(folder: &Path) -> io::Result<()> {
    sync(folder);
    let committed = folder.join(COMMITTED);
    let mut names = names_in(&committed)?;
    names.sort_by_key(|name| (name != INCOMPLETE_MANIFEST, name == MANIFEST));
    for name in names {
        let from = committed.join(&name);
        if let Some(stale) = name.strip_suffix(REMOVED) {
            remove(&folder.join(stale))?;
            remove(&from)?;
            continue;
        }
        let to = folder.join(if name == INCOMPLETE_MANIFEST { MANIFEST } else { &name });
        // A rename does not replace a folder that has files.
        if from.is_dir() {
            remove(&to)?;
        }
        fs::rename(from, to)?;
    }
    sync(folder);
    fs::remove_dir(committed)
}

pub(super) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Makes a folder's entries outlast a power cut, where the file system can.
fn sync(folder: &Path) {
    drop(File::open(folder).and_then(|folder| folder.sync_all()));
}
