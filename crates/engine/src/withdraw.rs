//! Takes rows out of their load: those that a sink cannot hold, and those that must wait.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use skippr_error::{Error, Result};
use skippr_formats::arrow::Columns;
use skippr_wal::{Change, Deferral, Log, Segment, TableId};

use crate::compact::write_segment;
use crate::dead_letters;
use crate::deliver::schema_of;
use crate::home::Home;
use crate::sink::{Refusal, read_segment};

/// Makes dead letters of `refusals`, which come in order. One commit does all of it, so each row
/// is in one table at every moment.
pub(crate) fn withdraw(
    id: &TableId,
    segments: &[Segment],
    refusals: &[Refusal],
    home: &Home,
    log: &mut Log,
) -> Result<()> {
    let (columns, mut changes) = (Columns::of(schema_of(log.state(), id)), Vec::new());
    for refusals in refusals.chunk_by(|a, b| a.segment == b.segment) {
        let old = &segments[refusals[0].segment];
        let parting = Parting { old, refusals, columns: &columns, home };
        let letters = parting.part(true)?.map(|part| match (id, part?) {
            (TableId::Rows(name), (rows, here)) => {
                let causes = here.iter().map(|refusal| &*refusal.cause);
                dead_letters::of_refused(&rows, name, causes).map_err(bug)
            }
            (_, (rows, _)) => Ok(rows),
        });
        let new = parting.write(false, log)?;
        let segment = write_segment(letters, dead_letters::columns(), home, log)?;
        // A dead letter that its own sink refuses stays in the WAL.
        let to = if *id == TableId::DeadLetters { TableId::Withheld } else { TableId::DeadLetters };
        let (table, old) = (id.clone(), old.name.clone());
        changes.push(Change::Withdraw { table, old, new, to, segment });
    }
    log.commit(changes).map(drop)
}

/// Moves `waiting`, which come in order, to just behind the load. Rows that have waited before
/// keep their first deferral.
pub(crate) fn defer(
    id: &TableId,
    segments: &[Segment],
    waiting: &[Refusal],
    deferral: &Deferral,
    home: &Home,
    log: &mut Log,
) -> Result<()> {
    let (columns, mut changes) = (Columns::of(schema_of(log.state(), id)), Vec::new());
    // Each goes in front of those that were moved before it, so the last is moved first.
    for refusals in waiting.chunk_by(|a, b| a.segment == b.segment).rev() {
        let old = &segments[refusals[0].segment];
        let parting = Parting { old, refusals, columns: &columns, home };
        let (new, mut segment) = (parting.write(false, log)?, parting.write(true, log)?);
        segment.deferral.get_or_insert_with(|| Box::new(deferral.clone()));
        changes.push(Change::Defer { table: id.clone(), old: old.name.clone(), new, segment });
    }
    log.commit(changes).map(drop)
}

/// A segment and the rows to take out of it. It is read once for each part, so that neither has
/// to fit in memory.
struct Parting<'a> {
    old: &'a Segment,
    refusals: &'a [Refusal],
    columns: &'a Columns,
    home: &'a Home,
}

impl Parting<'_> {
    /// Each batch of one part, with the refusals of the batch that it was cut from.
    fn part(
        &self,
        is_refused: bool,
    ) -> Result<impl Iterator<Item = Result<(RecordBatch, &[Refusal])>>> {
        let (refusals, mut first) = (self.refusals, 0);
        Ok(read_segment(self.old, self.home.store(), &self.columns.stored)?.map(move |batch| {
            let batch = batch?;
            let (start, mut chosen) = (first, vec![!is_refused; batch.num_rows()]);
            first += batch.num_rows();
            let here = &refusals[refusals.partition_point(|one| one.row < start)
                ..refusals.partition_point(|one| one.row < first)];
            here.iter().for_each(|refusal| chosen[refusal.row - start] = is_refused);
            Ok((filter_record_batch(&batch, &BooleanArray::from(chosen)).map_err(bug)?, here))
        }))
    }

    fn write(&self, is_refused: bool, log: &mut Log) -> Result<Segment> {
        let rows = self.part(is_refused)?.map(|part| part.map(|(rows, _)| rows));
        let segment = write_segment(rows, self.columns, self.home, log)?;
        Ok(Segment { deferral: self.old.deferral.clone(), ..segment })
    }
}

fn bug(cause: ArrowError) -> Error {
    Error::state("cannot set aside the rows that the sink refused").cause(cause)
}
