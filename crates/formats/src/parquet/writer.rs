//! Writes Parquet with the columns of each row group encoded on all cores.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory,
    compute_leaves,
};
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::Result;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use rayon::prelude::*;

use super::{encodings, to_io};

const ROW_GROUP_ROWS: usize = 256 << 10;
const ROW_GROUP_BYTES: usize = 32 << 20;
const ZSTD_LEVEL: i32 = 1;

pub struct Writer<W: Write + Send> {
    pub(super) file: SerializedFileWriter<W>,
    schema: SchemaRef,
    /// One per leaf column of the row group being written.
    leaves: Vec<ArrowColumnWriter>,
    rows_in_group: usize,
}

impl<W: Write + Send> Writer<W> {
    pub fn new(out: W, schema: &SchemaRef) -> io::Result<Self> {
        let properties = usual_properties().map_err(to_io)?.build();
        let root = ArrowSchemaConverter::new().convert(schema).map_err(to_io)?.root_schema_ptr();
        let file = SerializedFileWriter::new(out, root, Arc::new(properties)).map_err(to_io)?;
        Ok(Self { file, schema: schema.clone(), leaves: Vec::new(), rows_in_group: 0 })
    }

    /// Takes several batches at once, so that each core gets enough to do.
    pub fn write(&mut self, batches: &[RecordBatch]) -> io::Result<()> {
        self.encode(batches).map_err(to_io)?;
        if self.rows_in_group >= ROW_GROUP_ROWS || self.buffered_bytes() >= ROW_GROUP_BYTES {
            self.close_row_group().map_err(to_io)?;
        }
        Ok(())
    }

    /// About how large the file would be if it were finished now.
    pub fn bytes(&self) -> u64 {
        (self.file.bytes_written() + self.buffered_bytes()) as u64
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.close_row_group().map_err(to_io)?;
        self.file.finish().map_err(to_io)?;
        Ok(())
    }

    fn buffered_bytes(&self) -> usize {
        self.leaves.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }

    /// For a row group that starts with `batches`.
    pub(super) fn column_writers(&self, batches: &[RecordBatch]) -> Result<Vec<ArrowColumnWriter>> {
        let (leaves, mut properties) = (self.file.schema_descr(), usual_properties()?);
        for (leaf, encoding) in leaves.columns().iter().zip(encodings::without_dictionary(batches))
        {
            if let Some(encoding) = encoding {
                properties = properties
                    .set_column_dictionary_enabled(leaf.path().clone(), false)
                    .set_column_encoding(leaf.path().clone(), encoding);
            }
        }
        // The library takes a column's settings only from a file.
        let stand_in = SerializedFileWriter::new(
            io::sink(),
            leaves.root_schema_ptr(),
            Arc::new(properties.build()),
        )?;
        ArrowRowGroupWriterFactory::new(&stand_in, self.schema.clone()).create_column_writers(0)
    }

    fn encode(&mut self, batches: &[RecordBatch]) -> Result<()> {
        if self.leaves.is_empty() {
            self.leaves = self.column_writers(batches)?;
        }
        let batches = batches.par_iter().filter(|batch| batch.num_rows() > 0);
        self.rows_in_group += batches.clone().map(RecordBatch::num_rows).sum::<usize>();
        let by_batch = batches.map(leaf_columns).collect::<Result<Vec<_>>>()?;
        let leaves = self.leaves.par_iter_mut().with_max_len(1).enumerate();
        leaves.try_for_each(|(at, leaf)| by_batch.iter().try_for_each(|own| leaf.write(&own[at])))
    }

    fn close_row_group(&mut self) -> Result<()> {
        let leaves = std::mem::take(&mut self.leaves);
        if std::mem::take(&mut self.rows_in_group) == 0 {
            return Ok(());
        }
        let chunks: Vec<ArrowColumnChunk> =
            leaves.into_par_iter().map(ArrowColumnWriter::close).collect::<Result<_>>()?;
        let mut group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close().map(drop)
    }
}

fn usual_properties() -> Result<WriterPropertiesBuilder> {
    Ok(WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_dictionary_page_size_limit(512 << 10)
        .set_write_batch_size(4096))
}

pub(super) fn leaf_columns(batch: &RecordBatch) -> Result<Vec<ArrowLeafColumn>> {
    let mut leaves = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        leaves.extend(compute_leaves(field, array)?);
    }
    Ok(leaves)
}
