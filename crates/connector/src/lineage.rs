//! The columns that say where a row came from and when, and for which time it holds.
//!
//! No field of the data can have these names, since the name rule drops their leading `_`.

use skippr_wal::{Deletes, WriteMode};

pub const SOURCE: &str = "_skippr_source";
pub const LOADED_AT: &str = "_skippr_loaded_at";
/// Under `deletes: mark`: when the source lost the row. Null while it has it.
pub const DELETED_AT: &str = "_skippr_deleted_at";
/// In a history: the first moment at which a version held.
pub const VALID_FROM: &str = "_skippr_valid_from";
/// In a history: the first moment at which a version no longer held. Null for the current one.
pub const VALID_TO: &str = "_skippr_valid_to";

/// Whether we fill the column, and no field of the source does.
pub fn is_lineage(name: &str) -> bool {
    [SOURCE, LOADED_AT, DELETED_AT, VALID_FROM, VALID_TO].contains(&name)
        || crate::changes::COLUMNS.iter().any(|(column, _)| *column == name)
}

/// The columns that a table has for the sake of its write mode. Each is a timestamp.
pub fn columns_of_mode(mode: &WriteMode) -> impl Iterator<Item = &'static str> + use<> {
    let history = mode.keeps_history().then_some([VALID_FROM, VALID_TO]);
    history.into_iter().flatten().chain((mode.deletes() == Deletes::Mark).then_some(DELETED_AT))
}
