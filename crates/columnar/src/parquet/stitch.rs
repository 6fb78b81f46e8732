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
use parquet::file::metadata::PageIndexPolicy;

use super::writer::{Encoder, Encodings, Writer};
use super::{BATCH_ROWS, to_io};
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
            part.append_row_group(group, schema, &mut writer).map_err(to_io)?;
        }
    }
    writer.finish()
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
        writer: &mut Writer<W>,
    ) -> Result<()> {
        let old = self.metadata.parquet_schema();
        let old_leaves: HashMap<_, _> =
            old.columns().iter().enumerate().map(|(at, leaf)| (leaf.path(), at)).collect();
        let new = writer.file.schema_descr().clone();
        let unchanged = |leaf: usize| {
            let wanted = new.column(leaf);
            old_leaves.get(wanted.path()).copied().filter(|&at| old.column(at) == wanted)
        };
        let (encoders, mut all_leaves) =
            (writer.new_encoders()?, (0..new.num_columns()).peekable());
        let mut output = writer.file.next_row_group()?;
        for ((root, field), mut encoder) in schema.fields().iter().enumerate().zip(encoders) {
            let leaves: Vec<usize> = std::iter::from_fn(|| {
                all_leaves.next_if(|&leaf| new.get_column_root_idx(leaf) == root)
            })
            .collect();
            if let Some(sources) = leaves.into_iter().map(unchanged).collect::<Option<Vec<_>>>() {
                for leaf in sources {
                    output.append_column(self.file, self.closed_column(group, leaf))?;
                }
                continue;
            }
            self.encode_again(group, &Arc::new(Schema::new([field.clone()])), &mut encoder)?;
            encoder.close()?.append_to(&mut output)?;
        }
        output.close().map(drop)
    }

    fn closed_column(&self, group: usize, leaf: usize) -> ColumnCloseResult {
        let file = self.metadata.metadata();
        let column = file.row_group(group).column(leaf);
        ColumnCloseResult {
            bytes_written: column.compressed_size() as u64,
            rows_written: file.row_group(group).num_rows() as u64,
            metadata: column.clone(),
            bloom_filter: None,
            column_index: None,
            offset_index: file.offset_index().map(|index| index[group][leaf].clone()),
        }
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
