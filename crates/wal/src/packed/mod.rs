//! A sorted map and a list for what grows with the number of inputs, such as their checkpoints.
//!
//! Both pack their entries into blocks of 16 KiB. The process keeps the latest 8 MiB of blocks in
//! memory, and the others in an unnamed scratch file, so a small collection never touches the disk.
//! A clone shares its blocks with the original until one of the two changes them.
//!
//! No method fails. A block that cannot be written stays in memory. One that cannot be read back
//! counts as empty, and from then on [`check`] fails. So whatever has been worked out from these
//! collections must pass that check before it is stored or shown. The log does so for every commit,
//! snapshot and replay.

mod block;
mod list;
mod map;
mod pack;
mod page;
mod scratch;
mod tree;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use skippr_error::{Error, Result};

pub use list::PackedList;
pub use map::PackedMap;
pub use pack::Pack;
pub use scratch::prefer_folder;

/// Why the first entries were lost, if any were.
static LOSS: OnceLock<String> = OnceLock::new();

/// Fails if any collection of this process has lost entries.
pub fn check() -> Result<()> {
    LOSS.get().map_or(Ok(()), |cause| {
        Err(Error::state("cannot read a scratch file back")
            .cause(cause)
            .fix("check the disk, and start the program again; nothing that was committed is lost"))
    })
}

fn note_loss(cause: impl ToString) {
    LOSS.get_or_init(|| cause.to_string());
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests;
