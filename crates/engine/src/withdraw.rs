//! Takes the rows that a sink cannot hold out of their load, and keeps them as dead letters.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use skippr_error::{Error, Result};
use skippr_formats::arrow::Columns;
use skippr_wal::{Change, Log, Segment, TableId};

use crate::compact::write_segment;
use crate::dead_letters;
use crate::deliver::schema_of;
use crate::pipeline::Pipeline;
use crate::sink::{Refusal, read_segment};

/// One commit does both, so each row is in one table at every moment. `refusals` come in order.
pub(crate) fn withdraw(
    id: &TableId,
    segments: &[Segment],
    refusals: &[Refusal],
    pipeline: &Pipeline,
    log: &mut Log,
) -> Result<()> {
    let (columns, home, mut changes) =
        (Columns::of(schema_of(log.state(), id)), &pipeline.home, Vec::new());
    let bug = |cause| Error::state("cannot set aside the rows that the sink refused").cause(cause);
    for own in refusals.chunk_by(|a, b| a.segment == b.segment) {
        let (old, mut first, mut letters) = (&segments[own[0].segment], 0, Vec::new());
        let kept = read_segment(old, home.store(), &columns.stored)?.map(|batch| {
            let batch: RecordBatch = batch?;
            let (start, mut keep) = (first, vec![true; batch.num_rows()]);
            first += batch.num_rows();
            let here = &own[own.partition_point(|one| one.row < start)
                ..own.partition_point(|one| one.row < first)];
            for Refusal { row, cause, .. } in here {
                keep[row - start] = false;
                letters.push(match id {
                    TableId::Rows(name) => {
                        dead_letters::of_refused(&batch.slice(row - start, 1), name, cause)
                            .map_err(bug)?
                    }
                    _ => batch.slice(row - start, 1),
                });
            }
            filter_record_batch(&batch, &BooleanArray::from(keep)).map_err(bug)
        });
        let new = write_segment(kept, &columns, home, log)?;
        let segment =
            write_segment(letters.into_iter().map(Ok), dead_letters::columns(), home, log)?;
        // A dead letter that its own sink refuses stays in the WAL.
        let to = if *id == TableId::DeadLetters { TableId::Withheld } else { TableId::DeadLetters };
        changes.push(Change::Withdraw {
            table: id.clone(),
            old: old.name.clone(),
            new,
            to,
            segment,
        });
    }
    log.commit(changes).map(drop)
}
