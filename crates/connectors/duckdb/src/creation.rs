//! Creates a database file whole or not at all.
//!
//! DuckDB writes a new file's headers in place. If the disk fills meanwhile, or the process is
//! killed, it leaves a file that it can never open again.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use skippr_wal::disk;

/// The three headers that even an empty database has.
const HEADER_BYTES: u64 = 3 * 4096;

/// False also for the start of a database whose creation failed, since that holds no data.
pub(crate) fn exists(path: &Path) -> bool {
    let is_cut_off = |bytes: Vec<u8>| bytes.is_empty() || bytes.get(8..12) == Some(b"DUCK");
    fs::metadata(path)
        .is_ok_and(|file| file.len() >= HEADER_BYTES || !fs::read(path).is_ok_and(is_cut_off))
}

/// Unless it exists, has `write_empty` make the database under a hidden name, and then renames it.
pub(crate) fn create(
    path: &Path,
    write_empty: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    if exists(path) {
        return Ok(());
    }
    // A link may point to where the file is to be.
    let path = &fs::read_link(path).map_or(path.into(), |target| path.with_file_name(target));
    let folder = path.parent().unwrap_or(Path::new("/"));
    disk::create_folder(folder)?;
    // Two processes may find it missing together, and the second must not replace the first's.
    let lock = File::open(folder)?;
    lock.lock()?;
    if exists(path) {
        return Ok(());
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let aside = folder.join(format!(".{name}.partial"));
    // The log of a deleted database would be replayed into the new one.
    let created = remove(&PathBuf::from(format!("{}.wal", path.display())))
        .and_then(|()| remove(&aside))
        .and_then(|()| write_empty(&aside))
        .and_then(|()| disk::publish(&File::open(&aside)?, &aside, path));
    created.and(remove(&aside))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
