//! Parquet. A row's number stands in for its line.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use parquet::file::reader::SerializedFileReader;

use crate::error::{Error, Result};
use crate::input::row::{Row, Visit, field_name};
use crate::limits::{RECORD_BYTES, too_large};

/// The parquet crate panics on some damaged files.
fn guarded<T>(
    path: &Path,
    row: Option<usize>,
    read: impl FnOnce() -> parquet::errors::Result<T>,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(result) => result.map_err(|e| Error::input(path, row, format!("cannot be read: {e}"))),
        Err(_) => Err(Error::input(path, row, "cannot be read: the file is damaged")),
    }
}

pub(super) fn read(path: &Arc<Path>, file: File, visit: Visit<'_>) -> Result<()> {
    let mut rows = guarded(path, None, || Ok(SerializedFileReader::new(file)?.into_iter()))?;
    for number in 1.. {
        let Some(row) = guarded(path, Some(number), || rows.next().transpose())? else { break };
        let fields =
            row.get_column_iter().map(|(name, field)| (field_name(name), field.to_json_value()));
        let row = Row::new(path, number, fields.collect());
        if row.text_bytes() > RECORD_BYTES {
            return Err(row.error(too_large("the row", RECORD_BYTES)));
        }
        visit(row)?;
    }
    Ok(())
}
