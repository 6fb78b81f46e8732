//! Where a table's files lie: on this machine's disks, or in buckets.

mod files;
mod local;
mod location;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use skippr_error::Result;

pub(crate) use files::Files;
pub(crate) use location::Location;

/// A *location* is spelled as Iceberg's metadata spells it, such as `s3://bucket/key`, `file:///path`
/// or `/path`. Other engines may have written it. Whatever is written is durable on return.
pub trait Storage: Send + Sync {
    /// `None` if there is no such file.
    fn read(&self, location: &str) -> Result<Option<Vec<u8>>>;

    /// Exactly these bytes, of a file that never changes.
    fn read_range(&self, location: &str, range: Range<u64>) -> Result<Vec<u8>>;

    /// Writes a file whole or not at all, unless the name is taken. Returns whether it did.
    fn create(&self, location: &str, bytes: &[u8]) -> Result<bool>;

    /// Stores all of `file` under a name that nobody else uses. `original` is a path of the same
    /// bytes, which nobody will change, so a hard link may stand for a copy.
    fn store(&self, location: &str, file: &File, original: Option<&Path>) -> Result<()>;

    /// False if the catalog's own service clears up. S3 Tables does, and lets nobody list a table's files.
    fn may_delete(&self) -> bool;

    /// A file that is not there is no error.
    fn delete(&self, location: &str) -> Result<()>;

    /// The names of the files right in `folder` that start with `prefix`. It need not exist.
    fn list(&self, folder: &str, prefix: &str) -> Result<Vec<String>>;

    /// `None` unless the file is on this machine.
    fn local_path(&self, location: &str) -> Option<PathBuf>;
}
