//! What the caller of a sync chooses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use skippr_connector::{Clock, Stop};

#[derive(Clone, Default)]
pub struct SyncOptions {
    pub once: bool,
    pub accept_new_sink: bool,
    pub append_anyway: bool,
    pub accept_new_hash_key: bool,
    pub allow_shrink: bool,
    pub allow_rewrite: bool,
    pub fail_on_dead_letters: bool,
    pub fail_on_siblings: bool,
    pub stop: Stop,
    /// Shared by the pipelines that run side by side with these options.
    pub peers: Peers,
}

/// The pipelines that run side by side in one process. One may be loading another's parent table.
#[derive(Clone, Default)]
pub struct Peers {
    /// How many are in a pass, and not waiting for the others.
    working: Arc<AtomicU64>,
    loads: Arc<AtomicU64>,
}

/// Counts its pipeline as working for as long as it is held.
pub(crate) struct WorkingGuard<'a>(&'a Peers);

impl Drop for WorkingGuard<'_> {
    fn drop(&mut self) {
        self.0.working.fetch_sub(1, SeqCst);
    }
}

impl Peers {
    pub(crate) fn work(&self) -> WorkingGuard<'_> {
        self.working.fetch_add(1, SeqCst);
        WorkingGuard(self)
    }

    pub(crate) fn count_load(&self) {
        self.loads.fetch_add(1, SeqCst);
    }

    /// How many loads they have finished together.
    pub(crate) fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }

    /// Whether any is working but the caller, which must be.
    pub(crate) fn are_others_working(&self) -> bool {
        self.working.load(SeqCst) > 1
    }

    /// Returns once each of the others has ended its pass or waits too. The caller must be working.
    pub(crate) fn wait_for_others(&self, stop: &Stop, clock: &dyn Clock) {
        self.working.fetch_sub(1, SeqCst);
        while self.working.load(SeqCst) > 0 && !stop.is_requested() {
            clock.park(Duration::from_millis(50));
        }
        self.working.fetch_add(1, SeqCst);
    }
}
