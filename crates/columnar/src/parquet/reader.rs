//! Reads a Parquet file with its columns decoded on all cores.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::sync::mpsc::sync_channel;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use super::page_source::PageSource;
use super::to_io;
use crate::guard::guard;
use crate::memory::Buffer;
use crate::{STACK_BYTES, damaged};

pub(super) const BATCH_ROWS: usize = 4096;
/// One is in use, one waits, and one is being read.
const BATCHES_IN_FLIGHT: usize = 3;
/// A smaller file is not worth handing to other cores.
const PARALLEL_BYTES: u64 = 1 << 20;

/// Beyond this many, the largest column is what a reader waits for.
const MAX_LANES: usize = 8;

type Lane = Box<dyn Iterator<Item = io::Result<RecordBatch>> + Send>;

pub fn batch_rows(file: &ParquetMetaData) -> usize {
    let decoded_bytes = |chunk: &ColumnChunkMetaData| {
        // A null takes next to nothing in the file, and so does a text that repeats.
        let slots =
            chunk.num_values().saturating_mul(i64::from(chunk.column_descr().type_length().max(8)));
        let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
        slots.saturating_add(text).max(chunk.uncompressed_size())
    };
    let row_bytes = |group: &RowGroupMetaData| {
        group.columns().iter().map(decoded_bytes).fold(0, i64::saturating_add)
            / group.num_rows().max(1)
    };
    let row_bytes = file.row_groups().iter().map(row_bytes).fold(1, i64::max);
    (Buffer::Rows.bytes() / BATCHES_IN_FLIGHT / row_bytes as usize).clamp(1, BATCH_ROWS)
}

/// Larger files are read by threads of their own, a batch ahead. Those of the pool would not do,
/// since the decoders keep them busy for a whole window.
pub struct Reader {
    schema: SchemaRef,
    /// Each reads some of the top-level columns, and has their indices.
    lanes: Vec<(Lane, Vec<usize>)>,
}

impl Reader {
    pub fn new(file: File, metadata: ArrowReaderMetadata) -> io::Result<Self> {
        let pages = PageSource::new(file, metadata.metadata().clone())?;
        let is_small = pages.file_bytes() < PARALLEL_BYTES;
        let count = if is_small { 1 } else { crate::cores().min(MAX_LANES) };
        // The share of memory may change at any time, and all lanes must cut alike.
        let (mut lanes, rows) = (Vec::new(), batch_rows(metadata.metadata()));
        for roots in share_out(&metadata, count) {
            let (columns, types) = (metadata.parquet_schema(), metadata.schema().fields());
            let mask = ProjectionMask::roots(columns, roots.iter().copied());
            let mut reader = parquet_to_arrow_field_levels(columns, mask, Some(types))
                .and_then(|levels| {
                    ParquetRecordBatchReader::try_new_with_row_groups(&levels, &pages, rows, None)
                })
                .map_err(to_io)?;
            let next = move || guard(|| reader.next().transpose().map_err(damaged)).transpose();
            let batches = std::iter::from_fn(next);
            lanes.push((if count > 1 { ahead(batches)? } else { Box::new(batches) }, roots));
        }
        Ok(Self { schema: metadata.schema().clone(), lanes })
    }

    fn next_batch(&mut self) -> io::Result<Option<RecordBatch>> {
        if let [(only, _)] = &mut self.lanes[..] {
            return only.next().transpose();
        }
        let mut columns: Vec<(usize, ArrayRef)> = Vec::new();
        for (batches, roots) in &mut self.lanes {
            let part = batches.next().transpose()?;
            columns.extend(
                roots.iter().copied().zip(part.into_iter().flat_map(|part| part.into_parts().1)),
            );
        }
        columns.sort_by_key(|&(root, _)| root);
        if columns.is_empty() {
            return Ok(None);
        }
        let arrays = columns.into_iter().map(|(_, array)| array).collect();
        // This fails if the columns of a damaged file have different lengths.
        RecordBatch::try_new(self.schema.clone(), arrays).map(Some).map_err(damaged)
    }
}

impl Iterator for Reader {
    type Item = io::Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().inspect_err(|_| self.lanes.clear()).transpose()
    }
}

/// The thread ends at an error, or once its batches are dropped.
fn ahead(
    batches: impl Iterator<Item = io::Result<RecordBatch>> + Send + 'static,
) -> io::Result<Lane> {
    let (sender, receiver) = sync_channel(1);
    let run = move || {
        for batch in batches {
            let has_failed = batch.is_err();
            if sender.send(batch).is_err() || has_failed {
                break;
            }
        }
    };
    std::thread::Builder::new().name("parquet".into()).stack_size(STACK_BYTES).spawn(run)?;
    Ok(Box::new(receiver.into_iter()))
}

/// Deals the top-level columns out to at most `count` lanes, so that each has about as much to do.
fn share_out(metadata: &ArrowReaderMetadata, count: usize) -> Vec<Vec<usize>> {
    let columns = metadata.parquet_schema();
    let mut roots =
        Vec::from_iter((0..columns.root_schema().get_fields().len()).map(|root| (0i64, root)));
    for (leaf, chunk) in
        metadata.metadata().row_groups().iter().flat_map(|group| group.columns().iter().enumerate())
    {
        let work = &mut roots[columns.get_column_root_idx(leaf)].0;
        *work = work.saturating_add(
            chunk.uncompressed_size().saturating_add(chunk.num_values().saturating_mul(4)),
        );
    }
    // A group without leaves has no column in Arrow, so indices would not match.
    let is_regular = roots.len() == metadata.schema().fields().len();
    let mut lanes =
        vec![(0i64, Vec::new()); if is_regular { count.min(roots.len()).max(1) } else { 1 }];
    roots.sort_by_key(|&root| Reverse(root));
    for (work, root) in roots {
        if let Some(lane) = lanes.iter_mut().min_by_key(|(work, roots)| (!roots.is_empty(), *work))
        {
            lane.0 = lane.0.saturating_add(work);
            lane.1.push(root);
        }
    }
    lanes.iter_mut().for_each(|(_, roots)| roots.sort_unstable());
    lanes.into_iter().map(|(_, roots)| roots).collect()
}
