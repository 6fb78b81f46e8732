//! Where a run keeps files that it needs only for a while.

use std::path::PathBuf;

use skippr_error::{Context, Result};
use skippr_wal::disk;
use tempfile::NamedTempFile;

/// A private folder within a pipeline's local state. The next run clears what a killed one leaves.
#[derive(Clone)]
pub struct ScratchFolder {
    pub path: PathBuf,
}

impl ScratchFolder {
    /// A file that goes when it is dropped.
    pub fn file(&self) -> Result<NamedTempFile> {
        disk::scratch_file(&self.path).context(|| self.write_failure())
    }

    /// A folder beside it, for what outlasts a run but can be made again. It may not exist yet.
    pub fn cache(&self) -> PathBuf {
        self.path.with_file_name("cache")
    }

    /// What to say if such a file cannot be written.
    pub fn write_failure(&self) -> String {
        format!("cannot write to the WAL in {}", self.path.parent().unwrap_or(&self.path).display())
    }
}
