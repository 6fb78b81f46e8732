//! What `verify` has found.

use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, Serialize)]
pub struct VerifyReport {
    pub ok: bool,
    pub pipeline: String,
    pub namespaces: Vec<NamespaceReport>,
    /// The source has these, and no sync has loaded them yet.
    pub unloaded_namespaces: Vec<String>,
    /// The config no longer reads these.
    pub retired_namespaces: Vec<String>,
    /// The log counts them, and their sink no longer has them.
    pub lost_dead_letters: u64,
}

/// Counts are of keys in a merge, and else of rows.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NamespaceReport {
    pub namespace: String,
    /// Set where the pipeline has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink: Option<String>,
    pub ok: bool,
    pub source_rows: u64,
    pub sink_rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// On their way to the sink, or changing while they were compared.
    pub pending: u64,
    /// Only the sink has them, and the config says that it keeps them.
    pub kept: u64,
    /// Records that cannot land, or that the sink has refused.
    pub dead_letters: u64,
    /// The source cannot give them again, and the log's counts allow for them.
    pub unverifiable: u64,
    /// What `--repair` has done. The other counts are from after it.
    pub rows_written: u64,
    pub rows_deleted: u64,
    /// The first few of each kind.
    pub differences: Vec<Difference>,
    /// The first few that are gone from the source, or have been rewritten since they landed.
    pub unread_inputs: Vec<String>,
    pub notes: Vec<String>,
    /// Why the namespace could not be compared.
    pub error: Option<String>,
    pub fix: Option<String>,
}

impl NamespaceReport {
    pub fn failures(&self) -> u64 {
        self.missing + self.extra + self.different
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    Missing,
    Extra,
    Different,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub kind: DifferenceKind,
    /// In a table that has no key, the row's first columns.
    pub key: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// In a typed file, the number of the row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}

/// What a repair is about to do.
#[derive(Clone, Debug, Default)]
pub struct RepairPlan {
    /// Set where the pipeline has several.
    pub sink: Option<String>,
    pub namespaces: Vec<String>,
    pub rows_written: u64,
    pub rows_deleted: u64,
}
