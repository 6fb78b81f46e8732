//! Files and folders that only their owner can read, whatever the umask.
//!
//! State holds rows as they were read, and dead letters whose fields could not be dropped.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

use crate::disk;

const FOLDER_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;
const GROUP_AND_OTHERS: u32 = 0o077;

/// Options under which a new file is private.
pub fn file_options() -> OpenOptions {
    let mut options = File::options();
    options.mode(FILE_MODE);
    options
}

pub(crate) fn file_permissions() -> Permissions {
    Permissions::from_mode(FILE_MODE)
}

/// Creates a private folder, durably. Missing parents follow the umask, since outputs may lie there too.
pub fn create_folder(path: &Path) -> io::Result<()> {
    disk::create_folder_with(path, DirBuilder::new().mode(FOLDER_MODE))
}

/// A private folder among the system's temporary files, which goes when dropped.
pub fn temporary_folder(prefix: &str) -> io::Result<TempDir> {
    let mode = Permissions::from_mode(FOLDER_MODE);
    tempfile::Builder::new().prefix(prefix).permissions(mode).tempdir()
}

/// Makes one existing file or folder private. A symbolic link is not followed.
///
/// A failure is ignored: only the owner may change a mode, and some file systems have no modes.
pub fn restrict(path: &Path) {
    if let Some(found) = metadata_if_shared(path) {
        let _ = fs::set_permissions(path, Permissions::from_mode(found.mode() & !GROUP_AND_OTHERS));
    }
}

/// As [`restrict`], with all that is in the folder. A folder that is private already is not entered.
pub fn restrict_tree(folder: &Path) {
    let Some(found) = metadata_if_shared(folder) else { return };
    if found.is_dir() {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.for_each(|entry| restrict_tree(&entry.path()));
    }
    // A segment with a second hard link is also a sink's file, which must keep its mode.
    if found.is_dir() || found.nlink() == 1 {
        restrict(folder);
    }
}

fn metadata_if_shared(path: &Path) -> Option<Metadata> {
    let found = fs::symlink_metadata(path).ok()?;
    (!found.is_symlink() && found.mode() & GROUP_AND_OTHERS != 0).then_some(found)
}
