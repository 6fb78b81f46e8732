//! Under `replace_file`, lets a file's new version pass the rows that wait for their parents.
//!
//! Otherwise a row with no parent would hold up the very correction that removes it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch, StringArray};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use skippr_connector::{Load, lineage};
use skippr_error::{Error, Result};
use skippr_wal::{Change, QueueId, Replaced, Segment, TableQueue};

use crate::committer::{Committer, SegmentColumns};

/// A load that deletes rows itself must stay whole, so it cannot be.
pub(super) fn can_be_overtaken(queue: &TableQueue) -> bool {
    queue.segments[0].replaces.is_none()
        && matches!(deletion(queue), Some(Replaced::Files(_) | Replaced::Moved(_)))
}

fn deletion(queue: &TableQueue) -> Option<&Replaced> {
    queue.segments.get(queue.loading)?.replaces.as_ref()
}

/// Does to the planned load's rows what the deletion after it would have done to them in the sink.
pub(super) fn overtake(id: &QueueId, load: &Load, committer: &Committer) -> Result<()> {
    let (queue, staging, mut rows) = (&load.history.queue, committer.stage(), Vec::new());
    let Some(deletion) = deletion(queue) else { return Ok(()) };
    for old in load.segments {
        let mut stays = Vec::new();
        let left = load.batches(old)?.map(|batch| {
            apply(deletion, batch?, &mut stays)
                .map_err(|cause| Error::state("cannot replace the rows that wait").cause(cause))
        });
        let new = staging.write(left, &SegmentColumns::of(load.schema, false))?;
        rows.push(Segment {
            deferral: old.deferral.clone(),
            inputs: old.inputs.select(old.rows, |row| stays[row]),
            ..new
        });
    }
    committer.commit_on(id, queue, vec![Change::Overtake { queue: id.clone(), rows }])
}

/// Adds to `stays` whether each row does.
fn apply(
    deletion: &Replaced,
    batch: RecordBatch,
    stays: &mut Vec<bool>,
) -> Result<RecordBatch, ArrowError> {
    let (place, mut columns) =
        (batch.schema().index_of(lineage::SOURCE)?, batch.columns().to_vec());
    let before = columns[place].as_string::<i32>();
    let after: StringArray = before.iter().map(|file| deletion.name_after(file?)).collect();
    let chosen: Vec<bool> =
        before.iter().zip(&after).map(|(old, new)| old.is_none() || new.is_some()).collect();
    stays.extend(&chosen);
    columns[place] = Arc::new(after);
    filter_record_batch(
        &RecordBatch::try_new(batch.schema(), columns)?,
        &BooleanArray::from(chosen),
    )
}
