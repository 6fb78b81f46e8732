//! What change capture keeps in the state. The serde forms are part of the state format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skippr_error::Result;
use skippr_wal::Checkpoints;

use super::{Position, TableDefinition};
use crate::Column;
use crate::ranges::KeyRanges;

pub(super) const LOG_KEY: &str = "capture:log";
/// Workers finish the ranges of a first copy side by side, so each has a checkpoint of its own
/// until all are done. It holds the position of the snapshot that the range was read from.
pub(super) const RANGE_PREFIX: &str = "capture:range:";

pub(super) fn range_key(namespace: &str, index: usize) -> String {
    format!("{RANGE_PREFIX}{index}:{namespace}")
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LogProgress {
    pub subscription: Value,
    /// Covers just the changes that have been committed. `None` until the server keeps its log for us.
    pub position: Option<Position>,
    /// The number of the last change. Those of a first copy have 0.
    pub order: i64,
    /// As in [`LogStanding`](skippr_connector::LogStanding).
    pub as_of: Option<i64>,
}

impl LogProgress {
    pub fn among(checkpoints: &Checkpoints) -> Result<Option<Self>> {
        checkpoints.read(LOG_KEY)
    }
}

/// A table's part, within the checkpoint that every database table has.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Captured {
    pub signature: Value,
    /// The type of each column, by its name.
    pub columns: BTreeMap<String, String>,
    /// Columns that have been dropped since the last copy. The sink still has their values.
    pub dropped: BTreeSet<String>,
    /// The key that the sink goes by, and the one that the server has.
    pub key: Vec<String>,
    pub own_key: Vec<String>,
    /// While the first copy is under way, and then for as long as `fences` differ.
    pub ranges: Option<KeyRanges>,
    pub is_copying: bool,
    /// The position of the snapshot that each range was copied from, or one for the whole table.
    /// They go once the stream has passed them all.
    pub fences: Vec<Position>,
    /// The stream has gone on without this table.
    pub is_behind: bool,
    /// The sink had rows before the first copy, which the source may no longer have.
    pub has_older_rows: bool,
}

impl Captured {
    pub(super) fn of(definition: &TableDefinition, own_key: &[String]) -> Self {
        let typed = |column: &Column| (column.name.clone(), type_of(column));
        Self {
            signature: definition.signature.clone(),
            columns: definition.columns.iter().map(typed).collect(),
            key: definition.key.clone(),
            own_key: own_key.to_vec(),
            ..Self::default()
        }
    }
}

pub(super) fn type_of(column: &Column) -> String {
    if column.has_any_scale { "decimal".into() } else { column.ty.to_string() }
}
