//! Files that are written whole or not at all, and stored formats that carry a version.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempPath;

use crate::error::{Error, Result};
use crate::input::data_files;

/// The names of files that are still being written start with this.
pub(crate) const UNFINISHED_PREFIX: &str = ".dikast-unfinished-";

/// A file written in full under a temporary name. Dropping it leaves the destination untouched.
pub(crate) struct Staged {
    temporary: TempPath,
    destination: PathBuf,
}

impl Staged {
    pub fn new(
        destination: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Self> {
        let stage = || {
            let folder = destination.parent().unwrap_or(Path::new("."));
            // Created as any other file is, since a temporary one would be private to its owner.
            let file = tempfile::Builder::new()
                .prefix(UNFINISHED_PREFIX)
                .make_in(folder, |path| fs::File::create_new(path))?;
            let mut writer = BufWriter::new(file.as_file());
            write(&mut writer)?;
            writer.into_inner()?.sync_all()?;
            Ok(file.into_temp_path())
        };
        Ok(Self {
            temporary: stage().map_err(Error::io(destination))?,
            destination: destination.to_owned(),
        })
    }

    /// The hash of what was written.
    pub fn hash(&self) -> Result<String> {
        hash_of(&self.temporary).map_err(Error::io(&self.destination))
    }

    pub fn text(destination: &Path, text: &str) -> Result<Self> {
        Self::new(destination, |writer| writer.write_all(text.as_bytes()))
    }

    pub fn json(destination: &Path, document: &impl Serialize) -> Result<Self> {
        Self::new(destination, |writer| {
            serde_json::to_writer_pretty(&mut *writer, document)?;
            writeln!(writer)
        })
    }

    pub fn json_lines(
        destination: &Path,
        rows: impl IntoIterator<Item = impl Serialize>,
    ) -> Result<Self> {
        Self::new(destination, |writer| {
            rows.into_iter().try_for_each(|row| {
                serde_json::to_writer(&mut *writer, &row)?;
                writeln!(writer)
            })
        })
    }

    /// Puts the file in place, in one step.
    pub fn commit(self) -> Result<()> {
        self.temporary
            .persist(&self.destination)
            .map_err(|failure| Error::io(&self.destination)(failure.error))
    }
}

/// Keeps other runs out of a folder, until it is dropped or the process ends.
pub(crate) struct Reservation {
    _lock: Option<fs::File>,
}

/// Makes `folder`, reserves it, clears what a killed run left half written, and tries a write.
pub(crate) fn reserve(folder: &Path) -> Result<Reservation> {
    let clear = || {
        fs::create_dir_all(folder)?;
        // Not every file system can lock a folder.
        let lock = fs::File::open(folder).ok();
        if let Some(Err(fs::TryLockError::WouldBlock)) = lock.as_ref().map(fs::File::try_lock) {
            return Err(io::Error::other("another dikast is writing to this folder"));
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED_PREFIX) {
                let remove =
                    if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
                remove(entry.path())?;
            }
        }
        tempfile::tempfile_in(folder).map(|_| Reservation { _lock: lock })
    };
    clear().map_err(|error: std::io::Error| {
        Error::input(folder, None, format!("the results cannot be saved here: {error}"))
    })
}

/// Seconds since 1970, UTC, as stored formats record when they were made.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

pub(crate) fn hash_of(file: &Path) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(fs::File::open(file)?)?.finalize().to_string())
}

/// A file that results were made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct InputFile {
    /// What it held, such as `answers` or `labels`.
    pub role: String,
    pub path: String,
    /// Absent for a folder of media, and for a pipe, which cannot be read twice.
    pub hash: Option<String>,
}

impl InputFile {
    /// Whether this is `earlier` again, edited or moved. A pipe never is.
    pub fn continues(&self, earlier: &Self) -> bool {
        !earlier.is_pipe()
            && (self.path == earlier.path || self.hash.is_some() && self.hash == earlier.hash)
    }

    pub fn is_pipe(&self) -> bool {
        self.hash.is_none() && !Path::new(&self.path).is_dir()
    }

    /// The files of each role. A folder stands for the data files in it.
    pub fn all(roles: &[(&str, &[PathBuf])]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (role, paths) in roles {
            for path in *paths {
                for file in data_files(path)? {
                    all.push(Self::new(role, &file)?);
                }
            }
        }
        Ok(all)
    }

    pub fn new(role: &str, path: &Path) -> Result<Self> {
        let file: Option<PathBuf> =
            path.canonicalize().ok().filter(|file| path != Path::new("-") && file.is_file());
        Ok(Self {
            role: role.into(),
            hash: file.as_deref().map(hash_of).transpose().map_err(Error::io(path))?,
            path: file.as_deref().unwrap_or(path).to_string_lossy().into_owned(),
        })
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(|error| Error::input(path, None, error))?;
    serde_json::from_slice(&bytes)
        .map_err(|error| Error::input(path, None, format!("cannot be read: {error}")))
}

/// Reads a JSON file whose `format` is `format` and whose `format_version` is `version`.
pub(crate) fn read_versioned<T: DeserializeOwned>(
    path: &Path,
    format: &str,
    version: u32,
) -> Result<T> {
    versioned(read_json(path)?, path, format, version)
}

/// As [`read_versioned`], for a `document` that came from `path`.
pub(crate) fn versioned<T: DeserializeOwned>(
    document: Value,
    path: &Path,
    format: &str,
    version: u32,
) -> Result<T> {
    let cause = if document["format"] != format {
        format!("this is not a {format} file")
    } else if document["format_version"] != version {
        let found = &document["format_version"];
        format!(
            "its format version is {found}, and this dikast reads version {version}; upgrade dikast"
        )
    } else {
        match serde_path_to_error::deserialize(document) {
            Ok(value) => return Ok(value),
            Err(error) => format!("the file is damaged: {error}"),
        }
    };
    Err(Error::input(path, None, cause))
}

/// The fields of several JSON objects, as one.
pub(crate) fn joined(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields =
        |value| if let Value::Object(fields) = value { fields } else { Default::default() };
    Value::Object(objects.into_iter().flat_map(fields).collect())
}
