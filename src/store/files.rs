//! Single files: writing one whole or not at all, hashing it, and JSON.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::limits::{DOCUMENT_BYTES, read_within};

/// The names of files and folders that are still being written start with this.
pub(super) const UNFINISHED_PREFIX: &str = ".dikast-unfinished-";

/// Writes what a file is to hold.
pub(crate) trait Contents: FnOnce(&mut dyn Write) -> io::Result<()> {}
impl<F: FnOnce(&mut dyn Write) -> io::Result<()>> Contents for F {}

pub(crate) fn bytes(bytes: impl AsRef<[u8]>) -> impl Contents {
    move |writer: &mut dyn Write| writer.write_all(bytes.as_ref())
}

pub(crate) fn json(document: impl Serialize) -> impl Contents {
    move |writer: &mut dyn Write| {
        serde_json::to_writer_pretty(&mut *writer, &document)?;
        writeln!(writer)
    }
}

pub(crate) fn json_lines(rows: impl IntoIterator<Item = impl Serialize>) -> impl Contents {
    move |writer: &mut dyn Write| {
        rows.into_iter().try_for_each(|row| {
            serde_json::to_writer(&mut *writer, &row)?;
            writeln!(writer)
        })
    }
}

/// Returns once the contents are on the disk.
pub(super) fn fill(file: &File, contents: impl Contents) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    contents(&mut writer)?;
    writer.into_inner()?.sync_all()
}

/// Writes under a temporary name, and replaces `path` in one step.
pub(crate) fn write_whole(path: &Path, contents: impl Contents) -> Result<()> {
    let write = || {
        // Created as any other file is, since a temporary one would be private to its owner.
        let file = tempfile::Builder::new()
            .prefix(UNFINISHED_PREFIX)
            .make_in(path.parent().unwrap_or(Path::new(".")), |path| File::create_new(path))?;
        fill(file.as_file(), contents)?;
        Ok(file.into_temp_path().persist(path)?)
    };
    write().map_err(Error::io(path))
}

pub(crate) fn hash_of(file: &Path) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(file)?)?.finalize().to_string())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = read_within(path, DOCUMENT_BYTES).map_err(|error| Error::file(path, error))?;
    serde_json::from_slice(&bytes)
        .map_err(|error| Error::file(path, format!("cannot be read: {error}")))
}

/// The rows of a file that [`json_lines`] wrote.
pub(crate) fn read_json_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let file = io::BufReader::new(File::open(path).map_err(Error::io(path))?);
    let rows = serde_json::Deserializer::from_reader(file).into_iter();
    rows.collect::<Result<_, _>>().map_err(|cause| Error::file(path, cause))
}

/// The fields of several JSON objects, as one. A later field replaces an earlier one.
pub(crate) fn joined(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields =
        |value| if let Value::Object(fields) = value { fields } else { Default::default() };
    Value::Object(objects.into_iter().flat_map(fields).collect())
}

/// A JSON object without some of its fields.
pub(crate) fn without(mut object: Value, keys: &[&str]) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
    object
}
