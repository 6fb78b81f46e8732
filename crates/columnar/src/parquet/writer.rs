//! Writes Parquet with the columns of each row group encoded on all cores.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, FieldRef, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use rayon::prelude::*;

use super::column::{ClosedColumn, Column, ZSTD_LEVEL};
use super::values::{PhysicalType, Values};
use super::{levels, to_io};

const ROW_GROUP_ROWS: usize = 256 << 10;
const ROW_GROUP_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encodings {
    // Plain and dictionary pages, which every reader takes.
    #[default]
    Basic,
    // With delta encodings for integers and text that do not repeat.
    Compact,
}

pub struct Writer<W: Write + Send> {
    pub(super) file: SerializedFileWriter<W>,
    schema: SchemaRef,
    encodings: Encodings,
    /// One per top-level column of the row group being written.
    encoders: Vec<Encoder>,
    rows_in_group: usize,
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
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).map_err(to_io)?))
            .set_dictionary_page_size_limit(256 << 10)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .build();
        let root = ArrowSchemaConverter::new().convert(schema).map_err(to_io)?.root_schema_ptr();
        let file = SerializedFileWriter::new(out, root, Arc::new(properties)).map_err(to_io)?;
        Ok(Self { file, schema: schema.clone(), encodings, encoders: Vec::new(), rows_in_group: 0 })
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
        self.encoders.iter().map(Encoder::bytes).sum()
    }

    pub(super) fn new_encoders(&self) -> Result<Vec<Encoder>> {
        let (all, mut next) = (self.file.schema_descr(), 0);
        let encoder = |(root, field): (usize, &FieldRef)| {
            let start = next;
            next += (start..all.num_columns())
                .take_while(|&leaf| all.get_column_root_idx(leaf) == root)
                .count();
            if let Some(kinds) = kinds(field) {
                return Ok(Encoder::Own(
                    (start..next)
                        .zip(kinds)
                        .map(|(leaf, kind)| {
                            Column::new(all.column(leaf), Values::new(kind, self.encodings))
                        })
                        .collect(),
                ));
            }
            // The library makes writers only for a whole file.
            let alone = Arc::new(arrow_schema::Schema::new([field.clone()]));
            let root = ArrowSchemaConverter::new().convert(&alone)?.root_schema_ptr();
            let file = SerializedFileWriter::new(io::sink(), root, self.file.properties().clone())?;
            Ok(Encoder::Library(
                field.clone(),
                ArrowRowGroupWriterFactory::new(&file, alone).create_column_writers(0)?,
            ))
        };
        self.schema.fields().iter().enumerate().map(encoder).collect()
    }

    fn encode(&mut self, batches: &[RecordBatch]) -> Result<()> {
        if self.encoders.is_empty() {
            self.encoders = self.new_encoders()?;
        }
        let batches: Vec<_> = batches.iter().filter(|batch| batch.num_rows() > 0).collect();
        self.rows_in_group += batches.iter().map(|batch| batch.num_rows()).sum::<usize>();
        let encoders = self.encoders.par_iter_mut().with_max_len(1).enumerate();
        encoders.try_for_each(|(at, encoder)| {
            encoder.write(batches.iter().map(|batch| batch.column(at)))
        })
    }

    fn close_row_group(&mut self) -> Result<()> {
        let encoders = std::mem::take(&mut self.encoders);
        if std::mem::take(&mut self.rows_in_group) == 0 {
            return Ok(());
        }
        let encoded: Vec<Encoded> =
            encoders.into_par_iter().map(Encoder::close).collect::<Result<_>>()?;
        let mut group = self.file.next_row_group()?;
        encoded.into_iter().try_for_each(|column| column.append_to(&mut group))?;
        group.close().map(drop)
    }
}

/// Of each leaf, if all are ours to encode.
fn kinds(field: &FieldRef) -> Option<Vec<PhysicalType>> {
    match field.data_type() {
        _ if !field.is_nullable() => None,
        DataType::Struct(fields) => {
            fields.iter().map(kinds).collect::<Option<Vec<_>>>().map(|all| all.concat())
        }
        DataType::List(element) => kinds(element),
        other => PhysicalType::of(other).map(|kind| vec![kind]),
    }
}

/// The leaves of one top-level column.
pub(super) enum Encoder {
    Own(Vec<Column>),
    Library(FieldRef, Vec<ArrowColumnWriter>),
}

pub(super) enum Encoded {
    Own(Vec<ClosedColumn>),
    Library(Vec<ArrowColumnChunk>),
}

impl Encoder {
    pub fn write<'a>(&mut self, mut arrays: impl Iterator<Item = &'a ArrayRef>) -> Result<()> {
        match self {
            Encoder::Own(columns) => {
                let (mut shares, mut leaves) =
                    (Vec::from_iter(columns.iter().map(|_| Vec::new())), Vec::new());
                for array in arrays {
                    levels::leaves(array, &mut leaves)?;
                    shares
                        .iter_mut()
                        .zip(leaves.drain(..))
                        .for_each(|(share, leaf)| share.push(leaf));
                }
                let each = columns.par_iter_mut().zip(shares).with_max_len(1);
                each.try_for_each(|(column, share)| {
                    share.into_iter().try_for_each(|leaf| column.write(leaf))
                })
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

    pub fn close(self) -> Result<Encoded> {
        match self {
            Encoder::Own(columns) => {
                columns.into_iter().map(Column::close).collect::<Result<_>>().map(Encoded::Own)
            }
            Encoder::Library(_, writers) => writers
                .into_iter()
                .map(ArrowColumnWriter::close)
                .collect::<Result<_>>()
                .map(Encoded::Library),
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
