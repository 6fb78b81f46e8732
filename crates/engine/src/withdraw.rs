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
        let old = &segments[own[0].segment];
        // The segment is read twice, so that neither part has to fit in memory.
        let part = |is_refused: bool| -> Result<_> {
            let mut first = 0;
            Ok(read_segment(old, home.store(), &columns.stored)?.map(move |batch| {
                let batch: RecordBatch = batch?;
                let (start, mut chosen) = (first, vec![!is_refused; batch.num_rows()]);
                first += batch.num_rows();
                let here = &own[own.partition_point(|one| one.row < start)
                    ..own.partition_point(|one| one.row < first)];
                here.iter().for_each(|refusal| chosen[refusal.row - start] = is_refused);
                let rows = filter_record_batch(&batch, &BooleanArray::from(chosen)).map_err(bug)?;
                match id {
                    TableId::Rows(name) if is_refused => {
                        let causes = here.iter().map(|refusal| &*refusal.cause);
                        dead_letters::of_refused(&rows, name, causes).map_err(bug)
                    }
                    _ => Ok(rows),
                }
            }))
        };
        let new = write_segment(part(false)?, &columns, home, log)?;
        let segment = write_segment(part(true)?, dead_letters::columns(), home, log)?;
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
