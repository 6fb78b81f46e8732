//! What workers agree on beyond the log: who reads which input, and who delivers a load.

use serde::{Deserialize, Serialize};
use skippr_error::Result;
use skippr_wal::{Change, Checkpoint, Log, Move, State, Table, TableId, Worker, is_conflict};
use xxhash_rust::xxh3::xxh3_64;

/// A load that takes longer may be sent twice, which a sink takes once.
const LEASE_SECONDS: i64 = 30;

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

/// A checkpoint, and so part of the state format.
#[derive(Serialize, Deserialize)]
struct Lease {
    worker: u32,
    load: u64,
    /// In seconds since 1970.
    until: i64,
}

fn lease_key(id: &TableId) -> String {
    format!("//delivery/{}", serde_json::to_string(id).unwrap_or_default())
}

pub(crate) fn is_leased_to_another(id: &TableId, table: &Table, log: &Log) -> bool {
    let lease = || log.state().checkpoints.get(&lease_key(id))?.read::<Lease>().ok();
    log.worker().filter(|_| table.loading > 0).zip(lease()).is_some_and(|(own, lease)| {
        lease.worker != own.index
            && lease.load == table.finished_loads + 1
            && lease.until > chrono::Utc::now().timestamp()
            && log.state().workers.contains_key(&lease.worker)
    })
}

/// Tells the others that this worker is at the table's next load.
pub(crate) fn lease(id: &TableId, table: &Table, state: &State, worker: Worker) -> Result<Change> {
    let lease = Lease {
        worker: worker.index,
        load: table.finished_loads + 1,
        until: chrono::Utc::now().timestamp() + LEASE_SECONDS,
    };
    let key = lease_key(id);
    Ok(Change::Move(Move {
        from: state.checkpoints.get(&key).cloned(),
        to: Some(Checkpoint::new(&lease)?),
        key,
    }))
}
