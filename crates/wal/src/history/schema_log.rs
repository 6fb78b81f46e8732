//! How the schemas have changed, and when.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use skippr_schema::{Schema, changes};

use super::{clipped, json_bytes};

const MAX_BYTES: usize = 48 << 10;
/// Of one change. The rest are only counted.
const MAX_FIELDS: usize = 40;
const NAME_BYTES: usize = 200;

/// What one commit has done to one schema.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchemaChange {
    pub at: DateTime<Utc>,
    /// The number of the run. `None` for `discover` and `metadata apply`.
    pub run: Option<u64>,
    pub namespace: String,
    /// It is the namespace's first schema, whose fields are only counted.
    pub is_first: bool,
    pub fields: Vec<FieldChange>,
    pub unlisted_fields: u64,
}

/// A field with no type before was added, and one with none after was removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Its dotted path.
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl SchemaChange {
    /// `None` if no field has come, gone or changed its type.
    pub(super) fn between(namespace: &str, old: Option<&Schema>, new: &Schema) -> Option<Self> {
        let change = Self { namespace: namespace.into(), ..Self::default() };
        let Some(old) = old.filter(|old| !old.fields.is_empty()) else {
            let unlisted_fields = new.fields.len() as u64;
            return (unlisted_fields > 0).then_some(Self {
                is_first: true,
                unlisted_fields,
                ..change
            });
        };
        let changed = Some(changes(old, new)).filter(|changed| !changed.is_empty())?;
        let [before, after] = [old, new].map(|schema| {
            let mut types = HashMap::new();
            schema.visit(|path, field| _ = types.insert(path.to_owned(), &field.ty));
            types
        });
        let mut paths = changed.retyped.iter().chain(&changed.removed).chain(&changed.added);
        let describe = |path: &String| {
            let [from, to] = [&before, &after]
                .map(|types| types.get(path).map(|ty| clipped(&ty.to_string(), NAME_BYTES)));
            FieldChange { field: clipped(path, NAME_BYTES), from, to }
        };
        let fields = paths.by_ref().take(MAX_FIELDS).map(describe).collect();
        Some(Self { fields, unlisted_fields: paths.count() as u64, ..change })
    }

    pub(super) fn count(&self) -> u64 {
        if self.is_first { 1 } else { self.fields.len() as u64 + self.unlisted_fields }
    }
}

/// Lets the oldest changes go if the log is full.
pub(super) fn trim(log: &mut Vec<SchemaChange>) {
    let mut bytes = 0;
    let fits = |change: &&SchemaChange| {
        bytes += json_bytes(change);
        bytes <= MAX_BYTES
    };
    let kept = log.iter().rev().take_while(fits).count();
    log.drain(..log.len() - kept);
}
