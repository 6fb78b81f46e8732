//! Keeps segments in place while someone reads them: by a lock on this machine, or else by a lease.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use skippr_error::{Context, Result};
use skippr_wal::{Store, random_id};

use super::Home;

pub(super) const LOCK: &str = "readers.lock";
const LEASES: &str = "readers";
/// Far longer than clocks differ. A reader that was killed delays clean-up by this much.
const LEASE: Duration = Duration::from_secs(600);

/// No segment is deleted for as long as this is held.
pub struct Pin {
    _lock: Option<File>,
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Some((release, renewer)) = self.renewer.take() {
            drop(release);
            let _ = renewer.join();
        }
    }
}

impl Home {
    pub(crate) fn pin_segments(&self) -> Result<Pin> {
        if let Some(store) = self.remote_segments() {
            return Ok(Pin { _lock: None, renewer: hold_lease(store.clone()) });
        }
        let lock = File::open(self.folder.join(LOCK)).ok();
        lock.iter()
            .try_for_each(File::lock_shared)
            .context(|| format!("cannot lock {}", self.folder.display()))?;
        Ok(Pin { _lock: lock, renewer: None })
    }

    pub(super) fn has_readers(&self) -> bool {
        let Some(store) = self.remote_segments() else {
            return self.lock_file(LOCK).map_or(true, |lock| lock.try_lock().is_err());
        };
        let now = chrono::Utc::now().timestamp();
        let is_live = |name: &String| {
            name.split('-')
                .next()
                .and_then(|end| end.parse::<i64>().ok())
                .is_some_and(|end| end > now)
                || store.delete(&format!("{LEASES}/{name}")).is_err()
        };
        store.list(LEASES).map_or(true, |names| names.iter().any(is_live))
    }
}

/// A reader that may not write goes without, and may have to try again.
fn hold_lease(store: Arc<dyn Store>) -> Option<(Sender<()>, JoinHandle<()>)> {
    let (mut key, (release, released)) = (take_lease(&*store)?, channel());
    let renew = move || {
        while released.recv_timeout(LEASE / 4) == Err(RecvTimeoutError::Timeout) {
            if let Some(new) = take_lease(&*store) {
                let _ = store.delete(&std::mem::replace(&mut key, new));
            }
        }
        let _ = store.delete(&key);
    };
    Some((release, std::thread::Builder::new().spawn(renew).ok()?))
}

fn take_lease(store: &dyn Store) -> Option<String> {
    let end = (chrono::Utc::now() + LEASE).timestamp();
    let key = format!("{LEASES}/{end}-{}", random_id().ok()?);
    store.put_if_absent(&key, b"\n").ok().map(|_| key)
}
