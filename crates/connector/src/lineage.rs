//! The two columns that say where a row came from, and when.
//!
//! No field of the data can have these names, since the name rule drops a leading `_`.

pub const SOURCE: &str = "_skippr_source";
pub const LOADED_AT: &str = "_skippr_loaded_at";

/// Whether we fill the column, and no field of the source does.
pub fn is_lineage(name: &str) -> bool {
    [SOURCE, LOADED_AT].contains(&name)
        || crate::changes::COLUMNS.iter().any(|(column, _)| *column == name)
}
