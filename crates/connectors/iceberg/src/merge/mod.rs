//! Loads that go by a key. A row that changes is deleted by its position, and written anew.

mod changes;
mod history;
mod order;
mod removal;
mod rows;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use skippr_columnar::memory::Buffer;
use skippr_connector::Load;
use skippr_error::{Error, Result};

use crate::errors::arranging;
use crate::index::KeyIndex;
use crate::schema::Columns;
use crate::table::Transaction;

pub(crate) struct Merge<'t, 'a> {
    transaction: &'t mut Transaction<'a>,
    load: &'a Load<'a>,
    index: KeyIndex<'a>,
    order_by: Columns,
    /// The table's columns that the pipeline does not fill. An updated row keeps its values in them.
    kept: Columns,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
    /// Of the last change that has been applied.
    last_time: Option<i64>,
}

impl<'t, 'a> Merge<'t, 'a> {
    /// `spares` have old values that this load brings anew under other names.
    pub fn new(
        transaction: &'t mut Transaction<'a>,
        load: &'a Load<'a>,
        (primary_key, order_by): (&[String], &[String]),
        spares: &[&String],
    ) -> Result<Self> {
        let columns = &transaction.columns;
        let key = columns.select(primary_key);
        if primary_key.is_empty() {
            return Err(Error::config("its primary key is not known")
                .fix("bring back the source's table, or set primary_key"));
        }
        if key.names().count() < primary_key.len() {
            return Err(Error::config("the rows in the WAL lack a column of primary_key")
                .fix("correct primary_key, or deliver them with write_mode: append first"));
        }
        let is_kept = |name: &&String| {
            !name.starts_with("_skippr_")
                && !spares.contains(name)
                && load.schema.fields.iter().all(|field| field.name != **name)
        };
        let (order_by, kept) =
            (columns.select(order_by), columns.select(columns.names().filter(is_kept)));
        let name = transaction.contents.table.full_name.clone();
        let index =
            KeyIndex::open(&transaction.contents, &transaction.metadata, key, &name, load.scratch)?;
        Ok(Self {
            transaction,
            load,
            index,
            order_by,
            kept,
            pending: Vec::new(),
            pending_bytes: 0,
            last_time: None,
        })
    }

    /// `starts_history` says that the table's rows are not versions yet.
    pub fn run(mut self, starts_history: bool) -> Result<()> {
        if starts_history {
            self.date_stored_rows()?;
        }
        match (self.load.has_changes(), self.load.mode.keeps_history()) {
            (true, _) => self.apply_changes(),
            (false, true) => self.add_rows_as_versions(),
            (false, false) => self.merge_rows(),
        }
    }

    /// Lookups find these rows once they are flushed.
    fn add(&mut self, rows: RecordBatch) -> Result<()> {
        self.pending_bytes += rows.get_array_memory_size();
        self.pending.push(rows);
        // Rows are gathered before they are written, so that they make few files.
        if self.pending_bytes >= Buffer::Sink.bytes() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.pending_bytes = 0;
        self.transaction.append(Box::new(self.pending.drain(..).flat_map(in_slices).map(Ok)))
    }
}

/// The writer ends a page only between batches, and a small page is quick to fetch a row from.
fn in_slices(rows: RecordBatch) -> impl Iterator<Item = RecordBatch> {
    const ROWS: usize = 4096;
    (0..rows.num_rows())
        .step_by(ROWS)
        .map(move |start| rows.slice(start, ROWS.min(rows.num_rows() - start)))
}

/// `rows` with these arrays in the place of its own. A name that it lacks is passed over.
pub(crate) fn with_columns<'n>(
    rows: RecordBatch,
    new: impl IntoIterator<Item = (&'n str, ArrayRef)>,
) -> Result<RecordBatch> {
    let (schema, mut arrays, _) = rows.into_parts();
    for (name, array) in new {
        if let Ok(at) = schema.index_of(name) {
            arrays[at] = array;
        }
    }
    RecordBatch::try_new(schema, arrays).map_err(arranging)
}

fn timestamps(times: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter(times).with_timezone("UTC"))
}

/// The values of one of our columns of times, which are null if the table lacks it.
fn times_in(rows: &RecordBatch, name: &str) -> Vec<Option<i64>> {
    match rows.column_by_name(name).and_then(|it| it.as_primitive_opt::<TimestampMicrosecondType>())
    {
        Some(times) => times.iter().collect(),
        None => vec![None; rows.num_rows()],
    }
}
