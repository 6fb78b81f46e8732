//! Writes one Parquet file, a row group at a time.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::file::writer::SerializedFileWriter;

use super::row_group::{Encodings, RowGroup, new_file};
use super::to_io;
use crate::memory::Buffer;

/// What a footer takes in memory for one column of one row group, in a writer or a reader.
const COLUMN_CHUNK_MEMORY: usize = 1 << 10;

/// A footer is held whole, so a file of very many columns can have only a few row groups.
pub fn column_chunks_per_file() -> usize {
    Buffer::Sink.bytes() / COLUMN_CHUNK_MEMORY
}

pub struct Writer<W: Write + Send> {
    pub(super) file: SerializedFileWriter<W>,
    group: RowGroup,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(out: W, schema: &SchemaRef) -> io::Result<Self> {
        Self::with_encodings(out, schema, Encodings::Basic)
    }

    pub(super) fn with_encodings(
        out: W,
        schema: &SchemaRef,
        encodings: Encodings,
    ) -> io::Result<Self> {
        let file = new_file(out, schema).map_err(to_io)?;
        Ok(Self { file, group: RowGroup::new(schema, encodings) })
    }

    /// Takes several batches at once, so that each core gets enough to do.
    pub fn write(&mut self, batches: &[RecordBatch]) -> io::Result<()> {
        let mut rest = self.group.write(batches)?;
        while !rest.is_empty() {
            self.group.move_to(&mut self.file).map_err(to_io)?;
            rest = self.group.write(&rest)?;
        }
        if self.group.is_full() || self.group.memory() >= Buffer::Sink.bytes() {
            self.group.move_to(&mut self.file).map_err(to_io)?;
        }
        Ok(())
    }

    /// For a caller that fills its own row groups. It leaves `group` empty.
    pub fn append(&mut self, group: &mut RowGroup) -> io::Result<()> {
        group.move_to(&mut self.file).map_err(to_io)
    }

    /// About how large the file would be if it were finished now.
    pub fn bytes(&self) -> u64 {
        (self.file.bytes_written() + self.group.bytes()) as u64
    }

    pub fn row_groups(&self) -> usize {
        self.file.flushed_row_groups().len()
    }

    pub fn memory(&self) -> usize {
        let column_chunks = self.row_groups() * self.file.schema_descr().num_columns();
        self.group.memory() + column_chunks * COLUMN_CHUNK_MEMORY
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.group.move_to(&mut self.file).map_err(to_io)?;
        self.file.finish().map_err(to_io)?;
        Ok(())
    }
}
