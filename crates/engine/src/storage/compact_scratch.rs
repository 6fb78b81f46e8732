//! Scratch files for a `compact` that runs beside a sync.
//!
//! It cannot share the writer's folder, which each sync clears as it starts.

use std::fs::{self, File, TryLockError};
use std::io;

use skippr_connector::ScratchFolder;
use skippr_error::{Context, Error, Result};
use skippr_wal::private;

use super::PipelineStorage;

const FOLDER: &str = "compact-scratch";
const LOCK: &str = "compact.lock";

/// The folder goes when this is dropped. After a kill, the next `compact` clears it.
pub(crate) struct CompactScratch {
    pub folder: ScratchFolder,
    _lock: File,
}

impl Drop for CompactScratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder.path);
    }
}

impl PipelineStorage {
    pub(crate) fn compact_scratch(&self, pipeline: &str) -> Result<CompactScratch> {
        let failure = || format!("cannot write to {}", self.folder.display());
        let lock = self.create_folders().and_then(|()| self.lock_file(LOCK)).context(failure)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(Error::state(format!("\"{pipeline}\" is being compacted already"))
                    .cause(format!("another run holds {LOCK} in {}", self.folder.display()))
                    .fix("wait for it to finish, or stop it"));
            }
            Err(TryLockError::Error(error)) => return Err(Error::io(failure(), &error)),
        }
        let path = self.folder.join(FOLDER);
        match fs::remove_dir_all(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => private::create_folder(&path),
        }
        .context(failure)?;
        Ok(CompactScratch { folder: ScratchFolder { path }, _lock: lock })
    }
}
