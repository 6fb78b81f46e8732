//! A temporary folder that does not outlast its process for long, even after a kill.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use crate::disk::names_in;

const PREFIX: &str = ".skipprd-work-";

/// It is hidden and private, and goes when it is dropped. One that a killed process has left goes
/// when the next is made beside it.
pub struct WorkFolder {
    folder: TempDir,
    /// Shows that the folder is in use. The kernel lets go of it when the process ends.
    _lock: File,
}

impl WorkFolder {
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let names = names_in(parent).unwrap_or_default();
        for name in names.iter().filter(|name| name.starts_with(PREFIX)) {
            let path = parent.join(name);
            // An empty one may be so new that its process has not locked it yet.
            let is_left = names_in(&path).is_ok_and(|names| !names.is_empty())
                && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok());
            if is_left {
                let _ = fs::remove_dir_all(path);
            }
        }
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        File::create(folder.path().join(".locked"))?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folder_of_a_dead_process_goes_and_one_in_use_stays() {
        let parent = tempfile::tempdir().unwrap();
        let in_use = WorkFolder::new_in(parent.path()).unwrap();
        let WorkFolder { folder, _lock } = WorkFolder::new_in(parent.path()).unwrap();
        let left = folder.keep();
        drop(_lock);
        drop(WorkFolder::new_in(parent.path()).unwrap());
        assert!(in_use.path().exists() && !left.exists());
    }
}
