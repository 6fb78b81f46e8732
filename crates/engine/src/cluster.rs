//! What workers agree on beyond the log: who reads which input, and who has moved a table on.

use skippr_error::Result;
use skippr_wal::{Log, Table, TableId, Worker, is_conflict};
use xxhash_rust::xxh3::xxh3_64;

/// It only spares work. Positions in the log are what keep an input from landing twice.
pub(crate) fn is_share_of(worker: Option<Worker>, key: &str) -> bool {
    worker.is_none_or(|own| xxh3_64(key.as_bytes()) % u64::from(own.count) == u64::from(own.index))
}

/// For a step that is as good if another worker has made it first.
pub(crate) fn unless_outrun<T>(outcome: Result<T>) -> Result<()> {
    outcome.map(drop).or_else(|error| if is_conflict(&error) { Ok(()) } else { Err(error) })
}

/// Runs a step that starts from `table`. If it fails and another worker has moved that on, that is why.
pub(crate) fn on_table(
    id: &TableId,
    table: &Table,
    log: &mut Log,
    step: impl FnOnce(&mut Log) -> Result<()>,
) -> Result<()> {
    let outcome = unless_outrun(step(log));
    if outcome.is_err() && log.worker().is_some() && !log.is_in_doubt() {
        log.refresh()?;
        if log.state().table(id).is_none_or(|now| !now.continues(table)) {
            return Ok(());
        }
    }
    outcome
}
