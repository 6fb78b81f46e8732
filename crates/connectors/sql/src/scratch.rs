//! A file for a driver in this process to read or write.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use arrow_array::RecordBatch;
use skippr_columnar::arrow;
use skippr_columnar::parquet::{self, Encodings};
use skippr_error::{Context, Error, Result};
use skippr_schema::Schema;

/// A temporary file with no name, so that not even a killed process leaves it behind.
pub struct Scratch(pub File);

impl Scratch {
    /// Writes the rows as Parquet, on the file system of `folder`.
    pub fn of_rows(
        folder: &Path,
        schema: &Schema,
        encodings: Encodings,
        rows: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<Self> {
        let failure = || format!("cannot write a scratch file in {}", folder.display());
        let file = tempfile::tempfile_in(folder).context(failure)?;
        let written = parquet::write(
            &arrow::schema(schema),
            rows.map(|batch| batch.map_err(io::Error::other)),
            encodings,
            &file,
        );
        written.map_err(|error| {
            error.downcast().unwrap_or_else(|error| Error::io(failure(), &error))
        })?;
        Ok(Self(file))
    }

    pub fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }
}
