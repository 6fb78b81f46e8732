//! Which worker is delivering a load. This only spares work, since a sink takes a load once.
//!
//! The commit that plans a load leases it for a short time. A worker that needs longer cannot
//! commit while it is in the sink, so it extends the lease with objects in the store.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use skippr_error::Result;
use skippr_wal::{Change, Checkpoint, Log, Move, State, Table, TableId, Worker};
use xxhash_rust::xxh3::xxh3_64;

use crate::home::Home;
use crate::home::lease::{self, Terms};

/// For this long, the others wait for a worker that has died.
const LENGTH: Duration = Duration::from_secs(30);
const EXTENSIONS: &str = "deliveries";

/// A checkpoint, and so part of the state format.
#[derive(Serialize, Deserialize)]
struct Lease {
    worker: u32,
    load: u64,
    /// In seconds since 1970.
    until: i64,
}

fn key_of(id: &TableId) -> String {
    format!("//delivery/{}", serde_json::to_string(id).unwrap_or_default())
}

impl Lease {
    fn of(id: &TableId, state: &State) -> Option<Self> {
        state.checkpoints.get(&key_of(id))?.read().ok()
    }

    /// Names the objects that extend it.
    fn holder(&self, id: &TableId) -> String {
        let Self { worker, load, until } = self;
        format!("{:016x}", xxh3_64(format!("{}/{worker}/{load}/{until}", key_of(id)).as_bytes()))
    }
}

/// Tells the others that this worker is at the table's next load.
pub(super) fn take(id: &TableId, table: &Table, state: &State, worker: Worker) -> Result<Change> {
    let lease = Lease {
        worker: worker.index,
        load: table.finished_loads + 1,
        until: (Utc::now() + LENGTH).timestamp(),
    };
    let key = key_of(id);
    Ok(Change::Move(Move {
        from: state.checkpoints.get(&key).cloned(),
        to: Some(Checkpoint::new(&lease)?),
        key,
    }))
}

/// Keeps extending this worker's lease on the table, until the result is dropped.
pub(super) fn extend(id: &TableId, home: &Home, log: &Log) -> Option<lease::Lease> {
    let worker = log.worker()?;
    let lease = Lease::of(id, log.state()).filter(|lease| lease.worker == worker.index)?;
    let store = home.shared_store();
    Terms { store, folder: EXTENSIONS, id: lease.holder(id), length: LENGTH }.hold_soon()
}

/// The leases of the other workers.
pub(super) struct Leases<'a> {
    home: &'a Home,
    /// For each table, the holder that was last looked up and the end of its extension, if it had
    /// one. So the store is listed once per extension, however often we are asked.
    extensions: RefCell<BTreeMap<TableId, (String, Option<i64>)>>,
}

impl<'a> Leases<'a> {
    pub fn new(home: &'a Home) -> Self {
        Self { home, extensions: RefCell::default() }
    }

    pub fn is_taken(&self, id: &TableId, table: &Table, log: &Log) -> bool {
        let Some(worker) = log.worker().filter(|_| table.loading > 0) else { return false };
        Lease::of(id, log.state()).is_some_and(|lease| {
            lease.worker != worker.index
                && lease.load == table.finished_loads + 1
                && log.state().workers.contains_key(&lease.worker)
                && (lease.until > Utc::now().timestamp() || self.is_extended(id, lease.holder(id)))
        })
    }

    fn is_extended(&self, id: &TableId, holder: String) -> bool {
        let mut extensions = self.extensions.borrow_mut();
        match extensions.get(id).filter(|(known, _)| *known == holder) {
            Some((_, None)) => return false,
            Some((_, Some(end))) if *end > Utc::now().timestamp() => return true,
            _ => {}
        }
        // If the store fails, so will the commit that takes the lease over.
        let names = self.home.store().list(EXTENSIONS).unwrap_or_default();
        let held = names.iter().filter(|name| lease::holder(name) == Some(&holder));
        let end = held.filter_map(|name| lease::end(name)).max();
        extensions.insert(id.clone(), (holder, end));
        end.is_some()
    }
}
