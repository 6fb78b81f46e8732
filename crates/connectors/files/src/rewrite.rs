//! Gives the earlier files of a `File` sink the types that their columns have now.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skippr_connector::{Load, SinkNotice};
use skippr_error::{Error, Result};
use skippr_export::Conversion;
use skippr_folders::Encodings;
use skippr_wal::disk;

/// Each file shows by itself whether it is done, so a later try goes on where this one ends.
pub(crate) fn rewrite_outdated(
    paths: impl Iterator<Item = PathBuf>,
    conversion: &Conversion,
    encodings: Encodings,
    load: &Load,
) -> Result<()> {
    let mut outdated = Vec::new();
    for path in paths {
        match File::open(&path).and_then(|file| conversion.is_outdated(&file)) {
            Ok(true) => outdated.push(path),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(failure(&path, &error));
            }
            _ => {}
        }
    }
    if outdated.is_empty() {
        return Ok(());
    }
    let notify = |done| (load.notify)(SinkNotice::Rewriting { done, files: outdated.len() });
    notify(0);
    (load.await_readers)();
    for (path, done) in outdated.iter().zip(1..) {
        rewrite(path, conversion, encodings).map_err(|error| failure(path, &error))?;
        notify(done);
    }
    Ok(())
}

fn failure(path: &Path, cause: &io::Error) -> Error {
    let error = Error::io(format!("cannot rewrite {} for a new type", path.display()), cause);
    match cause.kind() {
        io::ErrorKind::InvalidData => error.fix("restore that file, or move it out of the folder"),
        _ => error,
    }
}

/// The file may be a hard link to a segment, so a new one takes its name.
fn rewrite(path: &Path, conversion: &Conversion, encodings: Encodings) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let aside = path.with_file_name(format!(".{name}.partial"));
    // Two workers may be at one load, and the other may publish the file that this one waits for.
    let new = loop {
        let new = File::options().write(true).create(true).truncate(false).open(&aside)?;
        new.lock()?;
        let inode = new.metadata()?.ino();
        if fs::metadata(&aside).is_ok_and(|named| named.ino() == inode) {
            break new;
        }
    };
    let write = || {
        let old = File::open(path)?;
        new.set_len(0)?;
        conversion.rewrite(&old, encodings, &new)?;
        new.set_permissions(old.metadata()?.permissions())?;
        disk::publish(&new, &aside, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&aside)))
}
