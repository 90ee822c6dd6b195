//! Parquet. A row's number stands in for its line.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::record::reader::RowIter;

use crate::error::{Error, Result};
use crate::input::row::{Row, Visit, field_name};
use crate::limits::{PARQUET_PAGE_BYTES, RECORD_BYTES, too_large};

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

/// A file that refuses a page by the size in its header, which the parquet crate would allocate.
struct Pages(File);

impl Length for Pages {
    fn len(&self) -> u64 {
        self.0.len()
    }
}

impl ChunkReader for Pages {
    type T = BufReader<File>;

    /// It is called at the start of each page.
    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        let mut reader = self.0.get_read(start)?;
        // Thrift's compact form of two i32 fields: the page's type, and its unpacked size, doubled.
        if let [0x15, _, 0x15, size @ ..] = reader.fill_buf()? {
            let length = 1 + size.iter().take(4).take_while(|&&byte| byte >= 0x80).count();
            let digits = size.iter().take(length).rev().map(|&byte| usize::from(byte & 0x7f));
            if digits.fold(0, |size, digit| size << 7 | digit) / 2 > PARQUET_PAGE_BYTES {
                return Err(ParquetError::General(too_large("a page", PARQUET_PAGE_BYTES)));
            }
        }
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        self.0.get_bytes(start, length)
    }
}

/// Whether its rows are past the limit on average. A value counts as 8 bytes, however it is packed.
fn is_too_large(group: &RowGroupMetaData) -> bool {
    let columns = group.columns().iter();
    let sizes =
        columns.map(|column| column.uncompressed_size() as f64 + 8.0 * column.num_values() as f64);
    sizes.sum::<f64>() > group.num_rows().max(1) as f64 * RECORD_BYTES as f64
}

pub(super) fn read(path: &Arc<Path>, file: File, visit: Visit<'_>) -> Result<()> {
    let reader = guarded(path, None, || SerializedFileReader::new(Pages(file)))?;
    if reader.metadata().row_groups().iter().any(is_too_large) {
        return Err(Error::file(path, too_large("a row", RECORD_BYTES)));
    }
    let mut rows = guarded(path, None, || Ok(RowIter::from_file_into(Box::new(reader))))?;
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
