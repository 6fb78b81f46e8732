//! Rows that say what has happened to a row of the source.
//!
//! A change goes through inference and transforms as any row does, so its key and values land just
//! as those of a copied row would. In a segment it has four more columns, which are part of the
//! state format. In `append` it lands as a plain row, and those columns are part of its table.

mod folding;
mod key_bytes;
mod net;
mod step;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::ArrowError;
use skippr_columnar::arrow::field;
use skippr_schema::{Field, Schema, Type};

pub use key_bytes::KeyBytes;
pub use net::{NetChanges, PartialRows, no_row_to_update};
pub use step::ChangeStep;

/// The name of the [`Operation`].
pub const OPERATION: &str = "_skippr_operation";
/// [`RowChange::order`].
pub(crate) const ORDER: &str = "_skippr_order";
/// The columns that keep their values, each between commas, as in `,body,notes,`. Null if none do.
pub const UNSENT: &str = "_skippr_unsent";
/// [`RowChange::changed_at`].
pub const CHANGED_AT: &str = "_skippr_changed_at";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The row is new. If its key is there all the same, it takes that row's place.
    Insert,
    /// The row is as it is after the change, but for the columns that were not sent.
    Update,
    /// The row holds the key that the next one had before. That next one is an update. As a row
    /// of its own, the old key is cast and hashed just as the new one is.
    OldKey,
    /// The row holds the key, and its other values do not count.
    Delete,
    /// All rows go. None of this row's values count.
    Truncate,
    /// The row is from a reading of the whole table, which a sweep ends. It counts as an insert.
    Read,
    /// The row holds a key that the source still has. It changes nothing, but spares that row from
    /// the next sweep.
    Present,
    /// Each row goes whose key has come in no read and no present since the sweep before. Those are
    /// all in the same commit. None of this row's values count.
    Sweep,
}

impl Operation {
    const NAMES: [(Self, &str); 8] = [
        (Self::Insert, "insert"),
        (Self::Update, "update"),
        (Self::OldKey, "old_key"),
        (Self::Delete, "delete"),
        (Self::Truncate, "truncate"),
        (Self::Read, "read"),
        (Self::Present, "present"),
        (Self::Sweep, "sweep"),
    ];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Whether it only serves other changes, and so is no row that people would count.
    pub fn is_bookkeeping(self) -> bool {
        matches!(self, Self::OldKey | Self::Present | Self::Sweep)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|(_, known)| *known == name).map(|(operation, _)| operation)
    }
}

#[derive(Clone, Debug)]
pub struct RowChange {
    pub operation: Operation,
    /// Its place in the source's log. Changes are applied in the order in which they come.
    pub order: i64,
    /// When it was committed in the source, or read from it, in microseconds since 1970.
    pub changed_at: i64,
    /// Of an update: the source's top-level fields that it did not send, since they have not
    /// changed. Their values in the row do not count.
    pub unsent: Vec<String>,
}

/// Changes of one table, in the source's order.
pub struct ChangeBatch {
    pub rows: RecordBatch,
    /// One for each row. An old key and its update must be in the same batch.
    pub changes: Vec<RowChange>,
}

impl ChangeBatch {
    pub(crate) fn check(&self) -> Result<(), ArrowError> {
        let operation = |index: usize| self.changes.get(index).map(|change| change.operation);
        let is_whole = |index| {
            operation(index) != Some(Operation::OldKey)
                || operation(index + 1) == Some(Operation::Update)
        };
        match self.changes.len() == self.rows.num_rows() && (0..self.changes.len()).all(is_whole) {
            true => Ok(()),
            false => Err(ArrowError::InvalidArgumentError(
                "its rows and their changes do not match".into(),
            )),
        }
    }
}

/// The four columns, in the order of their [`arrays`].
pub const COLUMNS: [(&str, Type); 4] = [
    (OPERATION, Type::String),
    (ORDER, Type::Long),
    (UNSENT, Type::String),
    (CHANGED_AT, Type::Timestamp),
];

/// The columns of a segment of changes, given those of its table.
pub fn schema_of_segment(columns: &Schema) -> Schema {
    let extra = COLUMNS.map(|(name, ty)| Field::new(name, ty));
    Schema::new(columns.fields.iter().cloned().chain(extra).collect())
}

/// Whether a table keeps its changes as rows, and so has the four columns as its own.
pub fn has_change_columns(table: &Schema) -> bool {
    table.fields.iter().any(|field| field.name == OPERATION)
}

/// How many of these changes [are bookkeeping](Operation::is_bookkeeping).
pub fn count_bookkeeping(changes: &RecordBatch) -> u64 {
    let names = changes.column_by_name(OPERATION).and_then(|names| names.as_string_opt::<i32>());
    let operations = names.into_iter().flatten().flatten().filter_map(Operation::named);
    operations.filter(|operation| operation.is_bookkeeping()).count() as u64
}

/// The arrays of the four columns. `columns_of` gives the columns that a field of the source feeds.
pub fn arrays<'c>(
    changes: &[RowChange],
    mut columns_of: impl FnMut(&str) -> Vec<&'c str>,
) -> [ArrayRef; 4] {
    let unsent = |change: &RowChange| {
        let columns: Vec<&str> = change.unsent.iter().flat_map(|field| columns_of(field)).collect();
        (!columns.is_empty()).then(|| format!(",{},", columns.join(",")))
    };
    [
        Arc::new(StringArray::from_iter_values(
            changes.iter().map(|change| change.operation.name()),
        )),
        Arc::new(Int64Array::from_iter_values(changes.iter().map(|change| change.order))),
        Arc::new(changes.iter().map(unsent).collect::<StringArray>()),
        Arc::new(
            TimestampMicrosecondArray::from_iter_values(
                changes.iter().map(|change| change.changed_at),
            )
            .with_data_type(field(CHANGED_AT, &Type::Timestamp).data_type().clone()),
        ),
    ]
}
