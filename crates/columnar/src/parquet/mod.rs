//! zstd Parquet, the format of segments.

mod column;
mod dictionary;
mod levels;
mod packing;
mod page;
mod page_source;
mod reader;
mod row_group;
mod stitch;
mod values;
mod writer;
mod zstd_integers;

use std::fs::File;
use std::io;
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FooterTail, ParquetMetaDataReader};

pub use reader::{Reader, batch_rows};
pub use row_group::{Encodings, RowGroup};
pub use stitch::{stitch, stitch_with};
pub use writer::{Writer, column_chunks_per_file};

use crate::arrow::{conform, with_types_of};
use crate::damaged;
use crate::field_ids::without_ids;

/// The rows of `file` under `schema`, which may have grown since they were written.
pub fn read(
    file: File,
    schema: SchemaRef,
) -> io::Result<impl Iterator<Item = io::Result<RecordBatch>>> {
    let Footer(metadata) = Footer::of(&file)?;
    let batches = Reader::new(file, metadata)?;
    Ok(batches.map(move |batch| conform(&batch?, &schema).map_err(damaged)))
}

pub fn write(
    schema: &SchemaRef,
    mut batches: impl Iterator<Item = io::Result<RecordBatch>>,
    encodings: Encodings,
    out: impl io::Write + Send,
) -> io::Result<()> {
    let mut writer = Writer::with_encodings(out, schema, encodings)?;
    batches.try_for_each(|batch| writer.write(&[batch?]))?;
    writer.finish()
}

/// What a file says of itself.
pub struct Footer(ArrowReaderMetadata);

impl Footer {
    pub fn of(file: &File) -> io::Result<Self> {
        ArrowReaderMetadata::load(file, ArrowReaderOptions::new()).map(Self).map_err(to_io)
    }

    /// Of a file of `bytes` bytes, of which `read` gives a range.
    pub fn read(bytes: u64, read: impl Fn(Range<u64>) -> io::Result<Vec<u8>>) -> io::Result<Self> {
        let end = bytes.checked_sub(8).ok_or_else(|| damaged("it is too short"))?;
        let tail = <[u8; 8]>::try_from(read(end..bytes)?).map_err(|_| damaged("it is cut off"))?;
        let length = FooterTail::try_new(&tail).map_err(to_io)?.metadata_length() as u64;
        let start = end.checked_sub(length).ok_or_else(|| damaged("it is cut off"))?;
        let metadata = ParquetMetaDataReader::decode_metadata(&read(start..end)?).map_err(to_io)?;
        let footer = ArrowReaderMetadata::try_new(metadata.into(), ArrowReaderOptions::new());
        footer.map(Self).map_err(to_io)
    }

    pub fn rows(&self) -> u64 {
        self.0.metadata().file_metadata().num_rows().max(0) as u64
    }

    pub fn columns(&self) -> SchemaRef {
        self.0.schema().clone()
    }

    /// Whether the file has just these columns.
    pub fn has_columns(&self, schema: &SchemaRef) -> bool {
        without_ids(self.0.schema().fields()) == without_ids(schema.fields())
    }

    /// The file's own columns with the types that `schema` has for them. `None` if it has those.
    pub fn retyped(&self, schema: &SchemaRef) -> Option<SchemaRef> {
        with_types_of(self.0.schema(), schema)
    }

    /// Whether all of its pages have [`Encodings::Basic`].
    pub fn is_basic(&self) -> bool {
        let chunks = self.0.metadata().row_groups().iter().flat_map(|group| group.columns());
        chunks.flat_map(|chunk| chunk.encodings()).all(|encoding| {
            matches!(encoding, Encoding::PLAIN | Encoding::RLE | Encoding::RLE_DICTIONARY)
        })
    }
}

/// Digs out the operating system's error, so that a full disk is reported as one.
pub fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => match inner.downcast::<io::Error>() {
            Ok(error) => *error,
            Err(other) => io::Error::other(other),
        },
        other => damaged(other),
    }
}
