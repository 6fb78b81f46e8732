//! What a run of changes comes to, so that a sink can apply it as sets of rows.

use std::collections::BTreeSet;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use skippr_columnar::print::Printer;
use skippr_error::{Error, Result};

use super::ChangeStep;
use super::folding::NetChangesBuilder;
use super::key_bytes::KeyBytes;
use super::step::unreadable;

/// The effect of a step under its load's write mode. Where deletes are ignored, nothing in it
/// removes a row. Times are in microseconds since 1970.
///
/// A sink applies it in this order:
///
/// 1. If it has a truncate, remove all rows.
/// 2. Complete the `partial` rows from the table as it then is.
/// 3. Remove the rows with the `deleted` keys.
/// 4. Write `rows`, each in the place of any row with its key.
/// 5. Note the `spared` keys. If it has a sweep, remove the rows of all other keys, and forget those.
pub struct NetChanges {
    pub truncated_at: Option<i64>,
    /// It has the key's columns alone. In a history it is empty, since deletions are among `rows`.
    pub deleted: RecordBatch,
    /// When each of those keys went.
    pub deleted_at: ArrayRef,
    /// With the columns of [`Load::columns`](crate::Load::columns). A key is here at most once, and
    /// not among the deleted too. In a history it is here once for each version, in their order.
    pub rows: RecordBatch,
    /// This many of the last rows came by an insert, so the table is not expected to have their
    /// keys. None is partial or deleted, and a history has none.
    pub new_rows: usize,
    /// When each row was last changed.
    pub rows_changed_at: ArrayRef,
    /// When each row was deleted, or null. Such a row has its last values if deletes are marked. In
    /// a history it only ends the version before it, and just its key counts.
    pub rows_deleted_at: ArrayRef,
    /// `None` if every row has all of its values.
    pub partial: Option<PartialRows>,
    /// It has the key's columns alone.
    pub spared: RecordBatch,
    pub swept_at: Option<i64>,
}

/// For each of the rows: which values it must take from the table, and from which row there.
pub struct PartialRows {
    /// Every column that any row lacks.
    pub columns: BTreeSet<String>,
    /// Those that each row lacks, as [`UNSENT`](super::UNSENT) spells them.
    pub unsent: StringArray,
    /// The key under which the table has the row, which differs from its own after a change of key.
    pub old_keys: RecordBatch,
    /// The [`ORDER`](super::ORDER) of the first change that needs the table's row.
    pub(super) orders: Vec<i64>,
    pub(super) accepts_missing_values: Option<bool>,
}

impl PartialRows {
    /// Fails if the table lacks a row that one of these needs. `is_found` takes its index.
    pub fn check_found(&self, table: &str, is_found: impl Fn(usize) -> bool) -> Result<()> {
        let mut rows = self.unsent.iter().enumerate();
        let missing =
            rows.find_map(|(row, unsent)| Some(row).zip(unsent).filter(|_| !is_found(row)));
        let Some((row, unsent)) = missing else { return Ok(()) };
        let key = self.old_keys.slice(row, 1);
        meet_missing_row(table, &key, unsent, self.orders[row], self.accepts_missing_values)
    }
}

/// Fails for an update of the row with this `key`, which the table lacks, unless nulls will do.
pub(super) fn meet_missing_row(
    table: &str,
    key: &RecordBatch,
    unsent: &str,
    order: i64,
    accepts_missing_values: Option<bool>,
) -> Result<()> {
    if accepts_missing_values == Some(true) {
        return Ok(());
    }
    let key = Printer::of_rows(key).map_err(|cause| unreadable(table, cause))?.string(0);
    let columns = unsent.trim_matches(',').replace(',', ", ");
    let error = no_row_to_update(table);
    Err(match accepts_missing_values {
        None => error.cause(format!("the source did not send {columns} for the key {key}")),
        Some(_) => error
            .cause(format!(
                "the message at offset {order} for the key {key} leaves out {columns}, and the \
                 row's insert was not read, as after compaction or retention"
            ))
            .fix(
                "set `accept_missing_values: true` in the source, and sync, which lands null for \
                 such values; they come with the row's next full change, or a new snapshot",
            ),
    })
}

impl NetChanges {
    pub fn of(step: &ChangeStep, key: &[String]) -> Result<Self> {
        let failed = |cause| unreadable(step.table, cause);
        let schema = step.changes.schema_ref();
        let columns: Result<Vec<usize>, _> = key.iter().map(|name| schema.index_of(name)).collect();
        let keys = columns.and_then(|columns| step.changes.project(&columns)).map_err(failed)?;
        let key_bytes = KeyBytes::of(&keys).map_err(failed)?;
        let mut folding = NetChangesBuilder::new(step, &keys, &key_bytes);
        folding.fold()?;
        folding.finish().map_err(failed)
    }
}

/// The error for an update that leaves values out, of a row that has none to keep.
pub fn no_row_to_update(table: &str) -> Error {
    Error::data(format!("a change of {table} updates part of a row that the table does not have"))
        .cause("the source did not send the other values, so they cannot be known")
        .fix("restore that row, or empty the table and run `skipprd reset` to copy it again")
}
