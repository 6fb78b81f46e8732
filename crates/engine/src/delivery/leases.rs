//! Which process of a cluster is delivering a load. This only spares work, since a sink takes a load once.
//!
//! The commit that plans a load leases it for a short time. A process that needs longer extends the
//! lease with objects in the store, which cost no commit and so cannot conflict with one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use skippr_wal::{Change, Lease, QueueId, State, TableQueue};
use xxhash_rust::xxh3::xxh3_64;

use crate::pipeline::Pipeline;
use crate::storage::lease::{self, LeaseTerms};

/// For this long, the others wait for a process that has died.
const LENGTH: Duration = Duration::from_secs(30);
const EXTENSIONS: &str = "deliveries";

/// The holder that was last looked up, and the end of its extension if it had one.
type Lookup = (String, Option<i64>);

#[derive(Clone)]
pub(super) struct Leases<'a> {
    pipeline: &'a Pipeline,
    /// With these, the store is listed once per extension, however often we are asked.
    lookups: Arc<Mutex<BTreeMap<QueueId, Lookup>>>,
}

/// Names the objects that extend a lease.
fn holder(id: &QueueId, Lease { worker, load, until }: &Lease) -> String {
    let queue = serde_json::to_string(id).unwrap_or_default();
    format!("{:016x}", xxh3_64(format!("//delivery/{queue}/{worker}/{load}/{until}").as_bytes()))
}

impl<'a> Leases<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self { pipeline, lookups: Arc::default() }
    }

    /// Tells the others that this process is at the queue's next load. `None` if there are no others.
    pub fn take(&self, id: &QueueId, queue: &TableQueue) -> Option<Change> {
        let (worker, until) =
            (self.pipeline.storage.worker()?.index, self.pipeline.clock.utc() + LENGTH);
        let lease = Lease { worker, load: queue.finished_loads + 1, until: until.timestamp() };
        Some(Change::Lease { queue: id.clone(), lease })
    }

    /// Keeps extending this process's lease on the queue, until the result is dropped.
    pub fn extend(&self, id: &QueueId, queue: &TableQueue) -> Option<lease::Lease> {
        let (storage, worker) = (&self.pipeline.storage, self.pipeline.storage.worker()?);
        let lease = queue.lease.as_ref().filter(|lease| lease.worker == worker.index)?;
        LeaseTerms {
            store: storage.shared_store(),
            folder: EXTENSIONS,
            id: holder(id, lease),
            length: LENGTH,
        }
        .hold_soon()
    }

    pub fn is_taken(&self, id: &QueueId, queue: &TableQueue, state: &State) -> bool {
        let Some(worker) = self.pipeline.storage.worker().filter(|_| queue.loading > 0) else {
            return false;
        };
        let now = self.pipeline.clock.utc().timestamp();
        queue.lease.as_ref().is_some_and(|lease| {
            lease.worker != worker.index
                && lease.load == queue.finished_loads + 1
                && state.workers.contains_key(&lease.worker)
                && (lease.until > now || self.is_extended(id, holder(id, lease), now))
        })
    }

    fn is_extended(&self, id: &QueueId, holder: String, now: i64) -> bool {
        let mut lookups = self.lookups.lock().unwrap_or_else(PoisonError::into_inner);
        match lookups.get(id).filter(|(known, _)| *known == holder) {
            Some((_, None)) => return false,
            Some((_, Some(end))) if *end > now => return true,
            _ => {}
        }
        // If the store fails, so will the commit that takes the lease over.
        let names = self.pipeline.storage.store().list(EXTENSIONS).unwrap_or_default();
        let held = names.iter().filter(|name| lease::holder(name) == Some(&holder));
        let end = held.filter_map(|name| lease::end(name)).max();
        lookups.insert(id.clone(), (holder, end));
        end.is_some()
    }
}
