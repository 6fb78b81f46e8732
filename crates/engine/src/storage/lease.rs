//! Leases: objects in a shared store by which a process shows other machines that it is alive.
//!
//! A lease is named `<end>-<id>`, with its end in seconds since 1970.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use skippr_wal::Store;

/// A lease that a thread renews, and gives back when this is dropped.
pub(crate) struct Lease(Option<(Sender<()>, JoinHandle<()>)>);

pub(crate) struct LeaseTerms {
    pub store: Arc<dyn Store>,
    pub folder: &'static str,
    pub id: String,
    pub length: Duration,
}

impl LeaseTerms {
    /// Takes the lease before it returns. `None` if the store refuses.
    pub fn hold(self) -> Option<Lease> {
        let key = self.put()?;
        self.renew(Some(key))
    }

    /// Takes it only after a quarter of its length, so that a short task costs no request.
    pub fn hold_soon(self) -> Option<Lease> {
        self.renew(None)
    }

    fn renew(self, mut key: Option<String>) -> Option<Lease> {
        let (release, released) = channel();
        let renew = move || {
            while released.recv_timeout(self.length / 4) == Err(RecvTimeoutError::Timeout) {
                let Some(new) = self.put() else { continue };
                match key.replace(new) {
                    Some(old) => drop(self.store.delete(&old)),
                    None => drop(clear_lapsed(&*self.store, self.folder)),
                }
            }
            key.iter().for_each(|last| drop(self.store.delete(last)));
        };
        Some(Lease(Some((release, std::thread::Builder::new().spawn(renew).ok()?))))
    }

    fn put(&self) -> Option<String> {
        let end = (chrono::Utc::now() + self.length).timestamp();
        let key = format!("{}/{end}-{}", self.folder, self.id);
        self.store.put_if_absent(&key, b"\n").ok().map(|_| key)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((release, renewer)) = self.0.take() {
            drop(release);
            let _ = renewer.join();
        }
    }
}

/// When the lease of this name lapses, in seconds since 1970.
pub(crate) fn end(name: &str) -> Option<i64> {
    name.split_once('-')?.0.parse().ok()
}

/// The id of the holder, unless the lease of this name has lapsed.
pub(crate) fn holder(name: &str) -> Option<&str> {
    let (_, id) = name.split_once('-')?;
    (end(name)? > chrono::Utc::now().timestamp()).then_some(id)
}

/// Deletes the leases that killed processes have left. Returns whether any other is held.
pub(super) fn clear_lapsed(store: &dyn Store, folder: &str) -> std::io::Result<bool> {
    let names = store.list(folder)?;
    let (held, lapsed): (Vec<_>, Vec<_>) = names.iter().partition(|name| holder(name).is_some());
    lapsed.iter().try_for_each(|name| store.delete(&format!("{folder}/{name}")))?;
    Ok(!held.is_empty())
}
