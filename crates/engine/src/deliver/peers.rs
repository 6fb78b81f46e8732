//! The pipelines that run side by side in one process. One may be loading another's parent table.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::stop::Stop;

#[derive(Clone, Default)]
pub struct Peers {
    /// How many are in a pass, and not waiting for the others.
    working: Arc<AtomicU64>,
    loads: Arc<AtomicU64>,
}

/// Counts its pipeline as working for as long as it is held.
pub(crate) struct Working<'a>(&'a Peers);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.0.working.fetch_sub(1, SeqCst);
    }
}

impl Peers {
    pub(crate) fn work(&self) -> Working<'_> {
        self.working.fetch_add(1, SeqCst);
        Working(self)
    }

    pub(super) fn count_load(&self) {
        self.loads.fetch_add(1, SeqCst);
    }

    /// How many loads they have finished together.
    pub(super) fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }

    /// Whether any is working but the caller, which must be.
    pub(super) fn are_others_working(&self) -> bool {
        self.working.load(SeqCst) > 1
    }

    /// Returns once each of the others has ended its pass or waits too. The caller must be working.
    pub(super) fn wait_for_others(&self, stop: &Stop) {
        self.working.fetch_sub(1, SeqCst);
        while self.working.load(SeqCst) > 0 && !stop.is_requested() {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.working.fetch_add(1, SeqCst);
    }
}
