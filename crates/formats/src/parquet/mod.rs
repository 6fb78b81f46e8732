//! zstd Parquet, the format of segments.

mod stitch;
mod writer;

use std::fs::File;
use std::io;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::errors::ParquetError;

pub use stitch::stitch;
pub use writer::Writer;

use crate::arrow::conform;

const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: i64 = 16 << 20;

/// The rows of `file` under `schema`, which may have grown since they were written.
pub fn read(
    file: File,
    schema: SchemaRef,
) -> io::Result<impl Iterator<Item = io::Result<RecordBatch>>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(to_io)?;
    let groups = builder.metadata().row_groups().iter();
    let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
    let rows = (BATCH_BYTES / row_bytes.unwrap_or(1).max(1)) as usize;
    let batches = builder.with_batch_size(rows.clamp(1, BATCH_ROWS)).build().map_err(to_io)?;
    Ok(batches.map(move |batch| batch.and_then(|rows| conform(&rows, &schema)).map_err(invalid)))
}

fn invalid(error: ArrowError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// Digs out the operating system's error, so that a full disk is reported as one.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => match inner.downcast::<io::Error>() {
            Ok(error) => *error,
            Err(other) => io::Error::other(other),
        },
        other => io::Error::new(io::ErrorKind::InvalidData, other),
    }
}
