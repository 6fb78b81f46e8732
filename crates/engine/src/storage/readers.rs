//! Keeps segments in place while someone reads them: by a lock on this machine, or else by a lease.

use std::fs::File;
use std::time::Duration;

use skippr_error::{Context, Result};
use skippr_wal::random_id;

use super::PipelineStorage;
use super::lease::{self, Lease, LeaseTerms};

pub(super) const LOCK: &str = "readers.lock";
const LEASES: &str = "readers";
/// Far longer than clocks differ. A reader that was killed delays clean-up by this much.
const LEASE: Duration = Duration::from_secs(600);

/// No segment is deleted for as long as this is held.
pub struct Pin {
    _lock: Option<File>,
    _lease: Option<Lease>,
}

impl PipelineStorage {
    pub(crate) fn pin_segments(&self) -> Result<Pin> {
        if let Some(store) = self.remote_segments().cloned() {
            // A reader that may not write goes without, and may have to try again.
            let terms = LeaseTerms { store, folder: LEASES, id: random_id()?, length: LEASE };
            return Ok(Pin { _lock: None, _lease: terms.hold() });
        }
        let lock = File::open(self.folder.join(LOCK)).ok();
        lock.iter()
            .try_for_each(File::lock_shared)
            .context(|| format!("cannot lock {}", self.folder.display()))?;
        Ok(Pin { _lock: lock, _lease: None })
    }

    pub(crate) fn has_readers(&self) -> bool {
        match self.remote_segments() {
            Some(store) => lease::clear_lapsed(&**store, LEASES).unwrap_or(true),
            None => self.lock_file(LOCK).map_or(true, |lock| lock.try_lock().is_err()),
        }
    }
}
