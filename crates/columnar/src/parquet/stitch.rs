//! Joins Parquet files under a schema that has grown, without decoding the columns that have not.
//!
//! This lets every file of a load have the same columns, even if one first shows in the last row.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::reader::BATCH_ROWS;
use super::row_group::{Encoder, Encodings, leaves_by_root};
use super::to_io;
use super::writer::Writer;
use crate::arrow::conform;

pub fn stitch(parts: &[File], schema: &SchemaRef, out: impl Write + Send) -> io::Result<()> {
    stitch_with(parts, schema, Encodings::Basic, out)
}

/// `encodings` are for the columns that must be encoded again, such as those of another type.
pub fn stitch_with(
    parts: &[File],
    schema: &SchemaRef,
    encodings: Encodings,
    out: impl Write + Send,
) -> io::Result<()> {
    let mut writer = Writer::with_encodings(out, schema, encodings)?;
    for file in parts {
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
        let part =
            Part { file, metadata: ArrowReaderMetadata::load(file, options).map_err(to_io)? };
        for group in 0..part.metadata.metadata().num_row_groups() {
            part.append_row_group(group, schema, encodings, &mut writer).map_err(to_io)?;
        }
    }
    writer.finish()
}

/// Whether the pages of one are pages of the other. Their field ids may differ.
fn is_alike(one: &ColumnDescriptor, other: &ColumnDescriptor) -> bool {
    let traits = |column: &ColumnDescriptor| {
        let logical = (column.logical_type_ref().cloned(), column.converted_type());
        let levels = (column.max_def_level(), column.max_rep_level());
        (column.physical_type(), column.type_length(), logical, levels)
    };
    traits(one) == traits(other)
}

struct Part<'a> {
    file: &'a File,
    metadata: ArrowReaderMetadata,
}

impl Part<'_> {
    fn append_row_group<W: Write + Send>(
        &self,
        group: usize,
        schema: &SchemaRef,
        encodings: Encodings,
        writer: &mut Writer<W>,
    ) -> Result<()> {
        let old = self.metadata.parquet_schema();
        let old_leaves: HashMap<_, _> =
            old.columns().iter().enumerate().map(|(at, leaf)| (leaf.path(), at)).collect();
        let new = writer.file.schema_descr().clone();
        let unchanged = |leaf: usize| {
            let wanted = new.column(leaf);
            old_leaves.get(wanted.path()).copied().filter(|&at| is_alike(&old.column(at), &wanted))
        };
        let mut output = writer.file.next_row_group()?;
        for (field, leaves) in schema.fields().iter().zip(leaves_by_root(&new)) {
            if let Some(sources) = leaves.clone().map(unchanged).collect::<Option<Vec<_>>>() {
                for (source, leaf) in sources.into_iter().zip(leaves) {
                    let closed = self.closed_column(group, source, new.column(leaf))?;
                    output.append_column(self.file, closed)?;
                }
                continue;
            }
            let mut encoder = Encoder::new(field, encodings)?;
            self.encode_again(group, &Arc::new(Schema::new([field.clone()])), &mut encoder)?;
            encoder.close(&new.columns()[leaves])?.append_to(&mut output)?;
        }
        output.close().map(drop)
    }

    /// A column chunk of this part, as one of the column `target`.
    fn closed_column(
        &self,
        group: usize,
        leaf: usize,
        target: ColumnDescPtr,
    ) -> Result<ColumnCloseResult> {
        let file = self.metadata.metadata();
        let column = file.row_group(group).column(leaf);
        let mut metadata = ColumnChunkMetaData::builder(target)
            .set_compression(column.compression())
            .set_encodings_mask(*column.encodings_mask())
            .set_total_compressed_size(column.compressed_size())
            .set_total_uncompressed_size(column.uncompressed_size())
            .set_num_values(column.num_values())
            .set_unencoded_byte_array_data_bytes(column.unencoded_byte_array_data_bytes())
            .set_dictionary_page_offset(column.dictionary_page_offset())
            .set_data_page_offset(column.data_page_offset());
        if let Some(statistics) = column.statistics() {
            metadata = metadata.set_statistics(statistics.clone());
        }
        Ok(ColumnCloseResult {
            bytes_written: column.compressed_size() as u64,
            rows_written: file.row_group(group).num_rows() as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: file.offset_index().map(|index| index[group][leaf].clone()),
        })
    }

    /// Writes the one column of `target` from what this part has of it, which may be nothing.
    fn encode_again(&self, group: usize, target: &SchemaRef, encoder: &mut Encoder) -> Result<()> {
        let mut encode =
            |batch: &RecordBatch| encoder.write(conform(batch, target)?.columns().iter());
        let Ok(root) = self.metadata.schema().index_of(target.field(0).name()) else {
            let rows = self.metadata.metadata().row_group(group).num_rows() as usize;
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let empty = Arc::new(Schema::empty());
            return encode(&RecordBatch::try_new_with_options(empty, Vec::new(), &options)?);
        };
        let (file, metadata) = (self.file.try_clone()?, self.metadata.clone());
        ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), [root]))
            .with_row_groups(vec![group])
            .with_batch_size(BATCH_ROWS)
            .build()?
            .try_for_each(|batch| encode(&batch?))
    }
}
