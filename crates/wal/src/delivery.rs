//! What the log remembers of a table's sink, so that a sink which has changed is noticed.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use skippr_schema::Type;

/// The fields whose type has changed since a sink took rows of them, by dotted path. Each has the
/// types that the sink may still have for it, from the oldest.
pub type FormerTypes = BTreeMap<String, Vec<Type>>;

/// What a load does to the rows that its table has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    #[default]
    Append,
    /// Both lists hold the names of top-level columns.
    Merge {
        primary_key: Vec<String>,
        order_by: Vec<String>,
        #[serde(default)]
        deletes: Deletes,
        /// A row's earlier versions stay, each with the time for which it was valid.
        #[serde(default)]
        keeps_history: bool,
    },
    Replace,
    ReplaceFile,
}

impl WriteMode {
    /// Whether the table keeps nothing but the rows that its source has now, by their keys.
    pub fn is_mirror(&self) -> bool {
        matches!(self, Self::Merge { deletes: Deletes::Apply, keeps_history: false, .. })
    }

    pub fn deletes(&self) -> Deletes {
        if let Self::Merge { deletes, .. } = self { *deletes } else { Deletes::Ignore }
    }

    /// Whether it is a merge whose key is yet to come from the source.
    pub fn lacks_key(&self) -> bool {
        matches!(self, Self::Merge { primary_key, .. } if primary_key.is_empty())
    }

    pub fn keeps_history(&self) -> bool {
        matches!(self, Self::Merge { keeps_history: true, .. })
    }
}

/// What a merge does to a row that its source no longer has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    #[default]
    Ignore,
    /// The row goes, or in a history its last version ends.
    Apply,
    /// The row stays, with the time of its deletion.
    Mark,
}

/// Tells the other workers that a worker is delivering a load. It only saves duplicate work, since
/// a sink takes each load once anyway.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub worker: u32,
    pub load: u64,
    /// In seconds since 1970.
    pub until: i64,
}

/// Fixed when a load is planned, and the same on every try of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadStamp {
    /// Random. A copy of the state gives its next load the same number, but another token.
    pub token: String,
    /// The pipeline's name in the sink. A retry after a rename must write the same files.
    pub label: String,
    /// The write mode, so that a retry does what the first try did, whatever the config says by
    /// then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<WriteMode>,
}

/// How the sink stood after the last finished load. A field is `None` if it is not known, as in an
/// older state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkFacts {
    /// The number of that load. Later numbers may have gone to loads that were abandoned.
    pub last_load: Option<u64>,
    /// The token of that load.
    pub token: Option<String>,
    /// Changes when a SQL table is dropped and made anew. Empty text matches no table.
    pub table_identity: Option<String>,
    /// How many files the finished loads have written.
    pub files: Option<u64>,
    /// A merge may update rows although other pipelines load the table too.
    pub is_shared: bool,
    /// Set for a SQL table whose loads update or delete rows, where the count of delivered rows
    /// says nothing of its size.
    pub contents: Option<Contents>,
    /// The columns that a SQL table had before any pipeline loaded it. They keep their types.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_columns: Option<Vec<String>>,
    /// The columns that have kept their types while their fields got other ones. A value that does
    /// not fit one of them stops the table, where it would otherwise be a dead letter.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outgrown_columns: Vec<String>,
    /// The columns that the load was merged by.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub merge_key: Vec<String>,
    /// The load added versions to a history.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_history: bool,
}

/// Enough to tell a full copy of a table from a partial or an older one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub rows: u64,
    pub witness: Option<Witness>,
}

/// A sample row, as written by the last load that changed anything. An older copy of the table
/// lacks it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    /// The name and type of each column that `digest` covers.
    pub columns: Vec<(String, String)>,
    pub digest: String,
}

/// Marks rows that were taken out of a load to wait for their parent rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deferral {
    /// The random id of the pass that first deferred the rows.
    pub pass: String,
    #[serde(default)]
    pub at: DateTime<Utc>,
    /// How many loads each parent table had taken by then.
    pub parent_loads: BTreeMap<String, u64>,
}

/// What a pipeline has been called, and which states it had before this one. It outlasts a reset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ancestry {
    /// The ids of the states that were reset. Their rows in a sink are this pipeline's own.
    pub state_ids: Vec<String>,
    /// The pipeline's earlier names in its sinks, oldest first.
    pub labels: Vec<String>,
    /// The name that the pipeline had first, which stays its default namespace.
    pub default_namespace: Option<String>,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
