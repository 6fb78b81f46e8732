//! Encodes the columns of one row group on all cores, in memory and with no file yet.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, FieldRef, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use rayon::prelude::*;

use super::column::{ClosedColumn, Column, ZSTD_LEVEL};
use super::page::OpenPage;
use super::values::PhysicalType;
use super::{levels, to_io};

/// Just two of DuckDB's own row groups. It loads those in half the time of any that it must cut and join.
const FULL_ROWS: usize = 2 * 122_880;
const FULL_BYTES: usize = 32 << 20;
/// Fewer rows than this are not worth handing a column to another core.
const PARALLEL_ROWS: usize = 256;
/// What one of the library's column writers takes beyond what it reports.
const LIBRARY_WRITER_BYTES: usize = 16 << 10;

static PROPERTIES: LazyLock<Arc<WriterProperties>> = LazyLock::new(|| {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).unwrap_or_default()))
        .set_dictionary_page_size_limit(256 << 10)
        .set_statistics_enabled(EnabledStatistics::Chunk);
    Arc::new(properties.build())
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encodings {
    // Plain and dictionary pages, which every reader takes.
    #[default]
    Basic,
    // With delta encodings for integers and text that do not repeat.
    Compact,
}

pub struct RowGroup {
    schema: SchemaRef,
    encodings: Encodings,
    /// One per top-level column, once there are rows.
    encoders: Vec<Encoder>,
    rows: usize,
    bytes: usize,
    memory: usize,
}

impl RowGroup {
    pub fn new(schema: &SchemaRef, encodings: Encodings) -> Self {
        let (encoders, rows, bytes, memory) = Default::default();
        Self { schema: schema.clone(), encodings, encoders, rows, bytes, memory }
    }

    /// Takes several batches at once, so that each core gets enough to do. Returns the rows that it
    /// has no room for, once it is full.
    pub fn write(&mut self, all: &[RecordBatch]) -> io::Result<Vec<RecordBatch>> {
        let (mut batches, mut rest, mut room) = (Vec::new(), Vec::new(), FULL_ROWS - self.rows);
        for batch in all.iter().filter(|batch| batch.num_rows() > 0) {
            match (room, batch.num_rows()) {
                (0, _) => rest.push(batch.clone()),
                (_, rows) if rows <= room => batches.push(batch.clone()),
                (_, rows) => {
                    batches.push(batch.slice(0, room));
                    rest.push(batch.slice(room, rows - room));
                }
            }
            room = room.saturating_sub(batch.num_rows());
        }
        let rows: usize = batches.iter().map(|batch| batch.num_rows()).sum();
        if self.rows == 0 && rows > 0 {
            let encoders =
                self.schema.fields().iter().map(|field| Encoder::new(field, self.encodings));
            self.encoders = encoders.collect::<Result<_>>().map_err(to_io)?;
        }
        let columns_per_task = PARALLEL_ROWS / rows.max(1) * 64 + 1;
        let encoders = self.encoders.par_iter_mut().enumerate();
        (encoders.with_min_len(columns_per_task).with_max_len(columns_per_task))
            .try_for_each(|(at, encoder)| {
                encoder.write(batches.iter().map(|batch| batch.column(at)))
            })
            .map_err(to_io)?;
        self.rows += rows;
        self.bytes = self.encoders.iter().map(Encoder::bytes).sum();
        self.memory = self.encoders.iter().map(Encoder::memory).sum();
        Ok(rest)
    }

    /// Whether it is as large as readers like it.
    pub fn is_full(&self) -> bool {
        self.rows >= FULL_ROWS || self.bytes >= FULL_BYTES
    }

    /// About what it would take in a file.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Leaves it empty. The file must have its columns.
    pub(super) fn move_to<W: Write + Send>(
        &mut self,
        file: &mut SerializedFileWriter<W>,
    ) -> Result<()> {
        let full = std::mem::replace(self, Self::new(&self.schema, self.encodings));
        if full.rows == 0 {
            return Ok(());
        }
        let columns = file.schema_descr();
        let encoders = full.encoders.into_par_iter().zip(leaves_by_root(columns));
        let closed = encoders.map(|(encoder, leaves)| encoder.close(&columns.columns()[leaves]));
        let closed: Vec<Encoded> = closed.collect::<Result<_>>()?;
        let mut group = file.next_row_group()?;
        closed.into_iter().try_for_each(|column| column.append_to(&mut group))?;
        group.close().map(drop)
    }
}

pub(super) fn new_file<W: Write + Send>(
    out: W,
    schema: &SchemaRef,
) -> Result<SerializedFileWriter<W>> {
    let root = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
    SerializedFileWriter::new(out, root, PROPERTIES.clone())
}

/// For each top-level column, the indices of its leaves.
pub(super) fn leaves_by_root(columns: &SchemaDescriptor) -> Vec<Range<usize>> {
    let mut roots = vec![0..0; columns.root_schema().get_fields().len()];
    for leaf in 0..columns.num_columns() {
        let leaves = &mut roots[columns.get_column_root_idx(leaf)];
        *leaves = if leaves.end == 0 { leaf } else { leaves.start }..leaf + 1;
    }
    roots
}

/// Adds a page for each leaf of `field`, which stands below these levels. `None` unless all are
/// ours to encode.
fn add_pages(field: &FieldRef, defined: u8, repeated: u8, pages: &mut Vec<OpenPage>) -> Option<()> {
    match field.data_type() {
        _ if !field.is_nullable() => None,
        DataType::Struct(fields) => {
            fields.iter().try_for_each(|member| add_pages(member, defined + 1, repeated, pages))
        }
        DataType::List(element) => add_pages(element, defined + 2, repeated + 1, pages),
        other => {
            pages.push(OpenPage::new(PhysicalType::of(other)?, defined + 1, repeated));
            Some(())
        }
    }
}

/// The leaves of one top-level column.
pub(super) enum Encoder {
    Own(Box<[Column]>),
    Library(FieldRef, Vec<ArrowColumnWriter>),
}

pub(super) enum Encoded {
    Own(Vec<ClosedColumn>),
    Library(Vec<ArrowColumnChunk>),
}

impl Encoder {
    pub fn new(field: &FieldRef, encodings: Encodings) -> Result<Self> {
        let mut pages = Vec::new();
        if add_pages(field, 0, 0, &mut pages).is_some() {
            return Ok(Self::Own(
                pages.into_iter().map(|page| Column::new(page, encodings)).collect(),
            ));
        }
        // The library makes writers only for a whole file.
        let alone = Arc::new(arrow_schema::Schema::new([field.clone()]));
        let factory = ArrowRowGroupWriterFactory::new(&new_file(io::sink(), &alone)?, alone);
        Ok(Self::Library(field.clone(), factory.create_column_writers(0)?))
    }

    pub fn write<'a>(&mut self, mut arrays: impl Iterator<Item = &'a ArrayRef>) -> Result<()> {
        match self {
            Encoder::Own(columns) if columns.len() == 1 => {
                let (column, mut leaves) = (&mut columns[0], Vec::new());
                for array in arrays {
                    if array.null_count() == array.len() {
                        column.write_nulls(array.len());
                        continue;
                    }
                    levels::leaves(array, &mut leaves)?;
                    leaves.drain(..).try_for_each(|leaf| column.write(&leaf))?;
                }
                Ok(())
            }
            Encoder::Own(columns) => {
                let mut leaves = Vec::new();
                arrays.try_for_each(|array| levels::leaves(array, &mut leaves))?;
                let (count, rows) = (columns.len(), leaves.first().map_or(0, |leaf| leaf.rows));
                let is_small = leaves.len() == count && rows < PARALLEL_ROWS;
                let columns_per_task = if is_small { count.max(1) } else { 1 };
                let each = columns.par_iter_mut().enumerate();
                (each.with_min_len(columns_per_task).with_max_len(columns_per_task)).try_for_each(
                    |(at, column)| {
                        leaves
                            .iter()
                            .skip(at)
                            .step_by(count)
                            .try_for_each(|leaf| column.write(leaf))
                    },
                )
            }
            Encoder::Library(field, writers) => arrays.try_for_each(|array| {
                writers
                    .iter_mut()
                    .zip(compute_leaves(field, array)?)
                    .try_for_each(|(writer, leaf)| writer.write(&leaf))
            }),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Encoder::Own(columns) => columns.iter().map(Column::bytes).sum(),
            Encoder::Library(_, writers) => {
                writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
            }
        }
    }

    fn memory(&self) -> usize {
        match self {
            Encoder::Own(columns) => columns.iter().map(Column::memory).sum(),
            Encoder::Library(_, writers) => {
                writers.iter().map(|writer| writer.memory_size() + LIBRARY_WRITER_BYTES).sum()
            }
        }
    }

    pub fn close(self, leaves: &[ColumnDescPtr]) -> Result<Encoded> {
        match self {
            Encoder::Own(columns) => {
                let columns = Vec::from(columns).into_par_iter().zip(leaves);
                let closed = columns.map(|(column, leaf)| column.close(leaf.clone()));
                closed.collect::<Result<_>>().map(Encoded::Own)
            }
            Encoder::Library(_, writers) => {
                let closed = writers.into_iter().map(ArrowColumnWriter::close);
                closed.collect::<Result<_>>().map(Encoded::Library)
            }
        }
    }
}

impl Encoded {
    pub fn append_to<W: Write + Send>(self, group: &mut SerializedRowGroupWriter<W>) -> Result<()> {
        match self {
            Encoded::Own(chunks) => chunks
                .into_iter()
                .try_for_each(|(bytes, closed)| group.append_column(&bytes, closed)),
            Encoded::Library(chunks) => {
                chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(group))
            }
        }
    }
}
