//! The one error type, and the exit code that each kind of fault earns.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault that stops a run. A single item that cannot be scored is an
/// [`Outcome`](crate::Outcome), not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The arguments or settings cannot work.
    #[error("{0}")]
    Usage(String),
    /// An input file is wrong.
    #[error("{}{}: {cause}", path.display(), line.map(|n| format!(", line {n}")).unwrap_or_default())]
    Input {
        /// The file at fault.
        path: PathBuf,
        /// Counted from 1; absent when the fault lies in the file as a whole.
        line: Option<usize>,
        /// What is wrong and, where known, how to mend it.
        cause: String,
    },
    /// A row that was given in memory is wrong.
    #[error("{table}, row {} (index {index}): {cause}", index + 1)]
    Row {
        /// The keyword under which the rows were given.
        table: String,
        /// Counted from 0.
        index: usize,
        /// What is wrong and, where known, how to mend it.
        cause: String,
    },
    /// A model was refused before any of its weights were loaded.
    #[error("model {model}: {cause}")]
    Model {
        /// The model as the user named it.
        model: String,
        /// What is missing, damaged or unsupported.
        cause: String,
    },
    /// Reading or writing failed during the run.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file or folder concerned.
        path: PathBuf,
        /// The system's error.
        source: std::io::Error,
    },
    /// Any other failure of a run that had started.
    #[error("{0}")]
    Run(String),
    /// The caller stopped the run. Finished batches are in the cache.
    #[error("the run was cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn input(path: &Path, line: Option<usize>, cause: impl Display) -> Self {
        Self::Input { path: path.to_owned(), line, cause: cause.to_string() }
    }

    /// A fault at a byte of a file's `text`.
    pub(crate) fn at_offset(path: &Path, text: &str, offset: usize, cause: impl Display) -> Self {
        let line = 1 + text[..text.floor_char_boundary(offset)].matches('\n').count();
        Self::input(path, Some(line), cause)
    }

    /// A fault in a file as a whole.
    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::input(path, None, cause)
    }

    /// A fault in a line of the file called `table`, as one in a row that was given in memory.
    pub(crate) fn in_table(self, table: &str) -> Self {
        match self {
            Self::Input { path, line: Some(line), cause } if path == Path::new(table) => {
                Self::Row { table: table.into(), index: line - 1, cause }
            }
            other => other,
        }
    }

    /// For `map_err`: attaches the path that a bare I/O error lacks.
    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    /// 2 for bad arguments or input, 1 for a run that failed.
    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Usage(_) | Self::Input { .. } | Self::Row { .. } | Self::Model { .. } => 2,
            Self::Io { .. } | Self::Run(_) | Self::Cancelled => 1,
        }
    }
}

/// Names for a message: the first few, and how many more there are.
pub(crate) fn listed(names: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    match names.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
