//! Under `replace_file`, lets a file's new version pass the rows that wait for their parents.
//!
//! Otherwise a row with no parent would hold up the very correction that removes it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch, StringArray};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use skippr_error::{Error, Result};
use skippr_formats::arrow::Columns;
use skippr_wal::{Change, Log, Replaced, Segment, Table, TableId};

use crate::compact::write_segment;
use crate::deliver::schema_of;
use crate::draft::LINEAGE_SOURCE;
use crate::home::Home;
use crate::sink::read_segment;

/// A load that deletes rows itself must stay whole, so it cannot be.
pub(crate) fn can_be_overtaken(table: &Table) -> bool {
    table.segments[0].replaces.is_none()
        && matches!(deletion(table), Some(Replaced::Files(_) | Replaced::Moved(_)))
}

fn deletion(table: &Table) -> Option<&Replaced> {
    table.segments.get(table.loading)?.replaces.as_ref()
}

/// Does to the planned load's rows what the deletion after it would have done to them in the sink.
pub(crate) fn overtake(id: &TableId, table: &Table, home: &Home, log: &mut Log) -> Result<()> {
    let (columns, mut rows) = (Columns::of(schema_of(log.state(), id)), Vec::new());
    let Some(deletion) = deletion(table) else { return Ok(()) };
    for old in &table.segments[..table.loading] {
        let left = read_segment(old, home.store(), &columns.stored)?.map(|batch| {
            apply(deletion, batch?)
                .map_err(|cause| Error::state("cannot replace the rows that wait").cause(cause))
        });
        let new = write_segment(left, &columns, home, log)?;
        rows.push(Segment { deferral: old.deferral.clone(), ..new });
    }
    log.commit(vec![Change::Overtake { table: id.clone(), rows }]).map(drop)
}

fn apply(deletion: &Replaced, batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let (place, mut columns) = (batch.schema().index_of(LINEAGE_SOURCE)?, batch.columns().to_vec());
    let before = columns[place].as_string::<i32>();
    let after: StringArray = before.iter().map(|file| name_after(deletion, file?)).collect();
    let stays: BooleanArray =
        before.iter().zip(&after).map(|(old, new)| Some(old.is_none() || new.is_some())).collect();
    columns[place] = Arc::new(after);
    filter_record_batch(&RecordBatch::try_new(batch.schema(), columns)?, &stays)
}

/// `None` if the file's rows go.
fn name_after<'a>(deletion: &'a Replaced, file: &'a str) -> Option<&'a str> {
    match deletion {
        Replaced::All => None,
        Replaced::Files(names) => Some(file).filter(|_| names.iter().all(|name| name != file)),
        Replaced::Moved(moves) => moves.iter().try_fold(file, |file, (old, new)| {
            (file != new).then_some(if file == old { new } else { file })
        }),
    }
}
