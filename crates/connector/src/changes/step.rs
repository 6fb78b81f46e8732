//! Cuts a load of changes into steps, so that one of any size is applied in bounded memory.

use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_schema::ArrowError;
use arrow_select::concat::concat_batches;
use skippr_columnar::memory::Buffer;
use skippr_error::{Error, Result};
use skippr_wal::{Deletes, WriteMode};

use super::{CHANGED_AT, OPERATION, Operation, schema_of_segment};
use crate::sink::{Load, read_segments};

/// A step ends once it has this many rows, or fills a sink's share of the memory.
const STEP_ROWS: usize = 200_000;

/// Adjacent changes, at least one. A sweep is a step of its own. So is a truncate, where the rows
/// before it leave a trace.
pub struct ChangeStep<'a> {
    pub(super) table: &'a str,
    pub(super) deletes: Deletes,
    pub(super) keeps_history: bool,
    pub(super) accepts_missing_values: Option<bool>,
    /// It has the columns of a segment of changes.
    pub(super) changes: RecordBatch,
    /// How many of the load's changes come before these.
    start: usize,
}

impl<'a> ChangeStep<'a> {
    /// A load's steps, which must be applied in order and in one transaction.
    pub fn each(load: &'a Load, mut apply: impl FnMut(Self) -> Result<()>) -> Result<()> {
        let (table, schema) = (&*load.id.namespace, schema_of_segment(&load.columns()));
        let (deletes, keeps_history) = match load.mode {
            WriteMode::Merge { deletes, keeps_history, .. } => (deletes, keeps_history),
            _ => (Deletes::Apply, false),
        };
        let mut start = 0;
        let mut apply_all = |batches: Vec<RecordBatch>| {
            let Some(first) = batches.first() else { return Ok(()) };
            let changes = concat_batches(first.schema_ref(), &batches)
                .map_err(|cause| unreadable(table, cause))?;
            drop(batches);
            let accepts_missing_values = load.accepts_missing_values;
            let all =
                Self { table, deletes, keeps_history, accepts_missing_values, changes, start };
            start = all.places().end;
            all.pieces().into_iter().try_for_each(|piece| apply(all.slice(piece)))
        };
        let (mut step, mut bytes, mut rows) = (Vec::new(), 0, 0);
        for batch in read_segments(load.segments, load.store, &schema) {
            let batch = batch?;
            let last = batch[OPERATION].as_string::<i32>().iter().next_back();
            let ends_whole = last.is_some_and(|name| name != Some(Operation::OldKey.name()));
            (bytes, rows) = (bytes + batch.get_array_memory_size(), rows + batch.num_rows());
            step.push(batch);
            if ends_whole && (bytes >= Buffer::Sink.bytes() || rows >= STEP_ROWS) {
                apply_all(std::mem::take(&mut step))?;
                (bytes, rows) = (0, 0);
            }
        }
        apply_all(step)
    }

    /// Where its changes are among those of the load.
    pub fn places(&self) -> Range<usize> {
        self.start..self.start + self.changes.num_rows()
    }

    /// When each of its changes was made, in microseconds since 1970.
    pub fn times(&self) -> &[i64] {
        self.changes[CHANGED_AT].as_primitive::<TimestampMicrosecondType>().values()
    }

    /// The same changes as two steps. `None` if it is one change.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let (count, middle) = (self.changes.num_rows(), self.changes.num_rows() / 2);
        let operations = self.changes[OPERATION].as_string::<i32>();
        let is_cut = |at: &usize| {
            (1..count).contains(at) && operations.value(at - 1) != Operation::OldKey.name()
        };
        let cut = [middle, middle + 1].into_iter().find(is_cut)?;
        Some([self.slice(0..cut), self.slice(cut..count)])
    }

    fn slice(&self, range: Range<usize>) -> Self {
        let changes = self.changes.slice(range.start, range.len());
        Self { changes, start: self.start + range.start, ..*self }
    }

    fn pieces(&self) -> Vec<Range<usize>> {
        let leaves_traces = self.keeps_history || self.deletes == Deletes::Mark;
        let operations = self.changes[OPERATION].as_string::<i32>().iter().enumerate();
        let is_alone = |name: &str| {
            name == Operation::Sweep.name() || (leaves_traces && name == Operation::Truncate.name())
        };
        let cuts = operations
            .filter(|(_, name)| name.is_some_and(is_alone))
            .flat_map(|(at, _)| [at, at + 1]);
        let mut start = 0;
        let pieces = cuts.chain([self.changes.num_rows()]);
        let pieces = pieces.map(|end| std::mem::replace(&mut start, end)..end);
        pieces.filter(|piece| !piece.is_empty()).collect()
    }
}

pub(super) fn unreadable(table: &str, cause: ArrowError) -> Error {
    Error::state(format!("cannot read the changes of {table}")).cause(cause)
}
