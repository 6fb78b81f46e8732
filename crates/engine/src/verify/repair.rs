//! Mends the keys that differ, by one commit of deletes and rows.
//!
//! A key is mended only if no change to it is on its way, and only with the very row that the
//! comparison saw. So the row is the one that the sink would have had, and no later change is undone.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, PoisonError};

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use skippr_columnar::arrow::{self, conform};
use skippr_columnar::parquet::Writer;
use skippr_connector::ReadMode;
use skippr_connector::changes::{self, Operation, RowChange};
use skippr_error::{Context, Result};
use skippr_schema::Schema;
use skippr_wal::{InputRuns, Segment};

use super::sides::Sides;
use super::table::Table;
use crate::committer::{SegmentColumns, Staging};

/// Of one table. It bounds memory, and past it a reload is quicker anyway.
pub(super) const MAX_KEYS: u64 = 2_000_000;

/// Rows, each by the hashes of its key and of all its values.
#[derive(Default)]
pub(super) struct Mending {
    /// The source's, to be written.
    writes: Vec<(u64, u64)>,
    /// The sink's, whose keys are to be deleted first.
    deletes: Vec<(u64, u64)>,
    pub rows_deleted: u64,
}

/// Takes some rows, and the input that they are from.
type Outlet<'a> = dyn Fn(RecordBatch, &str) -> Result<()> + Sync + 'a;

impl Mending {
    /// The sink has `copies` rows of the key.
    pub fn add(&mut self, write: Option<(u64, u64)>, delete: Option<(u64, u64)>, copies: u64) {
        if self.writes.len().max(self.deletes.len()) as u64 <= MAX_KEYS {
            self.writes.extend(write);
            self.deletes.extend(delete);
            self.rows_deleted += if delete.is_some() { copies } else { 0 };
        }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.deletes.is_empty()
    }

    pub fn rows_to_write(&self) -> u64 {
        self.writes.len() as u64
    }

    /// Reads the rows again, and returns the segments that mend the table, in order. `schema` is the
    /// table's in the log.
    pub fn stage(
        &mut self,
        (sides, table): (&Sides, &Table),
        schema: &Schema,
        staging: &Staging,
    ) -> Result<Vec<Segment>> {
        self.writes.sort_unstable();
        self.deletes.sort_unstable();
        let stored = SegmentColumns::of(schema, false);
        let chosen = |batch: &RecordBatch, wanted: &[(u64, u64)]| {
            let digests = table.digests(batch, 0)?;
            let pairs = digests.keys.into_iter().zip(digests.rows);
            let mask: BooleanArray =
                pairs.map(|it| Some(wanted.binary_search(&it).is_ok())).collect();
            let rows = filter_record_batch(batch, &mask).map_err(|cause| table.failure(cause))?;
            conform(&rows, &arrow::schema(&stored.schema)).map_err(|cause| {
                let fix =
                    "run `skipprd sync --once` first, so that the columns follow the source's";
                table.failure(cause).fix(fix)
            })
        };
        let mut segments = Vec::new();
        if !self.deletes.is_empty() {
            let columns = SegmentColumns::of(schema, true);
            let changed_at = sides.pipeline.clock.utc().timestamp_micros();
            let delete = RowChange {
                operation: Operation::Delete,
                order: 0,
                changed_at,
                unsent: Vec::new(),
            };
            segments.push(write(sides, &columns, staging, |outlet| {
                sides.read_sink((0, table), &AtomicBool::new(false), &|_, batch, _| {
                    let rows = chosen(batch, &self.deletes)?;
                    let added =
                        changes::arrays(&vec![delete.clone(); rows.num_rows()], |_| Vec::new());
                    let arrays = rows.columns().iter().cloned().chain(added).collect();
                    let changes = RecordBatch::try_new(arrow::schema(&columns.schema), arrays);
                    outlet(changes.map_err(|cause| table.failure(cause))?, "")
                })
            })?);
        }
        if !self.writes.is_empty() {
            segments.push(write(sides, &stored, staging, |outlet| {
                let from = (ReadMode::Audit, &sides.dataset.state);
                let scanned = sides.read_source(from, &[(0, table)], false, &|_, records, _| {
                    let Some(rows) = &records.rows else { return Ok(()) };
                    outlet(chosen(rows, &self.writes)?, &records.input.name)
                });
                scanned?.failures.remove(table.name).map_or(Ok(()), Err)
            })?);
        }
        segments.retain(|segment| segment.rows > 0);
        Ok(segments)
    }
}

/// A segment of the rows that `fill` gives to its outlet, from any thread.
fn write(
    sides: &Sides,
    columns: &SegmentColumns,
    staging: &Staging,
    fill: impl FnOnce(&Outlet) -> Result<()>,
) -> Result<Segment> {
    let scratch = sides.pipeline.storage.scratch();
    let (file, failure) = (scratch.file()?, || scratch.write_failure());
    let writer = Writer::new(file.as_file(), &columns.parquet).context(failure)?;
    let output = Mutex::new((writer, InputRuns::default(), 0));
    fill(&|rows, input| {
        let (writer, inputs, count) = &mut *output.lock().unwrap_or_else(PoisonError::into_inner);
        if rows.num_rows() > 0 {
            *count += rows.num_rows() as u64;
            inputs.push(input, rows.num_rows() as u64);
            writer.write(&[rows]).context(failure)?;
        }
        Ok(())
    })?;
    let (writer, inputs, count) = output.into_inner().unwrap_or_else(PoisonError::into_inner);
    writer.finish().context(failure)?;
    let inputs = inputs.covering(count).collect();
    Ok(Segment { has_changes: columns.has_changes, inputs, ..staging.put(file, count)? })
}
