//! What a checkpoint says about where its rows came from.

use std::collections::BTreeMap;

use serde::Deserialize;
use skippr_error::Result;
use skippr_wal::Checkpoint;
use xxhash_rust::xxh3::xxh3_64;

use crate::progress::query_hash;
use crate::{Origin, ReadTarget, Server};

/// By namespace.
pub(crate) type Provenances = BTreeMap<String, Provenance>;

/// Only the fields of a checkpoint that name its origin. The others may be large.
#[derive(Clone, Deserialize)]
pub(crate) struct Provenance {
    query: Option<String>,
    origin: Option<Origin>,
}

impl Provenance {
    /// Of a namespace that a table has been given, though none of its rows is committed yet.
    pub fn of_table(qualified: String) -> Self {
        Self { query: None, origin: Some(Origin { table: Some(qualified), ..Origin::default() }) }
    }

    /// With its schema. `None` for a query, and in state formats 1 and 2.
    pub fn table(&self) -> Option<&str> {
        self.origin.as_ref()?.table.as_deref()
    }

    /// Whether the checkpoint was made by reading this table. Older ones have only a hash of their SQL.
    pub fn is_of(&self, table: &[String]) -> bool {
        let spelled = |open: &str, close: &str| {
            let quote =
                |part: &String| format!("{open}{}{close}", part.replace(close, &close.repeat(2)));
            table.iter().map(quote).collect::<Vec<_>>().join(".")
        };
        let (quoted, joined) = (spelled("\"", "\""), table.join("."));
        let spellings = [quoted.to_lowercase(), quoted, spelled("[", "]"), spelled("`", "`")];
        self.table().is_some_and(|name| name == joined || name == joined.to_lowercase())
            || (spellings.iter())
                .any(|name| self.query == Some(query_hash(&format!("SELECT * FROM {name}"))))
    }

    /// Whether the checkpoint may be that of a table called `short` in any schema.
    pub fn lacks_schema(&self, short: &str) -> bool {
        self.table().is_none() && (self.query.is_none() || self.is_of(&[short.into()]))
    }
}

/// A hash of the table's full name, or of the query.
pub(crate) fn input_of(checkpoint: &Checkpoint) -> Option<String> {
    let Provenance { query, origin } = checkpoint.read().ok()?;
    let input = origin?.table.or(query)?;
    Some(format!("{:016x}", xxh3_64(input.as_bytes())))
}

/// Whether the checkpoint may come from `server`'s database. An older checkpoint does not say.
pub(crate) fn may_be_from(checkpoint: &Checkpoint, server: &dyn Server) -> Result<bool> {
    let Ok(Provenance { origin, .. }) = checkpoint.read() else { return Ok(false) };
    let Some(old) = origin.filter(|old| old.address != server.describe()) else { return Ok(true) };
    let subject = ReadTarget { sql: "", table: None, cursor: None, has_rowversion_cursor: false };
    Ok(old.is_same_database(&server.log_in()?.identify(&subject)?.origin))
}
