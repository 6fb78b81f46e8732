//! A table's Parquet files: reading them by field id, and saying what they hold.

mod metrics;
mod position_deletes;
mod projection;
mod source;

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::ArrowError;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
    RowSelector,
};
use parquet::file::metadata::PageIndexPolicy;
use roaring::RoaringBitmap;
use skippr_columnar::parquet::{batch_rows, to_io};
use skippr_connector::Batches;
use skippr_error::{Error, Result};

pub(crate) use metrics::describe;
pub(crate) use position_deletes::{Positions, read_positions, write_positions};
pub(crate) use projection::Matching;
pub(crate) use source::FileSource;

use crate::errors::{arranging, converting, damaged};
use crate::schema::Columns;

/// A file whose footer has been read.
pub(crate) struct ParquetFile {
    location: String,
    source: FileSource,
    footer: ArrowReaderMetadata,
}

impl ParquetFile {
    pub fn open(location: &str, source: FileSource) -> Result<Self> {
        let options = ArrowReaderOptions::new()
            .with_skip_arrow_metadata(true)
            .with_offset_index_policy(PageIndexPolicy::Optional);
        let footer = ArrowReaderMetadata::load(&source, options);
        let footer = footer.map_err(|cause| damaged(location, to_io(cause)))?;
        Ok(Self { location: location.into(), source, footer })
    }

    pub fn schema(&self) -> &arrow_schema::SchemaRef {
        self.footer.schema()
    }

    /// The rows at `positions`, in order. It decodes only the pages that hold them.
    pub fn read(
        self,
        columns: &Columns,
        matching: Matching,
        positions: &RoaringBitmap,
    ) -> Result<Batches<'static>> {
        let Self { location, source, footer } = self;
        let file = footer.metadata();
        if positions.max().is_some_and(|last| i64::from(last) >= file.file_metadata().num_rows()) {
            return Err(damaged(
                &location,
                skippr_columnar::damaged("it has fewer rows than its manifest says"),
            ));
        }
        let file_fields = matching.numbered(footer.schema().fields(), &location)?;
        let wanted = |at: &usize| {
            columns.numbered.fields().iter().any(|it| matching.is_same(&file_fields[*at], it))
        };
        let roots: Vec<usize> = (0..file_fields.len()).filter(wanted).collect();
        let file_fields: arrow_schema::Fields =
            roots.iter().map(|&at| file_fields[at].clone()).collect();
        let (mask, rows) =
            (ProjectionMask::roots(footer.parquet_schema(), roots), batch_rows(file));
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(source, footer)
            .with_projection(mask)
            .with_row_selection(selection_of(positions))
            .with_batch_size(rows)
            .build()
            .map_err(|cause| damaged(&location, to_io(cause)))?;
        let columns = columns.clone();
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch.map_err(|cause| unreadable(&location, cause))?;
            let targets = columns.numbered.fields().iter().zip(columns.arrow.fields());
            let arrays = targets.map(|(numbered, plain)| {
                let array = matching.member(
                    &file_fields,
                    batch.columns(),
                    (numbered, plain),
                    batch.num_rows(),
                );
                array.map_err(|cause| converting(plain.name(), cause))
            });
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let arrays = arrays.collect::<Result<_>>()?;
            RecordBatch::try_new_with_options(Arc::clone(&columns.arrow), arrays, &options)
                .map_err(arranging)
        })))
    }
}

/// The reader flattens its source's errors to text, so a failed request looks as damage does.
fn unreadable(location: &str, cause: ArrowError) -> Error {
    Error::new(skippr_error::ErrorKind::Retry, format!("cannot read {location}"))
        .cause(cause)
        .quoting_input("an error of the Parquet reader")
        .fix("run the command again; if the file is damaged, restore it")
}

fn selection_of(positions: &RoaringBitmap) -> RowSelection {
    let (mut selectors, mut end, mut runs) = (Vec::new(), 0, positions.iter());
    while let Some(run) = runs.next_range() {
        let (first, last) = (*run.start() as usize, *run.end() as usize);
        selectors.extend([RowSelector::skip(first - end), RowSelector::select(last + 1 - first)]);
        end = last + 1;
    }
    selectors.into()
}
