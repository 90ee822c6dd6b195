//! The files that a job read, by their hashes.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::hash_of;
use crate::error::{Error, Result};
use crate::input::data_files;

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
