//! What a checkpoint says about where its rows came from.

use serde::Deserialize;
use skippr_error::Result;
use skippr_wal::Checkpoint;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Origin, ReadTarget, Server};

/// Only the fields of a checkpoint that name its origin. The others may be large.
#[derive(Deserialize)]
struct Provenance {
    query: Option<String>,
    origin: Option<Origin>,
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
